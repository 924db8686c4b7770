//! The mistakes whose remedy needs what only the controller knows: which other Services exist.

use cloudgate_tests::{
    azure::Azure,
    cluster::{Cluster, address_of, manifest},
    eventually,
    process::Process,
};
use serde_json::json;

use super::{BTreeSet, FIXED, GROUP, INTERNAL, PIP_NAME, add_address};
use crate::controller::QUICK;

fn start(cluster: &Cluster, azure: &Azure) -> Process {
    cluster.attach(azure.cloudgate("standalone --leader-elect=false"))
}

async fn with_addresses() -> Option<(Cluster, Azure)> {
    let cluster = Cluster::start(2).await?;
    let azure = Azure::start(QUICK).await;
    add_address(&azure.simulator, GROUP, "one", "203.0.113.1", "Standard", json!({}));
    add_address(&azure.simulator, GROUP, "two", "203.0.113.2", "Standard", json!({}));
    Some((cluster, azure))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_that_wants_anothers_address_names_it_and_both_are_served_once_they_swap() {
    let Some((cluster, azure)) = with_addresses().await else { return };
    let _provider = start(&cluster, &azure);
    cluster.create(manifest("blue", 80, &[(PIP_NAME, "one")])).await;
    cluster.create(manifest("green", 80, &[(PIP_NAME, "two")])).await;
    cluster.addresses(2).await;
    let pin =
        |name| json!({"metadata": {"annotations": {format!("service.beta.kubernetes.io/{PIP_NAME}"): name}}});
    cluster.edit("blue", pin("two")).await;
    assert!(cluster.condition("blue", "PortInUse").await.message.contains("/green"));
    cluster.edit("green", pin("one")).await;
    let are_swapped = async || {
        let addresses = cluster.addresses(2).await;
        (addresses["blue"] == "203.0.113.2" && addresses["green"] == "203.0.113.1").then_some(())
    };
    eventually("the addresses are swapped", are_swapped).await;
    assert_eq!(azure.state().served().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replaced_service_inherits_a_users_address_and_a_fixed_private_one() {
    let Some((cluster, azure)) = with_addresses().await else { return };
    let manifests =
        [manifest("web", 80, &[(PIP_NAME, "one")]), manifest("db", 5432, &[INTERNAL, (FIXED, "10.224.9.1")])];
    let mut provider = start(&cluster, &azure);
    for manifest in &manifests {
        cluster.create(manifest.clone()).await;
    }
    let addresses = cluster.addresses(2).await;
    provider.stop("TERM").await;
    let rules = || {
        BTreeSet::from_iter(
            azure.state().entries("loadBalancingRules").iter().map(|rule| rule["name"].to_string()),
        )
    };
    let old_rules = rules();
    for (name, manifest) in ["web", "db"].into_iter().zip(manifests) {
        cluster.edit(name, json!({"metadata": {"finalizers": null}})).await;
        cluster.delete(name).await;
        assert_eq!(address_of(&cluster.create(manifest).await), None);
    }
    let _provider = start(&cluster, &azure);
    assert_eq!(cluster.addresses(2).await, addresses);
    assert!(rules().len() == 2 && rules().is_disjoint(&old_rules));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_service_is_not_given_the_address_of_one_whose_load_balancer_was_deleted_by_hand() {
    let Some((cluster, azure)) = with_addresses().await else { return };
    let _provider = cluster.attach(azure.cloudgate("standalone --leader-elect=false --drift-interval=0"));
    cluster.create(manifest("old", 80, &[INTERNAL])).await;
    let address = cluster.address("old").await;
    azure.simulator.remove(&super::network_id(GROUP, "loadBalancers/prod-internal"));
    cluster.create(manifest("new", 80, &[INTERNAL])).await;
    assert!(cluster.condition("new", "AddressReserved").await.message.contains(&address));

    // An edit repairs it, as a drift check would.
    cluster.edit("old", json!({"spec": {"sessionAffinity": "ClientIP"}})).await;
    assert_ne!(cluster.address("new").await, address);
    assert_eq!(cluster.address("old").await, address);
}

#[tokio::test(start_paused = true)]
async fn a_service_whose_lost_address_is_on_another_frontend_says_that_it_has_changed() {
    let bed = super::Bed::new().await;
    let old = super::serve(&bed, &super::service(1, &[80], &[INTERNAL])).await;
    bed.simulator.remove(&super::network_id(GROUP, "loadBalancers/prod-internal"));
    assert_eq!(bed.ensure(&super::service(2, &[80], &[INTERNAL])).await.unwrap(), old.ingress[0].ip);
    let outcome = bed.send(super::Bed::request(&old, &[])).await.unwrap();
    assert_eq!(super::reasons(&outcome.warnings), ["AddressChanged"]);
}
