//! After a refusal, going back to what the [`Record`] says.
//!
//! It goes by the cloud alone, since the process that began the edit may have died, and the Service may by now
//! say something that cannot be read.

use ipnet::IpNet;
use serde_json::Value;

use super::{
    Plan, PlanInput, RequestNodes,
    effects::{self, Purpose},
    floating,
    listeners::TIMEOUTS,
    owned::{is_trial, tag_of},
    record::{self, Record},
    serving,
    step::{Edit, Step, linked},
    world::{Planned, World},
};
use crate::openstack::{
    intent::Intent,
    model::{Kind, Listener, Status},
};

/// What an edit changes in place, beside the timeouts and the source ranges.
const EDITED: [&str; 4] =
    ["default_pool_id", "connection_limit", "insert_headers", "default_tls_container_ref"];

/// Plans one phase at a time: the ports, then the address, and last what the edit has left over.
pub fn restore(intent: &Intent, request_nodes: RequestNodes<'_>, world: &World) -> Planned<Plan> {
    if intent.published.is_empty() {
        return Ok(Plan::default());
    }
    let Some(owned) = serving(intent, request_nodes, world)? else { return Ok(Plan::default()) };
    if !record::exists(&intent.names, &owned.balancer) {
        return Ok(Plan::default());
    }
    let input = PlanInput::new(intent, &owned, request_nodes, world)?;
    let Some(record) = input.record()? else { return Ok(Plan::default()) };
    owned.check_usable()?;
    let mut plan = Plan::on(&owned);
    let loose = floating::loose(intent, world)?.filter(|_| record.address != owned.balancer.vip_address);
    plan.steps = input.source_rule_steps(&record.rules)?;
    plan.steps.extend(input.listener_restoration(&record, record.moves_address || loose.is_some())?);
    // The public address returns only once all that was opened for the internal one has closed.
    if plan.steps.is_empty() {
        plan.steps
            .extend(loose.and_then(|loose| floating::move_to(&loose, Some(&owned.balancer.vip_port_id))));
    }
    if plan.steps.is_empty() {
        let trials = owned.ours.iter().filter(|listener| is_trial(listener));
        plan.steps.extend(trials.map(|trial| Step::delete(Kind::Listener, &trial.id).cleanup()));
        // While a sharer has one of its ports, the record and the old pools are all that says how it was served.
        let is_displaced = record.listeners.iter().any(|body| input.is_taken(&listener_of(body)));
        let unwanted = owned.spare_pools().filter(|pool| !is_displaced || !record.has_pool(&pool.id));
        plan.steps.extend(unwanted.map(|pool| Step::delete(Kind::Pool, &pool.id).cleanup()));
        plan.steps.extend((!is_displaced).then(|| input.record_removal().cleanup()));
    }
    effects::check(intent, Purpose::Serve, &plan, request_nodes, world)?;
    Ok(plan)
}

/// As far as a body tells.
pub fn listener_of(body: &Value) -> Listener {
    let mut fields = body.as_object().cloned().unwrap_or_default();
    fields.insert("id".into(), "".into());
    serde_json::from_value(fields.into()).unwrap_or_default()
}

/// Whether `old` lets in a client that `held` does not.
fn has_narrowed(old: &Listener, held: &Listener) -> bool {
    let ranges = |one: &Listener| Vec::from_iter(one.allowed_cidrs.iter().flat_map(|it| it.parse::<IpNet>()));
    let allowed = ranges(held);
    let is_lost = |range: &IpNet| !allowed.iter().any(|wider| wider.contains(range));
    !held.is_open_to_all() && (old.is_open_to_all() || ranges(old).iter().any(is_lost))
}

impl PlanInput<'_> {
    fn is_taken(&self, old: &Listener) -> bool {
        self.owned.others.iter().any(|other| other.socket() == old.socket())
    }

    /// Whether its port is taken by somebody who, unlike a sharer in the middle of a swap, will not give it back.
    fn is_lost(&self, old: &Listener) -> bool {
        let Self { intent, owned, .. } = self;
        let can_go_back = |taker: &Listener| {
            let tag = tag_of(taker, &owned.balancer);
            let sharer = intent.peers.iter().find(|peer| tag == Some(&peer.names.balancer));
            sharer.is_some_and(|sharer| record::exists(&sharer.names, &owned.balancer))
        };
        owned.others.iter().any(|other| other.socket() == old.socket() && !can_go_back(other))
    }

    fn listener_restoration(&self, record: &Record, moves_address: bool) -> Planned<Vec<Step>> {
        let owned = self.owned;
        let recorded = Vec::from_iter(record.listeners.iter().map(|body| (listener_of(body), body)));
        let mut steps = Vec::new();
        // Without its old ports to go back to, the new ones are all that serves.
        let keeps_new_ports = !moves_address && recorded.iter().any(|(old, _)| self.is_lost(old));
        for held in owned.listeners() {
            if !keeps_new_ports && recorded.iter().all(|(old, _)| old.socket() != held.socket()) {
                steps.push(self.reversible_removal(held)?);
            }
        }
        for (old, body) in &recorded {
            if self.is_taken(old) || owned.pool_of(old).is_none() {
                continue;
            }
            let held = owned.listeners().find(|held| held.socket() == old.socket());
            if let Some(held) = held.filter(|held| held.protocol == old.protocol) {
                // Narrower ranges stay, unless they were meant for another address.
                let restores_sources = moves_address || !has_narrowed(old, held);
                steps.extend(self.listener_reversion(held, body, restores_sources)?);
                continue;
            }
            steps.extend(held.map(|new| self.reversible_removal(new)).transpose()?);
            let body = linked(Value::clone(body), "loadbalancer_id", &owned.balancer.id);
            let creation = Step::create(Kind::Listener, &old.name, body).tentative();
            steps.push(Step { is_urgent: held.is_some(), ..creation });
        }
        Ok(steps)
    }

    fn listener_reversion(
        &self,
        held: &Listener,
        old: &Value,
        restores_sources: bool,
    ) -> Planned<Option<Step>> {
        let present = self.listener_body(held)?;
        let mut edit = Edit::default();
        for field in EDITED.into_iter().chain(TIMEOUTS).chain(restores_sources.then_some("allowed_cidrs")) {
            edit.set(field, present[field].clone(), old[field].clone());
        }
        if held.provisioning_status == Status::Error {
            edit.retry(&held.name);
        }
        Ok(edit.reversible_step(Kind::Listener, &held.id))
    }
}
