//! Closing what an edit by hand has opened in the firewall rules of a Service that is refused.
//!
//! Nothing of the refused spec is applied. The rules go back to what the Service was last served with.

use std::collections::BTreeSet;

use cloudgate_gce::Link;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{CloudView, Plan, firewalls};
use crate::{
    access::{self, Access},
    gce::{
        names::{Names, Scheme},
        owner::is_foreign,
        rule::{admits, ip_of, listed_ports, probed_port},
        world::{items, text, texts},
    },
};

/// `asked` is what can be read of the spec. A rule may have that already, if only a late step was refused.
pub fn undo(cloud: CloudView<'_>, names: &Names, served: &Access, asked: &Access) -> Result<Plan, Failure> {
    let mut plan = Plan::default();
    let Some(rule) = cloud.world.get(&names.rule).filter(|rule| !is_foreign(rule, names)) else {
        return Ok(plan);
    };
    // A rule of another direction, action or network lets nobody in.
    let open =
        |link: &Link| cloud.world.get(link).filter(|it| !firewalls::must_be_made_again(cloud, it, false));
    if let Some(firewall) = open(&names.firewall) {
        let mut wanted = json!({"destinationRanges": [ip_of(rule)]});
        if served.is_exceeded_by(texts(&firewall["sourceRanges"]), &asked.sources) {
            wanted["sourceRanges"] = json!(Vec::from_iter(served.sources.iter().map(ToString::to_string)));
        }
        if opens_other_ports(firewall, rule, &(&served.ports | &asked.ports)) {
            wanted["allowed"] = firewalls::allowing(text(&rule["IPProtocol"]), served.ports.clone());
        }
        if items(&firewall["targetTags"]).is_empty() {
            wanted["targetTags"] = firewalls::tags(cloud, &names.firewall, false)?;
        }
        firewalls::want(&mut plan, cloud, &names.firewall, wanted);
    }
    // Healthy Services and the sweep see to the shared rules for health checks, but nobody else to these.
    for scheme in Scheme::BOTH {
        let probe = names.probe(&cloud.settings.location, scheme);
        let Some((firewall, check)) = open(&probe.firewall).zip(cloud.world.get(&probe.check)) else {
            continue;
        };
        let Some(port) = probed_port(check) else { continue };
        let mut wanted = json!({"sourceRanges": cloud.settings.probe_ranges(), "allowed": firewalls::allowing("tcp", [port])});
        if items(&firewall["targetTags"]).is_empty() {
            wanted["targetTags"] = firewalls::tags(cloud, &probe.firewall, false)?;
        }
        // Early versions of stock named no address.
        if scheme == Scheme::External && !items(&firewall["destinationRanges"]).is_empty() {
            wanted["destinationRanges"] = json!([ip_of(rule)]);
        }
        if scheme == Scheme::Internal {
            wanted["destinationRanges"] = json!([]);
        }
        firewalls::want(&mut plan, cloud, &probe.firewall, wanted);
    }
    let edited =
        plan.steps.iter().map(|step| access::repaired(&format!("firewall rule {}", step.link.name())));
    plan.warn(Vec::from_iter(edited));
    Ok(plan)
}

/// Whether the Service is open just as it asks, as after an edit of which only the cleanup was refused.
pub fn is_in_effect(cloud: CloudView<'_>, names: &Names, asked: &Access) -> bool {
    let Some((firewall, rule)) = cloud.world.get(&names.firewall).zip(cloud.world.get(&names.rule)) else {
        return false;
    };
    admits(firewall, rule)
        && listed_ports(&firewall["allowed"][0]) == asked.ports
        && asked.has_just(texts(&firewall["sourceRanges"]))
}

fn opens_other_ports(firewall: &Value, rule: &Value, ports: &BTreeSet<u16>) -> bool {
    items(&firewall["allowed"]).iter().any(|entry| {
        !text(&entry["IPProtocol"]).eq_ignore_ascii_case(text(&rule["IPProtocol"]))
            || items(&entry["ports"]).is_empty()
            || !listed_ports(entry).is_subset(ports)
    })
}
