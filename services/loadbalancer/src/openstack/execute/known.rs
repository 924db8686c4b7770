//! What each list is expected to hold, so that what it lacks can be read by ID.
//!
//! A resource is expected once this process has read or made it, or has read its parent.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::openstack::{model::Kind, plan::world::Query};

/// Drift checks read everything that is in use far more often than this.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
struct Reference {
    id: String,
}

/// The fields by which a resource is looked up, and its children. Each may be missing or null.
#[derive(Deserialize)]
struct Item {
    id: String,
    name: Option<String>,
    description: Option<String>,
    port_id: Option<String>,
    floating_ip_address: Option<String>,
    listeners: Option<Vec<Reference>>,
    pools: Option<Vec<Reference>>,
    members: Option<Vec<Reference>>,
}

struct Expected {
    ids: Vec<String>,
    noted_at: Instant,
}

#[derive(Default)]
pub struct Known {
    lists: BTreeMap<Query, Expected>,
    sweep_at_len: usize,
}

impl Known {
    pub fn expected(&self, query: &Query) -> Vec<String> {
        self.lists.get(query).map(|expected| expected.ids.clone()).unwrap_or_default()
    }

    /// Takes note of a resource that was read or made.
    pub fn note(&mut self, kind: Kind, raw: &RawValue) {
        if !matches!(kind, Kind::Balancer | Kind::Pool | Kind::FloatingIp | Kind::Group) {
            return;
        }
        let Ok(item) = serde_json::from_str::<Item>(raw.get()) else { return };
        let id = &item.id;
        match kind {
            Kind::Balancer => {
                self.add(kind, "name", item.name, id);
                self.set_children(Query::new(Kind::Listener, "loadbalancer_id", id), item.listeners);
                self.set_children(Query::new(Kind::Pool, "loadbalancer_id", id), item.pools);
            }
            Kind::Pool => self.set_children(Query::new(Kind::Member, "pool_id", id), item.members),
            Kind::FloatingIp => {
                self.add(kind, "port_id", item.port_id, id);
                self.add(kind, "floating_ip_address", item.floating_ip_address, id);
            }
            _ => {
                self.add(kind, "name", item.name, id);
                self.add(kind, "description", item.description, id);
            }
        }
        self.sweep();
    }

    /// For a resource that has turned out to be gone, or to belong in another list.
    pub fn stop_expecting(&mut self, query: &Query, id: &str) {
        if let Some(expected) = self.lists.get_mut(query) {
            expected.ids.retain(|other| other != id);
        }
    }

    /// For a resource that is known to be gone.
    pub fn forget(&mut self, kind: Kind, id: &str) {
        for (_, expected) in self.lists.iter_mut().filter(|(query, _)| query.kind == kind) {
            expected.ids.retain(|other| other != id);
        }
    }

    fn add(&mut self, kind: Kind, field: &'static str, value: Option<String>, id: &str) {
        let Some(value) = value.filter(|value| !value.is_empty()) else { return };
        let query = Query { kind, field, value };
        let mut ids = self.lists.remove(&query).map(|expected| expected.ids).unwrap_or_default();
        if !ids.iter().any(|other| other == id) {
            ids.push(id.into());
        }
        self.lists.insert(query, Expected { ids, noted_at: Instant::now() });
    }

    fn set_children(&mut self, query: Query, children: Option<Vec<Reference>>) {
        let ids = children.into_iter().flatten().map(|child| child.id).collect();
        self.lists.insert(query, Expected { ids, noted_at: Instant::now() });
    }

    fn sweep(&mut self) {
        if self.lists.len() >= self.sweep_at_len {
            self.lists.retain(|_, expected| {
                !expected.ids.is_empty() && expected.noted_at.elapsed() < REMEMBERED_FOR
            });
            self.sweep_at_len = self.lists.len() * 2;
        }
    }
}
