//! Wiring the parts into each kind of process.

use anyhow::anyhow;
use cloudgate_controllers::{Connection, Options, rights};
use cloudgate_gateway::Capability as Upstream;
use cloudgate_runtime::{
    CancellationToken,
    client::{Address, Channel},
    server::{Listener, Probes},
    tls::{Identity, Tls},
};
use futures::future::join_all;
use tokio::task::JoinHandle;

use crate::{
    args::{self, ANY_LOOPBACK_PORT, Capability, Cloud, Controllers, Listen, Services, TlsFolder},
    clouds::{Connected, connect, name_settings_without_effect},
};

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

pub async fn service(
    capability: Capability,
    cloud: Cloud,
    listen: Listen,
    tls: TlsFolder,
    read_only: bool,
    probes: &Probes,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let tls = tls.load(Identity::serving(capability.service_name()))?;
    let Some(connected) = stop.run_until_cancelled(connect(&cloud, Vec::new())).await.transpose()? else {
        return Ok(());
    };
    let listener = bind(&listen, capability.default_address(), tls).await?;
    let serving = connected.serving(capability, listener.read_only(read_only), stop)?;
    probes.ready();
    serving.await;
    Ok(())
}

pub async fn gateway(
    listen: Listen,
    services: Services,
    tls: TlsFolder,
    read_only: bool,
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
    cloudgate_gateway::serve(listener.read_only(read_only), upstreams.into(), stop).await;
    Ok(())
}

pub async fn controller(
    gateway: args::Gateway,
    flags: Controllers,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let options = flags.options(None)?;
    name_settings_without_effect(flags.without_effect());
    let kubernetes = flags.connect(true).await?;
    control(kubernetes, gateway.channel()?, options, stop, async {}).await
}

async fn control(
    kubernetes: Connection,
    gateway: Channel,
    options: Options,
    stop: CancellationToken,
    quiesce: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let controllers = cloudgate_controllers::run(
        kubernetes.client.clone(),
        gateway.clone(),
        options.clone(),
        stop.clone(),
        quiesce,
    );
    Ok(rights::run_if_granted(&kubernetes, &gateway, &options, &stop, Box::pin(controllers)).await?)
}

/// The services and a gateway in this process, still speaking gRPC to each other.
pub struct Stack {
    pub gateway: Address,
    stop: CancellationToken,
    serving: JoinHandle<()>,
}

impl Stack {
    /// When serving ends, `stop_process` is cancelled.
    pub async fn start(
        connected: &dyn Connected,
        capabilities: &[Capability],
        listen: &Listen,
        read_only: bool,
        stop_process: &CancellationToken,
    ) -> anyhow::Result<Self> {
        let front = match bind(listen, args::GATEWAY, None).await {
            Err(error) if listen.listen.is_none() => {
                tracing::warn!("{error:#}; taking a free port");
                Listener::bind(ANY_LOOPBACK_PORT, false).await?
            }
            bound => bound?,
        };
        let gateway = address_of(&front)?;
        let stop = CancellationToken::new();
        let mut upstreams = Vec::new();
        let mut servers = Vec::new();
        for capability in capabilities {
            // Its port is as open to this machine as the gateway's.
            let back = Listener::bind(ANY_LOOPBACK_PORT, false).await?.read_only(read_only);
            upstreams.push(Upstream::new(capability.service_name(), address_of(&back)?));
            servers.push(connected.serving(*capability, back, stop.clone())?);
        }
        servers.push(Box::pin(cloudgate_gateway::serve(front.read_only(read_only), upstreams, stop.clone())));
        let on_end = stop_process.clone().drop_guard();
        let serving = tokio::spawn(async move {
            let _on_end = on_end;
            join_all(servers).await;
        });
        Ok(Self { gateway, stop, serving })
    }

    /// Returns once the cloud writes that have started have ended.
    pub async fn stop(self) -> anyhow::Result<()> {
        self.stop.cancel();
        self.serving.await?;
        Ok(())
    }
}

pub async fn standalone(
    cloud: Cloud,
    flags: Controllers,
    listen: Listen,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let options = flags.options(Some(cloud.cloud_provider))?;
    let connecting = connect(&cloud, flags.without_effect().collect());
    let Some(connected) = stop.run_until_cancelled(connecting).await.transpose()? else { return Ok(()) };
    if !options.routed_cidrs.is_empty() {
        connected.check_routes()?;
    }
    // Without their controller, load balancers are not served, so the config need not describe them.
    let mut capabilities = vec![Capability::Routes, Capability::Instances, Capability::Storage];
    capabilities.extend(options.service_controller.then_some(Capability::Loadbalancer));
    let stack = Stack::start(&*connected, &capabilities, &listen, options.read_only, &stop).await?;
    let kubernetes = flags.connect(true).await?;
    let channel = Channel::new(&stack.gateway);
    let mut served = Ok(());
    control(kubernetes, channel, options, stop, async { served = stack.stop().await }).await?;
    served
}
