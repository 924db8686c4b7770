//! Network resources as ARM sent them.
//!
//! A network PUT replaces the whole resource, and typed models drop the fields that they do not know.
//! So each resource keeps its JSON, shows a small typed view for decisions, and sends back every byte
//! that was not edited.

mod address;
mod balancer;
mod document;
mod region;
pub mod route_table;
mod security;

pub use address::PublicAddress;
/// Typed builders for the entries that cloudgate owns. Never use them to send a fetched entry back.
pub use azure_mgmt_network::models;
pub use balancer::{Balancer, Frontend, Member, Pool, Rule};
pub use document::{Entries, Entry, FromArm, Reference, Shell, State};
pub(crate) use region::ComputeProvider;
pub use region::Subnet;
pub use security::{SecurityGroup, SecurityRule};
