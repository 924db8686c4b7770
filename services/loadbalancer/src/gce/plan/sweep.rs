//! Deleting what load balancers share, once the last of them has gone.

use std::collections::BTreeSet;

use cloudgate_gce::Link;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use super::{CloudView, Plan, groups};
use crate::gce::{
    names::{Scheme, Shared},
    record::Record,
    world::{items, text},
};

/// Where to look. Only a user of a kind clears that kind away, since other controllers make groups too.
#[derive(Clone, Default, PartialEq)]
pub struct Sweep {
    pub schemes: BTreeSet<Scheme>,
    /// The named ports that an HTTP(S) load balancer has given up.
    pub ports: BTreeSet<String>,
}

impl Sweep {
    pub fn include(&mut self, other: &Self) {
        self.schemes.extend(&other.schemes);
        self.ports.extend(other.ports.iter().cloned());
    }

    pub fn concerns_groups(&self) -> bool {
        self.schemes.contains(&Scheme::Internal) || !self.ports.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What requests under way are about to use: links, and the names of groups and of their ports.
pub type Claims = BTreeSet<String>;

fn may_delete_groups(cloud: CloudView<'_>, group: &str, sweep: &Sweep, claims: &Claims) -> bool {
    sweep.concerns_groups() && !cloud.settings.config.leaves_groups && !claims.contains(group)
}

/// Whether the groups of all zones are to go, since the last of their users has.
pub fn ends_groups(cloud: CloudView<'_>, shared: &Shared, sweep: &Sweep, claims: &Claims) -> bool {
    let group = shared.group();
    may_delete_groups(cloud, &group, sweep, claims) && !cloud.world.is_balanced(&group)
}

pub fn unread_zones(cloud: CloudView<'_>) -> Vec<Warning> {
    let warning = |(zone, cause): (&String, &Failure)| {
        let message = format!(
            "zone {zone} has no node, and cannot be read; an instance group that is left there is listed as an \
             orphan once it can: {cause}"
        );
        Warning::new("ZoneUnreadable", message)
    };
    cloud.world.unread_zones.iter().map(warning).collect()
}

pub fn plan(cloud: CloudView<'_>, shared: &Shared, sweep: &Sweep, claims: &Claims) -> Plan {
    let world = cloud.world;
    let mut plan = Plan::default();
    let group = shared.group();
    let records = Vec::from_iter(Record::all(world));
    let mut discard = |link: &Link| {
        let may_be_needed_again = records.iter().any(|record| record.needs().contains(&link.as_str()));
        if !claims.contains(link.as_str()) && !may_be_needed_again {
            plan.discard(world, link).into_iter().for_each(|step| step.is_optional = true);
        }
    };
    for scheme in &sweep.schemes {
        let probe = shared.probe(&cloud.settings.location, *scheme);
        discard(if world.has(&probe.check) { &probe.check } else { &probe.firewall });
    }
    let is_internal = sweep.schemes.contains(&Scheme::Internal);
    for (link, _) in world.all("backendServices").filter(|_| is_internal) {
        if link.region().is_some() && link.name().starts_with(&shared.backend_prefix()) {
            discard(&link);
        }
    }
    let groups = Vec::from_iter(world.all("instanceGroups").filter(|(link, _)| link.name() == group));
    if may_delete_groups(cloud, &group, sweep, claims) {
        groups.iter().for_each(|(link, _)| discard(link));
    }
    let is_needed = |port: &str| {
        !sweep.ports.contains(port)
            || claims.contains(port)
            || world.all("backendServices").any(|(_, service)| service["portName"] == port)
    };
    for (link, group) in groups {
        let ports = items(&group["namedPorts"]);
        let kept = Vec::from_iter(ports.iter().filter(|port| is_needed(text(&port["name"]))).cloned());
        if kept.len() < ports.len() && plan.steps.iter().all(|step| step.link != link) {
            groups::set_ports(&mut plan, &link, group, kept);
        }
    }
    plan
}
