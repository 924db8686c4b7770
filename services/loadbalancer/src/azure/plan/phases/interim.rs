//! Getting the security group ready before a served Service's load balancer changes.
//!
//! The two are separate writes, and Azure may refuse either. If the load balancer went first, a refusal of the
//! new rules would leave traffic on ports that are closed. So the new ports are opened first, where no traffic
//! arrives yet. They are opened in rules that are named after the Service, because the load balancer may still
//! refuse its part, and then nothing else would show whose they are.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::Planner;
use crate::azure::{
    guard,
    intent::{Goal, Ports},
    limits::LIMIT_REACHED,
    names::{Interim, RuleName},
    plan::{
        PlanInput, Step,
        owned::OwnedResources,
        preview,
        security_rules::{
            Rule, ServiceEdit, Shape, Verdict, Wanted, allowed_ports, managed, matched_ports, naming,
        },
    },
};

/// The step that closes what was opened for an edit which the load balancer has not taken.
pub fn after_refusal(input: &PlanInput<'_>) -> Result<Option<Step>, Failure> {
    let planner = Planner { input, owned: OwnedResources::of(input)? };
    let step = planner.open_ahead(Vec::new())?;
    guard::check(input, &planner.owned, step.as_slice())?;
    Ok(step)
}

impl Planner<'_> {
    /// `frontends` are those of the addresses that the Service is going to have which are known already.
    pub(super) fn open_first(&self, goal: &Goal, frontends: &[IpAddr]) -> Result<Option<Step>, Failure> {
        let own = &self.input.intent.own;
        // One that changes sides is served on the old side until the new one is complete.
        if !self.owned.current_frontends.iter().any(|frontend| frontend.balancer_id.kind == own.kind) {
            return Ok(None);
        }
        // A private address that was never published goes back to the subnet if its write is taken back.
        let is_lasting =
            |address: &IpAddr| own.published.contains(address) || !self.input.world.is_private(address);
        let frontends = &Vec::from_iter(frontends.iter().copied().filter(is_lasting));
        let group = self.input.world.security()?;
        let current =
            BTreeSet::from_iter(self.owned.current_frontends.iter().filter_map(|frontend| frontend.address));
        let mut next = Vec::new();
        for wanted in self.whole_edit(Some(goal), frontends, false)?.rules {
            // If only the address changes, Azure has accepted this very rule before.
            let present = group.rules.named(wanted.name());
            if present.is_none_or(|rule| rule.view.addresses().is_disjoint(&current)) {
                next.extend(self.on_unused_ports(&wanted, frontends)?);
            }
        }
        next.extend(self.untried_tags(goal, &next)?);
        match self.open_ahead(next) {
            // The final rules fit, as has been checked. A full group is no reason to refuse them.
            Err(failure) if failure.detail().reason == LIMIT_REACHED => Ok(None),
            step => step,
        }
    }

    /// Has Azure accept the Service's service tags, and opens nothing.
    pub(super) fn try_tags(&self, goal: &Goal) -> Result<Option<Step>, Failure> {
        self.open_ahead(self.untried_tags(goal, &[])?)
    }

    /// Opens `next`. Whatever else was opened ahead of time goes, unless it carries traffic by now.
    fn open_ahead(&self, next: Vec<Wanted>) -> Result<Option<Step>, Failure> {
        let prefix = &self.input.intent.own.prefix;
        let mut edit = ServiceEdit::closing(prefix, Vec::new());
        edit.only_closes = next.is_empty();
        edit.rules = next.into_iter().map(|wanted| wanted.ahead_of_time(prefix)).collect();
        let stays = |rule: &&Rule| {
            RuleName::of(&rule.name) != Some(RuleName::Interim(Interim::Next))
                || edit.rules.iter().any(|wanted| rule.is_named(wanted.name()))
                || self.carries_traffic(rule)
        };
        let own_rules = prefix.entries(&self.input.world.security()?.rules);
        edit.spared = own_rules.filter(stays).map(|rule| rule.name.clone()).collect();
        edit.drops_own_rules = true;
        self.edit(edit)
    }

    fn carries_traffic(&self, rule: &Rule) -> bool {
        let prefix = &self.input.intent.own.prefix;
        let named = rule.view.addresses();
        let mut served = &self.owned.served_node_ports() | &self.owned.recorded_node_ports();
        let frontends = self.owned.current_frontends.iter().filter_map(|frontend| frontend.address);
        for address in frontends.filter(|address| named.contains(address)) {
            let own = self.owned.ports_served_at(address).filter(|(name, _)| prefix.owns(name));
            served.extend(own.map(|(_, port)| port));
        }
        !matched_ports(&rule.view, &served).is_empty()
    }

    /// The part of a rule that can be made now without changing who reaches the Service.
    fn on_unused_ports(&self, wanted: &Wanted, frontends: &[IpAddr]) -> Result<Vec<Wanted>, Failure> {
        let own = &self.input.intent.own;
        let group = self.input.world.security()?;
        let ports = match wanted.shape {
            Shape::DenyAll(_) => own.guarded_ports().clone(),
            Shape::Ports { .. } => wanted.shape.ports(),
        };
        let unused = |destinations: &BTreeSet<IpAddr>, served: Ports| {
            let lasting = naming(group, destinations).filter(|rule| !own.prefix.owns(&rule.name));
            let opened = lasting.filter_map(|rule| allowed_ports(&rule.view)).flatten().collect();
            wanted.shape.on(&(&(&ports - &served) - &opened))
        };
        let none = BTreeSet::new();
        let mut next = Vec::new();
        for &address in wanted.addresses.iter().filter(|address| frontends.contains(address)) {
            let served = self.owned.ports_served_at(address).map(|(_, port)| port).collect();
            let address = BTreeSet::from([address]);
            next.extend(
                unused(&address, served).into_iter().filter_map(|shape| Wanted::new(shape, &address, &none)),
            );
        }
        let served = &self.owned.served_node_ports() | &self.owned.others_node_ports();
        let on_nodes = unused(&wanted.nodes, served).into_iter();
        next.extend(on_nodes.filter_map(|shape| Wanted::new(shape, &none, &wanted.nodes)));
        Ok(next)
    }

    /// Only Azure knows which service tags exist. One that no rule has yet is tried on a reserved address.
    fn untried_tags(&self, goal: &Goal, next: &[Wanted]) -> Result<Vec<Wanted>, Failure> {
        let own = &self.input.intent.own;
        let lasting = managed(self.input.world.security()?).filter(|rule| !own.prefix.owns(&rule.name));
        let tried = lasting.flat_map(|rule| rule.view.sources());
        let tried = tried.chain(next.iter().flat_map(|wanted| wanted.shape.sources())).chain(["Internet"]);
        let tried = BTreeSet::from_iter(tried.map(str::to_ascii_lowercase));
        let is_untried = |source: &String| {
            source.parse::<IpNet>().is_err() && !tried.contains(&source.to_ascii_lowercase())
        };
        let Some(&family) = own.families.first() else { return Ok(Vec::new()) };
        let nowhere = BTreeSet::from([preview::placeholder(family, 0)]);
        let untried =
            goal.access.sources(family).into_iter().filter(|sources| sources.iter().any(is_untried));
        let verdicts = untried.map(Verdict::Allow);
        let shapes = verdicts.flat_map(|verdict| verdict.on(family, own.guarded_ports()));
        Ok(shapes.filter_map(|shape| Wanted::new(shape, &nowhere, &BTreeSet::new())).collect())
    }
}
