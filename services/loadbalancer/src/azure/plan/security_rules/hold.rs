//! Closing what a Service no longer wants open, while keeping what others need.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::SecurityGroup;
use cloudgate_runtime::Failure;

use super::{
    Shape,
    group::{addresses_of, allowed_ports, naming, open, redirect},
};
use crate::azure::intent::{Ports, Transport};

/// Addresses that are proven to be a Service's, and what must stay for others who use them too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hold {
    pub addresses: BTreeSet<IpAddr>,
    pub are_nodes: bool,
    /// Whether only rules with one of `own_ports` are the Service's, as on the nodes' addresses.
    pub own_ports_only: bool,
    pub own_ports: Ports,
    pub others_ports: Ports,
    /// The rules that the Service still wants them in.
    pub kept: Vec<Shape>,
    pub keeps_deny: bool,
    /// The rules that named them when this was planned. One that came since may be a new sharer's.
    pub seen: Option<BTreeSet<String>>,
}

impl Hold {
    /// On an address that nobody else uses, wanting nothing.
    pub fn sole(address: IpAddr) -> Self {
        Self { addresses: [address].into(), ..Self::default() }
    }

    pub fn note_rules(&mut self, group: &SecurityGroup) {
        self.seen = Some(naming(group, &self.addresses).map(|rule| rule.name.clone()).collect());
    }

    /// Takes the addresses out of every rule that nobody wants them in.
    pub(super) fn close(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        let (before, nothing) = (group.clone(), BTreeSet::new());
        let kept: Vec<String> = self.kept.iter().map(Shape::name).collect();
        for rule in
            naming(&before, &self.addresses).filter(|rule| !kept.iter().any(|name| rule.is_named(name)))
        {
            let is_new = self.seen.as_ref().is_some_and(|seen| !seen.contains(&rule.name));
            if rule.view.access.eq_ignore_ascii_case("Deny") {
                if !self.keeps_deny && !is_new {
                    redirect(group, &rule.name, &self.addresses, &nothing)?;
                }
                continue;
            }
            let Some(ports) = allowed_ports(&rule.view) else { continue };
            // Rules for nodes are merged when room is short, perhaps with that of a Service that came later.
            let is_shared =
                !ports.is_disjoint(&self.others_ports) || self.are_nodes && !ports.is_subset(&self.own_ports);
            let is_still_wanted = |port: &(Transport, u16)| {
                self.are_nodes
                    && is_shared
                    && self.kept.iter().any(|shape| shape.opens_like(rule, &port.1.to_string()))
            };
            let is_own = |port: &(Transport, u16)| {
                self.own_ports.contains(port) && !self.others_ports.contains(port) && !is_still_wanted(port)
            };
            if (is_shared || is_new || self.own_ports_only) && !ports.iter().any(is_own) {
                continue;
            }
            redirect(group, &rule.name, &self.addresses, &nothing)?;
            let rest = ports.iter().filter(|port| !is_own(port)).map(|(_, port)| port.to_string());
            if let Some(shape) = Shape::like(rule, rest.collect()).filter(|_| is_shared) {
                open(group, &shape, &(&addresses_of(&rule.view) & &self.addresses))?;
            }
        }
        Ok(())
    }
}
