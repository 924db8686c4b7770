//! The Services whose deletion this process has begun. Their rules and stale mentions as peers no longer count.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_runtime::{CancellationToken, lock};
use tokio::time::{Instant, sleep_until};

use crate::azure::{
    names::Prefix,
    plan::{DeletingServices, World},
};

const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
/// How long a read may still show what a write has removed.
pub const READ_LAG: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Deletions {
    deleting: Mutex<Arc<DeletingServices>>,
    /// When each was called off. Such a Service may be back already, through another replica.
    cancelled: Mutex<BTreeMap<Prefix, Instant>>,
}

/// Notes the end of a deletion when it is dropped.
pub struct Running<'a> {
    deletions: &'a Deletions,
    prefix: &'a Prefix,
    cancel: &'a CancellationToken,
}

impl Deletions {
    pub fn begin<'a>(&'a self, prefix: &'a Prefix, cancel: &'a CancellationToken) -> Running<'a> {
        let mut shared = lock(&self.deleting);
        let deleting = Arc::make_mut(&mut shared);
        deleting.retain(|_, ended| ended.is_none_or(|ended| ended.elapsed() < REMEMBERED_FOR));
        deleting.insert(prefix.clone(), None);
        Running { deletions: self, prefix, cancel }
    }

    /// Waits until no list can still show what a deletion of this Service has removed.
    pub async fn wait_out(&self, prefix: &Prefix) {
        let ended = lock(&self.deleting).get(prefix).copied().flatten();
        let cancelled = lock(&self.cancelled).get(prefix).copied();
        if let Some(ended) = ended.max(cancelled) {
            sleep_until(ended + READ_LAG).await;
        }
    }

    pub fn forget(&self, prefix: &Prefix) {
        let mut shared = lock(&self.deleting);
        if shared.contains_key(prefix) {
            Arc::make_mut(&mut shared).remove(prefix);
        }
    }

    /// A Service whose type was changed can come back, and another replica may be the one that serves it.
    /// So rules that are there after the end of its deletion are taken to be live.
    pub fn in_view_of(&self, world: &World) -> Arc<DeletingServices> {
        let deleting = lock(&self.deleting).clone();
        let now = Instant::now();
        let is_old = |ended: &Option<Instant>| ended.is_some_and(|ended| now > ended + READ_LAG);
        if !deleting.values().any(is_old) {
            return deleting;
        }
        let is_over = |prefix: &Prefix| deleting.get(prefix).is_some_and(is_old);
        let rules = world.balancers.iter().flatten().flat_map(|balancer| balancer.rules.iter());
        for prefix in rules.filter_map(|rule| Prefix::of_name(&rule.name)).filter(is_over) {
            self.forget(&prefix);
        }
        lock(&self.deleting).clone()
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let Self { deletions, prefix, cancel } = *self;
        if cancel.is_cancelled() {
            deletions.forget(prefix);
            let mut cancelled = lock(&deletions.cancelled);
            cancelled.retain(|_, at| at.elapsed() < READ_LAG);
            cancelled.insert(prefix.clone(), Instant::now());
        } else if let Some(ended) = Arc::make_mut(&mut lock(&deletions.deleting)).get_mut(prefix) {
            *ended = Some(Instant::now());
        }
    }
}
