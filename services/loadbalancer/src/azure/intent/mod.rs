//! What a request asks for, read from the Service without a look at the cloud.

mod access;
pub mod annotations;
pub mod members;
mod probes;
mod rules;

use std::{collections::BTreeSet, net::IpAddr};

pub use access::Access;
use cloudgate_azure::Tags;
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{IpFamily, Port, Protocol, Service},
};
use cloudgate_runtime::Failure;
pub use rules::Rules;

use self::annotations::{
    ADDRESS, ADDRESS_GROUP, ADDRESS_NAME, ADDRESS_TAGS, Annotations, DNS_LABEL, INTERNAL, NO_FLOATING_IP,
    SUBNET, full_name,
};
use super::{
    layout::{Kind, Settings},
    names::{CLUSTER_TAG, DNS_TAG, Prefix, SERVICE_TAG},
};
use crate::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transport {
    Tcp,
    Udp,
    Sctp,
}

pub type Ports = BTreeSet<(Transport, u16)>;

impl Transport {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    fn of(port: &Port) -> Self {
        match port.protocol() {
            Protocol::Unspecified | Protocol::Tcp => Self::Tcp,
            Protocol::Udp => Self::Udp,
            Protocol::Sctp => Self::Sctp,
        }
    }

    /// Reads the protocol of a load-balancing rule or a security rule.
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| {
            [known.in_rules(), known.in_security_rules()].iter().any(|name| name.eq_ignore_ascii_case(text))
        })
    }

    fn pick(self, [tcp, udp, sctp]: [&'static str; 3]) -> &'static str {
        match self {
            Self::Tcp => tcp,
            Self::Udp => udp,
            Self::Sctp => sctp,
        }
    }

    pub fn in_names(self) -> &'static str {
        self.pick(["TCP", "UDP", "SCTP"])
    }

    pub fn in_rules(self) -> &'static str {
        self.pick(["Tcp", "Udp", "All"])
    }

    pub fn in_security_rules(self) -> &'static str {
        self.pick(["Tcp", "Udp", "*"])
    }
}

/// A port number. Those of a Service that is being ensured have been checked for range.
fn number(port: i32) -> u16 {
    u16::try_from(port).unwrap_or_default()
}

fn node_port(port: &Port, needed_by: &str) -> Result<u16, Failure> {
    if port.node_port == 0 {
        let problem = format!(
            "port {} has no node port, which {needed_by} needs; see allocateLoadBalancerNodePorts",
            port.port
        );
        return Err(Failure::invalid("spec.ports", problem));
    }
    Ok(number(port.node_port))
}

/// What a Service may hold in the cloud. Reading it cannot fail, so a bad setting never blocks a deletion.
#[derive(Clone, Debug)]
pub struct Footprint {
    pub prefix: Prefix,
    /// `namespace/name`, as in tags.
    pub name: String,
    pub kind: Kind,
    pub address_group: String,
    /// The addresses in its status.
    pub published: Vec<IpAddr>,
    /// With floating IP, packets arrive for the frontend and `ports`; without, for nodes and `node_ports`.
    pub floating: bool,
    pub ports: Ports,
    pub node_ports: Ports,
}

impl Footprint {
    pub fn read(service: &Service, settings: &Settings) -> Self {
        let annotations = Annotations(&service.annotations);
        let ports = |pick: fn(&Port) -> i32| {
            service
                .ports
                .iter()
                .map(|port| (Transport::of(port), number(pick(port))))
                .filter(|(_, port)| *port != 0)
                .collect()
        };
        let group = annotations.resource_name(ADDRESS_GROUP).ok().flatten();
        Self {
            prefix: Prefix::of_uid(&service.uid),
            name: format!("{}/{}", service.namespace, service.name),
            kind: if annotations.raw(INTERNAL) == Some("true") { Kind::Internal } else { Kind::Public },
            address_group: group.unwrap_or(&settings.network.resource_group).into(),
            published: service.ingress.iter().filter_map(|ingress| ingress.ip.parse().ok()).collect(),
            floating: !annotations.flag(NO_FLOATING_IP).unwrap_or(false),
            ports: ports(|port| port.port),
            node_ports: ports(|port| port.node_port),
        }
    }

    /// The ports that its security rules name.
    pub fn guarded_ports(&self) -> &Ports {
        if self.floating { &self.ports } else { &self.node_ports }
    }
}

/// Another Service, whose share of an address must survive this one's changes.
#[derive(Clone, Debug)]
pub struct Peer {
    pub footprint: Footprint,
    pub denies_others: bool,
    /// A Service without load-balancing rules leaves no trace on its frontend.
    pub has_rules: bool,
}

impl Peer {
    fn read(service: &Service, settings: &Settings) -> Self {
        Self {
            footprint: Footprint::read(service, settings),
            denies_others: Access::read(service, &mut Vec::new()).map_or(true, |access| access.deny_others),
            has_rules: service.ports.iter().any(|port| rules::is_switched_off(service, port) == Ok(false)),
        }
    }
}

/// An address that the user chose, and the field in which they did.
#[derive(Clone, Debug)]
pub struct Fixed {
    pub address: IpAddr,
    pub field: String,
}

/// What a live Service should have.
#[derive(Clone, Debug)]
pub struct Goal {
    pub fixed: Option<Fixed>,
    pub address_name: Option<String>,
    pub address_tags: Tags,
    /// Empty clears the label, and `None` leaves it.
    pub dns_label: Option<String>,
    /// The annotated subnet of an internal Service.
    pub subnet: Option<String>,
    pub rules: Rules,
    pub access: Access,
}

#[derive(Clone, Debug)]
pub struct Intent {
    pub own: Footprint,
    /// `None` for a deletion.
    pub goal: Option<Goal>,
    pub peers: Vec<Peer>,
}

impl Intent {
    pub fn read(
        request: &Request,
        settings: &Settings,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Failure> {
        let own = Footprint::read(&request.service, settings);
        let goal =
            if request.delete { None } else { Some(Goal::read(&request.service, &own, settings, warnings)?) };
        let peers = request.peers.iter().map(|peer| Peer::read(peer, settings));
        Ok(Self { peers: peers.filter(|peer| peer.footprint.prefix != own.prefix).collect(), own, goal })
    }
}

impl Goal {
    fn read(
        service: &Service,
        own: &Footprint,
        settings: &Settings,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Failure> {
        let annotations = Annotations(&service.annotations);
        warnings.extend(annotations.unknown());
        annotations.refuse_unsupported()?;
        if service
            .ip_families
            .iter()
            .any(|family| !matches!(IpFamily::try_from(*family), Ok(IpFamily::Ipv4 | IpFamily::Unspecified)))
        {
            return Err(Failure::unsupported("spec.ipFamilies", "IPv6"));
        }
        if annotations.flag(INTERNAL)? && own.kind == Kind::Public {
            // Reading it as internal would move the address of a Service that stock has set up.
            let message = format!(
                "{} must be \"true\" in lower case; the Service has a public address, which is closed to the internet \
                 unless it lists source ranges",
                full_name(INTERNAL)
            );
            warnings.push(Warning::new("AmbiguousInternalAnnotation", message));
        }
        annotations.resource_name(ADDRESS_GROUP)?;
        let subnet = if own.kind == Kind::Internal { annotations.resource_name(SUBNET)? } else { None };
        Ok(Self {
            fixed: fixed_address(service)?,
            address_name: annotations.resource_name(ADDRESS_NAME)?.map(Into::into),
            address_tags: address_tags(annotations, settings, warnings)?,
            dns_label: annotations.raw(DNS_LABEL).map(|label| label.trim().into()),
            subnet: subnet.map(Into::into),
            rules: Rules::read(service, own, subnet, settings, warnings)?,
            access: Access::read(service, warnings)?,
        })
    }
}

fn fixed_address(service: &Service) -> Result<Option<Fixed>, Failure> {
    let (field, text) = match Annotations(&service.annotations).text(ADDRESS) {
        Some(text) => (full_name(ADDRESS), text),
        None if service.load_balancer_ip.is_empty() => return Ok(None),
        None => ("spec.loadBalancerIP".into(), service.load_balancer_ip.trim()),
    };
    match text.parse() {
        Ok(address @ IpAddr::V4(_)) => Ok(Some(Fixed { address, field })),
        _ => Err(Failure::invalid(&field, format!("{text:?} is not an IPv4 address"))),
    }
}

fn address_tags(
    annotations: Annotations<'_>,
    settings: &Settings,
    warnings: &mut Vec<Warning>,
) -> Result<Tags, Failure> {
    let (annotated, skipped) = Tags::parse(annotations.raw(ADDRESS_TAGS).unwrap_or_default());
    if let Some(item) = skipped.first() {
        warnings.push(Warning::new(
            "InvalidTags",
            format!("{}: {item:.60?} is not key=value; skipped", full_name(ADDRESS_TAGS)),
        ));
    }
    let mut tags = settings.network.tags.clone();
    tags.include(&annotated);
    // These tags decide who may delete an address. Their older keys count only where the current are missing.
    for [key, _] in [SERVICE_TAG, CLUSTER_TAG, DNS_TAG] {
        if annotated.get(key).is_some() {
            return Err(annotations::invalid(ADDRESS_TAGS, format!("the tag {key} is reserved")));
        }
        tags.remove(key);
    }
    Ok(tags)
}
