//! The benchmark: `cloudgate standalone` between a real kube-apiserver and the simulator, each a process.

mod gateway;
mod nodes;
mod plan;
mod routes;
mod storage;

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
    time::{Duration, Instant},
};

use cloudgate_simulators::azure::ConfigFiles;
use cloudgate_tests::{
    PATIENCE,
    azure::{State, against, items, text},
    cluster::{Cluster, address_of, manifest},
    process::{Process, cloudgate},
};
use futures::{StreamExt, stream};
use kube::{ResourceExt, api::WatchEvent};
use serde_json::Value;

const NODES: usize = 20;
const CLIENT_CONNECTIONS: usize = 16;
const MOST_SHARED_WRITES: usize = 10;
const MOST_MEBIBYTES: f64 = 60.0;

/// A number of Services, and the most seconds to create and to delete them. One alone has stock's times.
const CASES: [(usize, f64, f64); 2] = [(1, 4.2, 3.1), (200, 12.0, 12.0)];

struct Bed {
    cluster: Cluster,
    product: Process,
    http: reqwest::Client,
    simulator_url: String,
    requests_counted: usize,
    files: ConfigFiles,
    _simulator: Process,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut names: Vec<String> = std::env::args().skip(1).collect();
    if names.is_empty() {
        names = ["services", "routes", "nodes", "plan", "storage", "gateway"].map(String::from).into();
    }
    let mut met = true;
    for name in names {
        met &= match name.as_str() {
            "services" => services().await,
            "routes" => routes::run().await,
            "nodes" => nodes::run().await,
            "plan" => plan::run().await,
            "storage" => storage::run().await,
            "gateway" => gateway::run().await,
            _ => panic!("the benchmark has no part named {name}"),
        };
    }
    println!("\n{}", if met { "Every target is met." } else { "A target is MISSED." });
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn services() -> bool {
    println!("{NODES} nodes, 1 s per ARM write, ARM's rate limits on, 100 items per page\n");
    println!(
        "| Services | action | seconds | target | address writes | balancer writes | security group writes | pool writes | reads | 429s | peak MiB |"
    );
    println!("|{}", " --- |".repeat(11));
    let mut met = true;
    for (count, create_within, delete_within) in CASES {
        let folder = tempfile::tempdir().unwrap();
        let mut bed = Bed::start(folder.path(), "").await;
        let names: Vec<String> = (0..count).map(|index| format!("web-{index}")).collect();

        let (seconds, addresses) = bed.change(&names, true).await;
        let state = bed.state().await;
        let each = |form: fn(&String) -> String| addresses.values().map(form).collect::<BTreeSet<_>>();
        assert_eq!(state.served(), each(|address| format!("Tcp {address}:80")));
        assert_eq!(state.security(), each(|address| format!("Allow Tcp Internet>{address}:80")));
        assert_eq!((state.served().len(), state.members().len()), (count, NODES));
        met &= bed.report(count, "create", seconds, create_within).await;

        // The Events of the first half are still being written.
        tokio::time::sleep(Duration::from_secs(3)).await;
        let (seconds, _) = bed.change(&names, false).await;
        assert_eq!(bed.state().await.leftovers(), [""; 0]);
        met &= bed.report(count, "delete", seconds, delete_within).await;
    }
    met & one_more_after_a_restart().await
}

/// A new Service must not queue behind the check of 200 settled ones.
async fn one_more_after_a_restart() -> bool {
    let folder = tempfile::tempdir().unwrap();
    let mut bed = Bed::start(folder.path(), "--write-time 2s").await;
    bed.change(&Vec::from_iter((0..200).map(|index| format!("web-{index}"))), true).await;
    bed.product.stop("TERM").await;
    bed.requests_counted = bed.ask("requests").await.len();
    bed.product = bed.cluster.attach(against(&bed.files, "standalone"));
    let (seconds, _) = bed.change(&["late".into()], true).await;
    assert_eq!(bed.state().await.served().len(), 201);
    bed.report(1, "create beside 200 on a restart, at 2 s per write", seconds, 30.0).await
}

impl Bed {
    async fn start(folder: &std::path::Path, simulator_flags: &str) -> Self {
        let cluster = Cluster::start(NODES).await.expect("the benchmark needs a control plane");
        let mut simulator =
            Process::start(cloudgate(&format!("simulate azure {simulator_flags} --config-dir")).arg(folder));
        let simulator_url = simulator.says(" url=").await;
        let files = ConfigFiles { cloud_config: folder.join("azure.json"), ca: folder.join("ca.pem") };
        let ca = reqwest::Certificate::from_pem(&std::fs::read(&files.ca).unwrap()).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap();
        let mut product = cluster.attach(against(&files, "standalone"));
        product.says("has read all Services").await;
        // Lets the API server finish starting.
        tokio::time::sleep(Duration::from_secs(2)).await;
        let mut bed =
            Self { cluster, product, http, simulator_url, requests_counted: 0, files, _simulator: simulator };
        bed.requests_counted = bed.ask("requests").await.len();
        bed
    }

    async fn ask(&self, what: &str) -> Vec<Value> {
        let reply = self.http.get(format!("{}/simulator/{what}", self.simulator_url)).send().await.unwrap();
        items(&reply.json().await.unwrap()).to_vec()
    }

    async fn state(&self) -> State {
        State(self.ask("resources").await)
    }

    /// Times from the first request to the API server until a watch shows the last result.
    async fn change(&self, names: &[String], create: bool) -> (f64, BTreeMap<String, String>) {
        let services = &self.cluster.services;
        let version =
            services.list_metadata(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
        let mut events = services.watch(&Default::default(), &version).await.unwrap().boxed();
        let began = Instant::now();
        let sending = stream::iter(names).for_each_concurrent(CLIENT_CONNECTIONS, async |name| {
            if create {
                drop(self.cluster.create(manifest(name, 80, &[])).await)
            } else {
                self.cluster.delete(name).await
            }
        });
        let watching = async {
            let mut done = BTreeMap::new();
            while done.len() < names.len() {
                match events.next().await.unwrap().unwrap() {
                    WatchEvent::Modified(service) if create => {
                        done.extend(address_of(&service).map(|address| (service.name_any(), address)))
                    }
                    WatchEvent::Deleted(service) => done.extend([(service.name_any(), String::new())]),
                    _ => {}
                }
            }
            done
        };
        let ((), done) = tokio::join!(sending, tokio::time::timeout(PATIENCE, watching));
        (began.elapsed().as_secs_f64(), done.expect("the Services did not settle"))
    }

    /// Prints a row, and returns whether it meets every target.
    async fn report(&mut self, count: usize, action: &str, seconds: f64, within: f64) -> bool {
        let requests = self.ask("requests").await.split_off(self.requests_counted);
        self.requests_counted += requests.len();
        let tally =
            |matches: &dyn Fn(&Value) -> bool| requests.iter().filter(|request| matches(request)).count();
        let writes = |kind| {
            tally(&|request| {
                request["method"] != "GET" && text(&request["path"]).rsplit('/').nth(1) == Some(kind)
            })
        };
        let [addresses, balancer, security, pool] =
            ["publicIPAddresses", "loadBalancers", "networkSecurityGroups", "backendAddressPools"]
                .map(writes);
        let (reads, throttled) =
            (tally(&|request| request["method"] == "GET"), tally(&|request| request["status"] == 429));
        let memory = self.product.peak_mebibytes();
        println!(
            "| {count} | {action} | {seconds:.1} | {within} | {addresses} | {balancer} | {security} | {pool} | {reads} | {throttled} | {memory:.0} |"
        );
        seconds <= within && balancer.max(security) <= MOST_SHARED_WRITES && memory < MOST_MEBIBYTES
    }
}
