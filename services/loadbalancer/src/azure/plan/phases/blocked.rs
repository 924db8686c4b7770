//! A Service that has all its rules, and gets no traffic because an administrator's security rule comes first.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use super::{Planner, planned::Planned};
use crate::azure::{
    intent::{Goal, Ports, Rule, Transport},
    layout::Kind,
    plan::security_rules::{Clients, Traffic, has_foreign_deny_rule},
};

const BLOCKED: &str = "BlockedBySecurityRule";

/// All the traffic that one port of the Service, or its health probe, lives on.
struct Path {
    clients: Clients,
    sources: Vec<String>,
    destinations: BTreeSet<IpAddr>,
    /// False only for a public address.
    is_to_network: bool,
    port: (Transport, u16),
}

impl Planner<'_> {
    /// Names the first port that none of the Service's sources can reach. To keep some of them out is policy.
    pub(super) fn blocked(
        &self,
        goal: &Goal,
        planned_frontends: &[Planned<'_>],
    ) -> Result<Option<Warning>, Failure> {
        // An owner who writes the rules may have them in another security group.
        if goal.access.has_own_rules || !has_foreign_deny_rule(self.input.world.security()?) {
            return Ok(None);
        }
        let nodes = self.nodes(goal)?.0;
        for path in planned_frontends.iter().flat_map(|planned| self.paths(goal, planned, &nodes)) {
            let Some(rule) = self.rule_that_closes(&path) else { continue };
            let who =
                if path.clients == Clients::Probes { "Azure's health probes" } else { "all its clients" };
            let (transport, number) = path.port;
            let message = format!(
                "no traffic can arrive, since rule {rule} of security group {} keeps {who} from {} port {number}; \
                 allow {:.100} at a lower priority number",
                self.input.layout.settings.security_group.name(),
                transport.in_names(),
                path.sources.join(", "),
            );
            return Ok(Some(Warning::new(BLOCKED, message)));
        }
        Ok(None)
    }

    fn paths(&self, goal: &Goal, planned: &Planned<'_>, nodes: &BTreeSet<IpAddr>) -> Vec<Path> {
        let spec = planned.spec;
        let nodes = spec.family.among(nodes);
        let is_public = self.input.intent.own.kind == Kind::Public;
        let clients = if is_public { Clients::Internet } else { Clients::Network };
        let mut sources = Vec::from_iter(goal.access.sources(spec.family).into_iter().flatten());
        if sources.is_empty() && !is_public {
            sources.push(clients.tag().into());
        }
        let mut paths = Vec::new();
        for rule in &spec.rules.rules {
            let destinations =
                if rule.floats() { planned.address.into_iter().collect() } else { nodes.clone() };
            let is_to_network = !is_public || !rule.floats();
            let path = |port| Path {
                clients,
                sources: sources.clone(),
                destinations: destinations.clone(),
                is_to_network,
                port,
            };
            paths.extend(self.ports_behind(rule).into_iter().map(path));
        }
        let probed = spec.rules.probes.values().filter_map(|probe| u16::try_from(probe.port).ok());
        paths.extend(probed.map(|number| Path {
            clients: Clients::Probes,
            sources: vec![Clients::Probes.tag().into()],
            destinations: nodes.clone(),
            is_to_network: true,
            port: (Transport::Tcp, number),
        }));
        paths
    }

    /// The ports that the security group sees for a load-balancing rule. HA ports arrive as they were sent.
    fn ports_behind(&self, rule: &Rule) -> Ports {
        match rule.properties.backend_port.and_then(|number| u16::try_from(number).ok()) {
            None | Some(0) => self.input.intent.own.ports.clone(),
            Some(number) => [(rule.transport, number)].into(),
        }
    }

    /// One of the rules that together deny every source at every destination, if there are such.
    fn rule_that_closes(&self, path: &Path) -> Option<&str> {
        let group = self.input.world.security().ok()?;
        let &Path { clients, is_to_network, port, .. } = path;
        let mut first = None;
        for &destination in &path.destinations {
            for source in &path.sources {
                let traffic = Traffic { clients, source, destination, is_to_network, port };
                let rule = traffic.denied_by(group)?;
                first.get_or_insert(rule.name.as_str());
            }
        }
        first
    }
}
