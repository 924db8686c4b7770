//! What the CSI adapter adds to the storage service, against a real API server.

use cloudgate_proto::csi::v1::{
    controller_client::ControllerClient,
    volume_capability::{AccessMode, AccessType, access_mode::Mode},
    *,
};
use cloudgate_simulators::azure::{Effect, Fault, account_key};
use cloudgate_tests::{
    azure::Azure,
    cluster::Cluster,
    eventually,
    otlp::Collector,
    process::{cloudgate, run},
    storage::{Driver, add_node},
};
use serde_json::{Value, json};
use tonic::Code;

use super::{Pairs, map};
use crate::controller::QUICK;

pub async fn apply(cluster: &Cluster, object: Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, object.to_string()).unwrap();
    cluster.kubectl(&format!("create --validate=false -f {}", file.path().display())).await;
}

pub fn mounted() -> VolumeCapability {
    let access_type = Some(AccessType::Mount(Default::default()));
    VolumeCapability {
        access_type,
        access_mode: Some(AccessMode { mode: Mode::SingleNodeMultiWriter.into() }),
    }
}

fn wish(name: &str, parameters: Pairs<'_>) -> CreateVolumeRequest {
    CreateVolumeRequest {
        name: name.into(),
        volume_capabilities: vec![mounted()],
        parameters: map(parameters),
        ..Default::default()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_is_taken_only_from_a_node_of_this_cluster_that_has_no_attachment_for_it() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    let machines = [add_node(&azure, &cluster, 0).await, add_node(&azure, &cluster, 1).await];
    let attachment = async |name: &str, node: &str| {
        let spec = json!({"attacher": "disk.csi.azure.com", "nodeName": node, "source": {"persistentVolumeName": name}});
        apply(&cluster, json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": name}, "spec": spec})).await;
    };
    attachment("stale", "node-1").await;
    cluster.kubectl(r#"patch volumeattachment stale --subresource=status --type=merge -p {"status":{"attached":true,"attachmentMetadata":{"LUN":"0"}}}"#).await;
    let driver = Driver::start("disk", &azure, &cluster, &[]).await;
    let mut client = ControllerClient::connect(driver.endpoint()).await.unwrap();
    let handle =
        client.create_volume(wish("pvc-1", &[])).await.unwrap().into_inner().volume.unwrap().volume_id;
    let publish = async |node: &str| {
        let request = ControllerPublishVolumeRequest {
            volume_id: handle.clone(),
            node_id: node.into(),
            volume_capability: Some(mounted()),
            ..Default::default()
        };
        let reply = client.clone().controller_publish_volume(request).await;
        (
            reply
                .map(|reply| reply.into_inner().publish_context["LUN"].clone())
                .map_err(|status| status.code()),
            azure.simulator.get(&handle).unwrap()["managedBy"].clone(),
        )
    };
    assert_eq!(publish("node-0").await, (Ok("0".into()), json!(machines[0])));

    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "csi": {"driver": "disk.csi.azure.com", "volumeHandle": handle.to_lowercase()}});
    apply(
        &cluster,
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pvc-1"}, "spec": spec}),
    )
    .await;
    let expand = async |required_bytes| {
        let capacity_range = Some(CapacityRange { required_bytes, limit_bytes: 0 });
        let request = ControllerExpandVolumeRequest { volume_id: handle.clone(), capacity_range };
        let reply = client.clone().controller_expand_volume(request).await;
        reply.map(|reply| reply.into_inner().capacity_bytes >> 30).map_err(|status| status.code())
    };
    assert_eq!(
        (expand(30 << 30).await, expand(20 << 30).await),
        (Ok(30), Ok(30)),
        "Kubernetes knows only of 1 GiB"
    );
    cluster.kubectl(r#"patch pv pvc-1 -p {"spec":{"capacity":{"storage":"30Gi"}}}"#).await;
    assert_eq!(expand(20 << 30).await, Err(Code::OutOfRange));
    attachment("pvc-1", "node-0").await;
    assert_eq!(publish("node-1").await, (Err(Code::FailedPrecondition), json!(machines[0])));
    cluster.kubectl("delete volumeattachment pvc-1").await;
    assert_eq!(publish("node-1").await, (Ok("1".into()), json!(machines[1])));
    cluster.kubectl("delete volumeattachment/stale node/node-1").await;
    assert_eq!(publish("node-0").await, (Err(Code::FailedPrecondition), json!(machines[1])));
    client
        .controller_unpublish_volume(ControllerUnpublishVolumeRequest {
            volume_id: handle.clone(),
            node_id: "node-1".into(),
        })
        .await
        .unwrap();
    assert_eq!(azure.simulator.get(&handle).unwrap()["managedBy"], Value::Null);

    let clone = CreateVolumeRequest { volume_content_source: Some(Unread {}), ..wish("pvc-2", &[]) };
    assert!(client.create_volume(clone).await.unwrap_err().message().starts_with("volume_content_source: "));
    let gateway = driver.processes[1]
        .log()
        .split("listening address=")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .to_owned();
    for (flags, complaint) in [
        (format!("--driver tape --endpoint {}2", driver.endpoint()), "--driver: Azure has disk and file"),
        (format!("--driver disk --endpoint {}", driver.endpoint()), "cannot listen on"),
        ("--driver disk --endpoint tcp://127.0.0.1:1".into(), "must be unix://PATH"),
    ] {
        let (code, output) =
            run(cloudgate(&format!("csi {flags} --gateway {gateway} --kubeconfig")).arg(&cluster.kubeconfig))
                .await;
        assert!(code == Some(2) && output.contains(complaint), "{output}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_reaches_its_secret_and_no_log_trace_or_error() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let (azure, traces) = (Azure::start(QUICK).await, Collector::start(([127, 0, 0, 1], 0).into()));
    let environment = [("RUST_LOG", "trace"), ("OTEL_EXPORTER_OTLP_ENDPOINT", &traces.url)];
    let mut driver = Driver::start("file", &azure, &cluster, &environment).await;
    let mut client = ControllerClient::connect(driver.endpoint()).await.unwrap();
    let mut create = async |namespace| {
        let parameters = [
            ("storageAccount", "named"),
            ("createAccount", "true"),
            ("secretName", "key"),
            ("secretNamespace", namespace),
        ];
        client.create_volume(wish("pvc-1", &parameters)).await
    };

    azure
        .simulator
        .inject(Fault::on("POST", "listKeys", Effect::refuse(403, "AuthorizationFailed")).times(1));
    let mut seen = String::new();
    // The share exists by now, so neither failure may look final to the provisioner.
    for (namespace, cause) in [("default", "AuthorizationFailed"), ("missing", "Secret missing/key")] {
        let status = create(namespace).await.unwrap_err();
        assert!(status.code() == Code::Unavailable && status.message().contains(cause), "{status}");
        seen += &format!("{status:?}");
    }
    cluster
        .kubectl("create secret generic key -n kube-system --from-literal=azurestorageaccountkey=theirs")
        .await;
    for (namespace, key) in [("default", account_key("named", 1)), ("kube-system", "theirs".into())] {
        seen += &format!("{:?}", create(namespace).await.unwrap());
        let secret =
            kube::Api::<k8s_openapi::api::core::v1::Secret>::namespaced(cluster.client.clone(), namespace)
                .get("key")
                .await;
        assert_eq!(secret.unwrap().data.unwrap()["azurestorageaccountkey"].0, key.as_bytes());
    }

    drop(client);
    for process in &mut driver.processes {
        process.stop("TERM").await;
        seen += &process.log();
    }
    eventually("the call for the keys is traced", async || {
        format!("{:?}", traces.spans()).contains("listKeys").then_some(())
    })
    .await;
    assert!(seen.contains("listKeys"));
    seen += &format!("{:?}", traces.spans());
    assert!([1, 2].iter().all(|number| !seen.contains(&account_key("named", *number)[..40])));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_that_only_a_provisioners_secret_leads_to_is_not_reported_as_deleted() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    let driver = Driver::start("file", &azure, &cluster, &[]).await;
    let mut client = ControllerClient::connect(driver.endpoint()).await.unwrap();
    let created = client.create_volume(wish("pvc-1", &[("storeAccountKey", "false")])).await.unwrap();
    let deleting = |volume_id| DeleteVolumeRequest { volume_id, secrets: vec![Unread {}] };
    let refusal = client.delete_volume(deleting("cluster-rg#elsewhere#pvc-1".into())).await.unwrap_err();
    assert!(refusal.message().starts_with("secrets: "), "{refusal}");
    client.delete_volume(deleting(created.into_inner().volume.unwrap().volume_id)).await.unwrap();
    assert!(azure.state().of_kind("shares").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn no_volume_is_made_or_deleted_while_the_controllers_hold_the_clusters_writes() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    let driver = Driver::start("disk", &azure, &cluster, &[]).await;
    let mut client = ControllerClient::connect(driver.endpoint()).await.unwrap();
    let volume = client.create_volume(wish("pvc-1", &[])).await.unwrap().into_inner().volume.unwrap();
    let deletion = DeleteVolumeRequest { volume_id: volume.volume_id, ..Default::default() };
    let set_condition = async |status: &str| {
        let condition = json!({"type": "ClusterMismatch", "status": status, "message": "wrong-name"});
        let patch = json!({"status": {"conditions": [condition]}});
        cluster.kubectl(&format!("patch namespace kube-system --subresource=status -p {patch}")).await;
    };

    set_condition("True").await;
    let creating = client.create_volume(wish("pvc-2", &[])).await.unwrap_err();
    let deleting = client.delete_volume(deletion.clone()).await.unwrap_err();
    for refusal in [creating, deleting] {
        assert_eq!((refusal.code(), refusal.message()), (Code::Unavailable, "wrong-name"));
    }
    assert_eq!(azure.state().of_kind("disks").len(), 1);

    set_condition("False").await;
    client.delete_volume(deletion).await.unwrap();
    assert_eq!(azure.state().of_kind("disks").len(), 0);
}
