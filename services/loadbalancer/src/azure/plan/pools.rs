//! Who is in the backend pool. ARM takes address members only through the pool's own URL.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{Balancer, Entry, Member, Pool};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{World, Write, defect};
use crate::azure::{
    intent::members::Members,
    layout::{Kind, Layout},
};

const MEMBERS: &str = "loadBalancerBackendAddresses";

/// Changing a pool's type would cut its traffic, so a pool of the other type is left alone.
pub fn check_type(layout: &Layout, pool: &Entry<Pool>) -> Result<(), Failure> {
    const KEY: &str = "loadBalancerBackendPoolConfigurationType";
    if !pool.view.is_empty() && pool.view.holds_interfaces() != layout.settings.pools_hold_interfaces {
        let actual = if pool.view.holds_interfaces() { "nodeIPConfiguration" } else { "nodeIP" };
        let message = format!(
            "{KEY}: backend pool {} is of type {actual}, and cloudgate does not convert pools",
            pool.name
        );
        return Err(Failure::precondition("UnsupportedSetting", message).at(KEY));
    }
    Ok(())
}

/// The cluster's pool on a Standard load balancer, if there is one.
pub fn find<'a>(
    layout: &Layout,
    kind: Kind,
    world: &'a World,
) -> Result<Option<(&'a Balancer, &'a Entry<Pool>)>, Failure> {
    let balancer = world.balancer(&layout.balancer(kind))?.filter(|balancer| balancer.is_standard);
    Ok(balancer.and_then(|balancer| Some((balancer, balancer.pools.named(&layout.cluster)?))))
}

/// The members of both pools.
pub fn all_members<'a>(
    layout: &Layout,
    world: &'a World,
) -> Result<impl Iterator<Item = &'a Member> + use<'a>, Failure> {
    let pools = [find(layout, Kind::Public, world)?, find(layout, Kind::Internal, world)?];
    Ok(pools.into_iter().flatten().flat_map(|(_, pool)| &pool.view.members))
}

/// The private addresses of frontends. Azure may give one the address of a machine whose Node still exists.
pub fn frontend_addresses(layout: &Layout, world: &World) -> Result<BTreeSet<IpAddr>, Failure> {
    let frontends = world
        .balancer(&layout.balancer(Kind::Internal))?
        .into_iter()
        .flat_map(|balancer| balancer.frontends.iter());
    Ok(frontends.filter_map(|frontend| frontend.view.private_address).collect())
}

/// Whether pruning to `wanted` would keep a member.
pub fn stays(member: &Member, wanted: &Members) -> bool {
    member.address().is_none_or(|address| wanted.named.contains_key(&address))
        || wanted.without_address.contains(&member.name)
}

/// The nodes that can be added. Without pruning, a node whose old address is still in the pool cannot.
pub fn missing(pool: &Pool, wanted: &Members, prune: bool) -> Vec<IpAddr> {
    let kept = || pool.members.iter().filter(|member| !prune || stays(member, wanted));
    let addresses: BTreeSet<IpAddr> = kept().filter_map(Member::address).collect();
    let names: BTreeSet<&str> = kept().map(|member| member.name.as_str()).collect();
    let is_missing = |(address, name): &(&IpAddr, &String)| {
        !addresses.contains(address) && (prune || !names.contains(name.as_str()))
    };
    wanted.named.iter().filter(is_missing).map(|(address, _)| *address).collect()
}

/// The pool with `joining` added, and with `prune` those that are not wanted taken out. `None` if unchanged.
pub fn edited(
    layout: &Layout,
    pool: &Entry<Pool>,
    wanted: &Members,
    joining: &[IpAddr],
    prune: bool,
) -> Result<Option<Value>, Failure> {
    check_type(layout, pool)?;
    let joining: BTreeSet<&IpAddr> = joining.iter().collect();
    let added: Vec<IpAddr> =
        missing(&pool.view, wanted, prune).into_iter().filter(|address| joining.contains(address)).collect();
    // Nodes may have no other way out to the internet, so a pool is never emptied.
    let prune = prune && (!added.is_empty() || pool.view.members.iter().any(|member| stays(member, wanted)));
    let keeps = |member: &Member| !prune || stays(member, wanted);
    if added.is_empty() && pool.view.members.iter().all(keeps) {
        return Ok(None);
    }
    let mut json = pool.to_value().map_err(defect)?;
    let present = json["properties"][MEMBERS].as_array_mut().map(std::mem::take).unwrap_or_default();
    let kept = present.into_iter().zip(&pool.view.members).filter(|(_, member)| keeps(member));
    let (mut members, mut names): (Vec<Value>, BTreeSet<&str>) =
        kept.map(|(json, member)| (json, member.name.as_str())).unzip();
    for (address, node) in added.iter().filter_map(|address| wanted.named.get_key_value(address)) {
        // Names must be unique and at most 80 long. A node's may be taken, as when two nodes swap addresses.
        let name =
            if node.len() <= 80 && names.insert(node) { node.clone() } else { format!("node-{address}") };
        members.push(json!({"name": name, "properties": {"ipAddress": address}}));
    }
    // Older writers named the network on each member, and ARM refuses that beside the pool's own.
    for properties in members.iter_mut().filter_map(|member| member.get_mut("properties")?.as_object_mut()) {
        properties.remove("virtualNetwork");
    }
    json["properties"][MEMBERS] = members.into();
    if json["properties"]["virtualNetwork"].is_null() {
        json["properties"]["virtualNetwork"] = json!({"id": layout.settings.vnet});
    }
    Ok(Some(json))
}

pub fn write(balancer: &Balancer, pool: &Entry<Pool>, json: &Value) -> Write {
    let id = balancer.shell.id.child(Balancer::POOLS, &pool.name);
    Write::Put { id, etag: balancer.shell.etag.clone(), json: json.to_string() }
}
