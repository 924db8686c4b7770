//! The record of how a Service was served before an edit moved its traffic.
//!
//! Once a listener is deleted or the floating IP is detached, nothing else says what to go back to. So that any
//! process can go back, that is first written to the load balancer's tags, as JSON in numbered pieces.

use std::collections::BTreeMap;

use cloudgate_proto::common::v1::Action;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    PlanInput, floating,
    step::{Step, Write},
    world::Planned,
};
use crate::openstack::{
    model::{Balancer, Kind},
    names::Names,
};

/// A tag holds 255 characters, with the prefix and the number.
const CHARACTERS_PER_TAG: usize = 200;

#[derive(Deserialize, Serialize)]
pub struct Record {
    /// The one in the Service's status.
    pub address: String,
    /// Whether the edit asks for another.
    pub moves_address: bool,
    /// Each as the body that would make it again.
    pub listeners: Vec<Value>,
    /// With ovn, the source ranges: a protocol, a node port and a range for each security rule.
    pub rules: Vec<(String, i32, String)>,
}

impl Record {
    /// `None` too if somebody has removed a piece.
    pub fn read(names: &Names, balancer: &Balancer) -> Option<Self> {
        let prefix = names.record_prefix();
        let pieces = balancer.tags.iter().filter_map(|tag| {
            let (number, piece) = tag.strip_prefix(&prefix)?.split_once('_')?;
            Some((number.parse::<usize>().ok()?, piece))
        });
        // Octavia keeps no order among tags.
        let text = String::from_iter(BTreeMap::from_iter(pieces).into_values());
        serde_json::from_str(&text).ok()
    }

    pub fn has_pool(&self, id: &str) -> bool {
        self.listeners.iter().any(|listener| listener["default_pool_id"] == id)
    }

    fn tags(&self, names: &Names) -> Vec<String> {
        let prefix = names.record_prefix();
        let characters = Vec::from_iter(json!(self).to_string().chars());
        let pieces = characters.chunks(CHARACTERS_PER_TAG).map(String::from_iter);
        pieces.enumerate().map(|(number, piece)| format!("{prefix}{number}_{piece}")).collect()
    }
}

/// The load balancer's tags, but for those of this Service's record.
pub fn other_tags(names: &Names, balancer: &Balancer) -> Vec<String> {
    let prefix = names.record_prefix();
    balancer.tags.iter().filter(|tag| !tag.starts_with(&prefix)).cloned().collect()
}

/// Whether it has a record of this Service, or what is left of one.
pub fn exists(names: &Names, balancer: &Balancer) -> bool {
    other_tags(names, balancer).len() < balancer.tags.len()
}

impl PlanInput<'_> {
    /// Whether the Service can still be served at `address`. An edit that has released the floating IP, or
    /// attached a new one, can only be finished.
    fn can_return_to(&self, address: &str) -> Planned<bool> {
        if !self.intent.publishes(address) {
            return Ok(false);
        }
        Ok(match self.owned.floating_ip(self.world)? {
            Some(attached) => attached.floating_ip_address == address,
            None if address == self.owned.balancer.vip_address => true,
            None => floating::loose(self.intent, self.world)?.is_some(),
        })
    }

    /// The record, if the Service can go back to it.
    pub(super) fn record(&self) -> Planned<Option<Record>> {
        let Some(record) = Record::read(&self.intent.names, &self.owned.balancer) else { return Ok(None) };
        Ok(self.can_return_to(&record.address)?.then_some(record))
    }

    /// `None` if there is a record already, or nothing to go back to.
    pub(super) fn record_creation(&self, moves_address: bool) -> Planned<Option<Step>> {
        let Self { intent, owned, .. } = self;
        let Some(address) = intent.published_address() else { return Ok(None) };
        let is_possible = intent.features.tags && owned.listeners().next().is_some();
        if !is_possible || self.record()?.is_some() || !self.can_return_to(address)? {
            return Ok(None);
        }
        let record = Record {
            address: address.into(),
            moves_address,
            listeners: owned.listeners().map(|one| self.listener_body(one)).collect::<Planned<_>>()?,
            rules: self.source_rules()?,
        };
        let detail = "tags: record the listeners, so that they can be put back";
        Ok(Some(self.write_record(record.tags(&intent.names), detail)))
    }

    pub(super) fn record_removal(&self) -> Step {
        self.write_record(Vec::new(), "tags: the record of the listeners -> (none)")
    }

    fn write_record(&self, record: Vec<String>, detail: &str) -> Step {
        let balancer = &self.owned.balancer;
        let tags = [other_tags(&self.intent.names, balancer), record].concat();
        let write = Write::Update { id: balancer.id.clone(), fields: json!({"tags": tags}), revision: None };
        Step::new(Kind::Balancer, Action::Update, &balancer.id, write).with([detail.to_owned()]).fresh()
    }
}
