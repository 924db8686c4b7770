//! Telling what the controller's own writes could explain from what they cannot.

use std::collections::{BTreeSet, HashMap};

/// A point in the controller's work: the sequence of a node list, and a count of attempts for Services.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub nodes: u64,
    pub attempts: u64,
}

#[derive(Default)]
pub struct Activity {
    /// The sequence of the node list that `SyncNodes` last ended for.
    pub synced: u64,
    /// Whether that call succeeded.
    pub is_in_step: bool,
    attempts: u64,
    open: BTreeSet<u64>,
}

impl Activity {
    /// Returns the number to end it with.
    pub fn begin_attempt(&mut self) -> u64 {
        self.open.insert(self.attempts);
        self.attempts += 1;
        self.attempts - 1
    }

    pub fn end_attempt(&mut self, number: u64) {
        self.open.remove(&number);
    }

    pub fn attempts_begun(&self) -> u64 {
        self.attempts
    }

    /// All work up to here has ended.
    pub fn ended(&self) -> Mark {
        Mark { nodes: self.synced, attempts: self.open.first().copied().unwrap_or(self.attempts) }
    }
}

/// The findings of this pass and the last, each with the work that had begun when it was first seen.
#[derive(Default)]
pub struct Sightings {
    ended: Mark,
    earlier: HashMap<String, Mark>,
    current: HashMap<String, Mark>,
}

impl Sightings {
    /// `ended` is as it was before the pass read the cloud.
    pub fn begin_pass(&mut self, ended: Mark) {
        (self.ended, self.earlier) = (ended, std::mem::take(&mut self.current));
    }

    /// A finding counts once it has outlasted all work that could explain it, however long a write takes.
    pub fn confirm(&mut self, finding: String, begun: Mark) -> bool {
        let first = self.earlier.get(&finding).copied().unwrap_or(begun);
        self.current.insert(finding, first);
        first.nodes <= self.ended.nodes && first.attempts <= self.ended.attempts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_counts_at_once_at_rest_and_otherwise_when_it_outlasts_the_work_that_it_met() {
        let mut activity = Activity::default();
        let mut sightings = Sightings::default();
        let mut pass = |activity: &Activity, nodes, finding: &str| {
            sightings.begin_pass(activity.ended());
            sightings.confirm(finding.into(), Mark { nodes, attempts: activity.attempts_begun() })
        };
        assert!(pass(&activity, 0, "at rest"));
        let slow = activity.begin_attempt();
        assert!((0..3).all(|_| !pass(&activity, 0, "busy")));
        activity.begin_attempt();
        activity.end_attempt(slow);
        assert!(pass(&activity, 0, "busy"), "later work does not put it off again");
        assert!(!pass(&activity, 0, "new"));

        let mut activity = Activity::default();
        assert!(!pass(&activity, 7, "nodes"));
        activity.synced = 7;
        assert!(pass(&activity, 8, "nodes"));
    }
}
