//! The least that a cluster needs for its pod network and DNS to start: initialised Nodes, and their routes.
//!
//! It runs on the host network with services of its own, and only while the usual controllers cannot do
//! that work. It holds no Lease and deletes nothing, so working beside them for a moment does no harm.

mod duty;
mod gateway;
mod lease;

use std::{sync::Arc, time::Duration};

use cloudgate_proto::{common::v1::Cluster, instances, routes};
use cloudgate_runtime::{client::Channel, metrics::meter};
use futures::future::OptionFuture;
use kube::Client;
use opentelemetry::KeyValue;
use tokio::sync::watch;

pub use self::gateway::{Connector, Location};
use self::{
    duty::{Duty, Need},
    gateway::Gateway,
    lease::{Leader, LeaseWatch},
};
use crate::{
    Options, Sequencer, Shared, cluster_id,
    events::Events,
    identity::{Identity, Keeper},
    node, route,
};

const LOOK_PERIOD: Duration = Duration::from_secs(2);

/// Runs until it is dropped. `services` answers for instances and routes.
pub async fn run(client: Client, services: Channel, gateway: Location, connect: Connector, options: Options) {
    let (events, _sending) = Events::start(client.clone());
    let cluster = Cluster { id: cluster_id(&client).await, ..options.cluster() };
    let mut lease = options.election.map(|election| LeaseWatch::new(client.clone(), election));
    let mut gateway = Gateway::new(client.clone(), gateway, connect);
    let sequencer = Arc::new(Sequencer::new(1, None));
    // Each spell of duty checks the cluster's identity afresh.
    let new_term = |keepers: &[Keeper]| Shared {
        client: client.clone(),
        gateway: services.clone(),
        cluster: cluster.clone(),
        sequencer: sequencer.clone(),
        events: events.clone(),
        identity: Arc::new(Identity::new(services.clone(), &cluster.name, keepers)),
    };
    let add_routes = || async {
        let shared = new_term(&[Keeper::Routes]);
        let adding = route::add_missing(shared.clone(), options.routed_cidrs.clone());
        tokio::join!(shared.identity.run(client.clone(), None), adding);
    };
    let mut of_nodes = Duty::new("initialising Nodes");
    let mut of_routes = Duty::new("adding routes");
    let initialising = options.nodes.initialise.then(|| {
        let nodes = node::Options { lifecycle: false, ..options.nodes };
        while_on_duty("nodes", of_nodes.subscribe(), move || node::run(new_term(&[]), nodes.clone()))
    });
    let routing = (!options.routed_cidrs.is_empty())
        .then(|| while_on_duty("routes", of_routes.subscribe(), add_routes));

    let mut duties = Vec::new();
    duties.extend(initialising.is_some().then_some((instances::v1::SERVICE_NAME, &mut of_nodes)));
    duties.extend(routing.is_some().then_some((routes::v1::SERVICE_NAME, &mut of_routes)));
    let looking = async {
        loop {
            let leader = OptionFuture::from(lease.as_mut().map(LeaseWatch::leader)).await;
            for (service, duty) in &mut duties {
                duty.record(match &leader {
                    Some(Leader::Other(who)) => Need::Idle(format!("{who} holds the Lease")),
                    Some(Leader::Unknown(cause)) => Need::Idle(format!("the Lease cannot be read: {cause}")),
                    Some(Leader::Nobody) => Need::Work("no controller leads".into()),
                    Some(Leader::Cloudgate) | None => match gateway.check(service).await {
                        Ok(()) => Need::Idle("the gateway answers".into()),
                        Err(cause) => Need::Work(cause),
                    },
                });
            }
            tokio::time::sleep(LOOK_PERIOD).await;
        }
    };
    tokio::join!(looking, OptionFuture::from(initialising), OptionFuture::from(routing));
}

/// Starts `work` whenever the duty begins, and drops it when the duty ends.
async fn while_on_duty<F: Future<Output = ()>>(
    name: &'static str,
    mut is_on_duty: watch::Receiver<bool>,
    work: impl Fn() -> F,
) {
    let active = meter().u64_gauge("cloudgate.bootstrap.active");
    let active = active.with_description("1 while the bootstrap pod stands in for the controllers").build();
    let labels = [KeyValue::new("work", name)];
    loop {
        active.record(0, &labels);
        if is_on_duty.wait_for(|on| *on).await.is_err() {
            return;
        }
        active.record(1, &labels);
        let working = async {
            work().await;
            std::future::pending().await
        };
        tokio::select! {
            () = working => {}
            _ = is_on_duty.wait_for(|on| !*on) => {}
        }
    }
}
