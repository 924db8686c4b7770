//! A vCenter's user and password, from a mounted Secret or from the config.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};

use super::keys::Keys;

const USUAL_FOLDER: &str = "/etc/cloud/secrets";

#[derive(Clone, Debug)]
pub struct Credentials {
    pub user: String,
    pub password: SecretString,
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.user == other.user && self.password.expose_secret() == other.password.expose_secret()
    }
}

impl Credentials {
    pub(super) fn find(host: &str, keys: &Keys) -> Result<Self, String> {
        let folder = Path::new(keys.text("secrets-directory").unwrap_or(USUAL_FOLDER));
        // Several Secrets are mounted side by side, each under its name.
        let mut folders =
            keys.text("secret-name").map_or_else(|| entries(folder), |name| vec![folder.join(name)]);
        folders.retain(|folder| folder.is_dir());
        folders.push(folder.into());
        let mounted = folders.iter().find_map(|folder| mounted(folder, host).transpose()).transpose()?;
        let inline = || Some((keys.text("user")?.into(), keys.verbatim("password")?.into()));
        let Some((user, password)) = mounted.or_else(inline) else {
            let folder = folder.display();
            let wanted = format!("{host}.username and {host}.password");
            return Err(match keys.place("secret-name") {
                Some(key) => format!(
                    "{key}: services do not read Secrets from Kubernetes, and {folder} has no {wanted}. \
                     Mount the Secret there; the chart's cloud.loginSecrets does"
                ),
                None => format!("user and password: must be set, unless {folder} has {wanted}"),
            });
        };
        if user.contains("-----BEGIN") {
            return Err("user: cloudgate does not support logging in with a certificate".into());
        }
        if !crate::xml::can_carry(&user) || !crate::xml::can_carry(&password) {
            return Err("the user or password holds a control character, which SOAP cannot carry".into());
        }
        Ok(Self { user, password: password.into() })
    }
}

/// Without the kubelet's own, which begin with a dot.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let shown = all.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths = Vec::from_iter(shown.map(|entry| entry.path()));
    paths.sort();
    paths
}

fn read(file: &Path) -> Result<Option<String>, String> {
    match cloudgate_http::text::read(file) {
        Ok(text) => Ok(Some(text.trim_end_matches(['\n', '\r']).to_owned()).filter(|text| !text.is_empty())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("{}: {error}", file.display())),
    }
}

/// The keys are `<server>.username` and `<server>.password`. A key cannot hold an IPv6 address, so there are
/// also `server_<x>`, `username_<x>` and `password_<x>`.
fn mounted(folder: &Path, host: &str) -> Result<Option<(String, String)>, String> {
    let mut names = ["username", "password"].map(|part| format!("{host}.{part}"));
    for file in entries(folder) {
        let Some(suffix) = file.file_name().and_then(|name| name.to_str()?.strip_prefix("server_")) else {
            continue;
        };
        if read(&file)?.is_some_and(|server| server.trim().eq_ignore_ascii_case(host)) {
            names = ["username", "password"].map(|part| format!("{part}_{suffix}"));
        }
    }
    let [user, password] = names.map(|name| folder.join(name));
    let manager = folder.join(format!("{host}.vc-session-manager-url"));
    match (read(&user)?, read(&password)?) {
        (Some(user), Some(password)) => Ok(Some((user, password))),
        _ if manager.exists() => {
            Err(format!("{}: cloudgate does not support a session manager", manager.display()))
        }
        (None, None) => Ok(None),
        (None, _) => Err(format!("{}: is missing or empty", user.display())),
        (_, None) => Err(format!("{}: is missing or empty", password.display())),
    }
}
