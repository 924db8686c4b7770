//! Who is in a backend pool. ARM takes address members only through the pool's own URL.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, Entry, Member, Pool},
};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{World, Write, defect};
use crate::azure::{
    intent::{Footprint, Hosts, members::PoolMembers},
    layout::{BalancerId, Family, Layout},
    limits::POOL_MEMBERS,
    names::{self, Prefix},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolId {
    pub balancer_id: BalancerId,
    pub name: String,
    pub family: Family,
}

impl PoolId {
    pub fn of_nodes(layout: &Layout, balancer_id: BalancerId, family: Family) -> Self {
        Self { balancer_id, name: layout.pool(family), family }
    }

    /// The pool that a Service's rules of one family send to.
    pub fn of_service(
        layout: &Layout,
        balancer_id: BalancerId,
        own: &Footprint,
        hosts: &Hosts,
        family: Family,
    ) -> Self {
        match hosts {
            Hosts::Assigned => Self::of_nodes(layout, balancer_id, family),
            Hosts::Endpoints(_) => Self { balancer_id, name: names::local_pool(&own.name, family), family },
        }
    }

    pub fn resource(&self, layout: &Layout) -> ResourceId {
        layout.balancer(self.balancer_id).child(Balancer::POOLS, &self.name)
    }
}

/// Changing a pool's type would cut its traffic, so a pool of the other type is left alone.
pub fn check_type(layout: &Layout, pool: &Entry<Pool>) -> Result<(), Failure> {
    const KEY: &str = "loadBalancerBackendPoolConfigurationType";
    if !pool.view.is_empty() && pool.view.holds_interfaces() != layout.settings.pools_hold_interfaces {
        let actual = if pool.view.holds_interfaces() { "nodeIPConfiguration" } else { "nodeIP" };
        let message = format!(
            "{KEY}: backend pool {} is of type {actual}, and converting it would cut its traffic; for nodeIP, \
             enableMigrateToIPBasedBackendPoolAPI has Azure do it",
            pool.name
        );
        return Err(Failure::precondition("UnsupportedSetting", message).at(KEY));
    }
    Ok(())
}

pub fn is_to_be_migrated(layout: &Layout, pool: &Entry<Pool>) -> bool {
    layout.settings.migrates_pools() && pool.view.holds_interfaces()
}

/// The pool, if it exists on a Standard load balancer.
pub fn find<'a>(
    layout: &Layout,
    id: &PoolId,
    world: &'a World,
) -> Result<Option<(&'a Balancer, &'a Entry<Pool>)>, Failure> {
    let balancer = world.balancer(layout.balancer(id.balancer_id))?.filter(|balancer| balancer.is_standard);
    Ok(balancer.and_then(|balancer| Some((balancer, balancer.pools.named(&id.name)?))))
}

/// The pools of nodes, and with several configurations also the pools that Services have to themselves.
pub fn all<'a>(layout: &Layout, world: &'a World) -> Result<Vec<(PoolId, &'a Entry<Pool>)>, Failure> {
    let mut pools = Vec::new();
    for (balancer_id, balancer) in world.own_balancers(layout)?.filter(|(_, balancer)| balancer.is_standard) {
        let mut ids =
            BTreeSet::from(Family::BOTH.map(|family| PoolId::of_nodes(layout, balancer_id, family)));
        if layout.settings.has_several_pairs() {
            let ours = balancer.rules.iter().filter(|rule| Prefix::of_name(&rule.name).is_some());
            let local = ours.filter_map(|rule| rule.view.pool()).filter(|name| !layout.is_node_pool(name));
            ids.extend(local.map(|name| PoolId {
                balancer_id,
                name: name.to_lowercase(),
                family: Family::of_pool(name),
            }));
        }
        pools.extend(ids.into_iter().filter_map(|id| balancer.pools.named(&id.name).map(|pool| (id, pool))));
    }
    Ok(pools)
}

/// Those of `all` whose members cloudgate chooses.
pub fn managed<'a>(layout: &Layout, world: &'a World) -> Result<Vec<(PoolId, &'a Entry<Pool>)>, Failure> {
    let mut pools = all(layout, world)?;
    pools.retain(|(id, _)| !layout.settings.is_preconfigured(id.balancer_id.kind));
    Ok(pools)
}

/// The addresses in any pool.
pub fn addresses(layout: &Layout, world: &World) -> Result<BTreeSet<IpAddr>, Failure> {
    Ok(all(layout, world)?.into_iter().flat_map(|(_, pool)| pool.view.addresses()).collect())
}

/// The private addresses of frontends. Azure may give one the address of a machine whose Node still exists.
pub fn frontend_addresses(layout: &Layout, world: &World) -> Result<BTreeSet<IpAddr>, Failure> {
    let frontends = world.own_balancers(layout)?.flat_map(|(_, balancer)| balancer.frontends.iter());
    Ok(frontends.filter_map(|frontend| frontend.view.private_address).collect())
}

/// Whether a member stays. Only pruning removes one that `wanted` says nothing of.
pub fn stays(member: &Member, wanted: &PoolMembers, prune: bool) -> bool {
    member.address().is_none_or(|address| {
        wanted.named.contains_key(&address)
            || !wanted.elsewhere.contains(&address)
                && (!prune || wanted.without_address.contains(&member.name))
    })
}

/// The nodes that can be added. Without pruning, a node whose old address is still in the pool cannot.
pub fn missing(layout: &Layout, pool: &Pool, wanted: &PoolMembers, prune: bool) -> Vec<IpAddr> {
    let kept = || pool.members.iter().filter(|member| stays(member, wanted, prune));
    let addresses: BTreeSet<IpAddr> = kept().filter_map(Member::address).collect();
    let names: BTreeSet<&str> = kept().map(|member| member.name.as_str()).collect();
    let is_missing = |(address, name): &(&IpAddr, &String)| {
        !addresses.contains(address) && (prune || !names.contains(name.as_str()))
    };
    let room = layout.settings.limits.of(POOL_MEMBERS).saturating_sub(addresses.len());
    wanted.named.iter().filter(is_missing).map(|(address, _)| *address).take(room).collect()
}

/// The pool with `joining` added, and without those that do not stay. `None` if unchanged.
pub fn edited(
    layout: &Layout,
    pool: &Entry<Pool>,
    wanted: &PoolMembers,
    joining: &[IpAddr],
    prune: bool,
) -> Result<Option<Value>, Failure> {
    check_type(layout, pool)?;
    let joining: BTreeSet<&IpAddr> = joining.iter().collect();
    let mut added = missing(layout, &pool.view, wanted, prune);
    added.retain(|address| joining.contains(address));
    // Nodes may have no other way out to the internet, so their only pool is never emptied.
    let may_empty = layout.settings.has_several_pairs();
    let prune = prune
        && (may_empty
            || !added.is_empty()
            || pool.view.members.iter().any(|member| stays(member, wanted, true)));
    let keeps = |member: &Member| stays(member, wanted, prune);
    if added.is_empty() && pool.view.members.iter().all(keeps) {
        return Ok(None);
    }
    let mut json = pool.to_value().map_err(defect)?;
    let present = json["properties"][Pool::MEMBERS].as_array_mut().map(std::mem::take).unwrap_or_default();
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
    json["properties"][Pool::MEMBERS] = members.into();
    if json["properties"]["virtualNetwork"].is_null() {
        json["properties"]["virtualNetwork"] = json!({"id": layout.settings.vnet});
    }
    Pool::shrink(&mut json);
    Ok(Some(json))
}

pub fn write(balancer: &Balancer, pool: &Entry<Pool>, json: &Value) -> Write {
    let id = balancer.shell.id.child(Balancer::POOLS, &pool.name);
    Write::Put { id, etag: balancer.shell.etag.clone(), json: json.to_string() }
}
