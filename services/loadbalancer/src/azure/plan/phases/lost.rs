//! Private addresses whose frontends somebody has deleted. Azure hands out the lowest free one, which may be that.

use std::net::IpAddr;

use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use tonic::Code;

use super::{Planner, planned::Planned};
use crate::azure::{
    layout::Kind,
    plan::{frontends::Source, pools},
};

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
                return Err(Failure::new(Code::Unavailable, "AddressReserved", message));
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
