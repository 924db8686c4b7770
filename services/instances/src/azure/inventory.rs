//! Finding a node's machine and its addresses.

use std::net::IpAddr;

use cloudgate_azure::{
    Arm, ResourceId,
    compute::{Interface, IpConfiguration, Machine, MachineId, ScaleSet, WITH_INSTANCE_VIEW, primary},
    config::Machines,
    network::PublicAddress,
};
use cloudgate_common::azure::failure;
use cloudgate_runtime::Failure;

use super::lists::{Freshness, Lists};

pub struct Inventory {
    arm: Arm,
    subscription: String,
    kinds: Machines,
    sets: Lists<ScaleSet>,
    instances: Lists<Machine>,
    singles: Lists<Machine>,
    interfaces: Lists<Interface>,
    addresses: Lists<PublicAddress>,
}

/// A provider ID is for good, so a name that two machines have is never guessed at.
fn only<'a>(
    name: &str,
    mut candidates: impl Iterator<Item = &'a Machine>,
) -> Result<Option<Machine>, Failure> {
    match (candidates.next(), candidates.next()) {
        (Some(one), Some(other)) => Err(Failure::precondition(
            "AmbiguousMachine",
            format!("{} and {} both have the computer name {name}", one.id, other.id),
        )),
        (found, _) => Ok(found.cloned()),
    }
}

/// For a failure to list a scale set's instances.
pub fn says_set_is_gone(failure: &Failure) -> bool {
    ["ParentResourceNotFound", "ResourceNotFound"].contains(&failure.detail().cloud_code.as_str())
}

impl Inventory {
    pub fn new(arm: Arm, subscription: String, kinds: Machines) -> Self {
        Self {
            sets: Lists::new(&arm, &[]),
            instances: Lists::new(&arm, WITH_INSTANCE_VIEW),
            singles: Lists::new(&arm, &[]),
            interfaces: Lists::new(&arm, &[]),
            addresses: Lists::new(&arm, &[]),
            arm,
            subscription,
            kinds,
        }
    }

    /// Single machines always come from a fresh list, since one can be made again under its old name.
    pub async fn listed(&self, id: &MachineId, freshness: Freshness) -> Result<Option<Machine>, Failure> {
        let resource = id.resource();
        let machines = match id {
            MachineId::Single(id) => self.singles.get(&id.top_collection(), freshness.strict()).await?,
            MachineId::InSet { set, .. } => {
                self.instances.get(&set.join("virtualMachines"), freshness).await?
            }
        };
        Ok(machines.iter().find(|machine| machine.id.is_named(resource.name())).cloned())
    }

    pub async fn named(
        &self,
        name: &str,
        group: &str,
        freshness: Freshness,
    ) -> Result<Option<Machine>, Failure> {
        match self.named_in_sets(name, group, freshness).await? {
            None => self.named_single(name, group, freshness).await,
            found => Ok(found),
        }
    }

    pub async fn named_in_sets(
        &self,
        name: &str,
        group: &str,
        freshness: Freshness,
    ) -> Result<Option<Machine>, Failure> {
        if !self.kinds.has_scale_sets {
            return Ok(None);
        }
        let collection = ResourceId::compute(&self.subscription, group, "virtualMachineScaleSets");
        let sets = self.sets.get(&collection, freshness).await?;
        let mut found = Vec::new();
        for set in sets.iter().filter(|set| set.could_have(name)) {
            let instances = match self.instances.get(&set.id.join("virtualMachines"), freshness).await {
                Err(failure) if says_set_is_gone(&failure) => continue,
                listed => listed?,
            };
            found.extend(instances.iter().find(|machine| machine.has_computer_name(name)).cloned());
        }
        only(name, found.iter())
    }

    pub async fn named_single(
        &self,
        name: &str,
        group: &str,
        freshness: Freshness,
    ) -> Result<Option<Machine>, Failure> {
        if !self.kinds.has_single_machines {
            return Ok(None);
        }
        // A plain machine's node has its resource name; one in a flexible set has its computer name.
        let collection = ResourceId::compute(&self.subscription, group, "virtualMachines");
        let singles = self.singles.get(&collection, freshness.strict()).await?;
        let by_name =
            singles.iter().find(|machine| machine.flexible_set().is_none() && machine.id.is_named(name));
        by_name.map_or_else(
            || only(name, singles.iter().filter(|machine| machine.has_computer_name(name))),
            |found| Ok(Some(found.clone())),
        )
    }

    /// One machine with its instance view. `None` only if ARM says that this very machine does not exist.
    pub async fn read(&self, id: &MachineId) -> Result<Option<Machine>, Failure> {
        match Box::pin(self.arm.get_with(&id.resource(), WITH_INSTANCE_VIEW)).await {
            Err(error)
                if error.code == "InvalidParameter"
                    && error.message.contains("not an active Virtual Machine Scale Set VM") =>
            {
                Ok(None)
            }
            read => read.map_err(|error| failure(&error)),
        }
    }

    /// The private and public address of the primary configuration, then those of the IPv6 one.
    pub async fn addresses(
        &self,
        id: &MachineId,
        machine: &Machine,
        freshness: Freshness,
    ) -> Result<Vec<(IpAddr, Option<IpAddr>)>, Failure> {
        let lacks = |what: &str| {
            Failure::precondition("MachineIncomplete", format!("machine {} has no {what}", id.provider_id()))
        };
        let interface = match id {
            MachineId::InSet { set, .. } => {
                let all = self.interfaces.get(&set.join("networkInterfaces"), freshness).await?;
                let resource = id.resource();
                let is_own = |interface: &&Interface| interface.id.segments().nth(9) == Some(resource.name());
                primary(&Vec::from_iter(all.iter().filter(is_own)), |interface| interface.is_primary())
                    .copied()
                    .cloned()
            }
            MachineId::Single(_) => {
                let wanted = machine.primary_interface().ok_or_else(|| lacks("primary network interface"))?;
                let all = self.interfaces.get(&wanted.top_collection(), freshness.strict()).await?;
                all.iter().find(|interface| interface.id.is_named(wanted.name())).cloned()
            }
        };
        let interface = interface.ok_or_else(|| lacks("primary network interface"))?;
        let first = interface.primary_configuration().ok_or_else(|| lacks("primary IP configuration"))?;
        let ipv6 =
            interface.ipv6_configuration().filter(|ipv6| ipv6.private_address() != first.private_address());
        let mut pairs = Vec::new();
        for configuration in std::iter::once(first).chain(ipv6) {
            let private = configuration.private_address().ok_or_else(|| lacks("private address"))?;
            pairs.push((private, self.public_address(id, configuration, freshness).await?));
        }
        Ok(pairs)
    }

    async fn public_address(
        &self,
        id: &MachineId,
        configuration: &IpConfiguration,
        freshness: Freshness,
    ) -> Result<Option<IpAddr>, Failure> {
        let Some(wanted) = &configuration.public_address else { return Ok(None) };
        let listed = match id {
            MachineId::InSet { set, .. } => {
                self.addresses.get(&set.join("publicipaddresses"), freshness).await?
            }
            MachineId::Single(_) => {
                self.addresses.get(&wanted.id.top_collection(), freshness.strict()).await?
            }
        };
        let unlisted = || {
            Failure::precondition("MachineIncomplete", format!("public IP {} is not listed yet", wanted.id))
        };
        Ok(listed.iter().find(|address| address.id == wanted.id).ok_or_else(unlisted)?.address())
    }
}
