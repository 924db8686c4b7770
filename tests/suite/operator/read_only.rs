//! `--read-only`.

use cloudgate_tests::{
    azure::Azure,
    cluster::{Cluster, manifest, new_node},
    deployment::Deployment,
    eventually,
    process::{Process, cloudgate},
};

use super::{
    Printed, READERS_ROLE, another_round,
    drift::{break_rules, leave_orphan},
    signed_in, user_with, versions, writes,
};
use crate::controller::QUICK;

pub const READ_ONLY: &str = "standalone --read-only --drift-interval 200ms --metrics-listen 127.0.0.1:0";
pub const RUNS: &str = "cloudgate_plan_runs_total{result=\"ok\"";

#[tokio::test(flavor = "multi_thread")]
async fn f10_differences_are_logged_and_exported_and_nothing_is_written_on_either_side() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.add_fleet(2, 0, 0);
    let mut writer = cluster.attach(azure.cloudgate("standalone"));
    cluster.create(manifest("web", 80, &[])).await;
    cluster.address("web").await;
    writer.stop("TERM").await;

    break_rules(&azure);
    leave_orphan(&azure);
    cluster.create(manifest("bad", 80, &[("azure-load-balancer-tcp-idle-timeout", "forever")])).await;
    cluster
        .nodes
        .create(&Default::default(), &serde_json::from_value(new_node("node-1")).unwrap())
        .await
        .unwrap();
    let (before, _) = (versions(&cluster).await, writes(&azure));
    let mut watcher = cluster.attach(azure.cloudgate(READ_ONLY));
    another_round(&mut watcher, RUNS).await;
    let series = [
        ("changes{area=\"services\"", 2.0),
        ("changes{area=\"nodes\"", 2.0),
        ("service_changes{name=\"default/web\"", 2.0),
        ("errors", 1.0),
        ("orphans", 1.0),
    ];
    for (name, value) in series {
        assert_eq!(watcher.metric(&format!("cloudgate_plan_{name}")).await, value, "{name}");
    }
    assert_eq!(watcher.log().matches("frontendPort: 8080 -> 80").count(), 1, "it is told once");
    assert_eq!((versions(&cluster).await, writes(&azure).len()), (before, 0));

    // It stands in nobody's way, and its series go with the differences.
    let _writer = cluster.attach(azure.cloudgate("standalone --node-status-update-frequency 200ms"));
    eventually("nothing differs", async || {
        (watcher.metric("cloudgate_plan_changes").await
            + watcher.metric("cloudgate_plan_service_changes").await
            == 0.0)
            .then_some(())
    })
    .await;
    assert!(watcher.stop("TERM").await.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_identity_that_may_only_read_is_enough_at_the_gateway_and_in_kubernetes() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let deployment = Deployment::start(QUICK).await;
    let services = deployment.services().await;
    let (mut gateway, reader) =
        (deployment.gateway(&services, "").await, user_with(&cluster, "reader", READERS_ROLE).await);
    cluster.create(manifest("web", 80, &[])).await;
    let flags = format!(
        "--read-only --drift-interval 200ms --cluster-cidr 10.244.0.0/16 --gateway {}",
        gateway.address
    );
    let [mut controller, mut plan] =
        ["controller", "plan"].map(|name| signed_in(cloudgate(&format!("{name} {flags}")), &reader));
    let _certificates = [&mut controller, &mut plan].map(|command| deployment.equip("debug", command));

    let mut watcher = Process::start(&mut controller);
    another_round(&mut watcher, RUNS).await;
    assert!(watcher.metric("cloudgate_plan_service_changes").await > 0.0);
    assert_eq!(watcher.metric("cloudgate_plan_errors").await, 0.0);
    assert!(Printed::by(plan, "").await.exiting(1).out.contains("Service default/web"));
    assert!(gateway.calls("Plan").await > 0 && gateway.calls("PlanMany").await > 0);
    assert_eq!(gateway.process.metric_with("cloudgate_rpc_calls_total", &["PermissionDenied"]).await, 0.0);
    assert_eq!((gateway.calls("Fence").await, writes(&deployment.azure).len()), (0, 0));
}
