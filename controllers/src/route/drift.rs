//! Reporting routes that were changed in the cloud. The `Sync` that follows repairs them.

use cloudgate_proto::{
    common::v1::Change,
    routes::v1::{PlanRequest, SyncRequest},
};

use super::roster::Identity;
use crate::{Shared, changes::Differences, events::Subject};

const DRIFTED: &str = "RouteDrifted";

/// Whether the cloud is still as `request`, which is for `nodes`, has left it. Reports each difference.
pub async fn is_in_step(shared: &Shared, nodes: &[Identity], request: SyncRequest) -> bool {
    let SyncRequest { cluster, nodes: list, prune, cluster_cidrs, .. } = request;
    let asking = PlanRequest { cluster, nodes: list, prune, cluster_cidrs };
    // The `Sync` meets the same failure, and reports it.
    let Ok(plan) = shared.gateway.routes().plan(asking).await else { return false };
    let (plan, differences) = (plan.into_inner(), Differences::new());
    for change in &plan.changes {
        let node = nodes.iter().find(|node| concerns(change, node));
        differences.count("routes", node.map(|it| it.node.name.clone()).unwrap_or_default(), change);
        let subject = node.map_or_else(whole_cluster, Identity::subject);
        shared.events.warning(subject, DRIFTED, &Differences::message(change));
    }
    plan.changes.is_empty() && plan.results.iter().all(|result| result.error.is_none())
}

/// Whether the change leads to one of the Node's ranges or addresses.
fn concerns(change: &Change, Identity { node, .. }: &Identity) -> bool {
    let values = change.details.iter().filter_map(|detail| detail.rsplit("-> ").next());
    let mut values = values.map(|value| value.trim_matches('"'));
    values.any(|value| node.pod_cidrs.iter().chain(&node.internal_ips).any(|own| own == value))
}

fn whole_cluster() -> Subject {
    Subject { kind: "Namespace", namespace: String::new(), name: "kube-system".into(), uid: String::new() }
}
