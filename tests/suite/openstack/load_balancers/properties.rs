//! Seeded histories of edits, mistakes, refusals and crashes, judged by where packets arrive.

use super::{edits::dies_in, traffic::*, *};

/// The variable `SEEDS` asks for more.
const SEEDS: u64 = 6;
const EDITS: usize = 16;

fn flows_of(service: &Service, flows: &BTreeSet<Flow>) -> BTreeSet<Flow> {
    let is_its = |flow: &&Flow| service.ports.iter().any(|port| i64::from(port.node_port) == flow.node_port);
    flows.iter().filter(is_its).cloned().collect()
}

fn annotation<'a>(service: &'a Service, key: &str) -> Option<&'a str> {
    service.annotations.get(&full_name(key)).map(String::as_str)
}

fn lets_in(service: &Service, client: &str) -> bool {
    service.source_ranges.is_empty() || service.source_ranges.iter().any(|range| contains(range, client))
}

/// Changes one thing, for better or worse. Node ports stay, as they do in Kubernetes.
fn edit(bed: &Bed, mut service: Service, other: &Service, random: &mut fastrand::Rng) -> Service {
    let others_port = bed.simulator.get("loadbalancers", id_of(other)).map(|one| one["vip_port_id"].clone());
    let others_port = others_port.unwrap_or_default();
    let settings = [
        INTERNAL,
        INTERNAL,
        MONITOR,
        (ID, id_of(other)),
        (ID, id_of(other)),
        (ID, ROUTER),
        ("port-id", text(&others_port)),
        ("load-balancer-address", &other.ingress[0].ip),
        ("keep-floatingip", "true"),
        ("proxy-protocol", "v2"),
        ("proxy-protocol", "yes"),
        ("x-forwarded-for", "true"),
        ("default-tls-container-ref", "vault://good"),
        ("default-tls-container-ref", "vault://expired"),
        ("lb-method", "LEAST_CONNECTIONS"),
        ("node-selector", "name=nobody"),
        ("member-subnet-id", ROUTER),
        ("health-monitor-max-retries", "50"),
        ("floating-network-id", NETWORK),
    ];
    match random.u8(..10) {
        0 => service.ports[0].port = [80, 81, other.ports[0].port][random.usize(..3)],
        1 => {
            service.source_ranges =
                Vec::from_iter(random.choice([OFFICE, PARTNER, "0.0.0.0/0"]).map(Into::into))
        }
        2 => service.local_traffic_only = !service.local_traffic_only,
        3 => service.load_balancer_ip = [&other.ingress[0].ip, "10.0.0.2", ""][random.usize(..3)].into(),
        _ => {
            let (key, value) = random.choice(settings).unwrap();
            if service.annotations.remove(&full_name(key)).is_none_or(|old| old != value && key == ID) {
                service = annotated(service, &[(key, value)]);
            }
        }
    }
    service
}

/// What a Service that is ready must get: each client that it lets in reaches each node, and nothing else does.
fn assert_served(bed: &Bed, service: &Service, place: &str) {
    let address = &service.ingress[0].ip;
    let is_internal = annotation(service, INTERNAL.0).is_some();
    assert_eq!(address.starts_with("10."), is_internal, "{place}");
    assert!(["", address].contains(&service.load_balancer_ip.as_str()), "{place}");
    let mut expected = BTreeSet::new();
    for (port, node) in service.ports.iter().flat_map(|port| bed.nodes.iter().map(move |node| (port, node))) {
        let clients = CLIENTS.into_iter().filter(|client| lets_in(service, client));
        expected.extend(clients.map(|client| (port.port.into(), client, node.internal_ips[0].clone())));
    }
    let flows = flows_of(service, &bed.flows());
    let addresses = BTreeSet::from_iter(flows.iter().map(|flow| &flow.address));
    assert_eq!(addresses.len(), if is_internal { 1 } else { 2 }, "{place}");
    let is_proxied = annotation(service, "proxy-protocol").is_some();
    let has_tls = annotation(service, "default-tls-container-ref").is_some();
    for flow in &flows {
        assert_eq!(
            (flow.protocols.contains("PROXY"), flow.protocols.contains("HTTPS")),
            (is_proxied, has_tls),
            "{place}"
        );
    }
    let published = flows.iter().filter(|flow| flow.address == *address);
    assert_eq!(
        BTreeSet::from_iter(published.map(|flow| (flow.port, flow.client, flow.node.clone()))),
        expected,
        "{place}"
    );
}

/// What reaches the nodes directly, apart from the ports of `but`.
fn node_openings(bed: &Bed, but: usize) -> Vec<bool> {
    let others = (0..3).filter(|number| *number != but).map(|number| 30_000 + 10 * number as i64);
    let probes =
        others.chain([22, 10250]).flat_map(|port| ["10.0.9.9", CLIENTS[2]].map(|source| (port, source)));
    probes.map(|(port, source)| bed.admits("10.0.0.2", port, source)).collect()
}

/// Returns how many edits were refused, and how many left their Service ready.
async fn history(seed: u64) -> (usize, usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut habits = random.clone().fork();
    let config = [GROUPS.to_owned(), SERIAL.to_owned(), format!("{OVN}\n{GROUPS}")];
    let config = format!("container-store=external\n{}", config[seed as usize % 3]);
    let mut bed = Bed::new(&config);
    bed.nodes.truncate(2);
    let mut services = Vec::new();
    for number in 0..3 {
        let new = service(number, &[80 + number, 440 + number], &[]);
        services.push(bed.serve(Service { health_check_node_port: 32000 + number, ..new }).await);
    }
    let (mut refused, mut ready) = (0, 0);
    for round in 0..EDITS {
        let who = random.usize(..3);
        let others = [services[(who + 1) % 3].clone(), services[(who + 2) % 3].clone()];
        let mut edited = services[who].clone();
        for _ in 0..random.usize(1..4) {
            edited = edit(&bed, edited, &others[random.usize(..2)], &mut random);
        }
        let before = bed.flows();
        let openings = node_openings(&bed, who);
        bed.simulator.clear_faults();
        let refuse_expired = Fault::on_writes(Effect::Refuse(400)).with_body("vault://expired");
        // What a crash leaves on a load balancer that the Service was to move to is reported as an orphan.
        let stays = annotation(&edited, ID) == annotation(&services[who], ID);
        let crashes = stays && random.u8(..3) == 0;
        if crashes {
            bed.simulator.inject(refuse_expired.clone());
            dies_in(&bed, &edited, &[&others[0], &others[1]], random.u32(..8)).await;
            bed = bed.restarted(&config);
        }
        bed.simulator.inject(refuse_expired);
        let is_unlucky = crashes || random.u8(..3) == 0;
        if is_unlucky {
            let spared = if crashes { 0 } else { random.u32(..3) };
            bed.simulator.inject(Fault::on("POST", "/v2", Effect::Refuse(400)).after(spared).times(1));
        }
        match habits.u8(..3) {
            0 => bed.simulator.inject(Fault::on("GET", "/load-balancer", Effect::EmptyList)),
            1 => bed
                .simulator
                .inject(Fault::on("", "/v2", Effect::Refuse(429)).after(habits.u32(..20)).times(3)),
            _ => {}
        }
        let result = bed.ensure_beside(&edited, &[&others[0], &others[1]]).await;
        let place = format!("seed {seed}, round {round}: {edited:?} gave {result:?}");
        let after = bed.flows();

        for other in &others {
            assert_eq!(flows_of(other, &after), flows_of(other, &before), "{place}");
        }
        assert_eq!(node_openings(&bed, who), openings, "{place}");
        match result {
            Ok(outcome) => {
                edited.annotations.extend(outcome.set_annotations);
                edited.ingress = outcome.ingress;
                if outcome.unserved.is_empty() {
                    assert_served(&bed, &edited, &place);
                    ready += 1;
                }
                services[who] = edited;
            }
            Err(_) => {
                // A narrowing that was carried out stays. All else is as it was.
                let published = |flows: &BTreeSet<Flow>| {
                    let mut own = flows_of(&edited, flows);
                    own.retain(|flow| {
                        flow.address == edited.ingress[0].ip && (!is_unlucky || lets_in(&edited, flow.client))
                    });
                    own
                };
                // After a crash, a port that the Service asks for may be open already.
                assert!(published(&after).is_superset(&published(&before)), "{place}");
                assert!(crashes || published(&after) == published(&before), "{place}");
                refused += 1;
                // Its owner takes the edit back.
                bed.simulator.clear_faults();
                let outcome =
                    bed.ensure_beside(&services[who], &[&others[0], &others[1]]).await.expect(&place);
                assert_eq!((&outcome.ingress, bed.flows()), (&services[who].ingress, before), "{place}");
            }
        }
    }
    bed.simulator.clear_faults();
    for service in &services {
        bed.delete(service).await.unwrap();
    }
    let mut left = bed.census();
    left[4] -= bed.plan(&[]).await.orphans.len();
    assert_eq!(left, [0; 7], "seed {seed}: only kept addresses stay, and are listed");
    (refused, ready)
}

#[tokio::test(start_paused = true)]
async fn refused_edits_change_nothing_no_edit_reaches_a_neighbour_and_ready_means_served() {
    let seeds = std::env::var("SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let (mut refused, mut ready) = (0, 0);
    for seed in 0..seeds {
        let counts = history(seed).await;
        refused += counts.0;
        ready += counts.1;
    }
    assert!(refused.min(ready) > seeds as usize * EDITS / 10, "{refused} refused, {ready} ready");
}
