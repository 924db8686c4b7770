//! Which nodes are in a pool.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_proto::{common::v1::Action, loadbalancer::v1::Node};
use serde_json::{Value, json};

use super::step::{Edit, Step, Write, compact};
use crate::{
    Nodes,
    openstack::{
        intent::{Intent, Port},
        model::{Kind, Member, Status},
        names::cut,
    },
};

const MAX_DETAILS: usize = 10;

/// The nodes that a request brings.
#[derive(Clone, Copy, Default)]
pub struct RequestNodes<'a> {
    pub nodes: Option<&'a Nodes>,
    /// Whether `SyncNodes` sent them. Only then does a member go for being absent.
    pub is_whole: bool,
}

pub fn has_address(node: &Node, address: IpAddr) -> bool {
    node.internal_ips.iter().chain(&node.external_ips).any(|own| own.parse() == Ok(address))
}

impl<'a> RequestNodes<'a> {
    /// Whether or not they get traffic.
    pub fn all(self) -> impl Iterator<Item = &'a Node> {
        self.nodes.into_iter().flat_map(|nodes| [&nodes.items, &nodes.excluded, &nodes.draining]).flatten()
    }

    /// With those that were deleted lately, whose machines may still run.
    pub fn known(self) -> impl Iterator<Item = &'a Node> {
        self.all().chain(self.nodes.into_iter().flat_map(|nodes| &nodes.departed))
    }

    /// An address alone says little, since two networks can have one range.
    pub fn node_of(self, member: &Member) -> Option<&'a Node> {
        let address = member.address.parse::<IpAddr>().ok()?;
        self.known().find(|node| member.name.contains(&node.name) && has_address(node, address))
    }

    /// Whether there are nodes, and the Service can use none of them.
    pub fn selects_none(self, intent: &Intent) -> bool {
        let is_usable = |node: &Node| intent.selects(node) && intent.address_of(node).is_some();
        self.nodes.is_some_and(|nodes| !nodes.items.is_empty() && !nodes.items.iter().any(is_usable))
    }

    /// The nodes that should get the Service's traffic, by their address.
    pub fn chosen(self, intent: &Intent) -> BTreeMap<IpAddr, &'a Node> {
        let selected =
            self.nodes.into_iter().flat_map(|nodes| &nodes.items).filter(|node| intent.selects(node));
        let mut sorted = Vec::from_iter(selected);
        // Of two nodes with one address the same one must win each time.
        sorted.sort_by_key(|node| &node.name);
        sorted.into_iter().filter_map(|node| Some((intent.address_of(node)?, node))).collect()
    }

    /// The members that a pool with `held` should have. What somebody has set on one is kept.
    pub fn wanted(self, intent: &Intent, port: &Port, subnet: Option<&str>, held: &[Member]) -> Vec<Member> {
        if port.node_port == 0 {
            return Vec::new();
        }
        let is_serial = intent.config.serial_api_calls;
        let listed = Vec::from_iter(self.all());
        let names = BTreeSet::from_iter(listed.iter().map(|node| &node.name));
        let addresses = BTreeSet::from_iter(listed.iter().filter_map(|node| intent.address_of(node)));
        let mut old = BTreeMap::<IpAddr, &Member>::new();
        for (address, member) in held.iter().filter_map(|member| Some((member.address.parse().ok()?, member)))
        {
            if member.protocol_port == port.node_port || !old.contains_key(&address) {
                old.insert(address, member);
            }
        }
        // A selector that matches no node is taken for a typing error, and empties no pool.
        let mut spared = BTreeSet::new();
        if let Some(nodes) = self.nodes.filter(|_| self.selects_none(intent)) {
            spared.extend(nodes.items.iter().filter_map(|node| intent.address_of(node)));
        }
        let staying = old.iter().filter(|(address, member)| {
            let is_unlisted = !addresses.contains(address) && !names.contains(&member.name);
            is_unlisted && !self.is_whole || spared.contains(address)
        });
        let mut members = Vec::from_iter(staying.map(|(_, member)| Member::clone(member)));
        members.extend(self.chosen(intent).into_iter().map(|(address, node)| {
            let subnet_id = subnet.filter(|_| !is_serial).map(Into::into);
            let new = || Member { address: address.to_string(), subnet_id, ..Member::default() };
            let member = old.get(&address).map_or_else(new, |member| Member::clone(member));
            let name = match is_serial {
                true if member.protocol_port == port.node_port => member.name.clone(),
                true => format!("member_{}_{address}_{}", node.name, port.node_port),
                false => node.name.clone(),
            };
            Member { name: cut(name), ..member }
        }));
        for member in &mut members {
            (member.protocol_port, member.monitor_port) = (port.node_port, port.monitor_port);
        }
        members
    }
}

pub fn body(member: &Member) -> Value {
    compact(json!({"name": member.name, "address": member.address, "protocol_port": member.protocol_port,
        "subnet_id": member.subnet_id, "monitor_port": member.monitor_port, "weight": member.weight,
        "backup": member.backup.then_some(true), "admin_state_up": member.admin_state_up,
        "monitor_address": member.monitor_address}))
}

fn by_endpoint(members: &[Member]) -> BTreeMap<String, &Member> {
    members.iter().map(|member| (format!("{}:{}", member.address, member.protocol_port), member)).collect()
}

/// One write for the whole pool, or in serial mode one for each member.
pub fn steps(intent: &Intent, pool: &str, held: &[Member], wanted: &[Member]) -> Vec<Step> {
    let old = by_endpoint(held);
    let new = by_endpoint(wanted);
    let mut steps = Vec::new();
    for (endpoint, member) in &new {
        let Some(held) = old.get(endpoint) else {
            let detail = format!("member: (none) -> {} {endpoint}", member.name);
            steps.push(Step::create(Kind::Member, endpoint, body(member)).with([detail]));
            continue;
        };
        let mut edit = Edit::default();
        edit.set("name", held.name.as_str(), member.name.as_str());
        edit.set("monitor_port", held.monitor_port, member.monitor_port);
        if held.provisioning_status == Status::Error {
            edit.retry(&member.name);
        }
        steps.extend(edit.step(Kind::Member, &held.id));
    }
    for (endpoint, member) in old.iter().filter(|(endpoint, _)| !new.contains_key(*endpoint)) {
        let detail = format!("member: {} {endpoint} -> (none)", member.name);
        steps.push(Step::delete(Kind::Member, &member.id).with([detail]).cutting(true));
    }
    if !intent.config.serial_api_calls && !steps.is_empty() {
        let mut details = Vec::from_iter(steps.iter().flat_map(|step| step.change.details.clone()));
        if details.len() > MAX_DETAILS {
            let more = details.drain(MAX_DETAILS..).count();
            details.push(format!("and {more} more"));
        }
        let all =
            Step::new(Kind::Member, Action::Update, "", Write::Replace(wanted.iter().map(body).collect()));
        steps = vec![all.with(details).cutting(steps.iter().any(|step| step.change.can_cut_traffic))];
    }
    steps.into_iter().map(|step| step.in_pool(pool)).collect()
}
