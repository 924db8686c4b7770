//! 250 settled Services on 500 nodes: a plan, a restart and a drift pass.

use std::time::Instant;

use cloudgate_tests::{azure::against, cluster::NAME, eventually};
use serde_json::json;

use crate::{
    bed::{Bed, Fleet, service_names},
    provider::Provider,
};

const SERVICES: usize = 250;
const FLEET: Fleet = Fleet { sets: 5, set_size: 100 };
const MAX_SECONDS: f64 = 2.0;
const MAX_READS: usize = 30;
/// Long enough for the restart to be over before the first drift pass.
const RESTART: &str = "standalone --drift-interval 30s --metrics-listen 127.0.0.1:0";

pub async fn run() -> bool {
    let mut bed = Bed::start(&Provider::Standalone, &FLEET.flags(), json!({}), 0).await;
    settle(&mut bed).await;
    println!("{SERVICES} settled Services, {} nodes, routes off\n", FLEET.size());
    println!("| action | seconds | reads | writes |\n| --- | --- | --- | --- |");

    let began = Instant::now();
    let (code, shown) = plan(&bed).await;
    let seconds = began.elapsed().as_secs_f64();
    assert!(code == Some(0) && shown.contains(&format!("{SERVICES} of {SERVICES} Services")), "{shown}");
    let mut met = row(&mut bed, "plan", Some(seconds), usize::MAX).await && seconds < MAX_SECONDS;

    bed.cluster.kubectl("delete --raw /api/v1/namespaces/default/events").await;
    let mut product = bed.cluster.attach(against(&bed.cloud.files, RESTART));
    eventually("every Service is checked", async || {
        (bed.cluster.events("reason=EnsuredLoadBalancer").await.len() == SERVICES).then_some(())
    })
    .await;
    assert_eq!(product.metric("cloudgate_drift_checks_total").await, 0.0);
    met &= row(&mut bed, "restart", None, MAX_READS).await;

    let passes = "cloudgate_drift_checks_total{result=\"ok\"";
    eventually("a drift pass has ended", async || (product.metric(passes).await == 1.0).then_some(())).await;
    met &= row(&mut bed, "drift pass", None, MAX_READS).await;
    println!(
        "\nTargets: a plan in under {MAX_SECONDS} s; {MAX_READS} reads for the others; no write. Peak {:.0} MiB.",
        product.peak_mebibytes()
    );
    met
}

async fn plan(bed: &Bed) -> (Option<i32>, String) {
    let mut command = against(&bed.cloud.files, "plan");
    command.args(["--cluster-name", NAME, "--kubeconfig"]).arg(&bed.cluster.kubeconfig);
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// Makes the Nodes and the Services, and stops the product.
async fn settle(bed: &mut Bed) {
    bed.register(&FLEET.names()).await;
    bed.create(&service_names(SERVICES)).await;
    eventually("nothing is left to do", async || (plan(bed).await.0 == Some(0)).then_some(())).await;
    bed.check_cloud().await;
    bed.stop_provider().await;
}

/// Prints the requests since the last row, and returns whether they meet the targets.
async fn row(bed: &mut Bed, action: &str, seconds: Option<f64>, max_reads: usize) -> bool {
    let cost = bed.cost(0.0).await;
    let seconds = seconds.map(|seconds| format!("{seconds:.1}")).unwrap_or_default();
    println!("| {action} | {seconds} | {} | {} |", cost.reads, cost.writes);
    (1..=max_reads).contains(&cost.reads) && cost.writes == 0
}
