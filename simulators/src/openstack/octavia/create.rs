//! Making a load balancer and its parts, and the rules that hold between them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, UNIX_EPOCH},
};

use serde_json::{Value, json};

use super::{BALANCERS, Part, STATUS, members_of, schema};
use crate::openstack::{
    Cloud, PROJECT_ID,
    reply::{Checked, Refusal, conflict_if, require},
    store::{items, overlaid, singular, text},
};

fn take(body: &mut Value, field: &str) -> Value {
    body.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default()
}

fn transport(listener: &Value) -> &str {
    match text(&listener["protocol"]) {
        other @ ("UDP" | "SCTP") => other,
        _ => "TCP",
    }
}

fn endpoint(member: &Value) -> (String, Option<u64>) {
    (text(&member["address"]).into(), member["protocol_port"].as_u64())
}

fn check_pairing(listener: &Value, pool: &Value) -> Checked {
    let outer = text(&listener["protocol"]);
    let inner = text(&pool["protocol"]);
    let fits = match transport(listener) {
        "TCP" => matches!(inner, "HTTP" | "PROXY" | "PROXYV2") || (outer, inner) == ("TCP", "TCP"),
        _ => outer == inner,
    };
    require(fits, format!("The pool protocol '{inner}' is invalid while the listener protocol is '{outer}'."))
}

impl Cloud {
    pub(super) fn create(&mut self, kind: &str, mut body: Value, parts: &mut Vec<Part>) -> Checked<String> {
        schema::check(kind, &body, true, self.settings.octavia_minor)?;
        let listeners = take(&mut body, "listeners");
        let pool = take(&mut body, "default_pool");
        let common = json!({"name": "", "tags": [], "admin_state_up": true, "project_id": PROJECT_ID});
        let mut item = overlaid(overlaid(common, &schema::defaults(kind)), &body);
        match self.future_balancer(kind, &body)? {
            Some(balancer) => item["loadbalancer_id"] = balancer.into(),
            None => self.place(&mut item)?,
        }
        if let Some((_, pool)) = kind.split_once('/') {
            item["pool_id"] = pool.into();
        }
        let listener = take(&mut item, "listener_id");
        if let Some(listener) = listener.as_str() {
            let listener = self.store.get("listeners", listener)?;
            let has_pool = !listener["default_pool_id"].is_null();
            conflict_if(has_pool, "", "A default pool already exists for this listener.")?;
            check_pairing(listener, &item)?;
        }
        let vip_port = text(&item["vip_port_id"]).to_owned();
        let id = self.keep(kind, item, "PENDING_CREATE", parts)?;
        if let Ok(port) = self.store.get_mut("ports", &vip_port)
            && port["device_owner"] == "Octavia"
        {
            port["device_id"] = format!("lb-{id}").into();
        }
        if let Some(listener) = listener.as_str() {
            self.store.get_mut("listeners", listener)?["default_pool_id"] = id.as_str().into();
        }
        for listener in items(&listeners) {
            self.create("listeners", overlaid(json!({"loadbalancer_id": id}), listener), parts)?;
        }
        if !pool.is_null() {
            self.create_whole_pool(&id, pool, parts)?;
        }
        Ok(id)
    }

    /// Only a pool within a listener can bring its members and monitor.
    fn create_whole_pool(&mut self, listener: &str, mut pool: Value, parts: &mut Vec<Part>) -> Checked {
        let members = take(&mut pool, "members");
        let monitor = take(&mut pool, "healthmonitor");
        require(
            pool["name"].is_string(),
            "Pools must be named when creating a fully populated loadbalancer.",
        )?;
        let id = self.create("pools", overlaid(json!({"listener_id": listener}), &pool), parts)?;
        self.replace_members(&members_of(&id), items(&members), parts)?;
        if !monitor.is_null() {
            self.create("healthmonitors", overlaid(json!({"pool_id": id}), &monitor), parts)?;
        }
        Ok(())
    }

    /// Members are matched by address and port. A field that is left out goes back to its default, and a
    /// member's subnet never changes.
    pub(super) fn replace_members(
        &mut self,
        kind: &str,
        given: &[Value],
        parts: &mut Vec<Part>,
    ) -> Checked<String> {
        let distinct = BTreeSet::from_iter(given.iter().map(endpoint));
        require(distinct.len() == given.len(), "Member must be updated only once in the same request.")?;
        given.iter().try_for_each(|member| schema::check(kind, member, true, self.settings.octavia_minor))?;
        let mut held =
            BTreeMap::from_iter(self.store.all(kind).map(|member| (endpoint(member), member.clone())));
        for member in given {
            match held.remove(&endpoint(member)) {
                Some(old) => {
                    let fixed = json!({"subnet_id": old["subnet_id"]});
                    let changed = overlaid(overlaid(old, &schema::defaults(kind)), member);
                    self.keep(kind, overlaid(changed, &fixed), "PENDING_UPDATE", parts)?
                }
                None => self.create(kind, member.clone(), parts)?,
            };
        }
        held.values().try_for_each(|member| self.doom(kind, text(&member["id"]), parts).map(drop))?;
        Ok(String::new())
    }

    /// Gives a new load balancer its port and address.
    fn place(&mut self, balancer: &mut Value) -> Checked {
        if self.store.all(BALANCERS).count() >= self.settings.max_balancers {
            return Err(Refusal::new(403, "", "Quota has been met for resources: Load Balancer"));
        }
        let now = UNIX_EPOCH + Duration::from_secs(1_700_000_000) + self.started.elapsed();
        balancer["created_at"] =
            humantime::format_rfc3339_seconds(now).to_string().trim_end_matches('Z').into();
        if balancer["provider"].is_null() {
            balancer["provider"] = self.settings.default_provider.as_str().into();
        }
        let provider = text(&balancer["provider"]);
        require(
            matches!(provider, "amphora" | "octavia" | "ovn"),
            format!("Provider '{provider}' is not enabled."),
        )?;
        let unknown = |refusal: Refusal| Refusal::bad(format!("Validation failure: {}", refusal.message));
        let port = match balancer["vip_port_id"].as_str() {
            Some(port) => {
                let device = text(&self.store.get("ports", port).map_err(unknown)?["device_id"]);
                require(device.is_empty(), format!("Port {port} is already used by device {device}"))?;
                port.to_owned()
            }
            None => {
                let network = &balancer["vip_network_id"];
                let subnet = match balancer["vip_subnet_id"].as_str() {
                    Some(subnet) => Some(self.store.get("subnets", subnet).map_err(unknown)?),
                    None => self.subnets_of(network).map_err(unknown)?.first().copied(),
                };
                let subnet = subnet.filter(|subnet| network.is_null() || subnet["network_id"] == *network);
                let subnet =
                    subnet.ok_or_else(|| Refusal::bad("Supplied network does not contain the subnet."))?;
                self.add_port(json!({"network_id": subnet["network_id"], "device_owner": "Octavia",
                    "fixed_ips": [{"subnet_id": subnet["id"], "ip_address": balancer["vip_address"]}]}))?
            }
        };
        let port = self.store.get("ports", &port).map_err(unknown)?;
        let fixed = &port["fixed_ips"][0];
        let vip = json!({"vip_port_id": port["id"], "vip_network_id": port["network_id"],
            "vip_subnet_id": fixed["subnet_id"], "vip_address": fixed["ip_address"]});
        *balancer = overlaid(balancer.take(), &vip);
        Ok(())
    }

    /// Stores a new or changed item, if it fits in with the others.
    pub(super) fn keep(
        &mut self,
        kind: &str,
        mut item: Value,
        status: &str,
        parts: &mut Vec<Part>,
    ) -> Checked<String> {
        if kind != BALANCERS {
            self.check_part(kind, &item, self.store.get(BALANCERS, text(&item["loadbalancer_id"]))?)?;
        }
        item[STATUS] = status.into();
        let id = self.store.insert(kind, item);
        parts.push((kind.into(), id.clone()));
        Ok(id)
    }

    fn check_part(&self, kind: &str, item: &Value, balancer: &Value) -> Checked {
        let mut others = self.store.all(kind).filter(|other| other["id"] != item["id"]);
        let protocol = text(&item["protocol"]);
        let is_ovn = balancer["provider"] == "ovn";
        let is_beyond_ovn = protocol.contains("HTTP")
            || protocol.contains("PROXY")
            || item["type"] == "HTTP"
            || !item["allowed_cidrs"].is_null()
            || item["lb_algorithm"].as_str().is_some_and(|method| method != "SOURCE_IP_PORT");
        if is_ovn && is_beyond_ovn {
            return Err(Refusal::new(501, "", "Provider 'ovn' does not support a requested option."));
        }
        if !is_ovn && item["lb_algorithm"] == "SOURCE_IP_PORT" {
            return Err(Refusal::new(501, "", "Provider 'amphora' does not support a requested option."));
        }
        match singular(kind) {
            "listener" => {
                let is_rival = |other: &Value| {
                    ["loadbalancer_id", "protocol_port"].iter().all(|field| other[field] == item[field])
                        && transport(other) == transport(item)
                };
                conflict_if(
                    others.any(is_rival),
                    "",
                    "Another Listener on this Load Balancer is already using the port",
                )?;
                if let Some(id) = item["default_pool_id"].as_str() {
                    let pool = self.store.get("pools", id)?;
                    if pool["loadbalancer_id"] != item["loadbalancer_id"] {
                        return Err(Refusal::new(404, "", format!("Pool {id} not found.")));
                    }
                    check_pairing(item, pool)?;
                }
                let is_ipv6 = |address: &Value| text(address).contains(':');
                let fit = items(&item["allowed_cidrs"])
                    .iter()
                    .all(|cidr| is_ipv6(cidr) == is_ipv6(&balancer["vip_address"]));
                require(fit, "CIDR IP version incompatible with all VIPs IP version.")?;
                let has_headers =
                    item["insert_headers"].as_object().is_some_and(|headers| !headers.is_empty());
                require(!has_headers || protocol.contains("HTTP"), "insert_headers needs an HTTP listener.")?;
                let has_certificate = item["default_tls_container_ref"].is_string();
                require(
                    has_certificate == (protocol == "TERMINATED_HTTPS"),
                    "Only TERMINATED_HTTPS has a certificate.",
                )
            }
            "member" => {
                let is_twin = |other: &Value| {
                    other["address"] == item["address"] && other["protocol_port"] == item["protocol_port"]
                };
                conflict_if(
                    others.any(is_twin),
                    "",
                    "Another member on this pool is already using the ip and port",
                )?;
                item["subnet_id"]
                    .as_str()
                    .map_or(Ok(()), |subnet| self.store.get("subnets", subnet).map(drop))
            }
            "healthmonitor" => {
                conflict_if(
                    others.any(|other| other["pool_id"] == item["pool_id"]),
                    "",
                    "This pool has a monitor",
                )?;
                let is_datagram = transport(self.store.get("pools", text(&item["pool_id"]))?) != "TCP";
                let fits = match text(&item["type"]) {
                    "UDP-CONNECT" | "SCTP" => is_datagram,
                    _ => !is_datagram || self.settings.octavia_minor >= 16,
                };
                let is_hasty = item["type"] == "UDP-CONNECT" && item["delay"].as_i64() < Some(3);
                require(!is_hasty, "The request delay value should be larger than 3 for UDP-CONNECT.")?;
                require(fits, "The monitor's type does not suit the pool's protocol.")?;
                require(
                    item["url_path"].is_null() || item["type"] == "HTTP",
                    "url_path is not a valid option.",
                )
            }
            _ => Ok(()),
        }
    }
}
