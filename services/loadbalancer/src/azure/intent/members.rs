//! Which nodes belong in the backend pool. Readiness plays no part: a node may need the pool to reach
//! the internet and recover, and health probes decide which nodes get traffic.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_proto::{common::v1::Order, loadbalancer::v1::Node};

use crate::Nodes;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const MASTER: &str = "node-role.kubernetes.io/master";
const ROLE: &str = "kubernetes.io/role";
const MANAGED: &str = "kubernetes.azure.com/managed";
pub const LABELS: [&str; 4] = [CONTROL_PLANE, MASTER, ROLE, MANAGED];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Members {
    /// Node names by address.
    pub named: BTreeMap<IpAddr, String>,
    /// Nodes that report no address at the moment. They cannot join, and are not made to leave.
    pub without_address: BTreeSet<String>,
    pub order: Order,
}

impl Members {
    pub fn of(nodes: &Nodes) -> Self {
        let mut members = Self { order: nodes.order, ..Self::default() };
        for node in nodes.items.iter().filter(|node| takes_traffic(node)) {
            match node.internal_ips.iter().filter_map(|text| text.parse().ok()).find(IpAddr::is_ipv4) {
                Some(address) => members.named.extend([(address, node.name.clone())]),
                None => members.without_address.extend([node.name.clone()]),
            }
        }
        members
    }
}

fn takes_traffic(node: &Node) -> bool {
    let is = |label, value: &str| node.labels.get(label).is_some_and(|text| text.eq_ignore_ascii_case(value));
    !(node.labels.contains_key(CONTROL_PLANE)
        || node.labels.contains_key(MASTER)
        || is(ROLE, "master")
        || is(MANAGED, "false"))
}
