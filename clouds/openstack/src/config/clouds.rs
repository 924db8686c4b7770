//! clouds.yaml, with the secure.yaml and clouds-public.yaml that may go with it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use cloudgate_http::{Environment, yaml};
use serde::Deserialize;

use super::global::Global;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    #[serde(alias = "public-clouds")]
    clouds: BTreeMap<String, Cloud>,
}

/// Values are typed as text so that a password such as `007` stays as it is written.
#[derive(Deserialize)]
struct Cloud {
    auth: Option<Auth>,
    profile: Option<String>,
    cloud: Option<String>,
    region_name: Option<String>,
    endpoint_type: Option<String>,
    interface: Option<String>,
    cacert: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    verify: Option<String>,
}

#[derive(Default, Deserialize)]
struct Auth {
    auth_url: Option<String>,
    user_id: Option<String>,
    username: Option<String>,
    password: Option<String>,
    token: Option<String>,
    project_id: Option<String>,
    project_name: Option<String>,
    tenant_id: Option<String>,
    tenant_name: Option<String>,
    domain_id: Option<String>,
    domain_name: Option<String>,
    project_domain_id: Option<String>,
    project_domain_name: Option<String>,
    user_domain_id: Option<String>,
    user_domain_name: Option<String>,
    trust_id: Option<String>,
    application_credential_id: Option<String>,
    application_credential_name: Option<String>,
    application_credential_secret: Option<String>,
}

/// Fills the keys that are still empty from the entry `name` of `file`.
pub fn fill(
    global: &mut Global,
    file: Option<String>,
    name: Option<String>,
    environment: &Environment,
    warnings: &mut Vec<String>,
) -> Result<(), String> {
    let home = environment.get("HOME").map(|home| Path::new(home).join(".config/openstack"));
    let mut folders: Vec<PathBuf> =
        [Some(".".into()), home, Some("/etc/openstack".into())].into_iter().flatten().collect();
    let named = file.as_deref().or(environment.get("OS_CLIENT_CONFIG_FILE")).map(PathBuf::from);
    let path = named.or_else(|| find(&folders, "clouds")).ok_or(
        "[Global] use-clouds: there is no clouds.yaml in the working directory, ~/.config/openstack or \
         /etc/openstack; set clouds-file",
    )?;
    let mut clouds = read(&path)?;
    let names = Vec::from_iter(clouds.keys().cloned());
    let only = names.first().filter(|_| names.len() == 1).cloned();
    let chosen = name.or(environment.get("OS_CLOUD").map(Into::into)).or(only);
    let Some((name, cloud)) = chosen.and_then(|name| clouds.remove_entry(&name)) else {
        let names = if names.is_empty() { "it has none".into() } else { names.join(", ") };
        return Err(format!(
            "[Global] cloud: must name an entry under `clouds` in {} ({names})",
            path.display()
        ));
    };
    if cloud.verify.as_ref().is_some_and(|verify| verify.eq_ignore_ascii_case("false")) {
        warnings
            .push(format!("{}: verify is ignored, as in stock; use ca-file or tls-insecure", path.display()));
    }
    folders.splice(..0, path.parent().map(Path::to_owned));
    let entry = |stem, name: &str| {
        Ok::<_, String>(
            find(&folders, stem).as_deref().map(read).transpose()?.and_then(|mut clouds| clouds.remove(name)),
        )
    };
    let profile = match cloud.profile.as_ref().or(cloud.cloud.as_ref()) {
        Some(profile) => entry("clouds-public", profile)?,
        None => None,
    };
    for layer in [entry("secure", &name)?, Some(cloud), profile].into_iter().flatten() {
        layer.fill(global);
    }
    Ok(())
}

fn find(folders: &[PathBuf], stem: &str) -> Option<PathBuf> {
    let mut paths =
        folders.iter().flat_map(|folder| ["yaml", "yml"].map(|end| folder.join(format!("{stem}.{end}"))));
    paths.find(|path| path.exists())
}

fn read(path: &Path) -> Result<BTreeMap<String, Cloud>, String> {
    let text = cloudgate_http::text::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    // The parser's own message quotes the file, and so perhaps a secret.
    let file: Option<File> =
        serde_saphyr::from_str_with_options(&text, yaml::CONFIG.options()).map_err(|error| {
            if let Some(excess) = yaml::CONFIG.excess(&error) {
                return format!("{}: {excess}", path.display());
            }
            let line =
                error.location().map(|location| format!(" line {}:", location.line())).unwrap_or_default();
            format!(
                "{}:{line} not valid YAML, a repeated key, or not the layout of a clouds.yaml",
                path.display()
            )
        })?;
    Ok(file.unwrap_or_default().clouds)
}

impl Cloud {
    fn fill(self, global: &mut Global) {
        let auth = self.auth.unwrap_or_default();
        for (key, value) in [
            ("auth-url", auth.auth_url),
            ("user-id", auth.user_id),
            ("username", auth.username),
            ("password", auth.password),
            ("token", auth.token),
            ("tenant-id", auth.project_id.or(auth.tenant_id)),
            ("tenant-name", auth.project_name.or(auth.tenant_name)),
            ("domain-id", auth.domain_id),
            ("domain-name", auth.domain_name),
            ("tenant-domain-id", auth.project_domain_id),
            ("tenant-domain-name", auth.project_domain_name),
            ("user-domain-id", auth.user_domain_id),
            ("user-domain-name", auth.user_domain_name),
            ("trust-id", auth.trust_id),
            ("application-credential-id", auth.application_credential_id),
            ("application-credential-name", auth.application_credential_name),
            ("application-credential-secret", auth.application_credential_secret),
            ("region", self.region_name),
            ("os-endpoint-type", self.endpoint_type.or(self.interface)),
            ("ca-file", self.cacert),
            ("cert-file", self.cert),
            ("key-file", self.key),
        ] {
            global.fill(key, value);
        }
    }
}
