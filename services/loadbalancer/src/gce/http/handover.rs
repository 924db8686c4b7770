//! A route moves from a healthy backend service to another only once that is healthy too.
//!
//! Google probes a backend service only while a URL map leads to it. So the map first leads there for a host
//! name that no client knows, while the route stays where it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::once,
};

use cloudgate_gce::Link;
use serde_json::{Value, json};

use crate::gce::{
    plan::CloudView,
    world::{items, text, texts},
};

/// Begins the names of those hosts and of their path matchers.
const WARM_UP: &str = "warm-up-";

/// A host and a path pattern. An empty one stands for the default.
type Route<'a> = (&'a str, &'a str);

/// The backend service that each route leads to.
pub fn routes(map: &Value) -> BTreeMap<Route<'_>, &str> {
    let mut routes = BTreeMap::from([(("", ""), text(&map["defaultService"]))]);
    let matchers = items(&map["pathMatchers"]);
    let by_name = BTreeMap::from_iter(matchers.iter().map(|matcher| (text(&matcher["name"]), matcher)));
    for rule in items(&map["hostRules"]) {
        let name = text(&rule["pathMatcher"]);
        let Some(matcher) = by_name.get(name).filter(|_| !name.starts_with(WARM_UP)) else { continue };
        for host in texts(&rule["hosts"]) {
            routes.insert((host, ""), text(&matcher["defaultService"]));
            for paths in items(&matcher["pathRules"]) {
                routes.extend(texts(&paths["paths"]).map(|path| ((host, path), text(&paths["service"]))));
            }
        }
    }
    routes.retain(|_, service| !service.is_empty());
    routes
}

/// Where `routes` send the requests of `route`. As in a URL map, the best match of the host is found first, and
/// then the longest of that host's paths.
fn service_for<'a>(routes: &BTreeMap<Route<'_>, &'a str>, (host, path): Route<'_>) -> Option<&'a str> {
    let get = |host: &str, path: &str| routes.get(&(host, path)).copied();
    let wildcards = (0..=host.len()).filter_map(|start| Some(format!("*{}", host.get(start..)?)));
    let mut hosts = once(host.to_owned()).chain(wildcards);
    let Some(host) = hosts.find(|host| get(host, "").is_some()) else { return get("", "") };
    let prefixes = path.rmatch_indices('/').filter_map(|(end, _)| Some(format!("{}/*", path.get(..end)?)));
    once(path.to_owned()).chain(prefixes).find_map(|path| get(&host, &path)).or_else(|| get(&host, ""))
}

/// The backend services between which a route is to move. Only their health is read.
pub fn contested<'a>(present: &'a Value, wanted: &'a Value) -> BTreeSet<&'a str> {
    let before = routes(present);
    let moves =
        routes(wanted).into_iter().filter_map(|(route, new)| Some([service_for(&before, route)?, new]));
    moves.filter(|[old, new]| old != new).flatten().collect()
}

/// Leaves the routes of `wanted` that cannot move yet as they are. Returns the backend services that they wait for.
pub fn hold(cloud: CloudView<'_>, link: &Link, wanted: &mut Value) -> BTreeSet<String> {
    let mut awaited = BTreeSet::new();
    let Some(present) = cloud.world.get(link) else { return awaited };
    let before = routes(present);
    let is_healthy = |service: &str| cloud.world.healthy.contains(service);
    // A preview goes on as if each passed its checks once it is probed.
    let is_probed =
        |service: &str| items(&present["pathMatchers"]).iter().any(|it| it["defaultService"] == service);
    let mut hold_route = |route: Route<'_>, service: &mut Value| {
        let new = text(service).to_owned();
        let is_ready = is_healthy(&new) || cloud.is_preview && is_probed(&new);
        if let Some(old) =
            service_for(&before, route).filter(|old| *old != new && is_healthy(old) && !is_ready)
        {
            *service = old.into();
            awaited.insert(new);
        }
    };
    hold_route(("", ""), &mut wanted["defaultService"]);
    // `wanted` has a matcher for each host, in the same order, and a rule for each pattern.
    let mut hosts = items(&wanted["hostRules"]).to_vec();
    let mut matchers = items(&wanted["pathMatchers"]).to_vec();
    for (rule, matcher) in hosts.iter().zip(&mut matchers) {
        let host = text(&rule["hosts"][0]);
        hold_route((host, ""), &mut matcher["defaultService"]);
        for paths in matcher["pathRules"].as_array_mut().into_iter().flatten() {
            let path = text(&paths["paths"][0]).to_owned();
            hold_route((host, &path), &mut paths["service"]);
        }
    }
    for (index, service) in awaited.iter().enumerate() {
        // Any client can send any host name, so this one has the id that the cloud has drawn for the service.
        let resource = cloud.settings.location.link(service).and_then(|link| cloud.world.get(&link));
        let id = resource.and_then(|it| it["id"].as_str()).unwrap_or("new");
        let name = format!("{WARM_UP}{index}");
        hosts.push(json!({"hosts": [format!("{name}-{id}.invalid")], "pathMatcher": name}));
        matchers.push(json!({"name": name, "defaultService": service}));
    }
    wanted["hostRules"] = hosts.into();
    wanted["pathMatchers"] = matchers.into();
    awaited
}
