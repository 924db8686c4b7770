//! The simulated OpenStack, served to a process or called in this one.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use cloudgate_http::{Client, Error};
use cloudgate_openstack::{Config, Environment};
use cloudgate_simulators::{
    https::Server,
    openstack::{Settings, Simulator, cloud_conf},
};
use tempfile::TempDir;

use crate::process::cloudgate;

/// Only for calls that [`transport`] hands straight to the simulator.
pub const ORIGIN: &str = "https://openstack.invalid";

/// A simulator served over HTTPS from this process.
pub struct OpenStack {
    pub simulator: Simulator,
    pub cloud_config: PathBuf,
    pub server: Server,
    pub folder: TempDir,
}

impl OpenStack {
    /// `extra` follows the keys of `[Global]` in cloud.conf.
    pub async fn start(settings: Settings, extra: &str) -> Self {
        let (simulator, folder) = (Simulator::new(settings), TempDir::new().unwrap());
        let server = simulator.serve(([127, 0, 0, 1], 0).into()).await.unwrap();
        let (cloud_config, ca) = (folder.path().join("cloud.conf"), folder.path().join("ca.pem"));
        fs::write(&ca, &server.ca_pem).unwrap();
        fs::write(&cloud_config, format!("{}ca-file={}\n{extra}", cloud_conf(&server.url()), ca.display()))
            .unwrap();
        Self { simulator, cloud_config, server, folder }
    }

    pub fn cloudgate(&self, arguments: &str) -> Command {
        against(&self.cloud_config, arguments)
    }
}

/// A `cloudgate` command that uses this cloud.conf, and listens on a free port.
pub fn against(cloud_config: &Path, arguments: &str) -> Command {
    let mut command = cloudgate(arguments);
    command
        .args(["--listen", "127.0.0.1:0", "--cloud-provider", "openstack", "--cloud-config"])
        .arg(cloud_config);
    command
}

/// Hands requests straight to the simulator, so that it works in paused time.
pub fn transport(simulator: &Simulator) -> Client {
    let simulator = simulator.clone();
    Client::new(tower::service_fn(move |request| {
        let simulator = simulator.clone();
        async move { simulator.handle(request).await.ok_or_else(|| Error::Transport("the reply was lost".into())) }
    }))
}

/// `extra` follows the keys of `[Global]` in cloud.conf.
pub fn in_process(simulator: &Simulator, extra: &str) -> (Config, cloudgate_openstack::OpenStack) {
    let config =
        Config::parse("cloud.conf".as_ref(), &(cloud_conf(ORIGIN) + extra), &Environment::default()).unwrap();
    let cloud = cloudgate_openstack::OpenStack::over(&config, transport(simulator));
    (config, cloud)
}
