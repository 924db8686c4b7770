//! Which part of the security rules is a Service's, on each address that it has or had.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::network::PublicAddress;
use cloudgate_runtime::Failure;

use super::{
    addresses, clashes,
    owned::OwnedResources,
    security_rules::{self, RuleClaim, Shape},
};
use crate::azure::{
    intent::{Footprint, Peer, Ports, Transport},
    names::{IPV6_SUFFIX, Prefix},
};

/// The protocol and port that a load-balancing rule was made for.
fn port_in_name(rule: &str) -> Option<(Transport, u16)> {
    let mut words = rule.trim_end_matches(IPV6_SUFFIX).rsplit('-');
    let number = words.next()?.parse().ok()?;
    Some((Transport::parse(words.next()?)?, number))
}

impl<'a> OwnedResources<'a> {
    /// The addresses that the cloud shows to be the Service's.
    pub fn proven(&self) -> BTreeSet<IpAddr> {
        let mut proven = self.input.memory.former_addresses.clone();
        proven.extend(self.current_frontends.iter().filter_map(|current| current.address));
        proven.extend(self.tagged.iter().filter_map(|public| public.address()));
        proven
    }

    /// The Service's holds on the addresses that it has, or has had.
    pub fn claims_on_addresses(&self) -> Result<Vec<RuleClaim>, Failure> {
        let mut claims = self.claims_on_lost();
        claims.extend(self.proven().into_iter().map(|address| self.claim_on(address)));
        claims.extend(self.claims_on_additional()?);
        Ok(claims)
    }

    pub fn claims_on_lost(&self) -> Vec<RuleClaim> {
        let proven = self.proven();
        let lost = self.input.intent.own.published.iter().filter(|address| !proven.contains(address));
        lost.filter_map(|address| self.claim_on_lost(*address)).collect()
    }

    /// An address that only the status shows may have gone to somebody else since, so only rules for
    /// the Service's own ports count as its.
    fn claim_on_lost(&self, address: IpAddr) -> Option<RuleClaim> {
        let mut holders = self.public_addresses(address).filter_map(PublicAddress::holder);
        if holders.any(|holder| Prefix::of_name(holder.name()).is_some()) {
            return None;
        }
        let mut claim = RuleClaim { own_ports_only: true, ..self.claim_on(address) };
        // It may have been an additional address, which has the rules of all the Service's ports.
        claim.own_ports.extend(self.ports_served_by(&self.input.intent.own.prefix));
        let group = self.input.world.security.as_ref().ok()?;
        let has_other_user = security_rules::naming(group, &claim.addresses)
            .filter_map(|rule| security_rules::allowed_ports(&rule.view))
            .any(|ports| ports.is_disjoint(&claim.own_ports));
        claim.keeps_deny_all |= has_other_user;
        Some(claim)
    }

    pub fn public_addresses(&self, address: IpAddr) -> impl Iterator<Item = &'a PublicAddress> {
        self.input.world.with_address(address)
    }

    /// Splits the `served` ports into the Service's and other Services', and works out what the others need.
    /// `asked_by` gives the ports that a peer's spec adds, given whether it has rules among the `served`.
    pub(super) fn claim<'r>(
        &self,
        addresses: BTreeSet<IpAddr>,
        served: impl Iterator<Item = (&'r str, (Transport, u16))>,
        asked_by: impl Fn(&Peer, bool, &Ports) -> Option<Ports>,
    ) -> RuleClaim {
        let is_newly_denied = self.has_another_denied(&addresses);
        let is_closed_to_network = self.is_denied_frontend(&addresses);
        let mut claim = RuleClaim { addresses, ..RuleClaim::default() };
        let mut others = BTreeMap::<Prefix, Ports>::new();
        for (rule, port) in served {
            if self.input.intent.own.prefix.owns(rule) {
                claim.own_ports.insert(port);
            } else if let Some(prefix) = self.other_service(rule) {
                others.entry(prefix).or_default().insert(port);
            }
        }
        for peer in self.input.live_peers() {
            let served = others.remove(&peer.footprint.prefix);
            let Some(asked) = asked_by(peer, served.is_some(), &claim.own_ports) else { continue };
            // Its spec may be that of a refused edit, so only its own request opens it.
            let stays_closed = is_closed_to_network && served.is_some();
            let served = served.unwrap_or_default();
            let ports = &asked | &served;
            claim.others_port_sets.extend([asked, served]);
            claim.others_ports.extend(&ports);
            let denies = peer.denies_others || is_newly_denied;
            claim.has_open_user |= !denies;
            if denies || stays_closed {
                claim.others_denied.push(ports);
            }
        }
        // Nothing says whether a sharer that the caller did not mention needs a deny rule.
        for ports in others.into_values() {
            claim.others_ports.extend(&ports);
            claim.others_port_sets.push(ports.clone());
            claim.others_denied.push(ports);
        }
        claim.keeps_deny_all = !claim.others_denied.is_empty();
        claim
    }

    /// Whether the deny-all rule keeps the virtual network from a private frontend among `addresses`.
    fn is_denied_frontend(&self, addresses: &BTreeSet<IpAddr>) -> bool {
        let Ok(group) = &self.input.world.security else { return false };
        let denied = &security_rules::wholly_denied(group) & addresses;
        let mut frontends = self.balancers.iter().flat_map(|(_, balancer)| balancer.frontends.iter());
        !denied.is_empty()
            && frontends.any(|frontend| frontend.view.private_address.is_some_and(|it| denied.contains(&it)))
    }

    /// Whether somebody else has put one of `addresses` into the deny-all rule since the request began.
    fn has_another_denied(&self, addresses: &BTreeSet<IpAddr>) -> bool {
        let input = self.input;
        let (Some(first), Ok(group)) = (&input.memory.first_read, &input.world.security) else {
            return false;
        };
        let own = &input.intent.own;
        let denies = input.intent.goal.as_ref().is_some_and(|goal| goal.access.deny_others);
        let may_be_own = denies && (own.floating || own.additional.iter().any(|it| addresses.contains(it)));
        !may_be_own && !(&security_rules::wholly_denied(group) - &first.denied).is_disjoint(addresses)
    }

    /// The ports that a sharer may still have, though neither its spec nor the load balancer shows them.
    ///
    /// While its edit is pending or refused, its spec no longer says what it has. A rule that was deleted by hand
    /// then leaves only a probe, which UDP lacks. What is left is a security rule for the same sources as its others.
    fn untraceable_ports(&self, peer: &Footprint, address: IpAddr) -> Ports {
        let served = self.ports_served_by(&peer.prefix);
        if served.is_subset(peer.guarded_ports()) {
            return Ports::new();
        }
        let addresses = BTreeSet::from([address]);
        let rules =
            self.input.world.security.iter().flat_map(|group| security_rules::naming(group, &addresses));
        let shapes = Vec::from_iter(rules.filter_map(security_rules::intact_shape));
        let its_own = shapes.iter().filter(|shape| !shape.ports().is_disjoint(&served));
        let verdicts = BTreeSet::from_iter(its_own.map(Shape::verdict));
        let alike = shapes.iter().filter(|shape| verdicts.contains(shape.verdict()));
        let mut ports: Ports = alike.flat_map(Shape::ports).collect();
        ports = &ports - &self.frontend_ports_at(address);
        let first_read = self.input.memory.first_read.as_ref();
        ports.retain(|port| {
            port.0 != Transport::Tcp && first_read.is_none_or(|it| !it.served_ports.contains(port))
        });
        ports
    }

    /// The Service's hold on a frontend address, wanting nothing.
    pub fn claim_on(&self, address: IpAddr) -> RuleClaim {
        let own = &self.input.intent.own;
        let is_sole_user = self.is_sole_user(address);
        let asked_by = |peer: &Peer, is_served: bool, own_ports: &Ports| {
            let may_be_pinned = peer.has_unreadable_pin;
            let peer = &peer.footprint;
            let shares_it = || {
                let is_published = !is_sole_user && peer.floating && peer.published.contains(&address);
                // A status lags behind a move, which the peer's rules on another frontend show.
                // But one that pins the address has not moved: its rule was moved by hand.
                is_published
                    && (self.ports_served_by(&peer.prefix).is_empty()
                        || may_be_pinned
                        || self.is_pinned_by(peer, address))
            };
            // One that has yet to be published shows by the probe of a rule that was deleted by hand.
            let has_lost_a_rule = || {
                peer.floating
                    && self.is_pinned_by(peer, address)
                    && !self.ports_of_unused_probes(&peer.prefix).is_empty()
            };
            if is_served || shares_it() || has_lost_a_rule() {
                // A spec that asks for a port which this Service serves has been refused, and counts for nothing.
                let mut ports = peer.guarded_ports() | &self.ports_of_unused_probes(&peer.prefix);
                ports.extend(&self.untraceable_ports(peer, address) - own.guarded_ports());
                return Some(&ports - own_ports);
            }
            // Naming an address in an annotation gives no right to it against whoever the cloud shows on it.
            let is_taken = || self.is_tagged(address) || !self.frontends_with(address).is_empty();
            if !peer.additional.contains(&address) || is_taken() {
                return None;
            }
            let mut ports = peer.guarded_ports() - own.guarded_ports();
            if peer.accepted.contains(&address) {
                ports.extend(self.ports_served_by(&peer.prefix));
            }
            Some(ports)
        };
        // A rule whose protocol or port was changed by hand will get back those in its name.
        let as_named =
            self.ports_served_at(address).filter_map(|(rule, _)| Some((rule, port_in_name(rule)?)));
        let others_as_named = as_named.filter(|(rule, _)| !own.prefix.owns(rule));
        let served = self
            .ports_served_at(address)
            .chain(others_as_named)
            .chain(self.ports_in_doubt_at(address))
            .chain(self.ports_strayed_from(address));
        let mut claim = self.claim([address].into(), served, asked_by);
        claim.own_ports.extend(own.ports.iter().chain(own.guarded_ports()));
        // A sharer that only the tag shows is arriving, and its security rules may have been read before its others.
        let cluster = &self.input.layout.cluster;
        let tagged = self.public_addresses(address).flat_map(|public| addresses::users(public, cluster));
        let sharers = Vec::from_iter(tagged.filter(|user| !user.eq_ignore_ascii_case(&own.name)));
        // One that is being deleted too still shows by its rules.
        let mut with_rules = self.services_on(address);
        with_rules.remove(&own.prefix);
        let some_lack_rules = sharers.len() > with_rules.len();
        let is_handed_over = claim.others_ports.is_empty() && some_lack_rules;
        let is_peer = |name: &&str| {
            self.input.intent.peers.iter().any(|peer| peer.footprint.name.eq_ignore_ascii_case(name))
        };
        // Nothing says which ports such a sharer has, if the caller has not sent it.
        let has_unknown_sharer = some_lack_rules && !sharers.iter().all(is_peer);
        if !is_handed_over {
            claim.others_ports.extend(&self.ports_of_unseen_sharers(address) - &claim.own_ports);
        }
        // Only a rule that was moved there by hand has tied the Service to such an address.
        let was_never_its_own =
            !self.is_tagged(address) && !own.published.contains(&address) && !self.is_pinned_by(own, address);
        let is_leaving = self.input.intent.goal.is_none() || was_never_its_own;
        claim.own_ports_only = (is_handed_over || has_unknown_sharer) && is_leaving;
        claim.keeps_deny_all |= claim.own_ports_only;
        if claim.own_ports_only {
            claim.own_ports.extend(self.dropped_ports(address, &claim.own_ports));
        }
        claim
    }

    /// Those of peers that pin and have claimed the address, but have no rule: it may have been deleted by hand.
    fn ports_of_unseen_sharers(&self, address: IpAddr) -> Ports {
        let claimants = Vec::from_iter(self.public_addresses(address).flat_map(addresses::claimants));
        let peers = self.input.live_peers().map(|peer| &peer.footprint);
        let unseen = peers.filter(|peer| {
            peer.floating
                && claimants.iter().any(|name| name.eq_ignore_ascii_case(&peer.name))
                && self.is_pinned_by(peer, address)
                && self.ports_served_by(&peer.prefix).is_empty()
        });
        unseen.flat_map(|peer| peer.guarded_ports()).copied().collect()
    }

    pub(super) fn is_pinned_by(&self, peer: &Footprint, address: IpAddr) -> bool {
        peer.pins.values().any(|pin| clashes::pinned_address(self.input, peer, pin) == Some(address))
    }

    /// The ports that an interrupted edit has left open: they have the sources of the Service's `current` ports,
    /// and no sharer asks for them. None unless every sharer is known.
    fn dropped_ports(&self, address: IpAddr, current: &Ports) -> Ports {
        let input = self.input;
        let mut asked = Ports::new();
        let tagged = self.public_addresses(address).flat_map(addresses::claimants);
        for sharer in tagged.filter(|name| !name.eq_ignore_ascii_case(&input.intent.own.name)) {
            let mut peers = input.live_peers().map(|peer| &peer.footprint);
            let Some(peer) = peers.find(|peer| peer.name.eq_ignore_ascii_case(sharer)) else {
                return Ports::new();
            };
            asked.extend(&peer.ports);
        }
        let addresses = BTreeSet::from([address]);
        let rules = input.world.security.iter().flat_map(|group| security_rules::naming(group, &addresses));
        let shapes = Vec::from_iter(rules.filter_map(security_rules::intact_shape));
        let its_own = shapes.iter().filter(|shape| !shape.ports().is_disjoint(current));
        let verdicts = BTreeSet::from_iter(its_own.map(Shape::verdict));
        let alike = shapes.iter().filter(|shape| verdicts.contains(shape.verdict()));
        &alike.flat_map(Shape::ports).collect() - &asked
    }
}
