//! Which Service has which port, as the load balancers' rules and probes show it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::network::{Entry, Frontend, Rule, State};
use serde::de::IgnoredAny;

use super::{
    owned::{OwnedResources, guarded_port},
    ownerless,
    security_rules::{allowed_ports, naming},
};
use crate::azure::{
    intent::{Ports, Transport},
    layout::{Family, Kind},
    names::Prefix,
};

fn frontend_port(rule: &Rule) -> Option<(Transport, u16)> {
    Transport::parse(&rule.protocol).zip(rule.frontend_port)
}

impl<'a> OwnedResources<'a> {
    /// Each with whether its security rules name the frontend, and not nodes. An internal IPv6 rule never has
    /// floating IP, so it does not show; only peers can say that it is otherwise.
    pub(super) fn rules(&self) -> impl Iterator<Item = (bool, &'a Entry<Rule>)> {
        self.balancers.iter().flat_map(|(balancer_id, balancer)| {
            balancer.rules.iter().map(|rule| {
                let is_ipv6 = || rule.view.pool().is_some_and(|pool| Family::of_pool(pool) == Family::V6);
                (rule.view.floating_ip || balancer_id.kind == Kind::Internal && is_ipv6(), rule)
            })
        })
    }

    /// The ports that the security group sees for one Service's load-balancing rules.
    pub fn ports_served_by(&self, prefix: &Prefix) -> Ports {
        let rules = self.balancers.iter().flat_map(|(_, balancer)| prefix.entries(&balancer.rules));
        rules.filter_map(|rule| guarded_port(&rule.view)).collect()
    }

    /// The node ports that the Service's load-balancing rules send to.
    pub fn served_node_ports(&self) -> Ports {
        self.node_ports_of(|rule| self.input.intent.own.prefix.owns(rule))
    }

    /// The node ports that its load-balancing rules were made for, though one field of a rule may have been changed
    /// by hand. The spec no longer has them once the Service has changed its ports or its type.
    pub(super) fn recorded_node_ports(&self) -> Ports {
        let unused = self.unused_probes(&self.input.intent.own.prefix).into_iter();
        let probed = unused.filter_map(ownerless::probed_port);
        let mut ports: Ports = probed.map(|number| (Transport::Tcp, number)).collect();
        for (_, balancer) in &self.balancers {
            for rule in self.input.intent.own.prefix.entries(&balancer.rules) {
                // With floating IP the two are the same.
                if rule.view.backend_port == rule.view.frontend_port {
                    continue;
                }
                let transport = rule.name.rsplit('-').find_map(Transport::parse);
                let probed = balancer.probes.named(&rule.name).and_then(ownerless::probed_port);
                ports.extend(transport.zip(rule.view.backend_port));
                ports.extend(transport.zip(probed));
            }
        }
        ports
    }

    /// The node ports that other Services' load-balancing rules send to.
    pub fn others_node_ports(&self) -> Ports {
        self.node_ports_of(|rule| self.other_service(rule).is_some())
    }

    /// The same, for each of those Services.
    pub(super) fn node_ports_by_service(&self) -> Vec<Ports> {
        let mut by_service = BTreeMap::<Prefix, Ports>::new();
        for (_, rule) in self.rules().filter(|(is_floating, _)| !is_floating) {
            if let Some(service) = self.other_service(&rule.name) {
                by_service.entry(service).or_default().extend(guarded_port(&rule.view));
            }
        }
        by_service.into_values().collect()
    }

    pub(super) fn node_ports_of(&self, counts: impl Fn(&str) -> bool) -> Ports {
        let rules = self.rules().filter(|(is_floating, rule)| !is_floating && counts(&rule.name));
        rules.filter_map(|(_, rule)| guarded_port(&rule.view)).collect()
    }

    /// The live Service that an entry is named after, unless it is this one.
    pub fn other_service(&self, entry: &str) -> Option<Prefix> {
        let input = self.input;
        let prefix = Prefix::of_name(entry)?;
        (prefix != input.intent.own.prefix && !input.deleting.contains_key(&prefix)).then_some(prefix)
    }

    pub(super) fn frontends_with(&self, address: IpAddr) -> Vec<&'a str> {
        let names = Vec::from_iter(self.public_addresses(address).map(|public| public.id.name()));
        let has_address = |frontend: &&Entry<Frontend>| match &frontend.view.public_address {
            Some(reference) => names.iter().any(|name| reference.id.is_named(name)),
            None => frontend.view.private_address == Some(address),
        };
        let all = self.balancers.iter().flat_map(|(_, balancer)| balancer.frontends.iter());
        all.filter(has_address).map(|frontend| frontend.name.as_str()).collect()
    }

    /// The load-balancing rules whose packets reach the security group with `address` as their destination.
    fn rules_to(&self, address: IpAddr) -> Vec<&'a Entry<Rule>> {
        let frontends = self.frontends_with(address);
        if frontends.is_empty() {
            return Vec::new();
        }
        // A rule that keeps its port was made with floating IP, and gets it back if that was switched off by hand.
        let keeps_port = |rule: &Rule| rule.backend_port == rule.frontend_port;
        let floating = self.rules().filter(|(is_floating, rule)| *is_floating || keeps_port(&rule.view));
        let floating = floating.map(|(_, rule)| rule);
        floating.filter(|rule| frontends.iter().any(|name| rule.view.uses(name))).collect()
    }

    /// The Services that have a rule on `address`, with floating IP or without.
    pub(super) fn services_on(&self, address: IpAddr) -> BTreeSet<Prefix> {
        self.rules_on(address).into_iter().filter_map(|rule| Prefix::of_name(&rule.name)).collect()
    }

    /// Those of them that are live, but for this one.
    pub(super) fn others_on(&self, address: IpAddr) -> BTreeSet<Prefix> {
        self.rules_on(address).into_iter().filter_map(|rule| self.other_service(&rule.name)).collect()
    }

    fn rules_on(&self, address: IpAddr) -> Vec<&'a Entry<Rule>> {
        let frontends = self.frontends_with(address);
        let rules = self.rules().map(|(_, rule)| rule);
        rules.filter(|rule| frontends.iter().any(|name| rule.view.uses(name))).collect()
    }

    /// The ports of all the rules on `address`, with floating IP or without.
    pub(super) fn frontend_ports_at(&self, address: IpAddr) -> Ports {
        self.rules_on(address).into_iter().filter_map(|rule| frontend_port(&rule.view)).collect()
    }

    /// The name and the port of each of [`Self::rules_to`].
    pub fn ports_served_at(&self, address: IpAddr) -> impl Iterator<Item = (&'a str, (Transport, u16))> {
        let rules = self.rules_to(address).into_iter();
        rules.filter_map(|rule| Some((rule.name.as_str(), frontend_port(&rule.view)?)))
    }

    /// Those ports, as far as they are other live Services'.
    pub fn others_ports_at(&self, address: IpAddr) -> Ports {
        let others = self.ports_served_at(address).filter(|(rule, _)| self.other_service(rule).is_some());
        others.map(|(_, port)| port).collect()
    }

    /// The ports that security rules of ours open on `address`.
    pub fn open_ports_at(&self, address: IpAddr) -> Ports {
        let here = BTreeSet::from([address]);
        let rules = self.input.world.security.iter().flat_map(|group| naming(group, &here));
        rules.filter_map(|rule| allowed_ports(&rule.view)).flatten().collect()
    }

    /// Other Services' ports that are open on `address`, and whose rules are in a write that has not succeeded.
    /// Such a write may have switched floating IP off, and is taken back if it fails.
    pub(super) fn ports_in_doubt_at(&self, address: IpAddr) -> Vec<(&'a str, (Transport, u16))> {
        let unsettled =
            Vec::from_iter(self.balancers.iter().filter(|(_, one)| one.shell.state != State::Succeeded));
        if unsettled.is_empty() {
            return Vec::new();
        }
        let frontends = self.frontends_with(address);
        let open = self.open_ports_at(address);
        let rules = unsettled.into_iter().flat_map(|(_, balancer)| balancer.rules.iter());
        let others = rules.filter(|rule| {
            frontends.iter().any(|name| rule.view.uses(name)) && self.other_service(&rule.name).is_some()
        });
        let ports = others.filter_map(|rule| Some((rule.name.as_str(), frontend_port(&rule.view)?)));
        ports.filter(|(_, port)| open.contains(port)).collect()
    }

    /// Other Services' ports that are open on `address`, and whose rules were moved off it by hand: onto a frontend
    /// that is not their Service's, and whose address that Service does not ask for. It will take them back.
    pub(super) fn ports_strayed_from(&self, address: IpAddr) -> Vec<(&'a str, (Transport, u16))> {
        let mut strayed = Vec::new();
        let peers = self.input.live_peers().map(|peer| &peer.footprint);
        for peer in peers.filter(|peer| peer.published.contains(&address)) {
            let open = self.open_ports_at(address);
            for (_, balancer) in &self.balancers {
                let is_foreign = |frontend: &str| {
                    let found = balancer.frontends.named(frontend);
                    let other = found.and_then(|found| self.input.world.address_of(&found.view));
                    !peer.prefix.owns(frontend)
                        && other.is_some_and(|other| {
                            !peer.published.contains(&other) && !self.is_pinned_by(peer, other)
                        })
                };
                let rules = peer.prefix.entries(&balancer.rules);
                let moved = rules
                    .filter(|rule| rule.view.floating_ip && rule.view.frontend().is_some_and(is_foreign));
                let ports = moved.filter_map(|rule| Some((rule.name.as_str(), frontend_port(&rule.view)?)));
                strayed.extend(ports.filter(|(_, port)| open.contains(port)));
            }
        }
        strayed
    }

    /// The probes of a Service's rules that were deleted by hand.
    fn unused_probes<'p>(&'p self, prefix: &'p Prefix) -> Vec<&'p Entry<IgnoredAny>> {
        let mut unused = Vec::new();
        for (_, balancer) in &self.balancers {
            let is_used = |probe: &str| balancer.rules.iter().any(|rule| rule.view.is_probed_by(probe));
            unused.extend(prefix.entries(&balancer.probes).filter(|probe| !is_used(&probe.name)));
        }
        unused
    }

    /// The frontend ports of those rules, which their probes are named after.
    pub(super) fn ports_of_unused_probes(&self, prefix: &Prefix) -> Ports {
        let number = |name: &str| name.rsplit('-').find_map(|word| word.parse().ok());
        let probes = self.unused_probes(prefix).into_iter();
        probes.filter_map(|probe| Some((Transport::Tcp, number(&probe.name)?))).collect()
    }
}
