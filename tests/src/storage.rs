//! A CSI adapter, a gateway and the storage service, each a process, between Kubernetes and the simulator.

use std::{path::PathBuf, process::Command};

use cloudgate_simulators::azure::{Machine, Simulator};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    azure::Azure,
    cluster::{Cluster, node_address},
    process::{Process, cloudgate},
};

pub const ZONE_KEY: &str = "topology.disk.csi.azure.com/zone";

/// Adds `node-<index>` in zone 1, of a size that takes 32 data disks, and returns its id.
pub fn add_large_machine(simulator: &Simulator, index: usize) -> String {
    let name = format!("node-{index}");
    let id = simulator.add_machine(&name, &Machine::new(&name, &node_address(index)));
    simulator
        .edit(&id, |machine| machine["properties"]["hardwareProfile"]["vmSize"] = "Standard_D16s_v5".into());
    id
}

/// Adds that machine, and its Node as the stock node plugin leaves it.
pub async fn add_node(azure: &Azure, cluster: &Cluster, index: usize) -> String {
    let id = add_large_machine(&azure.simulator, index);
    let node = json!({"metadata": {"name": format!("node-{index}"), "labels": {ZONE_KEY: "eastus-1"}},
        "spec": {"providerID": format!("azure://{id}")}});
    cluster.nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    id
}

pub struct Driver {
    pub socket: PathBuf,
    /// The adapter, the gateway and the service.
    pub processes: [Process; 3],
    pub folder: TempDir,
}

impl Driver {
    /// A claim may choose the resource group `shared-rg`.
    pub async fn start(name: &str, azure: &Azure, cluster: &Cluster, environment: &[(&str, &str)]) -> Self {
        let service = azure.cloudgate("serve storage --claim-resource-groups other-rg,shared-rg");
        Self::before(service, name, cluster, environment).await
    }

    /// `service` runs the storage service of any cloud.
    pub async fn before(
        service: Command,
        name: &str,
        cluster: &Cluster,
        environment: &[(&str, &str)],
    ) -> Self {
        let start = |mut command: Command| Process::start(command.envs(environment.iter().copied()));
        let mut service = start(service);
        let behind = service.says("listening address=").await;
        let mut gateway = start(cloudgate(&format!(
            "gateway --listen 127.0.0.1:0 --loadbalancer= --routes= --instances= --storage {behind}"
        )));
        let (front, folder) = (gateway.says("listening address=").await, TempDir::new().unwrap());
        let socket = folder.path().join("csi.sock");
        // What a killed adapter leaves behind.
        drop(std::os::unix::net::UnixListener::bind(&socket).unwrap());
        let mut command = cloudgate(&format!("csi --driver {name} --gateway {front} --kubeconfig"));
        command.arg(&cluster.kubeconfig).arg(format!("--endpoint=unix://{}", socket.display()));
        let mut adapter = start(command);
        adapter.says("ready as").await;
        Self { socket, processes: [adapter, gateway, service], folder }
    }

    pub fn endpoint(&self) -> String {
        format!("unix://{}", self.socket.display())
    }
}
