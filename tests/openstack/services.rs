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
    nodes::Server,
};

pub const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
const NODE_RANGE: &str = "192.0.2.0/24";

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

pub async fn active(bed: &Bed, id: &str) -> Value {
    until("the load balancer is active", async || {
        let balancer = bed.api.get(format!("{OCTAVIA}/loadbalancers/{id}"), "loadbalancer").await;
        assert_ne!(balancer["provisioning_status"], "ERROR");
        (balancer["provisioning_status"] == "ACTIVE").then_some(balancer)
    })
    .await
}

async fn open_as_stock_does(bed: &Bed, uid: &str, node_port: &Value, node: &Server) {
    let group = json!({"name": format!("lb-sg-{uid}-default-old"),
        "description": format!("Security Group for default/old Service LoadBalancer in cluster {NAME}")});
    let group = bed.api.create(format!("{NEUTRON}/security-groups"), "security_group", group).await;
    let rules = format!("{NEUTRON}/security-group-rules");
    for rule in items(&group["security_group_rules"]) {
        bed.api.call("DELETE", format!("{rules}/{}", text(&rule["id"])), Value::Null).await;
    }
    let rule = json!({"security_group_id": group["id"], "direction": "ingress", "protocol": "tcp", "ethertype": "IPv4",
        "port_range_min": node_port, "port_range_max": node_port, "remote_ip_prefix": NODE_RANGE});
    bed.api.create(rules, "security_group_rule", rule).await;
    let url = format!("{NEUTRON}/ports/{}", node.port);
    let groups =
        [&bed.api.get(url.clone(), "port").await["security_groups"][0], &group["id"]].map(Value::clone);
    bed.api.call("PUT", url, json!({"port": {"security_groups": groups}})).await;
}

/// Waits until the Service's group opens its node ports and no more, and is on every node's port.
async fn opened(bed: &Bed, name: &str) {
    let service = ready(bed, name).await;
    let url = format!("{NEUTRON}/security-groups?name=lb-sg-{}-default-{name}", service.uid().unwrap());
    let opening = |port: &Value| format!("{} {} {NODE_RANGE}", text(&port["protocol"]), port["nodePort"]);
    let wanted = BTreeSet::from_iter(items(&json!(service)["spec"]["ports"]).iter().map(opening));
    let nodes = bed.cluster.nodes.list(&Default::default()).await.unwrap().items.len();
    until(&format!("{name} has the rules {wanted:?}"), async || {
        let group = bed.api.list(url.clone(), "security_groups").await.pop()?;
        let opening = |rule: &Value| {
            let [protocol, source] = ["protocol", "remote_ip_prefix"].map(|key| text(&rule[key]));
            format!("{} {} {source}", protocol.to_uppercase(), rule["port_range_min"])
        };
        let found = BTreeSet::from_iter(items(&group["security_group_rules"]).iter().map(opening));
        let ports =
            bed.api.list(format!("{NEUTRON}/ports?security_groups={}", text(&group["id"])), "ports").await;
        (found == wanted && ports.len() == nodes).then_some(())
    })
    .await;
}

pub async fn as_stock_leaves_one(bed: &Bed, node: &Server) {
    let mut service = manifest("old", 80, &[]);
    service["metadata"]["finalizers"] = json!(["service.kubernetes.io/load-balancer-cleanup"]);
    let service = json!(bed.cluster.create(service).await);
    let node_port = &service["spec"]["ports"][0]["nodePort"];
    open_as_stock_does(bed, text(&service["metadata"]["uid"]), node_port, node).await;
    let (name, about) = (
        format!("kube_service_{NAME}_default_old"),
        format!("Kubernetes external service default/old from cluster {NAME}"),
    );
    let member = json!({"name": "old", "address": node.address, "protocol_port": node_port, "subnet_id": given("SUBNET")});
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
    for name in ["web", "old"] {
        opened(bed, name).await;
    }
}

pub async fn remove(bed: &Bed, name: &str) {
    bed.cluster.delete(name).await;
    let is_gone = async || bed.cluster.services.get_opt(name).await.unwrap().is_none().then_some(());
    until(&format!("{name} is gone"), is_gone).await;
}

pub async fn delete(bed: &Bed) {
    remove(bed, "web").await;
    remove(bed, "old").await;
    assert_nothing_is_left(bed).await;
}

pub async fn assert_nothing_is_left(bed: &Bed) {
    let groups = bed.api.list(format!("{NEUTRON}/security-groups"), "security_groups").await;
    assert_eq!(Vec::from_iter(groups.iter().map(|group| text(&group["name"]))), ["default"]);
    let ports = bed.api.list(format!("{NEUTRON}/ports?device_owner=Octavia"), "ports").await;
    assert_eq!(ports, [Value::Null; 0]);
    let guarded =
        bed.api.list(format!("{NEUTRON}/ports?security_groups={}", text(&groups[0]["id"])), "ports").await;
    assert_eq!(guarded.len(), bed.cluster.nodes.list(&Default::default()).await.unwrap().items.len());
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
