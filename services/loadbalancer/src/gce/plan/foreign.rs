//! What other people's firewall rules do at a Service's address.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use cloudgate_proto::common::v1::Warning;
use ipnet::Ipv4Net;
use serde_json::Value;

use super::{
    CloudView,
    firewalls::{NODES_OWN_PORTS, PRIORITY},
    service::Wish,
};
use crate::gce::{
    names::Scheme,
    rule::listed_ports,
    settings::PROBES,
    world::{items, text, texts},
};

/// RFC 1918, and the other ranges that a VPC commonly has for its subnets and pods.
const INTERNAL: [&str; 6] =
    ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "198.18.0.0/15", "240.0.0.0/4"];
/// Where Identity-Aware Proxy forwards TCP from, for users who have logged in.
const IAP: &str = "35.235.240.0/20";
/// Where the health checks of an internal load balancer come from.
const INTERNAL_PROBES: [&str; 2] = ["35.191.0.0/16", "130.211.0.0/22"];

/// Whether a client on the internet can have an address in `source`.
fn is_on_internet(source: Ipv4Net) -> bool {
    let mut closed = INTERNAL.into_iter().chain(PROBES).chain([IAP]).flat_map(str::parse::<Ipv4Net>);
    !closed.any(|range| range.contains(&source))
}

fn ranges(listed: &Value) -> impl Iterator<Item = Ipv4Net> {
    texts(listed).filter_map(|range| range.parse().ok().or(range.parse::<Ipv4Addr>().ok().map(Ipv4Net::from)))
}

fn lists(entries: &Value, protocol: &str, port: u16) -> bool {
    items(entries).iter().any(|entry| {
        let listed = text(&entry["IPProtocol"]);
        (listed == "all" || listed.eq_ignore_ascii_case(protocol))
            && (items(&entry["ports"]).is_empty() || listed_ports(entry).contains(&port))
    })
}

fn priority(rule: &Value) -> u64 {
    rule["priority"].as_u64().unwrap_or(PRIORITY)
}

/// The rules in force for what is sent to `ip`, on at least one node.
fn in_force<'a>(cloud: CloudView<'a>, ip: &str) -> Vec<&'a Value> {
    let mut rules = possibly_in_force(cloud, ip);
    rules.retain(|rule| items(&rule["targetServiceAccounts"]).is_empty());
    rules
}

/// Also the rules for service accounts, since those of the nodes are not known.
fn possibly_in_force<'a>(cloud: CloudView<'a>, ip: &str) -> Vec<&'a Value> {
    let Ok(address) = ip.parse::<Ipv4Addr>() else { return Vec::new() };
    let applies = |rule: &&Value| {
        let targets = items(&rule["targetTags"]);
        let destinations = &rule["destinationRanges"];
        rule["network"] == cloud.settings.location.network.as_str()
            && rule["direction"] != "EGRESS"
            && rule["disabled"] != true
            && (targets.is_empty() || targets.iter().any(|tag| cloud.hosts.has_tag(text(tag))))
            && (items(destinations).is_empty() || ranges(destinations).any(|range| range.contains(&address)))
    };
    cloud.world.all("firewalls").map(|(_, rule)| rule).filter(applies).collect()
}

/// An external rule forwards every port between the Service's lowest and highest. These are the nodes' own among
/// them that a rule such as `default-allow-ssh` would put on the internet, each with that rule's priority.
pub fn exposed_node_ports(cloud: CloudView<'_>, wish: &Wish<'_>, ip: &str) -> BTreeMap<u16, u64> {
    let intent = wish.intent;
    let is_between = |port: &u16| {
        intent.ports.first() < Some(port) && Some(port) < intent.ports.last() && !intent.ports.contains(port)
    };
    let between =
        NODES_OWN_PORTS.into_iter().flatten().filter(|port| is_between(port) && *port != wish.probe_port());
    let between = Vec::from_iter(between);
    if between.is_empty() || intent.scheme == Scheme::Internal || intent.protocol != "TCP" {
        return BTreeMap::new();
    }
    let is_public = |rule: &&Value| {
        !text(&rule["name"]).starts_with("k8s-") && ranges(&rule["sourceRanges"]).any(is_on_internet)
    };
    let public = Vec::from_iter(in_force(cloud, ip).into_iter().filter(is_public));
    let first =
        |port| public.iter().filter(|rule| lists(&rule["allowed"], "tcp", port)).map(|it| priority(it)).min();
    between.into_iter().filter_map(|port| Some((port, first(port)?))).collect()
}

/// A rule that outranks the Service's `own`, and denies one of its ports to all its sources.
pub fn denial(cloud: CloudView<'_>, wish: &Wish<'_>, own: &Value, ip: &str) -> Option<Warning> {
    let intent = wish.intent;
    let rules = in_force(cloud, ip);
    let denies_all_sources = |rule: &Value| {
        let is_covered = |source: Ipv4Net| ranges(&rule["sourceRanges"]).any(|range| range.contains(&source));
        !items(&rule["denied"]).is_empty() && ranges(&own["sourceRanges"]).all(is_covered)
    };
    for denying in rules.iter().filter(|rule| denies_all_sources(rule)) {
        let is_let_in = |port| {
            let mut ahead = rules.iter().filter(|rule| priority(rule) < priority(denying));
            ahead.any(|rule| lists(&rule["allowed"], intent.protocol, port))
        };
        let is_denied =
            |port: &&u16| lists(&denying["denied"], intent.protocol, **port) && !is_let_in(**port);
        if let Some(port) = intent.ports.iter().find(is_denied) {
            let message = format!(
                "firewall rule {} denies port {port}, and outranks the Service's own; narrow it, or give it a \
                 priority above {}",
                text(&denying["name"]),
                priority(own)
            );
            return Some(Warning::new("DeniedByFirewall", message));
        }
    }
    None
}

/// A rule that keeps every health check of an internal load balancer from every node.
///
/// A target pool's checks may come through the metadata server, which no rule blocks.
pub fn probe_denial(cloud: CloudView<'_>, wish: &Wish<'_>, ip: &str) -> Option<Warning> {
    if wish.intent.scheme == Scheme::External {
        return None;
    }
    let port = wish.probe_port();
    let probes = Vec::from_iter(INTERNAL_PROBES.into_iter().flat_map(str::parse::<Ipv4Net>));
    let allows_some = |rule: &&Value| {
        let overlaps = |range: Ipv4Net| probes.iter().any(|it| it.contains(&range) || range.contains(it));
        lists(&rule["allowed"], "tcp", port) && ranges(&rule["sourceRanges"]).any(overlaps)
    };
    let first_allowing = possibly_in_force(cloud, ip).into_iter().filter(allows_some).map(priority).min()?;
    let denies_all = |rule: &&Value| {
        let targets = BTreeSet::from_iter(texts(&rule["targetTags"]));
        let is_covered = |probe: &Ipv4Net| ranges(&rule["sourceRanges"]).any(|range| range.contains(probe));
        // At the same priority, a rule that denies wins.
        priority(rule) <= first_allowing
            && lists(&rule["denied"], "tcp", port)
            && probes.iter().all(is_covered)
            && (targets.is_empty() || cloud.hosts.are_found_by(&targets))
    };
    let denying = in_force(cloud, ip).into_iter().find(denies_all)?;
    let message = format!(
        "firewall rule {} denies the health checks on port {port}; narrow it, or give it a priority above \
         {first_allowing}",
        text(&denying["name"])
    );
    Some(Warning::new("DeniedByFirewall", message))
}
