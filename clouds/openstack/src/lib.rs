//! OpenStack: its config files, logins and a REST client for its services.

mod catalog;
mod client;
pub mod compute;
pub mod config;
mod error;
mod login;
pub mod metadata;
mod provider_id;
mod target;
mod transport;

pub use client::OpenStack;
pub use cloudgate_http::{Environment, ErrorClass};
pub use config::{Config, ConfigError};
pub use error::ApiError;
pub use provider_id::ProviderId;
pub use target::{At, Service};

/// Makes a client that uses the real network. It logs in on first use.
pub fn connect(config: &Config, environment: &Environment) -> Result<OpenStack, ConfigError> {
    let transport = transport::new(config, environment).map_err(|problem| config.error(problem))?;
    Ok(OpenStack::over(config, transport))
}
