//! OpenStack's adapter to the guard.
//!
//! It says what a plan's writes would do, going by the writes and by what was read. It does not use the
//! planner's own division of a load balancer into ours and theirs.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, net::IpAddr};

use serde_json::Value;

use super::{
    Plan, RequestNodes,
    owned::{is_described_as_ours, tag_of},
    step::{Step, Write},
    world::{Planned, Query, World, parse},
};
use crate::{
    guard::{self, Action, Effect, Holder, Ports, Protocol, Subject, Successor, Traits, Use},
    openstack::{
        intent::Intent,
        model::{Balancer, FloatingIp, Kind, Listener, Pool, Resource, Status},
        names::{is_made_by_provider, service_of},
    },
};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Serve,
    Delete,
}

pub fn check(
    intent: &Intent,
    purpose: Purpose,
    plan: &Plan,
    request_nodes: RequestNodes<'_>,
    world: &World,
) -> Planned {
    if plan.steps.is_empty() {
        return Ok(());
    }
    let id = plan.balancer.as_deref().unwrap_or_default();
    let mut reading = Reading {
        intent,
        plan,
        request_nodes,
        world,
        balancer: seen(id, world).unwrap_or_default(),
        listeners: world.find("loadbalancer_id", id)?,
        pools: world.find("loadbalancer_id", id)?,
        is_next: true,
        effects: Vec::new(),
        uses: Vec::new(),
    };
    reading.note_users_of_vip();
    for (index, step) in plan.steps.iter().enumerate() {
        reading.is_next &= index == 0 || !step.needs_fresh_plan;
        reading.describe(step)?;
    }
    Ok(guard::check(&subject(intent, purpose), &reading.effects, &reading.uses)?)
}

fn subject(intent: &Intent, purpose: Purpose) -> Subject {
    let mut ask = Traits::new();
    match &intent.id {
        Some(id) => ask.insert("load balancer", id.clone()),
        None => ask.insert("load balancer's name", intent.names.balancer.clone()),
    };
    ask.extend(intent.asks_internal.map(|is_internal| ("internal", is_internal.to_string())));
    let traffic = intent.ports.iter().map(|port| (port.transport, port.node_port));
    Subject {
        name: intent.names.service(),
        asks: Vec::from_iter((purpose == Purpose::Serve).then_some(ask)),
        node_ports: traffic.chain(intent.health_port.map(|port| ("TCP", port))).filter_map(port).collect(),
    }
}

fn port((transport, number): (&str, i32)) -> Option<guard::Port> {
    let protocol = match transport.to_ascii_uppercase().as_str() {
        "TCP" => Protocol::Tcp,
        "UDP" => Protocol::Udp,
        "SCTP" => Protocol::Sctp,
        _ => return None,
    };
    Some((protocol, number.try_into().ok()?))
}

fn only(socket: (&str, i32)) -> Ports {
    Ports::Only(port(socket).into_iter().collect())
}

/// A resource that the planner has read, by whichever query, so that the guard costs no call.
fn seen<T: Resource>(id: &str, world: &World) -> Option<T> {
    let answers = world.0.iter().filter(|(query, _)| query.kind == T::KIND);
    let mut items = answers.flat_map(|(_, answer)| answer.iter());
    let item =
        items.find(|raw| serde_json::from_str::<Value>(raw.get()).is_ok_and(|item| item["id"] == id))?;
    parse(std::slice::from_ref(item)).ok()?.pop()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

struct Reading<'a> {
    intent: &'a Intent,
    plan: &'a Plan,
    request_nodes: RequestNodes<'a>,
    world: &'a World,
    /// The one that is written to, with its parts. Empty if there is none yet.
    balancer: Balancer,
    listeners: Vec<Listener>,
    pools: Vec<Pool>,
    /// Whether the step runs before the cloud is read again.
    is_next: bool,
    effects: Vec<Effect>,
    uses: Vec<Use>,
}

impl Reading<'_> {
    fn describe(&mut self, step: &Step) -> Planned {
        let is_reversible = step.undo.is_some();
        match (step.kind, &step.write) {
            (Kind::Balancer, Write::Create(bodies)) => {
                for body in bodies {
                    self.take_port(text(&body["vip_port_id"]))?;
                }
            }
            (Kind::Balancer, Write::Update { fields, .. }) => self.relabel(fields),
            (Kind::Balancer, Write::Delete { .. }) => {
                self.touch_vip(Action::Release, Ports::All);
                self.leave(&self.balancer.vip_address.clone(), true, false)?;
            }
            (Kind::Listener, Write::Create(bodies)) => {
                for body in bodies {
                    let protocol_port = body["protocol_port"].as_i64().and_then(|port| port.try_into().ok());
                    let protocol = text(&body["protocol"]).into();
                    let new = Listener {
                        protocol,
                        protocol_port: protocol_port.unwrap_or(0),
                        ..Listener::default()
                    };
                    self.touch_vip(Action::Take, only(new.socket()));
                }
            }
            (Kind::Listener, Write::Update { id, fields, .. }) => {
                let new_pool = fields.get("default_pool_id").map(text);
                for listener in self.listeners_where(|listener| listener.id == *id) {
                    self.touch_vip(Action::Take, only(listener.socket()));
                    if let Some(pool) = new_pool.filter(|_| !listener.default_pool_id.is_empty()) {
                        let successor = self.successor(is_active(&self.pools, pool));
                        self.remove(format!("pool {}", listener.default_pool_id), successor, is_reversible);
                    }
                }
            }
            (Kind::Listener, Write::Delete { id, .. }) => {
                self.close(self.listeners_where(|listener| listener.id == *id), is_reversible)?;
            }
            (Kind::Pool, Write::Delete { id, .. }) => {
                self.close(self.listeners_where(|listener| listener.default_pool_id == *id), is_reversible)?;
            }
            (Kind::Pool, Write::Update { id, .. }) => self.redirect(id),
            (Kind::Member, _) => self.redirect(&step.pool),
            (Kind::Pool | Kind::Monitor, Write::Create(bodies)) => {
                for body in bodies {
                    self.redirect(text(&body["pool_id"]));
                    for listener in self.listeners_where(|listener| listener.id == body["listener_id"]) {
                        self.touch_vip(Action::Take, only(listener.socket()));
                    }
                }
            }
            (Kind::Monitor, Write::Update { id, .. } | Write::Delete { id, .. }) => {
                if let Some(pool) = self.pools.iter().find(|pool| pool.healthmonitor_id == *id) {
                    self.redirect(&pool.id.clone());
                }
            }
            (Kind::FloatingIp, Write::Update { id, fields, .. }) if fields.get("port_id").is_none() => {
                self.touch_floating(id, Action::Relabel);
            }
            (Kind::FloatingIp, Write::Update { id, fields, .. }) if !fields["port_id"].is_null() => {
                self.touch_floating(id, Action::Take);
            }
            (Kind::FloatingIp, Write::Update { id, .. } | Write::Delete { id, .. }) => {
                if let Some(address) = self.touch_floating(id, Action::Release) {
                    // Only a later refusal brings the address back, and none does once the clean-up has begun.
                    let last =
                        self.plan.steps.iter().rfind(|step| !step.is_cleanup && step.kind != Kind::Balancer);
                    let is_last = last.is_some_and(|last| last.change == step.change);
                    self.leave(&address, false, is_reversible && !is_last)?;
                }
            }
            (Kind::Rule, Write::Create(bodies)) => bodies.iter().for_each(|body| self.open_nodes(body)),
            // A new floating IP is nobody's yet, and a security group does no more than its rules.
            _ => {}
        }
        Ok(())
    }

    fn listeners_where(&self, holds: impl Fn(&Listener) -> bool) -> Vec<Listener> {
        self.listeners.iter().filter(|listener| holds(listener)).cloned().collect()
    }

    /// The Service's own tag may have been cut short.
    fn service_of(&self, tag: &str) -> Option<String> {
        let names = &self.intent.names;
        if tag == names.balancer { Some(names.service()) } else { service_of(tag) }
    }

    /// Whom a load balancer was made for, if anybody.
    fn maker(&self, balancer: &Balancer) -> Holder {
        match self.service_of(&balancer.name) {
            Some(service) => Holder::Service(service),
            None if balancer.name == self.intent.names.legacy()
                || is_described_as_ours(self.intent, balancer) =>
            {
                Holder::Service(self.intent.names.service())
            }
            None => Holder::Foreign(format!("load balancer {}", balancer.id)),
        }
    }

    /// The Services on the load balancer, and whoever else has a listener there, with their ports.
    fn users(&self) -> Vec<(Holder, Ports)> {
        let balancer = &self.balancer;
        let none = || Ports::Only(BTreeSet::new());
        let tagged = balancer.tags.iter().filter_map(|tag| self.service_of(tag));
        let mut users = Vec::from_iter(tagged.map(|service| (Holder::Service(service), none())));
        let maker = self.maker(balancer);
        if matches!(maker, Holder::Foreign(_)) && !is_made_by_provider(&balancer.name, &balancer.tags) {
            users.push((maker.clone(), none()));
        }
        // What somebody has added to a Service's load balancer by hand cannot outlive it.
        let is_deletion =
            |step: &Step| step.kind == Kind::Balancer && matches!(step.write, Write::Delete { .. });
        let goes = self.plan.steps.iter().any(is_deletion);
        for listener in &self.listeners {
            let holder = match tag_of(listener, balancer).and_then(|tag| self.service_of(tag)) {
                Some(service) => Holder::Service(service),
                None if goes || listener.name.ends_with(&self.intent.names.balancer) => continue,
                None if listener.tags.is_empty() => maker.clone(),
                None => Holder::Foreign(format!("listener {}", listener.id)),
            };
            users.push((holder, only(listener.socket())));
        }
        users
    }

    fn note_users(&mut self, address: IpAddr, users: Vec<(Holder, Ports)>) {
        self.uses.extend(users.into_iter().map(|(holder, ports)| Use { holder, address, ports }));
    }

    fn note_users_of_vip(&mut self) {
        if let Ok(vip) = self.balancer.vip_address.parse() {
            self.note_users(vip, self.users());
        }
    }

    fn touch_vip(&mut self, action: Action, ports: Ports) {
        if let Ok(address) = self.balancer.vip_address.parse() {
            self.effects.push(Effect::Touches { action, address, ports });
        }
    }

    fn take_port(&mut self, port: &str) -> Planned {
        for other in self.world.find::<Balancer>("vip_port_id", port)? {
            if let Ok(address) = other.vip_address.parse() {
                self.note_users(address, vec![(self.maker(&other), Ports::All)]);
                self.effects.push(Effect::Touches { action: Action::Take, address, ports: Ports::All });
            }
        }
        Ok(())
    }

    fn relabel(&mut self, fields: &Value) {
        let kept = fields["tags"].as_array();
        let dropped = self
            .balancer
            .tags
            .iter()
            .filter(|tag| kept.is_some_and(|kept| !kept.contains(&tag.as_str().into())));
        let mut lost = dropped.chain(fields.get("name").map(|_| &self.balancer.name));
        let names = &self.intent.names;
        let record = names.record_prefix();
        let is_own =
            |label: &str| names.is_namesake(label) || label == names.balancer || label.starts_with(&record);
        if lost.any(|label| !is_own(label)) {
            self.touch_vip(Action::Relabel, Ports::All);
        }
    }

    /// A change to where a pool sends traffic.
    fn redirect(&mut self, pool: &str) {
        for listener in self.listeners_where(|listener| !pool.is_empty() && listener.default_pool_id == pool)
        {
            self.touch_vip(Action::Take, only(listener.socket()));
        }
    }

    fn close(&mut self, listeners: Vec<Listener>, is_reversible: bool) -> Planned {
        for listener in listeners {
            self.touch_vip(Action::Close, only(listener.socket()));
            let is_on = |intent: &Intent| intent.ports.iter().any(|port| port.socket() == listener.socket());
            let serves =
                !listener.default_pool_id.is_empty() && listener.provisioning_status == Status::Active;
            let successor = if is_on(self.intent) && self.plan.serving == self.balancer.id && serves {
                self.successor(false)
            } else if !serves || self.intent.peers.iter().any(is_on) {
                // It carries nothing, or the Service hands the port over to a sharer.
                Successor::NotWanted
            } else {
                self.successor(self.is_served()?)
            };
            self.remove(format!("port {}", listener.protocol_port), successor, is_reversible);
        }
        Ok(())
    }

    fn remove(&mut self, part: String, successor: Successor, is_reversible: bool) {
        self.effects.push(Effect::Removes { part, successor, is_reversible });
    }

    /// Returns the floating IP's address.
    fn touch_floating(&mut self, id: &str, action: Action) -> Option<String> {
        let floating = seen::<FloatingIp>(id, self.world)?;
        let address = floating.floating_ip_address.parse().ok()?;
        let mut users = Vec::new();
        if floating.port_id.is_empty() {
            let peers = self.intent.peers.iter().filter(|peer| peer.publishes(&floating.floating_ip_address));
            if action == Action::Release || !self.intent.publishes(&floating.floating_ip_address) {
                users.extend(peers.map(|peer| (Holder::Service(peer.names.service()), Ports::All)));
            }
        } else if floating.port_id == self.balancer.vip_port_id {
            users = self.users();
            users.retain(|(holder, _)| matches!(holder, Holder::Service(_)));
        } else {
            users.push((Holder::Foreign(format!("port {}", floating.port_id)), Ports::All));
        }
        self.note_users(address, users);
        self.effects.push(Effect::Touches { action, address, ports: Ports::All });
        Some(floating.floating_ip_address)
    }

    fn leave(&mut self, address: &str, is_internal: bool, is_reversible: bool) -> Planned {
        let Some(address) = address.parse().ok().filter(|_| self.intent.publishes(address)) else {
            return Ok(());
        };
        let mut traits = Traits::from([("internal", is_internal.to_string())]);
        if self.plan.serving != self.balancer.id {
            traits.insert("load balancer", self.balancer.id.clone());
            traits.insert("load balancer's name", self.balancer.name.clone());
        }
        let successor = self.successor(self.is_served()?);
        self.effects.push(Effect::Leaves { address, traits, successor, is_reversible });
        Ok(())
    }

    /// A group is on all the nodes, so one of them stands for the rest.
    fn open_nodes(&mut self, rule: &Value) {
        let Some((address, node)) =
            self.request_nodes.all().find_map(|node| Some((self.intent.address_of(node)?, node)))
        else {
            return;
        };
        let number =
            rule["port_range_min"].as_i64().filter(|_| rule["port_range_min"] == rule["port_range_max"]);
        let single = number.and_then(|number| port((text(&rule["protocol"]), number.try_into().ok()?)));
        let ports = single.map_or(Ports::All, |port| Ports::Only([port].into()));
        self.note_users(address, vec![(Holder::Node(node.name.clone()), Ports::All)]);
        self.effects.push(Effect::Touches { action: Action::Open, address, ports });
    }

    /// A step that waits for a new reading of the cloud runs only as part of a new plan, which comes here again.
    fn successor(&self, is_in_place: bool) -> Successor {
        if is_in_place || !self.is_next { Successor::Proven } else { Successor::Unproven }
    }

    /// Whether each port of the Service works on the load balancer that is to serve it.
    fn is_served(&self) -> Planned<bool> {
        let id = &self.plan.serving;
        self.world.need([Kind::Listener, Kind::Pool].map(|kind| Query::new(kind, "loadbalancer_id", id)))?;
        let listeners = self.world.find::<Listener>("loadbalancer_id", id)?;
        let pools = self.world.find::<Pool>("loadbalancer_id", id)?;
        Ok(self.intent.ports.iter().all(|port| {
            listeners.iter().any(|listener| {
                listener.socket() == port.socket()
                    && listener.provisioning_status != Status::Error
                    && is_active(&pools, &listener.default_pool_id)
            })
        }))
    }
}

fn is_active(pools: &[Pool], id: &str) -> bool {
    pools.iter().any(|pool| pool.id == id && pool.provisioning_status != Status::Error)
}
