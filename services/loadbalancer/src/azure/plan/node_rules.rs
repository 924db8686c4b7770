//! Keeping the security rules that name nodes in step with the nodes.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{Balancer, Rule};
use cloudgate_runtime::Failure;

use super::{
    Needs, World,
    assignment::PoolAssignment,
    deleted_nodes,
    owned::guarded_port,
    pools,
    security_rules::{Backends, NodeEdit, allowed_ports, managed, node_port_pools, reaches_unnamed},
};
use crate::azure::{
    intent::{Hosts, members::Members},
    layout::Layout,
    names::Prefix,
};

/// A rule that was made without floating IP usually sends to another port than it listens on.
fn may_have_floated(rule: &Rule) -> bool {
    !rule.floating_ip && rule.backend_port == rule.frontend_port
}

/// What `edit` needs besides the load balancers and the security group, which is usually nothing.
pub fn needs(layout: &Layout, world: &World) -> Result<Needs, Failure> {
    let mut needs = Needs::default();
    for (_, balancer) in world.own_balancers(layout)? {
        let rules = balancer.rules.iter().filter(|rule| may_have_floated(&rule.view));
        let frontends = rules.filter_map(|rule| balancer.frontends.named(rule.view.frontend()?));
        let public = frontends.filter_map(|frontend| frontend.view.public_address.as_ref());
        needs.addresses.extend(public.map(|address| address.id.top_collection()));
    }
    Ok(needs)
}

/// Whether somebody has switched a rule's floating IP off by hand: its port is still open on its frontend.
fn was_floating(world: &World, balancer: &Balancer, rule: &Rule) -> bool {
    if !may_have_floated(rule) {
        return false;
    }
    let frontend = rule.frontend().and_then(|name| balancer.frontends.named(name));
    let Some(address) = frontend.and_then(|frontend| world.address_of(&frontend.view)) else { return false };
    let port = BTreeSet::from_iter(guarded_port(rule));
    world.security.iter().flat_map(managed).any(|rule| {
        let reaches_it = rule.view.addresses().contains(&address) || reaches_unnamed(rule, address);
        reaches_it && allowed_ports(&rule.view).is_some_and(|ports| !ports.is_disjoint(&port))
    })
}

/// The edit for a change from the pools' members, and the `earlier` addresses, to `members`.
pub fn edit(
    layout: &Layout,
    world: &World,
    members: &Members,
    earlier: &BTreeSet<IpAddr>,
) -> Result<NodeEdit, Failure> {
    let assignment = PoolAssignment::new(layout, world, members)?;
    let frontends = pools::frontend_addresses(layout, world)?;
    let mut live: BTreeSet<IpAddr> = members.addresses().collect();
    let mut known = earlier - &members.lingering;
    known.extend(deleted_nodes::find(layout, world, members)?);
    let mut backends = Vec::new();
    for (id, pool) in pools::all(layout, world)? {
        let pool_members = assignment.of(&id, &pool.view, &Hosts::Assigned);
        let is_fixed = layout.settings.is_preconfigured(id.balancer_id.kind) && !pool.view.holds_interfaces();
        let staying =
            pool.view.members.iter().filter(|member| is_fixed || pools::stays(member, &pool_members, true));
        let mut nodes: BTreeSet<IpAddr> = staying.filter_map(|member| member.address()).collect();
        nodes.extend(pool_members.named.keys().filter(|_| !is_fixed));
        known.extend(pool.view.addresses());
        live.extend(&nodes);
        let Some(balancer) = world.balancer(layout.balancer(id.balancer_id))? else { continue };
        let to_nodes = balancer.rules.iter().filter(|rule| {
            !rule.view.floating_ip && rule.view.sends_to(&id.name) && Prefix::of_name(&rule.name).is_some()
        });
        let to_nodes = to_nodes.filter(|rule| !was_floating(world, balancer, &rule.view));
        let ports: BTreeSet<_> = to_nodes.filter_map(|rule| guarded_port(&rule.view)).collect();
        if !ports.is_empty() {
            let present = pool.view.addresses().collect();
            backends.push(Backends { family: id.family, ports, nodes: &nodes - &frontends, present });
        }
    }
    let left = |addresses: &BTreeSet<IpAddr>| &(addresses - &live) - &frontends;
    let barred = if members.keeps_leftovers { BTreeSet::new() } else { &members.barred - &members.lingering };
    let former = left(&known);
    let leaving = left(&(&known | &barred));
    let live = &(&live - &members.lingering) - &frontends;
    let pools_of_ports = node_port_pools(world);
    Ok(NodeEdit { leaving, former, live, backends, pools_of_ports, keeps_leftovers: members.keeps_leftovers })
}
