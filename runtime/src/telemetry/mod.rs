//! Logs on standard error, and traces. Trace ids are made and passed on even if no span is exported,
//! since they also tie the logs of several processes and the Events together.

mod export;
mod logs;

use std::{collections::HashMap, time::Duration};

use http::HeaderMap;
pub use logs::LogFormat;
use opentelemetry::{
    propagation::TextMapPropagator,
    trace::{self, TraceContextExt, TraceId, TracerProvider},
};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tonic::Code;
use tower::BoxError;
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{FilterExt, Targets},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use self::export::variable;
use crate::call;

const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];
/// With the 25 s for cloud writes, this fits into Kubernetes' default grace.
const LAST_EXPORT: Duration = Duration::from_secs(2);
/// The SDK's 128 would leave out most requests of a large batch.
const MAX_LINKS: u32 = 10_000;

/// Sends the last spans when dropped.
pub struct Telemetry(SdkTracerProvider);

impl Drop for Telemetry {
    fn drop(&mut self) {
        let _ = self.0.shutdown_with_timeout(LAST_EXPORT);
    }
}

/// Sets up logs and traces for the process. `RUST_LOG` overrides `default_filter`, and filters only logs.
pub fn init(process: &str, default_filter: &str, format: LogFormat) -> Result<Telemetry, BoxError> {
    let mut provider = SdkTracerProvider::builder().with_resource(resource(process));
    let is_exported = export::is_wanted();
    if variable("OTEL_SPAN_LINK_COUNT_LIMIT").is_none() {
        provider = provider.with_max_links_per_span(MAX_LINKS);
    }
    if is_exported == Ok(true) {
        provider = provider.with_batch_exporter(export::exporter()?);
    }
    let provider = provider.build();
    let traces = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("cloudgate"))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_filter(Targets::new().with_target("cloudgate", Level::INFO));
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default_filter));
    // The SDK's chatter names the exporter's headers, which hold keys.
    let filter =
        filter.and(Targets::new().with_default(Level::TRACE).with_target("opentelemetry", Level::WARN));
    let _ =
        tracing_subscriber::registry().with(traces).with(logs::layer(format).with_filter(filter)).try_init();
    if let Err(problem) = is_exported {
        tracing::warn!("no spans are exported: {problem}");
    }
    Ok(Telemetry(provider))
}

fn resource(process: &str) -> Resource {
    let is_name = |pair: &str| pair.split('=').next().is_some_and(|key| key.trim() == "service.name");
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|pairs| pairs.split(',').any(is_name));
    let builder = Resource::builder();
    if is_named { builder } else { builder.with_service_name(format!("cloudgate-{process}")) }.build()
}

/// The id of the trace that `span` belongs to.
pub fn trace_id(span: &Span) -> Option<TraceId> {
    Some(span.context().span().span_context().trace_id()).filter(|id| *id != TraceId::INVALID)
}

/// Makes `span`, which has not been entered, the work of several requests: it links to each, and is the
/// child of one, so that a lone request's trace is a whole tree.
pub(crate) fn share<'a>(span: &Span, requests: impl Iterator<Item = &'a Span>) {
    let contexts = Vec::from_iter(requests.map(Span::context).filter(|context| context.has_active_span()));
    let sampled = contexts.iter().find(|context| context.span().span_context().is_sampled());
    if let Some(parent) = sampled.or(contexts.first()) {
        let _ = span.set_parent(parent.clone());
    }
    for context in &contexts {
        span.add_link(context.span().span_context().clone());
    }
}

/// Health and reflection get no span.
fn rpc_span(path: &str, kind: &'static str) -> Span {
    let (service, method) = call::split(path);
    if service.starts_with("grpc.") {
        return Span::none();
    }
    let span = tracing::info_span!("rpc", otel.name = path.trim_start_matches('/'), otel.kind = kind);
    span.set_attribute("rpc.system", "grpc");
    span.set_attribute("rpc.service", service.to_owned());
    span.set_attribute("rpc.method", method.to_owned());
    span
}

pub(crate) fn client_span(path: &str) -> Span {
    rpc_span(path, "client")
}

/// Gives what records a call's code in its span.
pub(crate) fn end_rpc(span: &Span) -> impl FnOnce(Code) + use<> {
    let span = span.clone();
    move |code| {
        span.set_attribute("rpc.grpc.status_code", code as i64);
        if code != Code::Ok {
            span.set_status(trace::Status::error(format!("{code:?}")));
        }
    }
}

/// The span of an incoming call, as a child of its caller's.
pub(crate) fn server_span<B>(request: &http::Request<B>) -> Span {
    let span = rpc_span(request.uri().path(), "server");
    let carrier: HashMap<String, String> = TRACE_HEADERS
        .into_iter()
        .filter_map(|name| Some((name.into(), request.headers().get(name)?.to_str().ok()?.into())))
        .collect();
    // Fails only when there is no span.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    span
}

/// Names the current span in the headers of an outgoing call.
pub(crate) fn inject(headers: &mut HeaderMap) {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    for name in TRACE_HEADERS {
        if let Some(value) = carrier.get(name).and_then(|value| value.parse().ok()) {
            headers.insert(name, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_continues_its_callers_trace() {
        let tracer = SdkTracerProvider::builder().build().tracer("test");
        let subscriber =
            tracing_subscriber::registry().with(tracing_opentelemetry::layer().with_tracer(tracer));
        tracing::subscriber::with_default(subscriber, || {
            let caller = tracing::info_span!("caller");
            let mut request = http::Request::builder().uri("/cloudgate.Example/Call").body(()).unwrap();
            caller.in_scope(|| inject(request.headers_mut()));
            assert!(trace_id(&caller).is_some());
            assert_eq!(trace_id(&server_span(&request)), trace_id(&caller));
        });
    }
}
