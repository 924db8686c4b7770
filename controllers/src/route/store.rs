//! The little that is kept of each Node, and what the cloud has said about its routes.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use cloudgate_proto::{common::v1::Warning, instances::v1 as instances, routes::v1 as api};
use cloudgate_runtime::Failure;
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, runtime::watcher::Event};
use tokio::time::Instant;

use super::{
    addresses::lacks,
    conditions::{ROUTE_CREATED, UNAVAILABLE},
};
use crate::{
    events::{Events, Subject},
    record::Entries,
};

/// A new Node often gets its range before its addresses, which deserves no Warning.
const ADDRESS_GRACE: Duration = Duration::from_secs(30);
const WARN_AGAIN: Duration = Duration::from_secs(300);
/// While no `Sync` succeeds. The route of one that is forgotten goes with its machine.
const MAX_DELETED_NODES: usize = 1000;

/// All that a Node's routes depend on. A result holds only while this stays the same.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub uid: String,
    pub node: api::Node,
}

impl Identity {
    pub fn subject(&self) -> Subject {
        Subject {
            kind: "Node",
            namespace: String::new(),
            name: self.node.name.clone(),
            uid: self.uid.clone(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Routed,
    NotRouted,
    /// Its routes carry no traffic. Whoever has marked it as available may have given it another pod network.
    NoEffect,
}

pub struct Tracked {
    pub identity: Identity,
    /// What finds the Node's machine, with all labels. Kept only while the Node lacks an address.
    pub machine: Option<Box<instances::Node>>,
    /// The UUID that ends its provider ID, or nothing.
    machine_id: String,
    /// Whether the Node's condition says that it has its routes.
    pub shown: Option<bool>,
    /// Whether the condition has the reason `RouteCreated`, and not that of a pod network.
    pub has_our_reason: bool,
    /// What the cloud says.
    verdict: Option<Verdict>,
    since: Instant,
    /// The reason and time of the last Warning.
    warned: Option<(String, Instant)>,
}

fn uuid_in(provider_id: &str) -> Option<&str> {
    provider_id.rsplit('/').next().filter(|end| end.split('-').map(str::len).eq([8, 4, 4, 4, 12]))
}

impl Tracked {
    fn of(node: &Node, labels: &[String]) -> Self {
        let spec = node.spec.as_ref();
        let status = node.status.as_ref();
        let ranges = spec.and_then(|spec| spec.pod_cidrs.clone()).filter(|ranges| !ranges.is_empty());
        let addresses = status.iter().flat_map(|status| status.addresses.iter().flatten());
        let internal = addresses
            .filter(|address| address.type_ == "InternalIP" && address.address.parse::<IpAddr>().is_ok());
        let described = api::Node {
            name: node.name_any(),
            uid: node.uid().unwrap_or_default(),
            pod_cidrs: ranges.unwrap_or_else(|| Vec::from_iter(spec.and_then(|spec| spec.pod_cidr.clone()))),
            internal_ips: internal.map(|address| address.address.clone()).collect(),
            labels: labels
                .iter()
                .filter_map(|key| Some((key.clone(), node.labels().get(key)?.clone())))
                .collect(),
            machine: String::new(),
        };
        let mut conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
        let condition =
            conditions.find(|condition| condition.type_ == UNAVAILABLE && condition.status != "Unknown");
        let machine = (lacks(&described, true) || lacks(&described, false)).then(|| {
            Box::new(instances::Node {
                name: node.name_any(),
                provider_id: spec.and_then(|spec| spec.provider_id.clone()).unwrap_or_default(),
                labels: node.labels().clone().into_iter().collect(),
                ..Default::default()
            })
        });
        Self {
            machine,
            machine_id: spec.and_then(|spec| uuid_in(spec.provider_id.as_ref()?)).unwrap_or_default().into(),
            identity: Identity { uid: node.uid().unwrap_or_default(), node: described },
            shown: condition.map(|condition| condition.status == "False"),
            has_our_reason: condition
                .is_some_and(|condition| condition.reason.as_deref() == Some(ROUTE_CREATED)),
            verdict: None,
            since: Instant::now(),
            warned: None,
        }
    }

    /// Keeps what was learnt about `earlier`, if it still holds.
    fn after(self, earlier: Option<Self>) -> Self {
        match earlier.filter(|earlier| earlier.identity == self.identity) {
            Some(earlier) => Self {
                shown: self.shown,
                has_our_reason: self.has_our_reason,
                machine: self.machine,
                machine_id: self.machine_id,
                ..earlier
            },
            None => self,
        }
    }

    /// What the condition should be changed to say, if anything. A Node with no range is left alone.
    pub fn correction(&self) -> Option<bool> {
        let routed = self.verdict.map(|_| self.is_taken_for_routed())?;
        // Tools wait for the reason, so it is set even if the pod network has marked the Node already.
        let lacks_reason = self.verdict == Some(Verdict::Routed) && !self.has_our_reason;
        ((self.shown != Some(routed) || lacks_reason) && !self.identity.node.pod_cidrs.is_empty())
            .then_some(routed)
    }

    pub fn is_taken_for_routed(&self) -> bool {
        match self.verdict {
            Some(Verdict::Routed) => true,
            Some(Verdict::NotRouted) => false,
            Some(Verdict::NoEffect) | None => self.shown == Some(true),
        }
    }

    pub fn routed(&mut self) {
        (self.verdict, self.warned) = (Some(Verdict::Routed), None);
    }

    /// The Node is not marked as routed, but stays in service if it is marked already.
    pub fn routed_without_effect(&mut self, cause: &Warning, events: &Events) {
        self.verdict = Some(Verdict::NoEffect);
        if !self.is_taken_for_routed() {
            self.warn(&cause.reason, &format!("The Node is not marked as routed: {}", cause.message), events);
        }
    }

    /// A Node that `is_usable` in spite of the failure stays in service.
    pub fn failed(&mut self, failure: &Failure, is_usable: bool, events: &Events) {
        self.verdict = Some(if is_usable { Verdict::Routed } else { Verdict::NotRouted });
        let ranges = self.identity.node.pod_cidrs.join(", ");
        self.warn(
            &failure.detail().reason,
            &format!("Could not create the routes for {ranges}: {failure}"),
            events,
        );
    }

    fn warn(&mut self, reason: &str, message: &str, events: &Events) {
        let node = &self.identity.node;
        let is_starting = node.internal_ips.is_empty() && self.since.elapsed() < ADDRESS_GRACE;
        let is_told =
            self.warned.as_ref().is_some_and(|(told, at)| told == reason && at.elapsed() < WARN_AGAIN);
        if is_starting || is_told || node.pod_cidrs.is_empty() {
            return;
        }
        events.warning(self.identity.subject(), "FailedToCreateRoute", message);
        self.warned = Some((reason.into(), Instant::now()));
    }
}

/// The work that a change to the Nodes calls for.
#[derive(Default)]
pub struct Due {
    pub routes: bool,
    pub conditions: bool,
}

pub struct NodeStore {
    labels: Vec<String>,
    pub nodes: BTreeMap<String, Tracked>,
    /// The list that is being read. While there is one, `nodes` may lack some.
    listing: Option<Vec<Tracked>>,
    /// By UID, until their routes are gone. Nothing in the cloud shows that their machines were this cluster's.
    deleted: BTreeMap<String, api::Node>,
    /// Those that the former leader knew, until the first list shows which of them are gone.
    recorded: Vec<api::Node>,
}

/// A Node's ranges, addresses and machine, as in `10.244.1.0/24,fd00:1::/64 10.0.0.4 <UUID>`.
fn to_entry(node: &api::Node, machine: &str) -> (String, String) {
    (node.uid.clone(), format!("{} {} {machine}", node.pod_cidrs.join(","), node.internal_ips.join(",")))
}

/// Routes are found by UID or by address, so the name is not kept.
fn from_entry((uid, text): (&String, &String)) -> Option<api::Node> {
    let (ranges, rest) = text.split_once(' ')?;
    let (addresses, machine) = rest.split_once(' ')?;
    let items = |list: &str| list.split_terminator(',').map(String::from).collect();
    Some(api::Node {
        name: uid.clone(),
        uid: uid.clone(),
        pod_cidrs: items(ranges),
        internal_ips: items(addresses),
        machine: machine.into(),
        ..api::Node::default()
    })
}

pub fn recorded_addresses(recorded: &Entries) -> impl Iterator<Item = String> {
    recorded.iter().filter_map(from_entry).flat_map(|node| node.internal_ips)
}

impl NodeStore {
    pub fn new(labels: Vec<String>, recorded: &Entries) -> Self {
        Self {
            labels,
            nodes: BTreeMap::new(),
            listing: Some(Vec::new()),
            deleted: BTreeMap::new(),
            recorded: recorded.iter().filter_map(from_entry).collect(),
        }
    }

    /// What the next leader must know: every Node that may have a route.
    pub fn for_record(&self) -> Entries {
        let live = self.nodes.values().map(|tracked| (&tracked.identity.node, &tracked.machine_id));
        let others = self.deleted.values().chain(&self.recorded).map(|node| (node, &node.machine));
        let routed = live.chain(others).filter(|(node, _)| !node.pod_cidrs.is_empty());
        routed.map(|(node, machine)| to_entry(node, machine)).collect()
    }

    fn note_deleted_unseen(&mut self) {
        let live = BTreeSet::from_iter(self.nodes.values().map(|tracked| &tracked.identity.uid));
        let gone = self.recorded.drain(..).filter(|node| !live.contains(&node.uid));
        self.deleted.extend(gone.map(|node| (node.uid.clone(), node)));
    }

    pub fn record(&mut self, event: Event<Node>) -> Due {
        let mut due = Due::default();
        match event {
            Event::Init => self.listing = Some(Vec::new()),
            Event::InitApply(node) => {
                self.listing.get_or_insert_default().push(Tracked::of(&node, &self.labels))
            }
            Event::InitDone => {
                let mut earlier = std::mem::take(&mut self.nodes);
                for tracked in self.listing.take().unwrap_or_default() {
                    let namesake = earlier.remove(&tracked.identity.node.name);
                    self.put(tracked, namesake);
                }
                earlier.values().for_each(|gone| self.note_deleted(gone));
                self.note_deleted_unseen();
                due.routes = true;
            }
            Event::Apply(node) => {
                let new = Tracked::of(&node, &self.labels);
                let earlier = self.nodes.remove(&node.name_any());
                due.routes = earlier.as_ref().is_none_or(|earlier| earlier.identity != new.identity);
                due.conditions = self.put(new, earlier).correction().is_some();
            }
            Event::Delete(node) => {
                if let Some(gone) = self.nodes.remove(&node.name_any()) {
                    self.note_deleted(&gone);
                    due.routes = true;
                }
            }
        }
        due
    }

    /// `earlier` had the same name, and has been taken out.
    fn put(&mut self, new: Tracked, earlier: Option<Tracked>) -> &Tracked {
        if let Some(replaced) = earlier.as_ref().filter(|earlier| earlier.identity.uid != new.identity.uid) {
            self.note_deleted(replaced);
        }
        self.nodes.entry(new.identity.node.name.clone()).or_insert(new.after(earlier))
    }

    fn note_deleted(&mut self, Tracked { identity, machine_id, .. }: &Tracked) {
        if !identity.node.pod_cidrs.is_empty() && self.deleted.len() < MAX_DELETED_NODES {
            let node = api::Node { machine: machine_id.clone(), ..identity.node.clone() };
            self.deleted.insert(identity.uid.clone(), node);
        }
    }

    pub fn deleted_nodes(&self) -> Vec<api::Node> {
        self.deleted.values().cloned().collect()
    }

    /// For Nodes whose routes have been pruned.
    pub fn forget(&mut self, deleted: &[api::Node]) {
        for node in deleted {
            self.deleted.remove(&node.uid);
        }
    }

    /// Every Node, and whether the list is sure enough to prune by. An empty one is only for Nodes that were seen to go.
    pub fn snapshot(&self) -> (Vec<Identity>, bool) {
        let all = self.nodes.values().map(|tracked| tracked.identity.clone()).collect();
        (all, self.listing.is_none() && !(self.nodes.is_empty() && self.deleted.is_empty()))
    }

    pub fn unchanged(&mut self, identity: &Identity) -> Option<&mut Tracked> {
        self.nodes.get_mut(&identity.node.name).filter(|tracked| tracked.identity == *identity)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(uid: &str) -> Node {
        let node = json!({"metadata": {"name": "n", "uid": uid}, "spec": {"podCIDRs": ["10.244.0.0/24"]}});
        serde_json::from_value(node).unwrap()
    }

    #[test]
    fn only_a_whole_list_prunes_and_an_empty_one_only_for_a_deleted_node() {
        let mut store = NodeStore::new(Vec::new(), &Entries::new());
        let events = [
            (Event::InitDone, false),
            (Event::Init, false),
            (Event::InitApply(node("a")), false),
            (Event::InitDone, true),
            (Event::Apply(node("b")), true),
            (Event::Init, false),
            (Event::InitDone, true),
        ];
        for (event, prunes) in events {
            store.record(event);
            assert_eq!(store.snapshot().1, prunes);
        }
        let deleted = store.deleted_nodes();
        assert_eq!(Vec::from_iter(deleted.iter().map(|node| &node.uid)), ["a", "b"]);
        store.forget(&deleted);
        assert!(!store.snapshot().1);
    }

    #[test]
    fn a_recorded_node_is_deleted_once_a_whole_list_lacks_it() {
        let stored = [("a", "10.244.0.0/24  "), ("b", "10.244.1.0/24,fd00:1::/64 10.0.0.4,fd00::4 server")];
        let stored = Entries::from(stored.map(|(uid, text)| (uid.into(), text.into())));
        let mut store = NodeStore::new(Vec::new(), &stored);
        store.record(Event::InitApply(node("a")));
        assert_eq!((store.deleted_nodes(), store.for_record()), (Vec::new(), stored.clone()));
        store.record(Event::InitDone);
        let deleted = store.deleted_nodes();
        assert_eq!(Vec::from_iter(deleted.iter().map(|node| &node.internal_ips[1])), ["fd00::4"]);
        assert_eq!(store.for_record(), stored);
        store.forget(&deleted);
        assert_eq!(Vec::from_iter(store.for_record().into_keys()), ["a"]);
    }

    #[test]
    fn a_heartbeat_costs_nothing_and_a_result_does_not_pass_to_a_namesake() {
        let mut store = NodeStore::new(Vec::new(), &Entries::new());
        assert!(store.record(Event::Apply(node("a"))).routes);
        assert!(!store.record(Event::Apply(node("a"))).routes);
        let sent = store.snapshot().0.remove(0);
        store.unchanged(&sent).unwrap().routed();
        let due = store.record(Event::Apply(node("b")));
        assert!(due.routes && !due.conditions && store.unchanged(&sent).is_none());
    }
}
