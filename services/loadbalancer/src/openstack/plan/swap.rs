//! Services on one load balancer that exchange their ports.
//!
//! Each keeps its old port until it has the new one, so they would wait for each other for ever. One of them
//! has to give its port up first. It does so only while all have a trial listener, which is made after the new
//! pools and monitors, and so shows that Octavia accepts them all.
//!
//! The real listener can still be refused. So a Service that has taken a port keeps its record and its old pool
//! until the one that gave the port up has its own. A Service that is refused loses its trial, which tells the
//! others to go back.

use std::time::Duration;

use cloudgate_runtime::Failure;

use super::{
    Plan, PlanInput, RequestNodes,
    floating::AddressChange,
    listeners,
    owned::{OwnedResources, is_trial, tag_of},
    record::Record,
    restore::listener_of,
    serving,
    stages::Stages,
    step::Step,
    world::{Planned, World},
};
use crate::openstack::{
    intent::{Intent, Port},
    model::{Listener, Status},
};

/// A failure with this reason takes nothing back, since the other Services go by what they find of this one.
pub const SWAP_PENDING: &str = "PortSwapPending";
/// A sharer may have no port until this Service's next call, so that must not wait for a long back-off.
pub const SWAP_RETRY: Duration = Duration::from_secs(10);

fn wants(intent: &Intent, listener: &Listener) -> bool {
    intent.ports.iter().any(|port| port.socket() == listener.socket())
}

fn pending(message: String) -> Failure {
    Failure::precondition(SWAP_PENDING, message).retry_within(SWAP_RETRY)
}

/// Whether the Service or a sharer has given up a port for the other, and is served on neither.
pub fn is_half_swapped(intent: &Intent, request_nodes: RequestNodes<'_>, world: &World) -> Planned<bool> {
    let Some(owned) = serving(intent, request_nodes, world)? else { return Ok(false) };
    let is_off_its_port = |giver: &Intent, taker: &Intent| {
        owned.given_up_by(giver).iter().any(|old| wants(taker, old)) && !owned.has_moved(giver)
    };
    let all = || intent.peers.iter().chain([intent]);
    Ok(all()
        .any(|giver| all().any(|taker| taker.names.uid != giver.names.uid && is_off_its_port(giver, taker))))
}

impl OwnedResources {
    /// With its trials.
    fn listeners_of<'a>(&'a self, service: &'a Intent) -> impl Iterator<Item = &'a Listener> {
        let all = self.ours.iter().chain(&self.others);
        all.filter(|listener| tag_of(listener, &self.balancer) == Some(&service.names.balancer))
    }

    /// The listeners in a Service's record whose ports it no longer has.
    fn given_up_by(&self, service: &Intent) -> Vec<Listener> {
        let Some(record) = Record::read(&service.names, &self.balancer) else { return Vec::new() };
        let is_gone = |old: &Listener| self.listeners_of(service).all(|held| held.socket() != old.socket());
        record.listeners.iter().map(listener_of).filter(is_gone).collect()
    }

    /// Whether a Service has a working listener on each port that it asks for.
    fn has_moved(&self, service: &Intent) -> bool {
        let serves = |listener: &Listener, port: &Port| {
            listener.socket() == port.socket()
                && listener.provisioning_status != Status::Error
                && self.pool_of(listener).is_some()
        };
        service.ports.iter().all(|port| self.listeners_of(service).any(|listener| serves(listener, port)))
    }
}

impl PlanInput<'_> {
    /// A sharer that has given up a port for this Service, directly or along a ring, and has yet to get its new one.
    /// Fails if one of them never will, so that this Service goes back to its old ports.
    pub(super) fn sharer_on_its_way(&self) -> Planned<Option<&Intent>> {
        let Self { intent, owned, .. } = self;
        let mut takers = vec![*intent];
        let mut on_its_way = None;
        let mut visited = 0;
        while let Some(taker) = takers.get(visited).copied() {
            visited += 1;
            for giver in &intent.peers {
                let Some(old) = owned.given_up_by(giver).into_iter().find(|old| wants(taker, old)) else {
                    continue;
                };
                if takers.iter().any(|known| known.names.uid == giver.names.uid) {
                    continue;
                }
                takers.push(giver);
                if owned.has_moved(giver) {
                    continue;
                }
                let has_trial = owned.listeners_of(giver).any(is_trial);
                if !has_trial || giver.problem.is_some() || wants(giver, &old) {
                    let message = format!(
                        "Service {} cannot move to its new port, and needs port {} back",
                        giver.names.service(),
                        old.protocol_port
                    );
                    return Err(Failure::precondition("PortInUse", message).into());
                }
                on_its_way = Some(giver);
            }
        }
        Ok(on_its_way)
    }

    /// Moves to the new ports and frees the old ones for the sharers, but keeps all that it needs to go back.
    pub(super) fn move_ahead_of(
        &self,
        sharer: &Intent,
        stages: Stages,
        address: AddressChange,
        plan: &mut Plan,
    ) -> Planned {
        let Self { intent, owned, .. } = self;
        Stages { commit: None, cleanup: Vec::new(), ..stages }.assemble(address, plan);
        let is_awaited = |old: &&Listener| intent.peers.iter().any(|peer| wants(peer, old));
        for old in owned.stale_listeners(intent).filter(is_awaited) {
            let claim = owned.pool_of(old).and_then(|pool| self.pool_claim(0, pool));
            plan.then(claim.into_iter().chain([self.reversible_removal(old)?]));
        }
        if plan.steps.is_empty() {
            let message = format!("Service {} has yet to get its new port", sharer.names.service());
            return Err(pending(message).into());
        }
        Ok(())
    }

    /// What the Service can do about the `clash` with a sharer. Never empty: with nothing to do, it fails.
    pub(super) fn swap_steps(&self, clash: String) -> Planned<Vec<Step>> {
        let Self { intent, owned, .. } = self;
        let pending = pending(format!("{clash}, which is about to leave it"));
        let partners = self.leaving_sharers().unwrap_or_default();
        let are_proven = partners.iter().all(|partner| self.has_trial(partner));
        let is_awaited = |listener: &&Listener| partners.iter().any(|partner| wants(partner, listener));
        let Some(awaited) = owned.stale_listeners(intent).find(is_awaited) else {
            // Once a port has been given up the ring is open, and only the trials show that the swap goes on.
            let is_under_way = owned.ours.iter().any(is_trial) && !partners.is_empty() && are_proven;
            return Err(if is_under_way { pending } else { Failure::precondition("PortInUse", clash) }.into());
        };
        let mut steps = Vec::from_iter(self.record_creation(false)?);
        // What is proven must outlast this request.
        steps.extend(self.proof_steps()?.into_iter().map(|step| step.undone_by(None)));
        if steps.is_empty() && are_proven {
            // Its pool stays, for the listener to be put back with.
            steps.extend(owned.pool_of(awaited).and_then(|pool| self.pool_claim(0, pool)));
            steps.push(listeners::deletion(awaited));
        }
        if steps.is_empty() { Err(pending.into()) } else { Ok(steps) }
    }

    /// Makes the pools of the new ports, and the trials once a new reading shows that the pools work.
    fn proof_steps(&self) -> Planned<Vec<Step>> {
        let mut pools = Vec::new();
        let mut trials = Vec::new();
        for (index, port) in self.intent.ports.iter().enumerate() {
            if self.owned.listener_on(port).is_none() {
                pools.extend(match self.fitting_pool(index, port, None)? {
                    Some(pool) => self.pool_upkeep(index, port, pool, None)?,
                    None => self.pool_creation(index, port, None, None)?,
                });
                trials.extend(self.trial_steps(index, port)?);
            }
        }
        Ok(if pools.is_empty() { trials } else { pools })
    }

    fn has_trial(&self, sharer: &Intent) -> bool {
        self.owned.others.iter().any(|listener| {
            is_trial(listener)
                && listener.provisioning_status == Status::Active
                && tag_of(listener, &self.owned.balancer) == Some(&sharer.names.balancer)
        })
    }

    /// The sharers that this Service waits for, and those that they wait for in turn.
    /// `None` if one of them means to keep its port, or has another reason to be refused.
    fn leaving_sharers(&self) -> Option<Vec<&Intent>> {
        let Self { intent, owned, .. } = self;
        let mut waiting = vec![*intent];
        let mut visited = 0;
        while let Some(service) = waiting.get(visited).copied() {
            visited += 1;
            for listener in owned.others.iter().filter(|listener| wants(service, listener)) {
                let tag = tag_of(listener, &owned.balancer)?;
                if tag == service.names.balancer {
                    continue;
                }
                let holder = intent.peers.iter().find(|peer| peer.names.balancer == tag)?;
                if holder.problem.is_some() || holder.id != intent.id || wants(holder, listener) {
                    return None;
                }
                if waiting.iter().all(|known| known.names.balancer != tag) {
                    waiting.push(holder);
                }
            }
        }
        Some(waiting.split_off(1))
    }
}
