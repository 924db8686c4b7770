//! Servers, their Nodes and their routes.

use cloudgate_tests::{
    azure::{items, text},
    cluster::new_node,
    nodes::{SHUT_DOWN, add, has_taint, is_routed, names, set_ready},
};
use serde_json::{Value, json};

use crate::{
    api::{NEUTRON, NOVA, until},
    bed::{Bed, given},
};

/// Somebody else's, outside the cluster's range.
const FOREIGN: (&str, &str) = ("172.16.0.0/12", "192.0.2.250");

pub struct Server {
    pub id: String,
    pub port: String,
    pub address: String,
}

async fn boot(bed: &Bed, name: &str) -> Server {
    let fields = json!({"name": name, "imageRef": given("IMAGE"), "flavorRef": given("FLAVOR"), "networks": [{"uuid": given("NETWORK")}]});
    let id = text(&bed.api.create(format!("{NOVA}/servers"), "server", fields).await["id"]).to_owned();
    until(&format!("{name} runs"), async || {
        let server = bed.api.get(format!("{NOVA}/servers/{id}"), "server").await;
        assert_ne!(server["status"], "ERROR", "{server}");
        (server["status"] == "ACTIVE").then_some(())
    })
    .await;
    let port = bed.api.list(format!("{NEUTRON}/ports?device_id={id}"), "ports").await.remove(0);
    Server { id, port: text(&port["id"]).into(), address: text(&port["fixed_ips"][0]["ip_address"]).into() }
}

fn range(index: usize) -> String {
    format!("10.244.{index}.0/24")
}

async fn register(bed: &Bed, name: &str, index: usize) {
    let mut node = new_node(name);
    node["spec"]["podCIDRs"] = json!([range(index)]);
    add(&bed.cluster, node).await;
}

pub async fn routed(bed: &Bed, name: &str) -> Value {
    let look = async || Some(bed.cluster.nodes.get(name).await.unwrap()).filter(is_routed);
    json!(until(&format!("{name} is initialised and routed"), look).await)
}

fn route(destination: &str, next_hop: &str) -> Value {
    json!({"destination": destination, "nexthop": next_hop})
}

async fn routes(bed: &Bed) -> Vec<Value> {
    items(&bed.api.get(format!("{NEUTRON}/routers/{}", given("ROUTER")), "router").await["routes"]).into()
}

pub async fn as_stock_leaves_one(bed: &Bed) -> Server {
    let Server { id, port, address } = boot(bed, "old").await;
    let routes = json!({"router": {"routes": [route(&range(0), &address), route(FOREIGN.0, FOREIGN.1)]}});
    bed.api.call("PUT", format!("{NEUTRON}/routers/{}/add_extraroutes", given("ROUTER")), routes).await;
    let pairs = json!({"port": {"allowed_address_pairs": [{"ip_address": range(0)}]}});
    bed.api.call("PUT", format!("{NEUTRON}/ports/{port}"), pairs).await;
    let mut node = new_node("old");
    node["spec"] = json!({"providerID": format!("openstack:///{id}"), "podCIDRs": [range(0)]});
    node["status"]["addresses"] = json!([{"type": "InternalIP", "address": address}]);
    add(&bed.cluster, node).await;
    Server { id, port, address }
}

pub async fn join(bed: &Bed) -> Vec<Server> {
    let mut servers = Vec::new();
    for (index, server_name, name) in [(1, "team/web", "teamweb.novalocal"), (2, "leaver", "leaver")] {
        let server = boot(bed, server_name).await;
        register(bed, name, index).await;
        let node = routed(bed, name).await;
        assert_eq!(node["spec"]["providerID"], format!("openstack:///{}", server.id));
        assert_eq!(node["status"]["addresses"], json!([{"type": "InternalIP", "address": server.address}]));
        let labels = [
            "topology.kubernetes.io/zone",
            "topology.kubernetes.io/region",
            "node.kubernetes.io/instance-type",
        ];
        assert_eq!(
            labels.map(|key| text(&node["metadata"]["labels"][key])),
            ["az1", "RegionOne", "m1.small"]
        );
        assert!(routes(bed).await.contains(&route(&range(index), &server.address)));
        let port = bed.api.get(format!("{NEUTRON}/ports/{}", server.port), "port").await;
        assert_eq!(port["allowed_address_pairs"][0]["ip_address"], range(index));
        servers.push(server);
    }
    servers
}

/// The router is full, so a late node gets its route only when the leaver's has gone.
pub async fn leave(bed: &Bed, leaver: &Server) {
    let late = boot(bed, "late").await;
    register(bed, "late", 3).await;
    until("late is told that the router is full", async || {
        let events = bed.cluster.events("involvedObject.name=late,reason=FailedToCreateRoute").await;
        events
            .into_iter()
            .find(|event| event.message.as_ref().is_some_and(|message| message.contains("limit of 4 routes")))
    })
    .await;

    let url = format!("{NOVA}/servers/{}", leaver.id);
    bed.api.call("POST", format!("{url}/action"), json!({"os-stop": null})).await;
    set_ready(&bed.cluster, "leaver", "Unknown").await;
    let is_tainted =
        async || has_taint(&bed.cluster.nodes.get("leaver").await.unwrap(), SHUT_DOWN).then_some(());
    until("the stopped server's Node is tainted", is_tainted).await;
    bed.api.call("DELETE", url, Value::Null).await;
    routed(bed, "late").await;
    assert_eq!(names(&bed.cluster).await, ["late", "old", "teamweb.novalocal"]);
    let routes = routes(bed).await;
    assert!(
        routes.contains(&route(&range(3), &late.address)) && routes.contains(&route(FOREIGN.0, FOREIGN.1))
    );
    assert!(routes.len() == 4 && routes.iter().all(|route| route["destination"] != range(2)), "{routes:?}");
}
