//! Routes on Compute Engine: a resource for each range of each node, so they are all written at once.

mod evidence;
mod plan;
mod rivals;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use cloudgate_common::{
    gce::{Inventory, failure, no_instance},
    listing::Freshness,
};
use cloudgate_gce::{Compute, Config, ErrorClass, Link, Query, Verb};
use cloudgate_proto::{
    common::v1::{Action, Change, Cluster, Evidence},
    routes::v1::{self as api, DescribeResponse},
};
use cloudgate_runtime::{CancellationToken, Failure, lock};
use futures::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};
use tonic::Code;

use self::{
    plan::{Edit, Observed, Route},
    rivals::{NextHop, Rival},
};
use crate::{Backend, Node, Outcome, Request, evidence::Inquiry};

const DESCRIPTION: &str = "k8s-node-route";
const PRIORITY: u64 = 1000;
/// As in stock.
const MAX_AT_ONCE: usize = 200;
const MAX_ROUNDS: usize = 3;
/// Compute Engine accepts a route that cannot work, and says so only in the route's warnings.
const DEFECTS: [(&str, &str); 2] = [
    ("NEXT_HOP_CANNOT_IP_FORWARD", "may not forward packets; set its canIpForward"),
    ("NEXT_HOP_INSTANCE_NOT_ON_NETWORK", "is not on the route's network; check network-name"),
];

/// An edit that did not go through.
struct Failed {
    /// `None` when routes were only pruned.
    node: Option<String>,
    failure: Failure,
    /// Whether the node can run pods without the route.
    is_usable: bool,
}

pub struct Gce {
    compute: Compute,
    inventory: Inventory,
    /// By cluster id, the routes that have led to its Nodes. Forgetting them only keeps a route for longer.
    seen: Mutex<BTreeMap<String, BTreeSet<String>>>,
}

impl Gce {
    pub fn new(config: &Config, compute: Compute) -> Self {
        Self { inventory: Inventory::new(config, compute.clone(), false), compute, seen: Mutex::default() }
    }

    fn link(&self, route: &Route) -> Link {
        self.compute.location().global("routes").at(&route.name)
    }

    /// The node routes whose names `is_ours` takes, and the network's other routes to machines.
    async fn observe(&self, is_ours: impl Fn(&str) -> bool) -> Result<(Vec<Route>, Vec<Rival>), Failure> {
        let location = self.compute.location();
        let fields = "name,description,network,destRange,priority,tags,nextHopInstance,nextHopIp,warnings";
        let query = Query { filter: "", fields, page_size: None };
        let listed: Vec<Value> =
            self.compute.list(&location.global("routes"), query).await.map_err(failure)?;
        let mut routes = Vec::new();
        let mut others = Vec::new();
        for route in &listed {
            let text = |key: &str| route[key].as_str().unwrap_or_default();
            let Ok(range) = text("destRange").parse() else { continue };
            if location.link(text("network")).as_ref() != Some(&location.network) {
                continue;
            }
            let name = text("name");
            let is_pod_range = text("description") == DESCRIPTION;
            let next_hop = match (location.link(text("nextHopInstance")), text("nextHopIp").parse()) {
                (Some(instance), _) if is_pod_range && is_ours(name) => {
                    let warnings = || route["warnings"].as_array().into_iter().flatten();
                    let warns = |code: &str| warnings().any(|warning| warning["code"] == code);
                    let is_blackhole = warns("NEXT_HOP_INSTANCE_NOT_FOUND");
                    let defect = DEFECTS.into_iter().find(|(code, _)| warns(code)).map(|(_, defect)| defect);
                    routes.push(Route { name: name.into(), range, instance, is_blackhole, defect });
                    continue;
                }
                (Some(instance), _) => NextHop::Instance(instance),
                (None, Ok(address)) => NextHop::Address(address),
                (None, Err(_)) => continue,
            };
            // A fallback gets no traffic, and a route with tags is a detour that somebody chose.
            let is_fallback = route["priority"].as_u64().is_some_and(|priority| priority > PRIORITY);
            if !is_fallback && route["tags"][0].is_null() {
                others.push(Rival { holder: format!("route {name}"), range, next_hop, is_pod_range });
            }
        }
        Ok((routes, others))
    }

    /// The routes that have the cluster's name.
    async fn named_after(&self, cluster: &Cluster) -> Result<Vec<Route>, Failure> {
        let prefix = plan::prefix(&cluster.name)?;
        Ok(self.observe(|name| plan::is_ours(name, &prefix)).await?.0)
    }

    /// In the wrong project every node seems to lack its route. Failing as a whole takes none out of service.
    async fn check_project(&self, request: &Request, freshness: Freshness) -> Result<(), Failure> {
        let names = Vec::from_iter(request.nodes.iter().map(|node| node.name.as_str()));
        let Some(other) = self.inventory.other_network(&names, freshness).await? else { return Ok(()) };
        let message = format!("the nodes are in network {}; use {}", other.network, other.correction());
        Err(Failure::precondition("NodesInOtherNetwork", message))
    }

    /// Also returns the names of the routes that are the cluster's, or will be.
    async fn prepare(&self, request: &Request) -> Result<(Vec<Edit>, Outcome, BTreeSet<String>), Failure> {
        let prefix = plan::prefix(&request.cluster.name)?;
        let seen = lock(&self.seen).get(&request.cluster.id).cloned().unwrap_or_default();
        let uids = plan::node_uids(request);
        // A Node's UID finds the routes that were made while the cluster had another name.
        let is_ours =
            |name: &str| plan::is_ours(name, &prefix) || plan::has_uid(name, &uids) || seen.contains(name);
        let (routes, others) = self.observe(is_ours).await?;
        // A machine that was made again under its name may be in another zone now.
        let freshness = Freshness {
            allows_recent: routes.iter().all(|route| !route.is_blackhole),
            ..Freshness::recent()
        };
        if routes.is_empty() && !request.delete {
            self.check_project(request, freshness).await?;
        }
        let find = async |node: &Node| {
            let is_needed = !request.delete && !node.ranges.is_empty();
            let found = if is_needed { self.inventory.find(&node.name, "", freshness).await? } else { None };
            found.map(|(link, _)| link).ok_or_else(|| no_instance(&node.name))
        };
        let instances = join_all(Vec::from_iter(request.nodes.iter().map(find))).await;
        let project = &self.compute.location().project;
        let observed = Observed {
            prefix: &prefix,
            project,
            routes: &routes,
            others: &others,
            instances: &instances,
            seen: &seen,
        };
        let (edits, outcome) = plan::plan(request, &observed);
        let mut own = observed.own(request);
        own.extend(edits.iter().filter_map(|edit| Some(edit.add.as_ref()?.name.clone())));
        Ok((edits, outcome, own))
    }

    async fn execute(&self, edit: Edit, cancel: &CancellationToken) -> Result<(), Failed> {
        let failed = |failure, is_usable| Err(Failed { node: edit.node.clone(), failure, is_usable });
        let deletion = |route: &Route| (self.link(route), Verb::Delete, Value::Null);
        let addition = edit.add.as_ref().map(|route| {
            let body = json!({
                "name": route.name,
                "description": DESCRIPTION,
                "network": self.compute.location().network,
                "destRange": route.range.to_string(),
                "nextHopInstance": route.instance,
                "priority": PRIORITY,
            });
            (self.link(route), Verb::Insert, body)
        });
        let mut writes = Vec::from_iter(edit.remove.iter().map(deletion));
        writes.extend(addition);
        writes.extend(edit.retire.iter().map(deletion));
        for (index, (link, verb, body)) in writes.into_iter().enumerate() {
            if cancel.is_cancelled() {
                return failed(Failure::cancelled(), false);
            }
            if let Err(error) = Box::pin(self.compute.write(&link, &verb, &body)).await {
                // A network without IPv6 must not take a working node out of service.
                if edit.is_extra && verb == Verb::Insert && error.class == ErrorClass::Rejected {
                    let message = format!(
                        "its IPv6 range has no route, so pods there are not reached over IPv6: {error}"
                    );
                    return failed(Failure::precondition("SecondRouteRefused", message), true);
                }
                // The route of the old name still serves, once those that lead elsewhere have gone.
                let has_route = !edit.retire.is_empty() && index >= edit.remove.len();
                return failed(failure(error), has_route);
            }
        }
        Ok(())
    }

    fn change(&self, route: &Route, action: Action) -> Change {
        let can_cut_traffic = action == Action::Delete;
        let detail = |(name, value)| match can_cut_traffic {
            true => format!("{name}: {value} -> none"),
            false => format!("{name}: none -> {value}"),
        };
        let values =
            [("destRange", route.range.to_string()), ("nextHopInstance", route.instance.name().into())];
        let resource = self.link(route).to_string();
        let details = values.map(detail).into();
        Change { action: action.into(), resource, details, can_cut_traffic, ..Change::default() }
    }
}

impl Backend for Gce {
    fn describe(&self) -> DescribeResponse {
        DescribeResponse { needs_deleted_nodes: true, ..DescribeResponse::default() }
    }

    async fn list(&self, cluster: Cluster) -> Result<Vec<api::Route>, Failure> {
        let shown = |route: Route| api::Route {
            name: route.name,
            node_name: route.instance.name().into(),
            destination: route.range.to_string(),
            next_hop: String::new(),
            blackhole: route.is_blackhole,
        };
        Ok(self.named_after(&cluster).await?.into_iter().map(shown).collect())
    }

    async fn place(&self) -> Result<String, Failure> {
        Ok(self.compute.location().network.to_string())
    }

    async fn evidence(&self, inquiry: Inquiry) -> Result<Vec<Evidence>, Failure> {
        evidence::read(&self.compute, &self.inventory, &inquiry).await
    }

    async fn plan(&self, request: Request) -> Result<(Vec<Change>, Outcome), Failure> {
        let (edits, outcome, _) = self.prepare(&request).await?;
        let mut changes = Vec::new();
        for edit in edits {
            changes.extend(edit.remove.iter().map(|route| self.change(route, Action::Delete)));
            changes.extend(edit.add.iter().map(|route| self.change(route, Action::Create)));
            let retired = |route| Change { can_cut_traffic: false, ..self.change(route, Action::Delete) };
            changes.extend(edit.retire.iter().map(retired));
        }
        Ok((changes, outcome))
    }

    async fn apply(&self, request: Request, cancel: &CancellationToken) -> Result<Outcome, Failure> {
        let mut round = 1;
        loop {
            let (edits, mut outcome, own) = self.prepare(&request).await?;
            lock(&self.seen).insert(request.cluster.id.clone(), own);
            let adds_routes = edits.iter().any(|edit| edit.add.is_some());
            let writes = Vec::from_iter(edits.into_iter().map(|edit| self.execute(edit, cancel)));
            let results: Vec<_> = stream::iter(writes).buffer_unordered(MAX_AT_ONCE).collect().await;
            if cancel.is_cancelled() {
                return Err(Failure::cancelled());
            }
            // A name that is taken may be this very route's, made by another call. Stock assumes so.
            let mut has_conflict = false;
            for Failed { node, failure, is_usable } in results.into_iter().filter_map(Result::err) {
                has_conflict |= failure.code() == Code::Aborted;
                match node {
                    // A failure of its first range says more.
                    Some(node) if is_usable && outcome.failures.contains_key(&node) => {}
                    Some(node) => {
                        if is_usable {
                            outcome.usable.insert(node.clone());
                        } else {
                            outcome.usable.remove(&node);
                        }
                        outcome.failures.insert(node, failure);
                    }
                    None => outcome.prune_failure = Some(failure),
                }
            }
            if !has_conflict || round == MAX_ROUNDS {
                // A new route's warnings show only when it is read.
                if adds_routes {
                    let routes = self.named_after(&request.cluster).await?;
                    outcome.no_effect.retain(|_, cause| cause.reason == plan::CONFLICT);
                    outcome.no_effect.extend(plan::without_effect(&request, &routes));
                }
                return Ok(outcome);
            }
            round += 1;
        }
    }
}
