//! Taking a Service out of the cloud.

use cloudgate_proto::common::v1::Warning;

use super::{
    Plan, Roster, floating, listeners,
    ownership::{self, Found, Holding},
    security,
    step::{Edit, Step, Write},
    world::{Planned, World},
};
use crate::openstack::{
    intent::Intent,
    model::{Kind, Status},
    names::SERVICE_PREFIX,
};

pub fn delete(intent: &Intent, roster: Roster<'_>, world: &World) -> Planned<Plan> {
    let mut plan = match ownership::find(intent, roster, world)? {
        Found::Held(holding) => leave(intent, &holding, world)?,
        Found::Unproven(balancer) => {
            let message = format!("nothing was deleted: {}", ownership::conflict(intent, &balancer));
            Plan { warnings: vec![Warning::new("LoadBalancerConflict", message)], ..Plan::default() }
        }
        Found::Nothing => Plan::default(),
    };
    plan.steps.extend(security::removals(&intent.names.group(), world)?);
    Ok(plan)
}

/// The last Service to leave a load balancer that a provider made takes it along.
pub fn leave(intent: &Intent, holding: &Holding, world: &World) -> Planned<Plan> {
    let (balancer, mut plan) = (&holding.balancer, Plan::on(holding));
    let has_guests =
        holding.others.iter().flat_map(|listener| &listener.tags).any(|tag| tag.starts_with(SERVICE_PREFIX));
    let is_heir = holding.is_tagged()
        && balancer.name.starts_with(SERVICE_PREFIX)
        && intent.names.foreign_mark(&balancer.tags).is_none();
    if (holding.is_owner || is_heir) && holding.sharers() == 0 && !has_guests {
        // Afterwards nothing would lead to the address.
        plan.steps
            .extend(holding.floating_ip(world)?.and_then(|held| floating::deletion(intent, balancer, &held)));
        plan.steps.extend(demolition(intent, holding));
    } else {
        plan.steps.extend(holding.ours.iter().flat_map(|listener| listeners::removal(holding, listener)));
        let (mut edit, tags) = (Edit::default(), &balancer.tags);
        edit.set(
            "tags",
            tags.clone(),
            Vec::from_iter(tags.iter().filter(|tag| !holding.is_ours(tag)).cloned()),
        );
        plan.steps.extend(edit.step(Kind::Balancer, &balancer.id).map(Step::fresh));
        if plan.steps.is_empty() {
            return Ok(Plan::default());
        }
        holding.check_usable()?;
    }
    Ok(plan)
}

/// Octavia takes no other write for a load balancer in `ERROR`, so that one always goes by cascade.
pub fn demolition(intent: &Intent, holding: &Holding) -> Vec<Step> {
    let balancer = &holding.balancer;
    let cascade = intent.config.cascade_delete || balancer.provisioning_status == Status::Error;
    let mut steps = Vec::new();
    if !cascade {
        steps.extend(holding.pools.iter().map(|pool| Step::delete(Kind::Pool, &pool.id).cutting(true)));
        let listeners = holding.ours.iter().chain(&holding.others);
        steps.extend(listeners.map(|listener| Step::delete(Kind::Listener, &listener.id).cutting(true)));
    }
    let whole =
        Step::delete(Kind::Balancer, &balancer.id).with([format!("name: {} -> (none)", balancer.name)]);
    steps.push(Step { write: Write::Delete { id: balancer.id.clone(), cascade }, ..whole.losing_address() });
    steps
}
