//! Next hops that a Node's status lacks. With one `--node-ip`, a dual-stack Node shows only one family.

use std::{net::IpAddr, sync::Mutex, time::Duration};

use cloudgate_proto::{
    instances::v1::{self as instances, BatchGetMetadataRequest, DescribeRequest, MetadataResult},
    routes::v1 as api,
};
use cloudgate_runtime::{Failure, client::Channel, lock};
use ipnet::IpNet;
use tokio::time::timeout;

use super::store::NodeStore;

/// Every Node's routes wait for the look-up.
const DEADLINE: Duration = Duration::from_secs(10);

/// Whether the node has a range of this family, and no address of it.
pub fn lacks(node: &api::Node, is_ipv4: bool) -> bool {
    let mut ranges = node.pod_cidrs.iter().filter_map(|range| range.parse::<IpNet>().ok());
    let mut addresses = node.internal_ips.iter().filter_map(|address| address.parse::<IpAddr>().ok());
    ranges.any(|range| range.addr().is_ipv4() == is_ipv4)
        && !addresses.any(|address| address.is_ipv4() == is_ipv4)
}

/// Adds the addresses that the instance service knows. On any failure they stay missing.
pub async fn complete(gateway: &Channel, store: &Mutex<NodeStore>, nodes: &mut [api::Node]) {
    let (lacking, machines): (Vec<_>, Vec<_>) = {
        let store = lock(store);
        let with_machine = nodes.iter_mut().filter_map(|node| {
            let machine = store.nodes.get(&node.name)?.machine.as_deref()?.clone();
            Some((node, machine))
        });
        with_machine.unzip()
    };
    if machines.is_empty() {
        return;
    }
    let results = match timeout(DEADLINE, look_up(gateway, machines)).await {
        Ok(Ok(results)) => results,
        Ok(Err(failure)) => return tracing::warn!("cannot look up the addresses that Nodes lack: {failure}"),
        Err(_) => return tracing::warn!("cannot look up the addresses that Nodes lack: no answer"),
    };
    for (node, result) in lacking.into_iter().zip(results) {
        if let Some(error) = result.error {
            tracing::warn!(
                node = node.name,
                "cannot look up the address that a Node lacks: {}",
                error.message
            );
        }
        for found in result.metadata.into_iter().flat_map(|metadata| metadata.addresses) {
            let is_lacked =
                found.address.parse::<IpAddr>().is_ok_and(|address| lacks(node, address.is_ipv4()));
            if found.r#type == "InternalIP" && is_lacked {
                node.internal_ips.push(found.address);
            }
        }
    }
}

async fn look_up(gateway: &Channel, mut nodes: Vec<instances::Node>) -> Result<Vec<MetadataResult>, Failure> {
    let mut service = gateway.instances();
    let labels = service.describe(DescribeRequest {}).await?.into_inner().node_labels;
    for node in &mut nodes {
        node.labels.retain(|key, _| labels.contains(key));
    }
    Ok(service.batch_get_metadata(BatchGetMetadataRequest { nodes }).await?.into_inner().results)
}
