use cloudgate_simulators::azure::{
    Effect, Fault, GROUP, LOCATION, Machine, SUBSCRIPTION, compute_id, network_id,
};
use cloudgate_tests::{
    azure::{Azure, text},
    cluster::manifest,
    deployment::Deployment,
    nodes::{HASTY, is_routed, names, once, set_ready},
    process::cloudgate,
};
use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use super::*;
use crate::{
    controller::QUICK,
    operator::{STOCKS_ROLE, user_with},
};

const INTERNAL: &[(&str, &str)] = &[("azure-load-balancer-internal", "true")];

/// A machine in the cluster's resource group, and its Node.
async fn add_machine(cluster: &Cluster, azure: &Azure, index: u8) {
    let name = format!("vm-{index}");
    let address = format!("10.224.16.{index}");
    let id = azure.simulator.add_machine(&name, &Machine::new(&name, &address));
    join(cluster, &name, index, &format!("azure://{id}"), &address).await;
}

fn as_prod(azure: &Azure) -> Command {
    azure.cloudgate(&format!("{HASTY} {ROUTED} --cluster-name prod"))
}

/// Two routed Nodes, and a public and an internal Service, as a provider called `prod` has left them.
async fn production(settings: &[(&str, Value)]) -> Option<(Cluster, Azure)> {
    let cluster = Cluster::start(0).await?;
    let azure = Azure::start(QUICK).await;
    azure.simulator.associate_route_table().unwrap();
    for (key, value) in settings {
        azure.configure(key, value.clone());
    }
    add_machine(&cluster, &azure, 1).await;
    add_machine(&cluster, &azure, 2).await;
    let mut provider = start(&cluster, as_prod(&azure));
    cluster.create(manifest("web", 80, &[])).await;
    cluster.create(manifest("db", 5432, INTERNAL)).await;
    cluster.addresses(2).await;
    once(&cluster, "vm-1", "is routed", is_routed).await;
    once(&cluster, "vm-2", "is routed", is_routed).await;
    provider.stop("TERM").await;
    assert_eq!(mismatch(&cluster, "True").await, None);
    azure.simulator.take_records();
    Some((cluster, azure))
}

#[track_caller]
fn assert_no_write(azure: &Azure) {
    let records = azure.simulator.take_records();
    let writes = Vec::from_iter(records.iter().filter(|record| record.is_write()).map(|record| &record.path));
    assert!(writes.is_empty(), "{writes:?}");
}

/// Makes every controller want to write, and waits until each has said that it may not.
async fn tempt(cluster: &Cluster) {
    let gone = format!("azure://{}", compute_id("staging-rg", "virtualMachines/gone"));
    join(cluster, "gone", 200, &gone, "10.224.16.200").await;
    set_ready(cluster, "gone", "False").await;
    cluster.create(manifest("new", 81, &[])).await;
    cluster.condition("new", "ClusterMismatch").await;
    cluster.event("gone", "NodeDeletionHeld").await;
    assert!(names(cluster).await.contains(&"gone".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forgotten_cluster_name_changes_nothing_and_every_report_names_the_right_one() {
    let Some((cluster, azure)) = production(&[]).await else { return };
    azure.simulator.add_group("staging-rg");
    let addresses = cluster.addresses(2).await;
    let mut provider =
        start(&cluster, azure.cloudgate(&format!("{HASTY} {ROUTED} --metrics-listen 127.0.0.1:0")));
    held(&cluster, "use --cluster-name prod.").await;
    cluster.delete("db").await;
    tempt(&cluster).await;

    assert!(cluster.condition("web", "ClusterMismatch").await.message.contains("--cluster-name prod"));
    let event = cluster.event("kube-system", "ClusterMismatch").await;
    assert!(event.message.unwrap().contains("--cluster-name prod"));
    assert!(provider.metric_with("cloudgate_cluster_mismatch", &["--cluster-name prod"]).await >= 1.0);
    let (code, plan) = operate(&cluster, azure.cloudgate("plan")).await;
    assert!(code == Some(2) && plan.contains("to correct it, use --cluster-name prod"), "{plan}");
    let (code, refusal) = operate(&cluster, azure.cloudgate("delete-orphan anything")).await;
    assert!(code == Some(2) && refusal.contains("--cluster-name prod"), "{refusal}");
    assert_no_write(&azure);

    provider.stop("TERM").await;
    let _provider = start(&cluster, as_prod(&azure));
    released(&cluster).await;
    cluster.condition("web", "Provisioned").await;
    cluster.gone("db").await;
    assert_eq!(cluster.addresses(2).await["web"], addresses["web"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forgotten_cluster_name_is_held_although_one_load_balancers_rules_have_lost_their_pool() {
    let Some((cluster, azure)) = production(&[("loadBalancerName", json!("edge"))]).await else { return };
    crate::azure::load_balancers::tamper(&azure.simulator, "loadBalancers/edge", |balancer| {
        let rule = &mut balancer["properties"]["loadBalancingRules"][0]["properties"];
        rule.as_object_mut().unwrap().retain(|key, _| !key.starts_with("backendAddressPool"));
    });
    azure.simulator.take_records();
    let _provider = start(&cluster, azure.cloudgate("standalone --leader-elect=false"));
    held(&cluster, "use --cluster-name prod.").await;
    cluster.condition("web", "ClusterMismatch").await;
    assert_no_write(&azure);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forgotten_cluster_name_shows_in_the_pools_of_a_load_balancer_with_a_name_of_its_own() {
    let Some((cluster, azure)) = production(&[("loadBalancerName", json!("edge"))]).await else { return };
    let _provider = start(&cluster, azure.cloudgate("standalone --leader-elect=false"));
    held(&cluster, "use --cluster-name prod.").await;
    cluster.condition("web", "ClusterMismatch").await;
    assert_no_write(&azure);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_name_of_a_shared_resource_holds_and_names_the_old_one() {
    let Some((cluster, azure)) = production(&[]).await else { return };
    azure.simulator.add_group("other-rg");
    let other_group = network_id(GROUP, "networkSecurityGroups/control-plane");
    azure.simulator.put(&other_group, json!({"location": LOCATION})).unwrap();
    azure.simulator.take_records();
    let right = std::fs::read(&azure.files.cloud_config).unwrap();
    for (key, value, correction) in [
        ("securityGroupName", "control-plane", "use securityGroupName cluster-nsg in"),
        ("routeTableName", "cluster-route", "use routeTableName cluster-routes in"),
        ("loadBalancerName", "edge", "use loadBalancerName prod in"),
        ("loadBalancerResourceGroup", "other-rg", "that has resource group cluster-rg"),
    ] {
        azure.configure(key, value);
        let mut provider = start(&cluster, as_prod(&azure));
        held(&cluster, correction).await;
        provider.stop("TERM").await;
        std::fs::write(&azure.files.cloud_config, &right).unwrap();
    }
    assert_no_write(&azure);
}

#[tokio::test(flavor = "multi_thread")]
async fn productions_config_with_stagings_kubeconfig_changes_nothing() {
    let Some((_production, azure)) = production(&[]).await else { return };
    let Some(staging) = Cluster::start(0).await else { return };
    azure.simulator.add_group("staging-rg");
    // Made from the same template, it has the name and the address of one of production's.
    let id = format!("azure://{}", compute_id("staging-rg", "virtualMachines/vm-1"));
    join(&staging, "vm-1", 1, &id, "10.224.16.1").await;
    let _provider = start(&staging, as_prod(&azure));
    held(&staging, "no Node of this cluster is there").await;
    tempt(&staging).await;
    assert_no_write(&azure);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_cluster_of_the_same_name_and_group_leaves_the_firsts_pools_and_routes_alone() {
    for pool_type in ["nodeIP", "nodeIPConfiguration"] {
        let settings = [("loadBalancerBackendPoolConfigurationType", json!(pool_type))];
        let Some((_first, azure)) = production(&settings).await else { return };
        let Some(second) = Cluster::start(0).await else { return };
        add_machine(&second, &azure, 9).await;
        let _provider = start(&second, as_prod(&azure));
        let message = held(&second, "load balancer prod in resource group cluster-rg seems to be").await;
        assert!(message.contains("vm-1, vm-2") && message.contains("route table"), "{message}");
        second.create(manifest("web", 80, &[])).await;
        second.condition("web", "ClusterMismatch").await;
        assert_no_write(&azure);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_were_deleted_while_no_controller_ran_start_no_hold_though_their_machines_run() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    azure.simulator.associate_route_table().unwrap();
    let mut provider = start(&cluster, as_prod(&azure));
    for index in 1..=3 {
        add_machine(&cluster, &azure, index).await;
        once(&cluster, &format!("vm-{index}"), "is routed", is_routed).await;
    }
    provider.stop("TERM").await;
    let nodes = kube::Api::<Node>::all(cluster.client.clone());
    for name in ["vm-1", "vm-2"] {
        nodes.delete(name, &Default::default()).await.unwrap();
    }
    let _provider = start(&cluster, as_prod(&azure));
    cluster.create(manifest("web", 80, &[])).await;
    cluster.condition("web", "Provisioned").await;
    assert_eq!(mismatch(&cluster, "True").await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_of_another_group_leaves_the_routes_in_a_shared_table_alone() {
    let Some((_first, azure)) = production(&[]).await else { return };
    let Some(second) = Cluster::start(0).await else { return };
    let machine = Machine { group: "second-rg".into(), ..Machine::new("other", "10.224.16.1") };
    let id = azure.simulator.add_machine("other", &machine);
    join(&second, "other", 1, &format!("azure://{id}"), "10.224.16.1").await;
    azure.configure("resourceGroup", "second-rg");
    azure.configure("routeTableResourceGroup", GROUP);
    let _provider = start(&second, azure.cloudgate(&format!("standalone {ROUTED} --controllers route")));
    held(&second, "route table cluster-routes seems to be another cluster's").await;
    assert_no_write(&azure);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_running_clusters_with_one_name_the_first_to_make_the_load_balancer_keeps_it() {
    let (Some(first), Some(second)) = tokio::join!(Cluster::start(0), Cluster::start(0)) else { return };
    let azure = Azure::start(QUICK).await;
    add_machine(&first, &azure, 1).await;
    add_machine(&second, &azure, 2).await;
    let mut providers =
        [&first, &second].map(|cluster| start(cluster, azure.cloudgate("standalone --leader-elect=false")));
    for provider in &mut providers {
        provider.says("has read all Services").await;
    }
    first.create(manifest("web", 80, &[])).await;
    first.condition("web", "Provisioned").await;
    // Longer than one look at the cloud is shared for.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    azure.simulator.take_records();
    add_machine(&second, &azure, 3).await;
    second.create(manifest("web", 80, &[])).await;
    second.condition("web", "ClusterMismatch").await;
    assert_no_write(&azure);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_was_rebuilt_on_new_machines_is_served() {
    let Some((_old, azure)) = production(&[]).await else { return };
    let Some(new) = Cluster::start(0).await else { return };
    for name in ["vm-1", "vm-2"] {
        azure.simulator.remove(&compute_id(GROUP, &format!("virtualMachines/{name}")));
    }
    add_machine(&new, &azure, 7).await;
    let _provider = start(&new, as_prod(&azure));
    new.create(manifest("shop", 443, &[])).await;
    new.condition("shop", "Provisioned").await;
    once(&new, "vm-7", "is routed", is_routed).await;
    assert_eq!(Vec::from_iter(azure.state().routes()), ["10.244.7.0/24 10.224.16.7"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trial_on_the_simulator_serves_its_class_in_a_cluster_whose_machines_are_elsewhere() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    let id = format!("azure://{}", compute_id("real-rg", "virtualMachines/vm-1"));
    join(&cluster, "vm-1", 1, &id, "10.224.16.1").await;
    let flags = "standalone --controllers service --load-balancer-class example.com/trial";
    let _provider = start(&cluster, azure.cloudgate(flags));
    let mut service = manifest("web", 80, &[]);
    service["spec"]["loadBalancerClass"] = "example.com/trial".into();
    cluster.create(service).await;
    cluster.address("web").await;
    assert_eq!(mismatch(&cluster, "True").await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_accepts_its_own_mismatch_and_no_other() {
    let Some((cluster, azure)) = production(&[]).await else { return };
    let addresses = cluster.addresses(2).await;
    let named = |name: &str| azure.cloudgate(&format!("standalone {ROUTED} --cluster-name {name}"));
    let mut provider = start(&cluster, named("typo"));
    let for_typo = held(&cluster, "--cluster-name prod").await;
    provider.stop("TERM").await;
    accept(&cluster, &for_typo).await;

    let _provider = start(&cluster, named("renamed"));
    let is_another = async || mismatch(&cluster, "True").await.filter(|message| *message != for_typo);
    let for_rename = eventually("the other name is held too", is_another).await;
    assert_no_write(&azure);
    accept(&cluster, &for_rename).await;
    released(&cluster).await;
    cluster.condition("web", "Provisioned").await;
    cluster.condition("db", "Provisioned").await;
    assert_eq!(cluster.addresses(2).await, addresses);
    let state = azure.state();
    let balancers = state.of_kind("loadBalancers").into_iter().map(|balancer| &balancer["name"]);
    assert_eq!(Vec::from_iter(balancers), ["renamed", "renamed-internal"]);
}

fn as_named(cluster: &Cluster, azure: &Azure, name: &str) -> Process {
    start(cluster, azure.cloudgate(&format!("standalone {ROUTED} --cluster-name {name}")))
}

async fn moved_to(azure: &Azure, name: &str) {
    let have_moved = async || {
        let state = azure.state();
        let balancers = state.of_kind("loadBalancers");
        let serves = |balancer: &&Value| {
            let rules = balancer["properties"]["loadBalancingRules"].to_string();
            text(&balancer["name"]).starts_with(name) && rules.contains("TCP") && !rules.contains("trial")
        };
        (balancers.len() == 2 && balancers.iter().all(serves)).then_some(())
    };
    eventually(&format!("both Services have moved to {name}"), have_moved).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_that_stays_in_the_annotation_accepts_no_second_occurrence() {
    let Some((cluster, azure)) = production(&[]).await else { return };
    // The token is taken from a plan, and set before the new name is rolled out.
    let plan =
        async |name: &str| operate(&cluster, azure.cloudgate(&format!("plan --cluster-name {name}"))).await.1;
    let there = plan("typo").await;
    for (name, acceptance) in [("typo", Some(&there)), ("prod", None)] {
        accept(&cluster, &if let Some(known) = acceptance { known.clone() } else { plan(name).await }).await;
        let mut provider = as_named(&cluster, &azure, name);
        moved_to(&azure, name).await;
        provider.stop("TERM").await;
    }

    accept(&cluster, &there).await;
    azure.simulator.take_records();
    let _provider = as_named(&cluster, &azure, "typo");
    let again = held(&cluster, "use --cluster-name prod.").await;
    assert_no_write(&azure);
    assert!(plan("typo").await.contains(again.split_once("run: ").unwrap().1));
    accept(&cluster, &again).await;
    released(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_role_that_cannot_record_a_token_takes_only_one_that_is_set_while_it_runs() {
    let Some((cluster, azure)) = production(&[]).await else { return };
    let user = user_with(&cluster, "stock", &[STOCKS_ROLE, &[("namespaces", "get")]].concat()).await;
    let (_, left_over) = operate(&cluster, azure.cloudgate("plan --cluster-name renamed")).await;
    accept(&cluster, &left_over).await;

    let mut command = azure.cloudgate("standalone --leader-elect=false --cluster-name renamed");
    let _provider = Process::start(command.arg("--kubeconfig").arg(user));
    let hold = cluster.condition("web", "ClusterMismatch").await;
    assert_no_write(&azure);
    accept(&cluster, &hold.message).await;
    moved_to(&azure, "renamed").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_shows_what_accepting_a_rename_would_do_and_still_fails() {
    let Some((cluster, azure)) = production(&[]).await else { return };
    let plan = async || {
        let (code, plan) = operate(&cluster, azure.cloudgate("plan --cluster-name renamed -o json")).await;
        let mut values = serde_json::Deserializer::from_str(&plan[plan.find("{\n").unwrap()..]).into_iter();
        let plan: Value = values.next().unwrap().unwrap();
        (code, plan)
    };
    let (code, before) = plan().await;
    assert_eq!((code, &before["summary"]["changesAddress"]), (Some(2), &json!(0)), "{before}");
    assert!(before["services"].to_string().contains("loadBalancers/renamed-internal"), "{before}");

    let token = text(&before["mismatches"][0]["token"]);
    cluster.kubectl(&format!("annotate namespace kube-system cloudgate.io/accept-mismatch={token}")).await;
    let (code, after) = plan().await;
    assert_eq!((code, &after["services"]), (Some(1), &before["services"]));
    assert_no_write(&azure);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_accepted_rename_goes_on_after_a_restart_in_its_middle() {
    let Some((cluster, azure)) = production(&[]).await else { return };
    let addresses = cluster.addresses(2).await;
    let renamed = || start(&cluster, azure.cloudgate(&format!("standalone {ROUTED} --cluster-name renamed")));
    let mut provider = renamed();
    azure.simulator.inject(Fault::on("DELETE", "loadBalancers/prod", Effect::Delay { seconds: 3600 }));
    accept(&cluster, &held(&cluster, "--cluster-name prod").await).await;
    let are_tried = async || (azure.state().of_kind("loadBalancers").len() == 4).then_some(());
    eventually("both Services are tried on their new load balancers", are_tried).await;
    provider.stop("KILL").await;
    azure.simulator.clear_faults();

    let _provider = renamed();
    let have_moved = async || (azure.state().of_kind("loadBalancers").len() == 2).then_some(());
    eventually("the old load balancers are gone", have_moved).await;
    cluster.condition("web", "Provisioned").await;
    cluster.condition("db", "Provisioned").await;
    assert_eq!(cluster.addresses(2).await, addresses);
    assert_eq!(azure.state().of_kind("publicIPAddresses").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_that_restarts_with_another_config_under_a_running_controller_writes_nothing() {
    let Some((cluster, azure)) = production(&[]).await else { return };
    azure.simulator.add_group("other-rg");
    let group = network_id("other-rg", "networkSecurityGroups/cluster-nsg");
    azure.simulator.put(&group, json!({"location": LOCATION})).unwrap();
    let deployment = Deployment::on(azure);
    let mut services = deployment.services().await;
    let gateway = deployment.gateway(&services, "").await;
    let mut controller = cloudgate(&format!("controller --gateway {} --leader-elect=false", gateway.address));
    let _certificates = deployment.equip("controller", &mut controller);
    let _controller = cluster.attach(controller);
    cluster.create(manifest("first", 82, &[])).await;
    cluster.condition("first", "Provisioned").await;

    services[0].process.stop("TERM").await;
    deployment.azure.configure("resourceGroup", "other-rg");
    deployment.azure.simulator.take_records();
    services[0].restart().await;
    cluster.edit("web", json!({"spec": {"ports": [{"port": 8080}]}})).await;
    held(&cluster, "that has resource group cluster-rg").await;
    assert_no_write(&deployment.azure);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_role_that_cannot_list_the_real_load_balancers_finds_them_through_their_addresses() {
    for service in ["web", "db"] {
        let Some(cluster) = Cluster::start(0).await else { return };
        let azure = Azure::start(QUICK).await;
        azure.simulator.add_group("balancer-rg");
        azure.simulator.associate_route_table().unwrap();
        add_machine(&cluster, &azure, 1).await;
        azure.configure("loadBalancerResourceGroup", "balancer-rg");
        let mut provider = start(&cluster, as_prod(&azure));
        cluster.create(manifest(service, 80, if service == "db" { INTERNAL } else { &[] })).await;
        cluster.condition(service, "Provisioned").await;
        once(&cluster, "vm-1", "is routed", is_routed).await;
        provider.stop("TERM").await;

        // ARM lists the frontends in a subnet, which the simulator does not.
        if let Some(internal) = azure.simulator.get(&network_id("balancer-rg", "loadBalancers/prod-internal"))
        {
            let frontend = text(&internal["properties"]["frontendIPConfigurations"][0]["id"]).to_uppercase();
            let mut network =
                azure.simulator.get(&network_id(GROUP, "virtualNetworks/cluster-vnet")).unwrap();
            network["properties"]["subnets"][0]["properties"]["ipConfigurations"] = json!([{"id": frontend}]);
            azure.simulator.load(network);
        }
        let in_any_group = format!("{SUBSCRIPTION}/providers/Microsoft.Network/loadBalancers");
        for path in [in_any_group.as_str(), "balancer-rg"] {
            azure.simulator.inject(Fault::on("GET", path, Effect::refuse(403, "AuthorizationFailed")));
        }
        azure.configure("loadBalancerResourceGroup", GROUP);
        azure.simulator.take_records();
        let _provider = start(&cluster, as_prod(&azure));
        let message = held(&cluster, "the cloud config that has resource group").await;
        assert!(message.to_lowercase().contains("resource group balancer-rg"), "{message}");
        cluster.condition(service, "ClusterMismatch").await;
        assert_no_write(&azure);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_route_is_changed_for_a_cluster_of_which_nothing_shows_where_it_is() {
    let Some((_production, azure)) = production(&[]).await else { return };
    let Some(staging) = Cluster::start(0).await else { return };
    let id = format!("azure://{}", compute_id("staging-rg", "virtualMachines/vm-1"));
    join(&staging, "vm-1", 1, &id, "10.224.32.1").await;
    let deployment = Deployment::on(azure);
    let mut services = deployment.services().await;
    let mut gateway = deployment.gateway(&services, "").await;
    for service in services.iter_mut().filter(|service| service.role != "routes") {
        service.process.stop("TERM").await;
    }
    gateway.sees_serving(1).await;
    let mut controller = cloudgate(&format!("controller --gateway {} {ROUTED}", gateway.address));
    let _certificates = deployment.equip("controller", &mut controller);
    let _controller = staging.attach(controller);
    let is_judged = |node: &Node| json!(node.status).to_string().contains("NetworkUnavailable");
    once(&staging, "vm-1", "has a verdict on its route", is_judged).await;
    assert_no_write(&deployment.azure);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_clusters_that_took_up_a_load_balancer_at_once_the_one_that_lost_the_pool_holds() {
    let (Some(first), Some(second)) = tokio::join!(Cluster::start(0), Cluster::start(0)) else { return };
    let azure = Azure::start(QUICK).await;
    add_machine(&first, &azure, 1).await;
    add_machine(&second, &azure, 2).await;
    let standalone = |cluster| start(cluster, azure.cloudgate("standalone --drift-interval 1s"));
    let _first = standalone(&first);
    first.create(manifest("web", 80, &[])).await;
    first.condition("web", "Provisioned").await;

    // The token stands in for a look that came just before the first cluster's write.
    second.create(manifest("shop", 80, &[])).await;
    let _second = standalone(&second);
    accept(&second, &held(&second, "seems to be another cluster's").await).await;
    second.condition("shop", "Provisioned").await;
    held(&first, "it leads to the machine vm-2").await;
    let balancer = azure.simulator.get(&network_id(GROUP, "loadBalancers/kubernetes")).unwrap();
    let pools = balancer["properties"]["backendAddressPools"].to_string();
    assert!(pools.contains("vm-2") && !pools.contains("vm-1"), "{pools}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_balancer_that_another_cluster_has_just_made_is_left_alone_before_it_has_nodes() {
    let (Some(first), Some(second)) = tokio::join!(Cluster::start(0), Cluster::start(0)) else { return };
    let azure = Azure::start(QUICK).await;
    add_machine(&second, &azure, 2).await;
    let _second = start(&second, azure.cloudgate("standalone"));
    let has_looked =
        async || azure.simulator.take_records().into_iter().find(|it| it.path.contains("loadBalancers"));
    eventually("the second cluster has found no load balancer", has_looked).await;
    let _first = start(&first, azure.cloudgate("standalone"));
    first.create(manifest("web", 80, &[])).await;
    first.condition("web", "NoBackends").await;

    second.create(manifest("shop", 81, &[])).await;
    second.condition("shop", "AwaitingBackends").await;
    add_machine(&first, &azure, 1).await;
    first.condition("web", "Provisioned").await;
    held(&second, "it leads to the machine vm-1").await;
    let balancer = azure.simulator.get(&network_id(GROUP, "loadBalancers/kubernetes")).unwrap().to_string();
    assert!(!balancer.contains("vm-2") && !balancer.contains("-TCP-81"), "{balancer}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forgotten_cluster_name_moves_no_address_while_lists_are_empty() {
    let Some((cluster, azure)) = production(&[]).await else { return };
    // Public IPs and subnets show the frontends that use them.
    for kind in ["loadBalancers?", "publicIPAddresses?", "Microsoft.Network"] {
        azure.simulator.inject(Fault::on("GET", kind, Effect::EmptyList));
        let mut provider = start(&cluster, azure.cloudgate(HASTY));
        provider.says("use --cluster-name prod").await;
        provider.stop("TERM").await;
        azure.simulator.clear_faults();
    }
    assert_no_write(&azure);

    // With the right name, no list is needed.
    azure.simulator.inject(Fault::on("GET", "Microsoft.Network", Effect::EmptyList));
    let mut provider = start(&cluster, as_prod(&azure));
    cluster.delete("db").await;
    cluster.gone("db").await;
    provider.stop("TERM").await;
    azure.simulator.take_records();

    // Now only the security group shows that the public Service has something in the cloud.
    let unreadable = Effect::refuse(404, "ResourceGroupNotFound");
    azure.simulator.inject(Fault::on("GET", "networkSecurityGroups/", unreadable).times(1));
    let mut provider = start(&cluster, azure.cloudgate(HASTY));
    provider.says("use the --cluster-name that set them up").await;
    provider.stop("TERM").await;

    // A change of type empties its status, and its deletion would then end at once.
    cluster.edit("web", json!({"spec": {"type": "ClusterIP"}})).await;
    let mut provider = start(&cluster, azure.cloudgate(HASTY));
    cluster.condition("web", "ClusterMismatch").await;
    provider.stop("TERM").await;
    cluster.delete("web").await;
    let mut provider = start(&cluster, azure.cloudgate(HASTY));
    provider.says("The deletion of this Service's load balancer waits").await;
    assert_no_write(&azure);
    azure.simulator.clear_faults();
    held(&cluster, "use --cluster-name prod").await;
    assert_no_write(&azure);
}

/// A cluster whose only Service was never served and has changed its type, beside a rule that is not its own.
async fn with_changed_type() -> Option<(Cluster, Azure)> {
    let cluster = Cluster::start(0).await?;
    let azure = Azure::start(QUICK).await;
    add_machine(&cluster, &azure, 1).await;
    let rule = json!({"name": "k8s-azure-lb_allow_IPv4_0123", "properties": {"priority": 500, "access": "Allow",
        "direction": "Inbound", "protocol": "Tcp", "sourcePortRange": "*", "sourceAddressPrefix": "Internet",
        "destinationPortRange": "443", "destinationAddressPrefix": "198.51.100.7"}});
    crate::azure::load_balancers::tamper(&azure.simulator, "networkSecurityGroups/cluster-nsg", |group| {
        crate::azure::load_balancers::push(group, "securityRules", rule)
    });
    let mut provider = start(&cluster, azure.cloudgate(HASTY));
    cluster.create(manifest("web", 80, &[("azure-loadbalancer-internal", "true")])).await;
    cluster.condition("web", "MisspeltAnnotation").await;
    provider.stop("TERM").await;
    cluster.edit("web", json!({"spec": {"type": "ClusterIP"}})).await;
    Some((cluster, azure))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_type_waits_for_nothing_beside_another_clusters_load_balancer() {
    let Some((cluster, azure)) = with_changed_type().await else { return };
    azure.simulator.add_group("staging-rg");
    let theirs = json!({"location": LOCATION, "sku": {"name": "Standard"}, "properties": {}});
    azure.simulator.put(&network_id("staging-rg", "loadBalancers/staging"), theirs).unwrap();
    let _provider = start(&cluster, azure.cloudgate(HASTY));
    loses_finalizer(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_type_beside_unexplained_rules_starts_no_hold() {
    let Some((cluster, azure)) = with_changed_type().await else { return };
    let _provider = start(&cluster, azure.cloudgate(HASTY));
    cluster.condition("web", "ClusterMismatch").await;
    assert_eq!(mismatch(&cluster, "True").await, None);
    cluster.create(manifest("api", 81, &[])).await;
    cluster.address("api").await;
    loses_finalizer(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_ends_the_wait_of_a_service_that_has_changed_its_type() {
    let Some((cluster, azure)) = with_changed_type().await else { return };
    let _provider = start(&cluster, azure.cloudgate(HASTY));
    cluster.condition("web", "ClusterMismatch").await;
    accept(
        &cluster,
        &cluster.kubectl("get service web --output jsonpath={.status.conditions[0].message}").await,
    )
    .await;
    loses_finalizer(&cluster).await;
}

async fn loses_finalizer(cluster: &Cluster) {
    let finalizers = || cluster.kubectl("get service web --output jsonpath={.metadata.finalizers}");
    eventually("web has no finalizer", async || finalizers().await.is_empty().then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_location_holds_all_writes() {
    let Some((cluster, azure)) = production(&[]).await else { return };
    azure.configure("location", json!("westus"));
    let _provider = start(&cluster, as_prod(&azure));
    held(&cluster, "use location eastus in the cloud config").await;
    cluster.create(manifest("new", 81, &[])).await;
    cluster.condition("new", "ClusterMismatch").await;
    assert_no_write(&azure);
}
