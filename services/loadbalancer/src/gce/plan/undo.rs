//! After a failure, taking back what was done for an edit, so that the Service is served as before.
//!
//! It goes by the cloud alone, since the process that began the edit may have died, and the Service may by now
//! say something that cannot be read.

use cloudgate_gce::Link;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{CloudView, Plan, address, backends, firewalls, merged, removal, replace, swap};
use crate::gce::{
    holders::reservation_of,
    names::{Names, Scheme},
    owner::is_foreign,
    record::Record,
    rule::{admits, backend_of, ip_of},
    world::{items, texts},
};

/// The reason of the warning that the old rule was gone, and had to be made again.
pub const RESTORED: &str = "ForwardingRuleRestored";

/// Says whether the old rule may lead to it again.
fn restore_backend(plan: &mut Plan, cloud: CloudView<'_>, old: &Names, record: &Record) -> bool {
    let checks =
        texts(&record.backend["healthChecks"]).filter_map(|check| cloud.settings.location.link(check));
    let check = checks.into_iter().find(|check| cloud.world.has(check));
    let backend = backend_of(&record.rule);
    if backend == old.pool.as_str() {
        let affinity = record.backend["sessionAffinity"].as_str().unwrap_or("NONE");
        return backends::pool(plan, cloud, old, affinity, check.as_ref());
    }
    if backend != old.backend.as_str() || !cloud.world.has(&old.backend) {
        return true;
    }
    let settings =
        json!({"protocol": record.backend["protocol"], "sessionAffinity": record.backend["sessionAffinity"]});
    let wanted = merged(merged(json!({}), settings), json!({"healthChecks": check.map(|check| [check])}));
    plan.want(cloud.world, &old.backend, wanted, Value::Null)
}

/// Health checks of its own may have been let in at the new address already.
fn restore_probes(plan: &mut Plan, cloud: CloudView<'_>, old: &Names, record: &Record) {
    let link = old.probe(&cloud.settings.location, Scheme::External).firewall;
    let is_narrowed =
        cloud.world.get(&link).is_some_and(|rule| !items(&rule["destinationRanges"]).is_empty());
    if is_narrowed
        && backend_of(&record.rule) == old.pool.as_str()
        && !cloud.settings.location.is_shared_vpc()
    {
        plan.want(cloud.world, &link, json!({"destinationRanges": [record.ip()]}), Value::Null);
    }
}

/// In a swap, a Service may have to go back after its firewall rules have moved.
fn restore_firewalls(plan: &mut Plan, cloud: CloudView<'_>, old: &Names, record: &Record) {
    let world = cloud.world;
    let has_moved = world.get(&old.firewall).is_some_and(|firewall| !admits(firewall, &record.rule));
    if !has_moved || !admits(&record.firewall, &record.rule) || cloud.settings.location.is_shared_vpc() {
        return;
    }
    plan.want(world, &old.firewall, record.firewall.clone(), Value::Null);
    if world.has(&old.deny_firewall) {
        plan.want(world, &old.deny_firewall, json!({"destinationRanges": [record.ip()]}), Value::Null);
    }
}

/// Whether the new rule stays: it has got its traffic, and no other Service may need the address back.
fn is_final(cloud: CloudView<'_>, names: &Names, record: &Record, rule: &Value) -> bool {
    // Without the old firewall rule in the record, it could not be put back.
    let cannot_go_back = record.firewall.is_null() && !cloud.settings.config.leaves_firewalls;
    firewalls::is_open(cloud, &names.firewall, rule)
        && (cannot_go_back || swap::check_finished(cloud, names).is_ok())
}

/// Ends a replacement that is under way. Unless the new rule serves already, the old one does afterwards.
pub fn replacement(cloud: CloudView<'_>, names: &Names) -> Result<Plan, Failure> {
    let world = cloud.world;
    let mut plan = Plan::default();
    let Some(record) = Record::of(world, names) else { return Ok(plan) };
    let old = names.renamed(&cloud.settings.location, &record.name);
    let reservation = reservation_of(world, &record.rule);
    let is_back = world.get(&old.rule).is_some_and(|rule| record.is_of(rule));
    let serving = match world.get(&names.rule) {
        _ if is_back => &old.rule,
        Some(rule) if reservation.is_some() && !is_final(cloud, names, &record, rule) => {
            let step = plan.delete(&names.rule);
            step.needs_at_rest.extend(reservation);
            step.change.can_cut_traffic = true;
            return Ok(plan);
        }
        Some(_) => &names.rule,
        None if world.has(&old.rule) => &old.rule,
        None if record.rule.is_null() => {
            if plan.discard(world, &names.trial_rule).is_none() {
                replace::forget(&mut plan, &record);
            }
            return Ok(plan);
        }
        None => {
            if let Err(pending) = swap::check_vacated(cloud, names, &record) {
                // The other Service goes back once this one's trial has gone.
                plan.discard(world, &names.trial_rule).ok_or(pending)?;
                return Ok(plan);
            }
            let message =
                format!("the edit failed with the old rule deleted, so it is made again at {}", record.ip());
            plan.unserved.push(Warning::new(RESTORED, &message));
            plan.warn([Warning::new(RESTORED, message)]);
            if restore_backend(&mut plan, cloud, &old, &record) {
                plan.insert(&old.rule, record.rule.clone());
            }
            return Ok(plan);
        }
    };
    if is_back {
        restore_probes(&mut plan, cloud, &old, &record);
        restore_firewalls(&mut plan, cloud, &old, &record);
    }
    if let Some(name) = &record.reservation {
        let link = names.address.collection().at(name);
        if names.addresses().contains(&&link) {
            address::release(&mut plan, cloud, &link, &[&names.name, &old.name], Some(serving));
        }
    }
    removal::unused(&mut plan, cloud, names, None);
    replace::finish(&mut plan, cloud, names, &record, serving);
    Ok(plan)
}

/// `refused` is the health check that the edit would give a pool.
pub fn edit(cloud: CloudView<'_>, names: &Names, refused: &Link, is_adopted: bool) -> Result<Plan, Failure> {
    let location = &cloud.settings.location;
    let mut plan = replacement(cloud, names)?;
    let Some(rule) = cloud.world.get(&names.rule) else { return Ok(plan) };
    if !plan.steps.is_empty() || is_foreign(rule, names) {
        return Ok(plan);
    }
    plan.address = ip_of(rule).into();
    // A pool's old check goes before the new one comes.
    if let Some(pool) = cloud.world.get(&names.pool).filter(|pool| items(&pool["healthChecks"]).is_empty()) {
        let checks =
            [names.probe(location, Scheme::External), names.shared.probe(location, Scheme::External)];
        let mut checks = checks.into_iter().map(|probe| probe.check);
        if let Some(check) = checks.find(|check| cloud.world.has(check) && check != refused) {
            backends::swap_check(&mut plan, &names.pool, pool, &check);
        }
    } else if !is_adopted {
        removal::unused(&mut plan, cloud, names, None);
    }
    Ok(plan)
}
