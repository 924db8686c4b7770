//! Compute Engine: stock's own flags, and the simulator.

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use clap::{ArgAction, builder::BoolishValueParser};
use cloudgate_simulators::{
    gce::{Settings, Simulator, ZONES, gce_conf},
    https::Server,
};
use ipnet::Ipv4Net;

use crate::{args::Simulation, processes::ANY_LOOPBACK_PORT};

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
pub struct Flags {
    /// GCE: take a node's project from its provider ID
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true",
        action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    pub enable_multi_project: bool,
    /// GCE: leave new external Services to GKE's other controller
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true",
        action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    enable_rbs_default_l4_netlb: bool,
    /// GCE: name a Service's target pool or backend service in an annotation
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true",
        action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    enable_l4_lb_annotations: bool,
    /// GCE: deny all other traffic to an external Service's address
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true",
        action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    enable_l4_deny_firewall: bool,
    /// GCE: where health checks come from [default: Google's ranges]
    #[arg(long, value_name = "CIDRS", value_delimiter = ',')]
    cloud_provider_gce_lb_src_cidrs: Vec<Ipv4Net>,
    /// GCE: where HTTP(S) load balancers connect from [default: Google's ranges]
    #[arg(long, value_name = "CIDRS", value_delimiter = ',')]
    cloud_provider_gce_l7lb_src_cidrs: Vec<Ipv4Net>,
}

impl Flags {
    pub fn for_load_balancers(&self) -> cloudgate_loadbalancer::gce::Flags {
        cloudgate_loadbalancer::gce::Flags {
            leaves_external: self.enable_rbs_default_l4_netlb,
            annotates: self.enable_l4_lb_annotations,
            denies: self.enable_l4_deny_firewall,
            probe_ranges: self.cloud_provider_gce_lb_src_cidrs.clone(),
            proxy_ranges: self.cloud_provider_gce_l7lb_src_cidrs.clone(),
        }
    }
}

/// An idle cluster would otherwise show a refused login only when it next needs the cloud.
pub async fn try_login(compute: cloudgate_gce::Compute) {
    let site = compute.site();
    match compute.zones().await {
        Ok(_) => tracing::info!(project = site.project, region = site.region, "logged in to Compute Engine"),
        Err(error) => tracing::error!("cannot read Compute Engine: {error}"),
    }
}

pub async fn simulate(simulation: &Simulation, folder: &Path) -> anyhow::Result<Vec<Server>> {
    ensure!(simulation.scale_sets == 0, "--scale-sets: Compute Engine has none");
    ensure!(
        !simulation.cancel_overlapping,
        "--cancel-overlapping: Compute Engine always refuses the newer write"
    );
    let (write_time, page_size) = (simulation.write_time, simulation.page_size.into());
    let settings = Settings { write_time, page_size, keeps_records: false, ..Settings::default() };
    let (base_path, simulator) = (settings.base_path, Simulator::new(settings));
    simulator.set_quota("forwardingRules", simulation.public_ip_quota);
    for (index, zone) in (0..simulation.machines).zip(ZONES.iter().cycle()) {
        simulator.add_instance(&format!("node-{index}"), zone);
    }
    let handle = move |request| {
        let simulator = simulator.clone();
        async move { simulator.handle(request).await }
    };
    let metadata = Server::start_plain(ANY_LOOPBACK_PORT, handle.clone()).await?;
    let server = Server::start(simulation.listen, simulation.certificate_dir.as_deref(), handle)
        .await
        .with_context(|| format!("cannot listen on {}", simulation.listen))?;
    let (config, ca, variables) = (folder.join("gce.conf"), folder.join("ca.pem"), folder.join("env"));
    let exports = format!("export GCE_METADATA_HOST={} SSL_CERT_FILE='{}'\n", metadata.address, ca.display());
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(&ca, &server.ca_pem))
        .and_then(|()| fs::write(&variables, exports))
        .and_then(|()| fs::write(&config, gce_conf(&format!("{}{base_path}", server.url()))))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    tracing::info!("simulating the metadata server; use GCE_METADATA_HOST={}", metadata.address);
    crate::simulate::announce("Compute Engine", &server, &config, &ca);
    Ok(vec![server, metadata])
}
