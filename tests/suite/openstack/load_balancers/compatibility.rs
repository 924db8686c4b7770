//! The tables of docs/openstack-load-balancers.md, row by row.

use cloudgate_loadbalancer::openstack::ANNOTATIONS;
use cloudgate_tests::process::repository;

use super::*;

/// Each row's kind, name and example, and the text that [`life`] shows only with that example.
const ORACLES: &[(&str, &str, &str, &str)] = &[
    (
        "annotation",
        "service.beta.kubernetes.io/openstack-internal-load-balancer",
        "true",
        r#"ip: "10.0.0.5""#,
    ),
    (
        "annotation",
        "service.beta.kubernetes.io/load-balancer-source-ranges",
        "192.0.2.0/24",
        r#""allowed_cidrs":["192.0.2.0/24"]"#,
    ),
    (
        "annotation",
        "load-balancer-id",
        "BALANCER",
        r#""tags":["kube_service_prod_shop_s2","cloudgate_cluster_first","kube_service_prod_shop_s1"]"#,
    ),
    ("annotation", "load-balancer-address", "198.18.7.7", r#"ip: "198.18.7.7""#),
    ("annotation", "class", "edge", r#"ip: "203.0.113.2""#),
    ("annotation", "port-id", "PORT", r#""vip_port_id":"PORT""#),
    ("annotation", "network-id", "NETWORK", r#""vip_network_id":"NETWORK""#),
    ("annotation", "subnet-id", "SUBNET", r#""vip_subnet_id":"SUBNET""#),
    ("annotation", "member-subnet-id", "SUBNET", r#""subnet_id":"SUBNET""#),
    ("annotation", "floating-network-id", "EXTERNAL", r#""floating_network_id":"EXTERNAL""#),
    ("annotation", "floating-subnet-id", "EDGE", r#"ip: "203.0.113.2""#),
    ("annotation", "floating-subnet", "edge-*", r#"ip: "203.0.113.2""#),
    ("annotation", "floating-subnet-tags", "&dmz,paid", r#"ip: "203.0.113.2""#),
    ("annotation", "keep-floatingip", "true", "left: 1"),
    ("annotation", "proxy-protocol", "v1", r#""protocol":"PROXY""#),
    ("annotation", "proxy-protocol", "v2", r#""protocol":"PROXYV2""#),
    ("annotation", "x-forwarded-for", "true", r#""X-Forwarded-For":"true""#),
    (
        "annotation",
        "default-tls-container-ref",
        "https://keys/v1/secrets/SECRET",
        r#""protocol":"TERMINATED_HTTPS""#,
    ),
    ("annotation", "enable-health-monitor", "true", r#""type":"TCP""#),
    ("annotation", "health-monitor-delay", "20", r#""delay":20"#),
    ("annotation", "health-monitor-timeout", "4", r#""timeout":4"#),
    ("annotation", "health-monitor-max-retries", "2", r#""max_retries":2"#),
    ("annotation", "health-monitor-max-retries-down", "5", r#""max_retries_down":5"#),
    ("annotation", "timeout-client-data", "60000", r#""timeout_client_data":60000"#),
    ("annotation", "timeout-member-connect", "2000", r#""timeout_member_connect":2000"#),
    ("annotation", "timeout-member-data", "60000", r#""timeout_member_data":60000"#),
    ("annotation", "timeout-tcp-inspect", "100", r#""timeout_tcp_inspect":100"#),
    ("annotation", "connection-limit", "500", r#""connection_limit":500"#),
    ("annotation", "lb-method", "LEAST_CONNECTIONS", r#""lb_algorithm":"LEAST_CONNECTIONS""#),
    ("annotation", "flavor-id", "FLAVOR", r#""flavor_id":"FLAVOR""#),
    ("annotation", "availability-zone", "az2", r#""availability_zone":"az2""#),
    ("annotation", "node-selector", "name=node-1", "members: 1"),
    ("annotation", "hostname", "shop.example.com", r#"hostname: "shop.example.com""#),
    ("key", "enabled", "false", "Unimplemented"),
    ("key", "lb-version", "v1", "only v2 is supported"),
    ("key", "lb-provider", "octavia", r#""provider":"octavia""#),
    ("key", "lb-method", "SOURCE_IP", r#""lb_algorithm":"SOURCE_IP""#),
    ("key", "internal-lb", "true", r#"ip: "10.0.0.5""#),
    ("key", "network-id", "NETWORK", r#""vip_network_id":"NETWORK""#),
    ("key", "subnet-id", "SUBNET", r#""vip_subnet_id":"SUBNET""#),
    ("key", "member-subnet-id", "SUBNET", r#""subnet_id":"SUBNET""#),
    ("key", "floating-network-id", "EXTERNAL", r#""floating_network_id":"EXTERNAL""#),
    ("key", "floating-subnet-id", "EDGE", r#"ip: "203.0.113.2""#),
    ("key", "floating-subnet", "!public-*", r#"ip: "203.0.113.2""#),
    ("key", "floating-subnet-tags", "dmz", r#"ip: "203.0.113.2""#),
    ("key", "flavor-id", "FLAVOR", r#""flavor_id":"FLAVOR""#),
    ("key", "availability-zone", "az2", r#""availability_zone":"az2""#),
    ("key", "node-selector", "name=node-1", "members: 1"),
    (
        "key",
        "default-tls-container-ref",
        "https://keys/v1/secrets/SECRET",
        r#""protocol":"TERMINATED_HTTPS""#,
    ),
    ("key", "container-store", "external", r#""protocol":"TERMINATED_HTTPS""#),
    ("key", "create-monitor", "true", r#""type":"TCP""#),
    ("key", "monitor-delay", "1m", r#""delay":60"#),
    ("key", "monitor-timeout", "4s", r#""timeout":4"#),
    ("key", "monitor-max-retries", "2", r#""max_retries":2"#),
    ("key", "monitor-max-retries-down", "5", r#""max_retries_down":5"#),
    ("key", "manage-security-groups", "true", r#""port_range_min":30010"#),
    ("key", "cascade-delete", "false", "DELETE listeners"),
    ("key", "max-shared-lb", "1", "CannotShare"),
    ("key", "enable-ingress-hostname", "true", r#"hostname: "198.18.0.2.nip.io""#),
    ("key", "ingress-hostname-suffix", "sslip.io", r#"hostname: "198.18.0.2.sslip.io""#),
    ("key", "provider-requires-serial-api-calls", "true", "POST members"),
];

/// The names in capitals that stand for IDs, in the examples and the oracles.
const IDS: [&str; 8] = ["BALANCER", "NETWORK", "SUBNET", "EXTERNAL", "EDGE", "SECRET", "FLAVOR", "\"PORT\""];

fn with_ids(text: &str) -> String {
    let quoted = IDS.iter().enumerate().fold(format!("\"{text}\""), |text, (index, name)| {
        text.replace(
            name,
            &name.replace(name.trim_matches('"'), &format!("ffffffff-0000-4000-8000-{index:012}")),
        )
    });
    quoted[1..quoted.len() - 1].into()
}

/// The name and the example of each row, as the page has them.
fn rows(kind: &str) -> Vec<[String; 2]> {
    let page = std::fs::read_to_string(repository().join("docs/openstack-load-balancers.md")).unwrap();
    let (_, table) = page.split_once(&format!("| {kind} | example |")).unwrap();
    let row = |line: &str| {
        std::array::from_fn(|at| line.split('|').nth(at + 1).unwrap().trim().trim_matches('`').to_owned())
    };
    table.lines().skip(2).take_while(|line| line.starts_with('|')).map(row).collect()
}

fn oracle(kind: &str, name: &str, example: &str) -> String {
    match ORACLES.iter().find(|entry| entry.0 == kind && entry.1 == name && entry.2 == example) {
        Some(entry) => with_ids(entry.3),
        None => panic!("{kind} {name}: the example {example} has no entry in ORACLES"),
    }
}

/// Everything that the examples refer to. Returns the id of a load balancer to share, if one is needed.
async fn furnish(bed: &Bed, name: &str) -> Option<String> {
    let id = with_ids;
    bed.make("network", json!({"id": id("NETWORK")}));
    bed.make("network", json!({"id": id("EXTERNAL"), "router:external": true}));
    bed.make("subnet", json!({"id": id("SUBNET"), "network_id": id("NETWORK"), "cidr": "10.9.0.0/24"}));
    bed.make("subnet", json!({"network_id": id("EXTERNAL"), "cidr": "192.0.2.0/24"}));
    let edge = json!({"id": id("EDGE"), "network_id": PUBLIC_NETWORK, "cidr": "203.0.113.0/24", "name": "edge-1",
        "tags": ["dmz", "paid"]});
    bed.make("subnet", edge);
    bed.make("port", json!({"id": id("PORT"), "network_id": id("NETWORK")}));
    bed.simulator.load("secrets", json!({"id": id("SECRET")}));
    if name == "load-balancer-address" {
        let description = "Floating IP for Kubernetes external service shop/s1 from cluster prod";
        let loose = json!({"floating_network_id": PUBLIC_NETWORK, "floating_ip_address": "198.18.7.7",
            "description": description});
        bed.make("floatingip", loose);
    }
    match name {
        ID | "max-shared-lb" => Some(id_of(&bed.serve(service(2, &[443], &[])).await).into()),
        _ => None,
    }
}

/// All that can be seen when a Service is made and deleted. It has what the setting `name` depends on.
async fn life(name: &str, annotation: Option<&str>, key: Option<&str>) -> String {
    let mut config = key.map(|value| format!("{name}={value}\n")).unwrap_or_default();
    config += if name == "ingress-hostname-suffix" { "enable-ingress-hostname=true\n" } else { "" };
    config += "[LoadBalancerClass \"edge\"]\nfloating-subnet=edge-1";
    if let Err(error) = parse(&config) {
        return error.to_string();
    }
    let bed = Bed::new(&config);
    let shared = furnish(&bed, name).await.filter(|_| name != ID || annotation.is_some());
    let needs = [
        (name.contains("monitor-"), MONITOR),
        (name.contains("ingress-hostname"), ("proxy-protocol", "true")),
        (name == "container-store", ("default-tls-container-ref", "vault://shop")),
    ];
    let needed = needs.into_iter().filter_map(|(is_needed, annotation)| is_needed.then_some(annotation));
    let all = needed.chain(annotation.map(|value| (name, value))).chain(shared.as_deref().map(|id| (ID, id)));
    let web = service(1, &[80], &Vec::from_iter(all));
    let outcome = match bed.ensure(&web).await {
        Ok(outcome) => outcome,
        Err(failure) => return format!("{:?} {}", failure.code(), failure.detail().reason),
    };
    assert_eq!(outcome.warnings, [], "{name}");
    let members = bed.simulator.all(&format!("members/{}", text(&bed.simulator.all("pools")[0]["id"])));
    let collections =
        ["loadbalancers", "listeners", "pools", "healthmonitors", "floatingips", "security_group_rules"];
    let held = json!([collections.map(|collection| bed.simulator.all(collection)), members]);
    let made = format!("{held} {:?} members: {} {:?}", outcome.ingress, members.len(), bed.writes());

    let mut web = Service { ingress: outcome.ingress, ..web };
    web.annotations.extend(outcome.set_annotations);
    bed.assert_settled(&[&web]).await;
    bed.delete(&web).await.unwrap();
    format!("{made} {:?} left: {}", bed.writes(), bed.census().iter().sum::<usize>())
}

#[tokio::test(start_paused = true)]
async fn every_annotation_and_key_does_what_its_row_says() {
    for kind in ["annotation", "key"] {
        for [name, example] in rows(kind) {
            let expected = oracle(kind, &name, &example);
            let example = with_ids(&example);
            let given = Some(example.as_str());
            let (annotation, key) = (given.filter(|_| kind != "key"), given.filter(|_| kind == "key"));
            let seen = life(&name, annotation, key).await;
            assert!(seen.contains(&expected), "{kind} {name}: no {expected} in {seen}");
            assert!(
                !life(&name, None, None).await.contains(&expected),
                "{kind} {name}: {expected} shows anyway"
            );
        }
    }
}

#[test]
fn the_tables_lack_nothing() {
    let names = |kind| BTreeSet::from_iter(rows(kind).into_iter().map(|[name, ..]| name));
    let own = BTreeSet::from_iter(names("annotation").into_iter().filter(|name| !name.contains('/')));
    assert_eq!(own, set(ANNOTATIONS));
    assert_eq!(names("key").len(), 28, "as many as stock has");
    assert_eq!(rows("annotation").len() + rows("key").len(), ORACLES.len(), "one oracle for each row");
}
