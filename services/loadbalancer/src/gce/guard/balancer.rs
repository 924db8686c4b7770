//! The effects of the writes for one Service.

use std::net::IpAddr;

use cloudgate_gce::Verb;
use cloudgate_runtime::Failure;
use serde_json::Value;

use super::{Impact, body, firewall, is_shared, not_ours, releases};
use crate::{
    gce::{
        holders::{self, Claim, reservation_of},
        intent::Intent,
        names::{Names, Scheme, TRIAL},
        plan::{CloudView, Plan, Step, address::is_handed_over, ownership, service::NODE_HEALTH_PORT},
        record::Record,
        rule::{admits, forwarded, has_chosen_subnet, ip_of, place_of, probed_port, scheme_of},
        world::text,
    },
    guard::{Action, Effect, Holder, Ports, Protocol, Subject, Successor, Traits, Use},
};

pub fn asks(intent: &Intent) -> Traits {
    let mut asks = Traits::from([("side", format!("{:?}", intent.scheme))]);
    asks.extend(intent.address.clone().map(|ip| ("address", ip)));
    asks.extend(intent.tier.map(|tier| ("place", tier.into())));
    match &intent.subnet {
        Some(name) => asks.insert("place", name.clone()),
        None => asks.insert("subnet annotated", false.to_string()),
    };
    asks
}

fn leaves(rule: &Value, successor: Successor, is_reversible: bool) -> Option<Effect> {
    let traits = Traits::from([
        ("side", format!("{:?}", scheme_of(rule))),
        ("address", ip_of(rule).into()),
        ("place", place_of(rule).rsplit('/').next().unwrap_or_default().into()),
        ("subnet annotated", has_chosen_subnet(rule).to_string()),
    ]);
    Some(Effect::Leaves { address: ip_of(rule).parse().ok()?, traits, successor, is_reversible })
}

pub fn ports_of(rule: &Value) -> Ports {
    let numbers = forwarded(rule).into_iter().flat_map(|(first, last)| first..=last);
    firewall::ports(text(&rule["IPProtocol"]), numbers)
}

/// A Service's load balancer, and its predecessor's.
pub struct Balancer<'a> {
    pub cloud: CloudView<'a>,
    pub names: &'a Names,
    predecessor: Option<Names>,
    records: Vec<Record>,
    plan: &'a Plan,
}

impl Balancer<'_> {
    fn all(&self) -> impl Iterator<Item = &Names> {
        [self.names].into_iter().chain(&self.predecessor)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Value> {
        self.all().filter_map(|names| self.cloud.world.get(&names.rule))
    }

    pub fn claims(&self, ip: &str) -> Vec<Claim> {
        holders::claims(self.cloud, &Vec::from_iter(self.all().map(|names| names.name.as_str())), ip)
    }

    /// Who else is on the address. The record of a Service that has asked to leave it holds nobody back.
    pub fn uses(&self, address: IpAddr, claims: Vec<Claim>) -> Vec<Use> {
        let mut uses = Vec::new();
        for claim in claims.into_iter().filter(|claim| !claim.is_moving) {
            let holder = match claim.holder {
                Holder::Service(name) if name == self.names.service => {
                    Holder::Foreign(format!("another cluster's Service {name}"))
                }
                other => other,
            };
            uses.push(Use { holder, address, ports: ports_of(&claim.rule) });
        }
        let node = self.cloud.hosts.addresses.get(&address.to_string());
        uses.extend(node.map(|node| Use { holder: Holder::Node(node.clone()), address, ports: Ports::All }));
        uses
    }

    fn is_kept(&self, rule: &Value) -> bool {
        reservation_of(self.cloud.world, rule).is_some_and(|link| !releases(self.plan, &link))
    }

    fn rule_deletion(&self, rule: &Value) -> Option<Effect> {
        let world = self.cloud.world;
        let is_recorded = self.records.iter().any(|record| record.is_of(rule));
        let leaves_firewalls = self.cloud.settings.config.leaves_firewalls;
        let is_open = leaves_firewalls
            || self.all().filter_map(|names| world.get(&names.firewall)).any(|it| admits(it, rule));
        let is_heirs = self.predecessor.is_some() && rule["name"] == self.names.name;
        let can_go_back = self.records.iter().any(|record| self.is_kept(&record.rule));
        let is_borrowed = self.claims(ip_of(rule)).iter().any(|claim| claim.is_recorded)
            && self.records.iter().any(|record| leaves_firewalls || !record.firewall.is_null());
        // A new rule gives way to the old one again if it never got its traffic, or a swap is called off.
        if !is_recorded && can_go_back && (!is_open || is_heirs || is_borrowed) {
            return None;
        }
        let successor =
            if world.has(&self.names.trial_rule) { Successor::Proven } else { Successor::Unproven };
        leaves(rule, successor, is_recorded && self.is_kept(rule))
    }

    fn rule_creation(&self, step: &Step) -> Impact {
        let rule = body(step);
        let mut impact = Impact::default();
        // The cloud takes or refuses the new address in this very write.
        if !step.link.name().ends_with(TRIAL) {
            let left = self.records.iter().filter(|record| record.ip() != ip_of(rule));
            impact.effects.extend(left.filter_map(|record| leaves(&record.rule, Successor::Proven, false)));
        }
        if let Ok(address) = ip_of(rule).parse() {
            impact.uses = self.uses(address, self.claims(ip_of(rule)));
            if !impact.uses.is_empty() {
                impact.effects.push(Effect::Touches { action: Action::Take, address, ports: ports_of(rule) });
            }
        }
        impact
    }

    fn release(&self, reserved: &Value) -> Impact {
        let mut impact = Impact::default();
        let Ok(address) = ip_of(reserved).parse() else { return impact };
        if self.rules().next().is_none() {
            impact.effects.extend(leaves(reserved, Successor::Unproven, false));
        }
        if !self.records.iter().any(|record| is_handed_over(record, reserved)) {
            impact.uses = self.uses(address, self.claims(ip_of(reserved)));
            impact.effects.push(Effect::Touches { action: Action::Release, address, ports: Ports::All });
        }
        impact
    }

    fn impact(&self, step: &Step) -> Impact {
        let present = self.cloud.world.get(&step.link).unwrap_or(&Value::Null);
        match (step.link.kind(), &step.verb) {
            ("forwardingRules", Verb::Insert) => self.rule_creation(step),
            ("forwardingRules", Verb::Delete) if !step.link.name().ends_with(TRIAL) => {
                Impact { effects: Vec::from_iter(self.rule_deletion(present)), uses: Vec::new() }
            }
            ("addresses", Verb::Delete) => self.release(present),
            ("firewalls", _) if is_shared(&step.link, &self.names.shared) => {
                firewall::shared(self.cloud, &self.names.shared, step)
            }
            ("firewalls", _) => firewall::own(self, step),
            _ => Impact::default(),
        }
    }

    /// Those that health checks go to: kube-proxy's, the Service's, and the one that it had.
    fn node_ports(&self, local: Option<i32>) -> impl Iterator<Item = u16> {
        let location = &self.cloud.settings.location;
        let checks =
            self.all().flat_map(|names| Scheme::BOTH.map(|scheme| names.probe(location, scheme).check));
        let earlier = checks.filter_map(|check| probed_port(self.cloud.world.get(&check)?));
        earlier.chain(local.and_then(|port| port.try_into().ok())).chain([NODE_HEALTH_PORT])
    }
}

pub fn check(
    cloud: CloudView<'_>,
    names: &Names,
    asks: Vec<Traits>,
    local: Option<i32>,
    plan: &Plan,
) -> Result<(), Failure> {
    let is_of = |step: &Step, names: &Names| step.link.name().contains(&names.name);
    let is_own = |step: &Step| is_of(step, names) || is_shared(&step.link, &names.shared);
    let record = Record::of(cloud.world, names);
    let predecessor = match &record {
        Some(record) if record.name != names.name => {
            Some(names.renamed(&cloud.settings.location, &record.name))
        }
        None if !asks.is_empty() && !plan.steps.iter().all(is_own) => ownership::predecessor(cloud, names)?,
        _ => None,
    };
    let earlier = predecessor.as_ref().and_then(|old| Record::of(cloud.world, old));
    let records = record.into_iter().chain(earlier).collect();
    let balancer = Balancer { cloud, names, predecessor, records, plan };
    let node_ports = balancer.node_ports(local).map(|port| (Protocol::Tcp, port)).collect();
    let subject = Subject { name: names.service.clone(), asks, node_ports };
    for step in &plan.steps {
        if !is_own(step) && !balancer.predecessor.as_ref().is_some_and(|old| is_of(step, old)) {
            return Err(not_ours(&step.link));
        }
        balancer.impact(step).check(&subject)?;
    }
    Ok(())
}
