//! Long-running operations. A write shows in the resource at once, and takes effect when its operation ends.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Cloud, Effect, LOCATION, Overlap, SUBSCRIPTION,
    front_door::Call,
    network,
    reply::{Checked, Refusal, empty, set_header, with_json},
};
use crate::https::Response;

/// What an operation removes when it succeeds.
#[derive(Clone, PartialEq)]
pub enum Removes {
    Nothing,
    Resource,
    Child { list: &'static str, name: String },
}

struct Running {
    id: String,
    ends: Instant,
    removes: Removes,
    failure: Option<Refusal>,
}

#[derive(Default)]
pub struct Operations {
    /// By the key of their resource.
    running: HashMap<String, Running>,
    /// By their id. `None` is success.
    ended: HashMap<String, Option<Refusal>>,
}

impl Cloud {
    /// Deals with an operation that is running on the resource, before a new one starts.
    pub(super) fn make_way(&mut self, key: &str) -> Checked {
        let message = format!("Another operation is running on {key}.");
        match self.settings.overlap {
            _ if !self.operations.running.contains_key(key) => Ok(()),
            Overlap::CancelOlder => Ok(()),
            Overlap::RefuseNewer => {
                Err(Refusal::new(429, "RetryableError", message)
                    .because("RetryableErrorDueToAnotherOperation"))
            }
            Overlap::RefuseNewerAsBusy => Err(Refusal::new(409, "AnotherOperationInProgress", message)),
        }
    }

    /// Starts an operation on a stored resource, and returns its id.
    pub(super) fn start(
        &mut self,
        key: &str,
        removes: Removes,
        time: Duration,
        effect: Option<&Effect>,
    ) -> String {
        let (time, failure) = match effect {
            Some(Effect::FailOperation { code }) => {
                (time, Some(Refusal::new(400, code, "This fault was injected.")))
            }
            Some(Effect::SlowOperation { seconds }) => (Duration::from_secs((*seconds).into()), None),
            _ => (time, None),
        };
        self.stamp(key, if removes == Removes::Resource { "Deleting" } else { "Updating" });
        let id = self.guid();
        let running = Running { id: id.clone(), ends: Instant::now() + time, removes, failure };
        if let Some(older) = self.operations.running.insert(key.into(), running) {
            let overtaken = Refusal::new(409, "Canceled", format!("Operation {id} took this one's place."));
            self.operations
                .ended
                .insert(older.id, Some(overtaken.because("CanceledAndSupersededDueToAnotherOperation")));
        }
        self.show_auditor();
        id
    }

    /// The id of an operation that had nothing to do.
    pub(super) fn start_idle(&mut self) -> String {
        let id = self.guid();
        self.operations.ended.insert(id.clone(), None);
        id
    }

    pub(super) fn finish_due_operations(&mut self) {
        let now = Instant::now();
        let mut due: Vec<_> = self.operations.running.extract_if(|_, running| running.ends <= now).collect();
        due.sort_by(|(left_key, left), (right_key, right)| {
            (left.ends, left_key).cmp(&(right.ends, right_key))
        });
        for (key, Running { id, removes, failure, .. }) in due {
            if failure.is_none() {
                self.take_effect(&key, &removes);
            }
            self.stamp(&key, if failure.is_some() { "Failed" } else { "Succeeded" });
            self.note_if_in_force(&key);
            self.operations.ended.insert(id, failure);
            self.show_auditor();
        }
    }

    fn take_effect(&mut self, key: &str, removes: &Removes) {
        network::before_effect(self, key);
        match removes {
            Removes::Nothing => {}
            Removes::Resource => drop(self.resources.remove(key)),
            Removes::Child { list, name } => {
                let children =
                    self.resources.get_mut(key).and_then(|parent| parent["properties"][list].as_array_mut());
                children
                    .into_iter()
                    .for_each(|children| children.retain(|child| !network::is(&child["name"], name)));
            }
        }
        self.release_data_disks(key);
        network::take_effect(self, key);
    }

    /// Gives a resource and its children a state and a new ETag.
    pub(super) fn stamp(&mut self, key: &str, state: &str) {
        let etag = Value::from(format!("W/\"{}\"", self.guid()));
        let Some(resource) = self.resources.get_mut(key) else { return };
        if key.contains("/microsoft.storage/") || key.contains("/microsoft.compute/disks/") {
            resource["properties"]["provisioningState"] = state.into();
            return;
        }
        let etag =
            if key.contains("/microsoft.compute/") { super::compute::next_etag(resource) } else { etag };
        mark(resource, &etag, state);
    }

    /// Adds the headers through which an operation is followed.
    pub(super) fn announce(&self, call: &Call<'_>, id: &str, response: &mut Response) {
        let provider =
            if call.request.uri().path().contains("Microsoft.Compute") { "Compute" } else { "Network" };
        let url = |kind| {
            let location =
                format!("subscriptions/{SUBSCRIPTION}/providers/Microsoft.{provider}/locations/{LOCATION}");
            format!("{}/{location}/{kind}/{id}?api-version={}", call.base, call.version())
        };
        set_header(response, "azure-asyncoperation", url("operations"));
        if response.status() == 202 {
            set_header(response, "location", url("operationResults"));
        }
        set_header(response, "retry-after", self.poll_seconds());
    }

    pub(super) fn poll_seconds(&self) -> u64 {
        self.settings.write_time.as_secs().min(1)
    }

    /// `Azure-AsyncOperation` answers 200 even for a failure. `Location` answers with the status itself.
    pub(super) fn poll(&self, id: &str, by_location: bool) -> Checked<Response> {
        let Some(end) = self.operations.ended.get(id) else {
            if !self.operations.running.values().any(|running| running.id == id) {
                return Err(Refusal::new(404, "NotFound", format!("There is no operation {id}.")));
            }
            let mut response =
                if by_location { empty(202) } else { with_json(200, &json!({"status": "InProgress"})) };
            set_header(&mut response, "retry-after", self.poll_seconds());
            return Ok(response);
        };
        match end {
            None if by_location => Ok(empty(200)),
            None => Ok(with_json(200, &json!({"status": "Succeeded"}))),
            Some(failure) if by_location => Err(failure.clone()),
            Some(failure) => {
                let status = if failure.code == "Canceled" { "Canceled" } else { "Failed" };
                Ok(with_json(200, &json!({"status": status, "error": failure.error()})))
            }
        }
    }
}

/// Children, such as pools and their members, show the ETag and the state of their resource.
fn mark(item: &mut Value, etag: &Value, state: &str) {
    item["etag"] = etag.clone();
    item["properties"]["provisioningState"] = state.into();
    let lists = item["properties"].as_object_mut().into_iter().flat_map(|properties| properties.values_mut());
    for child in lists.filter_map(Value::as_array_mut).flatten() {
        if child["type"].is_string() && child["properties"].is_object() {
            mark(child, etag, state);
        }
    }
}
