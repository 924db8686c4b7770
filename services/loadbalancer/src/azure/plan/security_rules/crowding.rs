//! Making room in a full security group. Without floating IP every Service's rule lists every node, so rules
//! that differ only in their ports are merged, which allows exactly what they allowed apart.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::network::SecurityGroup;
use cloudgate_runtime::Failure;

use super::{
    Shape,
    group::{addresses_of, allowed_ports, is_managed, open},
};
use crate::azure::{
    layout::Settings,
    limits::{self, DESTINATIONS},
};

/// Merges nothing while the group is within its limit, so that its rules stay as stock would have them.
pub fn relieve(
    settings: &Settings,
    group: &mut SecurityGroup,
    nodes: &BTreeSet<IpAddr>,
) -> Result<(), Failure> {
    if limits::destinations(group) <= settings.limits.of(DESTINATIONS) {
        return Ok(());
    }
    let (before, mut alike) = (group.clone(), BTreeMap::<_, Vec<_>>::new());
    for rule in before.rules.iter().filter(|rule| is_managed(rule) && allowed_ports(&rule.view).is_some()) {
        let destinations = addresses_of(&rule.view);
        let is_for_nodes =
            destinations.len() == rule.view.destinations().count() && destinations.is_subset(nodes);
        if let Some(shape) = Shape::like(rule, BTreeSet::new()).filter(|_| is_for_nodes) {
            alike.entry((shape.name(), destinations)).or_default().push(rule);
        }
    }
    for ((_, destinations), rules) in alike {
        let [first, _, ..] = rules[..] else { continue };
        let ports = rules.iter().flat_map(|rule| rule.view.ports()).map(String::from);
        let Some(merged) = Shape::like(first, ports.collect()) else { continue };
        group.rules.remove_if(|candidate| rules.iter().any(|rule| candidate.is_named(&rule.name)));
        open(group, &merged, &destinations)?;
    }
    Ok(())
}

/// The nodes that no merged rule opens `shape` on.
pub fn uncovered(group: &SecurityGroup, shape: &Shape, nodes: &BTreeSet<IpAddr>) -> BTreeSet<IpAddr> {
    let Shape::Allow { ports, .. } = shape else { return nodes.clone() };
    let merged = group.rules.iter().filter(|rule| {
        is_managed(rule)
            && rule.view.ports().count() > ports.len()
            && ports
                .iter()
                .all(|port| rule.view.ports().any(|open| open == port) && shape.opens_like(rule, port))
    });
    merged.fold(nodes.clone(), |rest, rule| &rest - &addresses_of(&rule.view))
}
