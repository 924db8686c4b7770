//! Requests that meet a stale read, or what an interrupted request has left.

use std::time::Duration;

use cloudgate_simulators::azure::{Effect, Fault};

use super::{
    half_done::edit_rule,
    hand_edits::edit_balancer_rules,
    unrepaired::{is_open, pinning, udp},
    *,
};

#[tokio::test(start_paused = true)]
async fn an_edit_is_undone_though_a_read_still_shows_the_rules_from_before_it() {
    let first = Bed::new().await;
    let web = first.serve(service(1, &[80], &[OFFICE]), &[]).await;
    let (bed, lag) = first.lagging().await;
    bed.serve(edited(&web, &[80], &[]), &[]).await;
    assert!(bed.lets_in(STRANGER, address_of(&web), 80));

    lag(Duration::from_secs(3));
    bed.serve(web.clone(), &[]).await;
    assert!(!bed.lets_in(STRANGER, address_of(&web), 80));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_node_leaves_a_widened_rule_together_with_the_live_ones() {
    let bed = Bed::new().await;
    bed.serve(service(1, &[80], &[NO_FLOATING_IP, OFFICE]), &[]).await;
    let other = bed.serve(service(2, &[443], &[]), &[]).await;
    edit_rule(&bed, "_allow_", |rule| {
        rule["destinationPortRanges"] = json!([]);
        rule["destinationPortRange"] = "*".into();
        rule["sourceAddressPrefix"] = "198.51.100.0/24".into();
    });
    bed.simulator.edit(&network_id(GROUP, "loadBalancers/prod"), |balancer| {
        let pool = &mut balancer["properties"]["backendAddressPools"][0]["properties"];
        pool["loadBalancerBackendAddresses"].as_array_mut().unwrap().pop();
    });

    let bed = bed.restarted().await;
    bed.delete(&other).await.unwrap();
    bed.sync(nodes(0..2), None).await.unwrap();
    assert!(!bed.lets_in(STRANGER, &node_address(2), 30_010));
}

#[tokio::test(start_paused = true)]
async fn a_port_that_has_lost_its_floating_ip_closes_while_a_sharers_edit_is_pending() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[OFFICE]), &[]).await;
    let dns = bed.serve(udp(pinning(&web, service(2, &[53], &[OFFICE]))), &[&web]).await;
    // As a request leaves it that dies between its two writes.
    edit_balancer_rules(&bed, "prod", |rules| {
        let rule =
            &mut rules.iter_mut().find(|rule| rule["properties"]["protocol"] == "Udp").unwrap()["properties"];
        rule["enableFloatingIP"] = false.into();
        rule["backendPort"] = 30_020.into();
    });
    let direct = udp(pinning(&web, edited(&dns, &[53], &[OFFICE, NO_FLOATING_IP])));
    bed.serve(direct, &[&edited(&web, &[81], &[OFFICE])]).await;
    assert_eq!(["80", "53", "30020"].map(|port| is_open(&bed, port)), [true, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_port_closes_when_its_service_is_deleted_together_with_a_sharer() {
    let bed = Bed::new().await;
    let mut web = service(1, &[80, 53], &[]);
    web.ports[1].set_protocol(Protocol::Udp);
    let web = bed.serve(web, &[]).await;
    let api = bed.serve(pinning(&web, service(2, &[443], &[])), &[&web]).await;
    let lasting = bed.serve(pinning(&web, service(3, &[8443], &[])), &[&web, &api]).await;
    // As an edit leaves it that dies between its two writes.
    edit_balancer_rules(&bed, "prod", |rules| rules.retain(|rule| rule["properties"]["protocol"] != "Udp"));
    let web = edited(&web, &[80], &[]);
    let peers = [&lasting];
    // Nothing shows whose the port was once the tag has gone, so it must close before that write.
    bed.simulator.inject(Fault::on("PUT", "publicIPAddresses", Effect::refuse(403, "AuthorizationFailed")));
    let ended = tokio::join!(bed.delete_among(&web, &peers, None), bed.delete_among(&api, &peers, None));
    assert!(ended.0.is_err() && ended.1.is_err());
    assert_eq!(["53", "80", "443", "8443"].map(|port| is_open(&bed, port)), [false, false, false, true]);
}
