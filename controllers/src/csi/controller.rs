//! CSI's Controller service.

use cloudgate_proto::{
    csi::v1::{
        controller_server::Controller,
        controller_service_capability::{Rpc, rpc},
        volume_capability::{AccessType, access_mode::Mode},
        *,
    },
    storage::v1 as storage,
};
use cloudgate_runtime::Failure;
use tonic::{Code, Request, Response, Status};

use super::Adapter;

type Reply<T> = Result<Response<T>, Status>;

fn required<T>(field: &str, value: Option<T>) -> Result<T, Failure> {
    value.ok_or_else(|| Failure::invalid(field, "must be set"))
}

fn named(field: &str, text: String) -> Result<String, Failure> {
    required(field, Some(text).filter(|text| !text.is_empty()))
}

fn access(capability: &VolumeCapability) -> Result<storage::Access, Failure> {
    let mode = capability.access_mode.map(|mode| mode.mode()).filter(|mode| *mode != Mode::Unknown);
    Ok(storage::Access {
        read_only: matches!(mode, Some(Mode::SingleNodeReaderOnly | Mode::MultiNodeReaderOnly)),
        block: matches!(required("access_type", capability.access_type.as_ref())?, AccessType::Block(_)),
        many_nodes: matches!(
            required("access_mode", mode)?,
            Mode::MultiNodeReaderOnly | Mode::MultiNodeSingleWriter | Mode::MultiNodeMultiWriter
        ),
    })
}

fn accesses(capabilities: &[VolumeCapability]) -> Result<Vec<storage::Access>, Failure> {
    required("volume_capabilities", capabilities.first())?;
    capabilities.iter().map(access).collect()
}

fn capacity(CapacityRange { required_bytes, limit_bytes }: CapacityRange) -> storage::Capacity {
    storage::Capacity { required_bytes, limit_bytes }
}

fn places(places: Vec<Topology>) -> Vec<storage::Topology> {
    places.into_iter().map(|place| storage::Topology { segments: place.segments }).collect()
}

/// After most codes the provisioner takes it that no volume was made, and would forget one whose claim goes.
fn may_have_left_a_volume(status: Status) -> Status {
    Status::unavailable(status.message())
}

/// To a sidecar, RESOURCE_EXHAUSTED means that there is no room here and the pod should go elsewhere.
fn unless_throttled(status: Status) -> Status {
    let is_throttled = Failure::from(status.clone()).detail().reason == "Throttled";
    if is_throttled { may_have_left_a_volume(status) } else { status }
}

impl Adapter {
    async fn detach(&self, handle: &str, node: storage::Node) -> Result<(), Status> {
        let request = storage::DetachVolumeRequest {
            driver: self.driver.clone(),
            handle: handle.into(),
            node: Some(node),
            force: false,
            cluster_nodes: self.cluster_nodes().await?,
        };
        self.storage().detach_volume(request).await.map(drop)
    }

    async fn volume(&self, handle: &str) -> Result<storage::Volume, Status> {
        let request = storage::GetVolumeRequest {
            driver: self.driver.clone(),
            handle: handle.into(),
            ..Default::default()
        };
        Ok(self.storage().get_volume(request).await?.into_inner().volume.unwrap_or_default())
    }

    /// A volume that was grown outside Kubernetes can be larger than its claim's new size. That is no shrink,
    /// and the resizer would repeat a refused request for ever.
    async fn catch_up(
        &self,
        mut request: storage::ExpandVolumeRequest,
    ) -> Result<Option<storage::ExpandVolumeResponse>, Status> {
        let Some(capacity) = request.capacity.as_mut() else { return Ok(None) };
        let all = self.cluster.volumes(&self.description()?.plugin_name).await?;
        let recorded =
            self.volumes_of(&request.handle, &all).await?.iter().filter_map(|volume| volume.bytes).min();
        if recorded.is_none_or(|recorded| recorded > capacity.required_bytes) {
            return Ok(None);
        }
        let look = storage::GetVolumeRequest {
            driver: request.driver.clone(),
            handle: request.handle.clone(),
            ..Default::default()
        };
        let present =
            self.storage().get_volume(look).await?.into_inner().volume.unwrap_or_default().capacity_bytes;
        if present < capacity.required_bytes || (1..present).contains(&capacity.limit_bytes) {
            return Ok(None);
        }
        capacity.required_bytes = present;
        Ok(Some(self.storage().expand_volume(request).await?.into_inner()))
    }

    /// Detaches a volume from the nodes on which it dangles. Returns whether there were any.
    async fn detach_dangling(&self, handle: &str) -> Result<bool, Status> {
        let holders = self.volume(handle).await?.attached_to;
        let nodes = self.dangling_holders(handle, &holders).await?;
        for node in &nodes {
            tracing::warn!(
                handle,
                node = node.name,
                "detaching a volume that no VolumeAttachment keeps there"
            );
            self.detach(handle, node.clone()).await?;
        }
        Ok(!nodes.is_empty())
    }
}

#[tonic::async_trait]
impl Controller for Adapter {
    async fn controller_get_capabilities(
        &self,
        _: Request<Unread>,
    ) -> Reply<ControllerGetCapabilitiesResponse> {
        let attaching = self.description()?.attaches.then_some(rpc::Type::PublishUnpublishVolume);
        let reading = self.description()?.attaches_read_only.then_some(rpc::Type::PublishReadonly);
        let offered =
            [rpc::Type::CreateDeleteVolume, rpc::Type::ExpandVolume, rpc::Type::SingleNodeMultiWriter];
        let capability =
            |kind: rpc::Type| ControllerServiceCapability { rpc: Some(Rpc { r#type: kind.into() }) };
        let capabilities = offered.into_iter().chain(attaching).chain(reading).map(capability).collect();
        Ok(ControllerGetCapabilitiesResponse { capabilities }.into())
    }

    async fn create_volume(&self, call: Request<CreateVolumeRequest>) -> Reply<CreateVolumeResponse> {
        self.check_hold().await?;
        let request = call.into_inner();
        for (field, what, is_set) in [
            ("volume_content_source", "clones and snapshots", request.volume_content_source.is_some()),
            ("mutable_parameters", "a VolumeAttributesClass", !request.mutable_parameters.is_empty()),
            ("secrets", "a provisioner's Secret", !request.secrets.is_empty()),
        ] {
            if is_set {
                return Err(Failure::unsupported(field, what).into());
            }
        }
        let wanted = request.accessibility_requirements.unwrap_or_default();
        let keys = &self.description()?.claim_annotations;
        let request = storage::CreateVolumeRequest {
            driver: self.driver.clone(),
            name: named("name", request.name)?,
            capacity: request.capacity_range.map(capacity),
            accesses: accesses(&request.volume_capabilities)?,
            requisite: places(wanted.requisite),
            preferred: places(wanted.preferred),
            claim_annotations: self.cluster.claim_annotations(&request.parameters, keys).await?,
            parameters: request.parameters,
            cluster: self.asking_cluster().await?,
            cluster_handles: self.cluster_handles().await?,
        };
        let created = self.storage().create_volume(request).await.map_err(unless_throttled)?.into_inner();
        if let Some(storage::KeySecret { namespace, name, source }) = created.key_secret {
            let keys = self
                .storage()
                .read_account_keys(source.unwrap_or_default())
                .await
                .map_err(may_have_left_a_volume)?;
            self.cluster.keep_secret(&namespace, &name, keys.into_inner().secret_data).await?;
        }
        let volume = created.volume.map(|volume| Volume {
            capacity_bytes: volume.capacity_bytes,
            volume_id: volume.handle,
            volume_context: volume.context,
            accessible_topology: volume
                .topology
                .into_iter()
                .map(|place| Topology { segments: place.segments })
                .collect(),
        });
        Ok(CreateVolumeResponse { volume }.into())
    }

    async fn delete_volume(&self, call: Request<DeleteVolumeRequest>) -> Reply<Unread> {
        self.check_hold().await?;
        let request = call.into_inner();
        let handle = named("volume_id", request.volume_id)?;
        // A Secret can lead to an account anywhere, so a volume that is not where its handle says may yet exist.
        if !request.secrets.is_empty() {
            self.volume(&handle).await.map_err(|status| match status.code() {
                Code::NotFound => {
                    Failure::unsupported("secrets", "finding a volume by a provisioner's Secret").into()
                }
                _ => status,
            })?;
        }
        self.storage().delete_volume(self.deletion_of(handle).await?).await?;
        Ok(Unread {}.into())
    }

    async fn controller_publish_volume(
        &self,
        call: Request<ControllerPublishVolumeRequest>,
    ) -> Reply<ControllerPublishVolumeResponse> {
        self.check_hold().await?;
        let request = call.into_inner();
        let handle = named("volume_id", request.volume_id)?;
        let node = named("node_id", request.node_id)?;
        let access = access(&required("volume_capability", request.volume_capability)?)?;
        let request = storage::AttachVolumeRequest {
            driver: self.driver.clone(),
            handle,
            access: Some(storage::Access { read_only: access.read_only || request.readonly, ..access }),
            context: request.volume_context,
            known_attachments: self.cluster.published_on(&node).await?,
            node: Some(self.cluster.node(node).await?),
        };
        let mut attached = self.storage().attach_volume(request.clone()).await;
        if let Err(status) = &attached
            && status.code() == Code::FailedPrecondition
            && Failure::from(status.clone()).detail().reason == storage::ATTACHED_ELSEWHERE
            && self.description()?.detaches_dangling
            && self.detach_dangling(&request.handle).await?
        {
            attached = self.storage().attach_volume(request).await;
        }
        let attachment = attached.map_err(unless_throttled)?.into_inner().attachment;
        Ok(ControllerPublishVolumeResponse { publish_context: attachment.unwrap_or_default().context }.into())
    }

    async fn controller_unpublish_volume(
        &self,
        call: Request<ControllerUnpublishVolumeRequest>,
    ) -> Reply<Unread> {
        self.check_hold().await?;
        let request = call.into_inner();
        let handle = named("volume_id", request.volume_id)?;
        let node = named("node_id", request.node_id)?;
        if self.is_still_wanted_on(&handle, &node).await? {
            tracing::info!(handle, node, "leaving a volume attached for another VolumeAttachment");
        } else {
            self.detach(&handle, self.cluster.node(node).await?).await?;
        }
        Ok(Unread {}.into())
    }

    async fn validate_volume_capabilities(
        &self,
        call: Request<ValidateVolumeCapabilitiesRequest>,
    ) -> Reply<ValidateVolumeCapabilitiesResponse> {
        let ValidateVolumeCapabilitiesRequest { volume_id, volume_context, volume_capabilities } =
            call.into_inner();
        let request = storage::GetVolumeRequest {
            driver: self.driver.clone(),
            handle: named("volume_id", volume_id)?,
            context: volume_context.clone(),
            accesses: accesses(&volume_capabilities)?,
        };
        let message = self.storage().get_volume(request).await?.into_inner().unsupported_access;
        let confirmed =
            validate_volume_capabilities_response::Confirmed { volume_context, volume_capabilities };
        Ok(ValidateVolumeCapabilitiesResponse { confirmed: message.is_empty().then_some(confirmed), message }
            .into())
    }

    async fn controller_expand_volume(
        &self,
        call: Request<ControllerExpandVolumeRequest>,
    ) -> Reply<ControllerExpandVolumeResponse> {
        self.check_hold().await?;
        let request = call.into_inner();
        let request = storage::ExpandVolumeRequest {
            driver: self.driver.clone(),
            handle: named("volume_id", request.volume_id)?,
            capacity: Some(capacity(required("capacity_range", request.capacity_range)?)),
            cluster: self.asking_cluster().await?,
            cluster_nodes: self.cluster_nodes().await?,
        };
        let expanded = match self.storage().expand_volume(request.clone()).await {
            Err(refusal) if refusal.code() == Code::OutOfRange => {
                self.catch_up(request).await?.ok_or(refusal)?
            }
            expanded => expanded?.into_inner(),
        };
        let storage::ExpandVolumeResponse { capacity_bytes, node_expansion_required } = expanded;
        Ok(ControllerExpandVolumeResponse { capacity_bytes, node_expansion_required }.into())
    }
}
