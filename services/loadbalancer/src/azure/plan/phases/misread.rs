//! A served Service with a restriction that could not be read goes on as it is, with a warning. But if the slip
//! replaced a restriction that was in force, carrying on would lift it.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_runtime::Failure;

use super::Planner;
use crate::azure::{
    intent::{Goal, Restriction},
    layout::Kind,
    plan::security_rules::{
        Admitted, Rule, RuleClaim, Shape, Verdict, altered, family_of, intact_shape, managed,
        reaches_unnamed, shared,
    },
};

impl Planner<'_> {
    /// `planned` are the addresses that the Service is going to have, as far as they exist.
    pub(super) fn check_misread(&self, goal: &Goal, planned: &[IpAddr]) -> Result<(), Failure> {
        for misread in &goal.misread {
            if self.would_lift(goal, misread.restriction, planned)? {
                return Err(misread.refusal.clone());
            }
        }
        Ok(())
    }

    fn would_lift(&self, goal: &Goal, restriction: Restriction, planned: &[IpAddr]) -> Result<bool, Failure> {
        let own = &self.input.intent.own;
        let mut current_frontends = self.owned.current_frontends.iter();
        Ok(match restriction {
            Restriction::Internal => {
                own.kind == Kind::Public
                    && !current_frontends.any(|current| current.balancer_id.kind == Kind::Public)
            }
            Restriction::Subnet => {
                let plain = |family| own.prefix.frontend(None) + own.suffix(family);
                current_frontends.any(|current| {
                    own.prefix.owns(&current.frontend.name)
                        && !own.families.iter().any(|family| current.frontend.is_named(&plain(*family)))
                })
            }
            Restriction::Port(port) => {
                let mut rules =
                    current_frontends.flat_map(|current| own.prefix.entries(&current.balancer.rules));
                !rules.any(|rule| rule.view.frontend_port == Some(port))
            }
            Restriction::Sources => {
                let shapes = self.current_shapes()?;
                let admitted = Admitted::by(shapes.iter().flat_map(Shape::sources));
                let mut asked = own.families.iter().flat_map(|family| goal.access.sources(*family)).flatten();
                // Without any source, an internal Service stops denying too.
                asked.any(|source| !admitted.includes(&source)) || self.would_stop_denying(goal)?
            }
            // The link stays as it is, so the rest of the edit can go ahead.
            Restriction::Link => false,
            Restriction::DenyOthers => self.would_stop_denying(goal)?,
            Restriction::StaysInternal => {
                let was_internal =
                    current_frontends.any(|current| current.balancer_id.kind == Kind::Internal);
                was_internal && self.would_lift(goal, Restriction::Internal, planned)?
            }
            Restriction::StaysLimited => {
                let has_rules = self.has_edited_rule()? || !self.current_shapes()?.is_empty();
                let was_limited = !goal.access.is_limited() && has_rules;
                was_limited && self.would_lift(goal, Restriction::Sources, planned)?
            }
            Restriction::Address => {
                let mut addresses = current_frontends.filter_map(|current| current.address);
                addresses.any(|address| own.published.contains(&address) && !planned.contains(&address))
            }
        })
    }

    fn would_stop_denying(&self, goal: &Goal) -> Result<bool, Failure> {
        Ok(!goal.access.deny_others && self.current_shapes()?.iter().any(Shape::denies))
    }

    fn current_claims(&self) -> Result<Vec<RuleClaim>, Failure> {
        let frontends =
            BTreeSet::from_iter(self.owned.current_frontends.iter().filter_map(|current| current.address));
        let mut claims = Vec::from_iter(frontends.iter().map(|address| self.owned.claim_on(*address)));
        claims.extend(self.owned.claim_on_nodes()?);
        Ok(claims)
    }

    /// Whether an edit by hand hides what the security group was meant to do for the Service.
    fn has_edited_rule(&self) -> Result<bool, Failure> {
        let group = self.input.world.security()?;
        let claims = self.current_claims()?;
        let concerns_it = |rule: &Rule| {
            let mut addresses = claims.iter().flat_map(|claim| &claim.addresses);
            addresses
                .any(|address| rule.view.addresses().contains(address) || reaches_unnamed(rule, *address))
        };
        let edited = altered(group);
        Ok(shared(group).any(|rule| edited.contains(&rule.name) && concerns_it(rule)))
    }

    /// What the security group does for the Service now. A deny rule counts even if it was edited by hand.
    fn current_shapes(&self) -> Result<Vec<Shape>, Failure> {
        let served = self.owned.ports_served_by(&self.input.intent.own.prefix);
        let claims = self.current_claims()?;
        let mut shapes = Vec::new();
        for rule in managed(self.input.world.security()?) {
            let by_name = || {
                let family = family_of(rule);
                let mut denying =
                    Verdict::Deny.on(family, &served).into_iter().chain([Shape::DenyAll(family)]);
                denying.find(|shape| rule.is_named(&shape.name()))
            };
            let Some(shape) = intact_shape(rule).or_else(by_name) else { continue };
            let is_for = |address: &IpAddr| {
                rule.view.addresses().contains(address) || shape.denies() && reaches_unnamed(rule, *address)
            };
            let mut here = claims.iter().filter(|claim| claim.addresses.iter().any(is_for));
            let is_own = here.any(|claim| match shape {
                Shape::DenyAll(_) => claim.others_denied.is_empty(),
                Shape::Ports { .. } => {
                    !shape.ports().is_disjoint(&(&(&claim.own_ports | &served) - &claim.others_ports))
                }
            });
            if is_own {
                shapes.push(shape);
            }
        }
        Ok(shapes)
    }
}
