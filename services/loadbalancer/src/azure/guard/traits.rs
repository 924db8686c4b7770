//! What a Service asks of an address, and what an address is, in the same words.
//!
//! Removing an annotation is an edit too. So a Service that pins no address asks for one of its own, and
//! one that names no prefix or subnet asks for an address that was not chosen by one.

use std::net::IpAddr;

use cloudgate_azure::network::{Entry, Frontend, PublicAddress};

use crate::{
    azure::{
        intent::{FamilySpec, Intent, addresses::Choice},
        layout::{Family, Kind},
        plan::{PlanInput, addresses, owned::OwnedResources},
    },
    guard::Traits,
};

const OWN: &str = "the Service's own";
const BORROWED: &str = "somebody else's";

fn basic(family: Family, kind: Kind) -> Traits {
    Traits::from([("family", family.to_string()), ("side", format!("{kind:?}"))])
}

pub fn asked(intent: &Intent) -> Vec<Traits> {
    let Some(goal) = &intent.goal else { return Vec::new() };
    let ask = |spec: &FamilySpec| {
        let mut ask = basic(spec.family, intent.own.kind);
        match &spec.address {
            Choice::Fixed { address, .. } => ask.extend([("address", address.to_string())]),
            Choice::Named { name, .. } => {
                ask.extend([("name", name.clone()), ("group", intent.own.address_group.clone())]);
            }
            Choice::Any { range } => {
                ask.insert("origin", OWN.into());
                ask.insert("group", intent.own.address_group.clone());
                ask.insert("prefix", range.as_ref().map(ToString::to_string).unwrap_or_default());
                ask.insert("subnet", goal.subnet.clone().unwrap_or_default());
                let tags = goal.ip_tags.as_ref().filter(|tags| tags.complete);
                ask.extend(tags.map(|tags| ("IP tags", addresses::spell_ip_tags(tags.values.iter()))));
            }
        }
        ask
    };
    goal.family_specs.iter().map(ask).collect()
}

pub fn of_public(
    input: &PlanInput<'_>,
    owned: &OwnedResources<'_>,
    public: &PublicAddress,
    address: IpAddr,
) -> Traits {
    let mut traits = basic(Family::of(address), Kind::Public);
    traits.insert("address", address.to_string());
    traits.insert("name", public.id.name().into());
    traits.insert("group", public.id.group().into());
    traits.insert("origin", if addresses::is_own(input, owned, public) { OWN } else { BORROWED }.into());
    traits.insert("prefix", addresses::range_of(public).map(|id| id.to_string()).unwrap_or_default());
    let wanted = input.intent.goal.as_ref().and_then(|goal| goal.ip_tags.as_ref());
    traits.extend(wanted.map(|wanted| ("IP tags", addresses::ip_tags_of(public, wanted))));
    traits
}

pub fn of_frontend(
    input: &PlanInput<'_>,
    owned: &OwnedResources<'_>,
    frontend: &Entry<Frontend>,
    address: IpAddr,
) -> Traits {
    if let Some(public) = frontend.view.public_address.as_ref().and_then(|it| input.world.address(&it.id)) {
        return of_public(input, owned, public, address);
    }
    let prefix = &input.intent.own.prefix;
    let mut traits = basic(Family::of(address), Kind::Internal);
    traits.insert("address", address.to_string());
    traits.insert("origin", if prefix.owns(&frontend.name) { OWN } else { BORROWED }.into());
    // Only an annotated subnet enters a frontend's name.
    let was_annotated =
        !Family::BOTH.iter().any(|it| frontend.is_named(&(prefix.frontend(None) + it.suffix())));
    let is_annotated = input.intent.goal.as_ref().is_some_and(|goal| goal.subnet.is_some());
    let subnet = frontend.view.subnet.as_ref().map(|subnet| subnet.id.name()).unwrap_or_default();
    traits.insert("subnet", if was_annotated || is_annotated { subnet.into() } else { String::new() });
    traits
}
