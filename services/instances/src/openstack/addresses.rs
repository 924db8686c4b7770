//! A server's addresses, in stock's order. The order matters: the first InternalIP is the node's own.

use std::net::IpAddr;

use cloudgate_openstack::{
    compute::{Server, ServerAddress},
    config::Networking,
};
use cloudgate_proto::instances::v1::Address;

const INTERNAL: &str = "InternalIP";
const EXTERNAL: &str = "ExternalIP";

/// What Neutron knows of a server.
pub struct Interfaces {
    /// The fixed addresses of its active ports.
    pub active: Vec<IpAddr>,
    /// The addresses of its trunks' subports, each with its network's name.
    pub trunked: Vec<(String, IpAddr)>,
}

struct List {
    entries: Vec<(&'static str, String)>,
    ipv6_disabled: bool,
}

impl List {
    fn add(&mut self, kind: &'static str, address: impl ToString) {
        let entry = (kind, address.to_string());
        let is_barred = self.ipv6_disabled && matches!(entry.1.parse(), Ok(IpAddr::V6(_)));
        if !entry.1.is_empty() && !is_barred && !self.entries.contains(&entry) {
            self.entries.push(entry);
        }
    }
}

pub fn of(server: &Server, interfaces: &Interfaces, networking: &Networking) -> Vec<Address> {
    let mut list = List { entries: Vec::new(), ipv6_disabled: networking.ipv6_disabled };
    interfaces.active.iter().for_each(|address| list.add(INTERNAL, address));
    [&server.access_ipv4, &server.access_ipv6]
        .into_iter()
        .flatten()
        .for_each(|address| list.add(EXTERNAL, address));
    server.metadata.hostname.iter().for_each(|name| list.add("Hostname", name));

    let mut networks = server.addresses.clone();
    for (network, addr) in interfaces.trunked.iter().cloned() {
        networks.entry(network).or_default().push(ServerAddress { addr, kind: "fixed".into() });
    }
    for (network, addresses) in &networks {
        let is_public = networking.public_networks.contains(network);
        let is_internal =
            networking.internal_networks.is_empty() || networking.internal_networks.contains(network);
        for ServerAddress { addr, kind } in addresses {
            if kind == "floating" {
                list.add(EXTERNAL, addr);
            } else if is_internal && !is_public {
                list.add(INTERNAL, addr);
            } else {
                list.entries.retain(|(_, listed)| listed.parse() != Ok(*addr));
                if is_public {
                    list.add(EXTERNAL, addr);
                }
            }
        }
    }

    // Those in the first range come first, in ascending order. The rest keep their order, at the end.
    list.entries.sort_by_cached_key(|(_, address)| {
        let rank = |address: IpAddr| {
            Some((networking.sort_order.iter().position(|range| range.contains(&address))?, Some(address)))
        };
        address.parse().ok().and_then(rank).unwrap_or((usize::MAX, None))
    });
    list.entries.into_iter().map(|(kind, address)| Address { r#type: kind.into(), address }).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(networking: Networking) -> String {
        let at = |addr, kind| json!({"addr": addr, "OS-EXT-IPS:type": kind});
        let server = json!({"accessIPv4": "198.51.100.1", "accessIPv6": "", "metadata": {"hostname": "host"}, "addresses": {
            "main": [at("10.0.0.9", "fixed"), at("fd00::9", "fixed"), at("203.0.113.9", "floating")],
            "down": [at("10.0.0.3", "fixed")],
            "edge": [at("192.0.2.5", "fixed")],
        }});
        let interfaces = Interfaces {
            active: ["192.0.2.5", "10.0.0.9", "fd00::9"].map(|text| text.parse().unwrap()).into(),
            trunked: vec![("vlan".into(), "172.16.0.2".parse().unwrap())],
        };
        let addresses = of(&serde_json::from_value(server).unwrap(), &interfaces, &networking);
        let short = |address: Address| format!("{:.1}:{}", address.r#type, address.address);
        addresses.into_iter().map(short).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn addresses_come_in_stocks_order_under_each_setting() {
        let plain = Networking::default;
        let ranges = ["172.16.0.0/12", "10.0.0.0/8"].map(|range| range.parse().unwrap()).into();
        for (networking, expected) in [
            (
                plain(),
                "I:192.0.2.5 I:10.0.0.9 I:fd00::9 E:198.51.100.1 H:host I:10.0.0.3 E:203.0.113.9 I:172.16.0.2",
            ),
            (
                Networking { public_networks: vec!["edge".into()], ipv6_disabled: true, ..plain() },
                "I:10.0.0.9 E:198.51.100.1 H:host I:10.0.0.3 E:192.0.2.5 E:203.0.113.9 I:172.16.0.2",
            ),
            (
                Networking { internal_networks: vec!["vlan".into()], ..plain() },
                "E:198.51.100.1 H:host E:203.0.113.9 I:172.16.0.2",
            ),
            (
                Networking { sort_order: ranges, ..plain() },
                "I:172.16.0.2 I:10.0.0.3 I:10.0.0.9 I:192.0.2.5 I:fd00::9 E:198.51.100.1 H:host E:203.0.113.9",
            ),
        ] {
            assert_eq!(listed(networking), expected);
        }
    }
}
