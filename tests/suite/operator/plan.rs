//! `cloudgate plan`.

use cloudgate_simulators::azure::{Effect, Fault, GROUP, compute_id};
use cloudgate_tests::{
    azure::{Azure, items, text},
    cluster::{Cluster, manifest, new_node, node_address},
    eventually,
    process::{Process, cloudgate, repository},
};
use serde_json::{Value, json};

use super::{Printed, READERS_ROLE, signed_in, tamper, user_with, versions, writes};
use crate::{azure::load_balancers::INTERNAL, controller::QUICK};

const PROBE_PATH: (&str, &str) = ("azure-load-balancer-health-probe-request-path", "/healthz");

fn file(mut manifest: Value) -> String {
    (manifest["apiVersion"], manifest["kind"]) = ("v1".into(), "Service".into());
    manifest.to_string()
}

fn named<'a>(entries: &'a Value, name: &str) -> &'a Value {
    items(entries)
        .iter()
        .find(|entry| entry["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {entries:#}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn manifests_are_planned_without_a_cluster_in_colour_only_on_request() {
    let azure = Azure::start(QUICK).await;
    let plan = async |flags: &str, variables: &[(&str, &str)], input: &str| {
        let mut command = azure.cloudgate(&format!("plan {flags}"));
        command.current_dir(repository()).envs(variables.iter().copied());
        Printed::by(command, input).await
    };
    let plain = plan("-f examples/services.yaml", &[], "").await.exiting(1).out;
    for expected in [
        "Service default/web\n  + create publicIPAddresses/kubernetes-a0",
        "0 of 3 Services in step",
        "NoCluster",
    ] {
        assert!(plain.contains(expected) && !plain.contains('\u{1b}'), "{expected}: {plain}");
    }
    let coloured = plan("-f examples/services.yaml --color always", &[], "").await.out;
    assert!(coloured.contains("\u{1b}[32m  + create"), "{coloured}");
    assert_eq!(plan("-f examples/services.yaml", &[("CLICOLOR_FORCE", "1")], "").await.out, coloured);
    assert_eq!(
        plan("-f examples/services.yaml", &[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")], "").await.out,
        plain
    );

    let bad = file(manifest("bad", 80, &[("azure-load-balancer-tcp-idle-timeout", "forever")]));
    let both = format!("{bad}\n{}", file(manifest("good", 80, &[])));
    let refused = plan("-f - -n shop --output json", &[], &both).await.exiting(2).json();
    assert_eq!(named(&refused["services"], "shop/bad")["error"]["reason"], "InvalidSetting");
    assert_eq!(named(&refused["services"], "shop/good")["changes"][0]["action"], "create");

    for (path, cause) in
        [("examples/nodes.yaml", "holds no Service, only Node"), ("missing.yaml", "No such file")]
    {
        let printed = plan(&format!("-f {path}"), &[], "").await.exiting(2);
        assert!(
            printed.errors.contains(&format!("{path}: {cause}")) && printed.out.is_empty(),
            "{}",
            printed.errors
        );
    }
    // A cluster that is named is never passed over in silence.
    let broken = [("KUBECONFIG", "missing-kubeconfig")];
    assert!(
        plan("-f examples/services.yaml", &broken, "").await.exiting(2).errors.contains("missing-kubeconfig")
    );
    assert_eq!(plan("-f examples/services.yaml --no-cluster", &broken, "").await.out, plain);
    assert_eq!(writes(&azure), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn manifests_are_merged_over_the_cluster_through_a_gateway_and_nothing_is_written() {
    let Some(cluster) = Cluster::start(2).await else { return };
    let azure = Azure::start(QUICK).await;
    let mut running =
        cluster.attach(azure.cloudgate("standalone --controllers service --leader-elect=false"));
    let (gateway, reader) =
        (running.says("gateway listening address=").await, user_with(&cluster, "reader", READERS_ROLE).await);
    let plan = async |flags: &str, input: &str| {
        let command = cloudgate(&format!("plan --controllers service -o json --gateway {gateway} {flags}"));
        Printed::by(signed_in(command, &reader), input).await
    };
    let mut web = manifest("web", 80, &[]);
    web["spec"]["externalTrafficPolicy"] = "Local".into();
    cluster.create(web.clone()).await;
    cluster.event("web", "EnsuredLoadBalancer").await;
    writes(&azure);

    let settled = json!([{"name": "default/web", "changes": [], "warnings": [], "error": null}]);
    let summary = json!({"changes": 0, "create": 0, "update": 0, "delete": 0, "canCutTraffic": 0,
        "changesAddress": 0, "errors": 0, "orphans": 0});
    let whole = json!({"summary": summary, "services": settled, "pools": [], "routes": [], "nodes": [],
        "mismatches": [], "orphans": [], "warnings": []});
    assert_eq!(plan("", "").await.exiting(0).json(), whole);
    assert_eq!(
        plan("-f -", &file(web)).await.exiting(0).json(),
        whole,
        "it keeps its UID and its node ports"
    );

    let moved = plan("-f -", &file(manifest("web", 80, &[INTERNAL]))).await.exiting(1).json();
    assert!(moved["summary"]["changesAddress"] != 0 && moved["summary"]["canCutTraffic"] != 0, "{moved:#}");
    let mut plain = manifest("web", 80, &[]);
    plain["spec"]["type"] = "ClusterIP".into();
    let removed = plan("-f -", &file(plain)).await.exiting(1).json();
    assert!(removed["summary"]["delete"] != 0 && removed["summary"]["create"] == 0, "{removed:#}");
    let added = plan("-f -", &file(manifest("api", 80, &[]))).await.exiting(1).json();
    assert_eq!(
        (named(&added["services"], "default/web"), &added["summary"]["canCutTraffic"]),
        (&settled[0], &json!(0))
    );
    assert_eq!(writes(&azure), [""; 0]);

    azure.simulator.inject(Fault::on("GET", "loadBalancers", Effect::refuse(403, "AuthorizationFailed")));
    assert!(plan("", "").await.exiting(2).out.contains("AuthorizationFailed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn routes_and_nodes_are_planned_as_the_controllers_then_act() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.add_fleet(2, 0, 0);
    let run = |command: &str| {
        signed_in(azure.cloudgate(&format!("{command} --cluster-cidr 10.244.0.0/16")), &cluster.kubeconfig)
    };
    let create = async |node: Value| {
        cluster.nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    };
    for index in 0..2 {
        let mut node = new_node(&format!("node-{index}"));
        node["spec"]["podCIDR"] = format!("10.244.{index}.0/24").into();
        create(node).await;
    }
    let before = versions(&cluster).await;
    let plan = Printed::by(run("plan -o json"), "").await.exiting(1).json();
    let details = named(&plan["nodes"], "node-1")["changes"][0]["details"].to_string();
    for expected in [&node_address(1), "virtualMachines/node-1", "uninitialized -> (none)"] {
        assert!(details.contains(expected), "{details}");
    }
    assert_eq!(
        (&plan["summary"]["create"], &plan["summary"]["canCutTraffic"]),
        (&json!(3), &json!(0)),
        "{plan:#}"
    );
    assert_eq!((versions(&cluster).await, writes(&azure).len()), (before, 0));

    let mut running = Process::start(&mut run("standalone"));
    eventually("nothing is left to do", async || {
        (Printed::by(run("plan"), "").await.code == Some(0)).then_some(())
    })
    .await;
    running.stop("TERM").await;

    cluster.nodes.delete("node-0", &Default::default()).await.unwrap();
    let stopped = compute_id(GROUP, "virtualMachines/node-1");
    azure.simulator.set_power(&stopped, "deallocated");
    cluster
        .kubectl(r#"patch node node-1 --subresource status --type merge -p {"status":{"conditions":[]}}"#)
        .await;
    let plan = Printed::by(run("plan -o json"), "").await.exiting(1).json();
    let pruned = &plan["routes"][0]["changes"][0];
    assert!(
        text(&pruned["resource"]).contains("/routes/node-0") && pruned["canCutTraffic"] == true,
        "{plan:#}"
    );
    assert_eq!(
        plan["nodes"][0]["changes"][0]["details"],
        json!(["taint: (none) -> node.cloudprovider.kubernetes.io/shutdown"])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn f12_a_probe_that_would_turn_to_http_is_announced_as_able_to_cut_traffic() {
    let Some(cluster) = Cluster::start(1).await else { return };
    let azure = Azure::start(QUICK).await;
    let ingress = |annotations| {
        let mut service = manifest("ingress", 80, annotations);
        service["spec"]["ports"][0]["appProtocol"] = "http".into();
        service
    };
    let mut running = cluster.attach(azure.cloudgate("standalone"));
    let node_port = cluster.create(ingress(&[])).await.spec.unwrap().ports.unwrap()[0].node_port;
    cluster.address("ingress").await;
    running.stop("TERM").await;
    tamper(&azure, "loadBalancers/prod", |balancer| {
        let probe = balancer["probes"][0]["properties"].as_object_mut().unwrap();
        probe.remove("requestPath");
        probe.insert("protocol".into(), "Tcp".into());
    });
    writes(&azure);

    let plan = async |flags: &str, input: &str| {
        let command = azure.cloudgate(&format!("plan --controllers service {flags}"));
        Printed::by(signed_in(command, &cluster.kubeconfig), input).await.exiting(1).out
    };
    let shown = plan("", "").await;
    for expected in
        ["-TCP-80  [can cut traffic]\n", "protocol: \"Tcp\" -> \"Http\"", "requestPath: (none) -> \"/\"\n"]
    {
        assert!(shown.contains(expected), "{expected}: {shown}");
    }
    assert!(
        plan("-f -", &file(ingress(&[PROBE_PATH]))).await.contains("requestPath: (none) -> \"/healthz\"")
    );
    assert_eq!(writes(&azure), [""; 0]);

    cluster.edit("ingress", json!({"metadata": ingress(&[PROBE_PATH])["metadata"]})).await;
    let _running = cluster.attach(azure.cloudgate("standalone"));
    let probe = eventually("the probe is HTTP", async || {
        Some(azure.state().entries("probes")[0]["properties"].clone())
            .filter(|probe| probe["protocol"] == "Http")
    })
    .await;
    assert_eq!((&probe["requestPath"], &probe["port"]), (&json!("/healthz"), &json!(node_port)));
}
