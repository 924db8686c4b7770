//! Group commit for a shared resource, with each job failing alone.

use std::time::Duration;

use cloudgate_azure::network::State;
use cloudgate_common::settle::Unsettled;
use cloudgate_runtime::{
    Failure,
    batch::{Committer, Ticket},
    isolate::{Bisection, Quarantine, Standing},
};

use tokio::time::Instant;

use super::{
    failure, has_spoiled,
    repair::Repair,
    writer::{Attempt, Turn, Writer},
};
use crate::azure::{
    names::Prefix,
    plan::{Draft, World, suspects::Spoilable},
};

/// A write can fail by chance, so it is repeated this often before its content is suspected.
pub const REWRITES: usize = 3;
/// More for a resource with nothing new in it, since the search that follows costs other Services their traffic.
const REWRITES_BEFORE_SEARCH: usize = 5;
/// A search that has found nothing is not repeated for this long, since it takes dozens of writes.
const BETWEEN_SEARCHES: Duration = Duration::from_secs(300);

/// Past this many refused writes in a row, the fault is taken to be the resource's and not some job's.
const MAX_REFUSALS: usize = 24;

/// How jobs for one kind of shared resource become a write.
pub trait Batches: Send + Sync + 'static {
    type Job: Clone + PartialEq + Send + Sync + 'static;
    type Resource: Spoilable;

    const QUEUE: &'static str;

    fn key(job: &Self::Job) -> &str;

    /// Names that stand for the job in ARM's messages, in lower case.
    fn names(job: &Self::Job) -> Vec<String>;

    /// Such a job is seldom at fault and may free what the others lack, so it is tried first.
    fn only_removes(job: &Self::Job) -> bool;

    fn observed(&self, world: &World) -> Result<Self::Resource, Failure>;

    /// The job's Service, if nobody relies on it yet.
    fn unserved(_job: &Self::Job) -> Option<Prefix> {
        None
    }

    fn draft(
        &self,
        world: &World,
        resource: &Self::Resource,
        jobs: &[&Self::Job],
    ) -> Result<Draft<Self::Resource>, Failure>;
}

pub struct Committing<B: Batches> {
    batches: B,
    writer: Writer,
    /// For the first write of the next batch.
    turn: Option<Turn>,
    quarantine: Quarantine<B::Job>,
    /// The resource before and after a write that was accepted and then failed for its content. What
    /// that write asked for is still in the resource, where it would fail every later write too.
    spoiled: Option<[B::Resource; 2]>,
    next_search: Instant,
}

type Tickets<B> = Vec<Ticket<<B as Batches>::Job, ()>>;

impl<B: Batches> Committing<B> {
    pub fn new(batches: B, writer: Writer) -> Self {
        Self {
            batches,
            writer,
            turn: None,
            quarantine: Quarantine::default(),
            spoiled: None,
            next_search: Instant::now(),
        }
    }

    /// Writes for `part`. Tickets that cannot be part of the write are answered and taken out.
    async fn write(&mut self, turn: &mut Turn, part: &mut Tickets<B>) -> Result<(), Unsettled> {
        let mut drafted = None;
        let draft = |world: &World| {
            part.retain(|ticket| !ticket.abandoned());
            let mut resource = self.batches.observed(world)?;
            match (resource.shell().state, &self.spoiled) {
                (State::Failed, Some([before, after])) => resource.revert(before, after),
                _ if part.is_empty() => return Ok(Attempt::Nothing),
                (State::Changing, _) => return Ok(Attempt::Wait(resource.shell().id.clone())),
                _ => {}
            }
            let jobs = Vec::from_iter(part.iter().map(|ticket| &ticket.job));
            let Draft { write, mut refused, after } = self.batches.draft(world, &resource, &jobs)?;
            refused.sort_by_key(|(position, _)| *position);
            for (position, failure) in refused.into_iter().rev() {
                part.remove(position).answer(Err(failure));
            }
            drafted = Some([resource, after]);
            let callers = part.iter().map(Ticket::caller).collect();
            Ok(write.map_or(Attempt::Nothing, |write| Attempt::Write(write, callers)))
        };
        let written = turn.settle(draft).await;
        match &written {
            Ok(()) => self.spoiled = None,
            Err(Unsettled::Arm(error)) if has_spoiled(error) => self.spoiled = drafted,
            Err(_) => {}
        }
        written
    }

    /// Takes a failed write back. If the resource fails even then, an earlier write has spoiled it, perhaps
    /// by a process that has died. True if that culprit was found, so that the failed write may be innocent.
    async fn take_back(&mut self, turn: &mut Turn, unserved: &[Prefix]) -> Result<bool, Unsettled> {
        let mut message = String::new();
        for _ in 0..REWRITES_BEFORE_SEARCH {
            match self.write(turn, &mut Vec::new()).await {
                Err(Unsettled::Arm(error)) if has_spoiled(&error) => message.clone_from(&error.message),
                written => return written.map(|()| false),
            }
        }
        let Some([original, _]) = self.spoiled.take() else { return Ok(false) };
        if Instant::now() < self.next_search {
            return Ok(false);
        }
        let mut repair = Repair { batches: &self.batches, turn, last: original.clone(), original };
        let repaired = repair.run(&message, unserved).await;
        match repaired {
            Ok(true) => {}
            Ok(false) => self.next_search = Instant::now() + BETWEEN_SEARCHES,
            Err(_) => self.spoiled = Some([repair.original, repair.last]),
        }
        repaired
    }

    /// Writes for `part`, and keeps the turn until the resource is as writable as before.
    async fn write_or_take_back(&mut self, part: &mut Tickets<B>) -> Result<(), Unsettled> {
        let mut turn = match self.turn.take() {
            Some(turn) => turn,
            None => self.writer.turn().await,
        };
        let unserved = Vec::from_iter(part.iter().filter_map(|ticket| B::unserved(&ticket.job)));
        let mut written = self.write(&mut turn, part).await;
        if self.mend(&mut turn, &unserved).await && written.is_err() {
            written = self.write(&mut turn, part).await;
            self.mend(&mut turn, &unserved).await;
        }
        written
    }

    /// What cannot be taken back now stays remembered, and the next write takes it back.
    async fn mend(&mut self, turn: &mut Turn, unserved: &[Prefix]) -> bool {
        if self.spoiled.is_none() {
            return false;
        }
        self.take_back(turn, unserved).await.unwrap_or_else(|error| {
            tracing::warn!(error = %Failure::from(error), "cannot take back a write that failed");
            false
        })
    }

    /// Answers the tickets of a part, or hands them back to `parts` to be tried in smaller ones.
    fn conclude(
        &mut self,
        part: Tickets<B>,
        written: Result<(), Unsettled>,
        parts: &mut Bisection<Ticket<B::Job, ()>>,
    ) {
        match written {
            Err(Unsettled::Arm(error)) if error.caused_by_content => {
                let message = error.message.to_lowercase();
                let is_named = |ticket: &Ticket<B::Job, ()>| {
                    B::names(&ticket.job).iter().any(|name| message.contains(name))
                };
                let any_named = part.iter().any(is_named);
                let is_suspect = |ticket: &Ticket<B::Job, ()>| {
                    if any_named { is_named(ticket) } else { !B::only_removes(&ticket.job) }
                };
                if let Some(culprit) = parts.refused(part, is_suspect) {
                    let failure =
                        self.quarantine.hold(B::key(&culprit.job), culprit.job.clone(), failure(&error));
                    culprit.answer(Err(failure));
                }
            }
            ended => {
                let result = ended.map_err(Failure::from);
                for ticket in part {
                    if result.is_ok() {
                        self.quarantine.release(B::key(&ticket.job));
                    }
                    ticket.answer(result.clone());
                }
            }
        }
    }
}

impl<B: Batches> Committer for Committing<B> {
    type Job = B::Job;
    type Output = ();

    const QUEUE: &'static str = B::QUEUE;

    async fn commit(&mut self, batch: Tickets<B>) {
        let mut trusted = Vec::new();
        let mut suspects = Vec::new();
        for ticket in batch {
            match self.quarantine.standing(B::key(&ticket.job), &ticket.job) {
                Standing::Trusted => trusted.push(ticket),
                Standing::Suspect => suspects.push(ticket),
                Standing::Held(failure) => ticket.answer(Err(failure)),
            }
        }
        let mut parts = Bisection::new(trusted, suspects);
        let mut refusals = 0;
        while let Some(mut part) = parts.next_part() {
            let written = self.write_or_take_back(&mut part).await;
            let refusal = if let Err(Unsettled::Arm(error)) = &written { Some(error.clone()) } else { None };
            self.conclude(part, written, &mut parts);
            refusals = if refusal.is_some() { refusals + 1 } else { 0 };
            if let Some(error) = refusal.filter(|_| refusals == MAX_REFUSALS) {
                let rest = std::iter::from_fn(|| parts.next_part()).flatten();
                rest.for_each(|ticket| ticket.answer(Err(failure(&error))));
            }
        }
    }

    async fn wait_for_turn(&mut self) {
        self.writer.burst.wait_for_the_rest().await;
        self.turn = Some(self.writer.turn().await);
    }

    fn end_turn(&mut self) {
        self.turn = None;
    }

    fn crowd(&self) -> usize {
        self.writer.requests.get()
    }
}
