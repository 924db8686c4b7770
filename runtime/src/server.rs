//! Serving gRPC with health, reflection and tracing.

use std::{io, net::SocketAddr};

use tokio::net::TcpListener;
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};
use tonic_health::{
    ServingStatus,
    server::{HealthReporter, HealthService},
};

use crate::{CancellationToken, shutdown, telemetry};

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error(
        "{0} is not a loopback address, and anyone who reaches it could change the cloud; \
         pass --insecure-plaintext to listen there all the same"
    )]
    Exposed(SocketAddr),
    #[error("cannot set up reflection")]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error("the gRPC server failed")]
    Transport(#[from] tonic::transport::Error),
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub async fn bind(address: SocketAddr, allow_exposed_plaintext: bool) -> Result<Self, ServeError> {
        if !address.ip().is_loopback() && !allow_exposed_plaintext {
            return Err(ServeError::Exposed(address));
        }
        let failed = |error| ServeError::Listen(address, error);
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Self { address: socket.local_addr().map_err(failed)?, socket })
    }

    /// Serves one capability until `stop`. `drain` then gets a bounded time to finish its cloud writes.
    pub async fn serve_capability(
        self,
        routes: Routes,
        name: &str,
        drain: impl Future<Output = ()>,
        stop: CancellationToken,
    ) -> Result<(), ServeError> {
        let health = HealthReporter::new();
        health.set_service_status(name, ServingStatus::Serving).await;
        tracing::info!(address = %self.address, "{name} listening");
        let draining = async {
            stop.cancelled().await;
            health.set_service_status(name, ServingStatus::NotServing).await;
            if tokio::time::timeout(shutdown::GRACE, drain).await.is_err() {
                tracing::warn!(
                    "stopping while cloud writes are still under way; the next start picks them up"
                );
            }
            Ok(())
        };
        let names = [name];
        tokio::try_join!(self.serve(routes, &names, health.clone(), stop.clone()), draining).map(|_| ())
    }

    /// Serves `routes`, which answer the gRPC services named in `services`, until `stop`.
    /// Calls under way then get a bounded time to finish.
    pub async fn serve(
        self,
        routes: Routes,
        services: &[&str],
        health: HealthReporter,
        stop: CancellationToken,
    ) -> Result<(), ServeError> {
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(cloudgate_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                // Lets grpcurl print error details.
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET);
            let own = ["grpc.health.v1.Health"];
            services.iter().chain(&own).fold(builder, |builder, name| builder.with_service_name(*name))
        };
        let health =
            tonic_health::pb::health_server::HealthServer::new(HealthService::from_health_reporter(health));
        let routes = routes
            .add_service(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        let serving = Server::builder()
            .trace_fn(telemetry::server_span)
            // A controller sends one call for each Service, all at once.
            .max_concurrent_streams(Some(10_000))
            .http2_max_pending_accept_reset_streams(Some(10_000))
            .add_routes(routes)
            .serve_with_incoming_shutdown(
                TcpIncoming::from(self.socket).with_nodelay(Some(true)),
                stop.cancelled(),
            );
        let out_of_time = async {
            stop.cancelled().await;
            tokio::time::sleep(shutdown::GRACE).await;
        };
        tokio::select! {
            served = serving => Ok(served?),
            () = out_of_time => Ok(()),
        }
    }
}
