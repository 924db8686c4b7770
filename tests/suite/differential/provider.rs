//! How each provider is started, with the same files and flags.

use std::{path::PathBuf, process::Command};

use cloudgate_simulators::{azure::AUDIENCE, https::Server};
use cloudgate_tests::{
    azure::Azure,
    cluster::NAME,
    process::{binary, command},
};
use serde_json::{Value, json};

use super::{isolation, site::Site};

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
        // Stock skips the public login host only for this tenant.
        azure.configure("tenantId", "adfs");
        azure.configure("useInstanceMetadata", false);
        site.config.as_object().unwrap().iter().for_each(|(key, value)| azure.configure(key, value.clone()));
        let write = |name: &str, content: Value| {
            let path = azure.files.ca.with_file_name(name);
            std::fs::write(&path, content.to_string()).unwrap();
            path
        };
        let kubeconfig = write(
            "kubeconfig",
            json!({"apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": api.url()}}], "users": [{"name": "test", "user": {}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}),
        );
        let url = format!("{}/", azure.server.url());
        let environment = write(
            "environment.json",
            json!({"name": "AzureStackCloud", "resourceManagerEndpoint": url,
            "activeDirectoryEndpoint": url, "serviceManagementEndpoint": url, "tokenAudience": AUDIENCE}),
        );
        let mut command = match self {
            Self::Cloudgate => azure.cloudgate("standalone"),
            Self::Stock(binary) => {
                assert!(
                    isolation::has_only_loopback(),
                    "stock may run only where it cannot reach a real cloud"
                );
                let mut stock = command(binary);
                stock.args(["--cloud-provider", "azure", "--cloud-config"]).arg(&azure.files.cloud_config);
                // Less garbage collection, since no run lasts long.
                stock.env("SSL_CERT_FILE", &azure.files.ca).envs([("GOGC", "400"), ("GOMAXPROCS", "1")]);
                stock
            }
        };
        command
            .env("AZURE_ENVIRONMENT_FILEPATH", environment)
            .args(["--cluster-name", NAME, "--kubeconfig"])
            .arg(kubeconfig);
        command.args([
            "--controllers=service",
            "--leader-elect=false",
            "--secure-port=0",
            "--configure-cloud-routes=false",
        ]);
        command.args([
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
            "--kube-api-content-type=application/json",
        ]);
        command
    }
}
