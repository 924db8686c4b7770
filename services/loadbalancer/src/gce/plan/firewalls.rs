//! Firewall rules, and what to tell an administrator who must make them by hand.

use std::{collections::BTreeSet, ops::RangeInclusive};

use cloudgate_gce::{Link, Verb};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{CloudView, Plan, Step, merged};
use crate::gce::{
    canonical::runs,
    hosts::some_of,
    rule::admits,
    world::{items, text, texts},
};

pub const PRIORITY: u64 = 1000;
/// SSH, and the ports of the kubelet, kube-proxy and the control plane.
pub const NODES_OWN_PORTS: [RangeInclusive<u16>; 2] = [22..=22, 10_248..=10_259];
/// Each lets more in or finds other machines, and none is ever set here.
const UNUSED_FIELDS: [&str; 3] = ["sourceTags", "sourceServiceAccounts", "targetServiceAccounts"];

pub fn allowing(protocol: &str, ports: impl IntoIterator<Item = u16>) -> Value {
    let ports = runs(ports.into_iter().map(|port| (port, port)));
    json!([{"IPProtocol": protocol.to_ascii_lowercase(), "ports": ports}])
}

/// In a shared VPC each change waits for an administrator, so the tag of a pool of nodes stays while that is empty.
/// Unlike one that was added by hand, it was given to all of the cluster's rules, so another has it too.
fn is_kept(cloud: CloudView<'_>, link: &Link, tag: &str, needed: &BTreeSet<&str>) -> bool {
    if !cloud.settings.location.is_shared_vpc() {
        return false;
    }
    cloud.world.all("firewalls").any(|(other, rule)| {
        let tags = BTreeSet::from_iter(texts(&rule["targetTags"]));
        other != *link && other.name().starts_with("k8s") && tags.contains(tag) && !tags.is_disjoint(needed)
    })
}

/// The tags that a rule should have. Never none, which would mean every instance of the network.
/// Only if the request has `all_nodes` that the rule is for can a tag be known to be of no use.
pub fn tags(cloud: CloudView<'_>, link: &Link, all_nodes: bool) -> Result<Value, Failure> {
    let present =
        cloud.world.get(link).map(|rule| BTreeSet::from_iter(texts(&rule["targetTags"]))).unwrap_or_default();
    let configured = &cloud.settings.config.node_tags;
    let needed = match configured.is_empty() {
        true => BTreeSet::from_iter(cloud.hosts.tags.iter().map(String::as_str)),
        false => BTreeSet::from_iter(configured.iter().map(String::as_str)),
    };
    let is_sure = all_nodes && cloud.hosts.is_complete() && !needed.is_empty();
    let mut tags = &present | &needed;
    // Tags that no node has may be a typing error, and must not replace those that work.
    let is_doubtful = !configured.is_empty() && !needed.iter().any(|tag| cloud.hosts.has_tag(tag));
    if is_doubtful && !present.is_empty() || !all_nodes && cloud.hosts.are_found_by(&present) {
        tags.clone_from(&present);
    } else if !configured.is_empty() && !present.is_superset(&needed) && cloud.hosts.is_complete() {
        tags.clone_from(&needed);
    } else if is_sure {
        tags.retain(|tag| needed.contains(tag) || is_kept(cloud, link, tag, &needed));
    }
    let untagged = Vec::from_iter(cloud.hosts.untagged.keys().cloned());
    match &untagged[..] {
        _ if !tags.is_empty() || cloud.settings.config.leaves_firewalls => Ok(json!(tags)),
        [] if cloud.is_preview => Ok(json!(["(the nodes' tags)"])),
        [] => Err(Failure::precondition(
            "NoNodes",
            "a firewall rule needs a node to take its tag from, or node-tags in the cloud config",
        )),
        untagged => Err(Failure::precondition("NoNodeTags", untagged_message(cloud, untagged))),
    }
}

fn untagged_message(cloud: CloudView<'_>, untagged: &[String]) -> String {
    let problem = match cloud.settings.config.node_tags.is_empty() {
        true => "whose name begins with none of its network tags; set node-tags in the cloud config",
        false => "which has none of the cloud config's node-tags; correct them, or give it one",
    };
    format!("no firewall rule can find {}, {problem}", some_of(untagged, ", "))
}

/// The nodes that have none of the rule's tags.
pub fn missed_nodes(cloud: CloudView<'_>, rule: &Value) -> Option<Warning> {
    let is_found = |tags: &[String]| texts(&rule["targetTags"]).any(|tag| tags.iter().any(|own| own == tag));
    let missed = cloud.hosts.untagged.iter().filter(|(_, tags)| !is_found(tags));
    let missed = Vec::from_iter(missed.map(|(name, _)| name.clone()));
    let is_ours_to_find = !cloud.settings.config.leaves_firewalls;
    (is_ours_to_find && !missed.is_empty())
        .then(|| Warning::new("NoNodeTags", untagged_message(cloud, &missed)))
}

pub fn warning(cloud: CloudView<'_>) -> Option<Warning> {
    missed_nodes(cloud, &Value::Null)
}

/// A rule in a network without the nodes lets nothing in, and those that work would be moved there.
pub fn check_network(cloud: CloudView<'_>) -> Result<(), Failure> {
    let configured = &cloud.settings.location.network;
    match cloud.hosts.networks.first() {
        Some(theirs) if !cloud.hosts.networks.contains(configured) => {
            let key =
                if theirs.project() == configured.project() { "network-name" } else { "network-project-id" };
            let message = format!(
                "the nodes are in network {theirs}, not {configured}; correct {key} in the cloud config"
            );
            Err(Failure::precondition("NodesInOtherNetwork", message))
        }
        _ => Ok(()),
    }
}

/// The network, the direction and the action of a rule cannot be changed.
pub fn must_be_made_again(cloud: CloudView<'_>, rule: &Value, denies: bool) -> bool {
    let network = &cloud.settings.location.network;
    // Only the nodes can show that the rule is wrong, and not the cloud config.
    let is_elsewhere = rule["network"] != network.as_str() && cloud.hosts.networks.contains(network);
    let other_action = if denies { "allowed" } else { "denied" };
    is_elsewhere || rule["direction"] == "EGRESS" || !items(&rule[other_action]).is_empty()
}

/// Disabling a rule is how an administrator closes it in an emergency, so that is reported and never undone.
pub fn disabled(cloud: CloudView<'_>, link: &Link) -> Option<Warning> {
    cloud.world.get(link).filter(|rule| rule["disabled"] == true)?;
    let name = link.name();
    let message = format!(
        "somebody has disabled firewall rule {name}, and it is left so. To enable it: \
         `gcloud compute firewall-rules update {name} --project {} --no-disabled`",
        link.project()
    );
    Some(Warning::new("FirewallRuleDisabled", message))
}

/// Whether the Service's ports are open for this forwarding rule, as far as that is up to cloudgate.
pub fn is_open(cloud: CloudView<'_>, firewall: &Link, rule: &Value) -> bool {
    cloud.settings.config.leaves_firewalls || cloud.world.get(firewall).is_some_and(|it| admits(it, rule))
}

/// As [`Plan::want`], and undoes whatever else was done to the rule, but for its logging and disabling it.
pub fn want(plan: &mut Plan, cloud: CloudView<'_>, link: &Link, mut wanted: Value) -> bool {
    if cloud.settings.config.leaves_firewalls {
        return true;
    }
    let Some(present) = cloud.world.get(link) else {
        plan.insert(link, merged(wanted, json!({"network": cloud.settings.location.network})));
        return false;
    };
    if must_be_made_again(cloud, present, !wanted["denied"].is_null()) {
        plan.delete(link).change.details = vec!["its network, direction or action is wrong".into()];
        return false;
    }
    for key in UNUSED_FIELDS.into_iter().filter(|key| !items(&present[*key]).is_empty()) {
        wanted[key] = json!([]);
    }
    plan.want(cloud.world, link, wanted, Value::Null)
}

/// The command that does what the step would have.
pub fn by_hand(step: &Step) -> Warning {
    let verb = match step.verb {
        Verb::Insert => "create",
        Verb::Delete => "delete",
        _ => "update",
    };
    let mut command = format!(
        "gcloud compute firewall-rules {verb} {} --project {}",
        step.link.name(),
        step.link.project()
    );
    let rule = step.bodies.first().unwrap_or(&Value::Null);
    let ports = |entry: &Value| match text(&entry["IPProtocol"]) {
        protocol if items(&entry["ports"]).is_empty() => protocol.to_owned(),
        protocol => Vec::from_iter(texts(&entry["ports"]).map(|port| format!("{protocol}:{port}"))).join(","),
    };
    let listed = |key: &str| rule.get(key).map(|all| Vec::from_iter(texts(all)).join(","));
    let effect = rule.get("allowed").or(rule.get("denied"));
    let action = if rule["denied"].is_null() { "allow" } else { "deny" };
    for (flag, value) in [
        ("network", rule["network"].as_str().and_then(|link| link.rsplit('/').next()).map(Into::into)),
        ("action", (step.verb == Verb::Insert).then(|| action.into())),
        ("rules", effect.map(|all| Vec::from_iter(items(all).iter().map(ports)).join(","))),
        ("source-ranges", listed("sourceRanges")),
        ("destination-ranges", listed("destinationRanges")),
        ("target-tags", listed("targetTags")),
        ("source-tags", listed("sourceTags")),
        ("source-service-accounts", listed("sourceServiceAccounts")),
        ("target-service-accounts", listed("targetServiceAccounts")),
        ("priority", rule.get("priority").map(Value::to_string)),
        ("description", rule["description"].as_str().map(Into::into)),
    ] {
        command.extend(value.map(|value| format!(" --{flag} '{}'", value.replace('\'', r"'\''"))));
    }
    if step.verb == Verb::Insert && rule["disabled"] == true {
        command.push_str(" --disabled");
    }
    let message =
        format!("Firewall change required by security admin, in the shared VPC's host project: `{command}`");
    Warning::new("LoadBalancerManualChange", message)
}
