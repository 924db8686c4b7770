//! What keeps a Service that has an address from being ready.

use super::*;

async fn unserved(bed: &Bed, request: EnsureRequest) -> Vec<Warning> {
    let outcome = bed.send(request).await.unwrap();
    assert_eq!(outcome.ingress.len(), 1);
    outcome.unserved
}

#[tokio::test(start_paused = true)]
async fn a_service_whose_pool_is_empty_is_not_served_until_a_node_joins() {
    let bed = Bed::new().await;
    let web = service(1, &[80], &[]);
    let no_nodes = EnsureRequest { nodes: Some(nodes([])), ..Bed::request(&web, &[]) };
    assert_eq!(reasons(&unserved(&bed, no_nodes).await), ["NoBackends"]);
    serve(&bed, &web).await;
}

#[tokio::test(start_paused = true)]
async fn an_ipv6_service_on_nodes_without_ipv6_is_not_served() {
    let bed = Bed::on(Simulator::with_dual_stack_cluster(Settings::default()).unwrap(), json!({})).await;
    let web = Service { ip_families: vec![IpFamily::Ipv6.into()], ..service(1, &[80], &[]) };
    assert_eq!(reasons(&unserved(&bed, Bed::request(&web, &[])).await), ["NoBackends"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_arm_keeps_out_of_the_pool_is_a_step_left_out() {
    let bed = Bed::new().await;
    bed.simulator
        .inject(Fault::on("PUT", "backendAddressPools", Effect::refuse(400, "Odd")).with_body("node-1"));
    let reasons = unserved(&bed, Bed::request(&service(1, &[80], &[]), &[])).await;
    assert!(reasons[0].message.contains("node-1"));
}

#[tokio::test(start_paused = true)]
async fn ip_tags_that_a_pinned_address_cannot_get_are_a_step_left_out() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[])).await;
    let edited = annotated(&web, &[(FIXED, address(&web)), (IP_TAGS, "RoutingPreference=Internet")]);
    assert_eq!(reasons(&unserved(&bed, Bed::request(&edited, &[])).await), ["IpTagsNotApplied"]);
}

/// Adds an inbound rule, written as `access protocol source destination ports`, as an administrator would.
fn add_rule(bed: &Bed, priority: u32, rule: &str) {
    let [access, protocol, source, destination, ports] = Vec::from_iter(rule.split(' '))[..] else {
        panic!()
    };
    let properties = json!({
        "priority": priority, "direction": "Inbound", "access": access, "protocol": protocol,
        "sourceAddressPrefixes": Vec::from_iter(source.split('+').filter(|_| source.contains('+'))),
        "sourceAddressPrefix": (!source.contains('+')).then_some(source), "sourcePortRange": "*",
        "destinationAddressPrefix": destination, "destinationPortRange": ports,
    });
    tamper(&bed.simulator, "networkSecurityGroups/cluster-nsg", |group| {
        push(group, "securityRules", json!({"name": format!("admin-{priority}"), "properties": properties}));
    });
}

#[tokio::test(start_paused = true)]
async fn an_administrators_rule_that_keeps_out_all_clients_or_the_probes_is_named() {
    let own_rules = ("azure-disable-load-balancer-nsg-rule", "true");
    let lets_in_probes = (100, "Allow * AzureLoadBalancer * *");
    type Case<'a> = (Annotations<'a>, &'a [(u32, &'a str)], Option<&'a str>);
    let cases: &[Case<'_>] = &[
        (&[], &[(200, "Deny Tcp Internet * 80")], Some("admin-200")),
        (&[], &[lets_in_probes, (200, "Deny * * * *")], Some("admin-200")),
        (&[], &[(200, "Deny * 0.0.0.0/0 * 1-1000")], Some("admin-200")),
        (&[OFFICE], &[(200, "Deny Tcp Internet * 80")], Some("admin-200")),
        (&[OFFICE], &[(200, "Deny Tcp 198.51.0.0/16 * 80")], Some("admin-200")),
        (&[OFFICE], &[(200, "Deny Tcp 198.51.100.0/25+198.51.100.128/25 * 80")], Some("admin-200")),
        (&[NO_FLOATING_IP], &[(200, "Deny Tcp Internet 10.0.0.0/8 30000-32767")], Some("admin-200")),
        (&[INTERNAL], &[lets_in_probes, (4096, "Deny * * * *")], Some("admin-4096")),
        (&[], &[(4096, "Deny * * * *")], Some("health probes")),
        (&[], &[(200, "Deny * AzureLoadBalancer VirtualNetwork *")], Some("health probes")),
        (&[], &[lets_in_probes, (4096, "Deny * * * *")], None),
        (&[], &[(200, "Deny Tcp Internet * 22")], None),
        (&[], &[(200, "Deny Udp * * *")], None),
        (&[], &[(200, "Deny * 203.0.113.9 * *")], None),
        (&[], &[(200, "Deny * Internet 192.0.2.1 *")], None),
        (&[], &[(200, "Deny * Internet VirtualNetwork *")], None),
        (&[], &[(150, "Allow Tcp AzureFrontDoor.Backend * 80"), (200, "Deny * Internet * *")], None),
        (&[OFFICE], &[(200, "Deny Tcp 198.51.100.0/25 * 80")], None),
        (&[NO_FLOATING_IP], &[(200, "Deny Tcp Internet * 80")], None),
        (&[INTERNAL], &[(200, "Deny * Internet * *")], None),
        (&[INTERNAL], &[(100, "Allow * VirtualNetwork VirtualNetwork *"), (4096, "Deny * * * *")], None),
        (&[own_rules], &[(200, "Deny * * * *")], None),
    ];
    for (annotations, rules, named) in cases {
        let bed = Bed::new().await;
        rules.iter().for_each(|(priority, rule)| add_rule(&bed, *priority, rule));
        let causes = unserved(&bed, Bed::request(&service(1, &[80], annotations), &[])).await;
        let expected = Vec::from_iter(named.map(|_| "BlockedBySecurityRule"));
        assert_eq!(reasons(&causes), expected, "{annotations:?} {rules:?}");
        assert!(causes.iter().all(|cause| cause.message.contains(named.unwrap())), "{causes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_count_as_the_virtual_network_whatever_range_they_are_in() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[])).await;
    add_rule(&bed, 100, "Allow * AzureLoadBalancer VirtualNetwork *");
    add_rule(&bed, 4096, "Deny * * * *");
    let mut list = nodes(0..3);
    list.items
        .iter_mut()
        .zip(1..)
        .for_each(|(node, last)| node.internal_ips = vec![format!("198.18.0.{last}")]);
    let planned = PlanManyRequest {
        cluster: cluster(),
        items: vec![PlanItem { service: Some(web), ..PlanItem::default() }],
        nodes: Some(list),
        ..PlanManyRequest::default()
    };
    let result = bed.api.plan_many(Request::new(planned)).await.unwrap().into_inner().results.remove(0);
    assert_eq!((result.error, result.unserved), (None, vec![]));
}
