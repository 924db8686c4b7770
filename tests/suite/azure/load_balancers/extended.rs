//! HA ports, prefixes, IP tags, additional addresses, and the config keys that change results.

use super::*;

#[tokio::test(start_paused = true)]
async fn ha_ports_are_one_rule_named_after_the_first_port_and_share_with_nobody() {
    let (bed, p) = (Bed::new().await, prefix(1));
    let settings = [
        INTERNAL,
        ("azure-load-balancer-enable-high-availability-ports", "true"),
        ("azure-load-balancer-ipv4", "10.224.9.1"),
    ];
    let mut all = service(1, &[53, 80], &settings);
    all.ports[0].set_protocol(Protocol::Udp);
    bed.ensure(&all).await.unwrap();
    assert_eq!(bed.state().served(), set(["All 10.224.9.1:0"]));
    assert_eq!(
        [bed.names("loadBalancingRules"), bed.names("probes")],
        [set([format!("{p}-UDP-53")]), set([format!("{p}-UDP-53")])]
    );
    assert_eq!(bed.state().entries("probes")[0]["properties"]["port"], 30011);
    assert_eq!(bed.ensure(&service(2, &[443], &settings)).await.unwrap_err().detail().reason, "PortInUse");
}

#[tokio::test(start_paused = true)]
async fn an_address_from_a_prefix_is_named_after_it_and_replaces_the_plain_one() {
    let bed = Bed::new().await;
    let range = bed.simulator.add_prefix("edge", 30).unwrap();
    let plain = bed.ensure(&service(1, &[80], &[])).await.unwrap();
    let address =
        bed.ensure(&published(service(1, &[80], &[("azure-pip-prefix-id", &range)]), &plain)).await.unwrap();
    let public = bed.get(&format!("publicIPAddresses/prod-{}-edge", prefix(1)));
    assert_eq!(
        (&public["properties"]["publicIPPrefix"]["id"], &public["properties"]["ipAddress"]),
        (&json!(range), &json!(address))
    );
    assert_eq!(bed.state().of_kind("publicIPAddresses").len(), 1);
    assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{address}:80")]));
}

#[tokio::test(start_paused = true)]
async fn new_ip_tags_replace_an_address_unless_it_can_be_edited_or_is_pinned() {
    let tagged =
        |value: &str, more: Annotations| service(1, &[80], &[&[("azure-pip-ip-tags", value)], more].concat());
    let ip_tags = |bed: &Bed| bed.state().of_kind("publicIPAddresses")[0]["properties"]["ipTags"].clone();
    let changed = json!([{"ipTagType": "NetworkDomain", "tag": "b"}]);

    let bed = Bed::new().await;
    let address = bed.ensure(&tagged("NetworkDomain=a", &[])).await.unwrap();
    bed.writes();
    let pinned = tagged("NetworkDomain=b", &[("azure-load-balancer-ipv4", &address)]);
    assert_eq!(reasons(&bed.send(Bed::request(&pinned, &[])).await.unwrap().warnings), ["IpTagsNotApplied"]);
    assert!(bed.writes().is_empty());
    let request = Bed::request(&published(tagged("NetworkDomain=b", &[]), &address), &[]);
    assert!(bed.plan(request.clone(), false).await.unwrap().iter().any(|change| change.changes_address));
    let outcome = bed.send(request).await.unwrap();
    assert_eq!((reasons(&outcome.warnings), ip_tags(&bed)), (vec!["AddressChanged"], changed.clone()));
    assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{}:80", outcome.ingress[0].ip)]));

    let bed = Bed::with(Settings::default(), json!({"enableIPTagMutationForExistingPublicIP": true})).await;
    let address = bed.ensure(&tagged("NetworkDomain=a", &[])).await.unwrap();
    bed.writes();
    assert_eq!(bed.ensure(&tagged("NetworkDomain=b", &[])).await.unwrap(), address);
    assert_eq!((bed.writes().len(), ip_tags(&bed)), (1, changed));
}

#[tokio::test(start_paused = true)]
async fn additional_addresses_enter_the_status_and_the_rules_and_leave_both() {
    let bed = Bed::new().await;
    let more = |list| [("azure-additional-public-ips", list)];
    let web = service(1, &[80], &more("198.51.100.7, 2001:db8::7"));
    let ingress = bed.send(Bed::request(&web, &[])).await.unwrap().ingress;
    let [own, four, six] = [0, 1, 2].map(|position| ingress[position].ip.clone());
    assert_eq!([four.as_str(), &six], ["198.51.100.7", "2001:db8::7"]);
    let allowed = |address: &str, port| format!("Allow Tcp Internet>{address}:{port}");
    assert_eq!(bed.state().security(), set([allowed(&own, 80), allowed(&four, 80), allowed(&six, 80)]));

    let other = service(2, &[443], &more("198.51.100.7"));
    let others = bed.ensure_among(&other, &[&web]).await.unwrap();
    let edited = Service { ingress, ..service(1, &[81], &[]) };
    bed.ensure_among(&edited, &[&other]).await.unwrap();
    assert_eq!(bed.state().security(), set([allowed(&own, 81), allowed(&others, 443), allowed(&four, 443)]));
    tokio::try_join!(bed.delete(&edited), bed.delete(&other)).unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn switching_security_rules_off_removes_the_services_own() {
    let bed = Bed::new().await;
    let other = bed.ensure(&service(2, &[80], &[])).await.unwrap();
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    bed.ensure(&service(1, &[80], &[("azure-disable-load-balancer-nsg-rule", "true")])).await.unwrap();
    assert_eq!(
        (bed.state().security(), bed.state().served().len()),
        (set([format!("Allow Tcp Internet>{other}:80")]), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn the_shared_probe_serves_every_cluster_service_and_goes_with_the_last() {
    const SHARED: &str = "cluster-service-shared-health-probe";
    let bed =
        Bed::with(Settings::default(), json!({"clusterServiceLoadBalancerHealthProbeMode": "Shared"})).await;
    let (mut dns, web) = (service(1, &[53], &[]), service(2, &[80], &[("port_80_health-probe_port", "9")]));
    dns.ports[0].set_protocol(Protocol::Udp);
    tokio::try_join!(bed.ensure(&dns), bed.ensure(&web)).unwrap();
    let state = bed.state();
    let [probe] = state.entries("probes")[..] else { panic!() };
    assert_eq!(
        [&probe["name"], &probe["properties"]["port"], &probe["properties"]["requestPath"]],
        [&json!(SHARED), &json!(10256), &json!("/healthz")]
    );
    assert!(
        state
            .entries("loadBalancingRules")
            .iter()
            .all(|rule| rule["properties"]["probe"]["id"] == probe["id"])
    );
    bed.ensure(&Service {
        local_traffic_only: true,
        health_check_node_port: 32000,
        ..service(2, &[80], &[])
    })
    .await
    .unwrap();
    assert!(bed.names("probes").contains(SHARED));
    bed.delete(&dns).await.unwrap();
    assert_eq!(bed.names("probes"), set([format!("{}-TCP-32000", prefix(2))]));
}

#[tokio::test(start_paused = true)]
async fn a_preconfigured_pool_keeps_its_members_and_its_load_balancer() {
    let bed =
        Bed::with(Settings::default(), json!({"preConfiguredBackendPoolLoadBalancerTypes": "external"}))
            .await;
    let (web, inner) = (service(1, &[80], &[]), service(2, &[80], &[INTERNAL]));
    tokio::try_join!(bed.ensure(&web), bed.ensure(&inner)).unwrap();
    bed.sync(nodes(1..5), None).await.unwrap();
    bed.send(EnsureRequest { nodes: Some(nodes(1..5)), ..Bed::request(&web, &[]) }).await.unwrap();
    assert_eq!([bed.pools()["prod/prod"].len(), bed.pools()["prod-internal/prod"].len()], [3, 4]);
    tokio::try_join!(bed.delete(&web), bed.delete(&inner)).unwrap();
    assert_eq!((bed.state().leftovers(), bed.pools()["prod/prod"].len()), (vec!["prod"], 3));
}

#[tokio::test(start_paused = true)]
async fn system_tags_remove_what_is_neither_asked_for_nor_listed() {
    let bed = Bed::with(Settings::default(), json!({"tags": "team=net", "systemTags": "aks-, owner"})).await;
    let web = service(1, &[80], &[("azure-pip-tags", "app=web")]);
    bed.ensure(&web).await.unwrap();
    let paths = [
        "loadBalancers/prod".into(),
        "networkSecurityGroups/cluster-nsg".into(),
        format!("publicIPAddresses/prod-{}", prefix(1)),
    ];
    for path in &paths {
        tamper(&bed.simulator, path, |resource| {
            (resource["tags"]["AKS-pool"], resource["tags"]["stray"]) = (json!("1"), json!("1"))
        });
    }
    bed.ensure(&web).await.unwrap();
    let keys = paths
        .map(|path| Vec::from_iter(bed.get(&path)["tags"].as_object().unwrap().keys().cloned()).join(" "));
    assert_eq!(
        keys,
        ["AKS-pool team", "AKS-pool team", "AKS-pool app k8s-azure-cluster-name k8s-azure-service team"]
    );
}

#[tokio::test(start_paused = true)]
async fn in_an_edge_zone_everything_is_there_and_in_no_availability_zone() {
    let bed = Bed::with(
        Settings::default(),
        json!({"extendedLocationName": "losangeles", "extendedLocationType": "edgezone"}),
    )
    .await;
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    bed.ensure(&service(2, &[80], &[INTERNAL])).await.unwrap();
    let state = bed.state();
    let made = [state.of_kind("loadBalancers"), state.of_kind("publicIPAddresses")].concat();
    assert!(
        made.len() == 3
            && made
                .iter()
                .all(|resource| resource["extendedLocation"]
                    == json!({"name": "losangeles", "type": "EdgeZone"}))
    );
    assert!(
        made.iter()
            .chain(&state.entries("frontendIPConfigurations"))
            .all(|resource| resource["zones"].is_null())
    );
}

#[tokio::test(start_paused = true)]
async fn neither_a_typing_error_nor_letter_case_in_ip_tags_costs_an_address() {
    let bed = Bed::new().await;
    bed.ensure(&service(1, &[80], &[("azure-pip-ip-tags", "RoutingPreference=Internet")])).await.unwrap();
    bed.writes();
    for tags in ["RoutingPreference:Internet", "routingpreference=internet"] {
        bed.ensure(&service(1, &[80], &[("azure-pip-ip-tags", tags)])).await.unwrap();
        assert!(bed.writes().is_empty(), "{tags}");
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_users_shared_address_the_first_dns_label_stays() {
    let bed = Bed::new().await;
    add_address(&bed.simulator, GROUP, "mine", "203.0.113.10", "Standard", json!({}));
    let [first, second] = [(1, "one"), (2, "two")].map(|(number, label)| {
        published(
            service(number, &[80 + number], &[("azure-pip-name", "mine"), ("azure-dns-label-name", label)]),
            "203.0.113.10",
        )
    });
    bed.ensure_among(&first, &[&second]).await.unwrap();
    assert_eq!(bed.ensure_among(&second, &[&first]).await.unwrap_err().detail().reason, "DnsLabelInUse");
}

#[tokio::test(start_paused = true)]
async fn a_deny_rule_leaves_the_nodes_when_floating_ip_comes_back() {
    let (bed, typo) = (Bed::new().await, ("azure-allowed-ip-ranges", "10.0.0.1/8"));
    bed.ensure(&service(1, &[80], &[NO_FLOATING_IP, typo])).await.unwrap();
    let address = bed.ensure(&service(1, &[80], &[typo])).await.unwrap();
    assert_eq!(bed.state().security(), set([format!("Deny * *>{address}:*")]));
}
