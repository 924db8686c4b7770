//! Attaching disks to machines, and detaching them.

mod commit;
mod plan;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use cloudgate_azure::{
    ResourceId,
    compute::{Disk, MachineId},
    is_resource_name,
};
use cloudgate_common::settle::Next;
use cloudgate_proto::storage::v1::*;
use cloudgate_runtime::{Failure, batch::Batcher, lock};
use serde_json::{Value, json};

use self::{
    commit::{Committing, Culprits},
    plan::{Entry, Job, Limits, Wish},
};
use super::{
    disk::{self, class},
    not_found,
    session::{Outcome, Session, without_nulls},
    settings::region,
};
use crate::{Run, parameters::Parameters, validate};

/// The node plugin minds the case.
const LUN: &str = "LUN";
/// From this size on, Azure has no host cache.
const UNCACHED_GIB: u32 = 4096;

type Queue = Arc<Batcher<Committing>>;

#[derive(Default)]
pub struct Attacher {
    queues: Mutex<BTreeMap<MachineId, Weak<Batcher<Committing>>>>,
    culprits: Culprits,
}

fn limits(session: Session<'_>) -> Limits {
    Limits { max_disks: None, is_stack: session.settings.is_stack }
}

/// The machine in a node's provider ID, if it has one.
fn stated_machine(node: &Node) -> Result<Option<MachineId>, Failure> {
    if node.provider_id.is_empty() {
        return Ok(None);
    }
    let machine = MachineId::from_provider_id(&node.provider_id)
        .map_err(|problem| Failure::invalid("node.provider_id", problem))?;
    machine.map(Some).ok_or_else(|| not_found(format!("Azure machine behind node {}", node.name)))
}

/// A plain machine of the cluster's group is named like its node.
fn namesake(session: Session<'_>, node: &Node) -> Option<MachineId> {
    let cluster = &session.settings.cluster;
    let machines =
        ResourceId::compute(&cluster.machine_subscription, &cluster.resource_group, "virtualMachines");
    is_resource_name(&node.name).then(|| MachineId::Single(machines.join(&node.name)))
}

/// The disk's holder that is this node. It is how a machine is found once its Node has been deleted.
async fn holder_named(session: Session<'_>, disk: Option<&Disk>, node: &Node) -> Outcome<Option<MachineId>> {
    for machine in disk.map_or_else(Vec::new, |disk| disk.machines().collect()) {
        let is_node = match commit::read(session.arm, &machine).await? {
            Some(host) => {
                host.machine.has_computer_name(&node.name) || machine.resource().is_named(&node.name)
            }
            None => false,
        };
        if is_node {
            return Ok(Some(machine));
        }
    }
    Ok(None)
}

/// Another cluster's machine can have the name of a Node that has gone, and be running a pod on the disk by now.
/// With no Node to compare it with, the name is all there is.
fn require_cluster_machine(session: Session<'_>, holder: &MachineId, nodes: &[Node]) -> Result<(), Failure> {
    let cluster = &session.settings.cluster;
    let own = ResourceId::compute(&cluster.machine_subscription, &cluster.resource_group, "virtualMachines");
    let machines = nodes.iter().filter_map(|node| stated_machine(node).ok().flatten());
    let groups = Vec::from_iter(machines.map(|machine| machine.resource().head(4)));
    let group = holder.resource().head(4);
    if groups.is_empty() || group == own.head(4) || groups.contains(&group) {
        return Ok(());
    }
    let message = format!(
        "{} has the Node's name and holds the disk, but is not in a resource group of this cluster's machines; \
         if it was this cluster's, detach the disk by hand",
        holder.resource()
    );
    Err(Failure::precondition("OtherCluster", message))
}

impl Attacher {
    fn queue(&self, session: Session<'_>, machine: &MachineId) -> Queue {
        let mut queues = lock(&self.queues);
        if let Some(queue) = queues.get(machine).and_then(Weak::upgrade) {
            return queue;
        }
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::new_cyclic(|queue| {
            Batcher::new(Committing {
                arm: session.arm.clone(),
                machine: machine.clone(),
                limits: limits(session),
                culprits: self.culprits.clone(),
                queue: queue.clone(),
            })
        });
        queues.insert(machine.clone(), Arc::downgrade(&queue));
        queue
    }

    async fn submit(&self, session: Session<'_>, machine: &MachineId, job: Job) -> Outcome<Option<u64>> {
        if let Run::Live(cancel) = session.run {
            return Ok(self.queue(session, machine).submit(job, cancel).await?);
        }
        let jobs = [job];
        let planned = session.settle(|| async {
            Ok(plan::plan(
                machine,
                commit::read(session.arm, machine).await?.as_ref(),
                &jobs,
                limits(session),
            ))
        });
        Ok(planned.await?.pop().transpose()?.flatten())
    }

    pub async fn attach(&self, session: Session<'_>, request: AttachVolumeRequest) -> Outcome<Attachment> {
        let node = validate::node(&request.node)?;
        let machine = stated_machine(node)?.or_else(|| namesake(session, node));
        let machine = machine.ok_or_else(|| not_found(format!("machine named {}", node.name)))?;
        // Held from now on, so that a write waits a moment for requests that are still reading their disk.
        let _expected = self.queue(session, &machine);
        let (id, disk) = disk::read(session.arm, &request.handle).await?;
        if let Some(problem) = disk::unsupported_access(request.access.as_slice(), disk.max_holders()) {
            return Err(Failure::invalid("access", problem).into());
        }
        let mut others = disk.holders();
        others.retain(|holder| MachineId::of(holder).as_ref() != Some(&machine));
        if let Some(other) = others.first().filter(|_| others.len() as u64 >= disk.max_holders()) {
            let message = format!("disk {} is attached to {other}", id.name());
            return Err(Failure::precondition(ATTACHED_ELSEWHERE, message).into());
        }
        let context = &mut Parameters::new(request.context)?;
        let known = request.known_attachments.iter();
        let wish = Wish::Attach {
            entry: entry(&id, &disk, context)?,
            region: region(&disk.location),
            zone: disk.zone().map(Into::into),
            avoid: known.filter_map(|known| known.context.get(LUN)?.parse().ok()).collect(),
        };
        let lun = self.submit(session, &machine, Job { disk: id, wish }).await?;
        let mut published =
            if context.text("requestedsizegib").is_some() { BTreeMap::new() } else { facts(&disk) };
        published.extend(lun.map(|lun| (LUN.into(), lun.to_string())));
        Ok(Attachment { context: published })
    }

    pub async fn detach(&self, session: Session<'_>, request: DetachVolumeRequest) -> Outcome<()> {
        let node = validate::node(&request.node)?;
        let Some(id) = disk::id_if_any(&request.handle)? else { return Ok(()) };
        // A provider ID that names no machine must not fail this, or the VolumeAttachment could never go.
        let machine = match stated_machine(node).ok().flatten() {
            Some(machine) => Some(machine),
            None => {
                let disk = session.arm.get::<Disk>(&id).await?;
                let holder = holder_named(session, disk.as_ref(), node).await?;
                if let Some(holder) = &holder {
                    require_cluster_machine(session, holder, &request.cluster_nodes)?;
                }
                holder.or_else(|| namesake(session, node))
            }
        };
        let Some(machine) = machine else { return Ok(()) };
        self.submit(session, &machine, Job { disk: id.clone(), wish: Wish::Detach { force: request.force } })
            .await?;
        if session.is_dry() {
            return Ok(());
        }
        // A deleted machine lets go of its disks some time later, and until then no other can have them.
        let released = session.settle(|| async {
            let disk = session.arm.get::<Disk>(&id).await?;
            let is_held = disk.is_some_and(|disk| disk.machines().any(|holder| holder == machine));
            Ok(if is_held { Next::Wait(id.clone()) } else { Next::Done(()) })
        });
        released.await
    }
}

fn entry(id: &ResourceId, disk: &Disk, context: &mut Parameters) -> Result<Entry, Failure> {
    let has_cache =
        !class::is_tunable(disk.sku()) && disk.gibibytes().is_some_and(|size| size < UNCACHED_GIB);
    let caching = match context.choice("cachingMode", class::CACHING_MODES)? {
        _ if !has_cache => "None",
        // Azure refuses a host cache on a shared disk.
        None if disk.max_holders() > 1 => "None",
        mode => mode.unwrap_or("ReadOnly"),
    };
    let is_accelerated =
        disk.tag(class::ACCELERATOR_TAG).is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    let entry = without_nulls(json!({
        "name": id.name(),
        "createOption": "Attach",
        "caching": caching,
        "writeAcceleratorEnabled": is_accelerated.then_some(true),
        "managedDisk": {"id": id, "diskEncryptionSet": {"id": disk.properties["encryption"]["diskEncryptionSetId"]}},
    }));
    Ok(entry.as_object().cloned().unwrap_or_default())
}

/// What the node plugin tunes a device by, for a volume whose hand-written context does not say.
fn facts(disk: &Disk) -> BTreeMap<String, String> {
    let properties = &disk.properties;
    let facts = [
        ("skuname", &Value::from(disk.sku())),
        ("networkaccesspolicy", &properties["networkAccessPolicy"]),
        ("diskiopsreadwrite", &properties["diskIOPSReadWrite"]),
        ("diskmbpsreadwrite", &properties["diskMBpsReadWrite"]),
        ("logicalsectorsize", &properties["creationData"]["logicalSectorSize"]),
        ("diskencryptionsetid", &properties["encryption"]["diskEncryptionSetId"]),
        ("maxshares", &properties["maxShares"]),
    ];
    let known = facts.into_iter().filter(|(_, value)| !value.is_null());
    known
        .map(|(name, value)| (name.into(), value.as_str().map_or_else(|| value.to_string(), Into::into)))
        .collect()
}
