//! Azure's plain machines and its uniform and flexible scale sets.

mod inventory;
mod lists;

use std::{collections::HashMap, sync::Mutex};

use cloudgate_azure::{
    Arm, Config,
    compute::{GROUP_LABEL, MANAGED_LABEL, Machine, MachineId, Power, is_unmanaged},
    is_resource_name,
};
use cloudgate_proto::instances::v1::{Address, DescribeResponse, Metadata, Node, State};
use cloudgate_runtime::{Failure, lock};
use tokio::time::Instant;
use tonic::Code;

use self::{inventory::Inventory, lists::Freshness};
use crate::Backend;

const MAX_FAULT_DOMAINS: usize = 20_000;
/// A Node gets it when it is initialised, so its provider ID has named a machine.
const REGION_LABEL: &str = "topology.kubernetes.io/region";

pub struct Azure {
    inventory: Inventory,
    /// By incarnation. A list of single machines has no instance views, so each takes a read of its own.
    fault_domains: Mutex<HashMap<String, u32>>,
    home_group: String,
    provider_id_prefix: String,
    new_node_grace_seconds: u32,
}

/// How a node points to its machine.
enum Clue<'a> {
    Unmanaged,
    Id(MachineId),
    NameIn(&'a str),
}

impl Azure {
    pub fn new(config: &Config, arm: Arm) -> Self {
        Self {
            inventory: Inventory::new(
                arm,
                config.network.machine_subscription.clone(),
                config.machines.clone(),
            ),
            fault_domains: Mutex::default(),
            provider_id_prefix: format!(
                "azure:///subscriptions/{}/resourceGroups/{}/",
                config.network.machine_subscription, config.network.resource_group
            ),
            home_group: config.network.resource_group.clone(),
            new_node_grace_seconds: config.machines.new_node_grace_seconds,
        }
    }

    fn clue<'a>(&'a self, node: &'a Node) -> Result<Clue<'a>, Failure> {
        if is_unmanaged(&node.labels) {
            return Ok(Clue::Unmanaged);
        }
        if !node.provider_id.is_empty() {
            let id = MachineId::from_provider_id(&node.provider_id)
                .map_err(|problem| Failure::invalid("node.provider_id", problem))?;
            return Ok(id.map_or(Clue::Unmanaged, Clue::Id));
        }
        match node.labels.get(GROUP_LABEL).filter(|group| !group.is_empty()) {
            Some(group) if !is_resource_name(group) => {
                Err(Failure::invalid(GROUP_LABEL, "is not a valid Azure name"))
            }
            group => Ok(Clue::NameIn(group.unwrap_or(&self.home_group))),
        }
    }

    /// `None` for an unmanaged node.
    async fn find(&self, node: &Node, freshness: Freshness) -> Result<Option<(MachineId, Machine)>, Failure> {
        let (found, sought) = match self.clue(node)? {
            Clue::Unmanaged => return Ok(None),
            Clue::Id(id) => (self.inventory.listed(&id, freshness).await?, id.provider_id()),
            Clue::NameIn(group) => (
                self.inventory.named(&node.name, group, freshness).await?,
                format!("{} in resource group {group}", node.name),
            ),
        };
        let found = found.and_then(|machine| Some((machine.machine_id()?, machine)));
        found.map(Some).ok_or_else(|| {
            Failure::new(Code::NotFound, "MachineNotFound", format!("Azure lists no machine {sought}"))
        })
    }

    async fn look_up(&self, node: &Node, freshness: Freshness) -> Result<Metadata, Failure> {
        let Some((id, machine)) = self.find(node, freshness).await? else {
            return Ok(Metadata { unmanaged: true, ..Metadata::default() });
        };
        let address = |kind: &str, address: String| Address { r#type: kind.into(), address };
        let mut addresses = Vec::new();
        for (private, public) in self.inventory.addresses(&id, &machine, freshness).await? {
            addresses.push(address("InternalIP", private.to_string()));
            if addresses.len() == 1 && !node.name.is_empty() {
                addresses.push(address("Hostname", node.name.clone()));
            }
            addresses.extend(public.map(|public| address("ExternalIP", public.to_string())));
        }
        let region = machine.location.replace(' ', "").to_lowercase();
        let zone = match machine.zone() {
            Some(zone) => format!("{region}-{zone}"),
            None => self.fault_domain(&id, &machine).await?.to_string(),
        };
        Ok(Metadata {
            provider_id: id.provider_id(),
            addresses,
            instance_type: machine.size().into(),
            zone,
            region,
            unmanaged: false,
        })
    }

    /// A mistyped provider ID names no machine, although the node's machine exists.
    async fn refuse_namesake(
        &self,
        node: &Node,
        missing: &MachineId,
        freshness: Freshness,
    ) -> Result<(), Failure> {
        let recent = Freshness { allows_recent: true, ..freshness };
        // The machine's absence is proven, and a role need not be able to list every kind of machine.
        let if_allowed = |named: Result<Option<Machine>, Failure>| match named {
            Err(failure) if failure.code() == Code::PermissionDenied => Ok(None),
            named => named,
        };
        let resource = missing.resource();
        let named =
            match if_allowed(self.inventory.named_in_sets(&node.name, resource.group(), recent).await)? {
                None => if_allowed(self.inventory.named_single(&node.name, resource.group(), recent).await)?,
                found => found,
            };
        let is_other = |id: &MachineId| id.resource() != resource;
        let Some(namesake) = named.and_then(|machine| machine.machine_id()).filter(is_other) else {
            return Ok(());
        };
        if self.inventory.read(&namesake).await?.is_none() {
            return Ok(());
        }
        let message = format!(
            "{} does not exist, but a machine of the node's name does; delete the Node, and register it with the \
             provider ID {}",
            missing.provider_id(),
            namesake.provider_id()
        );
        // With this code, the identity check does not take one node's fault for the cloud's.
        Err(Failure::new(Code::InvalidArgument, "WrongProviderID", message).at("node.provider_id"))
    }

    async fn fault_domain(&self, id: &MachineId, listed: &Machine) -> Result<u32, Failure> {
        let unknown = || {
            Failure::precondition(
                "MachineIncomplete",
                format!("machine {} has no fault domain yet", id.provider_id()),
            )
        };
        if matches!(id, MachineId::InSet { .. }) {
            return listed.fault_domain().ok_or_else(unknown);
        }
        if let Some(known) = listed.incarnation().and_then(|key| lock(&self.fault_domains).get(key).copied())
        {
            return Ok(known);
        }
        let machine = self.inventory.read(id).await?.ok_or_else(unknown)?;
        let domain = machine.fault_domain().unwrap_or(0);
        let mut known = lock(&self.fault_domains);
        if known.len() >= MAX_FAULT_DOMAINS {
            known.clear();
        }
        known.extend(machine.incarnation().map(|key| (key.to_owned(), domain)));
        Ok(domain)
    }
}

impl Backend for Azure {
    fn describe(&self) -> DescribeResponse {
        let node_labels = vec![GROUP_LABEL.into(), MANAGED_LABEL.into(), REGION_LABEL.into()];
        DescribeResponse {
            cloud: "azure".into(),
            node_labels,
            new_node_grace_seconds: self.new_node_grace_seconds,
            provider_id_prefix: self.provider_id_prefix.clone(),
        }
    }

    async fn metadata(&self, node: &Node) -> Result<Metadata, Failure> {
        let recent = Freshness { asked_at: Instant::now(), allows_recent: true };
        match self.look_up(node, recent).await {
            // The machine may be newer than the lists.
            Err(failure) if failure.detail().reason.starts_with("Machine") => {
                self.look_up(node, recent.strict()).await
            }
            found => found,
        }
    }

    async fn state(&self, node: &Node) -> Result<State, Failure> {
        let fresh = Freshness { asked_at: Instant::now(), allows_recent: false };
        let id = match self.clue(node)? {
            Clue::Unmanaged => return Ok(State::Present),
            Clue::Id(id) => id,
            // Not finding a name proves nothing: the machine may be in a group that nobody has named.
            Clue::NameIn(_) => match self.find(node, fresh).await? {
                Some((id, _)) => id,
                None => return Ok(State::Present),
            },
        };
        let listed = match &id {
            MachineId::Single(_) => None,
            MachineId::InSet { .. } => match self.inventory.listed(&id, fresh).await {
                Err(failure) if inventory::says_set_is_gone(&failure) => None,
                listed => listed?,
            },
        };
        // A list can miss a machine while its pages shift, so absence is always asked about by name.
        let machine = if listed.is_some() { listed } else { self.inventory.read(&id).await? };
        Ok(match machine.map(|machine| machine.power()) {
            Some(Power::On) => State::Present,
            Some(Power::Off) => State::ShutDown,
            Some(Power::BeingDeleted) => State::Gone,
            None if node.labels.contains_key(REGION_LABEL) => State::Gone,
            None => self.refuse_namesake(node, &id, fresh).await.map(|()| State::Gone)?,
        })
    }
}
