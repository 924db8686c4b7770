//! Following Nodes, and telling the cloud once for each change, not once for each Service.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cloudgate_proto::{
    common::v1::Order,
    loadbalancer::v1::{self as api, NodeList, SyncNodesRequest},
};
use cloudgate_runtime::{Failure, backoff, lock};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt, runtime::watcher::Event};

use super::{Context, changes};

/// Each call reads the cloud, so a stream of joining nodes shares one call in this time.
const PACE: Duration = Duration::from_secs(1);
const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const SCALE_DOWN_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// The nodes that may receive traffic.
pub struct NodeSet {
    pub list: NodeList,
    pub order: Order,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Serving,
    Draining,
    Excluded,
}

/// A node by name, and whether it may get traffic. Readiness plays no part.
fn entry(node: &Node, labels: &[String]) -> (String, (api::Node, Role)) {
    let spec = node.spec.as_ref();
    let is_excluded = node
        .labels()
        .get(EXCLUDE_LABEL)
        .is_some_and(|value| !matches!(value.as_str(), "0" | "f" | "F" | "false" | "False" | "FALSE"));
    let is_leaving =
        spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == SCALE_DOWN_TAINT);
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let internal = addresses.filter(|address| {
        address.type_ == "InternalIP" && address.address.parse::<std::net::IpAddr>().is_ok()
    });
    let described = api::Node {
        name: node.name_any(),
        provider_id: spec.and_then(|spec| spec.provider_id.clone()).unwrap_or_default(),
        internal_ips: internal.map(|address| address.address.clone()).collect(),
        labels: labels
            .iter()
            .filter_map(|key| Some((key.clone(), node.labels().get(key)?.clone())))
            .collect(),
    };
    let role = match is_leaving || node.metadata.deletion_timestamp.is_some() {
        _ if is_excluded => Role::Excluded,
        true => Role::Draining,
        false => Role::Serving,
    };
    (node.name_any(), (described, role))
}

/// Publishes the eligible nodes whenever they change. A half-read list is never published.
pub async fn follow(client: Client, labels: &[String], context: &Context) {
    let (mut known, mut listing) = (None::<BTreeMap<String, (api::Node, Role)>>, BTreeMap::new());
    let mut bursts = std::pin::pin!(changes::<Node>(client).ready_chunks(64));
    while let Some(burst) = bursts.next().await {
        let mut changed = false;
        for event in burst {
            match (event, &mut known) {
                (Event::Init, _) => listing.clear(),
                (Event::InitApply(node), _) => listing.extend([entry(&node, labels)]),
                (Event::InitDone, known) => {
                    changed |= known.as_ref() != Some(&listing);
                    *known = Some(std::mem::take(&mut listing));
                }
                (Event::Apply(node), Some(known)) => {
                    let (name, new) = entry(&node, labels);
                    changed |= known.insert(name, new.clone()) != Some(new);
                }
                (Event::Delete(node), Some(known)) => changed |= known.remove(&node.name_any()).is_some(),
                (_, None) => {}
            }
        }
        if let Some(known) = known.as_ref().filter(|_| changed) {
            let those = |wanted| {
                known.values().filter(|(_, role)| *role == wanted).map(|(node, _)| node.clone()).collect()
            };
            let list = NodeList {
                items: those(Role::Serving),
                excluded: those(Role::Excluded),
                draining: those(Role::Draining),
            };
            context.nodes.send_replace(Some(Arc::new(NodeSet { list, order: context.sequencer.next() })));
        }
    }
}

/// Calls `SyncNodes` with each newest list, and again with back-off while any node is left out.
pub async fn keep_in_step(context: &Context) {
    let (mut nodes, mut failures, mut is_first) = (context.nodes.subscribe(), 0, true);
    loop {
        let newest = nodes.borrow_and_update().clone();
        let (mut retry, pace) = (None, tokio::time::sleep(PACE));
        if let Some(set) = newest {
            let request = SyncNodesRequest {
                cluster: Some(context.cluster.clone()),
                nodes: Some(set.list.clone()),
                order: Some(set.order),
            };
            let (problem, asked_wait) =
                match context.balancers.clone().sync_nodes(request).await.map_err(Failure::from) {
                    Ok(reply) => (
                        reply
                            .into_inner()
                            .warnings
                            .into_iter()
                            .map(|warning| warning.message)
                            .reduce(|all, one| all + "; " + &one),
                        None,
                    ),
                    Err(failure) => (Some(failure.to_string()), Some(failure.wait())),
                };
            report(context, problem.as_deref(), is_first);
            failures = if problem.is_some() && !set.list.items.is_empty() { failures + 1 } else { 0 };
            retry = (failures > 0).then(|| backoff::after(failures).max(asked_wait.unwrap_or_default()));
            is_first = false;
        }
        match retry {
            Some(wait) => drop(tokio::time::timeout(wait, nodes.changed()).await),
            None => drop(nodes.changed().await),
        }
        if !is_first {
            pace.await;
        }
    }
}

fn report(context: &Context, problem: Option<&str>, is_first: bool) {
    let served: Vec<_> = lock(&context.roster)
        .wanted()
        .into_iter()
        .filter(|tracked| !tracked.service.ingress.is_empty())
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
