//! A load balancer's frontends, and the addresses that they take.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    address, dangling, default, edge_zone, is, items, private_link, require_choice, target, text, vnet,
};
use crate::azure::{
    Cloud,
    reply::{Checked, Refusal, require},
};

pub fn is_ipv6(cloud: &Cloud, frontend: &Value) -> bool {
    let public = cloud.resources.get(&target(&frontend["properties"]["publicIPAddress"]));
    public.map_or_else(|| is(&frontend["properties"]["privateIPAddressVersion"], "IPv6"), address::is_ipv6)
}

pub fn check(cloud: &Cloud, balancer: &Value, frontends: &mut [Value], old: Option<&Value>) -> Checked {
    let id = text(&balancer["id"]);
    let limit = cloud.settings.max_frontends;
    require(frontends.len() <= limit, "LoadBalancerFrontendIPConfigurationCountLimitReached", || {
        format!("{id} may have {limit} frontends.")
    })?;
    for (held, link) in private_link::held(cloud, balancer) {
        let stays = frontends.iter().any(|frontend| target(frontend) == held);
        require(stays, "LoadBalancerFrontendIPConfigurationInUseByPrivateLinkService", || {
            format!("{held} is used by {}.", text(&link["id"]))
        })?;
    }
    let public =
        frontends.iter().filter(|frontend| !frontend["properties"]["publicIPAddress"].is_null()).count();
    require(public == 0 || public == frontends.len(), "LoadBalancerMixesPublicAndPrivateFrontends", || {
        format!("The frontends of {id} must be all public or all private.")
    })?;
    for frontend in frontends.iter_mut() {
        default(&mut frontend["properties"], json!({"privateIPAllocationMethod": "Dynamic"}));
    }
    if public > 0 {
        check_public(cloud, balancer, frontends)
    } else {
        check_private(cloud, balancer, frontends, old)
    }
}

fn check_public(cloud: &Cloud, balancer: &Value, frontends: &mut [Value]) -> Checked {
    let mut seen = HashSet::new();
    let inside = format!("{}/", target(balancer));
    for frontend in frontends {
        let reference = &frontend["properties"]["publicIPAddress"];
        let found = cloud
            .resources
            .get(&target(reference))
            .filter(|address| address["location"] == balancer["location"]);
        let address = found.ok_or_else(|| dangling(reference, frontend))?;
        let id = text(&address["id"]);
        let holder = target(&address["properties"]["ipConfiguration"]);
        require(
            is(&address["sku"]["name"], text(&balancer["sku"]["name"])),
            "PublicIPAndLBSkuDoNotMatch",
            || format!("{} and public IP {id} are of different SKUs.", text(&balancer["id"])),
        )?;
        edge_zone::require_same(balancer, address)?;
        let is_free = seen.insert(id) && (holder.is_empty() || holder.starts_with(&inside));
        require(is_free, "PublicIPAddressInUse", || {
            format!("Public IP {id} is used by another IP configuration.")
        })?;
        let state = text(&address["properties"]["provisioningState"]);
        if state != "Succeeded" {
            let refusal =
                Refusal::new(429, "RetryableError", format!("Resource {id} is {state} and not Succeeded."));
            return Err(refusal.because("ReferencedResourceNotProvisioned"));
        }
        frontend["properties"]["publicIPAddress"] = json!({"id": id});
    }
    Ok(())
}

fn check_private(cloud: &Cloud, balancer: &Value, frontends: &mut [Value], old: Option<&Value>) -> Checked {
    let mut taken = vnet::taken_by_others(cloud, balancer);
    let earlier = old.map_or(&[][..], |old| items(&old["properties"]["frontendIPConfigurations"]));
    let mut unallocated = Vec::new();
    for frontend in frontends {
        let id = text(&frontend["id"]).to_owned();
        let reference = &frontend["properties"]["subnet"];
        let subnet = vnet::subnet(cloud, reference, &balancer["location"])
            .ok_or_else(|| dangling(reference, frontend))?;
        default(&mut frontend["properties"], json!({"privateIPAddressVersion": "IPv4"}));
        require_choice(frontend, "privateIPAddressVersion", &["IPv4", "IPv6"])?;
        let range = vnet::range(subnet, is_ipv6(cloud, frontend))?;
        let before = earlier.iter().find(|before| is(&before["id"], &id));
        require(
            before.is_none_or(|before| items(&before["zones"]) == items(&frontend["zones"])),
            "ResourceAvailabilityZonesCannotBeModified",
            || format!("The zones of {id} are fixed."),
        )?;
        let properties = &mut frontend["properties"];
        properties["subnet"] = json!({"id": subnet["id"]});
        if !is(&properties["privateIPAllocationMethod"], "Static") {
            match before.filter(|before| target(&before["properties"]["subnet"]) == target(subnet)) {
                Some(before) => {
                    properties["privateIPAddress"] = before["properties"]["privateIPAddress"].clone()
                }
                None => {
                    unallocated.push((properties, range));
                    continue;
                }
            }
        }
        vnet::claim(range, text(&properties["privateIPAddress"]), &id, &mut taken)?;
    }
    for (properties, range) in unallocated {
        let free = vnet::usable(range).find(|address| taken.insert(*address));
        properties["privateIPAddress"] =
            json!(free.ok_or_else(|| Refusal::new(400, "SubnetIsFull", format!("{range} is full.")))?);
    }
    Ok(())
}
