//! The CSI adapter compares volumes by what they are, however a PersistentVolume spells them.

use cloudgate_proto::csi::v1::{self as csi, controller_client::ControllerClient};
use cloudgate_tests::{cluster::Cluster, nodes, storage::Driver};
use kube::ResourceExt;
use tonic::{Code, transport::Channel};

use super::{
    adapter::{apply, mounted},
    setups::{DISKS, Setup},
    *,
};

struct Adapter {
    setup: Setup,
    cluster: Cluster,
    client: ControllerClient<Channel>,
    _driver: Driver,
}

impl Adapter {
    async fn start(name: &'static str) -> Option<Self> {
        let cluster = Cluster::start(0).await?;
        let setup = Setup::start(name).await;
        for node in &setup.nodes {
            nodes::add(
                &cluster,
                json!({"metadata": {"name": node.name}, "spec": {"providerID": node.provider_id}}),
            )
            .await;
        }
        let driver = Driver::before(setup.cloud.cloudgate("serve storage"), name, &cluster, &[]).await;
        let client = ControllerClient::connect(driver.endpoint()).await.unwrap();
        Some(Self { setup, cluster, client, _driver: driver })
    }

    fn plugin(&self) -> String {
        match self.setup.driver {
            "cinder" => "cinder.csi.openstack.org".into(),
            "pd" => "pd.csi.storage.gke.io".into(),
            other => format!("{other}.csi.azure.com"),
        }
    }

    /// Makes a volume, and returns its handle.
    async fn create(&self) -> String {
        let request = csi::CreateVolumeRequest {
            name: "pvc-1".into(),
            capacity_range: Some(csi::CapacityRange { required_bytes: 10 * GIB, limit_bytes: 0 }),
            volume_capabilities: vec![mounted()],
            ..Default::default()
        };
        self.client.clone().create_volume(request).await.unwrap().into_inner().volume.unwrap().volume_id
    }

    /// Makes a volume that is attached to the first node.
    async fn attached(&self) -> String {
        let handle = self.create().await;
        self.setup.attach(&handle, &self.setup.nodes[0]).await;
        handle
    }

    fn as_csi(&self, handle: &str) -> Value {
        json!({"csi": {"driver": self.plugin(), "volumeHandle": handle}})
    }

    fn as_in_tree(&self, handle: &str) -> Value {
        match self.setup.driver {
            "cinder" => json!({"cinder": {"volumeID": handle.to_uppercase()}}),
            "pd" => json!({"gcePersistentDisk": {"pdName": "pvc-1"}}),
            "disk" => {
                let uri = handle.replace("cluster-rg", "CLUSTER-RG");
                json!({"azureDisk": {"diskName": "pvc-1", "kind": "Managed", "diskURI": uri}})
            }
            _ => json!({"azureFile": {"shareName": "pvc-1", "secretName": "files"}}),
        }
    }

    async fn add_volume(&self, name: &str, mut spec: Value) {
        spec["capacity"] = json!({"storage": "10Gi"});
        spec["accessModes"] = json!(["ReadWriteOnce"]);
        spec["persistentVolumeReclaimPolicy"] = "Delete".into();
        let metadata =
            json!({"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": self.plugin()}});
        apply(
            &self.cluster,
            json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}),
        )
        .await;
    }

    /// On the first node, with the attacher's finalizer.
    async fn add_attachment(&self, name: &str, source: Value) {
        let metadata = json!({"name": name, "finalizers": ["external-attacher/test"]});
        let spec = json!({"attacher": self.plugin(), "nodeName": self.setup.nodes[0].name, "source": source});
        let object = json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": metadata, "spec": spec});
        apply(&self.cluster, object).await;
    }

    async fn add_attached_volume(&self, name: &str, spec: Value) {
        self.add_volume(name, spec).await;
        self.add_attachment(name, json!({"persistentVolumeName": name})).await;
    }

    fn node_id(&self, index: usize) -> String {
        let Node { name, provider_id } = &self.setup.nodes[index];
        self.setup.cloud.node_id(&json!({"metadata": {"name": name}, "spec": {"providerID": provider_id}}))
    }

    async fn assert_is_not_pulled(&self, handle: &str) {
        let request = csi::ControllerPublishVolumeRequest {
            volume_id: handle.into(),
            node_id: self.node_id(1),
            volume_capability: Some(mounted()),
            ..Default::default()
        };
        let answer =
            self.client.clone().controller_publish_volume(request).await.map(drop).map_err(|it| it.code());
        assert_eq!(
            (answer, self.setup.holders(handle).await),
            (Err(Code::FailedPrecondition), vec!["node-0"]),
            "{handle}"
        );
    }

    /// As the provisioner does once the claim has gone.
    async fn release(&self, name: &str, handle: &str) {
        let released = json!({"status": {"phase": "Released"}});
        self.cluster
            .kubectl(&format!("patch pv {name} --subresource=status --type=merge -p {released}"))
            .await;
        let request = csi::DeleteVolumeRequest { volume_id: handle.into(), ..Default::default() };
        self.client.clone().delete_volume(request).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_that_an_in_tree_volume_keeps_on_a_node_is_not_pulled_by_a_publish_that_spells_it_otherwise() {
    for driver in ["pd", "cinder", "disk"] {
        let Some(adapter) = Adapter::start(driver).await else { return };
        let handle = adapter.attached().await;
        adapter.add_attached_volume("older", adapter.as_in_tree(&handle)).await;
        adapter.assert_is_not_pulled(&handle.replace("demo-project", "UNSPECIFIED")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_that_an_inline_volume_keeps_on_a_node_is_not_pulled() {
    let Some(adapter) = Adapter::start("disk").await else { return };
    let handle = adapter.attached().await;
    let mut spec = adapter.as_csi(&format!("https://management.azure.com{}", handle.to_uppercase()));
    spec["accessModes"] = json!(["ReadWriteOnce"]);
    adapter.add_attachment("inline", json!({"inlineVolumeSpec": spec})).await;
    adapter.assert_is_not_pulled(&handle).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_without_a_volume_attachment_is_not_pulled_from_a_running_node() {
    for driver in DISKS {
        let Some(adapter) = Adapter::start(driver).await else { return };
        let handle = adapter.attached().await;
        nodes::set_ready(&adapter.cluster, "node-0", "True").await;
        adapter.assert_is_not_pulled(&handle).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_is_not_pulled_from_a_silent_node_whose_kubelet_had_it_mounted() {
    let Some(adapter) = Adapter::start("disk").await else { return };
    let handle = adapter.attached().await;
    let status = json!({"status": {"volumesInUse": [format!("kubernetes.io/azure-disk/{handle}")]}});
    adapter
        .cluster
        .kubectl(&format!("patch node node-0 --subresource=status --type=merge -p {status}"))
        .await;
    adapter.assert_is_not_pulled(&handle).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_of_two_volumes_on_one_node_is_detached_only_with_the_last() {
    for driver in DISKS {
        let Some(adapter) = Adapter::start(driver).await else { return };
        let handle = adapter.attached().await;
        adapter.add_attached_volume("older", adapter.as_in_tree(&handle)).await;
        adapter.add_attached_volume("newer", adapter.as_csi(&handle)).await;
        for (name, holders) in [("newer", vec!["node-0"]), ("older", vec![])] {
            adapter.cluster.kubectl(&format!("delete volumeattachment {name} --wait=false")).await;
            let request = csi::ControllerUnpublishVolumeRequest {
                volume_id: handle.clone(),
                node_id: adapter.node_id(0),
            };
            adapter.client.clone().controller_unpublish_volume(request).await.unwrap();
            assert_eq!(adapter.setup.holders(&handle).await, holders, "{driver} {name}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_or_share_of_two_volumes_is_deleted_only_with_the_last() {
    for driver in ["file", "disk", "cinder", "pd"] {
        let Some(adapter) = Adapter::start(driver).await else { return };
        let handle = adapter.create().await;
        adapter.add_volume("older", adapter.as_in_tree(&handle)).await;
        adapter.add_volume("newer", adapter.as_csi(&handle)).await;
        for (name, exists) in [("newer", true), ("older", false)] {
            adapter.release(name, &handle).await;
            assert_eq!(adapter.setup.get(&handle).await.is_some(), exists, "{driver} {name}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_stays_for_a_volume_that_names_it_only_in_its_attributes() {
    let Some(adapter) = Adapter::start("file").await else { return };
    let handle = adapter.create().await;
    let mut by_hand = adapter.as_csi("anything");
    by_hand["csi"]["volumeAttributes"] =
        json!({"storageAccount": shares::account_in(&handle), "shareName": "pvc-1"});
    adapter.add_volume("by-hand", by_hand).await;
    adapter.add_volume("pvc-1", adapter.as_csi(&handle)).await;
    adapter.release("pvc-1", &handle).await;
    assert!(adapter.setup.get(&handle).await.is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_adapter_marks_a_share_and_its_account_with_the_uid_of_kube_system() {
    let Some(adapter) = Adapter::start("file").await else { return };
    adapter.create().await;
    let namespaces = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(adapter.cluster.client.clone());
    let uid = namespaces.get("kube-system").await.unwrap().uid().unwrap();
    let state = State(adapter.setup.azure().resources());
    assert_eq!(state.of_kind("storageAccounts")[0]["tags"]["cloudgate_cluster"], uid);
    assert_eq!(state.of_kind("shares")[0]["properties"]["metadata"]["cloudgate_cluster"], uid);
}
