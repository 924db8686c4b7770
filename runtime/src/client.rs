//! Connecting to another cloudgate process.

use std::{
    str::FromStr,
    task::{Context, Poll},
    time::Duration,
};

use cloudgate_proto::{MAX_MESSAGE_BYTES, instances, loadbalancer, routes};
use tonic::{
    body::Body,
    transport::{self, Endpoint},
};
use tower::Service;

use crate::telemetry;

/// Where a process listens, as `host:port`.
#[derive(Clone, Debug)]
pub struct Address(Box<Endpoint>);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let authority =
            text.parse::<http::uri::Authority>().ok().filter(|authority| authority.port().is_some());
        let endpoint =
            authority.and_then(|authority| Endpoint::from_shared(format!("http://{authority}")).ok());
        endpoint.map(|endpoint| Self(Box::new(endpoint))).ok_or_else(|| format!("{text:?} is not host:port"))
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.0.uri().authority().map_or("", |authority| authority.as_str()))
    }
}

/// A connection that is made on first use, made again when lost, and carries the current trace.
#[derive(Clone, Debug)]
pub struct Channel(transport::Channel);

impl Channel {
    pub fn new(address: &Address) -> Self {
        let endpoint = (*address.0).clone().connect_timeout(Duration::from_secs(3));
        // Calls can take minutes, so only pings can tell a frozen peer from a slow cloud.
        let pinging = endpoint.http2_keep_alive_interval(Duration::from_secs(10));
        Self(pinging.keep_alive_timeout(Duration::from_secs(10)).connect_lazy())
    }

    pub fn instances(&self) -> instances::v1::Client<Self> {
        instances::v1::Client::new(self.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn routes(&self) -> routes::v1::Client<Self> {
        routes::v1::Client::new(self.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn load_balancers(&self) -> loadbalancer::v1::Client<Self> {
        loadbalancer::v1::Client::new(self.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    }
}

impl Service<http::Request<Body>> for Channel {
    type Response = http::Response<Body>;
    type Error = transport::Error;
    type Future = transport::channel::ResponseFuture;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        telemetry::inject(request.headers_mut());
        self.0.call(request)
    }
}
