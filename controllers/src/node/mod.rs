//! The cloud-node and node-lifecycle controllers, on one watch of Nodes.

mod addresses;
mod initialise;
mod judge;
mod lifecycle;
pub(crate) mod preview;
mod tracked;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_proto::instances::v1::{Client as Instances, DescribeRequest};
use cloudgate_runtime::{Failure, client::Channel, lock};
use futures::{StreamExt, future::OptionFuture};
pub use judge::Safeguards;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, runtime::watcher::Event};
use tokio::sync::watch;
use tonic::Code;

use self::tracked::Tracked;
use crate::{Shared, events::Events, identity::Identity, persist, request::bounded, watch::changes};

/// Each request in flight takes a connection.
const WRITES_AT_ONCE: usize = 16;

#[derive(Clone, Debug)]
pub struct Options {
    pub initialise: bool,
    pub lifecycle: bool,
    pub address_period: Duration,
    pub monitor_period: Duration,
    pub safeguards: Safeguards,
    /// Given to each new Node that has no label of that key.
    pub extra_labels: BTreeMap<String, String>,
}

struct Context {
    api: Api<Node>,
    instances: Instances<Channel>,
    events: Events,
    identity: Arc<Identity>,
    extra_labels: BTreeMap<String, String>,
    /// Empty until the first full list has been read.
    nodes: Mutex<BTreeMap<String, Arc<Tracked>>>,
    changed: watch::Sender<()>,
}

impl Context {
    fn nodes(&self) -> Vec<Arc<Tracked>> {
        lock(&self.nodes).values().cloned().collect()
    }
}

pub(crate) async fn run(Shared { client, gateway, events, identity, .. }: Shared, options: Options) {
    if !options.initialise && !options.lifecycle {
        return;
    }
    let instances = gateway.instances();
    let describe = || async {
        match instances.clone().describe(DescribeRequest {}).await {
            Err(status) if status.code() == Code::Unimplemented => Ok(None),
            reply => reply.map(|reply| Some(reply.into_inner())).map_err(Failure::from),
        }
    };
    let Some(needs) = persist("reach the instance service", describe).await else {
        tracing::warn!("the gateway offers no instances, so the node controllers are off");
        return;
    };
    let context = Context {
        api: Api::all(client.clone()),
        instances,
        events,
        identity,
        extra_labels: options.extra_labels.clone(),
        nodes: Mutex::default(),
        changed: watch::Sender::new(()),
    };
    let grace = Duration::from_secs(needs.new_node_grace_seconds.into());
    let mut labels = needs.node_labels;
    labels.extend(options.extra_labels.keys().cloned());
    tokio::join!(
        follow(client, &labels, &context),
        OptionFuture::from(options.initialise.then(|| initialise::run(&context))),
        OptionFuture::from(
            options.initialise.then(|| initialise::refresh_addresses(&context, options.address_period))
        ),
        OptionFuture::from(options.lifecycle.then(|| lifecycle::run(&context, &options, grace))),
    );
}

async fn follow(client: Client, labels: &[String], context: &Context) {
    let mut events = std::pin::pin!(changes::<Node>(client));
    let mut listing = BTreeMap::new();
    while let Some(event) = events.next().await {
        let entry = |node: Node| (node.name_any(), Arc::new(Tracked::of(node, labels)));
        match event {
            Event::Init => listing.clear(),
            Event::InitApply(node) => listing.extend([entry(node)]),
            Event::InitDone => {
                *lock(&context.nodes) = std::mem::take(&mut listing);
                tracing::info!("the node controllers have read all Nodes");
            }
            Event::Apply(node) => lock(&context.nodes).extend([entry(node)]),
            Event::Delete(node) => drop(lock(&context.nodes).remove(&node.name_any())),
        }
        context.changed.send_replace(());
    }
}

/// Runs a write to a Node. `Aborted` means that the Node has changed or gone since it was read.
async fn write<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    bounded(request).await.map_err(|problem| {
        let code = if matches!(problem.code, Some(404 | 409)) { Code::Aborted } else { Code::Unavailable };
        Failure::new(code, "KubernetesUpdateFailed", format!("cannot update the Node: {problem}"))
    })
}
