//! Extra routes.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::ports::range;
use crate::openstack::{
    Cloud,
    reply::{Checked, Refusal, require},
    store::{items, only_fields, text},
};

impl Cloud {
    pub(super) fn router_changes(&self, old: &Value, action: &[&str], body: Value) -> Checked<Value> {
        only_fields(&body, "routes")?;
        let held = items(&old["routes"]);
        let given = items(&body["routes"]);
        require(HashSet::<&Value>::from_iter(given).len() == given.len(), "Duplicate hostroute.")?;
        let others = held.iter().filter(|route| !given.contains(route));
        let routes: Vec<&Value> = match (action, self.settings.atomic_routes) {
            ([], _) => given.iter().collect(),
            (["add_extraroutes"], true) => others.chain(given).collect(),
            (["remove_extraroutes"], true) => others.collect(),
            _ => return Err(Refusal::unknown_path()),
        };
        let most = self.settings.max_routes;
        if routes.len() > most && self.settings.has_route_quota {
            return Err(Refusal::new(409, "OverQuota", "Quota exceeded for resources: ['router_route']."));
        }
        if routes.len() > most {
            let message = format!("The number of routes exceeds the maximum {most}.");
            return Err(Refusal::new(400, "RoutesExhausted", message));
        }
        let ports = self.store.all("ports").filter(|port| port["device_id"] == old["id"]);
        let subnets = ports.flat_map(|port| items(&port["fixed_ips"])).map(|fixed| text(&fixed["subnet_id"]));
        let connected =
            subnets.map(|id| range(&self.store.get("subnets", id)?["cidr"])).collect::<Checked<Vec<_>>>()?;
        for route in &routes {
            only_fields(route, "destination nexthop")?;
            let destination = range(&route["destination"])?;
            let hop = range(&route["nexthop"])?;
            require(destination == destination.trunc(), format!("'{destination}' isn't a recognized CIDR."))?;
            if !connected.iter().any(|subnet| subnet.contains(&hop)) {
                let message =
                    format!("Invalid format for routes: {route}, the nexthop is not connected with router");
                return Err(Refusal::new(400, "InvalidRoutes", message));
            }
        }
        Ok(json!({"routes": routes}))
    }
}
