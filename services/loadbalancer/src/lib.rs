//! The load balancer service: a gRPC face over one backend per cloud.

pub mod azure;
mod backend;
#[cfg(any(test, fuzzing))]
mod fuzz;
pub mod gce;
mod grpc;
mod http;
pub mod openstack;
mod validate;

pub use backend::{Backend, Nodes, Request, Survey};
pub use grpc::{LoadBalancers, serve};
pub use http::{HttpBackend, HttpLoadBalancers, HttpRequest};
