//! Network interfaces, and the pool membership that they and scale sets declare.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{dangling, items, remove, target, text};
use crate::azure::{
    Cloud,
    reply::{Checked, require},
};

/// Each pool that an interface, scale set or instance refers to, with the id of the IP configuration that does.
fn memberships(resource: &Value) -> Vec<(&Value, String)> {
    let (id, properties) = (text(&resource["id"]), &resource["properties"]);
    let profile = properties
        .get("networkProfileConfiguration")
        .unwrap_or(&properties["virtualMachineProfile"]["networkProfile"]);
    let declared = items(&profile["networkInterfaceConfigurations"]).iter();
    let interfaces =
        declared.map(|interface| (interface, format!("{id}/networkInterfaces/{}", text(&interface["name"]))));
    let mut found = Vec::new();
    for (interface, id) in interfaces.chain([(resource, id.to_owned())]) {
        for configuration in items(&interface["properties"]["ipConfigurations"]) {
            let pools = items(&configuration["properties"]["loadBalancerBackendAddressPools"]).iter();
            found.extend(
                pools.map(|pool| (pool, format!("{id}/ipConfigurations/{}", text(&configuration["name"])))),
            );
        }
    }
    found
}

/// Every pool must exist, and they may be on one public and one internal load balancer at most.
pub fn check_pools(cloud: &Cloud, resource: &Value) -> Checked {
    let mut balancers = HashMap::new();
    for (reference, _) in memberships(resource) {
        let pool = target(reference);
        let balancer =
            pool.split_once("/backendaddresspools/").and_then(|(balancer, _)| cloud.resources.get(balancer));
        let has_pool = |balancer: &&Value| {
            items(&balancer["properties"]["backendAddressPools"]).iter().any(|own| target(own) == pool)
        };
        let balancer = balancer.filter(has_pool).ok_or_else(|| dangling(reference, resource))?;
        let is_internal =
            balancer["properties"]["frontendIPConfigurations"][0]["properties"]["publicIPAddress"].is_null();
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
        .any(|(pool, _)| format!("{}/", target(pool)).starts_with(&inside));
    require(!is_used, "LoadBalancerInUseByVirtualMachineScaleSet", || {
        format!("A scale set uses {}.", text(&doomed["id"]))
    })
}

/// Makes each pool list the IP configurations that are in it, which changes its load balancer's ETag.
pub fn relink(cloud: &mut Cloud) {
    let mut members = HashMap::<String, Vec<Value>>::new();
    for resource in
        cloud.resources.values().filter(|resource| resource["properties"]["virtualMachineProfile"].is_null())
    {
        memberships(resource)
            .into_iter()
            .for_each(|(pool, id)| members.entry(target(pool)).or_default().push(json!({"id": id})));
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
                changed.push((key.clone(), state.clone()));
            }
        }
    }
    changed.iter().for_each(|(key, state)| cloud.stamp(key, state));
}
