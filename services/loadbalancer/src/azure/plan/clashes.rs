//! Who is in a Service's way. The cloud knows most Services only by UID, and users know them by name.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{Balancer, Entry, Frontend, PublicAddress};
use cloudgate_proto::common::v1 as api;
use cloudgate_runtime::Failure;

use super::{PlanInput, addresses, labels};
use crate::{
    azure::{
        intent::{Footprint, Intent, Peer, addresses::Choice},
        layout::Kind,
        names::Prefix,
    },
    guard::Holder,
};

pub const ADDRESS_IN_USE: &str = "AddressInUse";
pub const ADDRESS_SHARED: &str = "AddressShared";
pub const LINK_IN_USE: &str = "PrivateLinkServiceInUse";
pub const MOVE_BLOCKED: &str = "MoveBlocked";
pub const POOL_IN_USE: &str = "PoolNameInUse";
pub const PORT_IN_USE: &str = "PortInUse";

/// Whether a failure says that somebody else has what the Service wants.
pub fn is_clash(failure: &Failure) -> bool {
    [
        ADDRESS_IN_USE,
        ADDRESS_SHARED,
        LINK_IN_USE,
        MOVE_BLOCKED,
        POOL_IN_USE,
        PORT_IN_USE,
        labels::LABEL_IN_USE,
    ]
    .contains(&failure.detail().reason.as_str())
}

fn balancers<'a>(input: &PlanInput<'a>) -> impl Iterator<Item = &'a Balancer> + use<'a> {
    input.world.own_balancers(input.layout).into_iter().flatten().map(|(_, balancer)| balancer)
}

/// The frontend on one of the cluster's load balancers that has an address.
pub fn frontend_with<'a>(
    input: &PlanInput<'a>,
    address: IpAddr,
) -> Option<(&'a Balancer, &'a Entry<Frontend>)> {
    balancers(input).find_map(|balancer| {
        let has_it = |frontend: &&Entry<Frontend>| input.world.address_of(&frontend.view) == Some(address);
        Some((balancer, balancer.frontends.iter().find(has_it)?))
    })
}

/// The Services that have rules on a frontend.
pub fn services_on(balancer: &Balancer, frontend: &str) -> BTreeSet<Prefix> {
    let rules = balancer.rules.iter().filter(|rule| rule.view.uses(frontend));
    rules.filter_map(|rule| Prefix::of_name(&rule.name)).collect()
}

pub fn peer<'a>(input: &PlanInput<'a>, prefix: &Prefix) -> Option<&'a Peer> {
    input.intent.peers.iter().find(|peer| peer.footprint.prefix == *prefix)
}

/// The peers that are served on an address. A status can lag, so it counts only for one without rules.
pub fn peers_on<'a>(
    input: &PlanInput<'a>,
    public: &PublicAddress,
) -> impl Iterator<Item = &'a Peer> + use<'a> {
    let mut peers = Vec::new();
    if let Some(address) = public.address() {
        let found = frontend_with(input, address);
        let served =
            found.map(|(balancer, frontend)| services_on(balancer, &frontend.name)).unwrap_or_default();
        peers.extend(input.live_peers().filter(|peer| {
            served.contains(&peer.footprint.prefix)
                || !peer.has_rules && peer.footprint.published.contains(&address)
        }));
    }
    peers.into_iter()
}

/// The address that a Service's pin stands for.
pub fn pinned_address(input: &PlanInput<'_>, service: &Footprint, pin: &Choice) -> Option<IpAddr> {
    if service.kind == Kind::Internal {
        return pin.fixed();
    }
    let collection = input.layout.settings.addresses(&service.address_group);
    addresses::pinned(input.world.addresses_in(&collection).ok()?, pin)?.address()
}

/// Whoever an entry of a load balancer belongs to.
pub fn owner_of(input: &PlanInput<'_>, entry: &str) -> Holder {
    let Some(prefix) = Prefix::of_name(entry) else {
        return Holder::Foreign(format!("rule {entry}, made outside Kubernetes,"));
    };
    if input.intent.gone.contains(&prefix) {
        return Holder::Foreign(
            "a Service that no longer exists (see `cloudgate plan` for its orphans)".into(),
        );
    }
    let known = peer(input, &prefix).map(|peer| peer.footprint.name.clone());
    let name = known.or_else(|| tagged_name(input, &prefix));
    Holder::Service(name.unwrap_or_else(|| format!("with the UID {}...", prefix.uid())))
}

/// The name of a Service, if the tag of its public IP leaves no doubt.
fn tagged_name(input: &PlanInput<'_>, prefix: &Prefix) -> Option<String> {
    balancers(input).find_map(|balancer| {
        let frontend = balancer.frontends.named(prefix.entries(&balancer.rules).next()?.view.frontend()?)?;
        let public = input.world.address(&frontend.view.public_address.as_ref()?.id)?;
        let mut users = addresses::users(public, &input.layout.cluster);
        users.retain(|user| !user.eq_ignore_ascii_case(&input.intent.own.name));
        let is_certain = users.len() == 1 || prefix.is_in(public.id.name());
        is_certain.then(|| users.first().map(ToString::to_string))?
    })
}

/// Somebody other than the Service who uses a public IP.
pub fn user_of(input: &PlanInput<'_>, public: &PublicAddress) -> Option<Holder> {
    let own = &input.intent.own;
    let mut tagged = addresses::claimants(public).into_iter();
    if let Some(name) = tagged.find(|name| !name.eq_ignore_ascii_case(&own.name)) {
        return Some(Holder::Service(name.into()));
    }
    let (balancer, frontend) = frontend_with(input, public.address()?)?;
    let rule = super::frontends::foreign_rules(balancer, &frontend.name, &own.prefix).next()?;
    Some(owner_of(input, rule))
}

pub fn refuse_if_attached_elsewhere(input: &PlanInput<'_>, public: &PublicAddress) -> Result<(), Failure> {
    let Some(holder) = public.holder().filter(|holder| input.layout.balancer_id_of(holder).is_none()) else {
        return Ok(());
    };
    let tagged = addresses::claimants(public).first().map(|name| format!(", and tagged for Service {name}"));
    let message =
        format!("public IP {} is attached to {holder}{}", public.id.name(), tagged.unwrap_or_default());
    Err(Failure::precondition(ADDRESS_IN_USE, message))
}

/// The other Service's rule that a clash speaks of. Edits of a load balancer see only such names.
fn rule_in<'f>(intent: &Intent, failure: &'f Failure) -> Option<&'f str> {
    let mut words = failure.detail().message.split([' ', ';']);
    words.find(|word| Prefix::of_name(word).is_some_and(|prefix| prefix != intent.own.prefix))
}

/// The other Service that a clash speaks of.
pub fn rival_in(intent: &Intent, failure: &Failure) -> Option<Prefix> {
    if !is_clash(failure) {
        return None;
    }
    Prefix::of_name(rule_in(intent, failure)?)
}

/// Adds the other Service's name to a clash.
pub fn with_name(input: &PlanInput<'_>, failure: Failure) -> Failure {
    if !is_clash(&failure) {
        return failure;
    }
    let Some(rule) = rule_in(input.intent, &failure) else { return failure };
    let named = format!("rule {rule} of {}", owner_of(input, rule));
    let message = failure.detail().message.replacen(&format!("rule {rule}"), &named, 1);
    Failure::from(api::Error { message, ..failure.into() })
}

/// The addresses that the Service has or wants, and those that its peers want in turn, in case they swap.
pub fn contested(input: &PlanInput<'_>) -> BTreeSet<IpAddr> {
    let intent = input.intent;
    let mut contested = BTreeSet::from_iter(intent.own.published.iter().copied());
    for service in intent.peers.iter().map(|peer| &peer.footprint).chain([&intent.own]) {
        contested.extend(service.pins.values().filter_map(|pin| pinned_address(input, service, pin)));
    }
    let own_label = intent.goal.iter().map(|goal| &goal.dns_label);
    let labels = own_label.chain(intent.peers.iter().map(|peer| &peer.dns_label)).flatten();
    let labels =
        BTreeSet::from_iter(labels.filter(|label| !label.is_empty()).map(|label| label.to_lowercase()));
    for listed in input.world.addresses.values().flatten() {
        let labelled = listed.iter().filter(|public| labels.contains(&public.dns_label().to_lowercase()));
        contested
            .extend(labelled.chain(listed.claimed_by(&intent.own.name)).filter_map(PublicAddress::address));
    }
    contested
}

/// The other Services that a clash is with, or that are on a contested address.
pub fn rivals(input: &PlanInput<'_>, failure: &Failure) -> BTreeSet<Prefix> {
    let mut rivals = BTreeSet::from_iter(rival_in(input.intent, failure));
    for (balancer, frontend) in contested(input).into_iter().filter_map(|it| frontend_with(input, it)) {
        rivals.extend(services_on(balancer, &frontend.name));
    }
    if failure.detail().reason == MOVE_BLOCKED {
        rivals.extend(super::retired::remaining(input));
    }
    rivals.remove(&input.intent.own.prefix);
    rivals
}
