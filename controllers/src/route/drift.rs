//! Reporting routes that were changed in the cloud. The `Sync` that follows repairs them.

use cloudgate_proto::{
    common::v1::Change,
    routes::v1::{NodeResult, PlanRequest, PlanResponse, SyncRequest},
};

use super::store::Identity;
use crate::{Shared, changes::Differences, events::Subject};

const DRIFTED: &str = "RouteDrifted";
/// In each check. `cloudgate plan` shows them all.
const MAX_WARNINGS: usize = 5;

/// A `Sync` that has been carried out, and so says what the cloud should hold.
#[derive(PartialEq)]
pub struct Settled {
    nodes: Vec<Identity>,
    request: PlanRequest,
}

impl Settled {
    pub fn by(nodes: &[Identity], request: &SyncRequest) -> Self {
        let SyncRequest { cluster, nodes: list, prune, cluster_cidrs, .. } = request.clone();
        let request = PlanRequest { cluster, nodes: list, prune, cluster_cidrs, deleted_nodes: Vec::new() };
        Self { nodes: nodes.into(), request }
    }

    /// `None` after a failure, which the next `Sync` meets too, and reports. The plan's warnings become Events.
    pub async fn plan(&self, shared: &Shared) -> Option<PlanResponse> {
        let plan = shared.gateway.routes().plan(self.request.clone()).await.ok()?.into_inner();
        for warning in plan.warnings.iter().take(MAX_WARNINGS) {
            shared.events.warning(Subject::whole_cluster(), &warning.reason, &warning.message);
        }
        plan.results.iter().all(|result| result.error.is_none()).then_some(plan)
    }

    /// Reports each difference, other than those that the last repair left, such as a rename that the cloud
    /// refuses. Returns each Node's result if there is no difference at all.
    pub async fn check(&self, shared: &Shared, unmended: &[Change]) -> Option<Vec<NodeResult>> {
        let PlanResponse { changes, results, .. } = self.plan(shared).await?;
        let differences = Differences::new();
        for change in changes.iter().filter(|change| !unmended.contains(change)) {
            let node = self.nodes.iter().find(|node| concerns(change, node));
            differences.count("routes", node.map(|it| it.node.name.clone()).unwrap_or_default(), change);
            let subject = node.map_or_else(Subject::whole_cluster, Identity::subject);
            shared.events.warning(subject, DRIFTED, &Differences::message(change));
        }
        changes.is_empty().then_some(results)
    }
}

/// Whether the change leads to one of the Node's ranges or addresses.
fn concerns(change: &Change, Identity { node, .. }: &Identity) -> bool {
    let values = change.details.iter().filter_map(|detail| detail.rsplit("-> ").next());
    let mut values = values.map(|value| value.trim_matches('"'));
    values.any(|value| node.pod_cidrs.iter().chain(&node.internal_ips).any(|own| own == value))
}
