//! An edit that is refused leaves the Service served as before.

use super::*;

const ROUTED: (&str, &str) = (IP_TAGS, "RoutingPreference=Internet");

#[tokio::test(start_paused = true)]
async fn ip_tags_that_arm_refuses_leave_the_address_served() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[(LABEL, "shop")])).await;
    let before = bed.state();
    let mistyped = annotated(&web, &[(LABEL, "shop"), (IP_TAGS, "RoutingPreferenc=Internet")]);
    assert_eq!(bed.ensure(&mistyped).await.unwrap_err().detail().cloud_code, "InvalidIpTag");
    assert_eq!(bed.state(), before);
}

#[tokio::test(start_paused = true)]
async fn a_routing_preference_that_does_not_exist_leaves_the_address_served() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[])).await;
    let before = bed.state();
    bed.ensure(&annotated(&web, &[(IP_TAGS, "RoutingPreference=Internt")])).await.unwrap_err();
    assert_eq!(bed.state(), before);
}

#[tokio::test(start_paused = true)]
async fn new_ip_tags_end_on_stocks_name_with_the_label_wherever_the_process_dies() {
    for writes in 1.. {
        let bed = Bed::new().await;
        let web = serve(&bed, &service(1, &[80], &[(LABEL, "shop")])).await;
        let edited = annotated(&web, &[(LABEL, "shop"), ROUTED]);
        let Some(bed) = killed_after(&bed, writes, &edited).await else { break };
        assert_eq!(bed.state().served().len(), 1, "after {writes} writes");
        let edited = serve(&bed, &edited).await;
        let public = bed.get(&format!("publicIPAddresses/prod-{}", prefix(1)));
        assert_eq!(bed.state().of_kind("publicIPAddresses"), [&public], "after {writes} writes");
        assert_eq!(public["properties"]["ipTags"][0]["tag"], "Internet");
        assert_eq!(labels(&bed), [(address(&edited).into(), "shop".into())].into());
        assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{}:80", address(&edited))]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stand_in_is_published_and_kept_if_the_usual_name_cannot_be_made_again() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[])).await;
    let usual = format!("publicIPAddresses/prod-{}?", prefix(1));
    bed.simulator.inject(Fault::on("PUT", &usual, Effect::refuse(400, "PublicIPCountLimitReached")));
    let outcome = bed.send(Bed::request(&annotated(&web, &[ROUTED]), &[])).await.unwrap();
    let edited = Service { ingress: outcome.ingress, ..annotated(&web, &[ROUTED]) };
    assert_eq!(bed.state().served(), set([format!("Tcp {}:80", address(&edited))]));
    bed.writes();
    assert_eq!(serve(&bed.restarted().await, &edited).await, edited);
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_refused_choice_of_address_leaves_the_service_as_it_was() {
    let no_range = network_id(GROUP, "publicIPPrefixes/none");
    let cases: [[Annotations<'_>; 2]; 9] = [
        [&[], &[("azure-pip-prefix-id", &no_range)]],
        [&[], &[(PIP_NAME, "none")]],
        [&[], &[(LABEL, "Not a label")]],
        [&[], &[(PIP_NAME, "mine"), (LABEL, "Not a label")]],
        [&[], &[("azure-load-balancer-resource-group", "egde")]],
        [&[], &[INTERNAL, (FIXED, "10.224.0.1")]],
        [&[INTERNAL], &[(IP_TAGS, "Typo=1")]],
        [&[INTERNAL], &[INTERNAL, (SUBNET, "none")]],
        [&[INTERNAL], &[INTERNAL, (SUBNET, "frontends"), (FIXED, "10.225.0.1")]],
    ];
    for [working, refused] in cases {
        let bed = Bed::new().await;
        add_users_address(&bed, "mine", "203.0.113.10");
        let web = serve(&bed, &service(1, &[80], working)).await;
        let before = bed.state();
        bed.ensure(&annotated(&web, refused)).await.unwrap_err();
        assert_eq!(bed.state(), before, "{refused:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_old_address_is_put_back_if_the_security_group_cannot_open_the_new_one() {
    let private = [INTERNAL, OFFICE, (FIXED, "10.224.9.1")];
    let cases: [[Annotations<'_>; 2]; 3] =
        [[&[], &[(PIP_NAME, "mine")]], [&[], &[ROUTED]], [&private[..2], &private]];
    for [working, refused] in cases {
        let bed = Bed::new().await;
        add_users_address(&bed, "mine", "203.0.113.10");
        let web = serve(&bed, &service(1, &[80], working)).await;
        let before = traffic(&bed);
        bed.simulator.inject(Fault::on("PUT", "networkSecurityGroups", Effect::refuse(409, "ScopeLocked")));
        bed.ensure(&annotated(&web, refused)).await.unwrap_err();
        assert_eq!(traffic(&bed), before, "{refused:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_sides_closes_nothing_until_the_new_side_has_nodes() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[])).await;
    let [served, open] = traffic(&bed);
    let refusal = Effect::refuse(403, "AuthorizationFailed");
    bed.simulator.inject(Fault::on("PUT", "prod-internal/backendAddressPools", refusal));
    bed.ensure(&annotated(&web, &[INTERNAL])).await.unwrap_err();
    assert!(bed.state().served().is_superset(&served));
    assert!(bed.state().security().is_superset(&open));
}

#[tokio::test(start_paused = true)]
async fn a_new_address_is_published_if_only_the_old_ones_deletion_is_refused() {
    let bed = Bed::new().await;
    add_users_address(&bed, "mine", "203.0.113.10");
    let web = serve(&bed, &service(1, &[80], &[])).await;
    bed.simulator.inject(Fault::on("DELETE", "publicIPAddresses", Effect::refuse(409, "ScopeLocked")));
    let outcome = bed.send(Bed::request(&annotated(&web, &[(PIP_NAME, "mine")]), &[])).await.unwrap();
    assert_eq!(outcome.ingress, [Ingress::at("203.0.113.10")]);
    assert!(outcome.unserved[0].message.contains("ScopeLocked"));
}

#[tokio::test(start_paused = true)]
async fn a_link_keeps_its_connections_when_a_new_address_is_refused() {
    let bed = Bed::new().await;
    let inner = without_nodes(&bed, &service(1, &[80], &[INTERNAL, LINK])).await.unwrap();
    let link = network_id(GROUP, &format!("privateLinkServices/pls-{}", prefix(1)));
    bed.simulator.connect_endpoint(&link, "customer").unwrap();
    let before = bed.state();
    without_nodes(&bed, &annotated(&inner, &[INTERNAL, LINK, (FIXED, "10.224.0.1")])).await.unwrap_err();
    assert_eq!(bed.state(), before);
}

#[tokio::test(start_paused = true)]
async fn a_link_keeps_its_connections_when_the_subnet_that_it_is_in_gets_named() {
    let bed = Bed::new().await;
    let inner = without_nodes(&bed, &service(1, &[80], &[INTERNAL, LINK])).await.unwrap();
    let link = network_id(GROUP, &format!("privateLinkServices/pls-{}", prefix(1)));
    bed.simulator.connect_endpoint(&link, "customer").unwrap();
    let edited = annotated(&inner, &[INTERNAL, LINK, (SUBNET, "nodes")]);
    assert_eq!(without_nodes(&bed, &edited).await.unwrap(), edited);
    assert_eq!(bed.names("privateEndpointConnections").len(), 1);
}

fn in_families(served: &Service, families: &[IpFamily]) -> Service {
    Service { ip_families: families.iter().map(|family| (*family).into()).collect(), ..served.clone() }
}

async fn dual_stack_bed() -> Bed {
    Bed::on(Simulator::with_dual_stack_cluster(Settings::default()).unwrap(), json!({})).await
}

#[tokio::test(start_paused = true)]
async fn a_public_ipv6_address_stays_when_ipv4_comes_and_goes() {
    let bed = dual_stack_bed().await;
    let single = without_nodes(&bed, &in_families(&service(1, &[80], &[]), &[IpFamily::Ipv6])).await.unwrap();
    let both = without_nodes(&bed, &in_families(&single, &[IpFamily::Ipv6, IpFamily::Ipv4])).await.unwrap();
    assert!(both.ingress.len() == 2 && both.ingress.contains(&single.ingress[0]));
    assert_eq!(without_nodes(&bed, &in_families(&both, &[IpFamily::Ipv6])).await.unwrap(), single);
    assert_eq!(bed.state().of_kind("publicIPAddresses").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_private_ipv6_address_serves_throughout_the_loss_of_ipv4() {
    for writes in 1.. {
        let bed = dual_stack_bed().await;
        let both = in_families(&service(1, &[80], &[INTERNAL]), &[IpFamily::Ipv6, IpFamily::Ipv4]);
        let both = without_nodes(&bed, &both).await.unwrap();
        let ipv6 = &both.ingress.iter().find(|ingress| ingress.ip.contains(':')).unwrap().ip;
        let Some(bed) = killed_after(&bed, writes, &in_families(&both, &[IpFamily::Ipv6])).await else {
            break;
        };
        assert_eq!(bed.state().served(), set([format!("Tcp {ipv6}:80")]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_label_that_fails_after_it_was_accepted_is_taken_back() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[(LABEL, "shop")])).await;
    bed.simulator.inject(Fault::on("PUT", "publicIPAddresses", fails_later()).with_body("reserved"));
    bed.ensure(&annotated(&web, &[(LABEL, "reserved")])).await.unwrap_err();
    assert_eq!(labels(&bed)[address(&web)], "shop");
    serve(&bed, &service(2, &[80], &[])).await;
}

#[tokio::test(start_paused = true)]
async fn a_change_of_ip_tags_leaves_no_address_wherever_it_is_cut_off_even_if_lists_are_empty() {
    for writes in 1.. {
        let bed = Bed::new().await;
        let web = serve(&bed, &service(1, &[80], &[])).await;
        let edited = annotated(&web, &[(IP_TAGS, "RoutingPreference=Internet")]);
        let Some(bed) = killed_after(&bed, writes, &edited).await else {
            assert!(writes > 4);
            break;
        };
        bed.simulator.inject(Fault::on("GET", "Microsoft.Network", Effect::EmptyList));
        bed.delete(&edited).await.unwrap();
        assert_eq!(bed.state().leftovers(), [""; 0], "after {writes} writes");
    }
}
