//! 250 settled Services on 500 nodes: a plan, a restart and a drift pass.

use std::time::Instant;

use cloudgate_simulators::azure::instance_name;
use cloudgate_tests::{
    azure::against,
    cluster::{NAME, new_node},
    eventually,
};
use futures::{StreamExt, stream};

use crate::{Bed, CLIENT_CONNECTIONS, NODES};

const SERVICES: usize = 250;
const SETS: u32 = 5;
const SET_SIZE: u32 = 100;
const MOST_SECONDS: f64 = 2.0;
const MOST_READS: usize = 30;
/// Long enough for the restart to be over before the first drift pass.
const RESTART: &str = "standalone --drift-interval 30s --metrics-listen 127.0.0.1:0";

pub async fn run() -> bool {
    let folder = tempfile::tempdir().unwrap();
    let mut bed =
        Bed::start(folder.path(), &format!("--scale-sets {SETS} --scale-set-size {SET_SIZE}")).await;
    settle(&mut bed).await;
    println!("{SERVICES} settled Services, {} nodes, routes off\n", SETS * SET_SIZE);
    println!("| action | seconds | reads | writes |\n| --- | --- | --- | --- |");

    let began = Instant::now();
    let (code, shown) = plan(&bed).await;
    let seconds = began.elapsed().as_secs_f64();
    assert!(code == Some(0) && shown.contains(&format!("{SERVICES} of {SERVICES} Services")), "{shown}");
    let mut met = row(&mut bed, "plan", Some(seconds), usize::MAX).await && seconds < MOST_SECONDS;

    bed.cluster.kubectl("delete --raw /api/v1/namespaces/default/events").await;
    bed.product = bed.cluster.attach(against(&bed.files, RESTART));
    eventually("every Service is checked", async || {
        (bed.cluster.events("reason=EnsuredLoadBalancer").await.len() == SERVICES).then_some(())
    })
    .await;
    assert_eq!(bed.product.metric("cloudgate_drift_checks_total").await, 0.0);
    met &= row(&mut bed, "restart", None, MOST_READS).await;

    let passes = "cloudgate_drift_checks_total{result=\"ok\"";
    eventually("a drift pass has ended", async || (bed.product.metric(passes).await == 1.0).then_some(()))
        .await;
    met &= row(&mut bed, "drift pass", None, MOST_READS).await;
    println!(
        "\nTargets: a plan in under {MOST_SECONDS} s; {MOST_READS} reads for the others; no write. Peak {:.0} MiB.",
        bed.product.peak_mebibytes()
    );
    met
}

async fn plan(bed: &Bed) -> (Option<i32>, String) {
    let mut command = against(&bed.files, "plan");
    command.args(["--cluster-name", NAME, "--kubeconfig"]).arg(&bed.cluster.kubeconfig);
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// Swaps the bed's Nodes for those of the scale sets, makes the Services, and stops the product.
async fn settle(bed: &mut Bed) {
    let nodes = &bed.cluster.nodes;
    for index in 0..NODES {
        nodes.delete(&format!("node-{index}"), &Default::default()).await.unwrap();
    }
    let names = (0..SETS)
        .flat_map(|set| (0..SET_SIZE).map(move |index| instance_name(&format!("pool{set}-"), index)));
    let register = async |name: String| {
        nodes.create(&Default::default(), &serde_json::from_value(new_node(&name)).unwrap()).await.unwrap();
    };
    stream::iter(names).for_each_concurrent(CLIENT_CONNECTIONS, register).await;
    bed.change(&Vec::from_iter((0..SERVICES).map(|index| format!("web-{index}"))), true).await;
    eventually("nothing is left to do", async || (plan(bed).await.0 == Some(0)).then_some(())).await;
    assert_eq!(bed.state().await.members().len(), (SETS * SET_SIZE) as usize);
    bed.product.stop("TERM").await;
    bed.requests_counted = bed.ask("requests").await.len();
}

/// Prints the requests since the last row, and returns whether they meet the targets.
async fn row(bed: &mut Bed, action: &str, seconds: Option<f64>, most_reads: usize) -> bool {
    let requests = bed.ask("requests").await.split_off(bed.requests_counted);
    bed.requests_counted += requests.len();
    let reads = requests.iter().filter(|request| request["method"] == "GET").count();
    let seconds = seconds.map(|seconds| format!("{seconds:.1}")).unwrap_or_default();
    println!("| {action} | {seconds} | {reads} | {} |", requests.len() - reads);
    (1..=most_reads).contains(&reads) && reads == requests.len()
}
