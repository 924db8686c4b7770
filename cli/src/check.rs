//! `cloudgate check`: whether the gateway, the services and the cloud answer. It only reads.

use std::{io::Write, process::ExitCode, time::Duration};

use anyhow::Context;
use cloudgate_proto::{common::v1::Cluster, instances, loadbalancer};
use cloudgate_runtime::{CancellationToken, Failure, client::Channel};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::args::{self, Capability};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
/// Nothing has this name. That the cloud says so shows that the credentials work.
const MADE_UP: &str = "cloudgate-check";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The capabilities to check
    #[arg(default_values = ["loadbalancer", "routes", "instances", "storage"])]
    capabilities: Vec<Capability>,
    /// How long to keep trying
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = args::duration)]
    wait: Duration,
    #[command(flatten)]
    gateway: args::Gateway,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<ExitCode> {
    let gateway = args.gateway.channel()?;
    let give_up = Instant::now() + args.wait;
    let persist = async |capability| loop {
        let attempt = timeout(ATTEMPT_TIMEOUT, check(&gateway, capability)).await;
        match attempt.unwrap_or_else(|_| Err(format!("no answer in {ATTEMPT_TIMEOUT:?}"))) {
            Err(_) if Instant::now() < give_up => sleep(Duration::from_secs(1)).await,
            result => return result,
        }
    };
    let checking = join_all(args.capabilities.iter().copied().map(persist));
    let results = stop.run_until_cancelled(checking).await.context("interrupted")?;
    for (capability, result) in args.capabilities.iter().zip(&results) {
        let (verdict, detail) =
            result.as_ref().map_or_else(|cause| ("FAILED", cause.as_str()), |seen| ("ok", seen));
        writeln!(std::io::stdout(), "{verdict:6} {}: {detail}", capability.service_name())?;
    }
    Ok(ExitCode::from(u8::from(results.iter().any(Result::is_err))))
}

async fn check(gateway: &Channel, capability: Capability) -> Result<&'static str, String> {
    gateway.check_health(capability.service_name()).await?;
    let read = match capability {
        Capability::Loadbalancer => {
            let service = loadbalancer::v1::Service {
                namespace: MADE_UP.into(),
                name: MADE_UP.into(),
                uid: "c10d6a7e-0000-4000-8000-000000000000".into(),
                ..Default::default()
            };
            let cluster = Cluster { name: MADE_UP.into(), ..Default::default() };
            let request = loadbalancer::v1::GetRequest { cluster: Some(cluster), service: Some(service) };
            gateway.load_balancers().get(request).await.map(drop)
        }
        Capability::Instances => {
            let node = instances::v1::Node { name: MADE_UP.into(), ..Default::default() };
            gateway.instances().get_state(instances::v1::GetStateRequest { node: Some(node) }).await.map(drop)
        }
        // A cluster that uses neither may have no right to read routes or storage.
        Capability::Routes | Capability::Storage => return Ok("it is serving"),
    };
    match read.map_err(Failure::from) {
        Err(failure) if failure.detail().reason == "NotOffered" => Ok("this cloud has none"),
        Err(failure) if failure.detail().reason != "MachineNotFound" => Err(failure.to_string()),
        _ => Ok("it can read the cloud"),
    }
}
