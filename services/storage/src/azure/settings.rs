//! The cluster's defaults, and the parameters that both drivers have.

use cloudgate_azure::{Arm, Config, Tags, config::Network, is_resource_name};
use cloudgate_runtime::Failure;

use crate::parameters::{Parameters, invalid};

pub const CREATED_BY_TAG: &str = "k8s-azure-created-by";

pub struct Settings {
    pub cluster: Network,
    pub edge_zone: Option<String>,
    pub is_stack: bool,
    pub storage_suffix: String,
    pub claim_groups: Vec<String>,
}

/// Where a volume is kept.
pub struct Scope {
    pub subscription: String,
    pub group: String,
}

impl Settings {
    pub fn new(config: &Config, arm: &Arm, claim_groups: &[String]) -> Self {
        Self {
            cluster: Network { location: region(&config.network.location), ..config.network.clone() },
            edge_zone: config.balancing.edge_zone.clone(),
            is_stack: arm.is_stack(),
            storage_suffix: arm.storage_suffix().into(),
            claim_groups: claim_groups.iter().filter(|group| !group.is_empty()).cloned().collect(),
        }
    }

    pub fn is_own_subscription(&self, subscription: &str) -> bool {
        subscription.eq_ignore_ascii_case(&self.cluster.machine_subscription)
    }

    pub fn scope(&self, parameters: &mut Parameters) -> Result<Scope, Failure> {
        let subscription = name(parameters, "subscriptionID")?;
        let group = name(parameters, "resourceGroup")?;
        let subscription = subscription.unwrap_or_else(|| self.cluster.machine_subscription.clone());
        if group.is_none() && !self.is_own_subscription(&subscription) {
            return Err(invalid("resourceGroup", "must be set for another subscription"));
        }
        Ok(Scope { subscription, group: group.unwrap_or_else(|| self.cluster.resource_group.clone()) })
    }
}

/// A region as ARM and node labels spell it: `East US` is `eastus`.
pub fn region(location: &str) -> String {
    location.replace(' ', "").to_ascii_lowercase()
}

pub fn location(parameters: &mut Parameters) -> Result<Option<String>, Failure> {
    parameters
        .parsed("location", "a region", |text| Some(region(text)).filter(|region| is_resource_name(region)))
}

pub fn name(parameters: &mut Parameters, parameter: &str) -> Result<Option<String>, Failure> {
    parameters.parsed(parameter, "a valid Azure name", |text| is_resource_name(text).then(|| text.into()))
}

/// `list` is the `tags` parameter.
pub fn tags(parameters: &mut Parameters, list: Option<String>) -> Result<Tags, Failure> {
    let delimiter = parameters.text("tagValueDelimiter").unwrap_or(",".into());
    let mut tags = Tags::default();
    for (count, item) in
        list.unwrap_or_default().split(&delimiter).filter(|item| !item.trim().is_empty()).enumerate()
    {
        Tags::check_count(count + 1).map_err(|problem| invalid("tags", problem))?;
        let is_name =
            |key: &str| !key.trim().is_empty() && !key.contains(['<', '>', '%', '&', '\\', '?', '/']);
        match item.split_once('=').filter(|(key, _)| is_name(key)) {
            Some((key, value)) => tags.set_trimmed(key, value),
            None => return Err(invalid("tags", format!("{item:.100?} is not name=value with a valid name"))),
        }
    }
    Ok(tags)
}

#[cfg(any(test, fuzzing))]
impl Settings {
    #[allow(clippy::unwrap_used, reason = "only tests and fuzz targets have it")]
    pub fn example() -> Self {
        let config = r#"{"subscriptionId": "s", "resourceGroup": "rg", "location": "eastus",
            "vnetName": "vnet", "subnetName": "nodes"}"#;
        let config = Config::parse("azure.json".as_ref(), config, &Default::default());
        let cluster = config.unwrap().network;
        let storage_suffix = "core.windows.net".into();
        Self { cluster, edge_zone: None, is_stack: false, storage_suffix, claim_groups: Vec::new() }
    }
}
