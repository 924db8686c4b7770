//! What writes to public IPs do.

use std::net::IpAddr;

use cloudgate_azure::network::PublicAddress;
use cloudgate_runtime::Failure;

use super::{Report, balancer, traits};
use crate::{
    azure::{
        layout::Family,
        plan::{PlanInput, addresses, clashes, labels, owned::OwnedResources},
    },
    guard::{Action, Effect, Holder, Ports, Use},
};

pub(super) fn describe_write(input: &PlanInput<'_>, written: &PublicAddress, report: &mut Report) {
    let Some(present) = input.world.address(&written.id) else { return };
    let Some(address) = present.address() else { return };
    if !present.dns_label().eq_ignore_ascii_case(written.dns_label()) {
        let owner = labels::other_owner(input, present).map(Holder::Foreign);
        report.uses.extend(owner.map(|holder| Use { holder, address, ports: Ports::All }));
        report.effects.push(Effect::Touches { action: Action::Relabel, address, ports: Ports::All });
    }
    // A name that left the tag would no longer keep the address from being deleted.
    let kept = addresses::claimants(written);
    for dropped in addresses::claimants(present).into_iter().filter(|name| !kept.contains(name)) {
        report.uses.push(Use { holder: Holder::Service(dropped.into()), address, ports: Ports::All });
        report.effects.push(Effect::Touches { action: Action::Release, address, ports: Ports::All });
    }
}

pub(super) fn describe_deletion(
    input: &PlanInput<'_>,
    owned: &OwnedResources<'_>,
    public: &PublicAddress,
    report: &mut Report,
) -> Result<(), Failure> {
    let Some(address) = public.address() else { return Ok(()) };
    let tagged = addresses::claimants(public).into_iter().map(|name| Holder::Service(name.into()));
    let mut holders = Vec::from_iter(tagged);
    if holders.is_empty() {
        holders.push(Holder::Foreign("the user who made it".into()));
    }
    let attached = addresses::holder(input.layout, input.world, public)?;
    holders.extend(attached.map(|id| Holder::Foreign(id.to_string())));
    report.uses.extend(holders.into_iter().map(|holder| Use { holder, address, ports: Ports::All }));
    report.effects.push(Effect::Touches { action: Action::Release, address, ports: Ports::All });
    if input.intent.own.published.contains(&address) {
        let attached = owned.current_frontends.iter().filter_map(|current| current.address);
        let others = attached.chain(joined_without_rules(input));
        report.effects.push(Effect::Leaves {
            address,
            traits: traits::of_public(input, owned, public, address),
            successor: balancer::successor(input, address, others.map(Family::of)),
            is_reversible: false,
        });
    }
    Ok(())
}

/// A Service without rules leaves no trace on another's frontend. All that it needs of one is the address it pins.
fn joined_without_rules<'a>(input: &'a PlanInput<'a>) -> impl Iterator<Item = IpAddr> {
    let intent = input.intent;
    let family_specs =
        intent.goal.iter().flat_map(|goal| &goal.family_specs).filter(|spec| spec.rules.rules.is_empty());
    let pinned = family_specs.filter_map(|spec| clashes::pinned_address(input, &intent.own, &spec.address));
    pinned.filter(|address| clashes::frontend_with(input, *address).is_some())
}
