//! Leader election and shutdown on a real kube-apiserver.

use cloudgate_proto::{loadbalancer::v1 as balancers, routes::v1 as routes};
use cloudgate_simulators::azure::{Effect, Fault};
use cloudgate_tests::{
    azure::Azure,
    cluster::{Cluster, manifest},
    deployment::Deployment,
    eventually,
    process::cloudgate,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::Patch};
use serde_json::json;

use crate::controller::QUICK;

const LEASE: &str = "cloud-controller-manager";

#[tokio::test(flavor = "multi_thread")]
async fn only_the_holder_of_stocks_lease_works_and_each_way_of_losing_it_hands_over() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), "kube-system");
    let holder = async || leases.get(LEASE).await.unwrap().spec.unwrap().holder_identity.unwrap();
    let hand_to = async |name: &str| {
        let patch = json!({"spec": {"holderIdentity": name, "leaseDurationSeconds": 3600}});
        leases.patch(LEASE, &Default::default(), &Patch::Merge(patch)).await.unwrap();
    };
    let start = || {
        cluster.attach(azure.cloudgate("standalone --leader-elect-lease-duration 8s --leader-elect-renew-deadline 7s --leader-elect-retry-period 300ms"))
    };

    // Its renewal looks ancient, which is only another host's clock.
    let stock = json!({"metadata": {"name": LEASE}, "spec": {"holderIdentity": "stock",
        "leaseDurationSeconds": 3600, "renewTime": "2001-01-01T00:00:00.000000Z"}});
    leases.create(&Default::default(), &serde_json::from_value(stock).unwrap()).await.unwrap();
    cluster.create(manifest("one", 80, &[])).await;
    let mut first = start();
    first.says("waiting for the leader Lease").await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert!(azure.simulator.take_records().is_empty());
    assert_eq!(cluster.services.get("one").await.unwrap().metadata.finalizers, None);
    hand_to("").await;
    cluster.address("one").await;

    // A leader that is told to stop finishes the write that it has started, and then releases the Lease.
    azure
        .simulator
        .inject(Fault::on("PUT", "loadBalancers/prod?", Effect::SlowOperation { seconds: 3 }).times(1));
    cluster.create(manifest("two", 80, &[])).await;
    eventually("the write has started", async || (azure.state().served().len() == 2).then_some(())).await;
    assert!(first.stop("TERM").await.success());
    assert_eq!(azure.state().of_kind("loadBalancers")[0]["properties"]["provisioningState"], "Succeeded");
    assert_eq!(holder().await, "");

    let mut second = start();
    cluster.address("two").await;
    let mut third = start();
    third.says("waiting for the leader Lease").await;
    second.stop("KILL").await;
    cluster.create(manifest("three", 80, &[])).await;
    cluster.address("three").await;

    hand_to("stock").await;
    assert_eq!(third.exit().await.code(), Some(2));
    assert!(third.log().contains("lost the leader Lease: stock holds it now"));
    assert_eq!((holder().await.as_str(), azure.state().served().len()), ("stock", 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_higher_epoch_from_before_an_etcd_restore_or_from_another_caller_locks_no_leader_out() {
    let Some(cluster) = Cluster::start(1).await else { return };
    cluster
        .nodes
        .patch(
            "node-0",
            &Default::default(),
            &Patch::Merge(json!({"spec": {"podCIDRs": ["10.244.0.0/24"], "podCIDR": "10.244.0.0/24"}})),
        )
        .await
        .unwrap();
    let deployment = Deployment::start(QUICK).await;
    let services = deployment.services().await;
    let gateway = deployment.gateway(&services, "").await;
    let other = deployment.client("controller", &gateway.address);
    let raise_to = async |epoch| {
        other
            .channel
            .load_balancers()
            .fence(balancers::FenceRequest { epoch, ..Default::default() })
            .await
            .unwrap();
        other.channel.routes().fence(routes::FenceRequest { epoch }).await.unwrap();
    };

    raise_to(1 << 40).await;
    let mut command = cloudgate(&format!(
        "controller --gateway {} --controllers service,route --cluster-cidr 10.244.0.0/16 --leader-elect-retry-period 300ms",
        gateway.address
    ));
    let _tls_dir = deployment.equip("controller", &mut command);
    let _controller = cluster.attach(command);
    cluster.create(manifest("one", 80, &[])).await;
    cluster.address("one").await;
    eventually("the Node has its route", async || {
        (deployment.azure.state().routes().len() == 1).then_some(())
    })
    .await;

    raise_to(1 << 50).await;
    cluster.create(manifest("two", 80, &[])).await;
    cluster.address("two").await;
}
