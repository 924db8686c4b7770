//! A real Prometheus scrapes every process, loads the rules, and runs the dashboard's queries.

use std::{collections::BTreeSet, fs, path::PathBuf};

use cloudgate_simulators::azure::{Effect, Fault};
use cloudgate_tests::{
    azure::{items, text},
    cluster::{Cluster, manifest},
    deployment::Deployment,
    eventually,
    process::{Process, command, have, repository},
};
use serde_json::{Value, json};

use super::{controller, ensure};
use crate::{azure::load_balancers::tamper, controller::QUICK};

fn shipped(name: &str) -> PathBuf {
    repository().join("charts/cloudgate/files").join(name)
}

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("cloudgate_")).collect()
}

struct Prometheus {
    address: String,
    _process: Process,
    _folder: tempfile::TempDir,
}

impl Prometheus {
    async fn scraping(processes: impl IntoIterator<Item = &mut Process>) -> Self {
        let mut targets = Vec::new();
        for process in processes {
            targets.push(process.says("serving metrics url=http://").await.replace("/metrics", ""));
        }
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [shipped("alerts.yaml")],
            "scrape_configs": [{"job_name": "any", "static_configs": [{"targets": targets}]}],
        });
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.yaml"), config.to_string()).unwrap();
        // Not every version says which port it was given.
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let flags =
            format!("--config.file=config.yaml --storage.tsdb.path=data --web.listen-address={address}");
        let mut process = Process::start(command("prometheus").current_dir(&folder).args(flags.split(' ')));
        process.says("Server is ready").await;
        Self { address, _process: process, _folder: folder }
    }

    async fn ask(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let url = url::Url::parse_with_params(&format!("http://{}/api/v1/{path}", self.address), parameters);
        let reply =
            reqwest::Client::builder().no_proxy().build().unwrap().get(url.unwrap()).send().await.unwrap();
        let reply: Value = reply.json().await.unwrap();
        assert_eq!(reply["status"], "success", "{parameters:?}: {reply}");
        reply["data"].clone()
    }

    async fn finds(&self, query: &str) -> Value {
        let first = async || items(&self.ask("query", &[("query", query)]).await["result"]).first().cloned();
        eventually(&format!("{query} has a result"), first).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_query_of_the_dashboard_has_data_and_every_metric_of_an_alert_exists_and_is_documented() {
    if !have(&["prometheus"]) {
        return;
    }
    let Some(cluster) = Cluster::start(3).await else { return };
    let deployment = Deployment::start(QUICK).await;
    let mut services = deployment.services().await;
    let mut gateway = deployment.gateway(&services, "").await;
    let flags = format!("--gateway {} --drift-interval 1s", gateway.address);
    let mut writer = controller(&deployment, &cluster, &flags);
    let simulator = &deployment.azure.simulator;
    simulator.inject(Fault::on("PUT", "publicIPAddresses", Effect::refuse(429, "TooManyRequests")).times(1));
    cluster.create(manifest("web", 80, &[])).await;
    cluster.address("web").await;
    let mut reader = controller(&deployment, &cluster, &format!("{flags} --read-only"));
    let servers = services.iter_mut().chain([&mut gateway]).map(|server| &mut server.process);
    let prometheus = Prometheus::scraping(servers.chain([&mut writer.0, &mut reader.0])).await;
    tamper(simulator, "networkSecurityGroups/cluster-nsg", |group| {
        group["properties"]["securityRules"] = json!([])
    });
    ensure(&deployment.client("debug", &gateway.address).channel, 1).await.unwrap_err();

    let dashboard: Value = serde_json::from_slice(&fs::read(shipped("dashboard.json")).unwrap()).unwrap();
    let targets =
        Vec::from_iter(items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])));
    assert!(targets.len() > 20);
    for target in targets {
        let query = text(&target["expr"]).replace("$namespace", ".*").replace("$__rate_interval", "1m");
        let series = prometheus.finds(&query).await;
        for label in
            text(&target["legendFormat"]).split("{{").skip(1).map(|rest| rest.split_once("}}").unwrap().0)
        {
            assert!(series["metric"][label].is_string(), "{query} has no label {label}");
        }
    }
    let rules = fs::read_to_string(shipped("alerts.yaml")).unwrap();
    for metric in metrics_named_in(&rules) {
        prometheus.finds(metric).await;
    }
    let all_ran = async || {
        let groups = prometheus.ask("rules", &[]).await;
        let loaded = items(&groups["groups"]).iter().flat_map(|group| items(&group["rules"]));
        (loaded.filter(|rule| rule["health"] == "ok").count() == rules.matches("- alert:").count())
            .then_some(())
    };
    eventually("every rule has run", all_ran).await;

    prometheus.finds(r#"cloudgate_cloud_throttled_total{kind="writes"} == 1"#).await;
    prometheus.finds(r#"cloudgate_cloud_requests_total{method="PUT", status="429"} == 1"#).await;
    prometheus.finds(r#"cloudgate_cloud_quota_remaining{kind="writes"} > 150 < 200"#).await;
    prometheus.finds(r#"cloudgate_rpc_calls_total{method="Ensure", code="PermissionDenied"} == 1"#).await;
    prometheus.finds("sum(abs(cloudgate_batch_queued)) + sum(abs(cloudgate_cloud_queued)) == 0").await;

    let page = fs::read_to_string(repository().join("docs/observability.md")).unwrap();
    let exported = prometheus.ask("metadata", &[]).await;
    for metric in exported.as_object().unwrap().keys().filter(|name| name.starts_with("cloudgate_")) {
        assert!(metrics_named_in(&page).contains(&**metric), "{metric} is not documented");
    }
}
