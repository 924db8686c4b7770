//! The stock provider's `gce.conf`.

use std::path::{Path, PathBuf};

pub use cloudgate_http::ConfigError;
use cloudgate_http::ini::{Section, Sections};
use secrecy::SecretString;
use url::{Host, Url};

use crate::link::{Link, is_name, is_project};

const ENDPOINT: &str = "https://compute.googleapis.com/compute/v1/";

#[derive(Clone, Debug)]
pub enum Credentials {
    /// The machine's own service account.
    Metadata,
    ApplicationDefault,
    /// A service that trades the machine's token, and this body, for another.
    TokenUrl(Url, SecretString),
}

#[derive(Clone, Debug)]
pub struct Config {
    file: PathBuf,
    pub credentials: Credentials,
    /// Ends with a slash, and `projects/` follows it.
    pub endpoint: Url,
    pub project: Option<String>,
    pub zone: Option<String>,
    pub network_project: Option<String>,
    /// This and `subnet` are a name or a link.
    pub network: Option<String>,
    pub subnet: Option<String>,
    /// Whether a node is looked for in every zone of the region.
    pub multizone: bool,
    pub node_tags: Vec<String>,
    pub instance_prefix: String,
    pub prefers_ipv6: bool,
    /// `ILBSubsets`: another controller serves new internal Services.
    pub leaves_internal: bool,
    /// `SkipIGsManagement`: somebody else makes and fills the instance groups.
    pub leaves_groups: bool,
    /// What the names of an installer's own instance groups begin with. Their nodes get traffic through them.
    pub external_group_prefix: Option<String>,
    /// Somebody else makes the firewall rules, and the role may not even read them.
    pub leaves_firewalls: bool,
    pub warnings: Vec<String>,
    /// Keys that are set and have no effect.
    pub without_effect: Vec<String>,
}

/// A URL to which a token may be sent.
pub(crate) fn safe_url(text: &str) -> Result<Url, &'static str> {
    let is_loopback = |url: &Url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let is_safe = |url: &Url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(url);
    Url::parse(text).ok().filter(is_safe).ok_or("must be an https URL")
}

fn endpoint(global: &mut Section) -> Result<Url, String> {
    let text = global.text("api-endpoint").unwrap_or(ENDPOINT.into());
    let mut url = safe_url(&text).map_err(|problem| global.problem("api-endpoint", problem))?;
    let path = url.path().trim_end_matches('/').trim_end_matches("/projects").to_owned();
    if path.is_empty() || url.query().is_some() || url.fragment().is_some() {
        return Err(global.problem("api-endpoint", "must end with the API's version, such as /compute/v1/"));
    }
    url.set_path(&format!("{path}/"));
    Ok(url)
}

fn credentials(global: &mut Section) -> Result<Credentials, String> {
    let body = global.text("token-body").unwrap_or_default();
    match global.text("token-url") {
        None => Ok(Credentials::Metadata),
        Some(word) if word.eq_ignore_ascii_case("nil") => Ok(Credentials::ApplicationDefault),
        Some(url) => safe_url(&url)
            .map(|url| Credentials::TokenUrl(url, body.into()))
            .map_err(|_| global.problem("token-url", "must be an https URL, or nil")),
    }
}

fn checked(
    global: &mut Section,
    key: &str,
    expected: &str,
    is_valid: impl Fn(&str) -> bool,
) -> Result<Option<String>, String> {
    match global.text(key) {
        Some(text) if !is_valid(&text) => Err(global.problem(key, &format!("must be {expected}"))),
        text => Ok(text),
    }
}

impl Config {
    /// As in stock, the file is optional.
    pub fn load(file: Option<&Path>) -> Result<Self, ConfigError> {
        let Some(file) = file else { return Self::parse("--cloud-config is not given".as_ref(), "") };
        let text = cloudgate_http::text::read(file);
        Self::parse(
            file,
            &text.map_err(|error| ConfigError { file: file.into(), problem: error.to_string() })?,
        )
    }

    /// `file` is only used to name the source in errors.
    pub fn parse(file: &Path, text: &str) -> Result<Self, ConfigError> {
        Self::build(file, text).map_err(|problem| ConfigError { file: file.into(), problem })
    }

    /// A problem with this config that only a later step can see.
    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError { file: self.file.clone(), problem: problem.into() }
    }

    fn build(file: &Path, text: &str) -> Result<Self, String> {
        let mut sections = Sections::parse(text)?;
        let mut section = sections.take("global");
        let global = &mut section;
        let name_or_link = |kind: &'static str| {
            move |text: &str| {
                is_name(text) || Link::parse(text, "any").is_some_and(|link| link.kind() == kind)
            }
        };
        let is_stack = |text: &str| ["IPV4", "IPV4_IPV6", "IPV6"].contains(&&*text.to_ascii_uppercase());
        let features = global.list("alpha-features");
        let node_tags = global.list("node-tags");
        if !node_tags.iter().all(|tag| is_name(tag)) {
            return Err(global
                .problem("node-tags", "must be one network tag, in lower case; repeat the key for more"));
        }
        let has_feature = |name: &str| features.iter().any(|feature| feature.eq_ignore_ascii_case(name));
        let leaves_internal = has_feature("ILBSubsets");
        let leaves_groups = has_feature("SkipIGsManagement");
        let mut without_effect = Vec::from_iter(
            ["secondary-range-name", "container-api-endpoint"]
                .into_iter()
                .filter(|key| global.text(key).is_some()),
        );
        if features.len() > usize::from(leaves_internal) + usize::from(leaves_groups) {
            without_effect.push("alpha-features other than ILBSubsets and SkipIGsManagement");
        }
        let mut config = Self {
            file: file.into(),
            credentials: credentials(global)?,
            endpoint: endpoint(global)?,
            project: checked(global, "project-id", "a project's ID or number", is_project)?,
            zone: checked(global, "local-zone", "a zone, such as us-central1-a", |zone| {
                is_name(zone) && zone.matches('-').count() >= 2
            })?,
            network_project: checked(global, "network-project-id", "a project's ID or number", is_project)?,
            network: checked(global, "network-name", "a network's name or URL", name_or_link("networks"))?,
            subnet: checked(
                global,
                "subnetwork-name",
                "a subnetwork's name or URL",
                name_or_link("subnetworks"),
            )?,
            multizone: global.flag("multizone", false)? | global.flag("regional", false)?,
            node_tags,
            instance_prefix: global.text("node-instance-prefix").unwrap_or_default(),
            prefers_ipv6: checked(global, "stack-type", "IPV4, IPV4_IPV6 or IPV6", is_stack)?
                .is_some_and(|stack| stack.eq_ignore_ascii_case("IPV6")),
            leaves_internal,
            leaves_groups,
            external_group_prefix: checked(
                global,
                "external-instance-groups-prefix",
                "the start of a name",
                |prefix| is_name(prefix.trim_end_matches('-')),
            )?,
            leaves_firewalls: checked(global, "firewall-rules-management", "Enabled or Disabled", |word| {
                ["enabled", "disabled"].contains(&&*word.to_ascii_lowercase())
            })?
            .is_some_and(|word| word.eq_ignore_ascii_case("Disabled")),
            warnings: Vec::new(),
            without_effect: without_effect.into_iter().map(Into::into).collect(),
        };
        section.warn_of_the_rest(&mut config.warnings);
        sections.warn_of_the_rest(&mut config.warnings);
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn read(keys: &str) -> Result<Config, String> {
        Config::build("gce.conf".as_ref(), &format!("[global]\n{keys}"))
    }

    #[test]
    fn a_file_as_kube_up_writes_it_is_read_whole() {
        let config = read(
            "token-url = https://token.invalid/v1\ntoken-body = \"{\\\"id\\\":1}\"\nproject-id = example.com:p\n\
             network-name = https://www.googleapis.com/compute/v1/projects/host/global/networks/n\n\
             node-tags = one\nNode-Tags = two ; the second\nregional = true\nalpha-features = ILBSubsets\n\
             secondary-range-name = pods\nstack-type = IPV6\nshiny = 1",
        )
        .unwrap();
        assert!(
            matches!(&config.credentials, Credentials::TokenUrl(_, body) if body.expose_secret() == r#"{"id":1}"#)
        );
        assert_eq!(config.node_tags, ["one", "two"]);
        assert!(config.multizone && config.leaves_internal && config.prefers_ipv6 && !config.leaves_groups);
        assert_eq!(config.warnings, ["[global] shiny: unknown key, ignored"]);
        assert_eq!(config.without_effect, ["secondary-range-name"]);
    }

    #[test]
    fn an_endpoint_may_end_as_stock_allows() {
        for end in ["", "/", "/projects", "/projects/"] {
            let config =
                read(&format!("api-endpoint = https://api.invalid/compute/staging_v1{end}")).unwrap();
            assert_eq!(config.endpoint.as_str(), "https://api.invalid/compute/staging_v1/");
        }
    }

    #[test]
    fn a_bad_value_is_refused_by_its_key() {
        for line in [
            "api-endpoint = http://api.invalid/compute/v1/",
            "api-endpoint = https://api.invalid",
            "token-url = none",
            "project-id = ../other",
            "local-zone = us-central1",
            "network-name = projects/p/regions/r/subnetworks/s",
            "node-tags = one,two",
            "multizone = maybe",
            "stack-type = dual",
            "external-instance-groups-prefix = .*",
            "firewall-rules-management = off",
        ] {
            let key = line.split(' ').next().unwrap();
            assert!(read(line).unwrap_err().starts_with(&format!("[global] {key}: must")), "{line}");
        }
    }
}
