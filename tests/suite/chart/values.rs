//! The values: their checks, their manual, and what the chart repeats from elsewhere.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use cloudgate_simulators::azure::cloud_config;
use cloudgate_tests::{cluster::Cluster, process::binary};
use serde_json::json;

use super::*;

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn helm_lint_finds_nothing() {
    if !have(&["helm"]) {
        return;
    }
    for settings in
        ["", EVERYTHING, "simulator.enabled=true tls.enabled=false", "readOnly=true tls.source=cert-manager"]
    {
        let output = helm("lint --strict", settings);
        assert!(output.status.success(), "{settings}: {}", String::from_utf8_lossy(&output.stdout));
    }
}

#[test]
fn a_wrong_value_is_refused_by_name() {
    if !have(&["helm"]) {
        return;
    }
    let cases = [
        ("clustername=prod", "clustername"),
        ("clusterName=", "clusterName"),
        ("clusterCIDR=10.244.0.0", "clusterCIDR"),
        ("gateway.replica=3", "replica"),
        ("gateway.enabled=false", "enabled"),
        ("routes.replicas=-1", "replicas"),
        ("csi.disk.probes.liveness.period=1", "period"),
        ("controller.controllers={srevice}", "controllers"),
        ("controller.driftInterval=soon", "driftInterval"),
        ("cloud.provider=other", "provider"),
        ("cloud.config.secretName=", "cloud.config: set secretName or hostPath"),
        ("cloud.config.hostPath=azure.json", "hostPath"),
        ("cloud.config.readAsRoot=true", "cloud.config.readAsRoot"),
        ("cloud.env.keys.AZURE_CLIENT_SECRET=password", "cloud.env"),
        ("cloud.env.secretName=login", "cloud.env"),
        ("cloud.env.allKeys=true", "cloud.env"),
        ("cloud.config.configMapName=cloud cloud.config.hostPath=/cloud.conf", "only one of"),
        ("cloud.provider=vsphere", "cloud.config: say where vsphere.conf is"),
        ("cloud.provider=vsphere cloud.config.configMapName=c csi.cinder.enabled=true", "csi.cinder"),
        ("cloud.loginSecrets={vsphere}", "cloud.loginSecrets"),
        ("cloud.provider=openstack", "cloud.config: say where cloud.conf is"),
        ("cloud.provider=openstack simulator.enabled=true", "simulator.enabled"),
        ("cloud.provider=openstack cloud.config.secretName=cloud csi.disk.enabled=true", "csi.disk"),
        ("csi.cinder.enabled=true", "csi.cinder"),
        ("tls.source=certmanager", "source"),
        ("tls.certManager.issuerRef.name=mine", "tls.source=cert-manager"),
        ("simulator.enabled=true cloud.config.hostPath=/azure.json", "simulator.enabled"),
        ("csi.file.enabled=true storage.enabled=false", "storage.enabled"),
        ("csi.disk.enabled=true readOnly=true", "readOnly"),
        ("readOnly=true controller.driftInterval=0s", "controller.driftInterval"),
        ("bootstrap.healthPort=7411", "bootstrap.healthPort"),
        ("routes.autoscaler.enabled=true routes.autoscaler.minReplicas=5", "routes: autoscaler.minReplicas"),
    ];
    for (settings, named) in cases {
        let output = helm("template cloudgate", settings);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(named), "{settings}: {error}");
    }
}

/// Takes each documented value out of `values`, and returns those that have no row.
fn undocumented(path: &str, values: &Value, rows: &mut BTreeMap<&str, &str>) -> Vec<String> {
    if let Some(default) = rows.remove(path) {
        let shown = default.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
        match shown {
            Some(shown) => assert_eq!(&yaml(shown), values, "the default of {path}"),
            None => assert!(values.to_string().len() > 60, "the default of {path} is short enough to show"),
        }
        return Vec::new();
    }
    let Some(fields) = values.as_object().filter(|fields| !fields.is_empty()) else {
        return vec![path.into()];
    };
    let inner = |(key, value)| undocumented(format!("{path}.{key}").trim_start_matches('.'), value, rows);
    fields.iter().flat_map(inner).collect()
}

#[test]
fn the_manual_has_every_value_with_its_default_and_no_other() {
    let (manual, values) = (read("docs/configuration.md"), yaml(&read("charts/cloudgate/values.yaml")));
    let tables = manual.split("| value | default | meaning |\n").skip(1);
    let lines = tables.flat_map(|table| table.lines().skip(1).take_while(|line| line.starts_with('|')));
    let mut rows: BTreeMap<_, _> = lines
        .map(|line| Vec::from_iter(line.split(" | ")))
        .map(|cells| (cells[0].trim_matches(['|', ' ', '`']), cells[1]))
        .collect();
    assert_eq!(undocumented("", &values, &mut rows), [""; 0]);
    assert_eq!(rows, BTreeMap::new(), "these are not values");
}

#[test]
fn every_values_file_in_the_manual_renders() {
    if !have(&["helm"]) {
        return;
    }
    let (manual, folder) =
        (read("docs/install.md") + &read("docs/configuration.md"), TempDir::new().unwrap());
    let examples =
        Vec::from_iter(manual.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()));
    assert!(examples.len() >= 4);
    for example in examples {
        let file = folder.path().join("values.yaml");
        std::fs::write(&file, example).unwrap();
        let output = helm(&format!("template cloudgate --values {}", file.display()), "");
        assert!(output.status.success(), "{example}{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn the_chart_has_the_binarys_version_and_the_simulators_config() {
    let Some(rendered) = Rendered::with("simulator.enabled=true") else { return };
    let image = &rendered.pod("gateway")["containers"][0]["image"];
    assert_eq!(image, concat!("localhost/cloudgate:", env!("CARGO_PKG_VERSION")));
    let config =
        BASE64_STANDARD.decode(text(&rendered.one("Secret", "simulator")["data"]["azure.json"])).unwrap();
    let expected = cloud_config("https://cloudgate-simulator.system.svc:7443");
    assert_eq!(serde_json::from_slice::<Value>(&config).unwrap(), expected);
}

#[test]
fn the_archive_is_the_dockerfiles_image() {
    if !have(&["strip", "tar"]) {
        return;
    }
    let folder = TempDir::new().unwrap();
    let archive = folder.path().join("image.tar");
    let mut script = command(repository().join("scripts/image"));
    assert!(
        script.arg("--binary").arg(binary()).arg("--output").arg(&archive).output().unwrap().status.success()
    );
    let file = |name: &str| -> Value {
        serde_json::from_slice(&command("tar").arg("-xOf").arg(&archive).arg(name).output().unwrap().stdout)
            .unwrap()
    };
    let blob = |descriptor: &Value| file(&format!("blobs/{}", text(&descriptor["digest"]).replace(':', "/")));
    let config = blob(&blob(&file("index.json")["manifests"][0])["config"]);

    let dockerfile = read("Dockerfile");
    let (build, image) = dockerfile.split_once("FROM scratch\nCOPY --from=build /image /\n").unwrap();
    assert!(build.contains("scripts/image --folder /image"));
    assert!(build.contains(concat!("FROM rust:", env!("CARGO_PKG_RUST_VERSION"))));
    let setting = |line: &str| match line.split_once(' ').unwrap() {
        ("USER", user) => ("User", json!(user)),
        ("ENV", variable) => ("Env", json!([variable])),
        ("ENTRYPOINT", command) => ("Entrypoint", yaml(command)),
        _ => panic!("scripts/image does nothing like {line}"),
    };
    assert_eq!(config["config"], image.lines().map(setting).collect::<Value>());
}

#[test]
fn the_rules_and_the_dashboard_are_shipped_as_they_are() {
    let settings = "telemetry.prometheusRule.enabled=true telemetry.dashboard.enabled=true";
    let Some(rendered) = Rendered::with(settings) else { return };
    assert_eq!(
        rendered.one("PrometheusRule", "alerts")["spec"],
        yaml(&read("charts/cloudgate/files/alerts.yaml"))
    );
    let dashboard = &rendered.one("ConfigMap", "dashboard")["data"]["cloudgate.json"];
    assert_eq!(text(dashboard), read("charts/cloudgate/files/dashboard.json"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_real_api_server_accepts_every_object_and_calls_the_pods_restricted() {
    let settings = format!(
        "{EVERYTHING} defaults.autoscaler.enabled=true rbac.readOnlySubjects[0].kind=Group rbac.readOnlySubjects[0].name=sre"
    );
    let (Some(real), Some(simulated)) =
        (Rendered::with(&settings), Rendered::with("simulator.enabled=true tls.enabled=false"))
    else {
        return;
    };
    let Some(cluster) = Cluster::start(0).await else { return };
    cluster.kubectl("create namespace system").await;
    cluster.kubectl("create serviceaccount default --namespace system").await;
    cluster.kubectl("label namespace system pod-security.kubernetes.io/warn=restricted").await;
    let folder = TempDir::new().unwrap();
    for (rendered, expected) in [(real, 1), (simulated, 0)] {
        let file = folder.path().join("all.json");
        std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": rendered.0}).to_string())
            .unwrap();
        let said = cluster
            .kubectl(&format!("create --dry-run=server --validate=strict -f {}", file.display()))
            .await;
        // Only the bootstrap pod's host network is outside the restricted standard.
        let warnings = Vec::from_iter(said.lines().filter(|line| line.starts_with("Warning")));
        assert!(
            warnings.len() == expected && warnings.iter().all(|line| line.contains("hostNetwork")),
            "{warnings:?}"
        );
    }
}
