//! The addresses in `azure-additional-public-ips`. Whoever can edit a Service can write any address there, so
//! one is opened only if nothing shows that it is somebody else's.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, Reference, Subnet},
};
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::{
    addresses,
    owned::OwnedResources,
    pools,
    security_rules::{self, RuleClaim, with_wildcards},
    world::World,
};
use crate::{
    azure::{
        intent::{
            Footprint, Ports,
            annotations::{ADDITIONAL, full_name},
        },
        layout::Family,
        names::Prefix,
    },
    guard::{BEYOND_SERVICE, Holder},
};

fn refusal(problem: String) -> Failure {
    let field = full_name(ADDITIONAL);
    Failure::precondition(BEYOND_SERVICE, format!("{field}: {problem}; remove it")).at(&field)
}

/// The security group's subnets, if the Service asks for a private address that it does not have yet.
pub fn subnets_to_read(own: &Footprint, world: &World) -> Vec<ResourceId> {
    let mut new = own.additional.iter().filter(|address| !own.accepted.contains(address));
    match &world.security {
        Ok(group) if new.any(|address| world.is_private(address)) => {
            group.subnets.iter().map(|subnet| subnet.id.clone()).collect()
        }
        _ => Vec::new(),
    }
}

impl OwnedResources<'_> {
    /// Refuses an additional address that is not the Service's to open. `planned` are those of its frontends.
    pub fn check_additional(&self, planned: &[IpAddr]) -> Result<(), Failure> {
        let own = &self.input.intent.own;
        for &address in own.additional.iter().filter(|address| !planned.contains(address)) {
            let is_new = !own.accepted.contains(&address);
            let mut peers = self.input.live_peers().map(|peer| &peer.footprint);
            let publisher = peers.find(|peer| is_new && peer.published.contains(&address));
            let publisher = publisher.map(|peer| Holder::Service(peer.name.clone()));
            if let Some(holder) = self.holder_of(address)?.or(publisher) {
                return Err(refusal(format!("{address} is in use by {holder}")));
            }
            if is_new && self.input.world.is_private(&address) {
                self.check_is_beyond_the_group(address)?;
            }
            if let Some((holder, port)) = self.rival_on(address, is_new) {
                return Err(refusal(format!("port {port} of {address} is in use by {holder}")));
            }
        }
        Ok(())
    }

    /// Nothing lists the machines and pods that the security group protects, today's or tomorrow's.
    /// So a private address must lie outside every range that they can come from.
    fn check_is_beyond_the_group(&self, address: IpAddr) -> Result<(), Failure> {
        let world = self.input.world;
        let pod_ranges = &self.input.intent.pod_ranges;
        let refuse = |why: &str| Err(refusal(format!("{address} is a private address, and {why}")));
        if pod_ranges.is_empty() {
            return refuse("without --cluster-cidr any pod may have it");
        }
        if let Some(range) = pod_ranges.iter().find(|range| range.contains(&address)) {
            return refuse(&format!("a pod may have it, since it is in {range}"));
        }
        let group = world.security()?;
        if group.is_on_interfaces || group.subnets.is_empty() {
            return refuse(
                "any machine may have it, since the security group is not attached to subnets alone",
            );
        }
        for Reference { id } in group.subnets.iter() {
            let ranges = world.subnet(id)?.into_iter().flat_map(Subnet::prefixes);
            let ranges = Vec::from_iter(ranges.filter_map(|range| range.parse::<IpNet>().ok()));
            if ranges.is_empty() || ranges.iter().any(|range| range.contains(&address)) {
                return refuse(&format!("a machine in the subnet {} may have it", id.name()));
            }
        }
        Ok(())
    }

    /// Whoever else the cloud or the list of nodes shows to have `address`.
    fn holder_of(&self, address: IpAddr) -> Result<Option<Holder>, Failure> {
        let input = self.input;
        let balancers = input.world.balancers.as_ref().map_err(Clone::clone)?;
        let on_frontend = balancers.iter().find_map(|balancer| self.user_of_frontend(balancer, address));
        if on_frontend.is_some() {
            return Ok(on_frontend);
        }
        if self.proven().contains(&address) {
            return Ok(None);
        }
        if let Some(name) = input.members.and_then(|members| members.nodes.get(&address)) {
            return Ok(Some(Holder::Node(name.clone())));
        }
        for (_, pool) in pools::all(input.layout, input.world)? {
            if let Some(member) = pool.view.members.iter().find(|member| member.address() == Some(address)) {
                return Ok(Some(Holder::Node(member.name.clone())));
            }
        }
        let mut public = self.public_addresses(address);
        let is_interface = |segment: &str| segment.eq_ignore_ascii_case("networkInterfaces");
        let on_machine =
            public.find_map(|public| public.holder().filter(|id| id.segments().any(is_interface)));
        Ok(self.claimant_of(address).or(on_machine.map(|id| Holder::Foreign(id.to_string()))))
    }

    /// Another Service, of any cluster, that the address's tag names.
    fn claimant_of(&self, address: IpAddr) -> Option<Holder> {
        let own = &self.input.intent.own;
        let mut names = self.public_addresses(address).flat_map(addresses::claimants);
        let other = names.find(|name| name.contains('/') && !name.eq_ignore_ascii_case(&own.name))?;
        Some(Holder::Service(other.into()))
    }

    /// A frontend that was not made for any Service, such as that of a cross-region load balancer, is what the
    /// annotation is for.
    fn user_of_frontend(&self, balancer: &Balancer, address: IpAddr) -> Option<Holder> {
        let world = self.input.world;
        let frontend = balancer.frontends.iter().find(|one| world.address_of(&one.view) == Some(address))?;
        let rules = balancer.rules.iter().filter(|rule| rule.view.uses(&frontend.name));
        let mut names = rules.map(|rule| &rule.name).chain([&frontend.name]);
        let prefix = names.find_map(|name| self.other_service(name))?;
        let by_entry =
            || Holder::Foreign(format!("frontend {} of {}", frontend.name, balancer.shell.id.name()));
        Some(self.peer_named(&prefix).or_else(|| self.claimant_of(address)).unwrap_or_else(by_entry))
    }

    pub fn peer_named(&self, prefix: &Prefix) -> Option<Holder> {
        let peer = self.input.live_peers().find(|peer| peer.footprint.prefix == *prefix)?;
        Some(Holder::Service(peer.footprint.name.clone()))
    }

    /// Services may list the same address, but two on one port would each undo the other's source ranges. The
    /// one that had the port first keeps it.
    fn rival_on(&self, address: IpAddr, is_new: bool) -> Option<(Holder, u16)> {
        let own = &self.input.intent.own;
        let mut asked = own.guarded_ports().clone();
        if !is_new {
            asked = &asked - &self.ports_served_by(&own.prefix);
        }
        let asked = with_wildcards(&asked);
        // Of two that arrive together, the order of their UIDs decides.
        let came_first = |peer: &&Footprint| {
            peer.accepted.contains(&address)
                || is_new && peer.additional.contains(&address) && peer.prefix < own.prefix
        };
        for peer in self.input.live_peers().map(|peer| &peer.footprint).filter(came_first) {
            if let Some((_, port)) =
                with_wildcards(&self.ports_served_by(&peer.prefix)).intersection(&asked).next()
            {
                return Some((Holder::Service(peer.name.clone()), *port));
            }
        }
        let (_, port) = *self.foreign_ports(address).intersection(&asked).next()?;
        Some((Holder::Foreign("another Service that has this security group".into()), port))
    }

    /// The ports of the rules for `address` that do not name the Service's frontend too, as its own all do.
    /// That is all there is to see of a Service of another cluster.
    fn foreign_ports(&self, address: IpAddr) -> Ports {
        let own = &self.input.intent.own;
        let Ok(group) = &self.input.world.security else { return Ports::new() };
        if !own.floating || !own.families.contains(&Family::of(address)) {
            return Ports::new();
        }
        let frontends = &self.proven() | &own.published.iter().copied().collect();
        let address = BTreeSet::from([address]);
        let is_foreign = |rule: &&security_rules::Rule| {
            !own.prefix.owns(&rule.name) && rule.view.addresses().is_disjoint(&frontends)
        };
        let foreign = security_rules::naming(group, &address).filter(is_foreign);
        let ports = foreign.filter_map(|rule| security_rules::allowed_ports(&rule.view)).flatten().collect();
        &ports - &own.node_ports
    }

    /// The Service's holds on its additional addresses, wanting nothing. It has none on somebody else's.
    pub fn claims_on_additional(&self) -> Result<Vec<RuleClaim>, Failure> {
        let own = &self.input.intent.own;
        let mut claims = Vec::new();
        for &address in &own.additional {
            if self.proven().contains(&address) || self.holder_of(address)?.is_some() {
                continue;
            }
            let mut claim = RuleClaim { own_ports_only: true, ..self.claim_on(address) };
            let served = self.ports_served_by(&own.prefix);
            let mut foreign = self.foreign_ports(address);
            if own.accepted.contains(&address) {
                foreign = &foreign - &served;
            }
            claim.own_ports.extend(served);
            claim.own_ports.extend(self.ports_beside_frontends(address));
            // A peer has said whether it needs the deny-all rule. Nobody else has.
            claim.keeps_deny_all |= !foreign.is_subset(&claim.others_ports);
            claim.others_ports.extend(foreign);
            claims.push(claim);
        }
        Ok(claims)
    }

    /// The ports that are open on `address` in the same rule as on a frontend of the Service's.
    fn ports_beside_frontends(&self, address: IpAddr) -> Ports {
        let frontends = self.proven();
        let groups = self.input.world.security.iter();
        let rules = groups.flat_map(|group| security_rules::naming(group, &frontends));
        let beside = rules.filter(|rule| rule.view.addresses().contains(&address));
        beside.filter_map(|rule| security_rules::listed_ports(&rule.view)).flatten().collect()
    }
}
