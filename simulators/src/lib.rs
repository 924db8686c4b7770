//! Strict stand-ins for cloud APIs. They share no code or types with the clients that they judge.

pub mod azure;
pub mod gce;
pub mod https;
pub mod openstack;
mod reply;
