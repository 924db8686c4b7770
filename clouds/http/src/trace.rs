//! A span and metrics for each request that goes out. Queries, headers and bodies may hold secrets and are
//! left out.

use std::sync::LazyLock;

use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Histogram},
};
use tokio::time::Instant;
use tracing::{Instrument, field::Empty};

use crate::{Client, Error, Middleware, Request, Response, send};

static REQUESTS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    let meter = global::meter("cloudgate");
    meter.u64_counter("cloudgate.cloud.requests").with_description("Requests sent to the cloud").build()
});
static DURATION: LazyLock<Histogram<f64>> = LazyLock::new(|| {
    global::meter("cloudgate")
        .f64_histogram("cloudgate.cloud.request_duration")
        .with_unit("s")
        .with_description("How long the cloud took to answer")
        .with_boundaries(vec![0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0])
        .build()
});

pub struct Trace;

impl Middleware for Trace {
    async fn call(&self, request: Request, next: Client) -> Result<Response, Error> {
        let span = tracing::info_span!(
            "cloud",
            otel.kind = "client",
            otel.status_code = Empty,
            http.request.method = %request.method(),
            server.address = request.uri().host(),
            url.path = request.uri().path(),
            http.response.status_code = Empty,
        );
        let method = KeyValue::new("method", request.method().to_string());
        let began = Instant::now();
        let reply = send(&next, request).instrument(span.clone()).await;
        let status = reply.as_ref().ok().map(|response| response.status().as_u16());
        span.record("http.response.status_code", status.map(i64::from));
        // Asking for what does not exist is routine.
        if status.is_none_or(|status| status >= 400 && status != 404) {
            span.record("otel.status_code", "error");
        }
        DURATION.record(began.elapsed().as_secs_f64(), std::slice::from_ref(&method));
        REQUESTS.add(
            1,
            &[method, KeyValue::new("status", status.map_or("none".into(), |status| status.to_string()))],
        );
        span.in_scope(|| {
            tracing::debug!(error = reply.as_ref().err().map(tracing::field::display), "cloud call ended");
        });
        reply
    }
}
