//! Group commit for a load balancer and for the security group, with each job failing alone.

use std::{collections::BTreeSet, sync::Arc};

use cloudgate_azure::{ArmError, ResourceId, network::State};
use cloudgate_runtime::{
    Failure,
    batch::{Committer, Ticket},
    isolate::{Bisection, Quarantine, Standing},
};

use super::{
    failure,
    writer::{Attempt, WriteError, Writer},
};
use crate::azure::{
    layout::{Kind, Layout, Settings},
    names::Prefix,
    plan::{
        Draft, World,
        frontends::Source,
        placement::{self, Placement},
        security_rules::{self, Edit},
    },
};

/// How jobs for one kind of shared resource become a write.
pub trait Batches: Send + 'static {
    type Job: Clone + PartialEq + Send + Sync + 'static;

    fn key(job: &Self::Job) -> &str;

    /// Names that stand for the job in ARM's messages, in lower case.
    fn names(job: &Self::Job) -> Vec<String>;

    /// The resource, if an operation is running on it.
    fn changing(&self, world: &World) -> Result<Option<ResourceId>, Failure>;

    fn draft(&mut self, world: &World, jobs: &[&Self::Job]) -> Result<Draft, Failure>;

    /// Told of the last draft's write if ARM refused it for its content.
    fn refused(&mut self, _error: &ArmError) {}
}

pub struct Committing<B: Batches> {
    batches: B,
    writer: Writer,
    quarantine: Quarantine<B::Job>,
}

type Tickets<B> = Vec<Ticket<<B as Batches>::Job, ()>>;

impl<B: Batches> Committing<B> {
    pub fn new(batches: B, writer: Writer) -> Self {
        Self { batches, writer, quarantine: Quarantine::default() }
    }

    /// Writes for `part`. Tickets that cannot be part of the write are answered and taken out.
    async fn write(&mut self, part: &mut Tickets<B>) -> Result<(), WriteError> {
        let batches = &mut self.batches;
        let draft = |world: &World| {
            part.retain(|ticket| !ticket.abandoned());
            if part.is_empty() {
                return Ok(Attempt::Nothing);
            }
            if let Some(id) = batches.changing(world)? {
                return Ok(Attempt::Wait(id));
            }
            let Draft { write, mut refused } =
                batches.draft(world, &Vec::from_iter(part.iter().map(|ticket| &ticket.job)))?;
            refused.sort_by_key(|(position, _)| *position);
            for (position, failure) in refused.into_iter().rev() {
                part.remove(position).answer(Err(failure));
            }
            Ok(write.map_or(Attempt::Nothing, Attempt::Write))
        };
        self.writer.settle(draft).await
    }
}

impl<B: Batches> Committer for Committing<B> {
    type Job = B::Job;
    type Output = ();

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
        while let Some(mut part) = parts.next_part() {
            match self.write(&mut part).await {
                Err(WriteError::Arm(error)) if error.caused_by_content => {
                    self.batches.refused(&error);
                    let message = error.message.to_lowercase();
                    let is_named = |ticket: &Ticket<B::Job, ()>| {
                        B::names(&ticket.job).iter().any(|name| message.contains(name))
                    };
                    if let Some(culprit) = parts.refused(part, is_named) {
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

    fn crowd(&self) -> usize {
        self.writer.requests.get()
    }
}

pub struct BalancerBatches {
    layout: Arc<Layout>,
    kind: Kind,
    /// The Services that the last draft would add.
    newcomers: BTreeSet<Prefix>,
    /// Services that a failed operation has left on the load balancer. One of them may fail every later write.
    tainted: BTreeSet<Prefix>,
}

impl BalancerBatches {
    pub fn new(layout: Arc<Layout>, kind: Kind) -> Self {
        Self { layout, kind, newcomers: BTreeSet::new(), tainted: BTreeSet::new() }
    }
}

impl Batches for BalancerBatches {
    type Job = Placement;

    fn key(job: &Placement) -> &str {
        job.prefix.as_str()
    }

    fn names(job: &Placement) -> Vec<String> {
        let address = job.goal.as_ref().and_then(|(frontend, _)| match &frontend.source {
            Source::Public(id) => Some(id.to_string().to_lowercase()),
            Source::Private(private) => private.fixed.map(|address| address.to_string()),
        });
        address.into_iter().chain([job.prefix.as_str().into()]).collect()
    }

    fn changing(&self, world: &World) -> Result<Option<ResourceId>, Failure> {
        let id = self.layout.balancer(self.kind);
        Ok(world.balancer(&id)?.is_some_and(|balancer| balancer.shell.state == State::Changing).then_some(id))
    }

    fn draft(&mut self, world: &World, jobs: &[&Placement]) -> Result<Draft, Failure> {
        let before =
            placement::base(&self.layout, self.kind, world.balancer(&self.layout.balancer(self.kind))?)?;
        if before.shell.state != State::Failed {
            self.tainted.clear();
        }
        let names = before
            .frontends
            .iter()
            .map(|entry| &entry.name)
            .chain(before.rules.iter().map(|entry| &entry.name));
        let present: BTreeSet<Prefix> = names.filter_map(|name| Prefix::of_name(name)).collect();
        self.newcomers =
            jobs.iter().map(|job| job.prefix.clone()).filter(|prefix| !present.contains(prefix)).collect();
        placement::draft(&self.layout, &before, jobs, &self.tainted)
    }

    fn refused(&mut self, error: &ArmError) {
        if error.after_acceptance {
            self.tainted.append(&mut self.newcomers);
        }
    }
}

pub struct SecurityBatches(pub Arc<Settings>);

impl Batches for SecurityBatches {
    type Job = Edit;

    fn key(job: &Edit) -> &str {
        job.key()
    }

    fn names(job: &Edit) -> Vec<String> {
        match job {
            Edit::Service { rules, .. } => rules.iter().map(|shape| shape.name().to_lowercase()).collect(),
            Edit::Nodes { .. } => Vec::new(),
        }
    }

    fn changing(&self, world: &World) -> Result<Option<ResourceId>, Failure> {
        Ok((world.security()?.shell.state == State::Changing).then(|| self.0.security_group.clone()))
    }

    fn draft(&mut self, world: &World, jobs: &[&Edit]) -> Result<Draft, Failure> {
        security_rules::draft(&self.0, world.security()?, jobs)
    }
}
