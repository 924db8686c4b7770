//! The HTTP stack that cloud clients share. Each concern is one tower layer over buffered bodies.

pub mod bearer;
mod class;
mod config_error;
mod environment;
pub mod ini;
pub mod limits;
pub mod redact;
pub mod retry;
pub mod text;
pub mod throttle;
pub mod tls;
pub mod trace;
pub mod transport;
pub mod withdraw;
pub mod yaml;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use tower::{ServiceExt, util::BoxCloneSyncService};

pub use self::{class::ErrorClass, config_error::ConfigError, environment::Environment};

pub type Request = http::Request<Bytes>;
pub type Response = http::Response<Bytes>;
/// A stack of layers, or the transport under it.
pub type Client = BoxCloneSyncService<Request, Response, Error>;

/// Why a request got no usable reply. An HTTP error status is a reply.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request may or may not have reached the cloud.
    #[error("{0}")]
    Transport(String),
    #[error("the reply is {0}")]
    TooLarge(limits::Excess),
    /// The login server turned the credentials down.
    #[error("{0}")]
    Login(String),
    #[error("{0}")]
    Throttled(throttle::Notice),
    #[error("the write was held up until a request that it served had been called off, so it was not sent")]
    Withdrawn,
}

/// The logic of a layer: what to do with a request, given the stack below.
pub trait Middleware: Send + Sync + 'static {
    fn call(&self, request: Request, next: Client) -> impl Future<Output = Result<Response, Error>> + Send;
}

/// The tower layer of a middleware. Its state is shared by all clones of the stack.
pub struct Layer<M>(pub Arc<M>);

pub fn layer<M: Middleware>(middleware: M) -> Layer<M> {
    Layer(Arc::new(middleware))
}

impl<M: Middleware> tower::Layer<Client> for Layer<M> {
    type Service = Client;

    fn layer(&self, next: Client) -> Client {
        let middleware = self.0.clone();
        Client::new(tower::service_fn(move |request| {
            let middleware = middleware.clone();
            let next = next.clone();
            async move { middleware.call(request, next).await }
        }))
    }
}

pub async fn send(client: &Client, request: Request) -> Result<Response, Error> {
    client.clone().oneshot(request).await
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// `Retry-After`, as seconds or as a date. Capped at a day, so that adding it to a time cannot overflow.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let value = header(response, "retry-after")?.trim();
    let wait = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default()
        }
    };
    Some(wait.min(Duration::from_secs(86_400)))
}

#[cfg(test)]
mod testing {
    use std::sync::Mutex;

    use tokio::time::Instant;

    use super::*;

    pub type Seen = Arc<Mutex<Vec<(Duration, Request)>>>;

    pub fn reply(status: u16, headers: &[(&str, &str)]) -> Result<Response, Error> {
        let builder = headers
            .iter()
            .fold(http::Response::builder(), |builder, (name, value)| builder.header(*name, *value));
        Ok(builder.status(status).body(Bytes::new()).unwrap())
    }

    /// A transport that gives `replies` in turn and then 200s, and records when each request came.
    pub fn scripted(replies: Vec<Result<Response, Error>>) -> (Client, Seen) {
        let seen = Seen::default();
        let start = Instant::now();
        let record = seen.clone();
        let client = Client::new(tower::service_fn(move |request| {
            let mut record = record.lock().unwrap();
            record.push((start.elapsed(), request));
            std::future::ready(replies.get(record.len() - 1).cloned().unwrap_or_else(|| reply(200, &[])))
        }));
        (client, seen)
    }

    #[test]
    fn retry_after_reads_seconds_and_dates_and_survives_nonsense() {
        let wait =
            |value| retry_after(&reply(429, &[("retry-after", value)]).unwrap()).map(|wait| wait.as_secs());
        assert_eq!(wait("17"), Some(17));
        assert_eq!(wait("Sun, 06 Nov 1994 08:49:37 GMT"), Some(0));
        assert_eq!(wait("18446744073709551615"), Some(86_400));
        assert_eq!(wait("soon"), None);
    }
}
