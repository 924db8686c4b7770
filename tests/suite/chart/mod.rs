//! The chart as Helm renders it, and the commands that only its pods run. `scripts/test cluster` runs the pods.

mod access;
mod bootstrap;
mod check;
mod gce;
mod openstack;
mod pods;
mod values;
mod vsphere;

use std::{path::PathBuf, process::Output};

use cloudgate_tests::{
    azure::{items, text},
    process::{command, have, repository},
};
use serde_json::Value;
use tempfile::TempDir;

const SERVICES: [&str; 4] = ["instances", "loadbalancer", "routes", "storage"];
/// Every optional part that needs no CRD.
const EVERYTHING: &str =
    "clusterCIDR=10.244.0.0/16 csi.file.enabled=true csi.disk.enabled=true telemetry.dashboard.enabled=true";

fn chart() -> PathBuf {
    repository().join("charts/cloudgate")
}

fn read(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

/// `settings` are `--set` pairs, separated by spaces.
fn helm(arguments: &str, settings: &str) -> Output {
    let (mut helm, home) = (command("helm"), TempDir::new().unwrap());
    helm.env("HOME", home.path()).args(arguments.split_whitespace()).arg(chart());
    helm.args(["--namespace", "system", "--kube-version", "1.34.0"]);
    helm.args(settings.split_whitespace().flat_map(|pair| ["--set", pair])).output().unwrap()
}

/// The objects of the release `cloudgate`.
struct Rendered(Vec<Value>);

impl Rendered {
    /// `None` if Helm is missing, which has then been announced.
    fn with(settings: &str) -> Option<Self> {
        Self::with_flags("", settings)
    }

    fn with_flags(flags: &str, settings: &str) -> Option<Self> {
        have(&["helm"]).then(|| {
            let output = helm(&format!("template cloudgate {flags}"), settings);
            assert!(output.status.success(), "{settings}: {}", String::from_utf8_lossy(&output.stderr));
            Self(serde_saphyr::from_multiple(&String::from_utf8(output.stdout).unwrap()).unwrap())
        })
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    /// Sorted, and without the release's prefix.
    fn names(&self, kind: &str) -> Vec<&str> {
        let mut names = Vec::from_iter(self.all(kind).map(short_name));
        names.sort();
        names
    }

    fn one(&self, kind: &str, name: &str) -> &Value {
        self.all(kind).find(|object| short_name(object) == name).unwrap_or_else(|| panic!("no {kind} {name}"))
    }

    /// Each pod's name and spec, the test's too.
    fn pods(&self) -> impl Iterator<Item = (&str, &Value)> {
        let templates =
            self.all("Deployment").map(|owner| (short_name(owner), &owner["spec"]["template"]["spec"]));
        templates.chain(self.all("Pod").map(|pod| (short_name(pod), &pod["spec"])))
    }

    fn pod(&self, name: &str) -> &Value {
        self.pods().find(|pod| pod.0 == name).unwrap_or_else(|| panic!("no pod {name}")).1
    }

    /// The pods whose spec has `marker` anywhere, sorted.
    fn pods_with(&self, marker: &str) -> Vec<&str> {
        let mut names =
            Vec::from_iter(self.pods().filter(|pod| pod.1.to_string().contains(marker)).map(|pod| pod.0));
        names.sort();
        names
    }

    fn arguments(&self, name: &str) -> Vec<&str> {
        texts(&self.pod(name)["containers"][0]["args"])
    }
}

fn short_name(object: &Value) -> &str {
    text(&object["metadata"]["name"]).trim_start_matches("cloudgate-")
}

fn texts(list: &Value) -> Vec<&str> {
    items(list).iter().map(text).collect()
}
