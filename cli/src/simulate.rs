//! `cloudgate simulate`: a simulated cloud alone.

use std::{fs, path::Path};

use anyhow::Context;
use cloudgate_runtime::CancellationToken;
use cloudgate_simulators::https::Server;

use crate::{args::Simulation, clouds::on_cloud};

pub async fn run(simulation: Simulation, stop: CancellationToken) -> anyhow::Result<()> {
    let temporary = tempfile::tempdir()?;
    let folder = simulation.config_dir.as_deref().unwrap_or(temporary.path());
    let _servers = on_cloud!(simulation.cloud, simulate(&simulation, folder))?;
    stop.cancelled().await;
    Ok(())
}

/// Writes each file's text under its name. The last should be the config, which is what scripts wait for.
pub fn write_files(folder: &Path, files: &[(&str, &str)]) -> anyhow::Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text)))
        .with_context(|| format!("cannot write to {}", folder.display()))
}

pub fn announce(cloud: &str, server: &Server, config: &Path, ca: &Path) {
    let (config, ca) = (config.display(), ca.display());
    tracing::info!(url = %server.url(), "simulating {cloud}; use --cloud-config {config} and SSL_CERT_FILE={ca}");
}
