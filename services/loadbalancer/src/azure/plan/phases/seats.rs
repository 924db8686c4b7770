//! A Service's steps for load balancers.

use std::net::IpAddr;

use cloudgate_azure::network::{Balancer, State};
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::Planner;
use crate::azure::{
    intent::{Goal, Half, Hosts, addresses::Choice, annotations::SUBNET},
    layout::{Family, Kind, Site},
    names::{self, Prefix},
    plan::{
        Shared, Step, addresses,
        frontends::{self, Private, Source, Wanted},
        holdings::{Seat, is_private},
        links,
        placement::{self, Berth, Placement},
        pools::{self, PoolId},
        sites,
    },
};

/// One address family of a Service: what it should have, and what of that exists.
#[derive(Clone)]
pub struct Planned<'a> {
    pub half: &'a Half,
    pub public: Option<addresses::Target>,
    pub berth: Berth,
    pub frontend: Option<&'a str>,
    /// The place of its frontend in the load balancer, which is the order of addresses in the status.
    pub position: Option<usize>,
    pub address: Option<IpAddr>,
}

impl Planner<'_> {
    pub(super) fn plan_half<'a>(&'a self, goal: &Goal, half: &'a Half) -> Result<Planned<'a>, Failure> {
        let (situation, own) = (self.situation, &self.situation.intent.own);
        let public = (own.kind == Kind::Public)
            .then(|| addresses::target(situation, goal, half, &self.holdings))
            .transpose()?;
        let source = match &public {
            Some(target) => Source::Public(target.address.id.clone()),
            None => Source::Private(self.private_source(goal, half)?),
        };
        let mut wanted =
            Wanted { name: own.prefix.frontend(goal.subnet.as_deref()) + own.suffix(half.family), source };
        let balancer = self.balancer(situation.site)?;
        if let Some(name) = balancer.and_then(|balancer| self.name_to_keep(balancer, half, &wanted)) {
            wanted.name = name;
        }
        let seat = balancer.and_then(|balancer| wanted.find(balancer, &own.prefix));
        let pool = PoolId::of_service(situation.layout, situation.site, own, &goal.hosts, half.family).name;
        Ok(Planned {
            half,
            address: public
                .as_ref()
                .map_or_else(|| seat?.view.private_address, |target| target.address.address()),
            public,
            frontend: seat.map(|seat| seat.name.as_str()),
            position: balancer.zip(seat).and_then(|(balancer, seat)| {
                balancer.frontends.iter().position(|known| known.name == seat.name)
            }),
            berth: Berth {
                frontend: wanted,
                rules: half.rules.clone(),
                pool,
                pool_is_own: goal.hosts != Hosts::Assigned,
            },
        })
    }

    /// A frontend that was shared when its Service was edited has its old name still. Catching up later must
    /// not cost a Private Link Service its connections.
    fn name_to_keep(&self, balancer: &Balancer, half: &Half, wanted: &Wanted) -> Option<String> {
        let rule = balancer.rules.named(&half.rules.rules.first()?.name)?;
        let name = rule.view.frontend().filter(|name| !name.eq_ignore_ascii_case(&wanted.name))?;
        let id = balancer.shell.id.child(Balancer::FRONTENDS, name);
        self.situation.world.all_links().find(|link| link.frontends().any(|frontend| *frontend == id))?;
        let as_it_is = Wanted { name: name.into(), ..wanted.clone() };
        as_it_is
            .find(balancer, &self.situation.intent.own.prefix)
            .filter(|found| found.is_named(name))
            .map(|found| found.name.clone())
    }

    fn private_source(&self, goal: &Goal, half: &Half) -> Result<Private, Failure> {
        let situation = self.situation;
        let subnet = situation.subnet(goal.subnet.as_deref(), SUBNET)?;
        let ranges = subnet.prefixes().filter_map(|prefix| prefix.parse::<IpNet>().ok());
        let ranges: Vec<IpNet> = ranges.filter(|range| Family::of(range.addr()) == half.family).collect();
        let taken = pools::frontend_addresses(situation.layout, situation.world)?;
        // Stock leaves a frontend in another subnet as long as it has the address, and so do we.
        if let Choice::Fixed { address, field } = &half.address
            && !taken.contains(address)
            && !ranges.iter().any(|range| range.contains(address))
        {
            return Err(Failure::invalid(field, format!("{address} is outside subnet {}", subnet.id.name())));
        }
        let earlier =
            situation.intent.own.published.iter().chain(&situation.memory.former_addresses).copied();
        let is_here = |address: &IpAddr| {
            self.holdings
                .seats
                .iter()
                .any(|seat| seat.site == situation.site && seat.address == Some(*address))
        };
        Ok(Private {
            family: half.family,
            subnet: subnet.id.clone(),
            subnet_is_annotated: goal.subnet.is_some(),
            ranges,
            fixed: half.address.fixed(),
            published: earlier
                .filter(|address| {
                    !situation.memory.published_is_taken && (!taken.contains(address) || is_here(address))
                })
                .collect(),
            zones: situation.world.zones.clone()?,
        })
    }

    /// A private frontend cannot change its family. When a Service gains or loses one, the frontend whose
    /// name the other family needs has to go in an earlier write.
    pub(super) fn without_renamed<'a>(&self, halves: &[Planned<'a>]) -> Result<Vec<Planned<'a>>, Failure> {
        let balancer = self.balancer(self.situation.site)?;
        let is_free = |half: &&Planned<'a>| {
            let namesake = balancer.and_then(|balancer| balancer.frontends.named(&half.berth.frontend.name));
            half.public.is_some()
                || half.frontend.is_some()
                || namesake.is_none_or(|frontend| {
                    Family::ipv6_if(frontend.view.is_private_ipv6()) == half.half.family
                })
        };
        Ok(halves.iter().filter(is_free).cloned().collect())
    }

    /// Takes the Service off the load balancers that have an address which it takes along to another.
    pub(super) fn make_way(&self, halves: &[Planned<'_>]) -> Result<Vec<Step>, Failure> {
        let (site, prefix) = (self.situation.site, &self.situation.intent.own.prefix);
        let is_taken_along = |seat: &&Seat<'_>| {
            let keeps = |half: &Planned<'_>| match (half.address, half.half.address.fixed()) {
                (None, None) if half.public.is_none() => prefix.owns(&seat.frontend.name),
                (known, fixed) => known.or(fixed).is_some_and(|address| seat.address == Some(address)),
            };
            seat.site != site && seat.site.kind == site.kind && halves.iter().any(keeps)
        };
        let moving: Vec<&Seat<'_>> = self.holdings.seats.iter().filter(is_taken_along).collect();
        for seat in &moving {
            if let Some(balancer) = self.balancer(seat.site)? {
                frontends::refuse_if_shared(
                    balancer,
                    &seat.frontend.name,
                    prefix,
                    "move to another load balancer",
                )?;
            }
        }
        self.leave(|other| moving.iter().any(|seat| seat.site == other))
    }

    pub(super) fn leave(&self, leaves: impl Fn(Site) -> bool) -> Result<Vec<Step>, Failure> {
        let sites = self.situation.layout.sites().filter(|site| leaves(*site));
        sites.filter_map(|site| self.place(site, &[]).transpose()).collect()
    }

    /// The next step toward having exactly `halves` on a load balancer, if one is needed.
    pub(super) fn place(&self, site: Site, halves: &[Planned<'_>]) -> Result<Option<Step>, Failure> {
        let (situation, own) = (self.situation, &self.situation.intent.own);
        let seats = || self.holdings.seats.iter().filter(|seat| seat.site == site);
        let has_trace = |balancer: &Balancer| {
            sites::is_on(balancer, &own.prefix) || own.prefix.entries(&balancer.probes).next().is_some()
        };
        // After a removal that failed, only the address still says where its frontend was.
        let holders = self.holdings.tagged.iter().filter_map(|public| public.holder());
        let holds_an_address =
            holders.filter_map(|holder| situation.layout.site_of(holder)).any(|at| at == site);
        // With many load balancers, most have nothing to do with the Service.
        if site.pair != situation.site.pair
            && !holds_an_address
            && seats().next().is_none()
            && !self.balancer(site)?.is_some_and(has_trace)
        {
            return Ok(None);
        }
        let has_silent_peer = |address: IpAddr| {
            !self.holdings.is_sole_user(address)
                && situation
                    .live_peers()
                    .any(|peer| !peer.has_rules && peer.footprint.published.contains(&address))
        };
        let name = |seat: &Seat<'_>| seat.frontend.name.clone();
        let placement = Placement {
            prefix: own.prefix.clone(),
            berths: halves.iter().map(|half| half.berth.clone()).collect(),
            used: seats().map(name).collect(),
            spared: seats().filter(|seat| seat.address.is_some_and(has_silent_peer)).map(name).collect(),
            own_pools: Family::BOTH.map(|family| names::local_pool(&own.name, family)).into(),
            // Stock looks at the twin in each sync, and tags it.
            tags_it: situation.intent.goal.is_some() && site == situation.site.twin(),
            only: None,
        };
        let before = placement::base(situation.layout, site, situation.world)?;
        let after = placement.applied(situation.layout, site, &before)?;
        // Matching entries on a failed or changing load balancer may never have taken effect.
        // Nor may their removal from one that the Service may have come from.
        let was_there = before.shell.state == State::Failed
            && (holds_an_address
                || own.published.is_empty() && situation.intent.goal.is_none()
                || own.published.iter().any(|address| is_private(address) == (site.kind == Kind::Internal)));
        let in_doubt = (site == situation.site || was_there)
            && self.is_in_doubt(Shared::Balancer(site), before.shell.state);
        if after.is_same(&before) && !in_doubt {
            return Ok(None);
        }
        let nodes = situation.members.filter(|_| !situation.layout.settings.has_several_pairs());
        let nodes = nodes.map_or(0, |members| members.roster(Family::V4).named.len());
        placement::check_limits(situation.layout, site, situation.world, [&before, &after], nodes)?;

        // Sharers that leave together take the frontend away in one write, though none does so alone.
        let is_leaving =
            |rule: &str| Prefix::of_name(rule).is_some_and(|prefix| situation.departed.contains_key(&prefix));
        let is_deserted = |frontend: &&String| {
            halves.is_empty()
                && !placement.spared.contains(frontend)
                && Prefix::of_name(frontend).is_some()
                && after.all_rules().all(|rule| !rule.view.uses(frontend) || is_leaving(&rule.name))
        };
        let changed =
            after.frontends.changes_since(&before.frontends).filter_map(|[old, _]| Some(&old?.name));
        let doomed = changed.chain(placement.used.iter().filter(is_deserted));
        let doomed: Vec<_> =
            doomed.map(|frontend| before.shell.id.child(Balancer::FRONTENDS, frontend)).collect();
        let new_pools = after.pools.changes_since(&before.pools).any(|[old, _]| old.is_none());
        let moves_it = after.frontends.changes_since(&before.frontends).next().is_some()
            || after.rules.changes_since(&before.rules).next().is_some();
        let former_addresses = seats().filter_map(|seat| seat.address).collect();
        Ok(links::release(situation, site, &doomed)?.or(Some(Step::Place {
            site,
            placement,
            former_addresses,
            new_pools,
            moves_it,
        })))
    }
}
