//! One call for a Service, with the finalizers and Events around it.

use std::{sync::Arc, time::Duration};

use cloudgate_proto::loadbalancer::v1::{self as api, DeleteRequest, EnsureItem, OUTCOME_TYPE_URL, Outcome};
use cloudgate_runtime::{Failure, failure::attachment, lock};
use tokio::time::{Instant, sleep};
use tonic::Code;

use super::{Ended, Worker, target_of};
use crate::{
    identity::MISMATCH,
    service::{FINALIZER, convert::Tracked, dispatch::Reply, patches::Report},
    write_priority,
};

/// A Service that takes longer than this says so in its condition. A quick one is spared that write.
const SAY_PENDING_AFTER: Duration = Duration::from_secs(2);

async fn unless<T>(superseded: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        () = superseded => None,
        result = work => Some(result),
    }
}

async fn either(one: impl Future<Output = ()>, other: impl Future<Output = ()>) {
    unless(one, other).await;
}

fn why_unserved(outcome: &Outcome) -> Option<Failure> {
    let messages = Vec::from_iter(outcome.unserved.iter().map(|cause| cause.message.as_str()));
    Some(Failure::precondition(&outcome.unserved.first()?.reason, messages.join("; ")))
}

impl Worker {
    /// Resolves once the object asks for something other than `target` does.
    fn superseded(&self, target: &Arc<Tracked>) -> impl Future<Output = ()> + use<> {
        let mut seen = self.seen.clone();
        let target = target.clone();
        let context = self.context.clone();
        async move {
            let differs = |current: &Option<Arc<Tracked>>| {
                target_of(Some(&target), current.clone())
                    .is_none_or(|new| new.overtakes(&target, &context.setting_prefixes))
            };
            let _ = seen.wait_for(differs).await;
        }
    }

    /// Waits out a hold on all writes, and says so meanwhile.
    async fn await_identity(&mut self, target: &Arc<Tracked>) -> Ended {
        let context = self.context.clone();
        let mut superseded = std::pin::pin!(self.superseded(target));
        // A Service that this process has served is on the load balancer until its deletion is done.
        let was_served = self.report.as_ref().is_some_and(|report| report.is_ready);
        let (namespace, name) = &self.key;
        let deleting = (!target.is_wanted).then(|| format!("{namespace}/{name}"));
        let mut clearance = context.clearance(was_served && !target.is_wanted).for_deletion_of(deleting);
        loop {
            let hold = match unless(&mut superseded, clearance.next_hold()).await? {
                Ok(Some(hold)) => hold,
                ended => return Some(ended.map(drop)),
            };
            context.events.warning(target.subject(), MISMATCH, &hold.to_string());
            let _ = self.publish(target, Report::pending(MISMATCH, &hold.to_string())).await;
        }
    }

    /// Whether the cloud has asked about Services that were not sent, which `peers` then has too.
    fn learn_peers(&self, target: &Tracked, outcome: &Outcome, peers: &mut Vec<api::Service>) -> bool {
        if outcome.peer_addresses.is_empty() && outcome.peer_uids.is_empty() {
            return false;
        }
        let mut store = lock(&self.context.store);
        store.add_peers(&self.key, &outcome.peer_addresses);
        let all = store.peers(&self.key, target);
        let has_more = all.iter().any(|peer| peers.iter().all(|sent| sent.uid != peer.uid));
        if has_more {
            *peers = all;
        }
        has_more
    }

    /// Adds to `said` which of the Services that the cloud asks about are gone, and says whether that is any news.
    fn learn_gone(&self, outcome: &Outcome, said: &mut Vec<String>) -> bool {
        let mut gone = lock(&self.context.store).add_peer_uids(&self.key, &outcome.peer_uids);
        gone.retain(|uid| !said.contains(uid));
        said.extend_from_slice(&gone);
        !gone.is_empty()
    }

    /// Answers the cloud's questions about other Services in `item`, and says whether that is any news.
    fn answer(&self, target: &Tracked, outcome: &Outcome, item: &mut EnsureItem) -> bool {
        let some_are_gone = self.learn_gone(outcome, &mut item.service.get_or_insert_default().gone_uids);
        self.learn_peers(target, outcome, &mut item.peers) || some_are_gone
    }

    /// Whether the cloud asks about the Service that has the name of `target` now.
    fn asks_about_successor(&self, target: &Tracked, outcome: &Outcome) -> bool {
        let Some(current) = self.seen.borrow().clone() else { return false };
        let uid = &current.service.uid;
        *uid != target.service.uid && outcome.peer_uids.iter().any(|start| uid.starts_with(start))
    }

    pub(super) async fn ensure(
        &mut self,
        target: &Arc<Tracked>,
        peers: &mut Vec<api::Service>,
        is_edit: bool,
        is_news: bool,
    ) -> Ended {
        let context = self.context.clone();
        if let Err(failure) = self.await_identity(target).await? {
            return Some(Err(failure));
        }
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
        if let Some(restores) = context.restores.as_ref().filter(|_| target.service.ingress.is_empty())
            && let Err(failure) = unless(&mut superseded, restores.add_to(&context.name_marks)).await?
        {
            return Some(Err(failure));
        }
        *peers = lock(&context.store).peers(&self.key, target);
        let served_access = self.served_access(target);
        let mut item = EnsureItem {
            service: Some(api::Service { served_access, ..context.name_marks.added_to(&target.service) }),
            peers: peers.clone(),
            order: Some(context.sequencer.next()),
        };
        let slow = async {
            sleep(SAY_PENDING_AFTER).await;
            // A new Service has no condition yet that could mislead meanwhile.
            if !is_edit {
                context.events.write_priority.give_way(Instant::now() + write_priority::MAX_WAIT).await;
            }
        };
        let mut replies = context.dispatcher.ensure(item.clone());
        let mut slow = std::pin::pin!(slow);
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
                        self.stragglers.note_end(failure.as_ref());
                        if !self.answer(target, &outcome, &mut item) {
                            break (*outcome, failure);
                        }
                        peers.clone_from(&item.peers);
                        item.order = Some(context.sequencer.next());
                        replies = context.dispatcher.ensure(item.clone());
                        continue;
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
            if let Some(report) = self.report.as_mut().filter(|_| !outcome.access.is_empty()) {
                report.access = Some(outcome.access.clone());
            }
            // The next try says it again.
            let _ = context.patches.access(&self.newest(target), &outcome.access).await;
            return Some(Err(failure));
        }
        context.name_marks.note(&target.service, &outcome.name_mark);
        if outcome.served_elsewhere {
            let newest = self.newest(target);
            let has_reported = self.report.take().is_some();
            let is_marked = has_reported || newest.ready.is_some();
            return Some(if is_marked { context.patches.clear_status(&newest, true).await } else { Ok(()) });
        }
        let access = Some(outcome.access.clone());
        if let Some(failure) = why_unserved(&outcome) {
            let pending = Report::pending(&failure.detail().reason, &failure.to_string());
            let published =
                self.publish(target, Report { ingress: Some(outcome.ingress), access, ..pending }).await;
            self.is_unserved = true;
            return Some(published.and(Err(failure)));
        }
        let published = self.publish(target, Report { access, ..Report::ready(outcome.ingress) }).await;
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

    pub(super) async fn clean_up(&mut self, target: &Arc<Tracked>, peers: &mut Vec<api::Service>) -> Ended {
        let context = self.context.clone();
        self.held = Some(target.clone());
        if let Err(failure) = self.await_identity(target).await? {
            return Some(Err(failure));
        }
        context.events.normal(target.subject(), "DeletingLoadBalancer", "Removing the load balancer");
        let mut superseded = std::pin::pin!(self.superseded(target));
        let making_way = self.stragglers.make_way(&context, &target.service.uid);
        if let Err(failure) = unless(&mut superseded, making_way).await? {
            return Some(Err(failure));
        }
        unless(&mut superseded, self.stragglers.wait_out()).await?;
        let mut turn = context.write_lease.turn();
        while let Some(obstacle) = unless(&mut superseded, turn.obstacle()).await? {
            context.events.warning(target.subject(), &obstacle.reason, &obstacle.message);
        }
        let names_nodes = lock(&context.store).has_peer_annotation(target);
        *peers = lock(&context.store).peers(&self.key, target);
        let mut gone_uids = Vec::new();
        let mut outcome = loop {
            let cluster = match context.cluster_to_write() {
                Ok(cluster) => cluster,
                Err(hold) => return Some(Err(hold)),
            };
            let service = context.name_marks.added_to(&target.service);
            let request = DeleteRequest {
                cluster: Some(cluster),
                service: Some(api::Service { gone_uids: gone_uids.clone(), ..service }),
                peers: peers.clone(),
                order: Some(context.sequencer.next()),
                nodes: context.nodes.borrow().as_ref().filter(|_| names_nodes).map(|set| set.list.clone()),
            };
            let status = match unless(&mut superseded, self.delete(target, request)).await?? {
                Ok(reply) => break reply.into_inner().outcome.unwrap_or_default(),
                Err(status) => status,
            };
            let outcome: Outcome = attachment(&status, OUTCOME_TYPE_URL).unwrap_or_default();
            // Another leader has served that one already, so all that there is under this name is its.
            if self.asks_about_successor(target, &outcome) {
                break Outcome::default();
            }
            if !self.learn_gone(&outcome, &mut gone_uids) {
                drop(turn);
                let _ = self.record(target, &outcome).await;
                return (!self.learn_peers(target, &outcome, peers)).then(|| Err(status.into()));
            }
        };
        drop(turn);
        self.stragglers.note_answer();
        if self.learn_peers(target, &outcome, peers) {
            return None;
        }
        context.name_marks.note_deleted(&target.service);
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

    /// Says meanwhile what holds it up. `None` if a peer has changed, so that it must be sent anew.
    async fn delete(
        &mut self,
        target: &Arc<Tracked>,
        request: DeleteRequest,
    ) -> Option<tonic::Result<tonic::Response<api::DeleteResponse>>> {
        let context = self.context.clone();
        let peers = request.peers.clone();
        let mut balancers = context.balancers.clone();
        let mut deleting = std::pin::pin!(balancers.delete(request));
        let mut told = None;
        loop {
            let delay = tokio::select! {
                () = self.stragglers.misinformed(&context, &peers) => return None,
                reply = &mut deleting => return Some(reply),
                delay = context.delays.news(&context, told.as_ref()) => delay,
            };
            context.events.warning(target.subject(), &delay.reason, &delay.message);
            let _ = self.publish(target, Report::pending(&delay.reason, &delay.message)).await;
            told = Some(delay);
        }
    }

    async fn record(&self, target: &Tracked, outcome: &Outcome) -> Result<(), Failure> {
        for warning in &outcome.warnings {
            self.context.events.warning(target.subject(), &warning.reason, &warning.message);
        }
        self.context.patches.metadata(target, outcome).await
    }
}
