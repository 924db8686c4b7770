//! The one check that this Kubernetes cluster, its name and the cloud config belong together.
//!
//! `observe` asks the services, `judge` decides, and `state` says whether a write may go ahead. Every
//! controller asks [`Identity`] before each cloud write or Node deletion. `announce` tells the operator,
//! and `acceptance` hears the answer.

mod acceptance;
mod announce;
mod clearance;
mod former;
mod judge;
pub(crate) mod namespace;
mod observe;
pub(crate) mod once;
mod rivals;
mod state;
#[cfg(test)]
mod tests;
mod tokens;

use std::{sync::Mutex, time::Duration};

use cloudgate_proto::{PLACE_CHANGED, common::v1::Cluster};
use cloudgate_runtime::{Failure, backoff, client::Channel, lock};
use futures::{StreamExt, future::OptionFuture};
use k8s_openapi::api::core::v1::Node;
use kube::{Client, runtime::watcher::Event};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tonic::Code;
use tracing::Instrument;

pub use self::judge::Mismatch;
use self::{
    acceptance::Role,
    former::FormerNodes,
    judge::{Machines, Resources},
    observe::KnownNode,
    state::{Decision, State},
};
pub(crate) use self::{
    announce::export, clearance::Clearance, judge::Keeper, namespace::check_condition, observe::Inquiry,
    tokens::Tokens,
};
use crate::{events::Events, mirror::Mirror, watch::changes};

/// The condition on the Namespace kube-system, and the reason wherever the hold shows.
pub const MISMATCH: &str = "ClusterMismatch";
/// The annotation on the Namespace kube-system that takes tokens.
pub const ACCEPT: &str = "cloudgate.io/accept-mismatch";

/// How long the controllers wait at the start for a service other than their own.
const MAX_WAIT: Duration = Duration::from_secs(5);
const LOOK_TIMEOUT: Duration = Duration::from_secs(60);
/// A hold can end with no change in Kubernetes, as when a service is restarted with the right config.
const MAX_RECHECK_PERIOD: Duration = Duration::from_secs(30);
/// A stream of Node changes shares one look in this time.
const PACE: Duration = Duration::from_secs(1);

pub(crate) struct Identity {
    gateway: Channel,
    /// Whether it only serves one class beside the cluster's own provider. The Nodes' machines and the
    /// condition on the Namespace are then that provider's business.
    is_guest: bool,
    state: watch::Sender<State>,
    nodes: watch::Sender<Mirror<KnownNode>>,
    former_nodes: Mutex<FormerNodes>,
    balancers_due: Notify,
    routes_due: Notify,
    machines_due: Notify,
}

impl Identity {
    /// Each of `keepers` must be given to [`Self::follow`] or [`Self::do_without`].
    pub fn new(gateway: Channel, cluster_name: &str, keepers: &[Keeper]) -> Self {
        let mut state = State { cluster_name: cluster_name.into(), ..State::default() };
        state.machines.is_expected = true;
        for keeper in keepers {
            state.looks_mut(*keeper).is_expected = true;
        }
        Self {
            gateway,
            is_guest: false,
            state: watch::Sender::new(state),
            nodes: watch::Sender::default(),
            former_nodes: Mutex::default(),
            balancers_due: Notify::new(),
            routes_due: Notify::new(),
            machines_due: Notify::new(),
        }
    }

    pub fn with_guest_role(self, is_guest: bool) -> Self {
        Self { is_guest, ..self }
    }

    /// Runs until it is dropped. With `events` it also keeps the conditions and the metric.
    pub async fn run(&self, client: Client, events: Option<Events>) {
        let waiting_long = async {
            self.known_nodes().await;
            sleep(MAX_WAIT).await;
            self.state.send_modify(|state| state.has_waited_enough = true);
        };
        let role = match events {
            None => Role::StandIn,
            Some(_) if self.is_guest => Role::Guest,
            Some(_) => Role::Provider,
        };
        tokio::join!(
            waiting_long,
            self.follow_nodes(client.clone()),
            self.follow_machines(),
            acceptance::follow(&self.state, &client, role),
            OptionFuture::from(events.map(|events| announce::run(
                &self.state,
                &client,
                events,
                self.is_guest
            ))),
        );
    }

    /// Takes the names, addresses or provider IDs of Nodes that the cluster has had.
    pub fn remember_nodes(&self, keys: impl IntoIterator<Item = String>) {
        lock(&self.former_nodes).add(keys);
    }

    /// For a cloud that has no such service.
    pub fn do_without(&self, keeper: Keeper) {
        self.state.send_modify(|state| state.looks_mut(keeper).is_expected = false);
    }

    /// Looks at one service's resources at once, and then whenever it is needed. Runs until it is dropped.
    pub async fn follow(&self, keeper: Keeper, inquiry: impl Fn() -> Inquiry) {
        let mut rechecks = 0;
        let mut proven_place: Option<String> = None;
        loop {
            let nodes = self.known_nodes().await;
            let began = Instant::now();
            let observing = observe::resources(&self.gateway, keeper, inquiry(), &nodes, &self.former_nodes);
            let result = bounded(observing).await.map(|seen| {
                if seen.has_our_services() {
                    proven_place = Some(seen.place.clone());
                }
                Resources { former_place: proven_place.clone().filter(|place| *place != seen.place), ..seen }
            });
            self.record(|state| state.record_resources(keeper, began, result));
            drop(nodes);
            tokio::select! {
                () = self.due(keeper).notified() => {}
                () = self.recheck_due(&mut rechecks, |state| state.looks(keeper).failure.is_some()) => {}
            }
        }
    }

    /// Asks whether a write may go ahead.
    ///
    /// `has_proof` is given the Services or Nodes that the last look found on the shared resources. It says whether
    /// something of the cluster's is still on them.
    pub fn clearance<F: Fn(&[&str]) -> bool>(&self, keeper: Keeper, has_proof: F) -> Clearance<'_, F> {
        Clearance::new(self, keeper, has_proof)
    }

    /// A hold is an error.
    pub async fn clear_node_deletion(&self) -> Result<(), Failure> {
        let asked_at = Instant::now();
        self.decided(None, |state| state.may_delete_nodes(asked_at)).await
    }

    /// Ends after a new look at resources that somebody else has changed, which may have been another cluster.
    pub async fn look_again(&self, keeper: Keeper) {
        let asked_at = Instant::now();
        self.due(keeper).notify_one();
        let has_looked = |state: &State| state.looks(keeper).began.is_some_and(|began| began >= asked_at);
        let _ = self.state.subscribe().wait_for(has_looked).await;
    }

    /// The cluster as a write must name it, so that a service whose config has changed refuses the write.
    /// A hold may have begun while the write waited for its turn.
    pub fn stamped(&self, keeper: Keeper, cluster: &Cluster) -> Result<Cluster, Failure> {
        let state = self.state.borrow();
        if let Some(hold) = state.hold().or_else(|| state.rival(keeper)) {
            return Err(hold);
        }
        let seen = state.looks(keeper).seen.as_ref();
        let checked_place = seen.map(|seen| seen.place.clone());
        Ok(Cluster {
            checked_place: checked_place.unwrap_or_default(),
            found_no_services: keeper == Keeper::Balancers && seen.is_some_and(Resources::has_no_services),
            mismatch_accepted: state.has_accepted_any(),
            ..cluster.clone()
        })
    }

    /// Checks again if a write was refused for that reason.
    pub fn note_failure(&self, keeper: Keeper, failure: &Failure) {
        if failure.detail().reason == PLACE_CHANGED {
            self.due(keeper).notify_one();
            self.machines_due.notify_one();
        }
    }

    fn due(&self, keeper: Keeper) -> &Notify {
        match keeper {
            Keeper::Balancers => &self.balancers_due,
            Keeper::Routes => &self.routes_due,
        }
    }

    async fn decided(
        &self,
        keeper: Option<Keeper>,
        decide: impl Fn(&State) -> Decision,
    ) -> Result<(), Failure> {
        let mut state = self.state.subscribe();
        // One request is enough, since the look that it starts begins after this call did.
        let mut asks_for_resources = keeper.map(|keeper| self.due(keeper));
        let mut asks_for_machines = Some(&self.machines_due);
        loop {
            let decision = decide(&state.borrow_and_update());
            let due = match decision {
                Decision::Go => return Ok(()),
                Decision::Stop(failure) => return Err(failure),
                Decision::LookAtResources => asks_for_resources.take(),
                Decision::LookAtMachines => asks_for_machines.take(),
                Decision::Wait => None,
            };
            if let Some(due) = due {
                due.notify_one();
            }
            let _ = state.changed().await;
        }
    }

    fn record(&self, change: impl FnOnce(&mut State)) {
        self.state.send_modify(|state| {
            change(state);
            state.judge_again();
        });
    }

    /// Never ends while there is neither a mismatch nor a failure. An accepted one is watched for its end.
    async fn recheck_due(&self, rechecks: &mut u32, has_failed: impl Fn(&State) -> bool) {
        let is_unsettled = |state: &State| has_failed(state) || state.awaits_end_of_mismatch();
        if !is_unsettled(&self.state.borrow()) {
            *rechecks = 0;
        }
        let _ = self.state.subscribe().wait_for(is_unsettled).await;
        *rechecks = rechecks.saturating_add(1);
        let has_mismatch = self.state.borrow().awaits_end_of_mismatch();
        let wait = backoff::after(*rechecks);
        sleep(if has_mismatch { wait.min(MAX_RECHECK_PERIOD) } else { wait }).await;
    }

    /// Waits for the first whole list.
    async fn known_nodes(&self) -> Vec<KnownNode> {
        let mut nodes = self.nodes.subscribe();
        let mirror = nodes.wait_for(|mirror| mirror.known.is_some()).await;
        mirror.iter().flat_map(|mirror| &mirror.known).flat_map(|known| known.values()).cloned().collect()
    }

    async fn follow_nodes(&self, client: Client) {
        let mut events = std::pin::pin!(changes::<Node>(client));
        while let Some(event) = events.next().await {
            if let Event::Delete(node) = &event {
                let node = KnownNode::of(node).reference;
                self.remember_nodes(node.internal_ips.into_iter().chain([node.name]));
            }
            self.nodes.send_if_modified(|mirror| mirror.record(event, KnownNode::of));
        }
    }

    async fn follow_machines(&self) {
        if self.is_guest {
            return self.record(|state| state.record_machines(Instant::now(), Ok(Machines::Unknown)));
        }
        let mut rechecks = 0;
        let mut changes = self.nodes.subscribe();
        loop {
            let nodes = self.known_nodes().await;
            changes.mark_unchanged();
            let began = Instant::now();
            let result = bounded(observe::machines(&self.gateway, &nodes)).await;
            drop(nodes);
            let is_open_question = !matches!(result, Ok(Machines::Seen) | Err(_));
            self.record(|state| state.record_machines(began, result));
            let node_changed = async {
                let _ = changes.changed().await;
                tokio::time::sleep_until(began + PACE).await;
            };
            tokio::select! {
                () = self.machines_due.notified() => {}
                () = node_changed, if is_open_question => {}
                () = self.recheck_due(&mut rechecks, |state| state.machines.failure.is_some()) => {}
            }
        }
    }
}

pub(crate) fn is_hold(failure: &Failure) -> bool {
    failure.detail().reason == MISMATCH
}

async fn bounded<T>(look: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let span = tracing::info_span!("check_identity");
    let late = |_| Failure::new(Code::DeadlineExceeded, "CloudTimedOut", "the cloud does not answer");
    timeout(LOOK_TIMEOUT, look).instrument(span).await.map_err(late)?
}
