//! Prometheus metrics. Any crate records them through [`meter`] or `opentelemetry::global::meter`.

use std::{net::SocketAddr, sync::LazyLock};

use opentelemetry::metrics::{Histogram, Meter};
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::{Registry, TextEncoder};
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

/// From a forwarded read to the slowest cloud write.
const SECONDS: [f64; 13] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 180.0, 900.0];

pub fn meter() -> &'static Meter {
    static METER: LazyLock<Meter> = LazyLock::new(|| opentelemetry::global::meter("cloudgate"));
    &METER
}

pub(crate) fn seconds(name: &'static str, description: &'static str) -> Histogram<f64> {
    meter()
        .f64_histogram(name)
        .with_unit("s")
        .with_description(description)
        .with_boundaries(SECONDS.into())
        .build()
}

/// Serves `/metrics` over plain HTTP for the rest of the process's life. Call it before any is recorded.
pub fn serve(address: SocketAddr) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let registry = Registry::new();
    let exporter = opentelemetry_prometheus::exporter().with_registry(registry.clone()).build()?;
    opentelemetry::global::set_meter_provider(SdkMeterProvider::builder().with_reader(exporter).build());
    let scrape = move || {
        std::future::ready(TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default())
    };
    let routes = Routes::from(axum::Router::new().route("/metrics", axum::routing::get(scrape)));
    let incoming = TcpIncoming::bind(address)?;
    tracing::info!(url = %format_args!("http://{}/metrics", incoming.local_addr()?), "serving metrics");
    tokio::spawn(Server::builder().accept_http1(true).add_routes(routes).serve_with_incoming(incoming));
    Ok(())
}
