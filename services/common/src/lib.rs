//! What the services share about each cloud. They never call each other.

pub mod azure;
