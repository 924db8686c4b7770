//! One machine's queue: a write for many disks, in which a bad one fails alone.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, Weak},
};

use cloudgate_azure::{
    Arm, ArmError, ResourceId,
    compute::{DiskHost, MachineId},
};
use cloudgate_common::{
    azure::failure,
    settle::{Unsettled, settle},
};
use cloudgate_runtime::{
    batch::{self, Batcher, Committer},
    isolate::{Bisection, Quarantine, Standing},
    lock,
};

use super::plan::{Entry, Job, Limits, Results, Wish, is_for, plan};
use crate::azure::session::Outcome;

/// After this many the fault is taken to be the machine's, which may only be written twelve times in a burst.
const MAX_REFUSALS: u32 = 8;

type Ticket = batch::Ticket<Job, Option<u64>>;
pub type Culprits = Arc<Mutex<Quarantine<Entry>>>;

pub struct Committing {
    pub arm: Arm,
    pub machine: MachineId,
    pub limits: Limits,
    pub culprits: Culprits,
    /// Each request for this machine holds the queue.
    pub queue: Weak<Batcher<Self>>,
}

/// `None` only if ARM says that this very machine does not exist.
pub async fn read(arm: &Arm, machine: &MachineId) -> Result<Option<DiskHost>, ArmError> {
    match arm.get(&machine.resource()).await {
        Err(error) if error.message.contains("not an active Virtual Machine Scale Set VM") => Ok(None),
        read => read,
    }
}

/// ARM has no other cheap way to learn how many data disks a machine's size takes.
fn stated_limit(error: &ArmError) -> Option<usize> {
    let (_, rest) = error.message.split_once("maximum number of data disks")?;
    rest.split_once(" is ")?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

fn names(error: &ArmError, job: &Job) -> bool {
    let mut words = error.message.split(|letter: char| !letter.is_alphanumeric() && !"-_.".contains(letter));
    words.any(|word| job.disk.is_named(word.trim_end_matches('.')))
}

impl Committing {
    /// Also returns the disks that were seen missing from the machine, which a failed write may have left on it.
    async fn write(&self, jobs: &[Job]) -> (Outcome<Results>, BTreeSet<ResourceId>) {
        let added = Mutex::new(BTreeSet::new());
        let written = settle(&self.arm, || async {
            let host = read(&self.arm, &self.machine).await?;
            let is_new = |job: &&Job| {
                host.iter().all(|host| !host.data_disks.iter().any(|entry| is_for(entry, &job.disk)))
            };
            lock(&added).extend(jobs.iter().filter(is_new).map(|job| job.disk.clone()));
            Ok(plan(&self.machine, host.as_ref(), jobs, self.limits))
        });
        (written.await, added.into_inner().unwrap_or_default())
    }

    /// A disk that was accepted and could not be attached stays listed, and would fail every later write.
    async fn take_back(&self, disks: BTreeSet<ResourceId>) {
        let jobs =
            Vec::from_iter(disks.into_iter().map(|disk| Job { disk, wish: Wish::Detach { force: false } }));
        if let (Err(error), _) = self.write(&jobs).await {
            tracing::warn!(error = %cloudgate_runtime::Failure::from(error), "cannot take back a failed attach");
        }
    }

    /// The key and content under which an attach is kept out. A detach never is.
    fn record<'a>(&self, job: &'a Job) -> Option<(String, &'a Entry)> {
        let Wish::Attach { entry, .. } = &job.wish else { return None };
        Some((format!("{} {}", self.machine.resource(), job.disk).to_lowercase(), entry))
    }

    async fn write_parts(&mut self, trusted: Vec<Ticket>, suspects: Vec<Ticket>) {
        let mut parts = Bisection::new(trusted, suspects);
        let mut refusals = 0;
        while let Some(mut part) = parts.next_part() {
            part.retain(|ticket| !ticket.abandoned());
            if part.is_empty() {
                continue;
            }
            let jobs = Vec::from_iter(part.iter().map(|ticket| ticket.job.clone()));
            let (mut written, mut added) = self.write(&jobs).await;
            if let Err(Unsettled::Arm(error)) = &written
                && let Some(limit) = stated_limit(error).filter(|_| !error.after_acceptance)
            {
                self.limits.max_disks = Some(limit);
                (written, added) = self.write(&jobs).await;
            }
            let error = match written {
                Ok(results) => {
                    for (ticket, result) in part.into_iter().zip(results) {
                        self.record(&ticket.job).inspect(|(key, _)| lock(&self.culprits).release(key));
                        ticket.answer(result);
                    }
                    continue;
                }
                Err(Unsettled::Arm(error))
                    if error.caused_by_content
                        || jobs.iter().any(|job| names(&error, job)) && error.after_acceptance =>
                {
                    error
                }
                Err(other) => {
                    let failure = cloudgate_runtime::Failure::from(other);
                    part.into_iter().for_each(|ticket| ticket.answer(Err(failure.clone())));
                    continue;
                }
            };
            if error.after_acceptance {
                self.take_back(added).await;
            }
            refusals += 1;
            if refusals > MAX_REFUSALS {
                part.into_iter().for_each(|ticket| ticket.answer(Err(failure(&error))));
            } else if let Some(culprit) = parts.refused(part, |ticket| names(&error, &ticket.job)) {
                let failure = match self.record(&culprit.job) {
                    Some((key, entry)) => lock(&self.culprits).hold(&key, entry.clone(), failure(&error)),
                    None => failure(&error),
                };
                culprit.answer(Err(failure));
            }
        }
    }
}

impl Committer for Committing {
    const QUEUE: &'static str = "disks";
    type Job = Job;
    type Output = Option<u64>;

    async fn commit(&mut self, batch: Vec<Ticket>) {
        let mut detaches = Vec::new();
        let mut trusted = Vec::new();
        let mut suspects = Vec::new();
        for ticket in batch {
            match self.record(&ticket.job).map(|(key, entry)| lock(&self.culprits).standing(&key, entry)) {
                None => detaches.push(ticket),
                Some(Standing::Trusted) => trusted.push(ticket),
                Some(Standing::Suspect) => suspects.push(ticket),
                Some(Standing::Held(failure)) => ticket.answer(Err(failure)),
            }
        }
        // A disk counts against the machine's limit until its detach has ended.
        self.write_parts(detaches, Vec::new()).await;
        self.write_parts(trusted, suspects).await;
    }

    fn crowd(&self) -> usize {
        self.queue.strong_count()
    }
}
