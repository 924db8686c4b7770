//! Steady connections through ten Services, while everything around them changes.

use std::{
    path::PathBuf,
    process::{Child, Stdio},
    time::{Duration, Instant},
};

use cloudgate_tests::{
    eventually,
    process::{Process, command},
};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::{
    bed::{Bed, NODES, PODS, service, succeed},
    packets::{Path, on, variable},
    services::{CLIENT, OTHER_CLIENT},
};

const SERVICES: usize = 10;
const POLICIES: [&str; 2] = ["Cluster", "Local"];
const BURST: usize = 200;
/// Longer than any probe needs to notice damage.
const AFTERMATH: Duration = Duration::from_secs(25);
const SETTINGS: &str = "defaults.minReadySeconds=15";

/// Holds connections through all `paths` while `event` happens, and returns whether none failed.
async fn hold(name: &str, paths: &[Path], event: impl Future<Output = ()>) -> bool {
    let start = |path: &Path| {
        let mut whoami = on(path.from, &variable("WHOAMI"));
        whoami.args(["hold", &path.to.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        whoami.spawn().unwrap()
    };
    let clients: Vec<Child> = paths.iter().map(start).collect();
    let began = Instant::now();
    event.await;
    tokio::time::sleep(AFTERMATH).await;

    let mut answered = 0;
    let mut failures = Vec::new();
    for client in clients {
        let output = client.wait_with_output().unwrap();
        assert!(output.status.success(), "a client could not connect");
        for line in String::from_utf8(output.stdout).unwrap().lines() {
            match line.parse::<usize>() {
                Ok(count) => answered += count,
                Err(_) => failures.push(line.to_owned()),
            }
        }
    }
    println!("       {name}: {answered} answered and {} failed, in {:.0?}", failures.len(), began.elapsed());
    failures.iter().take(5).for_each(|failure| println!("         {failure}"));
    answered > 0 && failures.is_empty()
}

/// Shows that a provider is at work.
async fn serve_one_more(bed: &Bed, name: &str) {
    let address = bed.serve(service(name, 80, json!({}))).await;
    Path::tcp(CLIENT, &address, 80).served_by(&PODS).await;
}

/// The processes in the chart's pods, which this PID namespace can see.
fn chart_processes() -> Vec<String> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let is_chart = |folder: &PathBuf| {
        std::fs::read(folder.join("cmdline")).is_ok_and(|line| line.starts_with(b"/usr/bin/cloudgate\0"))
    };
    entries
        .filter(|entry| is_chart(&entry.path()))
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect()
}

async fn kill_each_process(bed: &Bed) {
    let processes = chart_processes();
    assert_eq!(processes.len(), 13);
    // Each dies with a write under way, or about to be.
    for (index, process) in processes.iter().enumerate() {
        bed.cluster.create(service(&format!("killed-{index}"), 80, json!({}))).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        succeed(command("sh").args(["-c", &format!("kill -KILL {process}")])).await;
        eventually("the process is back", async || {
            let now = chart_processes();
            (now.len() == processes.len() && !now.contains(process)).then_some(())
        })
        .await;
    }
    for index in 0..processes.len() {
        let address = bed.cluster.address(&format!("killed-{index}")).await;
        Path::tcp(CLIENT, &address, 80).served_by(&PODS).await;
    }
}

async fn burst(bed: &Bed) {
    let names = Vec::from_iter((0..BURST).map(|index| format!("burst-{index}")));
    let before = bed.cluster.addresses(0).await.len();
    for name in &names {
        bed.cluster.create(service(name, 80, json!({}))).await;
    }
    let addresses = bed.cluster.addresses(before + BURST).await;
    Path::tcp(CLIENT, &addresses[&names[BURST - 1]], 80).served_by(&PODS).await;
    for name in &names {
        bed.cluster.delete(name).await;
    }
    for name in &names {
        bed.cluster.gone(name).await;
    }
}

/// Stock's binary, beside the control plane. It takes the same Lease as cloudgate.
fn start_stock(bed: &Bed, binary: &str) -> Process {
    let mut stock = command(binary);
    stock.env("SSL_CERT_FILE", format!("{}/ca.pem", variable("CLOUD_FOLDER")));
    stock.env("AZURE_ENVIRONMENT_FILEPATH", format!("{}/environment.json", variable("CLOUD_FOLDER")));
    stock.arg(format!("--cloud-config={}/stock.json", variable("CLOUD_FOLDER")));
    stock.args(["--cloud-provider=azure", "--controllers=*,-cloud-node,-node-ipam", "--secure-port=0"]);
    stock.args(["--cluster-cidr=10.244.0.0/16", "--allocate-node-cidrs", "--configure-cloud-routes"]);
    Process::start(stock.arg("--kubeconfig").arg(&bed.cluster.kubeconfig))
}

pub async fn no_connection_fails(bed: &Bed) {
    let stock_binary = std::env::var("STOCK_AZURE_CCM").ok().filter(|_| variable("CLOUD") == "azure");
    let uninstall = async || drop(succeed(bed.helm().args(["uninstall", "cloudgate", "--wait"])).await);
    // Stock's binary initialises no Node, so cloudgate comes first even then.
    bed.release(&[SETTINGS]).await;
    let mut stock = None;
    if let Some(binary) = &stock_binary {
        uninstall().await;
        stock = Some(start_stock(bed, binary));
    }

    let serve = async |index: usize| {
        let policy = POLICIES[index % 2];
        let service =
            service(&format!("steady-{index}"), 80, json!({"spec": {"externalTrafficPolicy": policy}}));
        bed.cluster.create(service).await.name_any()
    };
    let mut paths = Vec::new();
    let entry_nodes = bed.entry_nodes().await;
    for (index, name) in join_all((0..SERVICES).map(serve)).await.into_iter().enumerate() {
        // A connection that comes before kube-proxy's rule leaves a conntrack entry for two minutes, and a later
        // one from the same port would fail by it. So another client does the waiting.
        let path = Path::tcp(OTHER_CLIENT, &bed.cluster.address(&name).await, 80);
        // A node's probe can pass before its kube-proxy knows the address, so each must have carried traffic.
        // With the policy `Local`, each pod's answer shows that.
        let is_local = POLICIES[index % 2] == "Local";
        path.until(|answers| answers.are_from(&PODS) && (is_local || entry_nodes(answers) == NODES)).await;
        paths.push(Path { from: CLIENT, ..path });
    }

    let mut results = Vec::new();
    if let Some(stock) = &mut stock {
        let switch = async {
            bed.release(&[SETTINGS]).await;
            stock.stop("TERM").await;
            bed.leader().await;
            serve_one_more(bed, "after-the-switch").await;
        };
        results.push(hold("a switch from stock", &paths, switch).await);
    }
    let upgrade = async {
        bed.release(&[SETTINGS, "defaults.podAnnotations.revision=second"]).await;
        serve_one_more(bed, "after-the-upgrade").await;
    };
    results.push(hold("helm upgrade", &paths, upgrade).await);
    results.push(hold("a SIGKILL of each process", &paths, kill_each_process(bed)).await);
    results.push(hold("200 other Services come and go", &paths, burst(bed)).await);
    match &stock_binary {
        Some(binary) => {
            let switch = async {
                uninstall().await;
                let events = Api::<Event>::default_namespaced(bed.cluster.client.clone());
                events.delete_collection(&Default::default(), &Default::default()).await.unwrap();
                stock = Some(start_stock(bed, binary));
                for index in 0..SERVICES {
                    bed.cluster.event(&format!("steady-{index}"), "EnsuredLoadBalancer").await;
                }
                let name = bed.cluster.create(service("after-the-return", 80, json!({}))).await.name_any();
                bed.cluster
                    .kubectl(&format!(
                        "wait --for=jsonpath={{.status.loadBalancer.ingress}} --timeout=110s service/{name}"
                    ))
                    .await;
                Path::tcp(CLIENT, &bed.cluster.address(&name).await, 80).served_by(&PODS).await;
            };
            results.push(hold("a switch back to stock", &paths, switch).await);
        }
        None => println!("ignored the switch from stock and back, which needs Azure and STOCK_AZURE_CCM"),
    }
    assert!(!results.contains(&false), "connections failed");
}
