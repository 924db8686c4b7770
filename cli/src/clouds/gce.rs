//! Compute Engine's backends and simulator.

use std::path::Path;

use anyhow::{Context, Error, ensure};
use cloudgate_gce::{Compute, Config};
use cloudgate_http::Environment;
use cloudgate_instances::gce::Gce as Instances;
use cloudgate_loadbalancer::gce::{self as balancing, Gce as Balancers};
use cloudgate_routes::gce::Gce as Routes;
use cloudgate_runtime::{CancellationToken, client::Channel, server::Listener};
use cloudgate_simulators::{
    gce::{Settings, Simulator, ZONES, gce_conf},
    https::Server,
};
use cloudgate_storage::gce::PersistentDisks;
use serde_json::Value;

use super::{
    Connected, Serving, Startup, local_channel, local_routes,
    simulated::{Simulated, announce, write_files},
};
use crate::args::{ANY_LOOPBACK_PORT, Capability, Simulation, gce::Flags, metadata};

struct Gce {
    config: Config,
    compute: Compute,
    flags: Flags,
}

pub async fn connect(startup: Startup<'_>) -> anyhow::Result<Box<dyn Connected>> {
    let config = Config::load(startup.flags.config_file())?;
    startup.report(&config.warnings, &config.without_effect);
    let compute = cloudgate_gce::connect(&config, &Environment::of_process()).await?;
    tokio::spawn(try_login(compute.clone()));
    Ok(Box::new(Gce { config, compute, flags: startup.flags.gce.clone() }))
}

/// An idle cluster would otherwise show a refused login only when it next needs the cloud.
async fn try_login(compute: Compute) {
    let location = compute.location();
    match compute.zones().await {
        Ok(_) => tracing::info!(
            project = location.project,
            region = location.region,
            "logged in to Compute Engine"
        ),
        Err(error) => tracing::error!("cannot read Compute Engine: {error}"),
    }
}

impl Gce {
    fn instances(&self) -> Instances {
        Instances::new(&self.config, self.compute.clone(), self.flags.enable_multi_project)
    }

    fn balancers(&self) -> Balancers {
        let flags = balancing::Flags {
            leaves_external: self.flags.enable_rbs_default_l4_netlb,
            annotates: self.flags.enable_l4_lb_annotations,
            denies: self.flags.enable_l4_deny_firewall,
            probe_ranges: self.flags.cloud_provider_gce_lb_src_cidrs.clone(),
            proxy_ranges: self.flags.cloud_provider_gce_l7lb_src_cidrs.clone(),
        };
        Balancers::new(&self.config, self.compute.clone(), flags)
    }
}

impl Connected for Gce {
    fn serving(
        &self,
        capability: Capability,
        listener: Listener,
        stop: CancellationToken,
    ) -> anyhow::Result<Serving> {
        let config = &self.config;
        let compute = self.compute.clone();
        Ok(match capability {
            Capability::Loadbalancer => {
                Box::pin(cloudgate_loadbalancer::serve(listener, self.balancers(), stop))
            }
            Capability::Routes => {
                Box::pin(cloudgate_routes::serve(listener, Routes::new(config, compute), stop))
            }
            Capability::Instances => Box::pin(cloudgate_instances::serve(listener, self.instances(), stop)),
            Capability::Storage => {
                Box::pin(cloudgate_storage::serve(listener, PersistentDisks::new(config, compute), stop))
            }
        })
    }

    fn node_services(&self) -> Channel {
        local_channel(self.instances(), local_routes(Routes::new(&self.config, self.compute.clone())))
    }
}

pub async fn metadata(args: &metadata::Args) -> anyhow::Result<Value> {
    let host = std::env::var("GCE_METADATA_HOST").ok().filter(|_| args.metadata_endpoint.is_none());
    let endpoint = host.map_or_else(|| args.endpoint().into(), |host| format!("http://{host}"));
    cloudgate_gce::metadata::report(&endpoint).await.map_err(Error::msg)
}

pub async fn simulate(simulation: &Simulation, folder: &Path) -> anyhow::Result<Simulated> {
    ensure!(simulation.scale_sets == 0, "--scale-sets: Compute Engine has none");
    ensure!(
        !simulation.cancel_overlapping,
        "--cancel-overlapping: Compute Engine always refuses the newer write"
    );
    let write_time = simulation.write_time;
    let page_size = simulation.page_size.into();
    let settings = Settings { write_time, page_size, keeps_records: false, ..Settings::default() };
    let base_path = settings.base_path;
    let simulator = Simulator::new(settings);
    simulator.set_quota("forwardingRules", simulation.public_ip_quota);
    for (index, zone) in (0..simulation.machines).zip(ZONES.iter().cycle()) {
        let instance = simulator.add_instance(&format!("node-{index}"), zone);
        let pods = format!("10.4.{index}.0/24");
        simulator.set_alias_ranges(instance["selfLink"].as_str().unwrap_or_default(), [pods]);
    }
    if simulation.forward {
        simulator.allow_internal_traffic().map_err(|refusal| Error::msg(refusal.message))?;
    }
    let served = simulator.clone();
    let handle = move |request| {
        let simulator = served.clone();
        async move { simulator.handle(request).await }
    };
    let metadata = Server::start_plain(ANY_LOOPBACK_PORT, handle.clone()).await?;
    let server = Server::start(simulation.listen, simulation.certificate_dir.as_deref(), handle)
        .await
        .with_context(|| format!("cannot listen on {}", simulation.listen))?;
    let config = gce_conf(&format!("{}{base_path}", server.url()));
    let ca = folder.join("ca.pem");
    let exports = format!("export GCE_METADATA_HOST={} SSL_CERT_FILE='{}'\n", metadata.address, ca.display());
    write_files(folder, &[("ca.pem", &server.ca_pem), ("env", &exports), ("gce.conf", &config)])?;
    tracing::info!("simulating the metadata server; use GCE_METADATA_HOST={}", metadata.address);
    announce("Compute Engine", &server, &folder.join("gce.conf"), &ca);
    Ok(Simulated { _servers: vec![server, metadata], network: Box::new(move || simulator.network()) })
}
