//! What forwarding rules, addresses and firewall rules say.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    canonical::{holds, port_range},
    names::{SERVICE_KEY, Scheme},
    world::{items, text, texts},
};

/// In a rule's description if an annotation chose its subnetwork. Without it, a removed annotation, which asks
/// for another address, could not be told from a changed cloud config, which does not.
pub const SUBNET_CHOSEN_KEY: &str = "cloudgate.io/subnet-annotated";
const MAX_LISTED_PORTS: usize = 5;

/// Of a forwarding rule or an address.
pub fn scheme_of(resource: &Value) -> Scheme {
    let is_internal = resource["addressType"] == "INTERNAL" || resource["loadBalancingScheme"] == "INTERNAL";
    if is_internal { Scheme::Internal } else { Scheme::External }
}

pub fn ip_of(resource: &Value) -> &str {
    resource["address"].as_str().unwrap_or(text(&resource["IPAddress"]))
}

/// The subnetwork of an internal address, or the tier of an external one.
pub fn place_of(resource: &Value) -> &str {
    match scheme_of(resource) {
        Scheme::Internal => text(&resource["subnetwork"]),
        Scheme::External => resource["networkTier"].as_str().unwrap_or("PREMIUM"),
    }
}

pub fn backend_of(rule: &Value) -> &str {
    rule["target"].as_str().unwrap_or(text(&rule["backendService"]))
}

/// The JSON in its description.
pub fn described(resource: &Value) -> Value {
    serde_json::from_str(text(&resource["description"])).unwrap_or_default()
}

/// The namespace and name of the Service that it was made for.
pub fn service_of(resource: &Value) -> Option<String> {
    described(resource)[SERVICE_KEY].as_str().map(|service| format!("{service:.200}"))
}

pub fn has_chosen_subnet(rule: &Value) -> bool {
    described(rule)[SUBNET_CHOSEN_KEY] == true
}

/// The fields of a rule that forwards these ports, and as few others as it can.
pub fn port_fields(scheme: Scheme, ports: &BTreeSet<u16>) -> Value {
    match scheme {
        Scheme::External => {
            json!({"portRange": format!("{}-{}", ports.first().unwrap_or(&0), ports.last().unwrap_or(&0))})
        }
        Scheme::Internal if ports.len() > MAX_LISTED_PORTS => json!({"ports": [], "allPorts": true}),
        Scheme::Internal => {
            json!({"ports": Vec::from_iter(ports.iter().map(u16::to_string)), "allPorts": false})
        }
    }
}

/// The ports that a rule forwards.
pub fn forwarded(rule: &Value) -> Vec<(u16, u16)> {
    let listed = texts(&rule["ports"]).chain(rule["portRange"].as_str());
    let ranges = Vec::from_iter(listed.filter_map(port_range));
    if ranges.is_empty() { vec![(1, u16::MAX)] } else { ranges }
}

/// Whether two rules cannot have one address.
pub fn overlap(one: &Value, other: &Value) -> bool {
    let protocols = [&one["IPProtocol"], &other["IPProtocol"]];
    let share_protocol = protocols[0] == protocols[1] || protocols.iter().any(|it| *it == "L3_DEFAULT");
    let theirs = forwarded(other);
    let meets = |own: &(u16, u16)| theirs.iter().any(|range| range.0 <= own.1 && own.0 <= range.1);
    share_protocol && forwarded(one).iter().any(meets)
}

/// The ports that one entry of a firewall rule lists.
pub fn listed_ports(entry: &Value) -> BTreeSet<u16> {
    texts(&entry["ports"]).filter_map(port_range).flat_map(|(first, last)| first..=last).collect()
}

/// The port that a health check of either kind probes.
pub fn probed_port(check: &Value) -> Option<u16> {
    check["port"].as_u64().or(check["httpHealthCheck"]["port"].as_u64())?.try_into().ok()
}

/// Whether the firewall rule was written for this very forwarding rule.
pub fn admits(firewall: &Value, rule: &Value) -> bool {
    let [allowed] = items(&firewall["allowed"]) else { return false };
    texts(&firewall["destinationRanges"]).eq([ip_of(rule)])
        && text(&allowed["IPProtocol"]).eq_ignore_ascii_case(text(&rule["IPProtocol"]))
        && holds(&port_fields(scheme_of(rule), &listed_ports(allowed)), rule)
}
