//! What the route controller would ask of the cloud.

use std::sync::Mutex;

use cloudgate_proto::{
    common::v1::{Action, Change, Cluster},
    routes::v1::{DescribeRequest, NodeList, PlanRequest},
};
use cloudgate_runtime::{Failure, client::Channel};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;

use super::{addresses, store::NodeStore};
use crate::{
    mirror::replay,
    preview::{Area, Entry, Preview, offered},
    record::Entries,
};

/// `None` if the cloud has no routes.
pub async fn preview(
    nodes: &[Node],
    recorded: &Entries,
    cluster: &Cluster,
    cluster_cidrs: &[IpNet],
    gateway: &Channel,
) -> Result<Option<Preview>, Failure> {
    let Some(needs) = offered(gateway.routes().describe(DescribeRequest {}).await)? else { return Ok(None) };
    let mut store = NodeStore::new(needs.node_labels, recorded);
    for event in replay(nodes.iter().cloned()) {
        store.record(event);
    }
    let (identities, prune) = store.snapshot();
    let deleted_nodes = store.deleted_nodes();
    let mut items = Vec::from_iter(identities.into_iter().map(|identity| identity.node));
    addresses::complete(gateway, &Mutex::new(store), &mut items).await;
    let request = PlanRequest {
        cluster: Some(cluster.clone()),
        nodes: Some(NodeList { items }),
        prune,
        deleted_nodes,
        cluster_cidrs: cluster_cidrs.iter().map(ToString::to_string).collect(),
    };
    let Some(mut plan) = offered(gateway.routes().plan(request).await)? else { return Ok(None) };
    plan.changes.iter_mut().for_each(mark_risk);
    let refused = plan.results.into_iter();
    let refused = refused.filter_map(|result| Some(Entry::failed(Area::Routes, &result.name, result.error?)));
    let whole = Entry { warnings: plan.warnings, ..Entry::new(Area::Routes, "", plan.changes) };
    Ok(Some(Preview::of(refused.chain([whole]))))
}

/// Pods lose their traffic if their route goes or leads elsewhere.
fn mark_risk(change: &mut Change) {
    let is_redirected = change.details.iter().any(|detail| detail.starts_with("nextHop"));
    change.can_cut_traffic |=
        change.action() == Action::Delete || change.action() == Action::Update && is_redirected;
}
