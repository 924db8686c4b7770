//! The record of a forwarding rule that is being replaced.
//!
//! Between the deletion of the old rule and the creation of the new one, nothing else in the cloud or the Service
//! says what the old one was. So that any process can put it back, it is written down first, in the description of
//! the backend that the new rule's trial leads to.

use cloudgate_gce::{Link, Location};
use serde_json::{Map, Value, json};

use super::{
    canonical::holds,
    names::{CLUSTER_KEY, Names, SERVICE_KEY, TRIAL, is_base_name},
    rule::{backend_of, described, ip_of},
    world::{World, text},
};

const KEY: &str = "cloudgate.io/replaces";
const RULE_FIELDS: [&str; 13] = [
    "description",
    "IPAddress",
    "IPProtocol",
    "portRange",
    "ports",
    "allPorts",
    "allowGlobalAccess",
    "loadBalancingScheme",
    "networkTier",
    "network",
    "subnetwork",
    "target",
    "backendService",
];
const BACKEND_FIELDS: [&str; 3] = ["protocol", "sessionAffinity", "healthChecks"];
const FIREWALL_FIELDS: [&str; 4] = ["description", "allowed", "sourceRanges", "destinationRanges"];
const MAX_DESCRIPTION_BYTES: usize = 2048;

pub struct Record {
    /// The backend that holds it.
    pub link: Link,
    pub service: String,
    pub cluster: String,
    /// The old rule's name. That of a restored Service's predecessor is not the Service's own.
    pub name: String,
    /// Null if a predecessor has left no rule.
    pub rule: Value,
    /// The settings of the old rule's backend that an edit can change.
    pub backend: Value,
    /// What the old firewall rule let in. Null if that is too long for a description.
    pub firewall: Value,
    /// The address that the Service names, if it names one.
    pub asked: Option<String>,
    /// The name under which the old address is reserved for the replacement, unless it was reserved before.
    pub reservation: Option<String>,
}

fn picked(resource: Option<&Value>, fields: &[&str]) -> Value {
    let Some(resource) = resource else { return Value::Null };
    let present = fields.iter().filter_map(|key| Some((key.to_string(), resource.get(key)?.clone())));
    Value::Object(Map::from_iter(present))
}

impl Record {
    /// Of the rule of `old`, which is to give way to that of `names`.
    pub fn new(location: &Location, world: &World, link: &Link, names: &Names, old: &Names) -> Self {
        let rule = world.get(&old.rule);
        let backend = rule.and_then(|rule| world.get(&location.link(backend_of(rule))?));
        Self {
            link: link.clone(),
            service: names.service.clone(),
            cluster: names.shared.0.clone(),
            name: old.name.clone(),
            rule: picked(rule, &RULE_FIELDS),
            backend: picked(backend, &BACKEND_FIELDS),
            firewall: picked(world.get(&old.firewall), &FIREWALL_FIELDS),
            asked: None,
            reservation: None,
        }
    }

    pub fn description(&self) -> String {
        let whole = self.description_with(&self.firewall);
        if whole.len() <= MAX_DESCRIPTION_BYTES { whole } else { self.description_with(&Value::Null) }
    }

    fn description_with(&self, firewall: &Value) -> String {
        let old = json!({
            "name": self.name,
            "rule": self.rule,
            "backend": self.backend,
            "firewall": firewall,
            "asked": self.asked,
            "reservation": self.reservation,
        });
        json!({SERVICE_KEY: self.service, CLUSTER_KEY: self.cluster, KEY: old}).to_string()
    }

    /// A backend of that name with any other description is a record of no rule, and is cleared away like one.
    fn read(link: Link, backend: &Value) -> Option<Self> {
        let owner = link.name().strip_suffix(TRIAL).filter(|name| is_base_name(name))?;
        let about = described(backend);
        let old = &about[KEY];
        Some(Self {
            service: text(&about[SERVICE_KEY]).into(),
            cluster: text(&about[CLUSTER_KEY]).into(),
            name: old["name"].as_str().filter(|name| is_base_name(name)).unwrap_or(owner).into(),
            rule: old["rule"].clone(),
            backend: old["backend"].clone(),
            firewall: old["firewall"].clone(),
            asked: old["asked"].as_str().map(Into::into),
            reservation: old["reservation"].as_str().map(Into::into),
            link,
        })
    }

    pub fn of(world: &World, names: &Names) -> Option<Self> {
        [&names.trial_pool, &names.trial_backend]
            .into_iter()
            .find_map(|it| Self::read(it.clone(), world.get(it)?))
    }

    /// Of every Service in the region, whatever its cluster.
    pub fn all(world: &World) -> impl Iterator<Item = Self> {
        let backends = world.all("targetPools").chain(world.all("backendServices"));
        backends.filter_map(|(link, backend)| Self::read(link, backend))
    }

    /// The name of the load balancer that is being edited.
    pub fn owner(&self) -> &str {
        self.link.name().trim_end_matches(TRIAL)
    }

    pub fn ip(&self) -> &str {
        ip_of(&self.rule)
    }

    pub fn is_of(&self, rule: &Value) -> bool {
        let present = picked(Some(rule), &RULE_FIELDS);
        rule["name"] == self.name && holds(&self.rule, &present) && holds(&present, &self.rule)
    }

    /// Whether the Service has named an address other than the old one.
    pub fn is_moving(&self) -> bool {
        self.asked.as_ref().is_some_and(|asked| asked != self.ip())
    }

    /// What the old rule needs if it is put back.
    pub fn needs(&self) -> [&str; 2] {
        [backend_of(&self.rule), text(&self.backend["healthChecks"][0])]
    }
}
