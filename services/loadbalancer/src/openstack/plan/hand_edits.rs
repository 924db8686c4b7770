//! Closing what an edit by hand has opened for a Service that is refused.
//!
//! Nothing of the refused spec is applied. The source ranges go back to those that it was last served with.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    Plan, PlanInput, RequestNodes,
    effects::{self, Purpose},
    serving,
    step::Edit,
    world::{Planned, World},
};
use crate::{
    access::{self, Access},
    openstack::{
        intent::{Intent, annotations::SOURCE_RANGES},
        model::Kind,
    },
};

pub fn undo_hand_edits(
    refused: &Intent,
    served: &Access,
    request_nodes: RequestNodes<'_>,
    world: &World,
) -> Planned<Plan> {
    let Some(owned) = serving(refused, request_nodes, world)? else { return Ok(Plan::default()) };
    // The cloud may have these already, if only a late step was refused.
    let mut asked = refused.sources.clone();
    if refused.is_open_to_all() && refused.doubts.near_miss(SOURCE_RANGES).is_some() {
        asked.clear();
    }
    let mut intent = refused.clone();
    intent.sources.clone_from(&served.sources);
    let intent = &intent;
    let mut plan = Plan::on(&owned);
    for listener in owned.listeners().filter(|_| intent.features.source_ranges) {
        if served.is_exceeded_by(listener.allowed_cidrs.iter().map(String::as_str), &asked) {
            let mut edit = Edit::default();
            let sources = BTreeSet::from_iter(served.sources.iter().map(ToString::to_string));
            edit.set("allowed_cidrs", json!(listener.allowed_cidrs), json!(sources));
            plan.steps.extend(edit.step(Kind::Listener, &listener.id));
            plan.warnings.push(access::repaired(&format!("listener {}", listener.name)));
        }
    }
    let input = PlanInput::new(intent, &owned, request_nodes, world)?;
    let closing = input.close_bypasses(&asked)?;
    if !closing.is_empty() {
        plan.steps.extend(closing);
        plan.warnings.push(access::repaired(&format!("security group {}", intent.names.group())));
    }
    if plan.steps.is_empty() {
        let ports = owned.listeners().filter_map(|listener| listener.protocol_port.try_into().ok());
        let asked = Access { ports: ports.collect(), sources: asked };
        let rules = input.source_rules()?;
        let held = owned.listeners().flat_map(|listener| &listener.allowed_cidrs);
        let held = held.chain(rules.iter().map(|(_, _, source)| source));
        let is_in_effect = !asked.ports.is_empty() && asked.has_just(held.map(String::as_str));
        return Ok(Plan { access: is_in_effect.then_some(asked), ..Plan::default() });
    }
    owned.check_usable()?;
    effects::check(intent, Purpose::Serve, &plan, request_nodes, world)?;
    Ok(plan)
}
