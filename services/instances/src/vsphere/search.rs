//! Looking for one VM in all vCenters at once.

use std::net::IpAddr;

use cloudgate_runtime::Failure;
use cloudgate_vsphere::{
    Uuid,
    vm::{Summary, Vm},
};
use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use tonic::Code;

use super::cache::VCenterCache;

#[derive(Clone, Copy)]
pub enum Key<'a> {
    /// In either byte order.
    Uuid(Uuid),
    HostName(&'a str),
    Address(IpAddr),
}

impl Key<'_> {
    pub fn fits(self, vm: &Summary) -> bool {
        match self {
            Self::Uuid(uuid) => vm.uuid.is_some_and(|own| own == uuid || own.swapped() == uuid),
            Self::HostName(name) => !name.is_empty() && vm.host_name.eq_ignore_ascii_case(name),
            Self::Address(address) => vm.primary_address == Some(address),
        }
    }

    fn still_fits(self, vm: &Vm) -> bool {
        let is_other_address = |address| vm.nics.iter().any(|nic| nic.addresses.contains(&address));
        self.fits(&vm.summary) || matches!(self, Self::Address(address) if is_other_address(address))
    }
}

/// The VMs of one vCenter that fit, as they were after the search began. If any runs, they all do.
pub struct Found<'a> {
    pub cache: &'a VCenterCache,
    pub vms: Vec<Vm>,
}

impl Found<'_> {
    fn is_running(&self) -> bool {
        self.vms.iter().any(|vm| vm.summary.is_running())
    }
}

pub fn doubt(cache: &VCenterCache, cause: &str) -> Failure {
    Failure::new(Code::Unavailable, "MachineUnreachable", format!("vCenter {}: {cause}", cache.name()))
}

/// `None` only if every vCenter has just listed all its VMs, and none fits.
pub async fn find<'a>(
    caches: &'a [VCenterCache],
    key: Key<'_>,
    node_name: &str,
) -> Result<Option<Found<'a>>, Failure> {
    // A stopped VM keeps its hostname, which its successor may have taken since the list was read.
    if let Ok(Some(found)) = best(caches, key, node_name, false).await
        && (found.is_running() || matches!(key, Key::Uuid(_)))
    {
        return Ok(Some(found));
    }
    best(caches, key, node_name, true).await
}

/// Whether another vCenter's answer could be as good as that of `first`, which has a running VM.
///
/// Names and addresses repeat between vCenters. A UUID seldom does, so only a known copy is worth a wait.
fn may_have_rival(caches: &[VCenterCache], first: &VCenterCache, key: Key<'_>) -> bool {
    let has_copy =
        |cache: &VCenterCache| cache.last_list().vms.iter().any(|vm| key.fits(vm) && vm.is_running());
    !matches!(key, Key::Uuid(_)) || caches.iter().any(|cache| !std::ptr::eq(cache, first) && has_copy(cache))
}

/// Of running VMs in several vCenters, the node's is the only one that has its name.
fn choose<'a>(mut running: Vec<Found<'a>>, node_name: &str) -> Result<Option<Found<'a>>, Failure> {
    if running.len() <= 1 {
        return Ok(running.pop());
    }
    let vcenters = Vec::from_iter(running.iter().map(|found| found.cache.name())).join(" and ");
    running.retain(|found| found.vms.iter().any(|vm| Key::HostName(node_name).fits(&vm.summary)));
    if running.len() == 1 {
        return Ok(running.pop());
    }
    Err(Failure::precondition("MachineAmbiguous", format!("running VMs in {vcenters} all match this node")))
}

/// A running VM wins. A stopped one may be the replica of one that runs elsewhere.
async fn best<'a>(
    caches: &'a [VCenterCache],
    key: Key<'_>,
    node_name: &str,
    lists_anew: bool,
) -> Result<Option<Found<'a>>, Failure> {
    let mut searches = FuturesUnordered::from_iter(caches.iter().map(|cache| within(cache, key, lists_anew)));
    let mut running = Vec::new();
    let mut stopped = None;
    let mut failure = None;
    while let Some(result) = searches.next().await {
        match result {
            Ok(found) if found.is_running() => {
                let is_alone = running.is_empty() && !may_have_rival(caches, found.cache, key);
                running.push(found);
                if is_alone {
                    break;
                }
            }
            Ok(found) if found.vms.is_empty() => {}
            // One whose state is not known may be running.
            Ok(found) if found.vms.iter().any(|vm| vm.summary.trouble.is_some()) => stopped = Some(found),
            Ok(found) => stopped = stopped.or(Some(found)),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    match (choose(running, node_name)?.or(stopped), failure) {
        (None, Some(failure)) => Err(failure),
        (found, _) => Ok(found),
    }
}

/// A list only says where to look. What is answered is read by reference.
async fn within<'a>(cache: &'a VCenterCache, key: Key<'_>, lists_anew: bool) -> Result<Found<'a>, Failure> {
    let inventory = if lists_anew { Some(cache.list().await?) } else { cache.recent_list() };
    let Some(inventory) = inventory else { return Ok(Found { cache, vms: Vec::new() }) };
    let searched = match key {
        Key::Address(address) if lists_anew => cache.find_by_address(address).await?,
        _ => Vec::new(),
    };
    let listed =
        Vec::from_iter(inventory.vms.iter().filter(|vm| key.fits(vm) || searched.contains(&vm.reference)));
    let mut vms = cache.details(listed.iter().map(|vm| vm.reference.clone()).collect()).await?;
    for vm in &mut vms {
        let earlier = listed.iter().find(|listed| listed.reference == vm.summary.reference);
        vm.summary.uuid = vm.summary.uuid.or(earlier.and_then(|earlier| earlier.uuid));
    }
    vms.retain(|vm| key.still_fits(vm));
    if vms.iter().any(|vm| vm.summary.is_running()) {
        vms.retain(|vm| vm.summary.is_running());
    }
    match &inventory.gap {
        Some(gap) if vms.is_empty() => Err(gap.clone()),
        _ => Ok(Found { cache, vms }),
    }
}

/// For a UUID that no list has. Fails unless every other way to ask agrees that its VM has left.
pub async fn confirm_absence(caches: &[VCenterCache], uuid: Uuid) -> Result<(), Failure> {
    let was_seen_to_leave = caches.iter().any(|cache| cache.last_list().departed(uuid).is_some());
    let confirm = async |cache: &VCenterCache| {
        let inventory = cache.last_list();
        if let Some(Summary { name, .. }) = inventory.vms.iter().find(|vm| Key::Uuid(uuid).fits(vm)) {
            return Err(doubt(cache, &format!("the VM {name:?} is listed, but cannot be read")));
        }
        // A VM whose datastore is unreachable loses its UUID, and no search finds it.
        let nameless = inventory
            .vms
            .iter()
            .find_map(|vm| Some((vm, vm.trouble.as_ref().filter(|_| vm.uuid.is_none())?)));
        if let Some((Summary { name, .. }, trouble)) = nameless.filter(|_| !was_seen_to_leave) {
            let cause = format!(
                "the VM {name:?} is {trouble} and shows no UUID, so it may be {uuid}. If it is not, delete the \
                 Node, or take that VM out of the inventory"
            );
            return Err(doubt(cache, &cause));
        }
        // A list also lacks a VM that the user may no longer see, or that has moved to another datacenter.
        let answering = cache.details(Vec::from_iter(inventory.departed(uuid).cloned())).await?;
        let is_same = |vm: &Vm| vm.summary.uuid.is_none() || Key::Uuid(uuid).fits(&vm.summary);
        let mut left = answering.into_iter().find(is_same).map(|vm| vm.summary.reference);
        for order in [uuid, uuid.swapped()] {
            left = left.or(cache.find_by_uuid(order).await?.pop());
        }
        left.map_or(Ok(()), |vm| {
            Err(doubt(
                cache,
                &format!("{vm} still exists, outside the config's datacenters or the user's rights"),
            ))
        })
    };
    try_join_all(caches.iter().map(confirm)).await.map(drop)
}
