//! Making a disk, or finding the one that an earlier call made.

use cloudgate_common::gce::failure;
use cloudgate_gce::{Collection, Verb, is_name, region_of};
use cloudgate_proto::storage::v1::{CreateVolumeRequest, Topology, Volume};
use cloudgate_runtime::Failure;
use md5::{Digest, Md5};
use serde_json::json;
use tonic::Code;

use super::{
    LARGEST, PersistentDisks, ZONE_KEY,
    class::{Class, is_made_by_the_driver},
    disk::Disk,
};
use crate::{
    Run,
    ownership::{self, CLUSTER_MARK, is_anothers},
    refusals::already_exists,
    size::{Size, bytes},
};

/// More than any region has.
const MAX_ZONES: usize = 16;

/// The provisioner's names fit as they are. CSI allows any, and the others get a hash.
fn disk_name(name: &str) -> String {
    if is_name(name) {
        name.into()
    } else {
        format!("pv-{:032x}", u128::from_be_bytes(Md5::digest(name).into()))
    }
}

/// The preferred zones, then the other requisite ones from a place that the name decides.
fn zones_in(request: &CreateVolumeRequest) -> Result<Vec<String>, Failure> {
    let read = |field: &str, places: &[Topology]| {
        let zone = |place: &Topology| {
            let zone = place.segments.get(ZONE_KEY).filter(|zone| is_name(zone)).cloned();
            zone.ok_or_else(|| {
                Failure::invalid(field, format!("each place must have a zone under {ZONE_KEY}"))
            })
        };
        places.iter().map(zone).collect::<Result<Vec<_>, _>>()
    };
    let mut requisite = read("requisite", &request.requisite)?;
    requisite.sort();
    let start = request.name.bytes().map(usize::from).sum::<usize>().checked_rem(requisite.len());
    requisite.rotate_left(start.unwrap_or_default());
    let mut zones = Vec::new();
    for zone in read("preferred", &request.preferred)?.into_iter().chain(requisite) {
        if zones.len() < MAX_ZONES && !zones.contains(&zone) {
            zones.push(zone);
        }
    }
    Ok(zones)
}

fn difference(disk: &Disk, class: &Class, size: Size, cluster: Option<&str>) -> Option<String> {
    let key = |key: &serde_json::Value| {
        key["kmsKeyName"].as_str().and_then(|name| name.split("/cryptoKeyVersions/").next()).map(String::from)
    };
    // Taking it would later delete it with this claim.
    if !is_made_by_the_driver(&disk.fields.description) || is_anothers(disk.cluster(), cluster) {
        Some("was not made for this volume".into())
    } else if !size.allows(disk.size()) {
        Some(format!("has {} GiB", disk.size()))
    } else if disk.kind() != class.kind {
        Some(format!("is of type {}", disk.kind()))
    } else {
        let has_the_key = key(&disk.fields.disk_encryption_key) == key(&class.body["diskEncryptionKey"]);
        (!has_the_key).then(|| "has another encryption key".into())
    }
}

impl PersistentDisks {
    pub(super) async fn provide(&self, request: CreateVolumeRequest, run: &Run) -> Result<Volume, Failure> {
        let location = self.compute.location();
        let name = disk_name(&request.name);
        let size = Size::from(request.capacity);
        let mut zones = zones_in(&request)?;
        let class = Class::read(request.parameters, &request.accesses)?;
        let gibibytes = size.choose(1, 1..=LARGEST)?;
        if zones.is_empty() {
            zones.push(location.zone.clone());
            if class.is_regional {
                zones.extend(
                    self.inventory.zones().await?.iter().filter(|zone| **zone != location.zone).cloned(),
                );
            }
        }
        let region = zones.first().map(|zone| region_of(zone).to_owned()).unwrap_or_default();
        // A call that is repeated may prefer another zone, and must not make a second disk there.
        let mut places = Vec::from_iter(zones.iter().map(|zone| location.zonal(zone, "disks").at(&name)));
        zones.retain(|zone| region_of(zone) == region);
        zones.truncate(if class.is_regional { 2 } else { 1 });
        let mut body = class.body.clone();
        let cluster = ownership::id_of(&request.cluster);
        if let Some(id) = cluster {
            body["labels"][CLUSTER_MARK] = id.to_lowercase().into();
        }
        if class.is_regional {
            if zones.len() < 2 {
                return Err(Failure::invalid("requisite", "a regional disk needs two zones of one region"));
            }
            places = vec![Collection::regional(&location.project, &region, "disks").at(&name)];
            body["replicaZones"] =
                zones.iter().map(|zone| format!("projects/{}/zones/{zone}", location.project)).collect();
        }
        let link = places.first().cloned().ok_or_else(|| Failure::invalid("requisite", "names no zone"))?;
        let mut found = self.only_one(places).await?;
        if found.is_none() {
            (body["name"], body["sizeGb"]) = (json!(name), json!(gibibytes.to_string()));
            body["type"] = json!(link.collection().beside("diskTypes").at(&class.kind));
            let details =
                vec![format!("type: none -> {}", class.kind), format!("sizeGb: none -> {gibibytes}")];
            if !self.write(run, &link, Verb::Insert, body, details).await? {
                return Ok(Volume {
                    handle: link.to_string(),
                    capacity_bytes: bytes(gibibytes),
                    ..Volume::default()
                });
            }
            found = self.read(link.clone()).await?;
        }
        if let Some(disk) = found.take_if(|disk| disk.fields.status == "CREATING") {
            self.compute.await_rest(&disk.link).await.map_err(failure)?;
            found = self.read(disk.link).await?;
        }
        match found {
            Some(disk) if disk.fields.status == "READY" => match difference(&disk, &class, size, cluster) {
                Some(difference) => Err(already_exists(&disk.link, difference)),
                None => Ok(Volume { context: class.context, ..disk.shown() }),
            },
            // A code after which the provisioner goes on, and so does not forget the disk.
            other => {
                let status = other.map_or("gone".into(), |disk| disk.fields.status);
                Err(Failure::new(Code::Unavailable, "VolumeNotReady", format!("disk {name} is {status}")))
            }
        }
    }
}
