//! Node ports that are open for no Service.
//!
//! A node port is known to be a Service's from its spec, its load-balancing rule or its probe. If the rule is
//! deleted or edited by hand just as the spec loses the port, a UDP port has none of the three. It can then be
//! found only by ruling out every other Service.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::Entry;
use cloudgate_runtime::Failure;
use serde::de::IgnoredAny;

use super::{
    PlanInput, World, deleted_nodes, guarded_port,
    security_rules::{intact_shape, managed},
};
use crate::azure::{
    intent::{Ports, Transport},
    layout::Layout,
    names::RuleName,
};

pub fn probed_port(probe: &Entry<IgnoredAny>) -> Option<u16> {
    u16::try_from(probe.to_value().ok()?["properties"]["port"].as_u64()?).ok()
}

/// Such a Service may have dropped the port in an edit that is refused, which must leave it as it was.
fn is_anothers_edit_unfinished(input: &PlanInput<'_>) -> Result<bool, Failure> {
    let balancers = Vec::from_iter(input.world.own_balancers(input.layout)?.map(|(_, balancer)| balancer));
    Ok(input.live_peers().map(|peer| &peer.footprint).filter(|peer| !peer.floating).any(|peer| {
        let rules = balancers.iter().flat_map(|balancer| peer.prefix.entries(&balancer.rules));
        let mut served =
            rules.filter(|rule| !rule.view.floating_ip).filter_map(|rule| guarded_port(&rule.view));
        served.any(|port| !peer.node_ports.contains(&port))
    }))
}

/// Only a Service without floating IP has all the others of that kind as peers, so only it can tell.
/// One that is as its former provider left it keeps that provider's leftovers.
pub fn node_ports(input: &PlanInput<'_>) -> Result<Ports, Failure> {
    let intent = input.intent;
    let is_adopted = intent.goal.as_ref().is_some_and(|goal| goal.is_adopted);
    if intent.own.floating || !intent.peers_are_complete || is_adopted {
        return Ok(Ports::new());
    }
    let mut claimed = intent.own.node_ports.clone();
    claimed.extend(intent.peers.iter().flat_map(|peer| &peer.footprint.node_ports));
    let has_node = |named: &BTreeSet<IpAddr>| {
        Ok(!deleted_nodes::known_among(input.layout, input.world, input.members, named)?.is_empty())
    };
    let ownerless = open_besides(input.layout, input.world, claimed, has_node)?;
    if !ownerless.is_empty() && is_anothers_edit_unfinished(input)? {
        return Ok(Ports::new());
    }
    Ok(ownerless)
}

/// The ports that are open on a node, and that neither `claimed` nor any load-balancing rule or probe has.
pub fn open_besides(
    layout: &Layout,
    world: &World,
    mut claimed: Ports,
    has_node: impl Fn(&BTreeSet<IpAddr>) -> Result<bool, Failure>,
) -> Result<Ports, Failure> {
    for (_, balancer) in world.own_balancers(layout)? {
        // Any protocol counts, since that too may have been edited by hand.
        let sent_to = balancer.rules.iter().filter_map(|rule| rule.view.backend_port);
        claimed.extend(sent_to.flat_map(|number| Transport::ALL.map(|transport| (transport, number))));
    }
    let mut ownerless = Ports::new();
    let shared = managed(world.security()?);
    for rule in shared.filter(|rule| RuleName::of(&rule.name) == Some(RuleName::Hashed)) {
        let unclaimed = intact_shape(rule).map(|shape| &shape.ports() - &claimed).unwrap_or_default();
        if !unclaimed.is_empty() && has_node(rule.view.addresses())? {
            ownerless.extend(unclaimed);
        }
    }
    // Last, since probes are costly to read and as a rule no port is left by now.
    for (_, balancer) in world.own_balancers(layout)? {
        ownerless.retain(|(_, port)| balancer.probes.iter().all(|probe| probed_port(probe) != Some(*port)));
    }
    Ok(ownerless)
}
