//! Refusing a Service that would open or take a port which is not its own.

use std::net::IpAddr;

use cloudgate_runtime::Failure;

use super::Planner;
use crate::{
    azure::{
        intent::{Goal, Ports},
        names,
        plan::{
            Step,
            clashes::{self, PORT_IN_USE},
            security_rules::{ServiceEdit, with_wildcards},
        },
    },
    guard::{BEYOND_SERVICE, Holder},
};

fn port_in_use(port: u16, rule: &str) -> Failure {
    Failure::precondition(PORT_IN_USE, format!("port {port} of this address is taken by rule {rule}"))
        .at("spec.ports")
}

impl Planner<'_> {
    /// Refuses a Service whose rules would open more than is its own. `planned` are its frontends' addresses.
    /// If an additional address has opened a node already, the step that closes that comes first.
    pub(super) fn check_reach(&self, goal: &Goal, planned: &[IpAddr]) -> Result<Option<Step>, Failure> {
        self.check_misread(goal, planned)?;
        self.check_unbalanced_ports(goal, planned)?;
        self.check_ports_of_strayed_rules(planned)?;
        self.check_ports_of_deleted_rules(goal, planned)?;
        let Err(refusal) = self.owned.check_additional(planned) else { return Ok(None) };
        let claims = Vec::from_iter(self.owned.claim_on_misplaced_nodes()?);
        let closing = self.edit(ServiceEdit::closing(&self.input.intent.own.prefix, claims))?;
        closing.map(Some).ok_or(refusal)
    }

    /// A port stays its Service's while its rule has been moved to another frontend by hand.
    fn check_ports_of_strayed_rules(&self, planned: &[IpAddr]) -> Result<(), Failure> {
        let input = self.input;
        let own = &input.intent.own;
        for &address in planned.iter().filter(|address| !own.published.contains(address)) {
            for peer in input.live_peers().map(|peer| &peer.footprint) {
                if !peer.published.contains(&address) || !self.owned.is_pinned_by(peer, address) {
                    continue;
                }
                let here = self.owned.frontends_with(address);
                let rules = self.owned.rules().map(|(_, rule)| rule);
                let strayed = rules.filter(|rule| {
                    peer.prefix.owns(&rule.name) && !here.iter().any(|name| rule.view.uses(name))
                });
                for rule in strayed {
                    let mut both = own.ports.intersection(&peer.ports);
                    if let Some((_, port)) = both
                        .find(|(transport, port)| names::is_rule_for(&rule.name, transport.in_names(), *port))
                    {
                        return Err(port_in_use(*port, &rule.name));
                    }
                }
            }
        }
        Ok(())
    }

    /// It also stays its Service's while its rule has been deleted by hand, which leaves a probe or a security rule.
    fn check_ports_of_deleted_rules(&self, goal: &Goal, planned: &[IpAddr]) -> Result<(), Failure> {
        let input = self.input;
        let own = &input.intent.own;
        let wanted = goal.family_specs.iter().flat_map(|spec| &spec.rules.rules);
        let wanted: Ports = wanted.map(|rule| (rule.transport, rule.port)).collect();
        for &address in planned.iter().filter(|address| !own.published.contains(address)) {
            let mut others = self.owned.others_on(address);
            let frontends = self.owned.frontends_with(address).into_iter();
            others.extend(frontends.filter_map(|frontend| self.owned.other_service(frontend)));
            for other in others.difference(&input.intent.gone) {
                let peer = clashes::peer(input, other).map(|peer| &peer.footprint);
                let mut traces = self.owned.ports_of_unused_probes(other);
                // A security rule may be this Service's own. After a refusal, a controller sends the other along.
                if peer.is_some() || input.intent.peers_are_complete {
                    traces.extend(self.owned.open_ports_at(address));
                }
                let mut ports = &(&wanted & &traces) - &self.owned.frontend_ports_at(address);
                if let Some(peer) = peer {
                    ports.retain(|port| peer.ports.contains(port) && peer.published.contains(&address));
                }
                // Its rule is not deleted if it has moved along with it.
                for rule in self.owned.rules().map(|(_, rule)| &rule.name).filter(|rule| other.owns(rule)) {
                    ports.retain(|(transport, port)| !names::is_rule_for(rule, transport.in_names(), *port));
                }
                if let Some((transport, port)) = ports.first() {
                    return Err(port_in_use(*port, &other.rule(None, transport.in_names(), *port)));
                }
            }
        }
        Ok(())
    }

    /// A port without a load-balancing rule clashes with nothing on the load balancer, but is opened all the same.
    fn check_unbalanced_ports(&self, goal: &Goal, planned: &[IpAddr]) -> Result<(), Failure> {
        let own = &self.input.intent.own;
        let balanced = goal.family_specs.iter().flat_map(|spec| &spec.rules.rules);
        let unbalanced = &own.ports - &balanced.map(|rule| (rule.transport, rule.port)).collect();
        if !own.floating || unbalanced.is_empty() {
            return Ok(());
        }
        let opened = with_wildcards(&unbalanced);
        for &address in planned {
            for (rule, port) in self.owned.ports_served_at(address).filter(|(_, port)| opened.contains(port))
            {
                let Some(other) = self.owned.other_service(rule) else { continue };
                let holder = self.owned.peer_named(&other).unwrap_or(Holder::Foreign(format!("rule {rule}")));
                let message = format!("spec.ports: port {} of {address} is in use by {holder}", port.1);
                return Err(Failure::precondition(BEYOND_SERVICE, message).at("spec.ports"));
            }
        }
        Ok(())
    }
}
