//! Nodes that the cluster has had. A deleted Node's machine may run on, and must not be taken for another cluster's.

use std::collections::BTreeSet;

use cloudgate_proto::common::v1::NodeReference;

use super::observe::KnownNode;

const MAX_KEYS: usize = 20_000;

/// Names, addresses and provider IDs, in lower case.
#[derive(Default)]
pub struct FormerNodes(BTreeSet<String>);

impl FormerNodes {
    /// The keys may include those of Nodes that still exist.
    pub fn add(&mut self, keys: impl IntoIterator<Item = String>) {
        if self.0.len() >= MAX_KEYS {
            self.0.clear();
        }
        self.0.extend(keys.into_iter().filter(|key| !key.is_empty()).map(|key| key.to_lowercase()));
    }

    pub fn includes(&self, machine: &NodeReference, nodes: &[KnownNode]) -> bool {
        let is_known = |key: &String| self.0.contains(&key.to_lowercase());
        // A machine in another network can have the address of one of today's Nodes.
        let is_in_use =
            |address: &String| nodes.iter().any(|node| node.reference.internal_ips.contains(address));
        is_known(&machine.name)
            || is_known(&machine.provider_id)
            || machine.internal_ips.iter().any(|address| is_known(address) && !is_in_use(address))
    }
}
