//! What lets a service tell one leader's requests from older ones and from a deposed leader's.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use cloudgate_proto::common::v1::{Cluster, Order};
use cloudgate_runtime::{Failure, clock::unix_nanos, lock};
use tokio::{sync::watch, time::Instant};

pub struct Sequencer {
    epoch: AtomicU64,
    /// A higher epoch that a service has named, and when the Lease was to end at that moment.
    rival: Mutex<Option<(u64, Instant)>>,
    next: AtomicU64,
    /// `None` without an election.
    lease_ends: Option<watch::Receiver<Instant>>,
    /// By how many nanoseconds some service's clock has been seen to be ahead of this process's.
    clock_skew: AtomicU64,
}

impl Sequencer {
    /// Starts from the time, since without an election two runs can share an epoch.
    pub fn new(epoch: u64, lease_ends: Option<watch::Receiver<Instant>>) -> Self {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self {
            epoch: AtomicU64::new(epoch),
            rival: Mutex::new(None),
            next: AtomicU64::new(now.as_micros() as u64),
            lease_ends,
            clock_skew: AtomicU64::new(0),
        }
    }

    /// A higher epoch is a successor's, unless the Lease has been renewed since. It is then from before an etcd
    /// restore, or some other caller's, and would lock this leader out for good.
    pub fn epoch(&self) -> u64 {
        let is_renewed = |(_, earlier_end): &mut (u64, Instant)| {
            self.lease_ends.as_ref().is_some_and(|end| *end.borrow() > *earlier_end)
        };
        if let Some((rival, _)) = lock(&self.rival).take_if(is_renewed) {
            self.outrank(rival);
        }
        self.epoch.load(Ordering::Relaxed)
    }

    fn outrank(&self, rival: u64) {
        let epoch = rival.saturating_add(1);
        if self.epoch.fetch_max(epoch, Ordering::Relaxed) < epoch {
            tracing::warn!(
                "a service has seen the epoch {rival}, as after an etcd restore, so this leader takes {epoch}"
            );
        }
    }

    /// For the first call to a service. Without an election, the process that has started last is the leader.
    pub fn note_refused_start(&self, failure: &Failure) {
        match failure.detail().epoch {
            rival @ 1.. if self.lease_ends.is_none() => self.outrank(rival),
            _ => self.note_failure(failure),
        }
    }

    pub fn next(&self) -> Order {
        Order { epoch: self.epoch(), sequence: self.next.fetch_add(1, Ordering::Relaxed) }
    }

    /// For a write that is about to be sent. It must not be carried out once somebody else may lead.
    pub fn with_expiry(&self, cluster: Cluster) -> Cluster {
        let Some(lease_ends) = &self.lease_ends else { return cluster };
        let skew = self.clock_skew.load(Ordering::Relaxed);
        Cluster { leader_until: unix_nanos(*lease_ends.borrow()).saturating_add(skew), ..cluster }
    }

    /// A service that has seen a higher epoch, or whose clock is far ahead, would otherwise refuse every write.
    pub fn note_failure(&self, failure: &Failure) {
        let rival = failure.detail().epoch;
        if let Some(lease_ends) = self.lease_ends.as_ref().filter(|_| rival > self.epoch()) {
            let mut known = lock(&self.rival);
            if known.is_none_or(|(known, _)| known < rival) {
                *known = Some((rival, *lease_ends.borrow()));
            }
        }
        let ahead = failure.detail().clock.saturating_sub(unix_nanos(Instant::now()));
        if self.clock_skew.fetch_max(ahead, Ordering::Relaxed) < ahead {
            let ahead = Duration::from_nanos(ahead);
            tracing::warn!("a service's clock is {ahead:.1?} ahead, so writes now expire that much later");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_leader_that_has_renewed_its_lease_since_outranks_a_higher_epoch() {
        let (renewal, lease_ends) = watch::channel(Instant::now());
        let sequencer = Sequencer::new(5, Some(lease_ends));
        let refusal = Failure::cancelled().with_epoch(90);
        sequencer.note_refused_start(&refusal);
        assert_eq!(sequencer.next().epoch, 5);
        renewal.send_replace(Instant::now() + Duration::from_secs(2));
        assert_eq!(sequencer.next().epoch, 91);

        // Two processes without an election would take turns for ever.
        let unelected = Sequencer::new(5, None);
        unelected.note_failure(&refusal);
        assert_eq!(unelected.epoch(), 5);
        unelected.note_refused_start(&refusal);
        assert_eq!(unelected.epoch(), 91);
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_expires_with_the_lease_as_the_fastest_clock_sees_it() {
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        let (renewal, lease_ends) = watch::channel(after(15));
        let sequencer = Sequencer::new(1, Some(lease_ends));
        let expiry = || sequencer.with_expiry(Cluster::default()).leader_until;
        renewal.send_replace(after(17));
        assert_eq!(expiry(), unix_nanos(after(17)));

        // A refusal that was merely slow teaches nothing.
        let refusal = |clock| Failure::cancelled().with_clock(unix_nanos(clock));
        sequencer.note_failure(&refusal(Instant::now() - Duration::from_secs(1)));
        assert_eq!(expiry(), unix_nanos(after(17)));
        sequencer.note_failure(&refusal(after(60)));
        assert_eq!(expiry(), unix_nanos(after(77)));
    }
}
