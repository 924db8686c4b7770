//! Making a volume. Cinder's names are not unique, so each attempt first looks for an earlier one's.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use cloudgate_common::validate::at_most;
use cloudgate_openstack::Service;
use cloudgate_proto::{
    common::v1::Action,
    storage::v1::{CLAIM_NAME, CLAIM_NAMESPACE, CreateVolumeRequest, Volume},
};
use cloudgate_runtime::{Failure, lock};
use serde_json::{Value, json};
use tokio::time::Instant;
use tonic::Code;

use super::{
    Cinder, LARGEST, PLUGIN, ZONE_KEY,
    volume::{Disk, at, goes_ahead, sent},
};
use crate::{
    Run,
    ownership::{self, CLUSTER_MARK, is_anothers},
    parameters::{Parameters, VOLUME_NAME},
    refusals::already_exists,
    size::Size,
};

/// A claim's annotations, which name other volumes, and the scheduler hint that each becomes.
pub const HINTS: [(&str, &str); 2] = [("affinity", "same_host"), ("anti-affinity", "different_host")];
const MAX_HINTS: usize = 32;
const CLUSTER_KEY: &str = "cinder.csi.openstack.org/cluster";
const DESCRIPTION: &str = "Created by OpenStack Cinder CSI driver";

/// Longer than the provisioner's longest pause between two attempts.
const REMEMBERED_FOR: Duration = Duration::from_secs(900);

/// The IDs of the volumes that this process has just made, by name. A list may not show them yet.
#[derive(Default)]
pub struct Recent(Mutex<BTreeMap<String, (String, Instant)>>);

impl Recent {
    fn note(&self, name: &str, id: &str) {
        let mut recent = lock(&self.0);
        recent.retain(|_, (_, made)| made.elapsed() < REMEMBERED_FOR);
        recent.insert(name.into(), (id.into(), Instant::now()));
    }

    fn id_of(&self, name: &str) -> Option<String> {
        lock(&self.0).get(name).map(|(id, _)| id.clone())
    }
}

/// After most codes the provisioner takes it that no volume was made, and would forget this one.
fn inconclusive(failure: Failure) -> Failure {
    Failure::new(Code::Unavailable, &failure.detail().reason, failure.to_string())
}

impl Cinder {
    pub(super) async fn provide(&self, request: CreateVolumeRequest, run: &Run) -> Result<Volume, Failure> {
        let name = &request.name;
        let size = Size::from(request.capacity);
        let mut fields = fields(&request, size.choose(1, 1..=LARGEST)?)?;
        // Anybody in the project can have a volume of this name, and taking it would later delete it with this claim.
        let cluster = ownership::id_of(&request.cluster);
        let is_own = |disk: &Disk| {
            disk.metadata(CLUSTER_KEY).is_some() && !is_anothers(disk.metadata(CLUSTER_MARK), cluster)
        };
        let earlier = self.named(name, is_own).await.map_err(inconclusive)?;
        if let Some(disk) = earlier.as_ref().filter(|disk| !size.allows(disk.size)) {
            return Err(already_exists(format_args!("volume {name}"), format_args!("has {} GiB", disk.size)));
        }
        let hints = self.hints(&request.claim_annotations).await?;
        let disk = match earlier {
            Some(disk) if disk.status == "creating" && matches!(run, Run::Live(_)) => {
                self.finished(&disk.id).await?
            }
            Some(disk) if disk.status == "deleting" => {
                return Err(inconclusive(already_exists(format_args!("volume {name}"), "is being deleted")));
            }
            Some(disk) => disk.sound()?,
            None => {
                let shown = ["size", "volume_type", "availability_zone"].into_iter();
                let details = shown.filter_map(|key| Some(format!("{key}: none -> {}", fields.get(key)?)));
                if !goes_ahead(run, Action::Create, name, details)? {
                    return Ok(Volume::default());
                }
                let mut body = json!({"volume": fields.take()});
                for (_, hint, ids) in &hints {
                    body["OS-SCH-HNT:scheduler_hints"][hint] = json!(ids);
                }
                let made: Disk =
                    sent(self.cloud.post(&Service::BlockStorage.at(["volumes"]), &body, "volume")).await?;
                self.recent.note(name, &made.id);
                self.finished(&made.id).await?
            }
        };
        let mut volume = self.shown(&disk);
        volume.context = hints.into_iter().map(|(key, _, ids)| (key.into(), ids.join(","))).collect();
        if self.settings.ignore_volume_zone {
            volume.topology = request.preferred;
        }
        Ok(volume)
    }

    /// Waits for a volume that is being made. One that fails has never held data, and goes so that the next
    /// attempt starts afresh.
    async fn finished(&self, id: &str) -> Result<Disk, Failure> {
        let disk = self
            .after_write(id)
            .await
            .and_then(|disk| disk.ok_or_else(|| super::missing(id)))
            .map_err(inconclusive)?;
        if disk.status != "error" {
            return Ok(disk);
        }
        sent(self.cloud.delete(&at(id))).await.map_err(inconclusive)?;
        let message = format!(
            "Cinder could not make volume {id}, most often for lack of space; `openstack volume message list` may say why"
        );
        Err(Failure::new(Code::ResourceExhausted, "VolumeFailed", message))
    }

    async fn named(&self, name: &str, counts: impl Fn(&Disk) -> bool) -> Result<Option<Disk>, Failure> {
        let at = Service::BlockStorage.at(["volumes", "detail"]).query("name", name);
        let mut disks: Vec<Disk> = sent(self.cloud.list(&at, "volumes")).await?;
        if let Some(id) = self.recent.id_of(name).filter(|id| disks.iter().all(|disk| disk.id != *id)) {
            disks.extend(self.read(&id).await?);
        }
        // A cloud may be set up to ignore the filter.
        disks.retain(|disk| disk.name.as_deref() == Some(name) && counts(disk));
        match disks.as_slice() {
            [one, other, ..] => {
                let message = format!("the volumes {} and {} are both named {name}", one.id, other.id);
                Err(Failure::precondition("VolumeAmbiguous", message))
            }
            _ => Ok(disks.pop()),
        }
    }

    /// Each hint that the claim asks for: its annotation, its name in Cinder, and the volumes' IDs.
    async fn hints(
        &self,
        annotations: &BTreeMap<String, String>,
    ) -> Result<Vec<(&'static str, &'static str, Vec<String>)>, Failure> {
        let mut hints = Vec::new();
        for (key, hint) in HINTS {
            let field = format!("{PLUGIN}/{key}");
            let mut ids = Vec::new();
            let list = annotations.get(&field).map_or("", String::as_str);
            let names = Vec::from_iter(list.split(',').map(str::trim).filter(|name| !name.is_empty()));
            at_most(&field, names.len(), MAX_HINTS)?;
            for name in names {
                let by_id = if super::attach::is_uuid(name) { self.read(name).await? } else { None };
                let disk = if by_id.is_some() { by_id } else { self.named(name, |_| true).await? };
                ids.push(
                    disk.ok_or_else(|| Failure::invalid(&field, format!("there is no volume {name:.100?}")))?
                        .id,
                );
            }
            hints.extend((!ids.is_empty()).then_some((key, hint, ids)));
        }
        Ok(hints)
    }
}

fn fields(request: &CreateVolumeRequest, size: u32) -> Result<Value, Failure> {
    let mut parameters = Parameters::new(request.parameters.clone())?;
    let cluster = request.cluster.as_ref().map(|cluster| cluster.name.as_str());
    let mut metadata = json!({CLUSTER_KEY: cluster.unwrap_or_default()});
    if let Some(id) = ownership::id_of(&request.cluster) {
        metadata[CLUSTER_MARK] = id.into();
    }
    for key in [CLAIM_NAME, CLAIM_NAMESPACE, VOLUME_NAME] {
        parameters.text(key).into_iter().for_each(|value| metadata[key] = value.into());
    }
    parameters.refuse_empty(&["type"])?;
    let mut fields =
        json!({"name": request.name, "size": size, "description": DESCRIPTION, "metadata": metadata});
    let of_nodes =
        request.preferred.iter().chain(&request.requisite).find_map(|place| place.segments.get(ZONE_KEY));
    let zone = parameters.text("availability").or(of_nodes.cloned()).filter(|zone| !zone.is_empty());
    for (key, value) in [("volume_type", parameters.text("type")), ("availability_zone", zone)] {
        value.into_iter().for_each(|value| fields[key] = value.into());
    }
    // Stock ignores what it does not know, so classes in use may hold anything.
    parameters.pass_on(&["fsType"]);
    // Ignoring these would give a volume the wrong type, such as an unencrypted one, or the wrong zone.
    parameters.refuse_near_miss("type", &["volumetype", "voltype"])?;
    parameters.refuse_near_miss("availability", &["availabilityzone", "zone", "az"])?;
    if let Err(unknown) = parameters.refuse_unknown() {
        tracing::warn!("{unknown}, ignored");
    }
    Ok(fields)
}
