//! A share's metadata, which says for whom it was made and which other volumes have it.

use std::collections::BTreeMap;

use cloudgate_azure::storage::Share;
use serde::Serialize;

use super::PLUGIN;
use crate::{azure::names, ownership::CLUSTER_MARK};

/// Stock sets it too.
const CREATED_BY: &str = "createdBy";
/// On a share that `shareName` names: the volume for which it was made.
const MADE_FOR: &str = "cloudgate_volume";
/// In that place once several volumes have had a share that does not say. No volume can have this name.
const UNKNOWN_VOLUME: &str = "(unknown)";
/// Starts the key of each later volume that has the share.
const SHARER: &str = "cloudgate_sharer_";
/// Metadata holds 8 KiB. Further sharers get one key for all, which is never removed.
const MAX_SHARERS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Marks(BTreeMap<String, String>);

fn sharer_key(volume: &str) -> String {
    format!("{SHARER}{}", names::digest(volume, 16))
}

impl Marks {
    /// For a new share. `volume` is empty unless `shareName` names it.
    pub fn new(cluster: Option<&str>, volume: &str) -> Self {
        let marks = [(CREATED_BY, PLUGIN), (CLUSTER_MARK, cluster.unwrap_or_default()), (MADE_FOR, volume)];
        let given = marks.into_iter().filter(|(_, value)| !value.is_empty());
        Self(given.map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn of(share: &Share) -> Self {
        Self(share.properties.metadata.clone().unwrap_or_default())
    }

    /// Azure does not keep the case of a key.
    fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| given.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
    }

    pub fn is_made_by_kubernetes(&self) -> bool {
        self.get(CREATED_BY).is_some_and(|maker| maker.eq_ignore_ascii_case(PLUGIN))
    }

    pub fn cluster(&self) -> Option<&str> {
        self.get(CLUSTER_MARK)
    }

    pub fn made_for(&self) -> Option<&str> {
        self.get(MADE_FOR)
    }

    pub fn is_made_for_a_known_volume(&self) -> bool {
        self.made_for().is_some_and(|volume| volume != UNKNOWN_VOLUME)
    }

    pub fn sharers(&self) -> usize {
        self.0.keys().filter(|key| key.to_ascii_lowercase().starts_with(SHARER)).count()
    }

    /// So that no volume later takes the share for its own.
    pub fn shared(mut self) -> Self {
        if self.made_for().is_none() {
            self.0.insert(MADE_FOR.into(), UNKNOWN_VOLUME.into());
        }
        self
    }

    pub fn with_sharer(mut self, volume: &str) -> Self {
        let key = sharer_key(volume);
        if self.get(&key).is_some() {
            return self;
        }
        if self.sharers() < MAX_SHARERS {
            self.0.insert(key, volume.into());
        } else {
            self.0.insert(format!("{SHARER}more"), "true".into());
        }
        self.shared()
    }

    pub fn without_sharer(mut self, volume: &str) -> Self {
        let key = sharer_key(volume);
        self.0.retain(|given, _| !given.eq_ignore_ascii_case(&key));
        self
    }
}
