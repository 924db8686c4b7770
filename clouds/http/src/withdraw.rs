//! Keeps a delayed write from being sent once nobody wants it.
//!
//! A write can wait for minutes behind throttling or retries. Its Service may be deleted through another replica
//! meanwhile, and the write would then bring back what that deletion has removed.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{Client, Error, Middleware, Request, Response, send};

/// A write that leaves this soon counts as begun, and is finished. Controllers allow for it before a deletion.
const PROMPT: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Write {
    decided_at: Instant,
    is_abandoned: Arc<dyn Fn() -> bool + Send + Sync>,
}

tokio::task_local! {
    static WRITE: Write;
}

/// Runs `writing`, whose delayed writes fail with [`Error::Withdrawn`] once `is_abandoned` says so.
pub async fn unless_abandoned<F: Future>(
    is_abandoned: impl Fn() -> bool + Send + Sync + 'static,
    writing: F,
) -> F::Output {
    WRITE.scope(Write { decided_at: Instant::now(), is_abandoned: Arc::new(is_abandoned) }, writing).await
}

/// Belongs below every layer that waits. Reads always pass, so a write that was sent is followed to its end.
pub struct Withdraw {
    pub is_write: fn(&Request) -> bool,
}

impl Withdraw {
    /// For an API that reads only with GET.
    pub const BY_METHOD: Self = Self { is_write: |request| request.method() != http::Method::GET };
}

impl Middleware for Withdraw {
    async fn call(&self, request: Request, next: Client) -> Result<Response, Error> {
        let is_outdated = |write: &Write| write.decided_at.elapsed() > PROMPT && (write.is_abandoned)();
        if (self.is_write)(&request) && WRITE.try_with(is_outdated) == Ok(true) {
            return Err(Error::Withdrawn);
        }
        send(&next, request).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::scripted;

    #[tokio::test(start_paused = true)]
    async fn only_a_write_that_is_both_late_and_abandoned_is_withdrawn() {
        for (method, seconds, is_abandoned, is_sent) in
            [("PUT", 3, true, false), ("PUT", 1, true, true), ("PUT", 3, false, true), ("GET", 3, true, true)]
        {
            let (next, seen) = scripted(Vec::new());
            let writing = async {
                tokio::time::sleep(Duration::from_secs(seconds)).await;
                let request = http::Request::builder().method(method).body(Default::default()).unwrap();
                Withdraw::BY_METHOD.call(request, next).await
            };
            let reply = unless_abandoned(move || is_abandoned, writing).await;
            assert_eq!((reply.is_ok(), seen.lock().unwrap().len()), (is_sent, usize::from(is_sent)));
        }
    }
}
