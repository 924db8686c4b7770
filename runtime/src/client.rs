//! Connecting to another cloudgate process.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use cloudgate_proto::{MAX_MESSAGE_BYTES, instances, loadbalancer, routes};
use futures::future::BoxFuture;
use tonic::{Code, Status, service::Routes};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tower::{Service, ServiceExt};
use tracing::Instrument;

pub use crate::address::Address;
use crate::{
    call::{Request, Response},
    replicas::{Peer, Replicas, Spread},
    tls::{Identity, Tls},
};

/// The way to the gateway. Calls go to any replica that is healthy, and carry the current trace.
#[derive(Clone)]
pub struct Channel(Way);

#[derive(Clone)]
enum Way {
    Remote(Arc<Replicas>),
    Local(Routes),
}

impl Channel {
    pub fn new(address: &Address) -> Self {
        Self::with_tls(address, None)
    }

    pub fn with_tls(address: &Address, tls: Option<Tls>) -> Self {
        Replicas::new(address, Peer { service: "", tls: tls.map(|tls| (tls, Identity::Gateway)) }).into()
    }

    /// Calls services in this process, with no socket.
    pub fn local(routes: Routes) -> Self {
        Self(Way::Local(routes.prepare()))
    }

    /// Asks the gateway about one gRPC service. The error says why it cannot be called.
    pub async fn check_health(&self, service: &str) -> Result<(), String> {
        let mut request = tonic::Request::new(HealthCheckRequest { service: service.into() });
        request.set_timeout(Duration::from_secs(10));
        match HealthClient::new(self.clone()).check(request).await {
            Ok(reply) if reply.get_ref().status() == ServingStatus::Serving => Ok(()),
            Ok(_) => Err(format!("the gateway reaches no replica of {service}")),
            Err(status) if status.code() == Code::NotFound => Err(format!("the gateway offers no {service}")),
            Err(status) => Err(status.message().into()),
        }
    }

    pub fn instances(&self) -> instances::v1::Client<Self> {
        instances::v1::Client::new(self.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn storage(&self) -> cloudgate_proto::storage::v1::Client<Self> {
        cloudgate_proto::storage::v1::Client::new(self.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn routes(&self) -> routes::v1::Client<Self> {
        routes::v1::Client::new(self.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn http_load_balancers(&self) -> loadbalancer::v1::HttpClient<Self> {
        loadbalancer::v1::HttpClient::new(self.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn load_balancers(&self) -> loadbalancer::v1::Client<Self> {
        loadbalancer::v1::Client::new(self.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    }
}

impl From<Replicas> for Channel {
    fn from(replicas: Replicas) -> Self {
        Self(Way::Remote(replicas.into()))
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Channel")
    }
}

impl Service<Request> for Channel {
    type Response = Response;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let way = self.0.clone();
        let sending = async move {
            match way {
                Way::Remote(replicas) => replicas.send(request, Spread::Any).await,
                Way::Local(routes) => routes.oneshot(request).await.map_err(|never| match never {}),
            }
        };
        Box::pin(sending.in_current_span())
    }
}
