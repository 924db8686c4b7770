//! The tables of docs/openstack-load-balancers.md, row by row.

use cloudgate_loadbalancer::openstack::ANNOTATIONS;
use cloudgate_tests::process::repository;

use super::*;

/// What the tables' names in capitals stand for.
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

/// The name, the example and what should then show.
fn rows(kind: &str) -> Vec<[String; 3]> {
    let page = std::fs::read_to_string(repository().join("docs/openstack-load-balancers.md")).unwrap();
    let (_, table) = page.split_once(&format!("| {kind} | example |")).unwrap();
    let row = |line: &str| {
        std::array::from_fn(|at| with_ids(line.split('|').nth(at + 1).unwrap().trim().trim_matches('`')))
    };
    table.lines().skip(2).take_while(|line| line.starts_with('|')).map(row).collect()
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
        for [name, example, expected] in rows(kind) {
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
}
