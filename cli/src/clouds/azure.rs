//! Azure's backends and simulator.

use std::path::Path;

use anyhow::{Context, Error};
use cloudgate_azure::{Arm, Config, Environment};
use cloudgate_instances::azure::Azure as Instances;
use cloudgate_loadbalancer::azure::{self as balancing, Azure as Balancers};
use cloudgate_routes::azure::Azure as Routes;
use cloudgate_runtime::{CancellationToken, client::Channel, server::Listener};
use cloudgate_simulators::azure::{Overlap, Settings, Simulator, write_config_files};
use cloudgate_storage::azure::Azure as Storage;
use serde_json::Value;

use super::{
    Connected, Serving, Startup, local_channel, local_routes,
    simulated::{Simulated, announce},
};
use crate::args::{ANY_LOOPBACK_PORT, Capability, Simulation, metadata};

pub struct Azure {
    pub config: Config,
    pub arm: Arm,
    pub claim_resource_groups: Vec<String>,
}

pub async fn connect(startup: Startup<'_>) -> anyhow::Result<Box<dyn Connected>> {
    let environment = Environment::of_process();
    let config = Config::load(startup.config_file()?, &environment)?;
    startup.report(&config.warnings, &config.without_effect);
    let arm = cloudgate_azure::connect(&config, &environment).await?;
    Ok(Box::new(Azure {
        config,
        arm,
        claim_resource_groups: startup.flags.storage.claim_resource_groups.clone(),
    }))
}

impl Connected for Azure {
    fn serving(
        &self,
        capability: Capability,
        listener: Listener,
        stop: CancellationToken,
    ) -> anyhow::Result<Serving> {
        let config = &self.config;
        let arm = self.arm.clone();
        Ok(match capability {
            Capability::Loadbalancer => Box::pin(cloudgate_loadbalancer::serve(
                listener,
                Balancers::new(balancing::Settings::new(config)?, arm),
                stop,
            )),
            Capability::Routes => Box::pin(cloudgate_routes::serve(listener, Routes::new(config, arm), stop)),
            Capability::Instances => {
                Box::pin(cloudgate_instances::serve(listener, Instances::new(config, arm), stop))
            }
            Capability::Storage => Box::pin(cloudgate_storage::serve(
                listener,
                Storage::new(config, arm, &self.claim_resource_groups),
                stop,
            )),
        })
    }

    fn node_services(&self) -> Channel {
        let Self { config, arm, .. } = self;
        local_channel(Instances::new(config, arm.clone()), local_routes(Routes::new(config, arm.clone())))
    }

    fn check_routes(&self) -> anyhow::Result<()> {
        if self.config.network.route_table.is_none() {
            return Err(self.config.error("routeTableName: must be set for the route controller").into());
        }
        Ok(())
    }
}

pub async fn metadata(args: &metadata::Args) -> anyhow::Result<Value> {
    cloudgate_azure::imds::report(args.endpoint()).await.map_err(Error::msg)
}

pub async fn simulate(simulation: &Simulation, folder: &Path) -> anyhow::Result<Simulated> {
    let simulator = Simulator::with_cluster(Settings {
        write_time: simulation.write_time,
        page_size: simulation.page_size.into(),
        ignores_conditions: simulation.ignore_conditions,
        rate_limits: !simulation.no_rate_limits,
        overlap: if simulation.cancel_overlapping { Overlap::CancelOlder } else { Overlap::RefuseNewer },
        max_public_addresses: simulation.public_ip_quota,
        ..Settings::default()
    })?;
    simulator.associate_route_table()?;
    if simulation.forward {
        simulator.associate_security_group()?;
    }
    simulator.raise_rate_limits(simulation.rate_limit_factor);
    simulator.add_fleet(simulation.machines, simulation.scale_sets, simulation.scale_set_size);
    let server = simulator
        .serve_as(simulation.listen, simulation.certificate_dir.as_deref())
        .await
        .with_context(|| format!("cannot listen on {}", simulation.listen))?;
    let files = write_config_files(&server, folder)
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    let metadata = simulator.serve_metadata(ANY_LOOPBACK_PORT).await?;
    tracing::info!("simulating the instance metadata service; use AZURE_IMDS_ENDPOINT={}", metadata.url());
    announce("Azure", &server, &files.cloud_config, &files.ca);
    Ok(Simulated { _servers: vec![server, metadata], network: Box::new(move || simulator.network()) })
}
