//! Prometheus metrics. Any crate records them through `opentelemetry::global::meter`.

use std::net::SocketAddr;

use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::{Registry, TextEncoder};
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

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
