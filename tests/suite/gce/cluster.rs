//! The binary between a real kube-apiserver and the simulator.

use std::time::Duration;

use cloudgate_tests::{
    cluster::{Cluster as Kubernetes, address_of, manifest, new_node},
    eventually,
    gce::Served,
    nodes::{HASTY, SHUT_DOWN, add, has_taint, is_routed, names, once, set_ready},
    otlp::Collector,
    process::{Process, cloudgate, command, have, repository, run},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::Patch};

use super::*;

const EXAMPLES: &str = "-f examples/gce/services.yaml";
const ROUTED: &str = "--cluster-cidr 10.244.0.0/16,fd00::/48";

async fn start(shared_vpc: bool, extra: &str) -> Option<(Kubernetes, Served)> {
    let cluster = Kubernetes::start(0).await?;
    let served = Served::start(
        Settings { write_time: Duration::from_millis(50), shared_vpc, ..Settings::default() },
        extra,
    )
    .await;
    for index in 0..2 {
        join(&cluster, &served, index).await;
    }
    Some((cluster, served))
}

async fn join(cluster: &Kubernetes, served: &Served, index: usize) {
    served.cloud.add_instances(index..index + 1);
    let mut node = new_node(&format!("node-{index}"));
    node["spec"]["podCIDRs"] = json!([format!("10.244.{index}.0/24"), format!("fd00:0:0:{index}::/64")]);
    add(cluster, node).await;
}

async fn operate(cluster: &Kubernetes, served: &Served, arguments: &str) -> (Option<i32>, String) {
    run(served
        .cloudgate(&format!("{arguments} --cluster-name prod"))
        .arg("--kubeconfig")
        .arg(&cluster.kubeconfig))
    .await
}

async fn rule_of(cluster: &Kubernetes, name: &str) -> String {
    let uid = cluster.services.get(name).await.unwrap().uid().unwrap();
    regional("forwardingRules", &format!("a{:.31}", uid.replace('-', "")))
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_routes_and_services_are_created_changed_repaired_and_deleted_with_nothing_left() {
    let Some((cluster, served)) = start(false, "").await else { return };
    let cloud = &served.cloud;
    let (code, output) = operate(
        &cluster,
        &served,
        &format!("plan {ROUTED} {EXAMPLES}").replace("-f ", &format!("-f {}/", repository().display())),
    )
    .await;
    assert!(code == Some(1) && output.contains("targetPools") && output.contains("routes/prod-"), "{output}");
    let maps = Api::<ConfigMap>::namespaced(cluster.client.clone(), "kube-system");
    assert!(cloud.made().is_empty() && maps.get_opt("ingress-uid").await.unwrap().is_none());

    let _provider = cluster.attach(served.cloudgate(&format!("{HASTY} {ROUTED} --drift-interval 1s")));
    let node = once(&cluster, "node-1", "is routed", is_routed).await;
    assert_eq!(json!(node.spec)["providerID"], "gce://demo-project/us-central1-b/node-1");
    assert_eq!(node.labels()["topology.kubernetes.io/zone"], "us-central1-b");
    assert_eq!(
        cloud.get(&global("routes", &format!("prod-{}", node.uid().unwrap()))).unwrap()["destRange"],
        "10.244.1.0/24"
    );

    cluster.kubectl(&format!("apply {EXAMPLES}")).await;
    cluster.kubectl(&format!("wait --for=condition=LoadBalancerReady --timeout=100s {EXAMPLES}")).await;
    let id = maps.get("ingress-uid").await.unwrap().data.unwrap();
    assert!(id["uid"].len() == 16 && id["uid"] == id["provider-uid"]);
    assert!(cloud.get(&global("httpHealthChecks", &format!("k8s-{}-node", id["uid"]))).is_some());
    let addresses = cluster.addresses(3).await;
    for (name, expected) in [("web", None), ("database", Some("gke.networking.io/l4-ilb-v1"))] {
        let service = cluster.services.get(name).await.unwrap();
        assert_eq!(
            service.finalizers().iter().map(String::as_str).find(|it| it.starts_with("gke.")),
            expected
        );
        cluster.edit(name, json!({"spec": {"ports": [{"port": 8443}]}})).await;
        let rule = rule_of(&cluster, name).await;
        let is_changed =
            |rule: &Value| rule.to_string().contains("\"8443") && cloud.all("addresses").is_empty();
        let changed = eventually("the rule is changed", async || cloud.get(&rule).filter(is_changed)).await;
        assert_eq!(changed["IPAddress"], addresses[name]);
    }

    let hosts_are = async |count: usize| {
        let holds = async || {
            let grouped: usize =
                cloud.all("instanceGroups").iter().map(|it| cloud.members(text(&it["selfLink"])).len()).sum();
            let pools = cloud.all("targetPools");
            let are_pooled = pools.iter().all(|pool| items(&pool["instances"]).len() == count);
            (grouped == count && are_pooled && cloud.all("routes").len() == 2 * count).then_some(())
        };
        eventually(&format!("{count} nodes have routes and get traffic"), holds).await
    };
    join(&cluster, &served, 2).await;
    hosts_are(3).await;
    cloud.edit(&instance(0), |machine| machine["status"] = "TERMINATED".into());
    set_ready(&cluster, "node-0", "False").await;
    once(&cluster, "node-0", "is shut down", |node| has_taint(node, SHUT_DOWN)).await;
    cloud.remove_instance(&instance(0));
    hosts_are(2).await;
    assert_eq!(names(&cluster).await, ["node-1", "node-2"]);

    let firewall = global(
        "firewalls",
        &format!("k8s-fw-{}", rule_of(&cluster, "web").await.rsplit('/').next().unwrap()),
    );
    cloud.write("DELETE", &firewall, Value::Null).unwrap();
    cluster.event("web", "LoadBalancerDrifted").await;
    eventually("the firewall rule is back", async || cloud.get(&firewall)).await;
    let is_in_step =
        async || (operate(&cluster, &served, &format!("plan {ROUTED}")).await.0 == Some(0)).then_some(());
    eventually("nothing is left to change", is_in_step).await;

    cluster.kubectl(&format!("delete --timeout=100s {EXAMPLES}")).await;
    cluster.kubectl("delete node node-1 node-2").await;
    eventually("nothing is left", async || cloud.made().is_empty().then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stored_id_is_kept_classes_and_other_controllers_are_told_apart_and_refusals_are_shown() {
    let Some((cluster, served)) = start(true, "network-project-id = host-project").await else { return };
    cluster.kubectl("create configmap --namespace kube-system ingress-uid --from-literal uid=old --from-literal provider-uid=cafe").await;
    let service = |name: &str, annotations: Value, spec: Value| {
        let mut service = manifest(name, 53, &[]);
        service["metadata"]["annotations"] = annotations;
        service["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        service
    };
    cluster.create(service("theirs", json!({"cloud.google.com/l4-rbs": "enabled"}), json!({}))).await;
    let status = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}));
    let theirs = cluster.services.patch_status("theirs", &Default::default(), &status).await.unwrap();
    let both = json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}]);
    cluster.create(service("mixed", json!({}), json!({"ports": both}))).await;
    cluster.create(service("misspelt", json!({TYPE: "Interal"}), json!({}))).await;
    cluster
        .create(service(
            "classed",
            json!({}),
            json!({"loadBalancerClass": "networking.gke.io/l4-regional-internal-legacy"}),
        ))
        .await;
    cluster
        .create(service(
            "foreign",
            json!({}),
            json!({"loadBalancerClass": "networking.gke.io/l4-regional-internal"}),
        ))
        .await;

    let collector = Collector::start(([127, 0, 0, 1], 0).into());
    let mut standalone =
        served.cloudgate("standalone --enable-l4-lb-annotations --enable-l4-ilb-fine-grained-lock=true");
    standalone.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).env("OTEL_BSP_SCHEDULE_DELAY", "100");
    let _provider = cluster.attach(standalone);
    assert!(cluster.address("classed").await.starts_with("10.128."));
    assert!(served.cloud.get(&global("healthChecks", "k8s-cafe-node")).is_some());
    assert!(
        cluster
            .services
            .get("classed")
            .await
            .unwrap()
            .annotations()
            .contains_key("networking.gke.io/backend-service")
    );
    cluster.condition("mixed", "LoadBalancerMixedProtocolNotSupported").await;
    cluster.condition("misspelt", "InvalidSetting").await;

    let message = cluster.event("classed", "LoadBalancerManualChange").await.message.unwrap();
    assert!(message.contains("gcloud compute firewall-rules create"), "{message}");
    let trace_id = message.split_once(" (trace_id=").unwrap().1.trim_end_matches(')');
    let is_refused_call = |span: &cloudgate_tests::otlp::Span| {
        span.attribute("url.path").ends_with("host-project/global/firewalls")
    };
    eventually("the trace holds the call", async || {
        collector.tree(trace_id)?.into_iter().find(is_refused_call)
    })
    .await;

    assert_eq!(cluster.services.get("theirs").await.unwrap().status, theirs.status);
    let foreign = cluster.services.get("foreign").await.unwrap();
    assert!(foreign.finalizers().is_empty() && address_of(&foreign).is_none());
    cluster.kubectl("delete --timeout=100s service theirs mixed misspelt classed foreign").await;
    assert_eq!(served.cloud.made(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_whose_ipv6_route_is_refused_gets_a_warning_and_stays_in_service() {
    let Some((cluster, served)) = start(false, "").await else { return };
    served.cloud.inject("POST", "-v6", Effect::Refuse(400, "invalid"), usize::MAX);
    let _provider = cluster.attach(served.cloudgate(&format!("{HASTY} {ROUTED}")));
    let names_ipv6 = async || {
        let events = cluster.kubectl("get events --field-selector reason=FailedToCreateRoute").await;
        events.contains("its IPv6 range has no route").then_some(())
    };
    eventually("a Node has the Warning", names_ipv6).await;
    once(&cluster, "node-0", "is routed", is_routed).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_routes_of_a_node_that_was_deleted_while_no_controller_ran_go_if_it_is_on_record() {
    let Some((cluster, served)) = start(false, "").await else { return };
    join(&cluster, &served, 2).await;
    let standalone = || cluster.attach(served.cloudgate(&format!("{HASTY} {ROUTED} --drift-interval 1s")));
    let mut provider = standalone();
    let mut routes = Vec::new();
    for name in ["node-0", "node-1", "node-2"] {
        routes.push(format!("prod-{}", once(&cluster, name, "is routed", is_routed).await.uid().unwrap()));
    }
    let exists = |route: &String| served.cloud.made().iter().any(|name| name.contains(route));
    assert!(routes.iter().all(exists));
    provider.stop("KILL").await;
    cluster.kubectl("delete node node-1").await;
    let (code, plan) = operate(&cluster, &served, &format!("plan {ROUTED}")).await;
    assert!(code == Some(1) && plan.contains(&routes[1]) && !plan.contains("UnclaimedRoute"), "{plan}");
    let mut provider = standalone();
    eventually("the route has gone", async || (!exists(&routes[1])).then_some(())).await;
    let ipv6 = routes[1]["prod-".len()..].replace('-', "");
    eventually("the IPv6 route has gone", async || (!exists(&ipv6)).then_some(())).await;

    // Without the record, the route may be another cluster's.
    provider.stop("TERM").await;
    cluster.kubectl("delete node node-2").await;
    cluster.kubectl("delete lease --namespace kube-system cloudgate-routed-nodes").await;
    let (code, plan) = operate(&cluster, &served, &format!("plan {ROUTED}")).await;
    assert!(code == Some(0) && plan.contains(&format!("UnclaimedRoute: route {}", routes[2])), "{plan}");
    let _provider = standalone();
    let message = cluster.event("kube-system", "UnclaimedRoute").await.message.unwrap();
    assert!(message.contains("instances/node-2") && exists(&routes[2]), "{message}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_that_is_replaced_while_no_controller_runs_keeps_its_address() {
    let Some((cluster, served)) = start(false, "").await else { return };
    let provider = cluster.attach(served.cloudgate(HASTY));
    cluster.create(manifest("shop", 80, &[])).await;
    let address = cluster.address("shop").await;
    let count = served.cloud.made().len();
    drop(provider);
    cluster.edit("shop", json!({"metadata": {"finalizers": null}})).await;
    cluster.kubectl("delete service shop").await;
    cluster.create(manifest("shop", 80, &[])).await;

    let _provider = cluster.attach(served.cloudgate(HASTY));
    assert_eq!(cluster.address("shop").await, address);
    assert!(served.cloud.get(&rule_of(&cluster, "shop").await).is_some());
    assert_eq!(served.cloud.made().len(), count);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_service_with_a_misspelt_type_annotation_gets_no_public_address() {
    let Some((cluster, served)) = start(false, "").await else { return };
    let _provider = cluster.attach(served.cloudgate(HASTY));
    let mut shop = manifest("shop", 80, &[]);
    shop["metadata"]["annotations"] = json!({"networking.gke.io/loadbalancer-type": "Internal"});
    cluster.create(shop).await;
    let is_decided = async || {
        let service = cluster.services.get("shop").await.unwrap();
        let is_refused = json!(service.status).to_string().contains("MisspeltAnnotation");
        (is_refused || address_of(&service).is_some()).then_some(())
    };
    eventually("the Service is served or refused", is_decided).await;
    assert_eq!(served.cloud.made(), [""; 0]);
}

/// As docs/gce-http.md shows it.
#[tokio::test(flavor = "multi_thread")]
async fn the_grpcurl_example_works_on_the_simulate_command() {
    if !have(&["grpcurl"]) {
        return;
    }
    let folder = tempfile::TempDir::new().unwrap();
    let mut simulator =
        Process::start(cloudgate("simulate gce --write-time 20ms --config-dir").arg(folder.path()));
    let metadata = simulator.says("use GCE_METADATA_HOST=").await;
    let (_, about) =
        run(cloudgate("metadata --cloud-provider gce").env("GCE_METADATA_HOST", &metadata)).await;
    assert!(about.contains("gce://demo-project/us-central1-a/node-0"), "{about}");
    let mut serve =
        cloudgate("serve loadbalancer --listen 127.0.0.1:0 --cloud-provider gce --cloud-config gce.conf");
    let mut service = Process::start(
        serve.current_dir(&folder).env("GCE_METADATA_HOST", metadata).env("SSL_CERT_FILE", "ca.pem"),
    );
    let behind = service.says("listening address=").await;
    let mut gateway = Process::start(&mut cloudgate(&format!(
        "gateway --listen 127.0.0.1:0 --routes= --instances= --storage= --loadbalancer {behind}"
    )));
    let front = gateway.says("listening address=").await;
    let example = std::fs::read_to_string(repository().join("examples/gce/ingress.json")).unwrap();
    let call = async |method: &str| {
        let method = format!("cloudgate.loadbalancer.v1.HttpLoadBalancerService/{method}");
        let (code, output) = run(command("grpcurl").args([
            "-plaintext",
            "-allow-unknown-fields",
            "-d",
            &example,
            &front,
            &method,
        ]))
        .await;
        assert_eq!(code, Some(0), "{output}");
        serde_json::from_str::<Value>(&output).unwrap()
    };
    assert!(items(&call("Plan").await["changes"]).len() > 10);
    let address = call("Ensure").await["ingress"].take();
    assert!(address[0]["ip"].is_string() && call("Get").await["ingress"] == address);
    assert_eq!(
        [call("Plan").await, call("Delete").await, call("Get").await],
        [json!({}), json!({}), json!({})]
    );
}
