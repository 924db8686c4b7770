//! Octavia load balancers, named and tagged as the stock provider does.
//!
//! `intent` reads a request, `plan` decides without I/O, and `execute` talks to OpenStack.

mod activity;
mod evidence;
mod execute;
mod features;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod intent;
mod model;
mod names;
mod plan;
mod refused_swaps;
mod survey;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cloudgate_common::openstack::failure;
use cloudgate_openstack::{Config, ErrorClass, OpenStack, config::Balancing};
use cloudgate_proto::{
    common::v1::{Cluster, Warning},
    loadbalancer::v1::{
        DescribeResponse, GetResponse, ListOrphansResponse, Outcome, PlanManyResponse, Service,
    },
};
use cloudgate_runtime::{CancellationToken, Failure, lock};
use futures::future::join_all;
use tokio::sync::OnceCell;
use tonic::Code;

pub use self::intent::annotations::KNOWN as ANNOTATIONS;
use self::{
    activity::Activity,
    execute::Executor,
    features::Features,
    intent::{
        Intent,
        annotations::{ADDRESS, ID, full_name},
    },
    plan::{Plan, RequestNodes, orphans::Search, world::World},
    refused_swaps::RefusedSwaps,
};
use crate::{Backend, Nodes, Request, Survey, access::Access};

/// One load balancer that is stuck must not keep the next change of nodes from all others for long.
const MAX_WAIT_FOR_NODES: Duration = Duration::from_secs(30);
const MAX_WARNINGS: usize = 5;

pub struct Octavia {
    config: Arc<Balancing>,
    executor: Executor,
    features: OnceCell<Features>,
    activity: Mutex<Activity>,
    refused_swaps: Mutex<RefusedSwaps>,
}

impl Octavia {
    pub fn new(config: &Config, cloud: OpenStack) -> Self {
        Self {
            executor: Executor::new(cloud, &config.balancing),
            config: Arc::new(config.balancing.clone()),
            features: OnceCell::new(),
            activity: Mutex::default(),
            refused_swaps: Mutex::default(),
        }
    }

    /// A guess would do harm: without tags, every listener looks like the owner's.
    async fn features(&self) -> Result<Features, Failure> {
        let reading = self.features.get_or_try_init(async || {
            self.check_enabled().await?;
            let root = cloudgate_openstack::Service::LoadBalancer.root();
            let document = self.executor.cloud.get(&root, "").await.map_err(|error| failure(&error))?;
            Features::read(&document.unwrap_or_default(), &self.config.provider).ok_or_else(|| {
                Failure::precondition(
                    "CloudMisconfigured",
                    "the load-balancer endpoint lists no API version 2",
                )
            })
        });
        reading.await.copied()
    }

    async fn intent(&self, Request { cluster, service, peers, .. }: &Request) -> Result<Intent, Failure> {
        Ok(Intent::read(cluster, service, &self.config, self.features().await?).with_peers(peers))
    }

    async fn search(&self, cluster: Cluster, live: &[Service]) -> Result<Search, Failure> {
        let features = self.features().await?;
        let config = self.config.clone();
        let project = self.executor.cloud.project_id().await.map_err(|error| failure(&error))?;
        let live = live.iter().map(|service| Intent::read(&cluster, service, &config, features)).collect();
        Ok(Search { cluster, project, config, features, live })
    }

    /// After a refusal, takes back what any process has done for an edit. Other failures are simply retried.
    async fn restore(
        &self,
        intent: &Intent,
        request: &Request,
        request_nodes: RequestNodes<'_>,
        refusal: Failure,
        cancel: &CancellationToken,
    ) -> Failure {
        if !execute::is_refusal(&refusal) {
            return refusal;
        }
        let was_half_swapped = self.is_half_swapped(intent, request_nodes).await;
        if was_half_swapped {
            lock(&self.refused_swaps).note(request, &refusal);
        }
        let planner = |world: &World| plan::restore(intent, request_nodes, world);
        if let Err(failure) = self.executor.converge(planner, self.executor.max_wait, cancel).await {
            tracing::warn!(%failure, "the next try takes back what a refused edit has left");
        }
        // Each sharer takes back only its own part, so they have to take turns.
        if was_half_swapped { refusal.retry_within(plan::SWAP_RETRY) } else { refusal }
    }

    /// Drift repair skips a refused Service, which could otherwise stay open for as long as nobody corrects it.
    async fn undo_hand_edits(
        &self,
        intent: &Intent,
        request: &Request,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) {
        let Some(served) = Access::read(&request.service.served_access) else { return };
        let request_nodes = RequestNodes { nodes: request.nodes.as_deref(), is_whole: false };
        let planner = |world: &World| plan::undo_hand_edits(intent, &served, request_nodes, world);
        match self.executor.converge(planner, self.executor.max_wait, cancel).await {
            Ok(plan) => {
                outcome.warnings.extend(plan.warnings);
                outcome.access = plan.access.map(|access| access.to_text()).unwrap_or_default();
            }
            Err(failure) => tracing::warn!(%failure, "cannot undo an edit by hand for a refused Service"),
        }
    }

    /// While the cloud cannot be read it is taken to be, so that the next try comes soon.
    async fn is_half_swapped(&self, intent: &Intent, request_nodes: RequestNodes<'_>) -> bool {
        let planner = |world: &World| plan::is_half_swapped(intent, request_nodes, world);
        !intent.peers.is_empty()
            && self
                .executor
                .read_and_plan(planner)
                .await
                .unwrap_or_else(|failure| !execute::is_refusal(&failure))
    }

    /// Goes by the list of `SyncNodes` if that is as new as the request's, or arrives meanwhile.
    async fn ensure(
        &self,
        intent: &Arc<Intent>,
        request: &Request,
        cancel: &CancellationToken,
    ) -> Result<Plan, Failure> {
        let cluster = &request.cluster.name;
        let uid = &intent.names.uid;
        let own = request.nodes.as_deref();
        let mut synced = {
            let mut activity = lock(&self.activity);
            activity.begin(uid, Some(intent.clone()));
            activity.synced(cluster)
        };
        let mut is_news = false;
        loop {
            let whole = synced.as_deref().filter(|synced| match own {
                Some(own) if own.order.epoch != 0 && synced.order.epoch != 0 => {
                    !synced.order.precedes(own.order)
                }
                _ => is_news,
            });
            let request_nodes = RequestNodes { nodes: whole.or(own), is_whole: whole.is_some() };
            let planner = |world: &World| plan::ensure(intent, request_nodes, world);
            let standing_refusal = lock(&self.refused_swaps).standing(request);
            let mut result = match standing_refusal {
                Some(refusal) => Err(refusal),
                None => self.executor.converge(planner, self.executor.max_wait, cancel).await,
            };
            if let Err(failure) = result {
                result = Err(Box::pin(self.restore(intent, request, request_nodes, failure, cancel)).await);
            }
            let mut activity = lock(&self.activity);
            let latest = activity.synced(cluster);
            is_news = latest.as_ref().map(Arc::as_ptr) != synced.as_ref().map(Arc::as_ptr);
            if !is_news || result.is_err() {
                activity.end(uid);
                return result;
            }
            synced = latest;
        }
    }
}

impl Backend for Octavia {
    async fn check_enabled(&self) -> Result<(), Failure> {
        if !self.config.enabled {
            let message = "[LoadBalancer] enabled: is false in the config";
            return Err(Failure::new(Code::Unimplemented, "Disabled", message));
        }
        match self.executor.cloud.lacks(cloudgate_openstack::Service::LoadBalancer).await {
            Ok(false) => Ok(()),
            Ok(true) => {
                let message =
                    "the catalog has no endpoint of type load-balancer, so this cloud has no Octavia";
                Err(Failure::new(Code::Unimplemented, "NotOffered", message))
            }
            // A wrong password is reported where people look: by each later call, in the Services' Events.
            Err(error) if error.class == ErrorClass::Denied => Ok(()),
            Err(error) => Err(failure(&error)),
        }
    }

    fn describe(&self) -> DescribeResponse {
        DescribeResponse {
            cloud: "openstack".into(),
            setting_prefixes: vec![full_name(""), "service.beta.kubernetes.io/".into()],
            peer_annotations: vec![full_name(ID)],
            all_node_labels: true,
            pools_per_service: true,
            ..DescribeResponse::default()
        }
    }

    fn delay(&self) -> Option<Warning> {
        self.executor.cloud.throttling().map(|notice| Warning::new("Throttled", notice.to_string()))
    }

    async fn get(&self, request: Request) -> Result<GetResponse, Failure> {
        let intent = self.intent(&request).await?;
        self.executor.read_and_plan(|world| plan::current(&intent, world)).await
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
        let intent = Arc::new(self.intent(&request).await?);
        if request.delete {
            lock(&self.activity).begin(&intent.names.uid, None);
            let request_nodes = RequestNodes { nodes: request.nodes.as_deref(), is_whole: false };
            let planner = |world: &World| plan::delete(&intent, request_nodes, world);
            let result = self.executor.converge(planner, self.executor.max_wait, cancel).await;
            lock(&self.activity).end(&intent.names.uid);
            outcome.warnings = result?.warnings;
            return Ok(());
        }
        outcome.warnings.clone_from(&intent.warnings);
        let ensured = self.ensure(&intent, &request, cancel).await;
        if ensured.as_ref().is_err_and(execute::is_refusal) {
            Box::pin(self.undo_hand_edits(&intent, &request, outcome, cancel)).await;
        }
        let Plan { serving, address, warnings, unserved, .. } = ensured?;
        outcome.access = intent.access().to_text();
        outcome.warnings.extend(warnings);
        outcome.unserved = unserved;
        outcome.ingress = vec![intent.ingress(&address)];
        let recorded = [(full_name(ID), serving), (full_name(ADDRESS), address)];
        let is_news = |(key, value): &(String, String)| request.service.annotations.get(key) != Some(value);
        outcome.set_annotations.extend(recorded.into_iter().filter(is_news));
        Ok(())
    }

    async fn sync_nodes(
        &self,
        cluster: Cluster,
        nodes: Arc<Nodes>,
        services: Vec<Service>,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        if nodes.items.is_empty() {
            return Ok(vec![crate::refusals::no_nodes()]);
        }
        let features = self.features().await?;
        lock(&self.activity).sync(&cluster.name, nodes.clone());
        let request_nodes = RequestNodes { nodes: Some(&nodes), is_whole: true };
        let follow = async |service: &Service| {
            let sent = Arc::new(Intent::read(&cluster, service, &self.config, features));
            let planner = |world: &World| {
                let intent = lock(&self.activity).to_follow(&sent);
                intent.map_or_else(
                    || Ok(Plan::default()),
                    |intent| plan::follow_nodes(&intent, request_nodes, world),
                )
            };
            let failure = self.executor.converge(planner, MAX_WAIT_FOR_NODES, cancel).await.err()?;
            let message = format!("Service {}/{}: {failure}", service.namespace, service.name);
            Some(Warning::new(&failure.detail().reason, message))
        };
        let warnings = join_all(Vec::from_iter(services.iter().map(follow))).await;
        if cancel.is_cancelled() {
            return Err(Failure::cancelled());
        }
        Ok(warnings.into_iter().flatten().take(MAX_WARNINGS).collect())
    }

    async fn orphans(&self, cluster: Cluster, live: Vec<Service>) -> Result<ListOrphansResponse, Failure> {
        let search = self.search(cluster, &live).await?;
        let orphans = self.executor.read_and_plan(|world| search.list(world)).await?;
        Ok(ListOrphansResponse { orphans, warnings: Vec::new() })
    }

    async fn delete_orphan(
        &self,
        cluster: Cluster,
        live: Vec<Service>,
        resource: String,
        nodes: Option<Arc<Nodes>>,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let search = self.search(cluster, &live).await?;
        let was_found = AtomicBool::new(false);
        let planner = |world: &World| {
            let plan = search.deletion(resource.trim(), nodes.as_deref(), world)?;
            was_found.fetch_or(plan.is_some(), Ordering::Relaxed);
            Ok(plan.unwrap_or_default())
        };
        self.executor.converge(planner, self.executor.max_wait, cancel).await?;
        was_found.into_inner().then_some(()).ok_or_else(|| crate::refusals::not_an_orphan(&resource))
    }
}
