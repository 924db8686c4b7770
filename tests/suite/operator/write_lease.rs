//! The Lease by which AKS and the cloud provider take turns.

use std::time::Duration;

use cloudgate_tests::{
    azure::Azure,
    cluster::{Cluster, manifest},
    eventually,
    process::Process,
};
use futures::{StreamExt, future::join_all};
use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, WatchEvent, WatchParams},
};
use serde_json::json;

use super::{STOCKS_ROLE, signed_in, user_with, writes};

const LEASE: &str = "aks-managed-resource-locker";
const US: &str = "cloud-controller-manager";

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

async fn give(leases: &Api<Lease>, holder: &str, age: Duration) -> Lease {
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 900, "renewTime": MicroTime(Timestamp::now() - age)});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LEASE}, "spec": spec});
    leases.patch(LEASE, &PatchParams::apply("test").force(), &Patch::Apply(lease)).await.unwrap()
}

async fn released(leases: &Api<Lease>) -> Lease {
    eventually("the Lease is free", async || {
        Some(leases.get(LEASE).await.unwrap()).filter(|lease| holder(lease).is_empty())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_wait_for_another_holder_and_then_share_one_hold_under_stocks_role() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let (azure, leases) =
        (Azure::start(Duration::from_secs(1)).await, Api::namespaced(cluster.client.clone(), "kube-system"));
    let kubeconfig = user_with(&cluster, "stock", STOCKS_ROLE).await;
    give(&leases, "aks-rp", Duration::ZERO).await;
    let mut cloudgate = Process::start(&mut signed_in(azure.cloudgate("standalone"), &kubeconfig));
    let names = Vec::from_iter((0..10).map(|index| format!("web-{index}")));
    join_all(names.iter().map(|name| cluster.create(manifest(name, 80, &[])))).await;
    for name in &names {
        assert!(cluster.event(name, "WaitingForLease").await.message.unwrap().starts_with("aks-rp holds"));
    }
    cluster.condition("web-0", "WaitingForLease").await;
    assert_eq!(writes(&azure), [""; 0]);

    // Its holder has died, and the hold has run out.
    let version = give(&leases, "aks-rp", Duration::from_secs(901)).await.resource_version().unwrap();
    let only = WatchParams::default().fields(&format!("metadata.name={LEASE}"));
    let mut changes = leases.watch(&only, &version).await.unwrap().boxed();
    let mut holders = Vec::new();
    while holders.last().is_none_or(|holder| holder == US) {
        if let WatchEvent::Modified(lease) = changes.next().await.unwrap().unwrap() {
            holders.push(holder(&lease).to_owned());
        }
    }
    assert_eq!((holders[0].as_str(), azure.state().served().len()), (US, 10), "one hold covers every write");
    let lease = released(&leases).await;
    assert_eq!(lease.annotations()[&format!("{LEASE}-previous-holder")], US);

    give(&leases, "aks-rp", Duration::ZERO).await;
    writes(&azure);
    cluster.add_node(1, json!({})).await;
    cluster.delete("web-0").await;
    cloudgate.says("cannot update the load balancers' nodes yet").await;
    cluster.event("web-0", "DeletingLoadBalancer").await;
    assert_eq!(writes(&azure), [""; 0]);

    // As a leader leaves it when it is killed.
    give(&leases, US, Duration::ZERO).await;
    cluster.gone("web-0").await;
    released(&leases).await;
    assert_eq!(azure.state().members().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_is_renewed_during_a_long_write() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(Duration::from_secs(600)).await;
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), "kube-system");
    cluster.create(manifest("web", 80, &[])).await;
    let _cloudgate = cluster.attach(azure.cloudgate("standalone --leader-elect=false"));
    eventually("the hold is renewed", async || {
        let lease = leases.get_opt(LEASE).await.unwrap().filter(|lease| holder(lease) == US)?;
        let spec = lease.spec?;
        (spec.renew_time?.0.duration_since(spec.acquire_time?.0).as_secs() >= 30).then_some(())
    })
    .await;
}
