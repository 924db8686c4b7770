//! What the gateway adds to a call with TLS on, and what each process takes while idle.

use std::time::{Duration, Instant};

use cloudgate_proto::routes::v1::DescribeRequest;
use cloudgate_runtime::client::Channel;
use cloudgate_tests::{
    cluster::Cluster,
    deployment::{Client, Deployment},
    otlp::Collector,
    process::{Process, cloudgate},
};

use crate::{
    NODES,
    provider::{Part, separate_processes},
};

const WARM_UP: usize = 200;
const CALLS: usize = 2000;
const MAX_ADDED: Duration = Duration::from_millis(1);
const MAX_MEBIBYTES: f64 = 20.0;

pub async fn run() -> bool {
    let mut deployment = Deployment::start(Duration::from_secs(1)).await;
    println!(
        "\n{CALLS} calls one after another, alternating between the two ways; mutual TLS and metrics on\n"
    );
    println!(
        "| collector | direct, median | through the gateway | added | target | through the gateway, 99th percentile |"
    );
    println!("|{}", " --- |".repeat(6));
    let collector = Collector::start(([127, 0, 0, 1], 0).into());
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let never_answers = format!("http://{}", silent.local_addr().unwrap());
    let mut met = true;
    for (name, url) in [("none", ""), ("never answers", &never_answers), ("receiving", &collector.url)] {
        deployment.environment = vec![("OTEL_EXPORTER_OTLP_ENDPOINT", url.into())];
        met &= latency(&deployment, name).await;
    }
    met & memory(&deployment).await
}

async fn time(channel: &Channel) -> Duration {
    let began = Instant::now();
    channel.routes().describe(DescribeRequest {}).await.unwrap();
    began.elapsed()
}

async fn latency(deployment: &Deployment, collector: &str) -> bool {
    let services = [deployment.service("routes").await];
    let gateway = deployment.gateway(&services, "").await;
    let ways: [Client; 2] =
        [deployment.direct("gateway", &services[0]), deployment.client("controller", &gateway.address)];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..WARM_UP + CALLS {
        for (way, times) in ways.iter().zip(&mut times) {
            times.push(time(&way.channel).await);
        }
    }
    let [(direct, _), (through, tail)] = times.map(|mut times| {
        let times = &mut times[WARM_UP..];
        times.sort();
        (times[CALLS / 2], times[CALLS * 99 / 100])
    });
    let added = through.saturating_sub(direct);
    println!("| {collector} | {direct:.1?} | {through:.1?} | {added:.1?} | {MAX_ADDED:?} | {tail:.1?} |");
    added < MAX_ADDED
}

async fn memory(deployment: &Deployment) -> bool {
    let cluster = Cluster::start(NODES).await.expect("the benchmark needs a control plane");
    let (mut parts, gateway) = separate_processes(deployment, &cluster, "").await;
    let folder = tempfile::tempdir().unwrap();
    let mut command = cloudgate(&format!("csi --driver file --gateway {gateway} --endpoint"));
    command
        .arg(format!("unix://{}/csi.sock", folder.path().display()))
        .arg("--kubeconfig")
        .arg(&cluster.kubeconfig);
    let tls_dir = deployment.equip("csi", &mut command);
    parts.push(Part { role: "csi", process: Process::start(&mut command), _tls_dir: Some(tls_dir) });
    tokio::time::sleep(Duration::from_secs(10)).await;

    println!("\nAfter 10 s idle with {NODES} nodes; TLS, metrics and span export on\n");
    println!("| process | peak resident MiB | target |\n| --- | --- | --- |");
    let mut met = true;
    for Part { role, process, .. } in &parts {
        let mebibytes = process.peak_mebibytes();
        println!("| {role} | {mebibytes:.1} | {MAX_MEBIBYTES} |");
        met &= mebibytes < MAX_MEBIBYTES;
    }
    met
}
