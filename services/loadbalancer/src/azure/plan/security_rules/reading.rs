//! Recognising our rules, and reading what they do now.
//!
//! A rule is known by its name alone, since every other field can be edited by hand. Most names hold a hash of
//! what the rule was made to do, so such an edit shows without any record of the past.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{Entry, SecurityGroup, SecurityRule};

use super::shape::{ANY, Shape};
use crate::azure::{
    intent::{Ports, Transport},
    layout::Family,
    names::{self, Prefix, RuleName},
};

pub type Rule = Entry<SecurityRule>;

/// Where stock puts rules. Those below are left to administrators.
pub const PRIORITIES: std::ops::RangeInclusive<i32> = 500..=4096;

pub fn is_managed(rule: &Rule) -> bool {
    match RuleName::of(&rule.name) {
        // An administrator's copy of one of ours may begin alike. Stock tells them apart by priority.
        Some(RuleName::Lookalike) => PRIORITIES.contains(&rule.view.priority),
        name => name.is_some(),
    }
}

pub fn is_deny_all(rule: &Rule) -> bool {
    RuleName::of(&rule.name) == Some(RuleName::DenyAll)
}

/// What the rule does, unless that is no longer what it was made for. Destinations and priority play no part.
pub fn intact_shape(rule: &Rule) -> Option<Shape> {
    let shape = Shape::of(rule)?;
    let is_intact = match RuleName::of(&rule.name)? {
        RuleName::Hashed | RuleName::DenyAll => rule.is_named(&shape.name()),
        _ => !matches!(shape, Shape::DenyAll(_)),
    };
    is_intact.then_some(shape)
}

/// Whether it is an interim rule that does something else than its name says.
pub fn is_altered_interim(rule: &Rule, shape: &Shape) -> bool {
    let Some(RuleName::Interim(interim)) = RuleName::of(&rule.name) else { return false };
    Prefix::of_name(&rule.name)
        .is_some_and(|prefix| !rule.is_named(&prefix.interim_rule(interim, &shape.name())))
}

pub fn denies(rule: &SecurityRule) -> bool {
    rule.access.eq_ignore_ascii_case("Deny")
}

pub fn is_inbound(rule: &SecurityRule) -> bool {
    rule.direction.eq_ignore_ascii_case("Inbound")
}

pub fn family_of(rule: &Rule) -> Family {
    let by_destination = || Family::ipv6_if(rule.view.destinations().any(|text| text.contains(':')));
    names::family_of_rule(&rule.name).unwrap_or_else(by_destination)
}

pub fn managed(group: &SecurityGroup) -> impl Iterator<Item = &Rule> {
    group.rules.iter().filter(|rule| is_managed(rule))
}

/// Those that are named after what they do, and that any Service can join.
pub fn shared(group: &SecurityGroup) -> impl Iterator<Item = &Rule> {
    group
        .rules
        .iter()
        .filter(|rule| matches!(RuleName::of(&rule.name), Some(RuleName::Hashed | RuleName::DenyAll)))
}

/// The rules of ours that have one of `addresses` as a destination.
pub fn naming<'a>(
    group: &'a SecurityGroup,
    addresses: &'a BTreeSet<IpAddr>,
) -> impl Iterator<Item = &'a Rule> {
    managed(group).filter(|rule| !rule.view.addresses().is_disjoint(addresses))
}

/// The addresses that the deny-all rules name.
pub fn wholly_denied(group: &SecurityGroup) -> BTreeSet<IpAddr> {
    let rules =
        Family::BOTH.into_iter().filter_map(|family| group.rules.named(&names::deny_all_rule(family)));
    rules.flat_map(|rule| rule.view.addresses()).copied().collect()
}

/// `None` unless it lists single ports of one protocol, as all our rules but deny-all do.
pub fn listed_ports(rule: &SecurityRule) -> Option<Ports> {
    let transport = Transport::parse(&rule.protocol)?;
    rule.ports().map(|port| Some((transport, port.parse().ok()?))).collect()
}

pub fn allowed_ports(rule: &SecurityRule) -> Option<Ports> {
    if denies(rule) { None } else { listed_ports(rule) }
}

/// Those of `ports` that the rule matches, by whatever range or wildcard.
pub fn matched_ports(rule: &SecurityRule, ports: &Ports) -> Ports {
    let is_within = |range: &str, number: u16| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let bounds = first.parse().ok().zip(last.parse().ok());
        range == ANY || bounds.is_some_and(|(first, last)| (first..=last).contains(&number))
    };
    let matches = |(transport, number): &(Transport, u16)| {
        let has_protocol = rule.protocol == ANY || Transport::parse(&rule.protocol) == Some(*transport);
        has_protocol && rule.ports().any(|range| is_within(range, *number))
    };
    ports.iter().copied().filter(matches).collect()
}

/// What the rules for `ports` match. Azure knows no SCTP, so such a port's rule is for every protocol.
pub fn with_wildcards(ports: &Ports) -> Ports {
    let wildcards = ports.iter().filter(|(transport, _)| *transport == Transport::Sctp);
    let matched = wildcards.flat_map(|(_, number)| Transport::ALL.map(|transport| (transport, *number)));
    ports.iter().copied().chain(matched).collect()
}
