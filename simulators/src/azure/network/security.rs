//! Network security groups.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Kind, all, default, items, require_choice, require_number, take_children, target, text};
use crate::azure::{
    Cloud,
    reply::{Checked, Refusal, require},
};

/// A tag may be followed by a region or a part, as in `AzureFrontDoor.Backend`.
const SERVICE_TAGS: [&str; 11] = [
    "*",
    "ApiManagement",
    "AzureCloud",
    "AzureDatabricks",
    "AzureFrontDoor",
    "AzureLoadBalancer",
    "AzureMonitor",
    "AzureTrafficManager",
    "Internet",
    "Storage",
    "VirtualNetwork",
];

pub fn check(cloud: &Cloud, new: &mut Value) -> Checked {
    let max_rules = cloud.settings.max_security_rules;
    let max_addresses = cloud.settings.max_security_addresses;
    let mut rules = take_children(new, "securityRules")?;
    require(rules.len() <= max_rules, "SecurityRuleCountLimitReached", || {
        format!("A security group may have {max_rules} rules.")
    })?;
    let mut priorities = HashMap::new();
    let mut sources = 0;
    let mut destinations = 0;
    for rule in &mut rules {
        default(&mut rule["properties"], empty_lists());
        require_choice(rule, "protocol", &["Tcp", "Udp", "Icmp", "Esp", "Ah", "*"])?;
        require_choice(rule, "access", &["Allow", "Deny"])?;
        require_choice(rule, "direction", &["Inbound", "Outbound"])?;
        let slot = (
            text(&rule["properties"]["direction"]).to_lowercase(),
            require_number(rule, "priority", 100..=4096)?,
        );
        if let Some(other) = priorities.insert(slot, text(&rule["name"]).to_owned()) {
            let message =
                format!("Rules {} and {other} have the same priority and direction.", text(&rule["name"]));
            return Err(Refusal::new(400, "SecurityRuleConflict", message));
        }
        check_ports(rule, "sourcePortRange")?;
        check_ports(rule, "destinationPortRange")?;
        let mut families = HashSet::new();
        sources += check_addresses(rule, "source", &mut families)?;
        destinations += check_addresses(rule, "destination", &mut families)?;
        require(
            families.len() <= 1,
            "ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies",
            || format!("{} has both IPv4 and IPv6 addresses.", text(&rule["id"])),
        )?;
    }
    require(
        sources.max(destinations) <= max_addresses,
        "SecurityRuleAddressesOrPortsPerSecurityGroupLimitReached",
        || format!("A security group may have {max_addresses} sources and as many destinations."),
    )?;
    if let Some(properties) = new["properties"].as_object_mut() {
        // Read-only.
        properties.retain(|name, _| name != "subnets" && name != "networkInterfaces");
    }
    new["properties"]["securityRules"] = rules.into();
    new["properties"]["defaultSecurityRules"] = default_rules();
    new["properties"]["defaultSecurityRules"] = take_children(new, "defaultSecurityRules")?.into();
    Ok(())
}

/// A security group as it is read, which names what it is attached to. `None` if that is nothing.
pub fn shown(cloud: &Cloud, group: &Value) -> Option<Value> {
    let id = target(group);
    let reference = |user: &Value| {
        (target(&user["properties"]["networkSecurityGroup"]) == id).then(|| json!({"id": user["id"]}))
    };
    let subnets = all(cloud, Kind::Vnet).flat_map(|vnet| items(&vnet["properties"]["subnets"]));
    let subnets = Vec::from_iter(subnets.filter_map(reference));
    let interfaces = Vec::from_iter(all(cloud, Kind::Interface).filter_map(reference));
    let mut shown = None;
    for (name, users) in [("subnets", subnets), ("networkInterfaces", interfaces)] {
        if !users.is_empty() {
            shown.get_or_insert_with(|| group.clone())["properties"][name] = users.into();
        }
    }
    shown
}

fn empty_lists() -> Value {
    json!({"sourcePortRanges": [], "destinationPortRanges": [], "sourceAddressPrefixes": [],
        "destinationAddressPrefixes": []})
}

/// The values of a field that has a singular and a plural form, of which only one may be used.
fn either<'a>(rule: &'a Value, singular: &str, plural: &str) -> Checked<Vec<&'a str>> {
    let one = text(&rule["properties"][singular]);
    let many = items(&rule["properties"][plural]);
    require(one.is_empty() || many.is_empty(), "SecurityRuleParameterContainsBothSingularAndPlural", || {
        format!("{} sets both {singular} and {plural}.", text(&rule["id"]))
    })?;
    Ok(if one.is_empty() { many.iter().map(text).collect() } else { vec![one] })
}

fn check_ports(rule: &Value, field: &str) -> Checked {
    let ports = either(rule, field, &format!("{field}s"))?;
    let is_valid = |range: &&str| *range == "*" || crate::data_plane::parse_ports(range).is_some();
    require(!ports.is_empty() && ports.iter().all(is_valid), "SecurityRuleInvalidPortRange", || {
        format!("{} has a missing or invalid {field}.", text(&rule["id"]))
    })
}

/// Returns how many addresses one side of the rule has, and notes their IP versions.
fn check_addresses(rule: &Value, side: &str, families: &mut HashSet<bool>) -> Checked<usize> {
    let id = text(&rule["id"]);
    let properties = &rule["properties"];
    let plural = format!("{side}AddressPrefixes");
    let prefixes = either(rule, &format!("{side}AddressPrefix"), &plural)?;
    let has_groups = !items(&properties[format!("{side}ApplicationSecurityGroups")]).is_empty();
    require(prefixes.is_empty() == has_groups, "SecurityRuleParametersMissing", || {
        format!("{id} needs either {side} prefixes or application security groups.")
    })?;
    let mut ranges = Vec::new();
    for prefix in &prefixes {
        let range = prefix.parse::<IpNet>().ok().or_else(|| prefix.parse::<IpAddr>().ok().map(Into::into));
        let family = prefix.split('.').next().unwrap_or_default();
        let is_tag = items(&properties[&plural]).is_empty()
            && SERVICE_TAGS.iter().any(|tag| tag.eq_ignore_ascii_case(family));
        require(
            range.map_or(is_tag, |range| range == range.trunc()),
            "SecurityRuleInvalidAddressPrefix",
            || format!("{id} has the invalid prefix '{prefix}'."),
        )?;
        ranges.extend(range);
    }
    families.extend(ranges.iter().map(|range| range.addr().is_ipv6()));
    ranges.sort();
    let overlap = ranges.iter().zip(ranges.iter().skip(1)).any(|(wider, next)| wider.contains(next));
    require(!overlap, "OverlappingSubnetsNotPermittedInSecurityRule", || {
        format!("The {side} prefixes of {id} overlap.")
    })?;
    Ok(prefixes.len())
}

fn default_rules() -> Value {
    let rules = [
        ("AllowVnetInBound", 65000, "VirtualNetwork", "VirtualNetwork"),
        ("AllowAzureLoadBalancerInBound", 65001, "AzureLoadBalancer", "*"),
        ("DenyAllInBound", 65500, "*", "*"),
        ("AllowVnetOutBound", 65000, "VirtualNetwork", "VirtualNetwork"),
        ("AllowInternetOutBound", 65001, "*", "Internet"),
        ("DenyAllOutBound", 65500, "*", "*"),
    ];
    let rule = |(name, priority, source, destination): (&str, u16, &str, &str)| {
        let mut properties = json!({
            "description": "A default rule.",
            "protocol": "*",
            "sourcePortRange": "*",
            "destinationPortRange": "*",
            "sourceAddressPrefix": source,
            "destinationAddressPrefix": destination,
            "access": if name.starts_with("Allow") { "Allow" } else { "Deny" },
            "priority": priority,
            "direction": if name.ends_with("InBound") { "Inbound" } else { "Outbound" },
        });
        default(&mut properties, empty_lists());
        json!({"name": name, "properties": properties})
    };
    rules.into_iter().map(rule).collect()
}
