//! 1,000 nodes in 10 scale sets joining at once.

use std::{collections::BTreeSet, time::Instant};

use cloudgate_simulators::azure::instance_name;
use cloudgate_tests::{
    PATIENCE,
    cluster::{UNINITIALISED, new_node},
};
use futures::{StreamExt, stream};
use kube::{ResourceExt, api::WatchEvent};

use crate::{Bed, CLIENT_CONNECTIONS};

const SETS: u32 = 10;
const SET_SIZE: u32 = 100;
const MOST_READS: usize = 60;
const MOST_MEBIBYTES: f64 = 100.0;

pub async fn run() -> bool {
    let folder = tempfile::tempdir().unwrap();
    let bed = Bed::start(folder.path(), &format!("--scale-sets {SETS} --scale-set-size {SET_SIZE}")).await;
    let names: Vec<String> = (0..SETS)
        .flat_map(|set| (0..SET_SIZE).map(move |index| instance_name(&format!("pool{set}-"), index)))
        .collect();
    let nodes = &bed.cluster.nodes;
    let version = nodes.list_metadata(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
    let mut events = nodes.watch(&Default::default(), &version).await.unwrap().boxed();
    let began = Instant::now();
    let sending = stream::iter(&names).for_each_concurrent(CLIENT_CONNECTIONS, async |name| {
        nodes.create(&Default::default(), &serde_json::from_value(new_node(name)).unwrap()).await.unwrap();
    });
    let watching = async {
        let mut done = BTreeSet::new();
        while done.len() < names.len() {
            let WatchEvent::Modified(node) = events.next().await.unwrap().unwrap() else { continue };
            let spec = node.spec.as_ref().unwrap();
            if !spec.taints.iter().flatten().any(|taint| taint.key == UNINITIALISED) {
                assert!(spec.provider_id.is_some() && node.status.as_ref().unwrap().addresses.is_some());
                done.insert(node.name_any());
            }
        }
    };
    tokio::join!(sending, tokio::time::timeout(PATIENCE, watching))
        .1
        .expect("the nodes were not initialised");
    let (seconds, memory) = (began.elapsed().as_secs_f64(), bed.product.peak_mebibytes());
    let reads = bed.ask("requests").await.len() - bed.requests_counted;
    println!(
        "{} nodes in {SETS} scale sets are initialised after {seconds:.1} s, with {reads} reads (target {MOST_READS}), peak {memory:.0} MiB.",
        names.len()
    );
    reads <= MOST_READS && memory < MOST_MEBIBYTES
}
