//! Taking over from stock, and leaving alone what is not the cluster's.

use super::*;

fn without_record(service: &Service) -> Service {
    Service {
        annotations: [(full_name(MONITOR.0), MONITOR.1.into())].into(),
        ingress: Vec::new(),
        ..service.clone()
    }
}

/// Another cluster called `prod` in the same project. Its Service has the same name and node port.
pub fn second_cluster(first: &Bed, id: &str) -> (Bed, Service) {
    let mut second = Bed::on(first.simulator.clone(), "");
    second.cluster.id = id.into();
    second.add_node();
    (second, Service { uid: service(2, &[], &[]).uid, ..service(1, &[80], &[]) })
}

#[tokio::test(start_paused = true)]
async fn a_takeover_of_what_stock_made_writes_nothing() {
    let bed = Bed::new(GROUPS);
    let web = bed.as_stock_left_it("prod");
    bed.assert_settled(&[&web]).await;
    assert_eq!(bed.plan(&[&web]).await.orphans, []);
    // Stock may have stopped before it wrote the annotations and the status.
    assert_eq!((bed.serve(without_record(&web)).await, bed.writes()), (web.clone(), vec![]));
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_with_the_old_name_is_found_and_deleted() {
    let bed = Bed::new(GROUPS);
    let web = bed.as_stock_left_it("prod");
    bed.simulator.edit("loadbalancers", id_of(&web), |one| {
        one["name"] = crate::azure::load_balancers::prefix(1).into()
    });
    assert_eq!((bed.serve(without_record(&web)).await, bed.writes()), (web.clone(), vec![]));
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn after_the_cluster_is_renamed_names_and_tags_follow_and_nothing_is_made_again() {
    let bed = Bed::new(GROUPS);
    let web = bed.as_stock_left_it("old");
    assert_eq!(reasons(&bed.ensure(&web).await.unwrap().warnings), ["LoadBalancerRename"]);
    assert_eq!(bed.writes(), ["PUT pools", "PUT healthmonitors", "PUT listeners", "PUT loadbalancers"]);
    for collection in ["loadbalancers", "listeners", "pools", "healthmonitors"] {
        let part = bed.only(collection);
        let labels = json!([part["name"], part["tags"]]).to_string();
        assert!(labels.contains("kube_service_prod_shop_s1") && !labels.contains("old"), "{labels}");
    }
    bed.assert_settled(&[&web]).await;
}

#[tokio::test(start_paused = true)]
async fn f24_a_second_cluster_of_the_same_name_makes_its_own_and_deletes_only_that() {
    let first = Bed::new("");
    let web = first.serve(service(1, &[80], &[])).await;
    let (second, twin) = second_cluster(&first, "second");
    let served = second.serve(twin.clone()).await;
    assert_ne!(id_of(&served), id_of(&web));
    assert_eq!(second.plan(&[]).await.orphans.len(), 1, "only its own can be an orphan");
    second.delete(&served).await.unwrap();

    // A copy of the first one's manifest names its load balancer.
    let copy = Service { annotations: web.annotations.clone(), ..twin.clone() };
    second.writes();
    assert_eq!(reason(second.ensure(&copy).await), "LoadBalancerConflict");
    second.delete(&copy).await.unwrap();
    second.delete(&twin).await.unwrap();
    assert_eq!(second.writes(), [""; 0]);
    first.assert_settled(&[&web]).await;
}

#[tokio::test(start_paused = true)]
async fn f24_without_a_mark_or_a_cluster_id_the_second_cluster_reports_a_conflict() {
    for is_stocks in [true, false] {
        let mut first = Bed::new(GROUPS);
        first.cluster.id.clear();
        let web = if is_stocks {
            first.as_stock_left_it("prod")
        } else {
            first.serve(service(1, &[80], &[])).await
        };
        let (second, twin) = second_cluster(&first, if is_stocks { "second" } else { "" });
        second.writes();
        let copy = Service { annotations: web.annotations.clone(), ..twin.clone() };
        for twin in [twin, copy] {
            assert_eq!(reason(second.ensure(&twin).await), "LoadBalancerConflict");
            assert_eq!(second.sync(&[&twin], None).await, []);
            assert_eq!(reasons(&second.delete(&twin).await.unwrap().warnings), ["LoadBalancerConflict"]);
        }
        assert_eq!(second.writes(), [""; 0]);
        first.assert_settled(&[&web]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn other_peoples_tags_headers_and_listeners_survive_an_edit() {
    let bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[("x-forwarded-for", "true")])).await;
    let listener = text(&bed.only("listeners")["id"]).to_owned();
    bed.simulator
        .edit("listeners", &listener, |one| one["insert_headers"] = json!({"X-Forwarded-Port": "true"}));
    bed.simulator.edit("loadbalancers", id_of(&web), |one| one["tags"] = json!(["billing"]));
    let theirs =
        json!({"loadbalancer_id": id_of(&web), "protocol": "TCP", "protocol_port": 22, "tags": ["ops"]});
    bed.simulator.call("POST", "/load-balancer/v2/lbaas/listeners", json!({"listener": theirs})).unwrap();
    bed.ensure(&web).await.unwrap();
    assert_eq!(bed.only("loadbalancers")["tags"], json!(["billing", "kube_service_prod_shop_s1"]));
    let headers = bed.simulator.get("listeners", &listener).unwrap()["insert_headers"].take();
    assert_eq!(headers, json!({"X-Forwarded-For": "true", "X-Forwarded-Port": "true"}));
    assert!(bed.served().contains("TCP 22 > "));
}

#[tokio::test(start_paused = true)]
async fn stocks_load_balancer_goes_after_a_change_of_type_has_taken_the_status_and_node_ports() {
    let bed = Bed::new(GROUPS);
    let mut web = Service { ingress: Vec::new(), ..bed.as_stock_left_it("prod") };
    web.ports[0].node_port = 0;
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_namesake_in_another_cluster_that_shares_a_load_balancer_does_not_rename_it() {
    let bed = Bed::new("");
    let blue = bed.as_stock_left_it("blue");
    let (green, _) = second_cluster(&bed, "green");
    let twin = green.serve(Service { uid: service(2, &[], &[]).uid, ..service(1, &[81], &[]) }).await;
    let guest = green.serve(annotated(twin, &[(ID, id_of(&blue))])).await;
    green.delete(&guest).await.unwrap();
    let balancer = bed.simulator.get("loadbalancers", id_of(&blue)).unwrap();
    assert_eq!(balancer["tags"], json!(["kube_service_blue_shop_s1"]));
    assert!(bed.served().iter().any(|line| line.starts_with("TCP 80 ")));
}

#[tokio::test(start_paused = true)]
async fn a_restored_service_inherits_what_stock_or_a_provider_without_a_cluster_id_made() {
    for is_stocks in [true, false] {
        let mut bed = Bed::new(GROUPS);
        bed.cluster.id.clear();
        let web = if is_stocks {
            bed.as_stock_left_it("prod")
        } else {
            bed.serve(service(1, &[80], &[MONITOR])).await
        };
        let before = bed.census();
        let restored = bed.serve(Service { name: web.name.clone(), ..service(2, &[80], &[MONITOR]) }).await;
        assert_eq!((&restored.ingress, bed.census()), (&web.ingress, before));
        assert_eq!(bed.only("security_group_rules")["port_range_min"], 30020);
        assert_eq!(bed.plan(&[&restored]).await.orphans, []);
        bed.delete(&restored).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn stocks_load_balancer_is_still_served_after_every_machine_was_replaced() {
    let mut bed = Bed::new(GROUPS);
    let web = bed.as_stock_left_it("prod");
    bed.add_node();
    for node in bed.nodes.drain(..3) {
        bed.simulator.delete_server(node.provider_id.rsplit('/').next().unwrap()).unwrap();
    }
    bed.sync(&[&web], None).await;
    assert_eq!(bed.served(), set(["TCP 80 > TCP .6:30010"]));
}
