//! Making a write land: look, decide, write on condition that nothing changed, and look again if it did.

use std::time::Duration;

use cloudgate_azure::{Arm, ArmError, ResourceId, Write};
use cloudgate_runtime::Failure;

use crate::{azure::failure, retry_budget::RetryBudget};

/// A machine may be read twelve times a minute in the long run.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What to do about a resource as it is.
#[derive(Debug)]
pub enum Next<T> {
    Done(T),
    /// An operation is running on this resource.
    Wait(ResourceId),
    /// The write, and the result once it has succeeded.
    Write(Write, T),
}

/// Keeps ARM's error whole, for callers that act on its code.
#[derive(Debug)]
pub enum Unsettled {
    Arm(ArmError),
    Other(Failure),
}

/// `look` reads the cloud afresh each time.
pub async fn settle<T, F>(arm: &Arm, mut look: impl FnMut() -> F) -> Result<T, Unsettled>
where
    F: Future<Output = Result<Next<T>, Unsettled>>,
{
    let mut retry_budget = RetryBudget::slowing_to(LONGEST_PAUSE);
    loop {
        let error = match look().await {
            Ok(Next::Done(result)) => return Ok(result),
            Ok(Next::Wait(id)) => {
                retry_budget.wait_for(&id).await?;
                continue;
            }
            Ok(Next::Write(write, result)) => {
                tracing::info!(resource = write.id.name(), verb = ?write.verb, "writing");
                match async { arm.start(&write).await?.wait().await }.await {
                    Ok(()) => return Ok(result),
                    Err(error) => error,
                }
            }
            Err(Unsettled::Arm(error)) => error,
            Err(other) => return Err(other),
        };
        retry_budget.outlast(error).await?;
    }
}

impl From<ArmError> for Unsettled {
    fn from(error: ArmError) -> Self {
        Self::Arm(error)
    }
}

impl From<Failure> for Unsettled {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

impl From<Unsettled> for Failure {
    fn from(error: Unsettled) -> Self {
        match error {
            Unsettled::Arm(error) => failure(&error),
            Unsettled::Other(failure) => failure,
        }
    }
}
