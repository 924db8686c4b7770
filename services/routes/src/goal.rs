//! Merging the requests of a batch into one goal, and giving each its own share of the result.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::successors,
    net::IpAddr,
};

use cloudgate_runtime::Failure;
use ipnet::IpNet;

use crate::{Node, Outcome, Request};

/// A node's name and one of its ranges.
pub type Key = (String, IpNet);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wish {
    /// `None` while the node has no address of the range's family.
    Via(Option<IpAddr>),
    /// The node is unmanaged: it gets no route, and loses none.
    LeftAlone,
    Gone,
}

/// Which route of another owner a node may replace to get its range. A route that is not named like a
/// node's is never replaced: it may be a user's, such as one that forces traffic through a firewall.
#[derive(Clone, Copy, PartialEq)]
pub enum Takeover {
    /// The range is outside the cluster's, so its route may be another cluster's.
    Nothing,
    NodeRoute,
}

/// Whether a node's labels say that it is none of the cloud's.
pub type IsUnmanaged = fn(&BTreeMap<String, String>) -> bool;

pub struct Goal {
    is_unmanaged: IsUnmanaged,
    pub wishes: BTreeMap<Key, Wish>,
    pub takeovers: BTreeMap<Key, Takeover>,
    /// Every node that a request names, even one with no range.
    pub nodes: BTreeSet<String>,
    /// The node that has each address.
    pub addresses: BTreeMap<IpAddr, String>,
    pub spared: BTreeSet<String>,
    /// The next hop of each range that a deleted Node had.
    pub deleted: BTreeMap<Key, IpAddr>,
    pub prune_within: Vec<IpNet>,
}

/// What of a goal is not reached.
#[derive(Default)]
pub struct Problems {
    pub routes: BTreeMap<Key, Failure>,
    pub pruning: Option<Failure>,
}

pub fn conflict(message: String) -> Failure {
    Failure::precondition("RouteConflict", message)
}

fn wish(request: &Request, node: &Node, range: IpNet, is_unmanaged: IsUnmanaged) -> Wish {
    if request.delete {
        Wish::Gone
    } else if is_unmanaged(&node.labels) {
        Wish::LeftAlone
    } else {
        Wish::Via(node.next_hop(range))
    }
}

fn takeover(request: &Request, range: IpNet) -> Takeover {
    let ranges = &request.cluster_ranges;
    if ranges.is_empty() || ranges.iter().any(|all| all.contains(&range)) {
        Takeover::NodeRoute
    } else {
        Takeover::Nothing
    }
}

fn wishes(request: &Request, is_unmanaged: IsUnmanaged) -> impl Iterator<Item = (Key, Wish)> {
    request.nodes.iter().flat_map(move |node| {
        node.ranges
            .iter()
            .map(move |&range| ((node.name.clone(), range), wish(request, node, range, is_unmanaged)))
    })
}

impl Goal {
    /// Where two requests disagree about a route, the later wins.
    pub fn of<'a>(requests: impl IntoIterator<Item = &'a Request>, is_unmanaged: IsUnmanaged) -> Self {
        let mut goal = Self {
            is_unmanaged,
            wishes: BTreeMap::new(),
            takeovers: BTreeMap::new(),
            nodes: BTreeSet::new(),
            addresses: BTreeMap::new(),
            spared: BTreeSet::new(),
            deleted: BTreeMap::new(),
            prune_within: Vec::new(),
        };
        for request in requests {
            goal.wishes.extend(wishes(request, is_unmanaged));
            goal.takeovers.extend(
                wishes(request, is_unmanaged)
                    .map(|((node, range), _)| ((node, range), takeover(request, range))),
            );
            goal.nodes.extend(request.nodes.iter().map(|node| node.name.clone()));
            for node in &request.nodes {
                goal.addresses.extend(node.addresses.iter().map(|address| (*address, node.name.clone())));
            }
            for node in &request.deleted_nodes {
                let route = |&range| Some(((node.name.clone(), range), node.next_hop(range)?));
                goal.deleted.extend(node.ranges.iter().filter_map(route));
            }
            goal.spared.extend(request.spared.iter().cloned());
            goal.prune_within.extend(&request.prune_within);
        }
        goal
    }

    /// Whether a route of `owner` for `range` goes if no node needs it.
    pub fn prunes(&self, owner: &str, range: IpNet) -> bool {
        !self.spared.contains(owner) && self.prune_within.iter().any(|all| all.contains(&range))
    }

    /// Fails if a new route for `range` would take traffic from a node, or from the pods of another.
    /// `routed` has the node of each range that has its route, or is about to get it.
    pub fn check_overlap(
        &self,
        node: &str,
        range: IpNet,
        routed: &BTreeMap<IpNet, &str>,
    ) -> Result<(), Failure> {
        if let Some((address, holder)) = self.addresses.range(range.network()..=range.broadcast()).next() {
            return Err(conflict(format!("{range} covers {address}, the address of node {holder}")));
        }
        let wider =
            successors(range.supernet(), IpNet::supernet).filter_map(|wider| routed.get_key_value(&wider));
        let narrower = routed.range(range..).take_while(|(other, _)| range.contains(*other));
        match wider.chain(narrower).find(|(_, holder)| **holder != node) {
            Some((other, holder)) => {
                Err(conflict(format!("{range} overlaps {other}, the range of node {holder}")))
            }
            None => Ok(()),
        }
    }

    pub fn outcome(&self, request: &Request, problems: &Problems) -> Outcome {
        let prune_failure = problems.pruning.clone().filter(|_| !request.prune_within.is_empty());
        let mut outcome = Outcome { prune_failure, ..Outcome::default() };
        for (key, wish) in wishes(request, self.is_unmanaged) {
            let overruled = (self.wishes.get(&key) != Some(&wish)).then(Failure::cancelled);
            if let Some(failure) = overruled.or_else(|| problems.routes.get(&key).cloned()) {
                outcome.failures.entry(key.0).or_insert(failure);
            }
        }
        outcome
    }
}
