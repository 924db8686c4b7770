//! From a goal and the router as it is, to steps. No I/O and no clock.
//!
//! A Neutron route has no name or mark. It is a node's if it leads the node's range to one of its addresses, and
//! goes once that node has. Any other route in the cluster's ranges may be a person's or another cluster's, so it stays
//! and is reported.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_proto::common::v1::{Action, Change, Warning};
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::router::{Edit, Port, Route, World};
use crate::{
    backend::unclaimed_route,
    goal::{Goal, Key, Problems, Takeover, Wish, conflict},
};

/// The node that has each address.
pub type Owners = BTreeMap<IpAddr, String>;

/// Routes that were seen to lead to one of the cluster's nodes, or to a deleted one, with the port of that time.
/// That is empty if the machine has gone.
pub type Served = BTreeMap<Route, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub route: Route,
    /// The wish that this serves. `None` for pruning.
    pub key: Option<Key>,
    /// Whether the route itself changes, and not only its address pair.
    pub on_router: bool,
    /// The port whose address pairs change.
    pub port: Option<String>,
}

#[derive(Default)]
pub struct Plan {
    pub removals: Vec<Step>,
    pub additions: Vec<Step>,
    pub problems: Problems,
    pub warnings: Vec<Warning>,
}

impl Plan {
    pub fn changes(&self, router: &str) -> Vec<Change> {
        let mut changes = Vec::new();
        for (edit, steps) in [(Edit::Remove, &self.removals), (Edit::Add, &self.additions)] {
            for Step { route: Route { destination, next_hop }, on_router, port, .. } in steps {
                let change = |action: Action, resource, name, value: String| {
                    let (old, new) = if edit == Edit::Add { ("none", &*value) } else { (&*value, "none") };
                    let details = vec![format!("{name}: {old} -> {new}")];
                    let can_cut_traffic = edit == Edit::Remove;
                    Change { action: action.into(), resource, details, can_cut_traffic, ..Default::default() }
                };
                let action = if edit == Edit::Add { Action::Create } else { Action::Delete };
                let resource = format!("routers/{router}/routes/{destination}");
                changes.extend(on_router.then(|| change(action, resource, "nexthop", next_hop.to_string())));
                changes.extend(port.as_ref().map(|port| {
                    change(
                        Action::Update,
                        format!("ports/{port}"),
                        "allowed_address_pairs",
                        destination.to_string(),
                    )
                }));
            }
        }
        changes
    }
}

struct Planner<'a> {
    world: &'a World,
    goal: &'a Goal,
    owners: &'a Owners,
    served: &'a Served,
    /// The routes that each range has now.
    present: BTreeMap<IpNet, Vec<Route>>,
    /// The node that is to have each range.
    claims: BTreeMap<IpNet, &'a str>,
    plan: Plan,
}

pub fn plan(world: &World, goal: &Goal, owners: &Owners, served: &Served) -> Plan {
    let mut planner = Planner {
        world,
        goal,
        owners,
        served,
        present: BTreeMap::new(),
        claims: BTreeMap::new(),
        plan: Plan::default(),
    };
    for route in &world.routes {
        planner.present.entry(route.destination).or_default().push(*route);
        // Of two nodes with one range, the one that has the route keeps it, whatever order Neutron lists them in.
        if let Some(owner) =
            owners.get(&route.next_hop).filter(|owner| planner.wants(owner, route.destination))
        {
            let claim = planner.claims.entry(route.destination).or_insert(owner);
            *claim = owner.as_str().min(*claim);
        }
    }
    for (key, wish) in &goal.wishes {
        let served = match *wish {
            Wish::Via(next_hop) => planner.serve(key, next_hop),
            Wish::Gone | Wish::LeftAlone => Ok(()),
        };
        planner.plan.problems.routes.extend(served.err().map(|failure| (key.clone(), failure)));
    }
    planner.remove_the_unwanted();
    planner.plan
}

impl<'a> Planner<'a> {
    fn wants(&self, node: &str, range: IpNet) -> bool {
        matches!(self.goal.wishes.get(&(node.into(), range)), Some(Wish::Via(_)))
    }

    /// The port at an address, if it drops packets from sources that its pairs do not allow.
    fn guarded_port(&self, address: IpAddr) -> Option<&'a Port> {
        let port = self.world.port_at(address)?;
        (self.world.has_address_pairs && port.port_security_enabled == Some(true)).then_some(port)
    }

    fn is_nodes(&self, route: &Route, port: &Port) -> bool {
        self.owners.contains_key(&route.next_hop) || self.served.get(route) == Some(&port.id)
    }

    /// The port of the machine that a route leads to, if that machine is not known as a node.
    fn stranger(&self, route: &Route) -> Option<&'a Port> {
        let port = self.world.port_at(route.next_hop)?;
        (!self.is_nodes(route, port) && !port.device_id.is_empty()).then_some(port)
    }

    /// A stranger whose port drops the range's packets has only been given a former node's address.
    fn is_in_foreign_use(&self, route: &Route) -> bool {
        let allows = |port: &Port| port.pairs().any(|pair| pair.contains(&route.destination));
        self.stranger(route).is_some() && self.guarded_port(route.next_hop).is_none_or(allows)
    }

    fn serve(&mut self, key @ (node, range): &'a Key, next_hop: Option<IpAddr>) -> Result<(), Failure> {
        if let Some(other) = self.claims.get(range).filter(|other| **other != node) {
            return Err(conflict(format!("{range} is also the range of node {other}")));
        }
        let present = self.present.get(range).cloned().unwrap_or_default();
        let Some(next_hop) = next_hop else {
            let message = format!("node {node} has no InternalIP in the address family of {range}");
            return if present.is_empty() {
                Err(Failure::precondition("NoNodeAddress", message))
            } else {
                Ok(())
            };
        };
        // As in stock, a route to any address of the node will do.
        let (own, others): (Vec<_>, Vec<_>) = present
            .into_iter()
            .partition(|route| route.next_hop == next_hop || self.owners.get(&route.next_hop) == Some(node));
        let may_take_over = self.goal.takeovers.get(key) == Some(&Takeover::NodeRoute);
        if own.is_empty() {
            self.goal.check_overlap(node, *range, &self.claims)?;
            if let Some(other) = others.first().filter(|_| !may_take_over) {
                return Err(conflict(format!(
                    "{range} already has a route, to {}, and is outside the cluster's ranges",
                    other.next_hop
                )));
            }
            if let Some(other) = others.iter().find(|route| self.is_in_foreign_use(route)) {
                return Err(conflict(format!(
                    "{range} already has a route, to {}, which is no node of this cluster; clusters on one router \
                     need ranges of their own. If that machine has left the cluster, delete it or its route",
                    other.next_hop
                )));
            }
            if self.world.has_address_pairs && self.world.port_at(next_hop).is_none() {
                let message =
                    format!("no port on the router's networks has {next_hop}, the address of node {node}");
                return Err(Failure::precondition("NoNodePort", message));
            }
        }
        self.claims.insert(*range, node);
        // Neutron would spread the traffic over all routes of a range.
        for other in others {
            if may_take_over && !self.is_in_foreign_use(&other) {
                self.remove(other, Some(key.clone()));
            }
        }
        let route = own.first().copied().unwrap_or(Route { destination: *range, next_hop });
        let allows = |pair: IpNet| pair == *range || !own.is_empty() && pair.contains(range);
        let port = self
            .guarded_port(route.next_hop)
            .filter(|port| !port.pairs().any(allows))
            .map(|port| port.id.clone());
        if own.is_empty() || port.is_some() {
            self.plan.additions.push(Step { route, key: Some(key.clone()), on_router: own.is_empty(), port });
        }
        Ok(())
    }

    fn remove_the_unwanted(&mut self) {
        let wanted = self.goal.wishes.iter().filter(|(_, wish)| **wish != Wish::Gone);
        let wanted = BTreeSet::from_iter(wanted.map(|((_, range), _)| *range));
        for route in self.world.routes.iter().filter(|route| !wanted.contains(&route.destination)) {
            let owner = self.owners.get(&route.next_hop);
            let deleter = self.goal.wishes.keys().find(|(node, range)| {
                *range == route.destination
                    && owner.map_or(self.world.is_blackhole(route), |owner| owner == node)
            });
            // A spared node's addresses are unknown, so any route without an owner could be its.
            let is_prunable = (owner.is_some() || self.goal.spared.is_empty())
                && self.goal.prunes(owner.map_or("", String::as_str), route.destination);
            let stranger = self.stranger(route);
            if deleter.is_some() || is_prunable && stranger.is_none() && self.served.contains_key(route) {
                self.remove(*route, deleter.cloned());
            } else if is_prunable {
                let server = stranger.map(|port| format!("server {} at ", port.device_id));
                let machine = format!("{}{}", server.unwrap_or_default(), route.next_hop);
                self.plan.warnings.push(unclaimed_route("the router", route.destination, &machine));
            }
        }
    }

    /// A port that is not known as a node's is not ours to change.
    fn remove(&mut self, route: Route, key: Option<Key>) {
        let port = self
            .guarded_port(route.next_hop)
            .filter(|port| self.is_nodes(&route, port) && port.pairs().any(|pair| pair == route.destination));
        self.plan.removals.push(Step { route, key, on_router: true, port: port.map(|port| port.id.clone()) });
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_set, vec},
        prelude::*,
        test_runner::RngSeed,
    };
    use serde_json::json;

    use super::{super::router::FixedIp, *};
    use crate::{Node, Request};

    /// Ranges 4 and up are outside the cluster's.
    fn range(index: u8) -> IpNet {
        format!("10.244.{index}.0/24").parse().unwrap()
    }

    fn address(index: u8) -> IpAddr {
        [10, 0, 0, index].into()
    }

    fn play(mut world: World, plan: &Plan) -> World {
        for (steps, adds) in [(&plan.removals, false), (&plan.additions, true)] {
            for step in steps {
                world.routes.retain(|route| *route != step.route);
                world.routes.extend(adds.then_some(step.route));
                let pair = json!({"ip_address": step.route.destination.to_string()});
                for port in world.ports.iter_mut().filter(|port| Some(&port.id) == step.port.as_ref()) {
                    port.allowed_address_pairs.retain(|other| *other != pair);
                    port.allowed_address_pairs.extend(adds.then(|| pair.clone()));
                }
            }
        }
        world
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn one_pass_serves_each_node_or_says_why_and_leaves_foreign_routes(
            routes in btree_set((0..6u8, 0..7u8), 0..10),
            ranges in vec(0..6u8, 1..6),
        ) {
            let port = |index: u8| Port {
                id: index.to_string(),
                device_id: "server".into(),
                fixed_ips: vec![FixedIp { ip_address: address(index) }],
                port_security_enabled: Some(true),
                ..Port::default()
            };
            let routes = routes.iter().map(|(to, via)| Route { destination: range(*to), next_hop: address(*via) });
            let before = World::new(routes.collect(), [0, 1, 2, 3, 5].map(port).into(), true);
            let node = |(own, index): (&u8, u8)| {
                Node { name: format!("n{index}"), ranges: vec![range(*own)], addresses: vec![address(index)], ..Node::default() }
            };
            let all: IpNet = "10.244.0.0/22".parse().unwrap();
            let nodes = ranges.iter().zip(0..).map(node).collect();
            let request = Request { nodes, cluster_ranges: vec![all], prune_within: vec![all], ..Request::default() };
            let owners: Owners = request.nodes.iter().map(|node| (node.addresses[0], node.name.clone())).collect();
            let goal = Goal::of([&request], |_| false);

            let first = plan(&before, &goal, &owners, &Served::new());
            let after = play(before.clone(), &first);
            prop_assert!(plan(&after, &goal, &owners, &Served::new()).changes("").is_empty());
            prop_assert!(first.removals.iter().all(|step| all.contains(&step.route.destination)));
            let failures = goal.outcome(&request, &first.problems).failures;
            for node in request.nodes.iter().filter(|node| !failures.contains_key(&node.name)) {
                let destination = node.ranges[0];
                let next_hop = node.addresses[0];
                let rivals = after.routes.iter().filter(|route| route.destination == destination).count() - 1;
                let own = Route { destination, next_hop };
                prop_assert!(after.routes.contains(&own) && (rivals == 0 || !all.contains(&destination)));
                prop_assert!(after.port_at(next_hop).is_none_or(|port| port.pairs().any(|pair| pair == destination)));
            }
            let is_needed = |route: &Route| request.nodes.iter().any(|node| node.ranges[0] == route.destination);
            for route in before.routes.iter().filter(|route| !is_needed(route)) {
                prop_assert!(after.routes.contains(route));
            }
        }
    }
}
