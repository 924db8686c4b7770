//! Octavia accepts each kind of write, and then shows what was asked for.

use std::collections::BTreeSet;

use cloudgate_tests::{
    azure::{items, text},
    cluster::{address_of, manifest},
};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    api::{NEUTRON, OCTAVIA, until},
    bed::{Bed, given},
    services::{ID, active, ready, remove},
};

const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
const OPEN: &str = r#"["0.0.0.0/0"] -1 50000 {}"#;

/// `null` takes one off.
fn annotations(short: Value) -> Value {
    let full = |(key, value): (&String, &Value)| (format!("loadbalancer.openstack.org/{key}"), value.clone());
    Value::Object(short.as_object().unwrap().iter().map(full).collect())
}

fn words(values: &[&Value]) -> String {
    let word = |value: &&Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    Vec::from_iter(values.iter().map(word)).join(" ")
}

/// A listener's settings, then those of its pool, monitor and members.
async fn line(bed: &Bed, link: &Value) -> Option<String> {
    let read = async |kind: &str, id: &Value| {
        Some(bed.api.get(format!("{OCTAVIA}/{kind}s/{}", id.as_str()?), kind).await)
    };
    let listener = read("listener", &link["id"]).await?;
    let pool = read("pool", &listener["default_pool_id"]).await?;
    let monitor = read("healthmonitor", &pool["healthmonitor_id"]).await.unwrap_or_default();
    let members = bed.api.get(format!("{OCTAVIA}/pools/{}/members", pool["id"].as_str()?), "members").await;
    let member = items(&members).first()?;
    let keys = "protocol protocol_port allowed_cidrs connection_limit timeout_client_data insert_headers";
    Some(format!(
        "{} > {} > {} > {} on {}",
        words(&Vec::from_iter(keys.split(' ').map(|key| &listener[key]))),
        words(&[&pool["protocol"], &pool["lb_algorithm"], &pool["session_persistence"]["type"]]),
        words(&[&monitor["type"], &monitor["delay"]]),
        items(&members).len(),
        words(&[&member["protocol_port"], &member["monitor_port"]]),
    ))
}

/// Waits until the load balancer has these listeners and no others, and `plan` has nothing to add.
async fn shows(bed: &Bed, id: &str, lines: &[String]) -> Value {
    let (wanted, mut last) = (BTreeSet::from_iter(lines.iter().cloned()), BTreeSet::new());
    until(&format!("{id} has {wanted:?}"), async || {
        let (balancer, mut found) = (active(bed, id).await, BTreeSet::new());
        for link in items(&balancer["listeners"]) {
            found.insert(line(bed, link).await?);
        }
        if std::mem::replace(&mut last, found.clone()) != found {
            println!("    {found:?}");
        }
        (found == wanted && bed.plan(None).await.0 == Some(0)).then_some(())
    })
    .await;
    active(bed, id).await
}

fn plain(port: u16, node_port: u16) -> String {
    format!("TCP {port} {OPEN} > TCP ROUND_ROBIN null > null null > 3 on {node_port} null")
}

async fn create(bed: &Bed, name: &str, annotations: Value, spec: Value) -> String {
    let mut service = manifest(name, 80, &[]);
    service["metadata"]["annotations"] = annotations;
    service["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    bed.cluster.create(service).await;
    ready(bed, name).await.annotations()[ID].clone()
}

fn port(number: u16, node_port: u16) -> Value {
    json!([{"port": number, "nodePort": node_port}])
}

/// Sets much at creation, changes each setting by an edit, and takes all away again.
pub async fn each_is_set_changed_and_removed(bed: &Bed) {
    let floating = json!({"floating_network_id": given("PUBLIC")});
    let floating = bed.api.create(format!("{NEUTRON}/floatingips"), "floatingip", floating).await;
    let floating_url = format!("{NEUTRON}/floatingips/{}", text(&floating["id"]));
    let first = json!({"proxy-protocol": "v2", "enable-health-monitor": "true", "connection-limit": "500",
        "timeout-client-data": "60000", "lb-method": "LEAST_CONNECTIONS"});
    let ports = json!([{"name": "a", "port": 80, "nodePort": 30001},
        {"name": "b", "port": 53, "protocol": "UDP", "nodePort": 30002}]);
    let spec = json!({"ports": ports, "externalTrafficPolicy": "Local", "healthCheckNodePort": 30003,
        "sessionAffinity": "ClientIP", "loadBalancerSourceRanges": ["198.18.0.0/15"],
        "loadBalancerIP": floating["floating_ip_address"]});
    let id = &create(bed, "rich", annotations(first), spec).await;
    let rich = |front: &str, pool: &str, node_port: u16| {
        let listener = format!(r#"{front} ["198.18.0.0/15"] 500 60000 {{}}"#);
        format!("{listener} > {pool} LEAST_CONNECTIONS SOURCE_IP > HTTP 5 > 3 on {node_port} 30003")
    };
    shows(bed, id, &[rich("TCP 80", "PROXYV2", 30001), rich("UDP 53", "UDP", 30002)]).await;
    assert_eq!(address_of(&ready(bed, "rich").await).unwrap(), floating["floating_ip_address"]);

    let second = json!({"proxy-protocol": null, "x-forwarded-for": "true", "connection-limit": null,
        "timeout-client-data": null, "lb-method": null, "health-monitor-delay": "9"});
    let spec = json!({"externalTrafficPolicy": "Cluster", "healthCheckNodePort": null, "sessionAffinity": "None",
        "sessionAffinityConfig": null, "loadBalancerSourceRanges": null});
    bed.cluster.edit("rich", json!({"metadata": {"annotations": annotations(second)}, "spec": spec})).await;
    let forwarding = OPEN.replace("{}", r#"{"X-Forwarded-For":"true"}"#);
    let lines = [
        format!("HTTP 80 {forwarding} > HTTP ROUND_ROBIN null > TCP 9 > 3 on 30001 null"),
        format!("UDP 53 {OPEN} > UDP ROUND_ROBIN null > UDP-CONNECT 9 > 3 on 30002 null"),
    ];
    shows(bed, id, &lines).await;

    let third = annotations(json!({"x-forwarded-for": null, "enable-health-monitor": null}));
    bed.cluster
        .edit("rich", json!({"metadata": {"annotations": third}, "spec": {"ports": port(80, 30004)}}))
        .await;
    shows(bed, id, &[plain(80, 30004)]).await;

    create(bed, "guest", json!({ID: id}), json!({"ports": port(81, 30005)})).await;
    shows(bed, id, &[plain(80, 30004), plain(81, 30005)]).await;
    remove(bed, "guest").await;
    let balancer = shows(bed, id, &[plain(80, 30004)]).await;
    assert!(!balancer["tags"].to_string().contains("guest"), "{balancer}");

    let inside = json!({"metadata": {"annotations": {INTERNAL: "true"}}, "spec": {"loadBalancerIP": null}});
    bed.cluster.edit("rich", inside).await;
    until("rich has its private address", async || {
        (address_of(&ready(bed, "rich").await)? == balancer["vip_address"]).then_some(())
    })
    .await;
    remove(bed, "rich").await;
    let kept = bed.api.get(floating_url.clone(), "floatingip").await;
    assert_eq!([&kept["id"], &kept["port_id"]], [&floating["id"], &Value::Null]);
    bed.api.call("DELETE", floating_url, Value::Null).await;
}

/// For a provider that runs in serial mode, without cascades or a configured network.
pub async fn piece_by_piece(bed: &Bed) {
    let start = bed.requests().len();
    create(bed, "serial", json!({}), json!({"ports": port(80, 30001)})).await;
    remove(bed, "serial").await;
    let writes = bed.writes_since(start);
    let count = |method, kind| writes.iter().filter(|it| it.starts_with(method) && it.contains(kind)).count();
    let counts = [count("POST", "/members"), count("POST", "/floatingips"), count("DELETE", "/listeners/")];
    assert_eq!(counts, [3, 1, 1], "{writes:?}");
}
