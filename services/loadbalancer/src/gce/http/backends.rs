//! Backend services, on the cluster's instance groups or on network endpoint groups.

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_gce::{Link, Verb};
use cloudgate_proto::loadbalancer::v1::{HttpBackend, HttpLoadBalancer, HttpProtocol, http_backend::Target};
use serde_json::{Value, json};

use super::{names::Names, plan::Wish};
use crate::gce::{
    plan::{CloudView, Plan, groups, merged},
    world::text,
};

const ENDPOINTS_PER_CALL: usize = 500;
/// IAP and security policies cannot be copied in the call that creates a backend service, so `protection` sees to them.
const INHERITED: [&str; 9] = [
    "affinityCookieTtlSec",
    "cdnPolicy",
    "compressionMode",
    "connectionDraining",
    "customRequestHeaders",
    "customResponseHeaders",
    "enableCDN",
    "logConfig",
    "sessionAffinity",
];

pub fn node_port(backend: &HttpBackend) -> Option<u16> {
    match backend.target {
        Some(Target::NodePort(port)) => port.try_into().ok(),
        _ => None,
    }
}

pub fn endpoints(backend: &HttpBackend) -> &[cloudgate_proto::loadbalancer::v1::Endpoint] {
    match &backend.target {
        Some(Target::Endpoints(list)) => &list.items,
        _ => &[],
    }
}

/// The ports of nodes and pods that the proxies connect to.
pub fn backend_ports(balancer: &HttpLoadBalancer) -> impl Iterator<Item = u16> {
    let pods = balancer.backends.iter().flat_map(endpoints).filter_map(|pod| pod.port.try_into().ok());
    balancer.backends.iter().filter_map(node_port).chain(pods)
}

fn protocol(backend: &HttpBackend) -> (&'static str, &'static str) {
    match backend.protocol() {
        HttpProtocol::Unspecified | HttpProtocol::Http => ("HTTP", "httpHealthCheck"),
        HttpProtocol::Https => ("HTTPS", "httpsHealthCheck"),
        HttpProtocol::Http2 => ("HTTP2", "http2HealthCheck"),
    }
}

/// A change of how it is reached makes a new one, to which the URL map then moves in one write.
pub fn name(names: &Names, backend: &HttpBackend) -> String {
    name_with(names, backend, protocol(backend).0, node_port(backend).unwrap_or_default())
}

fn name_with(names: &Names, backend: &HttpBackend, protocol: &str, node_port: u16) -> String {
    names.backend(&format!("{};{protocol};{node_port}", backend.name))
}

/// What somebody has set on the backend service that the backend had with another protocol or node port.
fn inherited(cloud: CloudView<'_>, names: &Names, backend: &HttpBackend) -> Value {
    let is_predecessor = |(link, service): &(Link, &Value)| {
        let port = text(&service["portName"]).trim_start_matches("port").parse().unwrap_or_default();
        link.name() == name_with(names, backend, text(&service["protocol"]), port)
    };
    let predecessors = cloud.world.all("backendServices").filter(is_predecessor);
    let oldest = predecessors.min_by_key(|(_, service)| text(&service["creationTimestamp"]));
    let Some((_, old)) = oldest else { return json!({}) };
    let mut settings =
        Value::from_iter(INHERITED.iter().filter_map(|key| Some((*key, old.get(key)?.clone()))));
    // Only a method of its own adds such a key, and the API never shows one.
    if let Some(policy) = settings.get_mut("cdnPolicy").and_then(Value::as_object_mut) {
        policy.remove("signedUrlKeyNames");
    }
    // The API takes the other settings of logging only while that is on.
    if let Some(settings) = settings.as_object_mut().filter(|_| old["logConfig"]["enable"] != true) {
        settings.remove("logConfig");
    }
    settings
}

fn check(backend: &HttpBackend) -> Value {
    let (kind, key) = protocol(backend);
    let path = Some(backend.health_check_path.as_str()).filter(|path| !path.is_empty());
    let (port, seconds, failures) = match node_port(backend) {
        Some(port) => (json!({"port": port}), 60, 10),
        None => (json!({"portSpecification": "USE_SERVING_PORT"}), 15, 2),
    };
    json!({
        "type": kind,
        key: merged(port, json!({"requestPath": path.unwrap_or("/")})),
        "checkIntervalSec": seconds,
        "timeoutSec": seconds,
        "healthyThreshold": 1,
        "unhealthyThreshold": failures,
    })
}

fn move_endpoints<'a>(
    plan: &mut Plan,
    group: &Link,
    method: &'static str,
    members: impl Iterator<Item = &'a &'a str>,
) -> bool {
    let entry = |member: &&str| {
        let [ip, port, instance] = Vec::from_iter(member.split(' '))[..] else { return None };
        Some(json!({"ipAddress": ip, "port": port.parse::<u16>().ok()?, "instance": instance}))
    };
    let entries = Vec::from_iter(members.filter_map(entry));
    let detaches = method.starts_with("detach");
    if !entries.is_empty() {
        let bodies =
            entries.chunks(ENDPOINTS_PER_CALL).map(|chunk| json!({"networkEndpoints": chunk})).collect();
        let detail = format!("endpoints: {} {}", entries.len(), if detaches { "fewer" } else { "more" });
        plan.push(group, Verb::Call(method), bodies, vec![detail]).change.can_cut_traffic = detaches;
    }
    !entries.is_empty()
}

/// The groups, once they all exist. One that has become empty stays, since pods come back to a zone.
fn endpoint_groups(
    plan: &mut Plan,
    cloud: CloudView<'_>,
    wish: &Wish<'_>,
    backend: &HttpBackend,
    name: &str,
) -> Option<BTreeSet<Link>> {
    let world = cloud.world;
    let location = &cloud.settings.location;
    let present = world.all("networkEndpointGroups").filter(|(link, _)| link.name() == name);
    let mut wanted = BTreeMap::from_iter(present.map(|(link, _)| (link, BTreeSet::new())));
    for endpoint in endpoints(backend) {
        if let Some(host) = cloud.hosts.carriers.get(&endpoint.node_name) {
            let group = host.collection().beside("networkEndpointGroups").at(name);
            wanted.entry(group).or_default().insert(format!(
                "{} {} {}",
                endpoint.ip,
                endpoint.port,
                host.name()
            ));
        }
    }
    let before = plan.steps.len();
    let mut leaving = Vec::new();
    for (group, wanted) in &wanted {
        if !world.has(group) {
            let body = json!({"networkEndpointType": "GCE_VM_IP_PORT", "network": location.network, "subnetwork": world.default_subnet});
            plan.insert(group, merged(json!({"description": wish.names.description}), body));
            continue;
        }
        let members = world.members_of(group);
        let wanted = BTreeSet::from_iter(wanted.iter().map(String::as_str));
        let joining = &wanted - &members;
        let gone = &members - &wanted;
        // An address that has moved to another node must leave before it can join.
        let address = |member: &str| member.rsplit_once(' ').map(|(address, _)| address.to_owned());
        let addresses = BTreeSet::from_iter(joining.iter().map(|member| address(member)));
        let moved = gone.iter().filter(|member| addresses.contains(&address(member)));
        if !move_endpoints(plan, group, "detachNetworkEndpoints", moved) {
            move_endpoints(plan, group, "attachNetworkEndpoints", joining.iter());
        }
        leaving.push((group, gone));
    }
    // The old pods serve until the new ones can, in whichever zone.
    let service = world.get(&location.global("backendServices").at(name));
    let is_linked =
        |group: &Link| service.is_none_or(|it| it["backends"].to_string().contains(group.as_str()));
    if plan.steps.len() == before && wanted.keys().all(is_linked) {
        for (group, gone) in &leaving {
            move_endpoints(plan, group, "detachNetworkEndpoints", gone.iter());
        }
    }
    wanted.keys().all(|group| world.has(group)).then(|| wanted.keys().cloned().collect())
}

/// Says whether a URL map may lead to it. `instance_groups` is `None` until they are ready.
pub fn want(
    plan: &mut Plan,
    cloud: CloudView<'_>,
    wish: &Wish<'_>,
    backend: &HttpBackend,
    instance_groups: Option<&BTreeSet<Link>>,
) -> bool {
    let world = cloud.world;
    let location = &cloud.settings.location;
    let name = name(wish.names, backend);
    let before = plan.steps.len();
    let link = location.global("backendServices").at(&name);
    let check_link = location.global("healthChecks").at(&name);
    let also = json!({"description": wish.names.description});
    let has_check = plan.want(world, &check_link, check(backend), also.clone());
    let (groups, rate) = match node_port(backend) {
        Some(_) => (instance_groups.cloned(), "maxRatePerInstance"),
        None => (endpoint_groups(plan, cloud, wish, backend, &name), "maxRatePerEndpoint"),
    };
    let Some(groups) = groups.filter(|_| has_check) else { return false };
    let wanted = json!({
        "loadBalancingScheme": "EXTERNAL",
        "protocol": protocol(backend).0,
        "timeoutSec": if backend.timeout_seconds == 0 { 30 } else { backend.timeout_seconds },
        "healthChecks": [check_link],
        // A group that an internal load balancer uses too can only be balanced by rate. With every group
        // over so low a rate, traffic is spread evenly.
        "backends": groups::backends(cloud, &link, &groups, &json!({"balancingMode": "RATE", rate: 1})),
    });
    let also = if world.has(&link) { also } else { merged(inherited(cloud, wish.names, backend), also) };
    plan.want(
        world,
        &link,
        merged(wanted, json!({"portName": node_port(backend).map(groups::port_name)})),
        also,
    );
    plan.steps.len() == before
}
