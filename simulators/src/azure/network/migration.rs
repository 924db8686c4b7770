//! `migrateToIpBased`: a pool's interfaces become addresses. The machines still name the pool afterwards.

use serde_json::{Value, json};

use super::{is, items, pool::INTERFACES, target, text};
use crate::azure::{
    Cloud,
    reply::{Checked, Refusal, require},
};

pub fn migrate(cloud: &mut Cloud, key: &str, request: &Value) -> Checked<Value> {
    let missing = |what: &str| Refusal::new(404, "NotFound", format!("There is no {what}."));
    let mut balancer = cloud.resources.get(key).cloned().ok_or_else(|| missing(key))?;
    require(is(&balancer["sku"]["name"], "Standard"), "InvalidRequestFormat", || {
        format!("{key} is not Standard.")
    })?;
    let configurations =
        cloud.resources.values().flat_map(|resource| items(&resource["properties"]["ipConfigurations"]));
    let configurations: Vec<&Value> = configurations.collect();
    let network = cloud
        .resources
        .iter()
        .find(|(key, _)| key.contains("/virtualnetworks/"))
        .map(|(_, vnet)| &vnet["id"]);
    for name in items(&request["pools"]).iter().map(text) {
        let mut pools = balancer["properties"]["backendAddressPools"].as_array_mut().into_iter().flatten();
        let pool =
            &mut pools.find(|pool| is(&pool["name"], name)).ok_or_else(|| missing(name))?["properties"];
        let member = |(position, reference): (usize, &Value)| {
            let configuration =
                configurations.iter().find(|configuration| target(configuration) == target(reference))?;
            let address = &configuration["properties"]["privateIPAddress"];
            Some(json!({"name": format!("migrated-{position}"), "properties": {"ipAddress": address}}))
        };
        pool["loadBalancerBackendAddresses"] =
            items(&pool[INTERFACES]).iter().enumerate().filter_map(member).collect();
        pool["virtualNetwork"] = json!({"id": network});
    }
    cloud.resources.insert(key.into(), balancer);
    cloud.stamp(key, "Succeeded");
    Ok(json!({"migratedPools": request["pools"]}))
}
