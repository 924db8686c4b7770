//! What OpenStack does with packets: Octavia's TCP and UDP listeners, port security and a router's routes.

use std::{net::IpAddr, time::Duration};

use ipnet::IpNet;
use serde_json::Value;

use super::{
    Simulator,
    store::{Store, items, text},
};
use crate::data_plane::{
    Addresses, Backend, Check, Delivery, Frontend, Machine, Network, Probe, Protocol, Route, Rule, Timing,
    as_port, parse_range,
};

impl Simulator {
    pub fn network(&self) -> Network {
        let cloud = self.cloud();
        let store = &cloud.store;
        let routers = store.all("routers").filter(|router| is_on_network_of_servers(store, router));
        let routes = routers.flat_map(|router| items(&router["routes"]));
        let route = |route: &Value| {
            Some(Route {
                range: parse_range(text(&route["destination"]))?,
                next_hop: address(&route["nexthop"]),
            })
        };
        Network {
            machines: store.all("servers").filter_map(|server| machine(store, server)).collect(),
            frontends: store.all("listeners").filter_map(|it| frontends(store, it)).flatten().collect(),
            routes: routes.filter_map(route).collect(),
        }
    }
}

fn is_on_network_of_servers(store: &Store, router: &Value) -> bool {
    let networks_of = |device: &Value| {
        let ports = store.all("ports").filter(|port| port["device_id"] == device["id"]);
        Vec::from_iter(ports.map(|port| &port["network_id"]))
    };
    let own = networks_of(router);
    store.all("servers").flat_map(networks_of).any(|network| own.contains(&network))
}

fn address(value: &Value) -> Option<IpAddr> {
    text(value).parse().ok()
}

fn is_enabled(item: &&Value) -> bool {
    item["admin_state_up"] != false
}

/// A port's own addresses, and those that it is allowed besides.
fn ranges_of(port: &Value) -> impl Iterator<Item = IpNet> {
    let entries = items(&port["fixed_ips"]).iter().chain(items(&port["allowed_address_pairs"]));
    entries.filter_map(|entry| parse_range(text(&entry["ip_address"])))
}

fn machine(store: &Store, server: &Value) -> Option<Machine> {
    if server["status"] != "ACTIVE" {
        return None;
    }
    let port = store.all("ports").find(|port| port["device_id"] == server["id"])?;
    let mut machine = Machine {
        name: text(&server["name"]).into(),
        addresses: items(&port["fixed_ips"]).iter().filter_map(|it| address(&it["ip_address"])).collect(),
        ..Machine::default()
    };
    if port["port_security_enabled"] == true {
        let applies = |rule: &&Value| {
            rule["direction"] == "ingress"
                && items(&port["security_groups"]).contains(&rule["security_group_id"])
        };
        let rules = store.all("security_group_rules").filter(applies);
        // ovn-northd lets the packets of its own monitors skip every security group.
        let probers = store.all("subnets").filter_map(ovn_prober).map(IpNet::from);
        let monitors = Rule { allows: true, sources: Addresses::Only(probers.collect()), ..Rule::default() };
        machine.firewalls =
            vec![rules.filter_map(|rule| security_rule(store, rule)).chain([monitors]).collect()];
        machine.may_send_from = Addresses::Only(ranges_of(port).collect());
    }
    Some(machine)
}

/// The last address but one stands for the port that OVN's monitors have on a subnet.
fn ovn_prober(subnet: &Value) -> Option<IpAddr> {
    parse_range(text(&subnet["cidr"]))?.hosts().nth_back(1)
}

fn security_rule(store: &Store, rule: &Value) -> Option<Rule> {
    let family = parse_range(if rule["ethertype"] == "IPv6" { "::/0" } else { "0.0.0.0/0" })?;
    let sources = if rule["remote_group_id"].is_string() {
        let is_member = |port: &&Value| items(&port["security_groups"]).contains(&rule["remote_group_id"]);
        store.all("ports").filter(is_member).flat_map(ranges_of).filter(|it| family.contains(it)).collect()
    } else {
        vec![parse_range(text(&rule["remote_ip_prefix"])).unwrap_or(family)]
    };
    let ports = as_port(&rule["port_range_min"]).zip(as_port(&rule["port_range_max"]));
    Some(Rule {
        allows: true,
        sources: Addresses::Only(sources),
        protocol: Protocol::parse(rule["protocol"].as_str().unwrap_or("any"))?,
        ports: Vec::from_iter(ports.map(|(first, last)| first..=last)),
        ..Rule::default()
    })
}

/// The listener on its VIP, and on its floating IP if there is one. `None` unless it passes plain TCP or UDP on.
fn frontends(store: &Store, listener: &Value) -> Option<Vec<Frontend>> {
    let enabled = |collection: &str, id: &Value| store.get(collection, text(id)).ok().filter(is_enabled);
    let balancer = enabled("loadbalancers", &listener["loadbalancer_id"])?;
    let pool = enabled("pools", &listener["default_pool_id"])?;
    if !is_enabled(&listener) || pool["protocol"] != listener["protocol"] {
        return None;
    }
    let monitor = store.all("healthmonitors").filter(is_enabled).find(|it| it["pool_id"] == pool["id"]);
    let members = store.all(&format!("members/{}", text(&pool["id"])));
    let members = members.filter(is_enabled).filter(|member| member["weight"] != 0);
    let allowed = Vec::from_iter(items(&listener["allowed_cidrs"]).iter().map(text).filter_map(parse_range));
    let port = as_port(&listener["protocol_port"])?;
    let private = Frontend {
        address: address(&balancer["vip_address"])?,
        is_public: false,
        protocol: Protocol::parse(text(&listener["protocol"]))?,
        ports: vec![port..=port],
        clients: if allowed.is_empty() { Addresses::Any } else { Addresses::Only(allowed) },
        has_affinity: pool["session_persistence"]["type"] == "SOURCE_IP"
            || pool["lb_algorithm"] == "SOURCE_IP",
        fails_open: false,
        backends: members.filter_map(|member| backend(store, balancer, member, monitor)).collect(),
    };
    let floating = store.all("floatingips").filter(|it| it["port_id"] == balancer["vip_port_id"]);
    let public = floating.filter_map(|it| address(&it["floating_ip_address"]));
    let mut frontends =
        Vec::from_iter(public.map(|address| Frontend { address, is_public: true, ..private.clone() }));
    frontends.push(private);
    Some(frontends)
}

fn backend(store: &Store, balancer: &Value, member: &Value, monitor: Option<&Value>) -> Option<Backend> {
    let own = address(&member["address"])?;
    let port = as_port(&member["protocol_port"])?;
    // Octavia has a port on the member's subnet, or else on the VIP's. Its last address stands for that port.
    let subnet = member["subnet_id"].as_str().unwrap_or(text(&balancer["vip_subnet_id"]));
    let subnet = store.get("subnets", subnet).ok()?;
    let is_ovn = balancer["provider"] == "ovn";
    let source =
        if is_ovn { ovn_prober(subnet)? } else { parse_range(text(&subnet["cidr"]))?.hosts().next_back()? };
    if source.is_ipv4() != own.is_ipv4() {
        return None;
    }
    let probe = |monitor: &Value| {
        let path = monitor["url_path"].as_str().unwrap_or("/").into();
        Some(Probe {
            source,
            destination: address(&member["monitor_address"]).unwrap_or(own),
            port: as_port(&member["monitor_port"]).unwrap_or(port),
            check: match text(&monitor["type"]) {
                "HTTP" => Check::Http { path },
                "HTTPS" => Check::Https { path },
                "UDP-CONNECT" => Check::Udp,
                _ => Check::Tcp,
            },
            timing: Timing {
                fails_fast: false,
                interval: Duration::from_secs(monitor["delay"].as_u64()?),
                timeout: Duration::from_secs(monitor["timeout"].as_u64()?),
                passes: monitor["max_retries"].as_u64()?,
                failures: monitor["max_retries_down"].as_u64()?,
            },
        })
    };
    Some(Backend {
        address: own,
        // An amphora is a proxy, whereas OVN keeps the client's address.
        delivery: match is_ovn {
            true => Delivery::Translated { port: Some(port) },
            false => Delivery::Proxied { port, source },
        },
        probes: Vec::from_iter(monitor.and_then(probe)),
    })
}
