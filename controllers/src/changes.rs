//! The words for a change, the same in Events, logs, metrics and plans.

use cloudgate_proto::common::v1::{Action, Change};
use cloudgate_runtime::metrics::meter;
use opentelemetry::{KeyValue, metrics::Counter};

pub fn action_name(change: &Change) -> &'static str {
    match change.action() {
        Action::Create => "create",
        Action::Delete => "delete",
        Action::Update | Action::Unspecified => "update",
    }
}

pub fn risks(change: &Change) -> impl Iterator<Item = &'static str> {
    let marks = [(change.can_cut_traffic, "can cut traffic"), (change.changes_address, "changes an address")];
    marks.into_iter().filter_map(|(applies, words)| applies.then_some(words))
}

pub fn in_one_line(change: &Change) -> String {
    let risks: String = risks(change).map(|risk| format!(" [{risk}]")).collect();
    let details =
        if change.details.is_empty() { String::new() } else { format!(" ({})", change.details.join("; ")) };
    format!("{} {}{risks}{details}", action_name(change), change.resource)
}

/// The count of changes that undo drift.
pub(crate) struct Differences(Counter<u64>);

impl Differences {
    pub fn new() -> Self {
        let counter = meter().u64_counter("cloudgate.drift.differences");
        Self(counter.with_description("Differences that were found and sent for repair").build())
    }

    pub fn count(&self, area: &'static str, name: String, change: &Change) {
        let action = KeyValue::new("action", action_name(change));
        self.0.add(1, &[KeyValue::new("area", area), KeyValue::new("name", name), action]);
    }

    pub fn message(change: &Change) -> String {
        format!("The cloud was changed, and is being repaired: {}", in_one_line(change))
    }
}
