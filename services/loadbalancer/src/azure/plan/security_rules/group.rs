//! Editing single rules of the security group.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{
    SecurityGroup, SecurityRule,
    models::{
        SecurityRuleAccess, SecurityRuleDirection, SecurityRulePropertiesFormat,
        security_rule_properties_format::Protocol,
    },
};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    reading::{PRIORITIES, Rule, denies, intact_shape, is_inbound, managed},
    shape::{ANY, Shape, Verdict},
};
use crate::azure::{intent::Transport, plan::defect};

/// The fields, singular and plural, that a shape replaces. Any other field of a rule stays as it is.
const SHAPED_FIELDS: [&str; 4] =
    ["sourceAddressPrefix", "sourceApplicationSecurityGroups", "sourcePortRange", "destinationPortRange"];

fn remove_shaped_fields(rule: &mut Value) {
    if let Some(properties) = rule["properties"].as_object_mut() {
        properties.retain(|key, _| !SHAPED_FIELDS.iter().any(|field| key.starts_with(field)));
    }
}

/// Removes and adds destinations.
pub fn redirect(group: &mut SecurityGroup, name: &str, removed: &BTreeSet<IpAddr>, added: &BTreeSet<IpAddr>) {
    let Some(rule) = group.rules.named(name) else { return };
    let present = rule.view.addresses();
    if present.is_disjoint(removed) && added.is_subset(present) {
        return;
    }
    let mut addresses = present.clone();
    for address in present & removed {
        addresses.remove(&address);
    }
    addresses.extend(added);
    group.set_destinations(name, addresses);
}

pub fn withdraw(group: &mut SecurityGroup, name: &str, removed: &BTreeSet<IpAddr>) {
    redirect(group, name, removed, &BTreeSet::new());
}

/// Puts `destinations` into the rule for `shape`, which is first made or put right.
pub fn join(
    group: &mut SecurityGroup,
    shape: &Shape,
    destinations: &BTreeSet<IpAddr>,
) -> Result<(), Failure> {
    join_named(group, &shape.name(), shape, destinations)
}

pub fn join_named(
    group: &mut SecurityGroup,
    name: &str,
    shape: &Shape,
    destinations: &BTreeSet<IpAddr>,
) -> Result<(), Failure> {
    let destinations = shape.family().among(destinations);
    if destinations.is_empty() {
        return Ok(());
    }
    restore(group, name, shape)?;
    redirect(group, name, &BTreeSet::new(), &destinations);
    reorder(group, name, shape)
}

/// Makes the rule do what its name says. All its destinations joined it under that name, so all want that.
pub fn restore(group: &mut SecurityGroup, name: &str, shape: &Shape) -> Result<(), Failure> {
    let present = group.rules.named(name);
    if present.and_then(Shape::of).is_some_and(|present| present.means(shape)) {
        return Ok(());
    }
    // An outbound rule's priority may be that of an inbound one.
    let priority = match present.filter(|rule| is_inbound(&rule.view)) {
        Some(rule) => rule.view.priority,
        None => free_priority(group, shape)?,
    };
    let mut json = match present {
        Some(rule) => rule.to_value().map_err(defect)?,
        None => json!({"name": name, "properties": {}}),
    };
    remove_shaped_fields(&mut json);
    let shaped = serde_json::to_value(properties(shape, priority)).map_err(defect)?;
    if let (Some(fields), Value::Object(shaped)) = (json["properties"].as_object_mut(), shaped) {
        fields.extend(shaped);
    }
    if present.is_some_and(|rule| rule.view.destination_count() == 0) {
        SecurityRule::remove_destinations(&mut json);
    }
    group.rules.put(&json).map_err(defect)
}

fn properties(shape: &Shape, priority: i32) -> SecurityRulePropertiesFormat {
    let protocol = match shape {
        Shape::Ports { transport: Transport::Tcp, .. } => Protocol::Tcp,
        Shape::Ports { transport: Transport::Udp, .. } => Protocol::Udp,
        _ => Protocol::U2a,
    };
    let (access, sources) = match shape.verdict() {
        Verdict::Allow(sources) => (SecurityRuleAccess::Allow, Vec::from_iter(sources.iter().cloned())),
        Verdict::Deny => (SecurityRuleAccess::Deny, vec![ANY.into()]),
    };
    let mut properties =
        SecurityRulePropertiesFormat::new(protocol, access, priority, SecurityRuleDirection::Inbound);
    properties.source_port_range = Some(ANY.into());
    match sources.as_slice() {
        [only] => properties.source_address_prefix = Some(only.clone()),
        _ => properties.source_address_prefixes = sources,
    }
    match shape {
        Shape::DenyAll(_) => properties.destination_port_range = Some(ANY.into()),
        Shape::Ports { ports, .. } => {
            properties.destination_port_ranges = ports.iter().map(ToString::to_string).collect();
            properties.destination_port_ranges.sort();
        }
    }
    properties
}

/// Moves a rule whose priority changes what it does. Among the administrators' priorities it would overrule
/// their rules, and a deny rule that comes before an allow rule for the same address cancels that.
fn reorder(group: &mut SecurityGroup, name: &str, shape: &Shape) -> Result<(), Failure> {
    let Some(rule) = group.rules.named(name) else { return Ok(()) };
    if !PRIORITIES.contains(&rule.view.priority) {
        set_priority(group, name, free_priority(group, shape)?)?;
    }
    if !out_of_order(group, name, shape).is_empty() {
        move_outward(group, name, shape)?;
    }
    // This rule is now as far out as it can be, so it is the others that were moved by hand.
    for (other, shape) in out_of_order(group, name, shape) {
        move_outward(group, &other, &shape)?;
    }
    Ok(())
}

/// Whether it is among the administrators' priorities, or denies before an allow rule for the same address.
pub fn is_misplaced(group: &SecurityGroup, rule: &Rule) -> bool {
    let denying = intact_shape(rule).filter(Shape::denies);
    !PRIORITIES.contains(&rule.view.priority)
        || denying.is_some_and(|shape| !out_of_order(group, &rule.name, &shape).is_empty())
}

/// Whether a priority is on the side where rules of the other kind do not belong: behind a deny rule at
/// `own`, or in front of an allow rule.
fn is_beyond(shape: &Shape, own: i32, other: i32) -> bool {
    if shape.denies() { other > own } else { other < own }
}

/// The rules of the other kind that have an address in common with this one, and are on its wrong side.
fn out_of_order(group: &SecurityGroup, name: &str, shape: &Shape) -> Vec<(String, Shape)> {
    let Some(rule) = group.rules.named(name) else { return Vec::new() };
    let conflicts = |other: &&Rule| {
        denies(&other.view) != shape.denies()
            && is_beyond(shape, rule.view.priority, other.view.priority)
            && !other.view.addresses().is_disjoint(rule.view.addresses())
    };
    let named = |other: &Rule| Some((other.name.clone(), intact_shape(other)?));
    managed(group).filter(conflicts).filter_map(named).collect()
}

/// Moves an allow rule to the front or a deny rule to the back, if there is room.
fn move_outward(group: &mut SecurityGroup, name: &str, shape: &Shape) -> Result<(), Failure> {
    let free = free_priority(group, shape)?;
    let rule = group.rules.named(name);
    if rule.is_some_and(|rule| is_beyond(shape, rule.view.priority, free)) {
        set_priority(group, name, free)?;
    }
    Ok(())
}

fn set_priority(group: &mut SecurityGroup, name: &str, priority: i32) -> Result<(), Failure> {
    let Some(rule) = group.rules.named(name) else { return Ok(()) };
    let mut json = rule.to_value().map_err(defect)?;
    json["properties"]["priority"] = priority.into();
    group.rules.put(&json).map_err(defect)
}

/// Allow rules fill up from the front, and deny rules from the back. As under stock, the last is never given.
fn free_priority(group: &SecurityGroup, shape: &Shape) -> Result<i32, Failure> {
    let taken: BTreeSet<i32> = group.rules.iter().map(|rule| rule.view.priority).collect();
    let mut free = (*PRIORITIES.start()..*PRIORITIES.end()).filter(|priority| !taken.contains(priority));
    let priority = if shape.denies() { free.next_back() } else { free.next() };
    priority.ok_or_else(|| {
        let message = format!("security group {} has no free priority", group.shell.id.name());
        Failure::precondition("QuotaExceeded", message)
    })
}
