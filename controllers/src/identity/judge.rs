//! From what the cloud shows to the mismatches that hold all writes. No I/O.
//!
//! A name is no evidence, since most clusters are called `kubernetes`. What counts is a Service's UID on a
//! load balancer, a provider ID, and whether the machines that a resource leads to are this cluster's Nodes.
//! A new cluster has none of these against it, and neither has one whose machines were all replaced.

use std::collections::BTreeSet;

use cloudgate_proto::common::v1::{Evidence, NodeReference};
use md5::{Digest, Md5};

const MAX_NAMED: usize = 3;
const CHECK_BOTH: &str = "check that the cloud config and the kubeconfig are for the same cluster";

/// The services that keep resources for a cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeper {
    Balancers,
    Routes,
}

/// What one of them shows.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    pub place: String,
    pub evidence: Vec<Evidence>,
    /// Of the machines that are no Nodes, those that still exist, by [`label_of`].
    pub existing: BTreeSet<String>,
    /// How many Services a provider had given an address, when this was read.
    pub published: usize,
    /// Where this controller found its Services before the service was restarted with another config.
    pub former_place: Option<String>,
}

/// What the cloud shows of the Nodes' machines.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Machines {
    /// No Node has a provider ID that could tell.
    #[default]
    Unknown,
    Seen,
    /// Every provider ID names another place than the cloud config does.
    Outside {
        prefix: String,
        example: String,
        /// Whether each of those Nodes has a label that says so, as a cluster across resource groups must.
        is_declared: bool,
    },
    /// The cloud says of each of these provider IDs, which are sorted, that there is no such machine.
    Gone(Vec<String>),
    /// The provider IDs are not the cloud's, and it has no machine with any Node's name.
    Unnamed,
}

pub struct Observed<'a> {
    pub cluster_name: &'a str,
    pub balancers: &'a Resources,
    pub routes: &'a Resources,
    pub machines: &'a Machines,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mismatch {
    pub found: String,
    pub correction: String,
    /// Accepts this mismatch and no other. It stays the same while an accepted move goes on.
    pub token: String,
    /// False for one that is too slight to stop a cluster. It can still be accepted.
    pub(super) holds: bool,
    /// The Services, as namespace/name, whose deletion waits for such a one.
    pub(super) delays: Vec<String>,
}

pub fn label_of(machine: &NodeReference) -> &str {
    if machine.name.is_empty() { &machine.provider_id } else { &machine.name }
}

/// Whether a resource would be another cluster's if `strangers` of its machines exist and are no Nodes.
///
/// Nodes can be deleted while their machines run on, so a few strangers among our own Nodes prove nothing.
/// A pool can also hold a scale set's machines before they have registered, which is why a pool that has
/// some of our Nodes counts as foreign only if it serves Services that are not ours.
/// A load balancer that has the Services of two clusters is the one's whose machines it leads to.
pub fn is_foreign(keeper: Keeper, evidence: &Evidence, strangers: usize) -> bool {
    if strangers == 0 || !evidence.correction.is_empty() {
        return false;
    }
    if !evidence.services.is_empty() {
        return evidence.nodes.is_empty() && evidence.other_services > 0;
    }
    if evidence.nodes.is_empty() {
        return true;
    }
    match keeper {
        Keeper::Balancers => strangers >= evidence.nodes.len() && evidence.other_services > 0,
        // Halving a cluster, or replacing its Nodes one for one, leaves as many such routes as it has Nodes.
        Keeper::Routes => strangers > evidence.nodes.len(),
    }
}

impl Keeper {
    /// What proves that a resource is this cluster's.
    pub fn proof(self, evidence: &Evidence) -> &[String] {
        match self {
            Self::Balancers => &evidence.services,
            Self::Routes => &evidence.nodes,
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Balancers => "Service",
            Self::Routes => "Node",
        }
    }
}

impl Resources {
    /// The resources that the present settings lead to.
    pub fn configured(&self) -> impl Iterator<Item = &Evidence> {
        self.evidence.iter().filter(|evidence| evidence.correction.is_empty())
    }

    pub fn has_no_services(&self) -> bool {
        self.evidence.iter().all(|evidence| evidence.services.is_empty() && evidence.other_services == 0)
    }

    pub fn has_our_services(&self) -> bool {
        self.configured().any(|evidence| !evidence.services.is_empty())
    }
}

pub fn judge(observed: &Observed<'_>) -> Vec<Mismatch> {
    let mut found = observed.elsewhere(Keeper::Balancers);
    found.extend(observed.elsewhere(Keeper::Routes));
    found.extend(observed.foreign(Keeper::Balancers));
    found.extend(observed.foreign(Keeper::Routes));
    // A Service's UID is the strongest proof there is, so it overrules doubts about the machines.
    if !observed.balancers.has_our_services() {
        found.extend(observed.moved());
        found.extend(observed.unseen_machines());
    }
    found
}

impl Observed<'_> {
    fn resources(&self, keeper: Keeper) -> &Resources {
        match keeper {
            Keeper::Balancers => self.balancers,
            Keeper::Routes => self.routes,
        }
    }

    /// `identity` must leave out whatever changes as the controllers work.
    fn mismatch(&self, identity: &[&str], found: String, correction: String) -> Mismatch {
        let digest = Md5::digest(format!("{}\n{}", self.cluster_name, identity.join("\n")));
        let token = format!("{:012x}", u128::from_be_bytes(digest.into()) >> 80);
        Mismatch { found, correction, token, holds: true, delays: Vec::new() }
    }

    /// The cluster's resources are where the settings do not lead.
    fn elsewhere(&self, keeper: Keeper) -> Vec<Mismatch> {
        let resources = self.resources(keeper);
        let here = BTreeSet::from_iter(resources.configured().flat_map(|evidence| keeper.proof(evidence)));
        let only_there = |evidence: &Evidence| {
            let names = keeper.proof(evidence).iter().filter(|name| !here.contains(name));
            Vec::from_iter(names.cloned())
        };
        // One object's leftover, beside others that are in place, must not stop a whole cluster.
        let strays = BTreeSet::from_iter(resources.evidence.iter().flat_map(only_there));
        let holds = strays.len() > 1 || here.is_empty();
        let describe = |evidence: &Evidence| {
            let names = only_there(evidence);
            if names.is_empty() {
                return None;
            }
            let found = format!(
                "the settings are not those that set up this cluster's {} on {}",
                listed(keeper.noun(), &names),
                evidence.resource
            );
            let identity = ["elsewhere", &resources.place, &evidence.correction];
            let correction = format!("use {}", evidence.correction);
            let mismatch = self.mismatch(&identity, found, correction);
            Some(if evidence.only_delays_deletion {
                Mismatch { holds: false, delays: names, ..mismatch }
            } else {
                Mismatch { holds, ..mismatch }
            })
        };
        resources.evidence.iter().filter_map(describe).collect()
    }

    /// The settings lead to the resources of a cluster that is still running.
    fn foreign(&self, keeper: Keeper) -> Vec<Mismatch> {
        // A machine behind one of our own Services was a Node of ours, unless another cluster has taken the pool.
        let leads_to_nodes = self.balancers.configured().any(|evidence| !evidence.nodes.is_empty());
        let ours = self.balancers.configured().filter(|evidence| {
            !evidence.services.is_empty() && (leads_to_nodes || evidence.other_services == 0)
        });
        let former_nodes = BTreeSet::from_iter(ours.flat_map(|ours| &ours.other_machines).map(label_of));
        let resources = self.resources(keeper);
        let describe = |evidence: &Evidence| {
            let others = evidence.other_machines.iter().map(label_of);
            let strangers =
                others.filter(|it| resources.existing.contains(*it) && !former_nodes.contains(it));
            let strangers = Vec::from_iter(strangers.map(String::from));
            if !is_foreign(keeper, evidence, strangers.len()) {
                return None;
            }
            let found = format!(
                "{} seems to be another cluster's: it leads to the {}, which this cluster has no Node for",
                evidence.resource,
                listed("machine", &strangers)
            );
            let remedy = match keeper {
                Keeper::Balancers => "give each cluster a --cluster-name of its own",
                Keeper::Routes => "that --cluster-cidr covers no other cluster's pods",
            };
            let identity = ["foreign", &resources.place, &evidence.resource];
            Some(self.mismatch(&identity, found, format!("{CHECK_BOTH}, and {remedy}")))
        };
        resources.evidence.iter().filter_map(describe).collect()
    }

    fn moved(&self) -> Option<Mismatch> {
        let Resources { place, published, former_place, evidence, .. } = self.balancers;
        let former = former_place.as_ref()?;
        let is_told_otherwise =
            evidence.iter().any(|one| !one.services.is_empty() && !one.only_delays_deletion);
        if *published == 0 || is_told_otherwise {
            return None;
        }
        let found = format!("this cluster's Services were in {former}, and none is in {place}");
        Some(self.mismatch(&["moved", former, place], found, "restore the earlier cloud config".into()))
    }

    /// Whether a write in the wrong place could cost an address, or touch what somebody else has there.
    fn has_anything_at_stake(&self) -> bool {
        let is_others =
            |one: &Evidence| one.other_services > 0 || one.nodes.is_empty() && !one.other_machines.is_empty();
        let mut shared = self.balancers.configured().chain(self.routes.configured());
        self.balancers.published > 0 || shared.any(is_others)
    }

    fn unseen_machines(&self) -> Option<Mismatch> {
        let check_login = || format!("{CHECK_BOTH}, and that the login can see its machines");
        match self.machines {
            Machines::Unknown | Machines::Seen => None,
            Machines::Outside { is_declared: true, .. } if !self.has_anything_at_stake() => None,
            Machines::Outside { prefix, example, .. } => {
                let found = format!(
                    "the cloud config is for {prefix}, and no Node of this cluster is there: one is {example}"
                );
                Some(self.mismatch(&["outside", prefix], found, CHECK_BOTH.into()))
            }
            Machines::Gone(provider_ids) => {
                let found = format!(
                    "the login finds no machine of any Node, having asked for the {}",
                    listed("provider ID", provider_ids)
                );
                Some(self.mismatch(&["gone", &provider_ids.join(",")], found, check_login()))
            }
            // A machine need not have its Node's name, so this alone is no mismatch.
            Machines::Unnamed if self.balancers.published == 0 => None,
            Machines::Unnamed => {
                let place = &self.balancers.place;
                let found = format!("{place} has none of this cluster's load balancers or machines");
                Some(self.mismatch(&["unnamed", place], found, check_login()))
            }
        }
    }
}

/// Such as "Services a, b, c and 2 more".
fn listed(noun: &str, names: &[String]) -> String {
    let plural = if names.len() == 1 { "" } else { "s" };
    let shown = Vec::from_iter(names.iter().take(MAX_NAMED).map(String::as_str)).join(", ");
    match names.len().saturating_sub(MAX_NAMED) {
        0 => format!("{noun}{plural} {shown}"),
        more => format!("{noun}{plural} {shown} and {more} more"),
    }
}
