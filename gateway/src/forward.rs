//! Passing a call on as bytes.

use cloudgate_runtime::{Failure, failure::with_causes};
use tonic::{Code, Status, body::Body};
use tower::ServiceExt;

use crate::Capability;

pub async fn call(capability: Capability, request: axum::extract::Request) -> http::Response<Body> {
    capability.channel.oneshot(request.map(Body::new)).await.unwrap_or_else(|error| {
        let cause = with_causes(&error);
        let message = format!("{} at {} does not answer: {cause}", capability.service, capability.address);
        // The channel enforces the caller's `grpc-timeout` itself.
        let status = match Status::from_error(Box::new(error)).code() {
            Code::Cancelled if cause.contains("Timeout expired") => Status::deadline_exceeded(message),
            _ => Failure::new(Code::Unavailable, "ServiceUnavailable", message).into(),
        };
        status.into_http()
    })
}
