//! Which routes to delete and make. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_gce::{Instance, Link, is_name};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::rivals::{NextHop, Rival, Rivals};
use crate::{Node, Outcome, Request, backend::unclaimed_route};

pub const CONFLICT: &str = "RouteConflict";
/// Leaves room for a hyphen and a UID in a name.
const MAX_CLUSTER_NAME: usize = 26;

/// A node's route that has this cluster's name in its own, or the UID of one of its Nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub name: String,
    pub range: IpNet,
    pub instance: Link,
    /// Whether the cloud says that its instance does not exist.
    pub is_blackhole: bool,
    /// What the cloud says is wrong with its instance, if that drops the route's packets.
    pub defect: Option<&'static str>,
}

/// What was read of the cloud, and what is known beside the request.
pub struct Observed<'a> {
    pub prefix: &'a str,
    pub project: &'a str,
    pub routes: &'a [Route],
    /// The network's other routes to machines.
    pub others: &'a [Rival],
    /// One result for each node of the request.
    pub instances: &'a [Result<Link, Failure>],
    /// The names of the routes that have been seen to lead to a Node of this cluster.
    pub seen: &'a BTreeSet<String>,
}

impl Observed<'_> {
    /// With no instance to compare, a route to one of the node's name is taken to be the node's.
    fn is_machine_of(&self, hop: &Link, node: &Node, instance: &Result<Link, Failure>) -> bool {
        hop.project() == self.project
            && hop.name() == Instance::name_of(&node.name)
            && instance.as_ref().ok().is_none_or(|instance| instance.zone() == hop.zone())
    }

    fn leads_to(&self, route: &Route, node: &Node, instance: &Result<Link, Failure>) -> bool {
        self.is_machine_of(&route.instance, node, instance)
    }

    /// The names of the routes that are provably this cluster's.
    ///
    /// A name proves nothing, since most clusters are called `kubernetes`, and stock's description leaves no room
    /// for a mark. So a route to a machine that exists, and is not known as a Node, may be another cluster's.
    pub fn own(&self, request: &Request) -> BTreeSet<String> {
        let nodes = request.nodes.iter().zip(self.instances);
        let by_name = BTreeMap::from_iter(nodes.map(|entry| (Instance::name_of(&entry.0.name), entry)));
        let uids = node_uids(request);
        let is_own = |route: &&Route| {
            let node = by_name.get(route.instance.name());
            self.seen.contains(&route.name)
                || has_uid(&route.name, &uids)
                || node.is_some_and(|(node, instance)| self.leads_to(route, node, instance))
        };
        self.routes.iter().filter(is_own).map(|route| route.name.clone()).collect()
    }
}

/// The writes for one range, in their order.
#[derive(Debug, Default)]
pub struct Edit {
    /// `None` when routes are only pruned.
    pub node: Option<String>,
    pub remove: Vec<Route>,
    pub add: Option<Route>,
    /// The node's routes from before the cluster was renamed. They go last, so that its traffic never stops.
    pub retire: Vec<Route>,
    /// A second, IPv6 range, which stock never routes. The node works without it.
    pub is_extra: bool,
}

/// What stands before a node's UID in the name of its route.
pub fn prefix(cluster: &str) -> Result<String, Failure> {
    let prefix = format!("{cluster:.MAX_CLUSTER_NAME$}-");
    if !is_name(&format!("{prefix}0")) {
        let problem = "routes are named after it, so it may have only lower-case letters, digits and hyphens";
        return Err(Failure::invalid("cluster.name", problem));
    }
    Ok(prefix)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_uid(text: &str) -> bool {
    text.len() == 36 && is_hex(&text.replace('-', ""), 32)
}

/// Stock takes any name with the prefix, and so cluster `prod` takes the routes of `prod-2`.
pub fn is_ours(name: &str, prefix: &str) -> bool {
    let is_second =
        |rest: &str| rest.strip_suffix("-v4").or(rest.strip_suffix("-v6")).is_some_and(|uid| is_hex(uid, 32));
    name.strip_prefix(prefix).is_some_and(|rest| is_uid(rest) || is_second(rest))
}

/// Without their hyphens, and with those of deleted Nodes.
pub fn node_uids(request: &Request) -> BTreeSet<String> {
    let ever_ours = request.nodes.iter().chain(&request.deleted_nodes);
    ever_ours.map(|node| node.uid.to_ascii_lowercase().replace('-', "")).collect()
}

/// Whether a route is named after one of the [`node_uids`], whichever cluster name stands before it.
pub fn has_uid(name: &str, uids: &BTreeSet<String>) -> bool {
    let digits = name.strip_suffix("-v4").or(name.strip_suffix("-v6")).unwrap_or(name).replace('-', "");
    let uid = digits.get(digits.len().saturating_sub(32)..);
    uid.is_some_and(|uid| uids.contains(uid))
}

/// Stock's name has no room for the family, so it goes to the first range alone.
fn new_name(
    prefix: &str,
    node: &Node,
    range: IpNet,
    is_free: impl Fn(&str) -> bool,
) -> Result<String, Failure> {
    let uid = node.uid.to_ascii_lowercase();
    if !is_uid(&uid) {
        return Err(Failure::invalid("node.uid", "must be a UUID, as in metadata.uid"));
    }
    let stocks = format!("{prefix}{uid}");
    if node.ranges.first() == Some(&range) && is_free(&stocks) {
        return Ok(stocks);
    }
    Ok(format!("{prefix}{}-v{}", uid.replace('-', ""), if range.addr().is_ipv4() { 4 } else { 6 }))
}

pub fn plan(request: &Request, observed: &Observed<'_>) -> (Vec<Edit>, Outcome) {
    let Observed { prefix, routes, instances, .. } = *observed;
    let mut edits = Vec::new();
    let mut outcome = Outcome::default();
    let proven = observed.own(request);
    let may_go = |route: &Route| {
        proven.contains(&route.name) || route.is_blackhole && route.instance.project() == observed.project
    };
    let taken = BTreeSet::from_iter(routes.iter().map(|route| route.name.as_str()));
    let spared = BTreeSet::from_iter(request.spared.iter().map(|node| Instance::name_of(node)));
    let mut by_range = BTreeMap::<_, Vec<_>>::new();
    let mut claimants = BTreeMap::<_, Vec<_>>::new();
    routes.iter().for_each(|route| by_range.entry(route.range).or_default().push(route));
    for (node, instance) in request.nodes.iter().zip(instances) {
        node.ranges.iter().for_each(|range| claimants.entry(*range).or_default().push((node, instance)));
    }
    let mut rivals = Rivals::default();
    observed.others.iter().for_each(|other| rivals.add(other.clone()));
    for route in routes.iter().filter(|route| !may_go(route) || spared.contains(route.instance.name())) {
        rivals.add(Rival::for_pods(format!("route {}", route.name), route.range, &route.instance));
    }
    // Of nodes whose ranges overlap, the one that has its route keeps it.
    let mut holders = BTreeMap::new();
    for (range, claimants) in &claimants {
        let present = by_range.get(range).map_or(&[][..], Vec::as_slice);
        for &(node, instance) in claimants {
            if let Some(route) = present.iter().find(|route| observed.leads_to(route, node, instance)) {
                rivals.add(Rival::for_pods(format!("node {}", node.name), *range, &route.instance));
                holders.insert(*range, (node, instance));
                break;
            }
        }
    }
    for (range, claimants) in claimants {
        let present = by_range.remove(&range).unwrap_or_default();
        let Some(&(node, instance)) = holders.get(&range).or(claimants.first()) else { continue };
        for (other, _) in claimants.iter().filter(|(other, _)| other.name != node.name) {
            outcome.failures.insert(other.name.clone(), conflict(range, &format!("node {}", node.name)));
        }
        let (serving, others): (Vec<_>, Vec<_>) =
            present.into_iter().cloned().partition(|route| observed.leads_to(route, node, instance));
        let is_extra = range.addr().is_ipv6() && node.ranges.first() != Some(&range);
        if request.delete {
            edits.push(Edit { node: Some(node.name.clone()), remove: serving, ..Edit::default() });
            continue;
        }
        let has_route = !serving.is_empty();
        let (own, renamed): (Vec<_>, Vec<_>) =
            serving.into_iter().partition(|route| is_ours(&route.name, prefix));
        let edit =
            |remove, add| Edit { node: Some(node.name.clone()), remove, add, retire: renamed, is_extra };
        let is_own_hop = |hop: &NextHop| match hop {
            NextHop::Instance(hop) => observed.is_machine_of(hop, node, instance),
            NextHop::Address(address) => node.addresses.contains(address),
        };
        let overlap = rivals.find(range, is_own_hop).map(|rival| rival.message(range));
        // Taking a working node out of service would mend nothing, but a new one must not be marked.
        let may_be_working = has_route || is_extra;
        if may_be_working && let Some(message) = &overlap {
            outcome.no_effect.insert(node.name.clone(), Warning::new(CONFLICT, message));
        }
        let is_inside = request.cluster_ranges.is_empty()
            || request.cluster_ranges.iter().any(|all| all.contains(&range));
        let must_stay =
            |route: &&Route| !is_inside || spared.contains(route.instance.name()) || !may_go(route);
        let planned = match (others.iter().find(must_stay), overlap) {
            (Some(route), _) if !own.is_empty() && (!is_inside || !may_go(route)) => {
                Ok(edit(Vec::new(), None))
            }
            (Some(route), _) if has_route && (!is_inside || !may_go(route)) => continue,
            (Some(route), _) if !may_go(route) => Err(unproven(route)),
            (Some(route), _) => Err(conflict(range, &format!("route {}", route.name))),
            // Two routes for one range would share its traffic.
            (None, _) if !own.is_empty() => Ok(edit(others, None)),
            (None, Some(message)) if !may_be_working => Err(Failure::precondition(CONFLICT, message)),
            (None, Some(_)) if !has_route => continue,
            // The route of the old name serves until the instance is found.
            (None, _) if has_route && instance.is_err() => continue,
            (None, _) => instance.clone().and_then(|instance| {
                let is_free =
                    |name: &str| !taken.contains(name) || others.iter().any(|route| route.name == name);
                let name = new_name(prefix, node, range, is_free)?;
                rivals.add(Rival::for_pods(format!("node {}", node.name), range, &instance));
                Ok(edit(others, Some(Route { name, range, instance, is_blackhole: false, defect: None })))
            }),
        };
        match planned {
            Ok(edit) => edits.push(edit),
            Err(failure) => drop(outcome.failures.insert(node.name.clone(), failure)),
        }
    }
    let is_prunable = |route: &&Route| {
        !spared.contains(route.instance.name())
            && request.prune_within.iter().any(|all| all.contains(&route.range))
    };
    let unneeded = by_range.into_values().flatten().filter(is_prunable).filter(|route| may_go(route));
    edits.extend(unneeded.map(|route| Edit { remove: vec![route.clone()], ..Edit::default() }));
    let kept = routes.iter().filter(is_prunable).filter(|route| !may_go(route));
    outcome.warnings.extend(kept.map(|route| {
        unclaimed_route(&format!("route {}", route.name), route.range, &route.instance.to_string())
    }));
    outcome.no_effect.extend(without_effect(request, routes));
    edits.retain(|edit| edit.add.is_some() || !edit.remove.is_empty() || !edit.retire.is_empty());
    (edits, outcome)
}

/// The nodes whose route leads to an instance that cannot pass its packets on to pods, by name.
pub fn without_effect(request: &Request, routes: &[Route]) -> BTreeMap<String, Warning> {
    let defective = Vec::from_iter(routes.iter().filter_map(|route| Some((route, route.defect?))));
    let judge = |node: &Node| {
        let (route, defect) = defective.iter().find(|(route, _)| {
            node.ranges.first() == Some(&route.range)
                && route.instance.name() == Instance::name_of(&node.name)
        })?;
        let message =
            format!("route {} has no effect, since instance {} {defect}", route.name, route.instance.name());
        Some((node.name.clone(), Warning::new("NextHopUnusable", message)))
    };
    request.nodes.iter().filter_map(judge).collect()
}

fn unproven(route: &Route) -> Failure {
    let holder = format!(
        "route {}, whose machine {} is no Node of this cluster; give each cluster a --cluster-cidr of its own, \
         or delete the route if its Node is gone",
        route.name, route.instance
    );
    conflict(route.range, &holder)
}

fn conflict(range: IpNet, holder: &str) -> Failure {
    Failure::precondition(CONFLICT, format!("{range} is also the range of {holder}"))
}
