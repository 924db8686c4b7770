//! Compute Engine: many load balancers at once, and many nodes. The simulator runs in this process.

use std::time::Duration;

use cloudgate_simulators::gce::Settings;
use cloudgate_tests::{
    azure::{items, text},
    cluster::{Cluster, UNINITIALISED, address_of, manifest, new_node},
    gce::{Served, instance},
    nodes::{add, has_taint},
    process::Process,
};
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use crate::{
    NODES,
    bed::service_names,
    stopwatch::{Stopwatch, applied, deleted, send_all},
};

const SERVICES: usize = 50;
const MAX_TIMES_AS_LONG: f64 = 2.0;
const FLEET: usize = 1000;
const MAX_LISTS: usize = 20;
const MAX_MEBIBYTES: f64 = 100.0;

struct Bed {
    provider: Process,
    cluster: Cluster,
    served: Served,
}

impl Bed {
    /// With instances called `node-0` and so on, which have no Nodes yet.
    async fn start(instances: usize) -> Self {
        let cluster = Cluster::start(0).await.expect("the benchmark needs a control plane");
        let served = Served::start(Settings::default(), "").await;
        served.cloud.add_instances(0..instances);
        let mut provider = cluster.attach(served.cloudgate("standalone"));
        provider.says("has read all Services").await;
        Self { provider, cluster, served }
    }

    /// Prints a row, and returns the seconds that `timing` gives and the number of list calls.
    async fn measure(&self, case: &str, timing: impl Future<Output = f64>) -> (f64, usize) {
        let settling = async { (timing.await, tokio::time::sleep(Duration::from_secs(2)).await).0 };
        let (seconds, calls) = self.served.cloud.during(settling).await;
        let writes = calls.iter().filter(|call| call.is_write()).count();
        let lists = calls.iter().filter(|call| call.is_list()).count();
        let (others, mebibytes) = (calls.len() - writes - lists, self.provider.peak_mebibytes());
        println!("| {case} | {seconds:.1} | {writes} | {lists} | {others} | {mebibytes:.0} |");
        (seconds, lists)
    }

    /// Registers Nodes as kubelets do. Returns the list calls until all are initialised.
    async fn register(&self, count: usize) -> usize {
        let sending =
            send_all(0..count, async |index| add(&self.cluster, new_node(&format!("node-{index}"))).await);
        let is_initialised = applied(|node: &Node| !has_taint(node, UNINITIALISED));
        let timing = Stopwatch::on(&self.cluster.nodes, "").await.time(sending, count, is_initialised);
        self.measure(&format!("initialise {count} nodes"), timing).await.1
    }

    /// Panics unless each Service's address leads to every node, through an open firewall.
    async fn check_balancers(&self, names: &[String]) {
        let cloud = &self.served.cloud;
        let [rules, firewalls] = ["forwardingRules", "firewalls"].map(|kind| cloud.all(kind));
        for name in names {
            let address = address_of(&self.cluster.services.get(name).await.unwrap()).unwrap();
            let rule = rules.iter().find(|rule| rule["IPAddress"] == address).unwrap();
            let backend =
                cloud.get(rule["target"].as_str().unwrap_or(text(&rule["backendService"]))).unwrap();
            let grouped =
                items(&backend["backends"]).iter().map(|entry| cloud.members(text(&entry["group"])).len());
            assert_eq!(items(&backend["instances"]).len() + grouped.sum::<usize>(), NODES);
            assert!(firewalls.iter().any(|firewall| firewall["destinationRanges"] == json!([address])));
        }
    }

    /// Returns the seconds for each.
    async fn create_and_delete(&self, count: usize, side: &str) -> [f64; 2] {
        let (names, cluster) = (service_names(count), &self.cluster);
        let case = |action| format!("{action} {count} {}", side.to_lowercase());
        let create = async |name: &String| {
            let mut service = manifest(name, 80, &[]);
            service["metadata"]["annotations"] = json!({"networking.gke.io/load-balancer-type": side});
            cluster.create(service).await;
        };
        let has_address = applied(|service| address_of(service).is_some());
        let timing =
            Stopwatch::on(&cluster.services, "").await.time(send_all(&names, create), count, has_address);
        let created = self.measure(&case("create"), timing).await.0;
        self.check_balancers(&names).await;

        let sending = send_all(&names, async |name| cluster.delete(name).await);
        let timing = Stopwatch::on(&cluster.services, "").await.time(sending, count, deleted);
        let removed = self.measure(&case("delete"), timing).await.0;
        assert_eq!(self.served.cloud.made(), [""; 0]);
        [created, removed]
    }
}

async fn services() -> bool {
    let (bed, mut met) = (Bed::start(NODES).await, true);
    bed.register(NODES).await;
    for side in ["External", "Internal"] {
        let (one, many) = (bed.create_and_delete(1, side).await, bed.create_and_delete(SERVICES, side).await);
        met &= one.iter().zip(many).all(|(one, many)| many <= one * MAX_TIMES_AS_LONG);
    }
    met
}

async fn nodes() -> bool {
    let bed = Bed::start(FLEET).await;
    let lists = bed.register(FLEET).await;
    for node in bed.cluster.nodes.list(&Default::default()).await.unwrap() {
        let node = json!(node);
        let index = text(&node["metadata"]["name"]).trim_start_matches("node-").parse().unwrap();
        let machine = bed.served.cloud.get(&instance(index)).unwrap();
        assert_eq!(node["status"]["addresses"][0]["address"], machine["networkInterfaces"][0]["networkIP"]);
    }
    lists <= MAX_LISTS && bed.provider.peak_mebibytes() < MAX_MEBIBYTES
}

pub async fn run() -> bool {
    println!("| Compute Engine | seconds | writes | list calls | other calls | peak MiB |");
    println!("| --- | --- | --- | --- | --- | --- |");
    let met = services().await & nodes().await;
    println!(
        "The targets: {SERVICES} Services take at most {MAX_TIMES_AS_LONG} times as long as one, \
         and {FLEET} nodes at most {MAX_LISTS} list calls and {MAX_MEBIBYTES} MiB."
    );
    met
}
