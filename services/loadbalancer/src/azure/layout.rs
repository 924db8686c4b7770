//! Where one cluster's shared resources are, from azure.json and the cluster's name.

use std::{collections::BTreeSet, fmt, net::IpAddr, sync::Arc};

use cloudgate_azure::{
    Config, ConfigError, ResourceId, Tags,
    config::{Balancing, Network, balancing::MULTIPLE_BALANCERS},
    is_resource_name,
};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    limits::Limits,
    names::{IPV6_SUFFIX, NOTE_TAG, RENAME_TAG},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Public,
    Internal,
}

/// One of the cluster's load balancers, whether or not it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BalancerId {
    /// The position of its configuration, if there are several.
    pub pair: usize,
    pub kind: Kind,
}

impl BalancerId {
    /// The load balancer of the other kind, which has the same nodes.
    pub fn twin(self) -> Self {
        Self { kind: if self.kind == Kind::Public { Kind::Internal } else { Kind::Public }, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn ipv6_if(is_ipv6: bool) -> Self {
        if is_ipv6 { Self::V6 } else { Self::V4 }
    }

    pub fn of(address: IpAddr) -> Self {
        Self::ipv6_if(address.is_ipv6())
    }

    pub fn among(self, addresses: &BTreeSet<IpAddr>) -> BTreeSet<IpAddr> {
        addresses.iter().copied().filter(|address| Self::of(*address) == self).collect()
    }

    pub fn of_pool(name: &str) -> Self {
        let tail = name.len().checked_sub(IPV6_SUFFIX.len()).and_then(|start| name.get(start..));
        Self::ipv6_if(tail.is_some_and(|tail| tail.eq_ignore_ascii_case(IPV6_SUFFIX)))
    }

    pub fn suffix(self) -> &'static str {
        if self == Self::V6 { IPV6_SUFFIX } else { "" }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::V6 { "IPv6" } else { "IPv4" })
    }
}

/// azure.json, checked for what load balancers need.
#[derive(Debug)]
pub struct Settings {
    pub network: Network,
    pub balancing: Balancing,
    pub limits: Limits,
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
        let balancing = config.balancing.clone();
        if pools_hold_interfaces && !balancing.configurations.is_empty() {
            return Err(config.error(format!(
                "{MULTIPLE_BALANCERS}: needs loadBalancerBackendPoolConfigurationType nodeIP"
            )));
        }
        let limits = Limits::with(&balancing.limits).map_err(|problem| config.error(problem))?;
        Ok(Self {
            network,
            balancing,
            limits,
            vnet,
            security_group,
            pools_hold_interfaces,
            pools_hold_control_plane,
        })
    }

    pub fn balancers(&self) -> ResourceId {
        ResourceId::network(&self.network.subscription, &self.network.balancer_group, "loadBalancers")
    }

    pub fn addresses(&self, group: &str) -> ResourceId {
        ResourceId::network(&self.network.subscription, group, "publicIPAddresses")
    }

    /// The Private Link Services of a group, or of the default one.
    pub fn links(&self, group: Option<&str>) -> ResourceId {
        let group = group.or(self.balancing.link_group.as_deref()).unwrap_or(&self.network.resource_group);
        ResourceId::network(&self.network.subscription, group, "privateLinkServices")
    }

    pub fn links_in_any_group(&self) -> ResourceId {
        ResourceId::network_in_any_group(&self.network.subscription, "privateLinkServices")
    }

    pub fn migrates_pools(&self) -> bool {
        self.balancing.migrates_pools && !self.pools_hold_interfaces
    }

    pub fn has_several_pairs(&self) -> bool {
        !self.balancing.configurations.is_empty()
    }

    pub fn has_preconfigured_interfaces(&self) -> bool {
        self.pools_hold_interfaces
            && (self.is_preconfigured(Kind::Public) || self.is_preconfigured(Kind::Internal))
    }

    /// Whether somebody else fills the pools, and so owns the load balancer.
    pub fn is_preconfigured(&self, kind: Kind) -> bool {
        match kind {
            Kind::Public => self.balancing.public_pools_are_preconfigured,
            Kind::Internal => self.balancing.internal_pools_are_preconfigured,
        }
    }

    /// The start of a new resource: where it is.
    pub fn located(&self) -> Value {
        let mut json = json!({"location": self.network.location});
        if let Some(zone) = &self.balancing.edge_zone {
            json["extendedLocation"] = json!({"name": zone, "type": "EdgeZone"});
        }
        json
    }

    /// Adds the configured tags to a load balancer or the security group. Without any, none is removed.
    pub fn tag_shared(&self, tags: &mut Tags) {
        tags.include(&self.network.tags);
        if !self.network.tags.is_empty() {
            self.drop_stray_tags(tags, |key| {
                key.starts_with(NOTE_TAG) || key == RENAME_TAG || self.network.tags.get(key).is_some()
            });
        }
    }

    /// Under `systemTags`, removes the tags that are neither wanted nor listed there.
    pub fn drop_stray_tags(&self, tags: &mut Tags, is_wanted: impl Fn(&str) -> bool) {
        let spared = &self.balancing.system_tags;
        if !spared.is_empty() {
            tags.retain(|key| {
                is_wanted(key) || spared.iter().any(|prefix| key.to_lowercase().starts_with(prefix))
            });
        }
    }
}

/// Load balancers that a Service is on, though the cloud config or the cluster's name no longer leads to them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Retired {
    /// The name of each pair.
    pub pairs: BTreeSet<String>,
    /// Their pools of nodes, which have the name that the cluster had then.
    pub pools: BTreeSet<String>,
}

impl Retired {
    pub fn include(&mut self, more: Self) {
        self.pairs.extend(more.pairs);
        self.pools.extend(more.pools);
    }
}

#[derive(Debug)]
pub struct Layout {
    pub settings: Arc<Settings>,
    /// Also the name of the backend pool, even when `loadBalancerName` renames the load balancer.
    pub cluster: String,
    /// The public and the internal load balancer of each configuration.
    pairs: Vec<[ResourceId; 2]>,
    /// The last of `pairs`. Services only leave them.
    retired: Retired,
}

impl Layout {
    pub fn new(settings: Arc<Settings>, cluster: &str, retired: Retired) -> Result<Self, Failure> {
        if !is_resource_name(cluster) || !cluster.is_ascii() {
            return Err(Failure::invalid("cluster.name", "must be usable in the name of an Azure resource"));
        }
        let mut names: Vec<&str> =
            settings.balancing.configurations.iter().map(|pair| pair.name.as_str()).collect();
        if names.is_empty() {
            names.push(settings.network.balancer_name.as_deref().unwrap_or(cluster));
        } else if !names.iter().any(|name| name.eq_ignore_ascii_case(cluster)) {
            let message = format!("{MULTIPLE_BALANCERS}: needs an entry named after the cluster, {cluster}");
            return Err(Failure::precondition("CloudMisconfigured", message).at(MULTIPLE_BALANCERS));
        }
        names.extend(retired.pairs.iter().map(String::as_str));
        let pair = |name: &&str| {
            ["", "-internal"].map(|suffix| settings.balancers().join(&format!("{name}{suffix}")))
        };
        Ok(Self { pairs: names.iter().map(pair).collect(), settings, cluster: cluster.into(), retired })
    }

    /// What tells this cluster from another of the same name.
    pub fn home(&self) -> String {
        let balancer = self.balancer(BalancerId { pair: 0, kind: Kind::Public });
        format!("{}/{}", balancer.group(), balancer.name())
    }

    pub fn is_retired(&self, balancer_id: BalancerId) -> bool {
        balancer_id.pair + self.retired.pairs.len() >= self.pairs.len()
    }

    /// Whether a pool held the cluster's nodes on a load balancer that is retired.
    pub fn is_retired_pool(&self, balancer_id: BalancerId, name: &str) -> bool {
        self.is_retired(balancer_id) && self.retired.pools.contains(&name.to_lowercase())
    }

    pub fn balancer_ids(&self) -> impl Iterator<Item = BalancerId> + use<> {
        (0..self.pairs.len())
            .flat_map(|pair| [Kind::Public, Kind::Internal].map(|kind| BalancerId { pair, kind }))
    }

    pub fn balancer(&self, balancer_id: BalancerId) -> &ResourceId {
        &self.pairs[balancer_id.pair][usize::from(balancer_id.kind == Kind::Internal)]
    }

    /// The load balancer that an entry, such as a frontend, is in.
    pub fn balancer_id_of(&self, entry: &ResourceId) -> Option<BalancerId> {
        self.balancer_ids().find(|balancer_id| entry.is_within(self.balancer(*balancer_id)))
    }

    /// The name of the pool of a load balancer's nodes.
    pub fn pool(&self, family: Family) -> String {
        format!("{}{}", self.cluster, family.suffix())
    }

    pub fn is_node_pool(&self, name: &str) -> bool {
        name.split_at_checked(self.cluster.len()).is_some_and(|(head, tail)| {
            head.eq_ignore_ascii_case(&self.cluster)
                && (tail.is_empty() || tail.eq_ignore_ascii_case(IPV6_SUFFIX))
        })
    }
}
