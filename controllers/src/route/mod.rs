//! The route controller. Each change to the Nodes becomes one `Sync` of them all, and changes that
//! arrive during a `Sync` share the next.

mod addresses;
mod conditions;
mod drift;
pub(crate) mod preview;
mod store;

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Mutex,
    time::Duration,
};

use cloudgate_proto::{
    common::v1::Cluster,
    routes::v1::{DescribeRequest, FenceRequest, NodeList, SyncRequest, SyncResponse},
};
use cloudgate_runtime::{Failure, backoff, lock};
use futures::StreamExt;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};
use tonic::Code;
use tracing::Instrument;

pub(crate) use self::store::recorded_addresses;
use self::{
    drift::Settled,
    store::{Identity, NodeStore},
};
use crate::{
    Shared,
    identity::{Inquiry, Keeper, is_hold},
    persist,
    record::{ROUTED_NODES, Record},
    watch::changes,
};

/// Routes are compared with the cloud at least this often while no Node changes.
const RECHECK: Duration = Duration::from_secs(60);
/// Each `Sync` reads the cloud, so a stream of Node changes must not start them back to back.
const LEAST_PERIOD: Duration = Duration::from_millis(500);

struct Duty {
    cluster_cidrs: Vec<IpNet>,
    /// Whether it prunes routes and reports drift.
    is_in_charge: bool,
    recheck: Duration,
}

struct Context {
    shared: Shared,
    store: Mutex<NodeStore>,
    routes_due: Notify,
    conditions_due: Notify,
}

/// Runs until it is dropped, unless the cloud has no routes.
pub(crate) async fn run(shared: Shared, cluster_cidrs: Vec<IpNet>, drift_interval: Duration) {
    let recheck = if drift_interval.is_zero() { RECHECK } else { drift_interval.min(RECHECK) };
    control(shared, Duty { cluster_cidrs, is_in_charge: true, recheck }).await
}

/// Like [`run`], but it leaves the routes of other and former Nodes as they are.
pub(crate) async fn add_missing(shared: Shared, cluster_cidrs: Vec<IpNet>) {
    control(shared, Duty { cluster_cidrs, is_in_charge: false, recheck: RECHECK }).await
}

impl Duty {
    /// The ranges inside which a Node may take over the route of another.
    fn takeover_cidrs(&self) -> Vec<String> {
        if self.is_in_charge {
            return self.cluster_cidrs.iter().map(ToString::to_string).collect();
        }
        // An empty list would mean anywhere, and no pod range is inside this one.
        vec![IpNet::from(IpAddr::from(Ipv4Addr::UNSPECIFIED)).to_string()]
    }
}

pub(crate) fn inquiry(cluster: &Cluster, cluster_cidrs: &[IpNet]) -> Inquiry {
    let cluster_cidrs = cluster_cidrs.iter().map(ToString::to_string).collect();
    Inquiry { cluster: cluster.clone(), services: Vec::new(), cluster_cidrs }
}

async fn control(shared: Shared, duty: Duty) {
    let introduce = || async {
        let mut routes = shared.gateway.routes();
        let described = async {
            routes.fence(FenceRequest { epoch: shared.sequencer.epoch() }).await?;
            routes.describe(DescribeRequest {}).await
        };
        match described.await {
            Err(status) if status.code() == Code::Unimplemented => Ok(None),
            described => described
                .map(|reply| Some(reply.into_inner()))
                .map_err(Failure::from)
                .inspect_err(|failure| shared.sequencer.note_refused_start(failure)),
        }
    };
    if let Some(needs) = persist("reach the route service", introduce).await {
        let mut record = None;
        if duty.is_in_charge && needs.needs_deleted_nodes {
            record = Some(Record::read(&ROUTED_NODES, shared.client.clone(), None).await);
        }
        let recorded = record.as_ref().map(Record::entries).cloned().unwrap_or_default();
        shared.identity.remember_nodes(recorded_addresses(&recorded));
        let store = Mutex::new(NodeStore::new(needs.node_labels, &recorded));
        let context = Context {
            shared: shared.clone(),
            store,
            routes_due: Notify::new(),
            conditions_due: Notify::new(),
        };
        tokio::select! {
            () = shared.identity.follow(Keeper::Routes, || inquiry(&shared.cluster, &duty.cluster_cidrs)) => {}
            () = follow_nodes(&context) => {}
            () = keep_in_step(&context, &duty, record) => {}
            () = conditions::keep_in_step(&context) => {}
        }
    }
    shared.identity.do_without(Keeper::Routes);
    tracing::warn!("the gateway offers no routes, so the route controller is off");
}

async fn follow_nodes(context: &Context) {
    let mut events = std::pin::pin!(changes::<Node>(context.shared.client.clone()));
    while let Some(event) = events.next().await {
        let due = lock(&context.store).record(event);
        if due.routes {
            context.routes_due.notify_one();
        }
        if due.conditions {
            context.conditions_due.notify_one();
        }
    }
}

/// Returns only if the cloud turns out to have no routes.
async fn keep_in_step(context: &Context, duty: &Duty, mut record: Option<Record>) {
    let shared = &context.shared;
    let mut failures = 0u32;
    // The first full list of Nodes.
    context.routes_due.notified().await;
    tracing::info!("the route controller has read all Nodes");
    let mut settled = None;
    let mut unmended = Vec::new();
    loop {
        let has_proof =
            |nodes: &[&str]| nodes.iter().any(|node| lock(&context.store).nodes.contains_key(*node));
        let cleared = shared.identity.clearance(Keeper::Routes, has_proof).granted().await;
        let (sent, is_whole) = lock(&context.store).snapshot();
        let deleted_nodes = lock(&context.store).deleted_nodes();
        // A Node is on record before it gets a route.
        if let Some(record) = &mut record {
            let entries = lock(&context.store).for_record();
            record.store(entries).await;
        }
        let mut items = Vec::from_iter(sent.iter().map(|identity| identity.node.clone()));
        let span = tracing::info_span!("sync_routes", nodes = items.len());
        addresses::complete(&shared.gateway, &context.store, &mut items).instrument(span.clone()).await;
        let request = SyncRequest {
            cluster: Some(shared.cluster.clone()),
            nodes: Some(NodeList { items }),
            prune: duty.is_in_charge && is_whole,
            cluster_cidrs: duty.takeover_cidrs(),
            order: Some(shared.sequencer.next()),
            deleted_nodes: deleted_nodes.clone(),
        };
        let began = Instant::now();
        let asked = Settled::by(&sent, &request);
        let is_check = duty.is_in_charge && deleted_nodes.is_empty() && settled.as_ref() == Some(&asked);
        if is_check && let Some(results) = asked.check(shared, &unmended).instrument(span.clone()).await {
            report(context, &sent, SyncResponse { results, prune_error: None });
            drop(span);
            unmended.clear();
            rest(context, began, duty.recheck).await;
            continue;
        }
        let synced = match cleared {
            Ok(()) => sync(context, request).instrument(span.clone()).await,
            Err(failure) => Err(failure),
        };
        let (is_clean, asked_wait) = match synced {
            Err(failure) if failure.code() == Code::Unimplemented => return,
            // It has only just begun, and the next round waits for its end.
            Err(failure) if is_hold(&failure) => continue,
            Err(failure) => {
                span.in_scope(|| report_outage(context, &sent, &failure));
                (false, failure.wait())
            }
            Ok(reply) => {
                if is_whole && reply.prune_error.is_none() {
                    lock(&context.store).forget(&deleted_nodes);
                }
                let wait = asked_wait(&reply);
                (span.in_scope(|| report(context, &sent, reply)), wait)
            }
        };
        drop(span);
        if is_check && is_clean {
            unmended = asked.plan(shared).await.unwrap_or_default().changes;
        }
        settled = is_clean.then_some(asked);
        failures = if is_clean { 0 } else { failures.saturating_add(1) };
        let wait =
            if is_clean { duty.recheck } else { backoff::after(failures).min(RECHECK).max(asked_wait) };
        rest(context, began, wait).await;
    }
}

async fn sync(context: &Context, request: SyncRequest) -> Result<SyncResponse, Failure> {
    let Shared { identity, gateway, cluster, sequencer, .. } = &context.shared;
    let cluster = sequencer.with_expiry(identity.stamped(Keeper::Routes, cluster)?);
    let synced = gateway.routes().sync(SyncRequest { cluster: Some(cluster), ..request }).await;
    synced.map(tonic::Response::into_inner).map_err(Failure::from).inspect_err(|failure| {
        identity.note_failure(Keeper::Routes, failure);
        sequencer.note_failure(failure);
    })
}

/// Has the Nodes' conditions brought up to date meanwhile. Ends early when the Nodes change.
async fn rest(context: &Context, began: Instant, wait: Duration) {
    context.conditions_due.notify_one();
    sleep_until(began + LEAST_PERIOD).await;
    let _ = timeout(wait, context.routes_due.notified()).await;
}

/// The wait that the errors in a reply call for.
fn asked_wait(reply: &SyncResponse) -> Duration {
    let errors = reply.results.iter().filter_map(|result| result.error.as_ref()).chain(&reply.prune_error);
    let of_cloud =
        errors.clone().filter(|error| matches!(error.reason.as_str(), "Throttled" | "CloudUnavailable"));
    let [longest_of_cloud, soonest] = [
        of_cloud.map(|error| error.retry_after_seconds).max(),
        errors.map(|error| error.retry_after_seconds).min(),
    ]
    .map(|seconds| Duration::from_secs(seconds.unwrap_or_default().into()));
    // The service holds back routes that the cloud refuses, so they need not slow others or the re-check.
    longest_of_cloud.max(soonest.min(RECHECK))
}

/// Returns whether everything is as it should be.
fn report(context: &Context, sent: &[Identity], reply: SyncResponse) -> bool {
    if let Some(error) = &reply.prune_error {
        tracing::warn!("cannot remove a route that no Node needs: {}", error.message);
    }
    let mut store = lock(&context.store);
    let mut is_clean = reply.prune_error.is_none();
    for (identity, result) in sent.iter().zip(reply.results) {
        is_clean &= result.error.is_none();
        let Some(tracked) = store.unchanged(identity) else { continue };
        let events = &context.shared.events;
        match (result.error, result.no_effect) {
            (Some(error), cause) if cause.is_none() || !result.is_usable => {
                tracked.failed(&error.into(), result.is_usable, events);
            }
            (_, Some(cause)) => {
                tracked.routed_without_effect(&cause, events);
                // A Node that waits is looked at again soon.
                is_clean &= tracked.is_taken_for_routed();
            }
            (_, None) => tracked.routed(),
        }
    }
    is_clean
}

/// A call that fails as a whole says nothing about routes that exist, so their Nodes stay available.
fn report_outage(context: &Context, sent: &[Identity], failure: &Failure) {
    tracing::warn!("cannot update the routes: {failure}");
    let mut store = lock(&context.store);
    for identity in sent {
        if let Some(tracked) = store.unchanged(identity).filter(|tracked| !tracked.is_taken_for_routed()) {
            tracked.failed(failure, false, &context.shared.events);
        }
    }
}

#[cfg(test)]
mod tests {
    use cloudgate_proto::routes::v1::NodeResult;

    use super::*;

    #[test]
    fn the_wait_in_a_nodes_error_is_kept_but_a_held_route_slows_no_other() {
        let cases: [(&[(&str, u64)], u64); 5] = [
            (&[], 0),
            (&[("Throttled", 200), ("NoNodeAddress", 0)], 200),
            (&[("CloudRefused", 40), ("CloudRefused", 20)], 20),
            (&[("CloudRefused", 300)], 60),
            (&[("CloudRefused", 300), ("NoNodeAddress", 0)], 0),
        ];
        for (errors, expected) in cases {
            let results = errors.iter().map(|(reason, seconds)| {
                let failure = Failure::precondition(reason, "").retry_after(Duration::from_secs(*seconds));
                NodeResult { error: Some(failure.into()), ..NodeResult::default() }
            });
            let reply = SyncResponse { results: results.collect(), prune_error: None };
            assert_eq!(asked_wait(&reply).as_secs(), expected, "{errors:?}");
        }
    }
}
