//! What was made for a Service that no longer exists. It is reported, never deleted.

use std::collections::BTreeSet;

use cloudgate_azure::network::Balancer;
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{ListOrphansResponse, Orphan},
};
use cloudgate_runtime::Failure;

use super::{Needs, World, addresses};
use crate::azure::{
    intent::Footprint,
    layout::{Kind, Layout},
    names::Prefix,
};

pub fn find(
    layout: &Layout,
    live: &[Footprint],
    needs: &Needs,
    world: &World,
) -> Result<ListOrphansResponse, Failure> {
    let prefixes: BTreeSet<&Prefix> = live.iter().map(|service| &service.prefix).collect();
    let names: BTreeSet<&str> = live.iter().map(|service| service.name.as_str()).collect();
    let is_dead = |name: &str| Prefix::of_name(name).is_some_and(|prefix| !prefixes.contains(&prefix));
    let (mut orphans, mut warnings) = (Vec::new(), Vec::new());
    for kind in Kind::BOTH {
        let Some(balancer) = world.balancer(&layout.balancer(kind))? else { continue };
        // A shared frontend keeps the name of the Service that it was made for.
        let is_unused = |frontend: &str| {
            !balancer.all_rules().any(|rule| !is_dead(&rule.name) && rule.view.uses(frontend))
        };
        let frontends =
            balancer.frontends.iter().filter(|frontend| is_dead(&frontend.name) && is_unused(&frontend.name));
        let entries = (frontends.map(|entry| (Balancer::FRONTENDS, &entry.name)))
            .chain(balancer.rules.iter().map(|entry| (Balancer::RULES, &entry.name)))
            .chain(balancer.probes.iter().map(|entry| (Balancer::PROBES, &entry.name)));
        orphans.extend(entries.filter(|(_, name)| is_dead(name)).map(|(list, name)| Orphan {
            resource: balancer.shell.id.child(list, name).to_string(),
            reason: "its name holds the UID of no live Service".into(),
        }));
    }
    for collection in &needs.addresses {
        let listed = match world.addresses_in(collection) {
            // One Service's mistyped group must not hide the orphans in the others.
            Err(failure)
                if *collection != layout.settings.addresses(&layout.settings.network.resource_group) =>
            {
                warnings.push(Warning::new("NotSearched", failure.to_string()));
                continue;
            }
            listed => listed?,
        };
        for address in listed {
            let users = addresses::users(address, &layout.cluster);
            if !users.is_empty()
                && !users.iter().any(|user| names.contains(user.to_ascii_lowercase().as_str()))
            {
                let reason = format!("it is tagged only for {}, which no longer exists", users.join(", "));
                orphans.push(Orphan { resource: address.id.to_string(), reason });
            }
        }
    }
    orphans.sort_by(|left, right| left.resource.cmp(&right.resource));
    Ok(ListOrphansResponse { orphans, warnings })
}
