//! The order of a Service's steps.
//!
//! 1. Its public address.
//! 2. Security rules whose proof of ownership the next phase would erase, if they guard no wanted traffic.
//! 3. Its load balancer; with the security rules at once where no traffic can be at stake.
//! 4. The security rules and the pool.
//! 5. The other load balancer, if the Service has changed sides.
//! 6. The addresses that it no longer uses.

mod security;

use std::net::IpAddr;

use cloudgate_azure::network::{Balancer, PublicAddress, State};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::{
    Shared, Situation, Step, addresses,
    frontends::{Private, Source, Wanted},
    holdings::Holdings,
    interfaces,
    placement::{self, Placement},
    pools,
};
use crate::azure::{
    intent::{
        Goal,
        annotations::{SUBNET, full_name},
    },
    layout::Kind,
};

pub enum Next {
    /// To be run at once.
    Steps(Vec<Step>),
    Done {
        address: Option<IpAddr>,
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

struct Planner<'a> {
    situation: &'a Situation<'a>,
    holdings: Holdings<'a>,
}

fn steps(candidates: impl IntoIterator<Item = Option<Step>>) -> Option<Next> {
    let steps: Vec<Step> = candidates.into_iter().flatten().collect();
    (!steps.is_empty()).then_some(Next::Steps(steps))
}

impl Planner<'_> {
    fn ensure(&self, goal: &Goal) -> Result<Next, Failure> {
        let (situation, own) = (self.situation, &self.situation.intent.own);
        // Whatever can refuse the Service does so before its first write.
        situation.world.security()?;
        let public = (own.kind == Kind::Public)
            .then(|| addresses::target(situation, goal, &self.holdings.tagged))
            .transpose()?;
        let source = match &public {
            Some(target) => Source::Public(target.address.id.clone()),
            None => Source::Private(self.private_source(goal)?),
        };
        let wanted = Wanted { name: own.prefix.frontend(goal.subnet.as_deref()), source };
        let seat = self.balancer(own.kind)?.and_then(|balancer| wanted.find(balancer, &own.prefix));
        let address =
            public.as_ref().map_or_else(|| seat?.view.private_address, |target| target.address.address());
        let place = self.place(own.kind, Some((wanted, goal)))?;

        match &public {
            Some(target) if target.address.state() == State::Changing => {
                return Ok(Next::Steps(vec![Step::AwaitAddress(target.address.id.clone())]));
            }
            Some(target) if target.needs_write => {
                return Ok(Next::Steps(vec![Step::PutAddress(target.address.clone())]));
            }
            _ => {}
        }
        if place.is_some() {
            if let Some(close) = self.close_first()? {
                return Ok(Next::Steps(vec![close]));
            }
            let is_new = self.holdings.seats.is_empty()
                && address.is_some_and(|address| self.holdings.is_sole_user(address));
            let secure = if is_new && own.floating { self.secure(Some(goal), address)? } else { None };
            return Ok(Next::Steps(place.into_iter().chain(secure).collect()));
        }
        if address.is_none() {
            return Err(Failure::new(
                tonic::Code::Unavailable,
                "AddressNotAllocated",
                "Azure has not given the frontend an address",
            ));
        }
        let later = match steps([self.secure(Some(goal), address)?, self.add_nodes()?]) {
            None => steps([self.place(own.kind.other(), None)?]),
            now => now,
        };
        later.map_or_else(|| self.release(public.as_ref().map(|target| &target.address), address), Ok)
    }

    fn delete(&self) -> Result<Next, Failure> {
        let places = [self.place(Kind::Public, None)?, self.place(Kind::Internal, None)?];
        let holds_nothing = self.holdings.seats.is_empty() && self.holdings.tagged.is_empty();
        // A wrong security group must not keep a Service that it stopped from ever being set up.
        if holds_nothing
            && self.situation.world.security.is_err()
            && self.situation.intent.own.published.is_empty()
        {
            return steps(places).map_or_else(|| self.release(None, None), Ok);
        }
        let secure = self.secure(None, None)?;
        // Once the frontend is gone only a tag proves an address ours, and only a pool proves a node.
        let loses_proof = self.close_first()?.is_some();
        let next = if loses_proof { steps([secure]) } else { steps(places.into_iter().chain([secure])) };
        next.map_or_else(|| self.release(None, None), Ok)
    }

    fn balancer(&self, kind: Kind) -> Result<Option<&Balancer>, Failure> {
        self.situation.world.balancer(&self.situation.layout.balancer(kind))
    }

    fn is_in_doubt(&self, resource: Shared, state: State) -> bool {
        state != State::Succeeded && !self.situation.memory.confirmed.contains(&resource)
    }

    fn private_source(&self, goal: &Goal) -> Result<Private, Failure> {
        let situation = self.situation;
        let field = if goal.subnet.is_some() { full_name(SUBNET) } else { "subnetName".into() };
        let problem =
            |text: String| Failure::precondition("SubnetNotFound", format!("{field}: {text}")).at(&field);
        let subnet = super::subnet_of(situation.layout, goal)
            .ok_or_else(|| problem("must be set in the cloud config".into()))?;
        let found = situation.world.subnet(&subnet)?.ok_or_else(|| {
            problem(format!(
                "virtual network {} has no subnet {}",
                situation.layout.settings.vnet.name(),
                subnet.name()
            ))
        })?;
        let ranges: Vec<IpNet> = found.prefixes.iter().filter_map(|prefix| prefix.parse().ok()).collect();
        let is_outside = |address| !ranges.iter().any(|range| range.contains(&address));
        // Stock leaves a frontend in another subnet as long as it has the address, and so do we.
        let is_new = |address| {
            self.balancer(Kind::Internal).ok().flatten().is_none_or(|balancer| {
                balancer.frontends.iter().all(|frontend| frontend.view.private_address != Some(address))
            })
        };
        if let Some(fixed) =
            goal.fixed.as_ref().filter(|fixed| is_outside(fixed.address) && is_new(fixed.address))
        {
            return Err(Failure::invalid(
                &fixed.field,
                format!("{} is outside subnet {}", fixed.address, subnet.name()),
            ));
        }
        Ok(Private {
            subnet,
            subnet_is_annotated: goal.subnet.is_some(),
            ranges,
            fixed: goal.fixed.as_ref().map(|fixed| fixed.address),
            published: if situation.memory.published_is_taken {
                Vec::new()
            } else {
                situation.intent.own.published.clone()
            },
            zones: situation.world.zones.clone()?,
        })
    }

    /// The step that puts the Service on a load balancer or takes it off, if one is needed.
    fn place(&self, kind: Kind, goal: Option<(Wanted, &Goal)>) -> Result<Option<Step>, Failure> {
        let (situation, observed) = (self.situation, self.balancer(kind)?);
        let seats = || self.holdings.seats.iter().filter(|seat| seat.kind == kind);
        let has_silent_peer = |address: IpAddr| {
            !self.holdings.is_sole_user(address)
                && self
                    .holdings
                    .live_peers()
                    .any(|peer| !peer.has_rules && peer.footprint.published.contains(&address))
        };
        let placement = Placement {
            prefix: situation.intent.own.prefix.clone(),
            goal: goal.map(|(frontend, goal)| (frontend, goal.rules.clone())),
            used: seats().map(|seat| seat.frontend.name.clone()).collect(),
            spared: seats()
                .filter(|seat| seat.address.is_some_and(has_silent_peer))
                .map(|seat| seat.frontend.name.clone())
                .collect(),
        };
        let before = placement::base(situation.layout, kind, observed)?;
        let differs = !placement.applied(situation.layout, &before)?.is_same(&before);
        // Matching entries on a failed or changing load balancer may never have taken effect.
        let in_doubt =
            kind == situation.intent.own.kind && self.is_in_doubt(Shared::Balancer(kind), before.shell.state);
        Ok((differs || in_doubt)
            .then(|| Step::Place(kind, placement, seats().filter_map(|seat| seat.address).collect())))
    }

    fn add_nodes(&self) -> Result<Option<Step>, Failure> {
        let (situation, kind) = (self.situation, self.situation.intent.own.kind);
        let pool = pools::find(situation.layout, kind, situation.world)?;
        let is_short = pool.zip(situation.members).is_some_and(|((_, pool), members)| {
            if situation.layout.settings.pools_hold_interfaces {
                interfaces::missing(&pool.view, members) > 0
                    || pool.view.is_empty() && !members.unidentified.is_empty()
            } else {
                !pools::missing(&pool.view, members, false).is_empty()
            }
        });
        Ok((is_short && !situation.memory.confirmed.contains(&Shared::Pool(kind)))
            .then_some(Step::AddNodes(kind)))
    }

    /// The last phase: lets go of every tagged address but `kept`.
    fn release(&self, kept: Option<&PublicAddress>, address: Option<IpAddr>) -> Result<Next, Failure> {
        let situation = self.situation;
        let (mut releases, mut warnings) = (Vec::new(), Vec::new());
        for &public in
            self.holdings.tagged.iter().filter(|public| kept.is_none_or(|kept| kept.id != public.id))
        {
            let balancer = self.balancer(Kind::Public)?;
            // The address can still name a frontend that the load balancer has already lost.
            let holder = public.holder().filter(|holder| {
                !holder.is_within(&situation.layout.balancer(Kind::Public))
                    || balancer.is_some_and(|balancer| balancer.frontends.named(holder.name()).is_some())
            });
            if public.state() == State::Changing {
                releases.push(Step::AwaitAddress(public.id.clone()));
            } else if addresses::users(public, &situation.layout.cluster)
                .iter()
                .any(|user| !user.eq_ignore_ascii_case(&situation.intent.own.name))
            {
                releases.push(Step::PutAddress(addresses::left(situation, public)?));
            } else if let Some(holder) = holder {
                let message = format!(
                    "public IP {} is no longer needed, but stays while {holder} uses it",
                    public.id.name()
                );
                warnings.push(Warning::new("AddressStillAttached", message));
            } else {
                releases.push(Step::DeleteAddress(public.clone()));
            }
        }
        Ok(if releases.is_empty() { Next::Done { address, warnings } } else { Next::Steps(releases) })
    }
}
