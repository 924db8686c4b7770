//! Where one cluster's shared resources are, from azure.json and the cluster's name.

use std::sync::Arc;

use cloudgate_azure::{Config, ConfigError, ResourceId, config::Network, is_resource_name};
use cloudgate_runtime::Failure;

/// Which of the cluster's two load balancers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Public,
    Internal,
}

impl Kind {
    pub const BOTH: [Self; 2] = [Self::Public, Self::Internal];

    pub fn other(self) -> Self {
        if self == Self::Public { Self::Internal } else { Self::Public }
    }
}

/// azure.json, checked for what load balancers need.
#[derive(Debug)]
pub struct Settings {
    pub network: Network,
    pub vnet: ResourceId,
    pub security_group: ResourceId,
    /// Whether nodes join pools through their network interfaces, and not by address.
    pub pools_hold_interfaces: bool,
    pub pools_hold_control_plane: bool,
}

impl Settings {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let network = config.network.clone();
        let pools_hold_interfaces = match network.pool_type.to_ascii_lowercase().as_str() {
            "nodeipconfiguration" => true,
            "nodeip" => false,
            _ => {
                return Err(config.error(
                    "loadBalancerBackendPoolConfigurationType: must be nodeIPConfiguration or nodeIP",
                ));
            }
        };
        let pools_hold_control_plane =
            pools_hold_interfaces && !config.machines.keeps_control_plane_out_of_pools;
        let required = |key: &str, name: &Option<String>, group, kind| match name {
            Some(name) => Ok(ResourceId::network(&network.subscription, group, kind).join(name)),
            None => Err(config.error(format!("{key}: must be set"))),
        };
        let vnet = required("vnetName", &network.vnet, &network.vnet_group, "virtualNetworks")?;
        let security_group = required(
            "securityGroupName",
            &network.security_group,
            &network.security_group_group,
            "networkSecurityGroups",
        )?;
        Ok(Self { network, vnet, security_group, pools_hold_interfaces, pools_hold_control_plane })
    }

    pub fn balancers(&self) -> ResourceId {
        ResourceId::network(&self.network.subscription, &self.network.balancer_group, "loadBalancers")
    }

    pub fn addresses(&self, group: &str) -> ResourceId {
        ResourceId::network(&self.network.subscription, group, "publicIPAddresses")
    }
}

#[derive(Debug)]
pub struct Layout {
    pub settings: Arc<Settings>,
    /// Also the name of the backend pool, even when `loadBalancerName` renames the load balancer.
    pub cluster: String,
}

impl Layout {
    pub fn new(settings: Arc<Settings>, cluster: &str) -> Result<Self, Failure> {
        if !is_resource_name(cluster) || !cluster.is_ascii() {
            return Err(Failure::invalid("cluster.name", "must be usable in the name of an Azure resource"));
        }
        Ok(Self { settings, cluster: cluster.into() })
    }

    pub fn balancer(&self, kind: Kind) -> ResourceId {
        let name = self.settings.network.balancer_name.as_ref().unwrap_or(&self.cluster);
        self.settings.balancers().join(&if kind == Kind::Internal {
            format!("{name}-internal")
        } else {
            name.clone()
        })
    }
}
