//! Many Services on one public IP of the cluster.

use futures::future::join_all;

use super::*;

/// Each takes 18 characters of the tag with its comma, so 14 fit.
fn sharer(number: i32, annotations: Annotations<'_>) -> Service {
    Service { name: format!("storefront{number:02}"), ..service(number, &[8000 + number], annotations) }
}

#[tokio::test(start_paused = true)]
async fn sharers_join_in_one_write_and_those_that_overflow_the_tag_are_told_the_limit() {
    let bed = Bed::new().await;
    let first = serve(&bed, &sharer(0, &[])).await;
    let others = Vec::from_iter((1..20).map(|number| sharer(number, &[(FIXED, address(&first))])));
    bed.writes();
    let results = join_all(others.iter().map(|other| bed.ensure(other))).await;
    let refused = Vec::from_iter(results.iter().filter_map(|result| result.as_ref().err()));
    assert_eq!(refused.len(), 6);
    assert!(
        refused
            .iter()
            .all(|failure| failure.detail().reason == "LimitReached" && failure.to_string().contains("256"))
    );
    let writes = bed.writes();
    assert_eq!(writes.iter().filter(|write| write.writes("publicIPAddresses")).count(), 1);
    assert!(writes.iter().all(|write| write.status < 400));
}

#[tokio::test(start_paused = true)]
async fn sharers_leave_in_one_write_and_the_last_deletes_the_address() {
    let bed = Bed::new().await;
    let mut all = vec![serve(&bed, &sharer(0, &[])).await];
    for number in 1..10 {
        all.push(serve(&bed, &sharer(number, &[(FIXED, address(&all[0]))])).await);
    }
    bed.writes();
    assert!(join_all(all.iter().map(|service| bed.delete(service))).await.iter().all(Result::is_ok));
    bed.assert_nothing_is_left();
    let writes = bed.writes().into_iter().filter(|write| write.writes("publicIPAddresses"));
    assert_eq!(Vec::from_iter(writes.map(|write| write.method.to_string())), ["PUT", "DELETE"]);
}

#[tokio::test(start_paused = true)]
async fn a_service_without_rules_moves_to_anothers_address_and_releases_its_own() {
    let bed = Bed::new().await;
    let first = serve(&bed, &service(1, &[80], &[])).await;
    let second = serve(&bed, &service(2, &[443], &[])).await;
    let moved = annotated(&second, &[(FIXED, address(&first)), ("port_443_no_lb_rule", "true")]);
    assert_eq!(serve_among(&bed, &moved, &[&first]).await.ingress, first.ingress);
    assert_eq!(bed.state().of_kind("publicIPAddresses").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_sharer_that_never_got_its_rules_releases_the_address_though_lists_are_empty() {
    let bed = Bed::new().await;
    let owner = serve(&bed, &service(1, &[80], &[])).await;
    let sharer = service(2, &[443], &[(FIXED, address(&owner))]);
    bed.simulator.inject(Fault::on("PUT", "loadBalancers/prod", Effect::refuse(400, "Odd")));
    bed.ensure(&sharer).await.unwrap_err();
    bed.simulator.clear_faults();
    bed.delete(&owner).await.unwrap();
    assert_eq!(bed.state().of_kind("publicIPAddresses").len(), 1);

    bed.simulator.inject(Fault::on("GET", "Microsoft.Network", Effect::EmptyList));
    bed.restarted().await.delete(&sharer).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_sharer_leaves_open_the_port_of_a_refused_owner_whose_rule_was_moved_by_hand() {
    let bed = Bed::new().await;
    let mut owner = service(1, &[53], &[OFFICE]);
    owner.ports[0].set_protocol(Protocol::Udp);
    let owner = serve(&bed, &owner).await;
    let sharer = serve_among(&bed, &service(2, &[443], &[(FIXED, address(&owner))]), &[&owner]).await;
    serve(&bed, &service(3, &[80], &[])).await;
    let before = bed.state().security();
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
        let id = format!("{}/frontendIPConfigurations/{}", text(&balancer["id"]), prefix(3));
        balancer["properties"]["loadBalancingRules"][0]["properties"]["frontendIPConfiguration"] =
            json!({"id": id});
    });
    let refused = Service { ports: service(1, &[22], &[]).ports, ..owner };
    serve_among(&bed, &sharer, &[&refused]).await;
    assert_eq!(bed.state().security(), before);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_does_not_end_while_a_security_group_that_may_have_its_note_fails() {
    for effect in [Effect::refuse(503, "ServiceUnavailable"), Effect::refuse(404, "ResourceGroupNotFound")] {
        let bed = Bed::new().await;
        bed.simulator.inject(Fault::on("GET", "networkSecurityGroups/", effect));
        bed.delete(&service(1, &[80], &[])).await.unwrap_err();
        bed.simulator.clear_faults();
        bed.delete(&service(1, &[80], &[])).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn taking_a_rule_back_from_anothers_address_closes_nothing_there_though_that_has_lost_its_own_rule() {
    let bed = Bed::new().await;
    serve(&bed, &service(1, &[81], &[])).await;
    let web = serve(&bed, &service(2, &[80], &[])).await;
    let before = bed.state().security();
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
        let rules = balancer["properties"]["loadBalancingRules"].as_array_mut().unwrap();
        let deleted = rules.remove(0);
        rules[0]["properties"]["frontendIPConfiguration"] =
            deleted["properties"]["frontendIPConfiguration"].clone();
    });
    serve(&bed, &web).await;
    assert_eq!(bed.state().security(), before);
}
