//! Previews of a whole cluster.

use std::collections::BTreeMap;

use cloudgate_proto::{
    common::v1::Change,
    loadbalancer::v1::{PlanManyResponse, PlanResult},
};
use cloudgate_runtime::Failure;
use futures::{StreamExt, stream};

use super::{
    Octavia,
    plan::{self, Plan, RequestNodes, world::World},
};
use crate::{Nodes, Request, Survey};

/// Those that are previewed together share list calls, and hold all their members in memory.
const MAX_AT_ONCE: usize = 64;

/// A plan without its writes, which may hold thousands of members.
fn changes(plan: &mut Plan) -> Vec<Change> {
    plan.steps.drain(..).map(|step| step.change).collect()
}

#[derive(Default)]
struct Preview {
    result: PlanResult,
    service: String,
    claims: Vec<(String, usize)>,
    node_changes: Vec<Change>,
}

impl Octavia {
    pub(super) async fn survey(&self, survey: Survey) -> Result<PlanManyResponse, Failure> {
        let Survey { cluster, requests, nodes, syncs_nodes, live } = survey;
        // A login that fails is no result of any one Service.
        self.features().await?;
        let nodes = nodes.as_deref();
        let previews = requests.into_iter().map(|request| self.preview(request, nodes, syncs_nodes));
        let previews: Vec<_> = stream::iter(Vec::from_iter(previews)).buffered(MAX_AT_ONCE).collect().await;
        let mut response = PlanManyResponse::default();
        let mut claimed = BTreeMap::<String, Vec<String>>::new();
        for Preview { mut result, service, claims, mut node_changes } in previews {
            response.node_changes.append(&mut node_changes);
            let clash = claims.iter().find_map(|(what, room)| {
                let rivals = claimed.get(what).filter(|rivals| rivals.len() >= *room)?;
                Some(format!("{what} goes to Service {}", rivals.join(" and ")))
            });
            match clash {
                Some(message) => {
                    let failure = Failure::precondition("CannotShare", message);
                    (result.changes, result.error) = (Vec::new(), Some(failure.into()));
                }
                None => {
                    for (what, _) in claims {
                        claimed.entry(what).or_default().push(service.clone());
                    }
                }
            }
            response.results.push(result);
        }
        if let Some(live) = live {
            let search = self.search(cluster, &live).await?;
            response.orphans = self.executor.read_and_plan(|world| search.list(world)).await?;
        }
        Ok(response)
    }

    async fn preview(
        &self,
        request: Result<Request, Failure>,
        nodes: Option<&Nodes>,
        syncs_nodes: bool,
    ) -> Preview {
        let mut preview = Preview::default();
        let mut world = World::default();
        let reader = &self.executor.reader;
        let planning = async {
            let request = request?;
            let intent = self.intent(&request).await?;
            preview.service = intent.names.service();
            if request.delete {
                let request_nodes = RequestNodes { nodes, is_whole: false };
                return reader
                    .read_and_plan(&mut world, |world| plan::delete(&intent, request_nodes, world))
                    .await;
            }
            preview.result.warnings.clone_from(&intent.warnings);
            if syncs_nodes && nodes.is_some_and(|nodes| !nodes.items.is_empty()) {
                let whole = RequestNodes { nodes, is_whole: true };
                let mut following = reader
                    .read_and_plan(&mut world, |world| plan::follow_nodes(&intent, whole, world))
                    .await?;
                preview.node_changes = changes(&mut following);
            }
            let request_nodes = RequestNodes { nodes, is_whole: false };
            reader.read_and_plan(&mut world, |world| plan::ensure(&intent, request_nodes, world)).await
        };
        match planning.await {
            Ok(mut plan) => {
                let is_own =
                    |change: &Change| preview.node_changes.iter().all(|one| one.resource != change.resource);
                preview.result.changes = changes(&mut plan).into_iter().filter(is_own).collect();
                preview.result.warnings.append(&mut plan.warnings);
                preview.result.unserved = plan.unserved;
                preview.claims = plan.claims;
            }
            Err(failure) => preview.result.error = Some(failure.into()),
        }
        preview
    }
}
