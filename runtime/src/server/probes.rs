//! A plain-text port that answers only gRPC health, since the kubelet's probes cannot use TLS.

use std::net::SocketAddr;

use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};

use super::{Listener, ServeError, health_server};
use crate::CancellationToken;

const READY: &str = "ready";

/// The service "" is liveness. The service "ready" serves from [`Probes::ready`] until `stop`.
#[derive(Default)]
pub struct Probes {
    is_ready: CancellationToken,
}

impl Probes {
    /// Serves for the rest of the process's life, so that a draining process is not taken for dead.
    pub async fn serve(&self, address: SocketAddr, stop: CancellationToken) -> Result<(), ServeError> {
        let listener = Listener::bind(address, true).await?;
        let health = HealthReporter::new();
        health.set_service_status(READY, ServingStatus::NotServing).await;
        tracing::info!(address = %listener.address, "serving health");
        tokio::spawn(listener.accept(Routes::new(health_server(health.clone())), CancellationToken::new()));
        let is_ready = self.is_ready.clone();
        tokio::spawn(async move {
            if stop.run_until_cancelled(is_ready.cancelled()).await.is_some() {
                health.set_service_status(READY, ServingStatus::Serving).await;
                stop.cancelled().await;
                health.set_service_status(READY, ServingStatus::NotServing).await;
            }
        });
        Ok(())
    }

    pub fn ready(&self) {
        self.is_ready.cancel();
    }
}
