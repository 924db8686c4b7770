//! vSphere: its config file, sessions, and the few calls that nodes need. All of them only read.

mod client;
mod cloud_init;
mod collector;
pub mod config;
mod datacenters;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod link;
mod session;
mod tags;
mod transport;
mod uuid;
pub mod vm;
mod xml;

pub use client::VCenter;
pub use cloudgate_http::{Environment, ErrorClass};
pub use collector::Reference;
pub use config::{Config, ConfigError};
pub use error::ApiError;
pub use tags::Tag;
pub use uuid::Uuid;

/// Makes a client for each vCenter that uses the real network. They log in on first use.
pub fn connect(config: &Config, environment: &Environment) -> Result<Vec<VCenter>, ConfigError> {
    let connect = |server: &config::Server| match transport::new(&server.tls, environment) {
        Ok(transport) => Ok(VCenter::over(config, server, transport)),
        Err(problem) => Err(config.error(format!("vCenter {}: {problem}", server.name))),
    };
    config.servers.iter().map(connect).collect()
}

/// Ends the sessions, of which a vCenter has only so many. One that does not answer is left to expire them.
pub async fn log_out(vcenters: &[VCenter]) {
    let all = futures::future::join_all(vcenters.iter().map(VCenter::log_out));
    let _ = tokio::time::timeout(std::time::Duration::from_secs(3), all).await;
}
