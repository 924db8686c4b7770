//! `cloudgate simulate`: a simulated cloud alone.

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use cloudgate_runtime::CancellationToken;
use cloudgate_simulators::{azure, https::Server, openstack};

use crate::{
    args::{Provider, Simulation},
    processes::ANY_LOOPBACK_PORT,
};

pub async fn run(simulation: Simulation, stop: CancellationToken) -> anyhow::Result<()> {
    let temporary = tempfile::tempdir()?;
    let folder = simulation.config_dir.as_deref().unwrap_or(temporary.path());
    let _servers = match simulation.cloud {
        Provider::Azure => start_azure(&simulation, folder).await?,
        Provider::Gce => crate::gce::simulate(&simulation, folder).await?,
        Provider::Openstack => start_openstack(&simulation, folder).await?,
        Provider::Vsphere => anyhow::bail!("cloudgate has no simulator of vSphere; use VMware's vcsim"),
    };
    stop.cancelled().await;
    Ok(())
}

pub fn announce(cloud: &str, server: &Server, config: &Path, ca: &Path) {
    let (config, ca) = (config.display(), ca.display());
    tracing::info!(url = %server.url(), "simulating {cloud}; use --cloud-config {config} and SSL_CERT_FILE={ca}");
}

async fn start_azure(simulation: &Simulation, folder: &Path) -> anyhow::Result<Vec<Server>> {
    use azure::{Overlap, Settings, Simulator};
    let simulator = Simulator::with_cluster(Settings {
        write_time: simulation.write_time,
        page_size: simulation.page_size.into(),
        rate_limits: !simulation.no_rate_limits,
        overlap: if simulation.cancel_overlapping { Overlap::CancelOlder } else { Overlap::RefuseNewer },
        most_public_addresses: simulation.public_ip_quota,
        ..Settings::default()
    })?;
    simulator.raise_rate_limits(simulation.rate_limit_factor);
    simulator.add_fleet(simulation.machines, simulation.scale_sets, simulation.scale_set_size);
    let server = simulator
        .serve_as(simulation.listen, simulation.certificate_dir.as_deref())
        .await
        .with_context(|| format!("cannot listen on {}", simulation.listen))?;
    let files = azure::write_config_files(&server, folder)
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    let metadata = simulator.serve_metadata(ANY_LOOPBACK_PORT).await?;
    tracing::info!("simulating the instance metadata service; use AZURE_IMDS_ENDPOINT={}", metadata.url());
    announce("Azure", &server, &files.cloud_config, &files.ca);
    Ok(vec![server, metadata])
}

async fn start_openstack(simulation: &Simulation, folder: &Path) -> anyhow::Result<Vec<Server>> {
    use openstack::{ROUTER, Settings, Simulator};
    ensure!(simulation.scale_sets == 0, "--scale-sets: OpenStack has none");
    ensure!(!simulation.cancel_overlapping, "--cancel-overlapping: OpenStack always refuses the newer write");
    let (write_time, page_size) = (simulation.write_time, simulation.page_size.into());
    let simulator = Simulator::new(Settings { write_time, page_size, ..Settings::default() });
    for index in 0..simulation.machines {
        simulator.add_server(&format!("node-{index}"))?;
    }
    let handle = move |request| {
        let simulator = simulator.clone();
        async move { simulator.handle(request).await }
    };
    let server = Server::start(simulation.listen, simulation.certificate_dir.as_deref(), handle)
        .await
        .with_context(|| format!("cannot listen on {}", simulation.listen))?;
    let (config, ca) = (folder.join("cloud.conf"), folder.join("ca.pem"));
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(&ca, &server.ca_pem))
        .and_then(|()| {
            fs::write(
                &config,
                format!("{}\n[Route]\nrouter-id={ROUTER}\n", openstack::cloud_conf(&server.url())),
            )
        })
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    announce("OpenStack", &server, &config, &ca);
    Ok(vec![server])
}
