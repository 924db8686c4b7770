//! How long one write waits for other people's operations, and how often it tries again after a conflict.

use std::time::Duration;

use cloudgate_azure::{ArmError, ErrorClass, ResourceId};
use cloudgate_runtime::Failure;
use tokio::time::{Instant, sleep};
use tonic::Code;

const MAX_CONFLICTS: u32 = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
const FIRST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct RetryBudget {
    give_up: Instant,
    pause: Duration,
    longest_pause: Duration,
    conflicts: u32,
}

impl Default for RetryBudget {
    fn default() -> Self {
        Self::slowing_to(FIRST_PAUSE)
    }
}

impl RetryBudget {
    /// For a resource that may not be read every second for long.
    pub fn slowing_to(longest_pause: Duration) -> Self {
        Self { give_up: Instant::now() + LONGEST_WAIT, pause: Duration::ZERO, longest_pause, conflicts: 0 }
    }

    /// Pauses before the next look at a resource on which an operation is running.
    pub async fn wait_for(&mut self, id: &ResourceId) -> Result<(), Failure> {
        if Instant::now() > self.give_up {
            let minutes = LONGEST_WAIT.as_secs() / 60;
            let message = format!("another operation on {} has not ended after {minutes} minutes", id.name());
            return Err(Failure::new(Code::DeadlineExceeded, "CloudTimedOut", message));
        }
        self.pause = (self.pause + FIRST_PAUSE).min(self.longest_pause);
        sleep(self.pause).await;
        Ok(())
    }

    /// Pauses after a conflict. Any other error, or one conflict too many, is handed back.
    pub async fn outlast(&mut self, error: ArmError) -> Result<(), ArmError> {
        self.conflicts += 1;
        let Some(pause) = pause_after_conflicts(self.conflicts, &error) else { return Err(error) };
        tracing::info!(%error, "reading again after a conflict");
        sleep(pause).await;
        Ok(())
    }
}

/// The pause before trying again. A stale ETag needs none, but a busy resource does.
/// `conflicts` counts this one. `None` means that trying again is of no use.
fn pause_after_conflicts(conflicts: u32, error: &ArmError) -> Option<Duration> {
    let own = Duration::from_millis(250) * (2u32.pow(conflicts.clamp(1, 6)) - 2) / 2;
    (error.class == ErrorClass::Conflict && conflicts < MAX_CONFLICTS)
        .then(|| own.max(error.retry_after.unwrap_or_default()).min(Duration::from_secs(60)))
}
