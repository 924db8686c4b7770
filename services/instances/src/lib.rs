//! The instance service: a gRPC face over one backend per cloud.
// No one cloud uses all that they share.
#![cfg_attr(
    not(all(feature = "azure", feature = "gce", feature = "openstack", feature = "vsphere")),
    allow(dead_code, unused_imports)
)]

#[cfg(feature = "azure")]
pub mod azure;
#[cfg(feature = "gce")]
pub mod gce;
mod grpc;
#[cfg(feature = "openstack")]
pub mod openstack;
#[cfg(feature = "vsphere")]
pub mod vsphere;

use cloudgate_common::listing;
use cloudgate_proto::instances::v1::{DescribeResponse, Metadata, Node, State};
use cloudgate_runtime::Failure;
pub use grpc::{Instances, serve};

/// What a cloud must provide. Calls that are made together should share their reads.
pub trait Backend: Send + Sync + 'static {
    fn describe(&self) -> DescribeResponse;

    fn metadata(&self, node: &Node) -> impl Future<Output = Result<Metadata, Failure>> + Send;

    /// Answers from reads that begin after the call does. Any doubt is an error, never `Gone`.
    fn state(&self, node: &Node) -> impl Future<Output = Result<State, Failure>> + Send;
}
