//! Network resources as ARM sent them.
//!
//! A network PUT replaces the whole resource, and typed models drop the fields that they do not know.
//! So each resource keeps its JSON, shows a small typed view for decisions, and sends back every byte
//! that was not edited.

mod address;
mod balancer;
mod document;
mod index;
mod link;
mod region;
mod resource;
pub mod route_table;
mod security;
mod subnet;

pub use address::PublicAddress;
/// Typed builders for the entries that cloudgate owns. Never use them to send a fetched entry back.
pub use azure_mgmt_network::models;
pub use balancer::{Balancer, Frontend, Member, Pool, Rule};
pub use document::{Entries, Entry, FromArm, Reference, Shell, State};
pub use index::Index;
pub use link::PrivateLink;
pub(crate) use region::ComputeProvider;
pub use resource::Resource;
pub use security::{SecurityGroup, SecurityRule};
pub use subnet::Subnet;

/// An address that is yet to be allocated has only a version.
fn is_ipv6(address: Option<std::net::IpAddr>, version: Option<&str>) -> bool {
    address.map_or_else(
        || version.is_some_and(|version| version.eq_ignore_ascii_case("IPv6")),
        |address| address.is_ipv6(),
    )
}
