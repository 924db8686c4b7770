//! Looking at the release's pods, and reaching their processes from the node.

use std::path::PathBuf;

use cloudgate_tests::{eventually, process::command};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ContainerStatus, Pod},
};
use kube::{Api, ResourceExt, api::ListParams};

use crate::bed::{Bed, NAMESPACE, succeed};

pub fn container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == "cloudgate")
}

/// A container's main process.
pub struct Task(u32);

impl Task {
    pub async fn of(pod: &Pod) -> Self {
        let id = container(pod).unwrap().container_id.as_deref().unwrap().trim_start_matches("containerd://");
        let tasks = succeed(command("ctr").args(["--namespace", "k8s.io", "tasks", "list"])).await;
        let line = tasks.lines().find(|line| line.starts_with(id)).unwrap();
        Self(line.split_whitespace().nth(1).unwrap().parse().unwrap())
    }

    pub fn signal(&self, name: &str) {
        assert!(command("sh").args(["-c", &format!("kill -{name} {}", self.0)]).status().unwrap().success());
    }

    /// Where the node sees one of the container's files.
    pub fn file(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.0).into()
    }
}

impl Bed {
    fn pod_api(&self) -> Api<Pod> {
        Api::namespaced(self.cluster.client.clone(), NAMESPACE)
    }

    /// The pods of one component, or of all for "". The test's pod is not among them.
    pub async fn pods(&self, component: &str) -> Vec<Pod> {
        let selector = match component {
            "" => "app.kubernetes.io/component!=check".into(),
            _ => format!("app.kubernetes.io/component={component}"),
        };
        self.pod_api().list(&ListParams::default().labels(&selector)).await.unwrap().items
    }

    /// Waits until every pod is ready, and none is on its way out.
    pub async fn settled(&self, component: &str) -> Vec<Pod> {
        let is_settled = |pod: &Pod| {
            pod.metadata.deletion_timestamp.is_none() && container(pod).is_some_and(|it| it.ready)
        };
        eventually(&format!("the pods {component} have settled"), async || {
            Some(self.pods(component).await).filter(|pods| !pods.is_empty() && pods.iter().all(is_settled))
        })
        .await
    }

    pub async fn scale(&self, component: &str, replicas: u8) {
        self.kubectl(&format!("scale deployment cloudgate-{component} --replicas {replicas}")).await;
    }

    pub async fn log(&self, pod: &Pod) -> String {
        let own = kube::api::LogParams { container: Some("cloudgate".into()), ..Default::default() };
        self.pod_api().logs(&pod.name_any(), &own).await.unwrap_or_else(|error| format!("no log: {error}"))
    }

    /// The controller pod that holds the Lease.
    pub async fn leader(&self) -> Pod {
        let leases = Api::<Lease>::namespaced(self.cluster.client.clone(), "kube-system");
        eventually("a controller leads", async || {
            let holder = leases.get_opt("cloud-controller-manager").await.unwrap()?.spec?.holder_identity?;
            self.pods("controller").await.into_iter().find(|pod| holder.starts_with(&pod.name_any()))
        })
        .await
    }

    /// Fails if a pod was refused by Kubernetes, or has logged the client secret.
    pub async fn check_logs(&self) {
        for pod in self.pods("").await {
            let log = self.log(&pod).await;
            assert!(!log.starts_with("no log"), "{}: {log}", pod.name_any());
            let wrong = log.lines().find(|line| {
                line.contains("is forbidden") || line.contains(cloudgate_simulators::azure::CLIENT_SECRET)
            });
            assert_eq!(wrong, None, "{}", pod.name_any());
        }
    }

    pub async fn show_pods(&self) {
        eprintln!("{}", self.kubectl("get pods --output wide").await);
        eprintln!(
            "{}",
            self.cluster
                .kubectl("get events --all-namespaces --field-selector type=Warning,reason!=Unhealthy")
                .await
        );
        for pod in self.pods("").await {
            let log = self.log(&pod).await;
            let lines = Vec::from_iter(log.lines());
            eprintln!("--- {}\n{}", pod.name_any(), lines[lines.len().saturating_sub(12)..].join("\n"));
        }
    }
}
