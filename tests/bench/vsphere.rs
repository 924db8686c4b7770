//! vSphere: many nodes at once, against VMware's simulator.

use cloudgate_tests::{
    azure::text,
    cluster::{Cluster, UNINITIALISED, new_node},
    nodes::{add, has_taint},
    vsphere::{Vcsim, against, config},
};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use crate::stopwatch::{Stopwatch, applied, send_all};

const FLEET: usize = 500;
const CLUSTERS: usize = 4;
const MAX_CALLS: usize = 30;
const MAX_MEBIBYTES: f64 = 100.0;

async fn nodes(sites: &[&'static str]) -> bool {
    let (each, folder) = (FLEET / sites.len(), tempfile::tempdir().unwrap());
    let flags = format!("-hosts 8 -machines {}", each.div_ceil(CLUSTERS));
    let vcenters = join_all(sites.iter().map(|site| Vcsim::start(site, &flags))).await;
    let guest = |index: usize| (format!("node-{index}"), format!("10.0.{}.{}", index / 250, index % 250 + 1));
    let mut expected = Vec::new();
    for (turn, vcsim) in vcenters.iter().enumerate() {
        let own = Vec::from_iter((turn..FLEET).step_by(sites.len()).map(guest));
        expected.extend(own.clone().into_iter().zip(vcsim.boot(own).await));
    }
    let cluster = Cluster::start(0).await.expect("the benchmark needs a control plane");
    let config = config(&Vec::from_iter(&vcenters));
    let mut provider = cluster.attach(against(folder.path(), &config, "standalone --listen 127.0.0.1:0"));
    provider.says("have read all Nodes").await;

    let sending = send_all(0..FLEET, async |index| add(&cluster, new_node(&guest(index).0)).await);
    let is_initialised = applied(|node: &Node| !has_taint(node, UNINITIALISED));
    let seconds = Stopwatch::on(&cluster.nodes, "").await.time(sending, FLEET, is_initialised).await;
    let calls = Vec::from_iter(join_all(vcenters.iter().map(Vcsim::calls)).await.iter().map(Vec::len));
    let (mebibytes, cpu) = (provider.peak_mebibytes(), provider.cpu_seconds());
    println!(
        "| {FLEET} nodes on {} | {seconds:.1} | {calls:?} | {cpu:.1} | {mebibytes:.0} |",
        sites.join(" and ")
    );

    for ((name, address), vm) in expected {
        let node = json!(cluster.nodes.get(&name).await.unwrap());
        assert_eq!(node["spec"]["providerID"], format!("vsphere://{}", text(&vm["uuid"])));
        assert_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], text(&vm["zone"]));
        assert_eq!(node["status"]["addresses"][1]["address"], address);
    }
    calls.iter().all(|calls| *calls <= MAX_CALLS) && mebibytes < MAX_MEBIBYTES
}

pub async fn run() -> bool {
    println!(
        "| vSphere | seconds | calls to each vCenter | CPU s | peak MiB |\n| --- | --- | --- | --- | --- |"
    );
    let met = nodes(&["east"]).await & nodes(&["east", "west"]).await;
    println!("The targets: at most {MAX_CALLS} calls to each vCenter, and under {MAX_MEBIBYTES} MiB.");
    met
}
