//! The change of nodes, for the rules that have nodes as destinations.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::SecurityGroup;
use cloudgate_runtime::Failure;

use super::group::{addresses_of, allowed_ports, family_of, naming, redirect};
use crate::azure::{intent::Ports, layout::Family, names};

/// The nodes that a pool should have, and the node ports that its rules send to.
#[derive(Clone, Debug, PartialEq)]
pub struct Backends {
    pub family: Family,
    pub ports: Ports,
    pub nodes: BTreeSet<IpAddr>,
    /// Those that it has now.
    pub present: BTreeSet<IpAddr>,
}

/// Every rule loses the `leaving` nodes. One that opens a pool's ports gets exactly that pool's of the `live`.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeEdit {
    pub leaving: BTreeSet<IpAddr>,
    /// Those of the `leaving` that are known to have been in a pool.
    pub former: BTreeSet<IpAddr>,
    pub live: BTreeSet<IpAddr>,
    pub backends: Vec<Backends>,
}

impl NodeEdit {
    pub fn only_closing(self) -> Self {
        Self { backends: Vec::new(), ..self }
    }

    /// Nodes that have moved to a pool without node ports, and that no allow rule names any more.
    fn bystanders(&self, family: Family, group: &SecurityGroup) -> BTreeSet<IpAddr> {
        let pools = || self.backends.iter().filter(|pool| pool.family == family);
        let is_outside =
            |node: &IpAddr| pools().next().is_some() && pools().all(|pool| !pool.nodes.contains(node));
        let outside: BTreeSet<IpAddr> = self.live.iter().copied().filter(is_outside).collect();
        let allowing = naming(group, &outside).filter(|rule| allowed_ports(&rule.view).is_some());
        &outside - &allowing.flat_map(|rule| addresses_of(&rule.view)).collect()
    }

    pub(super) fn apply(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        let (before, nodes, nothing) = (group.clone(), &self.live | &self.leaving, BTreeSet::new());
        for family in Family::BOTH {
            let deny = names::deny_rule(family);
            let denied = before.rules.named(&deny).map(|deny| addresses_of(&deny.view)).unwrap_or_default();
            // The nodes of the allow rules that the deny rule guards, before and after.
            let (mut guarded, mut to_guard) = (BTreeSet::new(), BTreeSet::new());
            for rule in naming(&before, &nodes).filter(|rule| family_of(rule) == family) {
                let Some(ports) = allowed_ports(&rule.view) else { continue };
                let pools = self
                    .backends
                    .iter()
                    .filter(|pool| pool.family == family && !pool.ports.is_disjoint(&ports));
                let mut wanted: BTreeSet<IpAddr> =
                    pools.clone().flat_map(|pool| pool.nodes.iter().copied()).collect();
                let present = &addresses_of(&rule.view) & &nodes;
                // A rule for none of the pool's nodes may be a leftover with wider sources, and must not spread.
                let is_stray = present.is_disjoint(&wanted)
                    && present.is_disjoint(&self.former)
                    && pools.clone().all(|pool| pool.present.is_disjoint(&present));
                if wanted.is_empty() || is_stray {
                    wanted.clone_from(&present);
                }
                redirect(group, &rule.name, &(&nodes - &wanted), &wanted)?;
                // One stray address must not spread a deny rule, which would cut every node off.
                if present.is_subset(&denied) {
                    guarded.extend(present);
                    to_guard.extend(wanted);
                }
            }
            let unguarded = &(&guarded | &self.bystanders(family, group)) - &to_guard;
            redirect(group, &deny, &unguarded, &to_guard)?;
        }
        naming(&before, &self.leaving)
            .try_for_each(|rule| redirect(group, &rule.name, &self.leaving, &nothing))
    }
}
