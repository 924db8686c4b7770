//! When a Node whose machine looks gone may be deleted. No I/O, and the time is passed in.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cloudgate_proto::instances::v1::State;
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Safeguards {
    /// The least time between the two looks that must find a machine gone.
    pub confirm_after: Duration,
    /// Deletions are held when more than this many Nodes, and more than this share of all, look gone.
    pub hold_above_count: usize,
    pub hold_above_share: f64,
    pub hold_for: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Delete(BTreeSet<String>),
    Hold { gone: usize, is_news: bool },
}

pub struct Judge {
    safeguards: Safeguards,
    /// The Nodes whose machine was gone at the last answer, and since when every look has said so.
    gone: BTreeMap<String, Option<Instant>>,
    held_since: Option<Instant>,
}

impl Judge {
    pub fn new(safeguards: Safeguards) -> Self {
        Self { safeguards, gone: BTreeMap::new(), held_since: None }
    }

    /// Takes the `looks` that were made between `began` and `now`, by UID. `Unspecified` stands for an error.
    pub fn consider(
        &mut self,
        looks: &BTreeMap<String, State>,
        not_ready: &BTreeSet<&str>,
        all_nodes: usize,
        [began, now]: [Instant; 2],
    ) -> Verdict {
        let mut confirmed = BTreeSet::new();
        for (uid, state) in looks {
            match state {
                State::Gone => {
                    let since = *self.gone.entry(uid.clone()).or_default().get_or_insert(now);
                    confirmed.extend(
                        (began.saturating_duration_since(since) >= self.safeguards.confirm_after)
                            .then(|| uid.clone()),
                    );
                }
                // It still counts towards a hold, so that errors cannot lift one.
                State::Unspecified => drop(self.gone.get_mut(uid).map(Option::take)),
                State::Present | State::ShutDown => drop(self.gone.remove(uid)),
            }
        }
        self.gone.retain(|uid, _| not_ready.contains(uid.as_str()));
        confirmed.retain(|uid| self.gone.contains_key(uid));

        let gone = self.gone.len();
        if gone <= self.safeguards.hold_above_count
            || gone as f64 / all_nodes as f64 <= self.safeguards.hold_above_share
        {
            self.held_since = None;
            return Verdict::Delete(confirmed);
        }
        let is_news = self.held_since.is_none();
        if now.saturating_duration_since(*self.held_since.get_or_insert(now)) < self.safeguards.hold_for {
            return Verdict::Hold { gone, is_news };
        }
        Verdict::Delete(confirmed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs one look every 5 s, each finding the first `count` of `all` Nodes in that state.
    /// Returns how many may be deleted after each, or -1 for a hold.
    fn deletions(all: usize, rounds: &[(usize, State)]) -> Vec<i32> {
        let seconds = Duration::from_secs;
        let start = Instant::now();
        let mut judge = Judge::new(Safeguards {
            confirm_after: seconds(5),
            hold_above_count: 3,
            hold_above_share: 1.0 / 3.0,
            hold_for: seconds(15),
        });
        let uids: Vec<String> = (0..all).map(|index| index.to_string()).collect();
        let round = |((count, state), round): (&(usize, State), u64)| {
            let looks = uids.iter().take(*count).map(|uid| (uid.clone(), *state)).collect();
            match judge.consider(
                &looks,
                &uids.iter().map(String::as_str).collect(),
                all,
                [start + seconds(5 * round); 2],
            ) {
                Verdict::Delete(uids) => uids.len() as i32,
                Verdict::Hold { .. } => -1,
            }
        };
        rounds.iter().zip(0..).map(round).collect()
    }

    #[test]
    fn a_deletion_takes_two_looks_in_a_row() {
        let gone = (1, State::Gone);
        assert_eq!(deletions(9, &[gone, gone]), [0, 1]);
        for between in [State::Unspecified, State::Present, State::ShutDown] {
            assert_eq!(deletions(9, &[gone, (1, between), gone, gone]), [0, 0, 0, 1]);
        }
    }

    #[test]
    fn more_than_three_and_more_than_a_third_are_held_for_a_while() {
        assert_eq!(deletions(3, &[(3, State::Gone); 2]), [0, 3]);
        assert_eq!(deletions(12, &[(4, State::Gone); 2]), [0, 4]);
        assert_eq!(deletions(11, &[(4, State::Gone); 4]), [-1, -1, -1, 4]);
        assert_eq!(
            deletions(11, &[(4, State::Gone), (4, State::Unspecified), (4, State::Present)]),
            [-1, -1, 0]
        );
    }
}
