//! Floating IPs and the published address.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_users_address_is_attached_never_taken_from_another_port_and_never_deleted() {
    let bed = Bed::new("");
    bed.make_floating_ip("198.18.7.7");
    let web = bed.serve(asking("198.18.7.7", service(1, &[80], &[]))).await;
    assert_eq!(web.ingress[0].ip, "198.18.7.7");
    bed.writes();
    assert_eq!(reason(bed.ensure(&asking("198.18.7.7", service(2, &[80], &[]))).await), "AddressInUse");
    let outcome = bed.ensure(&asking("198.18.7.8", web.clone())).await.unwrap();
    assert_eq!((reasons(&outcome.unserved), &outcome.ingress), (vec!["LoadBalancerIPIgnored"], &web.ingress));
    assert_eq!(bed.writes(), [""; 0]);
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.census(), [0, 0, 0, 0, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_is_taken_between_the_read_and_the_write_stays_where_it_is() {
    let bed = Bed::new("");
    let target = format!("/network/v2.0/floatingips/{}", text(&bed.make_floating_ip("198.18.7.7")["id"]));
    let port = bed.node_ports()[0]["id"].clone();
    let body = json!({"floatingip": {"port_id": port}});
    let take = move |simulator: &Simulator| drop(simulator.call("PUT", &target, body.clone()).unwrap());
    bed.simulator.inject(Fault::on("PUT", "floatingips", Effect::Before(std::sync::Arc::new(take))).times(1));
    assert_eq!(reason(bed.ensure(&asking("198.18.7.7", service(1, &[80], &[]))).await), "AddressInUse");
    assert_eq!(bed.only("floatingips")["port_id"], port);
}

#[tokio::test(start_paused = true)]
async fn turning_internal_deletes_the_address_or_with_keep_detaches_it() {
    for keep in ["false", "true"] {
        let bed = Bed::new("");
        let web = bed.serve(service(1, &[80], &[("keep-floatingip", keep)])).await;
        let inside = bed.serve(annotated(web.clone(), &[INTERNAL])).await;
        assert_eq!(inside.ingress[0].ip, text(&bed.only("loadbalancers")["vip_address"]));
        let ports = Vec::from_iter(bed.simulator.all("floatingips").iter().map(|one| one["port_id"].clone()));
        assert_eq!(ports, Vec::from_iter((keep == "true").then_some(Value::Null)));
        bed.assert_settled(&[&inside]).await;

        let outside = bed.serve(annotated(inside, &[(INTERNAL.0, "false")])).await;
        assert_eq!(bed.writes(), ["POST floatingips"]);
        bed.delete(&outside).await.unwrap();
        assert_eq!(bed.census()[4], 2 * usize::from(keep == "true"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_internal_or_ipv6_service_gets_the_vip_that_it_asks_for() {
    let bed = Bed::new("");
    let inside = bed.serve(asking("10.0.9.9", service(1, &[80], &[INTERNAL]))).await;
    let families = vec![IpFamily::Ipv6.into(), IpFamily::Ipv4.into()];
    let six =
        bed.serve(Service { ip_families: families, ..asking("fd00:1::99", service(2, &[81], &[])) }).await;
    assert_eq!([&inside.ingress[0].ip, &six.ingress[0].ip], ["10.0.9.9", "fd00:1::99"]);
    assert!(bed.served().contains("TCP 81 > TCP fd00:1::2:30020 fd00:1::3:30020 fd00:1::4:30020"));
    assert_eq!(bed.census()[4], 0);
    bed.assert_settled(&[&inside, &six]).await;
}

#[tokio::test(start_paused = true)]
async fn matching_subnets_are_tried_in_turn_and_a_class_beats_the_annotation() {
    let bed = Bed::new("[LoadBalancerClass \"edge\"]\nfloating-subnet=edge-*");
    for (name, cidr) in [("edge-1", "203.0.113.0/30"), ("edge-2", "203.0.113.8/30")] {
        bed.make("subnet", json!({"network_id": PUBLIC_NETWORK, "name": name, "cidr": cidr}));
    }
    let edge = |number| service(number, &[80], &[("class", "edge"), ("floating-subnet", "public-a")]);
    assert_eq!(bed.serve(edge(1)).await.ingress[0].ip, "203.0.113.2");
    assert_eq!(bed.serve(edge(2)).await.ingress[0].ip, "203.0.113.10");
    assert_eq!(reason(bed.ensure(&edge(3)).await), "QuotaExceeded");
    bed.delete(&edge(3)).await.unwrap();
    assert_eq!(bed.census()[0], 2, "one that never got an address is still found");
}

#[tokio::test(start_paused = true)]
async fn without_an_external_network_it_is_internal_but_not_because_a_list_failed() {
    let (bed, web) = (Bed::new(""), service(1, &[80], &[]));
    bed.simulator.inject(Fault::on("GET", "/networks", Effect::Refuse(403)).times(1));
    assert_eq!(reason(bed.ensure(&web).await), "CloudAccessDenied");
    bed.simulator.edit("networks", PUBLIC_NETWORK, |network| network["router:external"] = false.into());
    let outcome = bed.ensure(&web).await.unwrap();
    assert_eq!(
        (reasons(&outcome.unserved), &outcome.ingress[0].ip[..]),
        (vec!["LoadBalancerForcedInternal"], "10.0.0.5")
    );
}

#[tokio::test(start_paused = true)]
async fn an_address_that_was_kept_outlives_a_service_that_once_asked_for_it() {
    let bed = Bed::new("");
    let first = bed.serve(service(1, &[80], &[("keep-floatingip", "true")])).await;
    bed.delete(&first).await.unwrap();
    let address = first.ingress[0].ip.clone();
    let second = bed.serve(Service { load_balancer_ip: address.clone(), ..service(2, &[80], &[]) }).await;
    bed.delete(&Service { load_balancer_ip: String::new(), ..second }).await.unwrap();
    assert_eq!(bed.only("floatingips")["floating_ip_address"], address);
}
