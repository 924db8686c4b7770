//! Spans that the pods send to a collector on the node.

use std::{net::IpAddr, time::Duration};

use cloudgate_runtime::client::Channel;
use cloudgate_tests::{
    eventually,
    otlp::{Collector, Span},
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::{
    bed::Bed,
    calls::{read, timed},
};

pub const COLLECTOR_PORT: u16 = 4317;

/// Passes connections on to a collector. Dropping it cuts them all.
pub struct Relay {
    _accepting: JoinSet<()>,
}

impl Relay {
    pub async fn start(address: IpAddr, collector: &Collector) -> Self {
        let listener = TcpListener::bind((address, COLLECTOR_PORT)).await.unwrap();
        let target = collector.url.trim_start_matches("http://").to_owned();
        let accepting = async move {
            let mut connections = JoinSet::new();
            while let Ok((mut pod, _)) = listener.accept().await {
                let mut collector = TcpStream::connect(&target).await.unwrap();
                connections
                    .spawn(async move { tokio::io::copy_bidirectional(&mut pod, &mut collector).await });
            }
        };
        Self { _accepting: JoinSet::from_iter([accepting]) }
    }
}

pub async fn form_one_tree_across_three_processes(bed: &Bed) {
    let service = bed.add_service().await;
    bed.served(&service).await;
    let (size, path) = eventually("a whole tree leads to the write of the Service's address", async || {
        let collector = &bed.collector;
        let is_root = |span: &Span| span.name == "reconcile" && span.attribute("name") == service;
        let tree = collector.tree(&collector.spans().into_iter().find(is_root)?.trace_id)?;
        let write = tree.iter().find(|span| {
            span.attribute("http.request.method") == "PUT"
                && span.attribute("url.path").contains("/publicIPAddresses/")
        })?;
        Some((tree.len(), Vec::from_iter(write.lineage(&tree)?.into_iter().cloned())))
    })
    .await;
    let mut processes = Vec::from_iter(path.iter().map(|span| span.process.as_str()));
    processes.dedup();
    assert_eq!(processes, ["cloudgate-controller", "cloudgate-gateway", "cloudgate-loadbalancer"]);
    println!("       the tree has {size} spans, and the write is at depth {}", path.len());
}

/// The calls are spread over several of the exporters' rounds.
async fn median_call(gateway: &Channel) -> Duration {
    let mut times = Vec::new();
    for _ in 0..41 {
        let (result, time) = timed(read(gateway, "routes")).await;
        result.unwrap();
        times.push(time);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    times.sort();
    times[times.len() / 2]
}

pub async fn an_unreachable_collector_slows_nothing(bed: &Bed) {
    let (reader, address) = (bed.reader().await, (bed.node_ip, COLLECTOR_PORT));
    let usual = median_call(&reader.channel).await;
    bed.relay.take();
    let silent =
        eventually("the collector's port is free", async || TcpListener::bind(address).await.ok()).await;
    let hung = median_call(&reader.channel).await;
    bed.served(&bed.add_service().await).await;
    let asked = tokio::time::timeout(Duration::from_secs(30), silent.accept()).await;
    assert!(asked.is_ok(), "no pod tried to export");
    drop((asked, silent));
    let refused = median_call(&reader.channel).await;
    bed.relay.replace(Some(Relay::start(bed.node_ip, &bed.collector).await));
    println!(
        "       the median call takes {usual:.1?}, {hung:.1?} if the collector hangs, and {refused:.1?} if it is gone"
    );
    // Waiting for an export would cost seconds; the margin is for a busy machine.
    assert!(hung.max(refused) < usual + Duration::from_millis(250));
}
