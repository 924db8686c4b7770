//! The floating IP, and with it the address that is published.

use std::net::{IpAddr, Ipv4Addr};

use cloudgate_proto::common::v1::{Action, Warning};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    Plan, PlanInput, sharing,
    step::{Edit, Step, Write, compact},
    world::{Planned, World},
};
use crate::openstack::{
    intent::{
        Intent,
        annotations::{INTERNAL, full_name},
        placement::FloatingSubnet,
    },
    model::{Balancer, FloatingIp, Kind, Network, Subnet},
    names::{KEEP_TAG, KEPT, PUBLIC_BY_DEFAULT_TAG, is_made_by_provider, is_made_for, service_of},
};

#[derive(Default)]
pub struct AddressChange {
    /// Takes the floating IP off the load balancer, and leaves it in the project.
    pub detach: Option<Step>,
    /// Gives the load balancer a floating IP.
    pub attach: Option<Step>,
    /// Deletes the floating IP.
    pub release: Option<Step>,
    /// Whether the load balancer is to have [`PUBLIC_BY_DEFAULT_TAG`]. With `None` it stays as it is.
    pub is_public_by_default: Option<bool>,
}

/// Deletes an address that was made for this Service or for the load balancer's owner, unless it is to be kept.
pub fn deletion(intent: &Intent, balancer: &Balancer, held: &FloatingIp) -> Option<Step> {
    let is_asked_for = intent.asked_address == held.floating_ip_address.parse().ok();
    let is_own = is_made_for(&held.description, &intent.names.balancer);
    let is_inherited = is_made_for(&held.description, &balancer.name);
    let is_borrowed = is_asked_for && held.description != intent.names.address_description();
    let is_kept = intent.keeps_address || is_kept_for_sharer(balancer) || held.description.ends_with(KEPT);
    let goes = (is_own || is_inherited) && !is_kept && !is_borrowed;
    let detail = format!("floating_ip_address: {} -> (none)", held.floating_ip_address);
    goes.then(|| Step::delete(Kind::FloatingIp, &held.id).with([detail]).losing_address())
}

fn is_kept_for_sharer(balancer: &Balancer) -> bool {
    balancer.tags.iter().any(|tag| tag == KEEP_TAG)
}

/// What becomes of the address when its load balancer goes. One sharer's wish to keep it must outlast the load
/// balancer's tags, since the deletion of the Service that it was made for may be under way, or be repeated.
pub fn disposal(intent: &Intent, balancer: &Balancer, held: &FloatingIp) -> Option<Step> {
    let mut edit = Edit::default();
    let is_own = is_made_for(&held.description, &intent.names.balancer);
    let is_inherited = !is_own && is_made_for(&held.description, &balancer.name);
    let needs_mark =
        (is_own || is_inherited) && is_kept_for_sharer(balancer) || is_inherited && intent.keeps_address;
    if needs_mark && !held.description.ends_with(KEPT) {
        let kept = format!("{:.room$}{KEPT}", held.description, room = 255 - KEPT.len());
        edit.set("description", held.description.as_str(), kept);
    }
    edit.step(Kind::FloatingIp, &held.id).or_else(|| deletion(intent, balancer, held))
}

fn at(address: Option<&str>, world: &World) -> Planned<Option<FloatingIp>> {
    let address = address.filter(|text| text.parse::<Ipv4Addr>().is_ok());
    Ok(world.find("floating_ip_address", address.unwrap_or_default())?.pop())
}

/// The address in the Service's status, if that is a floating IP which has come loose and is nobody else's.
pub fn loose(intent: &Intent, world: &World) -> Planned<Option<FloatingIp>> {
    Ok(at(intent.published_address(), world)?.filter(|floating| {
        floating.port_id.is_empty()
            && !intent.peers.iter().any(|peer| peer.publishes(&floating.floating_ip_address))
    }))
}

/// Whether the address that the Service last had shows that it was no guest of its load balancer.
pub fn was_owner(intent: &Intent, world: &World) -> Planned<bool> {
    let Some(recorded) = intent.recorded_address.as_deref().or(intent.published_address()) else {
        return Ok(false);
    };
    if intent.is_internal || recorded.parse::<Ipv4Addr>().is_err() {
        return Ok(intent.is_internal);
    }
    let is_own = |floating: &FloatingIp| {
        is_made_for(&floating.description, &intent.names.balancer)
            || floating.port_id.is_empty() && intent.asked_address == recorded.parse().ok()
    };
    Ok(world.find("floating_ip_address", recorded)?.iter().any(is_own))
}

/// Neutron would move an address that has been taken meanwhile, so the write names the revision.
pub fn move_to(floating: &FloatingIp, port: Option<&str>) -> Option<Step> {
    let mut edit = Edit::default();
    edit.revision = floating.revision_number;
    edit.set(
        "port_id",
        Some(floating.port_id.as_str()).filter(|port| !port.is_empty()),
        port.map_or(Value::Null, Into::into),
    );
    edit.reversible_step(Kind::FloatingIp, &floating.id)
}

impl PlanInput<'_> {
    /// Sets the plan's address, unless a new one has yet to be given out.
    pub(super) fn address_change(&self, plan: &mut Plan) -> Planned<AddressChange> {
        let intent = self.intent;
        let vip = &self.owned.balancer.vip_address;
        plan.address.clone_from(vip);
        let mut change = AddressChange::default();
        if intent.is_ipv6 || vip.contains(':') {
            let warning =
                Warning::new("LoadBalancerFloatingIPSkipped", "IPv6 has no floating IPs, so the VIP is used");
            plan.warnings.extend((!intent.is_internal).then_some(warning));
        } else {
            let held = self.owned.floating_ip(self.world)?;
            match (self.is_internal(held.as_ref(), plan), held) {
                (true, held) => change = self.withdrawal(held)?,
                (false, Some(held)) => plan.address = held.floating_ip_address,
                (false, None) => change.attach = self.acquire(plan)?,
            }
            // The tag goes on only beside other writes, so that a takeover has none.
            let turns_internal = change.detach.is_some() || self.is_new() && change.attach.is_none();
            let is_by_config = intent.config.internal && intent.asks_internal != Some(true);
            change.is_public_by_default = (turns_internal || is_by_config).then_some(!is_by_config);
        }
        if let Some(asked) = intent.asked_address
            && plan.address.parse().is_ok_and(|held: IpAddr| held != asked)
        {
            let taken = at(Some(&asked.to_string()), self.world)?.filter(|other| !other.port_id.is_empty());
            let user = taken
                .map(|other| sharing::user_of_port(&other.port_id, self.request_nodes, self.world))
                .transpose()?;
            let message = format!(
                "spec.loadBalancerIP is {asked}{}, but the load balancer keeps {}; take the edit back, or recreate the Service",
                user.map(|user| format!(", which is in use by {user}")).unwrap_or_default(),
                plan.address
            );
            plan.unserved.push(Warning::new("LoadBalancerIPIgnored", message));
        }
        Ok(change)
    }

    /// `internal-lb` in the config decides for new Services. One that has an address changes sides only if it asks to.
    fn is_internal(&self, held: Option<&FloatingIp>, plan: &mut Plan) -> bool {
        let intent = self.intent;
        let balancer = &self.owned.balancer;
        let stays = match held {
            Some(held) => intent.is_internal && intent.publishes(&held.floating_ip_address),
            None => {
                // Without the tag, a removed annotation cannot be told from a changed config.
                let may_be_by_config =
                    self.owned.is_owner && balancer.tags.iter().all(|tag| tag != PUBLIC_BY_DEFAULT_TAG);
                !intent.is_internal && may_be_by_config && intent.publishes(&balancer.vip_address)
            }
        };
        if !stays || intent.asks_internal == Some(intent.is_internal) {
            return intent.is_internal;
        }
        let message = format!(
            "[LoadBalancer] internal-lb is {0}, but the Service keeps its address until it has the annotation \
             {INTERNAL}: \"{0}\"",
            intent.is_internal
        );
        plan.unserved.push(Warning::new(crate::guard::ADDRESS_WOULD_CHANGE, message));
        !intent.is_internal
    }

    fn withdrawal(&self, held: Option<FloatingIp>) -> Planned<AddressChange> {
        let intent = self.intent;
        let balancer = &self.owned.balancer;
        let sharers = self.owned.sharers();
        if held.is_some() && !sharers.is_empty() {
            let users = sharing::services(sharers);
            let message =
                format!("load balancer {} cannot turn internal while it is shared with {users}", balancer.id);
            return Err(Failure::precondition("CannotShare", message).into());
        }
        let detach = held.as_ref().and_then(|held| move_to(held, None)).map(Step::losing_address);
        let floating = match held {
            None if !intent.publishes(&balancer.vip_address) => loose(intent, self.world)?,
            held => held,
        };
        let release = floating.and_then(|floating| deletion(intent, balancer, &floating));
        Ok(AddressChange { detach, release, ..AddressChange::default() })
    }

    /// A floating IP that exists: the one that the Service asks for, or else its own if that has come loose.
    fn reusable(&self) -> Planned<Option<FloatingIp>> {
        let intent = self.intent;
        let Some(asked) = intent.asked_address.map(|address| address.to_string()) else {
            let is_own = |floating: &FloatingIp| {
                floating.port_id.is_empty() && floating.description == intent.names.address_description()
            };
            let recorded = at(intent.recorded_address.as_deref(), self.world)?.filter(is_own);
            return Ok(loose(intent, self.world)?.or(recorded));
        };
        let Some(floating) = at(Some(&asked), self.world)? else { return Ok(None) };
        // Another Service's address is loose while its load balancer is made again.
        let rival = intent.peers.iter().find(|peer| peer.publishes(&asked) && !intent.publishes(&asked));
        let user = match rival {
            Some(peer) => format!("Service {}", peer.names.service()),
            None if floating.port_id.is_empty() => return Ok(Some(floating)),
            None => sharing::user_of_port(&floating.port_id, self.request_nodes, self.world)?,
        };
        let message = format!("floating IP {asked} is in use by {user}");
        Err(Failure::precondition("AddressInUse", message).at("spec.loadBalancerIP").into())
    }

    fn acquire(&self, plan: &mut Plan) -> Planned<Option<Step>> {
        let intent = self.intent;
        let balancer = &self.owned.balancer;
        let port = &balancer.vip_port_id;
        // It would expose a Service that may be internal. The last guest has inherited the load balancer.
        let is_heir = self.owned.is_tagged()
            && self.owned.others.is_empty()
            && self.owned.sharers().is_empty()
            && is_made_by_provider(&balancer.name, &balancer.tags)
            && !intent.publishes(&balancer.vip_address);
        if !self.owned.is_owner && !is_heir {
            let owner =
                service_of(&balancer.name).map(|name| format!(", Service {name},")).unwrap_or_default();
            let message = format!(
                "load balancer {} has no floating IP, and only its owner{owner} can add one",
                balancer.id
            );
            return Err(Failure::precondition("CannotShare", message).into());
        }
        let asked = intent.asked_address.map(|address| address.to_string());
        plan.claims.extend(asked.iter().map(|address| (format!("floating IP {address}"), 1)));
        if let Some(free) = self.reusable()? {
            plan.address.clone_from(&free.floating_ip_address);
            return Ok(move_to(&free, Some(port)));
        }
        let Some(network) = self.floating_network()? else {
            let message = format!(
                "no floating network is configured or visible, so the load balancer is internal; if it is meant to be, set {INTERNAL}"
            );
            plan.unserved.push(Warning::new("LoadBalancerForcedInternal", message));
            return Ok(None);
        };
        let description = intent.names.address_description();
        plan.address.clear();
        let body = |subnet: Option<String>| {
            compact(json!({"floating_network_id": network, "subnet_id": subnet, "port_id": port,
                "floating_ip_address": asked, "description": description}))
        };
        let bodies = self.floating_subnets(&network)?.into_iter().map(body).collect();
        let label = asked.as_ref().unwrap_or(&intent.names.balancer);
        let mut step = Step::new(Kind::FloatingIp, Action::Create, label, Write::Create(bodies));
        step.change.changes_address =
            intent.published.iter().any(|ingress| Some(&ingress.ip) != asked.as_ref());
        Ok(Some(step))
    }

    /// The configured one, or the first external network with IPv4. A provider's subnets may be hidden.
    fn floating_network(&self) -> Planned<Option<String>> {
        if self.intent.networks.floating_network.is_some() {
            return Ok(self.intent.networks.floating_network.clone());
        }
        for network in self.world.find::<Network>("router:external", "true")? {
            let visible = self.world.find::<Subnet>("network_id", &network.id)?;
            let is_ipv6 =
                |id: &String| visible.iter().any(|subnet| subnet.id == *id && subnet.ip_version == 6);
            if !network.subnets.iter().all(is_ipv6) {
                return Ok(Some(network.id));
            }
        }
        Ok(None)
    }

    /// The subnets to try in turn. `None` leaves the choice to Neutron.
    fn floating_subnets(&self, network: &str) -> Planned<Vec<Option<String>>> {
        let (key, subnets): (_, Vec<Subnet>) = match &self.intent.networks.floating_subnet {
            FloatingSubnet::Id(id) => ("floating-subnet-id", self.world.find("id", id)?),
            FloatingSubnet::Matching(matcher) if self.intent.asked_address.is_none() => {
                let all = self.world.find("network_id", network)?;
                ("floating-subnet", all.into_iter().filter(|subnet| matcher.accepts(subnet)).collect())
            }
            _ => return Ok(vec![None]),
        };
        let usable =
            subnets.into_iter().filter(|subnet| subnet.network_id == network && subnet.ip_version != 6);
        let ids = Vec::from_iter(usable.map(|subnet| Some(subnet.id)));
        if ids.is_empty() {
            let problem = format!("network {network:.80} has no IPv4 subnet with that id, name or tags");
            return Err(Failure::invalid(&full_name(key), problem).into());
        }
        Ok(ids)
    }
}
