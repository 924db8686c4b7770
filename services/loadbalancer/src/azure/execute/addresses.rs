//! Writing and deleting public addresses. Each is a resource of its own, so they need no queue.

use cloudgate_azure::{
    ArmError, Glimpse,
    network::{PublicAddress, State},
};

use super::Executor;
use crate::azure::plan::Needs;

/// With more operations than this running, one shared list is cheaper than a poll for each.
const FEW_OPERATIONS: usize = 4;

impl Executor {
    pub(super) async fn write_address(&self, address: &PublicAddress, delete: bool) -> Result<(), ArmError> {
        let (id, etag) = (&address.id, address.etag.as_deref());
        tracing::info!(resource = id.name(), "{}", if delete { "deleting" } else { "writing" });
        let _running = self.address_operations.enter();
        let operation = match etag {
            Some(etag) if delete => self.arm.delete(id, etag).await?,
            etag => self.arm.put(id, address.json().into(), etag.into()).await?,
        };
        let collection = self.layout.settings.addresses(id.group());
        let needs = Needs { addresses: [collection.clone()].into(), ..Needs::default() };
        let glimpse = || async {
            if self.address_operations.get() <= FEW_OPERATIONS {
                return Glimpse::Unclear;
            }
            let world = self
                .observer
                .fresh(&needs)
                .await
                .ok()
                .filter(|world| world.addresses_in(&collection).is_ok());
            match world.as_ref().map(|world| world.address(id)) {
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
