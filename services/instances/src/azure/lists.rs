//! List calls that callers share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use cloudgate_azure::{Arm, ResourceId, network::FromArm};
use cloudgate_common::azure::failure;
use cloudgate_runtime::{Failure, lock};

pub use crate::listing::Freshness;
use crate::listing::SharedList;

type Slot<T> = Arc<SharedList<T>>;

pub struct Lists<T> {
    arm: Arm,
    query: &'static [(&'static str, &'static str)],
    slots: Mutex<BTreeMap<ResourceId, Slot<T>>>,
}

impl<T: FromArm> Lists<T> {
    pub fn new(arm: &Arm, query: &'static [(&'static str, &'static str)]) -> Self {
        Self { arm: arm.clone(), query, slots: Mutex::default() }
    }

    fn slot(&self, collection: &ResourceId) -> Slot<T> {
        let mut slots = lock(&self.slots);
        if !slots.contains_key(collection) {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || !slot.is_spent());
        }
        slots.entry(collection.clone()).or_default().clone()
    }

    pub async fn get(&self, collection: &ResourceId, freshness: Freshness) -> Result<Arc<[T]>, Failure> {
        // Thousands of look-ups wait here and few read, so the room for a read is taken only when one begins.
        let read = async {
            Box::pin(self.arm.list_with(collection, self.query)).await.map_err(|error| failure(&error))
        };
        self.slot(collection).get(freshness, read).await
    }
}
