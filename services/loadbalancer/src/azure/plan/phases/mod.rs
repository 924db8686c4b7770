//! The order of a Service's steps.
//!
//! 1. An address that it inherits or swaps.
//! 2. Its public addresses, and what it takes to find them again.
//! 3. Interim security rules, for the ports that the next phase begins or ceases to serve.
//! 4. Its load balancer; with the security rules at once where no traffic can be at stake. An address leaves
//!    one load balancer before it joins another, once that has accepted the Service's rules.
//! 5. The security rules and the pools.
//! 6. Any other load balancer that the Service is on, and a frontend that only a Private Link Service holds.
//! 7. Its Private Link Service.
//! 8. The addresses that it no longer uses, a DNS label that one of those had, and a link that it no longer asks for.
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
mod reach;
mod release;
mod seats;
mod security;
mod unlinking;
mod wanted_rules;

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{Balancer, State};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

pub use self::{hand_edits::undo_hand_edits, interim::after_refusal, members::NO_BACKENDS, moves::origin};
use self::{seats::Planned, unlinking::Unwanted};
use super::{
    Shared, Situation, Step, clashes, handover,
    holdings::{Holdings, Seat},
    links, preview,
    targets::IP_TAGS_NOT_APPLIED,
};
use crate::azure::{
    guard,
    intent::Goal,
    layout::{Family, Site},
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
pub fn current(situation: &Situation<'_>) -> Result<(bool, Vec<IpAddr>), Failure> {
    let holdings = Holdings::of(situation)?;
    let exists = !holdings.seats.is_empty() || !holdings.tagged.is_empty();
    Ok((exists, holdings.seats.iter().filter_map(|seat| seat.address).collect()))
}

/// The next steps, which have passed the guard. Requests and previews get theirs nowhere else.
pub fn next(situation: &Situation<'_>) -> Result<Next, Failure> {
    let planner = Planner { situation, holdings: Holdings::of(situation)? };
    let next = match (handover::inheritance(situation, &planner.holdings)?, &situation.intent.goal) {
        (Some(step), _) => match inheriting::close_first(situation, &step)? {
            Some(guarded) => return Ok(Next::Steps(vec![guarded])),
            None => Ok(Next::Steps(vec![step])),
        },
        (None, Some(goal)) => planner.ensure(goal),
        (None, None) => planner.delete(),
    };
    let next = next.map_err(|failure| clashes::with_name(situation, failure))?;
    if let Next::Steps(steps) = &next {
        guard::check(situation, &planner.holdings, steps)?;
    }
    Ok(next)
}

/// The addresses on which the Service's rules are in effect and let in whom it asks for, if it has one in
/// each family. After a refusal, they may differ from those in its status.
pub fn serving(situation: &Situation<'_>) -> Result<Option<Vec<IpAddr>>, Failure> {
    let own = &situation.intent.own;
    let Some(goal) = &situation.intent.goal else { return Ok(None) };
    let planner = Planner { situation, holdings: Holdings::of(situation)? };
    let seats = planner.holdings.seats.iter().filter(|seat| {
        seat.site == situation.site
            && seat.balancer.shell.state == State::Succeeded
            && own.prefix.entries(&seat.balancer.rules).any(|rule| rule.view.uses(&seat.frontend.name))
    });
    // A rule that was moved by hand onto another Service's address gives no right to that.
    let is_its_own = |seat: &&Seat<'_>| {
        let is_claimed = |address| {
            own.published.contains(&address)
                || planner.holdings.is_tagged(address)
                || planner.holdings.is_pinned_by(own, address)
        };
        own.prefix.owns(&seat.frontend.name) || seat.address.is_some_and(is_claimed)
    };
    let addresses = Vec::from_iter(seats.filter(is_its_own).filter_map(|seat| seat.address));
    let is_whole =
        addresses.iter().map(|address| Family::of(*address)).collect::<BTreeSet<_>>() == own.families;
    Ok((is_whole && planner.secure(Some(goal), &addresses)?.is_none()).then_some(addresses))
}

fn leftover(what: String) -> Warning {
    let message = format!("the former provider left {what}; that ends when the Service is edited or deleted");
    Warning::new("LeftoverKept", message)
}

struct Planner<'a> {
    situation: &'a Situation<'a>,
    holdings: Holdings<'a>,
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
        let (situation, own, site) = (self.situation, &self.situation.intent.own, self.situation.site);
        // Whatever can refuse the Service does so before its first write.
        self.check_location()?;
        self.check_nodes_follow(goal)?;
        if let Some(swap) =
            goal.halves.iter().find_map(|half| handover::swap(situation, &self.holdings, half))
        {
            phase!(self.check_reach(goal, &[])?);
            phase!(self.try_tags(goal)?);
            phase!(swap.peers_are_ready.then_some(swap.step));
        }
        // It is behind another Service's security rules, whatever else of its edit may be refused.
        if let Some(addresses) = handover::swapped_addresses(situation, &self.holdings) {
            phase!(self.check_reach(goal, &addresses)?);
            phase!(self.secure(Some(goal), &addresses)?);
        }
        let mut halves =
            goal.halves.iter().map(|half| self.plan_half(goal, half)).collect::<Result<Vec<_>, _>>()?;
        let known = Vec::from_iter(halves.iter().filter_map(|half| half.address));
        phase!(self.check_reach(goal, &known)?);
        self.check_none_is_lost(&halves)?;
        phase!(self.migrate_pools(goal)?);
        let for_now = self.without_renamed(&halves)?;
        let (place, unlink) = match self.place(site, &for_now)? {
            unlink @ Some(Step::Link(..) | Step::Await(_)) => (self.place_beside_links(&for_now)?, unlink),
            place => (place, None),
        };
        let (moves, leaves) = (self.make_way(&halves)?, self.leave(|other| other != site)?);
        let ipv4 = halves.iter().find(|half| half.half.family == Family::V4);
        let link = goal.link.as_ref().zip(ipv4).map(|(link, half)| {
            let frontend = half.frontend.unwrap_or(&half.berth.frontend.name);
            links::ensure(
                situation,
                link,
                &situation.layout.balancer(site).child(Balancer::FRONTENDS, frontend),
            )
        });
        let mut link = link.transpose()?.flatten();
        if place.is_some() {
            let address =
                |half: &Planned<'_>| half.address.unwrap_or(preview::placeholder(half.half.family, 0));
            self.secure(Some(goal), &Vec::from_iter(halves.iter().map(address)))?;
        }
        phase!(
            place
                .iter()
                .chain(&leaves)
                .any(|step| matches!(step, Step::LookAtLinks))
                .then_some(Step::LookAtLinks)
        );

        let mut unwanted = self.unwanted_link(goal, &halves)?;
        phase!(self.unlink_first(&mut unwanted));
        if place.is_some() || !leaves.is_empty() {
            phase!(self.keep_track(&halves, !moves.is_empty())?);
        }
        phase!(halves.iter().filter_map(|half| half.public.as_ref()?.step()));
        if let Some(place) = &place {
            phase!(self.try_settings(place)?);
        }
        if place.is_some() || !moves.is_empty() {
            phase!(self.open_first(goal, &known)?);
        }
        if !moves.is_empty() {
            phase!(self.try_move(goal, &halves)?);
            phase!(self.close_before_move()?);
            phase!(self.close_first(true)?);
        }
        phase!(moves);
        halves.sort_by_key(|half| half.position);
        let addresses: Vec<IpAddr> = halves.iter().filter_map(|half| half.address).collect();
        let is_addressed = addresses.len() == halves.len();
        if place.is_some() {
            phase!(self.close_first(false)?);
            let is_new = self.holdings.seats.is_empty()
                && is_addressed
                && own.additional.is_empty()
                && addresses.iter().all(|address| self.holdings.is_sole_user(*address));
            let secure = if is_new && own.floating { self.secure(Some(goal), &addresses)? } else { None };
            phase!(place.into_iter().chain(secure));
        }
        if !is_addressed {
            let message = "Azure has not given the frontend an address";
            return Err(Failure::new(tonic::Code::Unavailable, "AddressNotAllocated", message));
        }
        // The old address still serves until its security rules close, so all that can be refused comes first.
        if self.holdings.seats.iter().any(|seat| seat.site != site) && !leaves.is_empty() {
            phase!(self.fill_pools(goal)?);
            if leaves.iter().all(|step| matches!(step, Step::Place { .. })) {
                phase!(link.take());
            }
        }
        phase!(self.secure(Some(goal), &addresses)?.into_iter().chain(self.fill_pools(goal)?));
        phase!(leaves);
        phase!(unlink);
        phase!(link);
        self.finish(goal, &halves, unwanted, addresses)
    }

    /// The phases after the Service is served as it asks.
    fn finish(
        &self,
        goal: &Goal,
        halves: &[Planned<'_>],
        unwanted: Option<Unwanted>,
        mut addresses: Vec<IpAddr>,
    ) -> Result<Next, Failure> {
        let mut warnings =
            Vec::from_iter(halves.iter().filter_map(|half| half.public.as_ref()?.warning.clone()));
        warnings.extend(self.left_open(goal, &addresses)?);
        warnings.extend(self.address_changed(&addresses));
        if !self.is_adopted()
            && let Some(look) = self.look_for_unlisted()
            && self.has_rules_for_unlisted()
        {
            return Ok(Next::Steps(vec![look]));
        }
        phase!(self.free_labels(goal, halves)?);
        phase!(self.release(halves, &mut warnings)?);
        phase!(self.set_labels(goal, halves)?);
        phase!(self.drop_notes());
        let mut unserved = self.empty_pools(goal)?;
        unserved.extend(warnings.iter().filter(|warning| warning.reason == IP_TAGS_NOT_APPLIED).cloned());
        unserved.extend(self.blocked(goal, halves)?);
        match unwanted {
            Some(Unwanted::Step(step)) => return Ok(Next::Steps(vec![*step])),
            Some(Unwanted::Kept(why)) => warnings.push(why),
            Some(Unwanted::InUse(why)) => unserved.push(why),
            Some(Unwanted::Unread(failure)) => return Err(failure),
            None => {}
        }
        addresses.extend(&self.situation.intent.own.additional);
        Ok(Next::Done { addresses, warnings, unserved })
    }

    /// The security group is in the nodes' region, so nothing that is made in another could serve them.
    fn check_location(&self) -> Result<(), Failure> {
        let group = &self.situation.world.security()?.shell;
        let location = &self.situation.layout.settings.network.location;
        let Some(region) = group.region_other_than(location) else { return Ok(()) };
        let message =
            format!("location: is {location}, but security group {} is in {region}", group.id.name());
        Err(Failure::precondition("CloudMisconfigured", message).at("location"))
    }

    /// If so, leftovers stay: somebody may have come to rely on one, and a takeover must change nothing.
    fn is_adopted(&self) -> bool {
        self.situation.intent.goal.as_ref().is_some_and(|goal| goal.is_adopted)
    }

    fn delete(&self) -> Result<Next, Failure> {
        let places = self.leave(|_| true)?;
        if !places.is_empty() {
            phase!(self.keep_track(&[], false)?);
        }
        let holds_nothing = self.holdings.seats.is_empty()
            && self.holdings.tagged.is_empty()
            && self.situation.intent.own.published.is_empty();
        // A wrong security group must not keep a Service that it stopped from ever being set up.
        let secure = if holds_nothing && self.situation.world.security.is_err() {
            None
        } else {
            self.secure(None, &[])?
        };
        // Once the frontend is gone only a tag proves an address ours, and only a pool proves a node.
        let loses_proof = secure.is_some() && self.close_first(false)?.is_some();
        phase!(places.into_iter().filter(|_| !loses_proof).chain(secure));
        let mut warnings = Vec::new();
        phase!(self.release(&[], &mut warnings)?);
        phase!(self.look_for_unlisted());
        phase!(self.drop_notes());
        match self.holdings.unread.first() {
            Some((_, failure)) => Err(failure.clone()),
            None => Ok(Next::Done { addresses: Vec::new(), warnings, unserved: Vec::new() }),
        }
    }

    fn balancer(&self, site: Site) -> Result<Option<&Balancer>, Failure> {
        self.situation.world.balancer(self.situation.layout.balancer(site))
    }

    fn is_in_doubt(&self, resource: Shared, state: State) -> bool {
        state != State::Succeeded && !self.situation.memory.confirmed.contains(&resource)
    }
}
