//! The binary between a real kube-apiserver and the simulator.

use std::time::Duration;

use cloudgate_tests::{cluster::Cluster as Kubernetes, eventually, openstack::OpenStack as Served, process::run};
use kube::{ResourceExt, api::Patch};

use super::*;

const EXAMPLES: &str = "-f examples/openstack/services.yaml";

#[tokio::test]
async fn the_examples_are_served_follow_the_nodes_are_repaired_and_leave_nothing() {
    let Some(cluster) = Kubernetes::start(0).await else { return };
    let settings = Settings { write_time: Duration::from_millis(100), ..Settings::default() };
    let cloud = Served::start(settings, &format!("[LoadBalancer]\n{GROUPS}\nnode-selector=pool=edge\n")).await;
    let mut bed = Bed::on(cloud.simulator.clone(), "");
    for pool in ["edge", "batch"] {
        bed.add_node();
        let Node { name, provider_id, internal_ips, .. } = bed.nodes.last().unwrap();
        let node = json!({"metadata": {"name": name, "labels": {"pool": pool}}, "spec": {"providerID": provider_id},
            "status": {"addresses": [{"type": "InternalIP", "address": internal_ips[0]}]}});
        cluster.nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    }
    let _provider = cluster.attach(cloud.cloudgate("standalone --controllers service --drift-interval 2s"));
    cluster.kubectl(&format!("apply {EXAMPLES}")).await;
    cluster.kubectl(&format!("wait --for=condition=LoadBalancerReady --timeout=100s {EXAMPLES}")).await;
    let status = async |name| json!(cluster.services.get(name).await.unwrap().status)["loadBalancer"]["ingress"].take();
    assert_eq!(status("queue").await, json!([{"hostname": "queue.example.com"}]));
    assert_eq!([&status("ingress").await[0]["ipMode"], &status("web").await[0]["ipMode"]], ["Proxy", "VIP"]);
    let id = cluster.services.get("web").await.unwrap().annotations()[&full_name(ID)].clone();
    assert_eq!(bed.simulator.get("loadbalancers", &id).unwrap()["name"], "kube_service_prod_default_web");

    let members_are = async |count: usize| {
        let has_all = |line: &String| line.matches(':').count() == count;
        let holds = async || (bed.served().len() == 4 && bed.served().iter().all(has_all)).then_some(());
        eventually(&format!("each pool has {count} members"), holds).await
    };
    members_are(1).await;
    let label = Patch::Merge(json!({"metadata": {"labels": {"pool": "edge"}}}));
    cluster.nodes.patch("node-1", &Default::default(), &label).await.unwrap();
    members_are(2).await;
    cluster.nodes.delete("node-0", &Default::default()).await.unwrap();
    members_are(1).await;

    let (address, target) = (status("web").await, format!("{BALANCERS}/{id}?cascade=true"));
    eventually("it is deleted by hand", async || bed.simulator.call("DELETE", &target, Value::Null).ok()).await;
    cluster.event("web", "LoadBalancerReplaced").await;
    members_are(1).await;
    assert_eq!(status("web").await, address);
    let mut plan = cloudgate_tests::process::cloudgate("plan --cloud-provider openstack --cluster-name prod --controllers service");
    plan.arg("--cloud-config").arg(&cloud.cloud_config).arg("--kubeconfig").arg(&cluster.kubeconfig);
    let (code, output) = run(&mut plan).await;
    assert!(code == Some(0) && output.contains("3 of 3 Services in step"), "{output}");

    cluster.kubectl(&format!("delete --timeout=100s {EXAMPLES}")).await;
    bed.assert_nothing_is_left();
}
