//! An HTTP(S) load balancer, built from the back to the front. What it no longer needs goes last.

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_gce::{Link, Location, Verb};
use cloudgate_proto::loadbalancer::v1::{Certificate, HostRule, HttpLoadBalancer};
use cloudgate_runtime::Failure;
use md5::{Digest, Md5};
use serde_json::{Value, json};
use tonic::Code;

use super::{
    backends::{self, endpoints, node_port},
    fronts::{self, fronts},
    handover,
    names::{Front, Names, maker_of},
    protection,
};
use crate::gce::{
    canonical::{port_range, runs},
    names::{Shared, hex},
    plan::{CloudView, Plan, differences, firewalls, groups},
    world::{World, text, texts},
};
use crate::guard::BEYOND_SERVICE;

/// With such a map, ingress-gce sends plain HTTP on to HTTPS.
const REDIRECT_MAP: &str = "/urlMaps/k8s2-rm-";

pub struct Wish<'a> {
    pub balancer: &'a HttpLoadBalancer,
    pub names: &'a Names,
    pub url_map: &'a Value,
    /// Set if a backend has a node port.
    pub shared: Option<&'a Shared>,
}

/// An address or a certificate of the user's.
fn by_name(
    cloud: CloudView<'_>,
    wish: &Wish<'_>,
    kind: &str,
    field: &str,
    name: &str,
) -> Result<Link, Failure> {
    let link = cloud.settings.location.global(kind).at(name);
    let Some(resource) = cloud.world.get(&link) else {
        let message = format!("{field}: the project has no {name:.100?} among its global {kind}");
        return Err(Failure::precondition("CloudResourceNotFound", message).at(field));
    };
    // What was made for another Ingress is that one's, unless this one has been served with it all along.
    let proxy = cloud.world.get(&wish.names.secure.proxy).unwrap_or(&Value::Null);
    let is_in_use = texts(&proxy["sslCertificates"]).any(|it| it == link.as_str())
        || fronts::current_ip(cloud.world, wish.names).is_some_and(|ip| resource["address"] == ip);
    let is_an_ingresss = name.starts_with("k8s2-") && !wish.names.has(&link);
    if is_an_ingresss && !is_in_use {
        let message = format!("{field}: {name} belongs to {}", maker_of(&link, resource));
        return Err(Failure::precondition(BEYOND_SERVICE, message).at(field));
    }
    Ok(link)
}

fn check_node_ports(ports: &BTreeSet<u16>) -> Result<(), Failure> {
    const FIELD: &str = "load_balancer.backends.node_port";
    let is_the_nodes = |port: &&u16| firewalls::NODES_OWN_PORTS.iter().any(|range| range.contains(port));
    ports.iter().find(is_the_nodes).map_or(Ok(()), |port| {
        let message =
            format!("{FIELD}: {port} is a port of the nodes themselves; name a Service's node port");
        Err(Failure::precondition(BEYOND_SERVICE, message).at(FIELD))
    })
}

/// The address, once it is reserved. A rule's own is reserved as it is, so that it can never be lost.
fn address(
    plan: &mut Plan,
    cloud: CloudView<'_>,
    wish: &Wish<'_>,
) -> Result<Option<(Link, String)>, Failure> {
    let names = wish.names;
    let world = cloud.world;
    let current = fronts::current_ip(world, names);
    let link = match wish.balancer.address_name.as_str() {
        "" if world.has(&names.address) => names.address.clone(),
        "" => match world
            .all("addresses")
            .find(|(_, address)| current.as_ref().is_some_and(|ip| address["address"] == *ip))
        {
            Some((link, _)) => link,
            None => {
                plan.insert(&names.address, json!({"description": names.description, "address": current}));
                return Ok(None);
            }
        },
        name => by_name(cloud, wish, "addresses", "load_balancer.address_name", name)?,
    };
    let reserved =
        world.get(&link).filter(|address| address["status"] != "RESERVING").map(|it| text(&it["address"]));
    let ip = reserved
        .ok_or_else(|| Failure::new(Code::Aborted, "CloudConflict", "its address is still being reserved"))?;
    let is_rival = |(other, rule): &(Link, &Value)| {
        let clashes = |front: &&Front| *other != front.rule && rule["portRange"] == front.ports;
        !wish.balancer.address_name.is_empty()
            && rule["IPAddress"] == ip
            && fronts(wish.balancer, names).iter().any(clashes)
    };
    if let Some((rival, rule)) = world.all("forwardingRules").find(is_rival) {
        return Err(Failure::precondition(
            "AddressInUse",
            format!("load_balancer.address_name: {ip} is in use by {}", maker_of(&rival, rule)),
        ));
    }
    Ok(Some((link, ip.into())))
}

fn certificates(plan: &mut Plan, cloud: CloudView<'_>, wish: &Wish<'_>) -> Result<Vec<Link>, Failure> {
    let mut links = Vec::new();
    for Certificate { chain, private_key, cloud_name } in &wish.balancer.certificates {
        let link = match cloud_name.as_str() {
            "" => cloud.settings.location.global("sslCertificates").at(&wish.names.certificate(chain)),
            name => by_name(cloud, wish, "sslCertificates", "load_balancer.certificates.cloud_name", name)?,
        };
        if !links.contains(&link) {
            if !cloud.world.has(&link) {
                plan.insert(&link, json!({"description": wish.names.description, "certificate": chain, "privateKey": private_key}));
            }
            links.push(link);
        }
    }
    Ok(links)
}

pub fn url_map(location: &Location, balancer: &HttpLoadBalancer, names: &Names) -> Value {
    let services = location.global("backendServices");
    let named =
        balancer.backends.iter().map(|backend| (&backend.name, services.at(&backends::name(names, backend))));
    let services = BTreeMap::from_iter(named);
    let default = services.get(&balancer.default_backend);
    let mut hosts = Vec::new();
    let mut matchers = Vec::new();
    for HostRule { host, paths } in &balancer.hosts {
        let host = if host.is_empty() { "*" } else { host };
        let name = format!("host{}", hex(&Md5::digest(host)));
        let mut patterns = BTreeMap::new();
        // A pattern may stand only once, and an exact rule wins over a prefix.
        for rule in paths.iter().filter(|rule| !rule.exact).chain(paths.iter().filter(|rule| rule.exact)) {
            let stem = rule.path.trim_end_matches('/');
            let own =
                if rule.exact { vec![rule.path.clone()] } else { vec![stem.into(), format!("{stem}/*")] };
            patterns.extend(
                own.into_iter()
                    .filter(|pattern| !pattern.is_empty())
                    .map(|it| (it, services.get(&rule.backend))),
            );
        }
        let rules = Vec::from_iter(
            patterns.iter().map(|(pattern, service)| json!({"paths": [pattern], "service": service})),
        );
        hosts.push(json!({"hosts": [host], "pathMatcher": name}));
        matchers.push(json!({"name": name, "defaultService": default, "pathRules": rules}));
    }
    json!({"defaultService": default, "hostRules": hosts, "pathMatchers": matchers})
}

/// Says whether a rule may lead to it.
fn proxy(
    plan: &mut Plan,
    world: &World,
    wish: &Wish<'_>,
    link: &Link,
    certificates: Option<&[Link]>,
) -> bool {
    let map = json!({"urlMap": wish.names.map});
    let listed = json!({"sslCertificates": certificates});
    let Some(present) = world.get(link) else {
        plan.insert(link, json!({"description": wish.names.description, "urlMap": wish.names.map, "sslCertificates": certificates}));
        return false;
    };
    // One write swaps the whole list. Its order matters, since the first is the default.
    if certificates.is_some() && present["sslCertificates"] != listed["sslCertificates"] {
        let details = Some(differences(&listed, present)).filter(|details| !details.is_empty());
        let details = details.unwrap_or_else(|| vec!["sslCertificates: another order".into()]);
        plan.push(link, Verb::Call("setSslCertificates"), vec![listed], details);
    } else if present["urlMap"] != map["urlMap"] && !text(&present["urlMap"]).contains(REDIRECT_MAP) {
        let details = differences(&map, present);
        plan.push(link, Verb::Call("setUrlMap"), vec![map], details);
    }
    true
}

/// Ports open before a backend has them, and close only `at_last`, when none has.
fn firewall(plan: &mut Plan, cloud: CloudView<'_>, wish: &Wish<'_>, at_last: bool) -> Result<(), Failure> {
    let link = &wish.names.firewall;
    let all = &wish.balancer.backends;
    let pods = all.iter().flat_map(endpoints).filter(|pod| cloud.hosts.carriers.contains_key(&pod.node_name));
    let ports = BTreeSet::from_iter(
        all.iter().filter_map(node_port).chain(pods.filter_map(|pod| pod.port.try_into().ok())),
    );
    // A rule with no ports would open them all.
    if ports.is_empty() {
        if at_last && cloud.hosts.is_complete() {
            plan.discard(cloud.world, link);
        }
        return Ok(());
    }
    let open = cloud
        .world
        .get(link)
        .filter(|_| !at_last)
        .into_iter()
        .flat_map(|rule| texts(&rule["allowed"][0]["ports"]));
    let ports = runs(ports.into_iter().map(|port| (port, port)).chain(open.filter_map(port_range)));
    // Nodes are only ever added to the groups, so a tag may be that of a member that this call does not list.
    let groups = cloud.world.members.iter().filter(|(group, _)| group.kind() == "instanceGroups");
    let mut members = groups.flat_map(|(_, members)| members.iter());
    let has_all_nodes = at_last && members.all(|member| cloud.hosts.has(&cloud.settings.location, member));
    let wanted = json!({
        "description": wish.names.description,
        "allowed": [{"IPProtocol": "tcp", "ports": ports}],
        "sourceRanges": cloud.settings.proxy_ranges(),
        "destinationRanges": [],
        "targetTags": firewalls::tags(cloud, link, has_all_nodes)?,
        "priority": firewalls::PRIORITY,
    });
    firewalls::want(plan, cloud, link, wanted);
    Ok(())
}

/// Everything of the load balancer's own that exists, from the front to the back.
pub fn parts(world: &World, names: &Names) -> Vec<Link> {
    let mut parts = Vec::from_iter(names.single_parts().into_iter().filter(|link| world.has(link)).cloned());
    for kind in ["sslCertificates", "backendServices", "healthChecks", "networkEndpointGroups"] {
        let prefix =
            if kind == "sslCertificates" { &names.certificate_prefix } else { &names.backend_prefix };
        parts.extend(world.all(kind).map(|(link, _)| link).filter(|link| link.name().starts_with(prefix)));
    }
    parts
}

/// Deletes the parts that are not `kept`, each once nothing uses it.
pub fn clear(plan: &mut Plan, world: &World, names: &Names, kept: impl Fn(&Link) -> bool) {
    let is_served = |ip: &Value| world.all("forwardingRules").any(|(_, rule)| rule["IPAddress"] == *ip);
    for link in parts(world, names).iter().filter(|link| !kept(link)) {
        let resource = world.get(link).unwrap_or(&Value::Null);
        if *link == names.address && is_served(&resource["address"]) {
            continue;
        }
        if let Some(step) = plan.discard(world, link) {
            step.change.can_cut_traffic = matches!(link.kind(), "forwardingRules" | "firewalls");
            step.change.changes_address = *link == names.address;
            plan.frees.ports.extend(
                resource["portName"].as_str().filter(|name| name.starts_with("port")).map(Into::into),
            );
        }
    }
}

/// As for a conflict, the executor reads again for a while before it gives up.
fn not_healthy(wish: &Wish<'_>, service: &str) -> Failure {
    let mut all = wish.balancer.backends.iter();
    let backend = all.find(|backend| service.ends_with(&backends::name(wish.names, backend)));
    let name = backend.map_or("", |backend| &backend.name);
    let message = format!(
        "backend {name:.100?} ({service}) has yet to pass a health check, so its requests still go to the old one"
    );
    Failure::new(Code::Aborted, "BackendNotHealthy", message)
}

pub fn ensure(cloud: CloudView<'_>, wish: &Wish<'_>) -> Result<Plan, Failure> {
    let world = cloud.world;
    let names = wish.names;
    let all = &wish.balancer.backends;
    let mut plan = Plan::default();
    let node_ports = BTreeSet::from_iter(all.iter().filter_map(node_port));
    check_node_ports(&node_ports)?;
    firewalls::check_network(cloud)?;
    plan.warn(firewalls::warning(cloud));
    plan.warn(firewalls::disabled(cloud, &names.firewall));
    firewall(&mut plan, cloud, wish, false)?;
    let is_open = plan.steps.is_empty();
    let address = address(&mut plan, cloud, wish)?;
    let certificates = certificates(&mut plan, cloud, wish)?;
    let groups = wish.shared.and_then(|shared| groups::want(&mut plan, cloud, shared, &node_ports));
    if groups.as_ref().is_some_and(BTreeSet::is_empty) && !cloud.is_preview {
        return Err(Failure::precondition("NoNodes", "nodes: a backend with a node port needs a node"));
    }
    let ready =
        all.iter().filter(|backend| backends::want(&mut plan, cloud, wish, backend, groups.as_ref())).count();
    let mut awaited = BTreeSet::new();
    if is_open && ready == all.len() {
        let mut map = wish.url_map.clone();
        protection::check(cloud, &names.map, &map)?;
        awaited = handover::hold(cloud, &names.map, &mut map);
        plan.want(world, &names.map, map, json!({"description": names.description}));
    }
    let fronts = fronts(wish.balancer, names);
    let mut proxied = Vec::new();
    for front in &fronts {
        let own = (front.rule == names.secure.rule).then_some(&certificates[..]);
        let has_map = world.has(&names.map) && plan.steps.iter().all(|step| step.link != names.map);
        if has_map
            && own.is_none_or(|own| own.iter().all(|link| world.has(link)))
            && proxy(&mut plan, world, wish, &front.proxy, own)
        {
            proxied.push(*front);
        }
    }
    if let Some((_, ip)) = &address {
        fronts::want(&mut plan, world, names, &proxied, ip);
    }
    // The trials go before the old address does, as they would put the rules back on it.
    if plan.steps.is_empty() {
        fronts::forget(&mut plan, world, names);
    }
    if let Some((reservation, ip)) = address
        && plan.steps.is_empty()
    {
        let backends = BTreeSet::from_iter(all.iter().map(|backend| backends::name(names, backend)));
        let fronts = fronts.into_iter().flat_map(|front| [&front.rule, &front.proxy]);
        let kept = BTreeSet::from_iter(fronts.chain(&certificates).chain([
            &reservation,
            &names.map,
            &names.firewall,
        ]));
        clear(&mut plan, world, names, |link| kept.contains(link) || backends.contains(link.name()));
        match awaited.first() {
            None => firewall(&mut plan, cloud, wish, true)?,
            Some(service) if plan.steps.is_empty() => return Err(not_healthy(wish, service)),
            Some(_) => {}
        }
        plan.address = ip;
    }
    Ok(plan)
}
