//! Making, editing and deleting one Service.

use futures::future::join_all;
use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_service_is_made_in_one_write_with_stocks_names_and_leaves_nothing() {
    let bed = Bed::new("create-monitor=true");
    let web = bed.serve(service(1, &[80], &[])).await;
    assert_eq!(bed.writes(), ["POST loadbalancers", "POST floatingips"]);
    assert_eq!(bed.served(), set(["TCP 80 > TCP .2:30010 .3:30010 .4:30010"]));
    let (name, balancer) = ("kube_service_prod_shop_s1", bed.only("loadbalancers"));
    assert_eq!((id_of(&web), &balancer["name"]), (text(&balancer["id"]), &json!(name)));
    assert_eq!(balancer["tags"], json!([name, "cloudgate_cluster_first"]));
    assert_eq!(balancer["description"], "Kubernetes external service shop/s1 from cluster prod");
    for (collection, role) in [("listeners", "listener"), ("pools", "pool"), ("healthmonitors", "monitor")] {
        assert_eq!(bed.only(collection)["name"], format!("{role}_0_{name}"));
    }
    let floating = bed.only("floatingips");
    assert_eq!(
        floating["description"],
        "Floating IP for Kubernetes external service shop/s1 from cluster prod"
    );
    assert_eq!(web.ingress, [Ingress::at(text(&floating["floating_ip_address"]))]);
    assert_eq!(web.annotations[&full_name("load-balancer-address")], web.ingress[0].ip);
    let request = GetRequest { cluster: Some(bed.cluster.clone()), service: Some(service(1, &[], &[])) };
    assert_eq!(bed.api.get(Request::new(request)).await.unwrap().into_inner().ingress, web.ingress);
    bed.assert_settled(&[&web]).await;

    bed.delete(&web).await.unwrap();
    assert_eq!(bed.writes(), ["DELETE floatingips", "DELETE loadbalancers"]);
    bed.assert_nothing_is_left();
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.writes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn edits_touch_only_what_differs_and_keep_the_address() {
    let bed = Bed::new("");
    let mut web = bed.serve(service(1, &[80, 443], &[])).await;
    let address = web.ingress.clone();
    type Edit = fn(&mut Service);
    let edits: [(Edit, &[&str]); 7] = [
        (
            |web| web.ports[1].port = 8443,
            &["POST listeners", "POST pools", "PUT members", "DELETE pools", "DELETE listeners"],
        ),
        (|web| drop(web.ports.remove(0)), &["DELETE pools", "DELETE listeners"]),
        (|web| web.ports[0].node_port = 31000, &["PUT members"]),
        (|web| web.client_ip_affinity = true, &["PUT pools"]),
        (|web| web.source_ranges = vec![" 203.0.113.9/24".into(), "fd00::/8".into()], &["PUT listeners"]),
        (
            |web| *web = annotated(web.clone(), &[("proxy-protocol", "v2")]),
            &[
                "PUT loadbalancers",
                "POST pools",
                "PUT members",
                "PUT listeners",
                "PUT loadbalancers",
                "DELETE pools",
            ],
        ),
        (
            |web| *web = annotated(web.clone(), &[("proxy-protocol", "false"), ("x-forwarded-for", "true")]),
            &[
                "PUT loadbalancers",
                "POST listeners",
                "POST pools",
                "PUT members",
                "DELETE listeners",
                "POST listeners",
                "PUT loadbalancers",
                "DELETE pools",
                "DELETE listeners",
            ],
        ),
    ];
    for (edit, writes) in edits {
        edit(&mut web);
        bed.writes();
        web = bed.serve(web).await;
        assert_eq!(bed.writes(), writes);
        bed.assert_settled(&[&web]).await;
    }
    assert_eq!((bed.served(), web.ingress), (set(["HTTP 8443 > HTTP .2:31000 .3:31000 .4:31000"]), address));
    assert_eq!(bed.only("listeners")["allowed_cidrs"], json!(["203.0.113.0/24"]));
    assert_eq!(bed.only("pools")["session_persistence"]["type"], "SOURCE_IP");
}

#[tokio::test(start_paused = true)]
async fn the_monitor_follows_the_protocol_the_traffic_policy_and_what_octavia_can_do() {
    let cases = [
        (Protocol::Tcp, false, 28, "", "TCP"),
        (Protocol::Udp, false, 28, "", "UDP-CONNECT"),
        (Protocol::Sctp, false, 28, "", "SCTP"),
        (Protocol::Tcp, true, 28, "", "HTTP"),
        (Protocol::Udp, true, 16, "", "HTTP"),
        (Protocol::Udp, true, 15, "", "UDP-CONNECT"),
        (Protocol::Tcp, true, 28, OVN, "TCP"),
        (Protocol::Tcp, true, 0, "", "HTTP"),
    ];
    for (protocol, local_traffic_only, octavia_minor, config, kind) in cases {
        let bed = Bed::with(Settings { octavia_minor, ..Settings::default() }, config);
        let mut web = service(1, &[53], &[MONITOR]);
        web.ports[0].set_protocol(protocol);
        let web = Service { local_traffic_only, health_check_node_port: 32000, ..bed.serve(web).await };
        let is_blind = local_traffic_only && kind == "UDP-CONNECT";
        let unserved = bed.ensure(&web).await.unwrap().unserved;
        assert_eq!(reasons(&unserved), Vec::from_iter(is_blind.then_some("NoHealthMonitor")));
        let monitor = bed.only("healthmonitors");
        let member = &bed.simulator.all(&format!("members/{}", text(&monitor["pool_id"])))[0];
        let expected =
            if kind == "HTTP" { json!([kind, "/healthz", 32000]) } else { json!([kind, null, null]) };
        assert_eq!(json!([monitor["type"], monitor["url_path"], member["monitor_port"]]), expected);
        bed.assert_settled(&[&web]).await;
        bed.delete(&web).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn serial_mode_and_no_cascade_write_piece_by_piece() {
    let bed = Bed::new(&format!("{SERIAL}\ncascade-delete=false"));
    let web = bed.serve(service(1, &[80], &[MONITOR])).await;
    let made = [
        "loadbalancers",
        "listeners",
        "pools",
        "members",
        "members",
        "members",
        "healthmonitors",
        "floatingips",
    ];
    assert_eq!(bed.writes(), made.map(|collection| format!("POST {collection}")));
    let members = bed.simulator.all(&format!("members/{}", text(&bed.only("pools")["id"])));
    assert_eq!(members[0]["name"], "member_node-0_10.0.0.2_30010");
    bed.assert_settled(&[&web]).await;
    bed.delete(&web).await.unwrap();
    assert_eq!(
        bed.writes(),
        ["floatingips", "pools", "listeners", "loadbalancers"].map(|one| format!("DELETE {one}"))
    );
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_is_refused_by_name_before_any_write_and_does_not_stop_a_deletion() {
    let cases: [Annotations<'_>; 14] = [
        &[(ID, "the one of shop")],
        &[("proxy-protocol", "V2"), MONITOR],
        &[("connection-limit", "-5")],
        &[("health-monitor-max-retries", "50"), MONITOR],
        &[("service.beta.kubernetes.io/load-balancer-source-ranges", ",")],
        &[(INTERNAL.0, "yes")],
        &[("keep-floatingip", "always")],
        &[("class", "gold")],
        &[("lb-method", "random")],
        &[("x-forwarded-for", "true"), ("proxy-protocol", "v1")],
        &[("floating-subnet", "~(")],
        &[("default-tls-container-ref", "https://keys/v1/containers/gone")],
        &[("service.beta.kubernetes.io/load-balancer-source-ranges", "10.0.0.0/8,office")],
        &[("service.beta.kubernetes.io/load-balancer-source-ranges", "fd00::/8")],
    ];
    for annotations in cases {
        let bed = Bed::new("");
        let web = annotated(bed.serve(service(1, &[80], &[])).await, annotations);
        bed.writes();
        assert_eq!(bed.ensure(&web).await.unwrap_err().detail().field, full_name(annotations[0].0));
        assert_eq!(bed.writes(), [""; 0]);
        bed.delete(&web).await.unwrap();
        assert_eq!(bed.census()[..5], [0, 0, 0, 0, usize::from(annotations[0].0 == "keep-floatingip")]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_ignored_gets_a_warning_but_source_ranges_are_never_ignored() {
    let bed = Bed::new(OVN);
    let web = service(
        1,
        &[80],
        &[("conection-limit", "5"), ("availability-zone", "a"), ("connection-limit", "many")],
    );
    let warnings = bed.ensure(&web).await.unwrap().warnings;
    assert_eq!(
        reasons(&warnings),
        ["UnknownAnnotation", "LoadBalancerAvailabilityZonesIgnored", "InvalidAnnotation"]
    );
    let failure = bed.ensure(&Service { source_ranges: vec!["10.0.0.0/8".into()], ..web }).await.unwrap_err();
    assert_eq!(failure.detail().field, "spec.loadBalancerSourceRanges");
}

#[tokio::test(start_paused = true)]
async fn too_many_source_ranges_are_refused_before_any_write() {
    let bed = Bed::new("");
    let source_ranges = (0..4001).map(|at| format!("10.{}.{}.1/32", at / 256, at % 256)).collect();
    let failure = bed.ensure(&Service { source_ranges, ..service(1, &[80], &[]) }).await.unwrap_err();
    assert!(failure.to_string().contains("more than 4000 ranges"), "{failure}");
    assert_eq!(bed.writes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn separate_load_balancers_are_made_at_once_and_share_their_reads() {
    let mut costs = Vec::new();
    for count in [1, 50] {
        let write_time = std::time::Duration::from_secs(5);
        let (bed, began) =
            (Bed::with(Settings { write_time, page_size: 20, ..Settings::default() }, ""), Instant::now());
        join_all((0..count).map(|number| bed.serve(service(number, &[80], &[])))).await;
        let records = bed.simulator.take_records();
        let reads =
            records.iter().filter(|record| record.method == "GET" && !record.path.ends_with("members"));
        costs.push((began.elapsed(), reads.count()));
        assert_eq!(bed.served().len(), count as usize);
    }
    assert!(costs[1].0 < costs[0].0.mul_f64(1.2) && costs[1].1 < 3 * costs[0].1, "{costs:?}");
}

#[tokio::test(start_paused = true)]
async fn an_empty_provider_leaves_the_choice_to_octavia() {
    for (config, expected) in [("lb-provider=", "octavia"), ("lb-provider=\"\"", "octavia"), ("", "amphora")]
    {
        let bed = Bed::with(Settings { default_provider: "octavia".into(), ..Settings::default() }, config);
        let web = bed.serve(service(1, &[80], &[])).await;
        assert_eq!(bed.only("loadbalancers")["provider"], expected, "{config}");
        bed.assert_settled(&[&web]).await;
    }
}
