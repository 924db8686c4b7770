//! A cluster is renamed, and its load balancers keep their names.

use super::{config::after_rename, *};

async fn bed(pools_hold_interfaces: bool) -> (Bed, NodeList) {
    if !pools_hold_interfaces {
        return (Bed::with(Settings::default(), json!({"loadBalancerName": "edge"})).await, nodes(0..3));
    }
    let changes = json!({"loadBalancerName": "edge", "loadBalancerBackendPoolConfigurationType": null});
    (Bed::on(interfaces::bed().await.simulator, changes).await, interfaces::list(0..5))
}

async fn served(bed: &Bed, nodes: &NodeList, service: Service) -> Service {
    let request = EnsureRequest { nodes: Some(nodes.clone()), ..Bed::request(&service, &[]) };
    Service { ingress: bed.send(request).await.unwrap().ingress, ..service }
}

fn renamed() -> Option<Cluster> {
    Some(Cluster { name: "renamed".into(), ..Cluster::default() })
}

fn pools(bed: &Bed) -> Vec<String> {
    bed.pools().into_keys().collect()
}

#[track_caller]
fn assert_no_trace(bed: &Bed) {
    let all = json!(bed.simulator.resources()).to_string();
    assert!(!all.contains("backendAddressPools/prod") && !all.contains("cloudgate-cluster-names"));
}

#[track_caller]
fn assert_each_rule_has_nodes(bed: &Bed) {
    let state = bed.state();
    for rule in state.entries("loadBalancingRules") {
        let mut pools = state.entries("backendAddressPools").into_iter();
        let pool = pools.find(|pool| pool["id"] == rule["properties"]["backendAddressPool"]["id"]).unwrap();
        assert!(!items(&pool["properties"]["loadBalancerBackendAddresses"]).is_empty(), "{}", pool["id"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_former_pool_goes_after_its_last_rule_and_no_traffic_is_cut_wherever_the_process_dies() {
    for pools_hold_interfaces in [false, true] {
        for writes in 1.. {
            let (bed, nodes) = bed(pools_hold_interfaces).await;
            let web = served(&bed, &nodes, service(1, &[80], &[])).await;
            let request = after_rename(&web, &[], nodes.clone());
            let Some(bed) = killed_during(&bed, writes, request.clone()).await else {
                assert_no_trace(&bed);
                break;
            };
            assert_each_rule_has_nodes(&bed);
            // The acceptance ends once the rule has moved.
            let has_moved = bed.get("loadBalancers/edge")["properties"]["loadBalancingRules"]
                .to_string()
                .contains("backendAddressPools/renamed");
            let request = if has_moved { EnsureRequest { cluster: renamed(), ..request } } else { request };
            assert_eq!(bed.send(request).await.unwrap().ingress, web.ingress);
            assert_eq!(pools(&bed), ["edge/renamed"], "after {writes} writes");
            assert_no_trace(&bed);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_comes_after_the_acceptance_has_ended_leaves_no_pool() {
    for (pools_hold_interfaces, is_deleted) in [(false, false), (false, true), (true, false), (true, true)] {
        let (bed, nodes) = bed(pools_hold_interfaces).await;
        let first = served(&bed, &nodes, service(1, &[80], &[])).await;
        let mut late = Vec::new();
        for service in [service(2, &[80], &[]), service(3, &[80], &[INTERNAL])] {
            late.push(served(&bed, &nodes, service).await);
        }
        bed.send(after_rename(&first, &[], nodes.clone())).await.unwrap();
        assert!(pools(&bed).contains(&"edge/prod".into()));
        for service in late {
            if is_deleted {
                let request =
                    DeleteRequest { cluster: renamed(), service: Some(service), ..DeleteRequest::default() };
                bed.api.delete(Request::new(request)).await.unwrap();
            } else {
                let request =
                    EnsureRequest { cluster: renamed(), ..after_rename(&service, &[], nodes.clone()) };
                assert_eq!(bed.send(request).await.unwrap().ingress, service.ingress);
            }
        }
        assert_eq!(pools(&bed).len(), if is_deleted { 1 } else { 2 });
        assert_each_rule_has_nodes(&bed);
        assert_no_trace(&bed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_cannot_leave_the_former_pool_is_a_warning_and_the_plan_shows_the_pool() {
    let (bed, nodes) = bed(true).await;
    let web = served(&bed, &nodes, service(1, &[80], &[])).await;
    let shop = served(&bed, &nodes, service(2, &[80], &[])).await;
    bed.send(after_rename(&web, &[], nodes.clone())).await.unwrap();
    bed.simulator.inject(Fault::on(
        "PUT",
        "virtualMachineScaleSets/pool0-",
        Effect::refuse(403, "AuthorizationFailed"),
    ));
    let request = after_rename(&shop, &[], nodes);
    let outcome = bed.send(request.clone()).await.unwrap();
    assert_eq!((reasons(&outcome.warnings), &outcome.unserved), (vec!["FormerPoolKept"], &vec![]));

    bed.simulator.clear_faults();
    let changes = bed.plan(request.clone(), false).await.unwrap();
    assert!(
        changes.iter().any(|change| change.resource.ends_with("backendAddressPools/prod")),
        "{changes:?}"
    );
    bed.send(request).await.unwrap();
    assert_no_trace(&bed);
}

#[tokio::test(start_paused = true)]
async fn a_users_pool_that_a_rule_was_pointed_at_is_no_former_pool() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[])).await;
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
        push(balancer, "backendAddressPools", json!({"name": "theirs", "properties": {}}));
        let id = format!("{}/backendAddressPools/theirs", text(&balancer["id"]));
        balancer["properties"]["loadBalancingRules"][0]["properties"]["backendAddressPool"] =
            json!({"id": id});
    });
    let cluster = Some(Cluster { mismatch_accepted: true, ..cluster().unwrap() });
    bed.send(EnsureRequest { cluster, ..Bed::request(&web, &[]) }).await.unwrap();
    assert_eq!(pools(&bed), ["prod/prod", "prod/theirs"]);
    assert_each_rule_has_nodes(&bed);
}

#[tokio::test(start_paused = true)]
async fn a_rename_spares_a_users_pool_that_one_service_was_pointed_at_in_any_order() {
    for is_first in [true, false] {
        let (bed, nodes) = bed(false).await;
        let mut all = Vec::new();
        for number in 1..4 {
            all.push(served(&bed, &nodes, service(number, &[80], &[])).await);
        }
        tamper(&bed.simulator, "loadBalancers/edge", |balancer| {
            push(balancer, "backendAddressPools", json!({"name": "theirs", "properties": {}}));
            let id = format!("{}/backendAddressPools/theirs", text(&balancer["id"]));
            balancer["properties"]["loadBalancingRules"][0]["properties"]["backendAddressPool"] =
                json!({"id": id});
        });
        if !is_first {
            all.reverse();
        }
        for service in &all {
            bed.send(after_rename(service, &[], nodes.clone())).await.unwrap();
        }
        assert_eq!(pools(&bed), ["edge/renamed", "edge/theirs"], "{is_first}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_rule_is_switched_while_a_running_node_cannot_join_the_new_pool() {
    let (bed, nodes) = bed(true).await;
    let web = served(&bed, &nodes, service(1, &[80], &[])).await;
    let rules = || bed.get("loadBalancers/edge")["properties"]["loadBalancingRules"].to_string();
    bed.simulator.inject(Fault::on("PUT", "networkInterfaces/node-1-nic", Effect::refuse(400, "Odd")));
    for _ in 0..2 {
        let refusal = bed.send(after_rename(&web, &[], nodes.clone())).await.unwrap_err();
        assert_eq!(refusal.detail().reason, "NodeNotInPool");
        assert!(rules().contains("backendAddressPools/prod"));
    }
    bed.simulator.clear_faults();
    bed.restarted().await.send(after_rename(&web, &[], nodes)).await.unwrap();
    assert_no_trace(&bed);
}

#[tokio::test(start_paused = true)]
async fn a_return_to_the_old_name_leaves_nothing_of_the_new_one_wherever_the_rename_was_given_up() {
    for writes in 1.. {
        let (bed, nodes) = bed(false).await;
        let mut all = Vec::new();
        for service in [service(1, &[80], &[INTERNAL]), service(2, &[80], &[]), service(3, &[80], &[])] {
            all.push(served(&bed, &nodes, service).await);
        }
        // The third is refused throughout, so its rule stays on the old pool and no hold begins.
        bed.send(after_rename(&all[0], &[], nodes.clone())).await.unwrap();
        let killed = killed_during(&bed, writes, after_rename(&all[1], &[], nodes.clone())).await;
        let bed = bed.restarted().await;
        for service in &all {
            assert_eq!(&served(&bed, &nodes, service.clone()).await, service);
        }
        let left = json!(bed.simulator.resources()).to_string();
        assert!(
            !left.contains("renamed") && !left.contains("cloudgate-cluster-names"),
            "after {writes} writes"
        );
        if killed.is_none() {
            break;
        }
    }
}
