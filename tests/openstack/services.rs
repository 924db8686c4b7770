//! Services and their load balancers.

use std::collections::BTreeSet;

use cloudgate_tests::{
    azure::{items, text},
    cluster::{NAME, address_of, manifest},
};
use k8s_openapi::api::core::v1::Service;
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{
    api::{NEUTRON, OCTAVIA, until},
    bed::{Bed, given},
};

const ID: &str = "loadbalancer.openstack.org/load-balancer-id";

pub async fn ready(bed: &Bed, name: &str) -> Service {
    until(&format!("{name} is ready"), async || {
        let service = bed.cluster.services.get(name).await.unwrap();
        let mut conditions = service.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions
            .any(|condition| condition.type_ == "LoadBalancerReady" && condition.status == "True")
            .then_some(service)
    })
    .await
}

async fn active(bed: &Bed, id: &str) -> Value {
    until("the load balancer is active", async || {
        let balancer = bed.api.get(format!("{OCTAVIA}/loadbalancers/{id}"), "loadbalancer").await;
        assert_ne!(balancer["provisioning_status"], "ERROR");
        (balancer["provisioning_status"] == "ACTIVE").then_some(balancer)
    })
    .await
}

pub async fn as_stock_leaves_one(bed: &Bed, node_address: &str) {
    let mut service = manifest("old", 80, &[]);
    service["metadata"]["finalizers"] = json!(["service.kubernetes.io/load-balancer-cleanup"]);
    let node_port = json!(bed.cluster.create(service).await)["spec"]["ports"][0]["nodePort"].take();
    let (name, about) = (
        format!("kube_service_{NAME}_default_old"),
        format!("Kubernetes external service default/old from cluster {NAME}"),
    );
    let member = json!({"name": "old", "address": node_address, "protocol_port": node_port, "subnet_id": given("SUBNET")});
    let pool = json!({"name": format!("pool_0_{name}"), "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": [member]});
    let listener = json!({"name": format!("listener_0_{name}"), "protocol": "TCP", "protocol_port": 80, "tags": [name],
        "connection_limit": -1, "allowed_cidrs": ["0.0.0.0/0"], "default_pool": pool, "timeout_client_data": 50000,
        "timeout_member_connect": 5000, "timeout_member_data": 50000, "timeout_tcp_inspect": 0});
    let tree = json!({"name": name, "description": about, "provider": "amphora", "vip_subnet_id": given("SUBNET"),
        "tags": [name], "listeners": [listener]});
    let made = bed.api.create(format!("{OCTAVIA}/loadbalancers"), "loadbalancer", tree).await;
    let balancer = active(bed, text(&made["id"])).await;
    let floating = json!({"floating_network_id": given("PUBLIC"), "port_id": balancer["vip_port_id"], "description": format!("Floating IP for {about}")});
    let address =
        bed.api.create(format!("{NEUTRON}/floatingips"), "floatingip", floating).await["floating_ip_address"]
            .take();
    let annotations =
        json!({ID: balancer["id"], "loadbalancer.openstack.org/load-balancer-address": address});
    bed.cluster.edit("old", json!({"metadata": {"annotations": annotations}})).await;
    let status =
        Patch::Merge(json!({"status": {"loadBalancer": {"ingress": [{"ip": address, "ipMode": "VIP"}]}}}));
    bed.cluster.services.patch_status("old", &Default::default(), &status).await.unwrap();
}

/// Waits until the load balancer sends each port of the Service to every node's node port, and no more.
async fn served(bed: &Bed, name: &str) -> Value {
    let service = ready(bed, name).await;
    let (nodes, mut wanted) =
        (json!(bed.cluster.nodes.list(&Default::default()).await.unwrap().items), BTreeSet::new());
    for port in items(&json!(service)["spec"]["ports"]) {
        let path = |node: &Value| {
            format!(
                "{} {} {} {}",
                port["protocol"], port["port"], node["status"]["addresses"][0]["address"], port["nodePort"]
            )
        };
        wanted.extend(items(&nodes).iter().map(path));
    }
    until(&format!("{name} is served as {wanted:?}"), async || {
        let (balancer, mut found) = (active(bed, &service.annotations()[ID]).await, BTreeSet::new());
        for link in items(&balancer["listeners"]) {
            let listener =
                bed.api.get(format!("{OCTAVIA}/listeners/{}", text(&link["id"])), "listener").await;
            let members = bed
                .api
                .get(format!("{OCTAVIA}/pools/{}/members", listener["default_pool_id"].as_str()?), "members")
                .await;
            let path = |member: &Value| {
                format!(
                    "{} {} {} {}",
                    listener["protocol"],
                    listener["protocol_port"],
                    member["address"],
                    member["protocol_port"]
                )
            };
            found.extend(items(&members).iter().map(path));
        }
        (found == wanted).then_some(balancer)
    })
    .await
}

pub async fn create_and_edit(bed: &Bed) {
    bed.cluster.create(manifest("web", 80, &[])).await;
    let (balancer, address) = (served(bed, "web").await, address_of(&ready(bed, "web").await).unwrap());
    assert_eq!(balancer["name"], format!("kube_service_{NAME}_default_web"));
    let floating = bed
        .api
        .list(format!("{NEUTRON}/floatingips?port_id={}", text(&balancer["vip_port_id"])), "floatingips")
        .await;
    assert_eq!(floating[0]["floating_ip_address"], address);

    let ports = json!([{"name": "tls", "port": 443}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let monitored = json!({"loadbalancer.openstack.org/enable-health-monitor": "true"});
    bed.cluster.edit("web", json!({"metadata": {"annotations": monitored}, "spec": {"ports": ports}})).await;
    assert_eq!(served(bed, "web").await["id"], balancer["id"]);
    until("each pool has a monitor, and the old pool has gone", async || {
        let pools =
            bed.api.list(format!("{OCTAVIA}/pools?loadbalancer_id={}", text(&balancer["id"])), "pools").await;
        (pools.len() == 2 && pools.iter().all(|pool| pool["healthmonitor_id"].is_string())).then_some(())
    })
    .await;
    served(bed, "web").await;
    assert_eq!(address_of(&ready(bed, "web").await), Some(address));
    // The nodes that joined are members of the load balancer that was taken over, too.
    served(bed, "old").await;
}

pub async fn delete(bed: &Bed) {
    for name in ["web", "old"] {
        bed.cluster.delete(name).await;
        until(&format!("{name} is gone"), async || {
            bed.cluster.services.get_opt(name).await.unwrap().is_none().then_some(())
        })
        .await;
    }
    for (server, kind) in [
        (OCTAVIA, "loadbalancers"),
        (OCTAVIA, "listeners"),
        (OCTAVIA, "pools"),
        (OCTAVIA, "healthmonitors"),
        (NEUTRON, "floatingips"),
    ] {
        assert_eq!(bed.api.list(format!("{server}/{kind}"), kind).await, [Value::Null; 0], "{kind}");
    }
}
