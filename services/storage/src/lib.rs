//! The storage service: a gRPC face over one backend per cloud.

pub mod azure;
mod backend;
pub mod gce;
mod grpc;
pub mod openstack;
mod parameters;
mod refusals;
mod size;
mod validate;

pub use backend::{Backend, Run};
pub use grpc::{Storage, serve};
