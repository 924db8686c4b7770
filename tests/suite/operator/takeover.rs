//! The whole switch, from a cluster that the stock provider set up.

use cloudgate_simulators::azure::{GROUP, Settings, Simulator, network_id};
use cloudgate_tests::{
    azure::{Azure, items, text},
    cluster::Cluster,
    eventually,
    process::{Process, repository},
};
use k8s_openapi::api::core::v1::Service;
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, from_value, json};

use super::{
    Printed, STOCKS_ROLE, another_round,
    read_only::{READ_ONLY, RUNS},
    user_with, versions, writes,
};
use crate::{azure::load_balancers::add_address, controller::QUICK};

fn fixture(name: &str) -> Value {
    let path = repository().join(format!("tests/fixtures/takeover/{name}.json"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The API server chooses UIDs, so the names that stock made of the old ones are made of the new.
async fn load(cluster: &Cluster, respell: fn(String) -> String) -> Azure {
    let mut resources = fixture("resources").to_string();
    for node in items(&fixture("nodes")["items"]) {
        cluster.nodes.create(&Default::default(), &from_value(node.clone()).unwrap()).await.unwrap();
    }
    for namespace in ["apps", "ingress", "mail"] {
        cluster.kubectl(&format!("create namespace {namespace}")).await;
    }
    for stocks in items(&fixture("services")["items"]) {
        let services =
            Api::<Service>::namespaced(cluster.client.clone(), text(&stocks["metadata"]["namespace"]));
        let made = services.create(&Default::default(), &from_value(stocks.clone()).unwrap()).await.unwrap();
        let status = Patch::Merge(json!({"status": stocks["status"]}));
        services.patch_status(&made.name_any(), &Default::default(), &status).await.unwrap();
        let prefix = |uid: &str| format!("a{:.31}", uid.replace('-', ""));
        resources =
            resources.replace(&prefix(text(&stocks["metadata"]["uid"])), &prefix(&made.uid().unwrap()));
    }
    let simulator = Simulator::new(Settings { write_time: QUICK, ..Settings::default() });
    let resources: Value = serde_json::from_str(&respell(resources)).unwrap();
    items(&resources).iter().for_each(|resource| simulator.load(resource.clone()));
    let azure = Azure::serving(simulator).await;
    for (key, value) in fixture("azure").as_object().unwrap() {
        azure.configure(key, value.clone());
    }
    azure
}

async fn switch(respell: fn(String) -> String) {
    let Some(cluster) = Cluster::start(0).await else { return };
    let (azure, kubeconfig) =
        (load(&cluster, respell).await, user_with(&cluster, "stock", STOCKS_ROLE).await);
    let run = |command: &str| {
        let mut command = azure.cloudgate(&format!("{command} --cluster-cidr 10.244.0.0/16"));
        command.arg("--kubeconfig").arg(&kubeconfig);
        command
    };
    let addresses = async || cluster.kubectl("get services -A -o jsonpath={..status.loadBalancer}").await;
    let (stocks, untouched) = (addresses().await, versions(&cluster).await);

    assert_eq!(Printed::by(run("plan"), "").await.exiting(0).out, "No changes. 12 of 12 Services in step.\n");
    let mut watcher = Process::start(&mut run(READ_ONLY));
    another_round(&mut watcher, RUNS).await;
    assert!(watcher.log().contains("changes=0 errors=0 orphans=0"), "{}", watcher.log());
    assert_eq!(versions(&cluster).await, untouched);
    drop(watcher);

    let mut live = Process::start(&mut run("standalone --drift-interval 200ms --metrics-listen 127.0.0.1:0"));
    eventually("all are ensured", async || {
        (cluster.events("reason=EnsuredLoadBalancer").await.len() == 12).then_some(())
    })
    .await;
    another_round(&mut live, "cloudgate_drift_checks_total{result=\"ok\"").await;
    assert_eq!((writes(&azure), addresses().await), (Vec::new(), stocks));
    assert_eq!(cluster.events("type=Warning,source=service-controller").await, []);

    cluster.kubectl("delete services -A --field-selector spec.type=LoadBalancer --timeout=100s").await;
    assert_eq!(azure.state().leftovers(), ["api-ip", "mail-ip"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn plan_read_only_and_a_live_run_change_nothing_and_the_services_then_delete_cleanly() {
    switch(|json| json).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn f04_nor_do_they_when_arm_spells_names_in_upper_case() {
    switch(|json| {
        json.replace("cluster-rg", "CLUSTER-RG").replace("kubernetes-internal", "KUBERNETES-INTERNAL")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_was_excluded_under_stock_keeps_its_security_rules_until_an_edit() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let (azure, excluded) = (load(&cluster, |json| json).await, "10.224.16.2");
    cluster.kubectl("label node node-2 node.kubernetes.io/exclude-from-external-load-balancers=true").await;
    for balancer in ["kubernetes", "kubernetes-internal"] {
        azure.simulator.edit(&network_id(GROUP, &format!("loadBalancers/{balancer}")), |balancer| {
            let pool = &mut balancer["properties"]["backendAddressPools"][0]["properties"];
            let members = pool["loadBalancerBackendAddresses"].as_array_mut().unwrap();
            members.retain(|member| member["properties"]["ipAddress"] != excluded);
        });
    }
    let run = |command: &str| {
        let mut command = azure.cloudgate(command);
        command.arg("--kubeconfig").arg(&cluster.kubeconfig);
        command
    };
    Printed::by(run("plan"), "").await.exiting(0);
    let mut live = Process::start(&mut run("standalone --drift-interval 200ms --metrics-listen 127.0.0.1:0"));
    cluster.event("game", "LeftoverKept").await;
    another_round(&mut live, "cloudgate_drift_checks_total{result=\"ok\"").await;
    assert_eq!(writes(&azure), [""; 0]);

    cluster.kubectl("annotate services -A --field-selector metadata.name=game owner=game").await;
    let group = || azure.simulator.get(&network_id(GROUP, "networkSecurityGroups/cluster-nsg")).unwrap();
    eventually("the rules lose the node", async || (!group().to_string().contains(excluded)).then_some(()))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_stock_left_behind_outlasts_a_restart_and_goes_with_an_edit_made_while_nothing_ran() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = load(&cluster, |json| json).await;
    let tags = json!({"k8s-azure-service": "default/web", "k8s-azure-cluster-name": "kubernetes"});
    let unused = add_address(&azure.simulator, GROUP, "unused", "203.0.113.7", "Standard", tags);
    let start = || {
        let mut command = azure.cloudgate("standalone --leader-elect=false");
        Process::start(command.arg("--kubeconfig").arg(&cluster.kubeconfig))
    };
    let conditions = async || cluster.kubectl("get service web -o jsonpath={..conditions[*].type}").await;
    let plan = async |manifest: &Value| {
        let mut command = azure.cloudgate("plan --filename -");
        command.arg("--kubeconfig").arg(&cluster.kubeconfig);
        Printed::by(command, &manifest.to_string()).await
    };
    let mut manifest = json!(cluster.services.get("web").await.unwrap());
    assert!(plan(&manifest).await.exiting(0).out.contains("the former provider left public IP unused"));
    manifest["metadata"]["annotations"]["owner"] = "web".into();
    assert!(plan(&manifest).await.exiting(1).out.contains("delete publicIPAddresses/unused"));

    for _ in 0..2 {
        cluster.kubectl("delete events --all").await;
        let mut live = start();
        cluster.event("web", "EnsuredLoadBalancer").await;
        assert!(cluster.event("web", "LeftoverKept").await.message.unwrap().contains("public IP unused"));
        assert!(conditions().await.contains("LoadBalancerAdopted"));
        assert!(live.stop("TERM").await.success());
        assert_eq!(writes(&azure), [""; 0]);
    }

    cluster.kubectl("annotate service web owner=web").await;
    let _live = start();
    eventually("the address is released", async || azure.simulator.get(&unused).is_none().then_some(()))
        .await;
    assert_eq!(conditions().await, "LoadBalancerReady");
}
