//! What the cloud proves to be a Service's, and who else depends on it.

use std::net::IpAddr;

use cloudgate_azure::ResourceId;
use cloudgate_azure::network::{Balancer, Entry, Frontend, PublicAddress, Rule};
use cloudgate_runtime::Failure;

use super::{Doubt, PlanInput, World, addresses, frontends, security_rules};
use crate::azure::{
    intent::{Footprint, Transport},
    layout::BalancerId,
    names,
};

/// A frontend that the Service is on.
pub struct CurrentFrontend<'a> {
    pub balancer_id: BalancerId,
    pub balancer: &'a Balancer,
    pub frontend: &'a Entry<Frontend>,
    pub address: Option<IpAddr>,
}

pub struct OwnedResources<'a> {
    pub(super) input: &'a PlanInput<'a>,
    pub(super) balancers: Vec<(BalancerId, &'a Balancer)>,
    pub current_frontends: Vec<CurrentFrontend<'a>>,
    /// The public addresses whose tags name the Service.
    pub tagged: Vec<&'a PublicAddress>,
    /// The public addresses in its status.
    pub published: Vec<&'a PublicAddress>,
    /// Collections that may hold more of its addresses, and could not be read.
    pub unread: Vec<(&'a ResourceId, Failure)>,
}

/// The port that the security group sees for a rule.
pub fn guarded_port(rule: &Rule) -> Option<(Transport, u16)> {
    Some((
        Transport::parse(&rule.protocol)?,
        if rule.floating_ip { rule.frontend_port } else { rule.backend_port }?,
    ))
}

/// Whether one of the Service's addresses has an open port that neither it nor a load-balancing rule there has.
pub fn has_unexplained_port(own: &Footprint, world: &World) -> bool {
    let Ok(group) = &world.security else { return false };
    world.balancers.iter().flatten().any(|balancer| {
        let is_own = frontends::belongs_to(balancer, &own.prefix);
        balancer.frontends.iter().filter(|frontend| is_own(frontend)).any(|frontend| {
            let rules = balancer.rules.iter().filter(|rule| rule.view.uses(&frontend.name));
            let mut known = own.ports.clone();
            known.extend(rules.filter_map(|rule| guarded_port(&rule.view)));
            let address = world.address_of(&frontend.view).into_iter().collect();
            let naming = security_rules::naming(group, &address);
            naming
                .filter_map(|rule| security_rules::allowed_ports(&rule.view))
                .any(|ports| !ports.is_subset(&known))
        })
    })
}

pub fn is_private(address: &IpAddr) -> bool {
    match address {
        // Virtual networks may also use the shared address space, 100.64.0.0/10.
        IpAddr::V4(address) => address.is_private() || matches!(address.octets(), [100, 64..128, ..]),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}

impl<'a> OwnedResources<'a> {
    pub fn of(input: &'a PlanInput<'a>) -> Result<Self, Failure> {
        let own = &input.intent.own;
        let world = input.world;
        let mut tagged = Vec::new();
        let mut unread = Vec::new();
        for collection in &input.needs.addresses {
            match world.addresses_in(collection) {
                Ok(listed) => {
                    let claimed = listed.claimed_by(&own.name);
                    tagged.extend(claimed.filter(|public| addresses::is_kept_for(input, public)));
                }
                Err(failure) => match input.doubt_about(collection, &failure) {
                    Doubt::None => {}
                    Doubt::StopsTheEnd => unread.push((collection, input.blame_group(collection, failure))),
                    Doubt::StopsAll => return Err(input.blame_group(collection, failure)),
                },
            }
        }
        // A Service without rules leaves no trace on a frontend made for another. Its status is the proof.
        let published = Vec::from_iter(own.published.iter().flat_map(|address| world.with_address(*address)));
        let is_published = |frontend: &Frontend| match &frontend.public_address {
            _ if own.published.is_empty() => false,
            Some(reference) => published
                .iter()
                .any(|public| public.id.is_named(reference.id.name()) && public.id == reference.id),
            None => frontend.private_address.is_some_and(|address| own.published.contains(&address)),
        };
        let mut owned = Self {
            input,
            balancers: Vec::new(),
            current_frontends: Vec::new(),
            tagged,
            published: published.clone(),
            unread,
        };
        for (balancer_id, balancer) in world.own_balancers(input.layout)? {
            owned.balancers.push((balancer_id, balancer));
            let belongs = frontends::belongs_to(balancer, &own.prefix);
            let used = balancer
                .frontends
                .iter()
                .filter(|frontend| belongs(frontend) || is_published(&frontend.view));
            for frontend in used.filter(|frontend| !names::is_trial(&frontend.name)) {
                owned.current_frontends.push(CurrentFrontend {
                    balancer_id,
                    balancer,
                    frontend,
                    address: world.address_of(&frontend.view),
                });
            }
        }
        Ok(owned)
    }

    /// The frontend of the Service that has a public address.
    pub fn frontend_on(&self, public: &PublicAddress) -> Option<&CurrentFrontend<'a>> {
        self.current_frontends.iter().find(|current| {
            current.frontend.view.public_address.as_ref().is_some_and(|held| held.id == public.id)
        })
    }

    /// Whether the tags keep this address for the Service alone, until the Service itself releases it.
    pub fn is_sole_user(&self, address: IpAddr) -> bool {
        let cluster = &self.input.layout.cluster;
        self.tagged
            .iter()
            .any(|public| public.address() == Some(address) && addresses::users(public, cluster).len() == 1)
    }

    /// Whether it would still be known to be the Service's once the Service has left its frontend.
    pub fn is_tagged(&self, address: IpAddr) -> bool {
        self.tagged.iter().any(|public| public.address() == Some(address))
    }
}
