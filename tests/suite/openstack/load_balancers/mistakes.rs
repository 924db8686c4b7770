//! Operators' and app teams' mistakes, with the binary between a real kube-apiserver and the simulator.

use cloudgate_tests::{
    cluster::{Cluster as Kubernetes, manifest},
    eventually,
    nodes::add,
    openstack::OpenStack as Served,
};
use kube::{ResourceExt, api::Patch};
use tonic::Code;

use super::{cluster::start, *};

const PROVIDER: &str = "standalone --controllers service --leader-elect=false";

#[tokio::test(flavor = "multi_thread")]
async fn a_service_that_is_restored_with_a_new_uid_inherits_its_address_and_leaves_nothing_over() {
    let Some((cluster, cloud, bed)) = start(GROUPS).await else { return };
    let mut provider = cluster.attach(cloud.cloudgate(PROVIDER));
    cluster.create(manifest("shop", 80, &[])).await;
    let address = cluster.address("shop").await;
    let before = bed.census();
    provider.stop("TERM").await;
    cluster.edit("shop", json!({"metadata": {"finalizers": null}})).await;
    cluster.delete("shop").await;
    cluster.gone("shop").await;
    let restored = json!(cluster.create(manifest("shop", 80, &[])).await);

    let _provider = cluster.attach(cloud.cloudgate(PROVIDER));
    assert_eq!((cluster.address("shop").await, bed.census()), (address, before));
    assert_eq!(bed.only("security_group_rules")["port_range_min"], restored["spec"]["ports"][0]["nodePort"]);
    cluster.delete("shop").await;
    cluster.gone("shop").await;
    bed.assert_nothing_is_left();
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_with_another_providers_id_get_the_security_group_or_are_named() {
    let Some(cluster) = Kubernetes::start(0).await else { return };
    let cloud =
        Served::start(Settings::default(), &format!("[LoadBalancer]\n{GROUPS}\nsubnet-id={SUBNET}")).await;
    let node = |name: &str, address: &str| {
        json!({"metadata": {"name": name}, "spec": {"providerID": format!("rke2://{name}")},
            "status": {"addresses": [{"type": "InternalIP", "address": address}]}})
    };
    let server = cloud.simulator.add_server("worker").unwrap();
    add(&cluster, node("worker", &server.address)).await;
    let _provider = cluster.attach(cloud.cloudgate(PROVIDER));
    cluster.create(manifest("web", 80, &[])).await;
    cluster.address("web").await;
    assert_eq!(items(&cloud.simulator.get("ports", &server.port).unwrap()["security_groups"]).len(), 2);

    add(&cluster, node("ghost", "10.0.7.7")).await;
    cluster.create(manifest("api", 80, &[])).await;
    let condition = cluster.condition("api", "NodePortNotFound").await;
    assert!(condition.status == "False" && condition.message.contains("node ghost:"), "{condition:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_service_with_a_misspelt_internal_annotation_gets_no_address() {
    let Some((cluster, cloud, bed)) = start("").await else { return };
    let _provider = cluster.attach(cloud.cloudgate(PROVIDER));
    let mut web = manifest("web", 80, &[]);
    web["metadata"]["annotations"] =
        json!({"service.beta.kubernetes.io/openstack-internal-loadbalancer": "true"});
    cluster.create(web).await;
    let condition = eventually("it is judged", async || {
        cluster
            .services
            .get("web")
            .await
            .unwrap()
            .status?
            .conditions?
            .into_iter()
            .find(|condition| condition.status == "True" || condition.reason == "MisspeltAnnotation")
    })
    .await;
    assert!(condition.status == "False" && condition.message.contains(INTERNAL.0), "{condition:?}");
    bed.assert_nothing_is_left();
}

fn without_octavia() -> Settings {
    Settings { missing_services: vec!["load-balancer"], ..Settings::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_octavia_the_service_controller_stays_off_and_leaves_metallbs_services_alone() {
    let Some(cluster) = Kubernetes::start(0).await else { return };
    let cloud = Served::start(without_octavia(), "").await;
    cluster.create(manifest("web", 80, &[])).await;
    let status = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}}}));
    let before = cluster.services.patch_status("web", &Default::default(), &status).await.unwrap();
    let mut provider = cluster.attach(cloud.cloudgate(PROVIDER));
    provider.says("the Service controller is off").await;
    assert_eq!(cluster.services.get("web").await.unwrap().resource_version(), before.resource_version());
}

#[tokio::test(start_paused = true)]
async fn only_a_catalog_that_was_read_and_lacks_octavia_switches_the_service_off() {
    let describe = async |bed: &Bed| {
        bed.api.describe(Request::new(DescribeRequest {})).await.err().map(|status| status.code())
    };
    for (settings, expected) in [(Settings::default(), None), (without_octavia(), Some(Code::Unimplemented))]
    {
        let bed = Bed::with(settings, "");
        bed.simulator.inject(Fault::on("POST", "/identity", Effect::Refuse(503)));
        assert_eq!(describe(&bed).await, Some(Code::Unavailable));
        bed.simulator.clear_faults();
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        assert_eq!(describe(&bed).await, expected);
    }
    assert_eq!(describe(&Bed::new("[Global]\nregion=Mars")).await, None, "a mistyped region shows in Events");
}
