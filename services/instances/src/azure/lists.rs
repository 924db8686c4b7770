//! List calls that callers share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_azure::{Arm, ResourceId, network::FromArm};
use cloudgate_common::azure::failure;
use cloudgate_runtime::{Failure, lock};
use tokio::time::{Instant, sleep_until};

/// One collection is listed at most this often, which also gathers the callers of a burst.
const PACE: Duration = Duration::from_secs(1);
const MAX_AGE: Duration = Duration::from_secs(60);

/// How new an answer must be.
#[derive(Clone, Copy)]
pub struct Freshness {
    pub asked_at: Instant,
    /// Whether a list from the last minute will do, or it must be read after `asked_at`.
    pub allows_recent: bool,
}

impl Freshness {
    pub fn strict(self) -> Self {
        Self { allows_recent: false, ..self }
    }
}

struct Listing<T> {
    began: Instant,
    ended: Instant,
    items: Result<Arc<[T]>, Failure>,
}

type Slot<T> = Arc<tokio::sync::Mutex<Option<Listing<T>>>>;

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
            let is_spent = |slot: &Slot<T>| {
                slot.try_lock()
                    .is_ok_and(|last| last.as_ref().is_none_or(|last| last.ended.elapsed() > MAX_AGE))
            };
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || !is_spent(slot));
        }
        slots.entry(collection.clone()).or_default().clone()
    }

    pub async fn get(&self, collection: &ResourceId, freshness: Freshness) -> Result<Arc<[T]>, Failure> {
        let slot = self.slot(collection);
        let mut last = slot.lock().await;
        if let Some(last) = &*last {
            let will_do = match last.items {
                Ok(_) => {
                    last.began >= freshness.asked_at
                        || freshness.allows_recent && last.began.elapsed() < MAX_AGE
                }
                Err(_) => last.ended >= freshness.asked_at,
            };
            if will_do {
                return last.items.clone();
            }
            sleep_until(last.began + PACE).await;
        }
        // Lets the rest of a batch ask before the read begins.
        tokio::time::sleep(Duration::from_millis(5)).await;
        let began = Instant::now();
        let items =
            self.arm.list_with(collection, self.query).await.map(Into::into).map_err(|error| failure(&error));
        last.insert(Listing { began, ended: Instant::now(), items }).items.clone()
    }
}
