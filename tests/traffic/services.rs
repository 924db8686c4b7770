//! What each setting of a Service does to packets. These cases run at once.

use cloudgate_simulators::data_plane::CLIENTS;
use cloudgate_tests::eventually;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    arrivals::Arrivals,
    bed::{Bed, Cloud, NEIGHBOUR, NODES, PODS, service},
    compute_engine,
    packets::{Path, variable},
};

pub const CLIENT: &str = CLIENTS[0].name;
pub const OTHER_CLIENT: &str = CLIENTS[1].name;

pub async fn policy_cluster_uses_every_node_and_pod(bed: &Bed) {
    let address = bed.serve(service("everywhere", 80, json!({}))).await;
    let entry_nodes = bed.entry_nodes().await;
    let path = Path::tcp(CLIENT, &address, 80);
    path.until(|answers| answers.are_from(&PODS) && entry_nodes(answers) == NODES).await;
    Arrivals::of(bed, "everywhere", Path::tcp(CLIENT, &address, 22)).await.end().await;
}

pub async fn policy_local_avoids_nodes_without_a_pod(bed: &Bed) {
    let spec = json!({"externalTrafficPolicy": "Local", "selector": {"third": "false"}});
    let address = bed.serve(service("local", 80, json!({"spec": spec}))).await;
    let path = Path::tcp(CLIENT, &address, 80);
    let answers = path.served_by(&PODS[..2]).await;
    let source = match bed.cloud {
        // An amphora is a proxy.
        Cloud::OpenStack if variable("OPENSTACK_PROVIDER") == "amphora" => "10.0.255.254".into(),
        _ => CLIENTS[0].ipv4.to_string(),
    };
    assert_eq!(Vec::from_iter(answers.sources), [source]);

    // The probes follow the pods.
    bed.cluster.edit("local", json!({"spec": {"selector": {"third": "true"}}})).await;
    path.served_by(&PODS[2..]).await;
}

pub async fn source_ranges_let_in_only_their_clients(bed: &Bed) {
    let only =
        |index: usize| json!({"spec": {"loadBalancerSourceRanges": [format!("{}/32", CLIENTS[index].ipv4)]}});
    let address = bed.serve(service("restricted", 81, only(0))).await;
    let allowed = Path::tcp(CLIENT, &address, 81);
    let refused = Path::tcp(OTHER_CLIENT, &address, 81);
    allowed.served_by(&PODS).await;
    refused.assert_closed().await;
    Arrivals::of(bed, "restricted", refused).await.end().await;
    let arrivals = Arrivals::of(bed, "restricted", allowed).await;
    arrivals.assert_some().await;

    bed.cluster.edit("restricted", only(1)).await;
    refused.served_by(&PODS).await;
    arrivals.end().await;
}

pub async fn two_services_share_an_address(bed: &Bed) {
    let mut first = service("first", 80, json!({"spec": {"selector": {"name": PODS[0]}}}));
    let mut second = service("second", 443, json!({"spec": {"selector": {"name": PODS[1]}}}));
    if bed.cloud == Cloud::Gce {
        first["spec"]["loadBalancerIP"] = compute_engine::reserve_address().await.into();
    }
    let address = bed.serve(first).await;
    if bed.cloud == Cloud::OpenStack {
        let key = "loadbalancer.openstack.org/load-balancer-id";
        let id = eventually("the first Service names its load balancer", async || {
            bed.cluster.services.get("first").await.unwrap().annotations().get(key).cloned()
        });
        second["metadata"]["annotations"] = json!({key: id.await});
    } else {
        second["spec"]["loadBalancerIP"] = address.clone().into();
    }
    assert_eq!(bed.serve(second).await, address);
    let first = Path::tcp(CLIENT, &address, 80);
    let second = Path::tcp(CLIENT, &address, 443);
    first.served_by(&PODS[..1]).await;
    second.served_by(&PODS[1..2]).await;

    let arrivals = Arrivals::of(bed, "first", first).await;
    arrivals.assert_some().await;
    bed.cluster.delete("first").await;
    bed.cluster.gone("first").await;
    arrivals.end().await;
    second.served_by(&PODS[1..2]).await;
}

pub async fn udp_is_answered(bed: &Bed) {
    let ports = json!([{"port": 53, "targetPort": 8080, "protocol": "UDP"}]);
    let address = bed.serve(service("datagrams", 53, json!({"spec": {"ports": ports}}))).await;
    Path::udp(CLIENT, &address, 53).served_by(&PODS).await;
    Arrivals::of(bed, "datagrams", Path::tcp(CLIENT, &address, 53)).await.end().await;
}

pub async fn an_internal_address_is_for_the_network_only(bed: &Bed) {
    let annotations = match bed.cloud {
        Cloud::Azure => json!({"service.beta.kubernetes.io/azure-load-balancer-internal": "true"}),
        Cloud::Gce => json!({"networking.gke.io/load-balancer-type": "Internal"}),
        Cloud::OpenStack => json!({"service.beta.kubernetes.io/openstack-internal-load-balancer": "true"}),
    };
    if bed.cloud == Cloud::Gce {
        compute_engine::close_within_the_network(80).await;
    }
    let address = bed.serve(service("internal", 80, json!({"metadata": {"annotations": annotations}}))).await;
    let entry_nodes = bed.entry_nodes().await;
    Path::tcp(NEIGHBOUR, &address, 80).until(|it| it.are_from(&PODS) && entry_nodes(it) == NODES).await;
    Path::tcp(CLIENT, &address, 80).assert_closed().await;
}

pub async fn affinity_keeps_a_client_on_one_node(bed: &Bed) {
    // With this policy, the pod that answers shows the node.
    let address = bed.serve(service("sticky", 80, json!({"spec": {"externalTrafficPolicy": "Local"}}))).await;
    let path = Path::tcp(CLIENT, &address, 80);
    path.served_by(&PODS).await;
    bed.cluster.edit("sticky", json!({"spec": {"sessionAffinity": "ClientIP"}})).await;
    path.until(|answers| answers.failures == 0 && answers.servers.len() == 1).await;
}

pub async fn a_deletion_closes_the_port(bed: &Bed) {
    let address = bed.serve(service("doomed", 82, json!({}))).await;
    let path = Path::tcp(CLIENT, &address, 82);
    path.served_by(&PODS).await;
    let arrivals = Arrivals::of(bed, "doomed", path).await;
    arrivals.assert_some().await;
    bed.cluster.delete("doomed").await;
    bed.cluster.gone("doomed").await;
    arrivals.end().await;
}

pub async fn azure_serves_without_a_floating_ip_and_with_ha_ports(bed: &Bed) {
    let annotated = |name: &str, keys: &[&str]| {
        let annotations = keys.iter().map(|key| (format!("service.beta.kubernetes.io/azure-{key}"), "true"));
        service(name, 80, json!({"metadata": {"annotations": Value::from_iter(annotations)}}))
    };
    let translated = annotated("translated", &["disable-load-balancer-floating-ip"]);
    Path::tcp(CLIENT, &bed.serve(translated).await, 80).served_by(&PODS).await;
    let all_ports =
        annotated("all-ports", &["load-balancer-internal", "load-balancer-enable-high-availability-ports"]);
    Path::tcp(NEIGHBOUR, &bed.serve(all_ports).await, 80).served_by(&PODS).await;
}
