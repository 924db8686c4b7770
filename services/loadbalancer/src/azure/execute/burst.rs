//! Waiting for the rest of a burst, since a short wait beats another write of a minute.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Counted, Gauge};

/// Enough for a few hundred Services to arrive and get their public IPs. Under steady churn each write waits this long.
const MAX_WAIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(15);

/// The requests that are about to queue a write: they are reading the cloud, or making a public IP.
#[derive(Clone, Default)]
pub struct Burst(Gauge);

impl Burst {
    pub(super) fn join(&self) -> Counted {
        self.0.enter()
    }

    /// Returns at once for a lone request.
    pub async fn wait_for_the_rest(&self) {
        let all_are_queued = async {
            while self.0.get() > 0 {
                sleep(POLL).await;
            }
        };
        let _ = timeout(MAX_WAIT, all_are_queued).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    async fn waited(burst: &Burst) -> Duration {
        let began = Instant::now();
        burst.wait_for_the_rest().await;
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_waits_only_while_others_are_coming_and_not_for_ever() {
        let burst = Burst::default();
        assert_eq!(waited(&burst).await, Duration::ZERO);

        let coming = burst.join();
        assert_eq!(waited(&burst).await, MAX_WAIT);

        let arrives = async {
            sleep(POLL * 5 / 2).await;
            drop(coming);
        };
        assert_eq!(tokio::join!(waited(&burst), arrives).0, POLL * 3);
    }
}
