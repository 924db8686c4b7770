//! What a write to the security group would open and close, from the rules before and after it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::network::SecurityGroup;
use cloudgate_runtime::Failure;

use super::{Report, ports};
use crate::{
    azure::{
        intent::{Ports, Transport},
        names::Prefix,
        plan::{
            PlanInput, World, deleted_nodes, guarded_port,
            security_rules::{
                Admitted, Edit, Rule, Shape, Verdict, intact_shape, managed, matched_ports, reaches_unnamed,
                with_wildcards,
            },
        },
    },
    guard::{self, Action, Effect, Holder, Use},
};

/// A port that another Service is served on.
struct Served {
    service: Prefix,
    /// `None` for the nodes.
    frontend: Option<IpAddr>,
    port: (Transport, u16),
}

/// The destinations that join one rule, or that leave it.
struct Change {
    shape: Shape,
    addresses: BTreeSet<IpAddr>,
    joins: bool,
}

pub(super) fn describe(input: &PlanInput<'_>, edit: &Edit, report: &mut Report) -> Result<(), Failure> {
    let own = &input.intent.own;
    let before = input.world.security()?;
    let after = edit.applied(&input.layout.settings, before)?;
    let changes = changes(&own.prefix, before, &after);
    let touched = changes.iter().flat_map(|change| &change.addresses).copied().collect();
    let served = served(input, &touched)?;
    let nodes = nodes(input, &touched)?;
    let is_served_at = |one: &Served, address: &IpAddr| match one.frontend {
        Some(frontend) => frontend == *address,
        None => nodes.contains_key(address),
    };
    for change in &changes {
        if change.joins {
            report.effects.extend(gains(input.world, change, before));
            continue;
        }
        // A rule that goes matters only to those who need it, and a node itself needs none of ours.
        for one in served.iter().filter(|one| needs(input, one, &change.shape)) {
            let affected = change.addresses.iter().filter(|address| is_served_at(one, address));
            let lost = lacking(&after, &change.shape, one.port, affected.copied().collect());
            let action = if change.shape.denies() { Action::Open } else { Action::Close };
            report.effects.extend(lost.into_iter().map(|address| touch(action, address, &[one.port].into())));
        }
    }
    for one in &served {
        let Some(address) = one.frontend else { continue };
        let ports = guard::Ports::Only(ports(&[one.port].into()).collect());
        report.uses.push(Use { holder: holder(input, &one.service), address, ports });
    }
    let node_use = |(address, name)| Use { holder: Holder::Node(name), address, ports: guard::Ports::All };
    report.uses.extend(nodes.into_iter().map(node_use));
    report.subject.node_ports.extend(ports(&with_wildcards(&own.node_ports)));
    // Ports that an edit drops are still the Service's while they move to its interim rules.
    if matches!(edit, Edit::Service(edit) if edit.claims.iter().any(|claim| claim.hands_over_to.is_some())) {
        let served = deleted_nodes::node_ports(input.layout, input.world, Some(&own.prefix))?;
        report.subject.node_ports.extend(ports(&served));
    }
    Ok(())
}

/// Putting right a rule that was edited by hand is no change for those that it names already.
fn changes(own: &Prefix, before: &SecurityGroup, after: &SecurityGroup) -> Vec<Change> {
    let only_in = |rule: &Rule, other: Option<&Rule>| match other {
        Some(other) => rule.view.addresses() - other.view.addresses(),
        None => rule.view.addresses().clone(),
    };
    let mut changes = Vec::new();
    for [old, new] in after.rules.changes_since(&before.rules) {
        if let Some((new, shape)) = new.zip(new.and_then(intact_shape)) {
            changes.push(Change { shape, addresses: only_in(new, old), joins: true });
        }
        // Nobody else may count on a rule that is named after the Service.
        if let Some((old, shape)) = old.zip(old.filter(|rule| !own.owns(&rule.name)).and_then(intact_shape)) {
            changes.push(Change { shape, addresses: only_in(old, new), joins: false });
        }
    }
    changes
}

fn touch(action: Action, address: IpAddr, touched: &Ports) -> Effect {
    Effect::Touches { action, address, ports: guard::Ports::Only(ports(touched).collect()) }
}

fn gains(world: &World, change: &Change, before: &SecurityGroup) -> Vec<Effect> {
    if matches!(change.shape, Shape::DenyAll(_)) {
        // It overrules only the default rule for the virtual network, which reaches no public address.
        let network = world.network();
        let private = change.addresses.iter().copied().filter(|address| network.contains(address));
        let named_anew = private.filter(|address| !is_denied_unnamed(before, *address));
        let close = |address| Effect::Touches { action: Action::Close, address, ports: guard::Ports::All };
        return named_anew.map(close).collect();
    }
    let action = if change.shape.denies() { Action::Close } else { Action::Open };
    let mut effects = Vec::new();
    for port in change.shape.ports() {
        let matched = with_wildcards(&[port].into());
        let gained = lacking(before, &change.shape, port, change.addresses.clone());
        effects.extend(gained.into_iter().map(|address| touch(action, address, &matched)));
    }
    effects
}

fn is_denied_unnamed(group: &SecurityGroup, address: IpAddr) -> bool {
    managed(group)
        .any(|rule| reaches_unnamed(rule, address) && matches!(Shape::of(rule), Some(Shape::DenyAll(_))))
}

/// Those of `addresses` for which no rule in `group` does on `port` what `shape` does.
fn lacking(
    group: &SecurityGroup,
    shape: &Shape,
    port: (Transport, u16),
    mut addresses: BTreeSet<IpAddr>,
) -> BTreeSet<IpAddr> {
    let port = Ports::from([port]);
    for rule in managed(group).filter(|rule| !matched_ports(&rule.view, &port).is_empty()) {
        if addresses.is_empty() {
            break;
        }
        let does_it = match Verdict::of(&rule.view) {
            Some(Verdict::Allow(sources)) if !shape.denies() => {
                let admitted = Admitted::by(sources.iter().map(String::as_str));
                shape.sources().all(|source| admitted.includes(source))
            }
            verdict => verdict.as_ref() == Some(shape.verdict()),
        };
        if does_it {
            let named = rule.view.addresses();
            addresses.retain(|address| !named.contains(address) && !reaches_unnamed(rule, *address));
        }
    }
    addresses
}

/// Whether another Service's port may depend on a rule.
fn needs(input: &PlanInput<'_>, one: &Served, shape: &Shape) -> bool {
    let mut peers = input.intent.peers.iter();
    let mut denies = || peers.any(|peer| peer.footprint.prefix == one.service && peer.denies_others);
    let has_port = matches!(shape, Shape::DenyAll(_)) || shape.ports().contains(&one.port);
    has_port && (!shape.denies() || denies())
}

/// What the load balancers serve for other Services, on the `touched` frontends and on the nodes.
fn served(input: &PlanInput<'_>, touched: &BTreeSet<IpAddr>) -> Result<Vec<Served>, Failure> {
    let world = input.world;
    let public = touched.iter().flat_map(|address| world.with_address(*address));
    let public = Vec::from_iter(public.map(|one| (one.id.name(), one.address())));
    let mut served = Vec::new();
    for (_, balancer) in world.own_balancers(input.layout)? {
        let frontends = balancer.frontends.iter().filter_map(|frontend| {
            let address = match &frontend.view.public_address {
                Some(reference) => public.iter().find(|(name, _)| reference.id.is_named(name))?.1,
                None => frontend.view.private_address.filter(|address| touched.contains(address)),
            };
            Some((&frontend.name, address?))
        });
        let frontends = Vec::from_iter(frontends);
        for rule in balancer.rules.iter() {
            let frontend =
                frontends.iter().find(|(name, _)| rule.view.uses(name)).map(|(_, address)| *address);
            if rule.view.floating_ip && frontend.is_none() {
                continue;
            }
            let Some((service, port)) = Prefix::of_name(&rule.name).zip(guarded_port(&rule.view)) else {
                continue;
            };
            if service != input.intent.own.prefix && !input.deleting.contains_key(&service) {
                let frontend = if rule.view.floating_ip { frontend } else { None };
                served.push(Served { service, frontend, port });
            }
        }
    }
    Ok(served)
}

/// The names of the nodes among the `touched` addresses.
fn nodes(input: &PlanInput<'_>, touched: &BTreeSet<IpAddr>) -> Result<BTreeMap<IpAddr, String>, Failure> {
    let nodes = deleted_nodes::known_among(input.layout, input.world, input.members, touched)?;
    let name = |address: IpAddr| {
        let listed = input.members.and_then(|members| members.nodes.get(&address));
        (address, listed.cloned().unwrap_or_else(|| address.to_string()))
    };
    Ok(nodes.into_iter().map(name).collect())
}

fn holder(input: &PlanInput<'_>, service: &Prefix) -> Holder {
    let peer = input.intent.peers.iter().find(|peer| peer.footprint.prefix == *service);
    Holder::Service(peer.map_or_else(|| service.as_str().into(), |peer| peer.footprint.name.clone()))
}
