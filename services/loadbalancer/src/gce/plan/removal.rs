//! Deleting what one Service has to itself.

use super::{Plan, Scene, service::Wish};
use crate::gce::{
    names::{Names, Side},
    owner::{is_foreign, side_of_rule},
};

/// The backends and health checks that `wish` has no use for, each once nothing refers to it.
pub fn unused(plan: &mut Plan, scene: Scene<'_>, names: &Names, wish: Option<&Wish<'_>>) {
    let world = scene.world;
    for (side, backend) in [(Side::External, &names.pool), (Side::Internal, &names.backend)] {
        if wish.is_none_or(|wish| wish.backend != *backend) && plan.discard(world, backend).is_some() {
            plan.frees.sides.insert(side);
        }
        let probe = names.probe(&scene.settings.site, side);
        if wish.is_none_or(|wish| wish.probe != probe)
            && !(world.has(&probe.check) && world.is_used(&probe.check))
        {
            plan.discard(world, &probe.check);
            plan.discard(world, &probe.firewall);
        }
    }
    plan.discard(world, &names.old_firewall);
}

/// The backend goes after all else that it can, as it alone shows whose the rest is.
pub fn all(scene: Scene<'_>, names: &Names) -> Plan {
    let (world, mut plan) = (scene.world, Plan::default());
    if let Some(step) = plan.discard(world, &names.firewall) {
        step.change.can_cut_traffic = true;
    }
    match world.get(&names.rule) {
        Some(rule) if !is_foreign(rule, names) => {
            let change = &mut plan.delete(&names.rule).change;
            (change.can_cut_traffic, change.changes_address) = (true, true);
            plan.frees.sides.insert(side_of_rule(rule));
        }
        foreign => {
            plan.discard(world, &names.deny_firewall);
            if foreign.is_none() {
                plan.discard(world, &names.address);
            }
        }
    }
    if plan.steps.is_empty() {
        unused(&mut plan, scene, names, None);
    }
    plan
}
