//! Which load balancer a Service goes on.

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_azure::{config::balancing::MULTIPLE_BALANCERS, network::Balancer};
use cloudgate_runtime::Failure;

use super::{World, addresses};
use crate::azure::{
    intent::{Footprint, Goal, Intent},
    layout::{BalancerId, Kind, Layout},
    names::{self, Prefix},
};

/// A choice that the cloud may not show yet. Without these, a burst of Services would all pick the same.
pub struct Booking {
    balancer_id: BalancerId,
    rules: usize,
    pins: BTreeSet<String>,
}

pub type Bookings = BTreeMap<Prefix, Booking>;

/// A Service stays where it is if it may. Otherwise it takes a load balancer without rules, then one that
/// does not exist yet, then the one with the fewest rules.
pub fn choose(
    layout: &Layout,
    intent: &Intent,
    world: &World,
    bookings: &mut Bookings,
) -> Result<BalancerId, Failure> {
    let own = &intent.own;
    let kind = intent.own.kind;
    let Some(goal) = intent.goal.as_ref().filter(|_| layout.settings.has_several_pairs()) else {
        return Ok(BalancerId { pair: 0, kind });
    };
    let existing: BTreeMap<BalancerId, &Balancer> = world.own_balancers(layout)?.collect();
    let used = existing.iter().filter(|(_, balancer)| is_on(balancer, &own.prefix));
    let has_published = |balancer: &Balancer| {
        let mut addresses = balancer.frontends.iter().filter_map(|frontend| world.address_of(&frontend.view));
        addresses.any(|address| own.published.contains(&address))
    };
    let mut used = Vec::from_iter(used);
    if used.len() > 1 {
        used.sort_by_key(|(balancer_id, balancer)| (balancer_id.kind != kind, !has_published(balancer)));
    }
    let current = used.first().map(|(balancer_id, _)| balancer_id.pair);
    let booked = bookings.remove(&own.prefix).map(|booking| booking.balancer_id.pair);
    let eligible = goal.eligibility.pairs(current.or(booked));
    let pins: BTreeSet<String> = goal.family_specs.iter().filter_map(|spec| spec.address.pin()).collect();
    let sharer = bookings
        .values()
        .take_while(|_| !pins.is_empty())
        .find(|booking| booking.balancer_id.kind == kind && !booking.pins.is_disjoint(&pins));
    let pinned = holder(layout, own, goal, world, &existing)
        .or(sharer.map(|booking| booking.balancer_id))
        .map(|balancer_id| balancer_id.pair);

    let mut rules: BTreeMap<BalancerId, usize> =
        existing.iter().map(|(balancer_id, balancer)| (*balancer_id, balancer.rules.len())).collect();
    // As in stock, a Service that moves to a pinned address is placed like a new one.
    let current = current.filter(|_| pins.is_empty());
    let stays = [pinned, booked, current].into_iter().flatten().find(|pair| eligible.contains(pair));
    if stays.is_none() {
        for (prefix, booking) in bookings.iter() {
            if !existing.get(&booking.balancer_id).is_some_and(|balancer| is_on(balancer, prefix)) {
                *rules.entry(booking.balancer_id).or_default() += booking.rules;
            }
        }
    }
    // Among equals with rules, stock takes the first that ARM lists.
    let listed = |balancer_id: BalancerId| {
        let mut all = world.balancers.iter().flatten();
        all.position(|balancer| balancer.shell.id.is_named(layout.balancer(balancer_id).name()))
            .unwrap_or(usize::MAX)
    };
    let emptiest = || {
        eligible.iter().copied().min_by_key(|&pair| match rules.get(&BalancerId { pair, kind }) {
            Some(0) => (0, 0),
            None => (1, 0),
            Some(rules) => (rules + 1, listed(BalancerId { pair, kind })),
        })
    };
    let pair = match (pinned, stays.or_else(emptiest)) {
        (Some(pinned), chosen) if chosen != Some(pinned) => {
            let name = layout.balancer(BalancerId { pair: pinned, kind }).name();
            return Err(unplaceable(format!(
                "its address is on load balancer {name}, which is not in the eligible set"
            )));
        }
        (_, chosen) => chosen.ok_or_else(|| unplaceable("no load balancer takes it".into()))?,
    };
    let balancer_id = BalancerId { pair, kind };
    let rules = goal.family_specs.iter().map(|spec| spec.rules.rules.len()).sum();
    bookings.insert(own.prefix.clone(), Booking { balancer_id, rules, pins });
    Ok(balancer_id)
}

pub fn is_on(balancer: &Balancer, prefix: &Prefix) -> bool {
    prefix.entries(&balancer.rules).next().is_some() || prefix.entries(&balancer.frontends).next().is_some()
}

/// The load balancer that has an address which the Service has pinned.
fn holder(
    layout: &Layout,
    own: &Footprint,
    goal: &Goal,
    world: &World,
    existing: &BTreeMap<BalancerId, &Balancer>,
) -> Option<BalancerId> {
    goal.family_specs.iter().find_map(|spec| match own.kind {
        Kind::Public => {
            let listed = world.addresses_in(&layout.settings.addresses(&own.address_group)).ok()?;
            layout.balancer_id_of(addresses::pinned(listed, &spec.address)?.holder()?)
        }
        Kind::Internal => {
            let fixed = Some(spec.address.fixed()?);
            let has_it = |balancer: &Balancer| {
                balancer.frontends.iter().any(|frontend| frontend.view.private_address == fixed)
            };
            existing.iter().find(|(_, balancer)| has_it(balancer)).map(|(balancer_id, _)| *balancer_id)
        }
    })
}

fn unplaceable(why: String) -> Failure {
    let message = format!("{why}; see allowServicePlacement and the selectors in {MULTIPLE_BALANCERS}");
    Failure::precondition("NoEligibleLoadBalancer", message)
}

/// The Services that have rules on a load balancer. One that is only being tried there is still elsewhere.
pub fn served_by(balancer: &Balancer) -> BTreeSet<Prefix> {
    let serving = balancer.rules.iter().filter(|rule| !rule.view.frontend().is_some_and(names::is_trial));
    serving.filter_map(|rule| Prefix::of_name(&rule.name)).collect()
}
