//! The security group that opens a Service's node ports.

use std::collections::BTreeSet;

use cloudgate_proto::common::v1::Action;
use cloudgate_runtime::Failure;
use ipnet::IpNet;
use serde_json::json;

use super::{
    Scene,
    members::server_of,
    step::{Attachment, JUST_MADE, Step, Write},
    world::{Planned, Query, World},
};
use crate::openstack::model::{Group, Kind, Port, Rule, Subnet};

/// A protocol, a port and where it may be reached from.
type Opening = (String, i32, IpNet);

/// What `rule` opens, if it has the form that a provider writes. Any other rule is somebody else's.
fn opening(rule: &Rule) -> Option<Opening> {
    let port = rule.port_range_min.filter(|_| rule.port_range_min == rule.port_range_max)?;
    let opening = (rule.protocol.to_lowercase(), port, rule.remote_ip_prefix.parse().ok()?);
    (rule.direction == "ingress").then_some(opening)
}

/// Neutron gives a new group rules that let everything out, which the nodes' own groups may forbid.
fn is_default(rule: &Rule) -> bool {
    let limits = [&rule.protocol, &rule.remote_ip_prefix, &rule.remote_group_id];
    rule.direction == "egress" && limits.iter().all(|limit| limit.is_empty())
}

fn describe((protocol, port, source): &Opening) -> String {
    format!("{protocol} {port} from {source}")
}

fn attach(group: &str, ports: Vec<String>, is_wanted: bool) -> Option<Step> {
    let (verb, count) = (if is_wanted { "more" } else { "fewer" }, ports.len());
    let write = Write::Attach(Attachment { group: group.into(), ports, is_wanted });
    let step = Step::new(Kind::Group, Action::Update, &format!("{group}/ports"), write);
    (count > 0).then(|| step.with([format!("ports: {count} {verb}")]).cutting(!is_wanted).fresh())
}

pub fn removal(group: &Group, world: &World) -> Planned<Vec<Step>> {
    let ports = world.find::<Port>("security_groups", &group.id)?.into_iter().map(|port| port.id).collect();
    Ok(attach(&group.id, ports, false).into_iter().chain([Step::delete(Kind::Group, &group.id)]).collect())
}

pub fn removals(name: &str, world: &World) -> Planned<Vec<Step>> {
    let each = world.find::<Group>("name", name)?.into_iter().map(|group| removal(&group, world));
    Ok(each.collect::<Planned<Vec<_>>>()?.concat())
}

impl Scene<'_> {
    /// The steps that open ports, which come before the load balancer's, and those that close ports.
    pub(super) fn security_steps(&self) -> Planned<(Vec<Step>, Vec<Step>)> {
        let (names, mut opens, mut closes) = (&self.intent.names, Vec::new(), Vec::new());
        if !self.intent.config.manage_security_groups {
            return Ok((opens, removals(&names.group(), self.world)?));
        }
        let group = self.group()?.unwrap_or_else(|| {
            let body = json!({"name": names.group(), "description": names.group_description()});
            opens.push(Step::create(Kind::Group, &names.group(), body));
            Group { id: JUST_MADE.into(), ..Group::default() }
        });
        // Without a subnet the load balancer has yet to be made, and will then give its own.
        let Some(subnet) = &self.member_subnet else { return Ok((opens, closes)) };
        let (wanted, rules) = (self.openings(subnet)?, &group.security_group_rules);
        for missing in wanted.difference(&rules.iter().filter_map(opening).collect()) {
            let (protocol, port, source) = missing;
            let body = json!({"security_group_id": group.id, "direction": "ingress", "protocol": protocol,
                "ethertype": if source.addr().is_ipv4() { "IPv4" } else { "IPv6" },
                "port_range_min": port, "port_range_max": port, "remote_ip_prefix": source.to_string()});
            opens.push(Step::create(Kind::Rule, &describe(missing), body));
        }
        for rule in rules.iter().filter(|rule| rule.description.is_empty()) {
            let deletion =
                |what: String| Step::delete(Kind::Rule, &rule.id).with([format!("rule: {what} -> (none)")]);
            opens.extend(is_default(rule).then(|| deletion("all egress".into())));
            let stale = opening(rule).filter(|held| !wanted.contains(held));
            closes.extend(stale.map(|stale| deletion(describe(&stale)).cutting(true)));
        }
        opens.extend(self.attachment(&group)?);
        Ok((opens, closes))
    }

    pub(super) fn group(&self) -> Planned<Option<Group>> {
        let groups = self.world.find::<Group>("name", &self.intent.names.group())?;
        Ok(groups.into_iter().min_by(|one, other| one.id.cmp(&other.id)))
    }

    /// With ovn, traffic keeps its client's address.
    fn openings(&self, subnet: &str) -> Planned<BTreeSet<Opening>> {
        let intent = self.intent;
        let range = self.world.get::<Subnet>(subnet)?.and_then(|subnet| subnet.cidr.parse::<IpNet>().ok());
        let missing = || {
            Failure::precondition("SubnetNotFound", format!("the members' subnet {subnet:.80} is missing"))
        };
        let range = range.ok_or_else(missing)?;
        let sources = if intent.features.is_ovn { intent.sources.clone() } else { [range].into() };
        let ports = intent.ports.iter().filter(|port| port.node_port != 0);
        let traffic = ports.flat_map(|port| {
            sources.iter().map(|source| (port.transport.to_lowercase(), port.node_port, *source))
        });
        Ok(traffic.chain(intent.health_port.map(|port| ("tcp".into(), port, range))).collect())
    }

    /// Puts the group on each port that has a member's address.
    pub(super) fn attachment(&self, group: &Group) -> Planned<Option<Step>> {
        let (chosen, mut lacking) = (self.roster.chosen(self.intent), Vec::new());
        self.world.need(chosen.values().map(|node| Query::new(Kind::Port, "device_id", server_of(node))))?;
        for (address, node) in chosen {
            let needs_it = |port: &Port| {
                port.port_security_enabled != Some(false)
                    && !port.security_groups.contains(&group.id)
                    && port.fixed_ips.iter().any(|fixed| fixed.ip_address.parse() == Ok(address))
            };
            let ports = self.world.find::<Port>("device_id", server_of(node))?;
            lacking.extend(ports.into_iter().filter(needs_it).map(|port| port.id));
        }
        Ok(attach(&group.id, lacking, true))
    }
}
