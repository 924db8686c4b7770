//! Addresses, forwarding rules and backend services, whose rules depend on other resources.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{are_distinct, defaults, ports};
use crate::gce::{
    State, items, kind_of,
    refusal::{Outcome, Refusal, require},
    scope_of, text,
};

fn ports_of(rule: &Value) -> Vec<(u16, u16)> {
    let listed =
        items(&rule["ports"]).iter().chain([&rule["portRange"]]).filter_map(|range| ports(text(range)));
    listed.chain((rule["allPorts"] == true).then_some((0, u16::MAX))).collect()
}

impl State {
    fn reservation(&self, ip: &Value) -> Option<(&String, &Value)> {
        self.of_kind("addresses").find(|(_, address)| address["address"] == *ip)
    }

    /// Checks the address under `key`, or gives a new one.
    fn allocate(&self, resource: &mut Value, key: &str, is_internal: bool) -> Outcome {
        let [.., high, low] = self.serial.to_be_bytes();
        if !is_internal {
            defaults(resource, json!({key: format!("198.18.{high}.{low}"), "networkTier": "PREMIUM"}));
            return Ok(());
        }
        defaults(resource, json!({"subnetwork": self.default_subnet(), "networkTier": "PREMIUM"}));
        let range = text(&self.usable(text(&resource["subnetwork"]))?["ipCidrRange"])
            .parse::<Ipv4Net>()
            .unwrap_or_default();
        let host = Ipv4Addr::new(0, 0, high | 0x80, low) & range.hostmask();
        defaults(resource, json!({key: (range.network() | host).to_string()}));
        let is_inside = text(&resource[key]).parse::<Ipv4Addr>().is_ok_and(|ip| range.contains(&ip));
        require(is_inside, key, "Requested internal IP address is outside the subnetwork CIDR range.")?;
        let holder = self
            .of_kind("instances")
            .find(|(_, it)| it["networkInterfaces"][0]["networkIP"] == resource[key]);
        holder.map_or(Ok(()), |(holder, _)| {
            Err(Refusal::invalid(key, format!("The IP is taken by '{holder}'.")))
        })
    }

    pub(super) fn address(&self, path: &str, address: &mut Value) -> Outcome {
        defaults(address, json!({"addressType": "EXTERNAL"}));
        let is_internal = address["addressType"] == "INTERNAL";
        let asked = address["address"].clone();
        require(
            is_internal || address["subnetwork"].is_null(),
            "subnetwork",
            "Only for an internal address.",
        )?;
        self.allocate(address, "address", is_internal)?;
        require(self.reservation(&asked).is_none(), "address", "Specified IP address is already reserved.")?;
        // Only an address that a rule has at this moment can be promoted.
        let has_it = |(user, rule): (&String, &Value)| {
            scope_of(user) == scope_of(path)
                && rule["IPAddress"] == asked
                && rule["networkTier"] == address["networkTier"]
        };
        let is_available = is_internal || asked.is_null() || self.of_kind("forwardingRules").any(has_it);
        require(is_available, "address", "Specified IP address is not allocated to the project.")
    }

    pub(super) fn forwarding_rule(&self, path: &str, rule: &mut Value) -> Outcome {
        defaults(rule, json!({"loadBalancingScheme": "EXTERNAL", "IPProtocol": "TCP", "description": ""}));
        let is_internal = rule["loadBalancingScheme"] == "INTERNAL";
        let asked = rule["IPAddress"].clone();
        let ways =
            [!items(&rule["ports"]).is_empty(), rule["portRange"].is_string(), rule["allPorts"] == true];
        require(
            ways.iter().filter(|is_set| **is_set).count() == 1,
            "ports",
            "Exactly one of ports, portRange and allPorts.",
        )?;
        require(
            items(&rule["ports"]).len() <= 5 && !ports_of(rule).is_empty(),
            "ports",
            "Up to five valid ports.",
        )?;
        require(
            rule["target"].is_string() != rule["backendService"].is_string(),
            "target",
            "Exactly one of it and backendService.",
        )?;
        let backend = rule["target"].as_str().unwrap_or(text(&rule["backendService"]));
        require(scope_of(backend) == scope_of(path), "target", "It must be in the rule's scope.")?;
        if let Some(service) = self.resources.get(text(&rule["backendService"])) {
            require(
                service["protocol"] == rule["IPProtocol"],
                "IPProtocol",
                "It must be the backend service's protocol.",
            )?;
            require(
                service["loadBalancingScheme"] == rule["loadBalancingScheme"],
                "loadBalancingScheme",
                "It must be the backend service's.",
            )?;
        }
        require(
            !is_internal || rule["target"].is_null() && !ways[1],
            "target",
            "An internal rule has a backend service and ports.",
        )?;
        self.allocate(rule, "IPAddress", is_internal)?;
        if let Some((first, last)) = ports(text(&rule["portRange"])) {
            rule["portRange"] = format!("{first}-{last}").into();
        }
        let reservation = self.reservation(&asked);
        require(
            is_internal || asked.is_null() || reservation.is_some(),
            "IPAddress",
            "Specified IP address is not allocated to the project.",
        )?;
        if let Some((reserved, address)) = reservation {
            self.usable(reserved)?;
            require(
                address["networkTier"] == rule["networkTier"],
                "networkTier",
                "It must be the address's.",
            )?;
            require(scope_of(reserved) == scope_of(path), "IPAddress", "It must be in the rule's scope.")?;
        }
        let is_shareable =
            !is_internal || reservation.is_some_and(|(_, it)| it["purpose"] == "SHARED_LOADBALANCER_VIP");
        let overlaps = |other: &Value| {
            ports_of(other)
                .iter()
                .any(|one| ports_of(rule).iter().any(|own| one.0 <= own.1 && own.0 <= one.1))
        };
        let clashes = |(_, other): (&String, &Value)| {
            other["IPAddress"] == asked
                && (!is_shareable || other["IPProtocol"] == rule["IPProtocol"] && overlaps(other))
        };
        require(
            !self.of_kind("forwardingRules").any(clashes),
            "IPAddress",
            "Specified IP address is in-use and would result in a conflict.",
        )
    }

    pub(super) fn backend_service(&self, path: &str, service: &mut Value, before: &Value) -> Outcome {
        defaults(
            service,
            json!({"loadBalancingScheme": "EXTERNAL", "sessionAffinity": "NONE", "timeoutSec": 30, "description": ""}),
        );
        let is_proxied = path.contains("/global/");
        let is_internal = service["loadBalancingScheme"] == "INTERNAL";
        let protocols: &[&str] = if is_proxied { &["HTTP", "HTTPS", "HTTP2"] } else { &["TCP", "UDP"] };
        require(
            protocols.contains(&text(&service["protocol"])) && !(is_proxied && is_internal),
            "protocol",
            "Not for this scheme.",
        )?;
        let is_pinned = !is_proxied && !before.is_null() && before["protocol"] != service["protocol"];
        require(
            !is_pinned || self.user_of(path).is_none(),
            "protocol",
            "It must be that of its forwarding rules.",
        )?;
        require(items(&service["healthChecks"]).len() == 1, "healthChecks", "Exactly one is required.")?;
        require(
            are_distinct(items(&service["backends"]).iter().map(|entry| &entry["group"])),
            "backends",
            "Duplicate group.",
        )?;
        let groups = Vec::from_iter(items(&service["backends"]).iter().map(|entry| text(&entry["group"])));
        for group in &groups {
            self.check_balanced_once(&groups, group, self.members_of(group))?;
        }
        if is_proxied {
            defaults(service, json!({"portName": "http", "port": 80}));
        }
        let check = self.usable(text(&service["healthChecks"][0]))?.to_string();
        for entry in service.get_mut("backends").and_then(Value::as_array_mut).into_iter().flatten() {
            defaults(entry, json!({"balancingMode": if is_proxied { "UTILIZATION" } else { "CONNECTION" }}));
            let mode = text(&entry["balancingMode"]);
            let group = text(&entry["group"]);
            let is_of_endpoints = kind_of(group) == "networkEndpointGroups";
            let rate = if is_of_endpoints { "maxRatePerEndpoint" } else { "maxRatePerInstance" };
            require(
                (mode == "CONNECTION") != is_proxied && (mode == "RATE") == entry[rate].is_number(),
                "backends",
                "Wrong mode or rate.",
            )?;
            require(
                !is_of_endpoints || mode == "RATE" && check.contains("USE_SERVING_PORT"),
                "backends",
                "Not for endpoints.",
            )?;
            let is_at_odds = |(other, theirs): (&String, &Value)| {
                other != path && (theirs["balancingMode"] == "UTILIZATION") != (mode == "UTILIZATION")
            };
            require(
                !self.balancing(group).any(is_at_odds),
                "backends",
                "The group has another balancing mode elsewhere.",
            )?;
            if is_proxied {
                defaults(entry, json!({"capacityScaler": 1.0}));
            }
        }
        Ok(())
    }
}
