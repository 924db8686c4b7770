//! The node-lifecycle controller: taints Nodes whose machine is stopped, and deletes those whose machine is gone.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use cloudgate_proto::instances::v1::{BatchGetStateRequest, State, StateResult};
use cloudgate_runtime::Failure;
use futures::{StreamExt, stream};
use k8s_openapi::{api::core::v1::Taint, jiff::Timestamp};
use kube::api::{DeleteParams, Patch, Preconditions};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;
use tracing::{Instrument, Span};

use super::{
    Context, Options, WRITES_AT_ONCE,
    judge::{Judge, Verdict},
    tracked::{SHUT_DOWN, Tracked},
    write,
};

const LOOK_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LOGGED_CAUSES: usize = 10;
/// A machine that has existed at this many looks in a row is then only looked at every `SLOWER`th pass.
const EAGER_LOOKS: u32 = 12;
const SLOWER: u32 = 6;

pub async fn run(context: &Context, options: &Options, grace: Duration) {
    let mut judge = Judge::new(options.safeguards.clone());
    let mut quiet_passes = HashMap::<String, u32>::new();
    let meter = opentelemetry::global::meter("cloudgate");
    let held = meter.u64_gauge("cloudgate.node.deletions_held");
    let held = held.with_description("Nodes that look gone and are kept because so many do").build();
    let mut last_objection: Option<Failure> = None;
    loop {
        let (ready, mut due): (Vec<_>, Vec<_>) = context.nodes().into_iter().partition(|node| node.is_ready);
        // Without a provider ID, a Node is tainted already and nothing could prove its machine gone.
        due.retain(|node| !node.node.provider_id.is_empty());
        let back = ready.iter().filter(|node| node.has_taint(SHUT_DOWN));
        stream::iter(back)
            .for_each_concurrent(WRITES_AT_ONCE, |node| {
                set_taints(context, node, node.taints_without(SHUT_DOWN))
            })
            .await;

        quiet_passes = due
            .iter()
            .map(|node| {
                (node.uid.clone(), quiet_passes.get(&node.uid).map_or(0, |passes| passes.wrapping_add(1)))
            })
            .collect();
        due.retain(|node| {
            quiet_passes.get(&node.uid).is_none_or(|passes| *passes < EAGER_LOOKS || passes % SLOWER == 0)
        });
        let began = Instant::now();
        let span = if due.is_empty() { Span::none() } else { tracing::info_span!("check_nodes") };
        let looks = look(context, &due, grace).instrument(span.clone()).await;
        // Whether to hold is judged on all Nodes, so the look that could confirm a deletion leaves none out.
        if looks.values().any(|state| *state == State::Gone) {
            quiet_passes.clear();
        }

        // A Node may have become ready, or been made again, during the look.
        let current = context.nodes();
        let not_ready: BTreeSet<&str> =
            current.iter().filter(|node| !node.is_ready).map(|node| node.uid.as_str()).collect();
        let verdict = judge.consider(&looks, &not_ready, current.len(), [began, Instant::now()]);
        let objection = match &verdict {
            Verdict::Delete(uids) if !uids.is_empty() => context.identity.clear_node_deletion().await.err(),
            _ => None,
        };
        let is_new_objection = objection != last_objection;
        last_objection.clone_from(&objection);
        held.record(if let Verdict::Hold { gone, .. } = verdict { gone as u64 } else { 0 }, &[]);
        let act = async |node: &Arc<Tracked>| match (looks.get(&node.uid), &verdict) {
            (Some(State::ShutDown), _) if !node.has_taint(SHUT_DOWN) => {
                let taint = Taint { key: SHUT_DOWN.into(), effect: "NoSchedule".into(), ..Taint::default() };
                set_taints(context, node, [node.taints.clone(), vec![taint]].concat()).await;
            }
            (_, Verdict::Delete(uids)) if uids.contains(&node.uid) => match &objection {
                None => delete(context, node).await,
                Some(objection) if is_new_objection => {
                    context.events.warning(node.subject(), "NodeDeletionHeld", &objection.to_string());
                }
                Some(_) => {}
            },
            (Some(State::Gone), Verdict::Hold { gone, is_news: true }) => {
                let all = current.len();
                let hold = options.safeguards.hold_for;
                let message = format!(
                    "The machines of {gone} of {all} Nodes look gone at once, so none is deleted for {hold:?}"
                );
                context.events.warning(node.subject(), "NodeDeletionHeld", &message);
            }
            _ => {}
        };
        stream::iter(&due).for_each_concurrent(WRITES_AT_ONCE, act).instrument(span).await;
        sleep(options.monitor_period).await;
    }
}

/// The state of each node by UID, with `Unspecified` for any that is not known.
async fn look(context: &Context, nodes: &[Arc<Tracked>], grace: Duration) -> BTreeMap<String, State> {
    if nodes.is_empty() {
        return BTreeMap::new();
    }
    let request = BatchGetStateRequest { nodes: nodes.iter().map(|node| node.node.clone()).collect() };
    let results = match timeout(LOOK_TIMEOUT, context.instances.clone().batch_get_state(request)).await {
        Ok(reply) => reply.map(|reply| reply.into_inner().results).map_err(Failure::from),
        Err(_) => Err(Failure::new(Code::DeadlineExceeded, "CloudTimedOut", "the cloud does not answer")),
    };
    let results = results.unwrap_or_else(|failure| {
        vec![StateResult { error: Some(failure.into()), ..Default::default() }; nodes.len()]
    });
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for (node, error) in
        nodes.iter().zip(&results).filter_map(|(node, result)| Some((node, result.error.as_ref()?)))
    {
        causes.entry(&error.message).or_default().push(&node.node.name);
    }
    for (cause, names) in causes.into_iter().take(MAX_LOGGED_CAUSES) {
        let node = names.first().map(|name| name.as_str());
        let others = names.len().saturating_sub(1);
        tracing::warn!(node, others, "cannot tell whether a machine exists: {cause}");
    }
    let is_young = |node: &Tracked| {
        node.created.is_some_and(|created| Timestamp::now().duration_since(created).unsigned_abs() < grace)
    };
    let state = |node: &Tracked, result: &StateResult| match result.state() {
        _ if result.error.is_some() => State::Unspecified,
        State::Gone if is_young(node) => State::Present,
        state => state,
    };
    nodes.iter().zip(&results).map(|(node, result)| (node.uid.clone(), state(node, result))).collect()
}

async fn set_taints(context: &Context, node: &Tracked, taints: Vec<Taint>) {
    let patch =
        Patch::Merge(json!({"metadata": {"resourceVersion": node.version}, "spec": {"taints": taints}}));
    let written = write(context.api.patch_metadata(&node.node.name, &Default::default(), &patch)).await;
    if let Some(error) = written.err().filter(|failure| failure.code() != Code::Aborted) {
        tracing::warn!(node = node.node.name, %error, "cannot change the shutdown taint");
    }
}

/// Deletes the Node only if it is just as it was before the look: any sign of life since then saves it.
async fn delete(context: &Context, node: &Tracked) {
    let preconditions =
        Some(Preconditions { uid: Some(node.uid.clone()), resource_version: Some(node.version.clone()) });
    match write(
        context.api.delete(&node.node.name, &DeleteParams { preconditions, ..DeleteParams::default() }),
    )
    .await
    {
        Ok(_) => {
            tracing::info!(node = node.node.name, "deleted a Node whose machine is gone");
            context.events.normal(
                node.subject(),
                "DeletingNode",
                "The Node is deleted because its machine no longer exists",
            );
        }
        Err(failure) if failure.code() == Code::Aborted => {}
        Err(failure) => context.events.warning(node.subject(), "DeletingNodeFailed", &failure.to_string()),
    }
}
