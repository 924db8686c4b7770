//! What a request asks for, read from the Service without a look at the cloud.

mod access;
pub mod addresses;
pub mod annotations;
mod eligibility;
mod link;
mod meant_sources;
pub mod members;
mod misread;
mod probes;
mod rules;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

pub use access::{Access, merge as merge_ranges};
use cloudgate_azure::{ResourceId, Tags};
use cloudgate_common::validate;
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{IpFamily, Port, Protocol, Service},
};
use cloudgate_runtime::Failure;
pub use eligibility::Eligibility;
use ipnet::IpNet;
pub use link::Link;
pub use meant_sources::MeantSources;
pub use misread::{Misread, Restriction};
pub use rules::{Rule, Rules};

use self::{
    addresses::{Choice, IpTags},
    annotations::{
        ADDITIONAL, ADDRESS_GROUP, Annotations, DNS_LABEL, INTERNAL, LINK_GROUP, NO_FLOATING_IP, SUBNET,
    },
};
use super::{
    layout::{Family, Kind, Settings},
    names::Prefix,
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
    /// The subnet that its annotation names, whatever its kind is now.
    pub subnet: Option<String>,
    /// Where its Private Link Service is or would be.
    pub links: ResourceId,
    pub families: BTreeSet<Family>,
    /// The addresses in its status, but for `additional`.
    pub published: Vec<IpAddr>,
    /// Addresses that somebody else routes to the Service. They only enter its status and security rules.
    pub additional: Vec<IpAddr>,
    /// Those of `additional` that its status has already.
    pub accepted: Vec<IpAddr>,
    /// With floating IP, packets arrive for the frontend and `ports`; without, for nodes and `node_ports`.
    pub floating: bool,
    pub ports: Ports,
    pub node_ports: Ports,
    /// The addresses that it has chosen by name or number.
    pub pins: BTreeMap<Family, Choice>,
    /// The public IP prefixes that its addresses are to come from.
    pub ranges: BTreeMap<Family, ResourceId>,
    /// The IP tags that its addresses are to have, if it lists them all.
    pub ip_tags: Option<IpTags>,
    /// What the caller has kept for its name, which may be a predecessor's. Empty if nothing.
    pub name_mark: String,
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
        let additional: Vec<IpAddr> =
            annotations.items(ADDITIONAL, ',').filter_map(|item| item.parse().ok()).collect();
        let published = service.ingress.iter().filter_map(|ingress| ingress.ip.parse().ok());
        let (accepted, published) = published.partition(|address| additional.contains(address));
        let mut families: BTreeSet<Family> =
            service.ip_families().map(|family| Family::ipv6_if(family == IpFamily::Ipv6)).collect();
        if families.is_empty() {
            families.insert(Family::V4);
        }
        let mut footprint = Self {
            prefix: Prefix::of_uid(&service.uid),
            name: format!("{}/{}", service.namespace, service.name),
            kind: if annotations.raw(INTERNAL) == Some("true") { Kind::Internal } else { Kind::Public },
            address_group: group.unwrap_or(&settings.network.resource_group).into(),
            subnet: annotations.resource_name(SUBNET).ok().flatten().map(Into::into),
            links: settings.links(annotations.resource_name(LINK_GROUP).ok().flatten()),
            families,
            published,
            accepted,
            additional,
            floating: !annotations.flag(NO_FLOATING_IP).unwrap_or(false),
            ports: ports(|port| port.port),
            node_ports: ports(|port| port.node_port),
            pins: BTreeMap::new(),
            ranges: BTreeMap::new(),
            ip_tags: addresses::ip_tags(annotations, &mut Vec::new()).filter(|tags| tags.complete),
            name_mark: service.name_mark.clone(),
        };
        let choice = |family: &Family| Some((*family, Choice::read(service, &footprint, *family).ok()?));
        for (family, choice) in Vec::from_iter(footprint.families.iter().filter_map(choice)) {
            match choice {
                Choice::Any { range } => footprint.ranges.extend(range.map(|range| (family, range))),
                pin => drop(footprint.pins.insert(family, pin)),
            }
        }
        footprint
    }

    /// What ends the names of its entries of one family.
    pub fn suffix(&self, family: Family) -> &'static str {
        if self.families.len() > 1 { family.suffix() } else { "" }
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
    pub dns_label: Option<String>,
    /// A Service without load-balancing rules leaves no trace on its frontend.
    pub has_rules: bool,
    pub wants_link: bool,
    /// Such a Service is refused, and so stays where it is.
    pub has_unreadable_pin: bool,
    /// Kept only if it pins an address, and so can take part in a swap, or if the whole cluster may be moving.
    whole: Option<Service>,
}

impl Peer {
    fn read(service: &Service, settings: &Settings, may_move: bool) -> Self {
        let footprint = Footprint::read(service, settings);
        Self {
            wants_link: Annotations(&service.annotations).flag(annotations::LINK) == Ok(true),
            has_unreadable_pin: footprint
                .families
                .iter()
                .any(|family| Choice::read(service, &footprint, *family).is_err()),
            whole: (may_move || !footprint.pins.is_empty()).then(|| service.clone()),
            footprint,
            dns_label: dns_label(Annotations(&service.annotations)),
            denies_others: Access::read(service, &mut Vec::new()).map_or(true, |access| access.deny_others),
            has_rules: service.ports.iter().any(|port| rules::is_switched_off(service, port) == Ok(false)),
        }
    }

    /// What it asks for, if it pins an address and would not be refused for one of its settings.
    pub fn goal(&self, settings: &Settings) -> Option<Goal> {
        Goal::read(self.whole.as_ref()?, &self.footprint, settings, &mut Vec::new()).ok()
    }

    /// Why it would be refused for one of its settings, as far as that is known.
    pub fn refusal(&self, settings: &Settings) -> Option<Failure> {
        Goal::read(self.whole.as_ref()?, &self.footprint, settings, &mut Vec::new()).err()
    }
}

/// What a live Service should have in one address family.
#[derive(Clone, Debug)]
pub struct FamilySpec {
    pub family: Family,
    pub address: Choice,
    pub rules: Rules,
}

/// The nodes that a pool should hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Hosts {
    /// Those of its load balancer.
    #[default]
    Assigned,
    /// For a Service's own pool: those with its endpoints, in lower case, or all if they are not known.
    Endpoints(Option<BTreeSet<String>>),
}

/// What a live Service should have.
#[derive(Clone, Debug)]
pub struct Goal {
    pub family_specs: Vec<FamilySpec>,
    pub address_tags: Tags,
    /// `None` leaves them.
    pub ip_tags: Option<IpTags>,
    /// Empty clears the label, and `None` leaves it.
    pub dns_label: Option<String>,
    /// The annotated subnet of an internal Service.
    pub subnet: Option<String>,
    pub access: Access,
    pub misread: Vec<Misread>,
    pub link: Option<Link>,
    pub eligibility: Eligibility,
    pub hosts: Hosts,
    /// Whether the Service is still as another provider left it.
    pub is_adopted: bool,
}

#[derive(Clone, Debug)]
pub struct Intent {
    pub own: Footprint,
    /// `None` for a deletion.
    pub goal: Option<Goal>,
    pub peers: Vec<Peer>,
    pub peers_are_complete: bool,
    /// The Services that the caller knows not to exist.
    pub gone: BTreeSet<Prefix>,
    /// Whether the operator has said that the cluster was renamed or moved on purpose.
    pub accepts_mismatch: bool,
    /// Whether the caller's check of the cluster's identity found no Service on any load balancer.
    pub expects_no_others: bool,
    /// Empty if the caller does not know them.
    pub pod_ranges: Vec<IpNet>,
    /// The addresses of the cluster's ready internal Services, as far as the caller says.
    pub published_addresses: Arc<[IpAddr]>,
}

impl Intent {
    /// For looking at what a Service has, whatever it asks for.
    pub fn without_goal(service: &Service, settings: &Settings) -> Self {
        Self {
            own: Footprint::read(service, settings),
            goal: None,
            peers: Vec::new(),
            peers_are_complete: false,
            gone: BTreeSet::new(),
            accepts_mismatch: false,
            expects_no_others: false,
            pod_ranges: Vec::new(),
            published_addresses: Arc::default(),
        }
    }

    pub fn read(
        request: &Request,
        settings: &Settings,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Failure> {
        let own = Footprint::read(&request.service, settings);
        let goal =
            if request.delete { None } else { Some(Goal::read(&request.service, &own, settings, warnings)?) };
        let peers =
            request.peers.iter().map(|peer| Peer::read(peer, settings, request.cluster.mismatch_accepted));
        Ok(Self {
            peers: peers.filter(|peer| peer.footprint.prefix != own.prefix).collect(),
            peers_are_complete: request.service.peers_are_complete,
            expects_no_others: request.cluster.found_no_services,
            gone: request.service.gone_uids.iter().map(|uid| Prefix::of_uid(uid)).collect(),
            pod_ranges: validate::pod_ranges(&request.cluster)?,
            published_addresses: request.published_addresses.clone(),
            accepts_mismatch: request.cluster.mismatch_accepted,
            own,
            goal,
        })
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
        if service.ip_families().count() != service.ip_families.len() {
            return Err(Failure::invalid("spec.ipFamilies", "has an unknown address family"));
        }
        let misread = misread::read(service, warnings)?;
        annotations.resource_name(ADDRESS_GROUP)?;
        let subnet = if own.kind == Kind::Internal { annotations.resource_name(SUBNET)? } else { None };
        addresses::check(service, own, warnings)?;
        let mut family_specs = Vec::new();
        for &family in &own.families {
            let rules = Rules::read(service, own, family, subnet, settings, warnings)?;
            family_specs.push(FamilySpec { family, address: Choice::read(service, own, family)?, rules });
        }
        let mut said = BTreeSet::new();
        warnings.retain(|warning| said.insert(warning.message.clone()));
        let is_pinned = family_specs.iter().any(|spec| spec.address.pin().is_some());
        let endpoints = service
            .endpoint_nodes
            .as_ref()
            .map(|nodes| nodes.items.iter().map(|name| name.to_lowercase()).collect());
        let mut access = Access::read(service, warnings)?;
        let sends_all_to_nodes =
            |spec: &FamilySpec| spec.rules.rules.iter().any(|rule| rule.port == 0 && !rule.floats());
        if access.deny_others && family_specs.iter().any(sends_all_to_nodes) {
            let message = "over IPv6 the virtual network is not denied, since HA ports send it to every port of \
                the nodes; remove HA ports or the IPv6 family";
            access.unserved.get_or_insert_with(|| Warning::new("DenyNotApplied", message));
        }
        let has_own_pool = service.local_traffic_only && settings.has_several_pairs();
        Ok(Self {
            family_specs,
            address_tags: addresses::tags(annotations, settings, warnings)?,
            ip_tags: addresses::ip_tags(annotations, warnings),
            dns_label: dns_label(annotations),
            subnet: subnet.map(Into::into),
            access,
            misread,
            link: Link::read(annotations, own, subnet)?,
            eligibility: Eligibility::read(service, is_pinned, settings, warnings)?,
            hosts: if has_own_pool { Hosts::Endpoints(endpoints) } else { Hosts::Assigned },
            is_adopted: service.adopted,
        })
    }
}

fn dns_label(annotations: Annotations<'_>) -> Option<String> {
    annotations.raw(DNS_LABEL).map(|label| label.trim().into())
}
