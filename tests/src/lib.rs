//! What the cross-process tests and the benchmark share.

pub mod azure;
pub mod cluster;
pub mod deployment;
pub mod gce;
pub mod invariants;
pub mod kubernetes;
pub mod nodes;
pub mod openstack;
pub mod otlp;
pub mod pki;
pub mod process;
pub mod sanity;
pub mod stock;
pub mod storage;
pub mod vsphere;

use std::time::Duration;

/// Only reached when a test fails, so it is generous enough for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `check` gives a value.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match check().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}
