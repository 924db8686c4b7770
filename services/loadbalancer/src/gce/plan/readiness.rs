//! Why a Service that has all its parts may still not get its traffic.

use std::collections::BTreeSet;

use cloudgate_proto::common::v1::Warning;
use serde_json::Value;

use super::{CloudView, firewalls, foreign, service::Wish};
use crate::gce::{
    hosts::some_of,
    intent::EVERYBODY,
    names::Scheme,
    world::{items, text},
};

/// The instances that the backend leads to. `None` if somebody else fills its groups, which are then not read.
fn members<'a>(cloud: CloudView<'a>, wish: &Wish<'_>) -> Option<BTreeSet<&'a str>> {
    if wish.intent.scheme == Scheme::External {
        return Some(cloud.world.members_of(&wish.backend));
    }
    let entries = items(&cloud.world.get(&wish.backend)?["backends"]);
    if cloud.settings.config.leaves_groups && !entries.is_empty() {
        return None;
    }
    let groups = entries.iter().filter_map(|entry| cloud.settings.location.link(text(&entry["group"])));
    Some(groups.flat_map(|group| cloud.world.members_of(&group)).collect())
}

fn missing_nodes(cloud: CloudView<'_>, wish: &Wish<'_>) -> Option<Warning> {
    let members = members(cloud, wish)?;
    if members.is_empty() {
        return Some(Warning::new("NoNodes", "no node is behind the load balancer"));
    }
    // Otherwise any node passes traffic on, so a full group or another subnetwork costs no pod its share.
    wish.intent.local?;
    let outside = cloud.hosts.serving.keys().filter(|host| !members.contains(host.as_str()));
    let outside = Vec::from_iter(outside.map(|host| host.name().to_owned()));
    let message = format!(
        "with externalTrafficPolicy Local, pods get no traffic on nodes that no instance group takes: {}",
        some_of(&outside, ", ")
    );
    (!outside.is_empty()).then(|| Warning::new("NodesLeftOut", message))
}

pub fn obstacles(cloud: CloudView<'_>, wish: &Wish<'_>, ip: &str) -> Vec<Warning> {
    let firewall = cloud.world.get(&wish.names.firewall).unwrap_or(&Value::Null);
    let probe_firewall = cloud.world.get(&wish.probe.firewall);
    let obstacles = [
        cloud.hosts.warning(),
        missing_nodes(cloud, wish),
        firewalls::missed_nodes(cloud, firewall).or_else(|| firewalls::missed_nodes(cloud, probe_firewall?)),
        firewalls::disabled(cloud, &wish.probe.firewall).filter(|_| wish.intent.scheme == Scheme::Internal),
        firewalls::disabled(cloud, &wish.names.firewall)
            .or_else(|| foreign::denial(cloud, wish, firewall, ip)),
        foreign::probe_denial(cloud, wish, ip),
    ];
    obstacles.into_iter().flatten().collect()
}

/// What deserves a Warning, and does not prove that traffic is lost.
pub fn doubts(cloud: CloudView<'_>, wish: &Wish<'_>) -> Vec<Warning> {
    let mut rules = vec![&wish.names.deny_firewall];
    // A target pool's checks may come through the metadata server, which no rule blocks.
    if wish.intent.scheme == Scheme::External {
        rules.push(&wish.probe.firewall);
    }
    let mut warnings = Vec::from_iter(rules.into_iter().filter_map(|rule| firewalls::disabled(cloud, rule)));
    if cloud.settings.config.leaves_firewalls && wish.intent.sources.iter().all(|range| range != EVERYBODY) {
        let message =
            "with firewall-rules-management = Disabled, only your own firewall rules limit the sources";
        warnings.push(Warning::new("SourceRangesNotEnforced", message));
    }
    warnings
}
