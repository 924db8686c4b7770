//! The route service: a gRPC face over one backend per cloud.

pub mod azure;
mod backend;
mod grpc;
mod validate;

pub use backend::{Backend, Node, Outcome, Request};
pub use grpc::{Routes, serve};
