//! Azure's limits are met while planning: ARM never has to refuse.

use futures::future::join_all;

use super::*;

fn refusals(bed: &Bed) -> usize {
    bed.writes().iter().filter(|write| write.status == 400).count()
}

async fn ensure_on(bed: &Bed, services: &[Service], list: &NodeList) -> Vec<Failure> {
    let ensure =
        |service| bed.send(EnsureRequest { nodes: Some(list.clone()), ..Bed::request(service, &[]) });
    join_all(services.iter().map(ensure)).await.into_iter().filter_map(Result::err).collect()
}

fn allowed(services: impl Iterator<Item = i32>, nodes: std::ops::Range<usize>) -> BTreeSet<String> {
    let line =
        |number: i32, node| format!("Allow Tcp Internet>{}:{}", node_address(node), 30_000 + 10 * number);
    services.flat_map(|number| nodes.clone().map(move |node| line(number, node))).collect()
}

#[tokio::test(start_paused = true)]
async fn only_the_services_that_do_not_fit_are_refused_and_the_limit_is_named() {
    let limits = [
        "rulesPerInterface",
        "rulesPerLoadBalancer",
        "frontendsPerLoadBalancer",
        "securityRules",
        "securitySources",
        "securityDestinations",
    ];
    for limit in limits {
        let bed = Bed::with(Settings::default(), json!({"cloudgateLimits": {limit: 4}})).await;
        let services = Vec::from_iter((1..=5).map(|number| service(number, &[80 + number], &[])));
        let failures = ensure_on(&bed, &services, &nodes(0..3)).await;
        assert_eq!(failures.len(), 1, "{limit}: {failures:?}");
        assert!(
            failures[0].detail().reason == "LimitReached" && failures[0].to_string().contains(limit),
            "{}",
            failures[0]
        );
        bed.delete(&services[0]).await.unwrap();
        assert_eq!(ensure_on(&bed, &services[1..], &nodes(0..3)).await.len(), 0, "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_published_limits_hold_before_any_write_and_count_both_load_balancers() {
    let bed = Bed::new().await;
    let wide = |number, ports: i32, annotations| service(number, &Vec::from_iter(1..=ports), annotations);
    let crowded = ensure_on(&bed, &[wide(1, 101, &[])], &nodes(0..100)).await;
    assert!(crowded[0].detail().field == "targetsPerFrontend" && bed.writes().is_empty());
    bed.ensure(&wide(1, 200, &[])).await.unwrap();
    bed.ensure(&wide(30, 100, &[INTERNAL])).await.unwrap();
    assert_eq!(refusals(&bed), 0);
    let failure = bed.ensure(&service(60, &[80], &[])).await.unwrap_err();
    assert!(
        failure.to_string().contains("300 rules for each network interface") && bed.writes().is_empty(),
        "{failure}"
    );

    let lowered = Bed::on(bed.simulator.clone(), json!({"cloudgateLimits": {"rulesPerInterface": 10}})).await;
    lowered.ensure(&wide(1, 199, &[])).await.expect("what is past a limit may still shrink");
}

#[tokio::test(start_paused = true)]
async fn a_full_pool_and_a_ninth_link_are_named() {
    let bed = Bed::with(
        Settings { max_pool_members: 2, ..Settings::default() },
        json!({"cloudgateLimits": {"membersPerPool": 2}}),
    )
    .await;
    let outcome = bed.send(Bed::request(&service(1, &[80], &[]), &[])).await.unwrap();
    assert_eq!(
        (reasons(&outcome.warnings), bed.state().members().len(), refusals(&bed)),
        (vec!["LimitReached"], 2, 0)
    );

    let bed = Bed::new().await;
    for number in 1..=9 {
        let linked = service(number, &[80], &[INTERNAL, ("azure-pls-create", "true")]);
        let failure = bed.send(EnsureRequest { nodes: None, ..Bed::request(&linked, &[]) }).await.err();
        assert_eq!(
            failure.map(|failure| failure.detail().field.clone()),
            (number == 9).then(|| "privateLinkServicesPerLoadBalancer".into())
        );
    }
    assert_eq!(refusals(&bed), 0);
}

#[tokio::test(start_paused = true)]
async fn f09_rules_for_nodes_are_merged_to_fit_and_allow_no_more_than_was_asked() {
    let bed = Bed::new().await;
    let services = Vec::from_iter((1..=25).map(|number| service(number, &[80], &[NO_FLOATING_IP])));
    assert_eq!(ensure_on(&bed, &services, &nodes(0..200)).await.len(), 0);
    assert_eq!((bed.state().security() == allowed(1..=25, 0..200), refusals(&bed)), (true, 0));
    let bed = bed.restarted().await;
    assert!(ensure_on(&bed, &services, &nodes(0..200)).await.is_empty() && bed.writes().is_empty());

    bed.sync(nodes(1..200), None).await.unwrap();
    assert!(bed.state().security() == allowed(1..=25, 1..200));
    bed.delete(&services[0]).await.unwrap();
    let closed = service(2, &[80], &[NO_FLOATING_IP, ("azure-disable-load-balancer-nsg-rule", "true")]);
    assert!(ensure_on(&bed, &[closed], &nodes(1..200)).await.is_empty());
    assert!(bed.state().security() == allowed(3..=25, 1..200));
    assert!(join_all(services.iter().map(|service| bed.delete(service))).await.iter().all(Result::is_ok));
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn f09_rules_that_cannot_be_merged_leave_only_some_services_out() {
    let bed = Bed::new().await;
    let own_sources = |number| {
        service(
            number,
            &[80],
            &[NO_FLOATING_IP, ("azure-allowed-ip-ranges", &format!("198.51.{number}.0/24"))],
        )
    };
    let failures = ensure_on(&bed, &Vec::from_iter((1..=25).map(own_sources)), &nodes(0..200)).await;
    assert!(
        failures.len() == 5
            && failures.iter().all(|failure| failure.detail().field == "securityDestinations"),
        "{failures:?}"
    );

    let warnings = bed.sync(nodes(1..203), None).await.unwrap();
    assert_eq!(reasons(&warnings), ["LimitReached"]);
    assert!(!bed.state().security().iter().any(|line| line.contains(&format!(">{}:", node_address(0)))));
    assert!(ensure_on(&bed, &[service(30, &[80], &[])], &nodes(1..203)).await.is_empty());
    assert_eq!((bed.state().security().len(), refusals(&bed)), (20 * 199 + 1, 0));
}
