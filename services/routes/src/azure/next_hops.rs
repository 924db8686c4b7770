//! Whether a route that no Node needs still leads to a machine. If it does, it may be another cluster's.
//!
//! A route's name is no proof of whose it is, and the machine may be in any resource group. So the virtual
//! network is asked whether anything has the next hop's address.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_azure::{Arm, ErrorClass, ResourceId, config::Network, network::route_table::RouteTable};
use cloudgate_common::azure::failure;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::{Failure, lock};
use futures::{StreamExt, stream};
use ipnet::IpNet;
use serde_json::Value;
use tokio::time::Instant;

use super::names;
use crate::{
    Node, Request,
    backend::unclaimed_route,
    goal::{Goal, Wish},
};

/// Another cluster can have hundreds of routes, so each drift check does not ask about them all.
const REMEMBERED_FOR: Duration = Duration::from_secs(300);
const READS_AT_ONCE: usize = 8;

/// A route that would be pruned or replaced, though nothing shows that it served a Node of this cluster.
pub struct Unproven {
    name: String,
    pub range: IpNet,
    pub next_hop: IpAddr,
}

impl Unproven {
    pub fn all_in<'a>(
        table: &RouteTable,
        goal: &Goal,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> Vec<Self> {
        let deleted_nodes = Vec::from_iter(requests.into_iter().flat_map(|request| &request.deleted_nodes));
        let routed = goal.wishes.iter().filter(|(_, wish)| matches!(wish, Wish::Via(_)));
        let wanted = BTreeSet::from_iter(routed.map(|((_, range), _)| *range));
        let routes = table.routes.iter().filter_map(|entry| {
            let owner = names::node_of(&entry.name)?.to_ascii_lowercase();
            let range: IpNet = entry.view.address_prefix.parse().ok()?;
            let next_hop = entry.view.next_hop()?;
            let would_go = goal.prunes(&owner, range) || wanted.contains(&range);
            // A dual-stack Node may list no address of the range's family.
            let was_its_route = |node: &&Node| {
                node.ranges.contains(&range)
                    && (node.addresses.contains(&next_hop) || node.next_hop(range).is_none())
            };
            let is_ours = goal.addresses.contains_key(&next_hop)
                || deleted_nodes.iter().any(was_its_route)
                || goal.wishes.contains_key(&(owner, range));
            (would_go && !is_ours).then(|| Self { name: entry.name.clone(), range, next_hop })
        });
        routes.collect()
    }

    pub fn warning(&self) -> Warning {
        unclaimed_route(&format!("route {}", self.name), self.range, &self.next_hop.to_string())
    }
}

/// What has been learnt about some next hops.
#[derive(Default)]
pub struct Answers {
    is_free: BTreeMap<IpAddr, bool>,
    /// Why a question went unanswered that is worth asking again soon.
    pub failure: Option<Failure>,
}

impl Answers {
    pub fn cover(&self, routes: &[Unproven]) -> bool {
        routes.iter().all(|route| self.is_free.contains_key(&route.next_hop))
    }

    /// Only a definite answer lets a route go.
    pub fn keeps(&self, route: &Unproven) -> bool {
        self.is_free.get(&route.next_hop) != Some(&true)
    }

    pub fn kept_ranges(&self, routes: &[Unproven]) -> BTreeSet<IpNet> {
        routes.iter().filter(|route| self.keeps(route)).map(|route| route.range).collect()
    }
}

#[derive(Clone)]
pub struct NextHops {
    arm: Arm,
    /// `None` if the config names no virtual network.
    check: Option<ResourceId>,
    /// When each address was last found not to be free.
    in_use: Arc<Mutex<BTreeMap<IpAddr, Instant>>>,
}

impl NextHops {
    pub fn new(network: &Network, arm: Arm) -> Self {
        let networks = ResourceId::network(&network.subscription, &network.vnet_group, "virtualNetworks");
        let check = network.vnet.as_ref().map(|name| networks.child(name, "CheckIPAddressAvailability"));
        Self { arm, check, in_use: Arc::default() }
    }

    pub async fn ask(&self, routes: &[Unproven]) -> Answers {
        lock(&self.in_use).retain(|_, learnt| learnt.elapsed() < REMEMBERED_FOR);
        let addresses = BTreeSet::from_iter(routes.iter().map(|route| route.next_hop));
        let questions =
            addresses.into_iter().map(|address| async move { (address, self.is_free(address).await) });
        let replies: Vec<_> = stream::iter(questions).buffered(READS_AT_ONCE).collect().await;
        let mut answers = Answers::default();
        for (address, reply) in replies {
            answers.is_free.insert(address, matches!(reply, Ok(true)));
            answers.failure = answers.failure.or(reply.err());
        }
        answers
    }

    /// False too for an address of a peered network, and if the role may not ask.
    async fn is_free(&self, address: IpAddr) -> Result<bool, Failure> {
        let Some(check) = &self.check else { return Ok(false) };
        if lock(&self.in_use).contains_key(&address) {
            return Ok(false);
        }
        let is_free = match self.arm.get_with::<Value>(check, &[("ipAddress", &address.to_string())]).await {
            Ok(reply) => reply.is_some_and(|reply| reply["available"] == true),
            Err(error) => match error.class {
                ErrorClass::Transient | ErrorClass::Throttled | ErrorClass::TimedOut => {
                    return Err(failure(&error));
                }
                _ => false,
            },
        };
        if !is_free {
            lock(&self.in_use).insert(address, Instant::now());
        }
        Ok(is_free)
    }
}
