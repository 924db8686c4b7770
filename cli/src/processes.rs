//! Wiring the parts into each kind of process.

use std::{
    io::Write,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::{Context, anyhow};
use cloudgate_azure::{Arm, Config, Environment};
use cloudgate_gateway::Capability as Upstream;
use cloudgate_proto::{instances, loadbalancer, routes};
use cloudgate_runtime::{
    CancellationToken,
    client::{Address, Channel},
    server::{Listener, Probes, ServeError},
    tls::{Identity, Tls},
};
use cloudgate_simulators::azure::{Overlap, Settings, Simulator, write_config_files};
use futures::future::{BoxFuture, try_join_all};
use tokio::task::JoinHandle;

use crate::args::{self, Capability, Cloud, Controllers, Listen, Provider, Services, Simulation, TlsFolder};

pub const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

async fn bind(listen: &Listen, default: &str, tls: Option<Tls>) -> anyhow::Result<Listener> {
    let address = listen.listen.map_or_else(|| default.parse(), Ok)?;
    Ok(match tls {
        Some(tls) => Listener::bind_tls(address, tls).await?,
        None => Listener::bind(address, listen.insecure_plaintext).await?,
    })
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

pub async fn connect(cloud: &Cloud, flags_without_effect: Vec<String>) -> anyhow::Result<(Config, Arm)> {
    let Provider::Azure = cloud.cloud_provider;
    let environment = Environment::of_process();
    let config = Config::load(&cloud.cloud_config, &environment)?;
    for warning in &config.warnings {
        tracing::warn!("{}: {warning}", cloud.cloud_config.display());
    }
    name_settings_without_effect(
        flags_without_effect.into_iter().chain(config.without_effect.iter().cloned()),
    );
    let arm = cloudgate_azure::connect(&config, &environment).await?;
    Ok((config, arm))
}

pub type Serving = BoxFuture<'static, Result<(), ServeError>>;

impl Capability {
    pub fn service_name(self) -> &'static str {
        match self {
            Self::Loadbalancer => loadbalancer::v1::SERVICE_NAME,
            Self::Routes => routes::v1::SERVICE_NAME,
            Self::Instances => instances::v1::SERVICE_NAME,
            Self::Storage => crate::storage::SERVICE_NAME,
        }
    }

    fn default_address(self) -> &'static str {
        match self {
            Self::Loadbalancer => args::LOAD_BALANCERS,
            Self::Routes => args::ROUTES,
            Self::Instances => args::INSTANCES,
            Self::Storage => args::STORAGE,
        }
    }

    fn serving(
        self,
        listener: Listener,
        config: &Config,
        storage: &crate::storage::Options,
        arm: Arm,
        stop: CancellationToken,
    ) -> anyhow::Result<Serving> {
        Ok(match self {
            Self::Loadbalancer => {
                use cloudgate_loadbalancer::{azure, serve};
                Box::pin(serve(listener, azure::Azure::new(azure::Settings::new(config)?, arm), stop))
            }
            Self::Storage => crate::storage::serving(listener, storage, config, arm, stop)?,
            Self::Routes => Box::pin(cloudgate_routes::serve(
                listener,
                cloudgate_routes::azure::Azure::new(config, arm),
                stop,
            )),
            Self::Instances => Box::pin(cloudgate_instances::serve(
                listener,
                cloudgate_instances::azure::Azure::new(config, arm),
                stop,
            )),
        })
    }
}

pub async fn service(
    capability: Capability,
    cloud: Cloud,
    listen: Listen,
    tls: TlsFolder,
    probes: &Probes,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let tls = tls.load(Identity::serving(capability.service_name()))?;
    let Some((config, arm)) = stop.run_until_cancelled(connect(&cloud, Vec::new())).await.transpose()? else {
        return Ok(());
    };
    let listener = bind(&listen, capability.default_address(), tls).await?;
    let serving = capability.serving(listener, &config, &cloud.storage, arm, stop)?;
    probes.ready();
    Ok(serving.await?)
}

pub async fn gateway(
    listen: Listen,
    services: Services,
    tls: TlsFolder,
    probes: &Probes,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let all = [
        (Capability::Loadbalancer, services.loadbalancer),
        (Capability::Routes, services.routes),
        (Capability::Instances, services.instances),
        (Capability::Storage, services.storage),
    ];
    let upstreams = all.map(|(capability, args::Upstream(address))| Upstream {
        service: capability.service_name(),
        address,
        max_calls: services.max_calls,
    });
    let listener = bind(&listen, args::GATEWAY, tls.load(Some(Identity::Gateway))?).await?;
    probes.ready();
    Ok(cloudgate_gateway::serve(listener, upstreams.into(), stop).await?)
}

pub async fn metadata(provider: Provider, endpoint: &str, stop: CancellationToken) -> anyhow::Result<()> {
    let Provider::Azure = provider;
    let report =
        stop.run_until_cancelled(cloudgate_azure::imds::report(endpoint)).await.context("interrupted")?;
    Ok(writeln!(std::io::stdout(), "{:#}", report.map_err(|problem| anyhow!(problem))?)?)
}

pub async fn controller(
    gateway: args::Gateway,
    flags: Controllers,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let options = flags.options()?;
    name_settings_without_effect(flags.without_effect());
    let client = cloudgate_controllers::connect(flags.kubeconfig.as_deref(), flags.master.as_deref()).await?;
    Ok(cloudgate_controllers::run(client, gateway.channel()?, options, stop, async {}).await?)
}

/// The services and a gateway in this process, still speaking gRPC to each other.
pub struct Stack {
    pub gateway: Address,
    stop: CancellationToken,
    serving: JoinHandle<Result<Vec<()>, ServeError>>,
}

impl Stack {
    /// If serving fails, `stop_process` is cancelled.
    pub async fn start(
        config: &Config,
        storage: &crate::storage::Options,
        arm: &Arm,
        capabilities: &[Capability],
        listen: &Listen,
        stop_process: &CancellationToken,
    ) -> anyhow::Result<Self> {
        let front = match bind(listen, args::GATEWAY, None).await {
            Err(error) if listen.listen.is_none() => {
                tracing::warn!("{error:#}; taking a free port");
                Listener::bind(ANY_LOOPBACK_PORT, false).await?
            }
            bound => bound?,
        };
        let (gateway, stop) = (address_of(&front)?, CancellationToken::new());
        let (mut upstreams, mut servers) = (Vec::new(), Vec::new());
        for capability in capabilities {
            let back = Listener::bind(ANY_LOOPBACK_PORT, false).await?;
            upstreams.push(Upstream::new(capability.service_name(), address_of(&back)?));
            // One client for all, since they share one quota.
            servers.push(capability.serving(back, config, storage, arm.clone(), stop.clone())?);
        }
        servers.push(Box::pin(cloudgate_gateway::serve(front, upstreams, stop.clone())));
        let on_end = stop_process.clone().drop_guard();
        let serving = tokio::spawn(async move {
            let _on_end = on_end;
            try_join_all(servers).await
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

pub fn require_route_table(config: &Config, options: &cloudgate_controllers::Options) -> anyhow::Result<()> {
    if !options.routed_cidrs.is_empty() && config.network.route_table.is_none() {
        return Err(config.error("routeTableName: must be set for the route controller").into());
    }
    Ok(())
}

pub async fn standalone(
    cloud: Cloud,
    flags: Controllers,
    listen: Listen,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let options = flags.options()?;
    let connecting = connect(&cloud, flags.without_effect().collect());
    let Some((config, arm)) = stop.run_until_cancelled(connecting).await.transpose()? else { return Ok(()) };
    require_route_table(&config, &options)?;
    // Without their controller, load balancers are not served, so the config need not describe them.
    let mut capabilities = vec![Capability::Routes, Capability::Instances, Capability::Storage];
    capabilities.extend(options.service_controller.then_some(Capability::Loadbalancer));
    let stack = Stack::start(&config, &cloud.storage, &arm, &capabilities, &listen, &stop).await?;
    let client = cloudgate_controllers::connect(flags.kubeconfig.as_deref(), flags.master.as_deref()).await?;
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
        most_public_addresses: simulation.public_ip_quota,
        ..Settings::default()
    })?;
    simulator.raise_rate_limits(simulation.rate_limit_factor);
    simulator.add_fleet(simulation.machines, simulation.scale_sets, simulation.scale_set_size);
    let server = simulator
        .serve_as(simulation.listen, simulation.certificate_dir.as_deref())
        .await
        .with_context(|| format!("cannot listen on {}", simulation.listen))?;
    let temporary = tempfile::tempdir()?;
    let folder = simulation.config_dir.as_deref().unwrap_or(temporary.path());
    let files = write_config_files(&server, folder)
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    let (config, ca) = (files.cloud_config.display(), files.ca.display());
    let metadata = simulator.serve_metadata(ANY_LOOPBACK_PORT).await?;
    tracing::info!("simulating the instance metadata service; use AZURE_IMDS_ENDPOINT={}", metadata.url());
    tracing::info!(url = %server.url(), "simulating Azure; use --cloud-config {config} and SSL_CERT_FILE={ca}");
    stop.cancelled().await;
    Ok(())
}
