//! The order of an edit's writes, such that a refusal at any point leaves the Service served as before.
//!
//! | stage | what it does | after a refusal |
//! | --- | --- | --- |
//! | prepare | makes what is new beside what is old | it is deleted again |
//! | edit | changes listeners in place | they are changed back |
//! | switch | moves traffic to what was prepared, and changes the address | it is moved back |
//! | clean up | deletes what is old | the Service stays served as it asks |
//!
//! An edit with a switch is recorded in the cloud first, so that a new process can take it back too.
//!
//! Octavia reports many failures only after it has accepted a write, so the cloud is read again between stages.

use cloudgate_proto::common::v1::Warning;

use super::{
    Plan, PlanInput, floating::AddressChange, listeners, owned::is_trial, record, step::Step, world::Planned,
};
use crate::openstack::model::Kind;

#[derive(Default)]
pub struct Stages {
    pub prepare: Vec<Step>,
    pub edit: Vec<Step>,
    pub switch: Vec<Step>,
    /// Removes the record of how the Service was served.
    pub commit: Option<Step>,
    pub cleanup: Vec<Step>,
    /// Whether the Service is about to leave the internet. Until it has, nothing new may open.
    pub is_withdrawing: bool,
    /// Whether its address changes. Everything must then be reversible, since the old address may come back.
    pub moves_address: bool,
}

impl PlanInput<'_> {
    pub(super) fn fill(&self, plan: &mut Plan) -> Planned {
        let intent = self.intent;
        self.check_servable()?;
        let clash = self.claim_room(plan)?;
        let address = self.address_change(plan)?;
        plan.moves_address = intent.published_address().is_some_and(|published| published != plan.address);
        let mut stages = Stages {
            is_withdrawing: address.detach.is_some(),
            moves_address: plan.moves_address,
            ..Stages::default()
        };
        let mut label = if self.is_new() { Some(self.creation(&address)?) } else { self.label(&address) };
        let mut rename = None;
        // The load balancer's old name is what tells that its parts have yet to be renamed.
        if let Some(former) = &self.owned.former_tag {
            let message = format!("{former} is renamed to {}, after the cluster", intent.names.balancer);
            plan.warnings.push(Warning::new("LoadBalancerRename", message));
            rename = label.take();
        }
        stages.prepare.extend(label);
        let is_exposing = address.attach.is_some() && !self.owned.ours.is_empty();
        let closes = self.security_steps(&mut stages)?;
        if !self.is_new() || intent.config.serial_api_calls {
            self.listener_steps(&mut stages)?;
        }
        self.close_stale_ports(closes, is_exposing, &mut stages)?;
        self.check_doubts(&stages, &address)?;
        let sharer = self.sharer_on_its_way()?;
        // A port that is given up may be gone for good, so every reason to refuse the edit comes first.
        if let Some(clash) = clash {
            plan.steps = self.swap_steps(clash)?;
            return Ok(());
        }
        self.record_steps(&mut stages, is_exposing, sharer.is_some())?;
        match sharer {
            Some(sharer) => self.move_ahead_of(sharer, stages, address, plan)?,
            None => stages.assemble(address, plan),
        }
        plan.steps.extend(rename);
        self.judge(plan)
    }

    /// Any other edit leaves the Service served wherever it stops, and needs no record.
    fn record_steps(&self, stages: &mut Stages, is_exposing: bool, is_swapping: bool) -> Planned {
        let is_needed = is_swapping || !stages.switch.is_empty() || is_exposing && !stages.edit.is_empty();
        let creation = if is_needed { self.record_creation(stages.moves_address)? } else { None };
        if creation.is_some() || record::exists(&self.intent.names, &self.owned.balancer) {
            // Once the old address is beyond recall, the record is a leftover like any other.
            let is_cleanup = creation.is_none() && self.record()?.is_none();
            stages.commit = Some(Step { is_cleanup, ..self.record_removal() });
        }
        stages.prepare.splice(..0, creation);
        Ok(())
    }

    /// A port that the Service gives up must not be seen on a public address that it gets in the same edit.
    fn close_stale_ports(&self, rules: Vec<Step>, is_exposing: bool, stages: &mut Stages) -> Planned {
        let owned = self.owned;
        for listener in owned.stale_listeners(self.intent) {
            if is_exposing {
                stages.switch.push(self.reversible_removal(listener)?);
                stages.cleanup.extend(owned.pool_of(listener).map(|pool| Step::delete(Kind::Pool, &pool.id)));
            } else {
                stages.cleanup.extend(listeners::removal(owned, listener));
            }
        }
        if is_exposing { &mut stages.switch } else { &mut stages.cleanup }.extend(rules);
        let trials = owned.ours.iter().filter(|listener| is_trial(listener));
        stages.cleanup.extend(trials.map(|trial| Step::delete(Kind::Listener, &trial.id)));
        Ok(())
    }
}

impl Stages {
    pub(super) fn assemble(mut self, address: AddressChange, plan: &mut Plan) {
        let AddressChange { detach, attach, mut release, .. } = address;
        // The address is detached first only if something is to open afterwards, and may still be refused.
        match detach {
            Some(detach) if !self.switch.is_empty() => self.switch.insert(0, detach),
            detach => release = release.or(detach),
        }
        plan.steps = self.prepare;
        plan.then(self.edit);
        plan.then(self.switch);
        if self.moves_address {
            plan.then(attach);
        } else {
            plan.steps.extend(attach);
        }
        plan.then(release);
        plan.then(self.commit);
        plan.then(self.cleanup.into_iter().map(Step::cleanup));
    }
}
