//! Writes a [`Network`] as one nftables table, which replaces the one before it in a single step.
//!
//! The first packet of a connection to a frontend picks a backend, and the connection is marked with that machine's
//! link. The mark routes all its packets there. Firewalls come last, and so see a packet as the machine would.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;

use super::{
    Addresses, Backend, Delivery, Frontend, GATEWAY, Machine, Network, Ports, Protocol, Rule,
    links::{INTERNET, Link, Links},
};

#[derive(Clone, Copy, PartialEq)]
enum Family {
    V4,
    V6,
}

impl Family {
    const BOTH: [Self; 2] = [Self::V4, Self::V6];

    fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    fn header(self) -> &'static str {
        if self == Self::V4 { "ip" } else { "ip6" }
    }

    /// Matches the packets of this family whose `field` is among `addresses`. `None` if there can be none.
    fn matching(self, field: &str, addresses: &Addresses) -> Option<String> {
        let own = |ranges: &[IpNet]| {
            let own = Vec::from_iter(ranges.iter().copied().filter(|range| Self::of(range.addr()) == self));
            // nftables refuses ranges that overlap.
            set(IpNet::aggregate(&own))
        };
        let all = || format!("meta nfproto {}", if self == Self::V4 { "ipv4" } else { "ipv6" });
        let header = self.header();
        match addresses {
            Addresses::Any => Some(all()),
            Addresses::Only(ranges) => Some(format!("{header} {field} {}", own(ranges)?)),
            Addresses::Except(ranges) => {
                Some(own(ranges).map_or_else(all, |ranges| format!("{header} {field} != {ranges}")))
            }
        }
    }
}

/// `None` for no items, since nftables has no empty set.
fn set<T: ToString>(items: impl IntoIterator<Item = T>) -> Option<String> {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    (!items.is_empty()).then(|| format!("{{ {} }}", items.join(", ")))
}

fn matching_ports(field: &str, ports: &[Ports]) -> String {
    let written = ports.iter().map(|range| match range.start() == range.end() {
        true => range.start().to_string(),
        false => format!("{}-{}", range.start(), range.end()),
    });
    set(written).map_or_else(String::new, |ports| format!("{field} {ports}"))
}

fn matching_protocol(protocol: Protocol, needs_ports: bool) -> &'static str {
    match protocol {
        Protocol::Any if needs_ports => "meta l4proto { tcp, udp }",
        Protocol::Any => "",
        Protocol::Tcp => "meta l4proto tcp",
        Protocol::Udp => "meta l4proto udp",
        Protocol::Icmp => "meta l4proto { icmp, ipv6-icmp }",
    }
}

#[derive(Default)]
struct Table {
    /// Chains that other rules jump to.
    chains: Vec<String>,
    /// Picks a backend for a new connection.
    balance: Vec<String>,
    /// Gives a proxied connection the load balancer's address.
    proxy: Vec<String>,
    /// Lets a balanced connection go on while its frontend still has its backend.
    keep: Vec<String>,
    /// Drops what a machine may not send.
    spoofing: Vec<String>,
    firewalls: Vec<String>,
}

fn chain(name: &str, rules: &[String]) -> String {
    format!("  chain {name} {{\n    {}\n  }}\n", rules.join("\n    "))
}

impl Table {
    /// Adds a chain, and returns its name.
    fn add_chain(&mut self, rules: &[String]) -> String {
        let name = format!("chain{}", self.chains.len());
        self.chains.push(chain(&name, rules));
        name
    }

    fn add_frontend(&mut self, frontend: &Frontend, links: &Links, is_healthy: impl Fn(&Backend) -> bool) {
        let family = Family::of(frontend.address);
        let header = family.header();
        let protocol = matching_protocol(frontend.protocol, true);
        let connection = format!(
            "ct original {header} daddr {} {protocol} {}",
            frontend.address,
            matching_ports("ct original proto-dst", &frontend.ports)
        );
        let members = Vec::from_iter(frontend.backends.iter().filter(|it| Family::of(it.address) == family));
        let marks = BTreeSet::from_iter(members.iter().filter_map(|it| Some(links.to(it.address)?.0)));
        self.keep.extend(set(marks).map(|marks| format!("{connection} ct mark {marks} accept")));

        let mut chosen = Vec::from_iter(members.iter().copied().filter(|backend| is_healthy(backend)));
        if chosen.is_empty() && frontend.fails_open {
            chosen = members;
        }
        let mut choices = Vec::new();
        for (index, backend) in chosen.into_iter().enumerate() {
            // A member that is no running machine loses its share of the connections.
            let verdict = match links.to(backend.address) {
                Some(link) => format!("goto {}", self.add_backend(frontend, backend, link, &connection)),
                None => "drop".into(),
            };
            choices.push(format!("{index} : {verdict}"));
        }
        let count = choices.len();
        let (Some(choices), Some(clients)) = (set(choices), family.matching("saddr", &frontend.clients))
        else {
            return;
        };
        let side = if frontend.is_public { String::new() } else { format!("iifname != {INTERNET}") };
        let flow = if frontend.has_affinity { "" } else { ". th sport" };
        // The seed is fixed, so that a client keeps its backend when the table is replaced.
        self.balance.push(format!(
            "{side} {connection} {clients} jhash {header} saddr {flow} mod {count} seed 1 vmap {choices}"
        ));
    }

    /// Returns the chain that sends a new connection to the backend.
    fn add_backend(
        &mut self,
        frontend: &Frontend,
        backend: &Backend,
        link: Link,
        connection: &str,
    ) -> String {
        let address = backend.address;
        let mark = link.0;
        let header = Family::of(address).header();
        let protocol = matching_protocol(frontend.protocol, true);
        let to = |address: IpAddr, port: u16| {
            format!("{protocol} dnat {header} to {}", SocketAddr::new(address, port))
        };
        let delivery = match backend.delivery {
            Delivery::Direct { port: None } => "accept".into(),
            Delivery::Direct { port: Some(port) } => to(frontend.address, port),
            Delivery::Translated { port: None } => format!("dnat {header} to {address}"),
            Delivery::Translated { port: Some(port) } => to(address, port),
            Delivery::Proxied { port, source } => {
                self.proxy.push(format!("{connection} ct mark {mark} snat {header} to {source}"));
                to(address, port)
            }
        };
        self.add_chain(&[format!("ct mark set {mark}"), delivery])
    }

    fn add_machine(&mut self, machine: &Machine, link: Link) {
        let permitted = Family::BOTH.map(|family| family.matching("saddr", &machine.may_send_from));
        let mut rules = Vec::from_iter(permitted.into_iter().flatten().map(|it| format!("{it} return")));
        rules.push("drop".into());
        let name = self.add_chain(&rules);
        self.spoofing.push(format!("iifname {link} jump {name}"));

        for firewall in &machine.firewalls {
            let in_both = |rule| Family::BOTH.map(|family| firewall_rule(rule, family));
            let mut rules = Vec::from_iter(firewall.iter().flat_map(in_both).flatten());
            rules.push("drop".into());
            let name = self.add_chain(&rules);
            self.firewalls.push(format!("oifname {link} jump {name}"));
        }
    }

    fn finish(self) -> String {
        let hooked = |name: &str, hook: &str, first: &[&str], rules: &[String], last: &[&str]| {
            let fixed = |lines: &[&str]| Vec::from_iter(lines.iter().map(|line| line.to_string()));
            chain(name, &[vec![format!("type {hook};")], fixed(first), rules.to_vec(), fixed(last)].concat())
        };
        let from_gateway = format!("ip saddr {GATEWAY} accept");
        let from_internet = format!("iifname {INTERNET} drop");
        let hooks = [
            hooked("balance", "nat hook prerouting priority -100", &[], &self.balance, &[]),
            hooked(
                "steer",
                "filter hook prerouting priority -90",
                &["ct direction original meta mark set ct mark"],
                &[],
                &[],
            ),
            hooked("spoofing", "filter hook forward priority -10", &[], &self.spoofing, &[]),
            hooked(
                "keep",
                "filter hook forward priority 0",
                &["ct direction reply accept", "ct state related accept"],
                &self.keep,
                // The internet reaches nothing but frontends.
                &["ct mark != 0 drop", &from_internet],
            ),
            hooked("proxy", "nat hook postrouting priority 100", &[], &self.proxy, &[]),
            hooked(
                "firewalls",
                "filter hook postrouting priority 110",
                &[
                    "ct state established,related accept",
                    &from_gateway,
                    "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept",
                ],
                &self.firewalls,
                &[],
            ),
        ];
        // Emptying the table keeps its hooks in place under traffic. Declaring it first lets that succeed the first time too.
        let chains = self.chains.concat() + &hooks.concat();
        format!("table inet cloud\nflush table inet cloud\ntable inet cloud {{\n{chains}}}\n")
    }
}

fn firewall_rule(rule: &Rule, family: Family) -> Option<String> {
    let has_ports = !rule.ports.is_empty() || !rule.source_ports.is_empty();
    let mut parts = vec![
        family.matching("saddr", &rule.sources)?,
        family.matching("daddr", &rule.destinations)?,
        matching_protocol(rule.protocol, has_ports).into(),
    ];
    if rule.protocol != Protocol::Icmp {
        parts.extend([
            matching_ports("th sport", &rule.source_ports),
            matching_ports("th dport", &rule.ports),
        ]);
    }
    parts.push(if rule.allows { "return" } else { "drop" }.into());
    Some(parts.join(" "))
}

pub fn render(network: &Network, links: &Links, is_healthy: impl Fn(&Backend) -> bool) -> String {
    let mut table = Table::default();
    for frontend in &network.frontends {
        table.add_frontend(frontend, links, &is_healthy);
    }
    for machine in &network.machines {
        if let Some(link) = links.of_machine(&machine.name) {
            table.add_machine(machine, link);
        }
    }
    table.finish()
}
