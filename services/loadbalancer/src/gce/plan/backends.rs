//! What stands behind a forwarding rule: a target pool or a backend service, and its health check.

use std::collections::BTreeSet;

use cloudgate_gce::{Link, Verb};
use serde_json::{Value, json};

use super::{Plan, Scene, differences, groups, merged, service::Wish};
use crate::gce::{
    names::{Side, description},
    world::{text, texts},
};

const MOST_AT_CREATION: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Pending,
    Ready,
    /// It must change in a way that the cloud refuses while a rule leads to it.
    Pinned,
}

fn check(plan: &mut Plan, scene: Scene<'_>, wish: &Wish<'_>) -> bool {
    let (link, request) = (&wish.probe.check, json!({"port": wish.probe_port(), "requestPath": "/healthz"}));
    let mut wanted = match (wish.intent.side, wish.intent.local) {
        (Side::External, _) => merged(json!({"description": description(link.name())}), request),
        (Side::Internal, local) => {
            let description = local.map(|_| description(&wish.names.service)).unwrap_or_default();
            json!({"description": description, "type": "HTTP", "httpHealthCheck": request})
        }
    };
    // Larger values are somebody's choice, and stay.
    for (key, least) in
        [("checkIntervalSec", 8), ("timeoutSec", 1), ("healthyThreshold", 1), ("unhealthyThreshold", 3)]
    {
        let present = scene.world.get(link).and_then(|check| check[key].as_u64());
        wanted[key] = present.unwrap_or_default().max(least).into();
    }
    plan.want(scene.world, link, wanted, Value::Null)
}

/// New nodes join before old ones leave.
pub fn fill_pool(plan: &mut Plan, scene: Scene<'_>, pool: &Link) {
    let (members, hosts) =
        (scene.world.members_of(pool), BTreeSet::from_iter(scene.hosts.serving.keys().map(Link::as_str)));
    let leaving = BTreeSet::from_iter(
        members.difference(&hosts).copied().filter(|member| groups::is_unwanted(scene, member)),
    );
    let joining = &hosts - &members;
    if !joining.is_empty() {
        plan.move_instances(pool, "addInstance", &joining);
    } else if !leaving.is_empty() {
        plan.move_instances(pool, "removeInstance", &leaving);
    }
}

fn pool(plan: &mut Plan, scene: Scene<'_>, wish: &Wish<'_>, has_check: bool) -> Backend {
    let (link, check, affinity) = (&wish.backend, &wish.probe.check, wish.intent.affinity());
    let Some(pool) = scene.world.get(link) else {
        if has_check {
            let instances = Vec::from_iter(scene.hosts.serving.keys().take(MOST_AT_CREATION));
            let description = description(&wish.names.service);
            let body = json!({"description": description, "sessionAffinity": affinity, "healthChecks": [check], "instances": instances});
            plan.insert(link, body);
        }
        return Backend::Pending;
    };
    if pool["sessionAffinity"].as_str().unwrap_or("NONE") != affinity {
        if !has_check {
            return Backend::Pending;
        }
        if scene.world.is_used(link) {
            return Backend::Pinned;
        }
        plan.delete(link).change.details = differences(&json!({"sessionAffinity": affinity}), pool);
        plan.frees.sides.insert(Side::External);
        return Backend::Pending;
    }
    // Stock makes the pool and its rule again for this. A pool has one check at most, so the old one goes first.
    match texts(&pool["healthChecks"]).next() {
        Some(present) if present == check.as_str() => fill_pool(plan, scene, link),
        _ if !has_check => {}
        present => {
            let method = if present.is_some() { "removeHealthCheck" } else { "addHealthCheck" };
            let body = json!({"healthChecks": [{"healthCheck": present.unwrap_or(check.as_str())}]});
            let after = Vec::from_iter(present.is_none().then_some(check));
            let details = differences(&json!({"healthChecks": after}), pool);
            plan.push(link, Verb::Call(method), vec![body], details).change.can_cut_traffic =
                present.is_some();
            plan.frees.sides.insert(Side::External);
        }
    }
    Backend::Ready
}

fn service(plan: &mut Plan, scene: Scene<'_>, wish: &Wish<'_>, has_check: bool) -> Backend {
    let (link, world, intent) = (&wish.backend, scene.world, wish.intent);
    let groups = groups::want(plan, scene, &wish.names.shared, &BTreeSet::new()).filter(|_| has_check);
    let present = world.get(link);
    let has_protocol = present.is_some_and(|service| text(&service["protocol"]) == intent.protocol);
    if let Some(groups) = groups {
        if present.is_some() && !has_protocol && world.is_used(link) {
            return Backend::Pinned;
        }
        let wanted = json!({
            "description": if intent.shares_backend { String::new() } else { description(&wish.names.service) },
            "loadBalancingScheme": "INTERNAL",
            "protocol": intent.protocol,
            "sessionAffinity": intent.affinity(),
            "healthChecks": [wish.probe.check],
            "backends": groups::backends(world, link, &groups, &json!({"balancingMode": "CONNECTION"})),
        });
        if !plan.want(world, link, wanted, Value::Null) && present.is_some() {
            plan.frees.sides.insert(Side::Internal);
        }
    }
    if has_protocol { Backend::Ready } else { Backend::Pending }
}

pub fn want(plan: &mut Plan, scene: Scene<'_>, wish: &Wish<'_>) -> Backend {
    let has_check = check(plan, scene, wish);
    match wish.intent.side {
        Side::External => pool(plan, scene, wish, has_check),
        Side::Internal => service(plan, scene, wish, has_check),
    }
}
