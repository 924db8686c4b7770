//! Changes made directly in the cloud.

use cloudgate_simulators::azure::{Effect, Fault, GROUP, LOCATION, network_id};
use cloudgate_tests::{
    azure::Azure,
    cluster::{Cluster, manifest},
    eventually,
    process::Process,
};
use serde_json::json;

use super::{another_round, tamper, writes};
use crate::controller::QUICK;

const WATCHFUL: &str = "standalone --controllers service --drift-interval 300ms --metrics-listen 127.0.0.1:0";
const CHECKS: &str = "cloudgate_drift_checks_total{result=\"ok\"";
const DIFFERENCES: &str = "cloudgate_drift_differences_total";

/// F10's trigger.
pub fn break_rules(azure: &Azure) {
    tamper(azure, "networkSecurityGroups/cluster-nsg", |group| group["securityRules"] = json!([]));
    tamper(azure, "loadBalancers/prod", |balancer| {
        balancer["loadBalancingRules"][0]["properties"]["frontendPort"] = 8080.into();
    });
}

/// Leaves a public IP as a Service that is gone would have. Returns its id.
pub fn leave_orphan(azure: &Azure) -> String {
    let id = network_id(GROUP, "publicIPAddresses/prod-a0123456789abcdef0123456789abcde");
    let address = json!({"location": LOCATION, "sku": {"name": "Standard"},
        "tags": {"k8s-azure-service": "default/gone", "k8s-azure-cluster-name": "prod"},
        "properties": {"publicIPAllocationMethod": "Static"}});
    azure.simulator.put(&id, address).unwrap();
    id
}

async fn outage(azure: &Azure, cloudgate: &mut Process) {
    azure.simulator.inject(Fault::on("GET", "Microsoft.Network", Effect::refuse(403, "AuthorizationFailed")));
    another_round(cloudgate, "cloudgate_drift_checks_total{result=\"failed\"").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn f10_each_difference_is_reported_and_repaired_and_an_orphan_is_only_counted() {
    let Some(cluster) = Cluster::start(2).await else { return };
    let azure = Azure::start(QUICK).await;
    let mut cloudgate = cluster.attach(azure.cloudgate(WATCHFUL));
    cluster.create(manifest("web", 80, &[])).await;
    cluster.create(manifest("bad", 80, &[("azure-load-balancer-tcp-idle-timeout", "forever")])).await;
    cluster.condition("web", "Provisioned").await;
    let (settled, orphan) = (azure.state(), leave_orphan(&azure));
    writes(&azure);
    another_round(&mut cloudgate, CHECKS).await;
    assert_eq!((writes(&azure).len(), cloudgate.metric(DIFFERENCES).await), (0, 0.0));
    eventually("the orphan is counted", async || {
        (cloudgate.metric("cloudgate_drift_orphans").await == 1.0).then_some(())
    })
    .await;

    // No pass can read meanwhile, so none sees one change without the other.
    outage(&azure, &mut cloudgate).await;
    break_rules(&azure);
    azure.simulator.clear_faults();
    let is_repaired = async || {
        let state = azure.state();
        (state.served() == settled.served()
            && state.security() == settled.security()
            && state.members() == settled.members())
        .then_some(())
    };
    eventually("both are repaired", is_repaired).await;
    let told = eventually("both are told", async || {
        let events = cluster.events("reason=LoadBalancerDrifted,involvedObject.name=web").await;
        (events.len() == 2).then(|| events.into_iter().filter_map(|event| event.message).collect::<String>())
    })
    .await;
    assert!(
        told.contains("frontendPort: 8080 -> 80") && told.contains("/securityRules/k8s-azure-lb_allow"),
        "{told}"
    );
    assert_eq!(cloudgate.metric(DIFFERENCES).await, 2.0);

    assert!(azure.simulator.get(&orphan).is_some());

    let mut balancer = azure.simulator.get(&network_id(GROUP, "loadBalancers/prod")).unwrap();
    let members =
        &mut balancer["properties"]["backendAddressPools"][0]["properties"]["loadBalancerBackendAddresses"];
    let mut stranger = members[0].clone();
    (stranger["name"], stranger["properties"]["ipAddress"]) = ("stranger".into(), "10.224.99.1".into());
    members.as_array_mut().unwrap().push(stranger);
    azure.simulator.load(balancer);
    eventually("the stranger has left the pool", is_repaired).await;
    assert!(cloudgate.metric(DIFFERENCES).await > 2.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn edits_and_joining_nodes_are_no_drift_and_neither_is_an_outage() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    let mut cloudgate = cluster.attach(azure.cloudgate(&WATCHFUL.replace("300ms", "10ms")));
    cluster.create(manifest("web", 80, &[])).await;
    cluster.create(manifest("game", 70, &[("azure-disable-load-balancer-floating-ip", "true")])).await;
    let address = cluster.addresses(2).await.remove("web").unwrap();
    for round in 1..6 {
        cluster.edit("web", json!({"spec": {"ports": [{"port": 80 + round}]}})).await;
        cluster.add_node(round, json!({})).await;
        eventually("the edit has arrived", async || {
            let state = azure.state();
            (state.served().contains(&format!("Tcp {address}:{}", 80 + round))
                && state.members().len() > round)
                .then_some(())
        })
        .await;
    }
    another_round(&mut cloudgate, CHECKS).await;
    outage(&azure, &mut cloudgate).await;
    assert_eq!(cluster.events("reason=LoadBalancerDrifted").await, []);
    assert_eq!(cloudgate.metric(DIFFERENCES).await, 0.0);
    assert!(!cloudgate.log().contains("found an orphan"));
}
