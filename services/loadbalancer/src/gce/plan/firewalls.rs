//! Firewall rules, and what to tell an administrator who must make them by hand.

use std::collections::BTreeSet;

use cloudgate_gce::{Link, Verb};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{Plan, Scene, Step, merged};
use crate::gce::{
    canonical::runs,
    hosts::some_of,
    world::{items, text, texts},
};

pub fn allowing(protocol: &str, ports: impl IntoIterator<Item = u16>) -> Value {
    let ports = runs(ports.into_iter().map(|port| (port, port)));
    json!([{"IPProtocol": protocol.to_ascii_lowercase(), "ports": ports}])
}

/// The tags that a rule should have. Never none, which would mean every instance of the network.
pub fn tags(scene: Scene<'_>, link: &Link) -> Result<Value, Failure> {
    let present =
        scene.world.get(link).map(|rule| BTreeSet::from_iter(texts(&rule["targetTags"]))).unwrap_or_default();
    let configured = BTreeSet::from_iter(scene.settings.config.node_tags.iter().map(String::as_str));
    let tags = match configured.is_empty() {
        // A pool of nodes may be empty for now, so its tag stays.
        true => &present | &scene.hosts.tags.iter().map(String::as_str).collect(),
        false if present.is_superset(&configured) => present,
        false => configured,
    };
    match &scene.hosts.untagged[..] {
        _ if !tags.is_empty() => Ok(json!(tags)),
        [] if scene.is_preview => Ok(json!(["(the nodes' tags)"])),
        [] => Err(Failure::precondition(
            "NoNodes",
            "a firewall rule needs a node to take its tag from, or node-tags in the cloud config",
        )),
        untagged => Err(Failure::precondition("NoNodeTags", untagged_message(untagged))),
    }
}

fn untagged_message(untagged: &[String]) -> String {
    format!(
        "no firewall rule can find {}, whose name begins with none of its network tags; set node-tags in the cloud config",
        some_of(untagged, ", ")
    )
}

pub fn warning(scene: Scene<'_>) -> Option<Warning> {
    let untagged = &scene.hosts.untagged;
    (scene.settings.config.node_tags.is_empty() && !untagged.is_empty())
        .then(|| Warning::new("NoNodeTags", untagged_message(untagged)))
}

/// As [`Plan::want`], with what every rule has.
pub fn want(
    plan: &mut Plan,
    scene: Scene<'_>,
    link: &Link,
    wanted: Value,
    also: Value,
) -> Result<bool, Failure> {
    let wanted = merged(wanted, json!({"targetTags": tags(scene, link)?, "disabled": false}));
    let network = (!scene.world.has(link)).then_some(&scene.settings.site.network);
    Ok(plan.want(scene.world, link, wanted, merged(json!({}), merged(also, json!({"network": network})))))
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
        ("priority", rule.get("priority").map(Value::to_string)),
        ("description", rule["description"].as_str().map(Into::into)),
    ] {
        command.extend(value.map(|value| format!(" --{flag} '{}'", value.replace('\'', r"'\''"))));
    }
    let message =
        format!("Firewall change required by security admin, in the shared VPC's host project: `{command}`");
    Warning::new("LoadBalancerManualChange", message)
}
