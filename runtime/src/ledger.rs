//! The newest intent wins: orders the writes for each key, and fences off deposed leaders.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_proto::common::v1::Order;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tonic::Code;
use tracing::Instrument;

use crate::{CancellationToken, Failure, lock};

/// How long a finished request is remembered. It is the tombstone that stops a late, older one.
const MEMORY: Duration = Duration::from_secs(3600);

struct Entry {
    order: Order,
    cancel: CancellationToken,
    turn: Arc<tokio::sync::Mutex<()>>,
    admitted: Instant,
}

#[derive(Default)]
struct State {
    epoch: u64,
    /// Sorted, so that a fence wakes tasks in the same order each time.
    entries: BTreeMap<String, Entry>,
    sweep_at_len: usize,
}

#[derive(Default)]
pub struct Ledger {
    state: Mutex<State>,
    tasks: TaskTracker,
}

impl Ledger {
    /// Raises the epoch, cancelling the work of lower ones.
    pub fn fence(&self, epoch: u64) -> Result<(), Failure> {
        lock(&self.state).fence(epoch)
    }

    /// Runs `work` once earlier work for `key` has ended, and asks that work to stop.
    ///
    /// The work has a task of its own. When the caller leaves, its token is cancelled and it stops at a
    /// point of its own choosing, so the next request for the key never overlaps a write for this one.
    pub async fn run<T, F>(
        &self,
        key: &str,
        order: Order,
        work: impl FnOnce(CancellationToken) -> F + Send + 'static,
    ) -> Result<T, Failure>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send,
    {
        let (cancel, turn) = lock(&self.state).admit(key, order)?;
        let _cancel_when_caller_leaves = cancel.clone().drop_guard();
        let task = async move {
            let _turn = turn.lock_owned().await;
            if cancel.is_cancelled() { Err(Failure::cancelled()) } else { Ok(work(cancel).await) }
        };
        let ended = self.tasks.spawn(task.in_current_span()).await;
        ended.unwrap_or_else(|error| Err(Failure::new(Code::Internal, "Internal", error.to_string())))
    }

    /// Stops all work, and waits for the writes that have started.
    pub async fn drain(&self) {
        lock(&self.state).entries.values().for_each(|entry| entry.cancel.cancel());
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl State {
    fn fence(&mut self, epoch: u64) -> Result<(), Failure> {
        if epoch < self.epoch {
            let message = format!("epoch {epoch} has been replaced by {}", self.epoch);
            return Err(Failure::precondition("StaleLeader", message).with_epoch(self.epoch));
        }
        if epoch > self.epoch {
            self.epoch = epoch;
            self.entries
                .values()
                .filter(|entry| entry.order.epoch != 0)
                .for_each(|entry| entry.cancel.cancel());
        }
        Ok(())
    }

    fn admit(
        &mut self,
        key: &str,
        order: Order,
    ) -> Result<(CancellationToken, Arc<tokio::sync::Mutex<()>>), Failure> {
        if order.epoch != 0 {
            self.fence(order.epoch)?;
        }
        if self.entries.len() >= self.sweep_at_len {
            self.entries
                .retain(|_, entry| Arc::strong_count(&entry.turn) > 1 || entry.admitted.elapsed() < MEMORY);
            self.sweep_at_len = self.entries.len() * 2;
        }
        let entry = self.entries.entry(key.into()).or_insert_with(|| Entry {
            order,
            cancel: CancellationToken::new(),
            turn: Arc::default(),
            admitted: Instant::now(),
        });
        if order.precedes(entry.order) {
            return Err(Failure::cancelled());
        }
        if order.epoch != 0 {
            entry.order = order;
        }
        std::mem::take(&mut entry.cancel).cancel();
        entry.admitted = Instant::now();
        Ok((entry.cancel.clone(), entry.turn.clone()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn order(epoch: u64, sequence: u64) -> Order {
        Order { epoch, sequence }
    }

    #[tokio::test]
    async fn a_late_older_request_is_refused_and_a_call_by_hand_is_not() {
        let ledger = Ledger::default();
        assert_eq!(ledger.run("a", order(1, 5), async |_| ()).await, Ok(()));
        assert_eq!(ledger.run("a", Order::default(), async |_| ()).await, Ok(()));
        assert_eq!(ledger.run("a", order(1, 4), async |_| ()).await, Err(Failure::cancelled()));
        assert_eq!(ledger.run("b", order(1, 4), async |_| ()).await, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_epoch_cancels_and_refuses_the_old_one() {
        let ledger = Ledger::default();
        let fence = async {
            sleep(SECOND).await;
            ledger.fence(2)
        };
        let running = ledger.run("a", order(1, 1), async |cancel| cancel.cancelled().await);
        assert_eq!(timeout(SECOND * 2, async { tokio::join!(running, fence) }).await, Ok((Ok(()), Ok(()))));
        let refusal = ledger.run("b", order(1, 2), async |_| ()).await.unwrap_err();
        assert_eq!(refusal.detail().reason, "StaleLeader");
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_request_waits_for_a_write_whose_caller_left() {
        let ledger = Ledger::default();
        let start = Instant::now();
        assert!(timeout(SECOND, ledger.run("a", order(1, 1), |_| sleep(SECOND * 5))).await.is_err());
        assert_eq!(ledger.run("a", order(1, 2), async move |_| start.elapsed()).await, Ok(SECOND * 5));
    }
}
