//! The ETags that this process's writes have just replaced. A read that still shows one is stale.

use std::{collections::BTreeMap, sync::Mutex};

use cloudgate_runtime::lock;
use tokio::time::Instant;

use super::deletions::READ_LAG;
use crate::azure::plan::World;

/// Each with the time at which its write ended.
#[derive(Default)]
pub struct Replaced(Mutex<BTreeMap<String, Instant>>);

impl Replaced {
    pub fn note(&self, etag: String) {
        let mut replaced = lock(&self.0);
        replaced.retain(|_, at| at.elapsed() < READ_LAG);
        replaced.insert(etag, Instant::now());
    }

    /// Whether a world that was asked for at `began` lacks an earlier write.
    ///
    /// A write that changes nothing may keep the ETag, so the doubt lasts only as long as a read can lag.
    pub fn is_stale(&self, world: &World, began: Instant) -> bool {
        let balancers = world.balancers.iter().flatten().map(|balancer| &balancer.shell.etag);
        let etags = balancers.chain(world.security.iter().map(|group| &group.shell.etag));
        let replaced = lock(&self.0);
        etags
            .flatten()
            .filter_map(|etag| replaced.get(etag))
            .any(|at| *at <= began && at.elapsed() < READ_LAG)
    }
}
