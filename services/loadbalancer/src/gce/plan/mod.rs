//! Deciding without I/O. A plan holds the steps that can run at once now, and is made again after them.

mod access;
pub mod address;
mod backends;
pub mod firewalls;
mod foreign;
pub mod groups;
pub mod hand_edits;
mod misread;
pub mod nodes;
pub mod orphans;
pub mod ownership;
mod readiness;
pub mod removal;
mod replace;
pub mod rivals;
pub mod service;
mod swap;
pub mod sweep;
#[cfg(test)]
mod tests;
pub mod undo;

use std::collections::BTreeSet;

use cloudgate_gce::{Link, Verb};
use cloudgate_proto::common::v1::{Action, Change, Warning};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use self::sweep::Sweep;
use super::{
    canonical::holds,
    hosts::{Hosts, some_of},
    settings::Settings,
    world::World,
};

/// More than any load balancer takes.
const MAX_PHASES: usize = 50;
/// Of a new resource, these say nothing or must not be shown.
const UNSHOWN: [&str; 4] = ["name", "description", "certificate", "privateKey"];

/// What a planner goes by.
#[derive(Clone, Copy)]
pub struct CloudView<'a> {
    pub settings: &'a Settings,
    pub world: &'a World,
    pub hosts: &'a Hosts,
    /// Whether `hosts` are all that should get traffic.
    pub is_whole: bool,
    /// A preview may know no node, and still says what would be made.
    pub is_preview: bool,
}

pub struct Step {
    pub link: Link,
    pub verb: Verb,
    /// One call for each, in turn.
    pub bodies: Vec<Value>,
    pub change: Change,
    /// It goes ahead only if these resources exist, with no operation running on them.
    pub needs_at_rest: Vec<Link>,
    /// A deletion that somebody else's use of the resource may prevent.
    pub is_optional: bool,
    /// A new rule that may take another address if the cloud refuses the one in its body.
    pub asks_for_lost_address: bool,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub warnings: Vec<Warning>,
    /// The shared resources that may have lost their last user.
    pub frees: Sweep,
    /// Once there is no step: where it is served.
    pub address: String,
    /// Why traffic may not arrive, as things stand before the steps.
    pub unserved: Vec<Warning>,
}

fn shown(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::String(text) if text.starts_with("projects/") => {
            text.rsplit('/').next().unwrap_or_default().into()
        }
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", some_of(&Vec::from_iter(items.iter().map(shown)), ", ")),
        Value::Object(fields) => Vec::from_iter(fields.values().map(shown)).join(" "),
        other => other.to_string(),
    }
}

/// One line for each field of `wanted` that `actual` lacks.
pub fn differences(wanted: &Value, actual: &Value) -> Vec<String> {
    let fields = wanted.as_object().into_iter().flatten().filter(|(key, field)| !holds(field, &actual[*key]));
    let fields = fields.filter(|(key, _)| !(actual.is_null() && UNSHOWN.contains(&key.as_str())));
    fields.map(|(key, field)| format!("{key}: {} -> {}", shown(&actual[key]), shown(field))).collect()
}

pub fn merged(mut base: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut base, more) {
        fields.extend(more.into_iter().filter(|(_, field)| !field.is_null()));
    }
    base
}

impl Plan {
    pub fn push(&mut self, link: &Link, verb: Verb, bodies: Vec<Value>, details: Vec<String>) -> &mut Step {
        let action = match verb {
            Verb::Insert => Action::Create,
            Verb::Delete => Action::Delete,
            _ => Action::Update,
        };
        let change =
            Change { action: action.into(), resource: link.to_string(), details, ..Change::default() };
        self.steps.push_mut(Step {
            link: link.clone(),
            verb,
            bodies,
            change,
            needs_at_rest: Vec::new(),
            is_optional: false,
            asks_for_lost_address: false,
        })
    }

    pub fn insert(&mut self, link: &Link, body: Value) -> &mut Step {
        let body = merged(json!({"name": link.name()}), body);
        let details = differences(&body, &Value::Null);
        self.push(link, Verb::Insert, vec![body], details)
    }

    pub fn delete(&mut self, link: &Link) -> &mut Step {
        self.push(link, Verb::Delete, vec![Value::Null], Vec::new())
    }

    /// Makes the resource or patches it, and says whether there was no need. Other fields stay as they are.
    /// `also` is written along with `wanted`, but is no reason to write.
    pub fn want(&mut self, world: &World, link: &Link, wanted: Value, also: Value) -> bool {
        let Some(actual) = world.get(link) else {
            self.insert(link, merged(wanted, also));
            return false;
        };
        let details = differences(&wanted, actual);
        if details.is_empty() {
            return true;
        }
        let is_harmless =
            |detail: &String| detail.starts_with("description") || detail.starts_with("timeoutSec");
        let can_cut_traffic = !details.iter().all(is_harmless);
        let body =
            merged(merged(wanted, also), json!({"name": link.name(), "fingerprint": actual["fingerprint"]}));
        self.push(link, Verb::Patch, vec![body], details).change.can_cut_traffic = can_cut_traffic;
        false
    }

    /// Deletes it once nothing uses it.
    pub fn discard(&mut self, world: &World, link: &Link) -> Option<&mut Step> {
        (world.has(link) && !world.is_used(link)).then(|| self.delete(link))
    }

    /// Adds instances to a pool or group, or takes them out.
    pub fn move_instances(&mut self, link: &Link, method: &'static str, instances: &BTreeSet<&str>) {
        const PER_CALL: usize = 1000;
        let entries = Vec::from_iter(instances.iter().map(|instance| json!({"instance": instance})));
        let bodies = entries.chunks(PER_CALL).map(|chunk| json!({"instances": chunk})).collect();
        let names = shown(&json!(instances));
        let removes = method.starts_with("remove");
        let detail = if removes {
            format!("instances: {names} -> none")
        } else {
            format!("instances: none -> {names}")
        };
        self.push(link, Verb::Call(method), bodies, vec![detail]).change.can_cut_traffic = removes;
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = Warning>) {
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    /// Takes in a later plan for the same request, but for its steps.
    pub fn absorb(&mut self, later: &mut Self) {
        self.warn(std::mem::take(&mut later.warnings));
        self.frees.include(&later.frees);
        self.address = std::mem::take(&mut later.address);
        self.unserved = std::mem::take(&mut later.unserved);
    }
}

/// Plays every phase out on `world`. The steps of the result have lost their bodies.
pub fn play_out(
    world: &mut World,
    planner: impl Fn(&World) -> Result<Plan, Failure>,
) -> Result<Plan, Failure> {
    let mut whole = Plan::default();
    for _ in 0..MAX_PHASES {
        let mut plan = planner(world)?;
        whole.absorb(&mut plan);
        if plan.steps.is_empty() {
            return Ok(whole);
        }
        for step in plan.steps {
            world.play(&step);
            whole.steps.push(Step { bodies: Vec::new(), ..step });
        }
    }
    Err(Failure::new(
        tonic::Code::Internal,
        "Internal",
        format!("the plan has not ended after {MAX_PHASES} phases"),
    ))
}
