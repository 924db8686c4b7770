//! Closing what a Service no longer wants open, while keeping what others need.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::SecurityGroup;
use cloudgate_runtime::Failure;

use super::{
    group::{join, join_named, restore, withdraw},
    reading::{
        Rule, denies, family_of, intact_shape, is_deny_all, listed_ports, managed, matched_ports, naming,
    },
    shape::{PROBES, Shape, Verdict},
};
use crate::azure::{
    intent::{Ports, Transport},
    names::{self, Interim, Prefix, RuleName},
};

/// Addresses that are proven to be a Service's, and what must stay for others who use them too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleClaim {
    pub addresses: BTreeSet<IpAddr>,
    pub are_nodes: bool,
    /// Whether they are nodes that only a mistake has put into rules for the Service's frontend ports.
    pub are_misplaced_nodes: bool,
    /// Whether only rules with one of `own_ports` are the Service's, as on the nodes' addresses.
    pub own_ports_only: bool,
    pub own_ports: Ports,
    pub others_ports: Ports,
    /// Those by Service, as served and as asked for. A rule's name fits one of these sets.
    pub others_port_sets: Vec<Ports>,
    /// Those of `others_ports` that Azure's default rules serve, since they are an internal load balancer's.
    pub internal_ports: Ports,
    /// The ports of each other user that denies unlisted sources, or of which that is not known.
    pub others_denied: Vec<Ports>,
    /// Whether another user is known to deny nobody.
    pub has_open_user: bool,
    /// Whether the Service still takes traffic on them.
    pub is_in_use: bool,
    /// The rules that the Service still wants them in.
    pub kept: Vec<Shape>,
    /// Whether they stay in the deny-all rule. If they leave it, `others_denied` get rules of their own.
    pub keeps_deny_all: bool,
    /// Whether deny rules for single ports stay too.
    pub only_allow_rules: bool,
    /// If set, the Service's ports stay as they are, in rules that are named after this Service.
    pub hands_over_to: Option<Prefix>,
    /// The rules that named them when this was planned. One that came since may be a new sharer's.
    pub seen: Option<BTreeSet<String>>,
}

impl RuleClaim {
    /// On an address that nobody else uses, wanting nothing.
    pub fn sole(address: IpAddr) -> Self {
        Self { addresses: [address].into(), ..Self::default() }
    }

    pub fn note_rules(&mut self, group: &SecurityGroup) {
        self.seen = Some(naming(group, &self.addresses).map(|rule| rule.name.clone()).collect());
    }

    /// Takes the addresses out of every rule that nobody wants them in, apart from the `spared` rules.
    pub(super) fn close(
        &self,
        group: &mut SecurityGroup,
        spared: impl Fn(&Rule) -> bool,
    ) -> Result<(), Failure> {
        let before = group.clone();
        let kept: Vec<String> = self.kept.iter().map(Shape::name).collect();
        for rule in naming(&before, &self.addresses) {
            if spared(rule) || kept.iter().any(|name| rule.is_named(name)) {
                continue;
            }
            if is_deny_all(rule) {
                self.leave_deny_all(group, rule)?;
            } else if let Some(shape) = intact_shape(rule) {
                self.leave_intact(group, rule, &shape)?;
            } else if RuleName::of(&rule.name) != Some(RuleName::Lookalike) {
                self.leave_altered(group, rule)?;
            }
        }
        Ok(())
    }

    fn is_new(&self, rule: &Rule) -> bool {
        self.seen.as_ref().is_some_and(|seen| !seen.contains(&rule.name))
    }

    /// Takes the addresses out of `rule`, and returns those that it had.
    fn leave(&self, group: &mut SecurityGroup, rule: &Rule) -> BTreeSet<IpAddr> {
        withdraw(group, &rule.name, &self.addresses);
        rule.view.addresses() & &self.addresses
    }

    fn leave_deny_all(&self, group: &mut SecurityGroup, rule: &Rule) -> Result<(), Failure> {
        let shape = Shape::DenyAll(family_of(rule));
        if self.keeps_deny_all || self.is_new(rule) {
            // Putting it right would also give effect to any destination that was added by hand. That is left
            // to a Service that needs the rule.
            return if self.is_in_use { restore(group, &rule.name, &shape) } else { Ok(()) };
        }
        let left = self.leave(group, rule);
        for narrower in self.others_denied.iter().flat_map(|ports| shape.on(ports)) {
            join(group, &narrower, &left)?;
        }
        self.hand_over(group, shape.on(&self.own_ports), &left, "")
    }

    fn leave_intact(&self, group: &mut SecurityGroup, rule: &Rule, shape: &Shape) -> Result<(), Failure> {
        if shape.denies() && self.only_allow_rules {
            return Ok(());
        }
        let ports = shape.ports();
        // Rules for nodes are merged when room is short, perhaps with that of a Service that came later.
        let is_shared =
            !ports.is_disjoint(&self.others_ports) || self.are_nodes && !ports.is_subset(&self.own_ports);
        let is_still_wanted = |port: (Transport, u16)| {
            self.are_nodes && is_shared && self.kept.iter().any(|kept| kept.agrees_with(shape, port))
        };
        let is_own = |port: &(Transport, u16)| {
            self.own_ports.contains(port) && !self.others_ports.contains(port) && !is_still_wanted(*port)
        };
        let (own, rest): (Ports, Ports) = ports.iter().partition(|port| is_own(port));
        // Another Service's interim rule may be for a port that nothing else shows yet.
        let is_interim = matches!(RuleName::of(&rule.name), Some(RuleName::Interim(_)));
        if own.is_empty() && (is_shared || is_interim || self.own_ports_only || self.is_new(rule)) {
            return Ok(());
        }
        let left = self.leave(group, rule);
        if is_shared {
            shape.on(&rest).iter().try_for_each(|rest| join(group, rest, &left))?;
        }
        self.hand_over(group, shape.on(&own), &left, "")
    }

    /// Somebody has edited the rule, so its ports no longer say whose it is. Whoever wants it puts it right, and
    /// so the addresses can leave it, as long as the other users of them keep what it does for their ports.
    fn leave_altered(&self, group: &mut SecurityGroup, rule: &Rule) -> Result<(), Failure> {
        let family = family_of(rule);
        let mut wanted_by_others =
            self.others_denied.iter().flat_map(|ports| Verdict::Deny.on(family, ports));
        if let Some(shape) = wanted_by_others.find(|shape| rule.is_named(&shape.name())) {
            return restore(group, &rule.name, &shape);
        }
        let is_others = |port: &str| self.others_ports.iter().any(|(_, number)| port.parse() == Ok(*number));
        let misses_own_ports = matched_ports(&rule.view, &(&self.own_ports - &self.others_ports)).is_empty();
        let may_be_foreign = self.own_ports_only && !self.are_nodes;
        if misses_own_ports && (may_be_foreign || rule.view.ports().all(is_others)) {
            return Ok(());
        }
        let mut theirs = matched_ports(&rule.view, &self.others_ports);
        let is_made_for = |verdict: &Verdict, ports: &Ports| {
            verdict.on(family, ports).iter().any(|shape| rule.is_named(&shape.name()))
        };
        // The probes' rule stays theirs, whatever sources it has been given.
        let probes = Verdict::Allow([PROBES.into()].into());
        let is_for_probes =
            !denies(&rule.view) && is_made_for(&probes, &listed_ports(&rule.view).unwrap_or_default());
        let verdict = if is_for_probes { Some(probes.clone()) } else { Verdict::of(&rule.view) };
        // No rule of ours could stand in for it, so it is left to those whose ports it has.
        // Those include the ports that this Service keeps through an edit.
        if verdict.is_none() && !theirs.is_empty() && (misses_own_ports || self.hands_over_to.is_some()) {
            return Ok(());
        }
        let left = self.leave(group, rule);
        let Some(verdict) = verdict else { return Ok(()) };
        let is_on_nodes = self.are_nodes || self.are_misplaced_nodes;
        let was_made_for_them = is_for_probes || is_made_for(&verdict, &theirs);
        // A port that has a rule of its own was opened here only by the edit, which must not outlive this rule.
        if verdict != Verdict::Deny && !was_made_for_them {
            let mut shapes = self.others_port_sets.iter().flat_map(|ports| verdict.on(family, ports));
            if let Some(original) = shapes.find(|shape| is_on_nodes && rule.is_named(&shape.name())) {
                join(group, &original, &left)?;
                theirs = &theirs - &original.ports();
            }
            let mut opened = self.opened_to_clients(group, &left);
            // A port that is denied to other sources needs a second rule, for its probes.
            if verdict == probes {
                opened.retain(|port| self.others_denied.iter().all(|denied| !denied.contains(port)));
            }
            theirs = &(&theirs - &opened) - &self.internal_ports;
        }
        // What an edit by hand has opened must go on counting as edited, or new nodes would be given it too.
        let stays_altered = is_on_nodes && verdict != Verdict::Deny && !was_made_for_them;
        for rest in verdict.on(family, &theirs) {
            let name = if stays_altered { names::altered_copy(&rest.name()) } else { rest.name() };
            join_named(group, &name, &rest, &left)?;
        }
        self.hand_over(
            group,
            verdict.on(family, &matched_ports(&rule.view, &self.own_ports)),
            &left,
            &rule.name,
        )
    }

    /// The ports that an intact rule opens on all of `addresses`, to somebody other than the health probes.
    /// A node port's rule names only the nodes of its own pool, so there any rule counts.
    fn opened_to_clients(&self, group: &SecurityGroup, addresses: &BTreeSet<IpAddr>) -> Ports {
        let here = managed(group).filter(|rule| self.are_nodes || addresses.is_subset(rule.view.addresses()));
        let allowing = here.filter_map(intact_shape).filter(|shape| !shape.denies());
        allowing.filter(|shape| shape.sources().ne([PROBES])).flat_map(|shape| shape.ports()).collect()
    }

    /// `altered` is the name of the rule that they come from, if that was edited by hand. It enters the hash of the
    /// new names, so that those rules count as edited too.
    fn hand_over(
        &self,
        group: &mut SecurityGroup,
        shapes: Vec<Shape>,
        addresses: &BTreeSet<IpAddr>,
        altered: &str,
    ) -> Result<(), Failure> {
        let Some(prefix) = &self.hands_over_to else { return Ok(()) };
        for shape in shapes {
            let name = prefix.interim_rule(Interim::Former, &(shape.name() + altered));
            join_named(group, &name, &shape, addresses)?;
        }
        Ok(())
    }
}
