//! Replacing a forwarding rule, which cannot be edited, and cannot stand beside its successor.
//!
//! 1. The old rule is written down in a [`Record`].
//! 2. Its address is reserved, since a rule's own address goes with the rule.
//! 3. The new rule is tried under another name, on a backend with no node, so that no traffic passes.
//!    A quota, a policy or a wrong address stops the edit here, while the old rule still serves.
//! 4. The old rule is deleted. `service` then makes the new one, and its firewall rule last.
//! 5. The reservation, the trial and the record go.
//!
//! After a refusal in step 4, `undo` puts the old rule back.

use cloudgate_gce::{Link, Verb};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    CloudView, Plan, Step, access,
    address::{Address, place_fields},
    backends, differences, merged, removal,
    rivals::Wait,
    service::{Current, PlanInput, Wish},
};
use crate::gce::{
    holders::reservation_of,
    names::{Names, Scheme, description},
    record::Record,
    rule::{backend_of, ip_of, place_of, scheme_of},
};

fn trial_backend<'a>(wish: &Wish<'a>) -> &'a Link {
    match wish.intent.scheme {
        Scheme::External => &wish.names.trial_pool,
        Scheme::Internal => &wish.names.trial_backend,
    }
}

/// The settings of the backend that may need it made again.
fn trial_settings(wish: &Wish<'_>) -> Value {
    let affinity = wish.intent.affinity();
    match wish.intent.scheme {
        Scheme::External => json!({"sessionAffinity": affinity}),
        Scheme::Internal => json!({
            "sessionAffinity": affinity,
            "loadBalancingScheme": "INTERNAL",
            "protocol": wish.intent.protocol,
            "healthChecks": [wish.probe.check],
        }),
    }
}

/// Whether a replacement is under way that was begun for another rule or another edit.
pub fn is_outdated(input: PlanInput<'_>, rule: &Value) -> bool {
    let PlanInput { cloud, wish, current, address } = input;
    let Some(record) = &current.record else { return false };
    let link = trial_backend(wish);
    let has_backend =
        cloud.world.get(link).is_some_and(|it| differences(&trial_settings(wish), it).is_empty());
    let is_this_edits =
        |trial: &Value| address.fits(trial) && differences(&wish.rule(link), trial).is_empty();
    let can_keep_address = record.reservation.is_some() || reservation_of(cloud.world, rule).is_some();
    let is_current = record.is_of(rule)
        && record.asked == wish.intent.address
        && can_keep_address
        && has_backend
        && cloud.world.get(&wish.names.trial_rule).is_none_or(is_this_edits);
    !is_current
}

pub fn write_record(
    plan: &mut Plan,
    cloud: CloudView<'_>,
    wish: &Wish<'_>,
    current: &Current<'_>,
) -> Result<(), Failure> {
    if wish.intent.scheme == Scheme::Internal && !cloud.world.has(&wish.probe.check) {
        return Ok(());
    }
    let link = trial_backend(wish);
    let mut record = Record::new(&cloud.settings.location, cloud.world, link, wish.names, current.old());
    record.asked.clone_from(&wish.intent.address);
    if current.rule.is_some_and(|rule| reservation_of(cloud.world, rule).is_none()) {
        let free = wish.names.addresses().into_iter().find(|link| !cloud.world.has(link));
        let message = || format!("its address must be reserved; release {} first", wish.names.spare_address);
        record.reservation =
            Some(free.ok_or_else(|| Failure::precondition("AddressInUse", message()))?.name().into());
    }
    let step = plan.insert(link, merged(trial_settings(wish), json!({"description": record.description()})));
    step.change.details =
        vec![format!("records forwarding rule {}, so that it can be put back", record.name)];
    Ok(())
}

fn reserve(plan: &mut Plan, wish: &Wish<'_>, name: &str, rule: &Value) {
    let scheme = scheme_of(rule);
    let body = json!({
        "description": description(&wish.names.service),
        "addressType": if scheme == Scheme::Internal { "INTERNAL" } else { "EXTERNAL" },
        "address": ip_of(rule),
    });
    plan.insert(
        &wish.names.address.collection().at(name),
        merged(body, place_fields(scheme, place_of(rule))),
    );
}

/// `ip` is the new address, if that is known and free. Otherwise the trial gets any.
fn try_out(plan: &mut Plan, cloud: CloudView<'_>, wish: &Wish<'_>, address: &Address, ip: Option<&str>) {
    let body = merged(wish.new_rule(cloud, trial_backend(wish), address), json!({"IPAddress": ip}));
    plan.insert(&wish.names.trial_rule, body);
    // In a shared VPC a refusal is expected, and stops nothing.
    if let Some(firewall) = cloud.world.get(&wish.names.firewall)
        && !cloud.settings.location.is_shared_vpc()
    {
        let body = json!({"name": firewall["name"], "disabled": firewall["disabled"] == true});
        let detail = "written as it is, to prove that it may be".into();
        plan.push(&wish.names.firewall, Verb::Patch, vec![body], vec![detail]);
    }
}

/// Steps 1 to 4. Nothing that `rule` depends on is changed.
pub fn prepare(
    plan: &mut Plan,
    input: PlanInput<'_>,
    rule: &Value,
    wait: Option<Wait>,
) -> Result<(), Failure> {
    let PlanInput { cloud, wish, current, address } = input;
    let keeps_address = address.is_of(rule);
    access::probes(plan, cloud, wish, keeps_address.then(|| ip_of(rule)))?;
    if backend_of(rule) == wish.backend.as_str() {
        backends::check(plan, cloud, wish);
    } else {
        backends::want(plan, cloud, wish, true);
    }
    let Some(record) = &current.record else { return write_record(plan, cloud, wish, current) };
    let reservation = reservation_of(cloud.world, rule);
    if let (None, Some(name)) = (&reservation, &record.reservation) {
        reserve(plan, wish, name, rule);
    }
    if !cloud.world.has(&wish.names.trial_rule) {
        let is_free = !keeps_address && wait.is_none();
        try_out(plan, cloud, wish, address, if is_free { address.ip.as_deref() } else { None });
    }
    if !plan.steps.is_empty() {
        return Ok(());
    }
    if let Some(wait) = wait.filter(|wait| !wait.is_mutual) {
        return Err(wait.pending());
    }
    let step = plan.delete(&current.old().rule);
    // A process that has died may have begun to delete one of them, or its trial may yet fail.
    step.needs_at_rest =
        reservation.into_iter().chain([record.link.clone(), wish.names.trial_rule.clone()]).collect();
    step.change.details = differences(&merged(wish.rule(&wish.backend), address.place_fields()), rule);
    step.change.can_cut_traffic = true;
    step.change.changes_address = !keeps_address;
    Ok(())
}

/// Step 5, once the rule `serving` has the address. The record goes after all else, as it leads to the rest.
pub fn finish(plan: &mut Plan, cloud: CloudView<'_>, names: &Names, record: &Record, serving: &Link) {
    plan.discard(cloud.world, &names.trial_rule);
    if record.name != names.name && *serving == names.rule {
        let predecessor = names.renamed(&cloud.settings.location, &record.name);
        removal::whole(plan, cloud, &predecessor, &[&names.name, &record.name], Some(serving));
    }
    if plan.steps.is_empty() {
        let step = forget(plan, record);
        step.needs_at_rest.push(serving.clone());
        // Otherwise a partner's firewall rule has shown that its forwarding rule can no longer fail.
        if cloud.settings.config.leaves_firewalls {
            step.needs_at_rest.extend(super::swap::partner_rules(cloud, names));
        }
    }
}

/// Deletes the record, which may have been the last to need something shared.
pub fn forget<'a>(plan: &'a mut Plan, record: &Record) -> &'a mut Step {
    if !record.rule.is_null() {
        plan.frees.schemes.insert(scheme_of(&record.rule));
    }
    let is_external = record.link.kind() == "targetPools";
    plan.frees.schemes.insert(if is_external { Scheme::External } else { Scheme::Internal });
    plan.delete(&record.link)
}
