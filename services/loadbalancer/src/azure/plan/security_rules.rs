//! Editing the security group. Services with the same protocol, sources and ports share one rule and
//! differ only as its destinations, so ownership is of a destination and never of a rule.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{
    Entry, SecurityGroup, SecurityRule, State,
    models::{
        SecurityRuleAccess, SecurityRuleDirection, SecurityRulePropertiesFormat,
        security_rule_properties_format::Protocol,
    },
};
use cloudgate_runtime::Failure;
use serde_json::json;

use super::{Draft, Write, defect};
use crate::azure::{
    intent::{Ports, Transport},
    layout::Settings,
    names::{self, DENY_RULE, Prefix, SECURITY_RULE_PREFIX},
};

const PRIORITIES: std::ops::Range<i32> = 500..4096;

/// What a rule does, apart from its destinations.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Allow { transport: Transport, sources: BTreeSet<String>, ports: BTreeSet<String> },
    DenyAll,
}

impl Shape {
    pub fn name(&self) -> String {
        match self {
            Self::Allow { transport, sources, ports } => {
                names::allow_rule(transport.in_security_rules(), sources, ports)
            }
            Self::DenyAll => DENY_RULE.into(),
        }
    }
}

/// Addresses that are proven to be a Service's, and what must stay for others who use them too.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub addresses: BTreeSet<IpAddr>,
    pub are_nodes: bool,
    /// Whether only rules with one of `own_ports` are the Service's, as on the nodes' addresses.
    pub own_ports_only: bool,
    pub own_ports: Ports,
    pub others_ports: Ports,
    /// The names of the allow rules that the Service still wants them in.
    pub kept_rules: Vec<String>,
    pub keeps_deny: bool,
}

/// One job for the security group. It can be applied to any later state of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Service {
        prefix: Prefix,
        holds: Vec<Hold>,
        rules: Vec<Shape>,
        destinations: BTreeSet<IpAddr>,
        only_closes: bool,
    },
    /// Every rule loses the `leaving` nodes, and those that open `node_ports` on nodes get the `wanted` ones.
    Nodes { wanted: BTreeSet<IpAddr>, leaving: BTreeSet<IpAddr>, node_ports: Ports },
}

fn is_managed(rule: &Entry<SecurityRule>) -> bool {
    rule.name.starts_with(SECURITY_RULE_PREFIX)
        && (PRIORITIES.start..=PRIORITIES.end).contains(&rule.view.priority)
}

fn is_among(destination: &str, addresses: &BTreeSet<IpAddr>) -> bool {
    destination.parse().is_ok_and(|address| addresses.contains(&address))
}

/// The rules of ours that have one of `addresses` as a destination.
pub fn naming<'a>(
    group: &'a SecurityGroup,
    addresses: &'a BTreeSet<IpAddr>,
) -> impl Iterator<Item = &'a Entry<SecurityRule>> {
    group.rules.iter().filter(|rule| {
        is_managed(rule) && rule.view.destinations().any(|destination| is_among(destination, addresses))
    })
}

/// `None` for a deny rule, and for ranges of ports, which were put there by hand.
pub fn allowed_ports(rule: &SecurityRule) -> Option<Ports> {
    let transport = Transport::parse(&rule.protocol).filter(|_| rule.access.eq_ignore_ascii_case("Allow"))?;
    rule.ports().map(|port| Some((transport, port.parse().ok()?))).collect()
}

/// Removes and adds destinations. A rule that is left with none goes.
fn redirect(
    group: &mut SecurityGroup,
    name: &str,
    removed: &BTreeSet<IpAddr>,
    added: &BTreeSet<IpAddr>,
) -> Result<(), Failure> {
    let Some(rule) = group.rules.named(name) else { return Ok(()) };
    let mut missing = added.clone();
    let mut changed = false;
    for address in rule.view.destinations().filter_map(|destination| destination.parse().ok()) {
        missing.remove(&address);
        changed |= removed.contains(&address);
    }
    if !changed && missing.is_empty() {
        return Ok(());
    }
    let kept =
        rule.view.destinations().filter(|destination| !is_among(destination, removed)).map(String::from);
    let destinations: Vec<String> =
        kept.chain(missing.iter().map(ToString::to_string)).collect::<BTreeSet<_>>().into_iter().collect();
    let mut json = rule.to_value().map_err(defect)?;
    if let Some(properties) = json["properties"].as_object_mut() {
        properties.retain(|key, _| !key.starts_with("destinationAddressPrefix"));
    }
    match destinations.as_slice() {
        [] => {
            group.rules.remove_if(|rule| rule.is_named(name));
            return Ok(());
        }
        [only] => json["properties"]["destinationAddressPrefix"] = json!(only),
        several => json["properties"]["destinationAddressPrefixes"] = json!(several),
    }
    group.rules.put(&json).map_err(defect)
}

fn open(group: &mut SecurityGroup, shape: &Shape, destinations: &BTreeSet<IpAddr>) -> Result<(), Failure> {
    if destinations.is_empty() {
        return Ok(());
    }
    let name = shape.name();
    let (protocol, access, sources, ports) = match shape {
        Shape::Allow { transport, sources, ports } => {
            (*transport, SecurityRuleAccess::Allow, sources.clone(), ports.clone())
        }
        Shape::DenyAll => {
            (Transport::Sctp, SecurityRuleAccess::Deny, ["*".into()].into(), ["*".into()].into())
        }
    };
    let present = group.rules.named(&name);
    let is_as_named = |rule: &SecurityRule| {
        let lower = |items: &mut dyn Iterator<Item = &str>| {
            items.map(str::to_ascii_lowercase).collect::<BTreeSet<_>>()
        };
        rule.protocol.eq_ignore_ascii_case(protocol.in_security_rules())
            && rule.direction.eq_ignore_ascii_case("Inbound")
            && rule.access.eq_ignore_ascii_case("Deny") == (*shape == Shape::DenyAll)
            && lower(&mut rule.sources()) == lower(&mut sources.iter().map(String::as_str))
            && lower(&mut rule.ports()) == ports
    };
    if !present.is_some_and(|rule| is_as_named(&rule.view)) {
        let priority = present.map_or_else(|| free_priority(group, shape), |rule| Ok(rule.view.priority))?;
        let protocol = match protocol {
            Transport::Tcp => Protocol::Tcp,
            Transport::Udp => Protocol::Udp,
            Transport::Sctp => Protocol::U2a,
        };
        let mut properties =
            SecurityRulePropertiesFormat::new(protocol, access, priority, SecurityRuleDirection::Inbound);
        properties.source_port_range = Some("*".into());
        match sources.len() {
            1 => properties.source_address_prefix = sources.into_iter().next(),
            _ => properties.source_address_prefixes = sources.into_iter().collect(),
        }
        match shape {
            Shape::DenyAll => properties.destination_port_range = ports.into_iter().next(),
            Shape::Allow { .. } => properties.destination_port_ranges = ports.into_iter().collect(),
        }
        let mut json = present
            .map_or_else(|| Ok(json!({"name": name, "properties": {}})), Entry::to_value)
            .map_err(defect)?;
        let properties = serde_json::to_value(properties).map_err(defect)?;
        if let (Some(fields), Some(properties)) = (json["properties"].as_object_mut(), properties.as_object())
        {
            fields.retain(|key, _| {
                !["sourceAddressPrefix", "sourcePortRange", "destinationPortRange"]
                    .iter()
                    .any(|set| key.starts_with(set))
            });
            fields.extend(properties.clone());
        }
        group.rules.put(&json).map_err(defect)?;
    }
    redirect(group, &name, &BTreeSet::new(), destinations)
}

/// Allow rules fill up from the front and the deny rule from the back. Nothing is ever renumbered.
fn free_priority(group: &SecurityGroup, shape: &Shape) -> Result<i32, Failure> {
    let taken: BTreeSet<i32> = group.rules.iter().map(|rule| rule.view.priority).collect();
    let mut free = PRIORITIES.filter(|priority| !taken.contains(priority));
    let priority = if *shape == Shape::DenyAll { free.next_back() } else { free.next() };
    priority.ok_or_else(|| {
        Failure::precondition(
            "QuotaExceeded",
            format!("security group {} has no free priority", group.shell.id.name()),
        )
    })
}

impl Hold {
    /// Takes the addresses out of every rule that nobody wants them in.
    fn close(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        let (before, nothing) = (group.clone(), BTreeSet::new());
        for rule in naming(&before, &self.addresses)
            .filter(|rule| !self.kept_rules.iter().any(|name| rule.is_named(name)))
        {
            if rule.view.access.eq_ignore_ascii_case("Deny") {
                if !self.keeps_deny {
                    redirect(group, &rule.name, &self.addresses, &nothing)?;
                }
                continue;
            }
            let Some(ports) = allowed_ports(&rule.view) else { continue };
            let is_own =
                |port: &(Transport, u16)| self.own_ports.contains(port) && !self.others_ports.contains(port);
            let is_shared = !ports.is_disjoint(&self.others_ports);
            if (is_shared || self.own_ports_only) && !ports.iter().any(is_own) {
                continue;
            }
            redirect(group, &rule.name, &self.addresses, &nothing)?;
            if let Some((transport, _)) = ports.first().filter(|_| is_shared) {
                let shape = Shape::Allow {
                    transport: *transport,
                    sources: rule.view.sources().map(Into::into).collect(),
                    ports: ports
                        .iter()
                        .filter(|port| !is_own(port))
                        .map(|(_, port)| port.to_string())
                        .collect(),
                };
                let moved = rule.view.destinations().filter_map(|destination| destination.parse().ok());
                open(group, &shape, &moved.filter(|address| self.addresses.contains(address)).collect())?;
            }
        }
        Ok(())
    }
}

impl Edit {
    pub fn key(&self) -> &str {
        match self {
            Self::Service { prefix, .. } => prefix.as_str(),
            // Sorts after every prefix, so that it also covers the rules that its batch adds.
            Self::Nodes { .. } => "nodes",
        }
    }

    fn close(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        match self {
            Self::Service { holds, .. } => holds.iter().try_for_each(|hold| hold.close(group)),
            Self::Nodes { .. } => Ok(()),
        }
    }

    fn open(&self, settings: &Settings, group: &mut SecurityGroup) -> Result<(), Failure> {
        match self {
            Self::Service { rules, destinations, only_closes, .. } => {
                if !only_closes {
                    group.shell.tags.include(&settings.network.tags);
                }
                rules.iter().try_for_each(|shape| open(group, shape, destinations))
            }
            Self::Nodes { wanted, leaving, node_ports } => {
                let (before, nodes, nothing) = (group.clone(), wanted | leaving, BTreeSet::new());
                let opens_nodes = |rule: &&Entry<SecurityRule>| {
                    allowed_ports(&rule.view).is_some_and(|ports| !ports.is_disjoint(node_ports))
                };
                // One stray address must not spread a deny rule, which would cut every node off.
                let guards_nodes = |deny: &Entry<SecurityRule>| {
                    let denied: BTreeSet<&str> = deny.view.destinations().collect();
                    let is_covered = |allow: &Entry<SecurityRule>| {
                        allow.view.destinations().all(|to| !is_among(to, &nodes) || denied.contains(to))
                    };
                    deny.is_named(DENY_RULE) && naming(&before, &nodes).filter(opens_nodes).any(is_covered)
                };
                let mut rules = naming(&before, &nodes);
                rules.try_for_each(|rule| {
                    redirect(
                        group,
                        &rule.name,
                        leaving,
                        if opens_nodes(&rule) || guards_nodes(rule) { wanted } else { &nothing },
                    )
                })
            }
        }
    }

    pub fn applied(&self, settings: &Settings, before: &SecurityGroup) -> Result<SecurityGroup, Failure> {
        let mut group = before.clone();
        self.close(&mut group)?;
        self.open(settings, &mut group)?;
        Ok(group)
    }
}

/// The one write that makes all the edits that can be made. Their order does not matter.
pub fn draft(
    settings: &Settings,
    before: &SecurityGroup,
    edits: &[&Edit],
) -> Result<Draft<SecurityGroup>, Failure> {
    let mut ordered: Vec<_> = edits.iter().enumerate().collect();
    ordered.sort_by_key(|(_, edit)| edit.key());
    let mut refused = Vec::new();
    let group = loop {
        // All closing comes first, so that one Service cannot close what another has just opened.
        let mut group = before.clone();
        let blame = |position| move |failure| (position, failure);
        let mut jobs = ordered.iter().enumerate();
        let closed = jobs
            .clone()
            .try_for_each(|(position, (_, edit))| edit.close(&mut group).map_err(blame(position)));
        match closed.and_then(|()| {
            jobs.try_for_each(|(position, (_, edit))| {
                edit.open(settings, &mut group).map_err(blame(position))
            })
        }) {
            Ok(()) => break group,
            Err((position, failure)) => refused.push((ordered.remove(position).0, failure)),
        }
    };
    let rewrite = before.shell.state == State::Failed;
    let json = (rewrite || !group.is_same(before)).then(|| group.to_json()).transpose().map_err(defect)?;
    let write = json.map(|json| Write::Put {
        id: settings.security_group.clone(),
        etag: before.shell.etag.clone(),
        json,
    });
    Ok(Draft { write, refused, after: group })
}
