//! Finding deleted Nodes in the security rules, from the cloud alone.
//!
//! A pool of interfaces shows no addresses, so nothing records that a private address in a rule for our node
//! ports was once our node. But only two kinds of address get there: our nodes, and those of another cluster
//! that shares the security group and happens to use the same node port. That cluster has a load balancer that
//! sends to this port. So an address that is no Node now, and that no other load balancer explains, was ours.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::Balancer;
use cloudgate_runtime::Failure;

use super::{
    World,
    owned::guarded_port,
    pools,
    security_rules::{Rule, intact_shape, managed},
};
use crate::azure::{
    intent::{Ports, members::Members},
    layout::Layout,
    names::{Prefix, RuleName},
};

/// The addresses of the Nodes that exist, and of the pools' members.
fn known(layout: &Layout, world: &World, members: Option<&Members>) -> Result<BTreeSet<IpAddr>, Failure> {
    let mut known = pools::addresses(layout, world)?;
    known.extend(members.iter().flat_map(|members| members.nodes.keys()));
    Ok(known)
}

/// Those of `addresses` that are nodes'. Azure may give a frontend the address of a machine that is gone.
pub fn known_among(
    layout: &Layout,
    world: &World,
    members: Option<&Members>,
    addresses: &BTreeSet<IpAddr>,
) -> Result<BTreeSet<IpAddr>, Failure> {
    let Some((first, last)) = addresses.first().zip(addresses.last()) else { return Ok(BTreeSet::new()) };
    let network = world.network();
    let mut private =
        BTreeSet::from_iter(addresses.iter().copied().filter(|address| network.contains(address)));
    // As a rule these are thousands of public addresses, and no node lies between them.
    let listed = members.into_iter().flat_map(|members| members.nodes.range(first..=last));
    private.extend(listed.map(|(address, _)| address).filter(|address| addresses.contains(address)));
    if !private.is_empty() {
        private = &private - &pools::frontend_addresses(layout, world)?;
    }
    if !private.is_empty() {
        private = &private & &known(layout, world, members)?;
    }
    Ok(private)
}

/// The node ports that the cluster's load-balancing rules send to, for one Service or for all.
pub fn node_ports(layout: &Layout, world: &World, service: Option<&Prefix>) -> Result<Ports, Failure> {
    let counts = |name: &str| service.map_or_else(|| Prefix::of_name(name).is_some(), |own| own.owns(name));
    let rules = world.own_balancers(layout)?.flat_map(|(_, balancer)| balancer.rules.iter());
    let to_nodes = rules.filter(|rule| !rule.view.floating_ip && counts(&rule.name));
    Ok(to_nodes.filter_map(|rule| guarded_port(&rule.view)).collect())
}

/// The ports of a rule that is for some of `ports`. One that was edited by hand may have been for any of them.
pub fn ports_if_for(rule: &Rule, ports: &Ports) -> Option<Ports> {
    match intact_shape(rule) {
        Some(shape) => Some(shape.ports()).filter(|own| !own.is_disjoint(ports)),
        None => (RuleName::of(&rule.name) == Some(RuleName::Hashed)).then(|| ports.clone()),
    }
}

/// The private addresses that are unknown to the cluster in each rule for `ports`, with all that rule's ports.
pub fn strangers(
    layout: &Layout,
    world: &World,
    members: Option<&Members>,
    ports: &Ports,
) -> Result<Vec<(BTreeSet<IpAddr>, Ports)>, Failure> {
    if ports.is_empty() {
        return Ok(Vec::new());
    }
    let all = world.security.iter().flat_map(managed);
    let rules =
        Vec::from_iter(all.filter_map(|rule| Some((rule.view.addresses(), ports_if_for(rule, ports)?))));
    if rules.is_empty() {
        return Ok(Vec::new());
    }
    let nodes = known(layout, world, members)?;
    let frontends = pools::frontend_addresses(layout, world)?;
    let with_our_nodes = rules.iter().filter(|(addresses, _)| !addresses.is_disjoint(&nodes));
    let opened: Ports = with_our_nodes.flat_map(|(_, ports)| ports).copied().collect();
    let network = world.network();
    let mut strangers = Vec::new();
    for (addresses, ports) in rules {
        // Our nodes have that port in another rule, so this one is for other machines.
        if addresses.is_disjoint(&nodes) && !ports.is_disjoint(&opened) {
            continue;
        }
        let unknown = addresses.difference(&nodes).filter(|address| !frontends.contains(address));
        let unknown = BTreeSet::from_iter(unknown.copied().filter(|address| network.contains(address)));
        if !unknown.is_empty() {
            strangers.push((unknown, ports));
        }
    }
    Ok(strangers)
}

/// Those of the `addresses` in a rule for `ports` that no load balancer of another cluster explains.
pub fn unclaimed(
    layout: &Layout,
    world: &World,
    mut addresses: BTreeSet<IpAddr>,
    ports: &Ports,
) -> BTreeSet<IpAddr> {
    if world.neighbours.are_hidden {
        return BTreeSet::new();
    }
    let is_ours = |balancer: &&Balancer| {
        layout.balancer_ids().any(|balancer_id| *layout.balancer(balancer_id) == balancer.shell.id)
    };
    let visible = world.neighbours.balancers.iter().chain(world.balancers.iter().flatten());
    for balancer in visible.filter(|balancer| !is_ours(balancer)) {
        let frontends = balancer.frontends.iter().filter_map(|frontend| frontend.view.private_address);
        for address in frontends.chain(balancer.pools.iter().flat_map(|pool| pool.view.addresses())) {
            addresses.remove(&address);
        }
        let to_ports = balancer.rules.iter().filter(|rule| {
            !rule.view.floating_ip && guarded_port(&rule.view).is_some_and(|port| ports.contains(&port))
        });
        let mut pools = to_ports.filter_map(|rule| balancer.pools.named(rule.view.pool()?));
        // Such a pool does not say which addresses are its machines', so any may be.
        if pools.any(|pool| pool.view.addresses().next().is_none()) {
            return BTreeSet::new();
        }
    }
    addresses
}

/// The addresses of deleted Nodes that security rules still name.
pub fn find(layout: &Layout, world: &World, members: &Members) -> Result<BTreeSet<IpAddr>, Failure> {
    if members.lacks_addresses {
        return Ok(BTreeSet::new());
    }
    let mut deleted = BTreeSet::new();
    let mut foreign = BTreeSet::new();
    for (addresses, ports) in strangers(layout, world, Some(members), &node_ports(layout, world, None)?)? {
        let unclaimed = unclaimed(layout, world, addresses.clone(), &ports);
        foreign.extend(&addresses - &unclaimed);
        deleted.extend(unclaimed);
    }
    Ok(&deleted - &foreign)
}
