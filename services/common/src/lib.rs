//! What the services share. They never call each other.

pub mod azure;
pub mod patience;
pub mod settle;
pub mod validate;
