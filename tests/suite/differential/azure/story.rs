//! A failed set in a few readable lines.

use std::{collections::BTreeMap, fmt::Write};

use cloudgate_tests::azure::{items, text};
use serde_json::Value;

use super::{
    draft,
    scenario::{EXCLUDED, Scenario, Step},
    session::name_of,
};

pub fn brief(reason: &str) -> String {
    let words = reason
        .trim_start_matches("Error syncing load balancer: failed to ensure load balancer:")
        .split_whitespace()
        .filter(|word| !word.starts_with("---"))
        .map(|word| word.rsplit("/providers/").next().unwrap());
    Vec::from_iter(words).join(" ").chars().take(330).collect()
}

/// The config, the steps and the problems, with each Service's name in place of its UID.
pub fn story(scenario: &Scenario, refusals: &BTreeMap<String, String>, problems: &[String]) -> String {
    let (mut story, mut manifests) = (
        format!("{}\n", scenario.setup.config.to_string().replace('"', "")),
        BTreeMap::<String, &Value>::new(),
    );
    for (number, step) in scenario.steps.iter().enumerate() {
        let refusal = refusals.get(&number.to_string());
        let before = match step {
            Step::Apply { manifest, .. } if refusal.is_none() => {
                manifests.insert(name_of(manifest), manifest)
            }
            Step::Apply { manifest, fallback, .. } => {
                Some(*manifests.entry(name_of(manifest)).or_insert(fallback))
            }
            _ => None,
        };
        let note = refusal.map(|reason| format!(" REFUSED: {}", brief(reason))).unwrap_or_default();
        writeln!(story, "{number:2} {}{note}", describe(step, before)).unwrap();
    }
    story += &problems.join("\n");
    for manifest in manifests.values() {
        story = story.replace(&draft::prefix_of(manifest), text(&manifest["metadata"]["name"]));
    }
    story
}

/// What a step does, on one line. Of an edit, only what differs from `before`.
fn describe(step: &Step, before: Option<&Value>) -> String {
    let settings = |manifest: &Value| -> Vec<String> {
        let port = |port: &Value| {
            format!(
                "{}/{}{}",
                port["port"],
                text(&port["protocol"]),
                port.get("appProtocol").map(Value::to_string).unwrap_or_default()
            )
        };
        let setting = |key: String| match key.strip_prefix("spec.") {
            Some("ports") => format!(
                "ports={}",
                Vec::from_iter(items(&manifest["spec"]["ports"]).iter().map(port)).join(",")
            ),
            Some(field) => format!("{field}={}", manifest["spec"][field]),
            None => format!("{key}={}", draft::annotation(manifest, &key)),
        };
        let labels = manifest["metadata"].get("labels").map(|labels| format!("labels={labels}"));
        let defaults = [
            "type=LoadBalancer",
            "sessionAffinity=None",
            "externalTrafficPolicy=Cluster",
            "ipFamilies=[IPv4]",
        ];
        let all = draft::keys(manifest)
            .into_iter()
            .map(setting)
            .chain(labels)
            .map(|setting| setting.replace('"', ""));
        all.filter(|setting| !defaults.contains(&setting.as_str())).collect()
    };
    match step {
        Step::Apply { manifest, endpoints, .. } => {
            let (old, new) = (before.map(settings).unwrap_or_default(), settings(manifest));
            let added =
                new.iter().filter(|setting| !old.contains(setting)).map(|setting| format!(" +{setting}"));
            let removed =
                old.iter().filter(|setting| !new.contains(setting)).map(|setting| format!(" -{setting}"));
            let nodes = endpoints.iter().map(|slice| {
                format!(
                    " on {:?}",
                    Vec::from_iter(
                        items(&slice["endpoints"]).iter().map(|endpoint| text(&endpoint["nodeName"]))
                    )
                )
            });
            format!("{}{}", name_of(manifest), String::from_iter(added.chain(removed).chain(nodes)))
        }
        Step::Delete(manifest) => format!("delete {}", name_of(manifest)),
        Step::Node(node) => {
            let is_excluded = node["metadata"]["labels"][EXCLUDED].is_string();
            format!("{} {}", if is_excluded { "exclude" } else { "add" }, text(&node["metadata"]["name"]))
        }
    }
}
