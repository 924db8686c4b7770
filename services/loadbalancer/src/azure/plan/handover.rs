//! Addresses that pass from one Service to another: to its successor, or in a swap.
//!
//! Either takes one write of the load balancer. After it, each Service is planned like any other.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{Balancer, Entries, Entry, Frontend, PublicAddress, State};
use cloudgate_runtime::Failure;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    PlanInput, Step, World, addresses, choice, clashes, defect, entries, frontends, links, name_marks,
    owned::OwnedResources,
    placement::{Placement, Scope},
};
use crate::azure::{
    intent::{FamilySpec, Footprint, Goal},
    layout::{BalancerId, Family, Layout},
    names::{self, Prefix},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Handover {
    /// The rules that a former Service has on some frontends become this Service's.
    Inherit {
        from: Prefix,
        frontends: Vec<String>,
        /// Those that keep their names, since a Private Link Service holds them.
        linked: Vec<String>,
    },
    /// Each frontend gets the address of the next, and the last that of the first. With each is the address
    /// that it has before, so that the swap is made once even if all of its Services ask for it.
    Swap(Vec<(String, Value)>),
}

impl Handover {
    pub fn applied(&self, before: &Balancer, prefix: &Prefix) -> Result<Balancer, Failure> {
        let mut balancer = before.clone();
        match self {
            Self::Inherit { from, frontends, linked } => {
                for frontend in frontends {
                    inherit(&mut balancer, [from, prefix], frontend, linked.contains(frontend))?;
                }
            }
            Self::Swap(ring) => {
                let is_as_planned = |(name, address): &(String, Value)| {
                    before.frontends.named(name).is_some_and(|frontend| address_fields(frontend) == *address)
                };
                if ring.iter().all(is_as_planned) {
                    for ((name, _), (_, address)) in ring.iter().zip(ring.iter().cycle().skip(1)) {
                        let Some(frontend) = before.frontends.named(name) else { continue };
                        balancer.frontends.put(&with_fields(frontend, address)?).map_err(defect)?;
                    }
                }
            }
        }
        Ok(balancer)
    }

    fn step(self, input: &PlanInput<'_>, balancer_id: BalancerId, former_addresses: Vec<IpAddr>) -> Step {
        let own = &input.intent.own;
        let placement = Placement {
            scope: Scope::Handover(self),
            name: Some(own.name.clone()),
            ..Placement::leaving(&own.prefix)
        };
        Step::Place { balancer_id, placement, former_addresses, new_pools: false, moves_it: true }
    }
}

/// The properties that give another frontend the address of this one.
fn address_fields(frontend: &Entry<Frontend>) -> Value {
    let view = &frontend.view;
    match &view.public_address {
        Some(public) => json!({"publicIPAddress": {"id": public.id}}),
        None => json!({
            "subnet": {"id": view.subnet.as_ref().map(|subnet| &subnet.id)},
            "privateIPAddress": view.private_address,
            "privateIPAllocationMethod": "Static",
        }),
    }
}

fn with_fields(frontend: &Entry<Frontend>, fields: &Value) -> Result<Value, Failure> {
    let mut json = frontend.to_value().map_err(defect)?;
    for (key, value) in fields.as_object().into_iter().flatten() {
        json["properties"][key] = value.clone();
    }
    Ok(json)
}

/// Adds an entry under another name.
fn put_as<V: DeserializeOwned + Default>(
    entries: &mut Entries<V>,
    name: &str,
    mut json: Value,
) -> Result<(), Failure> {
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|key, _| key != "id" && key != "etag");
    }
    json["name"] = name.into();
    entries.put(&json).map_err(defect)
}

fn inherit(
    balancer: &mut Balancer,
    [from, to]: [&Prefix; 2],
    frontend: &str,
    is_linked: bool,
) -> Result<(), Failure> {
    let before = balancer.clone();
    let id = &before.shell.id;
    let Some(frontend) = before.frontends.named(frontend) else { return Ok(()) };
    let mut name = frontend.name.clone();
    // A private address belongs to the Service that its frontend is named after, so there the sharers come along.
    let comes_along = |rule: &str| {
        frontend.view.public_address.is_none()
            && Prefix::of_name(rule).is_some()
            && before.rules.named(rule).is_some()
    };
    let sharers = Vec::from_iter(frontends::foreign_rules(&before, &frontend.name, from));
    if from.owns(&name) && sharers.iter().all(|rule| comes_along(rule)) && !is_linked {
        name = to.adopt(&name);
        balancer.frontends.remove_if(|old| old.is_named(&frontend.name));
        put_as(&mut balancer.frontends, &name, with_fields(frontend, &address_fields(frontend))?)?;
        let moved = json!({"frontendIPConfiguration": {"id": id.child(Balancer::FRONTENDS, &name)}});
        sharers.iter().try_for_each(|rule| entries::set(&mut balancer.rules, rule, &moved, &[]))?;
    }
    for rule in from.entries(&before.rules).filter(|rule| rule.view.uses(&frontend.name)) {
        let mut json = rule.to_value().map_err(defect)?;
        json["properties"]["frontendIPConfiguration"] = json!({"id": id.child(Balancer::FRONTENDS, &name)});
        if let Some(probe) = from.entries(&before.probes).find(|probe| rule.view.is_probed_by(&probe.name)) {
            let name = to.adopt(&probe.name);
            put_as(&mut balancer.probes, &name, probe.to_value().map_err(defect)?)?;
            json["properties"]["probe"] = json!({"id": id.child(Balancer::PROBES, &name)});
        }
        balancer.rules.remove_if(|old| old.is_named(&rule.name));
        put_as(&mut balancer.rules, &to.adopt(&rule.name), json)?;
    }
    let rules = balancer.rules.clone();
    let is_used = |probe: &str| rules.iter().any(|rule| rule.view.is_probed_by(probe));
    balancer.probes.remove_if(|probe| from.owns(&probe.name) && !is_used(&probe.name));
    Ok(())
}

/// The step by which a new Service takes over from one that it replaces, as after a restore from a backup.
///
/// Kubernetes has one Service of a name at a time. So whatever is on this cluster's load balancer for
/// this name and another UID is left from a Service that went without its finalizer.
pub fn inheritance(input: &PlanInput<'_>, owned: &OwnedResources<'_>) -> Result<Option<Step>, Failure> {
    let own = &input.intent.own;
    let all = Vec::from_iter(input.world.own_balancers(input.layout)?);
    if all.iter().any(|(_, balancer)| choice::is_on(balancer, &own.prefix)) {
        return Ok(None);
    }
    let mut found = Vec::new();
    for public in owned.tagged.iter().filter(|public| !own.prefix.is_in(public.id.name())) {
        found.extend(by_tag(input, public)?);
    }
    found.extend(by_link(input));
    found.extend(all.iter().flat_map(|(_, balancer)| by_mark(input, balancer)));
    let pinned = own.pins.values().filter_map(|pin| clashes::pinned_address(input, own, pin));
    found.extend(pinned.chain(own.published.iter().copied()).filter_map(|address| by_ports(input, address)));

    let Some(Bequest { from, balancer, .. }) = found.first() else { return Ok(None) };
    let Some(&(balancer_id, _)) = all.iter().find(|(_, known)| known.shell.id == balancer.shell.id) else {
        return Ok(None);
    };
    let left =
        found.iter().filter(|other| other.from == *from && other.balancer.shell.id == balancer.shell.id);
    let frontends = Vec::from_iter(BTreeSet::from_iter(left.map(|bequest| bequest.frontend.name.clone())));
    let groups = super::link_groups(input.layout, input.intent);
    if !groups.iter().all(|group| input.world.links.contains_key(group)) {
        return Ok(Some(Step::ReadLinks));
    }
    let linked = frontends.iter().filter(|name| links::on_frontend(input.world, balancer, name).is_some());
    let handover = Handover::Inherit { from: from.clone(), linked: linked.cloned().collect(), frontends };
    // A frontend that cannot be renamed and has no rules has nothing to hand over.
    if handover.applied(balancer, &own.prefix)?.is_same(balancer) {
        return Ok(None);
    }
    // A request that arrives late may be the predecessor's, and the other UID the one that lives.
    let intent = input.intent;
    let can_ask = intent.peers_are_complete && !input.memory.is_preview;
    if can_ask && !intent.gone.contains(from) {
        let message = format!(
            "rule {} and its address pass to this Service once the caller says that their Service is gone",
            from.as_str()
        );
        return Err(Failure::precondition(clashes::ADDRESS_IN_USE, message));
    }
    Ok(Some(handover.step(input, balancer_id, Vec::new())))
}

/// The former Services whose entries a Service that has no address yet may be about to inherit.
pub fn awaited(layout: &Layout, world: &World, live: &[Footprint]) -> Result<BTreeSet<Prefix>, Failure> {
    let mut awaited = BTreeSet::new();
    let heirs = Vec::from_iter(live.iter().filter(|service| service.published.is_empty()));
    for (_, balancer) in world.own_balancers(layout)?.filter(|_| !heirs.is_empty()) {
        awaited.extend(heirs.iter().filter_map(|heir| name_marks::bearer(balancer, heir)));
        for frontend in balancer.frontends.iter() {
            let public = frontend.view.public_address.as_ref().and_then(|public| world.address(&public.id));
            let is_tagged_for = |heir: &&Footprint| {
                public.is_some_and(|public| addresses::is_first_user(public, &layout.cluster, &heir.name))
            };
            if heirs.iter().any(is_tagged_for) {
                awaited.extend(Prefix::of_name(&frontend.name));
            }
        }
    }
    Ok(awaited)
}

/// What a predecessor has left on one frontend.
struct Bequest<'a> {
    from: Prefix,
    balancer: &'a Balancer,
    frontend: &'a Entry<Frontend>,
}

/// The Service that a frontend was made for, if that is still on it and is not known to exist.
fn founder(input: &PlanInput<'_>, balancer: &Balancer, frontend: &str) -> Option<Prefix> {
    let founder = Prefix::of_name(frontend)?;
    let served = clashes::services_on(balancer, frontend);
    let is_on_it = served.is_empty() || served.contains(&founder);
    (is_on_it && clashes::peer(input, &founder).is_none()).then_some(founder)
}

fn by_tag<'a>(input: &PlanInput<'a>, public: &PublicAddress) -> Result<Option<Bequest<'a>>, Failure> {
    let own = &input.intent.own;
    let users = addresses::users(public, &input.layout.cluster);
    let found = public.address().and_then(|address| clashes::frontend_with(input, address));
    let Some((balancer, frontend)) = found else { return Ok(None) };
    let bequest = |from| Ok(Some(Bequest { from, balancer, frontend }));
    if !addresses::is_first_user(public, &input.layout.cluster, &own.name) {
        return Ok(None);
    }
    let founder = founder(input, balancer, &frontend.name);
    let is_known = |name: &&str| {
        name.eq_ignore_ascii_case(&own.name)
            || input.intent.peers.iter().any(|peer| peer.footprint.name.eq_ignore_ascii_case(name))
    };
    if let Some(from) = founder.clone()
        && users.iter().all(is_known)
    {
        return bequest(from);
    }
    // Without its founder, a frontend shows the predecessor only as a UID that no live Service accounts for.
    let mut served = clashes::services_on(balancer, &frontend.name).into_iter();
    let Some(from) = founder.or_else(|| served.find(|prefix| clashes::peer(input, prefix).is_none())) else {
        return Ok(None);
    };
    if input.intent.gone.contains(&from) {
        return bequest(from);
    }
    if !own.pins.is_empty() || input.intent.goal.is_none() {
        return Ok(None);
    }
    // A new address could not be given back later, so the Service waits for the caller to say who exists.
    let message = format!(
        "public IP {} is tagged for this Service, which can inherit it once the caller says which of its users exist",
        public.id.name()
    );
    Err(Failure::precondition(clashes::ADDRESS_IN_USE, message))
}

/// A private address has no tags, but its Private Link Service names its owner.
fn by_link<'a>(input: &PlanInput<'a>) -> Option<Bequest<'a>> {
    let mut owned = input.world.all_links().filter(|link| links::is_set_up_by(input, link));
    owned.find_map(|link| {
        let id = link.frontends().next()?;
        let balancer =
            input.world.balancer(input.layout.balancer(input.layout.balancer_id_of(id)?)).ok()??;
        let frontend = balancer.frontends.named(id.name())?;
        let from = founder(input, balancer, &frontend.name)?;
        let is_alone = frontends::foreign_rules(balancer, &frontend.name, &from).next().is_none();
        (is_alone || input.intent.gone.contains(&from)).then_some(Bequest { from, balancer, frontend })
    })
}

/// The frontends of the Service that an internal load balancer has marked with this name.
fn by_mark<'a>(input: &PlanInput<'a>, balancer: &'a Balancer) -> Vec<Bequest<'a>> {
    let Some(from) = name_marks::bearer(balancer, &input.intent.own) else { return Vec::new() };
    let belongs = frontends::belongs_to(balancer, &from);
    let left = balancer.frontends.iter().filter(|frontend| belongs(frontend));
    left.map(|frontend| Bequest { from: from.clone(), balancer, frontend }).collect()
}

/// Nothing names the users of a user's public IP, or of a private address that has no mark. There the predecessor
/// is a Service that no longer exists and has a port that this one asks for.
fn by_ports<'a>(input: &PlanInput<'a>, address: IpAddr) -> Option<Bequest<'a>> {
    let intent = input.intent;
    if intent.gone.is_empty() {
        return None;
    }
    let (balancer, frontend) = clashes::frontend_with(input, address)?;
    let wanted = || intent.goal.iter().flat_map(|goal| &goal.family_specs).flat_map(|spec| &spec.rules.rules);
    let rules = balancer.rules.iter().filter(|rule| rule.view.uses(&frontend.name));
    let in_the_way =
        rules.filter(|rule| wanted().any(|own| rule.view.listens_on(own.transport.in_rules(), own.port)));
    let from =
        in_the_way.filter_map(|rule| Prefix::of_name(&rule.name)).find(|from| intent.gone.contains(from))?;
    Some(Bequest { from, balancer, frontend })
}

/// A swap cannot be taken back, and leaves each Service behind another's security rules until it has written its
/// own. So it waits until nothing is left that could refuse those.
pub struct Swap {
    pub step: Step,
    pub peers_are_ready: bool,
}

/// The step that swaps addresses among Services of which each has pinned the address of the next.
/// None of them could move alone, and one write leaves no moment in which one is not served.
pub fn swap(input: &PlanInput<'_>, owned: &OwnedResources<'_>, spec: &FamilySpec) -> Option<Swap> {
    let own = &input.intent.own;
    if input.intent.peers.is_empty() {
        return None;
    }
    let mut wanted = clashes::pinned_address(input, own, own.pins.get(&spec.family)?)?;
    let is_own = |current: &&super::owned::CurrentFrontend<'_>| {
        current.balancer_id == input.balancer_id
            && current.address.is_some_and(|address| Family::of(address) == spec.family)
            && sole_user(current.balancer, current.frontend).as_ref() == Some(&own.prefix)
    };
    let current = owned.current_frontends.iter().find(is_own)?;
    let mut ring = vec![(current.frontend.name.clone(), address_fields(current.frontend))];
    let mut peers_are_ready = true;
    while Some(wanted) != current.address {
        let (balancer, frontend) = clashes::frontend_with(input, wanted)?;
        let user = sole_user(balancer, frontend)?;
        let peer = input.live_peers().find(|peer| peer.footprint.prefix == user)?;
        let is_new = !ring.iter().any(|(name, _)| frontend.is_named(name));
        if !is_new || balancer.shell.id != current.balancer.shell.id || peer.footprint.kind != own.kind {
            return None;
        }
        ring.push((frontend.name.clone(), address_fields(frontend)));
        let goal = peer.goal(&input.layout.settings)?;
        // What only the peer's own request can check, that request does before it makes the swap itself.
        let is_plain =
            goal.misread.is_empty() && peer.footprint.additional.len() == peer.footprint.accepted.len();
        peers_are_ready &= is_plain && has_accepted_tags(input, &goal);
        wanted = clashes::pinned_address(input, &peer.footprint, peer.footprint.pins.get(&spec.family)?)?;
    }
    (ring.len() > 1).then(|| Swap {
        step: Handover::Swap(ring).step(input, current.balancer_id, Vec::from_iter(current.address)),
        peers_are_ready,
    })
}

/// The Service's addresses, if it has lost a published one to another Service and is on the one that it pins.
pub fn swapped_addresses(input: &PlanInput<'_>, owned: &OwnedResources<'_>) -> Option<Vec<IpAddr>> {
    let own = &input.intent.own;
    let pinned = own.pins.values().filter_map(|pin| clashes::pinned_address(input, own, pin));
    let mut new = pinned.filter(|address| !own.published.contains(address));
    let is_served_at = |address: IpAddr| {
        let place = clashes::frontend_with(input, address);
        place.map(|(balancer, frontend)| clashes::services_on(balancer, &frontend.name).contains(&own.prefix))
    };
    let has_arrived = new.any(|address| is_served_at(address) == Some(true));
    if !has_arrived || !own.published.iter().any(|address| is_served_at(*address) == Some(false)) {
        return None;
    }
    let addresses = owned.current_frontends.iter().filter_map(|current| current.address);
    Some(addresses.filter(|address| is_served_at(*address) == Some(true)).collect())
}

/// Whether Azure has taken each of a Service's service tags in some rule.
fn has_accepted_tags(input: &PlanInput<'_>, goal: &Goal) -> bool {
    let settled = || input.world.security.iter().filter(|group| group.shell.state == State::Succeeded);
    goal.access.service_tags().all(|tag| {
        let rules = settled().flat_map(|group| group.rules.iter());
        let mut sources = rules.flat_map(|rule| rule.view.sources()).chain(["Internet"]);
        sources.any(|source| source.eq_ignore_ascii_case(tag))
    })
}

/// The Service whose rules are all that is on a frontend.
fn sole_user(balancer: &Balancer, frontend: &Entry<Frontend>) -> Option<Prefix> {
    let user = clashes::services_on(balancer, &frontend.name).pop_first()?;
    let is_shared = frontends::foreign_rules(balancer, &frontend.name, &user).next().is_some();
    (!is_shared && !names::is_trial(&frontend.name) && Prefix::of_name(&frontend.name).is_some())
        .then_some(user)
}
