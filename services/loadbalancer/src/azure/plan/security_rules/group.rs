//! Reading and editing single rules of the security group.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{
    Entry, SecurityGroup, SecurityRule,
    models::{
        SecurityRuleAccess, SecurityRuleDirection, SecurityRulePropertiesFormat,
        security_rule_properties_format::Protocol,
    },
};
use cloudgate_runtime::Failure;
use serde_json::json;

use super::Shape;
use crate::azure::{
    intent::{Ports, Transport},
    layout::Family,
    names::SECURITY_RULE_PREFIX,
    plan::defect,
};

const PRIORITIES: std::ops::Range<i32> = 500..4096;

pub fn addresses_of(rule: &SecurityRule) -> BTreeSet<IpAddr> {
    rule.destinations().filter_map(|destination| destination.parse().ok()).collect()
}

/// The addresses in any rule of ours.
pub fn destinations(group: &SecurityGroup) -> BTreeSet<IpAddr> {
    group.rules.iter().filter(|rule| is_managed(rule)).flat_map(|rule| addresses_of(&rule.view)).collect()
}

pub fn family_of(rule: &Entry<SecurityRule>) -> Family {
    Family::ipv6_if(rule.view.destinations().any(|destination| destination.contains(':')))
}

pub fn is_managed(rule: &Entry<SecurityRule>) -> bool {
    rule.name.starts_with(SECURITY_RULE_PREFIX)
        && (PRIORITIES.start..=PRIORITIES.end).contains(&rule.view.priority)
}

fn is_among(destination: &str, addresses: &BTreeSet<IpAddr>) -> bool {
    destination.parse().is_ok_and(|address| addresses.contains(&address))
}

/// The rules of ours that have one of `addresses` as a destination.
pub fn naming<'a>(
    group: &'a SecurityGroup,
    addresses: &'a BTreeSet<IpAddr>,
) -> impl Iterator<Item = &'a Entry<SecurityRule>> {
    group.rules.iter().filter(|rule| {
        is_managed(rule) && rule.view.destinations().any(|destination| is_among(destination, addresses))
    })
}

/// `None` for a deny rule, and for ranges of ports, which were put there by hand.
pub fn allowed_ports(rule: &SecurityRule) -> Option<Ports> {
    let transport = Transport::parse(&rule.protocol).filter(|_| rule.access.eq_ignore_ascii_case("Allow"))?;
    rule.ports().map(|port| Some((transport, port.parse().ok()?))).collect()
}

/// Removes and adds destinations. A rule that is left with none goes.
pub fn redirect(
    group: &mut SecurityGroup,
    name: &str,
    removed: &BTreeSet<IpAddr>,
    added: &BTreeSet<IpAddr>,
) -> Result<(), Failure> {
    let Some(rule) = group.rules.named(name) else { return Ok(()) };
    let mut missing = added.clone();
    let mut changed = false;
    for address in rule.view.destinations().filter_map(|destination| destination.parse().ok()) {
        missing.remove(&address);
        changed |= removed.contains(&address);
    }
    if !changed && missing.is_empty() {
        return Ok(());
    }
    let kept = rule.view.destinations().filter(|destination| !changed || !is_among(destination, removed));
    let missing = Vec::from_iter(missing.iter().map(ToString::to_string));
    let mut destinations = Vec::from_iter(kept.chain(missing.iter().map(String::as_str)));
    destinations.sort();
    destinations.dedup();
    let mut json = rule.to_value().map_err(defect)?;
    if let Some(properties) = json["properties"].as_object_mut() {
        properties.retain(|key, _| !key.starts_with("destinationAddressPrefix"));
    }
    match destinations.as_slice() {
        [] => {
            group.rules.remove_if(|rule| rule.is_named(name));
            return Ok(());
        }
        [only] => json["properties"]["destinationAddressPrefix"] = json!(only),
        several => json["properties"]["destinationAddressPrefixes"] = json!(several),
    }
    group.rules.put(&json).map_err(defect)
}

pub fn open(
    group: &mut SecurityGroup,
    shape: &Shape,
    destinations: &BTreeSet<IpAddr>,
) -> Result<(), Failure> {
    let destinations = &destinations
        .iter()
        .copied()
        .filter(|address| Family::of(*address) == shape.family())
        .collect::<BTreeSet<_>>();
    if destinations.is_empty() {
        return Ok(());
    }
    let name = shape.name();
    let (protocol, access, sources, ports) = match shape {
        Shape::Allow { transport, sources, ports, .. } => {
            (*transport, SecurityRuleAccess::Allow, sources.clone(), ports.clone())
        }
        Shape::DenyAll(_) => {
            (Transport::Sctp, SecurityRuleAccess::Deny, ["*".into()].into(), ["*".into()].into())
        }
    };
    let present = group.rules.named(&name);
    let is_as_named = |rule: &SecurityRule| {
        let lower = |items: &mut dyn Iterator<Item = &str>| {
            items.map(str::to_ascii_lowercase).collect::<BTreeSet<_>>()
        };
        rule.protocol.eq_ignore_ascii_case(protocol.in_security_rules())
            && rule.direction.eq_ignore_ascii_case("Inbound")
            && rule.access.eq_ignore_ascii_case("Deny") == matches!(shape, Shape::DenyAll(_))
            && lower(&mut rule.sources()) == lower(&mut sources.iter().map(String::as_str))
            && lower(&mut rule.ports()) == ports
    };
    if !present.is_some_and(|rule| is_as_named(&rule.view)) {
        let priority = present.map_or_else(|| free_priority(group, shape), |rule| Ok(rule.view.priority))?;
        let protocol = match protocol {
            Transport::Tcp => Protocol::Tcp,
            Transport::Udp => Protocol::Udp,
            Transport::Sctp => Protocol::U2a,
        };
        let mut properties =
            SecurityRulePropertiesFormat::new(protocol, access, priority, SecurityRuleDirection::Inbound);
        properties.source_port_range = Some("*".into());
        match sources.len() {
            1 => properties.source_address_prefix = sources.into_iter().next(),
            _ => properties.source_address_prefixes = sources.into_iter().collect(),
        }
        match shape {
            Shape::DenyAll(_) => properties.destination_port_range = ports.into_iter().next(),
            Shape::Allow { .. } => properties.destination_port_ranges = ports.into_iter().collect(),
        }
        let mut json = present
            .map_or_else(|| Ok(json!({"name": name, "properties": {}})), Entry::to_value)
            .map_err(defect)?;
        let properties = serde_json::to_value(properties).map_err(defect)?;
        if let (Some(fields), Some(properties)) = (json["properties"].as_object_mut(), properties.as_object())
        {
            fields.retain(|key, _| {
                !["sourceAddressPrefix", "sourcePortRange", "destinationPortRange"]
                    .iter()
                    .any(|set| key.starts_with(set))
            });
            fields.extend(properties.clone());
        }
        group.rules.put(&json).map_err(defect)?;
    }
    redirect(group, &name, &BTreeSet::new(), destinations)
}

/// Allow rules fill up from the front and the deny rule from the back. Nothing is ever renumbered.
fn free_priority(group: &SecurityGroup, shape: &Shape) -> Result<i32, Failure> {
    let taken: BTreeSet<i32> = group.rules.iter().map(|rule| rule.view.priority).collect();
    let mut free = PRIORITIES.filter(|priority| !taken.contains(priority));
    let priority = if matches!(shape, Shape::DenyAll(_)) { free.next_back() } else { free.next() };
    priority.ok_or_else(|| {
        Failure::precondition(
            "QuotaExceeded",
            format!("security group {} has no free priority", group.shell.id.name()),
        )
    })
}
