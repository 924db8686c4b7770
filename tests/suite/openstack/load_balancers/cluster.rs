//! The binary between a real kube-apiserver and the simulator.

use std::time::Duration;

use cloudgate_tests::{
    cluster::{Cluster as Kubernetes, manifest},
    eventually,
    nodes::add,
    openstack::OpenStack as Served,
    otlp::Collector,
    process::{cloudgate, run},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, api::Patch};

use super::*;

const EXAMPLES: &str = "-f examples/openstack/services.yaml";

const QUICK: Duration = Duration::from_millis(100);

/// With a node in each of two pools. The bed shows what the cloud holds.
pub async fn start(config: &str) -> Option<(Kubernetes, Served, Bed)> {
    let cluster = Kubernetes::start(0).await?;
    let settings = Settings { write_time: QUICK, ..Settings::default() };
    let cloud = Served::start(settings, &format!("[LoadBalancer]\n{config}\n")).await;
    let mut bed = Bed::on(cloud.simulator.clone(), "");
    for pool in ["edge", "batch"] {
        bed.add_node();
        let Node { name, provider_id, internal_ips, .. } = bed.nodes.last().unwrap();
        let node = json!({"metadata": {"name": name, "labels": {"pool": pool}}, "spec": {"providerID": provider_id},
            "status": {"addresses": [{"type": "InternalIP", "address": internal_ips[0]}]}});
        add(&cluster, node).await;
    }
    Some((cluster, cloud, bed))
}

/// Runs `plan` or `delete-orphan`.
async fn operate(cluster: &Kubernetes, cloud: &Served, arguments: &str) -> (Option<i32>, String) {
    let mut command = cloudgate(&format!("{arguments} --cloud-provider openstack --cluster-name prod"));
    run(command.arg("--cloud-config").arg(&cloud.cloud_config).arg("--kubeconfig").arg(&cluster.kubeconfig))
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_examples_are_served_follow_the_nodes_are_repaired_and_leave_nothing() {
    let Some((cluster, cloud, bed)) = start(&format!("{GROUPS}\nnode-selector=pool=edge")).await else {
        return;
    };
    let _provider = cluster.attach(cloud.cloudgate("standalone --controllers service --drift-interval 2s"));
    cluster.kubectl(&format!("apply {EXAMPLES}")).await;
    cluster.kubectl(&format!("wait --for=condition=LoadBalancerReady --timeout=100s {EXAMPLES}")).await;
    let status = async |name| {
        json!(cluster.services.get(name).await.unwrap().status)["loadBalancer"]["ingress"].take()
    };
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
    eventually("it is deleted by hand", async || bed.simulator.call("DELETE", &target, Value::Null).ok())
        .await;
    cluster.event("web", "LoadBalancerReplaced").await;
    members_are(1).await;
    assert_eq!(status("web").await, address);
    let (code, output) = operate(&cluster, &cloud, "plan --controllers service").await;
    assert!(code == Some(0) && output.contains("3 of 3 Services in step"), "{output}");

    cluster.kubectl(&format!("delete --timeout=100s {EXAMPLES}")).await;
    bed.assert_nothing_is_left();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_process_closes_a_listener_that_was_opened_by_hand_while_its_service_is_refused() {
    let Some((cluster, cloud, bed)) = start("").await else { return };
    let provider = cluster.attach(cloud.cloudgate("standalone --controllers service"));
    let mut web = manifest("web", 80, &[]);
    web["spec"]["loadBalancerSourceRanges"] = json!([traffic::OFFICE]);
    cluster.create(web).await;
    cluster.kubectl("wait --for=condition=LoadBalancerAccess --timeout=100s service/web").await;
    drop(provider);

    cluster.kubectl(&format!("annotate service web {}=FASTEST", full_name("lb-method"))).await;
    let id = bed.only("listeners")["id"].take();
    bed.simulator.edit("listeners", text(&id), |listener| listener["allowed_cidrs"] = Value::Null);
    let _provider = cluster.attach(cloud.cloudgate("standalone --controllers service"));
    cluster.event("web", "LoadBalancerDrifted").await;
    assert_eq!(bed.only("listeners")["allowed_cidrs"], json!([traffic::OFFICE]));

    cluster.condition("web", "InvalidSetting").await;
    let wipe = Patch::Merge(json!({"status": {"conditions": null}}));
    cluster.services.patch_status("web", &Default::default(), &wipe).await.unwrap();
    cluster.kubectl("wait --for=condition=LoadBalancerAccess --timeout=30s service/web").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn f25_the_event_says_why_and_names_a_trace_that_reaches_octavia_and_the_next_try_waits() {
    let Some((cluster, cloud, bed)) = start("").await else { return };
    let (collector, floating) =
        (Collector::start(([127, 0, 0, 1], 0).into()), bed.make_floating_ip("198.18.7.7"));
    bed.simulator
        .inject(Fault::on("POST", "loadbalancers", Effect::FailOperation).with_body("_web").times(1));
    let mut standalone = cloud.cloudgate("standalone --controllers service");
    standalone.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).env("OTEL_BSP_SCHEDULE_DELAY", "100");
    let _provider = cluster.attach(standalone);
    let mut web = manifest("web", 80, &[]);
    web["spec"]["loadBalancerIP"] = "198.18.7.7".into();
    cluster.create(web).await;

    let message = cluster.event("web", "SyncLoadBalancerFailed").await.message.unwrap();
    assert!(message.contains("went to ERROR before it served"), "{message}");
    let trace_id = message.split_once(" (trace_id=").unwrap().1.trim_end_matches(')');
    eventually("the trace holds the creation and the deletion", async || {
        let calls = collector.tree(trace_id)?.into_iter();
        let calls = calls.filter(|span| span.attribute("url.path").contains("/lbaas/loadbalancers"));
        let methods = BTreeSet::from_iter(calls.map(|span| span.attribute("http.request.method")));
        (methods == set(["DELETE", "GET", "POST"])).then_some(())
    })
    .await;
    assert!(!format!("{:?}", collector.spans()).contains(PASSWORD));

    assert_eq!(cluster.address("web").await, "198.18.7.7");
    let (balancer, attached) = (bed.only("loadbalancers"), bed.only("floatingips"));
    assert_eq!((&attached["id"], &attached["port_id"]), (&floating["id"], &balancer["vip_port_id"]));
    let records = bed.simulator.take_records();
    let is_creation = |record: &&Record| record.method == "POST" && record.path.ends_with("/loadbalancers");
    let times = Vec::from_iter(records.iter().filter(is_creation).map(|record| record.at));
    assert!(times.len() == 2 && times[1] - times[0] > Duration::from_secs(3), "{times:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn f24_the_mark_is_the_clusters_own_and_only_its_orphans_are_listed_and_deleted() {
    let Some((cluster, cloud, mut bed)) = start("").await else { return };
    let theirs = bed
        .serve(Service { namespace: "default".into(), name: "web".into(), ..service(1, &[80], &[]) })
        .await;
    let mut provider = cluster.attach(cloud.cloudgate("standalone --controllers service"));
    cluster.create(manifest("web", 80, &[])).await;
    assert_ne!(cluster.address("web").await, theirs.ingress[0].ip);
    cluster.delete("web").await;
    cluster.gone("web").await;
    provider.stop("TERM").await;
    bed.assert_settled(&[&theirs]).await;

    let system = kube::Api::<Namespace>::all(cluster.client.clone()).get("kube-system").await.unwrap();
    bed.cluster.id = system.uid().unwrap();
    let lost = bed.serve(service(2, &[80], &[INTERNAL])).await;
    let [theirs, lost] = [&theirs, &lost].map(|service| format!("loadbalancers/{}", id_of(service)));
    let (code, output) = operate(&cluster, &cloud, "plan --controllers service").await;
    assert!(code == Some(0) && output.contains(&lost) && !output.contains(&theirs), "{output}");
    let (code, output) = operate(&cluster, &cloud, &format!("delete-orphan {theirs}")).await;
    assert!(code != Some(0) && output.contains("is not an orphan"), "{output}");
    let (code, output) = operate(&cluster, &cloud, &format!("delete-orphan {lost}")).await;
    assert_eq!(code, Some(0), "{output}");
    assert_eq!(format!("loadbalancers/{}", text(&bed.only("loadbalancers")["id"])), theirs);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_wrong_password_or_no_octavia_a_deleted_service_keeps_its_finalizer_and_its_load_balancer() {
    let Some((cluster, cloud, bed)) = start("").await else { return };
    let start = || cluster.attach(cloud.cloudgate("standalone --controllers service --leader-elect=false"));
    let mut provider = start();
    cluster.create(manifest("web", 80, &[])).await;
    cluster.address("web").await;
    provider.stop("TERM").await;
    cluster.delete("web").await;
    bed.writes();
    let config = std::fs::read_to_string(&cloud.cloud_config).unwrap();
    for (mistake, cause) in [
        ("password=hunter2", "Keystone refused the password login"),
        ("region=Mars", "the catalog has no public endpoint of type load-balancer"),
    ] {
        std::fs::write(&cloud.cloud_config, format!("{config}[Global]\n{mistake}")).unwrap();
        let _provider = start();
        eventually("an Event names the cause", async || {
            let events = cluster.events("involvedObject.name=web,reason=DeleteLoadBalancerFailed").await;
            events.into_iter().find(|event| event.message.as_ref().unwrap().contains(cause))
        })
        .await;
    }
    assert_eq!((bed.writes(), cluster.services.get("web").await.unwrap().finalizers().len()), (vec![], 1));
    std::fs::write(&cloud.cloud_config, config).unwrap();
    let _provider = start();
    cluster.gone("web").await;
    bed.assert_nothing_is_left();
}
