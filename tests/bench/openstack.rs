//! OpenStack: many load balancers at once, and many nodes. The simulator runs in this process.

use std::time::Duration;

use cloudgate_simulators::openstack::{Record, Settings};
use cloudgate_tests::{
    azure::{items, text},
    cluster::{Cluster, UNINITIALISED, address_of, manifest, new_node},
    nodes::{add, has_taint},
    openstack::OpenStack,
    process::Process,
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    NODES,
    bed::service_names,
    stopwatch::{Stopwatch, applied, deleted, send_all},
};

const WRITE: Duration = Duration::from_secs(5);
const SERVICES: usize = 50;
const MAX_TIMES_AS_LONG: f64 = 2.0;
const FLEET: usize = 500;
const MAX_LISTS: usize = 30;
const MAX_MEBIBYTES: f64 = 100.0;
/// Longer than the slowest poll.
const QUIET: Duration = Duration::from_secs(3);

struct Bed {
    provider: Process,
    cluster: Cluster,
    cloud: OpenStack,
}

struct Figures {
    seconds: f64,
    writes: usize,
    lists: usize,
    mebibytes: f64,
}

impl Bed {
    /// With servers called `node-0` and so on, which have no Nodes yet.
    async fn start(servers: usize) -> Self {
        let cluster = Cluster::start(0).await.expect("the benchmark needs a control plane");
        let cloud = OpenStack::start(Settings { write_time: WRITE, ..Settings::default() }, "").await;
        for index in 0..servers {
            cloud.simulator.add_server(&format!("node-{index}")).unwrap();
        }
        let mut provider = cluster.attach(cloud.cloudgate("standalone"));
        provider.says("has read all Services").await;
        Self { provider, cluster, cloud }
    }

    /// Registers Nodes as kubelets do. Returns the seconds until all are initialised.
    async fn register(&self, count: usize) -> f64 {
        let sending =
            send_all(0..count, async |index| add(&self.cluster, new_node(&format!("node-{index}"))).await);
        let is_initialised = applied(|node: &Node| !has_taint(node, UNINITIALISED));
        Stopwatch::on(&self.cluster.nodes, "").await.time(sending, count, is_initialised).await
    }

    /// The calls since the last time, once no more are coming.
    async fn calls(&self) -> Vec<Record> {
        let mut calls = Vec::new();
        loop {
            tokio::time::sleep(QUIET).await;
            let more = self.cloud.simulator.take_records();
            if more.is_empty() {
                return calls;
            }
            calls.extend(more.into_iter().filter(|call| !call.is_login()));
        }
    }

    async fn report(&self, case: &str, seconds: f64) -> Figures {
        let calls = self.calls().await;
        let writes = calls.iter().filter(|call| call.is_write()).count();
        let lists = calls.iter().filter(|call| call.is_list).count();
        let (others, mebibytes) = (calls.len() - writes - lists, self.provider.peak_mebibytes());
        println!("| {case} | {seconds:.1} | {writes} | {lists} | {others} | {mebibytes:.0} |");
        Figures { seconds, writes, lists, mebibytes }
    }

    /// Panics unless each Service's address leads to an active load balancer with every node in its pool.
    async fn check_balancers(&self, names: &[String]) {
        let simulator = &self.cloud.simulator;
        let [balancers, floating] = ["loadbalancers", "floatingips"].map(|kind| simulator.all(kind));
        assert_eq!([balancers.len(), floating.len()], [names.len(); 2]);
        for name in names {
            let address = address_of(&self.cluster.services.get(name).await.unwrap()).unwrap();
            let port = &floating.iter().find(|it| it["floating_ip_address"] == address).unwrap()["port_id"];
            let balancer = balancers.iter().find(|it| it["vip_port_id"] == *port).unwrap();
            assert!(text(&balancer["name"]).ends_with(&format!("_{name}")));
            assert_eq!(balancer["provisioning_status"], "ACTIVE");
        }
        let members = |pool: &Value| simulator.all(&format!("members/{}", text(&pool["id"]))).len();
        assert_eq!(Vec::from_iter(simulator.all("pools").iter().map(members)), vec![NODES; names.len()]);
    }

    /// Returns the seconds for each.
    async fn create_and_delete(&self, count: usize) -> [f64; 2] {
        let (names, cluster) = (service_names(count), &self.cluster);
        let case = |action| crate::services::case(action, count, "");
        let sending = send_all(&names, async |name| drop(cluster.create(manifest(name, 80, &[])).await));
        let has_address = applied(|service| address_of(service).is_some());
        let seconds = Stopwatch::on(&cluster.services, "").await.time(sending, count, has_address).await;
        let created = self.report(&case("create"), seconds).await;
        self.check_balancers(&names).await;

        let sending = send_all(&names, async |name| cluster.delete(name).await);
        let seconds = Stopwatch::on(&cluster.services, "").await.time(sending, count, deleted).await;
        let removed = self.report(&case("delete"), seconds).await;
        self.check_balancers(&[]).await;
        [created.seconds, removed.seconds]
    }
}

async fn services() -> bool {
    let bed = Bed::start(NODES).await;
    bed.register(NODES).await;
    bed.calls().await;
    let (one, many) = (bed.create_and_delete(1).await, bed.create_and_delete(SERVICES).await);
    one.iter().zip(many).all(|(one, many)| many <= one * MAX_TIMES_AS_LONG)
}

async fn nodes() -> bool {
    let bed = Bed::start(FLEET).await;
    let figures = bed.report(&format!("initialise {FLEET} nodes"), bed.register(FLEET).await).await;
    let [servers, ports] = ["servers", "ports"].map(|kind| bed.cloud.simulator.all(kind));
    for node in bed.cluster.nodes.list(&Default::default()).await.unwrap() {
        let id = &servers.iter().find(|server| server["name"] == node.name_any()).unwrap()["id"];
        let port = ports.iter().find(|port| port["device_id"] == *id).unwrap();
        let node = json!(node);
        assert_eq!(node["spec"]["providerID"], format!("openstack:///{}", text(id)));
        assert_eq!(items(&node["status"]["addresses"])[0]["address"], port["fixed_ips"][0]["ip_address"]);
    }
    figures.lists <= MAX_LISTS && figures.writes == 0 && figures.mebibytes < MAX_MEBIBYTES
}

pub async fn run() -> bool {
    println!("| OpenStack | seconds | writes | list calls | other reads | peak MiB |");
    println!("| --- | --- | --- | --- | --- | --- |");
    let met = services().await & nodes().await;
    println!(
        "The targets: {SERVICES} Services take at most {MAX_TIMES_AS_LONG} times as long as one, \
         and the nodes at most {MAX_LISTS} list calls and {MAX_MEBIBYTES} MiB."
    );
    met
}
