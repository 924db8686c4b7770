//! A disk as the API shows it, and finding one by its handle.

use cloudgate_common::gce::failure;
use cloudgate_gce::{Collection, Link, is_name};
use cloudgate_proto::storage::v1::{Topology, Volume};
use cloudgate_runtime::Failure;
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::Value;

use super::{PersistentDisks, ZONE_KEY};
use crate::size::bytes;

/// What CSI migration puts in the handle of an in-tree volume, for the parts that it does not know.
const UNSPECIFIED: &str = "UNSPECIFIED";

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
            let users = fields.users.iter().filter_map(|user| self.compute.site().link(user)).collect();
            Disk { link, fields, users }
        }))
    }

    /// `None` too for a handle that can be no disk's.
    pub(super) async fn find(&self, handle: &str) -> Result<Option<Disk>, Failure> {
        let ["projects", project, level, place, "disks", name] = Vec::from_iter(handle.splitn(7, '/'))[..]
        else {
            return Ok(None);
        };
        let site = self.compute.site();
        let project = if project == UNSPECIFIED { &site.project } else { project };
        let places = match (level, place) {
            ("zones", "multi-zone") => return Err(Failure::unsupported("handle", "multi-zone volumes")),
            ("zones", UNSPECIFIED) if is_name(name) => self
                .inventory
                .zones()
                .await?
                .iter()
                .map(|zone| Collection::zonal(project, zone, "disks"))
                .collect(),
            ("zones", zone) => vec![Collection::zonal(project, zone, "disks")],
            ("regions", UNSPECIFIED) => vec![Collection::regional(project, &site.region, "disks")],
            ("regions", region) => vec![Collection::regional(project, region, "disks")],
            _ => Vec::new(),
        };
        let links = places.iter().map(|place| site.with_id(place.at(name))).filter(Link::is_valid);
        self.only_one(links.collect()).await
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
