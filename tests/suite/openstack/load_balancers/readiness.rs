//! Ready means served, and as it was meant.

use super::{traffic::*, *};

const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

fn local(service: Service) -> Service {
    Service { local_traffic_only: true, health_check_node_port: 32000, ..service }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_no_traffic_can_reach_says_why() {
    let bed = Bed::new("");
    let mut portless = service(1, &[80], &[]);
    portless.ports[0].node_port = 0;
    let cases = [
        (bed.request(&portless), "NoNodePort"),
        (bed.request(&service(2, &[80], &[("node-selector", "name=nobody")])), "NoNodeSelected"),
        (
            EnsureRequest { nodes: None, ..bed.request(&service(3, &[80], &[("subnet-id", SUBNET)])) },
            "NoNodes",
        ),
        (bed.request(&service(4, &[80], &[("proxy-protocol", "yes")])), "InvalidSetting"),
    ];
    for (request, expected) in cases {
        assert_eq!(bed.send(request).await.unwrap().unserved[0].reason, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn what_an_administrator_has_disabled_stays_so_and_is_not_ready() {
    for collection in ["loadbalancers", "listeners", "pools"] {
        let bed = Bed::new("");
        let web = bed.serve(service(1, &[80], &[])).await;
        bed.simulator
            .edit(collection, text(&bed.only(collection)["id"]), |one| one["admin_state_up"] = false.into());
        bed.writes();
        assert_eq!(reasons(&bed.ensure(&web).await.unwrap().unserved), ["LoadBalancerDisabled"]);
        assert_eq!(reasons(&bed.plan(&[&web]).await.results[0].unserved), ["LoadBalancerDisabled"]);
        assert_eq!(bed.writes(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn source_ranges_are_refused_where_the_configured_provider_is_not_the_load_balancers() {
    let bed = Bed::new(GROUPS);
    let web = bed.serve(service(1, &[80], &[])).await;
    let bed = bed.restarted(&format!("{OVN}\n{GROUPS}"));
    assert_eq!(reason(bed.ensure(&limited_to(OFFICE, web)).await), "ProviderMismatch");
}

#[tokio::test(start_paused = true)]
async fn a_typing_error_in_a_protecting_annotation_opens_nothing_that_was_closed() {
    let cases = [
        (INTERNAL, "service.beta.kubernetes.io/openstack-internal-loadbalancer"),
        (INTERNAL, "loadbalancer.openstack.org/openstack-internal-load-balancer"),
        ((RANGES, OFFICE), "service.beta.kubernetes.io/load-balancer-source-range"),
        (("default-tls-container-ref", "vault://shop"), "default-tls-container-refs"),
    ];
    for config in ["container-store=external".to_owned(), format!("{OVN}\n{GROUPS}")] {
        for ((key, value), typo) in cases.into_iter().take(if config.contains("ovn") { 3 } else { 4 }) {
            let bed = Bed::new(&config);
            let web = bed.serve(service(1, &[80], &[(key, value)])).await;
            bed.writes();
            for mistyped in [service(2, &[80], &[]), without(key, web)] {
                let message = refusal(bed.ensure(&annotated(mistyped, &[(typo, value)])).await);
                assert!(message.starts_with("MisspeltAnnotation") && message.ends_with(key), "{message}");
            }
            assert_eq!(bed.writes(), [""; 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_an_empty_value_or_a_key_that_was_made_up() {
    let slips = [
        (INTERNAL, (INTERNAL.0, "")),
        (INTERNAL, ("internal", "true")),
        ((RANGES, OFFICE), ("allowed", OFFICE)),
    ];
    for (right, slip) in slips {
        let bed = Bed::new("");
        let web = bed.serve(service(1, &[80], &[right])).await;
        bed.writes();
        refusal(bed.ensure(&annotated(without(right.0, web), &[slip])).await);
        assert_eq!(bed.writes(), [""; 0]);
    }
    refusal(Bed::new("").ensure(&service(1, &[80], &[(INTERNAL.0, "")])).await);
}

#[tokio::test(start_paused = true)]
async fn a_served_service_with_a_near_miss_is_warned_can_be_narrowed_and_keeps_its_address() {
    let bed = Bed::new("");
    let web = annotated(bed.serve(service(1, &[80], &[])).await, &[("keep-floating-ip", "true")]);
    let outcome = bed.ensure(&limited_to(OFFICE, web.clone())).await.unwrap();
    assert!(reasons(&outcome.warnings).contains(&"MisspeltAnnotation"));
    assert_eq!(bed.clients_of(&web).len(), 1);
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.census(), [0, 0, 0, 0, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn where_networks_share_a_range_a_node_without_a_server_id_is_found_by_its_name() {
    let mut bed = Bed::new(GROUPS);
    bed.nodes.iter_mut().for_each(|node| node.provider_id = format!("rke2://{}", node.name));
    let network = bed.make("network", json!({}));
    let subnet = bed.make("subnet", json!({"network_id": network["id"], "cidr": "10.0.0.0/16"}));
    let other = bed.simulator.add_server_with(json!({"name": "database"}), &[text(&subnet["id"])]).unwrap();
    bed.simulator.edit("ports", &other.port, |port| port["fixed_ips"][0]["ip_address"] = "10.0.0.2".into());
    let web = bed.serve(service(1, &[80], &[])).await;
    assert_eq!(bed.only("loadbalancers")["vip_subnet_id"], SUBNET);
    let groups = bed.node_ports().into_iter().map(|port| items(&port["security_groups"]).len());
    assert_eq!(Vec::from_iter(groups), [2, 2, 2, 1]);
    bed.assert_settled(&[&web]).await;
}

#[tokio::test(start_paused = true)]
async fn a_placement_that_counts_only_at_creation_is_not_ready_when_edited_and_moves_nothing() {
    let bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[("floating-subnet", "public-*")])).await;
    bed.writes();
    for key in
        ["port-id", "network-id", "floating-network-id", "floating-subnet", "floating-subnet-id", "flavor-id"]
    {
        let outcome = bed.ensure(&annotated(web.clone(), &[(key, ROUTER)])).await.unwrap();
        assert_eq!(
            (reasons(&outcome.unserved), &outcome.ingress),
            (vec!["PlacementIgnored"], &web.ingress),
            "{key}"
        );
    }
    assert_eq!(bed.writes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn with_local_traffic_a_monitor_keeps_it_from_nodes_without_a_pod_or_the_service_is_not_ready() {
    let bed = Bed::new("");
    let web = bed.serve(local(service(1, &[80], &[]))).await;
    assert_eq!(bed.only("healthmonitors")["url_path"], "/healthz");
    let outcome = bed.ensure(&annotated(web.clone(), &[(MONITOR.0, "false")])).await.unwrap();
    assert_eq!((reasons(&outcome.unserved), bed.census()[3]), (vec!["NoHealthMonitor"], 0));

    // This is how stock leaves it, and a takeover writes nothing.
    bed.writes();
    let outcome = bed.ensure(&Service { adopted: true, ..web }).await.unwrap();
    assert_eq!((reasons(&outcome.unserved), bed.writes()), (vec!["NoHealthMonitor"], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_served_service_gets_no_monitor_by_default_on_a_port_that_may_be_closed() {
    type Change = fn(Service, &Service) -> Service;
    let changes: [(&str, Change); 5] = [
        ("upgrade", |web, _| web),
        ("new pool", |web, _| annotated(web, &[("proxy-protocol", "v2")])),
        ("new port", |web, _| Service { ports: service(1, &[81], &[]).ports, ..web }),
        ("move", |web, host| annotated(web, &[(ID, id_of(host))])),
        ("restore", |web, _| Service { uid: service(3, &[], &[]).uid, ingress: Vec::new(), ..web }),
    ];
    for (name, change) in changes {
        let bed = Bed::new("");
        let host = bed.serve(service(2, &[443], &[])).await;
        // Its pool is the one that stock makes for a `Local` Service.
        let web = change(local(bed.serve(service(1, &[80], &[])).await), &host);
        let outcome = bed.ensure(&web).await.unwrap();
        assert_eq!((reasons(&outcome.unserved), bed.census()[3]), (vec!["NoHealthMonitor"], 0), "{name}");
        bed.serve(annotated(Service { ingress: outcome.ingress, ..web }, &[MONITOR])).await;
        assert_eq!(bed.only("healthmonitors")["type"], "HTTP", "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_served_service_gets_the_default_monitor_once_its_own_group_has_opened_the_port() {
    let bed = Bed::new(GROUPS);
    let web = local(bed.serve(service(1, &[80], &[])).await);
    bed.writes();
    bed.serve(web).await;
    assert_eq!(bed.writes(), ["POST security-group-rules", "PUT members", "POST healthmonitors"]);
}

#[tokio::test(start_paused = true)]
async fn a_default_monitor_stays_through_a_new_port_and_a_move() {
    for config in ["", SERIAL] {
        let bed = Bed::new(config);
        let host = bed.serve(service(2, &[443], &[])).await;
        let mut web = bed.serve(local(service(1, &[80], &[]))).await;
        web.ports[0].port = 81;
        let web = bed.serve(web).await;
        let web = bed.serve(annotated(web, &[(ID, id_of(&host))])).await;
        assert_eq!(bed.only("healthmonitors")["type"], "HTTP");
        bed.assert_settled(&[&web]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_is_not_ready_while_every_member_fails_its_monitor() {
    let bed = Bed::new("");
    let web = bed.serve(local(service(1, &[80], &[]))).await;
    let members = format!("members/{}", text(&bed.only("pools")["id"]));
    for (index, member) in bed.simulator.all(&members).iter().enumerate() {
        bed.simulator.edit(&members, text(&member["id"]), |one| one["operating_status"] = "ERROR".into());
        let expected = Vec::from_iter((index == 2).then_some("NoHealthyMember"));
        assert_eq!(reasons(&bed.ensure(&web).await.unwrap().unserved), expected);
        assert_eq!(reasons(&bed.plan(&[&web]).await.results[0].unserved), expected);
    }
}
