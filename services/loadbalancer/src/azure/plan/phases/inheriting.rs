//! A Service that takes over its predecessor's address must not take over whom that let in.

use cloudgate_runtime::Failure;

use super::Planner;
use crate::azure::{
    guard,
    layout::Family,
    plan::{
        PlanInput, Step,
        handover::Handover,
        owned::OwnedResources,
        placement::{Placement, Scope},
        security_rules::{RuleClaim, ServiceEdit, Verdict},
    },
};

/// The step that closes what only the predecessor allowed, if that has to come before `inheritance`.
pub(super) fn close_first(input: &PlanInput<'_>, inheritance: &Step) -> Result<Option<Step>, Failure> {
    let Step::Place { balancer_id, placement: Placement { scope: Scope::Handover(handover), .. }, .. } =
        inheritance
    else {
        return Ok(None);
    };
    let (Handover::Inherit { from, frontends, .. }, Some(goal)) = (handover, &input.intent.goal) else {
        return Ok(None);
    };
    let Some(balancer) = input.world.balancer(input.layout.balancer(*balancer_id))? else { return Ok(None) };
    // The predecessor's ports are nobody's to protect.
    let mut deleting = input.deleting.clone();
    deleting.insert(from.clone(), None);
    let input = &PlanInput { deleting: &deleting, ..*input };
    let planner = Planner { input, owned: OwnedResources::of(input)? };

    let own = &input.intent.own;
    let claim = |address| {
        let family = Family::of(address);
        let wanted = goal.access.sources(family).into_iter().map(Verdict::Allow);
        let kept = wanted.flat_map(|verdict| verdict.on(family, &own.ports)).collect();
        let mut claim = RuleClaim {
            kept,
            keeps_deny_all: true,
            only_allow_rules: true,
            ..planner.owned.claim_on(address)
        };
        claim.own_ports.extend(planner.owned.ports_served_by(from));
        claim
    };
    let inherited = frontends.iter().filter_map(|name| balancer.frontends.named(name));
    let addresses = inherited.filter_map(|frontend| input.world.address_of(&frontend.view));
    let step = planner.edit(ServiceEdit::closing(&own.prefix, addresses.map(claim).collect()))?;
    guard::check(input, &planner.owned, step.as_slice())?;
    Ok(step)
}
