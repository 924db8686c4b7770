//! Keeping each Node's `NetworkUnavailable` condition true to its routes, apart from the cloud calls.

use std::time::Duration;

use cloudgate_runtime::{backoff, lock};
use futures::{StreamExt, stream};
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{Api, api::Patch};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::Context;
use crate::request::bounded;

pub const UNAVAILABLE: &str = "NetworkUnavailable";
pub const ROUTE_CREATED: &str = "RouteCreated";
const MAX_AT_ONCE: usize = 8;
/// Bounds a quarrel with anything else that sets the condition.
const PAUSE: Duration = Duration::from_millis(250);

pub async fn keep_in_step(context: &Context) {
    let nodes = Api::<Node>::all(context.shared.client.clone());
    let mut failures = 0u32;
    loop {
        match failures {
            0 => context.conditions_due.notified().await,
            _ => drop(timeout(backoff::after(failures), context.conditions_due.notified()).await),
        }
        let due: Vec<String> = lock(&context.store)
            .nodes
            .iter()
            .filter(|(_, tracked)| tracked.correction().is_some())
            .map(|(name, _)| name.clone())
            .collect();
        let patches =
            stream::iter(due).map(|name| correct(context, &nodes, name)).buffer_unordered(MAX_AT_ONCE);
        let results: Vec<bool> = patches.collect().await;
        failures = if results.contains(&false) { failures.saturating_add(1) } else { 0 };
        sleep(PAUSE).await;
    }
}

/// Returns false if it should be tried again.
async fn correct(context: &Context, nodes: &Api<Node>, name: String) -> bool {
    // Looked up again, since it may have waited behind many others.
    let due = lock(&context.store)
        .nodes
        .get(&name)
        .and_then(|tracked| Some((tracked.correction()?, tracked.identity.clone())));
    let Some((routed, identity)) = due else { return true };
    let (status, reason, message) = if routed {
        ("False", ROUTE_CREATED, "RouteController created a route")
    } else {
        ("True", "NoRouteCreated", "RouteController failed to create a route")
    };
    let now = Time(Timestamp::now());
    let condition = json!({
        "type": UNAVAILABLE,
        "status": status,
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    });
    // The UID makes the patch fail on a new Node of the same name.
    let patch =
        Patch::Strategic(json!({"metadata": {"uid": identity.uid}, "status": {"conditions": [condition]}}));
    let problem = match bounded(nodes.patch_status(&name, &Default::default(), &patch)).await {
        Ok(_) => {
            if let Some(tracked) = lock(&context.store).unchanged(&identity) {
                tracked.shown = Some(routed);
                tracked.has_our_reason = routed;
            }
            return true;
        }
        Err(problem) if problem.code == Some(404) => return true,
        Err(problem) => problem,
    };
    tracing::warn!(node = name, "cannot set {UNAVAILABLE}: {problem}");
    false
}
