//! Google Compute Engine: its config file, logins and a REST client.

mod client;
pub mod config;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod instance;
mod link;
mod location;
mod login;
pub mod metadata;
mod operation;

use std::{path::Path, time::Duration};

pub use client::{Compute, Query, Verb};
pub use cloudgate_http::{Environment, ErrorClass};
pub use config::{Config, ConfigError};
pub use error::ApiError;
pub use instance::Instance;
pub use link::{Collection, Link, is_name, region_of};
pub use location::Location;

/// A wait for an operation is answered after up to two minutes.
const TIMEOUT: Duration = Duration::from_secs(150);

/// Makes a client that uses the real network. What the config leaves out is asked of the metadata server.
pub async fn connect(config: &Config, environment: &Environment) -> Result<Compute, ConfigError> {
    let extra_cas = environment.get("SSL_CERT_FILE").map(Path::new);
    let transport = cloudgate_http::transport::configured(extra_cas, Default::default(), TIMEOUT);
    Compute::over(config, environment, transport.map_err(|error| config.error(error.to_string()))?).await
}
