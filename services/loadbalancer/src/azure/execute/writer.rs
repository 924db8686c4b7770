//! Making one conditional write to a shared resource land: observe, draft, write, and again on a conflict.

use std::sync::Arc;

use cloudgate_azure::{
    Arm, ArmError, Precondition, ResourceId,
    network::{PublicAddress, State},
};
use cloudgate_common::{retry_budget::RetryBudget, settle::Unsettled, withdraw::on_behalf_of};
use cloudgate_runtime::{CancellationToken, Failure};
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::Instant,
};

use super::{Gauge, Observer, batches::REWRITES, burst::Burst, has_spoiled, interfaces::Interfaces};
use crate::azure::{
    names::DNS_TAG,
    plan::{World, Write, labels},
};

/// What to do about the world as it is.
pub enum Attempt {
    /// An operation that is not ours is running on this resource.
    Wait(ResourceId),
    /// With the requests that it is made for.
    Write(Write, Vec<CancellationToken>),
    Nothing,
}

/// Clones take turns, since they write to the same resource.
#[derive(Clone)]
pub struct Writer {
    arm: Arm,
    observer: Arc<Observer>,
    /// Anything that was read before this moment is known to be out of date.
    changed_at: Arc<Mutex<Instant>>,
    pub requests: Gauge,
    pub burst: Burst,
    /// Set when pools hold interfaces.
    pub interfaces: Option<Arc<Interfaces>>,
}

impl Writer {
    pub fn new(
        arm: Arm,
        observer: Arc<Observer>,
        requests: Gauge,
        burst: Burst,
        interfaces: Option<Arc<Interfaces>>,
    ) -> Self {
        Self { arm, observer, changed_at: Arc::new(Mutex::new(Instant::now())), requests, burst, interfaces }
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
    ) -> Result<(), Unsettled> {
        let mut budget = RetryBudget::default();
        let mut is_thorough = false;
        loop {
            let world = self.observer.since(*self.changed_at).await?;
            let (write, callers) = match draft(&world)? {
                Attempt::Nothing => return Ok(()),
                Attempt::Wait(id) => {
                    self.note_change();
                    budget.wait_for(&id).await?;
                    continue;
                }
                Attempt::Write(write, callers) => (write, callers),
            };
            drop(world);
            let vacated = match (&write, &self.interfaces) {
                (Write::Delete { id, etag }, Some(interfaces)) => {
                    Some(interfaces.vacate(id, etag, is_thorough).await?)
                }
                _ => None,
            };
            let written = on_behalf_of(callers, self.write_once(write)).await;
            let may_vacate_more = vacated.map(drop).is_some() && !is_thorough;
            let Err(error) = written else { return Ok(()) };
            if may_vacate_more && error.to_string().contains("InUse") {
                is_thorough = true;
                continue;
            }
            self.revive_named_addresses(&error).await;
            budget.outlast(error).await?;
            self.note_change();
        }
    }

    pub fn note_change(&mut self) {
        *self.changed_at = Instant::now();
    }

    /// Also for a write to another resource that changes this one too.
    pub async fn write_once(&mut self, write: Write) -> Result<(), ArmError> {
        let etag = if let Write::Put { etag, .. } = &write { etag.clone() } else { None };
        let written = self.write(write).await;
        if let (Ok(()), Some(etag)) = (&written, etag) {
            self.observer.replaced.note(etag);
        }
        self.note_change();
        written
    }

    async fn write(&self, write: Write) -> Result<(), ArmError> {
        let operation = match write {
            Write::Put { id, etag, json } => {
                tracing::info!(resource = id.name(), bytes = json.len(), "writing");
                let started = self.arm.put(&id, json, etag.as_deref().into()).await;
                self.observer.listings.note_write(&id);
                started?
            }
            Write::Delete { id, etag } => {
                tracing::info!(resource = id.name(), "deleting");
                self.arm.delete(&id, Precondition::Unchanged { etag: &etag }).await?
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
            if let Err(error) = self.revive(&id).await {
                tracing::warn!(error = %Failure::from(error), "cannot repair a failed public IP");
            }
        }
    }

    /// A write of a DNS label that failed has left the label in the address, where it fails each later write.
    async fn revive(&self, id: &ResourceId) -> Result<(), Unsettled> {
        let mut failures = 0;
        while let Some(mut address) = self.arm.get::<PublicAddress>(id).await? {
            if address.state() != State::Failed {
                break;
            }
            let has_our_label = !address.dns_label().is_empty() && address.tags.get(DNS_TAG[0]).is_some();
            if failures == REWRITES {
                address = labels::relabelled(&address, "")?;
            }
            match self.write(Write::put(&address)).await {
                Err(error) if has_spoiled(&error) && has_our_label && failures < REWRITES => failures += 1,
                written => return Ok(written?),
            }
        }
        Ok(())
    }
}
