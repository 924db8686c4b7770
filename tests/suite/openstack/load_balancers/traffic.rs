//! Which packets arrive where, worked out from the simulator's resources alone.

use std::net::Ipv4Addr;

use super::*;

pub const OFFICE: &str = "203.0.113.0/24";
pub const PARTNER: &str = "192.0.2.0/24";
/// One in the office, one at the partner's, and one anywhere else.
pub const CLIENTS: [&str; 3] = ["203.0.113.7", "192.0.2.7", "100.64.0.7"];

/// A way from a client to a node port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub node_port: i64,
    pub address: String,
    pub port: i64,
    pub client: &'static str,
    /// The listener's and the pool's.
    pub protocols: String,
    pub node: String,
}

pub fn contains(range: &str, address: &str) -> bool {
    let (first, length) = range.split_once('/').unwrap();
    let host_bits = 32 - length.parse::<u32>().unwrap();
    let network = |text: &str| u64::from(text.parse::<Ipv4Addr>().unwrap().to_bits()) >> host_bits;
    network(first) == network(address)
}

fn is_up(part: &Value) -> bool {
    part["admin_state_up"] != false && part["provisioning_status"] != "ERROR"
}

impl Bed {
    /// Whether the security groups of a node let a TCP packet in. Without managed groups, all are taken to pass.
    pub fn admits(&self, node: &str, port: i64, source: &str) -> bool {
        if !self.manages_groups {
            return true;
        }
        let has_address =
            |one: &Value| items(&one["fixed_ips"]).iter().any(|fixed| fixed["ip_address"] == node);
        let Some(guarded) = self.node_ports().into_iter().find(has_address) else { return false };
        self.simulator.all("security_group_rules").iter().any(|rule| {
            let ports = rule["port_range_min"].as_i64().unwrap_or(0)
                ..=rule["port_range_max"].as_i64().unwrap_or(65535);
            items(&guarded["security_groups"]).contains(&rule["security_group_id"])
                && rule["direction"] == "ingress"
                && ["", "tcp", "6"].contains(&text(&rule["protocol"]))
                && ports.contains(&port)
                && rule["remote_ip_prefix"].as_str().is_none_or(|range| contains(range, source))
        })
    }

    pub fn flows(&self) -> BTreeSet<Flow> {
        let mut flows = BTreeSet::new();
        for listener in self.simulator.all("listeners").iter().filter(|listener| is_up(listener)) {
            let balancer = self.simulator.get("loadbalancers", text(&listener["loadbalancer_id"])).unwrap();
            let pool = self.simulator.get("pools", text(&listener["default_pool_id"]));
            let Some(pool) = pool.filter(|pool| is_up(pool) && balancer["admin_state_up"] != false) else {
                continue;
            };
            let floating = self
                .simulator
                .all("floatingips")
                .into_iter()
                .find(|one| one["port_id"] == balancer["vip_port_id"]);
            let vip = text(&balancer["vip_address"]);
            let addresses =
                Vec::from_iter(floating.iter().map(|one| text(&one["floating_ip_address"])).chain([vip]));
            let ranges = items(&listener["allowed_cidrs"]);
            let is_allowed =
                |client: &&str| ranges.is_empty() || ranges.iter().any(|range| contains(text(range), client));
            for member in self.healthy_members(&pool) {
                let node = text(&member["address"]);
                let node_port = member["protocol_port"].as_i64().unwrap();
                for client in CLIENTS.into_iter().filter(is_allowed) {
                    // An amphora has an address on the members' subnet, which in these tests is the VIP's.
                    if self.admits(node, node_port, if balancer["provider"] == "ovn" { client } else { vip })
                    {
                        flows.extend(addresses.iter().map(|address| Flow {
                            node_port,
                            address: address.to_string(),
                            port: listener["protocol_port"].as_i64().unwrap(),
                            client,
                            protocols: format!(
                                "{} > {}",
                                text(&listener["protocol"]),
                                text(&pool["protocol"])
                            ),
                            node: node.into(),
                        }));
                    }
                }
            }
        }
        flows
    }

    /// Only kube-proxy's health check node port answers a monitor's HTTP request.
    fn healthy_members(&self, pool: &Value) -> Vec<Value> {
        let asks_http = |monitor: &Value| monitor["pool_id"] == pool["id"] && monitor["type"] == "HTTP";
        let needs_port = self.simulator.all("healthmonitors").iter().any(asks_http);
        let mut members = self.simulator.all(&format!("members/{}", text(&pool["id"])));
        members.retain(|member| is_up(member) && !(needs_port && member["monitor_port"].is_null()));
        members
    }

    /// The clients that get through at the Service's published address.
    pub fn clients_of(&self, service: &Service) -> BTreeSet<&'static str> {
        let is_its = |flow: &Flow| {
            flow.address == service.ingress[0].ip && flow.port == i64::from(service.ports[0].port)
        };
        self.flows().into_iter().filter(is_its).map(|flow| flow.client).collect()
    }
}
