//! What is measured, and how it is started. All get the same files and flags.

use std::{path::PathBuf, process::Command};

use cloudgate_simulators::azure::ConfigFiles;
use cloudgate_tests::{
    azure::against,
    cluster::Cluster,
    deployment::Deployment,
    process::{Process, cloudgate},
    stock,
};
use tempfile::TempDir;

use crate::cloud::Cloud;

pub const CLOUDGATE: &str = "cloudgate";
pub const PROCESSES: &str = "cloudgate, 7 processes";
pub const STOCK: &str = "stock";

#[derive(Clone)]
pub enum Provider {
    Stock(PathBuf),
    Standalone,
    /// As the chart runs it, with mutual TLS.
    Processes,
}

/// One process of a provider.
pub struct Part {
    pub role: &'static str,
    pub process: Process,
    pub _tls_dir: Option<TempDir>,
}

impl Provider {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stock(_) => STOCK,
            Self::Standalone => CLOUDGATE,
            Self::Processes => PROCESSES,
        }
    }

    /// What the part that talks to Kubernetes logs once it can work.
    pub fn greeting(&self) -> &'static str {
        if let Self::Stock(_) = self { "Caches are synced" } else { "has read all Services" }
    }

    /// The part that talks to Kubernetes comes first.
    pub async fn start(&self, cluster: &Cluster, cloud: &Cloud) -> Vec<Part> {
        let (variable, value) = stock::adapt(&cloud.files, &cloud.url);
        let alone = |mut command: Command| {
            command.args(stock::FLAGS).env(variable, &value);
            vec![Part { role: self.name(), process: cluster.attach(command), _tls_dir: None }]
        };
        match self {
            Self::Stock(binary) => {
                let mut command = stock::command(binary, &cloud.files);
                // That controller has no workers; stock leaves its work to a daemon on each node.
                command.arg("--controllers=*,-cloud-node");
                alone(command)
            }
            Self::Standalone => alone(against(&cloud.files, "standalone")),
            Self::Processes => {
                let mut deployment = Deployment::on(cloud);
                deployment.environment.push((variable, value.display().to_string()));
                separate_processes(&deployment, cluster, &stock::FLAGS.join(" ")).await.0
            }
        }
    }
}

/// Starts the controller, the bootstrap loop, the gateway and the four services. Returns the gateway's address too.
pub async fn separate_processes(
    deployment: &Deployment<impl AsRef<ConfigFiles>>,
    cluster: &Cluster,
    controller_flags: &str,
) -> (Vec<Part>, String) {
    let services = deployment.services().await;
    let gateway = deployment.gateway(&services, "").await;
    let (address, files) = (gateway.address.clone(), deployment.azure.as_ref());
    let controller = cloudgate(&format!("controller --gateway {address} {controller_flags}"));
    let mut bootstrap =
        cloudgate(&format!("bootstrap --gateway {address} --cloud-provider azure --cloud-config"));
    bootstrap.arg(&files.cloud_config).env("SSL_CERT_FILE", &files.ca);
    // Otherwise it would see no leader, and do the controller's work as well.
    bootstrap.args(controller_flags.split(' ').filter(|flag| flag.starts_with("--leader-elect")));
    let clients = [("controller", controller), ("bootstrap", bootstrap)].map(|(role, mut command)| {
        let tls_dir = deployment.equip(role, &mut command);
        Part { role, process: cluster.attach(command), _tls_dir: Some(tls_dir) }
    });
    let servers = [gateway].into_iter().chain(services);
    let servers = servers.map(|it| Part { role: it.role, process: it.process, _tls_dir: Some(it.tls_dir) });
    (clients.into_iter().chain(servers).collect(), address)
}
