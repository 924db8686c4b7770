//! Group commit for the route table: observe, plan and write until a plan has no step.
//! Each route fails alone, and one counts as made only when a settled table shows it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cloudgate_azure::{
    ArmError,
    compute::is_unmanaged,
    network::{State, route_table::RouteTable},
};
use cloudgate_common::{azure::failure, retry_budget::RetryBudget};
use cloudgate_runtime::{
    Failure,
    batch::{Committer, Ticket},
    isolate::{Bisection, Quarantine, Standing},
};
use ipnet::IpNet;
use tokio::time::Instant;
use tonic::Code;

use super::{
    limit::Limit,
    next_hops::{Answers, Unproven},
    plan::{Plan, Step, named_in, plan},
    table::Table,
};
use crate::{
    Outcome, Request,
    goal::{Goal, Problems},
};

/// A limit can be raised, so it is tried again after this long.
const LIMIT_MEMORY: Duration = Duration::from_secs(10 * 60);
/// Enough to find two unnamed culprits among 1,000. It ends the search when ARM refuses everything.
const MAX_REFUSALS: u32 = 24;
/// The only key of `Committing::whole`.
const TABLE: &str = "table";

type Tickets = Vec<Ticket<Request, Outcome>>;

pub struct Committing {
    table: Table,
    quarantine: Quarantine<Step>,
    /// The back-off of the whole table, for when ARM seems to refuse everything.
    whole: Quarantine<()>,
    limit: Option<(Limit, Instant)>,
    /// The table before and after a write that was accepted and then failed for its content. What that
    /// write asked for is still in the table, where it would fail every later write too.
    spoiled: Option<[RouteTable; 2]>,
}

/// What the writes for one batch have shown so far.
#[derive(Default)]
struct Progress {
    barred: BTreeMap<IpNet, Failure>,
    /// Why every range is barred, if it is.
    halted: Option<Failure>,
    /// The names of routes that keep the table Failed. The next write leaves them out.
    evicted: BTreeSet<String>,
    /// Whether the next write only creates the table, to tell a limit on tables from one on routes.
    creates_empty: bool,
    parts: Option<Bisection<Step>>,
    /// How often each range has been written. `None` counts the writes that only revive the table.
    written: BTreeMap<Option<IpNet>, u32>,
    /// Whether the limit is being searched for by halving.
    is_probing: bool,
    has_checked_subnets: bool,
    next_hops: Answers,
    budget: RetryBudget,
    refusals: u32,
}

impl Committer for Committing {
    type Job = Request;
    type Output = Outcome;

    const QUEUE: &'static str = "route_table";

    async fn commit(&mut self, mut batch: Tickets) {
        self.limit.take_if(|(_, learnt)| learnt.elapsed() > LIMIT_MEMORY);
        let result = self.settle(&mut batch).await;
        for ticket in batch {
            let outcome = result.as_ref().map(|(goal, problems)| goal.outcome(&ticket.job, problems));
            ticket.answer(outcome.map_err(Failure::clone));
        }
    }

    /// The controller sends all nodes in one request, so there is no burst worth waiting for.
    fn crowd(&self) -> usize {
        1
    }
}

impl Committing {
    pub fn new(table: Table) -> Self {
        Self {
            table,
            quarantine: Quarantine::default(),
            whole: Quarantine::default(),
            limit: None,
            spoiled: None,
        }
    }

    async fn settle(&mut self, batch: &mut Tickets) -> Result<(Goal, Problems), Failure> {
        let mut progress = Progress::default();
        if let Standing::Held(failure) = self.whole.standing(TABLE, &()) {
            progress.halted = Some(failure);
        }
        loop {
            let mut before = self.observe(batch).await?;
            // What a failed table shows may never have taken effect.
            let is_settled = before.shell.state == State::Succeeded;
            if !is_settled {
                before.routes.remove_if(|entry| progress.evicted.contains(&entry.name.to_ascii_lowercase()));
            }
            let goal = Goal::of(batch.iter().map(|ticket| &ticket.job), is_unmanaged);
            let unproven = Unproven::all_in(&before, &goal, batch.iter().map(|ticket| &ticket.job));
            if !progress.next_hops.are_complete_for(&unproven) {
                progress.next_hops = self.table.next_hops.ask(&unproven).await;
                // Callers may have left during those reads.
                continue;
            }
            let kept = progress.next_hops.kept_ranges(&unproven);
            let Plan { steps, mut problems, is_first } = self.plan(&before, &goal, &kept, &mut progress);
            problems.pruning = problems.pruning.or(progress.next_hops.failure.clone());
            if is_first && !steps.is_empty() && !progress.has_checked_subnets {
                self.table.require_association(&goal).await?;
                progress.has_checked_subnets = true;
                // Callers may have left during that read.
                continue;
            }
            if steps.is_empty() && is_settled {
                return Ok((goal, problems));
            }
            if steps.is_empty() && progress.written.contains_key(&None) {
                return Err(undone("the route table is Failed again after a write that succeeded"));
            }
            let part = self.next_part(&steps, &mut progress);
            let (after, json) = self.table.edited(&before, &Vec::from_iter(&part))?;
            let Err(error) = self.table.write(&before, json).await else {
                if steps.is_empty() {
                    progress.written.insert(None, 1);
                }
                self.landed(&part, &mut progress);
                continue;
            };
            let Err(error) = progress.budget.outlast(error).await else { continue };
            // A Failed table can hold the route that failed it, from a write that we do not remember.
            let mut culprits =
                if is_settled { Vec::new() } else { named_in(&error.to_string(), &before, &goal, &kept) };
            culprits.retain(|culprit| part.iter().all(|step| step.range != culprit.range));
            if error.caused_by_content && !(part.is_empty() && culprits.is_empty()) {
                tracing::warn!(%error, steps = part.len(), "a write of the route table was refused");
                (progress.budget, progress.refusals) = (RetryBudget::default(), progress.refusals + 1);
                if culprits.is_empty() {
                    self.refused(&error, part, [&before, &after], &mut progress);
                } else {
                    self.evict(&error, culprits, &mut progress);
                }
                if error.after_acceptance {
                    self.spoiled = Some([before, after]);
                }
                if progress.refusals >= MAX_REFUSALS {
                    self.halt(&error, &mut progress);
                }
                continue;
            }
            if !is_settled {
                return Err(failure(&error));
            }
            steps.iter().for_each(|step| problems.add(step, failure(&error)));
            return Ok((goal, problems));
        }
    }

    /// Reads the table once no operation runs on it, and drops the tickets whose callers have left.
    async fn observe(&mut self, batch: &mut Tickets) -> Result<RouteTable, Failure> {
        let mut budget = RetryBudget::default();
        loop {
            let mut table = self.table.read().await?;
            batch.retain(|ticket| !ticket.abandoned());
            match (table.shell.state, &self.spoiled) {
                (State::Failed, Some([before, after])) => table.routes.revert(&before.routes, &after.routes),
                _ if batch.is_empty() => return Err(Failure::cancelled()),
                (State::Changing, _) => {
                    budget.wait_for(&table.shell.id).await?;
                    continue;
                }
                _ => self.spoiled = None,
            }
            return Ok(table);
        }
    }

    /// A plan without the steps that are in quarantine, so that they take up no room.
    fn plan(&self, table: &RouteTable, goal: &Goal, kept: &BTreeSet<IpNet>, progress: &mut Progress) -> Plan {
        for step in plan(table, goal, kept, &progress.barred, None).steps {
            if let Some(failure) = &progress.halted {
                progress.barred.insert(step.range, failure.clone());
            } else if let Standing::Held(failure) = self.standing(&step) {
                progress.barred.insert(step.range, failure);
            } else if progress.written.get(&Some(step.range)).is_some_and(|writes| *writes >= 2) {
                let message = format!("something keeps changing the route for {} back", step.range);
                progress.barred.insert(step.range, undone(&message));
            }
        }
        plan(table, goal, kept, &progress.barred, self.limit.as_ref().map(|(limit, _)| limit))
    }

    fn standing(&self, step: &Step) -> Standing {
        self.quarantine.standing(&step.range.to_string(), step)
    }

    /// The steps for the next write. It is empty only if `steps` is, or to create the table.
    fn next_part(&self, steps: &[Step], progress: &mut Progress) -> Vec<Step> {
        if progress.creates_empty {
            return Vec::new();
        }
        while let Some(part) = progress.parts.as_mut().and_then(Bisection::next_part) {
            // The part was cut from an earlier plan.
            let ranges = BTreeSet::from_iter(part.iter().map(|step| step.range));
            let current = Vec::from_iter(steps.iter().filter(|step| ranges.contains(&step.range)).cloned());
            if !current.is_empty() {
                return current;
            }
        }
        let (mut trusted, suspects): (Vec<_>, Vec<_>) =
            steps.iter().cloned().partition(|step| self.standing(step) == Standing::Trusted);
        if progress.is_probing {
            let additions = trusted.iter().filter(|step| step.old.is_none()).count();
            let mut allowed = 0..additions.div_ceil(2);
            trusted.retain(|step| step.old.is_some() || allowed.next().is_some());
        }
        progress.parts.insert(Bisection::new(trusted, suspects)).next_part().unwrap_or_default()
    }

    fn landed(&mut self, part: &[Step], progress: &mut Progress) {
        (self.spoiled, progress.budget, progress.creates_empty) = (None, RetryBudget::default(), false);
        progress.evicted.clear();
        if !part.is_empty() {
            self.whole.release(TABLE);
        }
        for step in part {
            self.quarantine.release(&step.range.to_string());
            *progress.written.entry(Some(step.range)).or_default() += 1;
        }
    }

    /// Ends this batch's changes, and backs the whole table off.
    fn halt(&mut self, error: &ArmError, progress: &mut Progress) {
        progress.halted.get_or_insert_with(|| self.whole.hold(TABLE, (), failure(error)));
    }

    /// Takes routes out of the table, and holds back the steps that would make them again.
    fn evict(&mut self, error: &ArmError, culprits: Vec<Step>, progress: &mut Progress) {
        progress.parts = None;
        for culprit in culprits {
            progress.evicted.extend(culprit.new.iter().map(|route| route.name.clone()));
            self.quarantine.hold(&culprit.range.to_string(), culprit, failure(error));
        }
    }

    /// Learns from a write that ARM refused for its content: the table's limit, or who is to blame.
    fn refused(
        &mut self,
        error: &ArmError,
        part: Vec<Step>,
        tables: [&RouteTable; 2],
        progress: &mut Progress,
    ) {
        let [before, after] = tables.map(|table| table.routes.iter().count());
        if let Some(limit) = Limit::shown_by(error, before, after) {
            (progress.parts, progress.is_probing) = (None, !limit.is_stated);
            if tables[0].shell.etag.is_none() {
                progress.creates_empty = true;
            } else if limit.most == 0 {
                // It is some other limit, so what the search has found is void too.
                self.limit = None;
                self.halt(error, progress);
            } else {
                self.limit = Some((limit, Instant::now()));
            }
            return;
        }
        let message = error.message.to_lowercase();
        let is_named = |step: &Step| step.new.iter().any(|new| message.contains(&new.name.to_lowercase()));
        if let Some(culprit) = progress.parts.as_mut().and_then(|parts| parts.refused(part, is_named)) {
            let range = culprit.range;
            progress.barred.insert(range, self.quarantine.hold(&range.to_string(), culprit, failure(error)));
        }
    }
}

fn undone(message: &str) -> Failure {
    Failure::new(Code::Aborted, "CloudConflict", message)
}
