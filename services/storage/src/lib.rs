//! The storage service: a gRPC face over one backend per cloud.

pub mod azure;
mod backend;
mod grpc;
mod parameters;
mod size;
mod validate;

pub use backend::{Backend, Run};
pub use grpc::{Storage, serve};
