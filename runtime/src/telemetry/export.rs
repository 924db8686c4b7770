//! Sending spans by OTLP over gRPC, as the standard `OTEL_*` variables say.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::Uri;
use hyper_util::rt::TokioIo;
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SpanData, SpanExporter},
};
use rustls::{ClientConfig, crypto::aws_lc_rs, pki_types::ServerName};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};
use tower::BoxError;

use crate::tls::pem::Pem;

/// An empty variable counts as unset.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The setting for traces, or else the one for all signals.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// Whether spans are to be sent. An error is a way of sending them that is not supported.
pub(super) fn is_wanted() -> Result<bool, String> {
    let is = |name, value| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
        return Ok(false);
    }
    let exporter = variable("OTEL_TRACES_EXPORTER");
    if let Some(other) = exporter.as_ref().filter(|name| !name.eq_ignore_ascii_case("otlp")) {
        return Err(format!("OTEL_TRACES_EXPORTER is {other:?}, and only otlp and none are supported"));
    }
    let is_wanted = exporter.is_some() || setting("ENDPOINT").is_some();
    match setting("PROTOCOL").filter(|protocol| is_wanted && !protocol.eq_ignore_ascii_case("grpc")) {
        Some(other) => Err(format!("OTEL_EXPORTER_OTLP_PROTOCOL is {other:?}, and only grpc is supported")),
        None => Ok(is_wanted),
    }
}

pub(super) fn exporter() -> Result<impl SpanExporter, BoxError> {
    let mut builder = opentelemetry_otlp::SpanExporter::builder().with_tonic();
    if let Some(url) = https_endpoint() {
        builder = builder.with_channel(tls_channel(url)?);
    }
    Ok(Reporting { inner: builder.build()?, is_failing: AtomicBool::new(false) })
}

/// An endpoint without a scheme means TLS, unless `OTEL_EXPORTER_OTLP_INSECURE` is true.
fn https_endpoint() -> Option<String> {
    let endpoint = setting("ENDPOINT")?;
    match endpoint.split_once("://") {
        Some((scheme, _)) => scheme.eq_ignore_ascii_case("https").then_some(endpoint),
        None if setting("INSECURE").is_some_and(|value| value.eq_ignore_ascii_case("true")) => None,
        None => Some(format!("https://{endpoint}")),
    }
}

fn tls_channel(url: String) -> Result<Channel, BoxError> {
    let file = |name| setting(name).map(|path| Pem::read(Path::new(&path))).transpose();
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?;
    let builder = match file("CERTIFICATE")? {
        Some(authorities) => builder.with_root_certificates(authorities.roots()?),
        None => builder.with_platform_verifier()?,
    };
    let mut config = match (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
        (Some(chain), Some(key)) => builder.with_client_auth_cert(chain.certificates()?, key.key()?)?,
        (None, None) => builder.with_no_client_auth(),
        _ => return Err("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY must be set together".into()),
    };
    config.alpn_protocols = vec![b"h2".into()];
    let connector = TlsConnector::from(Arc::new(config));
    let connect = tower::service_fn(move |uri: Uri| {
        let connector = connector.clone();
        async move {
            let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
            let socket = TcpStream::connect((host.clone(), uri.port_u16().unwrap_or(443))).await?;
            Ok::<_, BoxError>(TokioIo::new(connector.connect(ServerName::try_from(host)?, socket).await?))
        }
    });
    let wait =
        Duration::from_millis(setting("TIMEOUT").and_then(|millis| millis.parse().ok()).unwrap_or(10_000));
    let endpoint = Endpoint::from_shared(url).map_err(|_| "OTEL_EXPORTER_OTLP_ENDPOINT is not a URL")?;
    Ok(endpoint.timeout(wait).connect_timeout(wait).connect_with_connector_lazy(connect))
}

/// Says once when spans start being lost.
#[derive(Debug)]
struct Reporting {
    inner: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.inner.export(batch).await;
        if let (false, Err(error)) = (self.is_failing.swap(result.is_err(), Ordering::Relaxed), &result) {
            tracing::warn!("dropping spans until the collector takes them: {error}");
        }
        // The SDK would log an error for every batch.
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}
