//! The route controller on a real kube-apiserver.

use std::time::{Duration, Instant};

use cloudgate_simulators::azure::{Effect, Fault, Machine};
use cloudgate_tests::{
    azure::Azure,
    cluster::Cluster,
    eventually,
    process::{Process, cloudgate},
};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node as KubeNode;
use kube::api::Patch;

use super::*;
use crate::{azure::load_balancers::set, controller::QUICK};

const SLOW_WRITE: Duration = Duration::from_secs(5);

fn start(cluster: &Cluster, azure: &Azure) -> Process {
    azure.simulator.associate_route_table().unwrap();
    cluster.attach(azure.cloudgate("standalone --controllers route --cluster-cidr 10.244.0.0/16"))
}

async fn join(cluster: &Cluster, index: usize) {
    let Node { name, pod_cidrs, internal_ips, .. } = numbered(index);
    let node = json!({
        "metadata": {"name": name},
        "spec": {"podCIDRs": pod_cidrs},
        "status": {
            "addresses": [{"type": "InternalIP", "address": internal_ips[0]}],
            "conditions": [{"type": "Ready", "status": "True"}, {"type": "NetworkUnavailable", "status": "True"}],
        },
    });
    cluster.nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
}

/// The status and reason of `NetworkUnavailable`.
fn condition(node: &KubeNode) -> Option<String> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    assert!(conditions.iter().any(|condition| condition.type_ == "Ready"));
    let found = conditions.iter().find(|condition| condition.type_ == "NetworkUnavailable")?;
    Some(format!("{} {}", found.status, found.reason.as_deref().unwrap_or_default()))
}

async fn available(cluster: &Cluster) -> usize {
    available_names(cluster).await.len()
}

async fn available_names(cluster: &Cluster) -> Vec<String> {
    let nodes = cluster.nodes.list(&Default::default()).await.unwrap();
    let available = nodes.into_iter().filter(|node| condition(node).as_deref() == Some("False RouteCreated"));
    available.filter_map(|node| node.metadata.name).collect()
}

async fn until_available(cluster: &Cluster, count: usize) {
    eventually(&format!("{count} nodes are routed"), async || {
        (available(cluster).await == count).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn routes_follow_nodes_that_join_move_and_leave_and_a_full_table_warns() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let settings = Settings { write_time: QUICK, max_routes: 2, ..Settings::default() };
    let azure = Azure::serving(Simulator::with_cluster(settings).unwrap()).await;
    let _product = start(&cluster, &azure);
    let until_routes = async |expected: [&str; 2]| {
        eventually(&format!("the routes are {expected:?}"), async || {
            (routes(&azure.simulator) == set(expected)).then_some(())
        })
        .await
    };
    cluster.add_node(99, json!({})).await;
    join(&cluster, 1).await;
    join(&cluster, 10).await;
    until_available(&cluster, 2).await;

    join(&cluster, 2).await;
    let warning = cluster.event("node-2", "FailedToCreateRoute").await;
    assert_eq!(warning.type_.as_deref(), Some("Warning"));
    assert!(warning.message.unwrap().contains("limit of 2 routes"));
    assert_eq!(available(&cluster).await, 2);

    let moved = json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.224.0.77"}]}});
    cluster.nodes.patch_status("node-10", &Default::default(), &Patch::Merge(moved)).await.unwrap();
    cluster.nodes.delete("node-1", &Default::default()).await.unwrap();
    until_routes([
        "node-10____1024410024 10.244.10.0/24 10.224.0.77",
        "node-2____102442024 10.244.2.0/24 10.224.32.2",
    ])
    .await;
    until_available(&cluster, 2).await;
    assert_eq!(condition(&cluster.nodes.get("node-99").await.unwrap()), None, "it has no range");

    // An outage makes no routed node unavailable, and only the new one is warned about.
    azure.simulator.inject(Fault::on("GET", "routeTables", Effect::refuse(403, "AuthorizationFailed")));
    join(&cluster, 3).await;
    assert!(
        cluster.event("node-3", "FailedToCreateRoute").await.message.unwrap().contains("AuthorizationFailed")
    );
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(available(&cluster).await, 2);
    assert_eq!(cluster.events("reason=FailedToCreateRoute").await.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn f17_a_hundred_nodes_are_routed_in_few_writes_and_none_is_available_before_arm_confirms() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(Duration::from_secs(1)).await;
    for effect in [
        Effect::refuse(412, "PreconditionFailed"),
        Effect::SlowOperation { seconds: SLOW_WRITE.as_secs() as u32 },
    ] {
        azure.simulator.inject(Fault::on("PUT", "routeTables", effect).times(1));
    }
    let mut product = start(&cluster, &azure);
    product.says("the route controller has read all Nodes").await;
    let began = Instant::now();
    let joining = stream::iter(0..100).for_each_concurrent(16, |index| join(&cluster, index));
    let watching = eventually("100 nodes are routed", async || {
        let names = available_names(&cluster).await;
        let table = routes(&azure.simulator);
        for name in &names {
            assert!(began.elapsed() >= SLOW_WRITE, "the first write that ARM accepted has not ended");
            assert!(table.iter().any(|line| line.starts_with(&format!("{name}_"))), "{name} has no route");
        }
        (names.len() == 100).then_some(())
    });
    tokio::join!(joining, watching);
    let records = azure.simulator.take_records();
    let statuses =
        Vec::from_iter(records.iter().filter(|record| record.is_write()).map(|record| record.status));
    assert!(
        statuses.len() <= 10 && statuses[0] == 412 && statuses[1..].iter().all(|status| *status < 300),
        "{statuses:?}"
    );
    assert_eq!(routes(&azure.simulator).len(), 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn where_routes_are_not_offered_the_controller_switches_off() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    let mut other = Process::start(&mut azure.cloudgate("serve loadbalancer"));
    let address = other.says("listening address=").await;
    let flags = format!("controller --controllers route --cluster-cidr 10.244.0.0/16 --gateway {address}");
    let mut controller = cluster.attach(cloudgate(&flags));
    controller.says("the route controller is off").await;
    assert!(controller.is_running());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dual_stack_node_that_shows_one_address_is_routed_to_its_machines_other() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.associate_route_table().unwrap();
    let addresses = strings(&["10.224.0.9", "fd00::9"]);
    let machine = Machine { addresses, group: "edge".into(), ..Machine::new("dual", "") };
    let id = azure.simulator.add_machine("dual", &machine);
    for (index, name, id) in [(1, "dual", format!("azure://{id}")), (2, "lost", String::new())] {
        let node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.azure.com/resource-group": "edge"}},
            "spec": {"providerID": id, "podCIDRs": [format!("10.244.{index}.0/24"), format!("fd10:0:0:{index}::/64")]},
            "status": {
                "addresses": [{"type": "InternalIP", "address": format!("10.224.0.{index}")}],
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        cluster.nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    }
    let flags = "standalone --controllers route --cluster-cidr 10.244.0.0/16,fd10::/48";
    let _product = cluster.attach(azure.cloudgate(flags));
    until_available(&cluster, 1).await;
    assert!(cluster.event("lost", "FailedToCreateRoute").await.message.unwrap().contains("no InternalIP"));
    let expected = [
        "dual____102441024 10.244.1.0/24 10.224.0.1",
        "dual____fd1000164 fd10:0:0:1::/64 fd00::9",
        "lost____102442024 10.244.2.0/24 10.224.0.2",
    ];
    assert_eq!(routes(&azure.simulator), set(expected));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_route_changed_in_the_cloud_is_reported_and_repaired_and_a_new_node_is_no_drift() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.associate_route_table().unwrap();
    let flags = "--cluster-cidr 10.244.0.0/16 --drift-interval 100ms --metrics-listen 127.0.0.1:0";
    let mut product = cluster.attach(azure.cloudgate(&format!("standalone --controllers route {flags}")));
    for index in 0..3 {
        join(&cluster, index).await;
        until_available(&cluster, index + 1).await;
    }
    assert_eq!(product.metric("cloudgate_drift_differences_total").await, 0.0);

    let settled = routes(&azure.simulator);
    let is_table = |resource: &Value| resource["properties"]["routes"].is_array();
    let mut table = azure.simulator.resources().into_iter().find(is_table).unwrap();
    let entries = table["properties"]["routes"].as_array_mut().unwrap();
    entries.sort_by_key(|route| route["name"].to_string());
    entries[0]["properties"]["nextHopIpAddress"] = "10.224.99.1".into();
    entries[1]["name"] = "gone____10244200024".into();
    entries[1].as_object_mut().unwrap().remove("id");
    entries[1]["properties"]["addressPrefix"] = "10.244.200.0/24".into();
    azure.simulator.put(table["id"].clone().as_str().unwrap(), table).unwrap();
    let told = eventually("all three are told", async || {
        let events = cluster.events("reason=RouteDrifted").await;
        let subjects = BTreeSet::from_iter(events.into_iter().filter_map(|event| event.involved_object.name));
        (subjects.len() == 3).then_some(subjects)
    });
    let (told, repaired) = (told.await, async || (routes(&azure.simulator) == settled).then_some(()));
    assert_eq!(told, BTreeSet::from([numbered(0).name, numbered(1).name, "kube-system".into()]));
    eventually("the routes are as before", repaired).await;
    assert_eq!(product.metric("cloudgate_drift_differences_total").await, 3.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_nodes_route_goes_with_it_and_no_other_does() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    let _product = start(&cluster, &azure);
    join(&cluster, 1).await;
    until_available(&cluster, 1).await;
    let [own, unknown] = [
        route("node-1____102441024", "10.244.1.0/24", "10.224.32.1"),
        route("unknown____102449024", "10.244.9.0/24", "10.224.0.9"),
    ];
    seed(&azure.simulator, &[own, unknown]);
    cluster.nodes.delete("node-1", &Default::default()).await.unwrap();
    let left = set(["unknown____102449024 10.244.9.0/24 10.224.0.9"]);
    eventually("its route has gone", async || (routes(&azure.simulator) == left).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_node_waits_until_its_subnet_uses_the_table_and_one_in_service_stays_so() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    let mark = async |name: &str| {
        let condition = json!({"type": "NetworkUnavailable", "status": "False", "reason": "CalicoIsUp"});
        let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        cluster.nodes.patch_status(name, &Default::default(), &patch).await.unwrap()
    };
    join(&cluster, 1).await;
    join(&cluster, 2).await;
    let taken_over = mark("node-1").await;
    let _product =
        cluster.attach(azure.cloudgate("standalone --controllers route --cluster-cidr 10.244.0.0/16"));
    let warning = cluster.event("node-2", "FailedToCreateRoute").await.message.unwrap();
    assert!(warning.contains("subnet nodes has no route table"), "{warning}");

    // An overlay network marks its Nodes itself.
    let on_overlay = mark("node-2").await;
    join(&cluster, 3).await;
    cluster.event("node-3", "FailedToCreateRoute").await;
    assert_eq!((available(&cluster).await, routes(&azure.simulator).len()), (0, 3));
    assert_eq!(cluster.nodes.get("node-1").await.unwrap(), taken_over);
    assert_eq!(cluster.nodes.get("node-2").await.unwrap(), on_overlay);

    // Once the routes work, all get the reason that tools wait for.
    azure.simulator.associate_route_table().unwrap();
    join(&cluster, 4).await;
    until_available(&cluster, 4).await;
}
