//! Storage on OpenStack: Cinder volumes, as `cinder.csi.openstack.org` makes them.

mod attach;
mod create;
mod volume;

use cloudgate_openstack::{Config, OpenStack, ProviderId, Service, config::BlockStorage};
use cloudgate_proto::{common::v1::Action, storage::v1::*};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use self::volume::{Disk, at};
use crate::{
    Backend, Run,
    ownership::{CLUSTER_MARK, require_own},
    refusals::not_found,
    size::{Size, bytes},
};

const DRIVER: &str = "cinder";
const PLUGIN: &str = "cinder.csi.openstack.org";
/// The stock node plugin reports its server's zone under this key.
const ZONE_KEY: &str = "topology.cinder.csi.openstack.org/zone";
/// Cinder keeps a size in 31 bits. The project's quota is the real limit.
const LARGEST: u32 = i32::MAX as u32;
/// The first microversion that grows an attached volume.
const GROWS_IN_USE: &str = "3.42";

pub struct Cinder {
    cloud: OpenStack,
    region: Option<String>,
    regional_provider_ids: bool,
    settings: BlockStorage,
    recent: create::Recent,
}

fn require_driver(name: &str) -> Result<(), Failure> {
    if name.eq_ignore_ascii_case(DRIVER) {
        return Ok(());
    }
    Err(Failure::invalid("driver", format!("OpenStack has cinder, not {name:.100?}")))
}

impl Cinder {
    pub fn new(config: &Config, cloud: OpenStack) -> Self {
        Self {
            cloud,
            region: config.region.clone(),
            regional_provider_ids: config.regional_provider_ids,
            settings: config.block_storage.clone(),
            recent: create::Recent::default(),
        }
    }

    fn provider_id(&self, server: &str) -> String {
        let region = self.region.as_deref().filter(|_| self.regional_provider_ids).unwrap_or_default();
        ProviderId { region, server }.to_string()
    }

    fn shown(&self, disk: &Disk) -> Volume {
        // With `ignore-volume-az`, Cinder's zones are not the nodes' and say nothing about them.
        let zone = disk
            .availability_zone
            .clone()
            .filter(|zone| !zone.is_empty() && !self.settings.ignore_volume_zone);
        let labels = [
            ("topology.kubernetes.io/zone", zone.clone()),
            ("topology.kubernetes.io/region", self.region.clone()),
        ];
        Volume {
            handle: disk.id.clone(),
            capacity_bytes: bytes(disk.size),
            context: Default::default(),
            topology: Vec::from_iter(
                zone.map(|zone| Topology { segments: [(ZONE_KEY.into(), zone)].into() }),
            ),
            labels: labels.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect(),
            attached_to: disk.servers().map(|server| self.provider_id(server)).collect(),
        }
    }
}

fn missing(handle: &str) -> Failure {
    not_found(format_args!("volume {handle:.100}"))
}

impl Backend for Cinder {
    fn describe(&self, request: DescribeRequest) -> Result<DescribeResponse, Failure> {
        let all = DescribeResponse { drivers: vec![DRIVER.into()], ..Default::default() };
        if request.driver.is_empty() {
            return Ok(all);
        }
        require_driver(&request.driver)?;
        let claim_annotations = create::HINTS.map(|(annotation, _)| format!("{PLUGIN}/{annotation}")).into();
        Ok(DescribeResponse {
            plugin_name: PLUGIN.into(),
            attaches: true,
            has_topology: true,
            claim_annotations,
            ..all
        })
    }

    fn is_alias(&self, driver: &str, handle: &str, other: &VolumeReference) -> Result<bool, Failure> {
        require_driver(driver)?;
        Ok(handle.trim().eq_ignore_ascii_case(other.handle.trim()))
    }

    async fn get(&self, request: GetVolumeRequest) -> Result<GetVolumeResponse, Failure> {
        require_driver(&request.driver)?;
        let disk = self.read(&request.handle).await?.ok_or_else(|| missing(&request.handle))?;
        let is_refused = !disk.multiattach && request.accesses.iter().any(|access| access.many_nodes);
        let refusal = "the volume's type does not allow multiattach, so only one node can use it";
        Ok(GetVolumeResponse {
            volume: Some(Volume { context: request.context, ..self.shown(&disk) }),
            unsupported_access: if is_refused { refusal.into() } else { String::new() },
        })
    }

    async fn create(&self, request: CreateVolumeRequest, run: &Run) -> Result<CreateVolumeResponse, Failure> {
        require_driver(&request.driver)?;
        Ok(CreateVolumeResponse { volume: Some(self.provide(request, run).await?), key_secret: None })
    }

    async fn expand(&self, request: ExpandVolumeRequest, run: &Run) -> Result<ExpandVolumeResponse, Failure> {
        require_driver(&request.driver)?;
        let id = &request.handle;
        let disk = self.at_rest(id, run).await?.ok_or_else(|| missing(id))?.sound()?;
        require_own(format_args!("volume {id}"), disk.metadata(CLUSTER_MARK), &request.cluster)?;
        let size = Size::from(request.capacity).grow(disk.size, LARGEST)?;
        let mut action = Service::BlockStorage.at(["volumes", id, "action"]);
        if size > disk.size && disk.status == "in-use" {
            if self.settings.ignore_microversion {
                let message = "with ignore-volume-microversion, a volume can only grow while it is detached";
                return Err(Failure::precondition("VolumeInUse", message));
            }
            action = action.microversion(GROWS_IN_USE);
        }
        if size > disk.size
            && volume::goes_ahead(run, Action::Update, id, Some(format!("size: {} -> {size}", disk.size)))?
        {
            volume::sent(self.cloud.post::<Value>(&action, &json!({"os-extend": {"new_size": size}}), ""))
                .await?;
            let grown = self.after_write(id).await?.ok_or_else(|| missing(id))?.sound()?;
            if grown.size < size {
                return Err(grown.undone("grown"));
            }
        }
        Ok(ExpandVolumeResponse { capacity_bytes: bytes(size), node_expansion_required: true })
    }

    async fn delete(&self, request: DeleteVolumeRequest, run: &Run) -> Result<(), Failure> {
        require_driver(&request.driver)?;
        if request.shared {
            return Ok(());
        }
        let id = &request.handle;
        let Some(disk) = self.at_rest(id, run).await? else {
            return self.confirm_absence(id, &request.cluster_nodes).await;
        };
        require_own(format_args!("volume {id}"), disk.metadata(CLUSTER_MARK), &request.cluster)?;
        if let Some(server) = disk.servers().next() {
            return Err(Failure::precondition(
                "VolumeInUse",
                format!("volume {id} is attached to server {server}"),
            ));
        }
        if !volume::goes_ahead(run, Action::Delete, id, None)? {
            return Ok(());
        }
        volume::sent(self.cloud.delete(&at(id))).await?;
        self.after_write(id).await?.map_or(Ok(()), |disk| Err(disk.undone("deleted")))
    }

    async fn attach(&self, request: AttachVolumeRequest, run: &Run) -> Result<Attachment, Failure> {
        require_driver(&request.driver)?;
        self.attach_to(&request.handle, &request.node.unwrap_or_default(), run).await
    }

    async fn detach(&self, request: DetachVolumeRequest, run: &Run) -> Result<(), Failure> {
        require_driver(&request.driver)?;
        if request.force {
            return Err(Failure::invalid("force", "Nova cannot detach a volume by force"));
        }
        self.detach_from(&request.handle, &request.node.unwrap_or_default(), &request.cluster_nodes, run)
            .await
    }
}
