//! One Service cannot take, relabel or expose what somebody else uses.

use cloudgate_simulators::azure::Machine;

use super::*;

async fn assert_refused_without_a_write(bed: &Bed, service: &Service, peers: &[&Service], holder: &str) {
    bed.writes();
    let (_, message) = failure_of(bed, service, peers).await;
    assert!(message.contains(holder), "{message}");
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_sharer_cannot_change_or_clear_a_label_that_no_annotation_asks_for_any_more() {
    for label in ["rival", ""] {
        let bed = Bed::new().await;
        add_users_address(&bed, "mine", "203.0.113.10");
        let first = serve(&bed, &service(1, &[80], &[(PIP_NAME, "mine"), (LABEL, "shop")])).await;
        let first = annotated(&first, &[(PIP_NAME, "mine")]);
        let rival = service(2, &[443], &[(PIP_NAME, "mine"), (LABEL, label)]);
        assert_refused_without_a_write(&bed, &rival, &[&first], "Service shop/s1").await;
    }
}

#[tokio::test(start_paused = true)]
async fn another_clusters_address_gets_no_label() {
    let bed = Bed::new().await;
    let tags = json!({"k8s-azure-service": "shop/s7", "k8s-azure-cluster-name": "staging"});
    add_address(&bed.simulator, GROUP, "theirs", "203.0.113.10", "Standard", tags);
    let borrower = service(1, &[80], &[(PIP_NAME, "theirs"), (LABEL, "shop")]);
    assert_refused_without_a_write(&bed, &borrower, &[], "cluster staging").await;
}

#[tokio::test(start_paused = true)]
async fn a_sharer_cannot_claim_the_label_or_the_address_through_an_older_tag_key() {
    let bed = Bed::new().await;
    let first = serve(&bed, &service(1, &[80], &[])).await;
    for tag in ["kubernetes-dns-label-service=shop/s2", "kubernetes-cluster-name=other"] {
        let rival = service(2, &[443], &[(FIXED, address(&first)), ("azure-pip-tags", tag)]);
        assert_refused_without_a_write(&bed, &rival, &[&first], "reserved").await;
    }
}

#[tokio::test(start_paused = true)]
async fn ha_ports_and_single_ports_of_two_services_do_not_share_an_address() {
    let pin = [INTERNAL, (FIXED, "10.224.9.1")];
    let all_ports = [pin[0], pin[1], ("azure-load-balancer-enable-high-availability-ports", "true")];
    for [first, second] in [[&pin[..], &all_ports], [&all_ports, &pin]] {
        let bed = Bed::new().await;
        let first = serve(&bed, &service(1, &[80], first)).await;
        assert_refused_without_a_write(&bed, &service(2, &[80], second), &[&first], "Service shop/s1").await;
    }
}

#[tokio::test(start_paused = true)]
async fn sctp_does_not_take_the_tcp_port_of_another_service() {
    let bed = Bed::new().await;
    let pin = [INTERNAL, (FIXED, "10.224.9.1")];
    let first = serve(&bed, &service(1, &[80], &pin)).await;
    let mut rival = service(2, &[80], &pin);
    rival.ports[0].set_protocol(Protocol::Sctp);
    assert_refused_without_a_write(&bed, &rival, &[&first], "Service shop/s1").await;
}

#[tokio::test(start_paused = true)]
async fn a_frontend_does_not_take_the_address_of_a_node() {
    let bed = Bed::new().await;
    bed.simulator.add_machine("node-1", &Machine::new("node-1", &node_address(1)));
    let greedy = service(1, &[22], &[INTERNAL, (FIXED, &node_address(1))]);
    let (_, message) = failure_of(&bed, &greedy, &[]).await;
    assert!(message.contains("node node-1"), "{message}");
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_sharer_cannot_expose_another_service_through_a_private_link_service() {
    let bed = Bed::new().await;
    let first = without_nodes(&bed, &service(1, &[80], &[INTERNAL])).await.unwrap();
    let rival =
        service(2, &[443], &[INTERNAL, (FIXED, address(&first)), LINK, ("azure-pls-visibility", "*")]);
    assert_refused_without_a_write(&bed, &rival, &[&first], "Service shop/s1").await;
}

#[tokio::test(start_paused = true)]
async fn nor_can_the_service_that_the_address_was_made_for() {
    let bed = Bed::new().await;
    let first = without_nodes(&bed, &service(1, &[80], &[INTERNAL])).await.unwrap();
    let second =
        without_nodes(&bed, &service(2, &[443], &[INTERNAL, (FIXED, address(&first))])).await.unwrap();
    assert_refused_without_a_write(
        &bed,
        &annotated(&first, &[INTERNAL, LINK]),
        &[&second],
        "Service shop/s2",
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_local_service_does_not_take_the_pool_of_a_users_outbound_rule() {
    let one_entry =
        json!({"multipleStandardLoadBalancerConfigurations": [{"name": "prod", "primaryVMSet": "a"}]});
    let bed = Bed::with(Settings::default(), one_entry).await;
    serve(&bed, &service(1, &[80], &[])).await;
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
        let pool = json!({"id": format!("{}/backendAddressPools/shop-s2", text(&balancer["id"]))});
        let frontends = [json!({"id": balancer["properties"]["frontendIPConfigurations"][0]["id"]})];
        let properties = json!({"backendAddressPool": pool, "frontendIPConfigurations": frontends});
        push(balancer, "backendAddressPools", json!({"name": "shop-s2"}));
        push(balancer, "outboundRules", json!({"name": "egress", "properties": properties}));
    });
    let local =
        Service { local_traffic_only: true, health_check_node_port: 31_000, ..service(2, &[80], &[]) };
    assert_refused_without_a_write(&bed, &local, &[], "rule egress").await;
}

#[tokio::test(start_paused = true)]
async fn the_address_of_another_cluster_of_the_same_name_is_no_orphan() {
    let theirs = Bed::with(Settings::default(), json!({"loadBalancerName": "theirs"})).await;
    serve(&theirs, &service(1, &[80], &[])).await;
    let bed = Bed::on(theirs.simulator.clone(), json!({})).await;
    let listed =
        bed.api.list_orphans(Request::new(ListOrphansRequest { cluster: cluster(), services: Vec::new() }));
    assert_eq!(listed.await.unwrap().into_inner().orphans, []);
}

#[tokio::test(start_paused = true)]
async fn a_call_by_hand_that_names_no_peers_closes_no_node_port_of_another_service() {
    let bed = Bed::new().await;
    let unbalanced = service(1, &[80, 81], &[NO_FLOATING_IP, ("port_81_no_lb_rule", "true")]);
    let unbalanced = serve(&bed, &unbalanced).await;
    let before = bed.state().security();
    let web = serve(&bed, &service(2, &[80], &[NO_FLOATING_IP])).await;
    assert!(bed.state().security().is_superset(&before));
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.state().security(), before);
    bed.delete(&unbalanced).await.unwrap();
    bed.assert_nothing_is_left();
}
