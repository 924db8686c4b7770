//! The Services that have a worker, and which of them share something.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use cloudgate_proto::loadbalancer::v1::{self as api, DescribeResponse};
use k8s_openapi::api::{
    core::v1::{Namespace, Service},
    discovery::v1::EndpointSlice,
};
use kube::{ResourceExt, runtime::watcher::Event};
use tokio::sync::watch;

use super::{
    convert::{Tracked, asked, describe, may_use_cloud},
    related::RelatedObjects,
};
use crate::mirror::{Key, key_of};

/// No cloud takes more in one annotation.
const MAX_LISTED_ADDRESSES: usize = 100;

/// The object as it is now, or `None` once it is gone. It also signals that a peer has changed.
pub type Seen = watch::Receiver<Option<Arc<Tracked>>>;

/// What was asked of the cloud for one Service.
pub struct Asked {
    pub target: Arc<Tracked>,
    pub peers: Vec<api::Service>,
}

impl Asked {
    /// Whether asking again would ask for nothing new.
    pub fn covers(&self, target: &Tracked, peers: &[api::Service]) -> bool {
        self.target.asks_the_same(target)
            && (!target.is_wanted
                || self.peers == peers && self.target.service.endpoint_nodes == target.service.endpoint_nodes)
    }
}

/// A Service for which the cloud has confirmed all that it asks for now.
pub struct Settled {
    pub key: Key,
    pub current: Arc<Tracked>,
    pub asked: Arc<Asked>,
}

pub struct ServiceStore {
    /// Whether a whole list of Services has been read.
    pub is_whole: bool,
    related: RelatedObjects,
    /// By name, so that a Service made again under an old name waits for the old one's clean-up.
    slots: BTreeMap<Key, watch::Sender<Option<Arc<Tracked>>>>,
    confirmed: HashMap<Key, Arc<Asked>>,
    repairs: BTreeSet<Key>,
    /// Wanted Services by an address or annotation that they have.
    sharers: HashMap<String, BTreeSet<Key>>,
    /// For a Service, the claims (addresses and UIDs) of those that the cloud has asked for as its peers.
    /// An edit clears them, and the cloud asks again for the ones that still matter.
    asked_peers: HashMap<Key, BTreeSet<String>>,
    /// A full list in the making. It is applied at once, so that no worker starts without its peers.
    listing: BTreeMap<Key, Tracked>,
    /// Those of another class, whose controller may name its resources as this one does.
    others: BTreeMap<Key, api::Service>,
    /// Signals that some wanted Service asks for something else.
    pub edits: watch::Sender<()>,
}

/// No two Services have this in common. It lets one be asked for as a peer before it has an address.
fn uid_claim(uid: &str) -> String {
    format!("uid={uid}")
}

impl ServiceStore {
    pub fn new(needs: DescribeResponse) -> Self {
        Self {
            is_whole: false,
            related: RelatedObjects::new(needs),
            slots: BTreeMap::new(),
            confirmed: HashMap::new(),
            repairs: BTreeSet::new(),
            sharers: HashMap::new(),
            asked_peers: HashMap::new(),
            listing: BTreeMap::new(),
            others: BTreeMap::new(),
            edits: watch::Sender::new(()),
        }
    }

    pub fn record_namespace(&mut self, event: Event<Namespace>) {
        let only = changed_object(&event).map(ResourceExt::name_any);
        if self.related.record_namespace(event) {
            self.refresh(only);
        }
    }

    pub fn record_slice(&mut self, event: Event<EndpointSlice>) {
        let only = changed_object(&event).and_then(ResourceExt::namespace);
        if self.related.record_slice(event) {
            self.refresh(only);
        }
    }

    /// Completes the Services of one namespace again, or those of all.
    fn refresh(&mut self, only: Option<String>) {
        let keys = self.slots.keys().filter(|key| only.as_ref().is_none_or(|only| *only == key.0));
        for key in Vec::from_iter(keys.cloned()) {
            self.update(&key, self.current(&key).as_deref().cloned());
        }
    }

    /// Takes in one watch event, and returns the Services that need a new worker.
    pub fn record(&mut self, event: Event<Service>) -> Vec<(Key, Seen)> {
        self.note_others(&event);
        let mut updates = Vec::new();
        match event {
            Event::Apply(service) => updates.push((key_of(&service), Some(self.related.track(&service)))),
            Event::Delete(service) => updates.push((key_of(&service), None)),
            Event::Init => self.listing.clear(),
            Event::InitApply(service) => {
                let key = key_of(&service);
                let tracked = self.related.track(&service);
                if tracked.is_ours() || self.slots.contains_key(&key) {
                    self.listing.insert(key, tracked);
                }
            }
            Event::InitDone => {
                self.is_whole = true;
                updates.extend(
                    self.slots
                        .keys()
                        .filter(|key| !self.listing.contains_key(*key))
                        .map(|key| (key.clone(), None)),
                );
                updates.extend(
                    std::mem::take(&mut self.listing).into_iter().map(|(key, tracked)| (key, Some(tracked))),
                );
            }
        }
        updates
            .into_iter()
            .filter_map(|(key, tracked)| self.update(&key, tracked).map(|seen| (key, seen)))
            .collect()
    }

    fn update(&mut self, key: &Key, new: Option<Tracked>) -> Option<Seen> {
        let old = self.current(key);
        let new = new.map(|new| Arc::new(self.related.complete(new)));
        let needs_worker = !self.slots.contains_key(key);
        if old == new || needs_worker && !new.as_deref().is_some_and(Tracked::is_ours) {
            return None;
        }
        if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| new.is_wanted && !old.asks_the_same(new)) {
            self.edits.send_replace(());
            self.asked_peers.remove(key);
        }
        // A change of type clears the status, but whoever shared its addresses matters to the clean-up.
        if let Some(old) =
            old.as_ref().filter(|old| old.is_wanted && !new.as_ref().is_some_and(|new| new.is_wanted))
        {
            self.add_peers(key, &Vec::from_iter(old.service.ingress.iter().map(|it| it.ip.clone())));
        }
        let mut affected = self.peer_keys(key);
        for share in self.shares(old.as_deref()) {
            if self.sharers.get_mut(&share).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.sharers.remove(&share);
            }
        }
        for share in self.shares(new.as_deref()) {
            self.sharers.entry(share).or_default().insert(key.clone());
        }
        let slot = self.slots.entry(key.clone()).or_default();
        slot.send_replace(new);
        let seen = needs_worker.then(|| slot.subscribe());
        affected.append(&mut self.peer_keys(key));
        affected.iter().filter_map(|peer| self.slots.get(peer)).for_each(|slot| slot.send_modify(|_| {}));
        seen
    }

    pub fn current(&self, key: &Key) -> Option<Arc<Tracked>> {
        self.slots.get(key)?.borrow().clone()
    }

    fn shares(&self, tracked: Option<&Tracked>) -> Vec<String> {
        tracked.filter(|tracked| tracked.is_wanted).map(|tracked| self.claims(tracked)).unwrap_or_default()
    }

    pub fn has_peer_annotation(&self, tracked: &Tracked) -> bool {
        self.related.needs.peer_annotations.iter().any(|key| tracked.service.annotations.contains_key(key))
    }

    fn claims(&self, tracked: &Tracked) -> Vec<String> {
        let service = &tracked.service;
        let addresses = service.ingress.iter().map(|ingress| &ingress.ip).chain([&service.load_balancer_ip]);
        let annotated = self
            .related
            .needs
            .peer_annotations
            .iter()
            .filter_map(|key| Some(format!("{key}={}", service.annotations.get(key)?.to_lowercase())));
        // An annotation may list addresses, and whoever else has one of those is a peer too.
        let values =
            self.related.needs.peer_annotations.iter().filter_map(|key| service.annotations.get(key));
        let listed =
            values.flat_map(|value| value.split(',')).filter_map(|item| item.trim().parse::<IpAddr>().ok());
        let listed = listed.take(MAX_LISTED_ADDRESSES).map(|address| address.to_string());
        let addresses = addresses.filter(|address| !address.is_empty()).cloned();
        addresses.chain(annotated).chain(listed).chain([uid_claim(&service.uid)]).collect()
    }

    fn sharing(&self, claims: &[String], but: &Key) -> BTreeSet<Key> {
        claims
            .iter()
            .filter_map(|claim| self.sharers.get(claim))
            .flatten()
            .filter(|peer| *peer != but)
            .cloned()
            .collect()
    }

    /// The Services that have this one among their peers.
    fn peer_keys(&self, key: &Key) -> BTreeSet<Key> {
        let shares = self.shares(self.current(key).as_deref());
        let mut keys = self.sharing(&shares, key);
        let is_concerned = |claims: &BTreeSet<String>| shares.iter().any(|it| claims.contains(it));
        let concerned = self.asked_peers.iter().filter(|(_, claims)| is_concerned(claims));
        keys.extend(concerned.map(|(key, _)| key.clone()));
        keys
    }

    /// The wanted Services that share an address or a peer annotation with `tracked`, which may be gone.
    pub fn peers(&self, key: &Key, tracked: &Tracked) -> Vec<api::Service> {
        let mut claims = self.claims(tracked);
        claims.extend(self.asked_peers.get(key).into_iter().flatten().cloned());
        let peers = self.sharing(&claims, key);
        peers.iter().filter_map(|peer| Some(self.current(peer)?.service.clone())).collect()
    }

    /// Until its next edit, the Services with these claims are among its peers. An address is a claim.
    pub fn add_peers(&mut self, key: &Key, claims: &[String]) {
        if !claims.is_empty() {
            self.asked_peers.entry(key.clone()).or_default().extend(claims.iter().cloned());
        }
    }

    /// The same for the Services whose UIDs start like these. Returns the starts that no Service has.
    pub fn add_peer_uids(&mut self, key: &Key, starts: &[String]) -> Vec<String> {
        if starts.is_empty() || !self.is_whole {
            return Vec::new();
        }
        let ours = self.ours();
        let live = ours.iter().map(|tracked| &tracked.service).chain(self.others.values());
        let asked = live.filter(|service| starts.iter().any(|start| service.uid.starts_with(start)));
        let uids = Vec::from_iter(asked.map(|service| service.uid.clone()));
        self.add_peers(key, &Vec::from_iter(uids.iter().map(|uid| uid_claim(uid))));
        starts.iter().filter(|start| !uids.iter().any(|uid| uid.starts_with(*start))).cloned().collect()
    }

    /// Whether one of them is still wanted, and asks for something else now.
    pub fn has_edited(&self, peers: &[api::Service]) -> bool {
        peers.iter().any(|peer| {
            let current = self.current(&(peer.namespace.clone(), peer.name.clone()));
            current.is_some_and(|current| current.is_wanted && asked(&current.service) != asked(peer))
        })
    }

    fn note_others(&mut self, event: &Event<Service>) {
        match event {
            Event::Apply(object) | Event::InitApply(object)
                if may_use_cloud(object)
                    && !Tracked::among(&self.related.needs.classes, object).is_ours() =>
            {
                self.others.insert(key_of(object), describe(object));
            }
            Event::Apply(object) | Event::Delete(object) => drop(self.others.remove(&key_of(object))),
            Event::Init => self.others.clear(),
            Event::InitApply(_) | Event::InitDone => {}
        }
    }

    /// Every Service whose cloud resources are no orphans.
    pub fn live(&self) -> Vec<api::Service> {
        self.ours().iter().map(|tracked| &tracked.service).chain(self.others.values()).cloned().collect()
    }

    /// Until the first list of Services has been read, any may be adopted.
    pub fn keeps_leftovers(&self) -> bool {
        !self.is_whole || self.ours().iter().any(|tracked| tracked.service.adopted)
    }

    /// The Services that `SyncNodes` must be sent.
    pub fn pool_owners(&self) -> Vec<api::Service> {
        let all = if self.related.needs.pools_per_service { self.ours() } else { Vec::new() };
        all.iter().filter(|tracked| tracked.is_wanted).map(|tracked| tracked.service.clone()).collect()
    }

    /// Whether `SyncNodes` must wait for the first list of Services.
    pub fn lacks_pool_owners(&self) -> bool {
        self.related.needs.pools_per_service && !self.is_whole
    }

    pub fn ours(&self) -> Vec<Arc<Tracked>> {
        self.slots
            .values()
            .filter_map(|slot| slot.borrow().clone())
            .filter(|tracked| tracked.is_ours())
            .collect()
    }

    /// Records what the cloud has confirmed, or with `None` that nothing is sure.
    pub fn confirm(&mut self, key: &Key, asked: Option<Arc<Asked>>) {
        self.confirmed.remove(key);
        self.confirmed.extend(asked.map(|asked| (key.clone(), asked)));
    }

    pub fn settled(&self) -> Vec<Settled> {
        self.slots.keys().filter_map(|key| self.settled_one(key)).collect()
    }

    fn settled_one(&self, key: &Key) -> Option<Settled> {
        let current = self.current(key)?;
        let asked = self.confirmed.get(key)?.clone();
        let is_settled = current.is_wanted && asked.covers(&current, &self.peers(key, &current));
        is_settled.then(|| Settled { key: key.clone(), current, asked })
    }

    /// Whether it has been settled all along, with no edit and no attempt.
    pub fn is_still(&self, earlier: &Settled) -> bool {
        self.settled_one(&earlier.key).is_some_and(|now| Arc::ptr_eq(&now.asked, &earlier.asked))
    }

    pub fn ask_for_repair(&mut self, key: &Key) {
        if let Some(slot) = self.slots.get(key) {
            self.repairs.insert(key.clone());
            slot.send_modify(|_| {});
        }
    }

    pub fn take_repair(&mut self, key: &Key) -> bool {
        self.repairs.remove(key)
    }

    /// Ends a worker's slot, unless something has happened that the worker has not seen.
    pub fn retire(&mut self, key: &Key, seen: &Seen) -> bool {
        let is_idle = !seen.has_changed().unwrap_or(false);
        if is_idle {
            self.slots.remove(key);
            self.asked_peers.remove(key);
            self.confirmed.remove(key);
        }
        is_idle
    }
}

fn changed_object<K>(event: &Event<K>) -> Option<&K> {
    match event {
        Event::Apply(object) | Event::Delete(object) => Some(object),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn service(name: &str, kind: &str, address: &str) -> Service {
        let metadata = json!({"namespace": "shop", "name": name, "uid": name});
        let status = json!({"loadBalancer": {"ingress": [{"ip": address}]}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"type": kind}, "status": status}))
            .unwrap()
    }

    #[test]
    fn a_list_starts_workers_only_once_whole_and_a_relist_reveals_deletions() {
        let mut store = ServiceStore::new(DescribeResponse::default());
        let listed = [
            service("a", "LoadBalancer", "1.1.1.1"),
            service("b", "LoadBalancer", "1.1.1.1"),
            service("c", "ClusterIP", ""),
        ];
        assert!(listed.iter().all(|service| store.record(Event::InitApply(service.clone())).is_empty()));
        let mut workers = store.record(Event::InitDone);
        assert_eq!(workers.iter().map(|(key, _)| key.1.as_str()).collect::<Vec<_>>(), ["a", "b"]);
        let a = workers[0].1.borrow_and_update().clone().unwrap();
        assert_eq!(store.peers(&workers[0].0, &a)[0].name, "b");

        for event in [Event::Init, Event::InitApply(listed[0].clone()), Event::InitDone] {
            assert!(store.record(event).is_empty());
        }
        assert!(workers[1].1.borrow().is_none());
        assert!(workers[0].1.has_changed().unwrap(), "a is told that its peer has gone");
        assert!(store.peers(&workers[0].0, &a).is_empty());
    }

    #[test]
    fn a_peer_that_the_cloud_asked_for_lasts_until_the_next_edit() {
        let mut store = ServiceStore::new(DescribeResponse::default());
        let mut own = service("a", "LoadBalancer", "1.1.1.1");
        let key = key_of(&own);
        store.record(Event::Apply(own.clone()));
        store.record(Event::Apply(service("b", "LoadBalancer", "2.2.2.2")));
        store.add_peers(&key, &["2.2.2.2".into()]);
        let peers = |store: &ServiceStore| store.peers(&key, &store.current(&key).unwrap()).len();
        assert_eq!(peers(&store), 1);
        own.spec.get_or_insert_default().load_balancer_source_ranges = Some(vec!["10.0.0.0/8".into()]);
        store.record(Event::Apply(own));
        assert_eq!(peers(&store), 0);
    }
}
