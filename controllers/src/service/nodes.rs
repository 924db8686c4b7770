//! Following Nodes, and telling the cloud once for each change, not once for each Service.

use std::{sync::Arc, time::Duration};

use cloudgate_proto::{
    common::v1::Order,
    loadbalancer::v1::{self as api, DescribeResponse, NodeList, SyncNodesRequest, SyncNodesResponse},
};
use cloudgate_runtime::{Failure, backoff, lock};
use futures::{StreamExt, future::OptionFuture};
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt};
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::Instrument;

use super::{Context, changes, convert::picked, machines::Machines};
use crate::{
    mirror::Mirror,
    record::{self, MACHINES, Record},
};

/// Each call reads the cloud, so a stream of joining nodes shares one call in this time.
const PACE: Duration = Duration::from_secs(1);
const NODES_PER_MILLISECOND: usize = 25;
const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const SCALE_DOWN_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// The nodes that may receive traffic.
pub struct NodeSet {
    pub list: NodeList,
    pub order: Order,
}

impl NodeSet {
    /// The least time between two copies of the list. It grows with the list, so that copying takes a fixed
    /// share of the time however many Nodes or Services come one by one.
    pub fn copy_gap(&self) -> Duration {
        Duration::from_millis((self.list.items.len() / NODES_PER_MILLISECOND) as u64)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Serving,
    Draining,
    Excluded,
}

/// A node, and whether it may get traffic. Readiness plays no part.
fn entry(node: &Node, needs: &DescribeResponse) -> (api::Node, Role) {
    let spec = node.spec.as_ref();
    let is_excluded = node
        .labels()
        .get(EXCLUDE_LABEL)
        .is_some_and(|value| !matches!(value.as_str(), "0" | "f" | "F" | "false" | "False" | "FALSE"));
    let is_leaving =
        spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == SCALE_DOWN_TAINT);
    let addresses = |kind: &str| {
        let all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let those = all.filter(|one| one.type_ == kind && one.address.parse::<std::net::IpAddr>().is_ok());
        those.map(|one| one.address.clone()).collect()
    };
    let described = api::Node {
        name: node.name_any(),
        provider_id: spec.and_then(|spec| spec.provider_id.clone()).unwrap_or_default(),
        internal_ips: addresses("InternalIP"),
        external_ips: addresses("ExternalIP"),
        machine_marks: None,
        labels: if needs.all_node_labels { node.labels().clone() } else { picked(node, &needs.node_labels) },
    };
    let role = match is_leaving || node.metadata.deletion_timestamp.is_some() {
        _ if is_excluded => Role::Excluded,
        true => Role::Draining,
        false => Role::Serving,
    };
    (described, role)
}

fn by_role<'a>(entries: impl Iterator<Item = &'a (api::Node, Role)> + Clone) -> NodeList {
    let those =
        |wanted| entries.clone().filter(|(_, role)| *role == wanted).map(|(node, _)| node.clone()).collect();
    NodeList {
        items: those(Role::Serving),
        excluded: those(Role::Excluded),
        draining: those(Role::Draining),
        ..NodeList::default()
    }
}

pub fn list(nodes: &[Node], needs: &DescribeResponse) -> NodeList {
    by_role(Vec::from_iter(nodes.iter().map(|node| entry(node, needs))).iter())
}

/// Publishes the eligible nodes whenever they change. A half-read list is never published.
pub async fn follow(client: Client, class: Option<&str>, needs: &DescribeResponse, context: &Context) {
    let mut record = None;
    if needs.needs_departed_nodes {
        let read = record.insert(Record::read(&MACHINES, client.clone(), class).await);
        lock(&context.deleted_nodes).machines = Machines::from_record(read.entries());
        context.identity.remember_nodes(read.entries().keys().cloned());
    }
    let mut mirror = Mirror::default();
    let mut bursts = std::pin::pin!(changes::<Node>(client).ready_chunks(64));
    let mut changed = false;
    let mut not_before = Instant::now();
    let mut recheck_at = Instant::now() + record::RECHECK;
    loop {
        tokio::select! {
            burst = bursts.next() => {
                let Some(burst) = burst else { return };
                for event in burst {
                    changed |= mirror.record(event, |node| entry(node, needs));
                }
            }
            () = sleep_until(not_before), if changed => {}
            _ = timeout_at(recheck_at, context.nodes_synced.notified()) => {
                recheck_at = Instant::now() + record::RECHECK;
                let published = context.nodes.borrow().clone();
                if let Some((record, set)) = record.as_mut().zip(published) {
                    update_record(record, &set.list, context).await;
                }
            }
        }
        if let Some(known) = mirror.known.as_ref().filter(|_| changed && not_before <= Instant::now()) {
            let mut list = by_role(known.values());
            lock(&context.deleted_nodes).machines.complete(&mut list);
            let set = NodeSet { list, order: context.sequencer.next() };
            if let Some(earlier) = context.nodes.borrow().as_ref() {
                lock(&context.deleted_nodes).note(&earlier.list, &set.list, set.order.sequence);
            } else {
                lock(&context.deleted_nodes).note_unseen(&set.list, set.order.sequence);
            }
            // A machine is on record before any call can put it into a pool.
            if let Some(record) = &mut record {
                update_record(record, &set.list, context).await;
            }
            (changed, not_before) = (false, Instant::now() + set.copy_gap());
            context.nodes.send_replace(Some(Arc::new(set)));
        }
    }
}

async fn update_record(record: &mut Record, list: &NodeList, context: &Context) {
    let entries = lock(&context.deleted_nodes).for_record(list);
    record.store(entries).await;
}

/// Calls `SyncNodes` with each newest list, and again with back-off while any node is left out.
pub async fn keep_in_step(context: &Context) {
    let mut nodes = context.nodes.subscribe();
    let mut failures = 0;
    let mut is_first = true;
    loop {
        let mut pace = tokio::time::sleep(PACE);
        let mut retry = None;
        let mut went_well = false;
        if nodes.borrow_and_update().is_some() && !lock(&context.store).lacks_pool_owners() {
            let cleared = context.clearance(false).granted().await;
            let mut turn = context.write_lease.turn();
            while let Some(obstacle) = turn.obstacle().await {
                tracing::warn!("cannot update the load balancers' nodes yet: {}", obstacle.message);
            }
            pace = tokio::time::sleep(PACE);
            let Some(set) = nodes.borrow_and_update().clone() else { continue };
            let span = tracing::info_span!("sync_nodes");
            let synced = match cleared {
                Ok(()) => sync(context, &set).instrument(span.clone()).await,
                Err(failure) => Err(failure),
            };
            let synced = synced.inspect_err(|failure| context.note_failure(failure));
            let is_answered = synced.is_ok();
            let asked_wait = synced.as_ref().err().map(Failure::wait).unwrap_or_default();
            let problem = synced.unwrap_or_else(|failure| Some(failure.to_string()));
            span.in_scope(|| report(context, problem.as_deref(), is_first));
            went_well = problem.is_none();
            failures = if problem.is_some() && !set.list.items.is_empty() { failures + 1 } else { 0 };
            retry = (failures > 0).then(|| backoff::after(failures).max(asked_wait));
            let mut activity = lock(&context.activity);
            (activity.synced, activity.is_in_step) = (set.order.sequence, is_answered);
            is_first = false;
        }
        tokio::select! {
            _ = nodes.changed() => {}
            () = context.nodes_due.notified() => {}
            () = overlapping_calls_end(context), if went_well => {}
            Some(()) = OptionFuture::from(retry.map(tokio::time::sleep)) => {}
        }
        if !is_first {
            pace.await;
        }
    }
}

async fn overlapping_calls_end(context: &Context) {
    let Some(awaited) = lock(&context.deleted_nodes).awaited_attempts() else {
        return std::future::pending().await;
    };
    while lock(&context.activity).ended().attempts < awaited {
        tokio::time::sleep(PACE).await;
    }
}

/// Returns which nodes were left out, if any.
async fn sync(context: &Context, set: &NodeSet) -> Result<Option<String>, Failure> {
    let services = lock(&context.store).pool_owners();
    let keeps_leftovers = lock(&context.store).keeps_leftovers();
    let departed = lock(&context.deleted_nodes).up_to(set.order.sequence);
    let ended_before = lock(&context.activity).ended().attempts;
    let request = SyncNodesRequest {
        services,
        cluster: Some(context.cluster_to_write()?),
        nodes: Some(NodeList { departed, keeps_leftovers, ..set.list.clone() }),
        order: Some(set.order),
    };
    let SyncNodesResponse { warnings, machine_marks } =
        context.balancers.clone().sync_nodes(request).await?.into_inner();
    lock(&context.deleted_nodes).machines.note_marks(machine_marks);
    let begun = lock(&context.activity).attempts_begun();
    lock(&context.deleted_nodes).note_sync(set.order.sequence, &warnings, ended_before, begun);
    context.nodes_synced.notify_one();
    Ok(warnings.into_iter().map(|warning| warning.message).reduce(|all, one| all + "; " + &one))
}

fn report(context: &Context, problem: Option<&str>, is_first: bool) {
    let served: Vec<_> = lock(&context.store)
        .ours()
        .into_iter()
        .filter(|tracked| tracked.is_wanted && !tracked.service.ingress.is_empty())
        .collect();
    if let Some(problem) = problem.filter(|_| served.is_empty()) {
        tracing::warn!("cannot update the load balancers' nodes: {problem}");
    }
    for subject in served.iter().map(|tracked| tracked.subject()) {
        match problem {
            Some(problem) => context.events.warning(subject, "UpdateLoadBalancerFailed", problem),
            None if is_first => {}
            None => context.events.normal(
                subject,
                "UpdatedLoadBalancer",
                "The load balancer has the current nodes",
            ),
        }
    }
}
