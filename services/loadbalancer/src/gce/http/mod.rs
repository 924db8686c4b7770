//! External HTTP(S) load balancers, of the kind that ingress-gce makes.

mod backends;
mod fronts;
mod handover;
mod names;
mod plan;
mod protection;

use std::sync::atomic::{AtomicBool, Ordering};

use cloudgate_gce::Link;
use cloudgate_proto::loadbalancer::v1::{
    HttpLoadBalancerServiceEnsureResponse as Ensured, HttpLoadBalancerServiceGetResponse as Found,
    HttpLoadBalancerServicePlanResponse as Planned, Ingress,
};
use cloudgate_runtime::{CancellationToken, Failure};
use serde_json::Value;

pub use self::{
    backends::backend_ports,
    fronts::{fronts, recorded_rule},
    handover::contested,
    names::{Names, maker_of},
};
use self::{
    backends::{endpoints, node_port},
    plan::Wish,
};
use super::{
    Gce,
    execute::{ReadScope, Task},
    guard::{self, Scope},
    hosts::RequestNodes,
    names::Shared,
    plan::{CloudView, Plan, groups::port_name, sweep::Claims},
    survey::{changes, with_sweep},
    world::text,
};
use crate::{HttpBackend, HttpRequest};

/// A request, and what follows from it alone.
struct Job {
    request: HttpRequest,
    names: Names,
    url_map: Value,
    /// Unset if the cluster's stored id is neither needed nor given.
    shared: Option<Shared>,
    /// The name of the instance groups, if a backend is to be on them.
    group: Option<String>,
    /// Whether a trial rule was seen or planned. Otherwise a failure has left nothing to take back.
    is_replacing: AtomicBool,
}

impl Job {
    fn new(gce: &Gce, request: HttpRequest) -> Result<Self, Failure> {
        let uses_nodes =
            !request.delete && request.balancer.backends.iter().any(|backend| node_port(backend).is_some());
        let shared = (uses_nodes || !request.cluster.stored_id.is_empty())
            .then(|| Shared::of(&request.cluster))
            .transpose()?;
        let names = Names::of(&gce.settings().location, &request.cluster, &request.balancer)?;
        Ok(Self {
            group: shared.as_ref().filter(|_| uses_nodes).map(Shared::group),
            url_map: plan::url_map(&gce.settings().location, &request.balancer, &names),
            shared,
            names,
            request,
            is_replacing: false.into(),
        })
    }

    fn read_scope(&self) -> ReadScope<'_> {
        ReadScope {
            http: Some(&self.names.backend_prefix),
            groups: self.group.as_deref(),
            members: !self.request.delete,
            cluster: None,
            expected: &[],
            possible: &[],
            url_map: (!self.request.delete).then_some((&self.names.map, &self.url_map)),
        }
    }

    fn scope(&self) -> Scope<'_> {
        let balancer = (!self.request.delete).then_some(&self.request.balancer);
        Scope::Ingress(guard::Ingress { names: &self.names, shared: self.shared.as_ref(), balancer })
    }

    fn request_nodes(&self) -> RequestNodes {
        let pods = self.request.balancer.backends.iter().flat_map(endpoints).filter(|_| !self.request.delete);
        let nodes = self.request.nodes.clone().filter(|_| self.group.is_some());
        RequestNodes { nodes, is_whole: false, carriers: pods.map(|pod| pod.node_name.clone()).collect() }
    }

    fn plan(&self, cloud: CloudView<'_>) -> Result<Plan, Failure> {
        let balancer = &self.request.balancer;
        let names = &self.names;
        if !self.request.delete {
            let shared = self.group.as_ref().and(self.shared.as_ref());
            let planned = plan::ensure(cloud, &Wish { balancer, names, url_map: &self.url_map, shared });
            let is_planned =
                |link: &Link| planned.iter().flat_map(|plan| &plan.steps).any(|step| step.link == *link);
            let trials = [&names.plain.trial, &names.secure.trial];
            if trials.into_iter().any(|trial| cloud.world.has(trial) || is_planned(trial)) {
                self.is_replacing.store(true, Ordering::Relaxed);
            }
            return planned;
        }
        let is_users = |link: &Link| *link == names.address && link.name() == balancer.address_name;
        let mut plan = Plan::default();
        plan::clear(&mut plan, cloud.world, names, is_users);
        // Nothing would ever report endpoint groups that are left there, so the deletion waits for the zone.
        if let Some(failure) = cloud.world.unread_zones.values().next().filter(|_| plan.steps.is_empty()) {
            return Err(failure.clone());
        }
        // An earlier call may have removed the backend services, which name them too.
        plan.frees.ports.extend(self.ports());
        Ok(plan)
    }

    /// Puts back the forwarding rules that were being replaced when `failure` came, and returns what to report.
    async fn take_back(&self, gce: &Gce, failure: Failure, cancel: &CancellationToken) -> Failure {
        if !self.is_replacing.load(Ordering::Relaxed) || cancel.is_cancelled() {
            return failure;
        }
        let task = Task {
            read_scope: ReadScope { url_map: None, ..self.read_scope() },
            request_nodes: &RequestNodes::default,
            scope: self.scope(),
            planner: &|cloud| Ok(fronts::undo(cloud.world, &self.names)),
        };
        match gce.executor.converge(task, &mut Plan::default(), cancel).await {
            Err(second) if second != failure => {
                let message = format!("{failure}; what was begun could not be taken back: {second}");
                Failure::new(failure.code(), &failure.detail().reason, message)
            }
            _ => failure,
        }
    }

    /// The parts that the load balancer may have, found by name and by following their links.
    async fn parts(&self, gce: &Gce) -> Result<Vec<Link>, Failure> {
        let location = &gce.settings().location;
        let mut parts = Vec::from_iter(self.names.single_parts().map(Link::clone));
        let mut unread = vec![self.names.map.clone(), self.names.secure.proxy.clone()];
        while let Some(link) = unread.pop() {
            let resource = Box::pin(gce.executor.reader.get(&link)).await?.unwrap_or_default();
            let json = resource.to_string();
            for linked in json.split('"').filter_map(|word| location.link(word)) {
                if self.names.has(&linked) && !parts.contains(&linked) {
                    unread.extend((linked.kind() == "backendServices").then(|| linked.clone()));
                    parts.push(linked);
                }
            }
        }
        Ok(parts)
    }

    fn ports(&self) -> impl Iterator<Item = String> {
        self.request.balancer.backends.iter().filter_map(node_port).map(port_name)
    }
}

#[tonic::async_trait]
impl HttpBackend for Gce {
    async fn get(&self, request: HttpRequest) -> Result<Found, Failure> {
        let job = Job::new(self, request)?;
        let world = self
            .executor
            .snapshot(ReadScope { url_map: None, ..job.read_scope() }, &RequestNodes::default())
            .await?
            .world;
        let rule = [&job.names.plain, &job.names.secure].into_iter().find_map(|front| world.get(&front.rule));
        let mut resources = Vec::from_iter(plan::parts(&world, &job.names).iter().map(Link::to_string));
        resources.sort();
        let ingress = Vec::from_iter(rule.map(|rule| Ingress::at(text(&rule["IPAddress"]))));
        Ok(Found { exists: !resources.is_empty(), ingress, resources })
    }

    async fn plan(&self, request: HttpRequest) -> Result<Planned, Failure> {
        let job = Job::new(self, request)?;
        let mut snapshot = self.executor.snapshot(job.read_scope(), &job.request_nodes()).await?;
        if let Some(shared) = &job.shared {
            // Whether the groups go depends on the internal load balancers too.
            let group = shared.group();
            let others = self
                .executor
                .snapshot(
                    ReadScope { groups: Some(&group), ..ReadScope::default() },
                    &RequestNodes::default(),
                )
                .await?;
            for (collection, list) in others.world.lists {
                if matches!(collection.kind(), "backendServices" | "instanceGroups") {
                    snapshot.world.lists.entry(collection).or_insert(list);
                }
            }
        }
        let mut plan = snapshot.play_out(false, job.scope(), &|cloud| job.plan(cloud))?;
        if let Some(shared) = &job.shared {
            plan = with_sweep(&mut snapshot, shared, plan)?;
        }
        plan.warn(snapshot.hosts.warning());
        Ok(Planned { warnings: std::mem::take(&mut plan.warnings), changes: changes(plan) })
    }

    async fn apply(&self, request: HttpRequest, cancel: &CancellationToken) -> Result<Ensured, Failure> {
        let job = Job::new(self, request)?;
        let mut whole = Plan::default();
        let claims = Claims::from_iter(
            job.group.clone().into_iter().chain(job.ports().filter(|_| !job.request.delete)),
        );
        let claim = self.sharing.claim(claims).await;
        // The cloud refuses to create what exists, so only a deletion could be misled by a list.
        let expected = if job.request.delete { job.parts(self).await? } else { Vec::new() };
        let task = Task {
            read_scope: ReadScope { expected: &expected, ..job.read_scope() },
            request_nodes: &|| job.request_nodes(),
            scope: job.scope(),
            planner: &|cloud| job.plan(cloud),
        };
        let converged = match self.executor.converge(task, &mut whole, cancel).await {
            Err(failure) => Err(job.take_back(self, failure, cancel).await),
            Ok(()) => Ok(()),
        };
        drop(claim);
        // Also after a failure, since a deleted backend service was all that showed whose its named port is.
        let swept = match &job.shared {
            Some(shared) => self.sharing.sweep(shared, whole.frees.clone(), cancel).await,
            None => Ok(Vec::new()),
        };
        whole.warn(converged.and(swept)?);
        let ingress = Vec::from_iter((!job.request.delete).then(|| Ingress::at(&whole.address)));
        Ok(Ensured { ingress, warnings: whole.warnings })
    }
}
