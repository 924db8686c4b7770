//! The node controllers on a real kube-apiserver.

use std::time::Duration;

use cloudgate_simulators::azure::{Effect, Fault, GROUP, compute_id, instance_name};
use cloudgate_tests::{
    azure::{Azure, text},
    cluster::{Cluster, UNINITIALISED, manifest, new_node},
    eventually,
    nodes::{HASTY, SHUT_DOWN, add, has_taint, is_routed, names, once, set_ready},
    process::Process,
};
use kube::api::Patch;
use serde_json::{Value, json};

use crate::{azure::instances::provider_id, controller::QUICK};

async fn add_initialised(cluster: &Cluster, name: &str, path: &str, ready: &str) {
    let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
    add(
        cluster,
        json!({"metadata": {"name": name}, "spec": {"providerID": provider_id(path)}, "status": status}),
    )
    .await;
}

/// Waits until the simulator has had this many more requests about `path`.
async fn looks(azure: &Azure, path: &str, count: usize) {
    let mut seen = 0;
    azure.simulator.take_records();
    eventually(&format!("{path} is looked at"), async || {
        seen += azure.simulator.take_records().iter().filter(|record| record.path.contains(path)).count();
        (seen >= count).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_initialised_routed_balanced_tainted_and_removed_with_its_machine() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.associate_route_table().unwrap();
    azure.simulator.add_fleet(2, 1, 1);
    azure.configure("loadBalancerBackendPoolConfigurationType", Value::Null);
    let _cloudgate = cluster.attach(
        azure.cloudgate(&format!("{HASTY} --cluster-cidr 10.244.0.0/16 --node-status-update-frequency 1s")),
    );
    let in_set = instance_name("pool0-", 0);
    for (index, name) in ["node-0", "node-1", &in_set].into_iter().enumerate() {
        let mut node = new_node(name);
        node["spec"]["podCIDRs"] = json!([format!("10.244.{index}.0/24")]);
        add(&cluster, node).await;
    }
    let mut stray = new_node("node-9");
    stray["metadata"]["labels"] = json!({"kubernetes.azure.com/managed": "false"});
    add(&cluster, stray).await;
    assert_eq!(
        once(&cluster, "node-9", "is let in", |node| !has_taint(node, UNINITIALISED))
            .await
            .spec
            .unwrap()
            .provider_id,
        None
    );

    let node =
        serde_json::to_value(once(&cluster, "node-0", "is initialised and routed", is_routed).await).unwrap();
    assert_eq!(node["spec"]["providerID"], provider_id("virtualMachines/node-0"));
    assert_eq!(
        node["status"]["addresses"],
        json!([{"type": "InternalIP", "address": "10.224.16.0"}, {"type": "Hostname", "address": "node-0"}])
    );
    let label = |key: &str| text(&node["metadata"]["labels"][key]);
    let labels = [
        "topology.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/region",
        "node.kubernetes.io/instance-type",
    ]
    .map(label);
    assert_eq!(labels, ["eastus-1", "eastus", "Standard_D4s_v5"]);
    let hops_are = async |expected: &[&str]| {
        eventually(&format!("the routes go to {expected:?}"), async || {
            let mut hops: Vec<String> = azure
                .state()
                .entries("routes")
                .iter()
                .map(|route| text(&route["properties"]["nextHopIpAddress"]).into())
                .collect();
            hops.sort();
            (hops == expected).then_some(())
        })
        .await;
    };
    hops_are(&["10.224.100.0", "10.224.16.0", "10.224.16.1"]).await;
    cluster.create(manifest("web", 80, &[])).await;
    cluster.address("web").await;
    let pool_has = async |count| {
        eventually("the pool is right", async || {
            (azure.state().interfaces_in_pools().len() == count).then_some(())
        })
        .await
    };
    pool_has(3).await;
    let exclude =
        json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}}});
    cluster.nodes.patch("node-1", &Default::default(), &Patch::Merge(exclude)).await.unwrap();
    pool_has(2).await;

    let interface = cloudgate_simulators::azure::network_id(GROUP, "networkInterfaces/node-1-nic");
    azure.simulator.edit(&interface, |interface| {
        interface["properties"]["ipConfigurations"][0]["properties"]["privateIPAddress"] =
            "10.224.16.9".into()
    });
    hops_are(&["10.224.100.0", "10.224.16.0", "10.224.16.9"]).await;

    let machine = compute_id(GROUP, "virtualMachines/node-0");
    azure.simulator.set_power(&machine, "deallocated");
    set_ready(&cluster, "node-0", "Unknown").await;
    once(&cluster, "node-0", "is tainted", |node| has_taint(node, SHUT_DOWN)).await;
    set_ready(&cluster, "node-0", "True").await;
    once(&cluster, "node-0", "is untainted", |node| !has_taint(node, SHUT_DOWN)).await;

    azure.simulator.remove(&machine);
    set_ready(&cluster, "node-0", "Unknown").await;
    cluster.event("node-0", "DeletingNode").await;
    hops_are(&["10.224.100.0", "10.224.16.9"]).await;
    assert_eq!(names(&cluster).await, ["node-1", "node-9", &in_set]);
    cluster.delete("web").await;
    cluster.gone("web").await;
    assert_eq!(azure.state().leftovers(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn f13_no_node_is_deleted_on_an_error_or_on_one_look() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.add_fleet(1, 0, 0);
    let mut cloudgate = cluster.attach(azure.cloudgate(&format!("{HASTY} --metrics-listen 127.0.0.1:0")));
    add_initialised(&cluster, "node-0", "virtualMachines/node-0", "False").await;
    let throttle = Effect::Refuse { status: 429, code: "TooManyRequests".into(), retry_after: Some(1) };
    // Enough requests for two whole looks, with their retries.
    let faults = [
        (Effect::refuse(403, "AuthorizationFailed"), 5),
        (Effect::refuse(404, "SubscriptionNotFound"), 4),
        (Effect::refuse(404, "ResourceGroupNotFound"), 3),
        (Effect::refuse(500, "InternalServerError"), 9),
        (Effect::LoseReply, 9),
        (throttle, 3),
    ];
    for (effect, requests) in faults {
        azure.simulator.inject(Fault::on("GET", "virtualMachines", effect));
        looks(&azure, "virtualMachines/node-0", requests).await;
        azure.simulator.clear_faults();
        assert_eq!(names(&cluster).await, ["node-0"]);
    }
    assert!(cloudgate.metric("cloudgate_cloud_throttled_total").await >= 3.0);

    // The machine is missing at one look, and made again before the next.
    azure
        .simulator
        .inject(Fault::on("GET", "virtualMachines", Effect::refuse(404, "ResourceNotFound")).times(1));
    looks(&azure, "virtualMachines/node-0", 5).await;
    assert_eq!(names(&cluster).await, ["node-0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn f14_the_nodes_of_a_deleted_scale_set_go_but_a_mass_loss_is_held() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.add_fleet(0, 2, 47);
    let path = |set, index| format!("virtualMachineScaleSets/pool{set}-/virtualMachines/{index}");
    for (set, size, ready) in [(0, 47, "True"), (1, 3, "Unknown")] {
        for index in 0..size {
            add_initialised(
                &cluster,
                &instance_name(&format!("pool{set}-"), index),
                &path(set, index),
                ready,
            )
            .await;
        }
    }
    azure.simulator.remove(&compute_id(GROUP, "virtualMachineScaleSets/pool1-"));
    let mut cloudgate = cluster.attach(azure.cloudgate(&format!("{HASTY} --metrics-listen 127.0.0.1:0")));
    let left = eventually("three Nodes have gone", async || {
        Some(names(&cluster).await).filter(|names| names.len() <= 47)
    })
    .await;
    assert!(left.len() == 47 && left.iter().all(|name| name.starts_with("pool0-")));
    assert!(azure.simulator.take_records().iter().all(|record| !record.path.contains("pool0-")));

    // Once all are known to be not ready, Azure loses sight of them.
    for name in &left {
        set_ready(&cluster, name, "Unknown").await;
    }
    looks(&azure, "pool0-", 2).await;
    azure.simulator.inject(Fault::on("GET", "pool0-", Effect::refuse(404, "ParentResourceNotFound")));
    let held = async |cloudgate: &mut Process, count| {
        eventually("the hold changes", async || {
            (cloudgate.metric("cloudgate_node_deletions_held").await == count).then_some(())
        })
        .await
    };
    held(&mut cloudgate, 47.0).await;
    eventually("the hold is announced", async || cluster.events("reason=NodeDeletionHeld").await.pop()).await;
    looks(&azure, "pool0-", 3 * 48).await;
    azure.simulator.clear_faults();
    held(&mut cloudgate, 0.0).await;
    assert_eq!(names(&cluster).await, left);
    assert!(azure.simulator.take_records().iter().all(|record| !record.path.contains("pool1-")));
}

#[tokio::test(flavor = "multi_thread")]
async fn f22_the_taint_stays_through_an_outage_and_comes_off_by_itself() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.add_fleet(3, 0, 0);
    let metadata = azure.simulator.serve_metadata(([127, 0, 0, 1], 0).into()).await.unwrap();
    azure.configure("useManagedIdentityExtension", true);
    let start = |flags: &str| {
        let mut command = azure.cloudgate(&format!("standalone --leader-elect=false {flags}"));
        command.env("AZURE_IMDS_ENDPOINT", metadata.url());
        cluster.attach(command)
    };
    for (name, failing) in [("node-0", "Microsoft.Compute"), ("node-1", "/metadata/identity")] {
        azure.simulator.inject(Fault::on("GET", failing, Effect::refuse(503, "ServiceUnavailable")));
        let _cloudgate = start("");
        add(&cluster, new_node(name)).await;
        cluster.event(name, "NodeInitializationFailed").await;
        let waiting = cluster.nodes.get(name).await.unwrap();
        assert!(has_taint(&waiting, UNINITIALISED) && waiting.spec.unwrap().provider_id.is_none());
        azure.simulator.clear_faults();
        let node = once(&cluster, name, "is initialised", |node| !has_taint(node, UNINITIALISED)).await;
        assert_eq!(node.spec.unwrap().provider_id, Some(provider_id(&format!("virtualMachines/{name}"))));
    }

    // Beside a cloud-node-manager, initialising is left to it.
    let mut cloudgate = start("--controllers=*,-cloud-node");
    add(&cluster, new_node("node-2")).await;
    cloudgate.says("have read all Nodes").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(has_taint(&cluster.nodes.get("node-2").await.unwrap(), UNINITIALISED));
}
