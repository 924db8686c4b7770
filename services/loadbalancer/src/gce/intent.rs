//! What a Service asks for. A value that stock would silently take for the default is refused.

use std::{collections::BTreeSet, net::Ipv4Addr};

use cloudgate_gce::is_name;
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{IpFamily, Protocol, Service},
};
use cloudgate_runtime::Failure;
use ipnet::IpNet;
use tonic::Code;

use super::{
    misread::{self, Misread},
    names::Scheme,
};
use crate::access::Access;

pub const TYPE: [&str; 2] = ["networking.gke.io/load-balancer-type", "cloud.google.com/load-balancer-type"];
pub const GLOBAL_ACCESS: &str = "networking.gke.io/internal-load-balancer-allow-global-access";
pub const SUBNET: &str = "networking.gke.io/internal-load-balancer-subnet";
pub const SHARE: [&str; 2] =
    ["alpha.cloud.google.com/load-balancer-backend-share", "cloud.google.com/load-balancer-backend-share"];
pub const TIER: &str = "cloud.google.com/network-tier";
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
pub const KNOWN: [&str; 8] =
    [TYPE[0], TYPE[1], GLOBAL_ACCESS, SUBNET, SHARE[0], SHARE[1], TIER, SOURCE_RANGES];
pub const SETTING_PREFIXES: [&str; 4] =
    ["networking.gke.io/", "cloud.google.com/", "alpha.cloud.google.com/", "service.beta.kubernetes.io/"];
pub const CLASSES: [(&str, Scheme); 2] = [
    ("networking.gke.io/l4-regional-external-legacy", Scheme::External),
    ("networking.gke.io/l4-regional-internal-legacy", Scheme::Internal),
];
pub const ADDRESS: &str = "spec.loadBalancerIP";
pub const EVERYBODY: &str = "0.0.0.0/0";
/// What one firewall rule takes.
const MAX_SOURCES: usize = 5000;

#[derive(Debug)]
pub struct Intent {
    pub scheme: Scheme,
    pub protocol: &'static str,
    pub ports: BTreeSet<u16>,
    pub has_affinity: bool,
    /// The health check's node port, with `externalTrafficPolicy: Local`.
    pub local: Option<i32>,
    pub address: Option<String>,
    pub tier: Option<&'static str>,
    pub subnet: Option<String>,
    pub has_global_access: bool,
    pub shares_backend: bool,
    pub sources: BTreeSet<String>,
    /// The addresses in its status.
    pub published: Vec<String>,
    pub is_adopted: bool,
    /// The annotations that seem meant to restrict it, and do not.
    pub misread: Vec<Misread>,
    pub warnings: Vec<Warning>,
}

pub fn annotated_type(service: &Service) -> Option<(&'static str, &str)> {
    TYPE.into_iter().find_map(|key| Some((key, service.annotations.get(key)?.as_str())))
}

fn annotated_scheme(service: &Service) -> Scheme {
    if matches!(annotated_type(service), Some((_, "Internal" | "internal"))) {
        Scheme::Internal
    } else {
        Scheme::External
    }
}

pub fn class_scheme(service: &Service) -> Option<Scheme> {
    CLASSES.into_iter().find(|(class, _)| *class == service.load_balancer_class).map(|(_, scheme)| scheme)
}

/// As stock reads it, whatever else is wrong with the Service.
pub fn scheme_of(service: &Service) -> Scheme {
    class_scheme(service).unwrap_or_else(|| annotated_scheme(service))
}

fn not_one_of(key: &str, value: &str, choices: &str) -> Failure {
    Failure::invalid(key, format!("{value:.100?} is not known; write {choices}"))
}

fn flag(service: &Service, key: &str) -> Result<bool, Failure> {
    match service.annotations.get(key).map_or("", String::as_str) {
        "true" => Ok(true),
        "false" | "" => Ok(false),
        other => Err(not_one_of(key, other, "true or false")),
    }
}

fn protocol(service: &Service) -> Result<&'static str, Failure> {
    let name = |protocol| match protocol {
        Protocol::Unspecified | Protocol::Tcp => "TCP",
        Protocol::Udp => "UDP",
        Protocol::Sctp => "SCTP",
    };
    match Vec::from_iter(BTreeSet::from_iter(service.ports.iter().map(|port| name(port.protocol()))))[..] {
        [only @ ("TCP" | "UDP")] => Ok(only),
        ["TCP", "UDP"] => {
            let message = "spec.ports: a load balancer takes either TCP or UDP. Make a Service for each, and give \
                both the same reserved address in spec.loadBalancerIP";
            Err(Failure::new(Code::InvalidArgument, "LoadBalancerMixedProtocolNotSupported", message)
                .at("spec.ports"))
        }
        _ => Err(Failure::invalid("spec.ports", "a load balancer takes only TCP or UDP")),
    }
}

fn sources(service: &Service) -> Result<BTreeSet<String>, Failure> {
    let (field, listed): (_, Vec<&str>) = match &service.source_ranges[..] {
        [] => (
            SOURCE_RANGES,
            service.annotations.get(SOURCE_RANGES).map_or("", String::as_str).split(',').collect(),
        ),
        ranges => ("spec.loadBalancerSourceRanges", ranges.iter().map(String::as_str).collect()),
    };
    let is_given = listed.len() > 1 || !service.source_ranges.is_empty();
    let listed = Vec::from_iter(listed.into_iter().map(str::trim).filter(|text| !text.is_empty()));
    cloudgate_common::validate::at_most(field, listed.len(), MAX_SOURCES)?;
    let mut ranges = BTreeSet::new();
    for text in &listed {
        match text.parse::<IpNet>() {
            Ok(IpNet::V4(range)) => ranges.extend([range.trunc().to_string()]),
            Ok(IpNet::V6(_)) => {}
            Err(_) => {
                return Err(Failure::invalid(
                    field,
                    format!("{text:.100?} is no range such as 192.0.2.0/24"),
                ));
            }
        }
    }
    match (listed.is_empty(), ranges.is_empty()) {
        (true, _) if is_given => {
            Err(Failure::invalid(field, "lists no range; name one, or remove the setting"))
        }
        (true, _) => Ok([EVERYBODY.into()].into()),
        (false, true) => {
            Err(Failure::invalid(field, "has no IPv4 range, and the load balancer is IPv4 only"))
        }
        (false, false) => Ok(ranges),
    }
}

/// What can be read of any Service, also a refused one. It has no sources if a slip may have lifted them.
pub fn asked_access(service: &Service) -> Access {
    let is_clear = misread::read(service, &mut Vec::new()).is_ok_and(|misread| misread.is_empty());
    let sources = sources(service).unwrap_or_default().into_iter();
    let sources = sources.filter(|range| is_clear || range != EVERYBODY);
    Access {
        ports: service.ports.iter().filter_map(|port| port.port.try_into().ok()).collect(),
        sources: sources.filter_map(|range| range.parse().ok()).collect(),
    }
}

impl Intent {
    pub fn access(&self) -> Access {
        let sources = self.sources.iter().filter_map(|range| range.parse().ok());
        Access { ports: self.ports.clone(), sources: sources.collect() }
    }

    pub fn read(service: &Service) -> Result<Self, Failure> {
        let scheme = scheme_of(service);
        let mut warnings = Vec::new();
        let misread = misread::read(service, &mut warnings)?;
        match (class_scheme(service), annotated_type(service)) {
            (Some(_), Some((key, _))) if annotated_scheme(service) != scheme => {
                warnings.push(Warning::new(
                    "ConflictingConfiguration",
                    format!("spec.loadBalancerClass overrides {key}"),
                ));
            }
            // A misspelt "Internal" must not put a Service on the internet.
            (None, Some((key, value)))
                if scheme == Scheme::External
                    && !value.is_empty()
                    && !value.eq_ignore_ascii_case("External") =>
            {
                return Err(not_one_of(key, value, "Internal or External"));
            }
            _ => {}
        }
        if service.ip_families().any(|family| family == IpFamily::Ipv6) {
            if service.ip_families().all(|family| family == IpFamily::Ipv6) {
                return Err(Failure::unsupported("spec.ipFamilies", "IPv6 load balancers on Compute Engine"));
            }
            warnings.push(Warning::new("IPv6NotServed", "spec.ipFamilies: the load balancer is IPv4 only"));
        }
        let address = Some(service.load_balancer_ip.trim()).filter(|text| !text.is_empty()).map(|text| {
            text.parse::<Ipv4Addr>()
                .map_err(|_| Failure::invalid(ADDRESS, format!("{text:.100?} is no IPv4 address")))
        });
        let mut intent = Self {
            scheme,
            protocol: protocol(service)?,
            ports: service.ports.iter().filter_map(|port| port.port.try_into().ok()).collect(),
            has_affinity: service.client_ip_affinity,
            local: service.local_traffic_only.then_some(service.health_check_node_port),
            address: address.transpose()?.map(|address| address.to_string()),
            tier: None,
            subnet: None,
            has_global_access: false,
            shares_backend: false,
            sources: sources(service)?,
            published: service.ingress.iter().map(|ingress| ingress.ip.clone()).collect(),
            is_adopted: service.adopted,
            misread,
            warnings,
        };
        if scheme == Scheme::External {
            let internal_only =
                [SUBNET, GLOBAL_ACCESS].into_iter().find(|key| service.annotations.contains_key(*key));
            let is_reported = |key: &&str| intent.misread.iter().any(|it| it.refusal.detail().field == *key);
            if let Some(key) = internal_only.filter(|key| !is_reported(key)) {
                let message =
                    format!("{key} has no effect, and the Service is public; set {}: Internal", TYPE[0]);
                intent.warnings.push(Warning::new("ConflictingConfiguration", message));
            }
            intent.tier = match service.annotations.get(TIER).map(String::as_str) {
                None => None,
                Some("Premium") => Some("PREMIUM"),
                Some("Standard") => Some("STANDARD"),
                Some(other) => return Err(not_one_of(TIER, other, "Premium or Standard")),
            };
            return Ok(intent);
        }
        intent.subnet = service.annotations.get(SUBNET).filter(|name| !name.is_empty()).cloned();
        if let Some(name) = intent.subnet.as_ref().filter(|name| !is_name(name)) {
            return Err(not_one_of(SUBNET, name, "the name of a subnetwork"));
        }
        intent.has_global_access = flag(service, GLOBAL_ACCESS)?;
        intent.shares_backend =
            (flag(service, SHARE[0])? | flag(service, SHARE[1])?) && intent.local.is_none();
        Ok(intent)
    }

    pub fn affinity(&self) -> &'static str {
        if self.has_affinity { "CLIENT_IP" } else { "NONE" }
    }
}
