//! What was made for Services that no longer exist.

use std::collections::BTreeSet;

use cloudgate_proto::loadbalancer::v1::{Orphan, Service};

use super::{
    CloudView, ownership,
    sweep::{self, Claims, Sweep},
};
use crate::gce::{
    names::{Names, Scheme, Shared, base_name},
    owner::Owner,
    record::Record,
    rule::service_of,
};

pub struct Found {
    pub orphan: Orphan,
    /// `None` for something shared.
    pub names: Option<Names>,
}

pub fn everything() -> Sweep {
    Sweep { schemes: Scheme::BOTH.into(), ..Sweep::default() }
}

/// The name of the load balancer that a restored Service is about to take over.
fn inheritance(cloud: CloudView<'_>, shared: &Shared, service: &Service) -> Option<String> {
    let names = Names::of(&cloud.settings.location, shared, service);
    if let Some(record) = Record::of(cloud.world, &names) {
        return Some(record.name);
    }
    let may_be_ours = Owner::by_service(service, cloud.settings).is_none_or(|owner| owner == Owner::We);
    if cloud.world.has(&names.rule) || !may_be_ours {
        return None;
    }
    Some(ownership::predecessor(cloud, &names).ok()??.name)
}

/// A load balancer is listed once, by the first of its parts.
pub fn list(cloud: CloudView<'_>, shared: &Shared, live: &[Service], claims: &Claims) -> Vec<Found> {
    let world = cloud.world;
    let mut seen = BTreeSet::from_iter(live.iter().map(base_name));
    let mut found = Vec::new();
    for (name, link, resource) in ownership::parts(cloud) {
        if seen.contains(&name) {
            continue;
        }
        let Some(service) = service_of(resource) else { continue };
        seen.insert(name.clone());
        let names = Names::called(&cloud.settings.location, shared, name, service);
        let mut heirs = live.iter().filter(|it| format!("{}/{}", it.namespace, it.name) == names.service);
        if ownership::is_this_clusters(cloud, &names)
            && !heirs.any(|heir| inheritance(cloud, shared, heir).as_ref() == Some(&names.name))
        {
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
    let unused = sweep::plan(cloud, shared, &everything(), claims).steps;
    for step in unused.into_iter().filter(|step| !uses_groups || step.link.kind() != "instanceGroups") {
        let reason = "it is named after this cluster's id, and no load balancer uses it".into();
        found.push(Found { orphan: Orphan { resource: step.link.to_string(), reason }, names: None });
    }
    found.sort_by(|one, other| one.orphan.resource.cmp(&other.orphan.resource));
    found
}
