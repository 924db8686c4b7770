//! The words for a change, the same in Events, logs, metrics and plans.

use cloudgate_proto::common::v1::{Action, Change};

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
