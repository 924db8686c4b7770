//! Group commit for a shared resource, with each job failing alone.

use cloudgate_azure::network::{Shell, State};
use cloudgate_common::settle::Unsettled;
use cloudgate_runtime::{
    Failure,
    batch::{Committer, Ticket},
    isolate::{Bisection, Quarantine, Standing},
};

use super::{
    failure,
    writer::{Attempt, Turn, Writer},
};
use crate::azure::plan::{Draft, World};

/// Past this many refused writes in a row, the fault is taken to be the resource's and not some job's.
const MOST_REFUSALS: usize = 24;

/// How jobs for one kind of shared resource become a write.
pub trait Batches: Send + Sync + 'static {
    type Job: Clone + PartialEq + Send + Sync + 'static;
    type Resource: Send + Sync;

    const QUEUE: &'static str;

    fn key(job: &Self::Job) -> &str;

    /// Names that stand for the job in ARM's messages, in lower case.
    fn names(job: &Self::Job) -> Vec<String>;

    /// Such a job is seldom at fault and may free what the others lack, so it is tried first.
    fn only_removes(job: &Self::Job) -> bool;

    fn observed(&self, world: &World) -> Result<Self::Resource, Failure>;

    fn shell(resource: &Self::Resource) -> &Shell;

    /// Takes back the changes from `before` to `after`, and leaves any others.
    fn revert(resource: &mut Self::Resource, before: &Self::Resource, after: &Self::Resource);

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
    quarantine: Quarantine<B::Job>,
    /// The resource before and after a write that was accepted and then failed for its content. What
    /// that write asked for is still in the resource, where it would fail every later write too.
    spoiled: Option<[B::Resource; 2]>,
}

type Tickets<B> = Vec<Ticket<<B as Batches>::Job, ()>>;

impl<B: Batches> Committing<B> {
    pub fn new(batches: B, writer: Writer) -> Self {
        Self { batches, writer, quarantine: Quarantine::default(), spoiled: None }
    }

    /// Writes for `part`. Tickets that cannot be part of the write are answered and taken out.
    async fn write(&mut self, turn: &mut Turn, part: &mut Tickets<B>) -> Result<(), Unsettled> {
        let mut drafted = None;
        let draft = |world: &World| {
            part.retain(|ticket| !ticket.abandoned());
            let mut resource = self.batches.observed(world)?;
            match (B::shell(&resource).state, &self.spoiled) {
                (State::Failed, Some([before, after])) => B::revert(&mut resource, before, after),
                _ if part.is_empty() => return Ok(Attempt::Nothing),
                (State::Changing, _) => return Ok(Attempt::Wait(B::shell(&resource).id.clone())),
                _ => {}
            }
            let jobs = Vec::from_iter(part.iter().map(|ticket| &ticket.job));
            let Draft { write, mut refused, after } = self.batches.draft(world, &resource, &jobs)?;
            refused.sort_by_key(|(position, _)| *position);
            for (position, failure) in refused.into_iter().rev() {
                part.remove(position).answer(Err(failure));
            }
            drafted = Some([resource, after]);
            Ok(write.map_or(Attempt::Nothing, Attempt::Write))
        };
        let written = turn.settle(draft).await;
        match &written {
            Ok(()) => self.spoiled = None,
            Err(Unsettled::Arm(error)) if error.after_acceptance && error.caused_by_content => {
                self.spoiled = drafted
            }
            Err(_) => {}
        }
        written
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
        let (mut trusted, mut suspects) = (Vec::new(), Vec::new());
        for ticket in batch {
            match self.quarantine.standing(B::key(&ticket.job), &ticket.job) {
                Standing::Trusted => trusted.push(ticket),
                Standing::Suspect => suspects.push(ticket),
                Standing::Held(failure) => ticket.answer(Err(failure)),
            }
        }
        let mut parts = Bisection::new(trusted, suspects);
        // While the resource is spoiled, no other queue gets a turn at it.
        let (mut kept_turn, mut refusals) = (None, 0);
        while let Some(mut part) = parts.next_part() {
            let mut turn = match kept_turn {
                Some(turn) => turn,
                None => self.writer.turn().await,
            };
            let written = self.write(&mut turn, &mut part).await;
            let refusal = if let Err(Unsettled::Arm(error)) = &written { Some(error.clone()) } else { None };
            self.conclude(part, written, &mut parts);
            kept_turn = self.spoiled.is_some().then_some(turn);
            refusals = if refusal.is_some() { refusals + 1 } else { 0 };
            if let Some(error) = refusal.filter(|_| refusals == MOST_REFUSALS) {
                let rest = std::iter::from_fn(|| parts.next_part()).flatten();
                rest.for_each(|ticket| ticket.answer(Err(failure(&error))));
            }
        }
        if let Some(mut turn) = kept_turn {
            if let Err(error) = self.write(&mut turn, &mut Vec::new()).await {
                tracing::warn!(error = %Failure::from(error), "cannot take back a write that failed");
            }
            self.spoiled = None;
        }
    }

    fn crowd(&self) -> usize {
        self.writer.requests.get()
    }
}
