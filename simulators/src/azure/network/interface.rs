//! Network interfaces, and the pool membership that they and scale sets declare.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Kind, all, balancer, dangling, is, items, limits, pool, remove, target, text, touch};
use crate::azure::{
    Cloud,
    reply::{Checked, require},
};

const POOLS: &str = "loadBalancerBackendAddressPools";

/// An IP configuration's reference to a pool.
struct Membership<'a> {
    pool: &'a Value,
    configuration_id: String,
    is_ipv6: bool,
}

/// Those of an interface, scale set or instance.
fn memberships(resource: &Value) -> Vec<Membership<'_>> {
    let id = text(&resource["id"]);
    let properties = &resource["properties"];
    let profile = properties
        .get("networkProfileConfiguration")
        .unwrap_or(&properties["virtualMachineProfile"]["networkProfile"]);
    let declared = items(&profile["networkInterfaceConfigurations"]).iter();
    let interfaces =
        declared.map(|interface| (interface, format!("{id}/networkInterfaces/{}", text(&interface["name"]))));
    let mut found = Vec::new();
    for (interface, id) in interfaces.chain([(resource, id.to_owned())]) {
        for configuration in items(&interface["properties"]["ipConfigurations"]) {
            found.extend(items(&configuration["properties"][POOLS]).iter().map(|pool| Membership {
                pool,
                configuration_id: format!("{id}/ipConfigurations/{}", text(&configuration["name"])),
                is_ipv6: is(&configuration["properties"]["privateIPAddressVersion"], "IPv6"),
            }));
        }
    }
    found
}

/// Every pool must exist, and they may be on one public and one internal load balancer at most.
pub fn check_pools(cloud: &Cloud, resource: &Value) -> Checked {
    let mut balancers = HashMap::new();
    let mut loads = HashMap::<String, usize>::new();
    for member in memberships(resource) {
        let key = target(member.pool);
        let id = &member.configuration_id;
        let balancer =
            key.split_once("/backendaddresspools/").and_then(|(balancer, _)| cloud.resources.get(balancer));
        let pools =
            balancer.map_or(&[][..], |balancer| items(&balancer["properties"]["backendAddressPools"]));
        let found = balancer.zip(pools.iter().find(|own| target(own) == key));
        let (balancer, pool) = found.ok_or_else(|| dangling(member.pool, resource))?;
        require(
            balancer["properties"]["provisioningState"] != "Deleting",
            "ReferencedResourceNotProvisioned",
            || format!("{id} cannot use {key} because it is in Deleting state."),
        )?;
        let fits = !balancer::families(cloud, balancer, pool).contains(&!member.is_ipv6);
        require(fits, "LoadBalancerMixesIpVersionsInBackendPool", || {
            format!("{id} is not of the IP version of the rules of {key}.")
        })?;
        require(
            pool::addresses(pool).next().is_none(),
            "BackendAddressPoolMixesAddressesAndInterfaces",
            || format!("{key} holds addresses, so it cannot hold {id}."),
        )?;
        let load = loads.entry(limits::interface_of(id)).or_default();
        *load += limits::rules_of(pool);
        limits::require_room_on_interface(cloud, id, *load)?;
        // Without a frontend it is of neither kind.
        let Some(frontend) = items(&balancer["properties"]["frontendIPConfigurations"]).first() else {
            continue;
        };
        let is_internal = frontend["properties"]["publicIPAddress"].is_null();
        let other = balancers.insert(is_internal, &balancer["id"]);
        require(
            other.is_none_or(|other| *other == balancer["id"]),
            "NetworkInterfaceUsesMultipleLoadBalancersOfSameType",
            || format!("{} would be on two load balancers of one kind.", text(&resource["id"])),
        )?;
    }
    Ok(())
}

/// Refuses to let a pool, or a load balancer, go while a scale set or one of its instances refers to it.
pub fn check_no_scale_set_uses(cloud: &Cloud, doomed: &Value) -> Checked {
    let inside = format!("{}/", target(doomed));
    let sets = cloud.resources.iter().filter(|(key, _)| key.contains("/virtualmachinescalesets/"));
    let is_used = sets
        .flat_map(|(_, resource)| memberships(resource))
        .any(|member| format!("{}/", target(member.pool)).starts_with(&inside));
    require(!is_used, "LoadBalancerInUseByVirtualMachineScaleSet", || {
        format!("A scale set uses {}.", text(&doomed["id"]))
    })
}

/// An interface of its own does not keep a pool from going: it loses its reference.
pub fn leave_deleted_pools(cloud: &mut Cloud, balancer: &str) {
    let pools =
        cloud.resources.get(balancer).map_or(&[][..], |own| items(&own["properties"]["backendAddressPools"]));
    let (pools, inside): (Vec<String>, _) = (pools.iter().map(target).collect(), format!("{balancer}/"));
    let is_gone = |pool: &Value| target(pool).starts_with(&inside) && !pools.contains(&target(pool));
    let stranded = all(cloud, Kind::Interface)
        .filter(|interface| memberships(interface).iter().any(|member| is_gone(member.pool)));
    for key in stranded.map(target).collect::<Vec<_>>() {
        let configurations = cloud
            .resources
            .get_mut(&key)
            .and_then(|own| own["properties"]["ipConfigurations"].as_array_mut());
        for configuration in configurations.into_iter().flatten() {
            if let Some(pools) = configuration["properties"].get_mut(POOLS).and_then(Value::as_array_mut) {
                pools.retain(|pool| !is_gone(pool));
            }
        }
        touch(cloud, &key);
    }
}

/// Makes each pool list the IP configurations that are in it, which changes its load balancer's ETag.
pub fn relink(cloud: &mut Cloud) {
    let mut members = HashMap::<String, Vec<Value>>::new();
    for resource in
        cloud.resources.values().filter(|resource| resource["properties"]["virtualMachineProfile"].is_null())
    {
        for member in memberships(resource) {
            members.entry(target(member.pool)).or_default().push(json!({"id": member.configuration_id}));
        }
    }
    let mut changed = Vec::new();
    for (key, balancer) in cloud.resources.iter_mut().filter(|(key, _)| key.contains("/loadbalancers/")) {
        let state = text(&balancer["properties"]["provisioningState"]).to_owned();
        for pool in balancer["properties"]["backendAddressPools"].as_array_mut().into_iter().flatten() {
            let listed = members.remove(&target(pool)).unwrap_or_default();
            if items(&pool["properties"]["backendIPConfigurations"]) != listed {
                remove(&mut pool["properties"], &["backendIPConfigurations"]);
                if !listed.is_empty() {
                    pool["properties"]["backendIPConfigurations"] = listed.into();
                }
                pool::show_members(pool);
                changed.push((key.clone(), state.clone()));
            }
        }
    }
    changed.iter().for_each(|(key, state)| cloud.stamp(key, state));
}
