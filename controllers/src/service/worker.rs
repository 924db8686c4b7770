//! One Service from start to end: finalizer, cloud call, Events, status, back-off.

use std::{sync::Arc, time::Duration};

use cloudgate_proto::loadbalancer::v1::{self as api, DeleteRequest, EnsureItem, OUTCOME_TYPE_URL, Outcome};
use cloudgate_runtime::{Failure, backoff, failure::attachment, lock};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::Code;
use tracing::Instrument;

use super::{
    Context, FINALIZER,
    convert::Tracked,
    dispatch::Reply,
    patches::Report,
    roster::{Asked, Seen},
    stragglers::Stragglers,
};
use crate::{mirror::Key, rush};

/// A Service that takes longer than this says so in its condition. A quick one is spared that write.
const SAY_PENDING_AFTER: Duration = Duration::from_secs(2);
/// A watch that has not delivered by then is taken to be failing.
const SAY_UNREAD_AFTER: Duration = Duration::from_secs(10);

/// What was last asked of the cloud, and how that went.
struct Attempt {
    asked: Arc<Asked>,
    failures: u32,
    retry_at: Option<Instant>,
}

struct Worker {
    context: Arc<Context>,
    key: Key,
    seen: Seen,
    /// The object that may have cloud resources, as last seen. It outlives one whose finalizer was forced off.
    held: Option<Arc<Tracked>>,
    last: Option<Attempt>,
    /// What the status should keep saying.
    report: Option<Report>,
    /// Whether the watch may still show a finalizer that has been removed.
    removed_finalizer: bool,
    stragglers: Stragglers,
}

/// `None` means that the object changed, or that an earlier call may have undone the result.
type Ended = Option<Result<(), Failure>>;

pub async fn run(context: Arc<Context>, key: Key, seen: Seen) {
    let _ = context.nodes.subscribe().wait_for(Option::is_some).await;
    let mut worker = Worker {
        context,
        key,
        seen,
        held: None,
        last: None,
        report: None,
        removed_finalizer: false,
        stragglers: Stragglers::default(),
    };
    loop {
        let Some(target) = worker.target() else {
            if lock(&worker.context.roster).retire(&worker.key, &worker.seen) {
                return;
            }
            continue;
        };
        if let Some(kind) = target.awaits.filter(|_| target.is_wanted) {
            worker.await_watch(&target, kind).await;
            continue;
        }
        let (peers, is_drifted) = {
            let mut roster = lock(&worker.context.roster);
            (roster.peers(&worker.key, &target), roster.take_repair(&worker.key))
        };
        if let Some(last) = worker.last.as_mut().filter(|_| is_drifted) {
            last.retry_at.get_or_insert_with(Instant::now);
        }
        match worker.last.as_ref().filter(|last| last.asked.covers(&target, &peers)).map(|last| last.retry_at)
        {
            Some(retry_at) if retry_at.is_none_or(|due| due > Instant::now()) => worker.rest(retry_at).await,
            _ => worker.attempt(target, peers).await,
        }
    }
}

/// The object to act for, given the one that is held and the one that the watch shows.
fn target_of(held: Option<&Arc<Tracked>>, current: Option<Arc<Tracked>>) -> Option<Arc<Tracked>> {
    match (held, current) {
        (Some(held), Some(current)) if held.service.uid == current.service.uid => Some(current),
        (Some(held), _) => Some(Arc::new(Tracked { is_wanted: false, ..Tracked::clone(held) })),
        (None, current) => current.filter(|current| current.is_ours()),
    }
}

async fn unless<T>(superseded: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        () = superseded => None,
        result = work => Some(result),
    }
}

async fn either(one: impl Future<Output = ()>, other: impl Future<Output = ()>) {
    unless(one, other).await;
}

impl Worker {
    fn target(&mut self) -> Option<Arc<Tracked>> {
        let target = target_of(self.held.as_ref(), self.seen.borrow_and_update().clone());
        self.held = self.held.take().and(target.clone());
        target
    }

    /// The newest state of the object that `target` is a state of.
    fn newest(&self, target: &Arc<Tracked>) -> Arc<Tracked> {
        let current = self.seen.borrow().clone();
        current.filter(|current| current.service.uid == target.service.uid).unwrap_or_else(|| target.clone())
    }

    /// Resolves once the object asks for something other than `target` does.
    fn superseded(&self, target: &Arc<Tracked>) -> impl Future<Output = ()> + use<> {
        let (mut seen, target) = (self.seen.clone(), target.clone());
        async move {
            let differs = |current: &Option<Arc<Tracked>>| {
                target_of(Some(&target), current.clone()).is_none_or(|new| !new.asks_the_same(&target))
            };
            let _ = seen.wait_for(differs).await;
        }
    }

    async fn await_watch(&mut self, target: &Tracked, kind: &str) {
        if timeout(SAY_UNREAD_AFTER, self.seen.changed()).await.is_err() {
            let message =
                format!("cannot read {kind}; the controller's role must allow list and watch on them");
            self.context.events.warning(target.subject(), "SyncLoadBalancerFailed", &message);
            let _ = self.seen.changed().await;
        }
    }

    async fn rest(&mut self, retry_at: Option<Instant>) {
        tokio::select! {
            _ = self.seen.changed() => {}
            Some(()) = futures::future::OptionFuture::from(retry_at.map(sleep_until)) => return,
        }
        // Somebody may have wiped the finalizer or the status, or the last write was based on a stale copy.
        let current = self.seen.borrow().clone().filter(|current| current.is_wanted);
        let (Some(current), Some(last), Some(report)) = (current, &self.last, &self.report) else { return };
        if last.asked.target.asks_the_same(&current) {
            let patches = &self.context.patches;
            let is_guarded = current.has_finalizer() || patches.add_finalizer(&current).await.is_ok();
            let is_intact = is_guarded && patches.status(&current, report).await.is_ok();
            if let Some(last) = self.last.as_mut().filter(|_| !is_intact) {
                last.retry_at.get_or_insert_with(Instant::now);
            }
        }
    }

    async fn attempt(&mut self, target: Arc<Tracked>, mut peers: Vec<api::Service>) {
        let last = self.last.take();
        let is_edit = last.as_ref().is_some_and(|last| !last.asked.target.asks_the_same(&target));
        let failures = last.as_ref().filter(|_| !is_edit).map_or(0, |last| last.failures);
        // A check because a peer or an endpoint has changed is no news to the user.
        let is_news = is_edit || last.is_none_or(|last| last.retry_at.is_some());
        let span = tracing::info_span!("reconcile", namespace = self.key.0, name = self.key.1);
        lock(&self.context.roster).confirm(&self.key, None);
        let number = lock(&self.context.activity).begin_attempt();
        let (ended, failed) = if target.is_wanted {
            (
                self.ensure(&target, &mut peers, is_edit, is_news).instrument(span.clone()).await,
                "SyncLoadBalancerFailed",
            )
        } else {
            (self.clean_up(&target, &mut peers).instrument(span.clone()).await, "DeleteLoadBalancerFailed")
        };
        let mut attempt = Attempt { asked: Arc::new(Asked { target, peers }), failures: 0, retry_at: None };
        let confirmed = matches!(ended, Some(Ok(()))).then(|| attempt.asked.clone());
        lock(&self.context.roster).confirm(&self.key, confirmed);
        lock(&self.context.activity).end_attempt(number);
        match ended {
            None => attempt.retry_at = Some(Instant::now()),
            Some(Ok(())) => {}
            Some(Err(failure)) => {
                attempt.failures = failures.saturating_add(1);
                attempt.retry_at =
                    Some(Instant::now() + backoff::after(attempt.failures).max(failure.wait()));
                let subject = attempt.asked.target.subject();
                span.in_scope(|| self.context.events.warning(subject, failed, &failure.to_string()));
                self.say_why(&attempt.asked.target, &failure, is_edit).instrument(span).await;
            }
        }
        self.last = Some(attempt);
    }

    async fn say_why(&mut self, target: &Arc<Tracked>, failure: &Failure, is_edit: bool) {
        let current = self.seen.borrow().clone();
        if let Some(successor) =
            current.filter(|current| current.is_wanted && current.service.uid != target.service.uid)
        {
            let message = format!("an earlier Service of this name is still being cleaned up: {failure}");
            self.context.events.warning(successor.subject(), "SyncLoadBalancerFailed", &message);
            let _ = self
                .context
                .patches
                .status(&successor, &Report::pending("PredecessorNotDeleted", &message))
                .await;
            return;
        }
        // A cloud that does not answer a mere check says nothing against a Service that was ready.
        let is_passing = matches!(failure.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Aborted);
        let was_ready = self.newest(target).ready.as_ref().is_some_and(|ready| ready.status == "True");
        if !(is_passing && was_ready && target.is_wanted && !is_edit) {
            let _ =
                self.publish(target, Report::pending(&failure.detail().reason, &failure.to_string())).await;
        }
    }

    async fn publish(&mut self, target: &Arc<Tracked>, mut report: Report) -> Result<(), Failure> {
        let newest = self.newest(target);
        // A pending Service keeps the addresses that it had, and gets them back if they are wiped.
        if report.ingress.is_none() && target.is_wanted {
            report.ingress = self
                .report
                .take()
                .and_then(|earlier| earlier.ingress)
                .or_else(|| Some(newest.service.ingress.clone()));
        }
        self.context.patches.status(&newest, self.report.insert(report)).await
    }

    async fn ensure(
        &mut self,
        target: &Arc<Tracked>,
        peers: &mut Vec<api::Service>,
        is_edit: bool,
        is_news: bool,
    ) -> Ended {
        let context = self.context.clone();
        // Asked for now, so that the Lease is taken while the finalizer goes on.
        let mut turn = context.write_lease.turn();
        if !target.has_finalizer() || self.removed_finalizer {
            if let Err(failure) = context.patches.add_finalizer(target).await {
                return Some(Err(failure));
            }
            self.removed_finalizer = false;
        }
        self.held = Some(target.clone());
        if let Err(failure) = context.patches.end_adoption(target).await {
            return Some(Err(failure));
        }
        if is_news {
            context.events.normal(target.subject(), "EnsuringLoadBalancer", "Setting up the load balancer");
            if context.nodes.borrow().as_ref().is_some_and(|nodes| nodes.list.items.is_empty()) {
                context.events.warning(
                    target.subject(),
                    "UnAvailableLoadBalancer",
                    "No node can receive traffic",
                );
            }
        }
        let mut superseded = std::pin::pin!(self.superseded(target));
        // A Service that is only being checked stays ready, and one that has failed keeps its reason.
        let is_expected = is_edit || target.service.ingress.is_empty();
        let mut say_pending = is_edit || is_expected && target.ready.is_none();
        while let Some(obstacle) = unless(&mut superseded, turn.obstacle()).await? {
            context.events.warning(target.subject(), &obstacle.reason, &obstacle.message);
            if is_expected {
                say_pending = true;
                let _ = self.publish(target, Report::pending(&obstacle.reason, &obstacle.message)).await;
            }
        }
        let making_way = self.stragglers.make_way(&context, &target.service.uid);
        if let Err(failure) = unless(&mut superseded, making_way).await? {
            return Some(Err(failure));
        }
        *peers = lock(&context.roster).peers(&self.key, target);
        let mut item = EnsureItem {
            service: Some(target.service.clone()),
            peers: peers.clone(),
            order: Some(context.sequencer.next()),
        };
        let slow = async {
            sleep(SAY_PENDING_AFTER).await;
            // A new Service has no condition yet that could mislead meanwhile.
            if !is_edit {
                context.events.rush.give_way(Instant::now() + rush::PATIENCE).await;
            }
        };
        let (mut replies, mut slow) = (context.dispatcher.ensure(item.clone()), std::pin::pin!(slow));
        let (outcome, failure) = loop {
            let report = tokio::select! {
                () = either(&mut superseded, self.stragglers.misinformed(&context, peers)) => {
                    self.stragglers.note_overtaken(replies);
                    return None;
                }
                () = &mut slow, if say_pending => Report::pending("Provisioning", "Waiting for the cloud"),
                reply = replies.recv() => match reply? {
                    Reply::Ended(outcome, None) if outcome.awaits_finalizers => {
                        if let Err(failure) = self.claim(target, &outcome, &mut item).await {
                            break (Outcome::default(), Some(failure));
                        }
                        replies = context.dispatcher.ensure(item.clone());
                        continue;
                    }
                    Reply::Ended(outcome, failure) => {
                        self.stragglers.note_answer();
                        break (outcome, failure);
                    }
                    Reply::Broken(failure) => {
                        self.stragglers.note_broken();
                        break (Outcome::default(), Some(failure));
                    }
                    Reply::Delayed(delay) if is_expected => {
                        context.events.warning(target.subject(), &delay.reason, &delay.message);
                        Report::pending(&delay.reason, &delay.message)
                    }
                    Reply::Delayed(_) => continue,
                },
            };
            say_pending = false;
            let _ = self.publish(target, report).await;
        };
        drop(turn);
        let recorded = self.record(target, &outcome).await;
        if let Some(failure) = failure.or(recorded.err()) {
            return Some(Err(failure));
        }
        if outcome.served_elsewhere {
            let (newest, has_reported) = (self.newest(target), self.report.take().is_some());
            let is_marked = has_reported || newest.ready.is_some();
            return Some(if is_marked { context.patches.clear_status(&newest, true).await } else { Ok(()) });
        }
        let published = self.publish(target, Report::ready(outcome.ingress)).await;
        if is_news && published.is_ok() {
            context.events.normal(target.subject(), "EnsuredLoadBalancer", "The load balancer is ready");
        }
        Some(published)
    }

    /// Puts on the finalizers that the cloud waits for, and makes `item` the call that says so.
    async fn claim(&self, target: &Tracked, outcome: &Outcome, item: &mut EnsureItem) -> Result<(), Failure> {
        let known = &mut item.service.get_or_insert_default().finalizers.get_or_insert_default().items;
        if outcome.add_finalizers.iter().all(|finalizer| known.contains(finalizer)) {
            return Err(Failure::new(
                Code::Internal,
                "Internal",
                "the service waits for finalizers that are on",
            ));
        }
        known.extend_from_slice(&outcome.add_finalizers);
        item.order = Some(self.context.sequencer.next());
        self.record(target, outcome).await
    }

    async fn clean_up(&mut self, target: &Arc<Tracked>, peers: &mut Vec<api::Service>) -> Ended {
        let context = self.context.clone();
        self.held = Some(target.clone());
        context.events.normal(target.subject(), "DeletingLoadBalancer", "Removing the load balancer");
        let (mut turn, mut superseded) =
            (context.write_lease.turn(), std::pin::pin!(self.superseded(target)));
        while let Some(obstacle) = unless(&mut superseded, turn.obstacle()).await? {
            context.events.warning(target.subject(), &obstacle.reason, &obstacle.message);
        }
        let making_way = self.stragglers.make_way(&context, &target.service.uid);
        if let Err(failure) = unless(&mut superseded, making_way).await? {
            return Some(Err(failure));
        }
        let (cluster, order) = (Some(context.cluster.clone()), Some(context.sequencer.next()));
        let names_nodes = lock(&context.roster).has_peer_annotation(target);
        let nodes = context.nodes.borrow().as_ref().filter(|_| names_nodes).map(|set| set.list.clone());
        *peers = lock(&context.roster).peers(&self.key, target);
        let service = Some(target.service.clone());
        let request = DeleteRequest { cluster, service, peers: peers.clone(), order, nodes };
        let overtaken = either(&mut superseded, self.stragglers.misinformed(&context, peers));
        let reply = unless(overtaken, context.balancers.clone().delete(request)).await?;
        drop(turn);
        let mut outcome = match reply {
            Ok(reply) => reply.into_inner().outcome.unwrap_or_default(),
            Err(status) => {
                let _ = self.record(target, &attachment(&status, OUTCOME_TYPE_URL).unwrap_or_default()).await;
                return Some(Err(status.into()));
            }
        };
        self.stragglers.note_answer();
        if unless(superseded, self.stragglers.outwait()).await? {
            return None;
        }
        outcome.remove_finalizers.push(FINALIZER.into());
        (self.removed_finalizer, self.report) = (true, None);
        // The status of an object that goes with these finalizers needs no write.
        let finishing = async {
            let newest = self.newest(target);
            if !(newest.is_deleted
                && newest.finalizers.iter().all(|it| outcome.remove_finalizers.contains(it)))
            {
                context.patches.clear_status(&newest, outcome.served_elsewhere).await?;
            }
            self.record(target, &outcome).await
        };
        match finishing.await {
            Err(failure) if failure.code() != Code::NotFound => Some(Err(failure)),
            _ => {
                self.held = None;
                context.events.normal(
                    target.subject(),
                    "DeletedLoadBalancer",
                    "The load balancer is removed",
                );
                Some(Ok(()))
            }
        }
    }

    async fn record(&self, target: &Tracked, outcome: &Outcome) -> Result<(), Failure> {
        for warning in &outcome.warnings {
            self.context.events.warning(target.subject(), &warning.reason, &warning.message);
        }
        self.context.patches.metadata(target, outcome).await
    }
}
