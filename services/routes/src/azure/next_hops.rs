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

use cloudgate_azure::{
    Arm, ErrorClass, ResourceId,
    compute::{Interface, IpConfiguration},
    config::Network,
    network::route_table::RouteTable,
};
use cloudgate_common::azure::{failure, list_if_allowed};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::{Failure, lock};
use futures::{StreamExt, TryStreamExt, stream};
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
    asked: BTreeSet<IpAddr>,
    /// Those that no machine has.
    unused: BTreeSet<IpAddr>,
    /// Why a question went unanswered that is worth asking again soon.
    pub failure: Option<Failure>,
}

impl Answers {
    pub fn are_complete_for(&self, routes: &[Unproven]) -> bool {
        routes.iter().all(|route| self.asked.contains(&route.next_hop))
    }

    /// Only a definite answer lets a route go.
    pub fn keeps(&self, route: &Unproven) -> bool {
        !self.unused.contains(&route.next_hop)
    }

    pub fn kept_ranges(&self, routes: &[Unproven]) -> BTreeSet<IpNet> {
        routes.iter().filter(|route| self.keeps(route)).map(|route| route.range).collect()
    }
}

#[derive(Clone)]
pub struct NextHops {
    arm: Arm,
    /// `None` if the config names no virtual network.
    network: Option<ResourceId>,
    /// Those of the cluster's resource group.
    interfaces: ResourceId,
    /// When each address was last found to be in use.
    in_use: Arc<Mutex<BTreeMap<IpAddr, Instant>>>,
}

impl NextHops {
    pub fn new(network: &Network, arm: Arm) -> Self {
        let networks = ResourceId::network(&network.subscription, &network.vnet_group, "virtualNetworks");
        let vnet = network.vnet.as_ref().map(|name| networks.join(name));
        let interfaces =
            ResourceId::network(&network.machine_subscription, &network.resource_group, "networkInterfaces");
        Self { arm, network: vnet, interfaces, in_use: Arc::default() }
    }

    pub async fn ask(&self, routes: &[Unproven]) -> Answers {
        let mut unknown = BTreeSet::from_iter(routes.iter().map(|route| route.next_hop));
        let mut answers = Answers { asked: unknown.clone(), ..Answers::default() };
        {
            let mut in_use = lock(&self.in_use);
            in_use.retain(|_, learnt| learnt.elapsed() < REMEMBERED_FOR);
            unknown.retain(|address| !in_use.contains_key(address));
        }
        match self.unused_among(&unknown).await {
            Ok(unused) => answers.unused = unused,
            Err(failure) => return Answers { failure: Some(failure), ..answers },
        }
        lock(&self.in_use)
            .extend(unknown.difference(&answers.unused).map(|address| (*address, Instant::now())));
        answers
    }

    async fn unused_among(&self, addresses: &BTreeSet<IpAddr>) -> Result<BTreeSet<IpAddr>, Failure> {
        let questions = addresses
            .clone()
            .into_iter()
            .map(|address| async move { Ok::<_, Failure>(self.is_free(address).await?.then_some(address)) });
        let free: Vec<Option<IpAddr>> = stream::iter(questions).buffered(READS_AT_ONCE).try_collect().await?;
        let mut unused = BTreeSet::from_iter(free.into_iter().flatten());
        if unused.len() < addresses.len() {
            // An interface can outlive its machine, and keeps its addresses.
            let interfaces: Vec<Interface> = list_if_allowed(&self.arm, &self.interfaces).await?;
            let detached = interfaces.iter().filter(|interface| interface.machine().is_none());
            let configurations =
                detached.flat_map(|one| [one.primary_configuration(), one.ipv6_configuration()]);
            // Another network can have the same addresses.
            let is_here = |configuration: &&IpConfiguration| {
                let subnet = configuration.subnet.as_ref();
                subnet.zip(self.network.as_ref()).is_none_or(|(subnet, network)| subnet.id.is_within(network))
            };
            unused.extend(
                configurations.flatten().filter(is_here).filter_map(IpConfiguration::private_address),
            );
        }
        Ok(unused)
    }

    /// False too for an address of a peered network, and if the role may not ask.
    async fn is_free(&self, address: IpAddr) -> Result<bool, Failure> {
        let Some(network) = &self.network else { return Ok(false) };
        let check = network.join("CheckIPAddressAvailability");
        match self.arm.get_with::<Value>(&check, &[("ipAddress", &address.to_string())]).await {
            Ok(reply) => Ok(reply.is_some_and(|reply| reply["available"] == true)),
            Err(error) => match error.class {
                ErrorClass::Transient | ErrorClass::Throttled | ErrorClass::TimedOut => Err(failure(&error)),
                _ => Ok(false),
            },
        }
    }
}
