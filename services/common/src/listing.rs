//! A list call that callers share.

use std::{sync::Arc, time::Duration};

use cloudgate_runtime::Failure;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, sleep_until},
};

/// One collection is listed at most this often, which also gathers the callers of a burst.
const PACE: Duration = Duration::from_secs(1);
/// Lets the rest of a batch ask before a read begins.
pub const GATHER: Duration = Duration::from_millis(5);
pub const MAX_AGE: Duration = Duration::from_secs(60);

/// How new an answer must be.
#[derive(Clone, Copy)]
pub struct Freshness {
    pub asked_at: Instant,
    /// Whether a list from the last minute will do, or it must be read after `asked_at`.
    pub allows_recent: bool,
}

impl Freshness {
    pub fn recent() -> Self {
        Self { asked_at: Instant::now(), allows_recent: true }
    }

    pub fn strict(self) -> Self {
        Self { allows_recent: false, ..self }
    }
}

struct Listing<T> {
    began: Instant,
    ended: Instant,
    items: Result<Arc<[T]>, Failure>,
}

pub struct SharedList<T>(Mutex<Option<Listing<T>>>, Duration);

impl<T> Default for SharedList<T> {
    fn default() -> Self {
        Self::paced(PACE)
    }
}

impl<T> SharedList<T> {
    /// For a collection that is listed at most every `pace`.
    pub fn paced(pace: Duration) -> Self {
        Self(Mutex::default(), pace)
    }

    /// Whether it holds nothing that would be used again.
    pub fn is_spent(&self) -> bool {
        self.0.try_lock().is_ok_and(|last| last.as_ref().is_none_or(|last| last.ended.elapsed() > MAX_AGE))
    }

    /// Whether the last read began at or after `time`.
    pub async fn is_from(&self, time: Instant) -> bool {
        self.0.lock().await.as_ref().is_some_and(|last| last.began >= time)
    }

    /// Runs `read` unless an earlier read will do.
    pub async fn get(
        &self,
        freshness: Freshness,
        read: impl Future<Output = Result<Vec<T>, Failure>>,
    ) -> Result<Arc<[T]>, Failure> {
        let mut last = self.0.lock().await;
        if let Some(last) = &*last {
            let will_do = match last.items {
                Ok(_) => {
                    last.began >= freshness.asked_at
                        || freshness.allows_recent && last.began.elapsed() < MAX_AGE
                }
                Err(_) => last.ended >= freshness.asked_at,
            };
            if will_do {
                return last.items.clone();
            }
            sleep_until(last.began + self.1).await;
        }
        sleep(GATHER).await;
        let began = Instant::now();
        let items = read.await.map(Into::into);
        last.insert(Listing { began, ended: Instant::now(), items }).items.clone()
    }
}
