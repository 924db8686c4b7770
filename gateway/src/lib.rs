//! The gateway: one address for every capability. It forwards calls without decoding them, and answers
//! health and reflection itself.

mod forward;
mod health;

use cloudgate_runtime::{
    CancellationToken,
    client::{Address, Channel},
    server::{Listener, ServeError},
};
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};

/// A gRPC service, and the process that answers it.
#[derive(Clone, Debug)]
pub struct Capability {
    service: &'static str,
    address: Address,
    channel: Channel,
}

impl Capability {
    pub fn new(service: &'static str, address: Address) -> Self {
        Self { service, channel: Channel::new(&address), address }
    }
}

pub async fn serve(
    listener: Listener,
    capabilities: Vec<Capability>,
    stop: CancellationToken,
) -> Result<(), ServeError> {
    let names: Vec<&str> = capabilities.iter().map(|capability| capability.service).collect();
    let reporter = HealthReporter::new();
    let mut router = Routes::default().into_axum_router();
    let mut watchers = tokio::task::JoinSet::new();
    for capability in capabilities {
        reporter.set_service_status(capability.service, ServingStatus::NotServing).await;
        watchers.spawn(health::mirror(capability.clone(), reporter.clone()));
        let path = format!("/{}/{{method}}", capability.service);
        router = router.route(&path, axum::routing::post(move |request| forward::call(capability, request)));
    }
    tracing::info!(address = %listener.address, "gateway listening");
    listener.serve(Routes::from(router), &names, reporter, stop).await
}
