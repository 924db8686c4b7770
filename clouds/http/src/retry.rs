//! Repeats a request after a passing fault. Only for APIs whose writes are idempotent or conditional.

use std::time::Duration;

use crate::{Client, Error, Middleware, Request, Response, retry_after, send};

const RETRIES: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// A longer `Retry-After` is the caller's to wait out.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Retry;

impl Middleware for Retry {
    async fn call(&self, request: Request, next: Client) -> Result<Response, Error> {
        for attempt in 0..RETRIES {
            let reply = send(&next, request.clone()).await;
            let asked = match &reply {
                Err(Error::Transport(_)) => None,
                Ok(response) if matches!(response.status().as_u16(), 408 | 500 | 502..=504) => {
                    retry_after(response)
                }
                _ => return reply,
            };
            if asked.is_some_and(|asked| asked > LONGEST_WAIT) {
                return reply;
            }
            let jittered = (FIRST_WAIT * 2u32.pow(attempt)).mul_f64(1.0 + fastrand::f64() / 2.0);
            tokio::time::sleep(jittered.max(asked.unwrap_or_default())).await;
        }
        send(&next, request).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{reply, scripted};

    #[tokio::test(start_paused = true)]
    async fn retries_passing_faults_and_honours_retry_after() {
        let (next, seen) =
            scripted(vec![reply(503, &[("retry-after", "7")]), Err(Error::Transport("reset".into()))]);
        assert_eq!(Retry.call(Request::default(), next).await.unwrap().status(), 200);
        let seen = seen.lock().unwrap();
        assert_eq!((seen.len(), seen[1].0), (3, Duration::from_secs(7)));
    }

    #[tokio::test(start_paused = true)]
    async fn gives_up_after_three_retries_and_never_repeats_a_refusal() {
        for (status, calls) in [(500, 4), (400, 1), (412, 1)] {
            let (next, seen) = scripted(vec![reply(status, &[]); 9]);
            assert_eq!(Retry.call(Request::default(), next).await.unwrap().status(), status);
            assert_eq!(seen.lock().unwrap().len(), calls);
        }
    }
}
