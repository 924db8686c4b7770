//! Sessions: one for SOAP and one for tags, each shared by all callers and made anew when it has ended.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use cloudgate_http::{
    Error, ErrorClass,
    bearer::{Bearer, Token, TokenSource},
    redact,
};
use http::{HeaderName, HeaderValue, Method, header};
use secrecy::ExposeSecret;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    ApiError,
    config::{Credentials, CurrentCredentials},
    error::NOT_AUTHENTICATED,
    link::{Link, REST_SESSION},
    xml::Markup,
};

/// By default, five failures in three minutes lock an account, which the CSI driver often shares.
const FIRST_REST: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub enum Api {
    Soap,
    Tagging,
}

struct Refusal {
    credentials: Credentials,
    error: Error,
    at: Instant,
    rest: Duration,
}

#[derive(Default)]
struct Held {
    token: Option<String>,
    refusal: Option<Refusal>,
    is_closed: bool,
}

#[derive(Clone)]
struct Login {
    api: Api,
    link: Arc<Link>,
    credentials: CurrentCredentials,
    /// Locked for the length of a login, so that a logout waits for it.
    held: Arc<Mutex<Held>>,
}

pub struct Session {
    bearer: Bearer<Login>,
    login: Login,
}

impl Session {
    pub fn new(api: Api, link: Arc<Link>, credentials: CurrentCredentials) -> Self {
        let login = Login { api, link, credentials, held: Arc::default() };
        Self { bearer: Bearer::new(login.clone()), login }
    }

    pub async fn token(&self) -> Result<HeaderValue, ApiError> {
        Ok(self.bearer.header(None).await?)
    }

    /// Runs `read` again, from its start, if the session has ended or a passing fault broke it off.
    /// A single call is never repeated, since the token for a list's next page works once.
    pub async fn run<T, F>(&self, read: impl Fn(HeaderValue) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let token = self.token().await?;
        let rejected = match read(token.clone()).await {
            Err(error) if error.code == NOT_AUTHENTICATED => Some(&token),
            Err(error) if error.class == ErrorClass::Transient => None,
            result => return result,
        };
        read(self.bearer.header(rejected).await?).await
    }

    /// No login follows it.
    pub async fn close(&self) -> Result<(), ApiError> {
        let mut held = self.login.held.lock().await;
        let link = &self.login.link;
        held.is_closed = true;
        let Some(token) = held.token.take() else { return Ok(()) };
        let token = sensitive(&token)?;
        let ended = match self.login.api {
            Api::Soap => {
                let this = link.content().await?.session_manager.markup("_this");
                link.soap("Logout", vec![this], Some(&token)).await.map(drop)
            }
            Api::Tagging => link.rest(Method::DELETE, &["session"], None, (REST_SESSION, token)).await,
        };
        ended.or_else(|error| if error.code == NOT_AUTHENTICATED { Ok(()) } else { Err(error) })
    }
}

fn sensitive(text: &str) -> Result<HeaderValue, ApiError> {
    let mut value = HeaderValue::try_from(text).map_err(http::Error::from)?;
    value.set_sensitive(true);
    Ok(value)
}

impl Login {
    async fn open(&self, Credentials { user, password }: &Credentials) -> Result<String, ApiError> {
        let token = match self.api {
            Api::Soap => {
                let arguments = vec![
                    self.link.content().await?.session_manager.markup("_this"),
                    Markup::text("userName", user),
                    Markup::text("password", password.expose_secret()),
                ];
                self.link.soap("Login", arguments, None).await?.1.unwrap_or_default()
            }
            Api::Tagging => {
                let pair = BASE64_STANDARD.encode(format!("{user}:{}", password.expose_secret()));
                let proof = (header::AUTHORIZATION, sensitive(&format!("Basic {pair}"))?);
                self.link.rest(Method::POST, &["session"], None, proof).await?
            }
        };
        if token.is_empty() { Err(ApiError::unreadable("it holds no session")) } else { Ok(token) }
    }
}

impl TokenSource for Login {
    const HEADER: (HeaderName, &str) = (header::COOKIE, "");

    async fn log_in(&self) -> Result<Token, Error> {
        let mut held = self.held.lock().await;
        if held.is_closed {
            return Err(Error::Transport("the process is stopping".into()));
        }
        let credentials = self.credentials.read();
        let earlier = held.refusal.as_ref().filter(|refusal| refusal.credentials == credentials);
        if let Some(resting) = earlier.filter(|refusal| refusal.at.elapsed() < refusal.rest) {
            return Err(resting.error.clone());
        }
        let rest = earlier.map_or(FIRST_REST, |refusal| (refusal.rest * 2).min(LONGEST_REST));
        let failure = match self.open(&credentials).await {
            Ok(secret) => {
                (held.token, held.refusal) = (Some(secret.clone()), None);
                // A session ends only by lying idle, or with its vCenter.
                return Ok(Token { secret, lifetime: Duration::MAX });
            }
            Err(failure) => failure,
        };
        let cause = redact::without(&failure.message, &[credentials.password.expose_secret()]);
        if failure.class != ErrorClass::Denied {
            return Err(Error::Transport(format!("cannot log in: {cause}")));
        }
        let error = Error::Login(format!(
            "the login is refused ({}). Check the user and password; unless they change, they are tried \
             again {} s after the refusal",
            cause.trim_end_matches('.'),
            rest.as_secs()
        ));
        held.refusal = Some(Refusal { credentials, error: error.clone(), at: Instant::now(), rest });
        Err(error)
    }
}
