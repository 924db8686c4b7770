//! Which part of the security rules is a Service's, on the nodes' addresses.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_runtime::Failure;

use super::{
    deleted_nodes,
    owned::{OwnedResources, guarded_port},
    ownerless, pools,
    security_rules::{self, RuleClaim},
    world::Network,
};
use crate::azure::{
    intent::{Peer, Ports},
    layout::Kind,
};

impl OwnedResources<'_> {
    /// The Service's hold on the nodes' addresses, wanting nothing, if it has or had floating IP off.
    pub fn claim_on_nodes(&self) -> Result<Option<RuleClaim>, Failure> {
        let input = self.input;
        let own = &input.intent.own;
        let to_nodes = self.rules().filter(|(is_floating, rule)| {
            !is_floating || !rule.view.floating_ip && !own.floating && own.prefix.owns(&rule.name)
        });
        let rules: Vec<_> = to_nodes.map(|(_, rule)| rule).collect();
        let mut ownerless = ownerless::node_ports(input)?;
        if let Some(first) = &input.memory.first_read {
            ownerless = &ownerless & &first.ownerless_ports;
        }
        let node_ports = &(&own.node_ports | &self.recorded_node_ports()) | &ownerless;
        // Most Services never had such rules, and are spared work that grows with the nodes.
        let opened = input.world.security.iter().flat_map(|group| group.rules.iter());
        let mut opened = opened.filter_map(|rule| security_rules::listed_ports(&rule.view));
        if own.floating
            && !rules.iter().any(|rule| own.prefix.owns(&rule.name))
            && opened.all(|ports| ports.is_disjoint(&node_ports))
        {
            return Ok(None);
        }
        let mut nodes = pools::addresses(input.layout, input.world)?;
        if let Some(members) = input.members {
            nodes.extend(members.all_addresses().chain(members.barred.iter().copied()));
        }
        let frontends = pools::frontend_addresses(input.layout, input.world)?;
        let nodes = &nodes - &frontends;
        let served = rules.iter().filter_map(|rule| Some((rule.name.as_str(), guarded_port(&rule.view)?)));
        let asked_by = |peer: &Peer, is_served: bool, _: &Ports| {
            (is_served || !peer.footprint.floating).then(|| peer.footprint.node_ports.clone())
        };
        let mut claim = self.claim(nodes.clone(), served, asked_by);
        let has_node_rules = !own.floating || !claim.own_ports.is_empty();
        claim.are_nodes = true;
        claim.own_ports_only = true;
        claim.internal_ports = self.unrestricted_internal_node_ports();
        claim.own_ports.extend(node_ports);
        let naming = input.world.security.iter().flat_map(|group| {
            let earlier = input.memory.node_rules.iter().filter_map(|name| group.rules.named(name));
            security_rules::naming(group, &nodes).chain(earlier)
        });
        let own_rules =
            naming.filter_map(|rule| Some((deleted_nodes::ports_if_for(rule, &claim.own_ports)?, rule)));
        let own_rules = Vec::from_iter(own_rules);
        let is_left_over = !own_rules.is_empty();
        let network = input.world.network();
        // A former port without a load-balancing rule shows only by being in the same rule as the Service's others.
        // So does a node that left before it was in the pool.
        for (ports, rule) in own_rules {
            let unknown = &(rule.view.addresses() - &nodes) - &frontends;
            claim.addresses.extend(self.deleted_nodes_among(unknown, &network, &ports));
            if ports.is_disjoint(&claim.others_ports) {
                claim.own_ports.extend(ports);
            }
        }
        Ok((has_node_rules || is_left_over).then_some(claim))
    }

    /// Those of `addresses`, in a rule for `ports`, that are private and that no other cluster explains.
    fn deleted_nodes_among(
        &self,
        mut addresses: BTreeSet<IpAddr>,
        network: &Network,
        ports: &Ports,
    ) -> BTreeSet<IpAddr> {
        addresses.retain(|address| network.contains(address));
        deleted_nodes::unclaimed(self.input.layout, self.input.world, addresses, ports)
    }

    /// The node ports of internal load balancers that no intact rule of ours denies.
    fn unrestricted_internal_node_ports(&self) -> Ports {
        let internal = self.balancers.iter().filter(|(balancer_id, _)| balancer_id.kind == Kind::Internal);
        let rules =
            internal.flat_map(|(_, balancer)| balancer.rules.iter()).filter(|rule| !rule.view.floating_ip);
        let ports: Ports = rules.filter_map(|rule| guarded_port(&rule.view)).collect();
        if ports.is_empty() {
            return ports;
        }
        let ours = self.input.world.security.iter().flat_map(security_rules::managed);
        let denying = ours.filter_map(security_rules::intact_shape).filter(|shape| shape.denies());
        &ports - &denying.flat_map(|shape| shape.ports()).collect()
    }

    /// The nodes in rules for the Service's frontend ports, where only a mistake can have put them.
    pub fn claim_on_misplaced_nodes(&self) -> Result<Option<RuleClaim>, Failure> {
        let input = self.input;
        let own = &input.intent.own;
        let Ok(group) = &input.world.security else { return Ok(None) };
        let mut own_ports = &own.ports | &self.ports_served_by(&own.prefix);
        // A port that an edit has dropped shows only in the rule that still has the Service's address.
        let proven = self.proven();
        let with_its_address = security_rules::naming(group, &proven);
        own_ports
            .extend(with_its_address.filter_map(|rule| security_rules::listed_ports(&rule.view)).flatten());
        let own_ports = &own_ports - &own.node_ports;
        let matching = security_rules::managed(group)
            .filter(|rule| !security_rules::matched_ports(&rule.view, &own_ports).is_empty());
        let mut named = BTreeSet::new();
        let mut altered = Vec::new();
        for rule in matching {
            named.append(&mut rule.view.addresses().clone());
            altered.extend(security_rules::intact_shape(rule).is_none().then_some(rule));
        }
        let mut addresses = deleted_nodes::known_among(input.layout, input.world, input.members, &named)?;
        if addresses.is_empty() {
            return Ok(None);
        }
        let mut node_ports = self.node_ports_of(|_| true);
        if !own.floating {
            node_ports.extend(&own.node_ports);
        }
        // A deleted Node in a rule for node ports that was widened shows only by the live ones beside it.
        altered.retain(|rule| !rule.view.addresses().is_disjoint(&addresses));
        if !altered.is_empty() {
            let beside = BTreeSet::from_iter(altered.iter().flat_map(|rule| rule.view.addresses()).copied());
            let unknown = &beside - &pools::frontend_addresses(input.layout, input.world)?;
            addresses.extend(self.deleted_nodes_among(unknown, &input.world.network(), &node_ports));
        }
        Ok(Some(RuleClaim {
            addresses,
            own_ports: &own_ports - &self.served_node_ports(),
            are_misplaced_nodes: true,
            others_ports: node_ports,
            others_port_sets: self.node_ports_by_service(),
            own_ports_only: true,
            keeps_deny_all: true,
            ..RuleClaim::default()
        }))
    }
}
