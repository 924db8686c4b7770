//! What the services share. They never call each other.

pub mod azure;
mod class;
pub mod gce;
pub mod listing;
pub mod openstack;
pub mod patience;
pub mod settle;
pub mod validate;
pub mod vsphere;
