//! The change of nodes, for the rules that have nodes as destinations.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::SecurityGroup;
use cloudgate_runtime::Failure;

use super::group::{allowed_ports, family_of, is_among, naming, redirect};
use crate::azure::{intent::Ports, layout::Family, names};

/// The nodes that a pool should have, and the node ports that its rules send to.
#[derive(Clone, Debug, PartialEq)]
pub struct Backends {
    pub family: Family,
    pub ports: Ports,
    pub nodes: BTreeSet<IpAddr>,
}

/// Every rule loses the `leaving` nodes. One that opens a pool's ports gets exactly that pool's of the `live`.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeEdit {
    pub leaving: BTreeSet<IpAddr>,
    pub live: BTreeSet<IpAddr>,
    pub backends: Vec<Backends>,
}

impl NodeEdit {
    pub fn only_closing(self) -> Self {
        Self { backends: Vec::new(), ..self }
    }

    pub(super) fn apply(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        let (before, nodes, nothing) = (group.clone(), &self.live | &self.leaving, BTreeSet::new());
        for rule in naming(&before, &nodes) {
            let (family, ports) = (family_of(rule), allowed_ports(&rule.view).unwrap_or_default());
            let pools =
                self.backends.iter().filter(|pool| pool.family == family && !pool.ports.is_disjoint(&ports));
            let wanted: BTreeSet<IpAddr> = pools.flat_map(|pool| pool.nodes.iter().copied()).collect();
            if wanted.is_empty() {
                continue;
            }
            redirect(group, &rule.name, &(&nodes - &wanted), &wanted)?;
            // One stray address must not spread a deny rule, which would cut every node off.
            let Some(deny) = before.rules.named(&names::deny_rule(family)) else { continue };
            let denied: BTreeSet<&str> = deny.view.destinations().collect();
            if rule.view.destinations().all(|to| !is_among(to, &nodes) || denied.contains(to)) {
                redirect(group, &deny.name, &nothing, &wanted)?;
            }
        }
        naming(&before, &self.leaving)
            .try_for_each(|rule| redirect(group, &rule.name, &self.leaving, &nothing))
    }
}
