//! The VMs of one or more vCenters.

mod addresses;
mod cache;
mod inventory;
mod kind;
mod pulse;
mod search;
mod zones;

use cloudgate_proto::instances::v1::{DescribeResponse, Metadata, Node, State};
use cloudgate_runtime::Failure;
use cloudgate_vsphere::{Config, Uuid, VCenter, config::AddressRule, vm::Vm};
use tonic::Code;

use self::{
    cache::VCenterCache,
    search::{Found, Key},
};
use crate::Backend;

pub struct Vsphere {
    caches: Vec<VCenterCache>,
    internal: AddressRule,
    external: AddressRule,
    keeps_nodes: bool,
}

impl Vsphere {
    pub fn new(config: &Config, vcenters: &[VCenter]) -> Self {
        Self {
            caches: vcenters
                .iter()
                .map(|vcenter| VCenterCache::new(vcenter, config.categories.clone()))
                .collect(),
            internal: config.internal.clone(),
            external: config.external.clone(),
            keeps_nodes: config.keeps_nodes,
        }
    }

    /// For a node without a provider ID. Finding nothing proves nothing, since a guest may not have said its name.
    async fn unidentified(&self, node: &Node) -> Result<Found<'_>, Failure> {
        let uuid = Uuid::parse(&node.system_uuid);
        let address = node.name.parse().ok();
        let keys = [uuid.map(Key::Uuid), Some(Key::HostName(&node.name)), address.map(Key::Address)];
        let mut doubt = None;
        for key in keys.into_iter().flatten() {
            match search::find(&self.caches, key, &node.name).await {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => {}
                // The VM with the UUID may be in the silent vCenter, and a name is weaker proof.
                Err(failure) if matches!(key, Key::Uuid(_)) => return Err(failure),
                Err(failure) => doubt = Some(failure),
            }
        }
        Err(doubt.unwrap_or_else(|| {
            not_found(&format!("whose guest has the hostname or address {:.260}", node.name))
        }))
    }
}

fn uuid_of(node: &Node) -> Result<Option<Uuid>, Failure> {
    let id = Some(&node.provider_id).filter(|id| !id.is_empty());
    let invalid =
        |id| Failure::invalid("node.provider_id", format!("{id:.200?} is not of the form vsphere://UUID"));
    id.map(|id| Uuid::of_provider_id(id).ok_or_else(|| invalid(id))).transpose()
}

fn not_found(which: &str) -> Failure {
    Failure::new(Code::NotFound, "MachineNotFound", format!("no vCenter has a VM {which}"))
}

fn unreachable(cache: &VCenterCache, vm: &Vm) -> Option<Failure> {
    let name = &vm.summary.name;
    let trouble = vm.summary.trouble.as_ref()?;
    Some(search::doubt(cache, &format!("the VM {name:?} is still in the inventory, but is {trouble}")))
}

/// A copy of a VM can have its UUID or its hostname.
fn only<'a>(vms: &'a [Vm], node: &Node) -> Result<&'a Vm, Failure> {
    let namesakes = Vec::from_iter(vms.iter().filter(|vm| Key::HostName(&node.name).fits(&vm.summary)));
    match (vms, namesakes.as_slice()) {
        ([only], _) => Ok(only),
        (_, [only]) => Ok(only),
        _ => {
            let names = Vec::from_iter(vms.iter().map(|vm| &vm.summary.name));
            Err(Failure::precondition("MachineAmbiguous", format!("the VMs {names:?} all match this node")))
        }
    }
}

impl Backend for Vsphere {
    fn describe(&self) -> DescribeResponse {
        DescribeResponse { cloud: "vsphere".into(), ..Default::default() }
    }

    async fn metadata(&self, node: &Node) -> Result<Metadata, Failure> {
        let Found { cache, vms } = match uuid_of(node)? {
            Some(uuid) => search::find(&self.caches, Key::Uuid(uuid), &node.name)
                .await?
                .ok_or_else(|| not_found(&format!("with the UUID {uuid}")))?,
            None => self.unidentified(node).await?,
        };
        let vm = only(&vms, node)?;
        unreachable(cache, vm).map_or(Ok(()), Err)?;
        let incomplete = |problem: &str| {
            Failure::precondition("MachineIncomplete", format!("the VM {:?} {problem}", vm.summary.name))
        };
        // A provider ID is for ever, and the node's own VM may not have said its name yet.
        if node.provider_id.is_empty() && !vm.summary.is_running() {
            return Err(incomplete("matches this node, but is not running"));
        }
        if let Some((path, fault)) = &vm.unread {
            return Err(incomplete(&format!("does not show {path}: {fault}")));
        }
        let uuid = vm.summary.uuid.ok_or_else(|| incomplete("has no UUID"))?;
        let provided = Vec::from_iter(node.provided_ips.iter().filter_map(|address| address.parse().ok()));
        let addresses = addresses::of(vm, [&self.internal, &self.external], cache.families(), &provided)
            .map_err(|problem| incomplete(&problem))?;
        let [zone, region] = cache.zone_and_region(vm).await?;
        Ok(Metadata {
            provider_id: uuid.provider_id(),
            addresses,
            instance_type: kind::of(vm),
            zone,
            region,
            ..Default::default()
        })
    }

    async fn state(&self, node: &Node) -> Result<State, Failure> {
        let Found { cache, vms } = match uuid_of(node)? {
            None => self.unidentified(node).await?,
            Some(uuid) => match search::find(&self.caches, Key::Uuid(uuid), &node.name).await? {
                Some(found) => found,
                None if self.keeps_nodes => {
                    let message = format!("no VM has the UUID {uuid}, but SKIP_NODE_DELETION is set");
                    return Err(Failure::precondition("DeletionSkipped", message));
                }
                None => return search::confirm_absence(&self.caches, uuid).await.map(|()| State::Gone),
            },
        };
        if vms.iter().any(|vm| vm.summary.is_running()) {
            return Ok(State::Present);
        }
        // The power state of a VM that vCenter cannot reach is only a guess.
        vms.iter().find_map(|vm| unreachable(cache, vm)).map_or(Ok(State::ShutDown), Err)
    }
}
