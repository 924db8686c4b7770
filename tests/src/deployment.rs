//! Services and gateways as processes of their own on loopback, with mutual TLS, as the chart runs them.

use std::{process::Command, time::Duration};

use cloudgate_runtime::{
    client::Channel,
    replicas::{Peer, Replicas},
    tls::{Identity, Tls},
};
use cloudgate_simulators::azure::ConfigFiles;
use tempfile::TempDir;

use crate::{
    azure::{Azure, against},
    eventually,
    pki::{Authority, Secret},
    process::{Process, cloudgate},
};

pub const CAPABILITIES: [&str; 4] = ["loadbalancer", "routes", "instances", "storage"];

pub struct Deployment<Cloud = Azure> {
    pub azure: Cloud,
    pub authority: Authority,
    /// For every process started from now on.
    pub environment: Vec<(&'static str, String)>,
}

pub struct Server {
    pub role: &'static str,
    pub address: String,
    pub process: Process,
    pub tls_dir: TempDir,
    command: Command,
}

/// A caller of the gateway.
pub struct Client {
    pub channel: Channel,
    pub tls_dir: TempDir,
}

impl Client {
    pub fn new(secret: &Secret, address: &str) -> Self {
        let tls_dir = secret.mount();
        let tls = Tls::load(tls_dir.path(), None).unwrap();
        Self { channel: Channel::with_tls(&address.parse().unwrap(), Some(tls)), tls_dir }
    }
}

impl Deployment {
    pub async fn start(write_time: Duration) -> Self {
        let azure = Azure::start(write_time).await;
        azure.simulator.add_fleet(3, 0, 0);
        Self::on(azure)
    }
}

impl<Cloud: AsRef<ConfigFiles>> Deployment<Cloud> {
    pub fn on(azure: Cloud) -> Self {
        Self { azure, authority: Authority::new("cloudgate"), environment: Vec::new() }
    }

    /// Gives a command the certificate of `role`, the environment, and ports for probes and metrics.
    pub fn equip(&self, role: &str, command: &mut Command) -> TempDir {
        let tls_dir = self.authority.issue(role).mount();
        command.args(["--metrics-listen", "127.0.0.1:0", "--health-listen", "127.0.0.1:0"]);
        command.env("CLOUDGATE_TLS_DIR", tls_dir.path()).envs(self.environment.clone());
        tls_dir
    }

    async fn server(&self, role: &'static str, mut command: Command) -> Server {
        let tls_dir = self.equip(role, &mut command);
        let mut process = Process::start(&mut command);
        Server { role, address: process.says("listening address=").await, process, tls_dir, command }
    }

    pub async fn service(&self, capability: &'static str) -> Server {
        self.server(capability, against(self.azure.as_ref(), &format!("serve {capability}"))).await
    }

    pub async fn services(&self) -> [Server; 4] {
        let [a, b, c, d] = CAPABILITIES.map(|capability| self.service(capability));
        tokio::join!(a, b, c, d).into()
    }

    /// A capability with none of `services` is switched off. Returns once the gateway has reached them all.
    pub async fn gateway(&self, services: &[Server], flags: &str) -> Server {
        let mut command = cloudgate("gateway --listen 127.0.0.1:0");
        for capability in CAPABILITIES {
            command.arg(format!(
                "--{capability}={}",
                addresses(services.iter().filter(|it| it.role == capability))
            ));
        }
        command.args(flags.split_whitespace());
        let mut gateway = self.server("gateway", command).await;
        gateway.sees_serving(services.len()).await;
        gateway
    }

    pub fn client(&self, role: &str, address: &str) -> Client {
        Client::new(&self.authority.issue(role), address)
    }

    /// A client that goes past the gateway.
    pub fn direct(&self, role: &str, service: &Server) -> Client {
        let tls_dir = self.authority.issue(role).mount();
        let server = Identity::ALL.into_iter().find(|identity| identity.role() == service.role).unwrap();
        let peer = Peer { service: "", tls: Some((Tls::load(tls_dir.path(), None).unwrap(), server)) };
        Client { channel: Replicas::new(&service.address.parse().unwrap(), peer).into(), tls_dir }
    }
}

pub fn addresses<'a>(servers: impl IntoIterator<Item = &'a Server>) -> String {
    Vec::from_iter(servers.into_iter().map(|server| server.address.as_str())).join(",")
}

impl Server {
    /// Starts it again at its address, after it has ended.
    pub async fn restart(&mut self) {
        self.process = Process::start(self.command.args(["--listen", &self.address]));
        self.process.says("listening address=").await;
    }

    /// Waits until a metric's series that hold all of `labels` add up to `value`.
    pub async fn reaches(&mut self, name: &str, labels: &[&str], value: usize) {
        let has = async || (self.process.metric_with(name, labels).await == value as f64).then_some(());
        eventually(&format!("{name} {labels:?} is {value}"), has).await;
    }

    /// Waits until this gateway counts so many healthy replicas, of all capabilities together.
    pub async fn sees_serving(&mut self, replicas: usize) {
        self.reaches("cloudgate_gateway_replicas", &["state=\"serving\""], replicas).await;
    }

    /// How many calls of a method have ended here.
    pub async fn calls(&mut self, method: &str) -> usize {
        self.process.metric_with("cloudgate_rpc_calls_total", &[&format!("method=\"{method}\"")]).await
            as usize
    }
}
