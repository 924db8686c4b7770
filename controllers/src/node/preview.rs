//! What the node controllers would do to Nodes, judging by one look at their machines.

use cloudgate_proto::{
    common::v1::{Action, Change, Warning},
    instances::v1::{BatchGetMetadataRequest, BatchGetStateRequest, DescribeRequest, Metadata, State},
};
use cloudgate_runtime::{Failure, client::Channel};
use k8s_openapi::{
    api::core::v1::{Node, NodeAddress},
    jiff::Timestamp,
};

use super::{
    Options, addresses,
    tracked::{SHUT_DOWN, Tracked, UNINITIALISED},
};
use crate::preview::{Area, Entry, Preview, offered};

/// `None` if the cloud has no instances.
pub async fn preview(
    nodes: &[Node],
    options: &Options,
    gateway: &Channel,
) -> Result<Option<Preview>, Failure> {
    if nodes.is_empty() || !options.initialise && !options.lifecycle {
        return Ok(Some(Preview::default()));
    }
    let mut instances = gateway.instances();
    let Some(needs) = offered(instances.describe(DescribeRequest {}).await)? else { return Ok(None) };
    let nodes = Vec::from_iter(nodes.iter().map(|node| Tracked::of(node.clone(), &needs.node_labels)));
    let mut entries =
        Vec::from_iter(nodes.iter().map(|node| Entry::new(Area::Nodes, &node.node.name, Vec::new())));

    if options.initialise {
        let request = BatchGetMetadataRequest { nodes: nodes.iter().map(|node| node.node.clone()).collect() };
        let results = instances.batch_get_metadata(request).await?.into_inner().results;
        for ((node, entry), result) in nodes.iter().zip(&mut entries).zip(results) {
            let metadata =
                result.error.map_or(Ok(result.metadata.unwrap_or_default()), |error| Err(error.into()));
            match metadata.and_then(|metadata| identified(node, &metadata)) {
                Ok(change) => entry.changes.extend(change),
                Err(failure) if node.has_taint(UNINITIALISED) => entry.error = Some(failure.into()),
                Err(failure) => {
                    entry.warnings.push(Warning::new("AddressesNotRefreshed", failure.to_string()))
                }
            }
        }
    }
    if options.lifecycle {
        let mut doubted = Vec::new();
        for (node, entry) in nodes.iter().zip(&mut entries) {
            if node.is_ready && node.has_taint(SHUT_DOWN) {
                entry.changes.push(change(
                    node,
                    Action::Update,
                    vec![format!("taint: {SHUT_DOWN} -> (none)")],
                ));
            } else if !node.is_ready && !node.node.provider_id.is_empty() {
                doubted.push((node, entry));
            }
        }
        let request =
            BatchGetStateRequest { nodes: doubted.iter().map(|(node, _)| node.node.clone()).collect() };
        let results = if doubted.is_empty() {
            Vec::new()
        } else {
            instances.batch_get_state(request).await?.into_inner().results
        };
        for ((node, entry), result) in doubted.into_iter().zip(results) {
            entry.changes.extend(judged(node, result.state(), needs.new_node_grace_seconds));
            entry.error = entry.error.take().or(result.error);
        }
    }
    Ok(Some(Preview::of(entries)))
}

fn change(node: &Tracked, action: Action, details: Vec<String>) -> Change {
    Change {
        action: action.into(),
        resource: format!("nodes/{}", node.node.name),
        details,
        ..Change::default()
    }
}

/// What initialising the Node, or refreshing its addresses, would change.
fn identified(node: &Tracked, metadata: &Metadata) -> Result<Option<Change>, Failure> {
    let wanted = addresses::wanted(node, &metadata.addresses)?;
    let mut details = Vec::new();
    if wanted != node.addresses {
        details.push(format!("addresses: {} -> {}", listed(&node.addresses), listed(&wanted)));
    }
    if node.has_taint(UNINITIALISED) {
        super::initialise::check(metadata)?;
        let provider_id = if node.node.provider_id.is_empty() { metadata.provider_id.as_str() } else { "" };
        let facts = [
            ("providerID", provider_id),
            ("zone", &metadata.zone),
            ("region", &metadata.region),
            ("instance type", &metadata.instance_type),
        ];
        let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
        details.extend(known.map(|(name, value)| format!("{name}: (none) -> {value}")));
        details.push(format!("taint: {UNINITIALISED} -> (none)"));
    }
    let changes_address = node.addresses.iter().any(|old| old.type_.ends_with("IP") && !wanted.contains(old));
    Ok((!details.is_empty()).then(|| Change { changes_address, ..change(node, Action::Update, details) }))
}

fn listed(addresses: &[NodeAddress]) -> String {
    let each = addresses.iter().map(|address| format!("{} {}", address.type_, address.address));
    each.reduce(|all, one| format!("{all}, {one}")).unwrap_or_else(|| "(none)".into())
}

/// What would happen to a Node that is not ready, if its machine stays in this state.
fn judged(node: &Tracked, state: State, grace_seconds: u32) -> Option<Change> {
    let age = node.created.map(|created| Timestamp::now().duration_since(created).as_secs().abs());
    match state {
        State::ShutDown if !node.has_taint(SHUT_DOWN) => {
            Some(change(node, Action::Update, vec![format!("taint: (none) -> {SHUT_DOWN}")]))
        }
        State::Gone if age.is_none_or(|age| age >= grace_seconds.into()) => {
            Some(Change { can_cut_traffic: true, ..change(node, Action::Delete, Vec::new()) })
        }
        _ => None,
    }
}
