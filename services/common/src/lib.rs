//! What the services share. They never call each other.

pub mod azure;
pub mod settle;
pub mod validate;
