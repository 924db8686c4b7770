//! What the services share. They never call each other.

#[cfg(feature = "azure")]
pub mod azure;
mod class;
pub mod evidence;
#[cfg(feature = "gce")]
pub mod gce;
pub mod listing;
#[cfg(feature = "openstack")]
pub mod openstack;
#[cfg(feature = "gce")]
pub mod outages;
#[cfg(feature = "azure")]
pub mod retry_budget;
#[cfg(feature = "azure")]
pub mod settle;
pub mod validate;
#[cfg(feature = "vsphere")]
pub mod vsphere;
pub mod withdraw;
