//! Serving gRPC with mutual TLS, health, reflection, traces and metrics.

mod connections;
mod handler;
mod probes;
mod reflection;
mod size;

use std::{io, net::SocketAddr, time::Duration};

pub use handler::{METHODS, services_with};
pub use probes::Probes;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};

use self::handler::Handler;
use crate::{
    CancellationToken, shutdown,
    tls::{Identity, Tls},
};

/// On a health reply, when the server started, in microseconds since 1970.
pub(crate) const STARTED_HEADER: &str = "cloudgate-started";
/// Far above a stream's window, so that callers who do not read their replies hold up no others.
pub(crate) const CONNECTION_WINDOW: u32 = 1 << 30;
pub(crate) const PING_PERIOD: Duration = Duration::from_secs(10);

/// Whether an identity may call the method at a path.
pub type Policy = fn(Identity, &str) -> bool;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error(
        "{0} is not a loopback address, and anyone who reaches it could change the cloud; \
         give `serve` or `gateway` a --tls-dir, or pass --insecure-plaintext to listen there all the same"
    )]
    Exposed(SocketAddr),
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    tls: Option<Tls>,
    policy: Policy,
    server: &'static str,
    is_read_only: bool,
}

fn health_server(reporter: HealthReporter) -> HealthServer<HealthService> {
    HealthServer::new(HealthService::from_health_reporter(reporter))
}

impl Listener {
    pub async fn bind(address: SocketAddr, allow_exposed_plaintext: bool) -> Result<Self, ServeError> {
        if !address.ip().is_loopback() && !allow_exposed_plaintext {
            return Err(ServeError::Exposed(address));
        }
        let failed = |error| ServeError::Listen(address, error);
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        let policy = |caller, _: &str| caller == Identity::Gateway;
        Ok(Self { socket, address, tls: None, policy, server: "service", is_read_only: false })
    }

    /// Listens with mutual TLS, and answers only the gateway.
    pub async fn bind_tls(address: SocketAddr, tls: Tls) -> Result<Self, ServeError> {
        Ok(Self { tls: Some(tls), ..Self::bind(address, true).await? })
    }

    /// Under TLS, answers those whom `policy` allows.
    pub fn into_gateway(self, policy: Policy) -> Self {
        Self { policy, server: "gateway", ..self }
    }

    /// If set, refuses every caller the methods that write or return a secret, with or without TLS.
    pub fn read_only(self, is_read_only: bool) -> Self {
        Self { is_read_only, ..self }
    }

    pub fn tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }

    /// Serves one capability until `stop`. `drain` then gets a bounded time to finish its cloud writes.
    pub async fn serve_capability(
        self,
        routes: Routes,
        name: &str,
        drain: impl Future<Output = ()>,
        stop: CancellationToken,
    ) {
        let health = HealthReporter::new();
        let names = Vec::from_iter(services_with(name));
        for name in &names {
            health.set_service_status(name, ServingStatus::Serving).await;
        }
        tracing::info!(address = %self.address, "{name} listening");
        let draining = async {
            stop.cancelled().await;
            for name in &names {
                health.set_service_status(name, ServingStatus::NotServing).await;
            }
            if tokio::time::timeout(shutdown::GRACE, drain).await.is_err() {
                tracing::warn!(
                    "stopping while cloud writes are still under way; the next start picks them up"
                );
            }
        };
        tokio::join!(self.serve(routes, &names, health.clone(), stop.clone()), draining);
    }

    /// Serves `routes`, which answer the gRPC services named in `services`, until `stop`.
    /// Calls under way then get a bounded time to finish.
    pub async fn serve(
        self,
        routes: Routes,
        services: &[&str],
        health: HealthReporter,
        stop: CancellationToken,
    ) {
        let routes = reflection::add_to(routes.add_service(health_server(health)), services);
        self.accept(routes, stop).await;
    }

    async fn accept(self, routes: Routes, stop: CancellationToken) {
        let handler = Handler::new(routes, self.policy, self.server, self.is_read_only);
        connections::accept(self.socket, self.tls, handler, stop).await;
    }
}
