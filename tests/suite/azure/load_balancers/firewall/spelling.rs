//! A restriction that is misspelt exposes nothing.

use super::*;

const DOMAIN: &str = "service.beta.kubernetes.io";

fn with_key(mut service: Service, key: &str, value: &str) -> Service {
    service.annotations.insert(key.replace("DOMAIN", DOMAIN), value.into());
    service
}

#[tokio::test(start_paused = true)]
async fn a_new_service_with_a_near_miss_is_refused_with_the_right_spelling() {
    let cases = [
        ("DOMAIN/azure-loadbalancer-internal", INTERNAL.0),
        ("DOMAIN/Azure-Load-Balancer-Internal", INTERNAL.0),
        ("service.kubernetes.io/azure-load-balancer-internal", INTERNAL.0),
        ("DOMAIN/azure-internal-load-balancer", INTERNAL.0),
        ("DOMAIN.azure-load-balancer-internal", INTERNAL.0),
        ("DOMAIN/azure-allowed-ip-range", RANGES),
        ("DOMAIN/allowed-ip-ranges", RANGES),
        ("DOMAIN/azure-load-balancer-source-ranges", "load-balancer-source-ranges"),
        ("loadBalancerSourceRanges", "load-balancer-source-ranges"),
        ("DOMAIN/azure-allow-service-tags", "azure-allowed-service-tags"),
        ("DOMAIN/azure-deny-all-except-source-ranges", DENY.0),
        ("DOMAIN/port_80_no-lb-rule", "port_80_no_lb_rule"),
    ];
    let bed = Bed::new().await;
    for (typed, right) in cases {
        let refusal = bed.refusal(&with_key(service(1, &[80], &[]), typed, "true"), &[]).await.to_string();
        assert!(refusal.ends_with(&format!("{DOMAIN}/{right}")), "{refusal}");
    }
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_new_service_with_a_misspelt_value_for_internal_is_refused() {
    let bed = Bed::new().await;
    for value in ["True", "TRUE", "true ", "yes", "1", ""] {
        let refusal = bed.refusal(&service(1, &[80], &[(INTERNAL.0, value)]), &[]).await;
        assert_eq!(refusal.detail().field, format!("{DOMAIN}/{}", INTERNAL.0));
    }
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_served_service_with_a_near_miss_gets_a_warning_and_can_still_be_edited() {
    for typed in ["azure-loadbalancer-internal", "azure-allowed-ip-range"] {
        let bed = Bed::new().await;
        let web = bed.serve(service(1, &[80], &[]), &[]).await;
        let outcome = bed.send(Bed::request(&edited(&web, &[81], &[(typed, "true")]), &[])).await.unwrap();
        assert!(reasons(&outcome.warnings).contains(&"MisspeltAnnotation"));
        assert_eq!(bed.state().served(), set([format!("Tcp {}:81", address_of(&web))]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slip_that_replaces_a_restriction_in_force_does_not_lift_it() {
    let subnet = ("azure-load-balancer-internal-subnet", "frontends");
    let cases: [[Annotations<'_>; 2]; 11] = [
        [&[INTERNAL], &[(INTERNAL.0, "")]],
        [&[INTERNAL], &[("azure-private", "true")]],
        [&[OFFICE], &[("azure-allowed-ips", OFFICE.1)]],
        [&[INTERNAL], &[("azure-loadbalancer-internal", "true")]],
        [&[INTERNAL], &[(INTERNAL.0, "True")]],
        [&[INTERNAL, subnet], &[INTERNAL, ("azure-load-balancer-internal-subnets", subnet.1)]],
        [&[OFFICE], &[("azure-allowed-ip-range", OFFICE.1)]],
        [&[OFFICE, NO_FLOATING_IP], &[("azure-allowed-ip-range", OFFICE.1), NO_FLOATING_IP]],
        [&[OFFICE, DENY], &[OFFICE, ("azure-deny-all-except-source-ranges", "true")]],
        [&[INTERNAL, OFFICE, DENY], &[INTERNAL, ("azure-allowed-ip-range", OFFICE.1), DENY]],
        [&[("port_22_no_lb_rule", "true")], &[("port_22_no_lb_rules", "true")]],
    ];
    for [right, slipped] in cases {
        let bed = Bed::new().await;
        let web = bed.serve(service(1, &[80, 22], right), &[]).await;
        bed.writes();
        bed.refusal(&edited(&web, &[80, 22], slipped), &[]).await;
        assert!(bed.writes().is_empty(), "{slipped:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn annotations_for_other_clouds_and_products_are_no_near_misses() {
    let mut web = service(
        1,
        &[80],
        &[("aws-load-balancer-internal", "true"), ("openstack-internal-load-balancer", "true")],
    );
    web.annotations.insert("nginx.ingress.kubernetes.io/whitelist-source-range".into(), OFFICE.1.into());
    assert_eq!(Bed::new().await.send(Bed::request(&web, &[])).await.unwrap().warnings, []);
}

#[tokio::test(start_paused = true)]
async fn a_slip_in_a_key_that_chooses_the_address_does_not_cost_the_address() {
    let cases = [
        ("azure-load-balancer-resource-group", "azure-loadbalancer-resource-group", "edge"),
        ("azure-pip-name", "azure-pip-nmae", "mine"),
        ("azure-load-balancer-ipv4", "azure-load-balancer-ip", "198.51.100.1"),
    ];
    for (right, typed, value) in cases {
        let bed = Bed::new().await;
        bed.simulator.add_group("edge");
        add_address(&bed.simulator, GROUP, "mine", "198.51.100.1", "Standard", json!({}));
        let web = bed.serve(service(1, &[80], &[(right, value)]), &[]).await;
        bed.writes();
        let refusal = bed.refusal(&edited(&web, &[80], &[(typed, value)]), &[]).await.to_string();
        assert!(refusal.ends_with(right) && bed.writes().is_empty(), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_key_stops_no_edit_that_leaves_the_service_restricted_nor_a_repair() {
    let unknown = ("azure-something-new", "true");
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[unknown]), &[]).await;
    bed.edit_rules(Vec::clear);
    bed.serve(web.clone(), &[]).await;
    bed.serve(edited(&web, &[80], &[unknown, OFFICE]), &[]).await;
    bed.serve(edited(&web, &[80], &[unknown, (RANGES, "198.51.100.0/24")]), &[]).await;
    assert!(bed.lets_in(STRANGER, address_of(&web), 80) && !bed.lets_in(EMPLOYEE, address_of(&web), 80));
}

#[tokio::test(start_paused = true)]
async fn a_lookalike_that_replaces_a_restriction_lifts_nothing() {
    let subnet = ("azure-load-balancer-internal-subnet", "frontends");
    let bed = Bed::new().await;
    let inner = bed.serve(service(1, &[80], &[INTERNAL, subnet]), &[]).await;
    let web = bed.serve(service(2, &[80], &[OFFICE]), &[]).await;
    bed.writes();
    for (served, lookalike) in [
        (&inner, ("aws-load-balancer-internal", "true")),
        (&inner, ("aws-load-balancer-scheme", "internal")),
        (&inner, subnet),
        (&web, ("aws-load-balancer-inbound-cidrs", OFFICE.1)),
    ] {
        let refusal = bed.refusal(&edited(served, &[80], &[lookalike]), &[]).await.to_string();
        assert!(refusal.contains(lookalike.0) && bed.writes().is_empty(), "{refusal}");
    }
    let refusal = bed.refusal(&service(3, &[80], &[subnet]), &[]).await.to_string();
    assert!(refusal.contains(subnet.0) && bed.writes().is_empty(), "{refusal}");
    let public = bed.serve(edited(&inner, &[80], &[(INTERNAL.0, "false"), subnet]), &[]).await;
    assert!(bed.lets_in(STRANGER, address_of(&public), 80));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_a_template_has_lost_lifts_no_restriction_and_moves_no_address() {
    let cases: [(Annotations<'_>, (&str, &str)); 7] = [
        (&[], ("azure-pip-name", "users")),
        (&[], ("azure-load-balancer-ipv4", "198.51.100.7")),
        (&[], ("azure-load-balancer-resource-group", "addresses")),
        (&[INTERNAL], ("azure-load-balancer-internal-subnet", "frontends")),
        (&[], ("azure-disable-load-balancer-nsg-rule", "true")),
        (&[OFFICE], DENY),
        (&[], ("port_81_no_lb_rule", "true")),
    ];
    for (others, (key, value)) in cases {
        let bed = Bed::new().await;
        bed.simulator.add_group("addresses");
        add_address(&bed.simulator, GROUP, "users", "198.51.100.7", "Standard", json!({}));
        let web = bed.serve(service(1, &[80, 81], &[others, &[(key, value)]].concat()), &[]).await;
        bed.writes();
        let refusal = bed.refusal(&edited(&web, &[80, 81], &[others, &[(key, "")]].concat()), &[]).await;
        assert!(refusal.to_string().contains(&format!("{key} is empty")), "{refusal}");
        assert!(bed.writes().is_empty(), "{key}");

        // Once the Service does without it, an empty value changes nothing.
        let web = bed.serve(edited(&web, &[80, 81], others), &[]).await;
        let harmless = edited(&web, &[80, 81], &[others, &[(key, "")]].concat());
        let outcome = bed.send(Bed::request(&harmless, &[])).await.unwrap();
        assert_eq!((reasons(&outcome.warnings), &outcome.ingress), (vec!["EmptyAnnotation"], &web.ingress));
    }
}
