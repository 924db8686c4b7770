//! What stands behind a forwarding rule: a target pool or a backend service, and its health check.

use std::collections::BTreeSet;

use cloudgate_gce::{Link, Verb};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{CloudView, Plan, differences, groups, merged, service::Wish};
use crate::gce::{
    holders::holder,
    names::{Names, Scheme, description},
    rule::backend_of,
    world::{text, texts},
};

const MAX_AT_CREATION: usize = 200;

/// Says whether the health check is as it should be.
pub fn check(plan: &mut Plan, cloud: CloudView<'_>, wish: &Wish<'_>) -> bool {
    let link = &wish.probe.check;
    let request = json!({"port": wish.probe_port(), "requestPath": "/healthz"});
    let mut wanted = match (wish.intent.scheme, wish.intent.local) {
        (Scheme::External, _) => merged(json!({"description": description(link.name())}), request),
        (Scheme::Internal, local) => {
            let description = local.map(|_| description(&wish.names.service)).unwrap_or_default();
            json!({"description": description, "type": "HTTP", "httpHealthCheck": request})
        }
    };
    // Larger values are somebody's choice, and stay.
    for (key, least) in
        [("checkIntervalSec", 8), ("timeoutSec", 1), ("healthyThreshold", 1), ("unhealthyThreshold", 3)]
    {
        let present = cloud.world.get(link).and_then(|check| check[key].as_u64());
        wanted[key] = present.unwrap_or_default().max(least).into();
    }
    plan.want(cloud.world, link, wanted, Value::Null)
}

/// New nodes join before old ones leave.
pub fn fill_pool(plan: &mut Plan, cloud: CloudView<'_>, pool: &Link) {
    let members = cloud.world.members_of(pool);
    let hosts = BTreeSet::from_iter(cloud.hosts.serving.keys().map(Link::as_str));
    let leaving = BTreeSet::from_iter(
        members.difference(&hosts).copied().filter(|member| groups::is_unwanted(cloud, member)),
    );
    let joining = &hosts - &members;
    if !joining.is_empty() {
        plan.move_instances(pool, "addInstance", &joining);
    } else if !leaving.is_empty() {
        plan.move_instances(pool, "removeInstance", &leaving);
    }
}

fn affinity_of(pool: &Value) -> &str {
    pool["sessionAffinity"].as_str().unwrap_or("NONE")
}

/// Stock makes the pool and its rule again for this. A pool has one check at most, so the old one goes first.
pub fn swap_check(plan: &mut Plan, link: &Link, pool: &Value, check: &Link) {
    let present = texts(&pool["healthChecks"]).next();
    let method = if present.is_some() { "removeHealthCheck" } else { "addHealthCheck" };
    let body = json!({"healthChecks": [{"healthCheck": present.unwrap_or(check.as_str())}]});
    let after = Vec::from_iter(present.is_none().then_some(check));
    let details = differences(&json!({"healthChecks": after}), pool);
    plan.push(link, Verb::Call(method), vec![body], details).change.can_cut_traffic = present.is_some();
    plan.frees.schemes.insert(Scheme::External);
}

/// Says whether a rule may lead to it. With no `check`, a pool keeps the one that it has.
pub fn pool(
    plan: &mut Plan,
    cloud: CloudView<'_>,
    names: &Names,
    affinity: &str,
    check: Option<&Link>,
) -> bool {
    let link = &names.pool;
    let Some(pool) = cloud.world.get(link) else {
        let body = json!({
            "description": description(&names.service),
            "sessionAffinity": affinity,
            "healthChecks": Vec::from_iter(check),
            "instances": Vec::from_iter(cloud.hosts.serving.keys().take(MAX_AT_CREATION)),
        });
        plan.insert(link, body);
        return false;
    };
    if affinity_of(pool) != affinity {
        plan.delete(link).change.details = differences(&json!({"sessionAffinity": affinity}), pool);
        plan.frees.schemes.insert(Scheme::External);
        return false;
    }
    match check.filter(|check| pool["healthChecks"][0] != check.as_str()) {
        Some(check) => swap_check(plan, link, pool, check),
        None => fill_pool(plan, cloud, link),
    }
    check.is_none_or(|check| pool["healthChecks"][0] == check.as_str())
}

fn service(plan: &mut Plan, cloud: CloudView<'_>, wish: &Wish<'_>, may_use_check: bool) -> bool {
    let link = &wish.backend;
    let world = cloud.world;
    let intent = wish.intent;
    let present = world.get(link);
    if let Some(groups) = groups::want(plan, cloud, &wish.names.shared, &BTreeSet::new())
        && may_use_check
    {
        let wanted = json!({
            "description": if intent.shares_backend { String::new() } else { description(&wish.names.service) },
            "loadBalancingScheme": "INTERNAL",
            "protocol": intent.protocol,
            "sessionAffinity": intent.affinity(),
            "healthChecks": [wish.probe.check],
            "backends": groups::backends(cloud, link, &groups, &json!({"balancingMode": "CONNECTION"})),
        });
        if !plan.want(world, link, wanted, Value::Null) && present.is_some() {
            plan.frees.schemes.insert(Scheme::Internal);
        }
    }
    present.is_some() && !must_be_idle(cloud, wish)
}

/// Says whether a rule may lead to it. Unless health checks are let in, a backend that serves keeps its old one.
pub fn want(plan: &mut Plan, cloud: CloudView<'_>, wish: &Wish<'_>, is_probed: bool) -> bool {
    let may_use_check = check(plan, cloud, wish) && (is_probed || has_check(cloud, wish));
    match wish.intent.scheme {
        Scheme::External if !may_use_check => false,
        Scheme::External => pool(plan, cloud, wish.names, wish.intent.affinity(), Some(&wish.probe.check)),
        Scheme::Internal => service(plan, cloud, wish, may_use_check),
    }
}

pub fn has_check(cloud: CloudView<'_>, wish: &Wish<'_>) -> bool {
    cloud
        .world
        .get(&wish.backend)
        .is_some_and(|backend| backend["healthChecks"][0] == wish.probe.check.as_str())
}

/// Whether it must change in a way that the cloud refuses while a rule leads to it.
pub fn must_be_idle(cloud: CloudView<'_>, wish: &Wish<'_>) -> bool {
    cloud.world.get(&wish.backend).is_some_and(|backend| match wish.intent.scheme {
        Scheme::External => affinity_of(backend) != wish.intent.affinity(),
        Scheme::Internal => text(&backend["protocol"]) != wish.intent.protocol,
    })
}

/// Refuses such a change if it could not be finished once the Service's rule has gone.
pub fn check_replaceable(cloud: CloudView<'_>, wish: &Wish<'_>) -> Result<(), Failure> {
    if !must_be_idle(cloud, wish) {
        return Ok(());
    }
    let mut others = cloud.world.all("forwardingRules").filter(|(link, _)| *link != wish.names.rule);
    if let Some((link, rule)) = others.find(|(_, rule)| backend_of(rule) == wish.backend.as_str()) {
        let message = format!("{} must be made again, and {} uses it", wish.backend, holder(&link, rule));
        return Err(Failure::precondition("BackendInUse", message));
    }
    if cloud.hosts.serving.is_empty() && !cloud.is_preview {
        let message = "the load balancer must be made again, and there is no node for it";
        return Err(Failure::precondition("NoNodes", message));
    }
    Ok(())
}
