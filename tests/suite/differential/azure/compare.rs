//! An end state as a flat picture, and the differences between two.

use std::collections::BTreeMap;

use cloudgate_simulators::azure::{GROUP, SUBSCRIPTION};
use cloudgate_tests::azure::{items, text};
use serde_json::Value;

use super::{
    session::{Outcome, name_of},
    setup::SUBNETS,
};

pub const DESTINATIONS: &str = "destinations";
pub const USERS: &str = "tags.k8s-azure-service";
/// Chosen by the cloud, or said by the name already.
const UNSAID: [&str; 6] = ["id", "name", "type", "etag", "resourceGuid", "defaultSecurityRules"];

#[derive(Clone, Copy, PartialEq)]
pub enum Exactness {
    /// Before and after a takeover: only the order of the cloud's lists may differ.
    Exact,
    /// Two runs from nothing: allocated addresses and rule priorities may differ too.
    UpToAllocation,
}

/// The settings of each resource, entry of a resource and Service, by a path such as `loadBalancers/prod/probes/s1-TCP-80`.
#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct Picture(pub BTreeMap<String, Settings>);

/// The values of each field. Only a list has several.
pub type Settings = BTreeMap<String, Vec<String>>;

struct Painter {
    picture: Picture,
    exactness: Exactness,
    /// What stands for each allocated address.
    holders: BTreeMap<String, String>,
}

/// An id without what all have in common.
fn short(id: &str) -> String {
    let parts: Vec<&str> = id.splitn(8, '/').collect();
    match parts[..] {
        ["", _, SUBSCRIPTION, _, group, _, _, rest] if group.eq_ignore_ascii_case(GROUP) => rest.into(),
        ["", _, SUBSCRIPTION, _, group, _, _, rest] => format!("{}:{rest}", group.to_lowercase()),
        _ => id.into(),
    }
}

impl Picture {
    pub fn of(outcome: &Outcome, exactness: Exactness) -> Self {
        let mut painter = Painter { picture: Self::default(), exactness, holders: BTreeMap::new() };
        if exactness == Exactness::UpToAllocation {
            outcome.resources.iter().for_each(|resource| painter.note_addresses(resource));
        }
        for resource in &outcome.resources {
            let guid = resource["properties"]["resourceGuid"].as_str().unwrap_or("GUID");
            painter.paint(&short(text(&resource["id"])), "", resource, guid);
        }
        for service in outcome.objects.iter().filter(|object| object["kind"] == "Service") {
            let ingress = items(&service["status"]["loadBalancer"]["ingress"]).iter();
            let mut addresses: Vec<String> = ingress.map(|ingress| painter.word(&ingress["ip"])).collect();
            if exactness == Exactness::Exact {
                addresses = vec![addresses.join(" ")];
            }
            addresses.sort();
            let finalizers =
                items(&service["metadata"]["finalizers"]).iter().map(|name| text(name).into()).collect();
            let settings = [("ingress".into(), addresses), ("finalizers".into(), finalizers)];
            painter.picture.0.insert(format!("services/{}", name_of(service)), settings.into());
        }
        painter.picture
    }

    pub fn values(&self, path: &str, field: &str) -> &[String] {
        self.0.get(path).and_then(|settings| settings.get(field)).map_or(&[], Vec::as_slice)
    }

    /// What this has and `other` lacks. Of a security rule that it lacks, each destination counts alone.
    pub fn beyond(&self, other: &Self) -> Vec<Fact> {
        let mut facts = Vec::new();
        for (path, settings) in &self.0 {
            let fact = |field: &str, value: &str| Fact {
                path: path.clone(),
                field: field.into(),
                value: value.into(),
            };
            let is_in_both = other.0.contains_key(path);
            let parent = path.rsplitn(3, '/').nth(2).filter(|parent| self.0.contains_key(*parent));
            if is_in_both || settings.contains_key(DESTINATIONS) {
                for (field, values) in
                    settings.iter().filter(|(field, _)| is_in_both || *field == DESTINATIONS)
                {
                    let extra = values.iter().filter(|value| !other.values(path, field).contains(value));
                    facts.extend(extra.map(|value| fact(field, value)));
                }
            } else if parent.is_none_or(|parent| other.0.contains_key(parent)) {
                facts.push(fact("", ""));
            }
        }
        facts
    }
}

impl Painter {
    fn note_addresses(&mut self, resource: &Value) {
        let frontends = items(&resource["properties"]["frontendIPConfigurations"]).iter();
        for (holder, field) in
            frontends.map(|frontend| (frontend, "privateIPAddress")).chain([(resource, "ipAddress")])
        {
            let address = text(&holder["properties"][field]);
            let is_chosen = SUBNETS
                .iter()
                .flat_map(|subnet| &subnet[1..])
                .any(|start| address.len() > start.len() && address.starts_with(start));
            if !address.is_empty() && !is_chosen {
                self.holders.insert(
                    address.into(),
                    format!("<{}>", short(text(&holder["id"])).replace("frontendIPConfigurations/", "")),
                );
            }
        }
    }

    fn word(&self, value: &Value) -> String {
        match value {
            Value::String(word) => self.holders.get(word).unwrap_or(word).clone(),
            _ if value["id"].is_string() => short(text(&value["id"])).to_lowercase(),
            _ => value.to_string(),
        }
    }

    fn paint(&mut self, path: &str, prefix: &str, object: &Value, guid: &str) {
        self.picture.0.entry(path.into()).or_default();
        for (name, value) in object.as_object().into_iter().flatten() {
            let field = format!("{prefix}{name}");
            let mut values = match value {
                _ if UNSAID.contains(&field.as_str()) => continue,
                Value::Object(_) if value["id"].is_null() => {
                    let prefix = if name == "properties" { prefix.into() } else { format!("{field}.") };
                    self.paint(path, &prefix, value, guid);
                    continue;
                }
                Value::Array(entries) if entries.iter().all(|entry| entry["name"].is_string()) => {
                    // Such a member only repeats one of `backendIPConfigurations`.
                    let repeats =
                        |entry: &&Value| entry["properties"]["networkInterfaceIPConfiguration"].is_object();
                    for entry in entries.iter().filter(|entry| !repeats(entry)) {
                        self.paint(&format!("{path}/{name}/{}", text(&entry["name"])), "", entry, guid);
                    }
                    continue;
                }
                // The cloud derives these from the rules themselves.
                Value::Array(_) if name == "loadBalancingRules" => continue,
                Value::Array(entries) => entries.iter().map(|entry| self.word(entry)).collect(),
                Value::Null => continue,
                // What counts is that rules which allow come before the one that denies.
                _ if name == "priority" && self.exactness == Exactness::UpToAllocation => {
                    vec![if value.as_u64() < Some(2000) { "early" } else { "late" }.into()]
                }
                _ if field == USERS => text(value).split(',').map(String::from).collect(),
                _ => vec![self.word(value)],
            };
            values
                .iter_mut()
                .filter(|value| value.contains(guid))
                .for_each(|value| *value = value.replace(guid, "GUID"));
            values.sort();
            // One destination goes in the singular field and several in the plural. Any other form shows.
            let is_usual = field
                == if values.len() == 1 { "destinationAddressPrefix" } else { "destinationAddressPrefixes" };
            let field = if is_usual { DESTINATIONS.into() } else { field };
            self.picture.0.entry(path.into()).or_default().insert(field, values);
        }
    }
}

/// One value of one field, or with neither, that something exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Fact {
    pub path: String,
    pub field: String,
    pub value: String,
}

/// One line for each field.
pub fn lines(side: &str, facts: &[Fact], picture: &Picture) -> Vec<String> {
    let line = |facts: &[Fact]| {
        let Fact { path, field, .. } = &facts[0];
        let values = Vec::from_iter(facts.iter().map(|fact| fact.value.as_str())).join(", ");
        let rule = ["sourceAddressPrefix", "sourceAddressPrefixes", "destinationPortRanges"]
            .map(|field| picture.values(path, field))
            .concat();
        let rule = if rule.is_empty() { String::new() } else { format!(" {rule:?}") };
        format!("{path}{rule} {field} {values}  (only {side})")
    };
    facts.chunk_by(|left, right| (&left.path, &left.field) == (&right.path, &right.field)).map(line).collect()
}
