//! Azure Standard Load Balancers, named and tagged as the stock provider does.
//!
//! `intent` reads a request, `plan` decides without I/O, and `execute` talks to ARM.

mod execute;
mod intent;
mod layout;
mod names;
mod plan;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use cloudgate_azure::Arm;
use cloudgate_proto::{
    common::v1::{Cluster, Warning},
    loadbalancer::v1::{
        DescribeResponse, GetResponse, Ingress, ListOrphansResponse, Outcome, PlanResponse, Service,
    },
};
use cloudgate_runtime::{CancellationToken, Failure, lock};

pub use self::layout::Settings;
use self::{
    execute::{Executor, Observer},
    intent::{
        Footprint, Intent,
        annotations::{NO_FLOATING_IP, full_name},
        members::{self, Members},
    },
    layout::Layout,
    plan::{Memory, Needs},
};
use crate::{Backend, Nodes, Request};

/// One installation serves one cluster. The rest is room for a name mistyped in a call by hand.
const MOST_CLUSTERS: usize = 64;

pub struct Azure {
    arm: Arm,
    settings: Arc<Settings>,
    observer: Arc<Observer>,
    executors: Mutex<HashMap<String, Arc<Executor>>>,
    /// The Services of one `EnsureMany` share a node list, and so share what is made of it.
    last_members: Mutex<(Weak<Nodes>, Arc<Members>)>,
}

impl Azure {
    pub fn new(settings: Settings, arm: Arm) -> Self {
        let settings = Arc::new(settings);
        let observer = Arc::new(Observer::new(arm.clone(), settings.clone()));
        Self { arm, settings, observer, executors: Mutex::default(), last_members: Mutex::default() }
    }

    fn executor(&self, cluster: &Cluster) -> Result<Arc<Executor>, Failure> {
        let mut executors = lock(&self.executors);
        if let Some(executor) = executors.get(&cluster.name) {
            return Ok(executor.clone());
        }
        if executors.len() >= MOST_CLUSTERS {
            return Err(Failure::invalid(
                "cluster.name",
                format!("this service has been given {MOST_CLUSTERS} other names, which is its limit"),
            ));
        }
        let layout = Layout::new(self.settings.clone(), &cluster.name)?;
        let executor = Arc::new(Executor::new(layout, self.arm.clone(), self.observer.clone()));
        executors.insert(cluster.name.clone(), executor.clone());
        Ok(executor)
    }

    fn members(&self, request: &Request) -> Option<Arc<Members>> {
        let (nodes, mut last) = (request.nodes.as_ref()?, lock(&self.last_members));
        if !last.0.ptr_eq(&Arc::downgrade(nodes)) {
            *last = (Arc::downgrade(nodes), Arc::new(Members::of(nodes, &self.settings)));
        }
        Some(last.1.clone())
    }
}

impl Backend for Azure {
    fn describe(&self) -> DescribeResponse {
        DescribeResponse {
            cloud: "azure".into(),
            node_labels: members::LABELS.map(Into::into).into(),
            // Without floating IP, the destinations of a Service's security rules are the nodes.
            peer_annotations: vec![full_name(NO_FLOATING_IP)],
            ..DescribeResponse::default()
        }
    }

    fn delay(&self) -> Option<Warning> {
        self.arm.throttling().map(|notice| Warning::new("Throttled", notice.to_string()))
    }

    async fn get(&self, request: Request) -> Result<GetResponse, Failure> {
        let intent = Intent::read(&request, &self.settings, &mut Vec::new())?;
        let (exists, addresses) =
            self.executor(&request.cluster)?.study(&intent, None, &Memory::default(), plan::current).await?;
        Ok(GetResponse {
            exists,
            ingress: addresses.iter().map(|address| Ingress { ip: address.to_string() }).collect(),
        })
    }

    async fn plan(&self, request: Request) -> Result<PlanResponse, Failure> {
        let mut warnings = Vec::new();
        let (intent, members) =
            (Intent::read(&request, &self.settings, &mut warnings)?, self.members(&request));
        let executor = self.executor(&request.cluster)?;
        let mut plan =
            executor.study(&intent, members.as_ref(), &Memory::default(), plan::preview::preview).await?;
        plan.warnings.splice(..0, warnings);
        Ok(plan)
    }

    async fn apply(
        &self,
        request: Request,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let (intent, members) =
            (Intent::read(&request, &self.settings, &mut outcome.warnings)?, self.members(&request));
        let executor = self.executor(&request.cluster)?;
        drop(request);
        executor.converge(&intent, members, outcome, cancel).await
    }

    async fn sync_nodes(
        &self,
        cluster: Cluster,
        nodes: Arc<Nodes>,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        self.executor(&cluster)?.sync_nodes(Members::of(&nodes, &self.settings), cancel).await
    }

    async fn orphans(&self, cluster: Cluster, live: Vec<Service>) -> Result<ListOrphansResponse, Failure> {
        let layout = Layout::new(self.settings.clone(), &cluster.name)?;
        let live: Vec<Footprint> =
            live.iter().map(|service| Footprint::read(service, &self.settings)).collect();
        let groups =
            live.iter().map(|service| &service.address_group).chain([&self.settings.network.resource_group]);
        let needs = Needs {
            addresses: groups.map(|group| self.settings.addresses(group)).collect(),
            ..Needs::default()
        };
        let world = self.observer.fresh(&needs).await?;
        plan::orphans::find(&layout, &live, &needs, &world)
    }
}
