//! `cloudgate simulate`: a simulated cloud alone.

use anyhow::Context;
use cloudgate_runtime::CancellationToken;
use cloudgate_simulators::data_plane::DataPlane;

use crate::{
    args::Simulation,
    clouds::{on_cloud, simulated::Simulated},
};

pub async fn run(simulation: Simulation, stop: CancellationToken) -> anyhow::Result<()> {
    let temporary = tempfile::tempdir()?;
    let folder = simulation.config_dir.as_deref().unwrap_or(temporary.path());
    // It comes first, since the cloud may be asked to listen on its gateway's address.
    let data_plane = match simulation.forward {
        true => Some(DataPlane::open().await.context("--forward")?),
        false => None,
    };
    let cloud: Simulated = on_cloud!(simulation.cloud, simulate(&simulation, folder))?;
    match data_plane {
        Some(data_plane) => {
            stop.run_until_cancelled(data_plane.follow(&cloud.network))
                .await
                .transpose()
                .context("--forward")?;
        }
        None => stop.cancelled().await,
    }
    Ok(())
}
