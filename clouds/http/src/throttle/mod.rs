//! Queues requests so as to stay inside the cloud's quota, and waits when told to.
//!
//! Each quota is a token bucket that starts from the documented figures and is corrected by the
//! remaining-quota header of every reply, so processes that share a principal need share no counter.

mod meters;

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::Semaphore, time::Instant};

use self::meters::Meters;
use crate::{Client, Error, Middleware, Request, Response, retry_after, send};

/// Bounds the connections, and so the memory, that a burst takes.
const IN_FLIGHT_PER_LANE: usize = 32;
/// How long a request stays queued behind throttling before it fails.
const MAX_WAIT: Duration = Duration::from_secs(15 * 60);
const DEFAULT_WAIT: Duration = Duration::from_secs(5);

/// A limit that the cloud puts on one kind of request.
#[derive(Clone, Copy)]
pub struct Quota {
    /// Such as "writes".
    pub name: &'static str,
    pub burst: f64,
    pub per_second: f64,
    pub remaining_header: &'static str,
}

/// What a throttling reply says.
pub struct Refusal {
    /// Who throttled, such as "Microsoft.Network".
    pub by: String,
    pub code: String,
    /// Whether it holds for the whole quota, and not only for the API that was called.
    pub whole_quota: bool,
}

/// How one cloud throttles.
pub trait Policy: Send + Sync + 'static {
    /// The quota that a request counts against, and the API that it goes to.
    fn classify(&self, request: &Request) -> (Quota, String);
    fn refusal(&self, api: &str, response: &Response) -> Option<Refusal>;
}

/// Who throttled what, and for how long.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub by: String,
    pub what: &'static str,
    pub code: String,
    pub wait: Duration,
    until: Instant,
}

impl fmt::Display for Notice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} throttled {} for {} s ({})", self.by, self.what, self.wait.as_secs(), self.code)
    }
}

struct Bucket {
    tokens: f64,
    refilled: Instant,
    sent: u64,
    answered: u64,
}

/// A quota and an API within it. `None` stands for all its APIs.
type Scope = (&'static str, Option<String>);

#[derive(Default)]
struct State {
    buckets: HashMap<&'static str, Bucket>,
    lanes: HashMap<Scope, Arc<Semaphore>>,
    pauses: HashMap<Scope, Notice>,
}

pub struct Throttle<P> {
    policy: P,
    state: Mutex<State>,
    meters: Meters,
}

/// Counts a request as answered however it ends, even by being dropped.
struct InFlight<'a> {
    state: &'a Mutex<State>,
    quota: Quota,
    answered_before: u64,
}

enum Admission<'a> {
    Go(InFlight<'a>),
    Empty(Duration),
    Paused(Notice),
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn bucket(&mut self, quota: Quota) -> &mut Bucket {
        let now = Instant::now();
        let bucket = self.buckets.entry(quota.name).or_insert(Bucket {
            tokens: quota.burst,
            refilled: now,
            sent: 0,
            answered: 0,
        });
        let refill = (now - bucket.refilled).as_secs_f64() * quota.per_second;
        bucket.tokens = (bucket.tokens + refill).min(quota.burst.max(bucket.tokens));
        bucket.refilled = now;
        bucket
    }
}

impl InFlight<'_> {
    fn learn(&self, response: &Response, meters: &Meters) {
        let remaining =
            crate::header(response, self.quota.remaining_header).and_then(|text| text.parse::<u32>().ok());
        let Some(remaining) = remaining.map(f64::from) else { return };
        meters.remaining(self.quota.name, remaining);
        let mut state = lock(self.state);
        let bucket = state.bucket(self.quota);
        // Requests that overlapped this one may or may not be counted in the header.
        let overlapping = (bucket.sent - self.answered_before - 1) as f64;
        bucket.tokens = bucket.tokens.min(remaining).max(remaining - overlapping);
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        lock(self.state).bucket(self.quota).answered += 1;
    }
}

impl<P: Policy> Throttle<P> {
    pub fn new(policy: P) -> Self {
        Self { policy, state: Mutex::default(), meters: Meters::new() }
    }

    /// The throttling in force that ends last.
    pub fn notice(&self) -> Option<Notice> {
        let state = lock(&self.state);
        state
            .pauses
            .values()
            .filter(|notice| notice.until > Instant::now())
            .max_by_key(|notice| notice.until)
            .cloned()
    }

    fn admit(&self, quota: Quota, lane: &Scope) -> Admission<'_> {
        let mut state = lock(&self.state);
        let pauses = [lane, &(quota.name, None)].map(|scope| state.pauses.get(scope));
        if let Some(notice) = pauses.into_iter().flatten().find(|notice| notice.until > Instant::now()) {
            return Admission::Paused(notice.clone());
        }
        let bucket = state.bucket(quota);
        if bucket.tokens < 1.0 {
            let wait = Duration::from_secs_f64((1.0 - bucket.tokens) / quota.per_second);
            return Admission::Empty(wait + Duration::from_millis(1));
        }
        bucket.tokens -= 1.0;
        bucket.sent += 1;
        Admission::Go(InFlight { state: &self.state, quota, answered_before: bucket.answered })
    }

    fn pause(&self, lane: &Scope, refusal: Refusal, response: &Response) {
        let wait = retry_after(response).unwrap_or(DEFAULT_WAIT).max(Duration::from_secs(1));
        let notice =
            Notice { by: refusal.by, what: lane.0, code: refusal.code, wait, until: Instant::now() + wait };
        self.meters.throttled(&notice.by, notice.what, 1);
        let scope = if refusal.whole_quota { (lane.0, None) } else { lane.clone() };
        let mut state = lock(&self.state);
        let earlier = state.pauses.get(&scope).map(|earlier| earlier.until);
        if earlier.is_none_or(|until| until <= Instant::now()) {
            tracing::warn!("{notice}; they are queued until then");
        }
        if earlier.is_none_or(|until| until < notice.until) {
            state.pauses.insert(scope, notice);
        }
    }
}

impl<P: Policy> Middleware for Throttle<P> {
    async fn call(&self, request: Request, next: Client) -> Result<Response, Error> {
        let give_up = Instant::now() + MAX_WAIT;
        let (quota, api) = self.policy.classify(&request);
        let lane = (quota.name, Some(api.clone()));
        let slots = lock(&self.state)
            .lanes
            .entry(lane.clone())
            .or_insert_with(|| {
                // An alert sees the first throttling only if the series was there before it.
                self.meters.throttled(&api, quota.name, 0);
                Semaphore::new(IN_FLIGHT_PER_LANE).into()
            })
            .clone();
        let mut queued = self.meters.queue(quota.name);
        let _slot = slots.acquire().await;
        loop {
            match self.admit(quota, &lane) {
                Admission::Paused(notice) if notice.until > give_up => return Err(Error::Throttled(notice)),
                Admission::Paused(notice) => tokio::time::sleep_until(notice.until).await,
                Admission::Empty(wait) => tokio::time::sleep(wait).await,
                Admission::Go(in_flight) => {
                    drop(queued);
                    let response = send(&next, request.clone()).await?;
                    in_flight.learn(&response, &self.meters);
                    match self.policy.refusal(&api, &response) {
                        Some(refusal) => self.pause(&lane, refusal, &response),
                        None => return Ok(response),
                    }
                    queued = self.meters.queue(quota.name);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Seen, reply, scripted};

    /// Two requests at once, then one a second. The path is the API.
    struct Small;

    impl Policy for Small {
        fn classify(&self, request: &Request) -> (Quota, String) {
            (
                Quota { name: "reads", burst: 2.0, per_second: 1.0, remaining_header: "left" },
                request.uri().to_string(),
            )
        }

        fn refusal(&self, api: &str, response: &Response) -> Option<Refusal> {
            (response.status() == 429).then(|| Refusal {
                by: api.into(),
                code: "Slow".into(),
                whole_quota: false,
            })
        }
    }

    fn get(path: &str) -> Request {
        http::Request::get(path).body(Default::default()).unwrap()
    }

    fn seconds(seen: &Seen) -> Vec<u64> {
        seen.lock().unwrap().iter().map(|(at, _)| at.as_secs()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn paces_by_the_documented_quota_unless_the_header_says_otherwise() {
        for (left, expected) in [(None, [0, 0, 1, 2]), (Some("50"), [0, 0, 0, 0]), (Some("0"), [0, 1, 2, 3])]
        {
            let headers: Vec<_> = left.map(|left| ("left", left)).into_iter().collect();
            let (next, seen) = scripted(vec![reply(200, &headers); 4]);
            let throttle = Throttle::new(Small);
            for _ in 0..4 {
                throttle.call(get("/a"), next.clone()).await.unwrap();
            }
            assert_eq!(seconds(&seen), expected, "{left:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_429_queues_that_api_alone_and_says_why() {
        let (next, seen) = scripted(vec![reply(429, &[("retry-after", "60")])]);
        let throttle = Throttle::new(Small);
        let later = async |path| {
            tokio::time::sleep(Duration::from_secs(5)).await;
            assert_eq!(throttle.notice().unwrap().to_string(), "/a throttled reads for 60 s (Slow)");
            throttle.call(get(path), next.clone()).await
        };
        let (first, same, other) =
            tokio::join!(throttle.call(get("/a"), next.clone()), later("/a"), later("/b"));
        assert!([first, same, other].iter().all(|reply| reply.as_ref().unwrap().status() == 200));
        assert_eq!((seconds(&seen), throttle.notice()), (vec![0, 5, 60, 60], None));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_beyond_patience_fails_at_once_with_the_notice() {
        let (next, _) = scripted(vec![reply(429, &[("retry-after", "3000")])]);
        let error = Throttle::new(Small).call(get("/a"), next).await.unwrap_err();
        assert_eq!(error.to_string(), "/a throttled reads for 3000 s (Slow)");
    }
}
