//! Adds a bearer token, logging in once for all callers and again when the token is turned down.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use http::{HeaderName, HeaderValue, StatusCode, header::AUTHORIZATION};
use tokio::time::Instant;

use crate::{Client, Error, Middleware, Request, Response, send};

const RENEW_EARLY: Duration = Duration::from_secs(300);
/// Keeps a crowd of callers from each trying a login that has just failed.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct Token {
    pub secret: String,
    pub lifetime: Duration,
}

pub trait TokenSource: Send + Sync + 'static {
    /// The header that carries the token, and what stands before the token in it.
    const HEADER: (HeaderName, &str) = (AUTHORIZATION, "Bearer ");

    fn log_in(&self) -> impl Future<Output = Result<Token, Error>> + Send;
}

#[derive(Clone)]
struct Session {
    header: Result<HeaderValue, Error>,
    renew_at: Instant,
    expires_at: Instant,
}

pub struct Bearer<S> {
    shared: Arc<Shared<S>>,
    /// Held for the length of a login, so that only one runs at a time.
    turn: Arc<tokio::sync::Mutex<()>>,
}

struct Shared<S> {
    source: S,
    session: Mutex<Option<Session>>,
}

impl<S: TokenSource> Bearer<S> {
    pub fn new(source: S) -> Self {
        Self { shared: Arc::new(Shared { source, session: Mutex::default() }), turn: Arc::default() }
    }

    /// The header's value. It is another than `rejected`, if a login gives one.
    /// Waits for a login only when there is no valid token.
    pub async fn header(&self, rejected: Option<&HeaderValue>) -> Result<HeaderValue, Error> {
        self.shared.session().take_if(|old| rejected.is_some() && old.header.as_ref().ok() == rejected);
        let session = self.shared.session().clone();
        let now = Instant::now();
        match session {
            Some(session) if now < session.renew_at => session.header,
            Some(session) if now < session.expires_at => {
                if let Ok(turn) = self.turn.clone().try_lock_owned() {
                    let shared = self.shared.clone();
                    tokio::spawn(async move {
                        let _turn = turn;
                        shared.renew_if_due().await
                    });
                }
                session.header
            }
            _ => {
                let _turn = self.turn.lock().await;
                self.shared.renew_if_due().await
            }
        }
    }
}

impl<S: TokenSource> Shared<S> {
    fn session(&self) -> MutexGuard<'_, Option<Session>> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whoever had the turn before may have done the work already.
    async fn renew_if_due(&self) -> Result<HeaderValue, Error> {
        if let Some(fresh) = self.session().as_ref().filter(|session| Instant::now() < session.renew_at) {
            return fresh.header.clone();
        }
        let login = self.source.log_in().await.and_then(|token| {
            let mut header = HeaderValue::try_from([S::HEADER.1, &token.secret].concat()).map_err(|_| {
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
        // Read only now, since the old token may have been turned down during the login.
        let mut session = self.session();
        let now = Instant::now();
        let next = match (login, session.take()) {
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
                Session { renew_at: old.expires_at.min(now + REST_AFTER_FAILURE), ..old }
            }
            (Err(error), _) => {
                Session { header: Err(error), renew_at: now + REST_AFTER_FAILURE, expires_at: now }
            }
        };
        session.insert(next).header.clone()
    }
}

impl<S: TokenSource> Middleware for Bearer<S> {
    async fn call(&self, mut request: Request, next: Client) -> Result<Response, Error> {
        let header = self.header(None).await?;
        request.headers_mut().insert(S::HEADER.0, header.clone());
        let response = send(&next, request.clone()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        request.headers_mut().insert(S::HEADER.0, self.header(Some(&header)).await?);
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

    /// Like [`TwoTokens`], but each login after the first takes 100 s.
    #[derive(Default)]
    struct Slow(TwoTokens);

    impl TokenSource for Slow {
        async fn log_in(&self) -> Result<Token, Error> {
            let login = self.0.log_in().await;
            if self.0.0.load(Ordering::SeqCst) > 1 {
                tokio::time::sleep(Duration::from_secs(100)).await;
            }
            login
        }
    }

    #[tokio::test(start_paused = true)]
    async fn nobody_waits_for_a_renewal_while_the_old_token_is_valid() {
        let bearer = Bearer::new(Slow::default());
        let old = bearer.header(None).await.unwrap();
        tokio::time::sleep(Duration::from_secs(3301)).await;
        for _ in 0..50 {
            let asked = Instant::now();
            assert_eq!((bearer.header(None).await.unwrap(), asked.elapsed()), (old.clone(), Duration::ZERO));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        // Once it is turned down, callers join the renewal that is running.
        let (first, second) = tokio::join!(bearer.header(Some(&old)), bearer.header(None));
        assert_eq!([first.unwrap(), second.unwrap()], ["Bearer 2"; 2]);
        assert_eq!(bearer.shared.source.0.0.load(Ordering::SeqCst), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_renewal_does_not_bring_back_a_token_that_was_turned_down() {
        let bearer = Bearer::new(Slow::default());
        let first = bearer.header(None).await.unwrap();
        let second = bearer.header(Some(&first)).await.unwrap();
        tokio::time::sleep(Duration::from_secs(3301)).await;
        assert_eq!(bearer.header(None).await.unwrap(), second);
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(bearer.header(Some(&second)).await.is_err());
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
        let (next, seen) = scripted(Vec::new());
        let bearer = Bearer::new(TwoTokens::default());
        for seconds in [0, 3000, 301, 1, 3400, 1] {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            bearer.call(Request::default(), next.clone()).await.unwrap();
        }
        assert_eq!(tokens(&seen), ["Bearer 1", "Bearer 1", "Bearer 1", "Bearer 2", "Bearer 2", "Bearer 2"]);
        tokio::time::sleep(Duration::from_secs(300)).await;
        assert!(matches!(bearer.call(Request::default(), next).await, Err(Error::Login(_))));
    }
}
