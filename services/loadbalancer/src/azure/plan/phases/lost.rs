//! Private addresses that are on no load balancer, because somebody has deleted the frontend or a move is under way.
//!
//! Azure hands out the lowest free address, which may be such a one.

use std::net::IpAddr;

use cloudgate_azure::network::{Entry, Frontend};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use tonic::Code;

use super::{Planner, planned::Planned};
use crate::azure::{
    layout::Kind,
    names::{Prefix, Trial},
    plan::{PlanInput, Step, clashes, frontends::Source, placement, pools},
};

const ADDRESS_RESERVED: &str = "AddressReserved";

/// A private address that its Service is taking to another load balancer.
pub(super) struct MovingAddress<'a> {
    pub address: IpAddr,
    pub trial: &'a Entry<Frontend>,
}

pub(super) fn moving_addresses<'a>(input: &PlanInput<'a>) -> impl Iterator<Item = MovingAddress<'a>> {
    let balancers = input.world.own_balancers(input.layout).into_iter().flatten();
    let frontends = balancers.flat_map(|(_, balancer)| balancer.frontends.iter());
    frontends
        .filter_map(|trial| Some(MovingAddress { address: Trial::of(&trial.name)?.private_address?, trial }))
}

/// If the steps could be given an address that a moving Service has left, that Service and the refusal.
pub fn reserved_address(input: &PlanInput<'_>, steps: &[Step]) -> Result<Option<(Prefix, Failure)>, Failure> {
    let is_awaited = |service: &Prefix| {
        *service != input.intent.own.prefix
            && !input.deleting.contains_key(service)
            && !input.intent.gone.contains(service)
    };
    for MovingAddress { address, trial } in moving_addresses(input) {
        // After a rename, the address comes from a load balancer that is no longer the cluster's.
        let mut frontends =
            input.world.balancers.iter().flatten().flat_map(|balancer| balancer.frontends.iter());
        let is_free = !frontends.any(|frontend| frontend.view.private_address == Some(address));
        if is_free
            && let Some(mover) = Prefix::of_name(&trial.name).filter(is_awaited)
            && allocates_beside(input, steps, trial)?
        {
            let message = format!(
                "{address} is between two load balancers; a new address in its subnet waits until {} has moved",
                clashes::owner_of(input, &trial.name)
            );
            return Ok(Some((mover, Failure::new(Code::Unavailable, ADDRESS_RESERVED, message))));
        }
    }
    Ok(None)
}

/// Whether the steps let Azure choose an address in the subnet of `other`.
fn allocates_beside(input: &PlanInput<'_>, steps: &[Step], other: &Entry<Frontend>) -> Result<bool, Failure> {
    let subnet_of =
        |frontend: &Entry<Frontend>| frontend.view.subnet.as_ref().map(|subnet| subnet.id.clone());
    for step in steps {
        let Step::Place { balancer_id, placement, .. } = step else { continue };
        let before = placement::base(input.layout, *balancer_id, input.world)?;
        let after = placement.applied(input.layout, *balancer_id, &before)?;
        let mut written = after.frontends.changes_since(&before.frontends).filter_map(|[_, new]| new);
        if written.any(|new| new.view.private_address.is_none() && subnet_of(new) == subnet_of(other)) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Planner<'_> {
    /// Holds back a new address while another Service has yet to take its own again.
    ///
    /// The wait ends with the next drift check, after which that Service either has its address or is not ready.
    pub(super) fn check_none_is_lost(&self, planned_frontends: &[Planned<'_>]) -> Result<(), Failure> {
        let input = self.input;
        let own = &input.intent.own;
        for planned in planned_frontends.iter().filter(|planned| planned.frontend.is_none()) {
            let Source::Private(private) = &planned.desired.frontend.source else { continue };
            let is_in_subnet = |address: &IpAddr| private.ranges.iter().any(|range| range.contains(address));
            if private.fixed.is_some() || private.published.iter().any(is_in_subnet) {
                continue;
            }
            let in_use = pools::frontend_addresses(input.layout, input.world)?;
            let is_lost = |address: &&IpAddr| {
                is_in_subnet(address) && !in_use.contains(address) && !own.published.contains(address)
            };
            if let Some(address) = input.intent.published_addresses.iter().find(is_lost) {
                let message = format!(
                    "{address} is in another Service's status, and on no load balancer; a new address in its subnet \
                     waits until that Service has been repaired"
                );
                return Err(Failure::new(Code::Unavailable, ADDRESS_RESERVED, message));
            }
        }
        Ok(())
    }

    /// For a Service that found its frontend gone, and its address on another.
    pub(super) fn address_changed(&self, addresses: &[IpAddr]) -> Option<Warning> {
        let own = &self.input.intent.own;
        let memory = self.input.memory;
        let had_no_rules = memory.first_read.as_ref().is_some_and(|first| first.served_ports.is_empty());
        // A refusal by ARM has been reported already.
        if own.kind != Kind::Internal || !own.pins.is_empty() || !had_no_rules || memory.published_is_taken {
            return None;
        }
        let is_lost =
            |address: &&IpAddr| !addresses.contains(address) && self.input.world.is_private(address);
        let former = own.published.iter().find(is_lost)?;
        Some(Warning::new("AddressChanged", format!("the former address {former} could not be had again")))
    }
}
