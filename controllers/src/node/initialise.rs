//! The cloud-node controller: gives a new Node its identity, and keeps its addresses current.

use std::{collections::HashMap, sync::Arc, time::Duration};

use cloudgate_proto::instances::v1::{BatchGetMetadataRequest, Metadata};
use cloudgate_runtime::{Failure, backoff};
use futures::{StreamExt, stream};
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Code;
use tracing::{Instrument, Span};

use super::{
    Context, WRITES_AT_ONCE, addresses,
    tracked::{Tracked, UNINITIALISED},
    write,
};

/// A node can run nothing until it is initialised, so retries stay frequent.
const LONGEST_WAIT: Duration = Duration::from_secs(16);
/// Gathers a burst of Nodes, and keeps a busy watch from causing a pass for each event.
const PASS_GAP: Duration = Duration::from_millis(100);

struct Attempt {
    failures: u32,
    again_at: Instant,
}

pub async fn run(context: &Context) {
    let mut changed = context.changed.subscribe();
    let mut attempts = HashMap::<String, Attempt>::new();
    loop {
        changed.mark_unchanged();
        let mut due = context.nodes();
        due.retain(|node| node.has_taint(UNINITIALISED));
        attempts = due.iter().filter_map(|node| attempts.remove_entry(&node.uid)).collect();
        due.retain(|node| attempts.get(&node.uid).is_none_or(|attempt| attempt.again_at <= Instant::now()));
        let span = if due.is_empty() { Span::none() } else { tracing::info_span!("initialise_nodes") };
        let initialising =
            each_with_metadata(context, &due, |node, metadata| initialise(context, node, metadata));
        let results = initialising.instrument(span.clone()).await;
        for (node, result) in due.iter().zip(results) {
            let earlier = attempts.get(&node.uid).map_or(0, |attempt| attempt.failures);
            let (failures, wait) = match result {
                // The watch may show the taint for a little longer.
                Ok(()) => (0, LONGEST_WAIT),
                Err(failure)
                    if failure.detail().reason == "KubernetesUpdateFailed"
                        && failure.code() == Code::Aborted =>
                {
                    (earlier, PASS_GAP)
                }
                Err(failure) => {
                    let _entered = span.enter();
                    context.events.warning(node.subject(), "NodeInitializationFailed", &failure.to_string());
                    // A machine that has not been found by now is not about to be.
                    let is_hopeless = failure.code() == Code::NotFound && earlier >= 12;
                    let wait = if is_hopeless {
                        backoff::after(earlier)
                    } else {
                        Duration::from_secs(1 << earlier.min(8)).min(LONGEST_WAIT)
                    };
                    (earlier + 1, wait.max(failure.wait()))
                }
            };
            attempts.insert(node.uid.clone(), Attempt { failures, again_at: Instant::now() + wait });
        }
        drop(span);
        let next = attempts.values().map(|attempt| attempt.again_at).min();
        let _ =
            timeout_at(next.unwrap_or_else(|| Instant::now() + Duration::from_secs(3600)), changed.changed())
                .await;
        sleep(PASS_GAP).await;
    }
}

pub async fn refresh_addresses(context: &Context, period: Duration) {
    loop {
        sleep(period).await;
        let mut nodes = context.nodes();
        nodes.retain(|node| !node.has_taint(UNINITIALISED));
        let refresh = |node, metadata| async move { set_addresses(context, node, &metadata).await.map(drop) };
        for (node, result) in nodes.iter().zip(each_with_metadata(context, &nodes, refresh).await) {
            if let Err(error) = result {
                tracing::warn!(node = node.node.name, %error, "cannot refresh a Node's addresses");
            }
        }
    }
}

/// Looks all nodes up in one call, then acts on each. The results are in the order of `nodes`.
async fn each_with_metadata<'a, F: Future<Output = Result<(), Failure>>>(
    context: &Context,
    nodes: &'a [Arc<Tracked>],
    act: impl Fn(&'a Tracked, Metadata) -> F,
) -> Vec<Result<(), Failure>> {
    if nodes.is_empty() {
        return Vec::new();
    }
    let request = BatchGetMetadataRequest { nodes: nodes.iter().map(|node| node.node.clone()).collect() };
    let results = match context.instances.clone().batch_get_metadata(request).await {
        Ok(reply) => reply.into_inner().results,
        Err(status) => return vec![Err(status.into()); nodes.len()],
    };
    let acting = nodes.iter().zip(results).map(|(node, result)| {
        let acting = result.error.map_or_else(
            || Ok(act(node, result.metadata.unwrap_or_default())),
            |error| Err(Failure::from(error)),
        );
        async move { acting?.await }
    });
    stream::iter(acting).buffered(WRITES_AT_ONCE).collect().await
}

/// Returns the Node as it is after the write, if one was needed.
async fn set_addresses(
    context: &Context,
    node: &Tracked,
    metadata: &Metadata,
) -> Result<Option<Tracked>, Failure> {
    let wanted = addresses::wanted(node, &metadata.addresses)?;
    if wanted == node.addresses {
        return Ok(None);
    }
    // A plain merge patch replaces the list. A strategic one would merge it by type.
    let patch = Patch::Merge(json!({"metadata": {"uid": node.uid}, "status": {"addresses": wanted}}));
    Ok(Some(Tracked::of(
        write(context.api.patch_status(&node.node.name, &Default::default(), &patch)).await?,
        &[],
    )))
}

pub fn check(metadata: &Metadata) -> Result<(), Failure> {
    if !metadata.unmanaged && (metadata.provider_id.is_empty() || metadata.addresses.is_empty()) {
        return Err(Failure::precondition(
            "MachineIncomplete",
            "the cloud gave no provider ID or no address",
        ));
    }
    Ok(())
}

/// The taint comes off last, so a Node without it has everything.
async fn initialise(context: &Context, node: &Tracked, metadata: Metadata) -> Result<(), Failure> {
    check(&metadata)?;
    let extra = context.extra_labels.iter().filter(|(key, _)| !node.node.labels.contains_key(*key));
    let extra = Vec::from_iter(extra.map(|(key, value)| (key.as_str(), value.as_str())));
    let written = set_addresses(context, node, &metadata).await?;
    let node = written.as_ref().unwrap_or(node);
    let labels = [
        (["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"], &metadata.zone),
        (["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"], &metadata.region),
        (["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"], &metadata.instance_type),
    ];
    let known = labels.into_iter().filter(|(_, value)| !value.is_empty());
    let labels: Value =
        known.flat_map(|(keys, value)| keys.map(|key| (key, value.as_str()))).chain(extra).collect();
    // The version keeps the list of taints from overwriting somebody else's change to it.
    let mut patch = json!({"metadata": {"resourceVersion": node.version, "labels": labels},
        "spec": {"taints": node.taints_without(UNINITIALISED)}});
    if node.node.provider_id.is_empty() && !metadata.unmanaged {
        patch["spec"]["providerID"] = metadata.provider_id.into();
    }
    write(context.api.patch_metadata(&node.node.name, &Default::default(), &Patch::Merge(patch))).await?;
    context.events.normal(node.subject(), "Synced", "The Node is initialised");
    Ok(())
}
