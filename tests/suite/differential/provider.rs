//! How each provider is started, with the same files and flags.

use std::{path::PathBuf, process::Command};

use cloudgate_simulators::https::Server;
use cloudgate_tests::{azure::Azure, cluster::NAME, process::binary, stock};
use serde_json::json;

use super::site::Site;

#[derive(Clone)]
pub enum Provider {
    Stock(PathBuf),
    Cloudgate,
}

impl Provider {
    pub fn binary(&self) -> PathBuf {
        if let Self::Stock(binary) = self { binary.clone() } else { binary() }
    }

    pub fn command(&self, site: &Site, azure: &Azure, api: &Server) -> Command {
        let (variable, value) = stock::adapt(&azure.files, &azure.server.url());
        site.config.as_object().unwrap().iter().for_each(|(key, value)| azure.configure(key, value.clone()));
        let kubeconfig = azure.files.ca.with_file_name("kubeconfig");
        let content = json!({"apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": api.url()}}], "users": [{"name": "test", "user": {}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]});
        std::fs::write(&kubeconfig, content.to_string()).unwrap();
        let mut command = match self {
            Self::Cloudgate => azure.cloudgate("standalone"),
            Self::Stock(binary) => {
                let mut command = stock::command(binary, &azure.files);
                // Less garbage collection, since no run lasts long.
                command.envs([("GOGC", "400"), ("GOMAXPROCS", "1")]);
                command
            }
        };
        command.env(variable, value).args(["--cluster-name", NAME, "--kubeconfig"]).arg(kubeconfig);
        command
            .args(stock::FLAGS)
            .args(["--controllers=service", "--kube-api-content-type=application/json"]);
        command
    }
}
