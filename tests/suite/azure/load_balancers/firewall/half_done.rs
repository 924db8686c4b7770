//! Hand edits and other Services' changes that meet an edit which is half done.

use cloudgate_simulators::azure::{Effect, Fault};

use super::*;
use crate::azure::load_balancers::interfaces;

/// Changes the properties of the first rule whose name has `kind`.
pub fn edit_rule(bed: &Bed, kind: &str, change: impl FnOnce(&mut Value)) {
    bed.edit_rules(|rules| {
        change(&mut rules.iter_mut().find(|rule| text(&rule["name"]).contains(kind)).unwrap()["properties"])
    });
}

pub fn set_destinations(rule: &mut Value, destinations: &[&str]) {
    rule.as_object_mut().unwrap().retain(|key, _| !key.starts_with("destinationAddressPrefix"));
    match destinations {
        [only] => rule["destinationAddressPrefix"] = json!(only),
        several => rule["destinationAddressPrefixes"] = json!(several),
    }
}

#[tokio::test(start_paused = true)]
async fn a_sharer_keeps_its_rule_while_a_write_that_failed_has_its_floating_ip_off() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[]), &[]).await;
    let sharer = Service { load_balancer_ip: address_of(&web).into(), ..service(2, &[443], &[]) };
    let sharer = bed.serve(sharer, &[&web]).await;
    bed.simulator.edit(&network_id(GROUP, "loadBalancers/prod"), |balancer| {
        balancer["properties"]["provisioningState"] = "Failed".into();
        let rules = balancer["properties"]["loadBalancingRules"].as_array_mut().unwrap();
        let rule = rules.iter_mut().find(|rule| text(&rule["name"]).starts_with(&prefix(1))).unwrap();
        rule["properties"]["enableFloatingIP"] = false.into();
        rule["properties"]["backendPort"] = 30_010.into();
    });
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", Effect::refuse(403, "AuthorizationFailed")));
    bed.delete_among(&sharer, &[&edited(&web, &[80], &[NO_FLOATING_IP])], None).await.unwrap_err();
    assert!(bed.lets_in(STRANGER, address_of(&web), 80) && !bed.lets_in(STRANGER, address_of(&web), 443));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_knows_no_nodes_leaves_a_widened_rule_to_the_service_on_their_ports() {
    let bed = interfaces::bed().await;
    let services = [service(1, &[80], &[NO_FLOATING_IP]), service(2, &[443], &[])];
    let request =
        |service| EnsureRequest { nodes: Some(interfaces::list(0..2)), ..Bed::request(service, &[]) };
    bed.send(request(&services[0])).await.unwrap();
    edit_rule(&bed, "_allow_", |rule| set_destinations(rule, &["*"]));
    let widened = bed.state().security();
    bed.send(request(&services[1])).await.unwrap();
    edit_rule(&bed, "_allow_", |rule| set_destinations(rule, &["*"]));

    bed.restarted().await.delete(&services[1]).await.unwrap();
    assert_eq!(bed.state().security(), widened);
    bed.send(request(&services[0])).await.unwrap();
    assert!(bed.lets_in(STRANGER, &node_address(1), 30_010) && !bed.lets_in(STRANGER, NEIGHBOUR, 30_010));
}

#[tokio::test(start_paused = true)]
async fn putting_the_deny_all_rule_right_does_not_cut_off_a_node_that_was_added_by_hand() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[INTERNAL, OFFICE, DENY]), &[]).await;
    let node = node_address(0);
    edit_rule(&bed, "_deny-all_", |rule| {
        rule["sourcePortRange"] = "1-1023".into();
        set_destinations(rule, &[address_of(&web), &node]);
    });
    bed.serve(web.clone(), &[]).await;
    assert!(bed.lets_in(NEIGHBOUR, &node, 10_250) && !bed.lets_in(NEIGHBOUR, address_of(&web), 80));
}

#[tokio::test(start_paused = true)]
async fn sources_that_were_edited_by_hand_do_not_reach_a_new_node_while_an_edit_is_refused() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[NO_FLOATING_IP, OFFICE]), &[]).await;
    edit_rule(&bed, "_allow_", |rule| rule["sourceAddressPrefix"] = "198.51.100.0/24".into());
    let refuse = Effect::refuse(403, "AuthorizationFailed");
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", refuse));
    bed.refusal(&edited(&web, &[80], &[OFFICE]), &[]).await;
    bed.simulator.clear_faults();
    bed.sync(nodes(0..4), None).await.unwrap();
    assert!(
        bed.lets_in(STRANGER, &node_address(0), 30_010) && !bed.lets_in(STRANGER, &node_address(3), 30_010)
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_added_by_hand_goes_with_the_rule_of_a_port_that_was_just_dropped() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[]), &[]).await;
    let mut dropped = Vec::new();
    bed.edit_rules(|rules| {
        dropped.extend(rules.iter().filter(|rule| text(&rule["name"]).contains("_allow_")).cloned())
    });
    let web = bed.serve(edited(&web, &[443], &[]), &[]).await;
    dropped[0]["properties"]["priority"] = 900.into();
    set_destinations(&mut dropped[0]["properties"], &[address_of(&web), &node_address(0)]);
    bed.edit_rules(|rules| rules.append(&mut dropped));
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.state().security(), BTreeSet::new());
}

#[tokio::test(start_paused = true)]
async fn a_deletion_does_not_open_a_sharer_whose_edit_would_but_has_not_been_carried_out() {
    let bed = Bed::new().await;
    let pinned = |service| Service { load_balancer_ip: "10.224.9.9".into(), ..service };
    let first = bed.serve(pinned(service(1, &[80], &[INTERNAL, NO_FLOATING_IP])), &[]).await;
    let db = bed.serve(pinned(service(2, &[5432], &[INTERNAL, OFFICE, DENY])), &[&first]).await;
    let opened = pinned(edited(&db, &[5432], &[INTERNAL]));
    bed.delete_among(&first, &[&opened], None).await.unwrap();
    assert!(!bed.lets_in(NEIGHBOUR, "10.224.9.9", 5432));
    bed.serve(opened, &[]).await;
    assert!(bed.lets_in(NEIGHBOUR, "10.224.9.9", 5432));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_does_not_publish_the_address_that_one_rule_was_moved_to_by_hand() {
    let bed = Bed::new().await;
    let other = bed.serve(service(1, &[8080], &[]), &[]).await;
    let web = bed.serve(service(2, &[80, 443], &[NO_FLOATING_IP]), &[]).await;
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
        let frontend = balancer["properties"]["frontendIPConfigurations"][0]["id"].clone();
        let rules = balancer["properties"]["loadBalancingRules"].as_array_mut().unwrap();
        let rule = rules.iter_mut().find(|rule| text(&rule["name"]).ends_with("-443")).unwrap();
        rule["properties"]["frontendIPConfiguration"] = json!({"id": frontend});
    });
    bed.serve(edited(&other, &[8080], &[INTERNAL]), &[]).await;
    let mistyped =
        edited(&web, &[80, 443], &[NO_FLOATING_IP, ("azure-load-balancer-resource-group", "othr-rg")]);
    assert_eq!(bed.refusal(&mistyped, &[]).await.detail().cloud_code, "ResourceGroupNotFound");
}

fn on_users_address(number: i32, port: i32) -> Service {
    service(number, &[port], &[("azure-pip-name", "mine")])
}

#[tokio::test(start_paused = true)]
async fn a_deletion_whose_reads_are_far_apart_spares_a_sharer_that_came_in_between() {
    let bed = Bed::new().await;
    add_address(&bed.simulator, GROUP, "mine", "203.0.113.10", "Standard", json!({}));
    let first = bed.serve(on_users_address(1, 80), &[]).await;
    let other_replica = bed.restarted().await;
    bed.simulator.inject(Fault::on("GET", NSG, Effect::Delay { seconds: 25 }).times(1));
    let arriving = async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        other_replica.serve(on_users_address(2, 443), &[]).await
    };
    tokio::join!(bed.delete(&first), arriving).0.unwrap();
    assert_eq!(bed.state().security(), set(["Allow Tcp Internet>203.0.113.10:443"]));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_waits_for_a_rule_that_was_moved_onto_its_address_from_a_shared_frontend() {
    let bed = Bed::new().await;
    add_address(&bed.simulator, GROUP, "mine", "203.0.113.10", "Standard", json!({}));
    let founder = bed.serve(on_users_address(1, 80), &[]).await;
    let sharer = bed.serve(on_users_address(2, 443), &[&founder]).await;
    bed.delete_among(&founder, &[&sharer], None).await.unwrap();
    let web = bed.serve(service(3, &[8080], &[]), &[]).await;
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
        let frontend = format!("{}/frontendIPConfigurations/{}", text(&balancer["id"]), prefix(3));
        let rules = balancer["properties"]["loadBalancingRules"].as_array_mut().unwrap();
        let rule = rules.iter_mut().find(|rule| text(&rule["name"]).ends_with("-443")).unwrap();
        rule["properties"]["frontendIPConfiguration"] = json!({"id": frontend});
    });
    assert_eq!(bed.delete(&web).await.unwrap_err().detail().reason, "AddressStillAttached");
    bed.serve(sharer, &[]).await;
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.state().of_kind("publicIPAddresses").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn ports_that_were_opened_by_hand_do_not_pass_to_an_internal_service_that_needs_no_rule() {
    let bed = Bed::new().await;
    bed.serve(service(1, &[80], &[INTERNAL, NO_FLOATING_IP]), &[]).await;
    let web = bed.serve(service(2, &[80], &[NO_FLOATING_IP]), &[]).await;
    edit_rule(&bed, "_allow_", |rule| rule["destinationPortRanges"] = json!(["1-40000"]));
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.state().security(), BTreeSet::new());
}

#[tokio::test(start_paused = true)]
async fn a_deleted_node_stays_in_a_deny_rule_that_was_edited_by_hand_until_that_is_put_right() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[NO_FLOATING_IP, OFFICE, DENY]), &[]).await;
    edit_rule(&bed, "_deny_", |rule| rule["destinationPortRanges"] = json!(["1-40000"]));
    bed.sync(nodes(0..2), None).await.unwrap();
    assert!(!bed.lets_in(NEIGHBOUR, &node_address(2), 30_010));
    bed.send(EnsureRequest { nodes: Some(nodes(0..2)), ..Bed::request(&web, &[]) }).await.unwrap();
    bed.sync(nodes(0..2), None).await.unwrap();
    assert!(!bed.state().security().iter().any(|line| line.contains(&format!(">{}:", node_address(2)))));
}

#[tokio::test(start_paused = true)]
async fn a_refused_edit_keeps_a_rule_whose_source_ports_were_edited_by_hand() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80, 81], &[NO_FLOATING_IP]), &[]).await;
    edit_rule(&bed, "_allow_", |rule| rule["sourcePortRange"] = "1024-65535".into());
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", Effect::refuse(403, "AuthorizationFailed")));
    bed.refusal(&edited(&web, &[80], &[NO_FLOATING_IP]), &[]).await;
    assert!(bed.lets_in(STRANGER, &node_address(0), 30_010));
}
