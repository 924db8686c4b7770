//! The product's processes, and killing them.

use std::{process::Command, time::Duration};

use cloudgate_tests::{
    cluster::{Cluster, NAME},
    deployment::{Deployment, Server, addresses},
    process::{Process, cloudgate},
};
use fastrand::Rng;
use tempfile::TempDir;
use tokio::time::sleep;

struct Controller {
    process: Process,
    command: Command,
    _tls_dir: TempDir,
}

pub struct Fleet {
    /// The last is a gateway that is never killed, so that its memory shows what the others' deaths cost it.
    servers: Vec<Server>,
    controllers: [Controller; 2],
}

impl Fleet {
    pub async fn start(deployment: &Deployment, cluster: &Cluster) -> Self {
        let mut servers = vec![deployment.service("loadbalancer").await];
        servers.extend(deployment.services().await);
        let gateways = [deployment.gateway(&servers, "").await, deployment.gateway(&servers, "").await];
        let controllers = [(); 2].map(|()| {
            let mut command = cloudgate(&format!(
                "controller --gateway {} --cluster-name {NAME} --cluster-cidr 10.244.0.0/16 \
                 --leader-elect-lease-duration 8s --leader-elect-renew-deadline 6s --leader-elect-retry-period 1s",
                addresses(&gateways)
            ));
            let _tls_dir = deployment.equip("controller", command.arg("--kubeconfig").arg(&cluster.kubeconfig));
            Controller { process: Process::start(&mut command), command, _tls_dir }
        });
        servers.extend(gateways);
        Self { servers, controllers }
    }

    /// Each with its name, and whether it is spared.
    pub fn processes(&mut self) -> impl Iterator<Item = (String, &mut Process, bool)> {
        let spared = self.servers.len() - 1;
        let servers = self.servers.iter_mut().map(|server| (server.role, &mut server.process));
        let controllers =
            self.controllers.iter_mut().map(|controller| ("controller", &mut controller.process));
        servers.chain(controllers).enumerate().map(move |(index, (role, process))| {
            let is_spared = index == spared;
            (format!("{role} {index}{}", if is_spared { ", never killed" } else { "" }), process, is_spared)
        })
    }

    pub fn check_alive(&mut self) {
        for (name, process, _) in self.processes() {
            assert!(process.is_running(), "{name} has ended by itself");
        }
    }

    /// Kills one or two, and starts them again within 3 s. Load balancer replicas get half of the kills.
    pub async fn kill_some(&mut self, random: &mut Rng) -> usize {
        let (servers, count) = (self.servers.len(), random.usize(1..=2));
        let pick = |_| match random.u8(..4) {
            0 | 1 => random.usize(..2),
            2 => random.usize(2..servers - 1),
            _ => servers + random.usize(..2),
        };
        let mut victims = Vec::from_iter((0..count).map(pick));
        victims.dedup();
        for &victim in &victims {
            self.processes().nth(victim).unwrap().1.stop("KILL").await;
        }
        sleep(Duration::from_millis(random.u64(..3000))).await;
        for &victim in &victims {
            match victim.checked_sub(servers).map(|index| &mut self.controllers[index]) {
                Some(controller) => controller.process = Process::start(&mut controller.command),
                None => self.servers[victim].restart().await,
            }
        }
        victims.len()
    }
}
