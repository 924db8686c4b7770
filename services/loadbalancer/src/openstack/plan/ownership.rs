//! Finding a Service's load balancer, and proving that it is this cluster's.

use cloudgate_runtime::Failure;

use super::{
    RequestNodes,
    machines::Target,
    owned::{OwnedResources, is_described_as_ours, is_published, members_of},
    world::{Planned, Query, World},
};
use crate::openstack::{
    intent::{
        Intent,
        annotations::{ID, full_name},
    },
    model::{Balancer, Kind, Status},
    names::{cut, service_in_tag},
};

pub enum Found {
    Held(Box<OwnedResources>),
    /// The Service names it or has its name, but it may be that of another cluster with this cluster's name.
    Unproven(Box<Balancer>),
    Nothing,
}

pub fn find(intent: &Intent, request_nodes: RequestNodes<'_>, world: &World) -> Planned<Found> {
    match world.get::<Balancer>(intent.id.as_deref().unwrap_or_default())? {
        Some(balancer) if balancer.provisioning_status != Status::OtherProject => {
            by_id(intent, balancer, request_nodes, world)
        }
        // To a login for the wrong project, the Service's own load balancer looks just the same.
        Some(balancer) if !request_nodes.is_visible(intent, world)? => {
            let message = format!("{}: load balancer {} is in another project", full_name(ID), balancer.id);
            Err(Failure::precondition("LoadBalancerNotFound", message).at(&full_name(ID)).into())
        }
        _ => by_name(intent, request_nodes, world),
    }
}

fn by_id(
    intent: &Intent,
    balancer: Balancer,
    request_nodes: RequestNodes<'_>,
    world: &World,
) -> Planned<Found> {
    if is_namesakes(intent, &balancer) {
        return Ok(Found::Unproven(balancer.into()));
    }
    // A copy of another cluster's manifest has the annotation too.
    let owned = OwnedResources::read(intent, balancer, request_nodes, world)?;
    let is_made_for_it =
        owned.balancer.name == intent.names.balancer || is_described_as_ours(intent, &owned.balancer);
    let is_allowed = if is_made_for_it || owned.is_tagged() {
        is_proven(intent, &owned, request_nodes, world)?
    } else {
        may_join(intent, &owned, request_nodes, world)?
    };
    Ok(if is_allowed { Found::Held(owned) } else { Found::Unproven(owned.balancer.into()) })
}

fn by_name(intent: &Intent, request_nodes: RequestNodes<'_>, world: &World) -> Planned<Found> {
    let names = &intent.names;
    let candidates = [names.balancer.clone(), names.legacy()];
    world.need(candidates.iter().map(|name| Query::new(Kind::Balancer, "name", name)))?;
    let mut found = Found::Nothing;
    for name in &candidates {
        let mut ranked = Vec::new();
        for balancer in world.find::<Balancer>("name", name)? {
            if names.foreign_mark(&balancer.tags).is_none() {
                let rank = (!is_published(intent, &balancer, world)?, !names.is_marked(&balancer.tags));
                ranked.push((rank, balancer));
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        for (_, balancer) in ranked {
            let owned = OwnedResources::read(intent, balancer, request_nodes, world)?;
            if *name != names.balancer || is_proven(intent, &owned, request_nodes, world)? {
                return Ok(Found::Held(owned));
            }
            found = Found::Unproven(owned.balancer.into());
        }
    }
    Ok(found)
}

/// A load balancer other than `but` that the Service is on, as after an edit of its `load-balancer-id`.
pub fn find_other(
    intent: &Intent,
    but: &str,
    request_nodes: RequestNodes<'_>,
    world: &World,
) -> Planned<Option<Box<OwnedResources>>> {
    let names = &intent.names;
    let mut queries = vec![("name", names.balancer.clone()), ("name", names.legacy())];
    queries.extend(intent.features.tags.then(|| ("tags", names.balancer.clone())));
    world.need(queries.iter().map(|(field, value)| Query::new(Kind::Balancer, field, value)))?;
    for (field, value) in &queries {
        for balancer in world.find::<Balancer>(field, value)? {
            if balancer.id == but || is_namesakes(intent, &balancer) {
                continue;
            }
            let owned = OwnedResources::read(intent, balancer, request_nodes, world)?;
            // An owner that has left a load balancer to its guests has only lent it its name.
            let is_on_it = owned.is_tagged() || !owned.ours.is_empty() || owned.sharers().is_empty();
            if is_on_it && is_proven(intent, &owned, request_nodes, world)? {
                return Ok(Some(owned));
            }
        }
    }
    Ok(None)
}

/// A load balancer that this cluster made for the Service after `serving`, and that nobody has used.
///
/// An older one may be a predecessor's, whose address clients still know, so that stays as an orphan.
pub fn find_duplicate(
    intent: &Intent,
    serving: &Balancer,
    request_nodes: RequestNodes<'_>,
    world: &World,
) -> Planned<Option<Box<OwnedResources>>> {
    let name = &intent.names.balancer;
    // A name that may have been cut could be another Service's too.
    if cut(format!("{name}_")) == *name || serving.created_at.is_empty() {
        return Ok(None);
    }
    for balancer in world.find::<Balancer>("name", name)? {
        let is_later = balancer.id != serving.id && balancer.created_at >= serving.created_at;
        // One that is pending or has failed would hold up every request of the Service.
        let is_active = balancer.provisioning_status == Status::Active;
        if !is_later || !is_active || !intent.names.is_marked(&balancer.tags) {
            continue;
        }
        let owned = OwnedResources::read(intent, balancer, request_nodes, world)?;
        let is_as_made = owned.ours.iter().all(|listener| owned.is_named_for_us(&listener.name))
            && owned.others.is_empty()
            && owned.sharers().is_empty()
            && owned.floating_ip(world)?.is_none();
        if is_as_made {
            return Ok(Some(owned));
        }
    }
    Ok(None)
}

/// Whether it was made for a Service of this name in another cluster of this name.
fn is_namesakes(intent: &Intent, balancer: &Balancer) -> bool {
    balancer.name == intent.names.balancer && intent.names.foreign_mark(&balancer.tags).is_some()
}

/// Stock marks nothing, but its load balancer has the Service's address or leads to our nodes.
fn is_proven(
    intent: &Intent,
    owned: &OwnedResources,
    request_nodes: RequestNodes<'_>,
    world: &World,
) -> Planned<bool> {
    let is_unmarkable = !intent.features.tags && owned.pools.is_empty();
    if intent.names.is_marked(&owned.balancer.tags) || is_unmarkable {
        return Ok(true);
    }
    let members = owned.members(world)?;
    let is_named = intent.id.as_ref() == Some(&owned.balancer.id);
    let is_published = is_published(intent, &owned.balancer, world)?;
    Ok(match request_nodes.target(&members, world)? {
        // Whatever its UID and node ports were: a restore from a backup changes both.
        Target::Node => true,
        Target::MaybeNode => {
            let mut node_ports = intent.ports.iter().map(|port| port.node_port);
            is_published
                || is_named
                || node_ports.any(|port| members.iter().any(|one| one.protocol_port == port))
        }
        // A backup that is restored into a second cluster brings even the status along.
        Target::OtherMachine => false,
        // All machines were replaced, or a deletion was cut short after it had taken the address or the members.
        Target::Nothing => {
            let has_lost_address = !intent.published.is_empty() && owned.floating_ip(world)?.is_none();
            is_published || is_named && (members.is_empty() || has_lost_address)
        }
    })
}

/// Clusters of different names can share a load balancer. With one name, their Services' tags could be the same.
fn may_join(
    intent: &Intent,
    owned: &OwnedResources,
    request_nodes: RequestNodes<'_>,
    world: &World,
) -> Planned<bool> {
    let Balancer { name, tags, .. } = &owned.balancer;
    let mut labels = tags.iter().chain([name]);
    let has_our_name = labels.any(|label| service_in_tag(label, &intent.names.cluster.name).is_some());
    if !has_our_name || intent.names.is_marked(tags) {
        return Ok(true);
    }
    Ok(intent.names.foreign_mark(tags).is_none()
        && request_nodes.target(&members_of(&owned.pools, world)?, world)? != Target::OtherMachine)
}

pub fn conflict(intent: &Intent, balancer: &Balancer) -> Failure {
    let Balancer { id, name, tags, .. } = balancer;
    let message = match intent.names.foreign_mark(tags) {
        Some(mark) => format!(
            "load balancer {id} belongs to another cluster of this name; to hand it over, replace its tag {mark} with {}",
            intent.names.mark()
        ),
        None => format!(
            "nothing shows that load balancer {id}, called {name}, is this cluster's; if it is, give it the tag {}",
            intent.names.mark()
        ),
    };
    Failure::precondition("LoadBalancerConflict", message)
}
