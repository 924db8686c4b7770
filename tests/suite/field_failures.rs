//! The field failures that involve the controller, on a real kube-apiserver.

use std::{collections::BTreeSet, time::Duration};

use cloudgate_simulators::azure::{Effect, Fault, GROUP, Record, Settings, Simulator, network_id};
use cloudgate_tests::{
    azure::{Azure, State},
    cluster::{Cluster, address_of, manifest, node_address},
    eventually,
};
use futures::{StreamExt, stream};
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{
    azure::load_balancers::{DENY, add_address, set},
    controller::QUICK,
};

fn count(records: &[Record], kind: &str) -> usize {
    records.iter().filter(|record| record.writes(kind)).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn f01_two_hundred_services_share_their_writes_and_a_restart_rewrites_nothing() {
    let Some(cluster) = Cluster::start(3).await else { return };
    let azure = Azure::start(Duration::from_secs(2)).await;
    let create = async |index| drop(cluster.create(manifest(&format!("web-{index}"), 80, &[])).await);
    let mut cloudgate = cluster.attach(azure.cloudgate("standalone"));
    stream::iter(0..200).for_each_concurrent(16, create).await;
    let addresses = cluster.addresses(200).await;
    let (state, records) = (azure.state(), azure.simulator.take_records());
    assert_eq!(state.served(), addresses.values().map(|address| format!("Tcp {address}:80")).collect());
    assert_eq!(
        [state.served().len(), state.security().len(), state.entries("frontendIPConfigurations").len()],
        [200; 3]
    );
    assert!(count(&records, "loadBalancers") <= 20 && count(&records, "networkSecurityGroups") <= 20);

    assert!(cloudgate.stop("TERM").await.success());
    let _cloudgate = cluster.attach(azure.cloudgate("standalone"));
    create(200).await;
    let mut after = cluster.addresses(201).await;
    after.remove("web-200");
    assert_eq!(after, addresses);
    assert_eq!(azure.simulator.take_records().iter().filter(|record| record.is_write()).count(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn f02_one_refused_service_fails_alone() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    add_address(&azure.simulator, GROUP, "basic", "203.0.113.1", "Basic", json!({}));
    cluster.create(manifest("bad", 80, &[("azure-pip-name", "basic")])).await;
    for index in 0..9 {
        cluster.create(manifest(&format!("web-{index}"), 80, &[])).await;
    }
    let _cloudgate = cluster.attach(azure.cloudgate("standalone"));
    let addresses = cluster.addresses(9).await;
    let message = cluster.event("bad", "SyncLoadBalancerFailed").await.message.unwrap();
    assert!(
        message.contains("PublicIPAndLBSkuDoNotMatch") && message.contains("are of different SKUs"),
        "{message}"
    );

    cluster.edit("web-0", json!({"spec": {"ports": [{"port": 81}]}})).await;
    eventually("the edit is served", async || {
        azure.state().served().take(&format!("Tcp {}:81", addresses["web-0"]))
    })
    .await;
    let warned: BTreeSet<_> = cluster
        .events("reason=SyncLoadBalancerFailed")
        .await
        .into_iter()
        .filter_map(|event| event.involved_object.name)
        .collect();
    assert_eq!((warned, addresses.contains_key("bad")), (set(["bad"]), false));
}

#[tokio::test(flavor = "multi_thread")]
async fn f05_matching_rules_on_a_failed_load_balancer_are_not_success() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    let balancer_state = || {
        azure.simulator.get(&network_id(GROUP, "loadBalancers/prod")).unwrap()["properties"]["provisioningState"].clone()
    };
    azure.simulator.inject(Fault::on(
        "PUT",
        "loadBalancers/prod?",
        Effect::FailOperation { code: "InternalServerError".into() },
    ));
    let _cloudgate = cluster.attach(azure.cloudgate("standalone"));
    cluster.create(manifest("web", 80, &[])).await;
    eventually("it has failed twice", async || {
        cluster.event("web", "SyncLoadBalancerFailed").await.count.filter(|count| *count >= 2)
    })
    .await;
    assert_eq!((balancer_state(), azure.state().served().len()), (json!("Failed"), 1));
    assert_eq!(address_of(&cluster.services.get("web").await.unwrap()), None);

    azure.simulator.clear_faults();
    cluster.address("web").await;
    assert_eq!(balancer_state(), "Succeeded");
    let records = azure.simulator.take_records();
    let times: Vec<Duration> =
        records.iter().filter(|record| record.writes("loadBalancers")).map(|record| record.at).collect();
    assert!(
        times[1] - times[0] >= Duration::from_secs(5) && times[2] - times[1] >= Duration::from_secs(10),
        "{times:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn f07_an_address_that_never_had_a_frontend_goes_before_the_finalizer() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::serving(
        Simulator::with_cluster(Settings { write_time: QUICK, max_frontends: 0, ..Settings::default() })
            .unwrap(),
    )
    .await;
    let tags = json!({"k8s-azure-service": "default/web", "k8s-azure-cluster-name": "staging"});
    let theirs = add_address(&azure.simulator, GROUP, "theirs", "203.0.113.1", "Standard", tags);
    let untouched = azure.simulator.get(&theirs);
    let mut cloudgate = cluster.attach(azure.cloudgate("standalone --leader-elect=false"));
    cluster.create(manifest("web", 80, &[])).await;
    cluster.condition("web", "QuotaExceeded").await;
    assert_eq!(azure.state().of_kind("publicIPAddresses").len(), 2);

    cloudgate.stop("KILL").await;
    cluster.delete("web").await;
    azure.simulator.take_records();
    azure.simulator.inject(Fault::on("DELETE", "publicIPAddresses", Effect::SlowOperation { seconds: 4 }));
    let _cloudgate = cluster.attach(azure.cloudgate("standalone --leader-elect=false"));
    cluster.event("web", "DeletingLoadBalancer").await;
    cluster.add_node(1, json!({})).await;
    cluster.gone("web").await;
    assert_eq!((azure.state().leftovers(), azure.simulator.get(&theirs)), (vec!["theirs"], untouched));
    let records = azure.simulator.take_records();
    assert_eq!((count(&records, "loadBalancers"), count(&records, "publicIPAddresses")), (0, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn f11_no_write_takes_anything_from_a_service_that_shares_an_address() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    let _cloudgate = cluster.attach(azure.cloudgate("standalone"));
    let restricted = |mut manifest: Value, range: &str| {
        manifest["spec"]["loadBalancerSourceRanges"] = json!([range]);
        manifest
    };
    cluster.create(restricted(manifest("a", 80, &[]), "192.0.2.0/24")).await;
    let address = cluster.address("a").await;
    cluster
        .create(restricted(
            manifest("b", 443, &[DENY, ("azure-load-balancer-ipv4", &address)]),
            "203.0.113.0/24",
        ))
        .await;
    assert_eq!(cluster.address("b").await, address);
    let (served, security) = (
        set([format!("Tcp {address}:443")]),
        set([format!("Allow Tcp 203.0.113.0/24>{address}:443"), format!("Deny * *>{address}:*")]),
    );

    let (mut state, (sender, written)) = (azure.state(), std::sync::mpsc::channel());
    azure.simulator.watch(move |resource| drop(sender.send(resource.clone())));
    cluster.edit("a", json!({"spec": {"loadBalancerSourceRanges": ["198.51.100.0/24"]}})).await;
    eventually("a's edit is in", async || {
        azure.state().security().take(&format!("Allow Tcp 198.51.100.0/24>{address}:80"))
    })
    .await;
    cluster.delete("a").await;
    cluster.gone("a").await;
    for resource in written.try_iter() {
        state = State(
            state
                .0
                .into_iter()
                .map(|old| if old["id"] == resource["id"] { resource.clone() } else { old })
                .collect(),
        );
        assert!(
            state.served().is_superset(&served) && state.security().is_superset(&security),
            "after a write to {}",
            resource["id"]
        );
    }
    assert_eq!((state.served(), state.security()), (served, security));

    cluster.delete("b").await;
    cluster.gone("b").await;
    assert_eq!(azure.state().leftovers(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn f15_nodes_that_are_not_ready_stay_in_the_pool_and_excluded_ones_leave() {
    let Some(cluster) = Cluster::start(3).await else { return };
    let azure = Azure::start(QUICK).await;
    let _cloudgate = cluster.attach(azure.cloudgate("standalone"));
    let pool_is = async |indices: &[usize]| {
        let expected = indices.iter().copied().map(node_address).collect();
        eventually(&format!("the pool is {indices:?}"), async || {
            (azure.state().members() == expected).then_some(())
        })
        .await;
    };
    let patch = async |name: &str, patch: Value| {
        drop(cluster.nodes.patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap())
    };
    cluster.create(manifest("web", 80, &[])).await;
    cluster.address("web").await;
    azure.simulator.take_records();

    for node in cluster.nodes.list(&Default::default()).await.unwrap() {
        let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown",
            "lastTransitionTime": "2020-01-01T00:00:00Z"}]}});
        cluster
            .nodes
            .patch_status(&node.name_any(), &Default::default(), &Patch::Merge(not_ready))
            .await
            .unwrap();
        patch(
            &node.name_any(),
            json!({"spec": {"unschedulable": true,
            "taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]}}),
        )
        .await;
    }
    // The new node shows that the controller has seen all that came before it.
    const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    cluster.add_node(4, json!({"node-role.kubernetes.io/control-plane": ""})).await;
    cluster.add_node(3, json!({EXCLUDE: "false"})).await;
    pool_is(&[0, 1, 2, 3]).await;
    assert_eq!(azure.simulator.take_records().iter().filter(|record| record.is_write()).count(), 1);
    cluster.event("web", "UpdatedLoadBalancer").await;

    patch("node-0", json!({"metadata": {"labels": {EXCLUDE: ""}}})).await;
    patch(
        "node-1",
        json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}}),
    )
    .await;
    cluster.nodes.delete("node-2", &Default::default()).await.unwrap();
    pool_is(&[3]).await;
}
