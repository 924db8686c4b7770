//! Every test that spans crates or processes, in one binary to keep builds cheap.
//!
//! Names such as `f07_...` refer to the field failures in docs/testing.md.

mod arm_client;
mod backend;
mod controller;
mod election;
mod field_failures;
mod gateway;
mod recordings;
mod simulator;
mod takeover;
