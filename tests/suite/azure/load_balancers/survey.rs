//! Previews of a whole cluster, their marks of risk, and orphans.

use cloudgate_simulators::azure::{Effect, Fault};

use super::*;

async fn plan_many(bed: &Bed, services: &[Service], list: NodeList) -> PlanManyResponse {
    let items =
        services.iter().map(|service| PlanItem { service: Some(service.clone()), ..PlanItem::default() });
    let request =
        PlanManyRequest { cluster: cluster(), items: items.collect(), nodes: Some(list), complete: true };
    bed.api.plan_many(Request::new(request)).await.unwrap().into_inner()
}

async fn delete_orphan(bed: &Bed, live: &[Service], resource: &str) -> Result<(), Failure> {
    let request = DeleteOrphanRequest {
        cluster: cluster(),
        services: live.into(),
        resource: resource.into(),
        nodes: None,
    };
    Ok(bed.api.delete_orphan(Request::new(request)).await.map(drop)?)
}

fn kind(resource: &str) -> &str {
    resource.rsplit('/').nth(1).unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_service_is_planned_on_those_before_it_from_one_reading() {
    let bed =
        Bed::with(Settings::default(), json!({"cloudgateLimits": {"frontendsPerLoadBalancer": 3}})).await;
    let settled = service(1, &[80], &[]);
    bed.ensure(&settled).await.unwrap();
    bed.simulator.take_records();
    let all = [
        settled,
        service(2, &[80], &[]),
        service(3, &[], &[]),
        service(4, &[80], &[]),
        service(5, &[80], &[]),
    ];
    let plan = plan_many(&bed, &all, nodes(1..4)).await;
    let records = bed.simulator.take_records();
    assert!(records.len() == 4 && !records.iter().any(Record::is_write), "{}", records.len());
    let outcomes = plan
        .results
        .iter()
        .map(|result| (result.changes.len(), result.error.as_ref().map_or("", |error| &error.field)));
    assert_eq!(
        Vec::from_iter(outcomes),
        [(0, ""), (5, ""), (0, "service.ports"), (5, ""), (0, "frontendsPerLoadBalancer")]
    );
    assert!(
        plan.results
            .iter()
            .flat_map(|result| &result.changes)
            .all(|change| !change.can_cut_traffic && !change.changes_address)
    );
    let [pool] = &plan.node_changes[..] else { panic!("{:?}", plan.node_changes) };
    assert!(pool.can_cut_traffic && pool.details[0].contains("node-3="), "{pool:?}");
}

#[tokio::test(start_paused = true)]
async fn only_changes_that_can_cut_traffic_or_move_an_address_are_marked() {
    let bed = Bed::new().await;
    let address = bed.ensure(&service(1, &[80], &[])).await.unwrap();
    add_address(&bed.simulator, GROUP, "other", "203.0.113.10", "Standard", json!({}));
    type Kinds<'a> = &'a [&'a str];
    let cases: [(&[i32], Annotations, Kinds, Kinds); 7] = [
        (&[80, 443], &[], &[], &[]),
        (&[80], &[("azure-load-balancer-tcp-idle-timeout", "9"), ("azure-pip-tags", "a=b")], &[], &[]),
        (&[81], &[], &["loadBalancingRules", "securityRules"], &[]),
        (&[80], &[("azure-load-balancer-health-probe-protocol", "http")], &["probes"], &[]),
        (&[80], &[("azure-allowed-ip-ranges", "10.0.0.0/8")], &["securityRules"], &[]),
        (&[80], &[("port_80_no_probe_rule", "true")], &["loadBalancingRules"], &[]),
        (
            &[80],
            &[("azure-pip-name", "other")],
            &["frontendIPConfigurations", "publicIPAddresses", "securityRules"],
            &["frontendIPConfigurations", "publicIPAddresses"],
        ),
    ];
    for (ports, annotations, cutting, moving) in cases {
        let changes = bed
            .plan(Bed::request(&published(service(1, ports, annotations), &address), &[]), false)
            .await
            .unwrap();
        let marked = |mark: fn(&Change) -> bool| {
            Vec::from_iter(BTreeSet::from_iter(
                changes.iter().filter(|change| mark(change)).map(|change| kind(&change.resource)),
            ))
        };
        assert!(!changes.is_empty());
        assert_eq!(
            [marked(|change| change.can_cut_traffic), marked(|change| change.changes_address)],
            [cutting, moving],
            "{changes:#?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_orphan_goes_only_when_it_is_named_and_takes_nothing_else_along() {
    let bed = Bed::new().await;
    let live = [service(1, &[80], &[])];
    let address = bed.ensure(&live[0]).await.unwrap();
    bed.ensure(&service(2, &[80], &[("azure-additional-public-ips", "198.51.100.7")])).await.unwrap();
    let linked = service(3, &[80], &[INTERNAL, ("azure-pls-create", "true")]);
    bed.send(EnsureRequest { nodes: None, ..Bed::request(&linked, &[]) }).await.unwrap();
    let orphans = async || {
        Vec::from_iter(
            plan_many(&bed, &live, NodeList::default())
                .await
                .orphans
                .into_iter()
                .map(|orphan| orphan.resource),
        )
    };
    let mut left = orphans().await;
    assert_eq!(left.len(), 9, "{left:#?}");
    bed.writes();

    let owned = network_id(GROUP, &format!("publicIPAddresses/prod-{}", prefix(1)));
    for other in [&owned, &network_id(GROUP, "loadBalancers/prod"), ""] {
        assert_eq!(delete_orphan(&bed, &live, other).await.unwrap_err().detail().reason, "NotAnOrphan");
    }
    for held in left
        .iter()
        .filter(|id| ["frontendIPConfigurations", "probes", "publicIPAddresses"].contains(&kind(id)))
    {
        assert_eq!(delete_orphan(&bed, &live, held).await.unwrap_err().detail().reason, "OrphanInUse");
    }
    assert!(bed.writes().is_empty());
    let order = [
        "destinations",
        "privateLinkServices",
        "loadBalancingRules",
        "probes",
        "frontendIPConfigurations",
        "publicIPAddresses",
    ];
    left.sort_by_key(|id| std::cmp::Reverse(order.iter().position(|known| *known == kind(id))));
    while let Some(next) = left.pop() {
        delete_orphan(&bed, &live, &next.to_uppercase()).await.unwrap();
        assert_eq!(BTreeSet::from_iter(orphans().await), BTreeSet::from_iter(left.clone()), "after {next}");
    }
    assert_eq!(
        (bed.state().served(), bed.state().security()),
        (set([format!("Tcp {address}:80")]), set([format!("Allow Tcp Internet>{address}:80")]))
    );
    bed.delete(&live[0]).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_failed_load_balancer_is_a_difference_and_an_unread_group_hides_no_orphan() {
    let (bed, web) = (Bed::new().await, [service(1, &[80], &[])]);
    bed.ensure(&web[0]).await.unwrap();
    bed.simulator.edit(&network_id(GROUP, "loadBalancers/prod"), |balancer| {
        balancer["properties"]["provisioningState"] = "Failed".into()
    });
    bed.simulator.inject(Fault::on("GET", "privateLinkServices", Effect::refuse(403, "AuthorizationFailed")));
    let plan = plan_many(&bed, &web, nodes(0..3)).await;
    assert_eq!(plan.results[0].changes[0].details, [r#"provisioningState: "Failed" -> "Succeeded""#]);
    assert_eq!(reasons(&plan.warnings), ["NotSearched"]);
    let unread = delete_orphan(&bed, &web, &network_id(GROUP, "privateLinkServices/any")).await;
    assert_eq!(unread.unwrap_err().detail().reason, "CloudAccessDenied");
}

#[tokio::test(start_paused = true)]
async fn another_clusters_list_of_services_deletes_nothing() {
    let bed = Bed::new().await;
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    let resource = network_id(GROUP, &format!("loadBalancers/prod/loadBalancingRules/{}-TCP-80", prefix(1)));
    let own = crate::azure::instances::provider_id("virtualMachines/node-0");
    for (provider_id, refusal) in [(own.replace(GROUP, "staging"), Some("WrongCluster")), (own, None)] {
        let mut list = nodes([0]);
        list.items[0].provider_id = provider_id;
        let request = DeleteOrphanRequest {
            cluster: cluster(),
            services: vec![service(2, &[80], &[])],
            resource: resource.clone(),
            nodes: Some(list),
        };
        let failure = bed.api.delete_orphan(Request::new(request)).await.err().map(Failure::from);
        assert_eq!(
            (failure.as_ref().map(|failure| failure.detail().reason.as_str()), bed.state().served().len()),
            (refusal, refusal.iter().count())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_orphans_node_port_is_closed_with_its_rule() {
    let (bed, live) = (Bed::new().await, [service(1, &[80], &[NO_FLOATING_IP])]);
    bed.ensure(&live[0]).await.unwrap();
    let needed = bed.state().security();
    bed.ensure(&service(2, &[80], &[NO_FLOATING_IP])).await.unwrap();
    let rule = network_id(GROUP, &format!("loadBalancers/prod/loadBalancingRules/{}-TCP-80", prefix(2)));
    delete_orphan(&bed, &live, &rule).await.unwrap();
    assert_eq!(bed.state().security(), needed);
}

#[tokio::test(start_paused = true)]
async fn a_dead_sharers_name_in_a_tag_is_an_orphan_that_would_keep_the_address_for_good() {
    let (bed, live) = (Bed::new().await, [service(1, &[80], &[])]);
    bed.ensure(&live[0]).await.unwrap();
    let path = format!("publicIPAddresses/prod-{}", prefix(1));
    tamper(&bed.simulator, &path, |public| public["tags"]["k8s-azure-service"] = "shop/gone,shop/s1".into());
    let orphans = plan_many(&bed, &live, nodes(0..3)).await.orphans;
    let resource = network_id(GROUP, &format!("{path}/users/shop.gone"));
    assert_eq!(Vec::from_iter(orphans.iter().map(|orphan| &orphan.resource)), [&resource]);
    delete_orphan(&bed, &live, &resource.replace("gone", "s1")).await.unwrap_err();
    delete_orphan(&bed, &live, &resource).await.unwrap();
    assert_eq!(bed.get(&path)["tags"]["k8s-azure-service"], "shop/s1");
    bed.delete(&live[0]).await.unwrap();
    bed.assert_nothing_is_left();
}
