//! Group commit: every job that arrives while a write is under way joins the next write.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use opentelemetry::{
    KeyValue,
    metrics::{Histogram, UpDownCounter},
};
use tokio::{sync::oneshot, time::Instant};
use tracing::{Instrument, Span};

use crate::{
    CancellationToken, Failure, lock,
    metrics::{self, meter},
    telemetry,
};

/// A burst is taken to be over after this long without an arrival.
const LULL: Duration = Duration::from_millis(15);
const MAX_LULLS: usize = 10;

/// Writes to one shared cloud resource. The batcher runs one `commit` at a time.
pub trait Committer: Send + 'static {
    type Job: Send + Sync + 'static;
    type Output: Send + 'static;

    /// What the queue is called in metrics and traces.
    const QUEUE: &'static str = "other";

    /// Answers each ticket. One that is dropped unanswered counts as cancelled.
    fn commit(&mut self, batch: Vec<Ticket<Self::Job, Self::Output>>) -> impl Future<Output = ()> + Send;

    /// How many requests are under way that could still join. A lone one waits for no timer.
    fn crowd(&self) -> usize;

    /// For a resource that other queues write too. Jobs that arrive during this wait still join the batch.
    fn wait_for_turn(&mut self) -> impl Future<Output = ()> + Send {
        std::future::ready(())
    }

    /// Gives back a turn that no write has used.
    fn end_turn(&mut self) {}
}

/// A job and the way back to whoever waits for it.
pub struct Ticket<J, O> {
    pub job: J,
    reply: oneshot::Sender<Result<O, Failure>>,
    cancel: CancellationToken,
    /// Set by whoever comes first: the batcher, to take the job, or its caller, to withdraw it.
    claimed: Arc<AtomicBool>,
    span: Span,
}

impl<J, O> Ticket<J, O> {
    pub fn answer(self, result: Result<O, Failure>) {
        let _ = self.reply.send(result);
    }

    /// Cancelled when its caller leaves.
    pub fn caller(&self) -> CancellationToken {
        self.cancel.clone()
    }

    /// Whether the job should be left out of any write that has not started.
    pub fn abandoned(&self) -> bool {
        self.cancel.is_cancelled() || self.reply.is_closed()
    }
}

struct Queue<C: Committer> {
    waiting: Vec<Ticket<C::Job, C::Output>>,
    /// Absent while a task is committing with it.
    committer: Option<C>,
}

#[derive(Clone)]
struct Meters {
    queued: UpDownCounter<i64>,
    size: Histogram<u64>,
    duration: Histogram<f64>,
    labels: [KeyValue; 1],
}

impl Meters {
    fn new(queue: &'static str) -> Self {
        let queued = meter().i64_up_down_counter("cloudgate.batch.queued");
        let size = meter().u64_histogram("cloudgate.batch.size").with_description("Jobs in each batch");
        Self {
            queued: queued.with_description("Jobs that wait for the next batch").build(),
            size: size.with_boundaries(vec![1.0, 2.0, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0, 1000.0]).build(),
            duration: metrics::seconds("cloudgate.batch.duration", "How long batches took"),
            labels: [KeyValue::new("queue", queue)],
        }
    }
}

pub struct Batcher<C: Committer>(Arc<Mutex<Queue<C>>>, Meters);

impl<C: Committer> Batcher<C> {
    pub fn new(committer: C) -> Self {
        Self(
            Arc::new(Mutex::new(Queue { waiting: Vec::new(), committer: Some(committer) })),
            Meters::new(C::QUEUE),
        )
    }

    /// Queues a job. Cancelling withdraws it at once while it is queued. Once it is part of a write, this
    /// waits for the write to end, so that no write for a caller outlives its call.
    pub async fn submit(&self, job: C::Job, cancel: &CancellationToken) -> Result<C::Output, Failure> {
        let (reply, mut result) = oneshot::channel();
        let claimed = Arc::new(AtomicBool::new(false));
        let ticket =
            Ticket { job, reply, cancel: cancel.clone(), claimed: claimed.clone(), span: Span::current() };
        self.1.queued.add(1, &self.1.labels);
        let idle = {
            let mut queue = lock(&self.0);
            queue.waiting.push(ticket);
            queue.committer.take()
        };
        if let Some(committer) = idle {
            tokio::spawn(drain(self.0.clone(), committer, self.1.clone()));
        }
        let answer = match cancel.run_until_cancelled(&mut result).await {
            Some(answer) => answer,
            None if claimed.swap(true, Ordering::SeqCst) => result.await,
            None => return Err(Failure::cancelled()),
        };
        answer.unwrap_or_else(|_| Err(Failure::cancelled()))
    }
}

async fn drain<C: Committer>(queue: Arc<Mutex<Queue<C>>>, mut committer: C, meters: Meters) {
    loop {
        // Without this, the first of a burst would get a write to itself and the rest would wait for it.
        for _ in 0..MAX_LULLS {
            let waiting = lock(&queue).waiting.len();
            if waiting == 0 || waiting >= committer.crowd() {
                break;
            }
            tokio::time::sleep(LULL).await;
            if lock(&queue).waiting.len() == waiting {
                break;
            }
        }
        {
            let mut queue = lock(&queue);
            if queue.waiting.is_empty() {
                queue.committer = Some(committer);
                return;
            }
        }
        committer.wait_for_turn().await;
        let mut batch = std::mem::take(&mut lock(&queue).waiting);
        meters.queued.add(-(batch.len() as i64), &meters.labels);
        batch.retain(|ticket| !ticket.claimed.swap(true, Ordering::SeqCst) && !ticket.abandoned());
        if !batch.is_empty() {
            let span = tracing::info_span!(parent: None, "commit", queue = C::QUEUE, jobs = batch.len());
            telemetry::share(&span, batch.iter().map(|ticket| &ticket.span));
            meters.size.record(batch.len() as u64, &meters.labels);
            let began = Instant::now();
            committer.commit(batch).instrument(span).await;
            meters.duration.record(began.elapsed().as_secs_f64(), &meters.labels);
        }
        committer.end_turn();
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    const WRITE: Duration = Duration::from_secs(1);

    /// Answers each job with the batch that it was in.
    struct Echo;

    impl Committer for Echo {
        type Job = u32;
        type Output = Vec<u32>;

        async fn commit(&mut self, batch: Vec<Ticket<u32, Vec<u32>>>) {
            sleep(WRITE).await;
            let jobs: Vec<u32> = batch.iter().map(|ticket| ticket.job).collect();
            batch.into_iter().for_each(|ticket| ticket.answer(Ok(jobs.clone())));
        }

        fn crowd(&self) -> usize {
            1
        }
    }

    #[tokio::test(start_paused = true)]
    async fn arrivals_during_a_write_share_the_next_and_a_lone_job_waits_for_no_timer() {
        let batcher = Batcher::new(Echo);
        let cancel = CancellationToken::new();
        let start = Instant::now();
        let late = async |job| {
            sleep(WRITE / 10 * job).await;
            batcher.submit(job, &cancel).await.unwrap()
        };
        assert_eq!(tokio::join!(late(0), late(2), late(9)), (vec![0], vec![2, 9], vec![2, 9]));
        assert_eq!(start.elapsed(), WRITE * 2);
    }

    /// Another queue has the resource for as long as a write takes.
    struct Waiting;

    impl Committer for Waiting {
        type Job = u32;
        type Output = Vec<u32>;

        async fn commit(&mut self, batch: Vec<Ticket<u32, Vec<u32>>>) {
            Echo.commit(batch).await;
        }

        fn crowd(&self) -> usize {
            1
        }

        async fn wait_for_turn(&mut self) {
            sleep(WRITE).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn arrivals_during_the_wait_for_a_turn_join_the_batch() {
        let batcher = Batcher::new(Waiting);
        let cancel = CancellationToken::new();
        let late = async |job| {
            sleep(WRITE / 10 * job).await;
            batcher.submit(job, &cancel).await.unwrap()
        };
        assert_eq!(tokio::join!(late(0), late(9), late(11)), (vec![0, 9], vec![0, 9], vec![11]));
    }

    #[tokio::test(start_paused = true)]
    async fn cancelling_drops_a_queued_job_and_finishes_a_started_one() {
        let batcher = Batcher::new(Echo);
        let cancel = CancellationToken::new();
        let kept = CancellationToken::new();
        let late = async |job, cancel| {
            sleep(WRITE / 10 * job).await;
            batcher.submit(job, cancel).await
        };
        let cancelling = async {
            sleep(WRITE / 2).await;
            cancel.cancel();
        };
        let (started, queued, other, ()) =
            tokio::join!(late(0, &cancel), late(1, &cancel), late(2, &kept), cancelling);
        assert_eq!((started, queued, other), (Ok(vec![0]), Err(Failure::cancelled()), Ok(vec![2])));
    }
}
