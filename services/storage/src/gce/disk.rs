//! A disk as the API shows it, and finding one by its handle.

use std::collections::BTreeMap;

use cloudgate_common::gce::failure;
use cloudgate_gce::{Link, is_name};
use cloudgate_proto::storage::v1::{Node, Topology, Volume};
use cloudgate_runtime::Failure;
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::Value;

use super::{
    PersistentDisks, ZONE_KEY,
    handle::{FORM, Handle},
};
use crate::{ownership::CLUSTER_MARK, refusals::unless_nonsense, size::bytes};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fields {
    pub status: String,
    size_gb: String,
    #[serde(rename = "type")]
    kind: String,
    replica_zones: Vec<String>,
    users: Vec<String>,
    pub access_mode: String,
    pub disk_encryption_key: Value,
    pub description: String,
    labels: BTreeMap<String, String>,
}

pub struct Disk {
    pub link: Link,
    pub fields: Fields,
    /// The instances that it is attached to.
    pub users: Vec<Link>,
}

fn last_segment(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or_default()
}

impl Disk {
    /// The id of the cluster that made it.
    pub fn cluster(&self) -> Option<&str> {
        self.fields.labels.get(CLUSTER_MARK).map(String::as_str)
    }

    pub fn size(&self) -> u32 {
        self.fields.size_gb.parse().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        last_segment(&self.fields.kind)
    }

    pub fn zones(&self) -> Vec<&str> {
        let replicas = self.fields.replica_zones.iter().map(|zone| last_segment(zone));
        let mut zones = Vec::from_iter(self.link.zone().into_iter().chain(replicas));
        zones.sort_unstable();
        zones
    }

    /// The stock node plugin looks for this under `/dev/disk/by-id`.
    pub fn device_name(&self) -> String {
        format!("{}{}", self.link.name(), if self.link.zone().is_none() { "_regional" } else { "" })
    }

    pub fn shown(&self) -> Volume {
        let place = |zone: &str| Topology { segments: [(ZONE_KEY.into(), zone.into())].into() };
        let labels = [
            ("topology.kubernetes.io/zone".into(), self.zones().join("__")),
            ("topology.kubernetes.io/region".into(), self.link.region().unwrap_or_default().into()),
        ];
        Volume {
            handle: self.link.to_string(),
            capacity_bytes: bytes(self.size()),
            context: Default::default(),
            topology: self.zones().into_iter().map(place).collect(),
            labels: labels.into(),
            attached_to: self.users.iter().map(Link::provider_id).collect(),
        }
    }
}

impl PersistentDisks {
    pub(super) async fn read(&self, link: Link) -> Result<Option<Disk>, Failure> {
        let fields: Option<Fields> = self.compute.get(&link, "").await.map_err(failure)?;
        Ok(fields.map(|fields| {
            let users = fields.users.iter().filter_map(|user| self.compute.location().link(user)).collect();
            Disk { link, fields, users }
        }))
    }

    /// `None` too for a handle that can be no disk's. `nodes` are some of the cluster's.
    pub(super) async fn find(&self, text: &str, nodes: &[Node]) -> Result<Option<Disk>, Failure> {
        let location = self.compute.location();
        let is_valid = |handle: &Handle<'_>| {
            is_name(handle.name)
                && handle.link_in(location, handle.place.unwrap_or(&location.zone)).is_valid()
        };
        let Some(handle) = Handle::parse(text).filter(is_valid) else {
            return unless_nonsense(text, FORM).map(|()| None);
        };
        handle.check_defaults(location, nodes)?;
        let places = match handle.place {
            Some("multi-zone") => return Err(Failure::unsupported("handle", "multi-zone volumes")),
            Some(place) => vec![place.to_owned()],
            None if handle.is_regional => vec![location.region.clone()],
            None => self.inventory.zones().await?.to_vec(),
        };
        self.only_one(places.iter().map(|place| handle.link_in(location, place)).collect()).await
    }

    pub(super) async fn only_one(&self, links: Vec<Link>) -> Result<Option<Disk>, Failure> {
        let reads = Vec::from_iter(links.into_iter().map(|link| self.read(link)));
        let mut found = try_join_all(reads).await?.into_iter().flatten();
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => Err(Failure::precondition(
                "VolumeAmbiguous",
                format!("it may be {} or {}", one.link, other.link),
            )),
            (one, _) => Ok(one),
        }
    }
}
