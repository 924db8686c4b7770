//! Who leads, read from the Lease without taking it.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};
use tokio::time::Instant;

use crate::{election, request::bounded};

#[derive(Debug, PartialEq)]
pub enum Leader {
    Cloudgate,
    Other(String),
    Nobody,
    Unknown(String),
}

pub struct LeaseWatch {
    leases: Api<Lease>,
    options: election::Options,
    /// The Lease as last seen, and when it was first seen so. Other hosts' clocks are not trusted.
    observed: (LeaseSpec, Instant),
}

impl LeaseWatch {
    pub fn new(client: Client, options: election::Options) -> Self {
        let leases = Api::namespaced(client, &options.namespace);
        Self { leases, options, observed: (LeaseSpec::default(), Instant::now()) }
    }

    pub async fn leader(&mut self) -> Leader {
        let spec = match bounded(self.leases.get_opt(&self.options.name)).await {
            Ok(lease) => lease.and_then(|lease| lease.spec).unwrap_or_default(),
            Err(problem) => return Leader::Unknown(problem.message),
        };
        if spec != self.observed.0 {
            self.observed = (spec, Instant::now());
        }
        leader_of(&self.observed.0, self.observed.1.elapsed(), self.options.lease_duration)
    }
}

fn leader_of(spec: &LeaseSpec, unchanged_for: Duration, usual_duration: Duration) -> Leader {
    let seconds = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
    let holder = spec.holder_identity.as_deref().unwrap_or_default();
    // After the host name, ours ends in 16 hex digits and stock's in a UUID.
    let is_ours = |(_, suffix): (&str, &str)| suffix.len() == 16 && u64::from_str_radix(suffix, 16).is_ok();
    if holder.is_empty() || unchanged_for >= seconds.map_or(usual_duration, Duration::from_secs) {
        Leader::Nobody
    } else if holder.rsplit_once('_').is_some_and(is_ours) {
        Leader::Cloudgate
    } else {
        Leader::Other(holder.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_counts_until_it_has_not_changed_for_its_duration() {
        let stock = "cloudgate-0_6f1c2a9e-3b7d-4c58-9e21-0a5d8f4b7c13";
        let cases = [
            (stock, Some(40), 39, Leader::Other(stock.into())),
            (stock, Some(40), 40, Leader::Nobody),
            (stock, None, 14, Leader::Other(stock.into())),
            (stock, Some(-1), 15, Leader::Nobody),
            ("pod_a_00c0ffee00c0ffee", Some(15), 0, Leader::Cloudgate),
            ("pod_a_00c0ffee00c0ffee", Some(15), 15, Leader::Nobody),
            ("", Some(15), 0, Leader::Nobody),
        ];
        for (holder, lease_duration_seconds, unchanged, expected) in cases {
            let spec = LeaseSpec {
                holder_identity: Some(holder.into()),
                lease_duration_seconds,
                ..Default::default()
            };
            let found = leader_of(&spec, Duration::from_secs(unchanged), Duration::from_secs(15));
            assert_eq!(found, expected, "{holder} after {unchanged} s");
        }
    }
}
