//! Private link services, and their hold on a frontend and a subnet.

use serde_json::{Value, json};

use super::{
    Kind, all, dangling, default, edge_zone, frontend, is, items, pool, remove, require_choice,
    take_children, target, text, touch, vnet,
};
use crate::azure::{
    Cloud, network_id,
    reply::{Checked, require},
};

pub const CONNECTIONS: &str = "privateEndpointConnections";
const FRONTENDS: &str = "loadBalancerFrontendIpConfigurations";
const MAX_CONFIGURATIONS: usize = 8;

/// The lower-case ids of the frontends that a private link service is attached to.
fn frontends(link: &Value) -> impl Iterator<Item = String> {
    items(&link["properties"][FRONTENDS]).iter().map(target)
}

fn balancer_of(frontend: &str) -> &str {
    frontend.split("/frontendipconfigurations/").next().unwrap_or_default()
}

/// The frontends of this load balancer that private link services hold, each with its holder.
pub fn held<'a>(cloud: &'a Cloud, balancer: &Value) -> Vec<(String, &'a Value)> {
    let key = target(balancer);
    let pairs = all(cloud, Kind::PrivateLink).flat_map(|link| frontends(link).map(move |id| (id, link)));
    pairs.filter(|(frontend, _)| balancer_of(frontend) == key).collect()
}

/// Connections are made by their endpoints' owners, so only a write to one's own URL changes them.
pub fn check(cloud: &Cloud, new: &mut Value, old: Option<&Value>, connection: Option<&str>) -> Checked {
    if connection.is_none() {
        new["properties"][CONNECTIONS] =
            old.map_or(Value::Null, |old| old["properties"][CONNECTIONS].clone());
        check_frontends(cloud, new)?;
        check_configurations(cloud, new)?;
    }
    new["properties"][CONNECTIONS] = take_children(new, CONNECTIONS)?.into();
    let name = text(&new["name"]);
    let guid = text(&new["properties"]["resourceGuid"]);
    let alias = format!("{}.{guid}.{}.azure.privatelinkservice", name.to_lowercase(), text(&new["location"]));
    let group = text(&new["id"]).split('/').nth(4).unwrap_or_default();
    let interface = network_id(group, &format!("networkInterfaces/{name}.nic.{guid}"));
    let properties = &mut new["properties"];
    properties["alias"] = alias.into();
    properties["networkInterfaces"] = json!([{"id": interface}]);
    default(properties, json!({"fqdns": [], "enableProxyProtocol": false}));
    Ok(())
}

fn check_frontends(cloud: &Cloud, new: &mut Value) -> Checked {
    let id = text(&new["id"]);
    let references = items(&new["properties"][FRONTENDS]);
    require(!references.is_empty(), "PrivateLinkServiceMustHaveLoadBalancerFrontend", || {
        format!("{id} needs a frontend.")
    })?;
    let mut resolved = Vec::new();
    for reference in references {
        let key = target(reference);
        let balancer =
            cloud.resources.get(balancer_of(&key)).filter(|balancer| balancer["location"] == new["location"]);
        let balancer = balancer.ok_or_else(|| dangling(reference, new))?;
        let found =
            items(&balancer["properties"]["frontendIPConfigurations"]).iter().find(|own| target(own) == key);
        let found = found.ok_or_else(|| dangling(reference, new))?;
        edge_zone::require_same(new, balancer)?;
        require(
            is(&balancer["sku"]["name"], "Standard"),
            "PrivateLinkServiceRequiresStandardLoadBalancer",
            || format!("{id} needs a Standard load balancer."),
        )?;
        require(!frontend::is_ipv6(cloud, found), "PrivateLinkServiceDoesNotSupportIPv6", || {
            format!("{id} needs an IPv4 frontend.")
        })?;
        let pools = items(&balancer["properties"]["backendAddressPools"]);
        require(
            pools.iter().all(|own| pool::addresses(own).next().is_none()),
            "PrivateLinkServiceIsNotSupportedForIPBasedLoadBalancer",
            || format!("{id} needs a load balancer whose pools hold interfaces, and not addresses."),
        )?;
        let mut others = held(cloud, balancer);
        others.retain(|(_, holder)| !is(&holder["id"], id));
        require(
            others.iter().all(|(taken, _)| *taken != key),
            "LoadBalancerFrontendIsUsedByAnotherPrivateLinkService",
            || format!("{} has another private link service.", text(&found["id"])),
        )?;
        let most = cloud.settings.max_private_links;
        require(others.len() < most, "PrivateLinkServicesPerLoadBalancerLimitReached", || {
            format!("{} may have {most} private link services.", text(&balancer["id"]))
        })?;
        resolved.push(json!({"id": found["id"]}));
    }
    new["properties"][FRONTENDS] = resolved.into();
    Ok(())
}

fn check_configurations(cloud: &Cloud, new: &mut Value) -> Checked {
    let mut configurations = take_children(new, "ipConfigurations")?;
    let id = text(&new["id"]);
    require(
        (1..=MAX_CONFIGURATIONS).contains(&configurations.len()),
        "PrivateLinkServiceIpConfigurationCountLimitReached",
        || format!("{id} needs 1 to {MAX_CONFIGURATIONS} IP configurations."),
    )?;
    let mut taken = vnet::taken_by_others(cloud, new);
    let is_alone = configurations.len() == 1;
    for configuration in &mut configurations {
        let defaults = json!({"privateIPAllocationMethod": "Dynamic", "privateIPAddressVersion": "IPv4", "primary": is_alone});
        default(&mut configuration["properties"], defaults);
        require_choice(configuration, "privateIPAddressVersion", &["IPv4"])?;
        let reference = &configuration["properties"]["subnet"];
        let subnet =
            vnet::subnet(cloud, reference, &new["location"]).ok_or_else(|| dangling(reference, new))?;
        require(
            allows_links(subnet),
            "PrivateLinkServiceCannotBeCreatedInSubnetThatHasNetworkPoliciesEnabled",
            || format!("{} has privateLinkServiceNetworkPolicies enabled.", text(&subnet["id"])),
        )?;
        let properties = &mut configuration["properties"];
        properties["subnet"] = json!({"id": subnet["id"]});
        if is(&properties["privateIPAllocationMethod"], "Static") {
            vnet::claim(vnet::range(subnet, false)?, text(&properties["privateIPAddress"]), id, &mut taken)?;
        } else {
            remove(properties, &["privateIPAddress"]);
        }
    }
    let primaries = configurations.iter().filter(|each| each["properties"]["primary"] == true).count();
    require(primaries == 1, "PrivateLinkServiceMustHaveOnePrimaryIpConfiguration", || {
        format!("{id} has {primaries} primary IP configurations.")
    })?;
    new["properties"]["ipConfigurations"] = configurations.into();
    Ok(())
}

pub fn allows_links(subnet: &Value) -> bool {
    is(&subnet["properties"]["privateLinkServiceNetworkPolicies"], "Disabled")
}

/// Whether a private link service has an address in this subnet.
pub fn uses_subnet(cloud: &Cloud, subnet: &Value) -> bool {
    let mut configurations =
        all(cloud, Kind::PrivateLink).flat_map(|link| items(&link["properties"]["ipConfigurations"]));
    configurations.any(|configuration| target(&configuration["properties"]["subnet"]) == target(subnet))
}

/// Writing or deleting a private link service changes the ETag of its load balancer.
pub fn touch_balancers(cloud: &mut Cloud, key: &str) {
    for frontend in cloud.resources.get(key).into_iter().flat_map(frontends).collect::<Vec<_>>() {
        touch(cloud, balancer_of(&frontend));
    }
}
