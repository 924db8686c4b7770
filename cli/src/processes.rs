//! Wiring the parts into each kind of process.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, anyhow};
use cloudgate_azure::{Config, Environment};
use cloudgate_gateway::Capability;
use cloudgate_loadbalancer::azure::Azure;
use cloudgate_proto::loadbalancer;
use cloudgate_runtime::{
    CancellationToken,
    client::{Address, Channel},
    server::{Listener, ServeError},
};
use cloudgate_simulators::azure::{Overlap, Settings, Simulator, write_config_files};
use tokio::task::JoinHandle;

use crate::args::{self, Cloud, Controllers, Listen, Provider, Simulation};

pub const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

async fn bind(listen: &Listen, default: &str) -> anyhow::Result<Listener> {
    Ok(Listener::bind(listen.listen.map_or_else(|| default.parse(), Ok)?, listen.insecure_plaintext).await?)
}

fn address_of(listener: &Listener) -> anyhow::Result<Address> {
    listener.address.to_string().parse().map_err(|problem: String| anyhow!(problem))
}

fn name_settings_without_effect(settings: impl Iterator<Item = String>) {
    let settings: Vec<String> = settings.collect();
    if !settings.is_empty() {
        tracing::info!("these settings have no effect: {}", settings.join(", "));
    }
}

async fn backend(cloud: &Cloud, flags_without_effect: Vec<String>) -> anyhow::Result<Azure> {
    let Provider::Azure = cloud.cloud_provider;
    let environment = Environment::of_process();
    let config = Config::load(&cloud.cloud_config, &environment)?;
    for warning in &config.warnings {
        tracing::warn!("{}: {warning}", cloud.cloud_config.display());
    }
    name_settings_without_effect(
        flags_without_effect.into_iter().chain(config.without_effect.iter().cloned()),
    );
    Ok(Azure::connect(&config, &environment).await?)
}

pub async fn load_balancers(cloud: Cloud, listen: Listen, stop: CancellationToken) -> anyhow::Result<()> {
    let Some(backend) = stop.run_until_cancelled(backend(&cloud, Vec::new())).await.transpose()? else {
        return Ok(());
    };
    Ok(cloudgate_loadbalancer::serve(bind(&listen, args::LOAD_BALANCERS).await?, backend, stop).await?)
}

pub async fn gateway(listen: Listen, load_balancers: Address, stop: CancellationToken) -> anyhow::Result<()> {
    let capabilities = vec![Capability::new(loadbalancer::v1::SERVICE_NAME, load_balancers)];
    Ok(cloudgate_gateway::serve(bind(&listen, args::GATEWAY).await?, capabilities, stop).await?)
}

pub async fn controller(gateway: Address, flags: Controllers, stop: CancellationToken) -> anyhow::Result<()> {
    let options = flags.options()?;
    name_settings_without_effect(flags.without_effect());
    let client = cloudgate_controllers::connect(flags.kubeconfig.as_deref(), flags.master.as_deref()).await?;
    Ok(cloudgate_controllers::run(client, Channel::new(&gateway), options, stop, async {}).await?)
}

/// The services and a gateway in this process, still speaking gRPC to each other.
pub struct Stack {
    pub gateway: Address,
    stop: CancellationToken,
    serving: JoinHandle<Result<((), ()), ServeError>>,
}

impl Stack {
    /// If serving fails, `stop_process` is cancelled.
    pub async fn start(
        backend: Azure,
        listen: &Listen,
        stop_process: &CancellationToken,
    ) -> anyhow::Result<Self> {
        let front = match bind(listen, args::GATEWAY).await {
            Err(error) if listen.listen.is_none() => {
                tracing::warn!("{error:#}; taking a free port");
                Listener::bind(ANY_LOOPBACK_PORT, false).await?
            }
            bound => bound?,
        };
        let back = Listener::bind(ANY_LOOPBACK_PORT, false).await?;
        let (gateway, stop) = (address_of(&front)?, CancellationToken::new());
        let capabilities = vec![Capability::new(loadbalancer::v1::SERVICE_NAME, address_of(&back)?)];
        let both = futures::future::try_join(
            cloudgate_loadbalancer::serve(back, backend, stop.clone()),
            cloudgate_gateway::serve(front, capabilities, stop.clone()),
        );
        let on_end = stop_process.clone().drop_guard();
        let serving = tokio::spawn(async move {
            let _on_end = on_end;
            both.await
        });
        Ok(Self { gateway, stop, serving })
    }

    /// Returns once the cloud writes that have started have ended.
    pub async fn stop(self) -> anyhow::Result<()> {
        self.stop.cancel();
        self.serving.await??;
        Ok(())
    }
}

pub async fn standalone(
    cloud: Cloud,
    flags: Controllers,
    listen: Listen,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let options = flags.options()?;
    let connecting = backend(&cloud, flags.without_effect().collect());
    let Some(backend) = stop.run_until_cancelled(connecting).await.transpose()? else { return Ok(()) };
    let client = cloudgate_controllers::connect(flags.kubeconfig.as_deref(), flags.master.as_deref()).await?;
    let stack = Stack::start(backend, &listen, &stop).await?;
    let (channel, mut served) = (Channel::new(&stack.gateway), Ok(()));
    cloudgate_controllers::run(client, channel, options, stop, async { served = stack.stop().await }).await?;
    served
}

pub async fn simulate(simulation: Simulation, stop: CancellationToken) -> anyhow::Result<()> {
    let Provider::Azure = simulation.cloud;
    let simulator = Simulator::with_cluster(Settings {
        write_time: simulation.write_time,
        page_size: simulation.page_size.into(),
        rate_limits: !simulation.no_rate_limits,
        overlap: if simulation.cancel_overlapping { Overlap::CancelOlder } else { Overlap::RefuseNewer },
        ..Settings::default()
    })?;
    let server = simulator
        .serve(simulation.listen)
        .await
        .with_context(|| format!("cannot listen on {}", simulation.listen))?;
    let temporary = tempfile::tempdir()?;
    let folder = simulation.config_dir.as_deref().unwrap_or(temporary.path());
    let files = write_config_files(&server, folder)
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    let (config, ca) = (files.cloud_config.display(), files.ca.display());
    tracing::info!(url = %server.url(), "simulating Azure; use --cloud-config {config} and SSL_CERT_FILE={ca}");
    stop.cancelled().await;
    Ok(())
}
