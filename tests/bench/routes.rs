//! How long a new node waits for its route, and what 1,000 nodes cost when the table holds 400.

use std::ops::Range;

use cloudgate_tests::{azure::against, cluster::Cluster, eventually};
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use crate::{
    NODES,
    cloud::Cloud,
    stopwatch::{Stopwatch, applied, send_all},
};

const MAX_SECONDS: f64 = 3.0;
const MAX_MEBIBYTES: f64 = 100.0;
const TRIES: usize = 5;
const CROWD: usize = 1000;
const MAX_ROUTES: usize = 400;

pub async fn run() -> bool {
    let cluster = Cluster::start(0).await.expect("the benchmark needs a control plane");
    let azure = Cloud::start("").await;
    let product =
        cluster.attach(against(&azure.files, "standalone --controllers route --cluster-cidr 10.244.0.0/14"));
    join(&cluster, 0..NODES).await;

    let mut slowest = 0f64;
    for index in NODES..NODES + TRIES {
        slowest = slowest.max(join(&cluster, index..index + 1).await);
    }
    assert_eq!(azure.state().await.entries("routes").len(), NODES + TRIES);
    println!(
        "\nA new node has its route after {slowest:.1} s (the slowest of {TRIES}; target {MAX_SECONDS} s)."
    );

    let earlier = azure.requests().await.len();
    let seconds = join(&cluster, NODES + TRIES..CROWD).await;
    let (records, memory) = (azure.requests().await.split_off(earlier), product.peak_mebibytes());
    let writes = records.iter().filter(|record| record.is_write()).count();
    assert_eq!(azure.state().await.entries("routes").len(), MAX_ROUTES);
    eventually("each node that does not fit is told the limit", async || {
        let events = cluster.events("reason=FailedToCreateRoute").await;
        let told = events
            .iter()
            .filter(|event| event.message.as_ref().is_some_and(|text| text.contains("limit of 400")));
        (told.count() == CROWD - MAX_ROUTES).then_some(())
    })
    .await;
    println!(
        "Growing to {CROWD} nodes with room for {MAX_ROUTES} routes: {seconds:.1} s, {writes} writes, {} reads, peak {memory:.0} MiB.",
        records.len() - writes
    );
    slowest <= MAX_SECONDS && memory < MAX_MEBIBYTES
}

/// Times from the first request to the API server until a watch shows each node's `NetworkUnavailable`.
async fn join(cluster: &Cluster, indices: Range<usize>) -> f64 {
    let (stopwatch, count) = (Stopwatch::on(&cluster.nodes, "").await, indices.len());
    let sending = send_all(indices, async |index| {
        let (high, low) = (index / 256, index % 256);
        let node = json!({
            "metadata": {"name": format!("node-{index}")},
            "spec": {"podCIDRs": [format!("10.{}.{low}.0/24", 244 + high)]},
            "status": {"addresses": [{"type": "InternalIP", "address": format!("10.224.{}.{low}", 16 + high)}]},
        });
        cluster.nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    });
    stopwatch.time(sending, count, applied(has_verdict)).await
}

fn has_verdict(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "NetworkUnavailable")
}
