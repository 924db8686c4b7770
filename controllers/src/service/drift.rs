//! Finding and undoing changes that were made in the cloud behind the controller's back.

use std::{collections::BTreeSet, time::Duration};

use cloudgate_proto::{
    common::v1::Change,
    loadbalancer::v1::{ListOrphansRequest, Orphan, PlanItem, PlanManyRequest},
};
use cloudgate_runtime::{Failure, lock};
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Gauge},
};
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tonic::Code;
use tracing::Instrument;

use super::{Context, nodes::Progress, roster::Settled};
use crate::{
    changes::{action_name, in_one_line},
    rounds::Rounds,
};

const DRIFTED: &str = "LoadBalancerDrifted";

struct Checker<'a> {
    context: &'a Context,
    differences: Counter<u64>,
    orphan_count: Gauge<u64>,
    orphans: BTreeSet<String>,
    /// What the last pass saw while writes of our own could explain it.
    suspects: Vec<Change>,
}

pub async fn run(context: &Context, period: Duration) {
    if period.is_zero() {
        return;
    }
    let meter = opentelemetry::global::meter("cloudgate");
    let checks = Rounds::new("cloudgate.drift.checks", "Comparisons of the cloud with the settled Services");
    let differences = meter.u64_counter("cloudgate.drift.differences");
    let orphan_count = meter.u64_gauge("cloudgate.drift.orphans");
    let mut checker = Checker {
        context,
        differences: differences.with_description("Differences that were found and sent for repair").build(),
        orphan_count: orphan_count.with_description("Cloud resources that no Service accounts for").build(),
        orphans: BTreeSet::new(),
        suspects: Vec::new(),
    };
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if !lock(&context.roster).is_whole {
            continue;
        }
        let checked = checker.pass().instrument(tracing::info_span!("drift")).await;
        let checked = checked.inspect_err(|error| tracing::warn!(%error, "cannot check for drift"));
        checks.count(checked.is_ok());
    }
}

impl Checker<'_> {
    async fn pass(&mut self) -> Result<(), Failure> {
        let context = self.context;
        let (settled, all, attempts) = {
            let roster = lock(&context.roster);
            (roster.settled(), roster.ours(), roster.attempts())
        };
        let (progress, complete) = (context.node_progress(), settled.len() == all.len());
        let item = |settled: &Settled| PlanItem {
            service: Some(settled.current.service.clone()),
            peers: settled.asked.peers.clone(),
            delete: false,
        };
        // Nodes that have yet to be synced are no drift.
        let nodes = context.nodes.borrow().clone().filter(|set| progress == Progress::InStep(set.order));
        let request = PlanManyRequest {
            cluster: Some(context.cluster.clone()),
            items: settled.iter().map(item).collect(),
            nodes: nodes.map(|set| set.list.clone()),
            complete,
        };
        let mut plan = context.balancers.clone().plan_many(request).await?.into_inner();

        let nodes_rested = progress != Progress::Busy && context.node_progress() == progress;
        let all_rested = nodes_rested && attempts.is_some() && lock(&context.roster).attempts() == attempts;
        let (earlier, mut failure) = (std::mem::take(&mut self.suspects), None);
        for (settled, result) in settled.iter().zip(plan.results) {
            if result.changes.is_empty() && result.error.is_none() || !lock(&context.roster).is_still(settled)
            {
                continue;
            }
            let subject = settled.current.subject();
            let changes = self.confirmed(result.changes, nodes_rested, &earlier);
            for change in &changes {
                self.count("services", format!("{}/{}", subject.namespace, subject.name), change);
                context.events.warning(subject.clone(), DRIFTED, &message(change));
            }
            // Something that it needs is gone or taken. Ensuring it puts the cause in its condition.
            let (refusal, outage): (Vec<_>, _) =
                result.error.into_iter().map(Failure::from).partition(is_refusal);
            failure = failure.or(outage.into_iter().next());
            if !changes.is_empty() || !refusal.is_empty() {
                lock(&context.roster).ask_for_repair(&settled.key);
            }
        }
        for change in self.confirmed(plan.node_changes, all_rested, &earlier) {
            self.count("pools", String::new(), &change);
            for settled in &settled {
                context.events.warning(settled.current.subject(), DRIFTED, &message(&change));
            }
            context.nodes_due.notify_one();
        }

        if !complete {
            let services = all.iter().map(|tracked| tracked.service.clone()).collect();
            let request = ListOrphansRequest { cluster: Some(context.cluster.clone()), services };
            plan.orphans = context.balancers.clone().list_orphans(request).await?.into_inner().orphans;
        }
        // What a Service that came meanwhile has been given would look orphaned.
        let known: BTreeSet<&str> = all.iter().map(|tracked| tracked.service.uid.as_str()).collect();
        if lock(&context.roster).ours().iter().all(|tracked| known.contains(tracked.service.uid.as_str())) {
            self.export(plan.orphans);
        }
        failure.map_or(Ok(()), Err)
    }

    /// A difference that a write of our own could explain counts once two passes in a row have seen it.
    fn confirmed(&mut self, mut changes: Vec<Change>, is_sure: bool, earlier: &[Change]) -> Vec<Change> {
        self.suspects.extend(changes.extract_if(.., |change| !is_sure && !earlier.contains(change)));
        changes
    }

    fn count(&self, area: &'static str, name: String, change: &Change) {
        let action = KeyValue::new("action", action_name(change));
        self.differences.add(1, &[KeyValue::new("area", area), KeyValue::new("name", name), action]);
    }

    fn export(&mut self, orphans: Vec<Orphan>) {
        self.orphan_count.record(orphans.len() as u64, &[]);
        for orphan in orphans.iter().filter(|orphan| !self.orphans.contains(&orphan.resource)) {
            tracing::warn!(resource = orphan.resource, "found an orphan, which is kept: {}", orphan.reason);
        }
        self.orphans = orphans.into_iter().map(|orphan| orphan.resource).collect();
    }
}

fn is_refusal(failure: &Failure) -> bool {
    matches!(
        failure.code(),
        Code::InvalidArgument | Code::FailedPrecondition | Code::NotFound | Code::AlreadyExists
    )
}

fn message(change: &Change) -> String {
    format!("The cloud was changed, and is being repaired: {}", in_one_line(change))
}
