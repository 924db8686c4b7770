//! The Service controller on a real kube-apiserver.

use std::time::Duration;

use cloudgate_controllers::service::FINALIZER;
use cloudgate_simulators::azure::{CLIENT_SECRET, Effect, Fault};
use cloudgate_tests::{
    azure::Azure,
    cluster::{Cluster, address_of, manifest, node_address},
    eventually,
    process::{Process, cloudgate},
};
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use crate::azure::load_balancers::{INTERNAL, set};

pub const QUICK: Duration = Duration::from_millis(100);

#[tokio::test(flavor = "multi_thread")]
async fn kubectl_apply_gives_addresses_and_kubectl_delete_leaves_nothing_across_three_processes() {
    let Some(cluster) = Cluster::start(3).await else { return };
    let azure = Azure::start(QUICK).await;
    let mut service = Process::start(&mut azure.cloudgate("serve loadbalancer"));
    let behind = service.says("listening address=").await;
    let mut gateway = Process::start(&mut cloudgate(&format!(
        "gateway --listen 127.0.0.1:0 --routes= --instances= --storage= --loadbalancer {behind}"
    )));
    let mut controller = cluster.attach(cloudgate(&format!(
        "controller --controllers service --gateway {}",
        gateway.says("listening address=").await
    )));

    cluster.kubectl("apply -f examples/services.yaml").await;
    cluster.kubectl("wait --for=condition=LoadBalancerReady --timeout=100s -f examples/services.yaml").await;
    let (web, admin) = (cluster.address("web").await, cluster.address("admin").await);
    assert!(cluster.kubectl("get service web").await.contains(&web));
    let state = azure.state();
    assert_eq!(
        state.served(),
        set([
            format!("Tcp {web}:80"),
            format!("Tcp {web}:443"),
            format!("Tcp {admin}:8443"),
            "Tcp 10.225.0.40:5672".into()
        ])
    );
    let security = [
        format!("Allow Tcp Internet>{web}:80"),
        format!("Allow Tcp Internet>{web}:443"),
        format!("Allow Tcp 203.0.113.0/24>{admin}:8443"),
        format!("Deny * *>{admin}:*"),
    ];
    assert_eq!((state.security(), state.members()), (set(security), (0..3).map(node_address).collect()));
    let object = cluster.services.get("web").await.unwrap();
    assert_eq!(object.finalizers(), [FINALIZER]);
    assert!(
        state.leftovers().contains(&format!("prod-a{:.31}", object.uid().unwrap().replace('-', "")).as_str())
    );

    cluster.kubectl("delete --timeout=100s -f examples/services.yaml").await;
    assert_eq!(azure.state().leftovers(), [""; 0]);
    for reason in
        ["EnsuringLoadBalancer", "EnsuredLoadBalancer", "DeletingLoadBalancer", "DeletedLoadBalancer"]
    {
        cluster.event("web", reason).await;
    }
    // The API server sometimes warns about its own Service.
    let selector = "type=Warning,involvedObject.namespace=default,involvedObject.name!=kubernetes";
    assert_eq!(cluster.events(selector).await, []);
    for process in [&mut controller, &mut gateway, &mut service] {
        assert!(process.stop("TERM").await.success());
        assert!(!process.log().contains(CLIENT_SECRET));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_is_followed_through_edits_and_interference() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    let _cloudgate = cluster.attach(azure.cloudgate("standalone"));
    let serves = async |lines: &[String]| {
        eventually(&format!("Azure serves {lines:?}"), async || {
            azure.state().served().iter().eq(lines).then_some(())
        })
        .await
    };
    let is_empty = async || {
        eventually("Azure is empty", async || azure.state().leftovers().is_empty().then_some(())).await
    };
    let mut classed = manifest("theirs", 80, &[]);
    classed["spec"]["loadBalancerClass"] = "example.com/other".into();
    let classed = cluster.create(classed).await;
    cluster.create(manifest("web", 80, &[])).await;
    let address = cluster.address("web").await;

    cluster.edit("web", json!({"spec": {"ports": [{"port": 81}]}})).await;
    serves(&[format!("Tcp {address}:81")]).await;

    // Both are put back.
    cluster
        .services
        .patch_status("web", &Default::default(), &Patch::Merge(json!({"status": {"loadBalancer": null}})))
        .await
        .unwrap();
    assert_eq!(cluster.address("web").await, address);
    cluster.edit("web", json!({"metadata": {"finalizers": null}})).await;
    eventually("the finalizer is back", async || {
        cluster.services.get("web").await.unwrap().metadata.finalizers
    })
    .await;

    cluster.edit("web", json!({"spec": {"type": "ClusterIP", "ports": [{"port": 81}]}})).await;
    let plain = eventually("the finalizer is off", async || {
        Some(cluster.services.get("web").await.unwrap()).filter(|web| web.finalizers().is_empty())
    })
    .await;
    assert_eq!(
        (azure.state().leftovers().len(), address_of(&plain), plain.status.unwrap().conditions),
        (0, None, None)
    );

    cluster.edit("web", manifest("web", 82, &[INTERNAL])).await;
    assert_eq!(cluster.address("web").await, "10.224.0.4");

    // An impatient user forces the finalizer off while the clean-up is failing.
    azure
        .simulator
        .inject(Fault::on("DELETE", "loadBalancers", Effect::refuse(403, "AuthorizationFailed")).times(1));
    cluster.delete("web").await;
    assert!(
        cluster
            .event("web", "DeleteLoadBalancerFailed")
            .await
            .message
            .unwrap()
            .contains("AuthorizationFailed")
    );
    let _ = cluster
        .services
        .patch("web", &Default::default(), &Patch::Merge(json!({"metadata": {"finalizers": null}})))
        .await;
    is_empty().await;
    assert_eq!(cluster.services.get("theirs").await.unwrap(), classed);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pending_service_says_why_and_no_other_is_affected() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    let mut cloudgate = cluster.attach(azure.cloudgate("standalone --metrics-listen 127.0.0.1:0"));
    const TIMEOUT: &str = "azure-load-balancer-tcp-idle-timeout";
    cluster.create(manifest("bad", 80, &[(TIMEOUT, "forever")])).await;
    cluster.create(manifest("good", 80, &[])).await;
    let condition = cluster.condition("bad", "InvalidSetting").await;
    assert!(condition.status == "False" && condition.message.contains(TIMEOUT));
    assert!(cluster.event("bad", "SyncLoadBalancerFailed").await.message.unwrap().contains(TIMEOUT));
    cluster.event("good", "EnsuredLoadBalancer").await;
    assert_eq!(cluster.events("type=Warning,involvedObject.name=good").await, []);

    let throttle =
        Effect::Refuse { status: 429, code: "SubscriptionRequestsThrottled".into(), retry_after: Some(6) };
    azure.simulator.inject(Fault::on("PUT", "publicIPAddresses", throttle).times(1));
    cluster.edit("bad", manifest("bad", 80, &[(TIMEOUT, "30")])).await;
    let message = "Azure Resource Manager throttled writes for 6 s (SubscriptionRequestsThrottled)";
    let event = cluster.event("bad", "Throttled").await.message.unwrap();
    assert_eq!(event.split_once(" (trace_id=").unwrap().0, message);
    assert_eq!(cluster.condition("bad", "Provisioned").await.status, "True");

    let throttle = Effect::Throttle { cause: "ToTooManyCalls".into(), seconds: 6 };
    azure.simulator.inject(Fault::on("PUT", "loadBalancers", throttle).times(1));
    cluster.edit("good", manifest("good", 81, &[])).await;
    assert!(
        cluster
            .condition("good", "Throttled")
            .await
            .message
            .contains("Microsoft.Network throttled writes for 6 s")
    );
    let labels = ["by=\"Microsoft.Network\"", "kind=\"writes\""];
    assert_eq!(cloudgate.metric_with("cloudgate_cloud_throttled_total", &labels).await, 1.0);
    cluster.condition("good", "Provisioned").await;

    cluster.create(manifest("brief", 80, &[])).await;
    cluster.address("brief").await;
    let throttle = Effect::Throttle { cause: "ToTooManyCalls".into(), seconds: 8 };
    azure.simulator.inject(Fault::on("PUT", "loadBalancers", throttle).times(1));
    cluster.delete("brief").await;
    assert!(cluster.condition("brief", "Throttled").await.message.contains("throttled writes for 8 s"));
    cluster.gone("brief").await;

    assert!(cloudgate.stop("TERM").await.success());
    let before = azure.state();
    azure.configure("securityGroupName", "custer-nsg");
    let _cloudgate = cluster.attach(azure.cloudgate("standalone"));
    assert!(cluster.condition("good", "SecurityGroupNotFound").await.message.contains("custer-nsg"));
    assert_eq!((cluster.addresses(2).await.len(), azure.state()), (2, before));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_service_is_still_guarded_and_its_successors_are_told_and_spared() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    let mut cloudgate = cluster.attach(azure.cloudgate("standalone"));
    let set_status = async |name, status| {
        drop(
            cluster
                .services
                .patch_status(name, &Default::default(), &Patch::Merge(json!({"status": status})))
                .await
                .unwrap(),
        )
    };
    cluster.create(manifest("web", 80, &[])).await;
    let address = cluster.address("web").await;
    cluster.edit("web", manifest("web", 80, &[("azure-load-balancer-tcp-idle-timeout", "forever")])).await;
    cluster.condition("web", "InvalidSetting").await;
    set_status("web", json!({"loadBalancer": null})).await;
    assert_eq!(cluster.address("web").await, address);

    azure.simulator.inject(Fault::on("DELETE", "publicIPAddresses", Effect::refuse(409, "ScopeLocked")));
    cluster.delete("web").await;
    cluster.event("web", "DeleteLoadBalancerFailed").await;
    cluster.edit("web", json!({"metadata": {"finalizers": null}})).await;
    cluster.create(manifest("web", 80, &[])).await;
    assert!(cluster.condition("web", "PredecessorNotDeleted").await.message.contains("ScopeLocked"));
    azure.simulator.clear_faults();
    assert_ne!(cluster.address("web").await, address);
    assert_eq!(azure.state().of_kind("publicIPAddresses").len(), 1);

    // It moves to another controller while cloudgate is down.
    assert!(cloudgate.stop("TERM").await.success());
    cluster.edit("web", json!({"spec": {"type": "ClusterIP", "ports": [{"port": 80}]}})).await;
    cluster
        .edit("web", json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "example.com/other"}}))
        .await;
    set_status("web", json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.77"}]}})).await;
    let _cloudgate = cluster.attach(azure.cloudgate("standalone"));
    eventually("the finalizer is off", async || {
        cluster.services.get("web").await.unwrap().finalizers().is_empty().then_some(())
    })
    .await;
    assert_eq!((azure.state().leftovers().len(), cluster.address("web").await.as_str()), (0, "192.0.2.77"));
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_class_it_leaves_the_other_providers_services_and_lease_alone() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let (real, trial) = (Azure::start(QUICK).await, Azure::start(QUICK).await);
    let mut provider = cluster.attach(real.cloudgate("standalone"));
    cluster.create(manifest("web", 80, &[])).await;
    cluster.address("web").await;
    provider.stop("TERM").await;
    cluster.kubectl("delete lease -n kube-system aks-managed-resource-locker").await;
    let before = cluster.services.get("web").await.unwrap();

    let _trial = cluster
        .attach(trial.cloudgate("standalone --load-balancer-class example.com/trial --write-lease=false"));
    let mut classed = manifest("try", 80, &[]);
    classed["spec"]["loadBalancerClass"] = "example.com/trial".into();
    cluster.create(classed).await;
    cluster.address("try").await;
    assert_eq!(trial.state().served().len(), 1);
    cluster.kubectl("delete service try").await;
    assert_eq!((trial.state().leftovers().len(), cluster.services.get("web").await.unwrap()), (0, before));
    assert!(!cluster.kubectl("get leases -n kube-system").await.contains("aks-managed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_that_another_controller_publishes_for_a_refused_service_stays() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    let _provider = cluster.attach(azure.cloudgate("standalone --controllers service"));
    cluster.create(manifest("web", 80, &[("azure-load-balancer-tcp-idle-timeout", "never")])).await;
    cluster.condition("web", "InvalidSetting").await;

    // Without the condition, the controller has a reason to write the status again.
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}, "conditions": null}});
    cluster.services.patch_status("web", &Default::default(), &Patch::Merge(status)).await.unwrap();
    cluster.condition("web", "InvalidSetting").await;
    assert_eq!(address_of(&cluster.services.get("web").await.unwrap()).as_deref(), Some("192.0.2.7"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_whose_unrelated_annotation_keeps_changing_is_served_and_deleted() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(Duration::from_millis(500)).await;
    let _provider = cluster.attach(azure.cloudgate("standalone --controllers service"));
    cluster.create(manifest("web", 80, &[])).await;
    let beating = async {
        for beat in 0.. {
            let patch = json!({"metadata": {"annotations": {"example.com/heartbeat": beat.to_string()}}});
            let _ = cluster.services.patch("web", &Default::default(), &Patch::Merge(patch)).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let living = async {
        cluster.address("web").await;
        cluster.delete("web").await;
        cluster.gone("web").await;
    };
    tokio::select! {
        () = living => {}
        () = beating => {}
    }
    assert_eq!(azure.state().leftovers(), [""; 0]);
    let attempts = cluster.events("reason=DeletingLoadBalancer").await;
    assert!(attempts.iter().all(|event| event.count.unwrap_or(1) == 1), "{attempts:?}");
}
