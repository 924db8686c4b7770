//! Group commit for the router: one write removes routes, one adds them, and each route fails alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cloudgate_common::openstack::failure;
use cloudgate_openstack::{ApiError, ErrorClass, compute};
use cloudgate_runtime::{
    Failure,
    batch::{Committer, Ticket},
    isolate::Bisection,
    lock,
};
use futures::{StreamExt, stream};
use tonic::Code;

use super::{
    plan::{Owners, Plan, Served, Step, plan},
    router::{Edit, Port, Route, Router, World},
};
use crate::{
    Node, Outcome, Request,
    goal::{Goal, Problems, Wish},
};

const PORTS_AT_ONCE: usize = 16;
/// Ends the search for culprits when Neutron refuses everything.
const MAX_REFUSALS: u32 = 24;

pub struct Committing(pub Arc<Router>);

type Tickets = [Ticket<Request, Outcome>];

impl Committer for Committing {
    type Job = Request;
    type Output = Outcome;

    const QUEUE: &'static str = "router";

    async fn commit(&mut self, mut batch: Vec<Ticket<Request, Outcome>>) {
        let result = loop {
            batch.retain(|ticket| !ticket.abandoned());
            if batch.is_empty() {
                return;
            }
            match settle(&self.0, &batch).await {
                Err(failure) if failure == Failure::cancelled() => {}
                result => break result,
            }
        };
        for ticket in batch {
            let outcome = result.as_ref().map(|(goal, problems)| goal.outcome(&ticket.job, problems));
            ticket.answer(outcome.map_err(Failure::clone));
        }
    }

    /// The controller sends all nodes in one request, so there is no burst worth waiting for.
    fn crowd(&self) -> usize {
        1
    }
}

/// Observes and plans.
pub async fn prepare(router: &Router, requests: &[&Request]) -> Result<(World, Goal, Plan), Failure> {
    let world = router.observe().await?;
    let mut owners = Owners::new();
    // A request to delete has only the node's name.
    let servers =
        if requests.iter().any(|request| request.delete) { router.servers().await? } else { Vec::new() };
    for node in requests.iter().flat_map(|request| &request.nodes) {
        let server =
            compute::known_as(&servers, &node.name).ok().flatten().filter(|_| node.addresses.is_empty());
        let addresses =
            server.into_iter().flat_map(|server| server.fixed_addresses()).chain(node.addresses.clone());
        owners.extend(addresses.map(|address| (address, node.name.clone())));
    }
    let goal = Goal::of(requests.iter().copied(), |_| false);
    let mut served = lock(&router.served).clone();
    let deleted_nodes = requests.iter().flat_map(|request| &request.deleted_nodes);
    served.extend(deleted_nodes.flat_map(|node| routes_of(node, &world)));
    let plan = plan(&world, &goal, &owners, &served);
    Ok((world, goal, plan))
}

/// The routes that would serve a node, each with its machine's port if that still has the address.
fn routes_of(node: &Node, world: &World) -> Served {
    let mut routes = Served::new();
    for &next_hop in &node.addresses {
        // Its Node may have gone long ago, and its address to another cluster.
        let is_its_own =
            |port: &&Port| node.machine.is_empty() || port.device_id.eq_ignore_ascii_case(&node.machine);
        let port = world.port_at(next_hop).filter(is_its_own).map(|port| port.id.clone()).unwrap_or_default();
        routes.extend(node.ranges.iter().map(|&destination| (Route { destination, next_hop }, port.clone())));
    }
    routes
}

/// Notes the routes that serve a node or are about to, and forgets those that are gone.
fn remember(router: &Router, world: &World, goal: &Goal, plan: &Plan) {
    let present = BTreeSet::from_iter(&world.routes);
    let mut served = lock(&router.served);
    served.retain(|route, _| present.contains(route));
    for (key @ (_, destination), wish) in &goal.wishes {
        if let Wish::Via(Some(next_hop)) = *wish
            && let Some(port) = world.port_at(next_hop)
            && !plan.problems.routes.contains_key(key)
        {
            served.insert(Route { destination: *destination, next_hop }, port.id.clone());
        }
    }
}

async fn settle(router: &Router, batch: &Tickets) -> Result<(Goal, Problems), Failure> {
    let (world, goal, plan) =
        prepare(router, &Vec::from_iter(batch.iter().map(|ticket| &ticket.job))).await?;
    remember(router, &world, &goal, &plan);
    let mut pass = Pass { router, world, batch, problems: plan.problems };
    // A pair is only known to be ours while its route exists, so it is the last to come and the first to go.
    let removals = pass.edit_ports(Edit::Remove, plan.removals).await?;
    pass.edit_router(Edit::Remove, removals).await?;
    let mut additions = plan.additions;
    additions.retain(|step| step.key.as_ref().is_none_or(|key| !pass.problems.routes.contains_key(key)));
    let additions = pass.edit_router(Edit::Add, additions).await?;
    pass.edit_ports(Edit::Add, additions).await?;
    Ok((goal, pass.problems))
}

/// The writes for one batch. Each stage hands on the steps that got through it.
struct Pass<'a> {
    router: &'a Router,
    world: World,
    batch: &'a Tickets,
    problems: Problems,
}

/// Once a caller has left, the plan may hold what nobody wants any more, and is made again.
fn go_on(batch: &Tickets) -> Result<(), Failure> {
    if batch.iter().any(Ticket::abandoned) { Err(Failure::cancelled()) } else { Ok(()) }
}

impl Pass<'_> {
    fn fail(&mut self, steps: impl IntoIterator<Item = Step>, failure: &Failure) {
        for step in steps {
            match step.key {
                Some(key) => drop(self.problems.routes.insert(key, failure.clone())),
                None => self.problems.pruning = Some(failure.clone()),
            }
        }
    }

    async fn edit_router(&mut self, edit: Edit, steps: Vec<Step>) -> Result<Vec<Step>, Failure> {
        let (todo, mut done): (Vec<_>, Vec<_>) = steps.into_iter().partition(|step| step.on_router);
        let mut parts = Bisection::new(todo, Vec::new());
        let mut refusals = 0;
        let mut limit = None::<usize>;
        while let Some(mut part) = parts.next_part() {
            if let Some(limit) = limit {
                let room = limit.saturating_sub(self.world.routes.len()).min(part.len());
                self.fail(part.split_off(room), &full(limit));
                if part.is_empty() {
                    continue;
                }
            }
            go_on(self.batch)?;
            let routes = Vec::from_iter(part.iter().map(|step| step.route));
            let Err(error) = self.router.edit_routes(edit, &routes).await else {
                self.world.routes.retain(|route| !routes.contains(route));
                self.world.routes.extend(routes.iter().filter(|_| edit == Edit::Add));
                done.extend(part);
                continue;
            };
            tracing::warn!(%error, routes = part.len(), "a write of the router failed");
            refusals += 1;
            if let (None, Some(stated), Edit::Add) = (limit, stated_limit(&error), edit) {
                limit = Some(stated);
                part.extend(std::iter::from_fn(|| parts.next_part()).flatten());
                parts = Bisection::new(part, Vec::new());
            } else if error.class == ErrorClass::Quota && edit == Edit::Add {
                // A quota does not say how much room is left. The router is full once one route does not fit.
                if let Some(step) = parts.refused(part, |_| false) {
                    self.fail([step], &full(*limit.insert(self.world.routes.len())));
                }
            } else if error.class == ErrorClass::Rejected && refusals < MAX_REFUSALS {
                let is_named = |step: &Step| error.message.contains(&step.route.destination.to_string());
                self.fail(parts.refused(part, is_named), &failure(&error));
            } else {
                part.extend(std::iter::from_fn(|| parts.next_part()).flatten());
                self.fail(part, &failure(&error));
            }
        }
        Ok(done)
    }

    async fn edit_ports(&mut self, edit: Edit, steps: Vec<Step>) -> Result<Vec<Step>, Failure> {
        let mut by_port = BTreeMap::<Option<String>, Vec<Step>>::new();
        for step in steps {
            by_port.entry(step.port.clone()).or_default().push(step);
        }
        let Self { router, world, batch, .. } = &*self;
        let write = |(id, steps): (Option<String>, Vec<Step>)| async move {
            let ranges = Vec::from_iter(steps.iter().map(|step| step.route.destination));
            let written = async {
                let Some(port) = world.ports.iter().find(|port| Some(&port.id) == id.as_ref()) else {
                    return Ok(());
                };
                go_on(batch)?;
                router.edit_pairs(edit, port, &ranges).await.map_err(|error| failure(&error))
            };
            (written.await, steps)
        };
        let results: Vec<_> =
            stream::iter(by_port).map(write).buffer_unordered(PORTS_AT_ONCE).collect().await;
        let mut done = Vec::new();
        for (result, steps) in results {
            match result {
                Ok(()) => done.extend(steps),
                Err(failure) if failure == Failure::cancelled() => return Err(failure),
                Err(failure) => self.fail(steps, &failure),
            }
        }
        Ok(done)
    }
}

/// Before it had a quota for routes, Neutron ended its message with the limit.
fn stated_limit(error: &ApiError) -> Option<usize> {
    let last = error.message.trim_end_matches('.').rsplit(' ').next()?;
    last.parse().ok().filter(|_| error.code == "RoutesExhausted")
}

fn full(limit: usize) -> Failure {
    let message = format!(
        "the router has its limit of {limit} routes; the cloud's operator can raise the quota router_route, \
         or before Neutron 29 max_routes"
    );
    Failure::new(Code::ResourceExhausted, "QuotaExceeded", message)
}
