//! The effects of the writes for an HTTP(S) load balancer.

use std::collections::BTreeSet;

use cloudgate_gce::Verb;
use cloudgate_proto::loadbalancer::v1::HttpLoadBalancer;
use cloudgate_runtime::Failure;
use serde_json::Value;

use super::{Impact, balancer::ports_of, body, firewall, is_shared, not_ours, releases};
use crate::{
    gce::{
        holders::reservation_of,
        http::{self, Names},
        names::Shared,
        plan::{CloudView, Plan, Step},
        rule::{ip_of, listed_ports},
        world::items,
    },
    guard::{Action, Effect, Holder, Ports, Protocol, Subject, Successor, Traits, Use},
};

#[derive(Clone, Copy)]
pub struct Ingress<'a> {
    pub names: &'a Names,
    pub shared: Option<&'a Shared>,
    /// `None` if it is being deleted.
    pub balancer: Option<&'a HttpLoadBalancer>,
}

impl Ingress<'_> {
    fn touches(&self, cloud: CloudView<'_>, action: Action, resource: &Value, ports: Ports) -> Impact {
        let Ok(address) = ip_of(resource).parse() else { return Impact::default() };
        let others = cloud.world.all("forwardingRules").filter(|(link, _)| !self.names.has(link));
        let uses = others.filter(|(_, rule)| ip_of(rule) == ip_of(resource)).map(|(link, rule)| Use {
            holder: Holder::Foreign(http::maker_of(&link, rule)),
            address,
            ports: ports_of(rule),
        });
        Impact { effects: vec![Effect::Touches { action, address, ports }], uses: uses.collect() }
    }

    /// A rule that goes while its port is still asked for, or an address that goes while no rule is elsewhere.
    fn departure(&self, cloud: CloudView<'_>, plan: &Plan, step: &Step, present: &Value) -> Option<Effect> {
        let world = cloud.world;
        let wanted = http::fronts(self.balancer?, self.names);
        let is_reversible = if step.link.kind() == "addresses" {
            let is_elsewhere = |rule: &Value| ip_of(rule) != ip_of(present);
            if wanted.iter().all(|front| world.get(&front.rule).is_some_and(is_elsewhere)) {
                return None;
            }
            false
        } else {
            let front = wanted.into_iter().find(|front| front.rule == step.link)?;
            let old = world.get(&front.trial).map(http::recorded_rule);
            old.and_then(|rule| reservation_of(world, &rule)).is_some_and(|link| !releases(plan, &link))
        };
        let name = reservation_of(world, present).map(|link| ("name", link.name().to_owned()));
        let address = ip_of(present).parse().ok()?;
        Some(Effect::Leaves {
            address,
            traits: Traits::from_iter(name),
            successor: Successor::Unproven,
            is_reversible,
        })
    }

    fn impact(&self, cloud: CloudView<'_>, plan: &Plan, step: &Step) -> Impact {
        let present = cloud.world.get(&step.link).unwrap_or(&Value::Null);
        let mut impact = Impact::default();
        match (step.link.kind(), &step.verb) {
            ("forwardingRules", Verb::Insert) => {
                return self.touches(cloud, Action::Take, body(step), ports_of(body(step)));
            }
            ("firewalls", _) => {
                let Some(rule) = firewall::written(cloud, step) else { return impact };
                let open = BTreeSet::from_iter(items(&present["allowed"]).iter().flat_map(listed_ports));
                let mut ports = firewall::ruled_ports(&rule);
                if let Ports::Only(ports) = &mut ports {
                    ports.retain(|(_, number)| !open.contains(number));
                }
                return firewall::on_nodes(&rule, &cloud.settings.proxy_ranges(), ports);
            }
            ("addresses", Verb::Delete) => impact = self.touches(cloud, Action::Release, present, Ports::All),
            ("forwardingRules", Verb::Delete) => {}
            _ => return impact,
        }
        impact.effects.extend(self.departure(cloud, plan, step, present));
        impact
    }

    pub(super) fn check(&self, cloud: CloudView<'_>, plan: &Plan) -> Result<(), Failure> {
        let ask = |balancer: &HttpLoadBalancer| match balancer.address_name.as_str() {
            "" => Traits::new(),
            name => Traits::from([("name", name.into())]),
        };
        let ports = self.balancer.into_iter().flat_map(http::backend_ports);
        let subject = Subject {
            name: String::new(),
            asks: Vec::from_iter(self.balancer.map(ask)),
            node_ports: ports.map(|port| (Protocol::Tcp, port)).collect(),
        };
        for step in &plan.steps {
            if !self.names.has(&step.link) && !self.shared.is_some_and(|shared| is_shared(&step.link, shared))
            {
                return Err(not_ours(&step.link));
            }
            self.impact(cloud, plan, step).check(&subject)?;
        }
        Ok(())
    }
}
