//! Writes take time. What is being made can be seen at once and not used; any other change shows at the end.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Effect, State, kind_of,
    refusal::{Outcome, Refusal},
    resources::{Edit, Verb, Write},
    scope_of,
};

const REMEMBERED: usize = 20_000;

pub struct Operation {
    pub name: String,
    pub ends: Instant,
    write: Write,
    failure: Option<Refusal>,
}

impl Operation {
    pub fn path(&self) -> String {
        format!("{}/operations/{}", scope_of(&self.write.path), self.name)
    }

    pub fn shown(&self) -> Value {
        let is_done = self.ends <= Instant::now();
        let mut shown = json!({
            "kind": "compute#operation",
            "name": self.name,
            "selfLink": self.path(),
            "targetLink": self.write.path,
            "status": if is_done { "DONE" } else { "RUNNING" },
        });
        if let Some(failure) = self.failure.as_ref().filter(|_| is_done) {
            (shown["error"], shown["httpErrorStatusCode"]) =
                (failure.as_operation_error(), failure.status.into());
        }
        shown
    }
}

impl State {
    /// Whether it is being made or deleted.
    pub(super) fn is_in_flux(&self, path: &str) -> bool {
        self.is_under(path, |verb| matches!(verb, Verb::Insert | Verb::Delete))
    }

    pub(super) fn is_under(&self, path: &str, is_verb: impl Fn(&Verb) -> bool) -> bool {
        self.running.iter().any(|operation| operation.write.path == path && is_verb(&operation.write.verb))
    }

    pub(super) fn operation(&self, name: &str) -> Option<&Operation> {
        self.ended.get(name).or_else(|| self.running.iter().find(|operation| operation.name == name))
    }

    fn over_quota(&self, path: &str) -> Option<Refusal> {
        let (kind, most) = self.quotas.get_key_value(kind_of(path))?;
        let message =
            format!("Quota '{}' exceeded. Limit: {most}.0 in region {}.", kind.to_uppercase(), super::REGION);
        (self.of_kind(kind).count() >= *most).then(|| Refusal::new(403, "quotaExceeded", message))
    }

    pub(super) fn start(&mut self, write: Write, effect: Option<&Effect>) -> Outcome<Value> {
        if let Some(id) = write.query.get("requestId") {
            let is_uuid =
                id.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && id.contains(|digit| digit > '0');
            if !is_uuid || !id.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit()) {
                return Err(Refusal::new(400, "invalid", "Invalid value for field 'requestId'."));
            }
            let mut earlier = self.running.iter().chain(self.ended.values().rev().take(1000));
            if let Some(earlier) = earlier.find(|earlier| earlier.write.query.get("requestId") == Some(id)) {
                return Ok(earlier.shown());
            }
        }
        // Changes of members and disks are queued. Nothing else may overlap.
        let is_queued = |verb: &Verb| matches!(verb, Verb::Call(method) if !method.starts_with("set") && method != "resize");
        if write.verb != Verb::Insert
            && self.is_under(&write.path, |other| !is_queued(other) || !is_queued(&write.verb))
        {
            return Err(Refusal::not_ready(&write.path));
        }
        let edits = self.edits_for(&write)?;
        let mut failure = None;
        if write.verb == Verb::Insert {
            failure = self.over_quota(&write.path);
            self.apply(if failure.is_none() { edits } else { Vec::new() });
        }
        let mut time = self.settings.write_time;
        match effect {
            Some(Effect::FailOperation(status, code)) => {
                failure = Some(Refusal::new(*status, code, "The operation failed."))
            }
            Some(Effect::Linger(longer)) => time = *longer,
            _ => {}
        }
        let operation = Operation {
            name: format!("operation-{:010}", self.serial),
            ends: Instant::now() + time,
            write,
            failure,
        };
        let mut shown = operation.shown();
        if let Some(fields) = shown.as_object_mut() {
            fields.retain(|key, _| !key.to_lowercase().contains("error"));
            fields.insert("status".into(), "RUNNING".into());
        }
        let place = self.running.partition_point(|other| other.ends <= operation.ends);
        self.running.insert(place, operation);
        Ok(shown)
    }

    pub(super) fn end_operations(&mut self) {
        while self.running.first().is_some_and(|operation| operation.ends <= Instant::now()) {
            let mut operation = self.running.remove(0);
            match (&operation.write.verb, &operation.failure) {
                (Verb::Insert, Some(failure)) if failure.reason != "quotaExceeded" => {
                    self.apply(vec![Edit::Remove(operation.write.path.clone())]);
                }
                (Verb::Insert, _) | (_, Some(_)) => {}
                _ => match self.edits_for(&operation.write) {
                    Ok(edits) => self.apply(edits),
                    Err(failure) => operation.failure = Some(failure),
                },
            }
            operation.write.body = Value::Null;
            self.ended.insert(operation.name.clone(), operation);
            if self.ended.len() > REMEMBERED {
                self.ended.pop_first();
            }
        }
    }
}
