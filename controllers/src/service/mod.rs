//! The Service controller. Every Service has a task of its own, so none waits for another.

mod activity;
pub mod adoption;
mod convert;
mod delays;
mod deleted_nodes;
mod dispatch;
mod drift;
mod machines;
pub(crate) mod name_marks;
mod nodes;
mod parts;
mod patches;
pub(crate) mod preview;
mod related;
mod store;
pub(crate) mod stored_id;
mod stragglers;
mod worker;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_proto::{
    common::v1::Cluster,
    loadbalancer::v1::{Client as LoadBalancers, DescribeRequest, FenceRequest},
};
use cloudgate_runtime::{Failure, client::Channel, lock};
pub(crate) use convert::may_use_cloud;
pub use convert::{LAST_APPLIED, describe};
use futures::{FutureExt, StreamExt, future::OptionFuture};
use k8s_openapi::api::core::v1::Service;
use kube::{Client, runtime::watcher};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};
use tonic::Code;

pub(crate) use self::nodes::list as list_nodes;
use self::{
    activity::Activity,
    delays::Delays,
    deleted_nodes::DeletedNodes,
    dispatch::Dispatcher,
    name_marks::{NameMarks, Restores},
    nodes::NodeSet,
    patches::Patches,
    store::ServiceStore,
};
use crate::{
    Sequencer, Shared,
    events::Events,
    identity::{Clearance, Identity, Inquiry, Keeper},
    persist,
    record::{NAME_MARKS, Record},
    watch::changes,
    write_lease::WriteLease,
};

pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
pub const READY: &str = "LoadBalancerReady";
/// The condition that keeps `Outcome.access`.
const ACCESS: &str = "LoadBalancerAccess";

pub(crate) struct Options {
    pub class: Option<String>,
    pub takes_write_lease: bool,
    pub drift_interval: Duration,
}

struct Context {
    cluster: Cluster,
    balancers: LoadBalancers<Channel>,
    sequencer: Arc<Sequencer>,
    setting_prefixes: Vec<String>,
    store: Mutex<ServiceStore>,
    /// `None` until the first full list of Nodes has been read.
    nodes: watch::Sender<Option<Arc<NodeSet>>>,
    activity: Mutex<Activity>,
    deleted_nodes: Mutex<DeletedNodes>,
    name_marks: NameMarks,
    /// Set if the cloud needs marks.
    restores: Option<Restores>,
    delays: Delays,
    /// Asks for a `SyncNodes` though no Node has changed.
    nodes_due: Notify,
    /// Signals that a `SyncNodes` has been answered, which may have ended some departures.
    nodes_synced: Notify,
    write_lease: Arc<WriteLease>,
    dispatcher: Dispatcher,
    patches: Patches,
    events: Events,
    identity: Arc<Identity>,
}

impl Context {
    /// Asks whether load balancers may be written. `is_on_them` is for a Service that is known to be on one.
    fn clearance(&self, is_on_them: bool) -> Clearance<'_, impl Fn(&[&str]) -> bool> {
        let still_exists = |service: &&str| {
            let (namespace, name) = service.split_once('/').unwrap_or_default();
            lock(&self.store).current(&(namespace.into(), name.into())).is_some_and(|it| it.is_ours())
        };
        self.identity
            .clearance(Keeper::Balancers, move |services| is_on_them || services.iter().any(still_exists))
    }

    fn cluster_to_write(&self) -> Result<Cluster, Failure> {
        Ok(self.sequencer.with_expiry(self.identity.stamped(Keeper::Balancers, &self.cluster)?))
    }

    fn note_failure(&self, failure: &Failure) {
        self.identity.note_failure(Keeper::Balancers, failure);
        self.sequencer.note_failure(failure);
    }
}

/// Runs until it is dropped, unless the cloud has no load balancers.
pub(crate) async fn run(
    Shared { client, gateway, mut cluster, sequencer, events, identity }: Shared,
    write_lease: Arc<WriteLease>,
    options: Options,
) {
    let balancers = gateway.load_balancers();
    let introduce = || async {
        match balancers.clone().fence(FenceRequest { epoch: sequencer.epoch(), ..Default::default() }).await {
            Err(status) if status.code() == Code::Unimplemented => Ok(None),
            Err(status) => {
                Err(Failure::from(status)).inspect_err(|failure| sequencer.note_refused_start(failure))
            }
            Ok(_) => balancers.clone().describe(DescribeRequest {}).await.map(Some).map_err(Failure::from),
        }
    };
    let Some(mut needs) =
        persist("reach the load balancer service", introduce).await.map(tonic::Response::into_inner)
    else {
        identity.do_without(Keeper::Balancers);
        tracing::warn!("the gateway offers no load balancers, so the Service controller is off");
        return;
    };
    needs.classes.retain(|_| options.class.is_none());
    let identify = || stored_id::read_or_make(&client, needs.stored_id.as_ref());
    cluster.stored_id = persist("learn the cluster's stored id", identify).await;
    // Stock serves no class, so those Services are never taken over.
    let has_marks = needs.needs_name_marks && options.class.is_none();
    let marks = OptionFuture::from(has_marks.then(|| Record::read(&NAME_MARKS, client.clone(), None))).await;
    let (dispatcher, requests) = Dispatcher::new();
    let context = Arc::new(Context {
        cluster,
        balancers,
        sequencer,
        setting_prefixes: needs.setting_prefixes.clone(),
        store: Mutex::new(ServiceStore::new(needs.clone())),
        nodes: watch::Sender::new(None),
        activity: Mutex::default(),
        deleted_nodes: Mutex::default(),
        name_marks: NameMarks::new(marks.as_ref().map(Record::entries).cloned().unwrap_or_default()),
        restores: has_marks.then(|| Restores::new(client.clone())),
        delays: Delays::default(),
        nodes_due: Notify::new(),
        nodes_synced: Notify::new(),
        write_lease,
        dispatcher,
        patches: Patches::new(client.clone(), events.write_priority.clone()),
        events,
        identity,
    });
    let has_all_services = Notify::new();
    let checking_identity = async {
        has_all_services.notified().await;
        let inquiry = || inquiry(&context.cluster, &lock(&context.store));
        context.identity.follow(Keeper::Balancers, inquiry).await;
    };
    let namespaces = (!needs.namespace_labels.is_empty()).then(|| {
        changes(client.clone()).for_each(async |event| lock(&context.store).record_namespace(event))
    });
    let slices = needs
        .endpoint_nodes
        .then(|| changes(client.clone()).for_each(async |event| lock(&context.store).record_slice(event)));
    tokio::join!(
        OptionFuture::from(namespaces),
        OptionFuture::from(slices),
        OptionFuture::from(
            marks
                .zip(context.restores.as_ref())
                .map(|(record, restores)| context.name_marks.keep_in(record, restores))
        ),
        context.write_lease.keep(needs.write_lease.clone().filter(|_| options.takes_write_lease)).map(drop),
        drift::run(&context, options.drift_interval),
        checking_identity,
        follow_services(client.clone(), options.class.as_deref(), &context, &has_all_services),
        nodes::follow(client, options.class.as_deref(), &needs, &context),
        nodes::keep_in_step(&context),
        dispatch::run(requests, &context),
    );
}

fn inquiry(cluster: &Cluster, store: &ServiceStore) -> Inquiry {
    let services = store.ours().iter().map(|tracked| tracked.reference()).collect();
    Inquiry { cluster: cluster.clone(), services, cluster_cidrs: Vec::new() }
}

async fn follow_services(client: Client, class: Option<&str>, context: &Arc<Context>, has_all: &Notify) {
    let mut workers = JoinSet::new();
    let mut events = std::pin::pin!(changes::<Service>(client));
    while let Some(event) = events.next().await {
        let event = event.modify(|object| *object = convert::as_seen_with(class, std::mem::take(object)));
        if matches!(event, watcher::Event::InitDone) {
            tracing::info!(cluster = context.cluster.name, "the Service controller has read all Services");
            has_all.notify_one();
            if lock(&context.store).lacks_pool_owners() {
                context.nodes_due.notify_one();
            }
        }
        for (key, seen) in lock(&context.store).record(event) {
            workers.spawn(worker::run(context.clone(), key, seen));
        }
        while workers.try_join_next().is_some() {}
    }
}
