//! The floating IP, and with it the address that is published.

use std::net::Ipv4Addr;

use cloudgate_proto::common::v1::{Action, Warning};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    Plan, Scene,
    step::{Edit, Step, Write, compact},
    world::{Planned, World},
};
use crate::openstack::{
    intent::{Intent, annotations::full_name, placement::FloatingSubnet},
    model::{Balancer, FloatingIp, Kind, Network, Subnet},
    names::is_made_for,
};

/// Deletes an address that was made for this Service or for the load balancer's owner, unless it is to be kept.
pub fn deletion(intent: &Intent, balancer: &Balancer, held: &FloatingIp) -> Option<Step> {
    let is_asked_for = intent.asked_address == held.floating_ip_address.parse().ok();
    let is_own = is_made_for(&held.description, &intent.names.balancer);
    let is_inherited = is_made_for(&held.description, &balancer.name);
    let is_borrowed = is_asked_for && held.description != intent.names.address_description();
    let goes = (is_own || is_inherited) && !intent.keeps_address && !is_borrowed;
    let detail = format!("floating_ip_address: {} -> (none)", held.floating_ip_address);
    goes.then(|| Step::delete(Kind::FloatingIp, &held.id).with([detail]).losing_address())
}

/// Whether the address that the Service last had shows that it was no guest of its load balancer.
pub fn was_owner(intent: &Intent, world: &World) -> Planned<bool> {
    let Some(recorded) = &intent.recorded_address else { return Ok(false) };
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
fn move_to(floating: &FloatingIp, port: Option<&str>) -> Option<Step> {
    let mut edit = Edit::default();
    edit.revision = floating.revision_number;
    edit.set(
        "port_id",
        Some(floating.port_id.as_str()).filter(|port| !port.is_empty()),
        port.map_or(Value::Null, Into::into),
    );
    edit.step(Kind::FloatingIp, &floating.id)
}

impl Scene<'_> {
    /// Sets the plan's address, unless a new one has yet to be given out.
    pub(super) fn address_step(&self, plan: &mut Plan) -> Planned<Option<Step>> {
        let (intent, balancer) = (self.intent, &self.holding.balancer);
        plan.address.clone_from(&balancer.vip_address);
        if intent.is_ipv6 || balancer.vip_address.contains(':') {
            let warning =
                Warning::new("LoadBalancerFloatingIPSkipped", "IPv6 has no floating IPs, so the VIP is used");
            plan.warnings.extend((!intent.is_internal).then_some(warning));
            return Ok(None);
        }
        match self.holding.floating_ip(self.world)? {
            Some(_) if intent.is_internal && self.holding.sharers() > 0 => {
                let message =
                    format!("load balancer {} cannot turn internal while it is shared", balancer.id);
                Err(Failure::precondition("CannotShare", message).into())
            }
            held if intent.is_internal => Ok(held.and_then(|held| {
                deletion(intent, balancer, &held).or_else(|| move_to(&held, None).map(Step::losing_address))
            })),
            Some(held) => {
                plan.address = held.floating_ip_address;
                Ok(None)
            }
            // It would expose a Service that may be internal.
            None if !self.holding.is_owner => {
                let message = format!(
                    "load balancer {} has no floating IP, and only its owner can add one",
                    balancer.id
                );
                Err(Failure::precondition("CannotShare", message).into())
            }
            None => self.acquire(plan),
        }
    }

    fn acquire(&self, plan: &mut Plan) -> Planned<Option<Step>> {
        let (intent, port) = (self.intent, &self.holding.balancer.vip_port_id);
        let asked = intent.asked_address.map(|address| address.to_string());
        plan.claims.extend(asked.iter().map(|address| (format!("floating IP {address}"), 1)));
        let description = intent.names.address_description();
        // The one that was made for this Service is taken back if it has come loose.
        let recorded = intent.recorded_address.as_deref().filter(|text| text.parse::<Ipv4Addr>().is_ok());
        let sought = asked.as_deref().or(recorded).unwrap_or_default();
        match self.world.find::<FloatingIp>("floating_ip_address", sought)?.first() {
            Some(free) if free.port_id.is_empty() && (asked.is_some() || free.description == description) => {
                plan.address.clone_from(&free.floating_ip_address);
                return Ok(move_to(free, Some(port)));
            }
            Some(taken) if asked.is_some() => {
                let message =
                    format!("floating IP {} is in use on port {}", taken.floating_ip_address, taken.port_id);
                return Err(Failure::precondition("AddressInUse", message).at("spec.loadBalancerIP").into());
            }
            _ => {}
        }
        let Some(network) = self.floating_network()? else {
            let message = "no floating network is configured or visible, so the load balancer is internal";
            plan.warnings.push(Warning::new("LoadBalancerForcedInternal", message));
            return Ok(None);
        };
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
        if self.intent.site.floating_network.is_some() {
            return Ok(self.intent.site.floating_network.clone());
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
        let (key, subnets): (_, Vec<Subnet>) = match &self.intent.site.floating_subnet {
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
