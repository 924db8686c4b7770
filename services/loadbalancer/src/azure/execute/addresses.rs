//! Writing and deleting public addresses. Each is a resource of its own, so they need no queue.

use cloudgate_azure::{
    ArmError, Glimpse, Operation, Precondition, ResourceId,
    network::{PublicAddress, State},
};
use cloudgate_common::withdraw::on_behalf_of;
use cloudgate_runtime::CancellationToken;

use super::{Executor, has_spoiled};

/// With more operations than this running, one shared list is cheaper than a poll for each.
const FEW_OPERATIONS: usize = 4;
/// The first list may have begun before the first address of a burst was created.
const LISTS_TO_WAIT_FOR: usize = 2;

impl Executor {
    /// An address that ARM leaves `Failed` blocks its whole load balancer, so an edit that fails is taken back.
    pub(super) async fn put_address(
        &self,
        address: &PublicAddress,
        cancel: &CancellationToken,
    ) -> Result<(), ArmError> {
        let mut former = None;
        let writing = async {
            if address.etag.is_some() {
                former = self.arm.get::<PublicAddress>(&address.id).await?;
            }
            self.write_address(address, false).await
        };
        let written = on_behalf_of(vec![cancel.clone()], writing).await;
        if let (Err(error), Some(former)) = (&written, former)
            && has_spoiled(error)
            && let Err(error) = self.restore_address(former).await
        {
            tracing::warn!(%error, "cannot take back a write that failed");
        }
        written
    }

    async fn restore_address(&self, mut former: PublicAddress) -> Result<(), ArmError> {
        let present = self.arm.get::<PublicAddress>(&former.id).await?;
        let Some(failed) = present.filter(|present| present.state() == State::Failed) else { return Ok(()) };
        former.etag = failed.etag;
        self.write_address(&former, false).await
    }

    fn is_burst(&self) -> bool {
        self.address_operations.get() > FEW_OPERATIONS
    }

    /// Whether a list shows well enough that there is no such address yet. In a burst, the first few are read by
    /// name and created, and the rest wait for a list that holds one of those.
    async fn is_known_to_be_absent(&self, id: &ResourceId) -> bool {
        let listings = &self.observer.listings;
        for _ in 0..LISTS_TO_WAIT_FOR {
            if listings.proves_absent(id) || !self.is_burst() {
                break;
            }
            let _ = self.observer.addresses(&id.top_collection()).await;
        }
        listings.proves_absent(id)
    }

    async fn start_put(&self, address: &PublicAddress) -> Result<Operation, ArmError> {
        let id = &address.id;
        let is_new = address.etag.is_none();
        let started = if is_new && self.is_known_to_be_absent(id).await {
            self.arm.put(id, address.json().into(), Precondition::ListedAsAbsent).await
        } else {
            self.arm.put(id, address.json().into(), address.etag.as_deref().into()).await
        };
        self.observer.listings.note_write(id);
        if is_new && started.is_ok() {
            self.observer.listings.note_creation(id);
        }
        started
    }

    pub(super) async fn write_address(&self, address: &PublicAddress, delete: bool) -> Result<(), ArmError> {
        let id = &address.id;
        tracing::info!(resource = id.name(), "{}", if delete { "deleting" } else { "writing" });
        let _running = self.address_operations.enter();
        let operation = match address.etag.as_deref() {
            // A second read of each would be throttled. ARM never deletes an address that is in use.
            Some(etag) if delete && self.is_burst() => {
                self.arm.delete(id, Precondition::ListedAsUnchanged { etag }).await?
            }
            Some(etag) if delete => self.arm.delete(id, Precondition::Unchanged { etag }).await?,
            _ => self.start_put(address).await?,
        };
        let collection = id.top_collection();
        let glimpse = || async {
            if !self.is_burst() {
                return Glimpse::Unclear;
            }
            let world = self.observer.addresses(&collection).await.ok();
            let world = world.filter(|world| world.addresses_in(&collection).is_ok());
            match world.as_ref().map(|world| world.address(id)) {
                // It was listed before, so ARM has now answered 404 for its name.
                Some(None) if delete => Glimpse::Succeeded,
                Some(Some(seen)) if seen.state() == State::Changing => Glimpse::Running,
                Some(Some(seen))
                    if !delete && seen.state() == State::Succeeded && seen.etag != address.etag =>
                {
                    Glimpse::Succeeded
                }
                _ => Glimpse::Unclear,
            }
        };
        operation.wait_with(glimpse).await
    }
}
