//! What to do for a Service after a step was refused, so that the refusal costs it as little as can be.

use std::net::IpAddr;

use cloudgate_azure::network::State;
use cloudgate_runtime::Failure;

use super::{PlanInput, clashes, owned::OwnedResources, phases};
use crate::azure::{
    intent::{Intent, addresses::Choice},
    layout::{Family, Kind},
};

pub enum Aftermath {
    /// It is as it was.
    Nothing,
    /// The edit has got so far that these addresses serve, and those in the status no longer do.
    Publish(Vec<IpAddr>),
    /// It has left its published addresses, and no others serve. This asks for its published addresses again.
    PutBack(Box<Intent>),
}

pub fn of(input: &PlanInput<'_>, refusal: &Failure) -> Result<Aftermath, Failure> {
    let own = &input.intent.own;
    if own.published.is_empty() {
        return Ok(Aftermath::Nothing);
    }
    if let Some(addresses) = phases::serving(input)? {
        // A rule that was moved by hand gives it a second address, beside the one that still serves.
        let has_moved = own.families.iter().any(|family| {
            let published = family.among(&own.published.iter().copied().collect());
            !published.is_empty() && !addresses.iter().any(|address| published.contains(address))
        });
        return Ok(if has_moved { Aftermath::Publish(addresses) } else { Aftermath::Nothing });
    }
    let owned = OwnedResources::of(input)?;
    // Putting it back would give it the ports that were refused, in place of those that still serve elsewhere.
    let has_rules = owned.rules().any(|(_, rule)| own.prefix.owns(&rule.name));
    if has_rules && refusal.detail().reason == clashes::PORT_IN_USE {
        return Ok(Aftermath::Nothing);
    }
    let is_settled =
        input.world.own_balancers(input.layout)?.all(|(_, it)| it.shell.state == State::Succeeded);
    let earlier = if is_settled { as_published(input, &owned) } else { None };
    Ok(earlier.map_or(Aftermath::Nothing, |intent| Aftermath::PutBack(intent.into())))
}

/// The Service as if it pinned its published addresses, if it asks for others and those are still free.
fn as_published(input: &PlanInput<'_>, owned: &OwnedResources<'_>) -> Option<Intent> {
    let own = &input.intent.own;
    if own.published.iter().all(|address| {
        own.pins.values().any(|pin| clashes::pinned_address(input, own, pin) == Some(*address))
    }) {
        return None;
    }
    let mut intent = input.intent.clone();
    let goal = intent.goal.as_mut()?;
    goal.ip_tags = None;
    goal.dns_label = None;
    goal.link = None;
    for spec in &mut goal.family_specs {
        let address = *intent.own.published.iter().find(|address| Family::of(**address) == spec.family)?;
        if intent.own.kind == Kind::Public {
            let public = owned.published.iter().find(|public| public.address() == Some(address))?;
            intent.own.address_group = public.id.group().into();
        }
        if clashes::frontend_with(input, address).is_some() {
            return None;
        }
        spec.address = Choice::Fixed { address, field: "status.loadBalancer.ingress".into() };
        intent.own.pins.insert(spec.family, spec.address.clone());
    }
    Some(intent)
}
