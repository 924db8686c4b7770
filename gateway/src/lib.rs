//! The gateway: one address for every capability. It forwards calls without decoding them, and answers
//! health and reflection itself.

pub mod access;
mod upstream;

use std::{future::ready, sync::Arc};

use axum::{extract::Request, routing::post};
use cloudgate_runtime::{
    CancellationToken,
    client::Address,
    server::{Listener, services_with},
};
use tonic::{Status, body::Body, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};

use self::upstream::Upstream;

pub const DEFAULT_MAX_CALLS: u16 = 4096;

/// A gRPC service, and the processes that answer it and the others of its package.
#[derive(Clone, Debug)]
pub struct Capability {
    pub service: &'static str,
    /// `None` switches it off.
    pub address: Option<Address>,
    pub max_calls: u16,
}

impl Capability {
    pub fn new(service: &'static str, address: Address) -> Self {
        Self { service, address: Some(address), max_calls: DEFAULT_MAX_CALLS }
    }
}

/// If the listener has TLS, so have the connections to the services.
pub async fn serve(listener: Listener, capabilities: Vec<Capability>, stop: CancellationToken) {
    let mut names = Vec::new();
    let reporter = HealthReporter::new();
    let mut router = Routes::default().into_axum_router();
    let mut watchers = tokio::task::JoinSet::new();
    for Capability { service, address, max_calls } in capabilities {
        let upstream =
            address.map(|address| Arc::new(Upstream::new(service, &address, max_calls, listener.tls())));
        for service in services_with(service) {
            let path = format!("/{service}/{{method}}");
            let Some(upstream) = upstream.clone() else {
                let refusal = Status::unimplemented(format!("{service} is switched off in this gateway"));
                router = router.route(&path, post(move || ready(refusal.into_http::<Body>())));
                continue;
            };
            names.push(service);
            reporter.set_service_status(service, ServingStatus::NotServing).await;
            let forward =
                move |request: Request| async move { upstream.forward(request.map(Body::new)).await };
            router = router.route(&path, post(forward));
        }
        if let Some(upstream) = upstream {
            watchers.spawn(upstream.report_health(reporter.clone()));
        }
    }
    tracing::info!(address = %listener.address, "gateway listening");
    listener.into_gateway(access::allows).serve(Routes::from(router), &names, reporter, stop).await
}
