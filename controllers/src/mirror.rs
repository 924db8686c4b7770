//! The little that is kept of each object of one kind, fed by a watch.

use std::collections::BTreeMap;

use kube::{ResourceExt, runtime::watcher::Event};

/// Namespace and name.
pub type Key = (String, String);

pub fn key_of(object: &impl ResourceExt) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}

/// A list as a watch would deliver it.
pub fn replay<K>(objects: impl IntoIterator<Item = K>) -> impl Iterator<Item = Event<K>> {
    objects.into_iter().map(Event::InitApply).chain([Event::InitDone])
}

pub struct Mirror<V> {
    /// `None` until a list has been read whole.
    pub known: Option<BTreeMap<Key, V>>,
    listing: BTreeMap<Key, V>,
}

impl<V> Default for Mirror<V> {
    fn default() -> Self {
        Self { known: None, listing: BTreeMap::new() }
    }
}

impl<V: Clone + PartialEq> Mirror<V> {
    /// Returns whether `known` has changed.
    pub fn record<K: ResourceExt>(&mut self, event: Event<K>, keep: impl Fn(&K) -> V) -> bool {
        match (event, &mut self.known) {
            (Event::Init, _) => self.listing.clear(),
            (Event::InitApply(object), _) => self.listing.extend([(key_of(&object), keep(&object))]),
            (Event::InitDone, known) => {
                let earlier = known.replace(std::mem::take(&mut self.listing));
                return earlier != *known;
            }
            (Event::Apply(object), Some(known)) => {
                let new = keep(&object);
                return known.insert(key_of(&object), new.clone()) != Some(new);
            }
            (Event::Delete(object), Some(known)) => return known.remove(&key_of(&object)).is_some(),
            (_, None) => {}
        }
        false
    }
}
