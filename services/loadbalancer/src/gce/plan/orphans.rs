//! What was made for Services that no longer exist.
//!
//! Stock's names say nothing of the cluster, and a project may hold many. So a load balancer counts as this
//! cluster's only if its backend has one of the cluster's nodes, or something that is named after its id.

use std::collections::BTreeSet;

use cloudgate_gce::Link;
use cloudgate_proto::loadbalancer::v1::{Orphan, Service};
use serde_json::Value;

use super::{
    Scene,
    sweep::{self, Claims, Sweep},
};
use crate::gce::{
    names::{Names, Shared, Side, base_name, is_base_name},
    owner::is_foreign,
    world::{items, text, texts},
};

pub struct Found {
    pub orphan: Orphan,
    /// `None` for something shared.
    pub names: Option<Names>,
}

fn is_ours(scene: Scene<'_>, names: &Names) -> bool {
    let (world, site, group) = (scene.world, &scene.settings.site, format!("/{}", names.shared.group()));
    let has_shared_check = |backend: &Value| {
        Side::BOTH
            .iter()
            .any(|side| backend["healthChecks"][0] == names.shared.probe(site, *side).check.as_str())
    };
    let has_node = |pool: &Value| {
        let members = BTreeSet::from_iter(texts(&pool["instances"]));
        scene.hosts.serving.keys().any(|host| members.contains(host.as_str()))
    };
    let has_group = |service: &Value| {
        items(&service["backends"]).iter().any(|entry| text(&entry["group"]).ends_with(&group))
    };
    let shared_backend = site.regional("backendServices").at(&names.shared.backend_prefix());
    world.get(&names.pool).is_some_and(|pool| has_shared_check(pool) || has_node(pool))
        || world.get(&names.backend).is_some_and(|service| has_shared_check(service) || has_group(service))
        || world
            .get(&names.rule)
            .is_some_and(|rule| text(&rule["backendService"]).starts_with(shared_backend.as_str()))
}

pub fn everything() -> Sweep {
    Sweep { sides: Side::BOTH.into(), ..Sweep::default() }
}

/// A load balancer is listed once, by its backend, or by its rule if that is shared.
pub fn list(scene: Scene<'_>, shared: &Shared, live: &[Service], claims: &Claims) -> Vec<Found> {
    let (world, mut seen, mut found) =
        (scene.world, BTreeSet::from_iter(live.iter().map(base_name)), Vec::new());
    let candidates =
        ["targetPools", "backendServices", "forwardingRules"].into_iter().flat_map(|kind| world.all(kind));
    for (link, resource) in
        candidates.filter(|(link, _): &(Link, _)| link.region().is_some() && is_base_name(link.name()))
    {
        let description: Value = serde_json::from_str(text(&resource["description"])).unwrap_or_default();
        let Some(service) = description["kubernetes.io/service-name"].as_str() else { continue };
        let names =
            Names::called(&scene.settings.site, shared, link.name().into(), format!("{service:.200}"));
        let is_others = world.get(&names.rule).is_some_and(|rule| is_foreign(rule, &names));
        if seen.insert(names.name.clone()) && !is_others && is_ours(scene, &names) {
            let reason = format!(
                "with the rest of its load balancer, it was made for Service {}, which is gone",
                names.service
            );
            found.push(Found { orphan: Orphan { resource: link.to_string(), reason }, names: Some(names) });
        }
    }
    // The group of a zone that has lost its nodes waits for new ones, and goes with the others.
    let uses_groups =
        world.all("instanceGroups").any(|(link, _)| link.name() == shared.group() && world.is_used(&link));
    let unused = sweep::plan(scene, shared, &everything(), claims).steps;
    for step in unused.into_iter().filter(|step| !uses_groups || step.link.kind() != "instanceGroups") {
        let reason = "it is named after this cluster's id, and no load balancer uses it".into();
        found.push(Found { orphan: Orphan { resource: step.link.to_string(), reason }, names: None });
    }
    found.sort_by(|one, other| one.orphan.resource.cmp(&other.orphan.resource));
    found
}
