//! A served Service with a restriction that could not be read goes on as it is, with a warning. But if the slip
//! has replaced a restriction that was in force, carrying on would lift it.

use std::net::Ipv4Addr;

use cloudgate_runtime::Failure;

use super::service::PlanInput;
use crate::gce::{intent::EVERYBODY, misread::Restriction, names::Scheme, rule::scheme_of, world::texts};

pub fn check(input: PlanInput<'_>) -> Result<(), Failure> {
    let lifting = input.wish.intent.misread.iter().find(|misread| would_lift(input, misread.restriction));
    lifting.map_or(Ok(()), |misread| Err(misread.refusal.clone()))
}

fn was_internal(PlanInput { cloud, wish, current, .. }: PlanInput<'_>) -> bool {
    if let Some(rule) = current.last_rule() {
        return scheme_of(rule) == Scheme::Internal;
    }
    // The rule may have been deleted by hand.
    let is_private = |ip: &String| ip.parse::<Ipv4Addr>().is_ok_and(|ip| ip.is_private());
    cloud.world.has(&current.old().backend) || wish.intent.published.iter().any(is_private)
}

fn would_lift(input: PlanInput<'_>, restriction: Restriction) -> bool {
    let PlanInput { cloud, wish, current, address } = input;
    let firewall = cloud.world.get(&current.old().firewall);
    let was_open = firewall.is_some_and(|rule| texts(&rule["sourceRanges"]).any(|range| range == EVERYBODY));
    match restriction {
        Restriction::Internal => wish.intent.scheme == Scheme::External && was_internal(input),
        Restriction::Sources => wish.intent.sources.contains(EVERYBODY) && !was_open,
        Restriction::Subnet => current.last_rule().is_some_and(|rule| !address.fits(rule)),
        Restriction::ServedSources => firewall.is_some() && would_lift(input, Restriction::Sources),
        Restriction::Any => {
            would_lift(input, Restriction::Internal)
                || would_lift(input, Restriction::ServedSources)
                || current.last_rule().is_some_and(|rule| !address.is_of(rule))
        }
    }
}
