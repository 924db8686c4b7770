//! Attaching and detaching. Compute Engine queues the calls for one instance itself.

use cloudgate_common::{
    gce::{failure, no_instance},
    listing::Freshness,
};
use cloudgate_gce::{Link, Verb};
use cloudgate_proto::storage::v1::{ATTACHED_ELSEWHERE, AttachVolumeRequest, DetachVolumeRequest, Node};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};
use tonic::Code;

use super::{FORCE_ATTACH, PersistentDisks, class::refusal, disk::Disk, missing};
use crate::{Run, refusals::already_exists};

struct Machine {
    link: Link,
    /// Its entry for the disk, if that is attached.
    attachment: Option<Value>,
}

impl PersistentDisks {
    /// The stock node plugin calls its node `projects/P/zones/Z/instances/N`.
    async fn machine(&self, node: &Node, disk: &Disk) -> Result<Option<Machine>, Failure> {
        let location = self.compute.location();
        let link = match location.link(&node.name).filter(|link| link.kind() == "instances") {
            Some(link) => Some(link),
            None if !node.provider_id.is_empty() => Some(self.inventory.link_of(&node.provider_id)?),
            None => match disk
                .users
                .iter()
                .find(|user| user.name() == cloudgate_gce::Instance::name_of(&node.name))
            {
                Some(user) => Some(user.clone()),
                None => self.inventory.find(&node.name, "", Freshness::recent()).await?.map(|(link, _)| link),
            },
        };
        let Some(link) = link else { return Ok(None) };
        let Some(instance) = self.compute.get::<Value>(&link, "name,disks").await.map_err(failure)? else {
            return Ok(None);
        };
        let is_it = |entry: &&Value| {
            entry["source"].as_str().and_then(|it| location.link(it)).as_ref() == Some(&disk.link)
        };
        let attachment = instance["disks"].as_array().into_iter().flatten().find(is_it).cloned();
        Ok(Some(Machine { link, attachment }))
    }

    pub(super) async fn attach_to(&self, request: AttachVolumeRequest, run: &Run) -> Result<(), Failure> {
        let node = request.node.unwrap_or_default();
        let access = request.access.unwrap_or_default();
        let disk = self
            .find(&request.handle, std::slice::from_ref(&node))
            .await?
            .ok_or_else(|| missing(&request.handle))?;
        let Machine { link, attachment } =
            self.machine(&node, &disk).await?.ok_or_else(|| no_instance(&node.name))?;
        let mode = if access.read_only { "READ_ONLY" } else { "READ_WRITE" };
        if let Some(attachment) = attachment {
            let difference = format!("is not {mode}");
            let subject = format!("the attachment of {} to {}", disk.link.name(), link.name());
            // Stock attaches a ReadOnlyMany volume for writing, unless its PersistentVolume says `readOnly` too.
            return if attachment["mode"] == mode || access.read_only && access.many_nodes {
                Ok(())
            } else {
                Err(already_exists(subject, difference))
            };
        }
        let takes_many_writers = disk.fields.access_mode == "READ_WRITE_MANY";
        if let Some(problem) = refusal(&[access], takes_many_writers) {
            return Err(Failure::invalid("access", problem));
        }
        if !disk.zones().contains(&link.zone().unwrap_or_default()) {
            let message =
                format!("{} is in {}, and {link} is not", disk.link.name(), disk.zones().join(" and "));
            return Err(Failure::precondition("WrongZone", message));
        }
        let forces =
            disk.link.zone().is_none() && request.context.get(FORCE_ATTACH).is_some_and(|it| it == "true");
        if let Some(holder) =
            disk.users.first().filter(|_| !(access.read_only || takes_many_writers || forces))
        {
            let message = format!("{} is attached to {}", disk.link.name(), holder.name());
            return Err(Failure::new(Code::FailedPrecondition, ATTACHED_ELSEWHERE, message));
        }
        let is_for_one = disk.kind().starts_with("hyperdisk-") && !disk.fields.access_mode.ends_with("_MANY");
        if is_for_one && access.read_only && !forces && !disk.users.is_empty() {
            let message = format!(
                "several nodes can read the Hyperdisk {} only in the access mode READ_ONLY_MANY; detach it, and set \
                 that with `gcloud compute disks update --access-mode`",
                disk.link.name()
            );
            return Err(Failure::precondition("WrongAccessMode", message));
        }
        let body = json!({"source": disk.link, "deviceName": disk.device_name(), "mode": mode, "type": "PERSISTENT"});
        let verb = Verb::CallWith("attachDisk", "forceAttach", forces.to_string());
        self.write(run, &link, verb, body, vec![format!("disks: none -> {}", disk.link)]).await.map(drop)
    }

    pub(super) async fn detach_from(&self, request: DetachVolumeRequest, run: &Run) -> Result<(), Failure> {
        let node = request.node.unwrap_or_default();
        let mut nodes = request.cluster_nodes;
        nodes.push(node.clone());
        let Some(disk) = self.find(&request.handle, &nodes).await? else { return Ok(()) };
        let Some(Machine { link, attachment: Some(attachment) }) = self.machine(&node, &disk).await? else {
            return Ok(());
        };
        let device = attachment["deviceName"].as_str().map_or_else(|| disk.device_name(), Into::into);
        let verb = Verb::CallWith("detachDisk", "deviceName", device);
        let details = vec![format!("disks: {} -> none", disk.link)];
        self.write(run, &link, verb, Value::Null, details).await.map(drop)
    }
}
