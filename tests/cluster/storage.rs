//! The CSI adapters on their pods, called on their sockets as the sidecars would. The cluster can pull no image.

use cloudgate_proto::{
    csi::v1::{
        CapacityRange, ControllerPublishVolumeRequest, ControllerUnpublishVolumeRequest, CreateVolumeRequest,
        DeleteVolumeRequest, Topology, TopologyRequirement, Volume, VolumeCapability,
        controller_client::ControllerClient,
        volume_capability::{AccessMode, AccessType, access_mode::Mode},
    },
    storage::v1::{CLAIM_NAME, CLAIM_NAMESPACE},
};
use cloudgate_tests::eventually;
use serde_json::json;
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

use crate::{bed::Bed, pods::Task};

pub struct Adapter {
    client: ControllerClient<Channel>,
    driver: &'static str,
}

fn capability() -> VolumeCapability {
    VolumeCapability {
        access_type: Some(AccessType::Mount(Default::default())),
        access_mode: Some(AccessMode { mode: Mode::SingleNodeWriter.into() }),
    }
}

impl Adapter {
    pub async fn of(bed: &Bed, driver: &'static str) -> Self {
        let claims = kube::Api::<k8s_openapi::api::core::v1::PersistentVolumeClaim>::default_namespaced(
            bed.cluster.client.clone(),
        );
        if claims.get_opt("data").await.unwrap().is_none() {
            let claim = json!({"metadata": {"name": "data"},
                "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
            claims.create(&Default::default(), &serde_json::from_value(claim).unwrap()).await.unwrap();
        }
        let socket = Task::of(&bed.settled(&format!("csi-{driver}")).await[0]).await.file("/csi/csi.sock");
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap();
        let channel = eventually("the adapter listens", async || endpoint.connect().await.ok()).await;
        Self { client: ControllerClient::new(channel), driver }
    }

    pub async fn create(&self, name: &str) -> Result<Volume, Status> {
        let zone =
            Topology { segments: [("topology.disk.csi.azure.com/zone".into(), "eastus-1".into())].into() };
        let request = CreateVolumeRequest {
            name: name.into(),
            capacity_range: Some(CapacityRange { required_bytes: 1 << 30, limit_bytes: 0 }),
            volume_capabilities: vec![capability()],
            parameters: [(CLAIM_NAME.into(), "data".into()), (CLAIM_NAMESPACE.into(), "default".into())]
                .into(),
            accessibility_requirements: (self.driver == "disk")
                .then(|| TopologyRequirement { requisite: vec![zone], preferred: Vec::new() }),
            ..Default::default()
        };
        Ok(self.client.clone().create_volume(request).await?.into_inner().volume.unwrap())
    }

    async fn delete(&mut self, volume: Volume) {
        self.client
            .delete_volume(DeleteVolumeRequest { volume_id: volume.volume_id, ..Default::default() })
            .await
            .unwrap();
    }
}

pub async fn the_adapters_make_volumes(bed: &Bed) {
    let (mut files, mut disks) = (Adapter::of(bed, "file").await, Adapter::of(bed, "disk").await);
    let share = files.create("pvc-share").await.unwrap();
    let account = share.volume_id.split('#').nth(1).unwrap();
    bed.cluster.kubectl(&format!("get secret azure-storage-account-{account}-secret")).await;
    files.delete(share).await;

    let disk = disks.create("pvc-disk").await.unwrap();
    let holder =
        || bed.simulator.get(&disk.volume_id).unwrap()["managedBy"].as_str().unwrap_or_default().to_owned();
    let (volume_id, node_id) = (disk.volume_id.clone(), String::from("node-1"));
    let attach = ControllerPublishVolumeRequest {
        volume_id: volume_id.clone(),
        node_id: node_id.clone(),
        volume_capability: Some(capability()),
        ..Default::default()
    };
    assert_eq!(
        disks.client.controller_publish_volume(attach).await.unwrap().get_ref().publish_context["LUN"],
        "0"
    );
    assert!(holder().ends_with("/node-1"));
    let detach = ControllerUnpublishVolumeRequest { volume_id: volume_id.clone(), node_id };
    disks.client.controller_unpublish_volume(detach).await.unwrap();
    assert_eq!(holder(), "");
    disks.delete(disk).await;
    assert_eq!(bed.simulator.get(&volume_id), None);
    bed.check_logs().await;
}
