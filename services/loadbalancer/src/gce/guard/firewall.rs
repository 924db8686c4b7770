//! The effects of writing a firewall rule.

use std::net::{IpAddr, Ipv4Addr};

use cloudgate_gce::Verb;
use serde_json::Value;

use super::{Impact, balancer::Balancer, body};
use crate::{
    gce::{
        names::{Names, Scheme, Shared},
        plan::{CloudView, Step, firewalls::must_be_made_again, merged},
        rule::{admits, ip_of, listed_ports},
        world::{items, text, texts},
    },
    guard::{Action, Effect, Holder, Ports, Protocol, Successor, Use},
};

/// Stands for every address of the machines that a rule with no single destination applies to.
const ANYWHERE: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

pub fn ports(protocol: &str, numbers: impl IntoIterator<Item = u16>) -> Ports {
    let protocol = match protocol.to_ascii_lowercase().as_str() {
        "tcp" => Protocol::Tcp,
        "udp" => Protocol::Udp,
        _ => return Ports::All,
    };
    Ports::Only(numbers.into_iter().map(|number| (protocol, number)).collect())
}

/// Those that it allows or denies.
pub fn ruled_ports(rule: &Value) -> Ports {
    let denied = items(&rule["denied"]);
    match if denied.is_empty() { items(&rule["allowed"]) } else { denied } {
        [entry] if !items(&entry["ports"]).is_empty() => {
            ports(text(&entry["IPProtocol"]), listed_ports(entry))
        }
        _ => Ports::All,
    }
}

fn touches(action: Action, ports: Ports, holder: Holder, address: IpAddr) -> Impact {
    Impact {
        effects: vec![Effect::Touches { action, address, ports }],
        uses: vec![Use { holder, address, ports: Ports::All }],
    }
}

fn everybody(action: Action) -> Impact {
    touches(action, Ports::All, Holder::Foreign("every machine that the rule finds".into()), ANYWHERE)
}

/// The rule as the write leaves it. `None` for a deletion, and for a write that only follows the nodes' tags.
pub fn written(cloud: CloudView<'_>, step: &Step) -> Option<Value> {
    let is_upkeep = |(key, value): (&String, &Value)| match key.as_str() {
        "targetTags" => !items(value).is_empty(),
        "disabled" => cloud.world.get(&step.link).is_some_and(|rule| (rule["disabled"] == true) == *value),
        key => key == "name",
    };
    if step.verb == Verb::Delete || body(step).as_object()?.iter().all(is_upkeep) {
        return None;
    }
    let before = cloud.world.get(&step.link).cloned().unwrap_or_else(|| Value::Object(Default::default()));
    Some(merged(before, body(step).clone()))
}

/// A rule that lets Google's own `ranges` in at `ports` of the nodes. With other sources, it opens them to all.
pub fn on_nodes(rule: &Value, ranges: &[String], ports: Ports) -> Impact {
    let sources = Vec::from_iter(texts(&rule["sourceRanges"]));
    let is_googles = !sources.is_empty() && sources.iter().all(|source| ranges.iter().any(|it| it == source));
    if !is_googles || items(&rule["targetTags"]).is_empty() {
        return everybody(Action::Open);
    }
    touches(Action::Open, ports, Holder::Node("pool".into()), ANYWHERE)
}

/// One of the rules that let every Service's health checks in.
pub fn shared(cloud: CloudView<'_>, shared: &Shared, step: &Step) -> Impact {
    if let Some(rule) = written(cloud, step) {
        return on_nodes(&rule, &cloud.settings.probe_ranges(), ruled_ports(&rule));
    }
    let probes = Scheme::BOTH.map(|scheme| shared.probe(&cloud.settings.location, scheme));
    let is_needed = probes.iter().any(|it| it.firewall == step.link && cloud.world.is_used(&it.check));
    let works = cloud.world.get(&step.link).is_some_and(|rule| !must_be_made_again(cloud, rule, false));
    if step.verb == Verb::Delete && is_needed && works { everybody(Action::Close) } else { Impact::default() }
}

/// A rule of the Service's own.
pub fn own(balancer: &Balancer<'_>, step: &Step) -> Impact {
    let cloud = balancer.cloud;
    let names = balancer.names;
    let Some(rule) = written(cloud, step) else {
        let serves = |firewall: &Value| {
            !must_be_made_again(cloud, firewall, false) && balancer.rules().any(|rule| admits(firewall, rule))
        };
        let mut impact = Impact::default();
        if step.verb == Verb::Delete
            && step.link == names.firewall
            && cloud.world.get(&step.link).is_some_and(serves)
        {
            let part = format!("firewall rule {}", step.link.name());
            impact.effects.push(Effect::Removes {
                part,
                successor: Successor::Unproven,
                is_reversible: false,
            });
        }
        return impact;
    };
    if step.link.name().ends_with("-hc") {
        return on_nodes(&rule, &cloud.settings.probe_ranges(), ruled_ports(&rule));
    }
    let denies = !items(&rule["denied"]).is_empty();
    let action = if denies { Action::Close } else { Action::Open };
    let [ip] = Vec::from_iter(texts(&rule["destinationRanges"]))[..] else { return everybody(action) };
    if items(&rule["targetTags"]).is_empty() {
        return everybody(action);
    }
    let ports = ruled_ports(&rule);
    if !balancer.rules().any(|rule| ip_of(rule) == ip) {
        let holder = Holder::Foreign("something other than this Service".into());
        return touches(action, ports, holder, ip.parse().unwrap_or(ANYWHERE));
    }
    // In a preview, the cloud has yet to choose it.
    let Ok(address) = ip.parse() else { return Impact::default() };
    let mut claims = balancer.claims(ip);
    if denies {
        claims.retain(|claim| {
            let theirs =
                Names::called(&cloud.settings.location, &names.shared, claim.owner.clone(), String::new());
            let priority =
                cloud.world.get(&theirs.firewall).and_then(|firewall| firewall["priority"].as_u64());
            priority.is_some() && priority >= rule["priority"].as_u64()
        });
    }
    Impact { effects: vec![Effect::Touches { action, address, ports }], uses: balancer.uses(address, claims) }
}
