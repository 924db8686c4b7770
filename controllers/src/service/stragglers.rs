//! A Service's earlier `Ensure`s that may still be writing. A newer call stops one only if it reaches the same
//! replica, so its success is not final while another replica may yet undo it.

use std::time::Duration;

use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep_until},
};

use super::dispatch::Reply;

/// A call that breaks is cancelled, but a write that it has begun is still sent, and sent again after an error.
const LAST_WRITE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Stragglers {
    running: Vec<UnboundedReceiver<Reply>>,
    broken_at: Option<Instant>,
}

impl Stragglers {
    pub fn add(&mut self, replies: UnboundedReceiver<Reply>) {
        self.running.push(replies);
    }

    pub fn note_broken(&mut self) {
        self.broken_at = Some(Instant::now());
    }

    /// For just before a call, which will see all that the ended ones did.
    pub fn forget_ended(&mut self) {
        self.broken_at.take_if(|at| at.elapsed() >= LAST_WRITE);
        for mut replies in std::mem::take(&mut self.running) {
            let has_ended = replies.is_closed();
            while let Some(reply) = has_ended.then(|| replies.try_recv().ok()).flatten() {
                self.hear(&reply);
            }
            self.running.extend((!has_ended).then_some(replies));
        }
    }

    fn hear(&mut self, reply: &Reply) {
        if matches!(reply, Reply::Broken(_)) {
            self.note_broken();
        }
    }

    /// Whether the call that has just succeeded must be made again. If so, waits until that is of use.
    ///
    /// Only a deletion waits for a broken call, since a check for drift mends a Service that lives on.
    pub async fn outwait(&mut self, is_deletion: bool) -> bool {
        let was_overlapped = !self.running.is_empty();
        while let Some(replies) = self.running.last_mut() {
            match replies.recv().await {
                Some(reply) => self.hear(&reply),
                None => drop(self.running.pop()),
            }
        }
        let Some(broken_at) = self.broken_at.filter(|_| is_deletion) else { return was_overlapped };
        sleep_until(broken_at + LAST_WRITE).await;
        true
    }
}

#[cfg(test)]
mod tests {
    use cloudgate_runtime::Failure;
    use tokio::{sync::mpsc::unbounded_channel, time::sleep};

    use super::*;

    /// How long each call that is to be made again has waited, when an earlier call ends so after 5 s.
    async fn waits(end: Reply, begins_after: u64, is_deletion: bool) -> Vec<u64> {
        let ((sender, replies), mut stragglers) = (unbounded_channel(), Stragglers::default());
        stragglers.add(replies);
        tokio::spawn(async move {
            sleep(Duration::from_secs(5)).await;
            sender.send(end).is_ok()
        });
        sleep(Duration::from_secs(begins_after)).await;
        let mut waits = Vec::new();
        loop {
            let began = Instant::now();
            stragglers.forget_ended();
            if !stragglers.outwait(is_deletion).await {
                return waits;
            }
            waits.push(began.elapsed().as_secs());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_is_made_again_once_no_earlier_one_can_undo_it() {
        let (ended, broken) =
            (|| Reply::Ended(Default::default(), None), || Reply::Broken(Failure::cancelled()));
        assert_eq!(waits(ended(), 1, true).await, [4]);
        assert_eq!(waits(ended(), 6, true).await, [0; 0]);
        assert_eq!(waits(broken(), 1, true).await, [34]);
        assert_eq!(waits(broken(), 6, true).await, [30]);
        assert_eq!(waits(broken(), 1, false).await, [4]);
    }
}
