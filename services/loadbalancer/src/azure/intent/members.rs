//! Which nodes belong in the backend pool. Readiness plays no part: a node may need the pool to reach
//! the internet and recover, and health probes decide which nodes get traffic.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::compute::{MANAGED_LABEL, MachineId, is_unmanaged};
use cloudgate_proto::{common::v1::Order, loadbalancer::v1::Node};

use crate::{Nodes, azure::layout::Settings};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const MASTER: &str = "node-role.kubernetes.io/master";
const ROLE: &str = "kubernetes.io/role";

pub const LABELS: [&str; 4] = [CONTROL_PLANE, MASTER, ROLE, MANAGED_LABEL];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Members {
    /// Node names by address.
    pub named: BTreeMap<IpAddr, String>,
    /// Nodes that report no address at the moment. They cannot join, and are not made to leave.
    pub without_address: BTreeSet<String>,
    /// For pools of interfaces: node names by machine, and the machines that must not be in the pool.
    pub machines: BTreeMap<MachineId, String>,
    pub leaving: BTreeSet<MachineId>,
    /// Machines that neither join nor leave, since their pods may still need the way out.
    pub draining: BTreeSet<MachineId>,
    /// Provider IDs that name no machine, by node.
    pub unidentified: BTreeMap<String, String>,
    pub order: Order,
}

impl Members {
    pub fn of(nodes: &Nodes, settings: &Settings) -> Self {
        let machine = |node: &Node| {
            MachineId::from_provider_id(&node.provider_id)
                .ok()
                .flatten()
                .filter(|_| settings.pools_hold_interfaces)
        };
        let mut members = Self {
            order: nodes.order,
            leaving: nodes.excluded.iter().filter_map(machine).collect(),
            draining: nodes.draining.iter().filter_map(machine).collect(),
            ..Self::default()
        };
        for node in &nodes.items {
            let is = |label, value: &str| {
                node.labels.get(label).is_some_and(|text| text.eq_ignore_ascii_case(value))
            };
            let is_control_plane = node.labels.contains_key(CONTROL_PLANE)
                || node.labels.contains_key(MASTER)
                || is(ROLE, "master");
            let is_elsewhere = machine(node).is_some_and(|machine| {
                !machine.resource().group().eq_ignore_ascii_case(&settings.network.resource_group)
            });
            if is_unmanaged(&node.labels) || is_elsewhere {
                members.leaving.extend(machine(node));
            } else if !is_control_plane || settings.pools_hold_control_plane {
                match machine(node) {
                    Some(machine) => members.machines.extend([(machine, node.name.clone())]),
                    None if settings.pools_hold_interfaces => {
                        members.unidentified.extend([(node.name.clone(), node.provider_id.clone())])
                    }
                    None => {}
                }
                match node.internal_ips.iter().filter_map(|text| text.parse().ok()).find(IpAddr::is_ipv4) {
                    Some(address) => members.named.extend([(address, node.name.clone())]),
                    None => members.without_address.extend([node.name.clone()]),
                }
            }
        }
        members
    }

    /// Counts those of `former` as leaving that this list does not mention.
    pub fn outlive<'a>(&mut self, former: impl Iterator<Item = &'a MachineId>) {
        self.leaving.extend(
            former
                .filter(|machine| !self.machines.contains_key(machine) && !self.draining.contains(machine))
                .cloned(),
        );
    }
}
