//! File shares: create, read, grow and delete.

mod class;
pub mod handle;

use cloudgate_azure::{
    Arm, ResourceId, Verb, Write,
    storage::{Account, Share, file_service},
};
use cloudgate_common::settle::{Next, Unsettled};
use cloudgate_proto::storage::v1::{
    CreateVolumeRequest, CreateVolumeResponse, GetVolumeRequest, GetVolumeResponse, Volume,
};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

pub use self::class::Class;
use self::{
    class::{DEFAULT_GIB, LARGEST_GIB, sizes},
    handle::Handle,
};
use super::{
    Settings,
    account::{self, Pools},
    already_exists,
    disk::REGION_LABEL,
    not_found,
    session::{Outcome, Session},
    settings::region,
};
use crate::{
    parameters::Parameters,
    size::{self, Size},
};

pub const PLUGIN: &str = "file.csi.azure.com";
const NO_BLOCKS: &str = "a file share cannot be used as a block device";

fn shown(handle: String, account: &Account, gibibytes: u32) -> Volume {
    let labels = [(REGION_LABEL.into(), region(&account.location))].into();
    Volume { handle, capacity_bytes: size::bytes(gibibytes), labels, ..Volume::default() }
}

pub async fn get(arm: &Arm, settings: &Settings, request: GetVolumeRequest) -> Outcome<GetVolumeResponse> {
    let (mut handle, mut context) =
        (Handle::parse(&request.handle), Parameters::new(request.context.clone())?);
    for (part, name) in [
        (&mut handle.subscription, "subscriptionID"),
        (&mut handle.group, "resourceGroup"),
        (&mut handle.account, "storageAccount"),
        (&mut handle.share, "shareName"),
    ] {
        *part = context.expanded(name).unwrap_or_else(|| part.clone());
    }
    let missing = || not_found(format!("share {}", request.handle));
    let id = handle.share_id(settings).ok_or_else(missing)?;
    let account: Account = arm.get(&id.head(8)).await?.ok_or_else(missing)?;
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
    request: CreateVolumeRequest,
) -> Outcome<CreateVolumeResponse> {
    if request.accesses.iter().any(|access| access.block) {
        return Err(Failure::invalid("accesses", NO_BLOCKS).into());
    }
    let class = Class::read(session.settings, &request.name, request.parameters)?;
    let (name, size, spec) = (class.share_name(&request.name)?, Size::from(request.capacity), &class.account);
    // Checked before an account is made for it. Only a named account's SKU is not known yet.
    let offered = if spec.name.is_some() && spec.sku.is_none() {
        1..=LARGEST_GIB
    } else {
        sizes(spec.sku.unwrap_or_default())
    };
    let expected = size.choose(DEFAULT_GIB, offered)?;
    let (account, gibibytes) = loop {
        let account = pools.choose(session, spec, Some((&name, expected))).await?;
        let id = file_service(&account.id).child("shares", &name);
        let made = session
            .settle(|| async { Ok(creation(&class, &account, &id, size, session.arm.get(&id).await?)?) })
            .await;
        // Capacity, IOPS, bandwidth and the number of shares each have a code that ends so.
        let is_full =
            matches!(&made, Err(Unsettled::Arm(error)) if error.to_string().contains("ExceedsAccountLimit"));
        if !(is_full && spec.name.is_none() && pools.roll_over(session, spec, &account.id, &name).await?) {
            break (account, made?);
        }
    };
    let handle = class.handle(session.settings, &account.id, &name, &request.name);
    let key_secret = class.key_secret(&account.id);
    let volume = Volume { context: class.into_context(&account.id), ..shown(handle, &account, gibibytes) };
    Ok(CreateVolumeResponse { volume: Some(volume), key_secret })
}

fn creation(
    class: &Class,
    account: &Account,
    id: &ResourceId,
    size: Size,
    present: Option<Share>,
) -> Result<Next<u32>, Failure> {
    let Some(Share { properties, .. }) = present else {
        let gibibytes = size.choose(DEFAULT_GIB, sizes(account.sku()))?;
        return Ok(Next::Write(
            Write::new(Verb::Create, id, class.share_body(account, gibibytes)),
            gibibytes,
        ));
    };
    let refuse = |difference| {
        Err(already_exists(format!("share {} in account {}", id.name(), account.id.name()), difference))
    };
    match properties.enabled_protocols.as_deref().unwrap_or("SMB") {
        protocol if !protocol.eq_ignore_ascii_case(class.protocol()) => refuse(format!("is for {protocol}")),
        _ if !size.allows(properties.share_quota) => refuse(format!("has {} GiB", properties.share_quota)),
        _ => Ok(Next::Done(properties.share_quota)),
    }
}

pub async fn expand(session: Session<'_>, text: &str, size: Size) -> Outcome<u32> {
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
            let wanted = size.grow(present, LARGEST_GIB)?;
            let write = Write::new(Verb::Patch, &id, json!({"properties": {"shareQuota": wanted}}));
            Ok(if wanted == present {
                Next::Done(present)
            } else {
                Next::Write(write.changing("shareQuota", present, wanted), wanted)
            })
        })
        .await
}

pub async fn delete(session: Session<'_>, handle: &str) -> Outcome<()> {
    // CSI wants success for a handle that names nothing.
    let Some(id) = Handle::parse(handle).share_id(session.settings) else { return Ok(()) };
    let deleted = session.settle(|| async {
        let write = |_: Value| Next::Write(Write::new(Verb::Delete, &id, Value::Null), ());
        Ok(session.arm.get(&id).await?.map_or(Next::Done(()), write))
    });
    deleted.await?;
    // The share is gone either way, and a role may well allow writes to shares only.
    if let Err(error) = account::reopen(session, &id.head(8)).await {
        tracing::warn!(error = %Failure::from(error), "cannot open an account to new shares again");
    }
    Ok(())
}
