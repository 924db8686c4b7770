//! Keeping the security rules that name nodes in step with the nodes.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_runtime::Failure;

use super::{World, holdings::guarded_port, pools, security_rules::Edit};
use crate::azure::{
    intent::{Ports, members::Members},
    layout::{Kind, Layout},
    names::Prefix,
};

/// The edit for a change from the pools' members, and the `earlier` list, to `members`.
pub fn edit(
    layout: &Layout,
    world: &World,
    members: &Members,
    earlier: Option<&Members>,
) -> Result<Edit, Failure> {
    let mut wanted: BTreeSet<IpAddr> = members.named.keys().copied().collect();
    let mut known: BTreeSet<IpAddr> =
        earlier.iter().flat_map(|earlier| earlier.named.keys().copied()).collect();
    for member in pools::all_members(layout, world)? {
        let addresses = if pools::stays(member, members) { &mut wanted } else { &mut known };
        addresses.extend(member.address());
    }
    let mut node_ports = Ports::new();
    for kind in Kind::BOTH {
        let rules =
            world.balancer(&layout.balancer(kind))?.into_iter().flat_map(|balancer| balancer.rules.iter());
        let to_nodes = rules.filter(|rule| !rule.view.floating_ip && Prefix::of_name(&rule.name).is_some());
        node_ports.extend(to_nodes.filter_map(|rule| guarded_port(&rule.view)));
    }
    let frontends = pools::frontend_addresses(layout, world)?;
    Ok(Edit::Nodes { leaving: &(&known - &wanted) - &frontends, wanted: &wanted - &frontends, node_ports })
}
