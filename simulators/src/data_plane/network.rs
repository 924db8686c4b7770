//! What a cloud does with packets, in terms that all clouds share.

use std::{net::IpAddr, ops::RangeInclusive, time::Duration};

use ipnet::IpNet;

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// Those that are running.
    pub machines: Vec<Machine>,
    pub frontends: Vec<Frontend>,
    /// Of several for one range, the last counts.
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    /// Frontend addresses that the machine's guest agent makes local.
    pub local_addresses: Vec<IpAddr>,
    /// The source addresses that it may send from.
    pub may_send_from: Addresses,
    /// A new connection to the machine must pass each. The first rule that matches decides, and no match denies.
    pub firewalls: Vec<Vec<Rule>>,
}

#[derive(Clone, Debug, Default)]
pub enum Addresses {
    #[default]
    Any,
    Only(Vec<IpNet>),
    Except(Vec<IpNet>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Protocol {
    #[default]
    Any,
    Tcp,
    Udp,
    Icmp,
}

pub type Ports = RangeInclusive<u16>;

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub allows: bool,
    pub sources: Addresses,
    pub destinations: Addresses,
    pub protocol: Protocol,
    /// Empty for all, as is `ports`.
    pub source_ports: Vec<Ports>,
    pub ports: Vec<Ports>,
}

/// An address and ports of a load balancer, and where they lead.
#[derive(Clone, Debug)]
pub struct Frontend {
    pub address: IpAddr,
    /// Whether the internet has a way to the address.
    pub is_public: bool,
    pub protocol: Protocol,
    /// Empty for all.
    pub ports: Vec<Ports>,
    pub clients: Addresses,
    /// Whether all connections of a client go to one backend.
    pub has_affinity: bool,
    /// Whether all backends get traffic while none is healthy.
    pub fails_open: bool,
    pub backends: Vec<Backend>,
}

#[derive(Clone, Debug)]
pub struct Backend {
    /// An address of a machine.
    pub address: IpAddr,
    pub delivery: Delivery,
    /// It is healthy while all pass.
    pub probes: Vec<Probe>,
}

/// How a packet looks when it reaches the backend.
#[derive(Clone, Copy, Debug)]
pub enum Delivery {
    /// Still addressed to the frontend, and to this port if there is one.
    Direct { port: Option<u16> },
    /// Addressed to the backend, and to this port if there is one.
    Translated { port: Option<u16> },
    /// The same, and from the load balancer's own address.
    Proxied { port: u16, source: IpAddr },
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Probe {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub port: u16,
    pub check: Check,
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Timing {
    pub interval: Duration,
    pub timeout: Duration,
    /// How many results in a row make a backend healthy, and unhealthy.
    pub passes: u64,
    pub failures: u64,
    /// Whether one reset or wrong status is enough, so that only timeouts are counted.
    pub fails_fast: bool,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Check {
    /// The port accepts a connection.
    Tcp,
    /// A GET is answered with 200.
    Http { path: String },
    /// The same over TLS, with any certificate.
    Https { path: String },
    /// A datagram is not answered with "port unreachable".
    Udp,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub range: IpNet,
    /// Packets are dropped unless it is a machine's address.
    pub next_hop: Option<IpAddr>,
}

impl Protocol {
    /// `None` for one that is not forwarded.
    pub fn parse(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "*" | "all" | "any" => Some(Self::Any),
            "tcp" => Some(Self::Tcp),
            "udp" => Some(Self::Udp),
            "icmp" => Some(Self::Icmp),
            _ => None,
        }
    }
}

/// Reads a range in CIDR form, or one address.
pub fn parse_range(text: &str) -> Option<IpNet> {
    let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.ok().map(|range| range.trunc())
}

/// Reads `80` or `80-90`.
pub fn parse_ports(text: &str) -> Option<Ports> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let ports = first.parse().ok()?..=last.parse().ok()?;
    (!ports.is_empty()).then_some(ports)
}

pub fn as_port(number: &serde_json::Value) -> Option<u16> {
    number.as_u64()?.try_into().ok()
}
