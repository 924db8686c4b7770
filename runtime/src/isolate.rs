//! Makes one bad job fail alone: splitting a refused batch, and keeping the culprit out of later ones.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{Failure, backoff};

/// A culprit that has not come back for this long is gone.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// The parts of a batch that are still to be written, next first.
pub struct Bisection<T>(Vec<Vec<T>>);

impl<T> Bisection<T> {
    /// Each of `suspects` is tried alone after the rest, so that it cannot spoil their write again.
    pub fn new(trusted: Vec<T>, suspects: Vec<T>) -> Self {
        Self(suspects.into_iter().rev().map(|suspect| vec![suspect]).chain([trusted]).collect())
    }

    pub fn next_part(&mut self) -> Option<Vec<T>> {
        std::iter::from_fn(|| self.0.pop()).find(|part| !part.is_empty())
    }

    /// Splits a part that the cloud refused, or returns its only member as the culprit.
    /// When the refusal names some members, they are split off, which takes two writes in place of 2 log n.
    pub fn refused(&mut self, mut part: Vec<T>, named: impl Fn(&T) -> bool) -> Option<T> {
        if part.len() <= 1 {
            return part.pop();
        }
        let (mut later, mut first): (Vec<T>, Vec<T>) = part.into_iter().partition(named);
        if first.is_empty() || later.is_empty() {
            first.append(&mut later);
            later = first.split_off(first.len() / 2);
        }
        self.0.extend([later, first]);
        None
    }
}

/// How a job stands with the quarantine.
#[derive(Debug, PartialEq)]
pub enum Standing {
    Trusted,
    /// Its back-off has ended.
    Suspect,
    /// It would be refused again, as before.
    Held(Failure),
}

struct Record<J> {
    job: J,
    failure: Failure,
    failures: u32,
    until: Instant,
}

/// Remembers culprits until their job changes or their back-off ends.
pub struct Quarantine<J>(HashMap<String, Record<J>>);

impl<J> Default for Quarantine<J> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<J: PartialEq> Quarantine<J> {
    pub fn standing(&self, key: &str, job: &J) -> Standing {
        match self.0.get(key).filter(|record| record.job == *job) {
            None => Standing::Trusted,
            Some(record) if record.until <= Instant::now() => Standing::Suspect,
            Some(record) => Standing::Held(record.failure.clone().retry_after(record.until - Instant::now())),
        }
    }

    /// Records a culprit, and returns its failure with the time to wait.
    pub fn hold(&mut self, key: &str, job: J, failure: Failure) -> Failure {
        self.0.retain(|_, record| record.until.elapsed() < FORGET_AFTER);
        let earlier = self.0.get(key).filter(|record| record.job == job).map_or(0, |record| record.failures);
        let failures = earlier.saturating_add(1);
        let wait = backoff::after(failures);
        self.0.insert(
            key.into(),
            Record { job, failure: failure.clone(), failures, until: Instant::now() + wait },
        );
        failure.retry_after(wait)
    }

    pub fn release(&mut self, key: &str) {
        self.0.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bisect(bad: &[u32], names_culprit: bool) -> (Vec<u32>, Vec<u32>, usize) {
        let mut parts = Bisection::new((0..64).collect(), Vec::new());
        let mut written = Vec::new();
        let mut culprits = Vec::new();
        let mut writes = 0;
        while let Some(part) = parts.next_part() {
            writes += 1;
            match part.iter().copied().find(|job| bad.contains(job)) {
                None => written.extend(part),
                Some(first) => culprits.extend(parts.refused(part, |job| names_culprit && *job == first)),
            }
        }
        written.sort_unstable();
        culprits.sort_unstable();
        (written, culprits, writes)
    }

    #[test]
    fn finds_exactly_the_culprits() {
        for names_culprit in [false, true] {
            let (written, culprits, _) = bisect(&[3, 40, 41], names_culprit);
            assert_eq!(culprits, [3, 40, 41]);
            assert_eq!(written, (0..64).filter(|job| !culprits.contains(job)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_named_culprit_costs_two_more_writes() {
        assert_eq!((bisect(&[17], true).2, bisect(&[17], false).2), (3, 13));
    }

    #[tokio::test(start_paused = true)]
    async fn a_culprit_is_held_until_it_changes_or_its_back_off_ends() {
        let mut quarantine = Quarantine::default();
        let failure = Failure::precondition("Refused", "no");
        let held = quarantine.hold("a", 1, failure.clone());
        assert_eq!(quarantine.standing("a", &1), Standing::Held(held));
        assert_eq!(quarantine.standing("a", &2), Standing::Trusted);
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert_eq!(quarantine.standing("a", &1), Standing::Suspect);
        assert_eq!(quarantine.hold("a", 1, failure).wait(), Duration::from_secs(10));
    }
}
