//! Previews of a whole cluster, and its orphans.

use std::sync::Arc;

use cloudgate_proto::{
    common::v1::Change,
    loadbalancer::v1::{PlanManyResponse, PlanResult, Service},
};
use cloudgate_runtime::{CancellationToken, Failure};

use super::{
    Gce,
    execute::{ReadScope, Snapshot, Task},
    guard::Scope,
    hosts::RequestNodes,
    intent::Intent,
    names::{Names, Shared},
    owner::Owner,
    plan::{
        CloudView, Plan, nodes,
        orphans::{self, Found},
        removal,
        service::{self, Wish},
        sweep::{self, Claims},
    },
    sweep_after,
};
use crate::{Nodes, Request, Survey};

pub fn changes(plan: Plan) -> Vec<Change> {
    plan.steps.into_iter().map(|step| step.change).collect()
}

/// Adds the deletion of what `plan` was the last to use.
pub fn with_sweep(snapshot: &mut Snapshot<'_>, shared: &Shared, mut plan: Plan) -> Result<Plan, Failure> {
    if !plan.frees.is_empty() {
        let mut swept = snapshot.play_out(false, Scope::Cluster(shared, &[]), &|cloud| {
            Ok(sweep::plan(cloud, shared, &plan.frees, &Claims::new()))
        })?;
        plan.steps.append(&mut swept.steps);
    }
    Ok(plan)
}

impl Gce {
    /// Those of the Services whose pools may be ours.
    pub(super) fn pool_owners<'a>(
        &self,
        shared: &Shared,
        services: impl IntoIterator<Item = &'a Service>,
    ) -> Vec<Names> {
        let settings = self.settings();
        let may_be_ours =
            |service: &&Service| Owner::by_service(service, settings).is_none_or(|owner| owner == Owner::We);
        services
            .into_iter()
            .filter(may_be_ours)
            .map(|service| Names::of(&settings.location, shared, service))
            .collect()
    }

    pub(super) async fn survey(&self, survey: Survey) -> Result<PlanManyResponse, Failure> {
        let Survey { cluster, requests, nodes, syncs_nodes, live } = survey;
        let shared = Shared::or_unknown(&cluster)?;
        let mut response = PlanManyResponse::default();
        let group = shared.group();
        let claims = self.sharing.claims();
        let request_nodes = RequestNodes { nodes, ..RequestNodes::default() };
        let read_scope =
            ReadScope { groups: Some(&group), members: true, cluster: Some(&shared), ..ReadScope::default() };
        let mut snapshot = self.executor.snapshot(read_scope, &request_nodes).await?;
        response.warnings.extend(snapshot.hosts.warning());
        response.warnings.extend(sweep::unread_zones(snapshot.cloud()));
        if let Some(live) = live {
            response.orphans = orphans::list(snapshot.cloud(), &shared, &live, &claims)
                .into_iter()
                .map(|it| it.orphan)
                .collect();
        }
        if syncs_nodes && !snapshot.hosts.serving.is_empty() {
            let staying = requests.iter().flatten().filter(|request| !request.delete);
            let all = self.pool_owners(&shared, staying.map(|request| &request.service));
            for names in &all {
                let plan =
                    snapshot.play_out(true, Scope::Upkeep(names), &|cloud| Ok(nodes::own(cloud, names)))?;
                response.node_changes.extend(changes(plan));
            }
            if !all.is_empty() {
                let scope = Scope::Cluster(&shared, &all);
                let plan =
                    snapshot.play_out(true, scope, &|cloud| Ok(nodes::shared(cloud, &shared, &all)))?;
                response.node_changes.extend(changes(plan));
            }
        }
        for request in requests {
            response.results.push(
                match request.and_then(|request| self.preview(&mut snapshot, &shared, &request)) {
                    Ok(mut plan) => PlanResult {
                        warnings: std::mem::take(&mut plan.warnings),
                        unserved: std::mem::take(&mut plan.unserved),
                        changes: changes(plan),
                        error: None,
                    },
                    Err(failure) => PlanResult { error: Some(failure.into()), ..PlanResult::default() },
                },
            );
            tokio::task::consume_budget().await;
        }
        Ok(response)
    }

    fn preview(
        &self,
        snapshot: &mut Snapshot<'_>,
        shared: &Shared,
        request: &Request,
    ) -> Result<Plan, Failure> {
        let service = &request.service;
        let settings = self.settings();
        let names = Names::of(&settings.location, shared, service);
        let has_pool = snapshot.world.has(&names.pool) || snapshot.world.has(&names.trial_pool);
        let owner = Owner::by_service(service, settings).unwrap_or_else(|| {
            Owner::by_cloud(service, settings, &names, snapshot.world.get(&names.rule), has_pool)
        });
        let plan = match owner {
            Owner::Another => Plan::default(),
            Owner::We if !request.delete => {
                let intent = Intent::read(service)?;
                let wish = Wish::new(settings, &names, &intent, &request.peers);
                let mut plan = snapshot
                    .play_out(false, Scope::Edit(&names, &intent), &|cloud| service::ensure(cloud, &wish))?;
                plan.warn(intent.warnings.clone());
                plan
            }
            _ => {
                let mut plan = snapshot
                    .play_out(false, Scope::Removal(&names), &|cloud| Ok(removal::all(cloud, &names)))?;
                plan.frees.include(&sweep_after(service));
                plan
            }
        };
        with_sweep(snapshot, shared, plan)
    }

    pub(super) async fn search(
        &self,
        shared: &Shared,
        live: &[Service],
        nodes: Option<Arc<Nodes>>,
    ) -> Result<Vec<Found>, Failure> {
        let group = shared.group();
        let claims = self.sharing.claims();
        let request_nodes = if nodes.is_some() {
            RequestNodes { nodes, ..RequestNodes::default() }
        } else {
            self.whole_node_list(shared)
        };
        let read_scope = ReadScope { groups: Some(&group), cluster: Some(shared), ..ReadScope::default() };
        let snapshot = self.executor.snapshot(read_scope, &request_nodes).await?;
        Ok(orphans::list(snapshot.cloud(), shared, live, &claims))
    }

    pub(super) async fn remove_orphan(
        &self,
        shared: &Shared,
        live: &[Service],
        resource: &str,
        nodes: Option<Arc<Nodes>>,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let found = self.search(shared, live, nodes).await?;
        let Some(found) =
            found.into_iter().find(|found| found.orphan.resource.eq_ignore_ascii_case(resource))
        else {
            return Err(crate::refusals::not_an_orphan(resource));
        };
        let group = shared.group();
        let mut whole = Plan::default();
        let planner = |cloud: CloudView<'_>| {
            Ok(match &found.names {
                Some(names) => removal::all(cloud, names),
                None => {
                    let mut plan = sweep::plan(cloud, shared, &orphans::everything(), &self.sharing.claims());
                    plan.steps.retain(|step| step.link.as_str() == found.orphan.resource);
                    plan.steps.iter_mut().for_each(|step| step.is_optional = false);
                    plan
                }
            })
        };
        let task = Task {
            read_scope: ReadScope { groups: Some(&group), ..ReadScope::default() },
            request_nodes: &RequestNodes::default,
            scope: found.names.as_ref().map_or(Scope::Cluster(shared, &[]), Scope::Removal),
            planner: &planner,
        };
        self.executor.converge(task, &mut whole, cancel).await?;
        whole
            .unserved
            .pop()
            .map_or(Ok(()), |warning| Err(Failure::precondition(&warning.reason, warning.message)))
    }
}
