//! From a request's node list to pool members.

use std::sync::{Arc, Weak};

use cloudgate_azure::{
    Arm, ResourceId,
    compute::MachineId,
    network::{FromArm, Reference},
};
use cloudgate_runtime::Failure;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Mutex;

use super::failure;
use crate::{
    Nodes,
    azure::{
        intent::members::{MachineSets, Members, machine_of},
        layout::Settings,
    },
};

#[derive(Default)]
pub struct Membership(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The Services of one `EnsureMany` share a node list, and so share what is made of it.
    last: (Weak<Nodes>, Arc<Members>),
    /// A machine never changes sets, so only one that is not known yet costs a read.
    sets: MachineSets,
}

#[derive(Deserialize)]
struct Machine {
    id: ResourceId,
    properties: Sets,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sets {
    availability_set: Option<Reference>,
    virtual_machine_scale_set: Option<Reference>,
}

impl FromArm for Machine {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        serde_json::from_str(json.get())
    }
}

impl Membership {
    pub async fn of(
        &self,
        nodes: &Arc<Nodes>,
        settings: &Settings,
        arm: &Arm,
    ) -> Result<Arc<Members>, Failure> {
        let mut known = self.0.lock().await;
        if known.last.0.ptr_eq(&Arc::downgrade(nodes)) {
            return Ok(known.last.1.clone());
        }
        let machines = nodes.items.iter().filter(|_| settings.has_several_pairs()).filter_map(machine_of);
        let singles: Vec<MachineId> =
            machines.filter(|machine| matches!(machine, MachineId::Single(_))).collect();
        if singles.iter().any(|machine| !known.sets.contains_key(machine)) {
            let network = &settings.network;
            let all = ResourceId::compute(
                &network.machine_subscription,
                &network.resource_group,
                "virtualMachines",
            );
            let listed: Vec<Machine> = arm.list(&all).await.map_err(|error| failure(&error))?;
            // One in another group is never listed, and must not cause a read each time.
            known.sets = singles.into_iter().map(|machine| (machine, String::new())).collect();
            known.sets.extend(listed.into_iter().filter_map(|Machine { id, properties }| {
                let set = properties.availability_set.or(properties.virtual_machine_scale_set);
                Some((MachineId::of(&id)?, set.map(|set| set.id.name().into()).unwrap_or_default()))
            }));
        }
        known.last = (Arc::downgrade(nodes), Arc::new(Members::of(nodes, settings, &known.sets)));
        Ok(known.last.1.clone())
    }
}
