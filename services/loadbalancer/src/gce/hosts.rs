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
use cloudgate_gce::{Instance, Link};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use tokio::time::Instant;

use crate::Nodes;

pub const SUBNET_LABEL: &str = "cloud.google.com/gke-node-pool-subnet";
const MOST_NAMED: usize = 3;
/// For how long a node that has no instance is not looked for again.
const SECOND_LOOK: Duration = Duration::from_secs(10);

/// The nodes that a request goes by.
#[derive(Clone, Default)]
pub struct Roster {
    pub nodes: Option<Arc<Nodes>>,
    /// Whether a member that is none of the nodes must go.
    pub is_whole: bool,
    /// The nodes that hold an HTTP(S) load balancer's endpoints.
    pub carriers: BTreeSet<String>,
}

#[derive(Default)]
pub struct Hosts {
    /// Each with the subnetwork that its node's label names.
    pub serving: BTreeMap<Link, Option<String>>,
    /// The instance names of the nodes that must get no traffic.
    pub barred: BTreeSet<String>,
    pub carriers: BTreeMap<String, Link>,
    /// The network tags by which a firewall rule finds them all, but for the `untagged`.
    pub tags: BTreeSet<String>,
    pub untagged: Vec<String>,
    left_out: Vec<String>,
}

pub fn some_of(names: &[String], separator: &str) -> String {
    let named = Vec::from_iter(names.iter().take(MOST_NAMED).map(String::as_str)).join(separator);
    if names.len() > MOST_NAMED {
        format!("{named}{separator}and {} more", names.len() - MOST_NAMED)
    } else {
        named
    }
}

impl Hosts {
    pub fn warning(&self) -> Option<Warning> {
        (!self.left_out.is_empty()).then(|| Warning::new("NodesLeftOut", some_of(&self.left_out, "; ")))
    }

    fn note(&mut self, node: &str, found: Result<Found, Failure>) -> Option<Link> {
        let left_out =
            |failure: &Failure| self.left_out.push(format!("node {node:.100} gets no traffic: {failure}"));
        let (link, instance) = found.inspect_err(left_out).ok()?;
        match instance.node_tag() {
            Some(tag) => self.tags.extend([tag.clone()]),
            None => self.untagged.push(instance.name),
        }
        Some(link)
    }
}

type Resolved = (Arc<Nodes>, Freshness, Arc<Hosts>);

pub struct Finder {
    pub inventory: Inventory,
    /// Every Service asks about the same list.
    last: tokio::sync::Mutex<Option<Resolved>>,
}

impl Finder {
    pub fn new(inventory: Inventory) -> Self {
        Self { inventory, last: Default::default() }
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

    pub async fn hosts(&self, roster: &Roster, freshness: Freshness) -> Result<Arc<Hosts>, Failure> {
        let Some(nodes) = roster.nodes.as_ref().filter(|_| roster.carriers.is_empty()) else {
            return self.resolve(roster, freshness).await;
        };
        let mut last = self.last.lock().await;
        if let Some((known, read, hosts)) = &*last {
            let lifetime = if hosts.left_out.is_empty() { MAX_AGE } else { SECOND_LOOK };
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
        let hosts = self.resolve(roster, freshness).await?;
        Ok(last.insert((nodes.clone(), freshness, hosts)).2.clone())
    }

    async fn resolve(&self, roster: &Roster, freshness: Freshness) -> Result<Arc<Hosts>, Failure> {
        let mut hosts = Hosts::default();
        if let Some(nodes) = &roster.nodes {
            for node in &nodes.items {
                let found = self.find(&node.name, &node.provider_id, freshness).await?;
                let subnet = node.labels.get(SUBNET_LABEL).filter(|name| !name.is_empty()).cloned();
                if let Some(link) = hosts.note(&node.name, found) {
                    hosts.serving.insert(link, subnet);
                }
            }
            let barred = nodes.excluded.iter().chain(&nodes.draining);
            hosts.barred = barred.map(|node| Instance::name_of(&node.name).into()).collect();
        }
        for node in &roster.carriers {
            let found = self.find(node, "", freshness).await?;
            if let Some(link) = hosts.note(node, found) {
                hosts.carriers.insert(node.clone(), link);
            }
        }
        Ok(hosts.into())
    }
}
