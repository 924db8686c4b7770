//! Logs on standard error, and traces over OTLP when `OTEL_EXPORTER_OTLP_ENDPOINT` is set.

use std::{collections::HashMap, io::IsTerminal};

use http::HeaderMap;
use opentelemetry::{propagation::TextMapPropagator, trace::TracerProvider};
use opentelemetry_otlp::{ExporterBuildError, SpanExporter};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{EnvFilter, layer::SubscriberExt, util::SubscriberInitExt};

const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// Sends the last spans when dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = self.0.take() {
            let _ = provider.shutdown();
        }
    }
}

/// Sets up logs and traces for the process. `RUST_LOG` overrides `default_filter`.
pub fn init(process: &str, default_filter: &str) -> Result<Telemetry, ExporterBuildError> {
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let provider = if is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
        let mut resource = Resource::builder();
        if !is_set("OTEL_SERVICE_NAME") {
            resource = resource.with_service_name(format!("cloudgate-{process}"));
        }
        let exporter = SpanExporter::builder().with_tonic().build()?;
        Some(
            SdkTracerProvider::builder()
                .with_resource(resource.build())
                .with_batch_exporter(exporter)
                .build(),
        )
    } else {
        None
    };
    let traces = provider
        .as_ref()
        .map(|provider| tracing_opentelemetry::layer().with_tracer(provider.tracer("cloudgate")));
    let logs = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal());
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default_filter));
    let _ = tracing_subscriber::registry().with(filter).with(logs.with_target(false)).with(traces).try_init();
    Ok(Telemetry(provider))
}

/// The span of an incoming call, as a child of its caller's.
pub(crate) fn server_span(request: &http::Request<()>) -> Span {
    let method = request.uri().path().trim_start_matches('/');
    if method.starts_with("grpc.") {
        return Span::none();
    }
    let span = tracing::info_span!("rpc", otel.name = method);
    let carrier: HashMap<String, String> = TRACE_HEADERS
        .into_iter()
        .filter_map(|name| Some((name.into(), request.headers().get(name)?.to_str().ok()?.into())))
        .collect();
    // Fails only when traces are off.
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
    use opentelemetry::trace::TraceContextExt;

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
            let trace_id = |span: &Span| span.context().span().span_context().trace_id();
            assert_ne!(trace_id(&caller), opentelemetry::TraceId::INVALID);
            assert_eq!(trace_id(&server_span(&request)), trace_id(&caller));
        });
    }
}
