//! Finding and undoing changes that were made in the cloud behind the controller's back.

use std::{collections::BTreeSet, time::Duration};

use cloudgate_proto::{
    common::v1::Change,
    loadbalancer::v1::{
        ListOrphansRequest, NodeList, Orphan, PlanItem, PlanManyRequest, PlanManyResponse, PlanResult,
    },
};
use cloudgate_runtime::{Failure, lock};
use opentelemetry::metrics::Gauge;
use prost::Message;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tonic::Code;
use tracing::Instrument;

use super::{
    Context,
    activity::{Mark, Sightings},
    parts::in_parts,
    store::Settled,
};
use crate::{
    changes::{Differences, in_one_line},
    identity::Keeper,
    rounds::Rounds,
};

const DRIFTED: &str = "LoadBalancerDrifted";

struct Checker<'a> {
    context: &'a Context,
    differences: Differences,
    orphan_count: Gauge<u64>,
    orphans: BTreeSet<String>,
    sightings: Sightings,
}

pub async fn run(context: &Context, period: Duration) {
    if period.is_zero() {
        return;
    }
    let meter = opentelemetry::global::meter("cloudgate");
    let checks = Rounds::new("cloudgate.drift.checks", "Comparisons of the cloud with the settled Services");
    let orphan_count = meter.u64_gauge("cloudgate.drift.orphans");
    let mut checker = Checker {
        context,
        differences: Differences::new(),
        orphan_count: orphan_count.with_description("Cloud resources that no Service accounts for").build(),
        orphans: BTreeSet::new(),
        sightings: Sightings::default(),
    };
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if !lock(&context.store).is_whole {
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
        let (ended, is_in_step) = {
            let activity = lock(&context.activity);
            (activity.ended(), activity.is_in_step)
        };
        let (settled, all, keeps_leftovers) = {
            let store = lock(&context.store);
            let live =
                Vec::from_iter(store.live().iter().map(|service| context.name_marks.added_to(service)));
            (store.settled(), live, store.keeps_leftovers())
        };
        let item = |settled: &Settled| PlanItem {
            service: Some(settled.current.service.clone()),
            peers: settled.asked.peers.clone(),
            delete: false,
        };
        // Nodes that have yet to be synced are no drift.
        let nodes =
            context.nodes.borrow().clone().filter(|set| is_in_step && set.order.sequence == ended.nodes);
        let parts = in_parts(settled.iter().map(item), Message::encoded_len);
        let complete = settled.len() == all.len() && parts.len() == 1;
        let mut plan = PlanManyResponse::default();
        let mut results = Vec::new();
        for items in parts {
            let nodes = nodes.as_ref().map(|set| NodeList { keeps_leftovers, ..set.list.clone() });
            let request = PlanManyRequest { cluster: Some(context.cluster.clone()), items, nodes, complete };
            plan = context.balancers.clone().plan_many(request).await?.into_inner();
            results.append(&mut plan.results);
        }

        // Two clusters of one name would otherwise take the pool from each other for ever.
        if !plan.node_changes.is_empty() {
            context.identity.look_again(Keeper::Balancers).await;
        }

        self.sightings.begin_pass(ended);
        let begun = self.begun();
        let mut outcome = plan.node_error.map_or(Ok(()), |error| Err(error.into()));
        for (settled, result) in settled.iter().zip(results) {
            outcome = outcome.and(self.judge_service(settled, result, begun));
        }
        for change in self.confirmed(plan.node_changes, begun) {
            self.differences.count("pools", String::new(), &change);
            for settled in &settled {
                context.events.warning(settled.current.subject(), DRIFTED, &Differences::message(&change));
            }
            context.nodes_due.notify_one();
        }
        if complete {
            self.export(plan.orphans);
        } else {
            let request = ListOrphansRequest { cluster: Some(context.cluster.clone()), services: all };
            self.export(context.balancers.clone().list_orphans(request).await?.into_inner().orphans);
        }
        outcome
    }

    fn begun(&self) -> Mark {
        let nodes = self.context.nodes.borrow().as_ref().map_or(0, |set| set.order.sequence);
        Mark { nodes, attempts: lock(&self.context.activity).attempts_begun() }
    }

    fn judge_service(&mut self, settled: &Settled, result: PlanResult, begun: Mark) -> Result<(), Failure> {
        let context = self.context;
        let is_served = result.unserved.is_empty();
        if result.changes.is_empty() && result.error.is_none() && is_served
            || !lock(&context.store).is_still(settled)
        {
            return Ok(());
        }
        // Attempts for other Services do not touch what is this one's.
        let subject = settled.current.subject();
        let changes = self.confirmed(result.changes, Mark { attempts: 0, ..begun });
        for change in &changes {
            self.differences.count("services", format!("{}/{}", subject.namespace, subject.name), change);
            context.events.warning(subject.clone(), DRIFTED, &Differences::message(change));
        }
        match result.error.map(Failure::from) {
            Some(failure) if !is_refusal(&failure) => return Err(failure),
            None if changes.is_empty() && is_served => {}
            // After a refusal, something that it needs is gone. Ensuring it puts the cause in its condition.
            _ => lock(&context.store).ask_for_repair(&settled.key),
        }
        Ok(())
    }

    fn confirmed(&mut self, mut changes: Vec<Change>, begun: Mark) -> Vec<Change> {
        changes.retain(|change| self.sightings.confirm(in_one_line(change), begun));
        changes
    }

    fn export(&mut self, mut orphans: Vec<Orphan>) {
        let begun = self.begun();
        orphans.retain(|orphan| self.sightings.confirm(orphan.resource.clone(), begun));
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
    ) || failure.detail().reason == "LimitReached"
}
