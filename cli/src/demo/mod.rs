//! A walk-through on a simulated Azure, through the same gateway and service that a cluster uses.

mod samples;

use std::io::Write;

use anyhow::{bail, ensure};
use clap::ValueEnum;
use cloudgate_azure::{Config, Environment};
use cloudgate_proto::{
    common::v1::Cluster,
    loadbalancer::v1::{Client, DeleteRequest, EnsureRequest, SERVICE_NAME, Service},
};
use cloudgate_runtime::{
    CancellationToken, Failure,
    client::{Address, Channel},
};
use cloudgate_simulators::azure::{Settings, Simulator, write_config_files};
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    args::{ANY_LOOPBACK_PORT, Capability, Listen},
    clouds::azure::Azure,
    processes::Stack,
};

const CLUSTER: &str = "demo";
const CROWD: u16 = 50;

/// Like `println!`, but a closed pipe is an error and not a panic.
macro_rules! say {
    ($($text:tt)*) => { writeln!(std::io::stdout(), $($text)*)? };
}

pub async fn run(once: bool, listen: Listen, stop: CancellationToken) -> anyhow::Result<()> {
    let simulator = Simulator::with_cluster(Settings::default())?;
    let server = simulator.serve(ANY_LOOPBACK_PORT).await?;
    let folder = tempfile::tempdir()?;
    let files = write_config_files(&server, folder.path())?;
    // The user's own AZURE_* variables must play no part.
    let environment = Environment::from_iter([("SSL_CERT_FILE", files.ca.to_string_lossy())]);
    let config = Config::load(&files.cloud_config, &environment)?;
    let arm = cloudgate_azure::connect(&config, &environment).await?;
    let connected = Azure { config, arm, claim_resource_groups: Vec::new() };
    let stack = Stack::start(&connected, Capability::value_variants(), &listen, false, &stop).await?;

    let tour = Tour { balancers: Channel::new(&stack.gateway).load_balancers(), simulator };
    if stop.run_until_cancelled(tour.walk()).await.transpose()?.is_some() && !once {
        suggest(&stack.gateway)?;
        stop.cancelled().await;
    }
    stack.stop().await
}

struct Tour {
    balancers: Client<Channel>,
    simulator: Simulator,
}

fn cluster() -> Option<Cluster> {
    Some(Cluster { name: CLUSTER.into(), ..Default::default() })
}

impl Tour {
    async fn walk(&self) -> anyhow::Result<()> {
        say!("Azure is simulated here: each write takes 1 s, and its real rate limits apply.");
        say!("\n1. The Services of examples/services.yaml get addresses.");
        let examples = samples::examples()?;
        let began = Instant::now();
        for (service, address) in examples.iter().zip(self.ensure_all(&examples).await?) {
            let ports: Vec<String> = service.ports.iter().map(|port| port.port.to_string()).collect();
            say!(
                "   {:<16}{address:<16}{}",
                format!("{}/{}", service.namespace, service.name),
                ports.join(",")
            );
        }
        self.tally(began)?;

        say!("\n2. Asking again changes nothing.");
        let began = Instant::now();
        self.ensure_all(&examples).await?;
        ensure!(self.tally(began)? == 0, "an unchanged request caused a write");

        say!("\n3. {CROWD} more Services arrive at once, and share their writes.");
        let crowd = Vec::from_iter((0..CROWD).map(samples::plain));
        let began = Instant::now();
        self.ensure_all(&crowd).await?;
        self.tally(began)?;

        say!("\n4. A bad annotation is refused by name.");
        let Err(refusal) = self.ensure_all(&[samples::mistaken()]).await else {
            bail!("a bad annotation was accepted")
        };
        say!("   {:?}: {refusal}", refusal.code());

        say!("\n5. The {CROWD} are deleted.");
        let began = Instant::now();
        let delete = async |service| {
            self.balancers
                .clone()
                .delete(DeleteRequest { cluster: cluster(), service: Some(service), ..Default::default() })
                .await
        };
        try_join_all(crowd.into_iter().map(delete)).await.map_err(Failure::from)?;
        self.tally(began)?;

        say!("\nAzure now holds:");
        for resource in self.simulator.resources() {
            let id = resource["id"].as_str().unwrap_or_default();
            say!("   {}", id.rsplit("Microsoft.Network/").next().unwrap_or(id));
        }
        Ok(())
    }

    async fn ensure_all(&self, services: &[Service]) -> Result<Vec<String>, Failure> {
        let ensure = async |service: &Service| {
            let request = EnsureRequest {
                cluster: cluster(),
                service: Some(service.clone()),
                nodes: Some(samples::nodes()),
                ..Default::default()
            };
            let outcome =
                self.balancers.clone().ensure(request).await?.into_inner().outcome.unwrap_or_default();
            Ok(outcome.ingress.into_iter().map(|ingress| ingress.ip).collect::<Vec<_>>().join(","))
        };
        try_join_all(services.iter().map(ensure)).await
    }

    /// Prints what the simulator saw since the last call, and returns the number of writes.
    fn tally(&self, began: Instant) -> std::io::Result<usize> {
        let records = self.simulator.take_records();
        let writes = |kind| records.iter().filter(|record| record.writes(kind)).count();
        say!(
            "   {:.1} s; writes: {} address, {} load balancer, {} security group, {} pool",
            began.elapsed().as_secs_f64(),
            writes("publicIPAddresses"),
            writes("loadBalancers"),
            writes("networkSecurityGroups"),
            writes("backendAddressPools"),
        );
        Ok(records.iter().filter(|record| record.is_write()).count())
    }
}

fn suggest(gateway: &Address) -> std::io::Result<()> {
    let ports = [json!({"port": 25, "nodePort": 30025})];
    let service = json!({"namespace": "default", "name": "mail",
        "uid": "3f2b8c1e-7d4a-4e9b-a6c5-0123456789ab", "ports": ports});
    let request = json!({"cluster": {"name": CLUSTER}, "service": service});
    say!("\nThe gateway is serving on {gateway}. Try these in another terminal:\n");
    say!("grpcurl -plaintext {gateway} list");
    say!("grpcurl -plaintext {gateway} describe {SERVICE_NAME}");
    for method in ["Plan", "Ensure", "Get", "Delete"] {
        say!("grpcurl -plaintext -d '{request}' {gateway} {SERVICE_NAME}/{method}");
    }
    say!("\nPress Ctrl-C to stop.");
    Ok(())
}
