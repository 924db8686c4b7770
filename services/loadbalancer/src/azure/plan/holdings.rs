//! What the cloud proves to be a Service's, and who else depends on it.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{Balancer, Entry, Frontend, PublicAddress, Rule};
use cloudgate_runtime::Failure;

use super::{
    Situation, addresses, frontends, pools,
    security_rules::{self, Hold},
};
use crate::azure::{
    intent::{Peer, Ports, Transport},
    layout::{Family, Kind, Site},
    names::Prefix,
};

/// A frontend that the Service is on.
pub struct Seat<'a> {
    pub site: Site,
    pub balancer: &'a Balancer,
    pub frontend: &'a Entry<Frontend>,
    pub address: Option<IpAddr>,
}

pub struct Holdings<'a> {
    situation: &'a Situation<'a>,
    balancers: Vec<(Site, &'a Balancer)>,
    pub seats: Vec<Seat<'a>>,
    /// The public addresses whose tags name the Service.
    pub tagged: Vec<&'a PublicAddress>,
}

/// The port that the security group sees for a rule.
pub fn guarded_port(rule: &Rule) -> Option<(Transport, u16)> {
    Some((
        Transport::parse(&rule.protocol)?,
        if rule.floating_ip { rule.frontend_port } else { rule.backend_port }?,
    ))
}

pub fn is_private(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}

impl<'a> Holdings<'a> {
    pub fn of(situation: &'a Situation<'a>) -> Result<Self, Failure> {
        let (own, world) = (&situation.intent.own, situation.world);
        let mut holdings = Self { situation, balancers: Vec::new(), seats: Vec::new(), tagged: Vec::new() };
        for collection in &situation.needs.addresses {
            let listed = match world.addresses_in(collection) {
                // A mistyped group never held anything of a Service that never had a public address.
                Err(failure)
                    if failure.detail().cloud_code == "ResourceGroupNotFound"
                        && situation.can_spare(collection) =>
                {
                    continue;
                }
                listed => listed.map_err(|failure| situation.blame_group(collection, failure))?,
            };
            holdings.tagged.extend(listed.kept_for(&situation.layout.cluster, &own.name));
        }
        // A Service without rules leaves no trace on a frontend made for another. Its status is the proof.
        let listed = world.addresses.values().flatten().flatten();
        let published: Vec<_> = listed
            .filter(|public| public.address().is_some_and(|address| own.published.contains(&address)))
            .collect();
        let is_published = |frontend: &Frontend| match &frontend.public_address {
            _ if own.published.is_empty() => false,
            Some(reference) => published
                .iter()
                .any(|public| public.id.is_named(reference.id.name()) && public.id == reference.id),
            None => frontend.private_address.is_some_and(|address| own.published.contains(&address)),
        };
        for (site, balancer) in world.sites(situation.layout)? {
            holdings.balancers.push((site, balancer));
            let belongs = frontends::belongs_to(balancer, &own.prefix);
            for frontend in
                balancer.frontends.iter().filter(|frontend| belongs(frontend) || is_published(&frontend.view))
            {
                holdings.seats.push(Seat {
                    site,
                    balancer,
                    frontend,
                    address: world.address_of(&frontend.view),
                });
            }
        }
        Ok(holdings)
    }

    /// Whether the tags keep this address for the Service alone, until the Service itself releases it.
    pub fn is_sole_user(&self, address: IpAddr) -> bool {
        let cluster = &self.situation.layout.cluster;
        self.tagged
            .iter()
            .any(|public| public.address() == Some(address) && addresses::users(public, cluster).len() == 1)
    }

    /// Whether it would still be known to be the Service's once the Service has left its frontend.
    pub fn is_tagged(&self, address: IpAddr) -> bool {
        self.tagged.iter().any(|public| public.address() == Some(address))
    }

    fn proven(&self) -> BTreeSet<IpAddr> {
        let mut proven = self.situation.memory.former_addresses.clone();
        proven.extend(self.seats.iter().filter_map(|seat| seat.address));
        proven.extend(self.tagged.iter().filter_map(|public| public.address()));
        proven.extend(&self.situation.intent.own.additional);
        proven
    }

    /// The Service's holds on the addresses that it has, or has had.
    pub fn holds_on_addresses(&self) -> Vec<Hold> {
        let mut holds = self.holds_on_lost();
        holds.extend(self.proven().into_iter().map(|address| self.hold_on(address)));
        holds
    }

    pub fn holds_on_lost(&self) -> Vec<Hold> {
        let proven = self.proven();
        let lost = self.situation.intent.own.published.iter().filter(|address| !proven.contains(address));
        lost.filter_map(|address| self.hold_on_lost(*address)).collect()
    }

    /// An address that only the status shows may have gone to somebody else since, so only rules for
    /// the Service's own ports count as its.
    fn hold_on_lost(&self, address: IpAddr) -> Option<Hold> {
        if self.public_addresses(address).any(|public| public.holder().is_some()) {
            return None;
        }
        let mut hold = Hold { own_ports_only: true, ..self.hold_on(address) };
        // It may have been an additional address, which has the rules of all the Service's ports.
        let own_rules = self.rules().filter(|(_, rule)| self.situation.intent.own.prefix.owns(&rule.name));
        hold.own_ports.extend(own_rules.filter_map(|(_, rule)| guarded_port(&rule.view)));
        let rules = security_rules::naming(self.situation.world.security.as_ref().ok()?, &hold.addresses);
        let mut allowed = rules.filter_map(|rule| security_rules::allowed_ports(&rule.view));
        let has_other_user = allowed.any(|ports| ports.is_disjoint(&hold.own_ports));
        drop(allowed);
        hold.keeps_deny |= has_other_user;
        Some(hold)
    }

    fn public_addresses(&self, address: IpAddr) -> impl Iterator<Item = &'a PublicAddress> {
        self.situation
            .world
            .addresses
            .values()
            .flatten()
            .flatten()
            .filter(move |public| public.address() == Some(address))
    }

    /// Each with whether its security rules name the frontend, and not nodes. An internal IPv6 rule never has
    /// floating IP, so it does not show; only peers can say that it is otherwise.
    fn rules(&self) -> impl Iterator<Item = (bool, &'a Entry<Rule>)> {
        self.balancers.iter().flat_map(|(site, balancer)| {
            balancer.rules.iter().map(|rule| {
                let is_ipv6 = || rule.view.pool().is_some_and(|pool| Family::of_pool(pool) == Family::V6);
                (rule.view.floating_ip || site.kind == Kind::Internal && is_ipv6(), rule)
            })
        })
    }

    /// Splits `rules` into the Service's and other Services', and works out what the others need.
    fn hold(
        &self,
        addresses: BTreeSet<IpAddr>,
        rules: &[&Entry<Rule>],
        port_of: fn(&Rule) -> Option<(Transport, u16)>,
        is_user: impl Fn(&Peer) -> bool,
    ) -> Hold {
        let own = &self.situation.intent.own;
        let (mut own_ports, mut others_ports, mut others) = (Ports::new(), Ports::new(), BTreeSet::new());
        for rule in rules {
            match Prefix::of_name(&rule.name) {
                Some(prefix) if prefix == own.prefix => own_ports.extend(port_of(&rule.view)),
                Some(prefix) if !self.situation.departed.contains_key(&prefix) => {
                    others_ports.extend(port_of(&rule.view));
                    others.insert(prefix);
                }
                _ => {}
            }
        }
        let mut keeps_deny = false;
        for peer in self.situation.live_peers() {
            if others.remove(&peer.footprint.prefix) || is_user(peer) {
                others_ports.extend(peer.footprint.guarded_ports());
                keeps_deny |= peer.denies_others;
            }
        }
        // Nothing says whether a sharer that the caller did not mention needs the deny rule.
        keeps_deny |= !others.is_empty();
        Hold { addresses, own_ports, others_ports, keeps_deny, ..Hold::default() }
    }

    /// The Service's hold on a frontend address, wanting nothing.
    pub fn hold_on(&self, address: IpAddr) -> Hold {
        let public: Vec<_> = self.public_addresses(address).collect();
        let has_address = |frontend: &&Entry<Frontend>| match &frontend.view.public_address {
            Some(reference) => public.iter().any(|public| public.id.is_named(reference.id.name())),
            None => frontend.view.private_address == Some(address),
        };
        let all = self.balancers.iter().flat_map(|(_, balancer)| balancer.frontends.iter());
        let frontends: Vec<&str> = all.filter(has_address).map(|frontend| frontend.name.as_str()).collect();
        let rules = self
            .rules()
            .take_while(|_| !frontends.is_empty())
            .filter(|(is_floating, rule)| *is_floating && frontends.iter().any(|name| rule.view.uses(name)));
        let rules: Vec<_> = rules.map(|(_, rule)| rule).collect();
        let (own, is_sole_user) = (&self.situation.intent.own, self.is_sole_user(address));
        let is_user = |peer: &Peer| {
            let peer = &peer.footprint;
            !is_sole_user && peer.floating && peer.published.contains(&address)
                || peer.additional.contains(&address)
        };
        let frontend_port = |rule: &Rule| Transport::parse(&rule.protocol).zip(rule.frontend_port);
        let mut hold = self.hold([address].into(), &rules, frontend_port, is_user);
        hold.own_ports.extend(own.ports.iter().chain(own.guarded_ports()));
        // A sharer that only the tag shows is arriving, and its security rules may have been read before its others.
        let mut tagged =
            public.iter().flat_map(|public| addresses::users(public, &self.situation.layout.cluster));
        let is_handed_over =
            hold.others_ports.is_empty() && tagged.any(|user| !user.eq_ignore_ascii_case(&own.name));
        hold.own_ports_only = is_handed_over && self.situation.intent.goal.is_none();
        hold.keeps_deny |= hold.own_ports_only;
        hold
    }

    /// The node ports that the Service's load-balancing rules send to.
    pub fn served_node_ports(&self) -> Ports {
        let prefix = &self.situation.intent.own.prefix;
        let own = self.rules().filter(|(is_floating, rule)| !is_floating && prefix.owns(&rule.name));
        own.filter_map(|(_, rule)| guarded_port(&rule.view)).collect()
    }

    /// The Service's hold on the nodes' addresses, wanting nothing, if it has or had floating IP off.
    pub fn hold_on_nodes(&self) -> Result<Option<Hold>, Failure> {
        let situation = self.situation;
        let own = &situation.intent.own;
        let to_nodes = self.rules().filter(|(is_floating, rule)| {
            !is_floating || !rule.view.floating_ip && !own.floating && own.prefix.owns(&rule.name)
        });
        let rules: Vec<_> = to_nodes.map(|(_, rule)| rule).collect();
        // Most Services never had such rules, and are spared work that grows with the nodes.
        let opened = situation.world.security.iter().flat_map(|group| group.rules.iter());
        let mut opened = opened.filter_map(|rule| security_rules::allowed_ports(&rule.view));
        if own.floating
            && !rules.iter().any(|rule| own.prefix.owns(&rule.name))
            && opened.all(|ports| ports.is_disjoint(&own.node_ports))
        {
            return Ok(None);
        }
        let mut nodes = pools::addresses(situation.layout, situation.world)?;
        nodes.extend(
            situation
                .members
                .iter()
                .flat_map(|members| members.all_addresses().chain(members.barred.iter().copied())),
        );
        let frontends = pools::frontend_addresses(situation.layout, situation.world)?;
        let nodes = &nodes - &frontends;
        let mut hold = self.hold(nodes.clone(), &rules, guarded_port, |peer| !peer.footprint.floating);
        let has_node_rules = !own.floating || !hold.own_ports.is_empty();
        (hold.are_nodes, hold.own_ports_only) = (true, true);
        hold.own_ports.extend(&own.node_ports);
        let naming = situation.world.security.iter().flat_map(|group| {
            let earlier = situation.memory.node_rules.iter().filter_map(|name| group.rules.named(name));
            security_rules::naming(group, &nodes).chain(earlier)
        });
        let allowed = naming.filter_map(|rule| Some((security_rules::allowed_ports(&rule.view)?, rule)));
        let own_rules = Vec::from_iter(allowed.filter(|(ports, _)| !ports.is_disjoint(&hold.own_ports)));
        let is_left_over = !own_rules.is_empty();
        // A former port without a load-balancing rule shows only by the company that it keeps, as does a
        // node that left before it was in the pool.
        for (ports, rule) in own_rules {
            let company = &security_rules::addresses_of(&rule.view) - &frontends;
            hold.addresses.extend(company.into_iter().filter(is_private));
            if ports.is_disjoint(&hold.others_ports) {
                hold.own_ports.extend(ports);
            }
        }
        Ok((has_node_rules || is_left_over).then_some(hold))
    }
}
