//! Public IP addresses.

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
};

use serde_json::{Value, json};

use super::{default, is, items, remove, require_choice, target, text};
use crate::azure::{
    Cloud,
    reply::{Checked, require},
};

/// The start of a range that is reserved for tests.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 10);

fn all(cloud: &Cloud) -> impl Iterator<Item = &Value> {
    cloud.resources.values().filter(|resource| is(&resource["type"], "Microsoft.Network/publicIPAddresses"))
}

pub fn check(cloud: &Cloud, new: &mut Value, old: Option<&Value>) -> Checked {
    let (id, is_standard) = (text(&new["id"]).to_owned(), is(&new["sku"]["name"], "Standard"));
    let properties = &mut new["properties"];
    default(
        properties,
        json!({"publicIPAddressVersion": "IPv4", "publicIPAllocationMethod": "Dynamic",
            "idleTimeoutInMinutes": 4, "ipTags": []}),
    );
    if is_standard {
        default(properties, json!({"ddosSettings": {"protectionMode": "VirtualNetworkInherited"}}));
    }
    for read_only in ["ipAddress", "ipConfiguration"] {
        remove(properties, &[read_only]);
        if let Some(value) = old.and_then(|old| old["properties"].get(read_only)) {
            properties[read_only] = value.clone();
        }
    }
    require_choice(new, "publicIPAllocationMethod", &["Static", "Dynamic"])?;
    let is_static = is(&new["properties"]["publicIPAllocationMethod"], "Static");
    require(is_static || !is_standard, "StandardSkuPublicIPAddressesMustBeStatic", || {
        format!("{id} must be static.")
    })?;
    match old {
        Some(old) => {
            let version = |address: &Value| address["properties"]["publicIPAddressVersion"].clone();
            require(
                items(&old["zones"]) == items(&new["zones"]),
                "ResourceAvailabilityZonesCannotBeModified",
                || format!("The zones of {id} are fixed."),
            )?;
            require(version(old) == version(new), "PublicIPAddressVersionCannotBeChanged", || {
                format!("The version of {id} is fixed.")
            })?;
        }
        None => {
            let limit = cloud.settings.most_public_addresses;
            require(all(cloud).count() < limit, "PublicIPCountLimitReached", || {
                format!("The subscription may have {limit} public IPs.")
            })?;
        }
    }
    if new["properties"]["dnsSettings"].is_null() {
        return Ok(());
    }
    let label = text(&new["properties"]["dnsSettings"]["domainNameLabel"]).to_owned();
    let is_valid = (3..=63).contains(&label.len())
        && label.starts_with(|first: char| first.is_ascii_lowercase())
        && !label.ends_with('-')
        && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    require(is_valid, "InvalidDomainNameLabel", || format!("'{label}' is not a valid domain name label."))?;
    let fqdn = format!("{label}.{}.cloudapp.azure.com", text(&new["location"]));
    let is_free =
        all(cloud).all(|other| is(&other["id"], &id) || other["properties"]["dnsSettings"]["fqdn"] != fqdn);
    require(is_free, "DnsRecordInUse", || format!("{fqdn} belongs to another public IP."))?;
    new["properties"]["dnsSettings"]["fqdn"] = fqdn.into();
    Ok(())
}

/// A static address is known only once its creation has succeeded. Released ones are not handed out again.
pub fn allocate(cloud: &mut Cloud, key: &str) {
    let needs_one = |address: &Value| {
        is(&address["properties"]["publicIPAllocationMethod"], "Static")
            && address["properties"]["ipAddress"].is_null()
    };
    if !cloud.resources.get(key).is_some_and(needs_one) {
        return;
    }
    let taken: HashSet<&str> = all(cloud).map(|other| text(&other["properties"]["ipAddress"])).collect();
    let mut candidates = (cloud.addresses_given..)
        .map(|count| (count, Ipv4Addr::from(FIRST_ADDRESS.to_bits().wrapping_add(count)).to_string()));
    let Some((count, free)) = candidates.find(|(_, candidate)| !taken.contains(candidate.as_str())) else {
        return;
    };
    cloud.addresses_given = count + 1;
    if let Some(address) = cloud.resources.get_mut(key) {
        address["properties"]["ipAddress"] = free.into();
    }
}

/// The frontend ids of a load balancer, by the key of their public address.
fn used_by(cloud: &Cloud, balancer: &str) -> HashMap<String, Value> {
    let frontends = cloud
        .resources
        .get(balancer)
        .map_or(&[][..], |balancer| items(&balancer["properties"]["frontendIPConfigurations"]));
    frontends
        .iter()
        .map(|frontend| (target(&frontend["properties"]["publicIPAddress"]), frontend["id"].clone()))
        .collect()
}

pub fn attach(cloud: &mut Cloud, balancer: &str) {
    let mut used = Vec::from_iter(used_by(cloud, balancer));
    used.sort_by(|left, right| left.0.cmp(&right.0));
    for (key, frontend) in used {
        if let Some(address) = cloud
            .resources
            .get_mut(&key)
            .filter(|address| address["properties"]["ipConfiguration"]["id"] != frontend)
        {
            address["properties"]["ipConfiguration"] = json!({"id": frontend});
            touch(cloud, &key);
        }
    }
}

pub fn detach(cloud: &mut Cloud, balancer: &str) {
    let (used, inside) = (used_by(cloud, balancer), format!("{balancer}/"));
    let is_freed = |address: &&Value| {
        target(&address["properties"]["ipConfiguration"]).starts_with(&inside)
            && !used.contains_key(&target(address))
    };
    for key in all(cloud).filter(is_freed).map(target).collect::<Vec<_>>() {
        if let Some(address) = cloud.resources.get_mut(&key) {
            remove(&mut address["properties"], &["ipConfiguration"]);
            touch(cloud, &key);
        }
    }
}

/// Changes the ETag and nothing else.
fn touch(cloud: &mut Cloud, key: &str) {
    let state =
        cloud.resources.get(key).map(|address| text(&address["properties"]["provisioningState"]).to_owned());
    cloud.stamp(key, &state.unwrap_or_default());
}
