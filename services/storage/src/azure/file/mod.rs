//! File shares: create, read, grow and delete.

mod class;
mod fate;
pub mod handle;
mod locks;
mod marks;

use cloudgate_azure::{
    Arm, ResourceId, Verb, Write,
    storage::{Account, Share, file_service},
};
use cloudgate_common::settle::{Next, Unsettled};
use cloudgate_proto::storage::v1::{
    CreateVolumeRequest, CreateVolumeResponse, DeleteVolumeRequest, ExpandVolumeRequest, GetVolumeRequest,
    GetVolumeResponse, Volume,
};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

pub use self::{class::Class, locks::ShareLocks};
use self::{
    class::{DEFAULT_GIB, LARGEST_GIB, sizes},
    fate::{Fate, fate},
    handle::Handle,
    marks::Marks,
};
use super::{
    Settings,
    account::{self, Asker, Pools, WantedShare},
    already_exists,
    disk::REGION_LABEL,
    not_found,
    session::{Outcome, Session},
    settings::region,
};
use crate::{
    ownership::{self, is_anothers, require_own},
    refusals::cluster_not_visible,
    size::{self, Size},
};

pub const PLUGIN: &str = "file.csi.azure.com";
const NO_BLOCKS: &str = "a file share cannot be used as a block device";

fn shown(handle: String, account: &Account, gibibytes: u32) -> Volume {
    let labels = [(REGION_LABEL.into(), region(&account.location))].into();
    Volume { handle, capacity_bytes: size::bytes(gibibytes), labels, ..Volume::default() }
}

pub async fn get(arm: &Arm, settings: &Settings, request: GetVolumeRequest) -> Outcome<GetVolumeResponse> {
    let handle = Handle::with_context(&request.handle, &request.context)?;
    let missing = || not_found(format!("share {}", request.handle));
    let id = handle.share_id(settings).ok_or_else(missing)?;
    let account: Account = arm.get(&id.top_resource()).await?.ok_or_else(missing)?;
    let share: Share = arm.get(&id).await?.ok_or_else(missing)?;
    let volume =
        Volume { context: request.context, ..shown(request.handle, &account, share.properties.share_quota) };
    let is_block = request.accesses.iter().any(|access| access.block);
    Ok(GetVolumeResponse {
        volume: Some(volume),
        unsupported_access: if is_block { NO_BLOCKS } else { "" }.into(),
    })
}

pub async fn create(
    session: Session<'_>,
    pools: &Pools,
    locks: &ShareLocks,
    request: CreateVolumeRequest,
) -> Outcome<CreateVolumeResponse> {
    if request.accesses.iter().any(|access| access.block) {
        return Err(Failure::invalid("accesses", NO_BLOCKS).into());
    }
    let cluster = ownership::id_of(&request.cluster);
    let class = Class::read(session.settings, cluster, &request.name, request.parameters.clone())?;
    let name = class.share_name(&request.name)?;
    let size = Size::from(request.capacity);
    let spec = &class.account;
    // Checked before an account is made for it. Only a named account's SKU is not known yet.
    let offered = if spec.name.is_some() && spec.sku.is_none() {
        1..=LARGEST_GIB
    } else {
        sizes(spec.sku.unwrap_or_default())
    };
    let expected = size.choose(DEFAULT_GIB, offered)?;
    let share = WantedShare { name: &name, gibibytes: expected, is_unique: !class.chooses_share() };
    let asker = Asker { handles: &request.cluster_handles, share: Some(share) };
    let (account, gibibytes, handle) = loop {
        let account = pools.choose(session, spec, asker).await?;
        let id = file_service(&account.id).child("shares", &name);
        let handle = class.handle(session.settings, &account.id, &name, &request.name);
        let _turn = locks.hold(&id).await;
        let made = session.settle(|| async {
            Ok(match session.arm.get(&id).await? {
                None => creation(&class, &request, &account, &id)?,
                Some(share) => reuse(&class, &request, &handle, &id, &share)?,
            })
        });
        let made = made.await;
        // Capacity, IOPS, bandwidth and the number of shares each have a code that ends so.
        let is_full =
            matches!(&made, Err(Unsettled::Arm(error)) if error.to_string().contains("ExceedsAccountLimit"));
        if !(is_full && spec.name.is_none() && pools.roll_over(session, spec, &account.id, &name).await?) {
            break (account, made?, handle);
        }
    };
    let key_secret = class.key_secret(&account.id);
    let volume = Volume { context: class.into_context(&account.id), ..shown(handle, &account, gibibytes) };
    Ok(CreateVolumeResponse { volume: Some(volume), key_secret })
}

fn creation(
    class: &Class,
    request: &CreateVolumeRequest,
    account: &Account,
    id: &ResourceId,
) -> Result<Next<u32>, Failure> {
    let gibibytes = Size::from(request.capacity).choose(DEFAULT_GIB, sizes(account.sku()))?;
    let volume = if class.chooses_share() { request.name.as_str() } else { "" };
    let marks = Marks::new(ownership::id_of(&request.cluster), volume);
    Ok(Next::Write(Write::new(Verb::Create, id, class.share_body(account, gibibytes, &marks)), gibibytes))
}

/// For a share that exists: an earlier attempt's, or the one that `shareName` asks for.
fn reuse(
    class: &Class,
    request: &CreateVolumeRequest,
    handle: &str,
    id: &ResourceId,
    share: &Share,
) -> Result<Next<u32>, Failure> {
    let refuse = |difference: &str| {
        Err(already_exists(
            format!("share {} in account {}", id.name(), id.top_resource().name()),
            difference,
        ))
    };
    let gibibytes = share.properties.share_quota;
    let protocol = share.properties.enabled_protocols.as_deref().unwrap_or("SMB");
    if !protocol.eq_ignore_ascii_case(class.protocol()) {
        return refuse(&format!("is for {protocol}"));
    }
    if !Size::from(request.capacity).allows(gibibytes) {
        return refuse(&format!("has {gibibytes} GiB"));
    }
    let marks = Marks::of(share);
    if !class.chooses_share() {
        // Taking it would later delete it with this claim.
        let is_own = marks.is_made_by_kubernetes()
            && !marks.is_made_for_a_known_volume()
            && !is_anothers(marks.cluster(), ownership::id_of(&request.cluster));
        return if is_own { Ok(Next::Done(gibibytes)) } else { refuse("was not made for this volume") };
    }
    let has_it_already = marks.made_for() == Some(&request.name)
        || request.cluster_handles.iter().any(|known| known == handle);
    // No volume ever deletes a share that a person made, so that one needs no mark and is not written to.
    if has_it_already || !marks.is_made_by_kubernetes() {
        return Ok(Next::Done(gibibytes));
    }
    Ok(marking(id, &marks, &marks.clone().with_sharer(&request.name), gibibytes))
}

fn marking<T>(id: &ResourceId, present: &Marks, wanted: &Marks, result: T) -> Next<T> {
    if present == wanted {
        return Next::Done(result);
    }
    let write = Write::new(Verb::Patch, id, json!({"properties": {"metadata": wanted}}));
    Next::Write(write.changing("metadata", json!(present), json!(wanted)), result)
}

pub async fn expand(session: Session<'_>, request: &ExpandVolumeRequest) -> Outcome<u32> {
    let text = &request.handle;
    let handle = Handle::parse(text);
    let id = handle
        .share_id(session.settings)
        .ok_or_else(|| Failure::invalid("handle", format!("{text:?} is not group#account#share")))?;
    if handle.vhd.ends_with(".vhd") {
        return Err(Failure::unsupported("handle", "growing a VHD in a share").into());
    }
    session
        .settle(|| async {
            let share: Share =
                session.arm.get(&id).await?.ok_or_else(|| not_found(format!("share {text}")))?;
            let present = share.properties.share_quota;
            let wanted = Size::from(request.capacity).grow(present, LARGEST_GIB)?;
            if wanted == present {
                return Ok(Next::Done(present));
            }
            require_own(format_args!("share {}", id.name()), Marks::of(&share).cluster(), &request.cluster)?;
            let write = Write::new(Verb::Patch, &id, json!({"properties": {"shareQuota": wanted}}));
            Ok(Next::Write(write.changing("shareQuota", present, wanted), wanted))
        })
        .await
}

pub async fn delete(session: Session<'_>, locks: &ShareLocks, request: &DeleteVolumeRequest) -> Outcome<()> {
    // CSI wants success for a handle that names nothing.
    let Some(id) = Handle::parse(&request.handle).share_id(session.settings) else { return Ok(()) };
    let _turn = locks.hold(&id).await;
    let is_gone = session.settle(|| async {
        let Some(share) = session.arm.get::<Share>(&id).await? else {
            confirm_absence(session.arm, &id.top_resource()).await?;
            return Ok(Next::Done(true));
        };
        let marks = Marks::of(&share);
        match fate(request, &share) {
            Fate::Keep(reason, wanted) => {
                tracing::warn!(share = %id, "the share outlives its volume, since {reason}");
                Ok(marking(&id, &marks, &wanted, false))
            }
            Fate::DeleteIfEmpty if !is_empty(session.arm, &id).await? => {
                let reason = "it holds data, and only its age suggests that it was made for this volume";
                tracing::warn!(share = %id, "the share outlives its volume, since {reason}");
                Ok(Next::Done(false))
            }
            Fate::Delete | Fate::DeleteIfEmpty => {
                require_own(format_args!("share {}", id.name()), marks.cluster(), &request.cluster)?;
                Ok(Next::Write(Write::new(Verb::Delete, &id, Value::Null), true))
            }
        }
    });
    // The share is gone either way, and a role may well allow writes to shares only.
    if is_gone.await?
        && let Err(error) = account::reopen(session, &id.top_resource()).await
    {
        tracing::warn!(error = %Failure::from(error), "cannot open an account to new shares again");
    }
    Ok(())
}

async fn is_empty(arm: &Arm, share: &ResourceId) -> Outcome<bool> {
    let with_usage: Value = arm.get_with(share, &[("$expand", "stats")]).await?.unwrap_or_default();
    Ok(with_usage["properties"]["shareUsageBytes"] == 0)
}

/// A handle leaves out the cluster's subscription, and a migrated one its group too. With the wrong ones in the
/// cloud config, or after the account was moved, ARM truthfully says that there is no such account *here*.
async fn confirm_absence(arm: &Arm, account: &ResourceId) -> Outcome<()> {
    if arm.get::<Account>(account).await?.is_some() || !arm.is_account_name_taken(account).await? {
        return Ok(());
    }
    Err(cluster_not_visible(format_args!(
        "there is no {account}, but an account of that name exists elsewhere and may hold the share; correct \
         subscriptionId and resourceGroup in the cloud config, or delete the share and its PersistentVolume by hand"
    ))
    .into())
}
