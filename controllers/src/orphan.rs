//! Deleting one orphan that somebody has named.

use cloudgate_proto::{
    common::v1::Cluster,
    loadbalancer::v1::{DeleteOrphanRequest, DescribeRequest},
};
use cloudgate_runtime::client::Channel;
use k8s_openapi::api::core::v1::{Node, NodeStatus, Service};
use kube::Client;

use crate::{Error, read_cluster_id, request::list, service, write_lease::WriteLease};

/// The Services are listed under the write Lease, so that none can take the resource up before it goes.
pub async fn delete(
    client: &Client,
    gateway: &Channel,
    cluster_name: &str,
    resource: &str,
) -> Result<(), Error> {
    let mut balancers = gateway.load_balancers();
    let needs =
        balancers.describe(DescribeRequest {}).await.map_err(|status| Error::Gateway(status.into()))?;
    let deleting = async {
        let (objects, nodes, id, stored_id) = tokio::try_join!(
            list::<Service>(client, true, |_| ()),
            list::<Node>(client, true, keep_only_addresses),
            read_cluster_id(client),
            service::stored_id::read(client, needs.get_ref().stored_id.as_ref()),
        )?;
        let request = DeleteOrphanRequest {
            cluster: Some(Cluster { name: cluster_name.into(), id, stored_id }),
            services: objects
                .iter()
                .filter(|object| service::may_use_cloud(object))
                .map(service::describe)
                .collect(),
            resource: resource.into(),
            nodes: Some(service::list_nodes(&nodes, &Default::default())),
        };
        balancers.delete_orphan(request).await.map(drop).map_err(|status| Error::Refused(status.into()))
    };
    let terms = needs.get_ref().write_lease.clone();
    WriteLease::visit(client.clone(), terms, deleting).await?
}

fn keep_only_addresses(node: &mut Node) {
    node.status =
        node.status.take().map(|status| NodeStatus { addresses: status.addresses, ..Default::default() });
}
