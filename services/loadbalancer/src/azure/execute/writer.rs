//! Making one conditional write to a shared resource land: observe, draft, write, and again on a conflict.

use std::{sync::Arc, time::Duration};

use cloudgate_azure::{
    Arm, ArmError, ResourceId,
    network::{PublicAddress, State},
};
use cloudgate_runtime::Failure;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::{Instant, sleep},
};
use tonic::Code;

use super::{Gauge, Observer, failure, interfaces::Interfaces, pause_after_conflicts};
use crate::azure::plan::{World, Write};

/// How long to wait for somebody else's operation to end.
pub const PATIENCE: Duration = Duration::from_secs(15 * 60);
pub const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub fn still_changing(id: &ResourceId) -> Failure {
    let message =
        format!("another operation on {} has not ended after {} minutes", id.name(), PATIENCE.as_secs() / 60);
    Failure::new(Code::DeadlineExceeded, "CloudTimedOut", message)
}

/// What to do about the world as it is.
pub enum Attempt {
    /// An operation that is not ours is running on this resource.
    Wait(ResourceId),
    Write(Write),
    Nothing,
}

pub enum WriteError {
    Arm(ArmError),
    Other(Failure),
}

/// Clones take turns, since they write to the same resource.
#[derive(Clone)]
pub struct Writer {
    arm: Arm,
    observer: Arc<Observer>,
    /// Anything that was read before this moment is known to be out of date.
    changed_at: Arc<Mutex<Instant>>,
    pub requests: Gauge,
    /// Set when pools hold interfaces.
    pub interfaces: Option<Arc<Interfaces>>,
}

impl Writer {
    pub fn new(
        arm: Arm,
        observer: Arc<Observer>,
        requests: Gauge,
        interfaces: Option<Arc<Interfaces>>,
    ) -> Self {
        Self { arm, observer, changed_at: Arc::new(Mutex::new(Instant::now())), requests, interfaces }
    }

    pub async fn turn(&self) -> Turn {
        Turn {
            arm: self.arm.clone(),
            observer: self.observer.clone(),
            interfaces: self.interfaces.clone(),
            changed_at: self.changed_at.clone().lock_owned().await,
        }
    }
}

/// The sole right, within this process, to write to a resource.
pub struct Turn {
    arm: Arm,
    observer: Arc<Observer>,
    interfaces: Option<Arc<Interfaces>>,
    changed_at: OwnedMutexGuard<Instant>,
}

impl Turn {
    pub async fn settle(
        &mut self,
        mut draft: impl FnMut(&World) -> Result<Attempt, Failure>,
    ) -> Result<(), WriteError> {
        let (give_up, mut conflicts) = (Instant::now() + PATIENCE, 0);
        loop {
            let attempt = self.observer.since(*self.changed_at).await.and_then(|world| draft(&world));
            let write = match attempt.map_err(WriteError::Other)? {
                Attempt::Nothing => return Ok(()),
                Attempt::Wait(id) if Instant::now() > give_up => {
                    return Err(WriteError::Other(still_changing(&id)));
                }
                Attempt::Wait(_) => {
                    *self.changed_at = Instant::now();
                    sleep(LOOK_AGAIN).await;
                    continue;
                }
                Attempt::Write(write) => write,
            };
            let vacated = match (&write, &self.interfaces) {
                (Write::Delete { id, .. }, Some(interfaces)) => {
                    Some(interfaces.vacate(id).await.map_err(WriteError::Other)?)
                }
                _ => None,
            };
            let written = self.write(write).await;
            drop(vacated);
            *self.changed_at = Instant::now();
            let Err(error) = written else { return Ok(()) };
            conflicts += 1;
            let Some(pause) = pause_after_conflicts(conflicts, &error) else {
                return Err(WriteError::Arm(error));
            };
            tracing::info!(%error, "reading again after a conflict");
            self.revive_named_addresses(&error).await;
            sleep(pause).await;
            *self.changed_at = Instant::now();
        }
    }

    /// For a write to another resource that changes this one too.
    pub async fn write_once(&mut self, write: Write) -> Result<(), ArmError> {
        let written = self.write(write).await;
        *self.changed_at = Instant::now();
        written
    }

    async fn write(&self, write: Write) -> Result<(), ArmError> {
        let operation = match write {
            Write::Put { id, etag, json } => {
                tracing::info!(resource = id.name(), bytes = json.len(), "writing");
                self.arm.put(&id, json, etag.as_deref().into()).await?
            }
            Write::Delete { id, etag } => {
                tracing::info!(resource = id.name(), "deleting");
                self.arm.delete(&id, &etag).await?
            }
        };
        operation.wait().await
    }

    /// One `Failed` address blocks every write to its load balancer until it is written again, unchanged.
    async fn revive_named_addresses(&self, error: &ArmError) {
        if !error.to_string().contains("ReferencedResourceNotProvisioned") {
            return;
        }
        let is_address = |word: &&str| {
            word.to_ascii_lowercase().contains("/providers/microsoft.network/publicipaddresses/")
        };
        for word in error.message.split_whitespace().filter(is_address).take(4) {
            let id = ResourceId::from(word.trim_matches(['\'', '"', '.', ',']));
            let revive = async {
                let failed = self
                    .arm
                    .get::<PublicAddress>(&id)
                    .await?
                    .filter(|address| address.state() == State::Failed);
                match failed {
                    Some(address) => self.write(Write::put(&address)).await,
                    None => Ok(()),
                }
            };
            if let Err(error) = revive.await {
                tracing::warn!(%error, "cannot repair a failed public IP");
            }
        }
    }
}

impl From<WriteError> for Failure {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Arm(error) => failure(&error),
            WriteError::Other(failure) => failure,
        }
    }
}
