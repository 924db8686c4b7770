//! OpenStack's backends and simulator.

use std::path::Path;

use anyhow::{Context, Error, ensure};
use cloudgate_http::Environment;
use cloudgate_instances::openstack::Nova;
use cloudgate_loadbalancer::openstack::Octavia;
use cloudgate_openstack::{Config, config::Metadata};
use cloudgate_routes::openstack::Neutron;
use cloudgate_runtime::{CancellationToken, client::Channel, server::Listener};
use cloudgate_simulators::{
    https::Server,
    openstack::{ROUTER, Settings, Simulator, cloud_conf},
};
use cloudgate_storage::openstack::Cinder;
use serde_json::Value;

use super::{
    Connected, Serving, Startup, local_channel, local_routes,
    simulated::{Simulated, announce, write_files},
};
use crate::args::{Capability, Simulation, metadata};

struct OpenStack {
    config: Config,
    client: cloudgate_openstack::OpenStack,
}

pub async fn connect(startup: Startup<'_>) -> anyhow::Result<Box<dyn Connected>> {
    let environment = Environment::of_process();
    let config = Config::load(startup.config_file()?, &environment)?;
    startup.report(&config.warnings, &config.without_effect);
    let client = cloudgate_openstack::connect(&config, &environment)?;
    tokio::spawn(try_login(client.clone()));
    Ok(Box::new(OpenStack { config, client }))
}

/// An idle cluster would otherwise show a wrong password only when it next needs the cloud.
async fn try_login(client: cloudgate_openstack::OpenStack) {
    match client.project_id().await {
        Ok(project) => tracing::info!(project, "logged in to OpenStack"),
        Err(error) => tracing::error!("cannot log in to OpenStack: {}", error.message),
    }
}

impl Connected for OpenStack {
    fn serving(
        &self,
        capability: Capability,
        listener: Listener,
        stop: CancellationToken,
    ) -> anyhow::Result<Serving> {
        let config = &self.config;
        let client = self.client.clone();
        Ok(match capability {
            Capability::Loadbalancer => {
                Box::pin(cloudgate_loadbalancer::serve(listener, Octavia::new(config, client), stop))
            }
            Capability::Routes => {
                Box::pin(cloudgate_routes::serve(listener, Neutron::new(config, client), stop))
            }
            Capability::Instances => {
                Box::pin(cloudgate_instances::serve(listener, Nova::new(config, client), stop))
            }
            Capability::Storage => {
                Box::pin(cloudgate_storage::serve(listener, Cinder::new(config, client), stop))
            }
        })
    }

    fn node_services(&self) -> Channel {
        let Self { config, client } = self;
        local_channel(Nova::new(config, client.clone()), local_routes(Neutron::new(config, client.clone())))
    }

    fn check_routes(&self) -> anyhow::Result<()> {
        if self.config.router_id.is_none() {
            tracing::warn!("{}", self.config.error("[Route] router-id: is not set, so no routes are made"));
        }
        Ok(())
    }
}

pub async fn metadata(args: &metadata::Args) -> anyhow::Result<Value> {
    let order = Metadata::load(args.cloud_config.as_deref())?.search_order;
    cloudgate_openstack::metadata::report(&order, &args.config_drive, args.endpoint())
        .await
        .map_err(Error::msg)
}

pub async fn simulate(simulation: &Simulation, folder: &Path) -> anyhow::Result<Simulated> {
    ensure!(simulation.scale_sets == 0, "--scale-sets: OpenStack has none");
    ensure!(!simulation.cancel_overlapping, "--cancel-overlapping: OpenStack always refuses the newer write");
    let write_time = simulation.write_time;
    let page_size = simulation.page_size.into();
    let simulator = Simulator::new(Settings { write_time, page_size, ..Settings::default() });
    for index in 0..simulation.machines {
        simulator.add_server(&format!("node-{index}"))?;
    }
    if simulation.forward {
        simulator.allow_internal_traffic()?;
    }
    let served = simulator.clone();
    let handle = move |request| {
        let simulator = served.clone();
        async move { simulator.handle(request).await }
    };
    let server = Server::start(simulation.listen, simulation.certificate_dir.as_deref(), handle)
        .await
        .with_context(|| format!("cannot listen on {}", simulation.listen))?;
    let config = format!("{}\n[Route]\nrouter-id={ROUTER}\n", cloud_conf(&server.url()));
    write_files(folder, &[("ca.pem", &server.ca_pem), ("cloud.conf", &config)])?;
    announce("OpenStack", &server, &folder.join("cloud.conf"), &folder.join("ca.pem"));
    Ok(Simulated { _servers: vec![server], network: Box::new(move || simulator.network()) })
}
