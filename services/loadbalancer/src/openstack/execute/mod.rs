//! Observe, plan and execute, until a plan has no step.

mod known;
mod ports;
mod reader;
mod rollback;
mod writer;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_openstack::{OpenStack, config::Balancing};
use cloudgate_proto::common::v1::{Change, Warning};
use cloudgate_runtime::{CancellationToken, Failure, batch::Batcher, lock};
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep},
};
use tonic::Code;

pub use self::rollback::is_refusal;
use self::{ports::Ports, reader::Reader, rollback::Journal};
use super::plan::{
    Plan,
    world::{Planned, World},
};

/// How often one step may lead a plan, and how many conflicts a request outlasts.
const MAX_REPEATS: usize = 3;
const MAX_CONFLICTS: u32 = 8;
const CONFLICT_PAUSE: Duration = Duration::from_millis(250);
/// Stock polls this often, first after a second and then each time a fifth later.
const STOCK_POLLS: u32 = 23;

type Turn = OwnedMutexGuard<()>;

/// What one request has gathered so far.
#[derive(Default)]
struct Progress {
    /// The load balancer whose queue it is at the head of. It stays there during a rollback.
    turn: Option<(String, Turn)>,
    journal: Journal,
    warnings: Vec<Warning>,
}

pub struct Executor {
    pub cloud: OpenStack,
    pub reader: Arc<Reader>,
    /// How long a load balancer may stay pending.
    pub max_wait: Duration,
    ports: Batcher<Ports>,
    /// A queue for each load balancer that is being written.
    queues: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    started: Instant,
}

impl Executor {
    pub fn new(cloud: OpenStack, config: &Balancing) -> Self {
        let reader = Arc::new(Reader::new(cloud.clone()));
        let polls = config.wait_active_steps.unwrap_or(STOCK_POLLS).clamp(1, 50);
        Self {
            max_wait: Duration::from_secs_f64((1.2_f64.powf(polls.into()) - 1.0) / 0.2),
            ports: Batcher::new(Ports { cloud: cloud.clone(), reader: reader.clone() }),
            queues: Mutex::default(),
            started: Instant::now(),
            cloud,
            reader,
        }
    }

    pub async fn read_and_plan<T>(&self, planner: impl Fn(&World) -> Planned<T>) -> Result<T, Failure> {
        self.reader.read_and_plan(&mut World::default(), planner).await
    }

    /// Returns the plan that had nothing left to do, with the warnings of all before it.
    /// After a refusal it takes back what it has done. `max_wait` is for other people's work on the load balancer.
    pub async fn converge(
        &self,
        planner: impl Fn(&World) -> Planned<Plan>,
        max_wait: Duration,
        cancel: &CancellationToken,
    ) -> Result<Plan, Failure> {
        let mut progress = Progress::default();
        let result = self.advance(planner, &mut progress, max_wait, cancel).await;
        if result.as_ref().is_err_and(is_refusal) {
            self.roll_back(progress.journal).await;
        }
        result.map(|plan| Plan { warnings: progress.warnings, ..plan })
    }

    async fn advance(
        &self,
        planner: impl Fn(&World) -> Planned<Plan>,
        Progress { turn, journal, warnings }: &mut Progress,
        max_wait: Duration,
        cancel: &CancellationToken,
    ) -> Result<Plan, Failure> {
        let mut conflicts = 0;
        let mut tried = Vec::<Change>::new();
        loop {
            let mut plan = self.read_and_plan(&planner).await?;
            plan.warnings.retain(|warning| !warnings.contains(warning));
            warnings.append(&mut plan.warnings);
            if let Some(id) = plan.balancer.as_ref().filter(|_| plan.is_busy || !plan.steps.is_empty()) {
                if turn.as_ref().is_none_or(|(held, _)| held != id) {
                    drop(turn.take());
                    // What was read before the turn came may be out of date.
                    *turn = Some((id.clone(), self.queue_for(id, cancel).await?));
                    continue;
                }
                if plan.is_busy {
                    self.wait(id, max_wait, cancel).await?;
                    continue;
                }
            }
            let Some(first) = plan.steps.first().map(|step| step.change.clone()) else { return Ok(plan) };
            let result = if tried.iter().filter(|earlier| **earlier == first).count() < MAX_REPEATS {
                self.run(std::mem::take(&mut plan.steps), plan.balancer.as_deref(), journal, cancel).await
            } else {
                Err(does_not_hold(&first))
            };
            match (result, plan.then_fails.take()) {
                (Ok(true), Some(failure)) => return Err(failure),
                (Ok(_), _) => tried.push(first),
                // A write that was withdrawn is no refusal, and the next request goes on from here.
                (Err(failure), _) if is_conflict(&failure) && cancel.is_cancelled() => {
                    return Err(Failure::cancelled());
                }
                (Err(failure), _) if is_conflict(&failure) && conflicts < MAX_CONFLICTS => {
                    tracing::info!(%failure, "reading again after a conflict");
                    sleep(CONFLICT_PAUSE * conflicts).await;
                    conflicts += 1;
                }
                // A failure would leave the old address in the status, and only the new one serves by now.
                (Err(failure), _)
                    if journal.is_cleaning_up && plan.moves_address && !cancel.is_cancelled() =>
                {
                    plan.unserved.push(Warning::new(&failure.detail().reason, failure.to_string()));
                    return Ok(plan);
                }
                (Err(failure), _) => return Err(failure),
            }
        }
    }

    async fn queue_for(&self, id: &str, cancel: &CancellationToken) -> Result<Turn, Failure> {
        let queue = {
            let mut queues = lock(&self.queues);
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            queues.entry(id.into()).or_default().clone()
        };
        cancel.run_until_cancelled(queue.lock_owned()).await.ok_or_else(Failure::cancelled)
    }
}

fn is_conflict(failure: &Failure) -> bool {
    failure.detail().reason == "CloudConflict"
}

fn does_not_hold(change: &Change) -> Failure {
    let Change { resource, details, .. } = change;
    let message = format!(
        "{resource} was written {MAX_REPEATS} times, and failed or was changed back each time: {}",
        details.join(", ")
    );
    Failure::new(Code::Unavailable, "CloudOperationFailed", message)
}
