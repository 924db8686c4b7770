//! Public IP prefixes, and the addresses that are taken from them.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Kind, all, dangling, default, is, require_choice, require_number, target, text};
use crate::azure::{
    Cloud,
    reply::{Checked, Refusal, require},
};

pub fn check(cloud: &Cloud, new: &mut Value, old: Option<&Value>) -> Checked {
    default(new, json!({"sku": {"name": "Standard", "tier": "Regional"}}));
    default(&mut new["properties"], json!({"publicIPAddressVersion": "IPv4", "ipTags": []}));
    require_choice(new, "publicIPAddressVersion", &["IPv4", "IPv6"])?;
    let is_ipv6 = is(&new["properties"]["publicIPAddressVersion"], "IPv6");
    let length = require_number(new, "prefixLength", if is_ipv6 { 124..=127 } else { 24..=31 })?;
    if let Some(old) = old {
        require(old["properties"]["prefixLength"] == length, "PublicIpPrefixLengthCannotBeChanged", || {
            format!("The length of {} is fixed.", text(&old["id"]))
        })?;
        new["properties"]["ipPrefix"] = old["properties"]["ipPrefix"].clone();
        return Ok(());
    }
    let start =
        |block: u8| if is_ipv6 { format!("2001:db8:1:{block:x}::/") } else { format!("198.19.{block}.0/") };
    let is_free = |start: &String| {
        !all(cloud, Kind::Prefix).any(|other| text(&other["properties"]["ipPrefix"]).starts_with(start))
    };
    let free = (1..=u8::MAX).map(start).find(is_free);
    let free =
        free.ok_or_else(|| Refusal::new(400, "PublicIpPrefixCountLimitReached", "No range is left."))?;
    new["properties"]["ipPrefix"] = format!("{free}{length}").into();
    Ok(())
}

/// The public IPs that were taken from the prefix with this lower-case id.
pub fn users<'a>(cloud: &'a Cloud, id: &'a str) -> impl Iterator<Item = &'a Value> {
    all(cloud, Kind::Address).filter(move |address| target(&address["properties"]["publicIPPrefix"]) == id)
}

/// A prefix as it is read, which names the public IPs that were taken from it.
pub fn shown(cloud: &Cloud, prefix: &Value) -> Value {
    let taken = Vec::from_iter(users(cloud, &target(prefix)).map(|address| json!({"id": address["id"]})));
    let mut shown = prefix.clone();
    if !taken.is_empty() {
        shown["properties"]["publicIPAddresses"] = taken.into();
    }
    shown
}

/// Unlike a subnet, a prefix reserves none of its addresses.
pub fn addresses(prefix: &Value) -> Vec<IpAddr> {
    let range = text(&prefix["properties"]["ipPrefix"]).parse::<IpNet>().ok();
    let singles = range.and_then(|range| range.subnets(range.max_prefix_len()).ok());
    singles.into_iter().flatten().map(|single| single.addr()).collect()
}

/// Checks a public IP's reference to a prefix, if it has or had one.
pub fn check_reference(cloud: &Cloud, address: &mut Value, old: Option<&Value>) -> Checked {
    let id = text(&address["id"]);
    let reference = &address["properties"]["publicIPPrefix"];
    let key = target(reference);
    let is_kept = old.is_none_or(|old| target(&old["properties"]["publicIPPrefix"]) == key);
    require(is_kept, "PublicIpPrefixCannotBeChanged", || format!("The prefix of {id} is fixed."))?;
    if reference.is_null() {
        return Ok(());
    }
    let found = all(cloud, Kind::Prefix)
        .find(|prefix| target(prefix) == key && prefix["location"] == address["location"]);
    let prefix = found.ok_or_else(|| dangling(reference, address))?;
    require(is(&address["sku"]["name"], "Standard"), "PublicIpAndPrefixSkuDoNotMatch", || {
        format!("{id} must be Standard to come from a prefix.")
    })?;
    let version = text(&prefix["properties"]["publicIPAddressVersion"]);
    require(
        is(&address["properties"]["publicIPAddressVersion"], version),
        "PublicIpAndPrefixVersionDoNotMatch",
        || format!("{id} must be {version}, as its prefix is."),
    )?;
    let has_room = old.is_some() || users(cloud, &key).count() < addresses(prefix).len();
    require(has_room, "PublicIpPrefixOutOfIpAddressesForPublicIp", || {
        format!("{} has no address left for {id}.", text(&prefix["id"]))
    })?;
    address["properties"]["publicIPPrefix"] = json!({"id": prefix["id"]});
    Ok(())
}
