//! A dry run: every phase is played out on a copy of the world, and the copy compared with the original.

mod play;
mod report;
mod risks;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use cloudgate_proto::{
    common::v1::{Action, Change},
    loadbalancer::v1::PlanResult,
};
use cloudgate_runtime::Failure;

use self::{play::Stage, risks::Risks};
use super::{
    DeletingServices, Fill, MAX_PHASES, Memory, Needs, Next, PlanInput, Step, World,
    choice::{self, Bookings},
    current, defect,
    interfaces::{self, Moves},
    next, node_rules,
    phases::NO_BACKENDS,
    pools::{self, PoolId},
    security_rules::Edit,
};
use crate::azure::{
    intent::{Hosts, Intent, members::Members},
    layout::{Family, Layout},
    limits::LIMIT_REACHED,
};

/// Stands for an address that Azure has yet to choose. The ranges are reserved, so no real one is like it.
pub(super) fn placeholder(family: Family, number: u32) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::from_bits(0xf000_0000 | number).into(),
        Family::V6 => Ipv6Addr::from_bits(0x100 << 112 | u128::from(number)).into(),
    }
}

fn is_placeholder(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.octets()[0] == 240,
        IpAddr::V6(address) => address.segments()[0] == 0x100,
    }
}

/// Plans one thing after another, each on the world as those before it would leave it.
pub struct Rehearsal<'a> {
    layout: &'a Layout,
    members: Option<&'a Members>,
    deleting: &'a DeletingServices,
    world: World,
    placeholders: u32,
    /// For pools of interfaces, what has yet to be reported.
    pub moves: BTreeMap<PoolId, Moves>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(
        layout: &'a Layout,
        members: Option<&'a Members>,
        deleting: &'a DeletingServices,
        world: &World,
    ) -> Self {
        Self { layout, members, deleting, world: world.clone(), placeholders: 0, moves: BTreeMap::new() }
    }

    /// A Service that would be refused leaves the world as it was.
    pub fn service(&mut self, intent: &Intent, needs: &Needs) -> Result<PlanResult, Failure> {
        let fresh = Memory { is_preview: true, ..Memory::default() };
        let layout = self.layout;
        let members = self.members;
        let deleting = self.deleting;
        let balancer_id = choice::choose(layout, intent, &self.world, &mut Bookings::new())?;
        let start = PlanInput {
            layout,
            intent,
            balancer_id,
            members,
            deleting,
            needs,
            world: &self.world,
            memory: &fresh,
        };
        let mut stage = Stage::new(layout, members, &self.world, self.placeholders);
        let mut memory = fresh.clone();
        for _ in 0..MAX_PHASES {
            let (addresses, warnings, mut unserved) =
                match next(&PlanInput { world: &stage.world, memory: &memory, ..start })? {
                    Next::Done { addresses, warnings, unserved } => (addresses, warnings, unserved),
                    Next::Steps(steps) => {
                        steps.into_iter().try_for_each(|step| stage.play(step, &mut memory))?;
                        continue;
                    }
                };
            let mut held = current(&start)?.1.into_iter().chain(intent.own.published.iter().copied());
            let loses_address = held.any(|address| !addresses.contains(&address));
            let mut changes = self.keep(stage.finish(), loses_address)?;
            for (goal, spec) in
                intent.goal.iter().flat_map(|goal| goal.family_specs.iter().map(move |spec| (goal, spec)))
            {
                changes.extend(self.joins(
                    PoolId::of_service(layout, balancer_id, &intent.own, &goal.hosts, spec.family),
                    false,
                )?);
            }
            // The copy of the world does not show the machines that would join a pool of interfaces.
            let may_be_filled =
                layout.settings.pools_hold_interfaces && members.is_some_and(|it| !it.machines.is_empty());
            if may_be_filled || members.is_none() {
                unserved.retain(|reason| reason.reason != NO_BACKENDS);
            }
            return Ok(PlanResult { changes, warnings, unserved, error: None });
        }
        Err(defect("the plan does not come to an end"))
    }

    /// What `SyncNodes` would change. `earlier` are the addresses in lists that it was given before.
    pub fn nodes(&mut self, earlier: &BTreeSet<IpAddr>) -> Result<Vec<Change>, Failure> {
        let Some(members) = self.members.filter(|members| !members.is_empty()) else { return Ok(Vec::new()) };
        let mut stage = Stage::new(self.layout, self.members, &self.world, self.placeholders);
        let mut memory = Memory::default();
        let edit = node_rules::edit(self.layout, &self.world, members, earlier)?;
        match stage.play(Step::Secure(Edit::Nodes(edit.clone())), &mut memory) {
            Err(failure) if failure.detail().reason == LIMIT_REACHED => {
                stage.play(Step::Secure(Edit::Nodes(edit.only_closing())), &mut memory)?;
            }
            played => played?,
        }
        let pools = Vec::from_iter(pools::managed(self.layout, &self.world)?.into_iter().map(|(id, _)| id));
        for pool in &pools {
            stage.migrate(pool)?;
            stage.fill(
                &Fill {
                    pool: pool.clone(),
                    hosts: Hosts::Assigned,
                    joins: true,
                    rechecks_scale_sets: false,
                    is_required: false,
                },
                true,
            )?;
        }
        let mut changes = self.keep(stage.finish(), false)?;
        for pool in pools {
            changes.extend(self.joins(pool, true)?);
        }
        Ok(changes)
    }

    fn keep(&mut self, played: Option<(World, u32)>, loses_address: bool) -> Result<Vec<Change>, Failure> {
        let Some((after, placeholders)) = played else { return Ok(Vec::new()) };
        let risks = Risks { loses_address, security: after.security.as_ref().ok() };
        let changes = report::changes(self.layout, &self.world, &after, risks)?;
        (self.world, self.placeholders) = (after, placeholders);
        Ok(changes)
    }

    /// Machines join a pool of interfaces by writes to themselves, which the copy of the world does not hold.
    fn joins(&mut self, id: PoolId, prune: bool) -> Result<Option<Change>, Failure> {
        let members = self.members.filter(|_| !self.layout.settings.is_preconfigured(id.balancer_id.kind));
        let Some(((_, pool), members)) = pools::find(self.layout, &id, &self.world)?.zip(members) else {
            return Ok(None);
        };
        let resource = id.resource(self.layout).to_string();
        if !self.layout.settings.pools_hold_interfaces {
            return Ok(None);
        }
        let estimate = || Moves { joining: interfaces::missing(&pool.view, members), ..Moves::default() };
        let Moves { joining, leaving, models } =
            self.moves.insert(id, Moves::default()).unwrap_or_else(estimate);
        let leaving = if prune { leaving } else { 0 };
        let counts = [
            ("machines to join", joining),
            ("machines to leave", leaving),
            ("scale sets to join", if prune { models } else { 0 }),
        ];
        let details = counts
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(what, count)| format!("{what}: {count} -> 0"));
        let change = Change {
            action: Action::Update.into(),
            resource,
            details: details.collect(),
            can_cut_traffic: leaving > 0,
            changes_address: false,
        };
        Ok(Some(change).filter(|change| !change.details.is_empty()))
    }
}
