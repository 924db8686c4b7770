//! Deleting what one Service has to itself.

use cloudgate_gce::Link;

use super::{CloudView, Plan, address, replace, service::Wish};
use crate::gce::{
    names::{Names, Scheme},
    owner::is_foreign,
    record::Record,
    rule::scheme_of,
};

/// The backends and health checks that `wish` has no use for, each once nothing refers to it.
pub fn unused(plan: &mut Plan, cloud: CloudView<'_>, names: &Names, wish: Option<&Wish<'_>>) {
    let world = cloud.world;
    for (scheme, backend) in [(Scheme::External, &names.pool), (Scheme::Internal, &names.backend)] {
        if wish.is_none_or(|wish| wish.backend != *backend) && plan.discard(world, backend).is_some() {
            plan.frees.schemes.insert(scheme);
        }
        let probe = names.probe(&cloud.settings.location, scheme);
        if wish.is_none_or(|wish| wish.probe != probe)
            && !(world.has(&probe.check) && world.is_used(&probe.check))
        {
            plan.discard(world, &probe.check);
            plan.discard(world, &probe.firewall);
        }
    }
}

/// One of the load balancers `own`, whose address may stay with the rule `heir`.
/// The backend goes after all else that it can, as it alone shows whose the rest is.
pub fn whole(plan: &mut Plan, cloud: CloudView<'_>, names: &Names, own: &[&str], heir: Option<&Link>) {
    let world = cloud.world;
    let before = plan.steps.len();
    for firewall in [&names.firewall, &names.old_firewall] {
        if let Some(step) = plan.discard(world, firewall) {
            step.change.can_cut_traffic = heir.is_none();
        }
    }
    match world.get(&names.rule) {
        Some(rule) if is_foreign(rule, names) => drop(plan.discard(world, &names.deny_firewall)),
        Some(rule) => {
            let change = &mut plan.delete(&names.rule).change;
            change.can_cut_traffic = true;
            change.changes_address = true;
            plan.frees.schemes.insert(scheme_of(rule));
        }
        None => {
            plan.discard(world, &names.deny_firewall);
            for link in names.addresses() {
                address::release(plan, cloud, link, own, heir);
            }
        }
    }
    if plan.steps.len() == before {
        unused(plan, cloud, names, None);
    }
}

/// All that a Service has, also in the middle of a replacement.
pub fn all(cloud: CloudView<'_>, names: &Names) -> Plan {
    let mut plan = Plan::default();
    let record = Record::of(cloud.world, names);
    let old = record.as_ref().map_or(&names.name, |record| &record.name);
    let own = [names.name.as_str(), old];
    if plan.discard(cloud.world, &names.trial_rule).is_some() {
        return plan;
    }
    if *old != names.name {
        whole(&mut plan, cloud, &names.renamed(&cloud.settings.location, old), &own, None);
    }
    whole(&mut plan, cloud, names, &own, None);
    if let Some(record) = &record
        && plan.steps.is_empty()
    {
        replace::forget(&mut plan, record);
    }
    plan
}
