//! The load balancer service: a gRPC face over one backend per cloud.
// No one cloud uses all that they share.
#![cfg_attr(
    not(all(feature = "azure", feature = "gce", feature = "openstack")),
    allow(dead_code, unused_imports)
)]

mod access;
#[cfg(feature = "azure")]
pub mod azure;
mod backend;
#[cfg(test)]
mod examples;
#[cfg(any(test, fuzzing))]
mod fuzz;
#[cfg(feature = "gce")]
pub mod gce;
mod grpc;
mod guard;
mod http;
mod lookalikes;
#[cfg(feature = "openstack")]
pub mod openstack;
mod refusals;
mod spelling;
mod validate;

pub use backend::{Backend, Nodes, Request, Survey, Witness};
pub use grpc::{LoadBalancers, serve};
pub use http::{HttpBackend, HttpLoadBalancers, HttpRequest};
