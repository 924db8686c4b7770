//! The Services that have a worker, and which of them share something.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Service;
use kube::{ResourceExt, runtime::watcher::Event};
use tokio::sync::watch;

use super::convert::Tracked;

/// Namespace and name. A Service made again under an old name waits for the old one's clean-up.
pub type Key = (String, String);
/// The object as it is now, or `None` once it is gone. It also signals that a peer has changed.
pub type Seen = watch::Receiver<Option<Arc<Tracked>>>;

pub struct Roster {
    peer_annotations: Vec<String>,
    slots: HashMap<Key, watch::Sender<Option<Arc<Tracked>>>>,
    /// Wanted Services by an address or annotation that they have.
    sharers: HashMap<String, BTreeSet<Key>>,
    /// A full list in the making. It is applied at once, so that no worker starts without its peers.
    listing: BTreeMap<Key, Tracked>,
}

fn key_of(service: &Service) -> Key {
    (service.namespace().unwrap_or_default(), service.name_any())
}

impl Roster {
    pub fn new(peer_annotations: Vec<String>) -> Self {
        Self { peer_annotations, slots: HashMap::new(), sharers: HashMap::new(), listing: BTreeMap::new() }
    }

    /// Takes in one watch event, and returns the Services that need a new worker.
    pub fn record(&mut self, event: Event<Service>) -> Vec<(Key, Seen)> {
        let mut updates = Vec::new();
        match event {
            Event::Apply(service) => updates.push((key_of(&service), Some(Tracked::of(&service)))),
            Event::Delete(service) => updates.push((key_of(&service), None)),
            Event::Init => self.listing.clear(),
            Event::InitApply(service) => {
                let (key, tracked) = (key_of(&service), Tracked::of(&service));
                if tracked.is_ours() || self.slots.contains_key(&key) {
                    self.listing.insert(key, tracked);
                }
            }
            Event::InitDone => {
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
        let (old, new) = (self.current(key), new.map(Arc::new));
        let needs_worker = !self.slots.contains_key(key);
        if old == new || needs_worker && !new.as_deref().is_some_and(Tracked::is_ours) {
            return None;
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

    fn current(&self, key: &Key) -> Option<Arc<Tracked>> {
        self.slots.get(key)?.borrow().clone()
    }

    fn shares(&self, tracked: Option<&Tracked>) -> Vec<String> {
        tracked.filter(|tracked| tracked.is_wanted).map(|tracked| self.claims(tracked)).unwrap_or_default()
    }

    fn claims(&self, tracked: &Tracked) -> Vec<String> {
        let service = &tracked.service;
        let addresses = service.ingress.iter().map(|ingress| &ingress.ip).chain([&service.load_balancer_ip]);
        let annotated = self
            .peer_annotations
            .iter()
            .filter_map(|key| Some(format!("{key}={}", service.annotations.get(key)?.to_lowercase())));
        addresses.filter(|address| !address.is_empty()).cloned().chain(annotated).collect()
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

    fn peer_keys(&self, key: &Key) -> BTreeSet<Key> {
        self.sharing(&self.shares(self.current(key).as_deref()), key)
    }

    /// The wanted Services that share an address or a peer annotation with `tracked`, which may be gone.
    pub fn peers(&self, key: &Key, tracked: &Tracked) -> Vec<Arc<Tracked>> {
        self.sharing(&self.claims(tracked), key).iter().filter_map(|peer| self.current(peer)).collect()
    }

    pub fn wanted(&self) -> Vec<Arc<Tracked>> {
        self.slots
            .values()
            .filter_map(|slot| slot.borrow().clone())
            .filter(|tracked| tracked.is_wanted)
            .collect()
    }

    /// Ends a worker's slot, unless something has happened that the worker has not seen.
    pub fn retire(&mut self, key: &Key, seen: &Seen) -> bool {
        let is_idle = !seen.has_changed().unwrap_or(false);
        if is_idle {
            self.slots.remove(key);
        }
        is_idle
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
        let mut roster = Roster::new(Vec::new());
        let listed = [
            service("a", "LoadBalancer", "1.1.1.1"),
            service("b", "LoadBalancer", "1.1.1.1"),
            service("c", "ClusterIP", ""),
        ];
        assert!(listed.iter().all(|service| roster.record(Event::InitApply(service.clone())).is_empty()));
        let mut workers = roster.record(Event::InitDone);
        assert_eq!(workers.iter().map(|(key, _)| key.1.as_str()).collect::<Vec<_>>(), ["a", "b"]);
        let a = workers[0].1.borrow_and_update().clone().unwrap();
        assert_eq!(roster.peers(&workers[0].0, &a)[0].service.name, "b");

        for event in [Event::Init, Event::InitApply(listed[0].clone()), Event::InitDone] {
            assert!(roster.record(event).is_empty());
        }
        assert!(workers[1].1.borrow().is_none());
        assert!(workers[0].1.has_changed().unwrap(), "a is told that its peer has gone");
        assert!(roster.peers(&workers[0].0, &a).is_empty());
    }
}
