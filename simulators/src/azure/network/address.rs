//! Public IP addresses.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use serde_json::{Value, json};

use super::{Kind, default, is, items, prefix, remove, require_choice, target, text, touch};
use crate::azure::{
    Cloud,
    reply::{Checked, require},
};

/// The starts of ranges that are reserved for tests.
const FIRST_IPV4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 10);
const FIRST_IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 1, 0, 0, 0, 10);
const IP_TAG_TYPES: [&str; 3] = ["FirstPartyUsage", "NetworkDomain", "RoutingPreference"];

fn all(cloud: &Cloud) -> impl Iterator<Item = &Value> {
    super::all(cloud, Kind::Address)
}

pub fn check(cloud: &Cloud, new: &mut Value, old: Option<&Value>) -> Checked {
    let id = text(&new["id"]).to_owned();
    let is_standard = is(&new["sku"]["name"], "Standard");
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
    require_choice(new, "publicIPAddressVersion", &["IPv4", "IPv6"])?;
    prefix::check_reference(cloud, new, old)?;
    check_ip_tags(new, old)?;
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
            let limit = cloud.settings.max_public_addresses;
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
    // A name has one A record and one AAAA record.
    let is_free = all(cloud).all(|other| {
        is(&other["id"], &id)
            || other["properties"]["dnsSettings"]["fqdn"] != fqdn
            || is_ipv6(other) != is_ipv6(new)
    });
    require(is_free, "DnsRecordInUse", || format!("{fqdn} belongs to another public IP."))?;
    new["properties"]["dnsSettings"]["fqdn"] = fqdn.into();
    Ok(())
}

pub fn is_ipv6(address: &Value) -> bool {
    is(&address["properties"]["publicIPAddressVersion"], "IPv6")
}

fn check_ip_tags(new: &Value, old: Option<&Value>) -> Checked {
    let id = text(&new["id"]);
    for tag in items(&new["properties"]["ipTags"]) {
        let is_valid =
            IP_TAG_TYPES.iter().any(|known| is(&tag["ipTagType"], known)) && !text(&tag["tag"]).is_empty();
        // The other routing preference, Microsoft's network, is the absence of the tag.
        let is_valid =
            is_valid && (!is(&tag["ipTagType"], "RoutingPreference") || is(&tag["tag"], "Internet"));
        require(is_valid, "InvalidIpTag", || format!("{id} has the invalid IP tag {tag}."))?;
    }
    let routing = |address: &Value| {
        let mut tags = items(&address["properties"]["ipTags"]).iter();
        tags.find(|tag| is(&tag["ipTagType"], "RoutingPreference")).cloned()
    };
    require(old.is_none_or(|old| routing(old) == routing(new)), "IpTagsCannotBeModified", || {
        format!("The routing preference of {id} is fixed.")
    })
}

/// A static address is known only once its creation has succeeded. Released ones are not handed out again,
/// except by a prefix.
pub fn allocate(cloud: &mut Cloud, key: &str) {
    let needs_one = |address: &Value| {
        is(&address["properties"]["publicIPAllocationMethod"], "Static")
            && address["properties"]["ipAddress"].is_null()
    };
    let Some(address) = cloud.resources.get(key).filter(|address| needs_one(address)) else { return };
    let taken: HashSet<IpAddr> =
        all(cloud).filter_map(|other| text(&other["properties"]["ipAddress"]).parse().ok()).collect();
    let numbered = |count: u32| match is_ipv6(address) {
        true => IpAddr::from(Ipv6Addr::from(FIRST_IPV6.to_bits() + u128::from(count))),
        false => IpAddr::from(Ipv4Addr::from(FIRST_IPV4.to_bits().wrapping_add(count))),
    };
    let given = cloud.addresses_given;
    let found = match cloud.resources.get(&target(&address["properties"]["publicIPPrefix"])) {
        Some(prefix) => {
            prefix::addresses(prefix).into_iter().find(|free| !taken.contains(free)).map(|free| (given, free))
        }
        None => (given..).map(|count| (count + 1, numbered(count))).find(|(_, free)| !taken.contains(free)),
    };
    let Some((given, free)) = found else { return };
    cloud.addresses_given = given;
    if let Some(address) = cloud.resources.get_mut(key) {
        address["properties"]["ipAddress"] = json!(free);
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
    let used = used_by(cloud, balancer);
    let inside = format!("{balancer}/");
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
