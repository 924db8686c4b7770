//! Azure, on the simulator. The tests of the controllers use its helpers too.

mod client;
mod credentials;
pub mod instances;
pub mod load_balancers;
mod recordings;
mod routes;
mod simulator;
pub mod storage;
mod takeover;
