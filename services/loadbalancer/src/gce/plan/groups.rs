//! The instance groups, one in each zone, that internal and HTTP(S) load balancers share.

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_gce::{Link, Verb};
use cloudgate_proto::common::v1::Warning;
use serde_json::{Value, json};

use super::{CloudView, Plan, differences, merged};
use crate::gce::{
    names::Shared,
    world::{items, text},
};

const MAX_MEMBERS: usize = 1000;

/// With no host at all, the nodes are more likely unknown than gone.
fn knows_all_nodes(cloud: CloudView<'_>) -> bool {
    cloud.is_whole && !cloud.hosts.serving.is_empty()
}

/// Whether a member that is none of the hosts must go.
pub fn is_unwanted(cloud: CloudView<'_>, instance: &str) -> bool {
    let name = instance.rsplit('/').next().unwrap_or_default();
    knows_all_nodes(cloud) || cloud.hosts.barred.contains(name)
}

fn is_external(cloud: CloudView<'_>, group: &Link) -> bool {
    let prefix = cloud.settings.config.external_group_prefix.as_deref();
    prefix.is_some_and(|prefix| group.name().starts_with(prefix)) && !group.name().starts_with("k8s-ig--")
}

/// An installer's groups that hold only nodes. An instance can be in one load-balanced group only, so their
/// members get their traffic through them.
fn external_groups(cloud: CloudView<'_>) -> BTreeSet<Link> {
    // While a cluster is installed, this machine is in a group of the control plane, and it never becomes a node.
    let bootstrap = format!("/{}-bootstrap", cloud.settings.config.instance_prefix);
    let is_host = |member: &&str| {
        cloud.settings.location.link(member).is_some_and(|it| cloud.hosts.serving.contains_key(&it))
    };
    let has_only_hosts = |group: &Link| {
        let mut members = cloud.world.members_of(group);
        members.retain(|member| !member.ends_with(&bootstrap));
        !members.is_empty() && members.iter().all(is_host)
    };
    let groups = cloud.world.all("instanceGroups").map(|(link, _)| link);
    groups.filter(|group| is_external(cloud, group) && has_only_hosts(group)).collect()
}

/// The hosts that belong in the cluster's own groups. A group's instances must share a subnetwork.
fn hosts_by_zone(cloud: CloudView<'_>) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut zones = BTreeMap::<_, BTreeSet<_>>::new();
    let default = cloud.world.default_subnet.as_ref();
    let elsewhere =
        BTreeSet::from_iter(external_groups(cloud).iter().flat_map(|it| cloud.world.members_of(it)));
    for (link, subnet) in cloud.hosts.serving.iter().filter(|(link, _)| !elsewhere.contains(link.as_str())) {
        if subnet.as_ref().zip(default).is_none_or(|(own, default)| own == default.name()) {
            zones.entry(link.zone().unwrap_or_default()).or_default().insert(link.as_str());
        }
    }
    zones
}

pub fn warning(cloud: CloudView<'_>) -> Option<Warning> {
    let (zone, hosts) = hosts_by_zone(cloud).into_iter().find(|(_, hosts)| hosts.len() > MAX_MEMBERS)?;
    let message = format!(
        "{zone} has {} nodes, and only {MAX_MEMBERS} fit in its instance group and get traffic",
        hosts.len()
    );
    (!cloud.settings.config.leaves_groups).then(|| Warning::new("InstanceGroupFull", message))
}

pub fn port_name(port: u16) -> String {
    format!("port{port}")
}

pub fn set_ports(plan: &mut Plan, link: &Link, group: &Value, ports: Vec<Value>) {
    let wanted = json!({"namedPorts": ports});
    let details = differences(&wanted, group);
    let body = merged(wanted, json!({"fingerprint": group["fingerprint"]}));
    plan.push(link, Verb::Call("setNamedPorts"), vec![body], details);
}

fn fill(plan: &mut Plan, cloud: CloudView<'_>, link: &Link, hosts: &BTreeSet<&str>) {
    let members = cloud.world.members_of(link);
    let leaving =
        BTreeSet::from_iter(members.difference(hosts).copied().filter(|member| is_unwanted(cloud, member)));
    // Members keep their places, so the choice among too many nodes is stable.
    let joining = BTreeSet::from_iter(
        hosts.difference(&members).copied().take(MAX_MEMBERS.saturating_sub(members.len())),
    );
    if !joining.is_empty() {
        plan.move_instances(link, "addInstances", &joining);
    } else if !leaving.is_empty() {
        plan.move_instances(link, "removeInstances", &leaving);
    }
}

/// The groups to send traffic to, once they are all as they should be. Each gets a name for each of `ports`.
pub fn want(
    plan: &mut Plan,
    cloud: CloudView<'_>,
    shared: &Shared,
    ports: &BTreeSet<u16>,
) -> Option<BTreeSet<Link>> {
    let name = shared.group();
    let world = cloud.world;
    let zones = hosts_by_zone(cloud);
    let before = plan.steps.len();
    let has_hosts = |group: &Link| zones.contains_key(group.zone().unwrap_or_default());
    let is_managed = !cloud.settings.config.leaves_groups;
    let is_ours = |link: &Link| link.name() == name || !is_managed && link.name().starts_with(&name);
    let mut groups = BTreeSet::from_iter(world.all("instanceGroups").map(|(link, _)| link).filter(is_ours));
    if is_managed {
        // The group of a zone that has lost its nodes is only detached, as in stock. Emptying it would write at a
        // takeover, and could take the nodes of the cluster that this one was copied from.
        groups.retain(|group| has_hosts(group) || !knows_all_nodes(cloud) && world.is_used(group));
        groups
            .extend(zones.keys().map(|zone| cloud.settings.location.zonal(zone, "instanceGroups").at(&name)));
    }
    for link in &groups {
        let present = world.get(link).map_or(&[][..], |group| items(&group["namedPorts"]));
        let missing =
            ports.iter().filter(|port| present.iter().all(|named| text(&named["name"]) != port_name(**port)));
        let missing = Vec::from_iter(missing.map(|port| json!({"name": port_name(*port), "port": port})));
        match world.get(link) {
            None => {
                plan.insert(link, json!({"namedPorts": Some(missing).filter(|ports| !ports.is_empty())}));
            }
            Some(group) if !missing.is_empty() => set_ports(plan, link, group, [present, &missing].concat()),
            Some(_) if is_managed => {
                fill(
                    plan,
                    cloud,
                    link,
                    zones.get(link.zone().unwrap_or_default()).unwrap_or(&BTreeSet::new()),
                );
            }
            Some(_) => {}
        }
    }
    groups.retain(|link| match is_managed {
        true => !world.members_of(link).is_empty() && (has_hosts(link) || cloud.hosts.serving.is_empty()),
        false => !cloud.is_whole || zones.is_empty() || has_hosts(link),
    });
    // Named ports would have to be written to them, and they are somebody else's.
    if ports.is_empty() {
        groups.extend(external_groups(cloud));
    }
    (plan.steps.len() == before).then_some(groups)
}

/// A backend service's list for these groups. An entry that it has keeps its settings, and a new one gets `new`.
pub fn backends(cloud: CloudView<'_>, service: &Link, groups: &BTreeSet<Link>, new: &Value) -> Value {
    let present = cloud.world.get(service).map_or(&[][..], |service| items(&service["backends"]));
    let mut groups = groups.clone();
    // Only a list of all nodes can show that a group with members, or one that is unread, has no node.
    if !knows_all_nodes(cloud) {
        let used = present.iter().filter_map(|entry| cloud.settings.location.link(text(&entry["group"])));
        let is_empty =
            |group: &Link| cloud.world.members.get(group).is_some_and(|members| members.is_empty());
        let is_of_nodes = |group: &Link| group.name().starts_with("k8s-ig--") || is_external(cloud, group);
        groups.extend(used.filter(|group| is_of_nodes(group) && !is_empty(group)));
    }
    let entry = |group: &Link| {
        let kept = present.iter().find(|entry| entry["group"] == group.as_str()).cloned();
        kept.unwrap_or_else(|| merged(json!({"group": group}), new.clone()))
    };
    groups.iter().map(entry).collect()
}
