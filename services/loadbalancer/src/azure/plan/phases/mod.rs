//! The order of a Service's steps.
//!
//! 1. Its public addresses.
//! 2. Security rules whose proof of ownership the next phase would erase, if they guard no wanted traffic.
//! 3. Its load balancer; with the security rules at once where no traffic can be at stake. A Private Link
//!    Service goes before its frontend, and an address leaves one load balancer before it joins another.
//! 4. The security rules and the pools.
//! 5. Any other load balancer that the Service is on.
//! 6. Its Private Link Service.
//! 7. The addresses that it no longer uses.
//!
//! An adopted Service keeps its former provider's leftovers.

mod members;
mod release;
mod seats;
mod security;

use std::net::IpAddr;

use cloudgate_azure::network::{Balancer, State};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use self::seats::Planned;
use super::{Shared, Situation, Step, holdings::Holdings, links, preview};
use crate::azure::{
    intent::Goal,
    layout::{Family, Site},
};

pub enum Next {
    /// To be run at once.
    Steps(Vec<Step>),
    Done {
        addresses: Vec<IpAddr>,
        warnings: Vec<Warning>,
    },
}

/// Whether anything of the Service exists, and the addresses of its frontends.
pub fn current(situation: &Situation<'_>) -> Result<(bool, Vec<IpAddr>), Failure> {
    let holdings = Holdings::of(situation)?;
    let exists = !holdings.seats.is_empty() || !holdings.tagged.is_empty();
    Ok((exists, holdings.seats.iter().filter_map(|seat| seat.address).collect()))
}

pub fn next(situation: &Situation<'_>) -> Result<Next, Failure> {
    let planner = Planner { situation, holdings: Holdings::of(situation)? };
    match &situation.intent.goal {
        Some(goal) => planner.ensure(goal),
        None => planner.delete(),
    }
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
        situation.world.security()?;
        let mut halves =
            goal.halves.iter().map(|half| self.plan_half(goal, half)).collect::<Result<Vec<_>, _>>()?;
        phase!(self.migrate_pools(goal)?);
        let place = self.place(site, &self.without_renamed(&halves)?)?;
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
        let link = link.transpose()?.flatten();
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

        phase!(self.replace_addresses(&halves)?);
        phase!(halves.iter().filter_map(|half| half.public.as_ref()?.step()));
        if !moves.is_empty() {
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
        phase!(self.secure(Some(goal), &addresses)?.into_iter().chain(self.fill_pools(goal)?));
        phase!(leaves);
        phase!(link);
        let left_open = self.left_open(goal, &addresses)?;
        self.release(&halves, [addresses, own.additional.clone()].concat(), left_open)
    }

    /// If so, leftovers stay: somebody may have come to rely on one, and a takeover must change nothing.
    fn is_adopted(&self) -> bool {
        self.situation.intent.goal.as_ref().is_some_and(|goal| goal.is_adopted)
    }

    fn delete(&self) -> Result<Next, Failure> {
        let places = self.leave(|_| true)?;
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
        self.release(&[], Vec::new(), None)
    }

    fn balancer(&self, site: Site) -> Result<Option<&Balancer>, Failure> {
        self.situation.world.balancer(self.situation.layout.balancer(site))
    }

    fn is_in_doubt(&self, resource: Shared, state: State) -> bool {
        state != State::Succeeded && !self.situation.memory.confirmed.contains(&resource)
    }
}
