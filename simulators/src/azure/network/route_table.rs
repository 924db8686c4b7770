//! Route tables.

use std::{collections::HashMap, net::IpAddr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{default, is, require_choice, take_children, text};
use crate::azure::{
    Cloud,
    reply::{Checked, Refusal, require},
};

const HOP_TYPES: [&str; 5] = ["Internet", "None", "VirtualAppliance", "VirtualNetworkGateway", "VnetLocal"];
/// A tag may be followed by a region, as in `Storage.EastUS`.
const SERVICE_TAGS: [&str; 5] = ["ApiManagement", "AzureCloud", "AzureMonitor", "Sql", "Storage"];

pub fn check(cloud: &Cloud, new: &mut Value) -> Checked {
    let routes = take_children(new, "routes")?;
    let most = cloud.settings.max_routes;
    require(routes.len() <= most, "RouteCountLimitReached", || {
        format!("A route table may have {most} routes.")
    })?;
    let mut prefixes = HashMap::new();
    for route in &routes {
        let name = text(&route["name"]);
        let prefix = text(&route["properties"]["addressPrefix"]);
        let range = prefix.parse::<IpNet>().ok();
        let family = prefix.split('.').next().unwrap_or_default();
        let is_tag = SERVICE_TAGS.iter().any(|tag| tag.eq_ignore_ascii_case(family));
        require(range.map_or(is_tag, |range| range == range.trunc()), "InvalidAddressPrefixFormat", || {
            format!("Route {name} has the invalid prefix '{prefix}'.")
        })?;
        let spelling = range.map_or_else(|| prefix.to_lowercase(), |range| range.to_string());
        if let Some(other) = prefixes.insert(spelling, name) {
            let message = format!("Routes {name} and {other} have the same prefix {prefix}.");
            return Err(Refusal::new(400, "RouteConflict", message));
        }
        check_next_hop(route, range)?;
    }
    new["properties"]["routes"] = routes.into();
    default(&mut new["properties"], json!({"disableBgpRoutePropagation": false}));
    Ok(())
}

fn check_next_hop(route: &Value, range: Option<IpNet>) -> Checked {
    require_choice(route, "nextHopType", &HOP_TYPES)?;
    let name = text(&route["name"]);
    let hop = text(&route["properties"]["nextHopIpAddress"]);
    if !is(&route["properties"]["nextHopType"], "VirtualAppliance") {
        return require(hop.is_empty(), "NextHopIpAddressNotAllowed", || {
            format!("Route {name} may have a next hop address only with the type VirtualAppliance.")
        });
    }
    let fits = |hop: IpAddr| range.is_none_or(|range| range.addr().is_ipv4() == hop.is_ipv4());
    require(hop.parse().is_ok_and(fits), "InvalidNextHopIpAddress", || {
        format!("Route {name} needs a next hop address in the family of its prefix, not '{hop}'.")
    })
}
