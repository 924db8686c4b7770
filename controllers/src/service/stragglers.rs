//! A Service's calls that were left before their answer. The next call would stop one only if it reached the same
//! replica. On another, the two would undo each other's work.

use std::time::Duration;

use cloudgate_proto::loadbalancer::v1::{FenceRequest, Service};
use cloudgate_runtime::{Failure, lock};
use tokio::time::{Instant, sleep_until};
use tonic::Code;

use super::{
    Context,
    dispatch::{Replies, Reply},
};

/// A replica that is out of reach cancels its calls up to 10 s after the gateway has given up on it. It still
/// sends a write that it has just begun, but none that was held up.
const LAST_WRITE: Duration = Duration::from_secs(30);

/// How long the cloud's lists may lack a write that nobody has read back.
///
/// It is a margin for any cloud. Azure's service has its own for lists that still show a deleted rule, and neither
/// relies on the other.
const READ_LAG: Duration = Duration::from_secs(5);

/// So that a peer which is edited all the time holds up no other Service for good.
const MAX_FRESH_STARTS: u8 = 10;

#[derive(Default)]
pub struct Stragglers {
    may_run: bool,
    /// An `Ensure` that was left for a newer one, and whose end is yet to be seen.
    overtaken: Option<Replies>,
    /// Until then, a deletion may overlook what an `Ensure` has made.
    in_doubt_until: Option<Instant>,
    fresh_starts: u8,
}

impl Stragglers {
    /// For just before a call. Stops any earlier one, on every replica that can be reached.
    pub async fn make_way(&mut self, context: &Context, uid: &str) -> Result<(), Failure> {
        if self.may_run {
            let order = context.sequencer.next();
            let request =
                FenceRequest { epoch: order.epoch, service_uid: uid.into(), sequence: order.sequence };
            match context.balancers.clone().fence(request).await {
                // A sick standby must not hold up the Service. It is treated like one that is out of reach.
                Err(status) if status.code() == Code::Unavailable => self.note_broken(),
                fenced => drop(fenced?),
            }
        }
        while let Some(replies) = &mut self.overtaken {
            match replies.recv().await {
                Some(Reply::Delayed(_)) => continue,
                Some(Reply::Ended(_, failure)) => self.note_end(failure.as_ref()),
                Some(Reply::Broken(_)) | None => self.note_broken(),
            }
            self.overtaken = None;
        }
        self.may_run = true;
        self.in_doubt_until.take_if(|until| *until <= Instant::now());
        Ok(())
    }

    /// Resolves once a peer is no longer as the call was told, which might then take away what that one needs.
    pub async fn misinformed(&mut self, context: &Context, peers: &[Service]) {
        if peers.is_empty() || self.fresh_starts == MAX_FRESH_STARTS {
            return std::future::pending().await;
        }
        let mut edits = lock(&context.store).edits.subscribe();
        while !lock(&context.store).has_edited(peers) && edits.changed().await.is_ok() {}
        self.fresh_starts += 1;
    }

    pub fn note_answer(&mut self) {
        (self.may_run, self.fresh_starts) = (false, 0);
    }

    pub fn note_overtaken(&mut self, replies: Replies) {
        self.overtaken = Some(replies);
    }

    /// For an `Ensure` that ended without the service's answer.
    pub fn note_broken(&mut self) {
        self.in_doubt_until = Some(Instant::now() + LAST_WRITE);
    }

    /// An `Ensure` that stopped short may not have read its last write back. Bad input stops it before the first.
    pub fn note_end(&mut self, failure: Option<&Failure>) {
        if failure.is_some_and(|failure| failure.code() != Code::InvalidArgument) {
            self.in_doubt_until = self.in_doubt_until.max(Some(Instant::now() + READ_LAG));
        }
    }

    /// For just before a deletion. It removes the address, after which nothing shows whose a late rule is.
    /// A Service that lives on is mended by the check for drift.
    pub async fn wait_out(&self) {
        if let Some(until) = self.in_doubt_until {
            sleep_until(until).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_deletion_waits_only_after_an_ensure_that_may_have_written_unseen() {
        let mut stragglers = Stragglers::default();
        let start = Instant::now();
        stragglers.note_end(None);
        stragglers.note_end(Some(&Failure::invalid("ports", "must be set")));
        stragglers.wait_out().await;
        assert_eq!(start.elapsed(), Duration::ZERO);
        stragglers.note_end(Some(&Failure::cancelled()));
        stragglers.wait_out().await;
        assert_eq!(start.elapsed(), READ_LAG);
        stragglers.note_broken();
        stragglers.note_end(Some(&Failure::cancelled()));
        stragglers.wait_out().await;
        assert_eq!(start.elapsed(), READ_LAG + LAST_WRITE);
    }
}
