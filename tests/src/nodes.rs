//! Making Nodes, and waiting for what the node controllers do to them.

use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, UNINITIALISED},
    eventually,
};

pub const SHUT_DOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const HASTY: &str = "standalone --node-monitor-period 200ms --node-deletion-confirm-after 300ms";

pub fn has_taint(node: &Node, key: &str) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == key)
}

pub async fn add(cluster: &Cluster, node: Value) {
    cluster.nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
}

pub async fn set_ready(cluster: &Cluster, name: &str, ready: &str) {
    let patch = Patch::Strategic(json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}}));
    cluster.nodes.patch_status(name, &Default::default(), &patch).await.unwrap();
}

pub async fn once(cluster: &Cluster, name: &str, what: &str, holds: impl Fn(&Node) -> bool) -> Node {
    eventually(&format!("{name} {what}"), async || {
        Some(cluster.nodes.get(name).await.unwrap()).filter(&holds)
    })
    .await
}

pub async fn names(cluster: &Cluster) -> Vec<String> {
    cluster.nodes.list(&Default::default()).await.unwrap().iter().map(ResourceExt::name_any).collect()
}

/// Whether it is initialised and has its routes.
pub fn is_routed(node: &Node) -> bool {
    serde_json::to_string(&node.status).unwrap().contains("\"RouteCreated\"")
        && !has_taint(node, UNINITIALISED)
}
