//! Taking an address along to another load balancer.
//!
//! An address cannot be on two, so it has to leave the old one before the new one can accept it. The
//! Service's rules are therefore first tried on the new one, on a frontend with a throwaway address. That
//! frontend's name says where the Service comes from, so that any process can put it back.

use cloudgate_runtime::Failure;

use super::{Planner, seats::Planned};
use crate::azure::{
    intent::Goal,
    layout::{Family, Site},
    names,
    plan::{
        Situation, Step,
        clashes::ADDRESS_SHARED,
        frontends::{self, Source},
        holdings::Seat,
        targets::Chooser,
    },
};

/// The load balancer that the Service is on its way from, if it has been tried on its new one.
pub fn origin(situation: &Situation<'_>) -> Option<Site> {
    let layout = situation.layout;
    let prefix = &situation.intent.own.prefix;
    let balancer = situation.world.balancer(layout.balancer(situation.site)).ok()??;
    let trial = prefix.entries(&balancer.frontends).find(|frontend| names::is_trial(&frontend.name))?;
    layout.sites().find(|site| {
        let origin = layout.balancer(*site).name();
        Family::BOTH.into_iter().any(|family| trial.is_named(&prefix.trial_frontend(origin, family)))
    })
}

impl Planner<'_> {
    /// The frontend on another load balancer whose address `half` takes along.
    fn taken_along(&self, half: &Planned<'_>) -> Option<&Seat<'_>> {
        let site = self.situation.site;
        let prefix = &self.situation.intent.own.prefix;
        let keeps = |seat: &&Seat<'_>| match (&half.berth.frontend.source, half.address) {
            (Source::Private(private), None) if private.fixed.is_none() => {
                private.is_own(seat.frontend, prefix)
                    && half.berth.frontend.has_address_of(&seat.frontend.view)
            }
            (Source::Private(private), known) => {
                seat.address.is_some() && seat.address == known.or(private.fixed)
            }
            (Source::Public(_), _) => half.berth.frontend.has_address_of(&seat.frontend.view),
        };
        self.holdings.seats.iter().filter(|seat| seat.site != site && seat.site.kind == site.kind).find(keeps)
    }

    /// Takes the Service off the load balancers that have an address which it takes along to another.
    pub(super) fn make_way(&self, halves: &[Planned<'_>]) -> Result<Vec<Step>, Failure> {
        let prefix = &self.situation.intent.own.prefix;
        let moving = Vec::from_iter(halves.iter().filter_map(|half| self.taken_along(half)));
        for seat in &moving {
            frontends::refuse_if_shared(
                seat.balancer,
                &seat.frontend.name,
                prefix,
                "migrate to another load balancer",
            )?;
        }
        halves.iter().try_for_each(|half| self.refuse_to_leave_borrowed(half))?;
        self.leave(|other| moving.iter().any(|seat| seat.site == other))
    }

    /// A Service keeps its address when it moves, which it cannot do with another Service's. Stock tries, and
    /// Azure refuses it with the code in this message.
    fn refuse_to_leave_borrowed(&self, half: &Planned<'_>) -> Result<(), Failure> {
        let (site, own) = (self.situation.site, &self.situation.intent.own);
        let Source::Private(private) = &half.berth.frontend.source else { return Ok(()) };
        if private.fixed.is_some() || half.frontend.is_some() {
            return Ok(());
        }
        for seat in self.holdings.seats.iter().filter(|seat| seat.site != site && seat.site.kind == site.kind)
        {
            let Some(address) = seat.address.filter(|address| own.published.contains(address)) else {
                continue;
            };
            let would_keep_it = private.ranges.iter().any(|range| range.contains(&address));
            let rule = frontends::foreign_rules(seat.balancer, &seat.frontend.name, &own.prefix).next();
            if let Some(rule) = rule.filter(|_| would_keep_it) {
                let message = format!(
                    "the Service cannot take {address} along to another load balancer, since rule {rule} stays on it \
                     (PrivateIPAddressIsAllocated); first pin a free address"
                );
                return Err(Failure::precondition(ADDRESS_SHARED, message));
            }
        }
        Ok(())
    }

    fn has_only_a_trial(&self, site: Site) -> bool {
        let situation = self.situation;
        let Ok(Some(balancer)) = situation.world.balancer(situation.layout.balancer(site)) else {
            return false;
        };
        let mut frontends = situation.intent.own.prefix.entries(&balancer.frontends);
        frontends.any(|frontend| names::is_trial(&frontend.name))
            && self.holdings.seats.iter().all(|seat| seat.site != site)
    }

    /// The next steps toward having the Service's rules accepted by its new load balancer.
    pub(super) fn try_move(&self, goal: &Goal, halves: &[Planned<'_>]) -> Result<Vec<Step>, Failure> {
        let situation = self.situation;
        if situation.memory.puts_back {
            return Ok(Vec::new());
        }
        // An earlier move may have been overtaken, and its trial still holds the throwaway address.
        let abandoned = self.leave(|site| site != situation.site && self.has_only_a_trial(site))?;
        if !abandoned.is_empty() {
            return Ok(abandoned);
        }
        let mut trial = halves.to_vec();
        let mut steps = Vec::new();
        for half in &mut trial {
            let Some(seat) = self.taken_along(half) else { continue };
            let frontend = &mut half.berth.frontend;
            let origin = situation.layout.balancer(seat.site).name();
            frontend.name = situation.intent.own.prefix.trial_frontend(origin, half.half.family);
            match &mut frontend.source {
                Source::Private(private) => {
                    private.fixed = None;
                    private.published.clear();
                    private.ranges.clear();
                }
                Source::Public(id) => {
                    let target =
                        Chooser { situation, holdings: &self.holdings, goal, half: half.half }.trial()?;
                    id.clone_from(&target.address.id);
                    steps.extend(target.step());
                }
            }
        }
        if steps.is_empty() {
            steps.extend(self.place(situation.site, &trial)?);
        }
        Ok(steps)
    }
}
