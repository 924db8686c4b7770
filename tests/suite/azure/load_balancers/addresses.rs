//! The life of an address.

use cloudgate_simulators::azure::{Effect, Fault};

use super::*;

const EDGE: (&str, &str) = ("azure-load-balancer-resource-group", "edge");

#[tokio::test(start_paused = true)]
async fn f06_a_users_address_is_never_tagged_or_deleted() {
    let bed = Bed::new().await;
    let id =
        add_address(&bed.simulator, "edge", "front", "203.0.113.10", "Standard", json!({"service": "shop"}));
    let before = lasting(&bed.simulator.get(&id).unwrap());
    for number in [1, 2] {
        let claim = Service {
            name: "web".into(),
            load_balancer_ip: "203.0.113.10".into(),
            ..service(number, &[80], &[EDGE, ("azure-pip-tags", "a=1")])
        };
        assert_eq!(bed.ensure(&claim).await.unwrap(), "203.0.113.10");
        assert_eq!(bed.state().served(), set(["Tcp 203.0.113.10:80"]));
        bed.delete(&claim).await.unwrap();
        assert_eq!(bed.state().leftovers(), ["front"]);
    }
    assert!(!bed.writes().iter().any(|write| write.writes("publicIPAddresses")));
    assert_eq!(lasting(&bed.simulator.get(&id).unwrap()), before);
}

#[tokio::test(start_paused = true)]
async fn changing_sides_or_address_leaves_nothing_of_the_old_one() {
    let bed = Bed::new().await;
    add_address(&bed.simulator, GROUP, "mine", "203.0.113.10", "Standard", json!({}));
    bed.simulator.add_group("edge");
    let ranges = ("azure-allowed-ip-ranges", "10.0.0.0/8");
    let subnet = ("azure-load-balancer-internal-subnet", "frontends");
    let steps: [(Annotations<'_>, &str, usize); 8] = [
        (&[ranges], "198.18.0.10", 2),
        (&[ranges, EDGE], "198.18.0.11", 2),
        (&[ranges, ("azure-pip-name", "mine")], "203.0.113.10", 1),
        (&[ranges, INTERNAL], "10.224.0.4", 1),
        // A new name for the frontend, in the same subnet, keeps the address.
        (&[ranges, INTERNAL, ("azure-load-balancer-internal-subnet", "nodes")], "10.224.0.4", 1),
        (&[ranges, INTERNAL, subnet], "10.225.0.4", 1),
        (&[ranges, INTERNAL, subnet, ("azure-load-balancer-ipv4", "10.225.0.40")], "10.225.0.40", 1),
        (&[ranges], "198.18.0.12", 2),
    ];
    for (annotations, address, public_addresses) in steps {
        assert_eq!(bed.ensure(&service(1, &[80], annotations)).await.unwrap(), address);
        let state = bed.state();
        assert_eq!(state.served(), set([format!("Tcp {address}:80")]));
        assert_eq!(state.security(), set([format!("Allow Tcp 10.0.0.0/8>{address}:80")]));
        let counts = (
            state.of_kind("loadBalancers").len(),
            state.entries("frontendIPConfigurations").len(),
            state.of_kind("publicIPAddresses").len(),
        );
        assert_eq!(counts, (1, 1, public_addresses), "{annotations:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_internal_frontend_takes_its_published_address_again() {
    let bed = Bed::new().await;
    assert_eq!(
        bed.ensure(&published(service(1, &[80], &[INTERNAL]), "10.224.0.77")).await.unwrap(),
        "10.224.0.77"
    );
}

#[tokio::test(start_paused = true)]
async fn a_dns_label_is_set_left_and_cleared_and_has_one_holder() {
    const LABEL: &str = "azure-dns-label-name";
    let bed = Bed::new().await;
    let name = format!("prod-{}", prefix(1));
    let label = || {
        bed.get(&format!("publicIPAddresses/{name}"))["properties"]["dnsSettings"]["domainNameLabel"].clone()
    };
    bed.ensure(&service(1, &[80], &[(LABEL, "shop")])).await.unwrap();
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    assert_eq!(label(), "shop");
    let rival = service(2, &[443], &[(LABEL, "rival"), ("azure-pip-name", &name)]);
    assert_eq!(bed.ensure(&rival).await.unwrap_err().detail().reason, "DnsLabelInUse");
    bed.ensure(&service(1, &[80], &[(LABEL, "")])).await.unwrap();
    assert_eq!(label(), Value::Null);
    bed.ensure(&rival).await.unwrap();
    assert_eq!(label(), "rival");
}

#[tokio::test(start_paused = true)]
async fn older_tags_are_honoured_and_another_clusters_address_is_not_ours() {
    let bed = Bed::new().await;
    add_address(
        &bed.simulator,
        GROUP,
        "old",
        "203.0.113.1",
        "Standard",
        json!({"service": "shop/s1", "kubernetes-cluster-name": "PROD"}),
    );
    add_address(
        &bed.simulator,
        GROUP,
        "theirs",
        "203.0.113.2",
        "Standard",
        json!({"k8s-azure-service": "shop/s1", "k8s-azure-cluster-name": "staging"}),
    );
    let theirs = lasting(&bed.get("publicIPAddresses/theirs"));
    let borrower = service(1, &[80], &[("azure-pip-name", "theirs")]);
    bed.ensure(&borrower).await.unwrap();
    bed.delete(&borrower).await.unwrap();
    assert_eq!(
        (bed.state().leftovers(), lasting(&bed.get("publicIPAddresses/theirs"))),
        (vec!["theirs"], theirs)
    );
}

#[tokio::test(start_paused = true)]
async fn an_address_that_an_outbound_rule_uses_stays_with_a_warning() {
    let (bed, web) = (Bed::new().await, service(1, &[80], &[]));
    bed.ensure(&web).await.unwrap();
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
        let frontends = [json!({"id": balancer["properties"]["frontendIPConfigurations"][0]["id"]})];
        push(
            balancer,
            "outboundRules",
            json!({"name": "egress", "properties": {"frontendIPConfigurations": frontends}}),
        );
    });
    assert_eq!(bed.delete(&web).await.unwrap().warnings[0].reason, "AddressStillAttached");
    assert_eq!(bed.state().leftovers(), ["prod".into(), format!("prod-{}", prefix(1))]);
    assert_eq!(bed.state().served(), BTreeSet::new());
}

#[tokio::test(start_paused = true)]
async fn a_failed_address_is_written_again_even_for_another_service() {
    let bed = Bed::new().await;
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    bed.simulator.inject(
        Fault::on("PUT", "publicIPAddresses", Effect::FailOperation { code: "InternalServerError".into() })
            .times(1),
    );
    assert!(bed.ensure(&service(1, &[80], &[("azure-dns-label-name", "shop")])).await.is_err());
    bed.ensure(&service(2, &[80], &[])).await.unwrap();
    assert_eq!(bed.state().served().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn get_and_orphans_report_and_write_nothing() {
    let bed = Bed::new().await;
    let (live, dead) = (service(1, &[80], &[]), service(2, &[80], &[]));
    let address = bed.ensure(&live).await.unwrap();
    bed.ensure(&dead).await.unwrap();
    bed.writes();
    let get = async |service| {
        bed.api
            .get(Request::new(GetRequest { cluster: cluster(), service: Some(service) }))
            .await
            .unwrap()
            .into_inner()
    };
    assert_eq!(get(live.clone()).await, GetResponse { exists: true, ingress: vec![Ingress::at(address)] });
    assert_eq!(get(service(3, &[], &[])).await, GetResponse::default());
    let listed = bed
        .api
        .list_orphans(Request::new(ListOrphansRequest { cluster: cluster(), services: vec![live] }))
        .await
        .unwrap();
    let orphans = listed
        .into_inner()
        .orphans
        .into_iter()
        .map(|orphan| orphan.resource.replace(&network_id(GROUP, ""), "").replace(&prefix(2), "P"));
    let expected = [
        "loadBalancers/prod/frontendIPConfigurations/P",
        "loadBalancers/prod/loadBalancingRules/P-TCP-80",
        "loadBalancers/prod/probes/P-TCP-80",
        "publicIPAddresses/prod-P",
    ];
    assert_eq!(orphans.collect::<Vec<_>>(), expected);
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_refused_change_of_address_leaves_the_old_one_as_open_and_as_closed_as_it_was() {
    let ranges = ("azure-allowed-ip-ranges", "10.0.0.0/8");
    let fixed = |address| ("azure-load-balancer-ipv4", address);
    let cases: [[Annotations<'_>; 2]; 3] = [
        [&[ranges, DENY, INTERNAL], &[ranges, DENY, INTERNAL, fixed("10.224.0.1")]],
        [&[ranges, DENY, INTERNAL], &[ranges, DENY, INTERNAL, fixed("192.0.2.1")]],
        [&[("azure-pip-name", "mine")], &[("azure-pip-name", "basic")]],
    ];
    for [working, refused] in cases {
        let bed = Bed::new().await;
        add_address(&bed.simulator, GROUP, "mine", "203.0.113.10", "Standard", json!({}));
        add_address(&bed.simulator, GROUP, "basic", "203.0.113.11", "Basic", json!({}));
        let address = bed.ensure(&service(1, &[80], working)).await.unwrap();
        let before = bed.state();
        assert!(bed.ensure(&published(service(1, &[80], refused), &address)).await.is_err());
        assert_eq!(bed.state(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn security_rules_go_even_if_somebody_has_removed_the_frontend() {
    let ranges = ("azure-allowed-ip-ranges", "10.0.0.0/8");
    for (balancer, side) in [("prod", ("azure-pip-name", "mine")), ("prod-internal", INTERNAL)] {
        let (bed, web) = (Bed::new().await, service(1, &[80], &[ranges, DENY, side]));
        add_address(&bed.simulator, GROUP, "mine", "203.0.113.10", "Standard", json!({}));
        let address = bed.ensure(&web).await.unwrap();
        tamper(&bed.simulator, &format!("loadBalancers/{balancer}"), |balancer| {
            balancer["properties"] = json!({})
        });
        bed.delete(&published(web, &address)).await.unwrap();
        assert_eq!(bed.state().security(), BTreeSet::new());
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_address_that_has_been_taken_is_replaced_with_a_warning() {
    let bed = Bed::new().await;
    let other = Bed::on(bed.simulator.clone(), json!({"loadBalancerName": "other"})).await;
    let taken = other
        .ensure(&service(2, &[443], &[INTERNAL, DENY, ("azure-allowed-ip-ranges", "10.0.0.0/8")]))
        .await
        .unwrap();
    let theirs = bed.state().security();
    let outcome =
        bed.send(Bed::request(&published(service(1, &[80], &[INTERNAL]), &taken), &[])).await.unwrap();
    assert_eq!(
        (outcome.ingress[0].ip.as_str(), outcome.warnings[0].reason.as_str()),
        ("10.224.0.5", "AddressChanged")
    );
    assert_eq!(bed.state().security(), theirs);
}

#[tokio::test(start_paused = true)]
async fn a_dns_label_follows_its_service_to_another_address() {
    let (bed, label) = (Bed::new().await, ("azure-dns-label-name", "shop"));
    add_address(&bed.simulator, GROUP, "mine", "203.0.113.10", "Standard", json!({}));
    bed.ensure(&service(1, &[80], &[label])).await.unwrap();
    bed.ensure(&service(1, &[80], &[label, ("azure-pip-name", "mine")])).await.unwrap();
    assert_eq!(bed.get("publicIPAddresses/mine")["properties"]["dnsSettings"]["domainNameLabel"], "shop");
}
