//! A load balancer's backend pools.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    net::IpAddr,
};

use serde_json::{Value, json};

use super::{check_name, dangling, default, is, items, remove, target, text, vnet};
use crate::azure::{
    Cloud,
    reply::{Checked, require},
};

pub const MEMBERS: &str = "loadBalancerBackendAddresses";
/// Read-only: an interface joins a pool by a write of its own.
pub const INTERFACES: &str = "backendIPConfigurations";
const INTERFACE: &str = "networkInterfaceIPConfiguration";

/// The members that are given by address.
pub fn addresses(pool: &Value) -> impl Iterator<Item = &str> {
    items(&pool["properties"][MEMBERS]).iter().filter_map(|member| member["properties"]["ipAddress"].as_str())
}

/// Members change only in the pool `written` through its own URL. A write of the whole load balancer
/// that lists other members succeeds and has no effect on them, as users of the real API report.
pub fn check(cloud: &Cloud, pools: &mut [Value], old: Option<&Value>, written: Option<&str>) -> Checked {
    let earlier = old.map_or(&[][..], |old| items(&old["properties"]["backendAddressPools"]));
    for before in
        earlier.iter().filter(|before| !pools.iter().any(|pool| is(&pool["name"], text(&before["name"]))))
    {
        super::interface::check_no_scale_set_uses(cloud, before)?;
    }
    for pool in pools {
        let before = earlier.iter().find(|before| is(&before["name"], text(&pool["name"])));
        remove(&mut pool["properties"], &[INTERFACES]);
        if let Some(interfaces) = before.and_then(|before| before["properties"].get(INTERFACES)) {
            pool["properties"][INTERFACES] = interfaces.clone();
        }
        if written.is_some_and(|name| is(&pool["name"], name)) {
            if let Some(members) = pool["properties"].get_mut(MEMBERS).and_then(Value::as_array_mut) {
                members.retain(|member| member["properties"][INTERFACE].is_null());
            }
            check_members(cloud, pool, old.map_or(&Value::Null, |old| &old["location"]))?;
            show_members(pool);
        } else {
            remove(&mut pool["properties"], &[MEMBERS]);
            if let Some(before) = before {
                pool["properties"][MEMBERS] = before["properties"][MEMBERS].clone();
            }
        }
        default(&mut pool["properties"], json!({MEMBERS: []}));
    }
    Ok(())
}

/// Gives the members their real size: each has an id and a type, and an interface is among them too.
pub fn show_members(pool: &mut Value) {
    if addresses(pool).next().is_none() {
        let as_member = |interface: &Value| {
            // Azure's names are as long as a GUID.
            let mut digest = DefaultHasher::new();
            target(interface).hash(&mut digest);
            json!({"name": format!("{:036x}", digest.finish()), "properties": {INTERFACE: interface}})
        };
        pool["properties"][MEMBERS] = items(&pool["properties"][INTERFACES]).iter().map(as_member).collect();
    }
    let id = text(&pool["id"]).to_owned();
    for member in pool["properties"][MEMBERS].as_array_mut().into_iter().flatten() {
        member["id"] = format!("{id}/{MEMBERS}/{}", text(&member["name"])).into();
        member["type"] = format!("Microsoft.Network/loadBalancers/backendAddressPools/{MEMBERS}").into();
    }
}

fn check_members(cloud: &Cloud, pool: &Value, location: &Value) -> Checked {
    let id = text(&pool["id"]);
    let members = items(&pool["properties"][MEMBERS]);
    let most = cloud.settings.max_pool_members;
    require(members.len() <= most, "BackendAddressCountLimitReached", || {
        format!("{id} may have {most} members.")
    })?;
    let is_of_one_kind = members.is_empty() || items(&pool["properties"][INTERFACES]).is_empty();
    require(is_of_one_kind, "BackendAddressPoolMixesAddressesAndInterfaces", || {
        format!("{id} holds interfaces, so it cannot hold addresses.")
    })?;
    let mut names = HashSet::new();
    let mut addresses = HashSet::new();
    for member in members {
        let name = text(&member["name"]);
        let address = text(&member["properties"]["ipAddress"]);
        check_name(name)?;
        require(
            names.insert(name.to_lowercase()) && addresses.insert(address),
            "DuplicateResourceName",
            || format!("{name} or {address} is in {id} twice."),
        )?;
        let reference =
            member["properties"].get("virtualNetwork").unwrap_or(&pool["properties"]["virtualNetwork"]);
        let is_mixed = [member, pool].iter().all(|owner| !owner["properties"]["virtualNetwork"].is_null());
        require(!is_mixed, "IpBasedLbShouldHaveVnetPropertyEitherOnPoolOrBackendAddressLevel", || {
            format!("{id} and {name} both name a network.")
        })?;
        let vnet = cloud
            .resources
            .get(&target(reference))
            .filter(|vnet| vnet["location"] == *location)
            .ok_or_else(|| dangling(reference, pool))?;
        let is_inside = address
            .parse()
            .is_ok_and(|address: IpAddr| vnet::address_space(vnet).any(|space| space.contains(&address)));
        require(is_inside, "BackendAddressNotInVirtualNetwork", || {
            format!("{address} is outside {}.", text(&vnet["id"]))
        })?;
    }
    Ok(())
}
