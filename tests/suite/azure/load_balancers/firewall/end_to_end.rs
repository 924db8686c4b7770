//! The commonest of these mistakes, made with a real kube-apiserver and the real binary.

use cloudgate_tests::{
    azure::Azure,
    cluster::{Cluster, address_of, manifest},
    eventually,
    process::Process,
};

use super::*;
use crate::controller::QUICK;

async fn start() -> Option<(Cluster, Azure, Process)> {
    let cluster = Cluster::start(2).await?;
    let azure = Azure::start(QUICK).await;
    let cloudgate = cluster.attach(azure.cloudgate("standalone"));
    Some((cluster, azure, cloudgate))
}

/// Waits for a refusal with this reason, and returns its message.
async fn refused(cluster: &Cluster, name: &str, reason: &str) -> String {
    eventually(&format!("{name} is served or refused"), async || {
        let service = cluster.services.get(name).await.unwrap();
        assert_eq!(address_of(&service), None, "{name} is served");
        let mut conditions = service.status?.conditions?.into_iter();
        conditions.find(|condition| condition.reason == reason).map(|condition| condition.message)
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_range_with_host_bits_closes_no_port_of_a_node_but_the_services_own() {
    let Some((cluster, azure, _cloudgate)) = start().await else { return };
    let mut web = manifest("web", 80, &[NO_FLOATING_IP]);
    web["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.7/24"]);
    web["spec"]["ports"][0]["nodePort"] = 30_080.into();
    cluster.create(web).await;
    cluster.address("web").await;
    assert_eq!(
        azure.state().security(),
        set([0, 1].map(|node| format!("Deny Tcp *>{}:30080", node_address(node))))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_additional_address_that_is_in_use_is_refused_naming_its_holder() {
    let Some((cluster, azure, _cloudgate)) = start().await else { return };
    let cases = [("public", &[OFFICE][..]), ("private", &[OFFICE, INTERNAL])];
    let mut holders = vec![("node node-1".to_owned(), node_address(1))];
    for (name, annotations) in cases {
        cluster.create(manifest(name, 443, annotations)).await;
        holders.push((format!("Service default/{name}"), cluster.address(name).await));
    }
    let before = azure.state().security();
    for (number, (holder, address)) in holders.iter().enumerate() {
        let name = format!("intruder-{number}");
        cluster.create(manifest(&name, 443, &[("azure-additional-public-ips", address)])).await;
        let message = refused(&cluster, &name, "ReachesBeyondService").await;
        assert!(message.contains(holder), "{message}");
    }
    assert_eq!(azure.state().security(), before);
}

async fn is_narrowed_and_removed_after(change: impl Fn(&mut Value, &str)) {
    let Some((cluster, azure, _cloudgate)) = start().await else { return };
    let uid = cluster.create(manifest("web", 443, &[])).await.metadata.uid.unwrap();
    let address = cluster.address("web").await;
    tamper(&azure.simulator, NSG, |group| change(&mut group["properties"]["securityRules"][0], &uid));
    cluster.edit("web", json!({"spec": {"loadBalancerSourceRanges": [OFFICE.1]}})).await;
    let narrow = format!("Allow Tcp {}>{address}:443", OFFICE.1);
    eventually("the range is allowed", async || azure.state().security().contains(&narrow).then_some(()))
        .await;
    assert_eq!(azure.state().security(), set([narrow]));
    cluster.delete("web").await;
    cluster.gone("web").await;
    assert_eq!(azure.state().leftovers(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_at_priority_200_is_narrowed_and_removed() {
    is_narrowed_and_removed_after(|rule, _| rule["properties"]["priority"] = 200.into()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_of_an_older_stock_is_narrowed_and_removed() {
    let name = |uid: &str| format!("a{:.31}-TCP-443-Internet", uid.replace('-', ""));
    is_narrowed_and_removed_after(|rule, uid| rule["name"] = name(uid).into()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_misspelt_internal_annotation_gets_no_public_address() {
    let Some((cluster, azure, _cloudgate)) = start().await else { return };
    cluster.create(manifest("admin", 443, &[("azure-loadbalancer-internal", "true")])).await;
    let message = refused(&cluster, "admin", "MisspeltAnnotation").await;
    assert!(message.contains(INTERNAL.0), "{message}");
    assert_eq!(azure.state().leftovers(), [""; 0]);
}
