//! The difference between two worlds, as a list of changes.

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, Entries, Resource, SecurityGroup, Shell, State},
};
use cloudgate_proto::common::v1::{Action, Change};
use cloudgate_runtime::Failure;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{is_placeholder, risks::Risks};
use crate::azure::{
    layout::Layout,
    plan::{World, entries, placement},
};

/// A longer list is shown without the items that stay.
const LONGEST_LIST: usize = 4;

struct Report<'a> {
    changes: Vec<Change>,
    risks: Risks<'a>,
}

pub fn changes(
    layout: &Layout,
    before: &World,
    after: &World,
    risks: Risks<'_>,
) -> Result<Vec<Change>, Failure> {
    let mut report = Report { changes: Vec::new(), risks };
    report.resources([before, after].map(|world| world.addresses.values().flatten().flatten().collect()));
    for balancer_id in layout.balancer_ids() {
        let id = layout.balancer(balancer_id);
        report.shell(
            id,
            [before.balancer(id)?, after.balancer(id)?]
                .map(|balancer| balancer.map(|balancer| &balancer.shell)),
        );
        let old = placement::base(layout, balancer_id, before)?;
        let new = placement::base(layout, balancer_id, after)?;
        report.list(&id.join(Balancer::FRONTENDS), &old.frontends, &new.frontends);
        report.list(&id.join(Balancer::RULES), &old.rules, &new.rules);
        report.list(&id.join(Balancer::PROBES), &old.probes, &new.probes);
        report.list(&id.join(Balancer::POOLS), &old.pools, &new.pools);
    }
    if let (Ok(old), Ok(new)) = (before.security(), after.security()) {
        let id = &layout.settings.security_group;
        report.shell(id, [Some(&old.shell), Some(&new.shell)]);
        report.list(&id.join(SecurityGroup::RULES), &old.rules, &new.rules);
    }
    report.resources([before, after].map(|world| world.subnets.values().flatten().flatten().collect()));
    report.resources([before, after].map(|world| world.all_links().collect()));
    Ok(report.changes)
}

impl Report<'_> {
    fn resources<V>(&mut self, lists: [Vec<&Resource<V>>; 2]) {
        let by_id =
            lists.map(|list| BTreeMap::from_iter(list.into_iter().map(|resource| (&resource.id, resource))));
        for id in by_id.iter().flat_map(|resources| resources.keys()).collect::<BTreeSet<_>>() {
            let pair = by_id.each_ref().map(|resources| resources.get(id));
            if pair[0].map(|old| old.json()) != pair[1].map(|new| new.json()) {
                self.add(id, pair.map(|resource| resource.and_then(|resource| resource.to_value().ok())));
            }
        }
    }

    fn shell(&mut self, id: &ResourceId, pair: [Option<&Shell>; 2]) {
        self.add(
            id,
            pair.map(|shell| {
                shell.map(|shell| {
                    let state = if shell.state == State::Failed { "Failed" } else { "Succeeded" };
                    json!({"tags": shell.tags, "provisioningState": state})
                })
            }),
        );
    }

    fn list<V: DeserializeOwned + Default>(&mut self, list: &ResourceId, old: &Entries<V>, new: &Entries<V>) {
        for pair in new.changes_since(old) {
            let name = pair.iter().flatten().map(|entry| entry.name.as_str()).next().unwrap_or_default();
            self.add(&list.join(name), pair.map(|entry| entry.and_then(|entry| entry.to_value().ok())));
        }
    }

    fn add(&mut self, id: &ResourceId, pair: [Option<Value>; 2]) {
        let mut details = Vec::new();
        let action = match &pair {
            [None, None] => return,
            [Some(_), None] => Action::Delete,
            [old, Some(new)] => {
                differences("", old.as_ref().unwrap_or(&Value::Null), new, &mut details);
                if old.is_some() { Action::Update } else { Action::Create }
            }
        };
        if action != Action::Update || !details.is_empty() {
            let (can_cut_traffic, changes_address) = self.risks.of(id, &pair);
            let action = action.into();
            let resource = id.to_string();
            self.changes.push(Change { action, resource, details, can_cut_traffic, changes_address });
        }
    }
}

fn differences(path: &str, old: &Value, new: &Value, details: &mut Vec<String>) {
    if old.is_object() || new.is_object() {
        let keys: BTreeSet<&String> =
            [old, new].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
        for key in keys
            .into_iter()
            .filter(|key| !path.is_empty() || !["id", "name", "etag", "type"].contains(&key.as_str()))
        {
            let inner = if key == "properties" { path.into() } else { format!("{path}.{key}") };
            differences(&inner, &old[key], &new[key], details);
        }
        return;
    }
    let is_blank = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    // Azure derives these, and an entry that is built anew lacks them.
    let is_derived = new.is_null() && [".loadBalancingRules", ".privateIPAllocationMethod"].contains(&path);
    let is_noise =
        is_derived || is_blank(old) && is_blank(new) || path == ".provisioningState" && *old != "Failed";
    if !is_noise && !entries::means(old, new) {
        details.push(format!("{}: {} -> {}", path.trim_start_matches('.'), show(old, new), show(new, old)));
    }
}

fn show(value: &Value, other: &Value) -> String {
    match value {
        Value::Null => "(none)".into(),
        Value::String(text) if text.parse().is_ok_and(is_placeholder) => "\"(new address)\"".into(),
        Value::String(id) if id.starts_with("/subscriptions/") && name_in(value) != name_in(other) => {
            json!(name_in(value)).to_string()
        }
        Value::Array(items) if items.is_empty() => "(none)".into(),
        Value::Array(items) => {
            let others = BTreeSet::from_iter(other.as_array().into_iter().flatten().map(show_item));
            let mut shown: Vec<String> = items.iter().map(show_item).collect();
            if items.len().max(others.len()) > LONGEST_LIST {
                shown.retain(|item| !others.contains(item));
                let unchanged = items.len() - shown.len();
                shown.extend((unchanged > 0).then(|| format!("({unchanged} unchanged)")));
            }
            format!("[{}]", shown.join(","))
        }
        _ => value.to_string(),
    }
}

/// An entry of a list, such as a pool member, goes by its name and address.
fn show_item(item: &Value) -> String {
    match (item["name"].as_str(), item["properties"]["ipAddress"].as_str()) {
        (Some(name), Some(address)) => format!("{name}={address}"),
        (Some(name), None) => name.into(),
        _ => show(item, &Value::Null),
    }
}

/// The name in a resource id, which is all that a reader needs unless two are the same.
fn name_in(id: &Value) -> Option<String> {
    Some(id.as_str()?.rsplit('/').next()?.to_owned())
}
