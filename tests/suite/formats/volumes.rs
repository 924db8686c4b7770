//! The calls that Kubernetes' CSI sidecars make, and the objects that they keep.

use std::collections::BTreeMap;

use cloudgate_proto::csi::v1::{
    controller_client::ControllerClient,
    volume_capability::{AccessMode, AccessType, access_mode::Mode},
    *,
};
use cloudgate_tests::{azure::text, cluster::Cluster, storage::Driver};
use serde_json::{Value, json};
use tonic::transport::Channel;

use super::{
    clouds::Cloud,
    objects::{named, of_kind},
};
use crate::azure::storage::adapter::apply;

/// Every volume is made for, and attached to, this Node.
const NODE: &str = "node-0";

pub struct Adapters {
    /// By the name of the CSI driver.
    drivers: BTreeMap<String, Driver>,
    node_id: String,
    zone: String,
}

fn mounted() -> VolumeCapability {
    VolumeCapability {
        access_type: Some(AccessType::Mount(Default::default())),
        access_mode: Some(AccessMode { mode: Mode::SingleNodeWriter.into() }),
    }
}

fn texts(value: &Value) -> BTreeMap<String, String> {
    serde_json::from_value(value.clone()).unwrap_or_default()
}

/// `None` for a driver that neither attaches nor has zones.
fn zone_key(plugin: &str) -> Option<String> {
    match plugin {
        "file.csi.azure.com" => None,
        "pd.csi.storage.gke.io" => Some("topology.gke.io/zone".into()),
        _ => Some(format!("topology.{plugin}/zone")),
    }
}

impl Adapters {
    pub async fn start(cloud: &Cloud, cluster: &Cluster, objects: &[Value]) -> Self {
        let mut drivers = BTreeMap::new();
        for plugin in of_kind(objects, "StorageClass").map(|class| text(&class["provisioner"])) {
            if !drivers.contains_key(plugin) {
                let name = plugin.split('.').next().unwrap();
                let driver = Driver::before(cloud.cloudgate("serve storage"), name, cluster, &[]).await;
                drivers.insert(plugin.to_owned(), driver);
            }
        }
        let node = named(objects, "Node", &NODE.into());
        let zone = text(&node["metadata"]["labels"]["topology.kubernetes.io/zone"]).into();
        Self { drivers, node_id: cloud.node_id(node), zone }
    }

    async fn client(&self, plugin: &Value) -> ControllerClient<Channel> {
        ControllerClient::connect(self.drivers[text(plugin)].endpoint()).await.unwrap()
    }

    /// A class's one claim is named after it.
    async fn create(&self, class: &Value, name: &str) -> Volume {
        let mut parameters = texts(&class["parameters"]);
        for (key, value) in
            [("pv/name", name), ("pvc/name", text(&class["metadata"]["name"])), ("pvc/namespace", "default")]
        {
            parameters.insert(format!("csi.storage.k8s.io/{key}"), value.into());
        }
        let place = |key: &String, zone: &str| Topology { segments: [(key.clone(), zone.into())].into() };
        let allowed = &class["allowedTopologies"][0]["matchLabelExpressions"][0]["values"];
        let zones: Vec<String> = serde_json::from_value(allowed.clone()).unwrap_or(vec![self.zone.clone()]);
        let accessibility_requirements =
            zone_key(text(&class["provisioner"])).map(|key| TopologyRequirement {
                requisite: zones.iter().map(|zone| place(&key, zone)).collect(),
                preferred: vec![place(&key, &self.zone)],
            });
        let request = CreateVolumeRequest {
            name: name.into(),
            capacity_range: Some(CapacityRange { required_bytes: 200 << 30, limit_bytes: 0 }),
            volume_capabilities: vec![mounted()],
            parameters,
            accessibility_requirements,
            ..Default::default()
        };
        let reply = self.client(&class["provisioner"]).await.create_volume(request).await;
        reply.unwrap().into_inner().volume.unwrap()
    }

    async fn publish(&self, source: &Value) -> BTreeMap<String, String> {
        let request = ControllerPublishVolumeRequest {
            volume_id: text(&source["volumeHandle"]).into(),
            node_id: self.node_id.clone(),
            volume_capability: Some(mounted()),
            volume_context: texts(&source["volumeAttributes"]),
            ..Default::default()
        };
        let reply = self.client(&source["driver"]).await.controller_publish_volume(request).await;
        reply.unwrap().into_inner().publish_context
    }

    /// Makes a volume of this class, and attaches it if its driver does.
    pub async fn provision(&self, cluster: &Cluster, class: &Value) {
        let plugin = &class["provisioner"];
        let name = format!("pvc-{}", text(&class["metadata"]["uid"]));
        let volume = self.create(class, &name).await;
        let source = json!({"driver": plugin, "volumeHandle": volume.volume_id, "volumeAttributes": volume.volume_context});
        let spec = json!({"capacity": {"storage": volume.capacity_bytes.to_string()}, "accessModes": ["ReadWriteOnce"],
            "persistentVolumeReclaimPolicy": "Delete", "storageClassName": class["metadata"]["name"], "csi": source});
        let metadata = json!({"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": plugin}});
        apply(
            cluster,
            json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}),
        )
        .await;
        if zone_key(text(plugin)).is_none() {
            return;
        }
        let spec = json!({"attacher": plugin, "nodeName": NODE, "source": {"persistentVolumeName": name}});
        let attachment = json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": name}, "spec": spec});
        apply(cluster, attachment).await;
        let status = json!({"status": {"attached": true, "attachmentMetadata": self.publish(&source).await}});
        cluster
            .kubectl(&format!("patch volumeattachment {name} --subresource=status --type=merge -p {status}"))
            .await;
    }

    /// As sidecars do that were restarted before they could note the answers. The answers must be the same.
    pub async fn repeat_the_calls(&self, objects: &[Value]) {
        for volume in of_kind(objects, "PersistentVolume") {
            let class = named(objects, "StorageClass", &volume["spec"]["storageClassName"]);
            let again = self.create(class, text(&volume["metadata"]["name"])).await;
            assert_eq!(again.volume_id, volume["spec"]["csi"]["volumeHandle"]);
            assert_eq!(again.volume_context, texts(&volume["spec"]["csi"]["volumeAttributes"]));
        }
        for attachment in of_kind(objects, "VolumeAttachment") {
            let volume =
                named(objects, "PersistentVolume", &attachment["spec"]["source"]["persistentVolumeName"]);
            let again = self.publish(&volume["spec"]["csi"]).await;
            assert_eq!(again, texts(&attachment["status"]["attachmentMetadata"]));
        }
    }

    pub async fn delete_all(&self, cluster: &Cluster, objects: &[Value]) {
        for volume in of_kind(objects, "PersistentVolume") {
            let name = text(&volume["metadata"]["name"]);
            let source = &volume["spec"]["csi"];
            let volume_id = text(&source["volumeHandle"]).to_owned();
            let mut client = self.client(&source["driver"]).await;
            if zone_key(text(&source["driver"])).is_some() {
                let node_id = self.node_id.clone();
                let request = ControllerUnpublishVolumeRequest { volume_id: volume_id.clone(), node_id };
                client.controller_unpublish_volume(request).await.unwrap();
                cluster.kubectl(&format!("delete volumeattachment {name}")).await;
            }
            let released = json!({"status": {"phase": "Released"}});
            cluster
                .kubectl(&format!("patch pv {name} --subresource=status --type=merge -p {released}"))
                .await;
            client.delete_volume(DeleteVolumeRequest { volume_id, ..Default::default() }).await.unwrap();
        }
    }
}
