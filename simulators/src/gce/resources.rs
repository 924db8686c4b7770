//! What holds of every kind of resource: names, links, fingerprints, and who uses what.

use serde_json::{Value, json};

use super::{
    State, items, kind_of,
    lists::Query,
    name_of,
    refusal::{Outcome, Refusal, require},
    scope_of, text,
};

/// A write may repeat these, and cannot change them.
const OUTPUT_ONLY: [&str; 6] = ["id", "selfLink", "region", "zone", "kind", "creationTimestamp"];

#[derive(Clone, Debug, PartialEq)]
pub enum Verb {
    Insert,
    Patch,
    /// A PUT, which replaces every field.
    Update,
    Delete,
    Call(String),
}

pub struct Write {
    pub verb: Verb,
    /// The resource's, also when it is being made.
    pub path: String,
    pub query: Query,
    pub body: Value,
}

pub enum Edit {
    Put(Value),
    Remove(String),
    Members(String, Vec<Value>),
}

pub fn is_kind(level: &str, kind: &str) -> bool {
    let kinds = match level {
        "global" => {
            "networks firewalls routes httpHealthChecks healthChecks backendServices urlMaps sslCertificates \
             targetHttpProxies targetHttpsProxies addresses forwardingRules"
        }
        "regions" => "subnetworks addresses forwardingRules targetPools backendServices disks",
        "zones" => "instances instanceGroups networkEndpointGroups disks",
        _ => "",
    };
    kinds.split_whitespace().any(|known| known == kind)
}

pub fn is_name(name: &str) -> bool {
    let is_plain =
        name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    is_plain
        && name.len() <= 63
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && !name.ends_with('-')
}

/// What a field with links may lead to.
fn leads_to(holder: &str, key: &str) -> &'static [&'static str] {
    match key {
        "network" => &["networks"],
        "subnetwork" => &["subnetworks"],
        "nextHopInstance" | "instances" => &["instances"],
        "target" => &["targetPools", "targetHttpProxies", "targetHttpsProxies"],
        "backendService" | "defaultService" | "service" => &["backendServices"],
        "healthChecks" if holder == "targetPools" => &["httpHealthChecks"],
        "healthChecks" => &["healthChecks"],
        "group" => &["instanceGroups", "networkEndpointGroups"],
        "urlMap" => &["urlMaps"],
        "sslCertificates" => &["sslCertificates"],
        _ => &[],
    }
}

/// A whole or partial link as a path. `beside` is a resource of the project that a partial one is in.
pub fn path_of(link: &str, beside: &str) -> String {
    match link.find("projects/") {
        Some(start) => link.split_at(start).1.into(),
        None => format!(
            "projects/{}/{}",
            beside.split('/').nth(1).unwrap_or_default(),
            link.trim_start_matches('/')
        ),
    }
}

fn mentions(value: &Value, path: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| mentions(item, path)),
        Value::Object(fields) => {
            fields.iter().any(|(key, field)| key != "selfLink" && key != "instances" && mentions(field, path))
        }
        other => other == path,
    }
}

/// RFC 7396.
pub fn merge(target: &mut Value, patch: &Value) {
    match (target.as_object_mut(), patch.as_object()) {
        (Some(fields), Some(changes)) => {
            for (key, change) in changes {
                if change.is_null() {
                    fields.remove(key);
                } else {
                    merge(fields.entry(key).or_insert(Value::Null), change);
                }
            }
        }
        _ => *target = patch.clone(),
    }
}

impl State {
    pub(super) fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.resources.iter().filter(move |(path, _)| kind_of(path) == kind)
    }

    pub(super) fn user_of(&self, path: &str) -> Option<&String> {
        let may_use = |user: &str| (kind_of(user) == "instances") == (kind_of(path) == "disks");
        self.resources
            .iter()
            .find(|(user, resource)| may_use(user) && mentions(resource, path))
            .map(|(user, _)| user)
    }

    /// A resource that another is to refer to.
    pub(super) fn usable(&self, path: &str) -> Outcome<&Value> {
        let found = self.resources.get(path).ok_or_else(|| Refusal::not_found(path))?;
        if self.is_in_flux(path) { Err(Refusal::not_ready(path)) } else { Ok(found) }
    }

    fn resolve(&self, holder: &str, key: &str, value: &mut Value, before: &Value) -> Outcome {
        match value {
            Value::Array(items) => {
                items.iter_mut().try_for_each(|item| self.resolve(holder, key, item, before))
            }
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.iter_mut().try_for_each(|(key, field)| self.resolve(holder, key, field, before))
            }
            Value::String(link) if !leads_to(kind_of(holder), key).is_empty() => {
                *link = path_of(link, holder);
                require(
                    leads_to(kind_of(holder), key).contains(&kind_of(link)),
                    key,
                    "The URL is malformed.",
                )?;
                // A pool may go on naming an instance that is gone.
                if key == "instances" && !before.is_null() { Ok(()) } else { self.usable(link).map(drop) }
            }
            _ => Ok(()),
        }
    }

    /// Checks a resource as it would be, and fills in what the API does.
    pub(super) fn completed(&self, path: &str, mut resource: Value, before: &Value) -> Outcome<Edit> {
        self.resolve(path, "", &mut resource, before)?;
        if matches!(kind_of(path), "backendServices" | "urlMaps" | "instanceGroups") {
            resource["fingerprint"] = format!("{:012}", self.serial).into();
        }
        require(text(&resource["description"]).len() <= 2048, "description", "It is too long.")?;
        self.check(path, &mut resource, before)?;
        if self.policies.iter().any(|is_forbidden| is_forbidden(&resource)) {
            let message = format!("Constraint constraints/custom.policy violated for '{path}'.");
            return Err(Refusal::new(412, "conditionNotMet", message));
        }
        Ok(Edit::Put(resource))
    }

    pub(super) fn read_write(
        &mut self,
        method: &str,
        path: &str,
        query: Query,
        body: Value,
    ) -> Outcome<Write> {
        let segments = Vec::from_iter(path.split('/').skip(2));
        let (level, rest) = match &segments[..] {
            [level @ "global", rest @ ..] | [level, _, rest @ ..] => (*level, rest),
            _ => ("", &[][..]),
        };
        let (verb, path) = match (method, rest) {
            // The proxies' own methods have no `global` in their path.
            ("POST", [call]) if level.starts_with("targetHttp") => {
                let proxy = path.rsplit_once('/').unwrap_or_default().0;
                (Verb::Call((*call).into()), path_of(&format!("global/{level}/{}", name_of(proxy)), path))
            }
            (_, [kind, ..]) if !is_kind(level, kind) => {
                return Err(Refusal::new(404, "notFound", "Not Found"));
            }
            ("POST", [_]) => (Verb::Insert, format!("{path}/{}", text(&body["name"]))),
            ("PATCH", [_, _]) => (Verb::Patch, path.into()),
            ("PUT", [_, _]) => (Verb::Update, path.into()),
            ("DELETE", [_, _]) => (Verb::Delete, path.into()),
            ("POST", [kind, _, call]) if !kind.starts_with("targetHttp") => {
                (Verb::Call((*call).into()), path.rsplit_once('/').unwrap_or_default().0.into())
            }
            _ => return Err(Refusal::new(404, "notFound", "Not Found")),
        };
        let needs_body = matches!(verb, Verb::Patch | Verb::Update);
        require(body.is_object() || body.is_null() && !needs_body, "", "It must be an object.")?;
        let is_whole = |entry: &Value| text(&entry["group"]).starts_with("https://");
        require(items(&body["backends"]).iter().all(is_whole), "backends.group", "It must be a whole URL.")?;
        self.serial += 1;
        Ok(Write { verb, path, query, body })
    }

    pub(super) fn check_fingerprint(&self, present: &Value, body: &Value) -> Outcome {
        if present["fingerprint"] == body["fingerprint"] || present["fingerprint"].is_null() {
            return Ok(());
        }
        Err(Refusal::new(412, "conditionNotMet", "Invalid fingerprint."))
    }

    /// What a write would change now.
    pub(super) fn edits_for(&self, write: &Write) -> Outcome<Vec<Edit>> {
        let path = write.path.as_str();
        let body = &write.body;
        match (&write.verb, self.resources.get(path)) {
            (Verb::Insert, Some(_)) => {
                Err(Refusal::new(409, "alreadyExists", format!("The resource '{path}' already exists")))
            }
            (Verb::Insert, None) => {
                require(
                    is_name(text(&body["name"])),
                    "name",
                    "Must match the regex '(?:[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?)'",
                )?;
                let mut resource = body.clone();
                merge(&mut resource, &json!({"id": self.serial.to_string(), "selfLink": path}));
                match scope_of(path).split('/').nth(2) {
                    Some("regions") => resource["region"] = scope_of(path).into(),
                    Some("zones") => resource["zone"] = scope_of(path).into(),
                    _ => {}
                }
                Ok(vec![self.completed(path, resource, &Value::Null)?])
            }
            (_, None) => Err(Refusal::not_found(path)),
            (Verb::Delete, Some(_)) => match self.user_of(path) {
                Some(user) => Err(Refusal::in_use(path, user)),
                None => Ok(vec![Edit::Remove(path.into())]),
            },
            (Verb::Patch | Verb::Update, Some(present)) => {
                let can_change = matches!(
                    kind_of(path),
                    "firewalls" | "httpHealthChecks" | "healthChecks" | "backendServices" | "urlMaps"
                );
                require(can_change, "", "The resource cannot be patched.")?;
                require(
                    body["name"].is_null() || body["name"] == name_of(path),
                    "name",
                    "It cannot be changed.",
                )?;
                self.check_fingerprint(present, body)?;
                let mut resource = present.clone();
                if let Some(fields) = resource.as_object_mut().filter(|_| write.verb == Verb::Update) {
                    fields.retain(|key, _| key == "name");
                }
                merge(&mut resource, body);
                merge(&mut resource, &Value::from_iter(OUTPUT_ONLY.map(|key| (key, present[key].clone()))));
                Ok(vec![self.completed(path, resource, present)?])
            }
            (Verb::Call(method), Some(present)) => self.act(method, write, present),
        }
    }

    pub(super) fn apply(&mut self, edits: Vec<Edit>) {
        for edit in edits {
            match edit {
                Edit::Put(resource) => {
                    drop(self.resources.insert(text(&resource["selfLink"]).into(), resource))
                }
                Edit::Members(group, members) => drop(self.members.insert(group, members)),
                Edit::Remove(path) => drop((self.resources.remove(&path), self.members.remove(&path))),
            }
        }
        if let Some(witness) = &mut self.witness {
            witness(&self.resources);
        }
    }

    /// An instance may be in only one of the groups that backend services have, among which `groups` are to be.
    pub(super) fn check_balanced_once(&self, groups: &[&str], group: &str, members: &[Value]) -> Outcome {
        for (other, theirs) in self.members.iter().filter(|(other, _)| *other != group) {
            let is_balanced = || groups.contains(&other.as_str()) || self.balancing(other).next().is_some();
            if kind_of(other) != "instanceGroups" || scope_of(other) != scope_of(group) || !is_balanced() {
                continue;
            }
            if let Some(shared) = members.iter().find(|member| theirs.contains(member)) {
                let message = format!(
                    "Validation failed for instance '{}': instance may belong to at most one load-balanced instance group.",
                    text(&shared["instance"])
                );
                return Err(Refusal::new(400, "instanceInMultipleLoadBalancedIgs", message));
            }
        }
        Ok(())
    }

    /// The backend services that have this group, each with its entry.
    pub(super) fn balancing<'a>(&'a self, group: &'a str) -> impl Iterator<Item = (&'a String, &'a Value)> {
        let entry = move |service: &'a Value| {
            items(&service["backends"]).iter().find(|entry| entry["group"] == group)
        };
        self.of_kind("backendServices").filter_map(move |(path, service)| Some((path, entry(service)?)))
    }
}
