//! The request checks that every capability makes.

use cloudgate_proto::common::v1::Cluster;
use cloudgate_runtime::Failure;

/// The longest list of Services, peers, nodes or ranges in one request.
const MAX_ITEMS: usize = 20_000;
/// Every item of a request gets a copy of the cluster.
const MAX_CLUSTER_BYTES: usize = 1024;

pub fn length(field: &str, length: usize) -> Result<(), Failure> {
    at_most(field, length, MAX_ITEMS)
}

pub fn at_most(field: &str, length: usize, limit: usize) -> Result<(), Failure> {
    if length > limit {
        return Err(Failure::invalid(field, format!("has {length} items, over the limit of {limit}")));
    }
    Ok(())
}

pub fn cluster(cluster: Option<Cluster>) -> Result<Cluster, Failure> {
    match cluster.filter(|cluster| !cluster.name.is_empty()) {
        None => Err(Failure::invalid("cluster.name", "must be set")),
        Some(cluster) if cluster.name.len() + cluster.id.len() > MAX_CLUSTER_BYTES => Err(Failure::invalid(
            "cluster",
            format!("its name and id are over the limit of {MAX_CLUSTER_BYTES} bytes"),
        )),
        Some(cluster) => Ok(cluster),
    }
}
