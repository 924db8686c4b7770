//! What a write to a load balancer does, from the difference that it makes.

use std::net::IpAddr;

use cloudgate_azure::network::{Balancer, Entry, Frontend, PrivateLink, Rule};
use cloudgate_runtime::Failure;

use super::{Report, traits};
use crate::{
    azure::{
        intent::Transport,
        layout::{BalancerId, Family},
        names::{self, Prefix},
        plan::{
            self, PlanInput, clashes,
            handover::Handover,
            owned::OwnedResources,
            placement::{self, Placement, Scope},
        },
    },
    guard::{Action, Effect, Ports, Successor, Use},
};

/// What takes over from `address`, if the Service is then served in `families`.
pub(super) fn successor(
    input: &PlanInput<'_>,
    address: IpAddr,
    mut families: impl Iterator<Item = Family>,
) -> Successor {
    let family = Family::of(address);
    if !input.intent.own.families.contains(&family) {
        Successor::NotWanted
    } else if families.any(|served| served == family) {
        Successor::Proven
    } else {
        Successor::Unproven
    }
}

pub(super) fn describe(
    input: &PlanInput<'_>,
    owned: &OwnedResources<'_>,
    balancer_id: BalancerId,
    placement: &Placement,
    report: &mut Report,
) -> Result<(), Failure> {
    let before = placement::base(input.layout, balancer_id, input.world)?;
    let after = placement.applied(input.layout, balancer_id, &before)?;
    describe_departures(input, owned, balancer_id, &after, report);
    describe_arrivals(input, [&before, &after], report);
    describe_evictions(input, placement, [&before, &after], report);
    Ok(())
}

fn family_of(input: &PlanInput<'_>, frontend: &Frontend) -> Family {
    input.world.address_of(frontend).map_or(Family::ipv6_if(frontend.is_private_ipv6()), Family::of)
}

fn address_of(input: &PlanInput<'_>, balancer: &Balancer, rule: &Rule) -> Option<IpAddr> {
    input.world.address_of(&balancer.frontends.named(rule.frontend()?)?.view)
}

fn ports_of(rule: &Rule) -> Option<Ports> {
    let port = rule.frontend_port?;
    let own = [(Transport::parse(&rule.protocol)?, port)].into();
    Some(if port == 0 { Ports::All } else { Ports::Only(super::ports(&own).collect()) })
}

/// The published addresses that the Service leaves.
fn describe_departures(
    input: &PlanInput<'_>,
    owned: &OwnedResources<'_>,
    balancer_id: BalancerId,
    after: &Balancer,
    report: &mut Report,
) {
    let own = &input.intent.own;
    let has_rules = |balancer: &Balancer, frontend: &str| {
        own.prefix.entries(&balancer.rules).any(|rule| rule.view.uses(frontend))
    };
    let wants_rules =
        input.intent.goal.iter().flat_map(|goal| &goal.family_specs).any(|spec| !spec.rules.rules.is_empty());
    let serves = |balancer: &Balancer, frontend: &Entry<Frontend>| {
        !names::is_trial(&frontend.name) && (!wants_rules || has_rules(balancer, &frontend.name))
    };
    for current in owned.current_frontends.iter().filter(|current| current.balancer_id == balancer_id) {
        let Some(address) = current.address.filter(|address| own.published.contains(address)) else {
            continue;
        };
        let was_served = has_rules(current.balancer, &current.frontend.name)
            || !wants_rules && own.prefix.owns(&current.frontend.name);
        let mut staying =
            after.frontends.iter().filter(|it| input.world.address_of(&it.view) == Some(address));
        if !was_served || staying.any(|frontend| serves(after, frontend)) {
            continue;
        }
        let here =
            after.frontends.iter().filter(|frontend| serves(after, frontend)).map(|frontend| &frontend.view);
        let elsewhere = owned
            .current_frontends
            .iter()
            .filter(|other| other.balancer_id != balancer_id && serves(other.balancer, other.frontend));
        let families = here.chain(elsewhere.map(|other| &other.frontend.view)).map(|it| family_of(input, it));
        report.effects.push(Effect::Leaves {
            address,
            traits: traits::of_frontend(input, owned, current.frontend, address),
            successor: successor(input, address, families),
            // The trial's frontend is what tells the executor where to put the Service back.
            is_reversible: balancer_id != input.balancer_id
                && (input.memory.puts_back || plan::origin(input).is_some()),
        });
    }
}

/// The ports of addresses that start to lead to the Service.
fn describe_arrivals(input: &PlanInput<'_>, [before, after]: [&Balancer; 2], report: &mut Report) {
    let own = &input.intent.own;
    for rule in own.prefix.entries(&after.rules) {
        let Some((address, ports)) = address_of(input, after, &rule.view).zip(ports_of(&rule.view)) else {
            continue;
        };
        let mut earlier = before.rules.iter().filter(|old| old.is_named(&rule.name));
        if earlier.any(|old| address_of(input, before, &old.view) == Some(address)) {
            continue;
        }
        let frontend = rule.view.frontend().unwrap_or_default();
        for other in
            after.all_rules().filter(|other| !own.prefix.owns(&other.name) && other.view.uses(frontend))
        {
            let holder = clashes::owner_of(input, &other.name);
            report.uses.extend(ports_of(&other.view).map(|ports| Use { holder, address, ports }));
        }
        report.effects.push(Effect::Touches { action: Action::Take, address, ports });
    }
}

/// Other Services' rules that go, or that end up on an address which their Service has not pinned.
fn describe_evictions(
    input: &PlanInput<'_>,
    placement: &Placement,
    [before, after]: [&Balancer; 2],
    report: &mut Report,
) {
    let changed = after.frontends.changes_since(&before.frontends).filter_map(|[old, _]| old);
    let moved =
        changed.flat_map(|frontend| before.rules.iter().filter(|rule| rule.view.uses(&frontend.name)));
    let edited = after.rules.changes_since(&before.rules).filter_map(|[old, _]| old);
    for rule in moved.chain(edited).filter(|rule| !input.intent.own.prefix.owns(&rule.name)) {
        let Some((address, ports)) = address_of(input, before, &rule.view).zip(ports_of(&rule.view)) else {
            continue;
        };
        let peer = Prefix::of_name(&rule.name).and_then(|prefix| clashes::peer(input, &prefix));
        let now = after.rules.named(&rule.name).and_then(|rule| address_of(input, after, &rule.view));
        let mut pinned = peer.iter().flat_map(|peer| {
            peer.footprint.pins.values().map(|pin| clashes::pinned_address(input, &peer.footprint, pin))
        });
        let is_inherited = matches!(&placement.scope, Scope::Handover(Handover::Inherit { from, .. }) if from.owns(&rule.name));
        let is_asked = now.is_some() && (now == Some(address) || pinned.any(|pinned| pinned == now));
        // Its Service never had that address, and gets the rule back on its own.
        let is_sent_home = now.is_some() && placement.strays.iter().any(|stray| rule.is_named(&stray.rule));
        if is_asked || is_sent_home || is_inherited && peer.is_none() {
            continue;
        }
        report.uses.push(Use { holder: clashes::owner_of(input, &rule.name), address, ports: ports.clone() });
        report.effects.push(Effect::Touches { action: Action::Close, address, ports });
    }
}

/// Deleting a Private Link Service ends its connections, and only their owners can make them again.
pub(super) fn describe_unlinking(
    input: &PlanInput<'_>,
    owned: &OwnedResources<'_>,
    link: &PrivateLink,
    report: &mut Report,
) {
    let is_unwanted = input.intent.goal.as_ref().is_some_and(|goal| goal.link.is_none());
    if is_unwanted && link.connections().is_empty() {
        return;
    }
    let is_linked = |balancer: &Balancer, frontend: &str| {
        link.frontends().any(|id| *id == balancer.shell.id.child(Balancer::FRONTENDS, frontend))
    };
    let has_other =
        owned.current_frontends.iter().any(|current| !is_linked(current.balancer, &current.frontend.name));
    report.effects.push(Effect::Removes {
        part: format!("Private Link Service {}", link.id.name()),
        successor: if has_other { Successor::Proven } else { Successor::Unproven },
        is_reversible: false,
    });
}
