//! A Service's deny rule covers its own ports, wherever somebody else has the same address.

use super::*;

const KUBELET: u16 = 10_250;

#[tokio::test(start_paused = true)]
async fn a_malformed_range_without_floating_ip_denies_only_the_services_node_ports() {
    let in_spec =
        Service { source_ranges: vec!["203.0.113.7/24".into()], ..service(2, &[80], &[NO_FLOATING_IP]) };
    let annotated = ["", "203.0.113.0/24,", "office"]
        .map(|ranges| service(2, &[80], &[NO_FLOATING_IP, (RANGES, ranges)]));
    for mistyped in annotated.into_iter().chain([in_spec]) {
        let bed = Bed::new().await;
        let other = bed.serve(service(1, &[80], &[NO_FLOATING_IP, INTERNAL]), &[]).await;
        bed.serve(mistyped, &[&other]).await;
        for node in (0..3).map(node_address) {
            assert!(bed.lets_in(NEIGHBOUR, &node, KUBELET) && bed.lets_in(NEIGHBOUR, &node, 30_010));
            assert!(!bed.lets_in(NEIGHBOUR, &node, 30_020) && !bed.lets_in(STRANGER, &node, 30_020));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn health_probes_pass_a_deny_rule_on_node_ports() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[NO_FLOATING_IP, OFFICE, DENY]), &[]).await;
    bed.sync(nodes(1..4), None).await.unwrap();
    let new_node = node_address(3);
    assert!(bed.lets_in(PROBE, &new_node, 30_010) && bed.lets_in(EMPLOYEE, &new_node, 30_010));
    assert!(!bed.lets_in(NEIGHBOUR, &new_node, 30_010) && bed.lets_in(NEIGHBOUR, &new_node, KUBELET));
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_service_is_not_ready_while_a_source_that_it_lists_is_kept_out() {
    let cases: [(&str, &[&str]); 5] = [
        ("203.0.113.7/24", &["InvalidAllowedIPRanges"]),
        ("", &["InvalidAllowedIPRanges"]),
        ("203.0.113.0/24,office", &["InvalidAllowedIPRanges"]),
        ("2001:db8::/32", &["NoSourceAllowed"]),
        ("203.0.113.0/24,", &[]),
    ];
    for (ranges, unserved) in cases {
        let bed = Bed::new().await;
        let outcome = bed.send(Bed::request(&service(1, &[80], &[(RANGES, ranges)]), &[])).await.unwrap();
        assert_eq!(reasons(&outcome.unserved), unserved, "{ranges}");
    }
}

/// Two Services that deny, with the rules that stock gives them.
async fn with_every_port_of_the_nodes_denied() -> (Bed, [Service; 2]) {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[NO_FLOATING_IP, OFFICE]), &[]).await;
    let second = bed.serve(service(2, &[80], &[NO_FLOATING_IP, OFFICE]), &[]).await;
    let nodes = [0, 1, 2].map(node_address);
    let deny_all =
        rule("k8s-azure-lb_deny-all_IPv4", 4095, "Deny", "*", &nodes.each_ref().map(String::as_str), "*");
    bed.edit_rules(|rules| rules.push(deny_all));
    bed.writes();
    (bed, [first, second].map(|one| edited(&one, &[80], &[NO_FLOATING_IP, OFFICE, DENY])))
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_denies_every_port_of_the_nodes_is_narrowed_without_exposing_a_peer() {
    let (bed, [first, second]) = with_every_port_of_the_nodes_denied().await;
    bed.serve(first, &[&second]).await;
    let node = node_address(0);
    assert!(bed.lets_in(NEIGHBOUR, &node, KUBELET));
    assert!(!bed.lets_in(NEIGHBOUR, &node, 30_010) && !bed.lets_in(NEIGHBOUR, &node, 30_020));
}

#[tokio::test(start_paused = true)]
async fn a_takeover_keeps_stocks_deny_rule_on_the_nodes_and_never_spreads_it() {
    let (bed, services) = with_every_port_of_the_nodes_denied().await;
    let [first, second] = services.map(|service| Service { adopted: true, ..service });
    let warnings = bed.send(Bed::request(&first, &[&second])).await.unwrap().warnings;
    assert_eq!(reasons(&warnings), ["LeftoverKept"]);
    assert!(bed.writes().is_empty());

    bed.sync(NodeList { keeps_leftovers: true, ..nodes(0..4) }, None).await.unwrap();
    assert!(bed.lets_in(NEIGHBOUR, &node_address(3), KUBELET));
    assert!(!bed.lets_in(NEIGHBOUR, &node_address(3), 30_010));
}

fn sharing(holder: &Service, ports: &[i32], annotations: Annotations<'_>) -> Service {
    Service { load_balancer_ip: address_of(holder).into(), ..service(2, ports, annotations) }
}

#[tokio::test(start_paused = true)]
async fn on_a_shared_private_address_only_the_port_of_the_service_that_denies_is_closed() {
    let (open, denying) = (&[INTERNAL][..], &[INTERNAL, OFFICE, DENY][..]);
    for (first, second, [open_port, denied_port]) in [(open, denying, [80, 443]), (denying, open, [443, 80])]
    {
        let bed = Bed::new().await;
        let first = bed.serve(service(1, &[80], first), &[]).await;
        let second = bed.serve(sharing(&first, &[443], second), &[&first]).await;
        assert!(bed.lets_in(NEIGHBOUR, address_of(&first), open_port));
        assert!(!bed.lets_in(NEIGHBOUR, address_of(&first), denied_port));
        assert!(!bed.has_work_for(&first, &[&second]).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sharer_cannot_open_anothers_port_by_listing_it_without_a_rule() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[443], &[OFFICE]), &[]).await;
    let second = sharing(&first, &[80, 443], &[("port_443_no_lb_rule", "true")]);
    let refusal = bed.refusal(&second, &[&first]).await.to_string();
    assert!(refusal.contains("port 443") && refusal.contains("shop/s1"), "{refusal}");
    assert!(!bed.lets_in(STRANGER, address_of(&first), 443));
}

#[tokio::test(start_paused = true)]
async fn a_sharers_refused_claim_to_a_port_does_not_keep_its_owner_from_narrowing_it() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[443], &[]), &[]).await;
    let second = bed.serve(sharing(&first, &[80], &[]), &[&first]).await;
    let second = Service { ingress: second.ingress, ..sharing(&first, &[443], &[]) };
    bed.refusal(&second, &[&first]).await;
    bed.serve(edited(&first, &[443], &[OFFICE]), &[&second]).await;
    assert!(!bed.lets_in(STRANGER, address_of(&first), 443));
    assert!(bed.lets_in(STRANGER, address_of(&first), 80));
}

#[tokio::test(start_paused = true)]
async fn ha_ports_without_floating_ip_are_denied_on_the_address_where_they_arrive() {
    let ha = ("azure-load-balancer-enable-high-availability-ports", "true");
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[INTERNAL, ha, NO_FLOATING_IP, OFFICE, DENY]), &[]).await;
    assert!(bed.lets_in(EMPLOYEE, address_of(&web), 80) && !bed.lets_in(NEIGHBOUR, address_of(&web), 80));
    assert!(!bed.has_work_for(&web, &[]).await);
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn an_internal_ipv6_service_is_denied_on_the_node_ports_where_its_traffic_arrives() {
    let with_ipv6 = |count: usize| {
        let mut list = nodes(0..count);
        for (index, node) in list.items.iter_mut().enumerate() {
            node.internal_ips.push(format!("fd00::a{index}"));
        }
        list
    };
    let on_nodes = |bed: &Bed, node: &str| {
        let all = bed.state().security().into_iter();
        BTreeSet::from_iter(all.filter(|rule| rule.contains(node)).map(|rule| rule.replace(node, "node")))
    };
    let bed = Bed::on(Simulator::with_dual_stack_cluster(Settings::default()).unwrap(), json!({})).await;
    let ensure = async |service: &Service, count| {
        bed.send(EnsureRequest { nodes: Some(with_ipv6(count)), ..Bed::request(service, &[]) }).await.unwrap()
    };
    let denying = service(1, &[80], &[INTERNAL, (RANGES, "203.0.113.0/24,fd01::/64"), DENY]);
    let mut web = Service { ip_families: vec![IpFamily::Ipv4.into(), IpFamily::Ipv6.into()], ..denying };
    web.ingress = ensure(&web, 2).await.ingress;
    bed.sync(with_ipv6(3), None).await.unwrap();
    let asked =
        ["Allow Tcp fd01::/64>node:30010", "Allow Tcp AzureLoadBalancer>node:30010", "Deny Tcp *>node:30010"];
    for node in ["fd00::a0", "fd00::a2"] {
        assert_eq!(on_nodes(&bed, node), set(asked));
    }
    assert_eq!(on_nodes(&bed, &format!(">{}:", node_address(0))), BTreeSet::new());
    bed.writes();
    ensure(&web, 3).await;
    assert!(bed.writes().is_empty());

    let open = Service { annotations: service(1, &[], &[INTERNAL]).annotations, ..web.clone() };
    ensure(&open, 3).await;
    assert_eq!(bed.state().security(), BTreeSet::new());
    ensure(&web, 3).await;
    bed.edit_rules(|rules| rules.retain(|rule| !rule.to_string().contains("fd00::a0")));
    // Stock leaves that path open, so a takeover must not wait for an edit.
    assert_eq!(ensure(&Service { adopted: true, ..web.clone() }, 3).await.warnings, []);
    assert_eq!(on_nodes(&bed, "fd00::a0"), set(asked));
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_virtual_network_with_a_public_range_is_protected_like_any_other() {
    let bed = Bed::new().await;
    tamper(&bed.simulator, "virtualNetworks/cluster-vnet", |network| {
        let network = &mut network["properties"];
        network["addressSpace"]["addressPrefixes"] = json!(["10.224.0.0/12", "192.0.2.0/24"]);
        network["subnets"][0]["properties"] = json!({"addressPrefixes": ["192.0.2.0/24", "10.224.0.0/16"]});
    });
    let pin = ("azure-load-balancer-ipv4", "192.0.2.10");
    let first = bed.serve(service(1, &[80], &[INTERNAL, pin]), &[]).await;
    bed.serve(service(2, &[443], &[INTERNAL, pin, OFFICE, DENY]), &[&first]).await;
    let denied = Vec::from_iter(bed.state().security().into_iter().filter(|rule| rule.starts_with("Deny")));
    assert_eq!(denied, ["Deny Tcp *>192.0.2.10:443"]);
    let reaching = service(3, &[22], &[("azure-additional-public-ips", "192.0.2.77")]);
    assert_eq!(bed.refusal(&reaching, &[]).await.detail().reason, "ReachesBeyondService");
}

#[tokio::test(start_paused = true)]
async fn a_sharer_that_has_come_back_through_another_replica_keeps_its_port() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[]), &[]).await;
    let second = bed.serve(sharing(&first, &[443], &[]), &[&first]).await;
    bed.delete_among(&second, &[&first], None).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    let second = bed.restarted().await.serve(sharing(&first, &[443], &[]), &[&first]).await;
    bed.serve(first.clone(), &[&second]).await;
    assert!(bed.lets_in(STRANGER, address_of(&first), 443));
}

#[tokio::test(start_paused = true)]
async fn a_former_port_closes_with_its_service_beside_a_sharer_without_floating_ip() {
    let bed = Bed::new().await;
    let first = bed.serve(service(1, &[80], &[]), &[]).await;
    let second = bed.serve(sharing(&first, &[443], &[NO_FLOATING_IP]), &[&first]).await;
    // As after an edit of the ports that was cut short between its two writes.
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
        balancer["properties"]["loadBalancingRules"].as_array_mut().unwrap().remove(0);
    });
    bed.delete_among(&edited(&first, &[81], &[]), &[&second], None).await.unwrap();
    assert!(!bed.lets_in(STRANGER, address_of(&first), 80));
}

#[tokio::test(start_paused = true)]
async fn a_takeover_keeps_node_ports_that_stock_opened_in_a_family_that_the_service_lacks() {
    let bed = Bed::on(Simulator::with_dual_stack_cluster(Settings::default()).unwrap(), json!({})).await;
    let mut list = nodes(0..1);
    list.items[0].internal_ips.push("fd00::a0".into());
    let ensure = async |service: &Service| {
        bed.send(EnsureRequest { nodes: Some(list.clone()), ..Bed::request(service, &[]) }).await.unwrap()
    };
    let web = service(1, &[80], &[NO_FLOATING_IP]);
    ensure(&Service { ip_families: vec![IpFamily::Ipv4.into(), IpFamily::Ipv6.into()], ..web.clone() }).await;
    let mut left = Vec::new();
    bed.edit_rules(|rules| {
        left.extend(rules.iter().filter(|rule| text(&rule["name"]).contains("IPv6")).cloned())
    });
    let web = Service { ingress: ensure(&web).await.ingress, ..web };
    bed.edit_rules(|rules| rules.append(&mut left));
    bed.writes();
    assert_eq!(reasons(&ensure(&Service { adopted: true, ..web }).await.warnings), ["LeftoverKept"]);
    assert!(bed.writes().is_empty());
}
