//! Giving single addresses back to a rule whose destinations were widened by hand.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_runtime::Failure;

use super::Planner;
use crate::azure::{
    intent::{Ports, members::Members},
    layout::Family,
    names::{self, RuleName},
    plan::{
        choice, pools,
        security_rules::{
            Narrowing, PROBES, Rule, ServiceEdit, Shape, Verdict, allowed_ports, denies, intact_shape,
            is_widened, matched_ports, naming, reaches_unnamed, shared,
        },
    },
};

fn allows(rule: &Rule) -> bool {
    matches!(Verdict::of(&rule.view), Some(Verdict::Allow(_)))
}

impl Planner<'_> {
    /// One for each widened rule that the Service is in, or that reaches it.
    pub(super) fn narrowings(&self, edit: &ServiceEdit) -> Result<Vec<Narrowing>, Failure> {
        let own = &self.input.intent.own;
        let mut narrowings = Vec::new();
        for rule in self.input.world.security()?.rules.iter() {
            let name = RuleName::of(&rule.name);
            if !matches!(name, Some(RuleName::Hashed | RuleName::DenyAll | RuleName::OlderShared))
                || !is_widened(rule)
            {
                continue;
            }
            let named = rule.view.addresses();
            let mut held = edit.claims.iter().flat_map(|claim| &claim.addresses);
            let is_reached = held.any(|address| named.contains(address) || reaches_unnamed(rule, *address));
            let own_ports = own.guarded_ports() | &self.owned.ports_served_by(&own.prefix);
            let has_own_ports = !matched_ports(&rule.view, &own_ports).is_empty();
            let wanted = edit.rules.iter().find(|wanted| rule.is_named(wanted.name()));
            // Such a name has no hash, so an administrator may have chosen it.
            let concerns_it = if name == Some(RuleName::OlderShared) {
                is_reached && has_own_ports
            } else {
                is_reached || has_own_ports || wanted.is_some()
            };
            if concerns_it {
                // No other Service depends on a rule that lets nothing in.
                narrowings.extend(match wanted.filter(|_| allows(rule)) {
                    Some(wanted) => self.narrowing_as(rule, Some(&wanted.shape))?,
                    None => self.narrowing(rule)?,
                });
            }
        }
        Ok(narrowings)
    }

    /// The widened rules that only a load-balancing rule which is about to go still shows to be the Service's.
    pub(super) fn narrowings_of_dropped_ports(&self) -> Result<Vec<Narrowing>, Failure> {
        let intent = self.input.intent;
        let mut dropped = self.owned.ports_served_by(&intent.own.prefix);
        if intent.goal.is_some() {
            dropped = &dropped - intent.own.guarded_ports();
        }
        let mut narrowings = Vec::new();
        for rule in self.input.world.security()?.rules.iter() {
            if RuleName::of(&rule.name) != Some(RuleName::Hashed) || !is_widened(rule) {
                continue;
            }
            // Its protocol or its ports may have been edited too.
            let as_named =
                self.shape_by_name(rule).map(|shape| &shape.ports() & &dropped).unwrap_or_default();
            let ports = &matched_ports(&rule.view, &dropped) | &as_named;
            if ports.is_empty() {
                continue;
            }
            // One that still carries the Service's traffic is found by its destination, once that has ended.
            let mut destinations = self.owned.proven();
            if !ports.is_disjoint(&self.owned.served_node_ports()) {
                destinations.extend(pools::addresses(self.input.layout, self.input.world)?);
                destinations.extend(self.input.members.into_iter().flat_map(Members::addresses));
            }
            if !destinations.iter().any(|address| reaches_unnamed(rule, *address)) {
                narrowings.extend(self.narrowing(rule)?);
            }
        }
        Ok(narrowings)
    }

    fn narrowing(&self, rule: &Rule) -> Result<Option<Narrowing>, Failure> {
        self.narrowing_as(rule, intact_shape(rule).or_else(|| self.shape_by_name(rule)).as_ref())
    }

    /// `shape` is what the rule was made for, if that is known.
    ///
    /// The edit may have overwritten other Services' addresses, and they must not lose their traffic with it.
    /// The rule reaches them already, so naming them changes nothing until each has been looked at in its turn.
    ///
    /// `None` if nodes depend on it whose addresses are not known. The Service that has those node ports repairs it.
    pub(super) fn narrowing_as(
        &self,
        rule: &Rule,
        shape: Option<&Shape>,
    ) -> Result<Option<Narrowing>, Failure> {
        let input = self.input;
        let mut dependants = BTreeSet::new();
        let mut copies = Vec::new();
        let listed = shape.map(Shape::ports).or_else(|| allowed_ports(&rule.view));
        let node_ports = match &listed {
            Some(listed) => listed & &self.owned.others_node_ports(),
            None => self.node_ports_opened_only_by(rule)?,
        };
        if !node_ports.is_empty() {
            if input.members.is_none() && input.layout.settings.pools_hold_interfaces {
                return Ok(None);
            }
            let mut nodes = pools::addresses(input.layout, input.world)?;
            nodes.extend(input.members.into_iter().flat_map(Members::addresses));
            nodes.retain(|node| reaches_unnamed(rule, *node));
            if listed.is_some() {
                dependants = nodes;
            } else {
                // A range of ports must not stay open on the nodes, so only those in use do.
                copies.extend(nodes.into_iter().map(|node| (node, node_ports.clone())));
            }
        }
        let frontends = input.world.own_balancers(input.layout)?.flat_map(|(_, one)| one.frontends.iter());
        // Nobody uses the address of a trial, and nothing would take it out again.
        let frontends = frontends.filter(|frontend| !names::is_trial(&frontend.name));
        for address in frontends.filter_map(|frontend| input.world.address_of(&frontend.view)) {
            let ports = self.owned.others_ports_at(address);
            let is_dependant = match shape {
                Some(shape) => self.may_depend_on(shape, address, &ports)?,
                None => self.is_only_way_in(rule, address, &ports)?,
            };
            if !is_dependant || !reaches_unnamed(rule, address) {
                continue;
            }
            let carried = match shape {
                Some(shape) => &shape.ports() & &ports,
                None => matched_ports(&rule.view, &ports),
            };
            if allows(rule)
                && !shape.is_some_and(Shape::denies)
                && self.has_other_edited_way_in(rule, address, &carried)?
            {
                copies.push((address, carried));
            } else {
                dependants.insert(address);
            }
        }
        Ok(Some(Narrowing { rule: rule.name.clone(), dependants, copies }))
    }

    /// The other Services' node ports that a rule with a range of ports allows, and no rule with single ports does.
    fn node_ports_opened_only_by(&self, rule: &Rule) -> Result<Ports, Failure> {
        if denies(&rule.view) {
            return Ok(Ports::new());
        }
        let for_clients =
            shared(self.input.world.security()?).filter(|other| other.view.sources().ne([PROBES]));
        let opened: Ports = for_clients.filter_map(|other| allowed_ports(&other.view)).flatten().collect();
        Ok(&matched_ports(&rule.view, &self.owned.others_node_ports()) - &opened)
    }

    /// Whether another rule that was edited by hand lets traffic in there too, so that either may be the frontend's own.
    fn has_other_edited_way_in(&self, rule: &Rule, address: IpAddr, ports: &Ports) -> Result<bool, Failure> {
        let others = shared(self.input.world.security()?).filter(|other| other.name != rule.name);
        let edited = others.filter(|other| is_widened(other) || intact_shape(other).is_none());
        let mut allowing = edited.filter(|other| !denies(&other.view));
        Ok(allowing.any(|other| {
            let is_reached = other.view.addresses().contains(&address) || reaches_unnamed(other, address);
            is_reached && !matched_ports(&other.view, ports).is_empty()
        }))
    }

    /// Whether some of the `ports` of a frontend would be closed but for a rule whose purpose is not known.
    fn is_only_way_in(&self, rule: &Rule, address: IpAddr, ports: &Ports) -> Result<bool, Failure> {
        let only = BTreeSet::from([address]);
        let named = naming(self.input.world.security()?, &only);
        let others = named.filter(|other| other.name != rule.name);
        let opened: Ports = others.filter_map(|other| allowed_ports(&other.view)).flatten().collect();
        Ok(allows(rule)
            && self.is_closed_without_rule(address)?
            && !matched_ports(&rule.view, ports).is_subset(&opened))
    }

    /// Azure's default rules let the virtual network reach a private address, unless a rule denies that.
    pub(super) fn is_closed_without_rule(&self, address: IpAddr) -> Result<bool, Failure> {
        let world = self.input.world;
        let only = BTreeSet::from([address]);
        Ok(!world.is_private(&address) || naming(world.security()?, &only).any(|rule| denies(&rule.view)))
    }

    /// What a rule with edited ports or protocol was made for, if its name fits the ports of some Service.
    pub(super) fn shape_by_name(&self, rule: &Rule) -> Option<Shape> {
        let verdict = Verdict::of(&rule.view)?;
        let balancers = self.input.world.own_balancers(self.input.layout).ok()?;
        let services = BTreeSet::from_iter(balancers.flat_map(|(_, balancer)| choice::served_by(balancer)));
        let ports = services.iter().map(|service| self.owned.ports_served_by(service));
        let mut shapes =
            ports.flat_map(|ports| Family::BOTH.map(|family| verdict.on(family, &ports))).flatten();
        shapes.find(|shape| rule.is_named(&shape.name()))
    }

    /// A private address whose `ports` have no allow rule is either open to the network or closed to all. Only its own
    /// Service knows which, so until then it stays closed. But one that is leaving the address has closed its rules
    /// already, and would not come back for this one.
    fn may_allow_nobody(&self, address: IpAddr, ports: &Ports) -> bool {
        let users = self.owned.others_on(address);
        let is_on_two =
            |service| self.owned.balancers.iter().filter(|(_, one)| choice::is_on(one, service)).count() > 1;
        !ports.is_empty()
            && self.input.world.is_private(&address)
            && self.owned.open_ports_at(address).is_disjoint(ports)
            && !users.iter().any(is_on_two)
    }

    /// Whether the traffic to `ports` of a frontend may need a rule that no longer names it.
    pub(super) fn may_depend_on(
        &self,
        shape: &Shape,
        address: IpAddr,
        ports: &Ports,
    ) -> Result<bool, Failure> {
        let only = BTreeSet::from([address]);
        let named = naming(self.input.world.security()?, &only).filter_map(intact_shape);
        let mut allowing = named.filter(|own| !own.denies() && !own.ports().is_disjoint(ports));
        let lets_in_all = |shape: &Shape| shape.sources().eq(["Internet"]);
        let has_its_ports = matches!(shape, Shape::DenyAll(_)) || !shape.ports().is_disjoint(ports);
        if shape.denies() {
            // Its allow rules may have been edited too.
            let is_restricted = naming(self.input.world.security()?, &only).any(|rule| {
                intact_shape(rule).is_none()
                    && !denies(&rule.view)
                    && !matched_ports(&rule.view, ports).is_empty()
                    && rule.view.sources().ne(["Internet"])
            });
            return Ok(has_its_ports
                && (is_restricted
                    || self.may_allow_nobody(address, ports)
                    || allowing.any(|own| !lets_in_all(&own))));
        }
        let is_unlikely = self.input.world.is_private(&address) && lets_in_all(shape);
        Ok(has_its_ports && !is_unlikely && allowing.all(|own| own.ports().is_disjoint(&shape.ports())))
    }
}
