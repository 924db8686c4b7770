//! Bad input and a cloud that says no: a clear error, and nothing lost.

use cloudgate_simulators::azure::{Effect, Fault};
use tonic::Code;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_bad_annotation_is_named_and_changes_nothing_and_blocks_no_deletion() {
    let cases = [
        ("azure-load-balancer-tcp-idle-timeout", "3"),
        ("azure-load-balancer-tcp-idle-timeout", "4.5"),
        ("azure-load-balancer-internal", "yes"),
        ("azure-disable-load-balancer-floating-ip", "1"),
        ("azure-load-balancer-ipv4", "2001:db8::1"),
        ("azure-load-balancer-resource-group", "rg/../other?x=1"),
        ("azure-pip-name", "a#b"),
        ("azure-pip-tags", "K8S-azure-service=shop/other"),
        ("azure-allowed-service-tags", ""),
        ("azure-load-balancer-health-probe-interval", "4"),
        ("azure-load-balancer-health-probe-interval", "60"),
        ("azure-load-balancer-health-probe-num-of-probe", "1"),
        ("port_80_health-probe_port", "metrics"),
        ("port_80_no_lb_rule", "maybe"),
        ("azure-load-balancer-enable-high-availability-ports", "on"),
        ("azure-pls-create", "true"),
        ("azure-pip-prefix-id", "/subscriptions/x"),
        ("azure-additional-public-ips", "203.0.113.1,203.0.113"),
        ("azure-disable-load-balancer-nsg-rule", "yes"),
    ];
    for (key, value) in cases {
        let bed = Bed::new().await;
        let address = bed.ensure(&service(1, &[80], &[])).await.unwrap();
        bed.writes();
        let bad = published(service(1, &[80], &[(key, value)]), &address);
        let failure = bed.ensure(&bad).await.unwrap_err();
        let name = format!("service.beta.kubernetes.io/{key}");
        assert_eq!((failure.code(), &failure.detail().field), (Code::InvalidArgument, &name), "{failure}");
        assert!(failure.to_string().starts_with(&name) && bed.writes().is_empty(), "{failure}");
        bed.delete(&bad).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

/// Stock's suite looks for these words in Events, as an operator's alerts may.
#[tokio::test(start_paused = true)]
async fn refusals_that_stock_also_makes_have_its_key_words() {
    for (key, value, words) in [
        ("azure-load-balancer-ipv4", "10.0.0.5", r#"cannot use non-public LoadBalancer IP "10.0.0.5""#),
        ("port_80_health-probe_port", "65536", "port_80_health-probe_port: port 65536 is out of range"),
    ] {
        let bed = Bed::new().await;
        let failure = bed.ensure(&service(1, &[80], &[(key, value)])).await.unwrap_err();
        assert!(failure.to_string().contains(words) && bed.writes().is_empty(), "{failure}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_field_is_named_before_any_write() {
    let web = service(1, &[80], &[]);
    let port = |change: fn(&mut Port)| {
        let mut service = web.clone();
        change(&mut service.ports[0]);
        service
    };
    let both = Service {
        source_ranges: vec!["10.0.0.0/8".into()],
        ..service(1, &[80], &[("azure-allowed-ip-ranges", "10.0.0.0/8")])
    };
    let without_floating_ip =
        service(1, &[80], &[("azure-disable-load-balancer-floating-ip", "true")]).annotations;
    let cases = [
        (Service { uid: "1".into(), ..web.clone() }, "service.uid"),
        (Service { name: "a,shop/b".into(), ..web.clone() }, "service.name"),
        (service(1, &[], &[]), "service.ports"),
        (service(1, &[80, 80], &[]), "service.ports"),
        (service(1, &[70_000], &[]), "service.ports"),
        (service(1, &Vec::from_iter(1..2000), &[]), "service.ports"),
        (Service { annotations: without_floating_ip, ..port(|port| port.node_port = 0) }, "spec.ports"),
        (port(|port| port.set_protocol(Protocol::Sctp)), "spec.ports"),
        (Service { ip_families: vec![IpFamily::Ipv4.into(), 7], ..web.clone() }, "spec.ipFamilies"),
        (Service { local_traffic_only: true, ..web.clone() }, "service.health_check_node_port"),
        (Service { load_balancer_ip: "203.0.113.9".into(), ..web.clone() }, "spec.loadBalancerIP"),
        (both, "service.beta.kubernetes.io/azure-allowed-ip-ranges"),
        (service(1, &[80], &[("azure-pip-name", "missing")]), "service.beta.kubernetes.io/azure-pip-name"),
        (
            service(1, &[80], &[INTERNAL, ("azure-load-balancer-internal-subnet", "nope")]),
            "service.beta.kubernetes.io/azure-load-balancer-internal-subnet",
        ),
    ];
    let bed = Bed::new().await;
    for (service, field) in cases {
        assert_eq!(bed.ensure(&service).await.unwrap_err().detail().field, field);
    }
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_wrong_security_group_is_named_and_nothing_is_lost() {
    let right = Bed::new().await;
    let settled = published(service(1, &[80], &[]), &right.ensure(&service(1, &[80], &[])).await.unwrap());
    right.writes();
    let wrong = Bed::on(right.simulator.clone(), json!({"securityGroupName": "custer-nsg"})).await;
    let new = service(2, &[80], &[]);
    for failure in [
        wrong.ensure(&settled).await.unwrap_err(),
        wrong.ensure(&new).await.unwrap_err(),
        wrong.delete(&settled).await.unwrap_err(),
    ] {
        assert_eq!(
            failure.to_string(),
            "securityGroupName: resource group cluster-rg has no network security group custer-nsg"
        );
    }
    wrong.delete(&new).await.unwrap();
    assert!(wrong.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn no_failed_read_is_taken_for_absence() {
    let faults = [
        (404, "SubscriptionNotFound"),
        (404, "ResourceGroupNotFound"),
        (404, "NotFound"),
        (403, "AuthorizationFailed"),
        (500, "InternalServerError"),
    ];
    for (status, code) in faults {
        for path in ["loadBalancers?", "publicIPAddresses?", "skiptoken"] {
            let bed = Bed::with(Settings { page_size: 1, ..Settings::default() }, json!({})).await;
            bed.ensure(&service(1, &[80], &[])).await.unwrap();
            let second =
                published(service(2, &[80], &[]), &bed.ensure(&service(2, &[80], &[])).await.unwrap());
            bed.writes();
            bed.simulator.inject(Fault::on("GET", path, Effect::refuse(status, code)));
            // For that long, the last list of other load balancers is used.
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            for failure in [bed.ensure(&second).await.unwrap_err(), bed.delete(&second).await.unwrap_err()] {
                assert_eq!(failure.detail().cloud_code, code);
                assert!(!failure.detail().cloud_request_id.is_empty());
            }
            assert!(bed.writes().is_empty(), "{code} on {path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_with_a_mistyped_group_fails_alone_and_can_be_deleted() {
    let bed = Bed::new().await;
    let (typo, fine) =
        (service(1, &[80], &[("azure-load-balancer-resource-group", "egde")]), service(2, &[80], &[]));
    let (refused, served) = tokio::join!(bed.ensure(&typo), bed.ensure(&fine));
    assert!(refused.unwrap_err().to_string().contains("'egde'") && served.is_ok());
    bed.delete(&typo).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_basic_load_balancer_and_a_pool_of_interfaces_are_left_alone() {
    let interfaces = json!([{"name": "prod", "properties": {"backendIPConfigurations": [{"id": "/subscriptions/s/nic"}]}}]);
    for (sku, pools, named) in
        [("Basic", json!([]), "Standard SKU"), ("Standard", interfaces, "nodeIPConfiguration")]
    {
        let bed = Bed::new().await;
        let id = network_id(GROUP, "loadBalancers/prod");
        bed.simulator.put(&id, json!({"location": LOCATION, "sku": {"name": sku}})).unwrap();
        bed.simulator.edit(&id, |balancer| balancer["properties"]["backendAddressPools"] = pools);
        assert!(bed.ensure(&service(1, &[80], &[])).await.unwrap_err().to_string().contains(named));
        bed.delete(&service(1, &[80], &[])).await.unwrap();
        assert_eq!(bed.sync(nodes(0..3), None).await.is_ok(), sku == "Basic");
        assert!(bed.writes().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_slow_or_forbidden_holds_up_no_other_service() {
    let (bed, start) = (
        Bed::with(Settings { empty_first_page: true, ..Settings::default() }, json!({})).await,
        tokio::time::Instant::now(),
    );
    let (odd, fine) =
        (service(1, &[80], &[("azure-load-balancer-resource-group", "edge")]), service(2, &[80], &[]));
    bed.simulator.inject(Fault::on("GET", "/edge/", Effect::Delay { seconds: 600 }).times(1));
    bed.simulator.inject(Fault::on("GET", "/edge/", Effect::refuse(403, "AuthorizationFailed")));
    let (refused, served) = tokio::join!(bed.ensure(&odd), bed.ensure(&fine));
    assert!(refused.is_err() && served.is_ok() && start.elapsed().as_secs() < 20);
    assert!(
        bed.delete(&odd).await.unwrap_err().detail().field.ends_with("azure-load-balancer-resource-group")
    );
    let listed = bed
        .api
        .list_orphans(Request::new(ListOrphansRequest { cluster: cluster(), services: vec![odd] }))
        .await;
    assert_eq!(
        listed.map(|listed| (listed.get_ref().orphans.len(), listed.get_ref().warnings.len())).unwrap(),
        (4, 1)
    );
}
