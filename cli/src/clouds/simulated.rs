//! What the clouds' `simulate` functions share.

use std::{fs, path::Path};

use anyhow::Context;
use cloudgate_simulators::{data_plane::Network, https::Server};

/// A cloud that is being served.
pub struct Simulated {
    /// Dropping them stops them.
    pub _servers: Vec<Server>,
    /// What the cloud does with packets at this moment.
    pub network: Box<dyn Fn() -> Network + Send + Sync>,
}

/// Writes each file's text under its name. The last should be the config, which is what scripts wait for.
pub fn write_files(folder: &Path, files: &[(&str, &str)]) -> anyhow::Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text)))
        .with_context(|| format!("cannot write to {}", folder.display()))
}

pub fn announce(cloud: &str, server: &Server, config: &Path, ca: &Path) {
    let config = config.display();
    let ca = ca.display();
    tracing::info!(url = %server.url(), "simulating {cloud}; use --cloud-config {config} and SSL_CERT_FILE={ca}");
}
