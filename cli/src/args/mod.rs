//! The flags that several commands share, or that the clouds read.

mod controllers;
pub mod gce;
pub mod metadata;
mod nodes;
pub mod storage;
mod tuning;

use std::{
    ffi::OsString,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{
    ArgAction, Args, ValueEnum,
    builder::{BoolishValueParser, OsStringValueParser, TypedValueParser},
};
use cloudgate_proto as api;
use cloudgate_runtime::{
    client::{Address, Channel},
    tls::{Identity, Tls},
};
pub use controllers::Controllers;

pub const GATEWAY: &str = "127.0.0.1:7400";
pub const LOAD_BALANCERS: &str = "127.0.0.1:7401";
pub const ROUTES: &str = "127.0.0.1:7402";
pub const INSTANCES: &str = "127.0.0.1:7403";
pub const STORAGE: &str = "127.0.0.1:7404";
pub const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

#[derive(Clone, Copy, ValueEnum)]
pub enum Capability {
    Loadbalancer,
    Routes,
    Instances,
    Storage,
}

impl Capability {
    pub fn service_name(self) -> &'static str {
        match self {
            Self::Loadbalancer => api::loadbalancer::v1::SERVICE_NAME,
            Self::Routes => api::routes::v1::SERVICE_NAME,
            Self::Instances => api::instances::v1::SERVICE_NAME,
            Self::Storage => api::storage::v1::SERVICE_NAME,
        }
    }

    pub fn default_address(self) -> &'static str {
        match self {
            Self::Loadbalancer => LOAD_BALANCERS,
            Self::Routes => ROUTES,
            Self::Instances => INSTANCES,
            Self::Storage => STORAGE,
        }
    }
}

/// How a client reaches the gateway.
#[derive(Args)]
#[group(skip)]
pub struct Gateway {
    /// Where the gateway listens. A name stands for all its addresses, and commas separate several
    #[arg(long, value_name = "HOST:PORT", default_value = GATEWAY)]
    pub gateway: Address,
    #[command(flatten)]
    pub tls: TlsFolder,
}

impl Gateway {
    pub fn channel(&self) -> anyhow::Result<Channel> {
        Ok(Channel::with_tls(&self.gateway, self.tls.load(None)?))
    }
}

#[derive(Args)]
#[group(skip)]
pub struct TlsFolder {
    /// Use mutual TLS, with the tls.crt, tls.key and ca.crt in this folder. Changes to them are picked up
    #[arg(long, value_name = "FOLDER", env = "CLOUDGATE_TLS_DIR")]
    tls_dir: Option<PathBuf>,
}

impl TlsFolder {
    pub fn load(&self, serves_as: Option<Identity>) -> anyhow::Result<Option<Tls>> {
        let loaded = self.tls_dir.as_ref().map(|folder| Tls::load(folder, serves_as));
        loaded.transpose().map_err(|error| anyhow::anyhow!("--tls-dir: {error}"))
    }
}

/// Where a service's replicas listen, or nowhere.
#[derive(Clone)]
pub struct Upstream(pub Option<Address>);

impl std::str::FromStr for Upstream {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| text.parse()).transpose().map(Self)
    }
}

#[derive(Args)]
pub struct Services {
    /// Where the load balancer service listens. Here and below, a name stands for all its addresses, commas
    /// separate several, and an empty value switches the capability off
    #[arg(long, value_name = "HOST:PORT", default_value = LOAD_BALANCERS)]
    pub loadbalancer: Upstream,
    /// Where the route service listens
    #[arg(long, value_name = "HOST:PORT", default_value = ROUTES)]
    pub routes: Upstream,
    /// Where the instance service listens
    #[arg(long, value_name = "HOST:PORT", default_value = INSTANCES)]
    pub instances: Upstream,
    /// Where the storage service listens
    #[arg(long, value_name = "HOST:PORT", default_value = STORAGE)]
    pub storage: Upstream,
    /// How many calls each capability may have under way. More are refused at once
    #[arg(
        long,
        value_name = "N",
        default_value_t = cloudgate_gateway::DEFAULT_MAX_CALLS,
        value_parser = clap::value_parser!(u16).range(1..)
    )]
    pub max_calls: u16,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Provider {
    Azure,
    Gce,
    Openstack,
    Vsphere,
}

#[derive(Args)]
pub struct Cloud {
    /// The cloud
    #[arg(long, ignore_case = true)]
    pub cloud_provider: Provider,
    /// The stock provider's config file: azure.json, cloud.conf, gce.conf or vsphere.conf. Only GCE can do without
    #[arg(long, value_name = "FILE", value_parser = OsStringValueParser::new().map(PathBuf::from))]
    pub cloud_config: Option<PathBuf>,
    #[command(flatten)]
    pub gce: gce::Flags,
    #[command(flatten)]
    pub storage: storage::Options,
}

impl Cloud {
    /// As in stock, an empty flag is an unset one.
    pub fn config_file(&self) -> Option<&Path> {
        self.cloud_config.as_deref().filter(|path| !path.as_os_str().is_empty())
    }
}

#[derive(Args)]
pub struct Listen {
    /// The address to serve gRPC on
    #[arg(long, value_name = "IP:PORT")]
    pub listen: Option<SocketAddr>,
    /// Allow an address other than loopback, though calls are neither encrypted nor authenticated
    #[arg(long)]
    pub insecure_plaintext: bool,
}

#[derive(Args)]
pub struct Simulation {
    /// The cloud to simulate. For vSphere, use VMware's vcsim
    #[arg(ignore_case = true)]
    pub cloud: Provider,
    /// The address to serve HTTPS on
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    pub listen: SocketAddr,
    /// Where to write the cloud's config file, and ca.pem [default: a temporary folder]
    #[arg(long, value_name = "FOLDER")]
    pub config_dir: Option<PathBuf>,
    /// Serve with the tls.crt, tls.key and ca.crt in this folder [default: a CA made on the spot]
    #[arg(long, value_name = "FOLDER")]
    pub certificate_dir: Option<PathBuf>,
    /// How long every write takes
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration)]
    pub write_time: Duration,
    /// Items in each page of a list
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    pub page_size: u16,
    /// Plain machines to start with, named node-0 and so on, at 10.224.16.0 and up on Azure
    #[arg(long, default_value_t = 3)]
    pub machines: u8,
    /// Uniform scale sets to start with, named pool0- and so on
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=100))]
    pub scale_sets: u8,
    /// Instances in each scale set
    #[arg(long, default_value_t = 3)]
    pub scale_set_size: u8,
    /// Never throttle
    #[arg(long)]
    pub no_rate_limits: bool,
    /// Multiply every rate limit by this
    #[arg(long, value_name = "FACTOR", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    pub rate_limit_factor: u16,
    /// How many public IPs the subscription may have
    #[arg(long, value_name = "COUNT", default_value_t = 1000)]
    pub public_ip_quota: usize,
    /// When writes to one resource overlap, cancel the older and not refuse the newer
    #[arg(long)]
    pub cancel_overlapping: bool,
    /// Azure: ignore If-None-Match on a network PUT and If-Match on a network DELETE
    #[arg(long)]
    pub ignore_conditions: bool,
    /// Forward packets as the cloud would, between a network namespace for each machine and two for clients.
    /// Needs root, nft, and a network namespace that has only loopback
    #[arg(long)]
    pub forward: bool,
}

/// A flag that is given as in Go: `--name`, or `--name=false`.
trait Switch {
    fn switch(self, default: bool) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self, default: bool) -> Self {
        self.value_name("BOOL")
            .default_value(if default { "true" } else { "false" })
            .num_args(0..=1)
            .default_missing_value("true")
            .action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
    }
}

/// Kubernetes programs also take `--log_file` for `--log-file`.
pub fn hyphenated(argument: OsString) -> OsString {
    let Some(flag) = argument.to_str().filter(|text| text.starts_with("--")) else { return argument };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    (name.replace('_', "-") + value).into()
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration.as_secs() > 86_400 => Err("the limit is 24h".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
