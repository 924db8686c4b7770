//! ARM's lists can lack resources for minutes, and two of its conditional headers may do nothing.

use std::{sync::Arc, time::Duration};

use cloudgate_simulators::azure::{Effect, Fault};

use super::*;

async fn bed() -> Bed {
    Bed::with(Settings { ignores_conditions: true, ..Settings::default() }, json!({})).await
}

fn empty_lists(bed: &Bed) {
    bed.simulator.inject(Fault::on("GET", "Microsoft.Network", Effect::EmptyList));
}

async fn serve(bed: &Bed, service: Service) -> Service {
    let address = bed.ensure(&service).await.unwrap();
    published(service, &address)
}

fn snapshot(bed: &Bed) -> Vec<Value> {
    bed.simulator.resources().iter().map(lasting).collect()
}

#[tokio::test(start_paused = true)]
async fn with_empty_lists_a_new_process_keeps_what_is_live_adds_to_it_and_deletes_it_whole() {
    let earlier = bed().await;
    let web = serve(&earlier, service(1, &[80], &[("azure-dns-label-name", "web")])).await;
    let db = serve(&earlier, service(2, &[5432], &[INTERNAL])).await;
    empty_lists(&earlier);
    earlier.writes();

    let bed = earlier.restarted().await;
    for service in [&web, &db] {
        assert_eq!(bed.ensure(service).await.unwrap(), service.ingress[0].ip);
    }
    assert_eq!(bed.writes().len(), 0);
    let before = snapshot(&bed);
    for annotations in [&[][..], &[INTERNAL]] {
        let new = serve(&earlier.restarted().await, service(3, &[81], annotations)).await;
        assert_eq!(bed.names("loadBalancingRules").len(), 3);
        earlier.restarted().await.delete(&new).await.unwrap();
        assert_eq!(snapshot(&bed), before);
    }
    for service in [&web, &db] {
        earlier.restarted().await.delete(service).await.unwrap();
    }
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_served_and_deleted_while_lists_lag_or_are_empty() {
    for effect in [Effect::EmptyList, Effect::LaggingList { seconds: 60 }] {
        let bed = bed().await;
        bed.simulator.inject(Fault::on("GET", "Microsoft.Network", effect));
        let serving = (1..=20).map(|number| serve(&bed, service(number, &[80], &[])));
        let all = futures::future::join_all(serving).await;
        let writes = bed.writes();
        assert_eq!(writes.iter().filter(|write| write.writes("publicIPAddresses")).count(), 20);
        assert_eq!(bed.names("loadBalancingRules").len(), 20);
        futures::future::try_join_all(all.iter().map(|service| bed.delete(service))).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_was_cut_off_finds_its_loose_address_whatever_the_name() {
    for is_inherited in [false, true] {
        let bed = bed().await;
        let mut last = serve(&bed, service(1, &[80], &[])).await;
        if is_inherited {
            let sharer = Service { load_balancer_ip: last.ingress[0].ip.clone(), ..service(2, &[81], &[]) };
            let sharer = serve(&bed, sharer).await;
            bed.delete_among(&last, &[&sharer], None).await.unwrap();
            last = sharer;
        }
        bed.simulator.inject(Fault::on(
            "DELETE",
            "publicIPAddresses",
            Effect::refuse(403, "AuthorizationFailed"),
        ));
        bed.delete(&last).await.unwrap_err();
        bed.simulator.clear_faults();
        empty_lists(&bed);
        bed.restarted().await.delete(&last).await.unwrap();
        bed.assert_nothing_is_left();
        assert_eq!(
            bed.get("networkSecurityGroups/cluster-nsg")["tags"].as_object().map_or(0, |it| it.len()),
            0
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_sharer_that_never_got_its_rules_finds_the_loose_address_that_it_was_left_with() {
    for leaves_first in [false, true] {
        let bed = bed().await;
        let owner = serve(&bed, service(1, &[80], &[])).await;
        let sharer = Service { load_balancer_ip: owner.ingress[0].ip.clone(), ..service(2, &[81], &[]) };
        let refuse = |method, kind| {
            bed.simulator.clear_faults();
            bed.simulator.inject(Fault::on(method, kind, Effect::refuse(403, "AuthorizationFailed")));
        };
        if leaves_first {
            refuse("DELETE", "publicIPAddresses");
            bed.delete(&owner).await.unwrap_err();
        }
        refuse("PUT", "loadBalancers");
        bed.ensure(&sharer).await.unwrap_err();
        refuse("DELETE", "publicIPAddresses");
        bed.delete_among(&owner, &[&sharer], None).await.unwrap();
        if !leaves_first {
            bed.delete(&sharer).await.unwrap_err();
        }
        bed.simulator.clear_faults();
        empty_lists(&bed);
        bed.restarted().await.delete(&sharer).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn in_a_burst_a_delete_that_fails_is_not_taken_for_done_because_the_list_lacks_the_address() {
    let bed = bed().await;
    let all =
        futures::future::join_all((1..=10).map(|number| serve(&bed, service(number, &[80], &[])))).await;
    let failing = Effect::FailOperation { code: "InternalServerError".into() };
    bed.simulator.inject(Fault::on("DELETE", &prefix(7), failing).times(1));
    let hide = Effect::Before(Arc::new(|simulator| {
        simulator.inject(Fault::on("GET", "Microsoft.Network", Effect::EmptyList));
    }));
    bed.simulator.inject(Fault::on("DELETE", "publicIPAddresses", hide).times(1));
    let ends = futures::future::join_all(all.iter().map(|service| bed.delete(service))).await;
    for (service, _) in all.iter().zip(ends).filter(|(_, end)| end.is_err()) {
        bed.delete(service).await.unwrap();
    }
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_loose_address_that_no_list_shows_is_not_created_over() {
    let bed = bed().await;
    let web = serve(&bed, service(1, &[80], &[])).await;
    let path = format!("publicIPAddresses/prod-{}", prefix(1));
    tamper(&bed.simulator, &path, |address| address["tags"]["owner"] = "billing".into());
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| balancer["properties"] = json!({}));
    empty_lists(&bed);
    assert_eq!(bed.restarted().await.ensure(&web).await.unwrap(), web.ingress[0].ip);
    assert_eq!(bed.get(&path)["tags"]["owner"], "billing");
}

#[tokio::test(start_paused = true)]
async fn a_pinned_address_is_found_by_name() {
    let bed = bed().await;
    add_address(&bed.simulator, GROUP, "mine", "203.0.113.9", "Standard", json!({}));
    empty_lists(&bed);
    assert_eq!(bed.ensure(&service(1, &[80], &[("azure-pip-name", "mine")])).await.unwrap(), "203.0.113.9");
}

#[tokio::test(start_paused = true)]
async fn a_private_link_service_that_no_list_shows_is_not_created_over() {
    let bed = interfaces::bed().await;
    let linked = service(1, &[81], &[INTERNAL, ("azure-pls-create", "true")]);
    let request = EnsureRequest { nodes: Some(interfaces::list(0..5)), ..Bed::request(&linked, &[]) };
    bed.send(request.clone()).await.unwrap();
    empty_lists(&bed);
    bed.writes();
    let bed = bed.restarted().await;
    bed.send(request).await.unwrap();
    assert_eq!(bed.writes().len(), 0);
    bed.delete(&linked).await.unwrap();
    assert_eq!(bed.state().of_kind("privateLinkServices").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_has_got_somebody_elses_rule_since_it_was_read_is_not_deleted() {
    let bed = bed().await;
    let web = serve(&bed, service(1, &[80], &[INTERNAL])).await;
    // The round that plans the deletion gets its load balancer at once, and waits for the security group.
    bed.simulator.inject(Fault::on("GET", "networkSecurityGroups", Effect::Delay { seconds: 2 }));
    let meddling = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        tamper(&bed.simulator, "loadBalancers/prod-internal", |balancer| {
            let mut frontend = balancer["properties"]["frontendIPConfigurations"][0].clone();
            frontend["name"] = "theirs".into();
            frontend["properties"] = json!({"subnet": frontend["properties"]["subnet"]});
            push(balancer, "frontendIPConfigurations", frontend);
        });
    };
    tokio::join!(bed.delete(&web), meddling).0.unwrap();
    assert_eq!(bed.names("frontendIPConfigurations"), set(["theirs"]));
}

#[tokio::test(start_paused = true)]
async fn a_burst_asks_for_few_of_its_new_addresses_by_name() {
    let bed = bed().await;
    futures::future::join_all((1..=100).map(|number| serve(&bed, service(number, &[80], &[])))).await;
    let records = bed.simulator.take_records();
    let by_name = records.iter().filter(|call| !call.is_write() && call.path.contains("/publicIPAddresses/"));
    assert!(by_name.count() <= 5);
}

#[tokio::test(start_paused = true)]
async fn an_unlisted_address_goes_with_a_service_that_has_since_named_a_prefix() {
    let bed = bed().await;
    // Its only write was that of the address.
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", Effect::refuse(403, "AuthorizationFailed")));
    bed.ensure(&service(1, &[80], &[NO_FLOATING_IP])).await.unwrap_err();
    assert_eq!(bed.state().of_kind("publicIPAddresses").len(), 1);
    empty_lists(&bed);
    let range = network_id(GROUP, "publicIPPrefixes/none");
    let mistyped = service(1, &[80], &[NO_FLOATING_IP, ("azure-pip-prefix-id", &range)]);
    bed.restarted().await.delete(&mistyped).await.unwrap();
    assert_eq!(bed.state().of_kind("publicIPAddresses").len(), 0);
}
