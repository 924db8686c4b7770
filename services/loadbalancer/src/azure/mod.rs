//! Azure Standard Load Balancers, named and tagged as the stock provider does.
//!
//! `intent` reads a request, `plan` decides without I/O, and `execute` talks to ARM.

mod evidence;
mod execute;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guard;
mod intent;
mod layout;
mod limits;
mod names;
mod plan;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use cloudgate_azure::{
    Arm,
    config::{Selector, balancing::BalancerConfiguration},
};
use cloudgate_proto::{
    common::v1::{Cluster, Warning},
    loadbalancer::v1::{
        DescribeResponse, GetResponse, Ingress, ListOrphansResponse, MachineMarks, Outcome, PlanManyResponse,
        Service, WriteLease,
    },
};
use cloudgate_runtime::{CancellationToken, Failure, lock};

pub use self::layout::Settings;
use self::{
    execute::{Ended, Executor, Membership, Observer},
    intent::{
        Footprint, Intent,
        annotations::{ADDITIONAL, ADDRESS_NAME, ADDRESS_NAME_V6, NO_FLOATING_IP, full_name},
        members::{self, Members},
    },
    layout::{Layout, Retired},
    plan::Memory,
};
use crate::{Backend, Nodes, Request, Survey};

/// One installation serves one cluster. The rest is room for a name mistyped in a call by hand.
const MAX_CLUSTERS: usize = 64;

pub struct Azure {
    arm: Arm,
    settings: Arc<Settings>,
    observer: Observer,
    sightings: evidence::Sightings,
    executors: Mutex<BTreeMap<(String, Retired), Arc<Executor>>>,
    membership: Membership,
    transit: Arc<execute::Transit>,
}

impl Azure {
    pub fn new(settings: Settings, arm: Arm) -> Self {
        let settings = Arc::new(settings);
        let observer = Observer::new(arm.clone(), settings.clone());
        Self {
            arm,
            settings,
            observer,
            sightings: evidence::Sightings::default(),
            executors: Mutex::default(),
            membership: Membership::default(),
            transit: Arc::default(),
        }
    }

    fn executor(&self, cluster: &Cluster) -> Result<Arc<Executor>, Failure> {
        self.executor_with(cluster, Retired::default())
    }

    /// One that also knows load balancers which Services have yet to leave.
    fn executor_with(&self, cluster: &Cluster, retired: Retired) -> Result<Arc<Executor>, Failure> {
        let mut executors = lock(&self.executors);
        let key = (cluster.name.clone(), retired.clone());
        if let Some(executor) = executors.get(&key) {
            return Ok(executor.clone());
        }
        if executors.len() >= MAX_CLUSTERS {
            return Err(Failure::invalid(
                "cluster.name",
                format!("this service has been given {MAX_CLUSTERS} other names, which is its limit"),
            ));
        }
        let layout = Layout::new(self.settings.clone(), &cluster.name, retired)?;
        let executor =
            Arc::new(Executor::new(layout, self.arm.clone(), &self.observer, self.transit.clone()));
        executors.insert(key, executor.clone());
        Ok(executor)
    }

    async fn members(&self, nodes: Option<&Arc<Nodes>>) -> Result<Option<Arc<Members>>, Failure> {
        let Some(nodes) = nodes else { return Ok(None) };
        self.membership.of(nodes, &self.settings, &self.arm).await.map(Some)
    }

    async fn converge(
        &self,
        request: Request,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let intent = Intent::read(&request, &self.settings, &mut outcome.warnings)?;
        outcome.unserved.extend(intent.goal.iter().filter_map(|goal| goal.access.unserved.clone()));
        if intent.own.kind == layout::Kind::Internal && !request.delete {
            outcome.name_mark = names::name_mark(&intent.own.prefix, &intent.own.name);
        }
        let members = self.members(request.nodes.as_ref()).await?;
        let cluster = request.cluster.clone();
        drop(request);
        let mut retired = Retired::default();
        loop {
            let executor = self.executor_with(&cluster, retired.clone())?;
            match executor.converge(&intent, members.as_ref(), outcome, cancel).await? {
                Ended::Settled => return Ok(()),
                Ended::OnRetired(more) => retired.include(more),
            }
        }
    }

    fn footprints(&self, live: &[Service]) -> Vec<Footprint> {
        live.iter().map(|service| Footprint::read(service, &self.settings)).collect()
    }

    /// The labels that one kind of selector looks at, in any configuration.
    fn labels(
        &self,
        selector: fn(&BalancerConfiguration) -> Option<&Selector>,
    ) -> impl Iterator<Item = String> {
        let selectors = self.settings.balancing.configurations.iter().filter_map(selector);
        selectors.flat_map(Selector::keys).collect::<BTreeSet<_>>().into_iter().map(Into::into)
    }
}

impl Backend for Azure {
    fn describe(&self) -> DescribeResponse {
        DescribeResponse {
            cloud: "azure".into(),
            setting_prefixes: vec![intent::annotations::full_name("")],
            node_labels: members::LABELS
                .map(Into::into)
                .into_iter()
                .chain(self.labels(|pair| Some(&pair.nodes)))
                .collect(),
            // With these, Services that have different addresses share destinations of security rules.
            // A new Service has no status yet that would show whose public IP it shares.
            peer_annotations: [NO_FLOATING_IP, ADDITIONAL, ADDRESS_NAME, ADDRESS_NAME_V6]
                .map(full_name)
                .into(),
            service_labels: self.labels(|pair| pair.services.as_ref()).collect(),
            namespace_labels: self.labels(|pair| pair.namespaces.as_ref()).collect(),
            endpoint_nodes: self.settings.has_several_pairs(),
            needs_departed_nodes: self.settings.pools_hold_interfaces,
            needs_name_marks: true,
            // AKS takes it while it changes the cluster's load balancers and scale sets.
            write_lease: Some(WriteLease {
                namespace: "kube-system".into(),
                name: "aks-managed-resource-locker".into(),
                holder: "cloud-controller-manager".into(),
                duration_seconds: 900,
                previous_holder_annotation: "aks-managed-resource-locker-previous-holder".into(),
            }),
            ..DescribeResponse::default()
        }
    }

    fn delay(&self) -> Option<Warning> {
        self.arm.throttling().map(|notice| Warning::new("Throttled", notice.to_string()))
    }

    async fn get(&self, request: Request) -> Result<GetResponse, Failure> {
        let intent = Intent::read(&request, &self.settings, &mut Vec::new())?;
        let (exists, addresses) = self
            .executor(&request.cluster)?
            .read_and_plan(&intent, None, &Memory::default(), plan::current)
            .await?;
        Ok(GetResponse { exists, ingress: addresses.iter().map(Ingress::at).collect() })
    }

    async fn plan(&self, survey: Survey) -> Result<PlanManyResponse, Failure> {
        let executor = self.executor(&survey.cluster)?;
        let mut members = self.members(survey.nodes.as_ref()).await?;
        if let Some((members, nodes)) = members.as_mut().zip(survey.nodes.as_ref())
            && !nodes.departed.is_empty()
        {
            let departed = Members::departed(nodes, &self.settings);
            let members = Arc::make_mut(members);
            members.outlive(departed.machines.keys());
            members.marks = departed.marks;
        }
        let read = |request: Result<Request, Failure>| {
            let mut warnings = Vec::new();
            (request.and_then(|request| Intent::read(&request, &self.settings, &mut warnings)), warnings)
        };
        let services = survey.requests.into_iter().map(read).collect();
        let live = survey.live.map(|live| self.footprints(&live));
        let nodes = plan::orphans::node_addresses(survey.nodes.as_deref());
        let live = live.as_deref().map(|live| (live, &nodes));
        executor.plan(services, members.as_deref(), survey.syncs_nodes, live).await
    }

    async fn apply(
        &self,
        request: Request,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let is_served = !request.delete && !request.service.ingress.is_empty();
        let served = is_served.then(|| (request.cluster.clone(), request.service.clone()));
        let applied = self.converge(request, outcome, cancel).await;
        if let Some((cluster, service)) = served.filter(|_| applied.as_ref().is_err_and(execute::is_refusal))
            && let Ok(executor) = self.executor(&cluster)
        {
            Box::pin(executor.undo_hand_edits(&service, outcome, cancel)).await;
        }
        applied
    }

    async fn sync_nodes(
        &self,
        cluster: Cluster,
        nodes: Arc<Nodes>,
        _: Vec<Service>,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        let members = self.membership.of(&nodes, &self.settings, &self.arm).await?;
        let departed = Members::departed(&nodes, &self.settings);
        self.executor(&cluster)?.sync_nodes(Members::clone(&members), &departed, cancel).await
    }

    async fn machine_marks(
        &self,
        cluster: &Cluster,
        nodes: &Nodes,
    ) -> Result<BTreeMap<String, MachineMarks>, Failure> {
        if !self.settings.pools_hold_interfaces {
            return Ok(BTreeMap::new());
        }
        self.executor(cluster)?.machine_marks(nodes).await
    }

    async fn orphans(&self, cluster: Cluster, live: Vec<Service>) -> Result<ListOrphansResponse, Failure> {
        self.executor(&cluster)?.orphans(&self.footprints(&live)).await
    }

    async fn delete_orphan(
        &self,
        cluster: Cluster,
        live: Vec<Service>,
        resource: String,
        nodes: Option<Arc<Nodes>>,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        self.executor(&cluster)?
            .delete_orphan(&self.footprints(&live), &resource.trim().into(), nodes.as_deref(), cancel)
            .await
    }
}
