//! Debian's Prometheus, scraping the pods from the first case on.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use cloudgate_simulators::azure::{Effect, Fault, GROUP, network_id};
use cloudgate_tests::{
    azure::{items, text},
    eventually,
    process::{Process, command, repository},
};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::{
    bed::{Bed, NAMESPACE, succeed},
    calls::read,
};

/// The cluster's network has nothing else on it.
const ADDRESS: &str = "127.0.0.1:9090";
const ALERTS: &str = "charts/cloudgate/files/alerts.yaml";
const DASHBOARD: &str = "charts/cloudgate/files/dashboard.json";

pub struct Prometheus {
    client: reqwest::Client,
    _listing: JoinSet<()>,
    _process: Process,
    _folder: TempDir,
}

/// A pod's metrics port, with the labels that the chart's PodMonitor gives it.
fn target(pod: &Pod) -> Option<Value> {
    let ports = pod.spec.as_ref()?.containers[0].ports.as_ref()?;
    let port = ports.iter().find(|port| port.name.as_deref() == Some("metrics"))?.container_port;
    let address = format!("{}:{port}", pod.status.as_ref()?.pod_ip.as_ref()?);
    let component = &pod.labels()["app.kubernetes.io/component"];
    Some(
        json!({"targets": [address], "labels": {"namespace": NAMESPACE, "pod": pod.name_any(), "component": component}}),
    )
}

/// Debian builds Prometheus without Kubernetes discovery, so it is told of the pods through a file.
async fn list_targets(pods: Api<Pod>, file: PathBuf) {
    let mut written = Value::Null;
    loop {
        let targets: Value =
            pods.list(&Default::default()).await.unwrap().iter().filter_map(target).collect();
        if targets != written {
            std::fs::write(file.with_extension("new"), targets.to_string()).unwrap();
            std::fs::rename(file.with_extension("new"), &file).unwrap();
            written = targets;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

impl Prometheus {
    pub async fn start(client: kube::Client) -> Self {
        let folder = TempDir::new().unwrap();
        let targets = folder.path().join("targets.json");
        let config = json!({
            "global": {"scrape_interval": "3s", "evaluation_interval": "10s"},
            "rule_files": [repository().join(ALERTS)],
            "scrape_configs": [{"job_name": "cloudgate", "file_sd_configs": [{"files": [targets], "refresh_interval": "5s"}]}],
        });
        std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        let arguments =
            ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", ADDRESS];
        let mut process = Process::start(command("prometheus").current_dir(folder.path()).args(arguments));
        process.says("Server is ready").await;
        Self {
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
            _listing: JoinSet::from_iter([list_targets(Api::namespaced(client, NAMESPACE), targets)]),
            _process: process,
            _folder: folder,
        }
    }

    async fn get(&self, path: &str, query: &[(&str, &str)]) -> Value {
        let url = url::Url::parse_with_params(&format!("http://{ADDRESS}/api/v1/{path}"), query).unwrap();
        let mut reply: Value = self.client.get(url).send().await.unwrap().json().await.unwrap();
        assert_eq!(reply["status"], "success", "{query:?}: {reply}");
        reply["data"].take()
    }

    /// Waits until a query has a result.
    pub async fn until(&self, query: &str) {
        eventually(query, async || {
            items(&self.get("query", &[("query", query)]).await["result"]).first().map(drop)
        })
        .await
    }

    /// The same, from scrapes of the gateways that are yet to come.
    pub async fn until_after_now(&self, query: &str) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        self.until(&format!("({query}) and on() min(timestamp(cloudgate_gateway_replicas)) > {now}")).await
    }
}

fn metrics_named_in(file: &str) -> BTreeSet<String> {
    let content = std::fs::read_to_string(repository().join(file)).unwrap();
    let words = content.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let named = BTreeSet::from_iter(words.filter(|word| word.starts_with("cloudgate_")).map(String::from));
    assert!(named.len() >= 5, "{file} names only {named:?}");
    named
}

pub async fn prometheus_scrapes_every_pod(bed: &Bed) {
    let throttle = Effect::Refuse { status: 429, code: "TooManyRequests".into(), retry_after: Some(1) };
    bed.simulator.inject(Fault::on("GET", "routeTables", throttle).times(1));
    read(&bed.reader().await.channel, "routes").await.unwrap();
    bed.simulator.edit(&network_id(GROUP, "networkSecurityGroups/cluster-nsg"), |group| {
        group["properties"]["securityRules"] = json!([]);
    });
    let pods = bed.settled("").await.len();
    bed.prometheus.until(&format!("count(up == 1) == {pods} and count(up) == {pods}")).await;
    bed.prometheus.until("cloudgate_cloud_throttled_total{component='routes'} > 0").await;
    bed.prometheus.until("cloudgate_drift_differences_total{component='controller'} > 0").await;
    eventually("the drift is repaired", async || {
        let is_whole = bed.cloud().security().len() >= bed.cloud().served().len();
        let is_written =
            bed.cloud().0.iter().all(|resource| resource["properties"]["provisioningState"] != "Updating");
        (is_whole && is_written).then_some(())
    })
    .await;
}

/// Some exist only in a read-only release, so this comes after that.
pub async fn the_rules_are_sound_and_every_named_metric_was_scraped(bed: &Bed) {
    for arguments in [["check", "rules", ALERTS], ["test", "rules", "tests/fixtures/alerts/rules_test.yaml"]]
    {
        succeed(command("promtool").current_dir(repository()).args(arguments)).await;
    }
    let scraped = bed.prometheus.get("label/__name__/values", &[]).await;
    let named = &metrics_named_in(ALERTS) | &metrics_named_in(DASHBOARD);
    let missing =
        Vec::from_iter(named.iter().filter(|name| !items(&scraped).iter().any(|found| text(found) == *name)));
    assert!(missing.is_empty(), "no pod exported {missing:?}");
    let groups = bed.prometheus.get("rules", &[]).await;
    let rules = Vec::from_iter(items(&groups["groups"]).iter().flat_map(|group| items(&group["rules"])));
    assert!(!rules.is_empty() && rules.iter().all(|rule| rule["health"] == "ok"), "{groups}");
    println!("       {} rules were evaluated, and all {} named metrics found", rules.len(), named.len());
}
