//! The `cloudgate` binary: arguments and wiring.
// No one cloud uses all that they share.
#![cfg_attr(
    not(all(feature = "azure", feature = "gce", feature = "openstack", feature = "vsphere")),
    allow(dead_code)
)]

#[cfg(not(any(feature = "azure", feature = "gce", feature = "openstack", feature = "vsphere")))]
compile_error!("choose a cloud with --features: azure, gce, openstack or vsphere");

mod args;
mod bootstrap;
mod check;
mod clouds;
mod command_line;
mod csi;
#[cfg(feature = "azure")]
mod demo;
mod metadata;
mod orphan;
mod plan;
mod processes;
mod simulate;

use std::process::ExitCode;

use anyhow::{Context, anyhow};
use clap::Parser;
use cloudgate_runtime::{
    metrics,
    server::Probes,
    shutdown,
    telemetry::{self, LogFormat},
};

use crate::{
    args::Capability,
    command_line::{Cli, Command},
};

fn main() -> ExitCode {
    let cli = Cli::parse_from(std::env::args_os().map(args::hyphenated));
    // The work is waiting on networks. More threads would only cost memory on a large machine.
    // Even on one core, a second thread answers health checks while the first plans.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let log_format = cli.log_format;
    let ended = runtime.map_err(Into::into).and_then(|runtime| {
        let ended = runtime.block_on(run(cli));
        #[cfg(feature = "vsphere")]
        runtime.block_on(clouds::vsphere::log_out());
        // Dropping it would wait for any DNS look-up that hangs.
        runtime.shutdown_background();
        ended
    });
    ended.unwrap_or_else(|error| {
        if log_format == LogFormat::Json && tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{error:#}");
        } else {
            eprintln!("cloudgate: {error:#}");
        }
        ExitCode::from(2)
    })
}

async fn run(Cli { command, metrics_listen, health_listen, log_format }: Cli) -> anyhow::Result<ExitCode> {
    let (process, log_filter) = match &command {
        Command::Serve { capability: Capability::Loadbalancer, .. } => ("loadbalancer", "info"),
        Command::Serve { capability: Capability::Routes, .. } => ("routes", "info"),
        Command::Serve { capability: Capability::Instances, .. } => ("instances", "info"),
        Command::Serve { capability: Capability::Storage, .. } => ("storage", "info"),
        Command::Plan(_) => ("plan", "warn"),
        Command::DeleteOrphan(_) => ("delete-orphan", "warn"),
        Command::Check(_) => ("check", "error"),
        Command::Csi(_) => ("csi", "info"),
        Command::Bootstrap(_) => ("bootstrap", "info"),
        Command::Metadata(_) => ("metadata", "warn"),
        Command::Gateway { .. } => ("gateway", "info"),
        Command::Controller { .. } => ("controller", "info"),
        Command::Standalone { .. } => ("standalone", "info"),
        Command::Simulate(_) => ("simulator", "info"),
        Command::Demo { .. } => ("demo", "warn"),
    };
    let _telemetry = telemetry::init(process, log_filter, log_format)
        .map_err(|error| anyhow!("cannot export traces: {error}"))?;
    if let Some(address) = metrics_listen {
        metrics::serve(address).map_err(|error| anyhow!("--metrics-listen {address}: {error}"))?;
    }
    let stop = shutdown::on_signal()?;
    let probes = Probes::default();
    if let Some(address) = health_listen {
        probes.serve(address, stop.clone()).await.context("--health-listen")?;
    }
    // Those that others call are ready once they listen. A controller is ready while it waits for the Lease.
    if !matches!(command, Command::Serve { .. } | Command::Gateway { .. }) {
        probes.ready();
    }
    let ended = match command {
        Command::Plan(args) => return plan::run(args, stop).await,
        Command::Check(args) => return check::run(args, stop).await,
        Command::DeleteOrphan(args) => orphan::run(args, stop).await,
        Command::Csi(args) => csi::run(args, stop).await,
        Command::Bootstrap(args) => bootstrap::run(args, stop).await,
        Command::Serve { capability, cloud, listen, tls, read_only } => {
            processes::service(capability, cloud, listen, tls, read_only, &probes, stop).await
        }
        Command::Gateway { listen, services, tls, read_only } => {
            processes::gateway(listen, services, tls, read_only, &probes, stop).await
        }
        Command::Metadata(args) => metadata::run(args, stop).await,
        Command::Controller { gateway, controllers } => {
            processes::controller(gateway, controllers, stop).await
        }
        Command::Standalone { cloud, controllers, listen } => {
            processes::standalone(cloud, controllers, listen, stop).await
        }
        Command::Simulate(simulation) => simulate::run(simulation, stop).await,
        #[cfg(feature = "azure")]
        Command::Demo { once, listen } => demo::run(once, listen, stop).await,
        #[cfg(not(feature = "azure"))]
        Command::Demo { .. } => Err(clouds::not_built("azure")),
    };
    ended.map(|()| ExitCode::SUCCESS)
}
