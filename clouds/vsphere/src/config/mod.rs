//! The stock provider's `vsphere.conf`.

mod keys;
mod secrets;
mod server;
mod syntax;
#[cfg(test)]
mod tests;
mod variables;

use std::path::{Path, PathBuf};

pub use cloudgate_http::ConfigError;
use cloudgate_http::Environment;
use ipnet::IpNet;

use self::{keys::Keys, syntax::File};
pub use self::{
    secrets::Credentials,
    server::{Family, Server, Thumbprint, Tls},
};

/// How a node's address of one kind, internal or external, is chosen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddressRule {
    pub subnets: Vec<IpNet>,
    pub network: Option<String>,
    pub excluded: Vec<IpNet>,
}

/// The names of the tag categories.
#[derive(Clone, Debug, PartialEq)]
pub struct Categories {
    pub zone: String,
    pub region: String,
}

#[derive(Debug)]
pub struct Config {
    file: PathBuf,
    /// Set if it was loaded from `file`.
    environment: Option<Origin>,
    pub servers: Vec<Server>,
    pub categories: Option<Categories>,
    pub internal: AddressRule,
    pub external: AddressRule,
    /// `SKIP_NODE_DELETION`: no VM is ever reported gone.
    pub keeps_nodes: bool,
    pub warnings: Vec<String>,
    /// Keys that are set and have no effect.
    pub without_effect: Vec<String>,
}

/// The variables that a config was loaded with. They may hold a password.
#[derive(Clone)]
struct Origin(Environment);

impl std::fmt::Debug for Origin {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Origin")
    }
}

/// One vCenter's credentials, read again for each login so that a rotated password needs no restart.
#[derive(Clone)]
pub(crate) struct CurrentCredentials {
    source: Option<(PathBuf, Origin)>,
    server: Server,
}

impl CurrentCredentials {
    pub fn read(&self) -> Credentials {
        let newer = self.source.as_ref().and_then(|(file, Origin(environment))| {
            let config = Config::load(file, environment)
                .inspect_err(|error| tracing::warn!(%error, "keeping the credentials read at start"));
            let is_same = |it: &Server| it.name == self.server.name && it.origin == self.server.origin;
            config.ok()?.servers.into_iter().find(is_same)
        });
        newer.map_or_else(|| self.server.credentials.clone(), |server| server.credentials)
    }
}

impl Config {
    pub fn load(file: &Path, environment: &Environment) -> Result<Self, ConfigError> {
        let text = cloudgate_http::text::read(file)
            .map_err(|error| ConfigError { file: file.into(), problem: error.to_string() })?;
        Ok(Self { environment: Some(Origin(environment.clone())), ..Self::parse(file, &text, environment)? })
    }

    /// `file` is only used to name the source in errors.
    pub fn parse(file: &Path, text: &str, environment: &Environment) -> Result<Self, ConfigError> {
        Self::build(file, text, environment).map_err(|problem| ConfigError { file: file.into(), problem })
    }

    /// A problem with this config that only a later step can see.
    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError { file: self.file.clone(), problem: problem.into() }
    }

    pub(crate) fn current_credentials(&self, server: &Server) -> CurrentCredentials {
        let source = self.environment.clone().map(|origin| (self.file.clone(), origin));
        CurrentCredentials { source, server: server.clone() }
    }

    fn build(path: &Path, text: &str, environment: &Environment) -> Result<Self, String> {
        let mut file = File::parse(text)?;
        variables::apply(environment, &mut file);
        let File { global, mut vcenters, labels, nodes, mut warnings } = file;
        let mut without_effect = Vec::from_iter(
            ["soap-roundtrip-count", "api-disable", "api-binding"]
                .into_iter()
                .filter_map(|key| vcenters.values().chain([&global]).find_map(|keys| keys.place(key))),
        );
        without_effect
            .extend(environment.get("VSPHERE_ROUNDTRIP_COUNT").map(|_| "VSPHERE_ROUNDTRIP_COUNT".into()));

        // As in stock, `server` in the global section is one more vCenter. The variable may only repeat one.
        if let Some(server) = global.text("server") {
            let is_repeat = environment.get("VSPHERE_VCENTER").is_some()
                && vcenters.values().any(|keys| keys.text("server") == Some(server));
            if !is_repeat {
                vcenters.entry(server.into()).or_default();
            }
        }
        if vcenters.is_empty() {
            return Err(
                "no vCenter is named: add one under vcenter, or set global.server or VSPHERE_VCENTER".into(),
            );
        }
        let server = |(name, own): (&String, &Keys)| Server::new(name, own, &global, &mut warnings);
        let servers = vcenters.iter().map(server).collect::<Result<_, _>>()?;

        let categories = match (labels.text("zone"), labels.text("region")) {
            (Some(zone), Some(region)) => Some(Categories { zone: zone.into(), region: region.into() }),
            _ => {
                let lone = labels.place("zone").or(labels.place("region"));
                warnings.extend(
                    lone.map(|key| format!("{key}: ignored, since zone and region are needed together")),
                );
                None
            }
        };
        Ok(Self {
            file: path.into(),
            environment: None,
            servers,
            categories,
            internal: AddressRule::of(&nodes, "internal")?,
            external: AddressRule::of(&nodes, "external")?,
            keeps_nodes: environment.verbatim("SKIP_NODE_DELETION").is_some(),
            warnings,
            without_effect,
        })
    }
}

impl AddressRule {
    fn of(nodes: &Keys, kind: &str) -> Result<Self, String> {
        let ranges = |key: String| -> Result<Vec<IpNet>, String> {
            let parse = |(index, range): (usize, &str)| {
                range.parse().map_err(|_| nodes.problem(&key, &format!("item {} is not a CIDR", index + 1)))
            };
            nodes.list(&key).enumerate().map(parse).collect()
        };
        Ok(Self {
            subnets: ranges(format!("{kind}-network-subnet-cidr"))?,
            network: nodes.text(&format!("{kind}-vm-network-name")).map(Into::into),
            excluded: ranges(format!("exclude-{kind}-network-subnet-cidr"))?,
        })
    }
}
