//! The security group that opens a Service's node ports.

use std::collections::BTreeSet;

use cloudgate_proto::common::v1::Action;
use cloudgate_runtime::Failure;
use ipnet::IpNet;
use serde_json::json;

use super::{
    PlanInput, RequestNodes, machines,
    stages::Stages,
    step::{Attachment, Edit, JUST_MADE, Step, Write},
    world::{Planned, Query, World},
};
use crate::openstack::{
    intent::Intent,
    model::{Group, Kind, Port, Rule, Subnet},
};

/// A protocol, a port and where it may be reached from.
type Opening = (String, i32, IpNet);

/// Neutron takes a protocol by name or by number. Empty for any.
fn protocol_of(rule: &Rule) -> String {
    match rule.protocol.as_str() {
        "6" => "tcp".into(),
        "17" => "udp".into(),
        "132" => "sctp".into(),
        "0" => String::new(),
        name => name.to_lowercase(),
    }
}

/// `None` if the rule lets in the members of a group.
fn source_of(rule: &Rule) -> Option<IpNet> {
    let anywhere = if rule.ethertype == "IPv6" { "::/0" } else { "0.0.0.0/0" };
    let is_unlimited = rule.remote_ip_prefix.is_empty() && rule.remote_group_id.is_empty();
    if is_unlimited { anywhere } else { &rule.remote_ip_prefix }.parse().ok()
}

/// What `rule` opens, if that is one port to one range, as in the rules that a provider writes.
fn opening(rule: &Rule) -> Option<Opening> {
    let port = rule.port_range_min.filter(|_| rule.port_range_min == rule.port_range_max)?;
    (rule.direction == "ingress").then_some((protocol_of(rule), port, source_of(rule)?))
}

fn opens(rule: &Rule, transport: &str, port: i32) -> bool {
    let protocol = protocol_of(rule);
    let numbers = rule.port_range_min.unwrap_or(0)..=rule.port_range_max.unwrap_or(65535);
    (protocol.is_empty() || protocol.eq_ignore_ascii_case(transport)) && numbers.contains(&port)
}

/// Neutron gives a new group rules that let everything out, which the nodes' own groups may forbid.
fn is_default(rule: &Rule) -> bool {
    let limits = [&rule.protocol, &rule.remote_ip_prefix, &rule.remote_group_id, &rule.description];
    rule.direction == "egress" && limits.iter().all(|limit| limit.is_empty())
}

fn describe((protocol, port, source): &Opening) -> String {
    format!("{protocol} {port} from {source}")
}

fn rule_creation(group: &Group, opening @ (protocol, port, source): &Opening) -> Step {
    let body = json!({"security_group_id": group.id, "direction": "ingress", "protocol": protocol,
        "ethertype": if source.addr().is_ipv4() { "IPv4" } else { "IPv6" },
        "port_range_min": port, "port_range_max": port, "remote_ip_prefix": source.to_string()});
    Step::create(Kind::Rule, &describe(opening), body)
}

fn rule_deletion(rule: &Rule, what: &str) -> Step {
    Step::delete(Kind::Rule, &rule.id).with([format!("rule: {what} -> (none)")])
}

fn attach(group: &str, ports: Vec<String>, is_wanted: bool) -> Option<Step> {
    let verb = if is_wanted { "more" } else { "fewer" };
    let count = ports.len();
    let write = Write::Attach(Attachment { group: group.into(), ports, is_wanted });
    let step = Step::new(Kind::Group, Action::Update, &format!("{group}/ports"), write);
    (count > 0).then(|| step.with([format!("ports: {count} {verb}")]).cutting(!is_wanted).fresh())
}

pub fn missing_subnet(subnet: &str) -> Failure {
    Failure::precondition("SubnetNotFound", format!("the members' subnet {subnet:.80} does not exist"))
}

/// The description has no UID, so one read finds both the Service's group and that of its predecessor.
pub fn group_query(intent: &Intent) -> Query {
    if intent.config.manage_security_groups {
        Query::new(Kind::Group, "description", &intent.names.group_description())
    } else {
        Query::new(Kind::Group, "name", &intent.names.group())
    }
}

pub fn is_on_nodes(group: &Group, request_nodes: RequestNodes<'_>, world: &World) -> Planned<bool> {
    for port in world.find::<Port>("security_groups", &group.id)? {
        if request_nodes.owner_of(&port, world)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The Service's groups under another name: made for it before a restore gave it a new UID, or renamed by hand.
/// A namesake in another cluster has the same description, but other machines.
fn inherited(intent: &Intent, request_nodes: RequestNodes<'_>, world: &World) -> Planned<Vec<Group>> {
    let mut groups = Vec::new();
    for group in world.find::<Group>("description", &intent.names.group_description())? {
        if group.name != intent.names.group() && is_on_nodes(&group, request_nodes, world)? {
            groups.push(group);
        }
    }
    Ok(groups)
}

pub fn removal(group: &Group, world: &World) -> Planned<Vec<Step>> {
    let ports = world.find::<Port>("security_groups", &group.id)?.into_iter().map(|port| port.id).collect();
    Ok(attach(&group.id, ports, false).into_iter().chain([Step::delete(Kind::Group, &group.id)]).collect())
}

pub fn removals(intent: &Intent, request_nodes: RequestNodes<'_>, world: &World) -> Planned<Vec<Step>> {
    let mut groups = world.find::<Group>("name", &intent.names.group())?;
    if intent.config.manage_security_groups {
        groups.extend(inherited(intent, request_nodes, world)?);
    }
    let each = groups.iter().map(|group| removal(group, world));
    Ok(each.collect::<Planned<Vec<_>>>()?.concat())
}

impl PlanInput<'_> {
    /// Adds the steps that open ports, and returns those that close ports.
    pub(super) fn security_steps(&self, stages: &mut Stages) -> Planned<Vec<Step>> {
        let intent = self.intent;
        let names = &intent.names;
        if !intent.config.manage_security_groups {
            stages.cleanup.extend(removals(intent, self.request_nodes, self.world)?);
            return Ok(Vec::new());
        }
        let group = self.group()?.unwrap_or_else(|| {
            let body = json!({"name": names.group(), "description": names.group_description()});
            stages.prepare.push(Step::create(Kind::Group, &names.group(), body));
            Group { id: JUST_MADE.into(), name: names.group(), ..Group::default() }
        });
        let mut edit = Edit::default();
        edit.set("name", group.name.as_str(), names.group());
        stages.prepare.extend(edit.step(Kind::Group, &group.id));
        // Without a subnet the load balancer has yet to be made, and will then give its own.
        let Some(subnet) = &self.member_subnet else { return Ok(Vec::new()) };
        let wanted = self.openings(subnet)?;
        let rules = &group.security_group_rules;
        let held = BTreeSet::from_iter(rules.iter().filter_map(opening));
        for missing @ (protocol, port, _) in wanted.difference(&held) {
            let step = rule_creation(&group, missing);
            // With ovn the rules are the source ranges. Kubernetes has moved a new node port whatever we do.
            let widens =
                intent.features.is_ovn && held.iter().any(|old| (&old.0, &old.1) == (protocol, port));
            match (widens, stages.is_withdrawing) {
                (true, true) => stages.switch.push(step.tentative()),
                (true, false) => stages.prepare.push(step.tentative()),
                (false, _) => stages.prepare.push(step),
            }
        }
        stages.prepare.extend(
            rules.iter().filter(|rule| is_default(rule)).map(|rule| rule_deletion(rule, "all egress")),
        );
        stages.prepare.extend(self.attachment(&group)?);
        // `SyncNodes` leaves a Service to the request that is under way for it.
        if !intent.published.is_empty() && group.id != JUST_MADE {
            stages.cleanup.extend(self.detachment(&group)?);
        }
        Ok(rules.iter().filter_map(|rule| self.closing(&group, rule, &wanted)).collect())
    }

    /// Neutron's rules cannot be edited, so one that somebody has changed is a new rule of any form.
    /// Other people's rules stay, unless they would let a client past the Service's source ranges.
    fn closing(&self, group: &Group, rule: &Rule, wanted: &BTreeSet<Opening>) -> Option<Step> {
        match opening(rule) {
            Some(held) if wanted.contains(&held) => None,
            Some(held) if rule.description.is_empty() => Some(
                rule_deletion(rule, &describe(&held))
                    .cutting(true)
                    .undone_by(Some(rule_creation(group, &held))),
            ),
            _ => self
                .bypasses_sources(rule, wanted)
                .then(|| rule_deletion(rule, "wider than the source ranges").cutting(true)),
        }
    }

    fn bypasses_sources(&self, rule: &Rule, wanted: &BTreeSet<Opening>) -> bool {
        let intent = self.intent;
        let opens_node_port = intent.ports.iter().any(|port| opens(rule, port.transport, port.node_port));
        let mut allowed = intent.sources.iter().chain(wanted.iter().map(|(_, _, source)| source));
        let is_allowed = source_of(rule).is_some_and(|source| allowed.any(|range| range.contains(&source)));
        rule.direction == "ingress" && opens_node_port && !intent.is_open_to_all() && !is_allowed
    }

    /// Deletes the rules that let a client past both the Service's source ranges and `also_allowed`.
    /// Such a rule may have replaced one of ours, which comes back first.
    pub(super) fn close_bypasses(&self, also_allowed: &BTreeSet<IpNet>) -> Planned<Vec<Step>> {
        let Some(subnet) = self.member_subnet.as_ref().filter(|_| self.intent.config.manage_security_groups)
        else {
            return Ok(Vec::new());
        };
        let Some(group) = self.group()? else { return Ok(Vec::new()) };
        let wanted = self.openings(subnet)?;
        let is_asked = |source: IpNet| also_allowed.iter().any(|range| range.contains(&source));
        let rules = &group.security_group_rules;
        let bypasses = rules.iter().filter(|rule| self.bypasses_sources(rule, &wanted));
        let bypasses = Vec::from_iter(bypasses.filter(|rule| !source_of(rule).is_some_and(is_asked)));
        let held = BTreeSet::from_iter(rules.iter().filter_map(opening));
        // A port that the refused edit adds has no listener, and stays closed.
        let served = self.intent.ports.iter().filter(|port| self.owned.listener_on(port).is_some());
        let served = BTreeSet::from_iter(served.map(|port| port.node_port));
        let replaced = wanted.difference(&held).filter(|(protocol, port, _)| {
            served.contains(port) && bypasses.iter().any(|rule| opens(rule, protocol, *port))
        });
        let deletions = bypasses.iter().map(|rule| rule_deletion(rule, "wider than the source ranges"));
        Ok(replaced.map(|missing| rule_creation(&group, missing)).chain(deletions).collect())
    }

    /// Whether the group holds source ranges, as it does with ovn.
    pub(super) fn restricts_nodes(&self) -> Planned<bool> {
        if !self.intent.features.is_ovn || !self.intent.config.manage_security_groups {
            return Ok(false);
        }
        let rules = self.group()?.map(|group| group.security_group_rules).unwrap_or_default();
        let sources = Vec::from_iter(rules.iter().filter_map(opening).map(|(_, _, source)| source));
        Ok(!sources.is_empty() && sources.iter().all(|source| source.prefix_len() > 0))
    }

    /// The rules that hold the source ranges with ovn, each as its protocol, node port and range.
    pub(super) fn source_rules(&self) -> Planned<Vec<(String, i32, String)>> {
        if !self.intent.features.is_ovn || !self.intent.config.manage_security_groups {
            return Ok(Vec::new());
        }
        let rules = self.group()?.map(|group| group.security_group_rules).unwrap_or_default();
        let openings = rules.iter().filter(|rule| rule.description.is_empty()).filter_map(opening);
        Ok(openings.map(|(protocol, port, source)| (protocol, port, source.to_string())).collect())
    }

    /// Brings back the `recorded` [`Self::source_rules`]. A node port that the Service has given up may be
    /// another's by now, and is left alone.
    pub(super) fn source_rule_steps(&self, recorded: &[(String, i32, String)]) -> Planned<Vec<Step>> {
        let is_own = |number: &i32| self.intent.ports.iter().any(|port| port.node_port == *number);
        let own = recorded.iter().filter(|(_, port, _)| is_own(port));
        let wanted: BTreeSet<Opening> = own
            .filter_map(|(protocol, port, source)| Some((protocol.clone(), *port, source.parse().ok()?)))
            .collect();
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let Some(group) = self.group()? else { return Ok(Vec::new()) };
        let rules = &group.security_group_rules;
        let held = BTreeSet::from_iter(rules.iter().filter_map(opening));
        let mut steps =
            Vec::from_iter(wanted.difference(&held).map(|missing| rule_creation(&group, missing)));
        for rule in rules.iter().filter(|rule| rule.description.is_empty()) {
            let is_new = |held: &Opening| !wanted.contains(held) && wanted.iter().any(|old| old.1 == held.1);
            steps.extend(opening(rule).filter(is_new).map(|held| rule_deletion(rule, &describe(&held))));
        }
        Ok(steps)
    }

    pub(super) fn group(&self) -> Planned<Option<Group>> {
        let intent = self.intent;
        let name = intent.names.group();
        let mut groups = self.world.find::<Group>("description", &intent.names.group_description())?;
        groups.retain(|group| group.name == name);
        // The description changes with the cluster's name, or by hand.
        if groups.is_empty() && (intent.id.is_some() || !intent.published.is_empty()) {
            groups = self.world.find("name", &name)?;
        }
        if groups.is_empty() {
            groups = inherited(intent, self.request_nodes, self.world)?;
        }
        Ok(groups.into_iter().min_by(|one, other| one.id.cmp(&other.id)))
    }

    /// Traffic comes from the subnet of each member. With ovn, it keeps its client's address.
    fn openings(&self, subnet_of_new: &str) -> Planned<BTreeSet<Opening>> {
        let intent = self.intent;
        let in_use = self.owned.members(self.world)?.into_iter().filter_map(|member| member.subnet_id);
        let mut ranges = BTreeSet::new();
        for id in BTreeSet::from_iter(in_use.chain([subnet_of_new.to_owned()])) {
            match self.world.get::<Subnet>(&id)?.and_then(|subnet| subnet.cidr.parse::<IpNet>().ok()) {
                None if id == subnet_of_new => return Err(missing_subnet(&id).into()),
                range => ranges.extend(range),
            }
        }
        let sources = if intent.features.is_ovn { &intent.sources } else { &ranges };
        let mut openings = BTreeSet::new();
        for port in intent.ports.iter().filter(|port| port.node_port != 0) {
            openings.extend(
                sources.iter().map(|source| (port.transport.to_lowercase(), port.node_port, *source)),
            );
        }
        if let Some(port) = intent.health_port {
            openings.extend(ranges.iter().map(|range| ("tcp".into(), port, *range)));
        }
        Ok(openings)
    }

    /// Puts the group on each port that has a member's address.
    pub(super) fn attachment(&self, group: &Group) -> Planned<Option<Step>> {
        let ports = machines::ports_of(
            &self.request_nodes.chosen(self.intent),
            self.member_subnet.as_deref(),
            self.world,
        )?;
        let lacking = ports.into_values().filter(|port| {
            port.port_security_enabled != Some(false) && !port.security_groups.contains(&group.id)
        });
        Ok(attach(&group.id, lacking.map(|port| port.id).collect(), true))
    }

    /// Takes the group off machines that have left the cluster, also while no controller was watching.
    pub(super) fn detachment(&self, group: &Group) -> Planned<Option<Step>> {
        if !self.request_nodes.is_whole || self.request_nodes.nodes.is_none_or(|nodes| nodes.keeps_leftovers)
        {
            return Ok(None);
        }
        let ports = self.world.find::<Port>("security_groups", &group.id)?;
        let left = ports.into_iter().filter(|port| !self.request_nodes.may_use(port));
        Ok(attach(&group.id, left.map(|port| port.id).collect(), false))
    }

    /// The names of the nodes that need the group and cannot be given it.
    pub(super) fn nodes_without_port(&self) -> Planned<Vec<&str>> {
        if !self.intent.config.manage_security_groups {
            return Ok(Vec::new());
        }
        let chosen = self.request_nodes.chosen(self.intent);
        let ports = machines::ports_of(&chosen, self.member_subnet.as_deref(), self.world)?;
        let missing = chosen.into_iter().filter(|(address, _)| !ports.contains_key(address));
        Ok(missing.map(|(_, node)| node.name.as_str()).collect())
    }
}
