//! What a Service asks for, from its fields, its annotations and the config.

pub mod annotations;
pub mod placement;

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use cloudgate_openstack::config::Balancing;
use cloudgate_proto::{
    common::v1::{Cluster, Warning},
    loadbalancer::v1::{Ingress, IpFamily, Node, Protocol, Service},
};
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use self::{
    annotations::{ADDRESS, Annotations, CERTIFICATE, Doubts, ID, INTERNAL, KEEP, SOURCE_RANGES, short},
    placement::Networks,
};
use super::{features::Features, model::is_uuid, names::Names};
use crate::access::Access;

const MAX_SOURCES: usize = 4000;
const MAX_NUMBER: i64 = i32::MAX as i64;
/// Octavia's limit, of 24 days.
const MAX_TIMEOUT: i64 = 24 * 24 * 60 * 60 * 1000;
const METHODS: [&str; 4] = ["ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"];
/// Each annotation, with its default in milliseconds.
const TIMEOUTS: [(&str, i64); 4] = [
    ("timeout-client-data", 50_000),
    ("timeout-member-connect", 5000),
    ("timeout-member-data", 50_000),
    ("timeout-tcp-inspect", 0),
];

#[derive(Clone, Debug)]
pub struct Intent {
    pub config: Arc<Balancing>,
    pub features: Features,
    pub names: Names,
    pub warnings: Vec<Warning>,
    /// Why it cannot be ensured. It can still be deleted, and follow the nodes.
    pub problem: Option<Failure>,
    pub doubts: Doubts,
    /// The other Services that share its address or name the same load balancer.
    pub peers: Vec<Intent>,
    pub id: Option<String>,
    /// The address that was last written to its annotation.
    pub recorded_address: Option<String>,
    /// What its status says, which a copy of its manifest does not.
    pub published: Vec<Ingress>,
    pub asked_address: Option<IpAddr>,
    pub is_internal: bool,
    /// What the Service itself says about that, whatever the config does.
    pub asks_internal: Option<bool>,
    pub is_ipv6: bool,
    pub keeps_address: bool,
    pub networks: Networks,
    pub ports: Vec<Port>,
    pub health_port: Option<i32>,
    pub sources: BTreeSet<IpNet>,
    pub connection_limit: i64,
    /// In the order of [`TIMEOUTS`]. `None` if Octavia has none.
    pub timeouts: Option<[i64; 4]>,
    pub method: String,
    pub is_sticky: bool,
    pub monitor: Option<Timing>,
    /// Whether it has a monitor that neither the annotation nor the config asks for.
    pub has_default_monitor: bool,
    pub flavor: Option<String>,
    pub zone: Option<String>,
    selector: Vec<(String, String)>,
    hostname: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Port {
    pub number: i32,
    pub node_port: i32,
    pub transport: &'static str,
    pub listener_protocol: &'static str,
    pub pool_protocol: &'static str,
    pub forwards_client: bool,
    pub certificate: Option<String>,
    /// Set if the monitor asks kube-proxy over HTTP.
    pub monitor_port: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    pub delay: i64,
    pub timeout: i64,
    pub max_retries: i64,
    pub max_retries_down: i64,
}

impl Intent {
    pub fn access(&self) -> Access {
        let ports = self.ports.iter().filter_map(|port| port.number.try_into().ok());
        Access { ports: ports.collect(), sources: self.sources.clone() }
    }

    pub fn read(cluster: &Cluster, service: &Service, config: &Arc<Balancing>, features: Features) -> Self {
        let mut given = Annotations::of(service, config);
        let is_internal = config.internal || given.guard(INTERNAL);
        let asks_internal = given.raw(INTERNAL).and_then(|value| value.to_ascii_lowercase().parse().ok());
        let mut id = given.text(ID).map(|id| id.to_ascii_lowercase());
        if let Some(text) = id.take_if(|id| !is_uuid(id)) {
            given.refuse(ID, format!("{:?} is not the ID of a load balancer", short(&text)));
        }
        let is_ipv6 = service.ip_families().next() == Some(IpFamily::Ipv6);
        // Only a monitor keeps local traffic from nodes that drop it. A takeover adds none, as it writes nothing.
        let is_monitored = config.create_monitor || service.local_traffic_only && !service.adopted;
        let monitor = given.parsed("enable-health-monitor", is_monitored).then(|| timing(&mut given, config));
        let is_asked_for = config.create_monitor || given.raw("enable-health-monitor") == Some("true");
        let health_port = service.local_traffic_only.then_some(service.health_check_node_port);
        let method = given.text("lb-method").unwrap_or_else(|| config.method.clone());
        if !METHODS.contains(&method.as_str()) {
            given.refuse("lb-method", format!("{:?} is none of {}", short(&method), METHODS.join(", ")));
        }
        let asked_address = service.load_balancer_ip.trim().parse().ok();
        if asked_address.is_none() && !service.load_balancer_ip.is_empty() {
            given.problem = Some(Failure::invalid("spec.loadBalancerIP", "is no IP address"));
        }
        let mut offered = |is_offered: bool, reason, key, configured| {
            let value = given.text_or(key, configured);
            if value.is_some() && !is_offered {
                given.warn(reason, key, "ignored, since this Octavia or its provider does not support it");
            }
            value.filter(|_| is_offered)
        };
        let flavor = offered(features.flavors, "AnnotationWithoutEffect", "flavor-id", &config.flavor_id);
        let ignored = "LoadBalancerAvailabilityZonesIgnored";
        let zone = offered(features.zones, ignored, "availability-zone", &config.availability_zone);
        for (key, _) in TIMEOUTS {
            offered(features.timeouts, "AnnotationWithoutEffect", key, &None);
        }
        let can_filter = features.source_ranges || features.is_ovn && config.manage_security_groups;
        Self {
            recorded_address: given.text(ADDRESS),
            published: service.ingress.clone(),
            keeps_address: given.guard(KEEP) || given.doubts.near_miss(KEEP).is_some(),
            networks: Networks::read(&mut given, config, is_internal),
            ports: ports(&mut given, config, features, monitor.and(health_port)),
            sources: sources(&mut given, is_ipv6, can_filter),
            connection_limit: given.number("connection-limit", -1, -1..=MAX_NUMBER),
            timeouts: features
                .timeouts
                .then(|| TIMEOUTS.map(|(key, default)| given.number(key, default, 0..=MAX_TIMEOUT))),
            has_default_monitor: monitor.is_some() && !is_asked_for,
            is_sticky: service.client_ip_affinity,
            selector: selector(&given.text_or("node-selector", &config.node_selector).unwrap_or_default()),
            hostname: given.text("hostname"),
            names: Names::new(cluster, service),
            config: config.clone(),
            warnings: given.warnings,
            problem: given.problem,
            doubts: given.doubts,
            peers: Vec::new(),
            id,
            asks_internal,
            features,
            asked_address,
            is_internal,
            is_ipv6,
            health_port,
            method,
            monitor,
            flavor,
            zone,
        }
    }

    pub fn with_peers(mut self, peers: &[Service]) -> Self {
        let read = |peer| Self::read(&self.names.cluster, peer, &self.config, self.features);
        self.peers = peers.iter().map(read).collect();
        self
    }

    pub fn without_monitor(&self) -> Self {
        let ports = self.ports.iter().map(|port| Port { monitor_port: None, ..port.clone() }).collect();
        Self { monitor: None, has_default_monitor: false, ports, ..self.clone() }
    }

    /// Whether other Services name the same load balancer.
    pub fn is_shared(&self) -> bool {
        self.id.is_some() && self.peers.iter().any(|peer| peer.id == self.id)
    }

    /// The address that its status stands for. Behind a host name, only the annotation still tells.
    pub fn published_address(&self) -> Option<&str> {
        match self.published.first()?.ip.as_str() {
            "" => self.recorded_address.as_deref(),
            address => Some(address),
        }
    }

    pub fn publishes(&self, address: &str) -> bool {
        self.published_address() == Some(address)
    }

    pub fn is_open_to_all(&self) -> bool {
        self.sources.iter().any(|range| range.prefix_len() == 0)
    }

    pub fn selects(&self, node: &Node) -> bool {
        let holds = |(key, value): &(String, String)| {
            node.labels.get(key).is_some_and(|held| value.is_empty() || held == value)
        };
        self.selector.iter().all(holds)
    }

    pub fn address_of(&self, node: &Node) -> Option<IpAddr> {
        let mut all = node.internal_ips.iter().chain(&node.external_ips).filter_map(|text| text.parse().ok());
        all.find(|address: &IpAddr| address.is_ipv6() == self.is_ipv6)
    }

    /// With the PROXY protocol, kube-proxy must not take a short cut past the load balancer.
    pub fn ingress(&self, address: &str) -> Ingress {
        let proxied = self.ports.iter().any(|port| port.pool_protocol.starts_with("PROXY"));
        let derived = (proxied && self.config.enable_ingress_hostname)
            .then(|| format!("{}.{}", address.replace(':', "-"), self.config.ingress_hostname_suffix));
        match self.hostname.clone().or(derived) {
            Some(hostname) => Ingress { hostname, ..Ingress::default() },
            None => Ingress { proxied, ..Ingress::at(address) },
        }
    }
}

impl Port {
    pub fn socket(&self) -> (&str, i32) {
        (self.transport, self.number)
    }
}

fn timing(given: &mut Annotations<'_>, config: &Balancing) -> Timing {
    let seconds = |time: std::time::Duration| i64::try_from(time.as_secs()).unwrap_or(i64::MAX);
    Timing {
        delay: given.number("health-monitor-delay", seconds(config.monitor_delay), 0..=MAX_NUMBER),
        timeout: given.number("health-monitor-timeout", seconds(config.monitor_timeout), 0..=MAX_NUMBER),
        max_retries: given.number("health-monitor-max-retries", config.monitor_max_retries.into(), 1..=10),
        max_retries_down: given.number(
            "health-monitor-max-retries-down",
            config.monitor_max_retries_down.into(),
            1..=10,
        ),
    }
}

/// `key=value` asks for that value, and `key` alone for any.
fn selector(text: &str) -> Vec<(String, String)> {
    let terms = text.split(',').map(|term| term.split_once('=').unwrap_or((term, "")));
    terms
        .map(|(key, value)| (key.trim().to_owned(), value.trim().into()))
        .filter(|(key, _)| !key.is_empty())
        .collect()
}

fn ports(
    given: &mut Annotations<'_>,
    config: &Balancing,
    features: Features,
    health_port: Option<i32>,
) -> Vec<Port> {
    let proxy = match given.raw("proxy-protocol") {
        Some("v1") => Some("PROXY"),
        Some("v2") => Some("PROXYV2"),
        _ => given.parsed("proxy-protocol", false).then_some("PROXY"),
    };
    let forwards = given.parsed("x-forwarded-for", false);
    if forwards && proxy.is_some() {
        given.refuse("x-forwarded-for", "cannot be used together with proxy-protocol");
    }
    let certificate = given.text_or(CERTIFICATE, &config.default_tls_container_ref);
    let read = |port: &cloudgate_proto::loadbalancer::v1::Port| {
        let transport = match port.protocol() {
            Protocol::Udp => "UDP",
            Protocol::Sctp => "SCTP",
            Protocol::Tcp | Protocol::Unspecified => "TCP",
        };
        let is_tcp = transport == "TCP";
        let (listener_protocol, pool_protocol) = match &certificate {
            _ if !is_tcp => (transport, transport),
            Some(_) => ("TERMINATED_HTTPS", proxy.unwrap_or("HTTP")),
            None if forwards => ("HTTP", "HTTP"),
            None => ("TCP", proxy.unwrap_or("TCP")),
        };
        let takes_http = !features.is_ovn && (transport != "UDP" || features.http_monitors_on_udp);
        Port {
            number: port.port,
            node_port: port.node_port,
            transport,
            listener_protocol,
            pool_protocol,
            forwards_client: forwards && is_tcp,
            certificate: certificate.clone().filter(|_| is_tcp),
            monitor_port: health_port.filter(|_| takes_http),
        }
    };
    given.service.ports.iter().map(read).collect()
}

/// Never empty. Octavia takes only ranges of the load balancer's own family.
fn sources(given: &mut Annotations<'_>, is_ipv6: bool, can_filter: bool) -> BTreeSet<IpNet> {
    let (field, listed): (_, Vec<&str>) = match &given.service.source_ranges[..] {
        [] => (SOURCE_RANGES, given.raw(SOURCE_RANGES).unwrap_or_default().split(',').collect()),
        ranges => ("spec.loadBalancerSourceRanges", ranges.iter().map(String::as_str).collect()),
    };
    let has_commas = listed.len() > 1;
    let listed = Vec::from_iter(listed.into_iter().map(str::trim).filter(|text| !text.is_empty()));
    let parsed = listed.iter().filter_map(|text| text.parse::<IpNet>().ok()).map(|range| range.trunc());
    let ranges = BTreeSet::from_iter(parsed.filter(|range| range.addr().is_ipv6() == is_ipv6));
    let problem = match listed.iter().find(|text| text.parse::<IpNet>().is_err()) {
        Some(bad) => Some(format!("{:?} is no address range", short(bad))),
        None if listed.is_empty() => has_commas.then(|| "lists no address range".into()),
        None if ranges.len() > MAX_SOURCES => Some(format!("lists more than {MAX_SOURCES} ranges")),
        None if ranges.is_empty() => Some("no range is of the Service's first IP family".into()),
        None if can_filter || ranges.iter().any(|range| range.prefix_len() == 0) => None,
        None => Some("cannot be enforced: it needs Octavia 2.12, or with ovn manage-security-groups".into()),
    };
    if let Some(problem) = problem {
        let refusal = Failure::invalid(field, problem);
        given.doubts.note(SOURCE_RANGES, refusal.clone());
        given.problem.get_or_insert(refusal);
    }
    let anywhere = if is_ipv6 { IpNet::V6(Default::default()) } else { IpNet::V4(Default::default()) };
    if ranges.is_empty() { [anywhere].into() } else { ranges }
}
