//! Compute Engine's network load balancers, named as the stock provider does, and its HTTP(S) load balancers.
//!
//! `intent` reads a request, `plan` decides without I/O, and `execute` talks to the cloud.

mod apply;
mod canonical;
mod evidence;
mod execute;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guard;
mod holders;
mod hosts;
mod http;
mod intent;
mod misread;
mod names;
mod owner;
mod plan;
mod record;
mod rule;
mod settings;
mod survey;
mod world;

use std::sync::{Arc, Mutex};

use cloudgate_gce::{Compute, Config};
use cloudgate_proto::{
    common::v1::{Cluster, Warning},
    loadbalancer::v1::{
        DescribeResponse, GetResponse, Ingress, ListOrphansResponse, Outcome, PlanManyResponse, Service,
        StoredId,
    },
};
use cloudgate_runtime::{CancellationToken, Failure, lock};
use futures::future::join_all;

use self::{
    execute::{Executor, ReadScope, Sharing, Task},
    guard::Scope,
    hosts::{RequestNodes, SUBNET_LABEL},
    intent::{CLASSES, SETTING_PREFIXES, scheme_of},
    names::{Names, Scheme, Shared},
    plan::{Plan, nodes, removal, sweep::Sweep},
    settings::Settings,
    world::text,
};
pub use self::{intent::KNOWN as ANNOTATIONS, settings::Flags};
use crate::{Backend, HttpBackend, Nodes, Request, Survey};

const MAX_WARNINGS: usize = 5;

pub struct Gce {
    executor: Arc<Executor>,
    sharing: Sharing,
    /// The newest list that is known to hold every node, and whose it is.
    newest: Mutex<Option<(Shared, Arc<Nodes>)>>,
}

/// The sides on which a Service may have had something, going by its finalizers.
fn marked_schemes(service: &Service) -> impl Iterator<Item = Scheme> {
    Scheme::BOTH.into_iter().filter(|scheme| owner::has(service, scheme.finalizer()))
}

/// What a Service that goes may have shared, even if an earlier call has removed all that would show it.
/// No finalizer says whether it has been external.
fn sweep_after(service: &Service) -> Sweep {
    Sweep {
        schemes: marked_schemes(service).chain([scheme_of(service), Scheme::External]).collect(),
        ..Sweep::default()
    }
}

impl Gce {
    pub fn new(config: &Config, compute: Compute, flags: Flags) -> Self {
        let settings = Settings { location: compute.location().clone(), config: config.clone(), flags };
        let executor = Arc::new(Executor::new(compute, settings));
        Self { sharing: Sharing::new(executor.clone()), executor, newest: Mutex::default() }
    }

    fn settings(&self) -> &Settings {
        &self.executor.settings
    }

    fn note_whole(&self, shared: &Shared, nodes: &Arc<Nodes>) {
        let mut newest = lock(&self.newest);
        if newest.as_ref().is_none_or(|(owner, known)| owner != shared || !nodes.order.precedes(known.order))
        {
            if newest.as_ref().is_none_or(|(_, known)| !Arc::ptr_eq(known, nodes)) {
                *lock(&self.executor.node_zones) = Some(hosts::zones_of(nodes));
            }
            *newest = Some((shared.clone(), nodes.clone()));
        }
    }

    fn whole_node_list(&self, shared: &Shared) -> RequestNodes {
        let nodes =
            lock(&self.newest).as_ref().filter(|(owner, _)| owner == shared).map(|(_, nodes)| nodes.clone());
        RequestNodes { is_whole: nodes.is_some(), nodes, ..RequestNodes::default() }
    }
}

impl Backend for Gce {
    fn describe(&self) -> DescribeResponse {
        let keys = vec!["provider-uid".into(), "uid".into()];
        DescribeResponse {
            cloud: "gce".into(),
            setting_prefixes: SETTING_PREFIXES.map(Into::into).into(),
            node_labels: vec![SUBNET_LABEL.into()],
            pools_per_service: true,
            stored_id: Some(StoredId { namespace: "kube-system".into(), name: "ingress-uid".into(), keys }),
            finalizers: owner::finalizers(),
            classes: CLASSES.map(|(class, _)| class.into()).into(),
            ..DescribeResponse::default()
        }
    }

    fn http(&self) -> Option<&dyn HttpBackend> {
        Some(self)
    }

    fn delay(&self) -> Option<Warning> {
        self.executor.compute.throttling().map(|notice| Warning::new("Throttled", notice.to_string()))
    }

    async fn get(&self, request: Request) -> Result<GetResponse, Failure> {
        let names =
            Names::of(&self.settings().location, &Shared::or_unknown(&request.cluster)?, &request.service);
        let snapshot = self.executor.snapshot(ReadScope::default(), &RequestNodes::default()).await?;
        let rule = snapshot.world.get(&names.rule).filter(|rule| !owner::is_foreign(rule, &names));
        Ok(GetResponse {
            exists: !removal::all(snapshot.cloud(), &names).steps.is_empty(),
            ingress: Vec::from_iter(rule.map(|rule| Ingress::at(text(&rule["IPAddress"])))),
        })
    }

    async fn plan(&self, survey: Survey) -> Result<PlanManyResponse, Failure> {
        self.survey(survey).await
    }

    async fn apply(
        &self,
        request: Request,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        self.reconcile(&request, outcome, cancel).await
    }

    async fn sync_nodes(
        &self,
        cluster: Cluster,
        nodes: Arc<Nodes>,
        services: Vec<Service>,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        let shared = Shared::of(&cluster)?;
        self.note_whole(&shared, &nodes);
        if nodes.items.is_empty() {
            return Ok(vec![crate::refusals::no_nodes()]);
        }
        let all = self.pool_owners(&shared, &services);
        let group = shared.group();
        let request_nodes = || self.whole_node_list(&shared);
        if all.is_empty() {
            return Ok(Vec::new());
        }
        let follow = async |names: &Names| {
            let task = Task {
                read_scope: ReadScope::default(),
                request_nodes: &request_nodes,
                scope: Scope::Upkeep(names),
                planner: &|cloud| Ok(nodes::own(cloud, names)),
            };
            let mut whole = Plan::default();
            if let Err(failure) = self.executor.converge(task, &mut whole, cancel).await {
                whole.warn([Warning::new(
                    &failure.detail().reason,
                    format!("Service {}: {failure}", names.service),
                )]);
            }
            whole.warnings
        };
        let mut whole = Plan::default();
        let following_shared = async {
            let _paused = self.sharing.pause().await;
            let read_scope = ReadScope { groups: Some(&group), members: true, ..ReadScope::default() };
            let task = Task {
                read_scope,
                request_nodes: &request_nodes,
                scope: Scope::Cluster(&shared, &all),
                planner: &|cloud| Ok(nodes::shared(cloud, &shared, &all)),
            };
            self.executor.converge(task, &mut whole, cancel).await
        };
        let (followed, warnings) =
            tokio::join!(following_shared, join_all(Vec::from_iter(all.iter().map(follow))));
        followed?;
        if cancel.is_cancelled() {
            return Err(Failure::cancelled());
        }
        for warning in warnings.into_iter().flatten() {
            whole.warn(Some(warning).filter(|_| whole.warnings.len() < MAX_WARNINGS));
        }
        Ok(whole.warnings)
    }

    async fn orphans(&self, cluster: Cluster, live: Vec<Service>) -> Result<ListOrphansResponse, Failure> {
        let found = self.search(&Shared::or_unknown(&cluster)?, &live, None).await?;
        Ok(ListOrphansResponse {
            orphans: found.into_iter().map(|found| found.orphan).collect(),
            warnings: Vec::new(),
        })
    }

    async fn delete_orphan(
        &self,
        cluster: Cluster,
        live: Vec<Service>,
        resource: String,
        nodes: Option<Arc<Nodes>>,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        self.remove_orphan(&Shared::of(&cluster)?, &live, resource.trim(), nodes, cancel).await
    }
}
