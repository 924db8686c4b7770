//! A span for each request that goes out. Queries, headers and bodies may hold secrets and are left out.

use tracing::Instrument;

use crate::{Client, Error, Middleware, Request, Response, send};

pub struct Trace;

impl Middleware for Trace {
    async fn call(&self, request: Request, next: Client) -> Result<Response, Error> {
        let span = tracing::info_span!(
            "cloud",
            http.request.method = %request.method(),
            url.path = request.uri().path(),
            http.response.status_code = tracing::field::Empty,
        );
        let reply = send(&next, request).instrument(span.clone()).await;
        if let Ok(response) = &reply {
            span.record("http.response.status_code", response.status().as_u16());
        }
        tracing::debug!(parent: &span, error = reply.as_ref().err().map(tracing::field::display), "cloud call ended");
        reply
    }
}
