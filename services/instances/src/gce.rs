//! Compute Engine's instances.

use std::sync::Arc;

use cloudgate_common::{
    gce::{Found, Inventory, failure, no_instance},
    listing::{Freshness, GATHER},
};
use cloudgate_gce::{Collection, Compute, Config, Instance, Link};
use cloudgate_proto::instances::v1::{Address, DescribeResponse, Metadata, Node, State};
use cloudgate_runtime::Failure;
use tonic::Code;

use crate::Backend;

/// When more ask for a state at once, a list of the zone is cheaper than a read for each.
const MAX_SINGLE_READS: usize = 10;

pub struct Gce {
    compute: Compute,
    inventory: Inventory,
    prefers_ipv6: bool,
    provider_id_prefix: String,
    /// Each question for a state that is under way holds a copy.
    askers: Arc<()>,
}

impl Gce {
    pub fn new(config: &Config, compute: Compute, multi_project: bool) -> Self {
        let inventory = Inventory::new(config, compute.clone(), multi_project);
        // Provider IDs may name a project by its number, if the config does.
        let is_numbered =
            config.project.as_ref().is_some_and(|project| *project != compute.location().project);
        let provider_id_prefix = if multi_project || is_numbered {
            String::new()
        } else {
            format!("gce://{}/{}-", compute.location().project, compute.location().region)
        };
        Self {
            compute,
            inventory,
            prefers_ipv6: config.prefers_ipv6,
            provider_id_prefix,
            askers: Arc::default(),
        }
    }

    async fn found(&self, node: &Node, freshness: Freshness) -> Result<Found, Failure> {
        let found = self.inventory.find(&node.name, &node.provider_id, freshness).await?;
        found.ok_or_else(|| {
            no_instance(if node.provider_id.is_empty() { &node.name } else { &node.provider_id })
        })
    }

    /// A provider ID with the wrong zone names no instance, although the node's machine exists.
    async fn check_other_zones(&self, missing: &Link, freshness: Freshness) -> Result<(), Failure> {
        for zone in self.inventory.zones().await?.iter() {
            let namesake = Collection::zonal(missing.project(), zone, "instances").at(missing.name());
            if namesake != *missing && self.inventory.listed(&namesake, freshness).await?.is_some() {
                let message = format!(
                    "{missing} does not exist, but {namesake} does; delete the Node, and register it with \
                     the provider ID {}",
                    namesake.provider_id()
                );
                // With this code, the identity check does not take one node's fault for the cloud's.
                return Err(
                    Failure::new(Code::InvalidArgument, "MachineInOtherZone", message).at("node.provider_id")
                );
            }
        }
        Ok(())
    }
}

/// As in stock, an external IPv6 address counts as internal, being the only one that the interface has.
fn addresses(instance: &Instance, prefers_ipv6: bool) -> Vec<Address> {
    let mut all = Vec::new();
    for interface in &instance.network_interfaces {
        let external_ipv6 = interface.ipv6_access_configs.last().map(|config| &config.external_ipv6);
        let ipv6 = Some(&interface.ipv6_address).filter(|address| !address.is_empty()).or(external_ipv6);
        all.push(("InternalIP", &interface.network_ip));
        all.extend(interface.access_configs.iter().map(|config| ("ExternalIP", &config.nat_ip)));
        all.extend(ipv6.map(|address| ("InternalIP", address)));
    }
    all.retain(|(_, address)| !address.is_empty());
    all.sort_by_key(|(_, address)| address.contains(':') != prefers_ipv6);
    all.into_iter().map(|(kind, address)| Address { r#type: kind.into(), address: address.clone() }).collect()
}

/// One that is still stopping may yet write to its disks, so it is not shut down.
fn state_of(instance: &Instance) -> State {
    match instance.status.as_str() {
        "STOPPED" | "TERMINATED" | "SUSPENDED" => State::ShutDown,
        _ => State::Present,
    }
}

impl Backend for Gce {
    fn describe(&self) -> DescribeResponse {
        DescribeResponse {
            cloud: "gce".into(),
            provider_id_prefix: self.provider_id_prefix.clone(),
            ..Default::default()
        }
    }

    async fn metadata(&self, node: &Node) -> Result<Metadata, Failure> {
        let (link, instance) = self.found(node, Freshness::recent()).await?;
        Ok(Metadata {
            provider_id: if node.provider_id.is_empty() {
                link.provider_id()
            } else {
                node.provider_id.clone()
            },
            addresses: addresses(&instance, self.prefers_ipv6),
            instance_type: instance.machine_type.rsplit('/').next().unwrap_or_default().into(),
            zone: link.zone().unwrap_or_default().into(),
            region: link.region().unwrap_or_default().into(),
            unmanaged: false,
        })
    }

    async fn state(&self, node: &Node) -> Result<State, Failure> {
        let freshness = Freshness::recent().strict();
        if node.provider_id.is_empty() {
            // Not finding a name proves nothing, since the machine may be in a zone that is not searched.
            return Ok(state_of(&self.found(node, freshness).await?.1));
        }
        let link = self.inventory.link_of(&node.provider_id)?;
        let asking = self.askers.clone();
        tokio::time::sleep(GATHER).await;
        if Arc::strong_count(&asking) - 1 > MAX_SINGLE_READS
            && let Some(instance) = self.inventory.listed(&link, freshness).await?
        {
            return Ok(state_of(&instance));
        }
        let instance = Box::pin(self.compute.get::<Instance>(&link, "name,status")).await.map_err(failure)?;
        if instance.is_none() {
            Box::pin(self.check_other_zones(&link, freshness)).await?;
        }
        Ok(instance.as_ref().map_or(State::Gone, state_of))
    }
}
