//! Adds a bearer token, logging in once for all callers and again when the token is turned down.

use std::time::Duration;

use http::{HeaderValue, StatusCode, header::AUTHORIZATION};
use tokio::{sync::Mutex, time::Instant};

use crate::{Client, Error, Middleware, Request, Response, send};

const RENEW_EARLY: Duration = Duration::from_secs(300);
/// Keeps a crowd of callers from each trying a login that has just failed.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct Token {
    pub secret: String,
    pub lifetime: Duration,
}

pub trait TokenSource: Send + Sync + 'static {
    fn log_in(&self) -> impl Future<Output = Result<Token, Error>> + Send;
}

#[derive(Clone)]
struct Session {
    header: Result<HeaderValue, Error>,
    renew_at: Instant,
    expires_at: Instant,
}

pub struct Bearer<S> {
    source: S,
    session: Mutex<Option<Session>>,
}

impl<S: TokenSource> Bearer<S> {
    pub fn new(source: S) -> Self {
        Self { source, session: Mutex::default() }
    }

    /// The header's value. It is another than `rejected`, if a login gives one.
    pub async fn header(&self, rejected: Option<&HeaderValue>) -> Result<HeaderValue, Error> {
        let mut session = self.session.lock().await;
        session.take_if(|old| rejected.is_some() && old.header.as_ref().ok() == rejected);
        // A copy, so that a caller who leaves during a renewal does not take the old token along.
        let old = session.clone();
        let current = match old {
            Some(old) if Instant::now() < old.renew_at => old,
            old => self.renew(old).await,
        };
        session.insert(current).header.clone()
    }

    async fn renew(&self, old: Option<Session>) -> Session {
        let login = self.source.log_in().await.and_then(|token| {
            let mut header = HeaderValue::try_from(format!("Bearer {}", token.secret)).map_err(|_| {
                Error::Login("the login server sent a token that is not valid in a header".into())
            })?;
            header.set_sensitive(true);
            Ok((header, token.lifetime.min(Duration::from_secs(86_400))))
        });
        let meter = opentelemetry::global::meter("cloudgate");
        let failures = meter
            .u64_counter("cloudgate.cloud.login_failures")
            .with_description("Logins to the cloud that failed");
        failures.build().add(login.is_err().into(), &[]);
        let now = Instant::now();
        match (login, old) {
            (Ok((header, lifetime)), _) => {
                let expires_at = now + lifetime;
                Session {
                    header: Ok(header),
                    renew_at: expires_at - RENEW_EARLY.min(lifetime / 2),
                    expires_at,
                }
            }
            (Err(error), Some(old)) if now < old.expires_at => {
                tracing::warn!(%error, "cannot renew the cloud token; using the old one while it lasts");
                Session { renew_at: now + REST_AFTER_FAILURE, ..old }
            }
            (Err(error), _) => {
                Session { header: Err(error), renew_at: now + REST_AFTER_FAILURE, expires_at: now }
            }
        }
    }
}

impl<S: TokenSource> Middleware for Bearer<S> {
    async fn call(&self, mut request: Request, next: Client) -> Result<Response, Error> {
        let header = self.header(None).await?;
        request.headers_mut().insert(AUTHORIZATION, header.clone());
        let response = send(&next, request.clone()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        request.headers_mut().insert(AUTHORIZATION, self.header(Some(&header)).await?);
        send(&next, request).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;
    use crate::testing::{Seen, reply, scripted};

    /// Gives tokens 1 and 2, then fails.
    #[derive(Default)]
    struct TwoTokens(AtomicU32);

    impl TokenSource for TwoTokens {
        async fn log_in(&self) -> Result<Token, Error> {
            match self.0.fetch_add(1, Ordering::SeqCst) + 1 {
                number @ 1..=2 => {
                    Ok(Token { secret: number.to_string(), lifetime: Duration::from_secs(3600) })
                }
                _ => Err(Error::Login("down".into())),
            }
        }
    }

    fn tokens(seen: &Seen) -> Vec<String> {
        let seen = seen.lock().unwrap();
        seen.iter().map(|(_, request)| request.headers()[AUTHORIZATION].to_str().unwrap().into()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn renews_once_on_401() {
        let (next, seen) = scripted(vec![reply(401, &[]); 3]);
        let response = Bearer::new(TwoTokens::default()).call(Request::default(), next).await.unwrap();
        assert_eq!(response.status(), 401);
        assert_eq!(tokens(&seen), ["Bearer 1", "Bearer 2"]);
    }

    #[tokio::test(start_paused = true)]
    async fn renews_early_and_outlasts_a_failed_renewal() {
        let ((next, seen), bearer) = (scripted(Vec::new()), Bearer::new(TwoTokens::default()));
        for seconds in [0, 3000, 301, 3400] {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            bearer.call(Request::default(), next.clone()).await.unwrap();
        }
        assert_eq!(tokens(&seen), ["Bearer 1", "Bearer 1", "Bearer 2", "Bearer 2"]);
        tokio::time::sleep(Duration::from_secs(300)).await;
        assert!(matches!(bearer.call(Request::default(), next).await, Err(Error::Login(_))));
    }
}
