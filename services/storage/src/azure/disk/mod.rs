//! Managed disks: create, read, grow and delete.

pub mod class;
mod topology;

use std::collections::BTreeMap;

use cloudgate_azure::{Arm, ErrorClass, ResourceId, Verb, Write, compute::Disk, network::State};
use cloudgate_common::settle::Next;
use cloudgate_proto::storage::v1::*;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};
pub use topology::REGION_LABEL;

use self::class::{VOLUME_TAG, Wanted};
use super::{
    already_exists, not_found,
    session::{Outcome, Session, repairing},
    settings::CREATED_BY_TAG,
};
use crate::{
    ownership::{CLUSTER_MARK, is_anothers, require_own},
    refusals::unless_nonsense,
    size::{self, Size},
};

pub const PLUGIN: &str = "disk.csi.azure.com";
pub const GROUP_ANNOTATION: &str = "volume.beta.kubernetes.io/resource-group";

/// A handle is the disk's id, so it also says which subscription and group to look in.
pub fn id_of(handle: &str) -> Option<ResourceId> {
    ResourceId::parse(handle, "Microsoft.Compute", "disks")
}

/// For a call that succeeds if there is no such disk. `None` if the handle cannot be any disk's.
pub fn id_if_any(handle: &str) -> Result<Option<ResourceId>, Failure> {
    match id_of(handle) {
        Some(id) => Ok(Some(id)),
        None => {
            let form = "/subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.Compute/disks/NAME";
            unless_nonsense(handle, form).map(|()| None)
        }
    }
}

/// Stock takes any text that ends in a disk's id, so a volume that it attached may have a host or spaces around it.
pub fn is_alias(handle: &str, other: &str) -> bool {
    let tail = |text: &str| {
        let lower = text.trim().to_lowercase();
        let segments = lower.rsplit('/').filter(|segment| !segment.is_empty());
        Vec::from_iter(segments.take(8).map(String::from))
    };
    tail(handle) == tail(other)
}

pub async fn read(arm: &Arm, handle: &str) -> Outcome<(ResourceId, Disk)> {
    let missing = || not_found(format!("disk {handle}"));
    let id = id_of(handle).ok_or_else(missing)?;
    let disk = arm.get(&id).await?.ok_or_else(missing)?;
    Ok((id, disk))
}

pub fn unsupported_access(accesses: &[Access], max_holders: u64) -> Option<&'static str> {
    accesses.iter().filter(|access| access.many_nodes).find_map(|access| match access.block {
        false => Some("several nodes can use a disk only as a block device"),
        true => (max_holders < 2).then_some("several nodes can use a disk only if maxShares is over 1"),
    })
}

fn shown(id: &ResourceId, disk: &Disk, context: BTreeMap<String, String>) -> Volume {
    Volume {
        handle: id.to_string(),
        capacity_bytes: size::bytes(disk.gibibytes().unwrap_or_default()),
        context,
        topology: topology::places(disk),
        labels: topology::labels(disk),
        attached_to: disk.machines().map(|machine| machine.provider_id()).collect(),
    }
}

pub async fn get(arm: &Arm, request: GetVolumeRequest) -> Outcome<GetVolumeResponse> {
    let (id, disk) = read(arm, &request.handle).await?;
    Ok(GetVolumeResponse {
        volume: Some(shown(&id, &disk, request.context)),
        unsupported_access: unsupported_access(&request.accesses, disk.max_holders())
            .unwrap_or_default()
            .into(),
    })
}

pub async fn create(session: Session<'_>, request: CreateVolumeRequest) -> Outcome<CreateVolumeResponse> {
    let mut wanted = Wanted::read(session.settings, &request)?;
    if let Some(earlier) = made_elsewhere(session.arm, &wanted).await? {
        wanted.id = earlier;
    }
    let disk = session
        .settle(|| async { Ok(creation(&wanted, &request, session.arm.get(&wanted.id).await?)?) })
        .await?;
    Ok(CreateVolumeResponse { volume: Some(shown(&wanted.id, &disk, wanted.context)), key_secret: None })
}

/// Finds what an earlier attempt made, before the claim was deleted or its annotation was changed.
async fn made_elsewhere(arm: &Arm, wanted: &Wanted) -> Outcome<Option<ResourceId>> {
    let new = Disk::planned(&wanted.id, &wanted.body);
    let Some(volume) = new.tag(VOLUME_TAG) else { return Ok(None) };
    for id in &wanted.alternatives {
        match arm.get::<Disk>(id).await {
            Ok(Some(disk)) if disk.tag(VOLUME_TAG) == Some(volume) => return Ok(Some(id.clone())),
            // No attempt can have made a disk in a group that is out of reach.
            Err(error) if !matches!(error.class, ErrorClass::Denied | ErrorClass::Misconfigured) => {
                return Err(error.into());
            }
            _ => {}
        }
    }
    Ok(None)
}

fn creation(
    wanted: &Wanted,
    request: &CreateVolumeRequest,
    present: Option<Disk>,
) -> Result<Next<Disk>, Failure> {
    let new = Disk::planned(&wanted.id, &wanted.body);
    let Some(disk) = present else {
        return Ok(Next::Write(Write::new(Verb::Create, &wanted.id, wanted.body.clone()), new));
    };
    let refuse = |difference: String| Err(already_exists(format!("disk {}", wanted.id), difference));
    let size = disk.gibibytes().unwrap_or_default();
    // Stock may leave the tag out, and then only a disk's name tells whose it is.
    let is_own = match disk.tag(VOLUME_TAG) {
        None => disk.id.is_named(&request.name),
        owner => owner == new.tag(VOLUME_TAG),
    };
    match disk.state() {
        State::Changing => Ok(Next::Wait(disk.id)),
        // Taking it would later delete it with this claim.
        _ if disk.tag(CREATED_BY_TAG).is_none() || !is_own => refuse("was not made for this volume".into()),
        _ if is_anothers(disk.tag(CLUSTER_MARK), new.tag(CLUSTER_MARK)) => {
            refuse("was made by another cluster".into())
        }
        _ if !disk.sku().eq_ignore_ascii_case(new.sku()) => refuse(format!("is {}", disk.sku())),
        _ if !Size::from(request.capacity).allows(size) => refuse(format!("has {size} GiB")),
        // A repeated request may prefer another zone than the first did.
        _ if disk.zone() != new.zone() && !topology::is_within(&disk, &request.requisite) => {
            refuse("is in another zone".into())
        }
        State::Succeeded => Ok(Next::Done(disk)),
        State::Failed => {
            let mut body = wanted.body.clone();
            body["tags"] = json!(disk.tags());
            body["zones"] = json!(disk.zone().map(|zone| [zone]));
            body["properties"]["diskSizeGB"] = size.into();
            Ok(Next::Write(repairing(Write::new(Verb::Put, &wanted.id, body)), disk))
        }
    }
}

pub async fn expand(session: Session<'_>, request: &ExpandVolumeRequest) -> Outcome<u32> {
    let handle = &request.handle;
    id_of(handle).ok_or_else(|| Failure::invalid("handle", format!("{handle:?} is not the id of a disk")))?;
    let grown = session.settle(|| async {
        let (id, disk) = read(session.arm, handle).await?;
        require_own(format_args!("disk {}", id.name()), disk.tag(CLUSTER_MARK), &request.cluster)?;
        Ok(growth((id, disk), request.capacity.into())?)
    });
    grown.await
}

fn growth((id, disk): (ResourceId, Disk), size: Size) -> Result<Next<u32>, Failure> {
    // Without its size, any request could be a shrink.
    let Some(present) = disk.gibibytes().filter(|_| disk.state() != State::Changing) else {
        return Ok(Next::Wait(id));
    };
    let wanted = size.grow(present, class::largest(disk.sku()))?;
    if wanted == present && disk.state() == State::Succeeded {
        return Ok(Next::Done(present));
    }
    let write = Write::new(Verb::Patch, &id, json!({"properties": {"diskSizeGB": wanted}}));
    Ok(Next::Write(write.changing("diskSizeGB", present, wanted), wanted))
}

pub async fn delete(session: Session<'_>, request: &DeleteVolumeRequest) -> Outcome<()> {
    if request.shared {
        return Ok(());
    }
    let Some(id) = id_if_any(&request.handle)? else { return Ok(()) };
    session.settle(|| async { Ok(deletion(&id, session.arm.get(&id).await?, request)?) }).await
}

fn deletion(
    id: &ResourceId,
    present: Option<Disk>,
    request: &DeleteVolumeRequest,
) -> Result<Next<()>, Failure> {
    let Some(disk) = present else { return Ok(Next::Done(())) };
    require_own(format_args!("disk {}", id.name()), disk.tag(CLUSTER_MARK), &request.cluster)?;
    if let Some(holder) = disk.holders().first() {
        return Err(Failure::precondition(
            "StillAttached",
            format!("disk {} is attached to {holder}", id.name()),
        ));
    }
    Ok(match disk.state() {
        State::Changing => Next::Wait(id.clone()),
        _ => Next::Write(Write::new(Verb::Delete, id, Value::Null), ()),
    })
}
