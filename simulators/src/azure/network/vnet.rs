//! Virtual networks and their subnets.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{dangling, default, is, items, take_children, target, text};
use crate::azure::{
    Cloud,
    reply::{Checked, require},
};

pub fn check(cloud: &Cloud, new: &mut Value, old: Option<&Value>) -> Checked {
    default(
        &mut new["properties"],
        json!({"privateEndpointVNetPolicies": "Disabled", "virtualNetworkPeerings": [],
            "enableDdosProtection": false}),
    );
    // Unlike other lists, subnets survive a write that does not mention them.
    if let Some(old) = old {
        default(&mut new["properties"], json!({"subnets": old["properties"]["subnets"]}));
    }
    let mut subnets = take_children(new, "subnets")?;
    for subnet in &mut subnets {
        let is_inside =
            range(subnet).is_some_and(|range| address_space(new).any(|space| space.contains(&range)));
        require(is_inside, "NetcfgSubnetRangeOutsideVnet", || {
            format!("{} is outside its network.", text(&subnet["id"]))
        })?;
        for reference in
            ["networkSecurityGroup", "routeTable"].iter().filter_map(|field| subnet["properties"].get(field))
        {
            cloud
                .resources
                .get(&target(reference))
                .filter(|found| found["location"] == new["location"])
                .ok_or_else(|| dangling(reference, subnet))?;
        }
        let defaults = json!({"delegations": [], "privateEndpointNetworkPolicies": "Disabled",
            "privateLinkServiceNetworkPolicies": "Enabled"});
        default(&mut subnet["properties"], defaults);
    }
    for before in old.map_or(&[][..], |old| items(&old["properties"]["subnets"])) {
        let can_go = subnets.iter().any(|subnet| is(&subnet["name"], text(&before["name"])))
            || !is_in_use(cloud, &target(before));
        require(can_go, "InUseSubnetCannotBeDeleted", || format!("{} is in use.", text(&before["id"])))?;
    }
    new["properties"]["subnets"] = subnets.into();
    Ok(())
}

pub fn address_space(vnet: &Value) -> impl Iterator<Item = IpNet> {
    items(&vnet["properties"]["addressSpace"]["addressPrefixes"])
        .iter()
        .filter_map(|prefix| text(prefix).parse().ok())
}

pub fn range(subnet: &Value) -> Option<IpNet> {
    let properties = &subnet["properties"];
    properties["addressPrefix"].as_str().or(properties["addressPrefixes"][0].as_str())?.parse().ok()
}

/// The subnet that `reference` names, if it is in `location`.
pub fn subnet<'a>(cloud: &'a Cloud, reference: &Value, location: &Value) -> Option<&'a Value> {
    let id = target(reference);
    let (vnet, name) = id.split_once("/subnets/")?;
    let vnet = cloud.resources.get(vnet).filter(|vnet| vnet["location"] == *location)?;
    items(&vnet["properties"]["subnets"]).iter().find(|subnet| is(&subnet["name"], name))
}

/// Whether a frontend is in this subnet, or in any subnet of this network.
pub fn is_in_use(cloud: &Cloud, id: &str) -> bool {
    let mut frontends = cloud
        .resources
        .values()
        .flat_map(|balancer| items(&balancer["properties"]["frontendIPConfigurations"]));
    frontends.any(|frontend| {
        format!("{}/", target(&frontend["properties"]["subnet"])).starts_with(&format!("{id}/"))
    })
}
