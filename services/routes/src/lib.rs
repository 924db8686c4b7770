//! The route service: a gRPC face over one backend per cloud.

pub mod azure;
mod backend;
pub mod gce;
mod goal;
mod grpc;
pub mod openstack;
mod validate;

pub use backend::{Backend, Node, Outcome, Request};
pub use grpc::{Routes, serve};
