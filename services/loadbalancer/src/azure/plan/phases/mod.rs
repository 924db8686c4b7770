//! The order of a Service's steps.
//!
//! 1. The tags of a cluster that was renamed, and an address that it inherits or swaps.
//! 2. Its public addresses, and what it takes to find them again.
//! 3. Interim security rules, for the ports that the next phase begins or ceases to serve.
//! 4. Its load balancer; with the security rules at once where no traffic can be at stake. An address leaves
//!    one load balancer before it joins another, once that has accepted the Service's rules.
//! 5. The security rules and the pools.
//! 6. Any other load balancer that the Service is on, and a frontend that only a Private Link Service holds.
//! 7. Its Private Link Service.
//! 8. The addresses that it no longer uses, a DNS label that one of those had, a link that it no longer asks for,
//!    and the pools of a former cluster name.
//!
//! An adopted Service keeps its former provider's leftovers.

mod blocked;
mod hand_edits;
mod inheriting;
mod interim;
mod lost;
mod members;
mod misread;
mod moves;
mod narrowing;
mod planned;
mod reach;
mod release;
mod security;
mod unlinking;
mod wanted_rules;

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{Balancer, State};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use tonic::Code;

pub use self::{
    hand_edits::undo_hand_edits, interim::after_refusal, lost::reserved_address, members::NO_BACKENDS,
    moves::origin,
};
use self::{planned::Planned, unlinking::Unwanted};
use super::{
    PlanInput, Shared, Step, clashes, former_pools, handover, links,
    owned::{CurrentFrontend, OwnedResources},
    preview, renamed,
    targets::IP_TAGS_NOT_APPLIED,
};
use crate::azure::{
    guard,
    intent::Goal,
    layout::{BalancerId, Family},
};

pub enum Next {
    /// To be run at once.
    Steps(Vec<Step>),
    Done {
        addresses: Vec<IpAddr>,
        warnings: Vec<Warning>,
        /// What was left out, or why no traffic can arrive.
        unserved: Vec<Warning>,
    },
}

/// Whether anything of the Service exists, and the addresses of its frontends.
pub fn current(input: &PlanInput<'_>) -> Result<(bool, Vec<IpAddr>), Failure> {
    let owned = OwnedResources::of(input)?;
    let exists = !owned.current_frontends.is_empty() || !owned.tagged.is_empty();
    Ok((exists, owned.current_frontends.iter().filter_map(|frontend| frontend.address).collect()))
}

/// The next steps, which have passed the guard. Requests and previews get theirs nowhere else.
pub fn next(input: &PlanInput<'_>) -> Result<Next, Failure> {
    let planner = Planner { input, owned: OwnedResources::of(input)? };
    let mut retagging = renamed::retag_addresses(input, &planner.owned)?;
    retagging.extend(former_pools::record(input)?);
    if !retagging.is_empty() {
        guard::check(input, &planner.owned, &retagging)?;
        return Ok(Next::Steps(retagging));
    }
    let next = match (handover::inheritance(input, &planner.owned)?, &input.intent.goal) {
        (Some(step), _) => match inheriting::close_first(input, &step)? {
            Some(guarded) => return Ok(Next::Steps(vec![guarded])),
            None => Ok(Next::Steps(vec![step])),
        },
        (None, Some(goal)) => planner.ensure(goal),
        (None, None) => planner.delete(),
    };
    let next = next.map_err(|failure| clashes::with_name(input, failure))?;
    if let Next::Steps(steps) = &next {
        guard::check(input, &planner.owned, steps)?;
    }
    Ok(next)
}

/// The addresses on which the Service's rules are in effect and let in whom it asks for, if it has one in
/// each family. After a refusal, they may differ from those in its status.
pub fn serving(input: &PlanInput<'_>) -> Result<Option<Vec<IpAddr>>, Failure> {
    let own = &input.intent.own;
    let Some(goal) = &input.intent.goal else { return Ok(None) };
    let planner = Planner { input, owned: OwnedResources::of(input)? };
    let current_frontends = planner.owned.current_frontends.iter().filter(|current| {
        current.balancer_id == input.balancer_id
            && current.balancer.shell.state == State::Succeeded
            && own.prefix.entries(&current.balancer.rules).any(|rule| rule.view.uses(&current.frontend.name))
    });
    // A rule that was moved by hand onto another Service's address gives no right to that.
    let is_its_own = |current: &&CurrentFrontend<'_>| {
        let is_claimed = |address| {
            own.published.contains(&address)
                || planner.owned.is_tagged(address)
                || planner.owned.is_pinned_by(own, address)
        };
        own.prefix.owns(&current.frontend.name) || current.address.is_some_and(is_claimed)
    };
    let addresses =
        Vec::from_iter(current_frontends.filter(is_its_own).filter_map(|frontend| frontend.address));
    let is_whole =
        addresses.iter().map(|address| Family::of(*address)).collect::<BTreeSet<_>>() == own.families;
    Ok((is_whole && planner.secure(Some(goal), &addresses)?.is_none()).then_some(addresses))
}

fn leftover(what: String) -> Warning {
    let message = format!("the former provider left {what}; that ends when the Service is edited or deleted");
    Warning::new("LeftoverKept", message)
}

struct Planner<'a> {
    input: &'a PlanInput<'a>,
    owned: OwnedResources<'a>,
}

/// Ends the planning with these steps, if there are any.
macro_rules! phase {
    ($steps:expr) => {
        let steps = Vec::from_iter($steps);
        if !steps.is_empty() {
            return Ok(Next::Steps(steps));
        }
    };
}

impl Planner<'_> {
    fn ensure(&self, goal: &Goal) -> Result<Next, Failure> {
        let input = self.input;
        let own = &self.input.intent.own;
        let balancer_id = self.input.balancer_id;
        // Whatever can refuse the Service does so before its first write.
        self.check_location()?;
        self.check_nodes_follow(goal)?;
        if let Some(swap) = goal.family_specs.iter().find_map(|spec| handover::swap(input, &self.owned, spec))
        {
            phase!(self.check_reach(goal, &[])?);
            phase!(self.try_tags(goal)?);
            phase!(swap.peers_are_ready.then_some(swap.step));
        }
        // It is behind another Service's security rules, whatever else of its edit may be refused.
        if let Some(addresses) = handover::swapped_addresses(input, &self.owned) {
            phase!(self.check_reach(goal, &addresses)?);
            phase!(self.secure(Some(goal), &addresses)?);
        }
        let mut planned_frontends = goal
            .family_specs
            .iter()
            .map(|spec| self.plan_family(goal, spec))
            .collect::<Result<Vec<_>, _>>()?;
        let known = Vec::from_iter(planned_frontends.iter().filter_map(|planned| planned.address));
        phase!(self.check_reach(goal, &known)?);
        self.check_none_is_lost(&planned_frontends)?;
        phase!(self.migrate_pools(goal)?);
        let for_now = self.without_renamed(&planned_frontends)?;
        let (place, unlink) = match self.place(balancer_id, &for_now)? {
            unlink @ Some(Step::Link(..) | Step::Await(_)) => (self.place_beside_links(&for_now)?, unlink),
            place => (place, None),
        };
        let moves = self.make_way(&planned_frontends)?;
        let leaves = self.leave(|other| other != balancer_id)?;
        let ipv4 = planned_frontends.iter().find(|planned| planned.spec.family == Family::V4);
        let link = goal.link.as_ref().zip(ipv4).map(|(link, planned)| {
            let frontend = planned.frontend.unwrap_or(&planned.desired.frontend.name);
            links::ensure(
                input,
                link,
                &input.layout.balancer(balancer_id).child(Balancer::FRONTENDS, frontend),
            )
        });
        let mut link = link.transpose()?.flatten();
        if place.is_some() {
            let address = |planned: &Planned<'_>| {
                planned.address.unwrap_or(preview::placeholder(planned.spec.family, 0))
            };
            self.secure(Some(goal), &Vec::from_iter(planned_frontends.iter().map(address)))?;
        }
        phase!(
            place
                .iter()
                .chain(&leaves)
                .any(|step| matches!(step, Step::ReadLinks))
                .then_some(Step::ReadLinks)
        );

        let mut unwanted = self.unwanted_link(goal, &planned_frontends)?;
        phase!(self.unlink_first(&mut unwanted));
        if place.is_some() || !leaves.is_empty() || planned_frontends.iter().any(Planned::joins_address) {
            phase!(self.keep_track(&planned_frontends, !moves.is_empty())?);
        }
        phase!(planned_frontends.iter().filter_map(|planned| planned.public.as_ref()?.step()));
        if former_pools::are_in_use(input)? {
            phase!(self.fill_pools(goal)?);
        }
        if let Some(place) = &place {
            phase!(self.try_settings(place)?);
        }
        if place.is_some() || !moves.is_empty() {
            phase!(self.open_first(goal, &known)?);
        }
        if !moves.is_empty() {
            phase!(self.try_move(goal, &planned_frontends)?);
            phase!(self.close_before_move()?);
            phase!(self.close_first(true)?);
        }
        phase!(moves);
        planned_frontends.sort_by_key(|planned| planned.position);
        let addresses: Vec<IpAddr> = planned_frontends.iter().filter_map(|planned| planned.address).collect();
        let is_addressed = addresses.len() == planned_frontends.len();
        if place.is_some() {
            phase!(self.close_first(false)?);
            let is_new = self.owned.current_frontends.is_empty()
                && is_addressed
                && own.additional.is_empty()
                && addresses.iter().all(|address| self.owned.is_sole_user(*address));
            let secure = if is_new && own.floating { self.secure(Some(goal), &addresses)? } else { None };
            phase!(place.into_iter().chain(secure));
        }
        if !is_addressed {
            let message = "Azure has not given the frontend an address";
            return Err(Failure::new(Code::Unavailable, "AddressNotAllocated", message));
        }
        // The old address still serves until its security rules close, so all that can be refused comes first.
        if self.owned.current_frontends.iter().any(|frontend| frontend.balancer_id != balancer_id)
            && !leaves.is_empty()
        {
            phase!(self.fill_pools(goal)?);
            if leaves.iter().all(|step| matches!(step, Step::Place { .. })) {
                phase!(link.take());
            }
        }
        phase!(self.secure(Some(goal), &addresses)?.into_iter().chain(self.fill_pools(goal)?));
        phase!(leaves);
        phase!(unlink);
        phase!(link);
        self.finish(goal, &planned_frontends, unwanted, addresses)
    }

    /// The phases after the Service is served as it asks.
    fn finish(
        &self,
        goal: &Goal,
        planned_frontends: &[Planned<'_>],
        unwanted: Option<Unwanted>,
        mut addresses: Vec<IpAddr>,
    ) -> Result<Next, Failure> {
        let mut warnings = Vec::from_iter(
            planned_frontends.iter().filter_map(|planned| planned.public.as_ref()?.warning.clone()),
        );
        warnings.extend(self.left_open(goal, &addresses)?);
        warnings.extend(self.address_changed(&addresses));
        if !self.is_adopted()
            && let Some(read) = self.read_unlisted()
            && self.has_rules_for_unlisted()
        {
            return Ok(Next::Steps(vec![read]));
        }
        phase!(self.free_labels(goal, planned_frontends)?);
        phase!(self.release(planned_frontends, &mut warnings)?);
        phase!(self.set_labels(goal, planned_frontends)?);
        phase!(self.drop_notes());
        phase!(former_pools::remove_unused(self.input)?);
        let mut unserved = self.empty_pools(goal)?;
        unserved.extend(warnings.iter().filter(|warning| warning.reason == IP_TAGS_NOT_APPLIED).cloned());
        unserved.extend(self.blocked(goal, planned_frontends)?);
        match unwanted {
            Some(Unwanted::Step(step)) => return Ok(Next::Steps(vec![*step])),
            Some(Unwanted::Kept(why)) => warnings.push(why),
            Some(Unwanted::InUse(why)) => unserved.push(why),
            Some(Unwanted::Unread(failure)) => return Err(failure),
            None => {}
        }
        addresses.extend(&self.input.intent.own.additional);
        Ok(Next::Done { addresses, warnings, unserved })
    }

    /// The security group is in the nodes' region, so nothing that is made in another could serve them.
    fn check_location(&self) -> Result<(), Failure> {
        let group = &self.input.world.security()?.shell;
        let location = &self.input.layout.settings.network.location;
        let Some(region) = group.region_other_than(location) else { return Ok(()) };
        let message =
            format!("location: is {location}, but security group {} is in {region}", group.id.name());
        Err(Failure::precondition("CloudMisconfigured", message).at("location"))
    }

    /// If so, leftovers stay: somebody may have come to rely on one, and a takeover must change nothing.
    fn is_adopted(&self) -> bool {
        self.input.intent.goal.as_ref().is_some_and(|goal| goal.is_adopted)
    }

    fn delete(&self) -> Result<Next, Failure> {
        let places = self.leave(|_| true)?;
        phase!(self.keep_track(&[], false)?);
        let holds_nothing = self.owned.current_frontends.is_empty()
            && self.owned.tagged.is_empty()
            && self.input.intent.own.published.is_empty();
        // A wrong security group must not keep a Service that it stopped from ever being set up.
        let secure =
            if holds_nothing && self.has_wrong_security_group() { None } else { self.secure(None, &[])? };
        // Once the frontend is gone only a tag proves an address ours, and only a pool proves a node.
        let loses_proof = secure.is_some() && self.close_first(false)?.is_some();
        phase!(places.into_iter().filter(|_| !loses_proof).chain(secure));
        let mut warnings = Vec::new();
        phase!(self.release(&[], &mut warnings)?);
        phase!(self.read_unlisted());
        phase!(self.drop_notes());
        phase!(former_pools::remove_unused(self.input)?);
        match self.owned.unread.first() {
            Some((_, failure)) => Err(failure.clone()),
            None => Ok(Next::Done { addresses: Vec::new(), warnings, unserved: Vec::new() }),
        }
    }

    /// Whether the config names a group that cannot be read. One that merely fails now may hold the Service's notes.
    fn has_wrong_security_group(&self) -> bool {
        let PlanInput { layout, world, memory, .. } = self.input;
        let Err(failure) = &world.security else { return false };
        let is_passing = matches!(failure.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Aborted);
        // The cluster's own resource group has just been read, so it does exist.
        let is_refuted = failure.detail().cloud_code == "ResourceGroupNotFound"
            && layout
                .settings
                .security_group
                .group()
                .eq_ignore_ascii_case(&layout.settings.network.resource_group);
        memory.first_read.is_none() && !is_passing && !is_refuted
    }

    fn balancer(&self, balancer_id: BalancerId) -> Result<Option<&Balancer>, Failure> {
        self.input.world.balancer(self.input.layout.balancer(balancer_id))
    }

    fn is_in_doubt(&self, resource: Shared, state: State) -> bool {
        state != State::Succeeded && !self.input.memory.confirmed.contains(&resource)
    }
}
