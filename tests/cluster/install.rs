//! Installing and removing the release.

use std::{os::unix::fs::PermissionsExt, time::Duration};

use cloudgate_tests::{
    cluster::{UNINITIALISED, address_of, manifest},
    eventually,
    process::Process,
};
use kube::ResourceExt;
use tokio::time::sleep;

use crate::{
    bed::{Bed, succeed},
    calls::timed,
    pods::container,
};

/// With the bootstrap pod, the Node is initialised about 5 s after the pods start.
const HANG: Duration = Duration::from_secs(25);

async fn is_tainted(bed: &Bed) -> bool {
    let taints = bed.cluster.nodes.get("node-1").await.unwrap().spec.unwrap().taints;
    taints.iter().flatten().any(|taint| taint.key == UNINITIALISED)
}

pub async fn hangs_without_the_bootstrap_pod(bed: &Bed) {
    let service = bed.add_service().await;
    let mut helm = Process::start(&mut bed.release("install", "bootstrap.enabled=false"));
    eventually("all twelve containers have started", async || {
        assert!(helm.is_running());
        let pods = bed.pods("").await;
        let started = pods.iter().filter_map(container).filter(|status| status.container_id.is_some());
        (started.count() == 12).then_some(())
    })
    .await;
    sleep(HANG).await;
    assert!(helm.is_running() && is_tainted(bed).await);
    assert_eq!(address_of(&bed.cluster.services.get(&service).await.unwrap()), None);
    assert!(bed.simulator.take_records().is_empty());
    assert!(!helm.stop("TERM").await.success());
    bed.uninstall().await;
}

pub async fn brings_a_new_cluster_up(bed: &Bed) {
    assert!(is_tainted(bed).await && bed.cloud().routes().is_empty());
    assert!(tokio::net::lookup_host("kubernetes.default.svc.cluster.local:443").await.is_err());
    let service = bed.add_service().await;
    let (_, installing) = timed(succeed(&mut bed.release("install", ""))).await;
    let (address, addressing) = timed(bed.served(&service)).await;
    println!(
        "       helm install took {installing:.0?}, and the Service had {address} {addressing:.0?} later"
    );

    let node = bed.cluster.nodes.get("node-1").await.unwrap();
    assert!(!is_tainted(bed).await && node.spec.unwrap().provider_id.unwrap().ends_with("/node-1"));
    assert_eq!(Vec::from_iter(bed.cloud().routes()), [format!("10.244.0.0/24 {}", bed.node_ip)]);
    let bootstrap = bed.settled("bootstrap").await.remove(0);
    eventually("the bootstrap pod has stood down", async || {
        let log = bed.log(&bootstrap).await;
        let last = |work| {
            log.lines()
                .rfind(|line| line.contains(work))
                .is_some_and(|line| line.contains("the gateway answers"))
        };
        (last("initialising Nodes") && last("adding routes")).then_some(())
    })
    .await;
    helm_test(bed).await;
    bed.check_logs().await;
}

async fn helm_test(bed: &Bed) {
    let said = succeed(&mut bed.helm("test cloudgate --logs")).await;
    assert_eq!(said.matches("it can read the cloud").count(), 2, "{said}");
}

pub async fn uninstalling_changes_nothing_in_the_cloud(bed: &Bed) {
    bed.check_logs().await;
    let (before, addresses) = (bed.cloud(), bed.cluster.addresses(1).await);
    assert!(!before.served().is_empty() && !before.routes().is_empty());
    bed.simulator.take_records();
    bed.uninstall().await;
    assert_eq!(
        bed.simulator.take_records().iter().find(|record| record.is_write()).map(|record| &record.path),
        None
    );
    assert_eq!((bed.cloud(), bed.cluster.addresses(1).await), (before, addresses));
    let left = bed.kubectl("get all,secrets,clusterroles,roles --all-namespaces --output name --selector app.kubernetes.io/name=cloudgate").await;
    assert_eq!(left, "");
}

pub async fn read_only_from_a_host_path_writes_nothing(bed: &Bed) {
    let config = bed.folder.path().join("azure.json");
    std::fs::set_permissions(&config, PermissionsExt::from_mode(0o600)).unwrap();
    let (service, lease) =
        (bed.add_service().await, "--namespace kube-system get lease cloud-controller-manager --output yaml");
    let lease_before = bed.cluster.kubectl(lease).await;
    let settings = format!(
        "readOnly=true defaults.replicas=1 defaults.minReadySeconds=0 controller.driftInterval=2s cloud.config.hostPath={} cloud.config.readAsRoot=true",
        config.display()
    );
    succeed(&mut bed.release("install", &settings)).await;
    let controller = bed.settled("controller").await.remove(0).name_any();
    bed.prometheus.until(&format!("cloudgate_plan_changes{{pod='{controller}'}} > 0")).await;
    bed.check_logs().await;
    bed.uninstall().await;
    let records = bed.simulator.take_records();
    assert!(!records.is_empty() && !records.iter().any(|record| record.is_write()));
    assert_eq!(bed.cluster.services.get(&service).await.unwrap().metadata.finalizers, None);
    assert_eq!(bed.cluster.kubectl(lease).await, lease_before);
}

pub async fn the_simulator_value_gives_a_service_an_address(bed: &Bed) {
    let addresses = async || bed.cluster.nodes.get("node-1").await.unwrap().status.unwrap().addresses;
    let (before, mut served) = (addresses().await, bed.cluster.addresses(1).await);
    bed.simulator.take_records();
    succeed(
        &mut bed.plain_release(
            "install",
            "simulator.enabled=true defaults.replicas=1 defaults.minReadySeconds=0",
        ),
    )
    .await;
    helm_test(bed).await;
    let mut service = manifest("simulated", 80, &[]);
    service["spec"]["loadBalancerClass"] = "cloudgate.io/simulator".into();
    bed.cluster.create(service).await;
    bed.cluster.condition("simulated", "Provisioned").await;
    // The Services without that class stay as they were, the one that lacks an address too.
    served.insert("simulated".into(), bed.cluster.address("simulated").await);
    assert_eq!(bed.cluster.addresses(1).await, served);
    bed.check_logs().await;
    assert!(bed.simulator.take_records().is_empty() && addresses().await == before);
}
