//! `cloudgate bootstrap` on a real kube-apiserver.

use std::process::Command;

use cloudgate_simulators::azure::{GROUP, LOCATION, network_id};
use cloudgate_tests::{
    azure::Azure,
    cluster::{Cluster, new_node},
    deployment::Deployment,
    eventually,
    process::{cloudgate, run},
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::Patch};
use serde_json::json;
use tempfile::TempDir;

use crate::controller::QUICK;

const LEASE: &str = "cloud-controller-manager";

fn bootstrap(azure: &Azure, flags: &str) -> Command {
    let mut command =
        cloudgate(&format!("bootstrap --cloud-provider azure --cluster-cidr 10.244.0.0/16 {flags}"));
    command.arg("--cloud-config").arg(&azure.files.cloud_config).env("SSL_CERT_FILE", &azure.files.ca);
    command
}

async fn join(cluster: &Cluster, index: usize) {
    let mut node = new_node(&format!("node-{index}"));
    node["spec"]["podCIDRs"] = json!([format!("10.244.{index}.0/24")]);
    cluster.nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
}

async fn until_routed(azure: &Azure, index: usize) {
    let route = format!("10.244.{index}.0/24 10.224.16.{index}");
    eventually(&format!("there is the route {route}"), async || {
        azure.state().routes().contains(&route).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_waits_for_stock_then_initialises_and_routes_and_deletes_nothing() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Deployment::start(QUICK).await.azure;
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), "kube-system");
    let stock = json!({"metadata": {"name": LEASE}, "spec": {"leaseDurationSeconds": 3600,
        "holderIdentity": "master-0_6f1c2a9e-3b7d-4c58-9e21-0a5d8f4b7c13"}});
    leases.create(&Default::default(), &serde_json::from_value(stock).unwrap()).await.unwrap();
    // Two former nodes' routes, one of them for the range that node-1 has now.
    let stale = [1, 9].map(|index| {
        json!({"name": format!("old-{index}____10244{index}024"), "properties": {"nextHopType": "VirtualAppliance",
            "addressPrefix": format!("10.244.{index}.0/24"), "nextHopIpAddress": "10.224.9.9"}})
    });
    let table = json!({"location": LOCATION, "properties": {"routes": stale}});
    azure.simulator.put(&network_id(GROUP, "routeTables/cluster-routes"), table).unwrap();
    join(&cluster, 0).await;
    join(&cluster, 1).await;
    let gone = json!({"metadata": {"name": "gone"}, "status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    cluster.nodes.create(&Default::default(), &serde_json::from_value(gone).unwrap()).await.unwrap();

    let eager =
        "--gateway-service default/missing --node-monitor-period 50ms --node-deletion-confirm-after 50ms";
    let mut read_only =
        cluster.attach(bootstrap(&azure, &format!("{eager} --read-only --leader-elect=false")));
    let mut pod = cluster.attach(bootstrap(&azure, eager));
    read_only.says("idle, since --read-only").await;
    pod.says("not adding routes, since master-0_").await;
    // Longer than it hesitates before it starts work.
    tokio::time::sleep(std::time::Duration::from_secs(7)).await;
    assert!(azure.simulator.take_records().is_empty());

    leases
        .patch(LEASE, &Default::default(), &Patch::Merge(json!({"spec": {"leaseDurationSeconds": 1}})))
        .await
        .unwrap();
    until_routed(&azure, 0).await;
    cluster.event("node-0", "Synced").await;
    let conflict = cluster.event("node-1", "FailedToCreateRoute").await.message.unwrap();
    assert!(conflict.contains("old-1"), "{conflict}");
    join(&cluster, 2).await;
    until_routed(&azure, 2).await;
    assert_eq!(
        Vec::from_iter(azure.state().routes()),
        [
            "10.244.0.0/24 10.224.16.0",
            "10.244.1.0/24 10.224.9.9",
            "10.244.2.0/24 10.224.16.2",
            "10.244.9.0/24 10.224.9.9"
        ]
    );
    cluster.nodes.get("gone").await.unwrap();
    assert!(leases.get(LEASE).await.unwrap().spec.unwrap().holder_identity.unwrap().starts_with("master-0"));
    assert!(pod.stop("TERM").await.success() && read_only.stop("TERM").await.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn beside_a_leading_controller_it_does_only_the_work_of_a_service_that_is_down() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let deployment = Deployment::start(QUICK).await;
    let (azure, mut services) =
        (&deployment.azure, [deployment.service("routes").await, deployment.service("instances").await]);
    let mut gateway = deployment.gateway(&services, "").await;
    let mut controller =
        cloudgate(&format!("controller --gateway {} --cluster-cidr 10.244.0.0/16", gateway.address));
    let _certificate = deployment.equip("controller", &mut controller);
    let mut controller = cluster.attach(controller);
    controller.says("the route controller has read all Nodes").await;

    // Its certificate comes late, as one from cert-manager does.
    let (certificate, folder) = (deployment.authority.issue("bootstrap").mount(), TempDir::new().unwrap());
    let mut pod = bootstrap(azure, &format!("--gateway {} --metrics-listen 127.0.0.1:0", gateway.address));
    pod.arg("--tls-dir").arg(folder.path().join("tls"));
    let mut pod = cluster.attach(pod);
    pod.says("adding routes, since --tls-dir").await;
    std::os::unix::fs::symlink(certificate.path(), folder.path().join("tls")).unwrap();
    pod.says("not adding routes, since the gateway answers").await;

    let routes = &mut services[0].process;
    routes.signal("STOP");
    join(&cluster, 0).await;
    until_routed(azure, 0).await;
    let active = |work| format!("cloudgate_bootstrap_active{{work=\"{work}\"");
    assert_eq!((pod.metric(&active("routes")).await, pod.metric(&active("nodes")).await), (1.0, 0.0));
    routes.signal("CONT");
    eventually("it is idle", async || (pod.metric(&active("routes")).await == 0.0).then_some(())).await;

    gateway.process.stop("KILL").await;
    join(&cluster, 1).await;
    until_routed(azure, 1).await;
}

#[tokio::test]
async fn a_service_name_that_could_change_the_label_selector_is_refused() {
    for name in ["gateway", "a/b,c=d", "a/", "a/b/c"] {
        let (code, said) = run(&mut cloudgate(&format!("bootstrap --gateway-service {name}"))).await;
        assert!(code == Some(2) && said.contains("must look like kube-system/"), "{said}");
    }
}
