//! One Service from start to end: when to call the cloud, what its status says, and the back-off.

mod calls;

use std::{sync::Arc, time::Duration};

use cloudgate_proto::loadbalancer::v1 as api;
use cloudgate_runtime::{Failure, backoff, lock};
use futures::FutureExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tonic::Code;
use tracing::Instrument;

use super::{
    Context,
    convert::Tracked,
    nodes::NodeSet,
    patches::Report,
    store::{Asked, Seen},
    stragglers::Stragglers,
};
use crate::mirror::Key;

/// A watch that has not delivered by then is taken to be failing.
const SAY_UNREAD_AFTER: Duration = Duration::from_secs(10);

/// Nodes that join together share one more try.
const NODES_SETTLE: Duration = Duration::from_secs(2);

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
    /// Shows whether the nodes have changed since the last call began.
    nodes: watch::Receiver<Option<Arc<NodeSet>>>,
    /// The object that may have cloud resources, as last seen. It outlives one whose finalizer was forced off.
    held: Option<Arc<Tracked>>,
    last: Option<Attempt>,
    /// What the status should keep saying.
    report: Option<Report>,
    /// Whether the watch may still show a finalizer that has been removed.
    removed_finalizer: bool,
    /// Whether the last call left it with an address that no traffic gets through.
    is_unserved: bool,
    stragglers: Stragglers,
}

/// `None` means that the object or one of its peers has changed.
type Ended = Option<Result<(), Failure>>;

pub async fn run(context: Arc<Context>, key: Key, seen: Seen) {
    let mut nodes = context.nodes.subscribe();
    let _ = nodes.wait_for(Option::is_some).await;
    let mut worker = Worker {
        context,
        key,
        seen,
        held: None,
        last: None,
        report: None,
        removed_finalizer: false,
        is_unserved: false,
        nodes,
        stragglers: Stragglers::default(),
    };
    loop {
        let Some(target) = worker.target() else {
            if lock(&worker.context.store).retire(&worker.key, &worker.seen) {
                return;
            }
            continue;
        };
        if let Some(kind) = target.awaits.filter(|_| target.is_wanted) {
            worker.await_watch(&target, kind).await;
            continue;
        }
        let (peers, is_drifted) = {
            let mut store = lock(&worker.context.store);
            (store.peers(&worker.key, &target), store.take_repair(&worker.key))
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

    /// What this process has last put on record, or else what the status says.
    fn served_access(&self, target: &Arc<Tracked>) -> String {
        let reported = self.report.as_ref().and_then(|report| report.access.clone());
        reported.unwrap_or_else(|| self.newest(target).served_access.clone())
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
            // What it lacked is most often a node.
            _ = self.nodes.changed(), if self.is_unserved => {
                if let Some(last) = &mut self.last {
                    let soon = Instant::now() + NODES_SETTLE;
                    last.retry_at = last.retry_at.map(|due| due.min(soon));
                }
                return;
            }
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
        self.is_unserved = false;
        self.nodes.mark_unchanged();
        let is_edit = last.as_ref().is_some_and(|last| !last.asked.target.asks_the_same(&target));
        let failures = last.as_ref().filter(|_| !is_edit).map_or(0, |last| last.failures);
        // A check because a peer or an endpoint has changed is no news to the user.
        let is_news = is_edit || last.is_none_or(|last| last.retry_at.is_some());
        let span = tracing::info_span!("reconcile", namespace = self.key.0, name = self.key.1);
        lock(&self.context.store).confirm(&self.key, None);
        let number = lock(&self.context.activity).begin_attempt();
        // These futures are large. Boxed, they take no memory while the Service rests.
        let (work, failed) = if target.is_wanted {
            (self.ensure(&target, &mut peers, is_edit, is_news).boxed(), "SyncLoadBalancerFailed")
        } else {
            (self.clean_up(&target, &mut peers).boxed(), "DeleteLoadBalancerFailed")
        };
        let ended = work.instrument(span.clone()).await;
        let mut attempt = Attempt { asked: Arc::new(Asked { target, peers }), failures: 0, retry_at: None };
        let confirmed = matches!(ended, Some(Ok(()))).then(|| attempt.asked.clone());
        lock(&self.context.store).confirm(&self.key, confirmed);
        lock(&self.context.activity).end_attempt(number);
        match ended {
            None => attempt.retry_at = Some(Instant::now()),
            Some(Ok(())) => {}
            Some(Err(failure)) => {
                self.context.note_failure(&failure);
                attempt.failures = failures.saturating_add(1);
                attempt.retry_at =
                    Some(Instant::now() + failure.wait_given(backoff::after(attempt.failures)));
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
        // Like the addresses below, it comes back if somebody wipes or edits it.
        if report.access.is_none() && target.is_wanted {
            report.access = Some(self.served_access(target)).filter(|access| !access.is_empty());
        }
        // A pending Service keeps the addresses that it had, and gets them back if they are wiped. But only
        // those that this controller has published: any other status may be the work of another, like MetalLB.
        if report.ingress.is_none() && target.is_wanted {
            let was_ready = newest.ready.as_ref().is_some_and(|ready| ready.status == "True");
            let published = was_ready.then(|| newest.service.ingress.clone());
            report.ingress = self.report.take().and_then(|earlier| earlier.ingress).or(published);
        }
        self.context.patches.status(&newest, self.report.insert(report)).await
    }
}
