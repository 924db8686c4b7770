//! Carrying writes out, or only noting them for a preview.

use cloudgate_azure::{Arm, ResourceId, Verb, Write};
use cloudgate_common::settle::{Next, Unsettled, settle};
use cloudgate_proto::common::v1::{Action, Change};
use cloudgate_runtime::{Failure, lock};
use serde_json::Value;
use tonic::Code;

use super::Settings;
use crate::Run;

pub type Outcome<T> = Result<T, Unsettled>;

/// All that one request works with.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub arm: &'a Arm,
    pub settings: &'a Settings,
    pub run: &'a Run,
}

impl Session<'_> {
    pub fn is_dry(self) -> bool {
        matches!(self.run, Run::Dry(_))
    }

    pub async fn settle<T, F>(self, mut look: impl FnMut() -> F) -> Outcome<T>
    where
        F: Future<Output = Outcome<Next<T>>>,
    {
        let Run::Dry(changes) = self.run else { return settle(self.arm, look).await };
        match look().await? {
            Next::Done(result) => Ok(result),
            Next::Wait(id) => {
                let message =
                    format!("an operation is running on {}; plan again once it has ended", id.name());
                Err(Failure::new(Code::Aborted, "CloudConflict", message).into())
            }
            Next::Write(write, result) => {
                lock(changes).push(change(write));
                Ok(result)
            }
        }
    }

    /// Creates a resource unless it is there and sound. Returns whether it was missing.
    pub async fn provide(self, id: &ResourceId, body: &Value) -> Outcome<bool> {
        use cloudgate_azure::network::State;
        self.settle(|| async {
            let Some(present) = self.arm.get::<Value>(id).await? else {
                return Ok(Next::Write(Write::new(Verb::Create, id, body.clone()), true));
            };
            Ok(match present["properties"]["provisioningState"].as_str().map(String::from).into() {
                State::Succeeded => Next::Done(false),
                State::Changing => Next::Wait(id.clone()),
                State::Failed => {
                    let again =
                        Write::new(Verb::Put, id, present.clone()).if_unchanged(present["etag"].as_str());
                    Next::Write(repairing(again), false)
                }
            })
        })
        .await
    }
}

/// Marks a write that is only made because the last one failed.
pub fn repairing(write: Write) -> Write {
    write.changing("provisioningState", "Failed", "Succeeded")
}

fn change(Write { verb, id, body, mut details, .. }: Write) -> Change {
    let action = match verb {
        Verb::Create => Action::Create,
        Verb::Put | Verb::Patch => Action::Update,
        Verb::Delete => Action::Delete,
    };
    if verb == Verb::Create {
        list_settings("", &body, &mut details);
    }
    Change { action: action.into(), resource: id.to_string(), details, ..Change::default() }
}

fn list_settings(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value.as_object() {
        Some(fields) => {
            fields.iter().for_each(|(name, value)| list_settings(&format!("{path}.{name}"), value, lines))
        }
        None => lines.push(format!("{}: (none) -> {value}", path.trim_start_matches('.'))),
    }
}

/// Drops the fields that are `null`, and the objects that this leaves empty, so that ARM's defaults apply.
pub fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let kept = fields.into_iter().map(|(name, value)| (name, without_nulls(value)));
    let kept: serde_json::Map<_, _> = kept.filter(|(_, value)| !value.is_null()).collect();
    if kept.is_empty() { Value::Null } else { kept.into() }
}
