//! What is deleted or replaced while no controller runs.

use std::time::Duration;

use cloudgate_simulators::azure::{GROUP, compute_id};
use cloudgate_tests::{
    azure::Azure,
    cluster::{Cluster, manifest},
    eventually,
    nodes::add,
    process::{Process, run},
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{STOCKS_ROLE, signed_in, user_with};
use crate::{azure::instances::provider_id, azure::load_balancers::tamper, controller::QUICK};

const INTERNAL: &[(&str, &str)] = &[("azure-load-balancer-internal", "true")];
const PROVIDER: &str = "standalone --controllers service --leader-elect=false";

async fn add_machine(cluster: &Cluster, name: &str) {
    let id = provider_id(&format!("virtualMachines/{name}"));
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    add(cluster, json!({"metadata": {"name": name}, "spec": {"providerID": id}, "status": status})).await;
}

async fn pool_holds(azure: &Azure, names: &[&str]) {
    eventually(&format!("the pool holds {names:?}"), async || {
        let members = azure.state().interfaces_in_pools();
        let holds = |name: &&str| members.iter().any(|id| id.contains(&format!("/{name}-nic/")));
        (members.len() == names.len() && names.iter().all(holds)).then_some(())
    })
    .await;
}

/// Waits until a record has exactly these keys, each with a value.
async fn record_names(leases: &Api<Lease>, lease: &str, start: &str, names: &[&str]) {
    eventually(&format!("the record names {names:?}"), async || {
        let lease = leases.get_opt(lease).await.unwrap()?;
        let stored: Value = serde_json::from_str(lease.annotations().get("cloudgate.io/record")?).unwrap();
        let entries = stored[start].as_object()?;
        (entries.keys().eq(names) && entries.values().all(|value| !value.as_str().unwrap().contains("  ")))
            .then_some(())
    })
    .await;
}

async fn machines_on_record(leases: &Api<Lease>, names: &[&str]) {
    record_names(leases, "cloudgate-machines", &provider_id("virtualMachines/"), names).await;
}

/// Gives the Service a new UID behind the controller's back, as a restore from a backup does.
async fn restore(cluster: &Cluster, backup: Value) {
    let name = backup["metadata"]["name"].as_str().unwrap();
    cluster.edit(name, json!({"metadata": {"finalizers": null}})).await;
    cluster.delete(name).await;
    cluster.gone(name).await;
    cluster.create(backup).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_machine_on_record_leaves_the_pool_when_its_node_is_missing_at_a_start() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), "kube-system");
    let azure = Azure::start(QUICK).await;
    azure.simulator.add_fleet(4, 0, 0);
    azure.configure("loadBalancerBackendPoolConfigurationType", "nodeIPConfiguration");
    let kubeconfig = user_with(&cluster, "stock", STOCKS_ROLE).await;
    let start = || Process::start(&mut signed_in(azure.cloudgate(PROVIDER), &kubeconfig));
    for name in ["node-0", "node-1", "node-2"] {
        add_machine(&cluster, name).await;
    }
    cluster.create(manifest("web", 80, &[])).await;
    let mut provider = start();
    pool_holds(&azure, &["node-0", "node-1", "node-2"]).await;

    provider.stop("KILL").await;
    cluster.kubectl("delete node node-1").await;
    let (code, plan) = run(&mut signed_in(azure.cloudgate("plan --controllers service"), &kubeconfig)).await;
    assert!(code == Some(1) && plan.contains("backendAddressPools/prod"), "{plan}");
    let mut provider = start();
    pool_holds(&azure, &["node-0", "node-2"]).await;
    machines_on_record(&leases, &["node-0", "node-2"]).await;

    // Without the record, that machine is like one that has yet to register.
    provider.stop("KILL").await;
    cluster.kubectl("delete node node-2").await;
    cluster.kubectl("delete lease --namespace kube-system cloudgate-machines").await;
    add_machine(&cluster, "node-3").await;
    let _provider = start();
    machines_on_record(&leases, &["node-0", "node-3"]).await;
    pool_holds(&azure, &["node-0", "node-2", "node-3"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_service_that_is_deleted_before_it_is_served_takes_its_predecessors_resources_along() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(Duration::ZERO).await;
    let mut provider = cluster.attach(azure.cloudgate(PROVIDER));
    cluster.create(manifest("shop", 80, &[])).await;
    cluster.address("shop").await;
    provider.stop("TERM").await;

    let mut backup = manifest("shop", 80, &[]);
    backup["metadata"]["finalizers"] = json!(cluster.services.get("shop").await.unwrap().finalizers());
    restore(&cluster, backup).await;
    cluster.delete("shop").await;

    let _provider = cluster.attach(azure.cloudgate(PROVIDER));
    cluster.gone("shop").await;
    assert_eq!(azure.state().leftovers(), [""; 0]);
    assert!(cluster.events("reason=DeleteLoadBalancerFailed").await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interface_that_outlived_its_machine_leaves_the_pool_and_a_new_machine_of_an_old_name_stays() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.add_fleet(3, 0, 0);
    azure.configure("loadBalancerBackendPoolConfigurationType", "nodeIPConfiguration");
    let names = ["node-0", "node-1", "node-2"];
    for name in names {
        add_machine(&cluster, name).await;
    }
    let mut provider = cluster.attach(azure.cloudgate(PROVIDER));
    cluster.create(manifest("web", 80, &[])).await;
    pool_holds(&azure, &names).await;
    cluster.address("web").await;
    provider.stop("TERM").await;

    cluster.kubectl("delete node node-1 node-2").await;
    azure.simulator.remove(&compute_id(GROUP, "virtualMachines/node-1"));
    azure.simulator.edit(&compute_id(GROUP, "virtualMachines/node-2"), |machine| {
        machine["properties"]["vmId"] = "00000000-0000-4000-8000-00000000beef".into();
    });
    let _provider = cluster.attach(azure.cloudgate(PROVIDER));
    pool_holds(&azure, &["node-0", "node-2"]).await;
    machines_on_record(&Api::namespaced(cluster.client.clone(), "kube-system"), &["node-0"]).await;
    pool_holds(&azure, &["node-0", "node-2"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_internal_service_that_was_only_taken_over_keeps_its_address_when_it_is_restored() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), "kube-system");
    let azure = Azure::start(Duration::ZERO).await;
    let mut provider = cluster.attach(azure.cloudgate(PROVIDER));
    let backup = manifest("db", 5432, INTERNAL);
    cluster.create(backup.clone()).await;
    let address = cluster.address("db").await;
    provider.stop("TERM").await;
    // Stock leaves neither.
    tamper(&azure.simulator, "loadBalancers/prod-internal", |balancer| balancer["tags"] = json!({}));
    cluster.kubectl("delete lease --ignore-not-found --namespace kube-system cloudgate-services").await;

    azure.simulator.take_records();
    let mut provider = cluster.attach(azure.cloudgate(PROVIDER));
    record_names(&leases, "cloudgate-services", "default/", &["db"]).await;
    provider.stop("KILL").await;
    assert!(!azure.simulator.take_records().iter().any(|record| record.is_write()));

    restore(&cluster, backup).await;
    let _provider = cluster.attach(azure.cloudgate(PROVIDER));
    assert_eq!(cluster.address("db").await, address);
    cluster.delete("db").await;
    cluster.gone("db").await;
    assert_eq!(azure.state().leftovers(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_record_of_services_counts_although_it_is_restored_after_the_controller_has_started() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), "kube-system");
    let azure = Azure::start(Duration::ZERO).await;
    let mut provider = cluster.attach(azure.cloudgate(PROVIDER));
    for (name, port) in [("web", 80), ("db", 5432)] {
        cluster.create(manifest(name, port, INTERNAL)).await;
    }
    let address = cluster.address("db").await;
    record_names(&leases, "cloudgate-services", "default/", &["db", "web"]).await;
    provider.stop("TERM").await;
    tamper(&azure.simulator, "loadBalancers/prod-internal", |balancer| balancer["tags"] = json!({}));
    let mut record = leases.get("cloudgate-services").await.unwrap();
    leases.delete("cloudgate-services", &Default::default()).await.unwrap();
    cluster.edit("db", json!({"metadata": {"finalizers": null}})).await;
    cluster.delete("db").await;
    cluster.gone("db").await;

    let _provider = cluster.attach(azure.cloudgate(PROVIDER));
    record_names(&leases, "cloudgate-services", "default/", &["web"]).await;
    leases.delete("cloudgate-services", &Default::default()).await.unwrap();
    (record.metadata.uid, record.metadata.resource_version) = (None, None);
    leases.create(&Default::default(), &record).await.unwrap();
    cluster.create(manifest("db", 5432, INTERNAL)).await;
    assert_eq!(cluster.address("db").await, address);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_controller_that_missed_a_restore_leaves_the_successor_what_another_has_given_it() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(Duration::ZERO).await;
    let mut frozen = cluster.attach(azure.cloudgate(&format!("{PROVIDER} --write-lease=false")));
    cluster.create(manifest("shop", 80, INTERNAL)).await;
    let address = cluster.address("shop").await;
    frozen.signal("STOP");
    restore(&cluster, manifest("shop", 80, INTERNAL)).await;
    let mut other = cluster.attach(azure.cloudgate(PROVIDER));
    assert_eq!(cluster.address("shop").await, address);
    other.stop("TERM").await;

    frozen.signal("CONT");
    cluster.event("shop", "DeletedLoadBalancer").await;
    cluster.edit("shop", manifest("shop", 81, INTERNAL)).await;
    let serves_new_port = async || azure.state().served().iter().any(|one| one.contains(":81")).then_some(());
    eventually("the new port is served", serves_new_port).await;
    assert_eq!(cluster.address("shop").await, address);
    cluster.delete("shop").await;
    cluster.gone("shop").await;
    assert_eq!(azure.state().leftovers(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_machine_of_a_node_that_registered_again_while_no_controller_ran_stays_in_the_pool() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.add_fleet(3, 0, 0);
    azure.configure("loadBalancerBackendPoolConfigurationType", "nodeIPConfiguration");
    let names = ["node-0", "node-1", "node-2"];
    for name in names {
        add_machine(&cluster, name).await;
    }
    let mut provider = cluster.attach(azure.cloudgate(PROVIDER));
    cluster.create(manifest("web", 80, &[])).await;
    cluster.address("web").await;
    pool_holds(&azure, &names).await;
    provider.stop("TERM").await;

    cluster.kubectl("delete node node-1 node-2").await;
    add(&cluster, json!({"metadata": {"name": "node-1"}})).await;
    let _provider = cluster.attach(azure.cloudgate(PROVIDER));
    machines_on_record(&Api::namespaced(cluster.client.clone(), "kube-system"), &["node-0", "node-1"]).await;
    pool_holds(&azure, &["node-0", "node-1"]).await;
}
