//! Which load balancers are this cluster's.
//!
//! Stock's names say nothing of the cluster, and a project may hold many, with Services of the same names. So a
//! load balancer counts only if its backend has one of the cluster's nodes, or a part of it has the cluster's id.

use cloudgate_gce::Link;
use cloudgate_runtime::Failure;
use serde_json::Value;

use super::CloudView;
use crate::gce::{
    names::{CLUSTER_KEY, Names, Scheme, TRIAL, is_base_name},
    owner::is_foreign,
    record::Record,
    rule::{described, service_of},
    world::{items, text, texts},
};

pub fn is_this_clusters(cloud: CloudView<'_>, names: &Names) -> bool {
    let world = cloud.world;
    let location = &cloud.settings.location;
    // The id comes along when a backup is restored into a second cluster, which must not take from the first.
    if world.pools_of_others.contains(&names.pool)
        || world.undecided_pools.contains_key(&names.pool)
        || world.get(&names.rule).is_some_and(|it| is_foreign(it, names))
    {
        return false;
    }
    let has_shared_check = |backend: &Value| {
        let checks = Scheme::BOTH.map(|scheme| names.shared.probe(location, scheme).check);
        checks.iter().any(|check| backend["healthChecks"][0] == check.as_str())
    };
    let has_node =
        |pool: &Value| texts(&pool["instances"]).any(|instance| cloud.hosts.has(location, instance));
    let group = format!("/{}", names.shared.group());
    let has_group = |service: &Value| {
        items(&service["backends"]).iter().any(|entry| text(&entry["group"]).ends_with(&group))
    };
    let shared_backend = location.regional("backendServices").at(&names.shared.backend_prefix());
    world.get(&names.pool).is_some_and(|pool| has_shared_check(pool) || has_node(pool))
        || world.get(&names.backend).is_some_and(|service| has_shared_check(service) || has_group(service))
        || world
            .get(&names.rule)
            .is_some_and(|it| text(&it["backendService"]).starts_with(shared_backend.as_str()))
        || Record::of(world, names).is_some_and(|record| record.cluster == names.shared.0)
        || world.get(&names.firewall).is_some_and(|rule| described(rule)[CLUSTER_KEY] == names.shared.0)
}

/// The parts by which load balancers are found, each with the name of its load balancer. Backends come first.
pub fn parts<'a>(cloud: CloudView<'a>) -> impl Iterator<Item = (String, Link, &'a Value)> {
    let kinds = ["targetPools", "backendServices", "forwardingRules", "firewalls"];
    kinds.into_iter().flat_map(move |kind| cloud.world.all(kind)).filter_map(|(link, resource)| {
        let name = match link.region() {
            Some(_) => link.name().trim_end_matches(TRIAL),
            None => link.name().strip_prefix("k8s-fw-")?,
        };
        is_base_name(name).then(|| (name.to_owned(), link.clone(), resource))
    })
}

/// The load balancer of an earlier Service of this name. A cluster has one Service of a name, so that one is gone.
/// Of several, the newest forwarding rule wins, and the others are orphans.
pub fn predecessor(cloud: CloudView<'_>, names: &Names) -> Result<Option<Names>, Failure> {
    let is_namesake = |(name, link, resource): &(String, Link, &Value)| {
        *name != names.name
            && link.kind() != "firewalls"
            && text(&resource["description"]).contains(&names.service)
            && service_of(resource).as_ref() == Some(&names.service)
    };
    let namesakes =
        parts(cloud).filter(is_namesake).map(|(name, ..)| names.renamed(&cloud.settings.location, &name));
    let namesakes = Vec::from_iter(namesakes);
    if !namesakes.is_empty() && cloud.hosts.serving.is_empty() && !cloud.is_preview {
        let message =
            "a load balancer was made for a Service of this name, and only a node can show whose it is";
        return Err(Failure::precondition("NoNodes", message));
    }
    // A new rule would end the search, and so lose the address for good.
    if let Some(failure) = namesakes.iter().find_map(|old| cloud.world.undecided_pools.get(&old.pool)) {
        return Err(failure.clone());
    }
    let made_at = |old: &Names| cloud.world.get(&old.rule).map(|rule| text(&rule["creationTimestamp"]));
    Ok(namesakes.into_iter().filter(|old| is_this_clusters(cloud, old)).max_by_key(made_at))
}
