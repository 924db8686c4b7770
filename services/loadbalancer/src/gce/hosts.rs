//! From nodes to their instances.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use cloudgate_common::{
    gce::{Found, Inventory, is_the_nodes_own, no_instance},
    listing::{Freshness, MAX_AGE},
};
use cloudgate_gce::{Instance, Link, Location};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use tokio::time::Instant;

use crate::Nodes;

pub const SUBNET_LABEL: &str = "cloud.google.com/gke-node-pool-subnet";
const MAX_NAMED: usize = 3;
/// For how long a node that has no instance is not looked for again.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(10);

/// The nodes that a request goes by.
#[derive(Clone, Default)]
pub struct RequestNodes {
    pub nodes: Option<Arc<Nodes>>,
    /// Whether a member that is none of the nodes must go.
    pub is_whole: bool,
    /// The nodes that hold an HTTP(S) load balancer's endpoints.
    pub carriers: BTreeSet<String>,
}

/// As their provider IDs say.
pub fn zones_of(nodes: &Nodes) -> BTreeSet<String> {
    let instances = nodes.items.iter().filter_map(|node| Link::of_provider_id(&node.provider_id));
    instances.filter_map(|instance| instance.zone().map(Into::into)).collect()
}

#[derive(Clone, Default)]
pub struct Hosts {
    /// Each with the subnetwork that its node's label names.
    pub serving: BTreeMap<Link, Option<String>>,
    /// The instance names of the nodes that must get no traffic.
    pub barred: BTreeSet<String>,
    pub carriers: BTreeMap<String, Link>,
    /// The network tags by which a firewall rule finds them all, but for the `untagged`.
    pub tags: BTreeSet<String>,
    /// The instances that the cloud config's tags, or else their own node tags, do not find. Each has all its tags.
    pub untagged: BTreeMap<String, Vec<String>>,
    /// The network tags of each. Most have the same.
    tag_lists: BTreeSet<Vec<String>>,
    /// The node that has each address.
    pub addresses: BTreeMap<String, String>,
    /// The networks that they are in.
    pub networks: BTreeSet<Link>,
    /// Whether some Service is still as another provider left it.
    pub keeps_leftovers: bool,
    left_out: Vec<String>,
}

pub fn some_of(names: &[String], separator: &str) -> String {
    let named = Vec::from_iter(names.iter().take(MAX_NAMED).map(String::as_str)).join(separator);
    if names.len() > MAX_NAMED {
        format!("{named}{separator}and {} more", names.len() - MAX_NAMED)
    } else {
        named
    }
}

impl Hosts {
    pub fn warning(&self) -> Option<Warning> {
        (!self.left_out.is_empty()).then(|| Warning::new("NodesLeftOut", some_of(&self.left_out, "; ")))
    }

    pub fn zones(&self) -> impl Iterator<Item = &str> {
        self.serving.keys().chain(self.carriers.values()).filter_map(Link::zone)
    }

    /// Whether every node has its instance, and is found by its tag.
    pub fn is_complete(&self) -> bool {
        self.left_out.is_empty() && self.untagged.is_empty()
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tag_lists.iter().flatten().any(|own| own == tag)
    }

    /// Whether there are nodes, and each has one of `tags`.
    pub fn are_found_by(&self, tags: &BTreeSet<&str>) -> bool {
        let is_found = |own: &Vec<String>| own.iter().any(|tag| tags.contains(tag.as_str()));
        !self.tag_lists.is_empty() && self.tag_lists.iter().all(is_found)
    }

    /// Whether the instance is a node, be it one that must get no traffic.
    pub fn has(&self, location: &Location, instance: &str) -> bool {
        let is_barred = |link: &Link| link.project() == location.project && self.barred.contains(link.name());
        location.link(instance).is_some_and(|link| self.serving.contains_key(&link) || is_barred(&link))
    }

    /// For an instance that the cloud does not let join.
    pub fn leave_out(&mut self, instance: &Link, reason: &str) {
        if self.serving.remove(instance).is_some() {
            self.left_out.push(format!("node {} gets no traffic: {reason}", instance.name()));
        }
    }

    fn note(&mut self, node: &str, found: Result<Found, Failure>, node_tags: &[String]) -> Option<Link> {
        let left_out =
            |failure: &Failure| self.left_out.push(format!("node {node:.100} gets no traffic: {failure}"));
        let (link, instance) = found.inspect_err(left_out).ok()?;
        for interface in &instance.network_interfaces {
            let external = interface.access_configs.iter().map(|config| &config.nat_ip);
            let addresses = external.chain([&interface.network_ip]).filter(|ip| !ip.is_empty());
            self.addresses.extend(addresses.map(|ip| (ip.clone(), node.to_owned())));
            self.networks.extend(Link::parse(&interface.network, link.project()));
        }
        self.tags.extend(instance.node_tag().cloned());
        self.tag_lists.insert(instance.tags.items.clone());
        let is_found = match node_tags {
            [] => instance.node_tag().is_some(),
            tags => tags.iter().any(|tag| instance.tags.items.contains(tag)),
        };
        if !is_found {
            self.untagged.insert(instance.name, instance.tags.items);
        }
        Some(link)
    }
}

type Resolved = (Arc<Nodes>, Freshness, Arc<Hosts>);

pub struct Finder {
    pub inventory: Inventory,
    /// The cloud config's.
    node_tags: Vec<String>,
    /// Every Service asks about the same list.
    last: tokio::sync::Mutex<Option<Resolved>>,
}

impl Finder {
    pub fn new(inventory: Inventory, node_tags: Vec<String>) -> Self {
        Self { inventory, node_tags, last: Default::default() }
    }

    /// A fault of the cloud is the outer error, since it must take no node out of a pool.
    async fn find(
        &self,
        node: &str,
        provider_id: &str,
        freshness: Freshness,
    ) -> Result<Result<Found, Failure>, Failure> {
        if let Ok(link) = self.inventory.link_of(provider_id)
            && !self.inventory.zones().await?.iter().any(|zone| link.zone() == Some(zone))
        {
            return Ok(Err(Failure::invalid("node.provider_id", "names no zone of the cluster's region")));
        }
        match self.inventory.find(node, provider_id, freshness).await {
            Err(failure) if is_the_nodes_own(&failure) => Ok(Err(failure)),
            found => Ok(found?.ok_or_else(|| no_instance(node))),
        }
    }

    pub async fn hosts(
        &self,
        request_nodes: &RequestNodes,
        freshness: Freshness,
    ) -> Result<Arc<Hosts>, Failure> {
        let Some(nodes) = request_nodes.nodes.as_ref().filter(|_| request_nodes.carriers.is_empty()) else {
            return self.resolve(request_nodes, freshness).await;
        };
        let mut last = self.last.lock().await;
        if let Some((known, read, hosts)) = &*last {
            let lifetime = if hosts.left_out.is_empty() { MAX_AGE } else { SEARCH_AGAIN_AFTER };
            let is_fresh = match freshness.allows_recent {
                true => read.asked_at.elapsed() < lifetime,
                false => !read.allows_recent && read.asked_at >= freshness.asked_at,
            };
            if is_fresh && (Arc::ptr_eq(known, nodes) || known == nodes) {
                return Ok(hosts.clone());
            }
        }
        // Asked now, so that the answer will do for all who have waited.
        let freshness = Freshness { asked_at: Instant::now(), ..freshness };
        let hosts = self.resolve(request_nodes, freshness).await?;
        Ok(last.insert((nodes.clone(), freshness, hosts)).2.clone())
    }

    async fn resolve(
        &self,
        request_nodes: &RequestNodes,
        freshness: Freshness,
    ) -> Result<Arc<Hosts>, Failure> {
        let mut hosts = Hosts::default();
        if let Some(nodes) = &request_nodes.nodes {
            for node in &nodes.items {
                let found = self.find(&node.name, &node.provider_id, freshness).await?;
                let subnet = node.labels.get(SUBNET_LABEL).filter(|name| !name.is_empty()).cloned();
                if let Some(link) = hosts.note(&node.name, found, &self.node_tags) {
                    hosts.serving.insert(link, subnet);
                }
            }
            hosts.keeps_leftovers = nodes.keeps_leftovers;
            let barred = nodes.excluded.iter().chain(&nodes.draining);
            hosts.barred = barred.map(|node| Instance::name_of(&node.name).into()).collect();
        }
        for node in &request_nodes.carriers {
            let found = self.find(node, "", freshness).await?;
            if let Some(link) = hosts.note(node, found, &self.node_tags) {
                hosts.carriers.insert(node.clone(), link);
            }
        }
        Ok(hosts.into())
    }
}
