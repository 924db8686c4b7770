//! From a goal and the table as it is, to steps. No I/O and no clock.
//!
//! ARM allows one route for each range, so a step is all that happens to one range. The route of a
//! reused range is thus replaced in one write, however a batch is split.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::network::route_table::RouteTable;
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::{limit::Limit, names};
use crate::goal::{Goal, Problems, Takeover, Wish, conflict};

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub name: String,
    pub next_hop: Option<IpAddr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub range: IpNet,
    /// The node whose wish this serves. `None` for pruning.
    pub node: Option<String>,
    pub old: Option<Route>,
    pub new: Option<Route>,
}

#[derive(Default)]
pub struct Plan {
    /// Removals come first, since they make room.
    pub steps: Vec<Step>,
    pub problems: Problems,
    /// Whether it would give the table the cluster's first routes.
    pub is_first: bool,
}

impl Problems {
    pub fn add(&mut self, step: &Step, failure: Failure) {
        // A rename that fails leaves a route that works.
        if step.old.as_ref().zip(step.new.as_ref()).is_some_and(|(old, new)| old.next_hop == new.next_hop) {
            return;
        }
        match &step.node {
            Some(node) => drop(self.routes.insert((node.clone(), step.range), failure)),
            None => self.pruning = Some(failure),
        }
    }
}

/// A route in the table, and the node that it belongs to, if any.
struct Present {
    route: Route,
    owner: Option<String>,
    /// Whether it may lead to a machine of another cluster.
    is_kept: bool,
}

fn survey(table: &RouteTable, goal: &Goal, kept: &BTreeSet<IpNet>) -> BTreeMap<IpNet, Present> {
    let routes = table.routes.iter().filter_map(|entry| {
        let name = entry.name.to_ascii_lowercase();
        let route = Route { name: entry.name.clone(), next_hop: entry.view.next_hop() };
        let range = entry.view.address_prefix.parse().ok()?;
        // A user's route may have any name, so a deleted Node's must also have its range and its address.
        let was_of_node =
            goal.deleted.get(&(name.clone(), range)).is_some_and(|hop| route.next_hop == Some(*hop));
        let is_old_style = goal.nodes.contains(&name) || goal.spared.contains(&name) || was_of_node;
        let owner = names::node_of(&name).map(Into::into).or(is_old_style.then_some(name));
        Some((range, Present { route, owner, is_kept: kept.contains(&range) }))
    });
    routes.collect()
}

/// `kept` holds the ranges whose routes may be another cluster's.
/// `barred` holds the ranges that must not be written, each with the reason.
pub fn plan(
    table: &RouteTable,
    goal: &Goal,
    kept: &BTreeSet<IpNet>,
    barred: &BTreeMap<IpNet, Failure>,
    limit: Option<&Limit>,
) -> Plan {
    let present = survey(table, goal, kept);
    let mut plan = Plan::default();
    let mut puts = Vec::new();
    let wish_of = |node: &String, range| goal.wishes.get(&(node.clone(), range)).copied();

    // Of two nodes with one range, the one that has the route keeps it. A spared node may have any range.
    let mut claims: BTreeMap<IpNet, &str> = present
        .iter()
        .filter_map(|(range, present)| Some((*range, present.owner.as_ref()?)))
        .filter(|(range, owner)| {
            wish_of(owner, *range).map_or(goal.spared.contains(*owner), |wish| wish != Wish::Gone)
        })
        .map(|(range, owner)| (range, owner.as_str()))
        .collect();
    for (key @ (node, range), wish) in &goal.wishes {
        let Wish::Via(next_hop) = *wish else { continue };
        let old = present.get(range);
        let takeover = goal.takeovers.get(key).copied().unwrap_or(Takeover::Nothing);
        let route = || route_for(node, *range, next_hop, old, takeover);
        let wanted = match claims.get(range) {
            Some(other) if other != node => {
                Err(conflict(format!("{range} is also the range of node {other}")))
            }
            Some(_) => route(),
            None => goal.check_overlap(node, *range, &claims).and_then(|()| route()),
        };
        match wanted {
            Err(failure) => drop(plan.problems.routes.insert(key.clone(), failure)),
            Ok(new) => {
                claims.insert(*range, node);
                if new.is_some() {
                    let old = old.map(|old| old.route.clone());
                    puts.push(Step { range: *range, node: Some(node.clone()), old, new });
                }
            }
        }
    }

    let removals =
        present.iter().filter(|(range, _)| !claims.contains_key(range)).filter_map(|(range, old)| {
            let owner = old.owner.as_ref()?;
            let is_deleted = wish_of(owner, *range) == Some(Wish::Gone);
            let is_orphan = !old.is_kept && goal.prunes(owner, *range);
            let node = is_deleted.then(|| owner.clone());
            (is_deleted || is_orphan).then(|| Step {
                range: *range,
                node,
                old: Some(old.route.clone()),
                new: None,
            })
        });

    let is_the_clusters = |(range, present): (&IpNet, &Present)| {
        let is_named_as_ours = |owner: &String| goal.nodes.contains(owner) || goal.prunes(owner, *range);
        !present.is_kept && present.owner.as_ref().is_some_and(is_named_as_ours)
    };
    plan.is_first = !puts.is_empty() && !present.iter().any(is_the_clusters);

    let mut size = table.routes.iter().count();
    for step in removals.chain(puts) {
        let full = limit.filter(|limit| step.old.is_none() && size >= limit.most).map(Limit::failure);
        match barred.get(&step.range).cloned().or(full) {
            Some(failure) => plan.problems.add(&step, failure),
            None => {
                size = size + usize::from(step.new.is_some()) - usize::from(step.old.is_some());
                plan.steps.push(step);
            }
        }
    }
    plan
}

/// For each stock-named route of ours that `text` names, the step that would make it.
pub fn named_in(text: &str, table: &RouteTable, goal: &Goal, kept: &BTreeSet<IpNet>) -> Vec<Step> {
    let text = text.to_ascii_lowercase();
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter));
    let words = BTreeSet::from_iter(words.map(|word| word.trim_matches('.')));
    let steps =
        survey(table, goal, kept).into_iter().filter_map(|(range, Present { route, is_kept, .. })| {
            let name = route.name.to_ascii_lowercase();
            let owner = names::node_of(&name).filter(|_| words.contains(name.as_str()))?.to_owned();
            let wish = goal.wishes.get(&(owner.clone(), range));
            let is_ours =
                wish.map_or(!is_kept && goal.prunes(&owner, range), |wish| *wish != Wish::LeftAlone);
            is_ours.then_some(Step {
                range,
                node: Some(owner),
                old: None,
                new: Some(Route { name, ..route }),
            })
        });
    steps.collect()
}

/// The route to write for a node's range. `None` if what is there will do.
fn route_for(
    node: &str,
    range: IpNet,
    next_hop: Option<IpAddr>,
    old: Option<&Present>,
    takeover: Takeover,
) -> Result<Option<Route>, Failure> {
    let name = names::route(node, range);
    let is_served = old.is_some_and(|old| match (&old.owner, next_hop) {
        (Some(owner), None) => owner == node && old.route.next_hop.is_some(),
        (Some(_), Some(_)) => old.route.next_hop == next_hop && old.route.name.eq_ignore_ascii_case(&name),
        (None, _) => next_hop.is_some() && old.route.next_hop == next_hop,
    });
    if is_served {
        return Ok(None);
    }
    if next_hop.is_none() {
        let message = format!("node {node} has no InternalIP in the address family of {range}");
        return Err(Failure::precondition("NoNodeAddress", message));
    }
    if let Some(Present { route, owner, is_kept }) = old {
        let obstacle = match owner {
            Some(owner) if owner == node => None,
            Some(_) if takeover == Takeover::Nothing => Some("outside the cluster's ranges"),
            Some(_) => is_kept.then_some("for a machine that may be another cluster's"),
            None => Some("not a node's"),
        };
        if let Some(why) = obstacle {
            return Err(conflict(format!("{range} already has the route {}, which is {why}", route.name)));
        }
    }
    if name.len() <= names::LONGEST {
        return Ok(Some(Route { name, next_hop }));
    }
    // An old-style name fits where the new one does not.
    match old.map(|old| &old.route).filter(|old| old.name.eq_ignore_ascii_case(node)) {
        Some(old) => Ok((old.next_hop != next_hop).then(|| Route { name: old.name.clone(), next_hop })),
        None => {
            let message =
                format!("the route name {name} is over Azure's limit of {} characters", names::LONGEST);
            Err(Failure::precondition("RouteNameTooLong", message))
        }
    }
}
