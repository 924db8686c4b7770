//! Whatever is done by hand to a rule of ours, its Services end up as they ask, and the rule goes with them.

use super::*;

/// New values for the fields of a rule. Setting one form of a field clears the other.
fn hand_edits() -> Vec<Value> {
    vec![
        json!({"priority": 200}),
        json!({"direction": "Outbound"}),
        json!({"access": "flipped"}),
        json!({"protocol": "Udp"}),
        json!({"protocol": "Icmp"}),
        json!({"sourceAddressPrefix": "0.0.0.0/0"}),
        json!({"sourcePortRange": "1-1000"}),
        json!({"destinationPortRange": "1-65535"}),
        json!({"destinationPortRanges": ["22", "443", "30010"]}),
        json!({"destinationPortRange": "22"}),
        json!({"destinationAddressPrefix": "*"}),
        json!({"destinationAddressPrefix": "0.0.0.0/0"}),
        json!({"destinationAddressPrefix": null, "destinationApplicationSecurityGroups": [{"id": "web"}]}),
        json!({"priority": 100, "protocol": "*", "sourceAddressPrefix": "*", "destinationPortRange": "*",
            "destinationAddressPrefix": "*", "access": "Allow"}),
    ]
}

fn edit_by_hand(bed: &Bed, kind: &str, fields: &Value) {
    bed.edit_rules(|rules| {
        let rule = rules.iter_mut().find(|rule| text(&rule["name"]).contains(kind)).unwrap();
        rule["name"] = text(&rule["name"]).to_uppercase().into();
        let properties = rule["properties"].as_object_mut().unwrap();
        let flipped = if properties["access"] == "Allow" { "Deny" } else { "Allow" };
        for (field, value) in fields.as_object().unwrap() {
            properties.retain(|known, _| !known.starts_with(field.trim_end_matches('s')));
            properties.insert(field.clone(), if value == "flipped" { flipped.into() } else { value.clone() });
        }
    });
}

/// All that the rules do, without their names and exact priorities.
fn effect(bed: &Bed) -> (BTreeSet<String>, BTreeSet<String>) {
    let describe = |rule: &Value| {
        let rule = &rule["properties"];
        let is_in_place = match rule["priority"].as_u64().unwrap() {
            500..1000 => rule["access"] == "Allow",
            4000.. => rule["access"] == "Deny",
            _ => false,
        };
        let groups = items(&rule["destinationApplicationSecurityGroups"]).len();
        format!("{} {} {is_in_place} {groups}", rule["direction"], rule["sourcePortRange"])
    };
    let state = bed.state();
    (state.security(), state.entries("securityRules").into_iter().map(describe).collect())
}

/// Each kind of rule after each hand edit, with its Service and what that had before.
async fn after_each_edit(check: impl AsyncFn(Bed, Service, Annotations<'_>, String)) {
    let sides: [(Annotations<'_>, &str); 5] = [
        (&[], "_allow_"),
        (&[], "_deny-all_"),
        (&[INTERNAL], "_deny-all_"),
        (&[NO_FLOATING_IP], "_allow_"),
        (&[NO_FLOATING_IP], "_deny_"),
    ];
    for (side, kind) in sides {
        for fields in hand_edits() {
            let bed = Bed::new().await;
            let web = bed.serve(service(1, &[443], &[side, &[OFFICE, DENY]].concat()), &[]).await;
            edit_by_hand(&bed, kind, &fields);
            check(bed, web, side, format!("{side:?} {kind} {fields}")).await;
        }
    }
}

/// What a new cluster gets for the same Service.
async fn undisturbed(service: &Service) -> (BTreeSet<String>, BTreeSet<String>) {
    let bed = Bed::new().await;
    bed.serve(Service { ingress: Vec::new(), ..service.clone() }, &[]).await;
    effect(&bed)
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_was_moved_to_an_administrators_priority_is_narrowed_and_then_removed() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[443], &[]), &[]).await;
    bed.edit_rules(|rules| rules[0]["properties"]["priority"] = 200.into());
    let narrowed = bed.serve(edited(&web, &[443], &[OFFICE]), &[]).await;
    assert!(!bed.lets_in(STRANGER, address_of(&web), 443));
    bed.edit_rules(|rules| rules[0]["properties"]["priority"] = 200.into());
    bed.delete(&narrowed).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_any_field_shows_in_the_plan_and_is_undone() {
    after_each_edit(async |bed, web, _, case| {
        assert!(bed.has_work_for(&web, &[]).await, "{case}");
        bed.serve(web.clone(), &[]).await;
        assert_eq!(effect(&bed), undisturbed(&web).await, "{case}");
        assert!(!bed.has_work_for(&web, &[]).await, "{case}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_edited_rule_goes_when_its_service_asks_for_another() {
    after_each_edit(async |bed, web, side, case| {
        let narrowed = edited(&web, &[443], &[side, &[(RANGES, "203.0.113.0/28")]].concat());
        bed.serve(narrowed.clone(), &[]).await;
        assert_eq!(effect(&bed), undisturbed(&narrowed).await, "{case}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_edited_rule_goes_with_its_service() {
    after_each_edit(async |bed, web, _, case| {
        bed.delete(&web).await.unwrap();
        assert_eq!(bed.state().leftovers(), [""; 0], "{case}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_service_joins_an_edited_rule_only_as_it_puts_it_right() {
    for fields in hand_edits() {
        let bed = Bed::new().await;
        let first = bed.serve(service(1, &[443], &[OFFICE]), &[]).await;
        let before = effect(&bed).1;
        edit_by_hand(&bed, "_allow_", &fields);
        let second = bed.serve(service(2, &[443], &[OFFICE]), &[]).await;
        assert_eq!(effect(&bed).1, before, "{fields}");
        bed.serve(first.clone(), &[]).await;
        let asked = [&first, &second].map(|one| format!("Allow Tcp 203.0.113.0/24>{}:443", address_of(one)));
        assert_eq!(bed.state().security(), set(asked), "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn narrowing_a_wildcard_destination_keeps_the_other_services_of_the_rule_open() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[443], &[]), &[]).await;
    let second = bed.serve(service(2, &[443], &[]), &[]).await;
    let restricted = bed.serve(service(3, &[443], &[OFFICE]), &[]).await;
    edit_by_hand(&bed, "_allow_", &json!({"destinationAddressPrefix": "*"}));
    bed.delete(&first).await.unwrap();
    assert!(bed.lets_in(STRANGER, address_of(&second), 443));
    assert!(!bed.lets_in(STRANGER, address_of(&restricted), 443));
}

#[tokio::test(start_paused = true)]
async fn a_sharer_keeps_its_port_when_a_widened_rule_is_closed_by_the_other() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[]), &[]).await;
    let second = Service { load_balancer_ip: address_of(&first).into(), ..service(2, &[443], &[OFFICE]) };
    let second = bed.serve(second, &[&first]).await;
    edit_by_hand(&bed, "_allow_", &json!({"destinationPortRange": "*"}));
    bed.serve(second.clone(), &[&first]).await;
    assert!(bed.lets_in(STRANGER, address_of(&first), 80));
    assert!(!bed.lets_in(STRANGER, address_of(&second), 443));
}

#[tokio::test(start_paused = true)]
async fn rules_that_were_put_in_the_wrong_order_are_sorted_out() {
    for [allow, deny] in [[4096, 4095], [501, 500], [700, 600]] {
        let bed = Bed::new().await;
        let web = bed.serve(service(1, &[443], &[OFFICE, DENY]), &[]).await;
        bed.edit_rules(|rules| {
            rules[0]["properties"]["priority"] = allow.into();
            rules[1]["properties"]["priority"] = deny.into();
        });
        bed.serve(web.clone(), &[]).await;
        assert!(bed.lets_in(EMPLOYEE, address_of(&web), 443), "{allow} {deny}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sharers_new_deny_rule_does_not_cancel_an_allow_rule_that_was_moved_to_the_back() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[]), &[]).await;
    edit_by_hand(&bed, "_allow_", &json!({"priority": 4096}));
    let second = service(2, &[443], &[OFFICE, DENY]);
    bed.serve(Service { load_balancer_ip: address_of(&first).into(), ..second }, &[&first]).await;
    assert!(bed.lets_in(STRANGER, address_of(&first), 80));
}

#[tokio::test(start_paused = true)]
async fn a_sharer_leaves_open_the_port_of_a_rule_whose_floating_ip_was_switched_off() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[]), &[]).await;
    let second = Service { load_balancer_ip: address_of(&first).into(), ..service(2, &[443], &[]) };
    let second = bed.serve(second, &[&first]).await;
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
        balancer["properties"]["loadBalancingRules"][0]["properties"]["enableFloatingIP"] = false.into();
    });
    bed.serve(second, &[&edited(&first, &[81], &[])]).await;
    assert!(bed.lets_in(STRANGER, address_of(&first), 80));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_added_to_a_frontends_rules_leaves_them() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[22], &[OFFICE, DENY]), &[]).await;
    let before = bed.state().security();
    for kind in ["_allow_", "_deny-all_"] {
        let destinations = json!([address_of(&web), node_address(0)]);
        edit_by_hand(
            &bed,
            kind,
            &json!({"destinationAddressPrefix": null, "destinationAddressPrefixes": destinations}),
        );
    }
    bed.serve(web, &[]).await;
    bed.sync(nodes(0..3), None).await.unwrap();
    assert_eq!(bed.state().security(), before);
}

#[tokio::test(start_paused = true)]
async fn a_new_node_joins_no_edited_rule() {
    let bed = Bed::new().await;
    bed.serve(service(1, &[80], &[NO_FLOATING_IP, OFFICE]), &[]).await;
    edit_by_hand(&bed, "_allow_", &json!({"sourceAddressPrefix": "*"}));
    bed.sync(nodes(0..4), None).await.unwrap();
    assert!(!bed.lets_in(STRANGER, &node_address(3), 30_010));
}

#[tokio::test(start_paused = true)]
async fn a_description_and_a_harmless_priority_are_left_alone() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[443], &[OFFICE, DENY]), &[]).await;
    edit_by_hand(&bed, "_allow_", &json!({"description": "Reviewed", "priority": 3000}));
    assert!(!bed.has_work_for(&web, &[]).await);
}

#[tokio::test(start_paused = true)]
async fn a_node_port_closes_though_its_load_balancing_rule_was_edited_and_the_spec_has_lost_it() {
    for (field, value) in
        [("protocol", json!("Udp")), ("enableFloatingIP", json!(true)), ("backendPort", json!(443))]
    {
        let bed = Bed::new().await;
        let web = bed.serve(service(1, &[80], &[NO_FLOATING_IP]), &[]).await;
        tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
            balancer["properties"]["loadBalancingRules"][0]["properties"][field] = value.clone();
        });
        bed.delete(&Service { ports: Vec::new(), ..web }).await.unwrap();
        assert_eq!(bed.state().security(), BTreeSet::new(), "{field}");
    }
}

pub fn edit_balancer_rules(bed: &Bed, balancer: &str, change: impl FnOnce(&mut Vec<Value>)) {
    tamper(&bed.simulator, &format!("loadBalancers/{balancer}"), |balancer| {
        change(balancer["properties"]["loadBalancingRules"].as_array_mut().unwrap())
    });
}

#[tokio::test(start_paused = true)]
async fn a_node_port_closes_though_neither_its_rule_nor_the_spec_shows_it_any_more() {
    for protocol in [Protocol::Tcp, Protocol::Udp] {
        let bed = Bed::new().await;
        let unbalanced = service(2, &[80], &[NO_FLOATING_IP, ("port_80_no_lb_rule", "true")]);
        let other = bed.serve(unbalanced, &[]).await;
        let before = bed.state().security();
        let mut dns = service(1, &[53], &[NO_FLOATING_IP]);
        dns.ports[0].set_protocol(protocol);
        let dns = bed.serve(dns, &[&other]).await;
        edit_balancer_rules(&bed, "prod", Vec::clear);
        let dns = Service { ports: Vec::new(), peers_are_complete: true, ..dns };
        bed.delete_among(&dns, &[&other], None).await.unwrap();
        assert_eq!(bed.state().security(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_was_pointed_elsewhere_goes_with_its_port() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[]), &[]).await;
    edit_by_hand(&bed, "_allow_", &json!({"destinationAddressPrefix": "10.224.0.0/16"}));
    bed.serve(edited(&web, &[81], &[]), &[]).await;
    assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{}:81", address_of(&web))]));
}

#[tokio::test(start_paused = true)]
async fn a_sharer_puts_right_the_others_deny_rule_and_does_not_drop_it() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[INTERNAL, OFFICE, DENY]), &[]).await;
    let second = Service { load_balancer_ip: address_of(&first).into(), ..service(2, &[443], &[INTERNAL]) };
    let second = bed.serve(second, &[&first]).await;
    edit_by_hand(&bed, "_deny_", &json!({"destinationPortRange": "22"}));
    bed.serve(second, &[&first]).await;
    assert!(!bed.lets_in(NEIGHBOUR, address_of(&first), 80));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_sends_back_a_rule_that_was_moved_onto_its_address() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[]), &[]).await;
    let second = bed.serve(service(2, &[443], &[]), &[]).await;
    edit_balancer_rules(&bed, "prod", |rules| {
        let frontend = rules[0]["properties"]["frontendIPConfiguration"].clone();
        rules[1]["properties"]["frontendIPConfiguration"] = frontend;
    });
    bed.delete(&first).await.unwrap();
    assert_eq!(bed.state().of_kind("publicIPAddresses").len(), 1);
    bed.writes();
    bed.serve(second.clone(), &[]).await;
    assert_eq!(bed.writes().len(), 0);
    bed.delete(&second).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_change_of_address_sends_back_a_rule_that_was_moved_onto_the_old_one() {
    let bed = Bed::new().await;
    add_address(&bed.simulator, GROUP, "mine", "203.0.113.10", "Standard", json!({}));
    let first = bed.serve(service(1, &[80], &[]), &[]).await;
    let second = bed.serve(service(2, &[443], &[]), &[]).await;
    edit_balancer_rules(&bed, "prod", |rules| {
        let frontend = rules[0]["properties"]["frontendIPConfiguration"].clone();
        rules[1]["properties"]["frontendIPConfiguration"] = frontend;
    });
    let first = bed.serve(edited(&first, &[80], &[("azure-pip-name", "mine")]), &[]).await;
    assert_eq!(address_of(&first), "203.0.113.10");
    bed.writes();
    bed.serve(second, &[]).await;
    assert_eq!(bed.writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_deleted_unseen_goes_with_an_edited_rule() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[NO_FLOATING_IP]), &[]).await;
    let destinations = json!([0, 1, 2, 7].map(node_address));
    edit_by_hand(&bed, "_allow_", &json!({"access": "flipped", "destinationAddressPrefixes": destinations}));
    bed.restarted().await.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn what_a_widened_rule_opened_on_anothers_node_port_goes_with_it() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[NO_FLOATING_IP]), &[]).await;
    let second = bed.serve(service(2, &[80], &[NO_FLOATING_IP, OFFICE]), &[&first]).await;
    edit_by_hand(&bed, "_allow_", &json!({"destinationPortRange": "1-40000"}));
    bed.delete_among(&first, &[&second], None).await.unwrap();
    assert!(
        bed.lets_in(EMPLOYEE, &node_address(0), 30_020) && !bed.lets_in(STRANGER, &node_address(0), 30_020)
    );
}

#[tokio::test(start_paused = true)]
async fn taking_a_widened_deny_rule_apart_denies_no_node_port_of_a_service_with_floating_ip() {
    let bed = Bed::new().await;
    bed.serve(service(1, &[80], &[NO_FLOATING_IP, OFFICE, DENY]), &[]).await;
    edit_by_hand(&bed, "_deny_", &json!({"destinationPortRange": "*"}));
    bed.serve(service(2, &[80], &[]), &[]).await;
    assert!(
        bed.lets_in(NEIGHBOUR, &node_address(0), 30_020) && !bed.lets_in(NEIGHBOUR, &node_address(0), 30_010)
    );
}

#[tokio::test(start_paused = true)]
async fn restoring_the_deny_all_rule_cuts_no_port_that_only_it_lets_in() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[OFFICE, DENY]), &[]).await;
    bed.edit_rules(|rules| rules.retain(|rule| !text(&rule["name"]).contains("_allow_")));
    edit_by_hand(&bed, "_deny-all_", &json!({"access": "flipped"}));
    let stranger = "198.19.255.7";

    let second = bed.serve(service(2, &[443], &[OFFICE, DENY]), &[]).await;
    assert!(bed.lets_in(stranger, address_of(&first), 80));
    assert!(!bed.lets_in(stranger, address_of(&first), 22));
    assert!(!bed.lets_in(stranger, address_of(&second), 443));

    let first = bed.serve(first, &[]).await;
    assert!(!bed.lets_in(stranger, address_of(&first), 80));
}

#[tokio::test(start_paused = true)]
async fn a_port_can_be_dropped_while_the_rule_for_its_probes_denies() {
    let bed = Bed::new().await;
    let annotations = [NO_FLOATING_IP, OFFICE, DENY];
    let web = bed.serve(service(1, &[80], &annotations), &[]).await;
    bed.edit_rules(|rules| {
        let is_for_probes =
            |rule: &&mut Value| rule["properties"]["sourceAddressPrefix"] == "AzureLoadBalancer";
        rules.iter_mut().find(is_for_probes).unwrap()["properties"]["access"] = "Deny".into();
    });
    let mut moved = edited(&web, &[81], &annotations);
    moved.ports[0].node_port = 31000;
    bed.serve(moved, &[]).await;
    let old_port = web.ports[0].node_port.to_string();
    assert!(bed.state().security().iter().all(|rule| !rule.contains(&old_port)));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_spares_the_port_of_a_new_sharer_whose_rule_was_deleted() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[]), &[]).await;
    let sharer = |number, port| Service {
        load_balancer_ip: address_of(&first).into(),
        ..service(number, &[port], &[])
    };
    // Their statuses are not written yet. Without a probe, nothing on the load balancer shows the second.
    let (mut dns, web) = (sharer(2, 53), sharer(3, 443));
    dns.ports[0].set_protocol(Protocol::Udp);
    bed.serve(dns.clone(), &[&first]).await;
    bed.serve(web.clone(), &[&first, &dns]).await;
    edit_balancer_rules(&bed, "prod", |rules| rules.retain(|rule| rule["properties"]["protocol"] != "Udp"));
    bed.delete_among(&first, &[&dns, &web], None).await.unwrap();
    let open = [("Udp", 53), ("Tcp", 443)]
        .map(|(protocol, port)| format!("Allow {protocol} Internet>{}:{port}", address_of(&first)));
    assert_eq!(bed.state().security(), set(open));
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_was_moved_onto_a_port_that_the_address_needs_goes_back() {
    for (side, balancer) in [(&[][..], "prod"), (&[INTERNAL], "prod-internal")] {
        let bed = Bed::new().await;
        let first = bed.serve(service(1, &[80], side), &[]).await;
        let second = bed.serve(service(2, &[443], side), &[]).await;
        edit_balancer_rules(&bed, balancer, |rules| {
            let frontend = rules[0]["properties"]["frontendIPConfiguration"].clone();
            rules[1]["properties"]["frontendIPConfiguration"] = frontend;
        });
        bed.serve(edited(&first, &[80, 443], side), &[]).await;
        bed.writes();
        bed.serve(second, &[]).await;
        assert_eq!(bed.writes().len(), 0, "{balancer}");
    }
}

#[tokio::test(start_paused = true)]
async fn probes_keep_their_way_in_when_another_service_meets_their_widened_rule() {
    let bed = Bed::new().await;
    let closed = bed.serve(service(1, &[80], &[NO_FLOATING_IP, OFFICE, DENY]), &[]).await;
    let open = bed.serve(service(2, &[80], &[NO_FLOATING_IP]), &[&closed]).await;
    bed.edit_rules(|rules| {
        let is_for_probes =
            |rule: &&mut Value| rule["properties"]["sourceAddressPrefix"] == "AzureLoadBalancer";
        let properties = &mut rules.iter_mut().find(is_for_probes).unwrap()["properties"];
        properties["destinationPortRanges"] = json!([]);
        properties["destinationPortRange"] = "*".into();
    });
    bed.serve(service(3, &[80], &[NO_FLOATING_IP]), &[&closed, &open]).await;
    assert!(bed.lets_in(PROBE, &node_address(0), closed.ports[0].node_port as u16));
}

#[tokio::test(start_paused = true)]
async fn a_node_port_that_a_refused_edit_has_dropped_is_not_closed_as_nobodys() {
    let bed = Bed::new().await;
    let mut dns = service(1, &[80, 53], &[NO_FLOATING_IP]);
    dns.ports[1].set_protocol(Protocol::Udp);
    let mut dns = bed.serve(dns, &[]).await;
    let other = Service { peers_are_complete: true, ..service(2, &[80], &[NO_FLOATING_IP]) };
    let other = bed.serve(other, &[&dns]).await;
    let before = bed.state().security();
    edit_balancer_rules(&bed, "prod", |rules| rules.retain(|rule| rule["properties"]["protocol"] != "Udp"));
    dns.ports.truncate(1);
    dns.ports[0].node_port = 31000;
    bed.serve(other, &[&dns]).await;
    assert_eq!(bed.state().security(), before);

    bed.serve(Service { peers_are_complete: true, ..dns }, &[&service(2, &[80], &[NO_FLOATING_IP])]).await;
    assert!(bed.state().security().iter().all(|rule| !rule.contains("Udp")));
}

#[tokio::test(start_paused = true)]
async fn a_node_port_that_no_service_can_tell_to_be_ownerless_is_an_orphan() {
    let bed = Bed::new().await;
    let mut dns = service(1, &[53], &[NO_FLOATING_IP]);
    dns.ports[0].set_protocol(Protocol::Udp);
    let dns = bed.serve(dns, &[]).await;
    let orphans = async |live: &Service| {
        let request = ListOrphansRequest { cluster: cluster(), services: vec![live.clone()] };
        let listed = bed.api.list_orphans(Request::new(request)).await.unwrap().into_inner().orphans;
        Vec::from_iter(listed.into_iter().map(|orphan| orphan.resource))
    };
    edit_balancer_rules(&bed, "prod", Vec::clear);
    assert_eq!(orphans(&dns).await, [""; 0]);

    let mut web = edited(&dns, &[443], &[]);
    web.ports[0].node_port = 30_443;
    let web = bed.serve(web, &[]).await;
    let resource = network_id(GROUP, "networkSecurityGroups/cluster-nsg/nodePorts/UDP-30010");
    assert_eq!(orphans(&web).await, [resource.as_str()]);
    let request = DeleteOrphanRequest {
        cluster: cluster(),
        services: vec![web.clone()],
        resource,
        nodes: Some(nodes(0..3)),
    };
    bed.api.delete_orphan(Request::new(request)).await.unwrap();
    assert!(bed.state().security().iter().all(|rule| !rule.contains("Udp")));
    assert!(bed.lets_in(STRANGER, address_of(&web), 443));
}

const MISTAKE: (&str, &str) = ("azure-load-balancer-tcp-idle-timeout", "long");
/// Refused only once the cloud has been read.
const NO_SUCH_ADDRESS: (&str, &str) = ("azure-load-balancer-ipv4", "192.0.2.200");

/// Applies `refused` after a drift check, as the controller would.
async fn refuse(bed: &Bed, served: &Service, refused: Service, case: &str) {
    assert!(bed.has_work_for(served, &[]).await, "{case}");
    bed.refusal(&refused, &[]).await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_any_field_is_undone_while_its_service_is_refused() {
    let misspelt = ("azure-allowed-ip-range", OFFICE.1);
    for settings in [&[OFFICE, DENY, MISTAKE][..], &[OFFICE, DENY, NO_SUCH_ADDRESS], &[misspelt, DENY]] {
        after_each_edit(async |bed, web, side, case| {
            refuse(&bed, &web, edited(&web, &[81], &[side, settings].concat()), &case).await;
            assert_eq!(effect(&bed), undisturbed(&web).await, "{case} {settings:?}");
            assert!(!bed.has_work_for(&web, &[]).await, "{case} {settings:?}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_whose_former_sources_are_lost_gets_those_that_it_asks_for() {
    after_each_edit(async |bed, web, side, case| {
        let settings = [side, &[(RANGES, "192.0.2.0/28"), DENY]].concat();
        refuse(&bed, &web, edited(&web, &[443], &[&settings[..], &[MISTAKE]].concat()), &case).await;
        let are_lost = case.contains("_allow_") && case.contains("sourceAddressPrefix");
        let expected = if are_lost { edited(&web, &[443], &settings) } else { web };
        assert_eq!(effect(&bed), undisturbed(&expected).await, "{case}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_that_narrows_a_shared_rule_keeps_the_others_traffic() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[443], &[OFFICE]), &[]).await;
    bed.serve(service(2, &[443], &[OFFICE]), &[]).await;
    bed.serve(service(3, &[443], &[(RANGES, "192.0.2.0/28")]), &[]).await;
    let before = effect(&bed);
    edit_by_hand(&bed, "_allow_", &json!({"destinationAddressPrefix": "*"}));
    assert!(bed.has_work_for(&web, &[]).await);
    let request = Bed::request(&edited(&web, &[443], &[OFFICE, MISTAKE]), &[]);
    let refusal = bed.api.ensure(Request::new(request)).await.unwrap_err();
    assert_eq!(effect(&bed), before);
    let outcome: Outcome = cloudgate_runtime::failure::attachment(&refusal, OUTCOME_TYPE_URL).unwrap();
    assert_eq!(reasons(&outcome.warnings), ["LoadBalancerDrifted"]);
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_restriction_is_not_lifted_by_way_of_an_edit_by_hand() {
    let tag = ("azure-allowed-service-tags", "AzureFrontDoor.Backend");
    let slips = [
        (OFFICE, ("azure-allowed-ip-range", "192.0.2.0/28")),
        (OFFICE, ("azure-allowed-ip-range", "the office")),
        (OFFICE, ("azure-who-may-call", "the office")),
        (tag, ("azure-allowed-service-tag", tag.1)),
        (tag, (tag.0, "")),
    ];
    let hand_edits = [
        json!({"sourceAddressPrefix": "*"}),
        json!({"sourceAddressPrefix": "*", "destinationAddressPrefix": "*"}),
    ];
    for (limit, slip) in slips {
        for (side, fields) in
            [(&[][..], &hand_edits[0]), (&[], &hand_edits[1]), (&[NO_FLOATING_IP], &hand_edits[0])]
        {
            let case = format!("{slip:?} {side:?} {fields}");
            let bed = Bed::new().await;
            let web = bed.serve(service(1, &[443], &[side, &[limit]].concat()), &[]).await;
            edit_by_hand(&bed, "_allow_", fields);
            let refused = edited(&web, &[443], &[side, &[slip]].concat());
            refuse(&bed, &web, refused.clone(), &case).await;
            bed.refusal(&refused, &[]).await;
            assert!(!bed.lets_in(STRANGER, address_of(&web), 443), "{case}");
            assert!(!bed.lets_in(STRANGER, &node_address(0), 30_010), "{case}");
            bed.serve(web.clone(), &[]).await;
            assert_eq!(effect(&bed), undisturbed(&web).await, "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn another_products_ranges_let_nobody_into_a_refused_service() {
    let everybody = format!("{STRANGER}/32");
    for (ranges, restores) in [(everybody.as_str(), false), (OFFICE.1, true)] {
        let bed = Bed::new().await;
        let web = bed.serve(service(1, &[443], &[OFFICE]), &[]).await;
        edit_by_hand(&bed, "_allow_", &json!({"sourceAddressPrefix": "*"}));
        let mut refused = edited(&web, &[443], &[]);
        refused.annotations.insert("example.com/trusted-ranges".into(), ranges.into());
        refuse(&bed, &web, refused, ranges).await;
        assert!(!bed.lets_in(STRANGER, address_of(&web), 443), "{ranges}");
        assert_eq!(bed.lets_in(EMPLOYEE, address_of(&web), 443), restores, "{ranges}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_was_opened_by_hand_stays_so_for_a_refused_service_that_asks_for_no_limit() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[443], &[OFFICE]), &[]).await;
    edit_by_hand(&bed, "_allow_", &json!({"sourceAddressPrefix": "*"}));
    refuse(&bed, &web, edited(&web, &[443], &[MISTAKE]), "").await;
    assert!(bed.lets_in(STRANGER, address_of(&web), 443));
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_takes_no_place_in_anothers_widened_rule() {
    let everywhere = json!({"destinationAddressPrefix": "*"});
    let cases: [(Annotations<'_>, &str, Annotations<'_>, Annotations<'_>); 2] = [
        (&[], "_allow_", &[OFFICE], &[("azure-allowed-ip-range", OFFICE.1)]),
        (&[INTERNAL, OFFICE, DENY], "_deny-all_", &[INTERNAL], &[INTERNAL, MISTAKE]),
    ];
    for (theirs, kind, served, refused) in cases {
        let bed = Bed::new().await;
        let other = bed.serve(service(1, &[443], theirs), &[]).await;
        let web = bed.serve(service(2, &[443], served), &[]).await;
        let before = effect(&bed);
        edit_by_hand(&bed, kind, &everywhere);
        refuse(&bed, &other, edited(&web, &[443], refused), kind).await;
        assert_eq!(effect(&bed), before, "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_leaves_a_rule_that_only_another_can_recognise() {
    let bed = Bed::new().await;
    let other = bed.serve(service(1, &[443], &[OFFICE]), &[]).await;
    let web = bed.serve(service(2, &[80], &[INTERNAL]), &[]).await;
    edit_by_hand(&bed, "_allow_", &json!({"sourceAddressPrefix": "*", "destinationAddressPrefix": "*"}));
    let before = effect(&bed);
    refuse(&bed, &other, edited(&web, &[80], &[INTERNAL, MISTAKE]), "").await;
    assert_eq!(effect(&bed), before);
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_is_not_closed_for_an_edit_of_a_sharers_rule() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[INTERNAL]), &[]).await;
    let pin = ("azure-load-balancer-ipv4", address_of(&web));
    let other = bed.serve(service(2, &[443], &[INTERNAL, OFFICE, pin]), &[&web]).await;
    edit_by_hand(&bed, "_allow_", &json!({"sourceAddressPrefix": "*"}));
    let before = effect(&bed);
    refuse(&bed, &other, edited(&web, &[80], &[INTERNAL, MISTAKE, ("azure-foo", "bar")]), "").await;
    assert_eq!(effect(&bed), before);
}

#[tokio::test(start_paused = true)]
async fn a_widened_rule_of_unknown_purpose_stays_its_owners_way_in() {
    for side in [&[][..], &[NO_FLOATING_IP]] {
        for neighbour in [&[INTERNAL][..], &[INTERNAL, MISTAKE, ("azure-foo", "bar")]] {
            let case = format!("{side:?} {neighbour:?}");
            let bed = Bed::new().await;
            let web = bed.serve(service(1, &[443], &[side, &[OFFICE]].concat()), &[]).await;
            let other = bed.serve(service(2, &[443], &[INTERNAL]), &[]).await;
            edit_by_hand(
                &bed,
                "_allow_",
                &json!({"sourceAddressPrefix": "*", "destinationAddressPrefix": "*"}),
            );
            assert!(bed.has_work_for(&web, &[]).await);
            let _ = bed.api.ensure(Request::new(Bed::request(&edited(&other, &[443], neighbour), &[]))).await;
            let (address, port) =
                if side.is_empty() { (address_of(&web).into(), 443) } else { (node_address(0), 30_010) };
            assert!(bed.lets_in(EMPLOYEE, &address, port), "{case}");

            bed.refusal(&edited(&web, &[443], &[side, &[OFFICE, MISTAKE]].concat()), &[]).await;
            assert!(bed.lets_in(EMPLOYEE, &address, port), "{case}");
            assert!(!bed.lets_in(STRANGER, &address, port), "{case}");
            assert!(bed.lets_in(NEIGHBOUR, address_of(&other), 443), "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unreadable_source_ranges_in_the_spec_do_not_keep_a_rule_open() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[443], &[OFFICE]), &[]).await;
    edit_by_hand(&bed, "_allow_", &json!({"sourceAddressPrefix": "*"}));
    let refused = edited(&web, &[443], &[(INTERNAL.0, "maybe")]);
    let refused = Service { source_ranges: vec!["the office".into()], ..refused };
    refuse(&bed, &web, refused, "").await;
    assert!(!bed.lets_in(STRANGER, address_of(&web), 443));
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_anothers_rule_refuses_no_service_that_has_an_unknown_annotation() {
    let bed = Bed::new().await;
    bed.serve(service(1, &[443], &[OFFICE]), &[]).await;
    let web = bed.serve(service(2, &[80], &[("azure-foo", "bar")]), &[]).await;
    edit_by_hand(&bed, "_allow_", &json!({"sourceAddressPrefix": "*", "destinationAddressPrefix": "*"}));
    bed.serve(web, &[]).await;
}
