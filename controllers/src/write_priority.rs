//! Letting writes that somebody waits for go ahead of those that only tell, since in a burst the API server
//! is what holds everything up.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

/// A rush is over once there has been no urgent write for this long.
const LULL: Duration = Duration::from_millis(50);
/// How long other writes give way at most.
pub const MAX_WAIT: Duration = Duration::from_secs(5);

/// The urgent writes under way, and when the last one ended.
#[derive(Clone, Default)]
pub struct WritePriority(Arc<watch::Sender<(usize, Option<Instant>)>>);

pub struct Urgent<'a>(&'a WritePriority);

impl WritePriority {
    pub fn join(&self) -> Urgent<'_> {
        self.0.send_modify(|(writes, _)| *writes += 1);
        Urgent(self)
    }

    pub async fn give_way(&self, until: Instant) {
        let mut changes = self.0.subscribe();
        let lull = async {
            while let Ok((_, Some(ended))) = changes.wait_for(|(writes, _)| *writes == 0).await.map(|it| *it)
            {
                if timeout_at(ended + LULL, changes.changed()).await.is_err() {
                    return;
                }
            }
        };
        let _ = timeout_at(until, lull).await;
    }
}

impl Drop for Urgent<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|(writes, ended)| (*writes, *ended) = (*writes - 1, Some(Instant::now())));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn others_wait_for_a_lull_but_not_for_ever() {
        for (writes, expected) in [(0, Duration::ZERO), (3, LULL * 5 / 2 + LULL), (1000, MAX_WAIT)] {
            let write_priority = WritePriority::default();
            let began = Instant::now();
            let rushing = async {
                for _ in 0..writes {
                    let urgent = write_priority.join();
                    sleep(LULL / 2).await;
                    drop(urgent);
                    sleep(LULL / 2).await;
                }
            };
            let waiting = async {
                write_priority.give_way(began + MAX_WAIT).await;
                began.elapsed()
            };
            assert_eq!(tokio::join!(biased; rushing, waiting).1, expected);
        }
    }
}
