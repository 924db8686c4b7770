//! What other requests make of an edit by hand that its own Service has yet to repair.

use cloudgate_simulators::azure::{Effect, Fault};

use super::{
    half_done::{edit_rule, set_destinations},
    hand_edits::edit_balancer_rules,
    *,
};

pub fn pinning(served: &Service, service: Service) -> Service {
    Service { load_balancer_ip: address_of(served).into(), ..service }
}

pub fn udp(mut service: Service) -> Service {
    service.ports.iter_mut().for_each(|port| port.set_protocol(Protocol::Udp));
    service
}

fn delete_rules_of(bed: &Bed, balancer: &str, number: i32) {
    edit_balancer_rules(bed, balancer, |rules| {
        rules.retain(|rule| !text(&rule["name"]).starts_with(&prefix(number)))
    });
}

/// Points the rules of one Service at the frontend of another.
fn move_rules(bed: &Bed, balancer: &str, of: i32, to: i32) {
    let frontend =
        network_id(GROUP, &format!("loadBalancers/{balancer}/frontendIPConfigurations/{}", prefix(to)));
    edit_balancer_rules(bed, balancer, |rules| {
        for rule in rules.iter_mut().filter(|rule| text(&rule["name"]).starts_with(&prefix(of))) {
            rule["properties"]["frontendIPConfiguration"] = json!({"id": frontend});
        }
    });
}

pub fn is_open(bed: &Bed, port: &str) -> bool {
    bed.state().entries("securityRules").iter().any(|rule| {
        either(&rule["properties"], "destinationPortRange", "destinationPortRanges").contains(&port)
    })
}

#[tokio::test(start_paused = true)]
async fn the_port_of_a_deleted_rule_is_not_given_to_another_service() {
    for (balancer, annotations) in [("prod", &[][..]), ("prod-internal", &[INTERNAL])] {
        let bed = Bed::new().await;
        let web = bed.serve(service(1, &[80], annotations), &[]).await;
        delete_rules_of(&bed, balancer, 1);
        let rival = pinning(&web, service(2, &[80], annotations));
        for peers in [&[][..], &[&web]] {
            assert_eq!(bed.refusal(&rival, peers).await.detail().reason, "PortInUse");
        }
        bed.serve(rival, &[&edited(&web, &[81], annotations)]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_does_not_publish_the_address_that_its_rule_was_moved_to() {
    let bed = Bed::new().await;
    let other = bed.serve(service(1, &[80], &[INTERNAL]), &[]).await;
    let web = bed.serve(service(2, &[81], &[INTERNAL]), &[]).await;
    move_rules(&bed, "prod-internal", 2, 1);
    let mistaken = edited(&web, &[81], &[INTERNAL, ("azure-additional-public-ips", address_of(&other))]);
    assert_eq!(bed.refusal(&mistaken, &[&other]).await.detail().reason, "ReachesBeyondService");
}

#[tokio::test(start_paused = true)]
async fn a_sharer_whose_pin_is_mistyped_keeps_its_port_while_its_rule_is_elsewhere() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[INTERNAL, OFFICE]), &[]).await;
    let dns = bed.serve(udp(pinning(&web, service(2, &[53], &[INTERNAL, OFFICE]))), &[&web]).await;
    bed.serve(service(3, &[443], &[INTERNAL]), &[]).await;
    move_rules(&bed, "prod-internal", 2, 3);
    let mistyped = udp(edited(&dns, &[53], &[INTERNAL, OFFICE, ("azure-load-balancer-ipv4", "10.0.0.300")]));
    bed.serve(web, &[&mistyped]).await;
    assert!(is_open(&bed, "53"));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_spares_a_sharer_that_only_the_tag_shows() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[]), &[]).await;
    bed.serve(pinning(&web, service(2, &[443], &[])), &[&web]).await;
    bed.serve(udp(pinning(&web, service(3, &[53], &[]))), &[&web]).await;
    delete_rules_of(&bed, "prod", 3);
    bed.delete(&web).await.unwrap();
    assert_eq!(["80", "443", "53"].map(|port| is_open(&bed, port)), [false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_service_can_drop_the_port_of_a_probe_rule_that_was_edited() {
    let bed = Bed::new().await;
    let annotations = [NO_FLOATING_IP, OFFICE, DENY];
    let web = bed.serve(service(1, &[80], &annotations), &[]).await;
    bed.edit_rules(|rules| {
        let probes =
            rules.iter_mut().find(|rule| rule["properties"]["sourceAddressPrefix"] == "AzureLoadBalancer");
        probes.unwrap()["properties"]["sourcePortRange"] = "1-1023".into();
    });
    let mut moved = edited(&web, &[81], &annotations);
    moved.ports[0].node_port = 31_000;
    bed.serve(moved, &[]).await;
    assert!(is_open(&bed, "31000") && !is_open(&bed, "30010"));
}

#[tokio::test(start_paused = true)]
async fn what_is_kept_of_an_edited_rule_does_not_spread_to_a_new_node() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80, 81], &[NO_FLOATING_IP, OFFICE]), &[]).await;
    edit_rule(&bed, "_allow_", |rule| rule["sourceAddressPrefix"] = "198.51.100.0/24".into());
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", Effect::refuse(403, "AuthorizationFailed")));
    let narrower = edited(&web, &[80], &[NO_FLOATING_IP, OFFICE]);
    bed.refusal(&narrower, &[]).await;
    bed.simulator.clear_faults();
    bed.sync(nodes(0..4), None).await.unwrap();
    assert!(!bed.lets_in(STRANGER, &node_address(3), 30_010));
    bed.serve(narrower, &[]).await;
    assert!(
        !bed.lets_in(STRANGER, &node_address(0), 30_010) && bed.lets_in(EMPLOYEE, &node_address(0), 30_010)
    );
}

#[tokio::test(start_paused = true)]
async fn an_internal_service_keeps_its_sources_when_another_meets_its_widened_rule() {
    let bed = Bed::new().await;
    let inner = bed.serve(service(1, &[80], &[INTERNAL, NO_FLOATING_IP, OFFICE]), &[]).await;
    edit_rule(&bed, "_allow_", |rule| {
        rule["destinationPortRanges"] = json!([]);
        rule["destinationPortRange"] = "*".into();
    });
    let pending = service(3, &[80], &[NO_FLOATING_IP]);
    bed.serve(service(2, &[80], &[NO_FLOATING_IP]), &[&inner, &pending]).await;
    assert!(bed.lets_in(EMPLOYEE, &node_address(0), 30_010));
}

#[tokio::test(start_paused = true)]
async fn a_port_whose_floating_ip_was_switched_off_by_hand_is_not_opened_on_a_new_node() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[OFFICE]), &[]).await;
    edit_balancer_rules(&bed, "prod", |rules| rules[0]["properties"]["enableFloatingIP"] = false.into());
    edit_rule(&bed, "_allow_", |rule| set_destinations(rule, &[address_of(&web), &node_address(0)]));
    bed.sync(nodes(0..4), None).await.unwrap();
    assert!(!bed.lets_in(EMPLOYEE, &node_address(3), 80));
}

#[tokio::test(start_paused = true)]
async fn a_rule_with_another_destination_and_protocol_goes_with_its_port() {
    let bed = Bed::new().await;
    let mut dns = service(1, &[80, 53], &[OFFICE]);
    dns.ports[1].set_protocol(Protocol::Udp);
    let dns = bed.serve(dns, &[]).await;
    bed.edit_rules(|rules| {
        let rule =
            &mut rules.iter_mut().find(|rule| rule["properties"]["protocol"] == "Udp").unwrap()["properties"];
        set_destinations(rule, &["10.224.0.0/16"]);
        rule["protocol"] = "Tcp".into();
    });
    bed.serve(edited(&dns, &[80], &[OFFICE]), &[]).await;
    assert!(!is_open(&bed, "53"));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_spares_an_unpublished_sharer_that_only_its_probe_shows() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[INTERNAL]), &[]).await;
    let sharer = pinning(&web, service(2, &[443], &[INTERNAL, OFFICE]));
    bed.serve(sharer.clone(), &[&web]).await;
    delete_rules_of(&bed, "prod-internal", 2);
    bed.delete_among(&web, &[&sharer], None).await.unwrap();
    assert!(is_open(&bed, "443"));
}

#[tokio::test(start_paused = true)]
async fn a_node_port_without_its_rule_closes_after_an_interrupted_switch_to_floating_ip() {
    let bed = Bed::new().await;
    let dns = bed.serve(udp(service(1, &[53], &[NO_FLOATING_IP])), &[]).await;
    delete_rules_of(&bed, "prod", 1);
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", Effect::refuse(403, "AuthorizationFailed")));
    bed.refusal(&udp(edited(&dns, &[53], &[])), &[]).await;
    bed.simulator.clear_faults();
    let mut web = edited(&dns, &[443], &[]);
    web.ports[0].node_port = 31_000;
    bed.serve(web, &[]).await;
    assert!(!is_open(&bed, "30010"));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_allows_nobody_stays_closed_when_another_narrows_the_deny_rule() {
    let bed = Bed::new().await;
    let closed = bed.serve(service(1, &[80], &[INTERNAL, (RANGES, "")]), &[]).await;
    let open = bed.serve(service(2, &[80], &[INTERNAL]), &[]).await;
    edit_rule(&bed, "_deny-all_", |rule| set_destinations(rule, &["*"]));
    bed.serve(service(3, &[80], &[]), &[]).await;
    assert!(!bed.lets_in(NEIGHBOUR, address_of(&closed), 80) && bed.lets_in(NEIGHBOUR, &node_address(0), 22));
    bed.serve(open.clone(), &[]).await;
    assert!(
        !bed.lets_in(NEIGHBOUR, address_of(&closed), 80) && bed.lets_in(NEIGHBOUR, address_of(&open), 80)
    );
}

#[tokio::test(start_paused = true)]
async fn a_narrowed_deny_rule_does_not_name_an_address_that_its_service_is_leaving() {
    let bed = Bed::new().await;
    let inner = bed.serve(service(1, &[80], &[INTERNAL, OFFICE, DENY]), &[]).await;
    bed.serve(service(2, &[81], &[INTERNAL, OFFICE]), &[]).await;
    let stuck = Fault::on("PUT", "prod-internal", Effect::refuse(403, "AuthorizationFailed"));
    bed.simulator.inject(stuck);
    let _ = bed.send(Bed::request(&edited(&inner, &[80], &[OFFICE, DENY]), &[])).await;
    assert!(
        bed.names("frontendIPConfigurations").contains(&prefix(1))
            && bed.get("loadBalancers/prod").is_object()
    );
    edit_rule(&bed, "_deny-all_", |rule| set_destinations(rule, &["10.224.0.0/16"]));
    bed.serve(service(3, &[443], &[OFFICE, DENY]), &[]).await;
    assert!(!bed.state().security().iter().any(|line| line.contains(&format!(">{}:", address_of(&inner)))));
}
