//! What must hold after every cloud write, and once all is quiet. It is worked out from the Kubernetes objects
//! and ARM's JSON alone, with none of the product's code.
//!
//! It knows IPv4 Services with ports, source ranges, a pinned address, and the annotations in `ask.rs`.

mod ask;
mod cloud;
mod converged;
pub mod foreign;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use cloudgate_simulators::azure::Resources;
use serde_json::Value;

pub use self::ask::{BALANCER_LABEL, EXCLUDE_LABEL, prefix_of};
use self::{
    ask::{Ask, Node},
    cloud::{Cloud, Fact, Opening, own},
    foreign::Foreign,
};
use crate::azure::text;

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    /// A few fixed words.
    pub check: &'static str,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.check, self.detail)
    }
}

pub type Verdict = Result<(), Violation>;

pub fn require(holds: bool, check: &'static str, detail: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Violation { check, detail: detail() }) }
}

/// All that the cloud does with the cluster's traffic, in words.
pub fn facts(resources: &Resources) -> BTreeSet<String> {
    Cloud::of(resources).facts.into_keys().collect()
}

/// One Service, from its creation to beyond its deletion.
#[derive(Default)]
struct Service {
    name: String,
    /// `None` once it is gone.
    object: Option<Value>,
    /// All that it has asked for, each with the resource version at which it began to.
    asks: Vec<(u64, Ask)>,
    /// A controller may lag, so any ask from this one on may be acted on.
    confirmed: usize,
    is_excused: bool,
    /// Its addresses since the last confirmation.
    addresses: BTreeSet<String>,
}

impl Service {
    fn in_play(&self) -> impl Iterator<Item = &Ask> {
        self.asks.iter().skip(if self.is_excused { 0 } else { self.confirmed }).map(|(_, ask)| ask)
    }

    fn published(&self) -> Option<&str> {
        self.object.as_ref()?["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()
    }

    fn confirm(&mut self, version: u64) {
        let confirmed = self.asks.iter().rposition(|(since, _)| *since <= version).unwrap_or(0);
        self.confirmed = self.confirmed.max(confirmed);
        if !self.is_excused {
            self.addresses.clear();
        }
    }

    /// What it must keep, whichever of the asks in play is being acted on.
    fn needs(&self, prefix: &str, nodes: &[&str]) -> BTreeSet<Fact> {
        let (Some(address), Some((_, latest))) = (self.published(), self.asks.last()) else {
            return BTreeSet::new();
        };
        let needs = self.in_play().map(|ask| match ask.place == latest.place {
            true => ask.facts(prefix, address, nodes),
            false => BTreeSet::new(),
        });
        needs.reduce(|all, one| &all & &one).unwrap_or_default()
    }
}

pub struct Checker {
    cluster: String,
    /// By the prefix of their cloud names.
    services: BTreeMap<String, Service>,
    nodes: BTreeMap<String, Node>,
    /// The Nodes that no node list of any age lacks.
    steady: BTreeSet<String>,
    node_addresses: BTreeSet<String>,
    foreign: Foreign,
    /// What is needed, and has been seen to work.
    held: BTreeSet<Fact>,
}

impl Checker {
    pub fn new(cluster: &str) -> Self {
        let (services, nodes, steady, node_addresses, foreign, held) = Default::default();
        Self { cluster: cluster.into(), services, nodes, steady, node_addresses, foreign, held }
    }

    /// Takes note of a Service or Node as it is now. An edit must be shown before a controller can act on it.
    pub fn see(&mut self, object: &Value) {
        self.note(object, true);
    }

    pub fn see_gone(&mut self, object: &Value) {
        self.note(object, false);
    }

    fn note(&mut self, object: &Value, exists: bool) {
        let (metadata, name) = (&object["metadata"], text(&object["metadata"]["name"]));
        if object["kind"] == "Node" {
            let node = Node::of(object);
            self.node_addresses.extend(node.address.clone());
            if !exists || node.is_excluded {
                self.steady.remove(name);
            }
            self.nodes.remove(name);
            self.nodes.extend(exists.then(|| (name.into(), node)));
            return;
        }
        let service = self.services.entry(prefix_of(text(&metadata["uid"]))).or_default();
        let ask = if exists { Ask::of(object) } else { Ask::default() };
        if service.asks.last().is_none_or(|(_, last)| *last != ask) {
            service.asks.push((text(&metadata["resourceVersion"]).parse().unwrap_or(0), ask));
        }
        service.name = format!("{}/{name}", text(&metadata["namespace"]));
        service.object = exists.then(|| object.clone());
        if !exists {
            service.confirm(u64::MAX);
        }
    }

    /// The Nodes so far predate every controller. Until one leaves, it must keep its traffic and its route.
    pub fn found_cluster(&mut self) {
        self.steady = self.nodes.keys().cloned().collect();
    }

    /// The product has said that the cloud is as the Service asked at this resource version.
    pub fn confirm(&mut self, uid: &str, version: u64) {
        self.services.entry(prefix_of(uid)).or_default().confirm(version);
    }

    /// Until the next convergence, anything that the Service has ever asked for may come back.
    pub fn excuse(&mut self, uid: &str) {
        self.services.entry(prefix_of(uid)).or_default().is_excused = true;
    }

    /// A frontend that an excused Service's rule is on cannot go with the Service that it is named after.
    pub fn excuse_sharers(&mut self, resources: &Resources) {
        for rule in Cloud::of(resources).balancers.iter().flat_map(|one| own(one, "loadBalancingRules")) {
            if !self.has_no_excuse(text(&rule["name"])) {
                let frontend = text(&rule["properties"]["frontendIPConfiguration"]["id"]);
                let named = self.services.iter_mut().filter(|(prefix, _)| frontend.contains(*prefix));
                named.for_each(|(_, service)| service.is_excused = true);
            }
        }
    }

    /// Whether a resource is named after a Service that has not been excused.
    pub fn has_no_excuse(&self, resource: &str) -> bool {
        self.services.iter().any(|(prefix, service)| !service.is_excused && resource.contains(prefix))
    }

    pub fn after_write(&mut self, resources: &Resources) -> Verdict {
        self.foreign.check(resources)?;
        self.steady.retain(|name| self.nodes.get(name).is_some_and(|node| node.has_machine(resources)));
        let cloud = Cloud::of(resources);
        self.check_nothing_is_lost(&cloud)?;
        self.check_nothing_is_too_open(&cloud)
    }

    /// For a Node that a controller has deleted.
    pub fn after_node_deletion(node: &Value, resources: &Resources) -> Verdict {
        require(!Node::of(node).has_machine(resources), "live Node deleted", || {
            format!("{} has a machine", node["metadata"]["name"])
        })
    }

    fn check_nothing_is_lost(&mut self, cloud: &Cloud<'_>) -> Verdict {
        let steady = Vec::from_iter(self.steady.iter().filter_map(|name| self.nodes.get(name)));
        let mut needs = BTreeSet::from_iter(steady.iter().filter_map(|node| node.route()));
        for (prefix, service) in self.services.iter().filter(|(_, service)| service.object.is_some()) {
            // A node that prefers another load balancer moves there as soon as it exists.
            let balancer = service.asks.last().and_then(|(_, ask)| ask.place.balancer.as_deref());
            let stays =
                |node: &&&Node| node.prefers.as_deref() == balancer.filter(|name| *name != self.cluster);
            let nodes =
                Vec::from_iter(steady.iter().filter(stays).filter_map(|node| node.address.as_deref()));
            needs.append(&mut service.needs(prefix, &nodes));
        }
        for fact in &needs {
            let is_lost = self.held.contains(fact) && !cloud.facts.contains_key(fact);
            require(!is_lost, "lost while live", || fact.clone())?;
        }
        needs.retain(|fact| self.held.contains(fact) || cloud.facts.get(fact) == Some(&true));
        self.held = needs;
        Ok(())
    }

    fn check_nothing_is_too_open(&mut self, cloud: &Cloud<'_>) -> Verdict {
        for (prefix, service) in &mut self.services {
            // A private address is soon given to another Service.
            service.addresses.retain(|address| cloud.frontends.iter().all(|(_, taken)| taken != address));
            let pins = service.in_play().filter_map(|ask| cloud.pinned(&ask.place)).map(String::from);
            let current = Vec::from_iter(cloud.addresses_of(prefix).map(String::from).chain(pins));
            service.addresses.extend(current);
        }
        for opening in &cloud.openings {
            let is_asked = self.services.values().any(|service| self.asks_for(service, opening));
            require(is_asked, "open wider than asked", || opening.fact())?;
        }
        Ok(())
    }

    fn asks_for(&self, service: &Service, opening: &Opening<'_>) -> bool {
        service.in_play().any(|ask| {
            let destinations = if ask.is_floating { &service.addresses } else { &self.node_addresses };
            destinations.contains(opening.destination) && ask.opens(opening)
        })
    }
}
