//! The controllers: Kubernetes objects to RPCs, and results to status and Events. They know no cloud.

mod accounts;
pub mod bootstrap;
pub mod changes;
mod connect;
pub mod csi;
pub mod election;
mod events;
pub mod identity;
mod mirror;
pub mod node;
pub mod orphan;
pub mod preview;
mod read_only;
mod record;
mod request;
pub mod rights;
mod rounds;
mod route;
mod sequencer;
pub mod service;
mod watch;
mod write_lease;
mod write_priority;

use std::{sync::Arc, time::Duration};

use cloudgate_proto::common::v1::Cluster;
use cloudgate_runtime::{CancellationToken, Failure, client::Channel, failure::with_causes, shutdown};
pub use connect::{Connection, Credentials, connect};
use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::{Namespace, Service};
pub use kube::Client;
use kube::{Api, api::ListParams};

use self::{
    election::Election,
    events::Events,
    identity::{Identity, Keeper},
    sequencer::Sequencer,
    write_lease::WriteLease,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot load the Kubernetes client configuration: {0}")]
    Kubeconfig(String),
    #[error(
        "cloudgate lacks these rights in Kubernetes: {0}. Grant them to its account, or pass \
         --use-service-account-credentials if stock has that flag"
    )]
    MissingRights(String),
    #[error("lost the leader Lease: {0}")]
    Deposed(String),
    #[error("cannot {0}")]
    Kubernetes(String),
    #[error("cannot ask the gateway: {0}")]
    Gateway(Failure),
    #[error("{0}")]
    Refused(Failure),
    #[error("{0}")]
    WriteLease(String),
}

#[derive(Clone, Debug)]
pub struct Options {
    pub cluster_name: String,
    pub election: Option<election::Options>,
    /// Only preview, every `drift_interval`.
    pub read_only: bool,
    pub service_controller: bool,
    /// The `loadBalancerClass` to serve, in place of Services that have none.
    pub class: Option<String>,
    pub takes_write_lease: bool,
    /// How often the cloud is compared with the Services. Zero is never.
    pub drift_interval: Duration,
    pub nodes: node::Options,
    /// The cluster's pod ranges, whoever routes them.
    pub pod_cidrs: Vec<ipnet::IpNet>,
    /// Those to write routes for. With none, there is no route controller.
    pub routed_cidrs: Vec<ipnet::IpNet>,
}

impl Options {
    /// What the flags say of the cluster.
    fn cluster(&self) -> Cluster {
        let pod_cidrs = self.pod_cidrs.iter().map(ToString::to_string).collect();
        Cluster { name: self.cluster_name.clone(), pod_cidrs, ..Cluster::default() }
    }
}

/// What every controller is given for one term as leader.
#[derive(Clone)]
struct Shared {
    client: Client,
    gateway: Channel,
    cluster: Cluster,
    sequencer: Arc<Sequencer>,
    events: Events,
    identity: Arc<Identity>,
}

/// A resource version as an epoch. Unlike a Lease's count of transitions, it outlives the Lease's deletion.
fn epoch_of(resource_version: Option<&str>) -> u64 {
    resource_version.and_then(|version| version.parse().ok()).unwrap_or(1)
}

/// Repeats something that the controllers cannot start without.
async fn persist<T, E: std::error::Error, F: Future<Output = Result<T, E>>>(
    what: &str,
    attempt: impl Fn() -> F,
) -> T {
    let mut wait = Duration::from_millis(250);
    loop {
        match tokio::time::timeout(Duration::from_secs(30), attempt()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(error)) => tracing::warn!(error = with_causes(&error), "cannot {what} yet"),
            Err(_) => tracing::warn!("cannot {what} yet: no answer in 30 s"),
        }
        tokio::time::sleep(wait).await;
        wait = (wait * 2).min(Duration::from_secs(10));
    }
}

/// Runs until `stop`, or until the Lease is lost. Either way every call in flight is cancelled.
///
/// The Lease is given up only if `quiesce` ends in time, which means that no cloud write is under way.
/// Otherwise it is left to run out.
pub async fn run(
    client: Client,
    gateway: Channel,
    options: Options,
    stop: CancellationToken,
    quiesce: impl Future<Output = ()>,
) -> Result<(), Error> {
    if options.read_only {
        stop.run_until_cancelled(read_only::run(client, gateway, options)).await;
        quiesce.await;
        return Ok(());
    }
    let mut election = options.election.clone().map(|options| Election::new(client.clone(), options));
    let becoming_leader = async {
        if let Some(election) = &mut election {
            return election.acquire().await;
        }
        let services = Api::<Service>::all(client.clone());
        let one = ListParams::default().limit(1);
        epoch_of(
            persist("list Services", || services.list_metadata(&one))
                .await
                .metadata
                .resource_version
                .as_deref(),
        )
    };
    let Some(epoch) = stop.run_until_cancelled(becoming_leader).await else { return Ok(()) };

    let lease_ends = election.as_ref().map(Election::lease_ends);
    let (events, sending) = Events::start(client.clone());
    let write_lease = Arc::new(WriteLease::new(client.clone()));
    let working = async {
        let controlling = async {
            let cluster = Cluster { id: cluster_id(&client).await, ..options.cluster() };
            let mut keepers = Vec::new();
            keepers.extend(options.service_controller.then_some(Keeper::Balancers));
            keepers.extend((!options.routed_cidrs.is_empty()).then_some(Keeper::Routes));
            let is_guest =
                options.class.is_some() && !options.nodes.lifecycle && options.routed_cidrs.is_empty();
            let identity = Identity::new(gateway.clone(), &cluster.name, &keepers).with_guest_role(is_guest);
            let identity = Arc::new(identity);
            let sequencer = Sequencer::new(epoch, lease_ends).into();
            let shared = Shared { client, gateway, cluster, sequencer, events, identity };
            tokio::join!(
                shared.identity.run(shared.client.clone(), Some(shared.events.clone())),
                OptionFuture::from(options.service_controller.then(|| service::run(
                    shared.clone(),
                    write_lease.clone(),
                    service::Options {
                        class: options.class,
                        takes_write_lease: options.takes_write_lease,
                        drift_interval: options.drift_interval
                    }
                ))),
                OptionFuture::from((!options.routed_cidrs.is_empty()).then(|| route::run(
                    shared.clone(),
                    options.routed_cidrs,
                    options.drift_interval
                ))),
                node::run(shared.clone(), options.nodes),
            );
            std::future::pending::<()>().await;
        };
        stop.run_until_cancelled(controlling).await;
        let quiescing = tokio::time::timeout(shutdown::GRACE - Duration::from_secs(1), quiesce);
        let tidying = async { tokio::join!(sending, write_lease.let_go()) };
        tokio::join!(quiescing, tokio::time::timeout(Duration::from_secs(2), tidying)).0.is_ok()
    };
    let Some(mut election) = election else {
        working.await;
        return Ok(());
    };
    let is_quiet = tokio::select! {
        cause = election.hold() => return Err(Error::Deposed(cause)),
        is_quiet = working => is_quiet,
    };
    if is_quiet {
        election.release().await;
    } else {
        tracing::warn!("a cloud write is still under way, so the Lease is left to run out");
    }
    Ok(())
}

async fn cluster_id(client: &Client) -> String {
    persist("start", || read_cluster_id(client)).await
}

/// Empty if it may not be read, which is so under stock's role.
async fn read_cluster_id(client: &Client) -> Result<String, Error> {
    Ok(read_kube_system(client).await?.metadata.uid.unwrap_or_default())
}

/// Blank if it may not be read.
async fn read_kube_system(client: &Client) -> Result<Namespace, Error> {
    match identity::namespace::read(client).await {
        Ok(namespace) => Ok(namespace.unwrap_or_default()),
        Err(problem) => Err(Error::Kubernetes(format!("read the cluster's id: {problem}"))),
    }
}
