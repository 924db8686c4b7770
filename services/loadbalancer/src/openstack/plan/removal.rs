//! Taking a Service out of the cloud.

use cloudgate_proto::common::v1::Warning;

use super::{
    Plan, RequestNodes,
    effects::{self, Purpose},
    floating, listeners,
    owned::OwnedResources,
    ownership::{self, Found},
    record, security,
    step::{Edit, Step, Write},
    world::{Planned, World},
};
use crate::openstack::{
    intent::Intent,
    model::{Balancer, Kind, Status},
    names::{KEEP_TAG, is_made_by_provider},
};

pub fn delete(intent: &Intent, request_nodes: RequestNodes<'_>, world: &World) -> Planned<Plan> {
    let mut plan = match ownership::find(intent, request_nodes, world)? {
        Found::Held(owned) => leave(intent, &owned, world)?,
        Found::Unproven(balancer) => {
            let message = format!("it was not deleted: {}", ownership::conflict(intent, &balancer));
            Plan { warnings: vec![Warning::new("LoadBalancerConflict", message)], ..Plan::default() }
        }
        Found::Nothing => Plan::default(),
    };
    // A mistyped `load-balancer-id` no longer leads to the load balancer that serves.
    let was_served = intent.recorded_address.is_some() || !intent.published.is_empty();
    if plan.steps.is_empty()
        && was_served
        && let Some(other) = ownership::find_other(intent, "", request_nodes, world)?
    {
        plan = Plan { warnings: plan.warnings, ..leave(intent, &other, world)? };
    }
    // Somebody has deleted the load balancer, and left its address.
    if plan.steps.is_empty() && plan.warnings.is_empty() {
        let loose = floating::loose(intent, world)?;
        plan.steps.extend(loose.and_then(|loose| floating::deletion(intent, &Balancer::default(), &loose)));
    }
    plan.steps.extend(security::removals(intent, request_nodes, world)?);
    effects::check(intent, Purpose::Delete, &plan, request_nodes, world)?;
    Ok(plan)
}

/// The last Service to leave a load balancer that a provider made takes it along.
pub fn leave(intent: &Intent, owned: &OwnedResources, world: &World) -> Planned<Plan> {
    let balancer = &owned.balancer;
    let mut plan = Plan::on(owned);
    let is_providers = is_made_by_provider(&balancer.name, &balancer.tags);
    let is_heir = owned.is_tagged() && is_providers && intent.names.foreign_mark(&balancer.tags).is_none();
    if (owned.is_owner || is_heir) && owned.sharers().is_empty() {
        // Afterwards nothing would lead to the address.
        let floating = match owned.floating_ip(world)? {
            None if !intent.publishes(&balancer.vip_address) => floating::loose(intent, world)?,
            held => held,
        };
        plan.steps.extend(floating.and_then(|floating| floating::disposal(intent, balancer, &floating)));
        plan.steps.extend(demolition(intent, owned));
        return Ok(plan);
    }
    plan.steps.extend(owned.ours.iter().flat_map(|listener| listeners::removal(owned, listener)));
    plan.steps.extend(owned.spare_pools().map(|pool| Step::delete(Kind::Pool, &pool.id)));
    let mut tags = record::other_tags(&intent.names, balancer);
    tags.retain(|tag| !owned.is_ours(tag));
    if intent.keeps_address && owned.is_tagged() && is_providers && !tags.iter().any(|tag| tag == KEEP_TAG) {
        tags.push(KEEP_TAG.into());
    }
    let mut edit = Edit::default();
    edit.set("tags", balancer.tags.clone(), tags);
    plan.steps.extend(edit.step(Kind::Balancer, &balancer.id).map(Step::fresh));
    if plan.steps.is_empty() {
        return Ok(Plan::default());
    }
    owned.check_usable()?;
    Ok(plan)
}

/// Octavia takes no other write for a load balancer in `ERROR`, so that one always goes by cascade.
pub fn demolition(intent: &Intent, owned: &OwnedResources) -> Vec<Step> {
    let balancer = &owned.balancer;
    let cascade = intent.config.cascade_delete || balancer.provisioning_status == Status::Error;
    let mut steps = Vec::new();
    if !cascade {
        steps.extend(owned.pools.iter().map(|pool| Step::delete(Kind::Pool, &pool.id).cutting(true)));
        let listeners = owned.ours.iter().chain(&owned.others);
        steps.extend(listeners.map(|listener| Step::delete(Kind::Listener, &listener.id).cutting(true)));
    }
    let whole =
        Step::delete(Kind::Balancer, &balancer.id).with([format!("name: {} -> (none)", balancer.name)]);
    steps.push(Step { write: Write::Delete { id: balancer.id.clone(), cascade }, ..whole.losing_address() });
    steps
}
