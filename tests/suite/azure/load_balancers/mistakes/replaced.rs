//! A Service that is replaced by the same manifest with a new UID, while no controller runs.

use super::*;

/// With other node ports, as the API server would give it.
fn successor(old: &Service) -> Service {
    let new = service(9, &[80], &[]);
    Service { uid: new.uid, ports: new.ports, ingress: Vec::new(), ..old.clone() }
}

fn mentions(bed: &Bed, number: i32) -> bool {
    let lists = ["frontendIPConfigurations", "loadBalancingRules", "probes"];
    lists.iter().flat_map(|list| bed.names(list)).any(|name| name.starts_with(&prefix(number)))
}

#[tokio::test(start_paused = true)]
async fn a_replaced_service_inherits_its_address_and_label_and_nothing_is_left_over() {
    let bed = Bed::new().await;
    let old = serve(&bed, &service(1, &[80], &[(LABEL, "shop")])).await;
    let before = (traffic(&bed), labels(&bed));
    let new = serve(&bed.restarted().await, &successor(&old)).await;
    assert_eq!(new.ingress, old.ingress);
    assert_eq!((traffic(&bed), labels(&bed)), before);
    assert!(!mentions(&bed, 1));
    bed.writes();
    assert_eq!(serve(&bed.restarted().await, &new).await, new);
    assert!(bed.writes().is_empty());
    bed.delete(&new).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn the_predecessors_node_ports_close_wherever_the_process_dies() {
    for writes in 1.. {
        let bed = Bed::new().await;
        let old = serve(&bed, &service(1, &[80], &[NO_FLOATING_IP])).await;
        let Some(bed) = killed_after(&bed, writes, &successor(&old)).await else { break };
        assert_eq!(serve(&bed, &successor(&old)).await.ingress, old.ingress);
        let open = [0, 1, 2].map(|node| format!("Allow Tcp Internet>{}:30090", node_address(node)));
        assert_eq!(bed.state().security(), set(open));
    }
}

#[tokio::test(start_paused = true)]
async fn a_successor_that_is_deleted_at_once_takes_its_predecessor_along() {
    let bed = Bed::new().await;
    let old = serve(&bed, &service(1, &[80], &[])).await;
    bed.delete(&successor(&old)).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_successor_on_the_other_side_leaves_no_public_address_open() {
    let bed = Bed::new().await;
    let old = serve(&bed, &service(1, &[80], &[])).await;
    serve(&bed, &annotated(&successor(&old), &[INTERNAL])).await;
    assert_eq!(bed.state().leftovers(), ["prod-internal"]);
}

#[tokio::test(start_paused = true)]
async fn a_successor_inherits_a_shared_address_and_the_sharer_loses_nothing() {
    let bed = Bed::new().await;
    let old = serve(&bed, &service(1, &[80], &[])).await;
    let sharer = serve_among(&bed, &service(2, &[443], &[(FIXED, address(&old))]), &[&old]).await;
    let before = traffic(&bed);
    let (outcome, _) = failure_of(&bed, &successor(&old), &[]).await;
    assert_eq!(outcome.peer_addresses, [address(&old)]);
    assert_eq!(serve_among(&bed, &successor(&old), &[&sharer]).await.ingress, old.ingress);
    assert_eq!(traffic(&bed), before);
}

#[tokio::test(start_paused = true)]
async fn a_successor_inherits_a_private_link_service_with_its_address_and_connections() {
    let bed = Bed::new().await;
    let old = without_nodes(&bed, &service(1, &[80], &[INTERNAL, LINK])).await.unwrap();
    let link = network_id(GROUP, &format!("privateLinkServices/pls-{}", prefix(1)));
    bed.simulator.connect_endpoint(&link, "customer").unwrap();
    let new = without_nodes(&bed, &successor(&old)).await.unwrap();
    assert_eq!(new.ingress, old.ingress);
    assert_eq!(bed.names("privateEndpointConnections").len(), 1);
    bed.delete(&new).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn an_inherited_address_is_released_though_the_deletion_is_cut_short_and_the_status_is_empty() {
    let bed = Bed::new().await;
    let old = serve(&bed, &service(1, &[80], &[])).await;
    serve(&bed, &successor(&old)).await;
    bed.simulator.inject(
        Fault::on("DELETE", "publicIPAddresses", Effect::refuse(403, "AuthorizationFailed")).times(1),
    );
    bed.delete(&successor(&old)).await.unwrap_err();
    bed.restarted().await.delete(&successor(&old)).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_namesake_in_another_cluster_of_the_same_name_is_left_alone() {
    let theirs = Bed::with(Settings::default(), json!({"loadBalancerName": "theirs"})).await;
    let namesake = serve(&theirs, &service(1, &[80], &[OFFICE])).await;
    let before = (traffic(&theirs), theirs.get(&format!("publicIPAddresses/prod-{}", prefix(1))));
    let bed = Bed::on(theirs.simulator.clone(), json!({})).await;
    let ours = serve(&bed, &annotated(&successor(&namesake), &[])).await;
    assert_ne!(ours.ingress, namesake.ingress);
    assert!(bed.state().security().is_superset(&before.0[1]));
    bed.delete(&ours).await.unwrap();
    assert_eq!((traffic(&bed), bed.get(&format!("publicIPAddresses/prod-{}", prefix(1)))), before);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_another_cluster_of_the_same_name_has_yet_to_attach_is_left_alone() {
    let bed = Bed::new().await;
    let name = format!("prod-{}", prefix(7));
    let tags = json!({"k8s-azure-service": "shop/s1", "k8s-azure-cluster-name": "prod"});
    add_address(&bed.simulator, GROUP, &name, "203.0.113.10", "Standard", tags);
    let web = serve(&bed, &service(1, &[80], &[])).await;
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.state().leftovers(), [name]);
}

#[tokio::test(start_paused = true)]
async fn a_successor_inherits_a_private_address_that_is_not_pinned_and_so_does_the_next() {
    let bed = Bed::new().await;
    let other = serve(&bed, &service(2, &[80], &[INTERNAL])).await;
    let mut old = serve(&bed, &service(1, &[80], &[INTERNAL, OFFICE])).await;
    let before = traffic(&bed);
    for number in [9, 8] {
        let new = Service { uid: service(number, &[], &[]).uid, ..successor(&old) };
        let new = serve(&bed.restarted().await, &new).await;
        assert_eq!((&new.ingress, &traffic(&bed)), (&old.ingress, &before));
        old = new;
    }
    assert!(!mentions(&bed, 1) && !mentions(&bed, 9));
    let stranger = serve(&bed, &service(3, &[80], &[INTERNAL])).await;
    assert!(![address(&old), address(&other)].contains(&address(&stranger)));
    for service in [old, other, stranger] {
        bed.delete(&service).await.unwrap();
    }
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_successor_inherits_a_private_address_that_another_service_shares() {
    let bed = Bed::new().await;
    let old = serve(&bed, &service(1, &[80], &[INTERNAL])).await;
    let sharer = serve_among(&bed, &service(2, &[443], &[INTERNAL, (FIXED, address(&old))]), &[&old]).await;
    let before = traffic(&bed);
    assert_eq!(serve(&bed.restarted().await, &successor(&old)).await.ingress, old.ingress);
    assert_eq!(traffic(&bed), before);
    bed.writes();
    assert_eq!(serve(&bed, &sharer).await, sharer);
    assert!(bed.writes().is_empty() && !mentions(&bed, 1));
}

#[tokio::test(start_paused = true)]
async fn marks_of_internal_services_cost_no_write_and_leave_room_for_other_tags() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[INTERNAL])).await;
    tamper(&bed.simulator, "loadBalancers/prod-internal", |balancer| balancer["tags"] = json!({}));
    bed.writes();
    serve(&bed.restarted().await, &web).await;
    assert!(bed.writes().is_empty());

    let many = Value::from_iter((0..45).map(|number| (format!("team-{number}"), "x")));
    tamper(&bed.simulator, "loadBalancers/prod-internal", |balancer| balancer["tags"] = many.clone());
    serve(&bed, &service(2, &[80], &[INTERNAL])).await;
    assert_eq!(bed.get("loadBalancers/prod-internal")["tags"], many);
}

#[tokio::test(start_paused = true)]
async fn a_successor_is_at_no_moment_open_to_those_whom_only_its_predecessor_allowed() {
    let other_office = ("azure-allowed-ip-ranges", "203.0.113.0/24");
    for side in [&[][..], &[INTERNAL]] {
        for writes in 1.. {
            let bed = Bed::new().await;
            let old = serve(&bed, &service(1, &[80], &[side, &[other_office]].concat())).await;
            let new = annotated(&successor(&old), &[side, &[OFFICE]].concat());
            let Some(bed) = killed_after(&bed, writes, &new).await else { break };
            let is_open = bed.state().security().iter().any(|rule| rule.contains(other_office.1));
            assert!(!(mentions(&bed, 9) && is_open), "after {writes} writes");
            assert_eq!(serve(&bed, &new).await.ingress, old.ingress);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_controllers_late_request_for_the_predecessor_takes_nothing_from_the_service_that_lives() {
    let bed = Bed::new().await;
    let old = Service { peers_are_complete: true, ..service(1, &[80], &[]) };
    serve(&bed, &successor(&old)).await;
    bed.writes();
    let refusal = bed.ensure(&old).await.unwrap_err();
    assert_eq!(refusal.detail().reason, "AddressInUse");
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_late_deletion_of_the_predecessor_takes_nothing_from_the_service_that_lives() {
    for side in [&[][..], &[INTERNAL]] {
        // That decides after whose UID the public IP is named.
        for was_served in [false, true] {
            let bed = Bed::new().await;
            let mut old = service(1, &[80], side);
            if was_served {
                old = serve(&bed, &old).await;
            }
            serve(&bed, &successor(&old)).await;
            bed.writes();
            let late = Service { peers_are_complete: true, ..old };
            if let Err(refusal) = bed.restarted().await.delete(&late).await {
                assert_eq!(refusal.detail().reason, "AddressInUse");
            }
            assert!(bed.writes().is_empty(), "{side:?}, {was_served}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_restored_service_is_about_to_inherit_is_no_orphan() {
    for annotations in [&[][..], &[INTERNAL]] {
        let bed = Bed::new().await;
        let old = serve(&bed, &service(1, &[80], annotations)).await;
        let orphans = async |live| {
            let request = ListOrphansRequest { cluster: cluster(), services: vec![live] };
            bed.api.list_orphans(Request::new(request)).await.unwrap().into_inner().orphans
        };
        assert_eq!(orphans(successor(&old)).await, []);
        assert_ne!(orphans(service(2, &[80], annotations)).await, []);
    }
}
