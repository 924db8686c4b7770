//! The limits on how many rules lead to a load balancer's members.

use std::collections::HashMap;

use serde_json::Value;

use super::{Kind, all, balancer::RULE_LISTS, items, pool, target, text};
use crate::azure::{
    Cloud,
    reply::{Checked, require},
};

fn pools(balancer: &Value) -> &[Value] {
    items(&balancer["properties"]["backendAddressPools"])
}

/// How many rules of any kind lead to a pool.
pub fn rules_of(pool: &Value) -> usize {
    RULE_LISTS.iter().map(|list| items(&pool["properties"][list]).len()).sum()
}

/// The lower-case id of the interface that has this IP configuration.
pub fn interface_of(configuration: &str) -> String {
    configuration.to_lowercase().split("/ipconfigurations/").next().unwrap_or_default().into()
}

pub fn require_room_on_interface(cloud: &Cloud, interface: &str, rules: usize) -> Checked {
    let most = cloud.settings.max_rules_per_interface;
    require(rules <= most, "LoadBalancerRulesPerNicLimitReached", || {
        format!("{rules} rules would lead to {interface}, and {most} may.")
    })
}

/// Checks a load balancer as it would be after a write.
pub fn check(cloud: &Cloud, new: &Value) -> Checked {
    let id = text(&new["id"]);
    let settings = &cloud.settings;
    let rules: usize = RULE_LISTS.iter().map(|list| items(&new["properties"][list]).len()).sum();
    require(rules <= settings.max_rules, "LoadBalancerRuleCountLimitReached", || {
        format!("{id} may have {} rules.", settings.max_rules)
    })?;
    check_frontends(cloud, new)?;
    check_interfaces(cloud, new)
}

fn check_frontends(cloud: &Cloud, new: &Value) -> Checked {
    let size =
        |pool: &Value| pool::addresses(pool).count() + items(&pool["properties"][pool::INTERFACES]).len();
    let sizes: HashMap<String, usize> = pools(new).iter().map(|pool| (target(pool), size(pool))).collect();
    let mut loads = HashMap::<String, usize>::new();
    let most = cloud.settings.max_members_times_rules;
    for rule in items(&new["properties"]["loadBalancingRules"]) {
        let frontend = &rule["properties"]["frontendIPConfiguration"];
        let load = loads.entry(target(frontend)).or_default();
        *load += sizes.get(&target(&rule["properties"]["backendAddressPool"])).unwrap_or(&0);
        require(*load <= most, "BackendIPConfigurationsPerFrontendLimitReached", || {
            format!("The members of all the rules of {} may add up to {most}.", text(&frontend["id"]))
        })?;
    }
    Ok(())
}

/// The rules of every load balancer count, over all the addresses of an interface.
fn check_interfaces(cloud: &Cloud, new: &Value) -> Checked {
    let others = all(cloud, Kind::Balancer).filter(|other| other["id"] != new["id"]);
    let pools: Vec<&Value> = others.chain([new]).flat_map(pools).collect();
    if pools.iter().copied().map(rules_of).sum::<usize>() <= cloud.settings.max_rules_per_interface {
        return Ok(());
    }
    let owners: HashMap<&str, &str> = cloud
        .resources
        .values()
        .flat_map(|interface| items(&interface["properties"]["ipConfigurations"]))
        .map(|configuration| {
            (text(&configuration["properties"]["privateIPAddress"]), text(&configuration["id"]))
        })
        .collect();
    let mut loads = HashMap::<String, usize>::new();
    for pool in pools {
        let by_address = pool::addresses(pool).map(|address| owners.get(address).copied().unwrap_or(address));
        let by_interface =
            items(&pool["properties"][pool::INTERFACES]).iter().map(|member| text(&member["id"]));
        for interface in by_address.chain(by_interface).map(interface_of) {
            let load = loads.entry(interface.clone()).or_default();
            *load += rules_of(pool);
            require_room_on_interface(cloud, &interface, *load)?;
        }
    }
    Ok(())
}
