//! The stock provider's `cloud.conf`.

mod balancing;
mod clouds;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod global;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub use cloudgate_http::ConfigError;
use cloudgate_http::{
    Environment,
    ini::{Section, Sections},
};
use ipnet::IpNet;

use self::global::Global;
pub use self::{
    balancing::{Balancing, Placement},
    global::{Access, Grant, Method, Named, Tls},
};

/// Which of a server's addresses a node gets, and in what order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Networking {
    pub public_networks: Vec<String>,
    pub internal_networks: Vec<String>,
    pub ipv6_disabled: bool,
    pub sort_order: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetadataSource {
    ConfigDrive,
    Service,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    pub search_order: Vec<MetadataSource>,
    /// For every API call, despite its section.
    pub request_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BlockStorage {
    pub ignore_volume_zone: bool,
    /// For clouds older than the microversion that grows an attached volume.
    pub ignore_microversion: bool,
}

/// What a config was loaded from.
#[derive(Clone)]
pub(crate) struct Origin(PathBuf, Environment);

impl Origin {
    pub fn read_again(&self) -> Option<Config> {
        Config::load(&self.0, &self.1)
            .inspect_err(|error| tracing::warn!(%error, "keeping the credentials read at start"))
            .ok()
    }
}

pub struct Config {
    file: PathBuf,
    pub(crate) origin: Option<Origin>,
    pub access: Access,
    pub tls: Tls,
    pub region: Option<String>,
    pub interface: &'static str,
    /// `OS_CCM_REGIONAL`: new provider IDs name the region.
    pub regional_provider_ids: bool,
    pub balancing: Balancing,
    pub networking: Networking,
    pub router_id: Option<String>,
    pub metadata: Metadata,
    pub block_storage: BlockStorage,
    pub warnings: Vec<String>,
    /// Keys that are set and have no effect.
    pub without_effect: Vec<String>,
}

impl Config {
    pub fn load(file: &Path, environment: &Environment) -> Result<Self, ConfigError> {
        let origin = Some(Origin(file.into(), environment.clone()));
        Ok(Self { origin, ..Self::parse(file, &read(file)?, environment)? })
    }

    /// `file` is only used to name the source in errors.
    pub fn parse(file: &Path, text: &str, environment: &Environment) -> Result<Self, ConfigError> {
        Self::build(file, text, environment).map_err(|problem| ConfigError { file: file.into(), problem })
    }

    /// A problem with this config that only a later step can see.
    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError { file: self.file.clone(), problem: problem.into() }
    }

    fn build(file: &Path, text: &str, environment: &Environment) -> Result<Self, String> {
        let mut sections = Sections::parse(text)?;
        let mut warnings = Vec::new();
        balancing::check_internal_is_spelt_right(&sections)?;
        let mut known =
            ["Global", "Networking", "Route", "Metadata", "BlockStorage"].map(|name| sections.take(name));
        let [main, networking, route, metadata, storage] = &mut known;
        let mut global = Global::take(main, environment, &mut warnings);
        let clouds_file = main.text("clouds-file");
        let cloud = main.text("cloud");
        if main.flag("use-clouds", false)? {
            clouds::fill(&mut global, clouds_file, cloud, environment, &mut warnings)?;
        }
        let for_node_plugin = ["node-volume-attach-limit", "rescan-on-resize"];
        let mut config = Self {
            file: file.into(),
            origin: None,
            access: global.access()?,
            tls: global.tls(main.flag("tls-insecure", false)?)?,
            region: global.get("region"),
            interface: global.interface()?,
            regional_provider_ids: environment.get("OS_CCM_REGIONAL") == Some("true"),
            balancing: Balancing::take(&mut sections, environment, &mut warnings)?,
            networking: Networking::take(networking, &mut warnings)?,
            router_id: route.text("router-id"),
            metadata: Metadata::take(metadata)?,
            block_storage: BlockStorage {
                ignore_volume_zone: storage.flag("ignore-volume-az", false)?,
                ignore_microversion: storage.flag("ignore-volume-microversion", false)?,
            },
            without_effect: for_node_plugin
                .into_iter()
                .filter(|key| storage.text(key).is_some())
                .map(Into::into)
                .collect(),
            warnings,
        };
        for section in known {
            section.warn_of_the_rest(&mut config.warnings);
        }
        sections.warn_of_the_rest(&mut config.warnings);
        Ok(config)
    }
}

fn read(file: &Path) -> Result<String, ConfigError> {
    cloudgate_http::text::read(file)
        .map_err(|error| ConfigError { file: file.into(), problem: error.to_string() })
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Networking {
    fn take(section: &mut Section, warnings: &mut Vec<String>) -> Result<Self, String> {
        let mut sort_order = Vec::new();
        for (index, range) in items(&section.text("address-sort-order").unwrap_or_default()).enumerate() {
            match range.parse() {
                Ok(range) => sort_order.push(range),
                Err(_) => warnings.push(
                    section
                        .problem("address-sort-order", &format!("item {} is not a CIDR, ignored", index + 1)),
                ),
            }
        }
        Ok(Self {
            public_networks: section.list("public-network-name"),
            internal_networks: section.list("internal-network-name"),
            ipv6_disabled: section.flag("ipv6-support-disabled", false)?,
            sort_order,
        })
    }
}

impl Metadata {
    /// Reads only this section, which needs no credentials. With no file, gives the defaults.
    pub fn load(file: Option<&Path>) -> Result<Self, ConfigError> {
        let text = file.map(read).transpose()?.unwrap_or_default();
        Sections::parse(&text)
            .and_then(|mut sections| Self::take(&mut sections.take("Metadata")))
            .map_err(|problem| ConfigError { file: file.map(Into::into).unwrap_or_default(), problem })
    }

    fn take(section: &mut Section) -> Result<Self, String> {
        let order = section.text("search-order").unwrap_or("configDrive,metadataService".into());
        let search_order: Option<Vec<_>> = items(&order.to_ascii_lowercase())
            .map(|source| match source {
                "configdrive" => Some(MetadataSource::ConfigDrive),
                "metadataservice" => Some(MetadataSource::Service),
                _ => None,
            })
            .collect();
        let search_order = search_order.filter(|order| !order.is_empty()).ok_or_else(|| {
            section.problem("search-order", "must list configDrive, metadataService or both")
        })?;
        let timeout = Some(section.duration("request-timeout", 0)?).filter(|timeout| !timeout.is_zero());
        Ok(Self { search_order, request_timeout: timeout.unwrap_or(Duration::from_secs(60)) })
    }
}
