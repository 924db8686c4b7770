//! Every test that spans crates or processes, in one binary to keep builds cheap.
//!
//! Names such as `f07_...` refer to the field failures in docs/testing.md.

mod azure;
mod chart;
mod controller;
mod differential;
mod election;
mod field_failures;
mod formats;
mod gateway;
mod gce;
mod identity;
mod nodes;
mod openstack;
mod operator;
mod oversize;
mod transport;
mod vsphere;
