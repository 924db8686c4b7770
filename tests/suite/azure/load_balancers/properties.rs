//! Planner properties over seeded random Services, judged by the simulator.

use std::{collections::BTreeMap, time::Duration};

use cloudgate_tests::azure::{items, text};
use fastrand::Rng;
use futures::future::join_all;

use super::*;

const SEEDS: u64 = 25;
const SERVICES: i32 = 6;

/// Each Service has ports of its own, so that sharers never collide.
fn random_service(random: &mut Rng, number: i32) -> Service {
    let fixed = format!("10.225.0.{}", 100 + number);
    let places: [&[(&str, &str)]; 5] = [
        &[],
        &[("azure-pip-name", "shared")],
        &[INTERNAL],
        &[INTERNAL, ("azure-load-balancer-internal-subnet", "frontends")],
        &[
            INTERNAL,
            ("azure-load-balancer-internal-subnet", "frontends"),
            ("azure-load-balancer-ipv4", &fixed),
        ],
    ];
    let options = [
        NO_FLOATING_IP,
        DENY,
        ("azure-allowed-ip-ranges", ["10.0.0.0/8", "203.0.113.0/24,198.51.100.0/24"][random.usize(..2)]),
        ("azure-allowed-service-tags", "AzureCloud"),
        ("azure-load-balancer-tcp-idle-timeout", "15"),
        ("azure-load-balancer-disable-tcp-reset", "true"),
        ("azure-load-balancer-health-probe-protocol", "http"),
        ("azure-pip-tags", "team=shop"),
    ];
    let mut annotations = places[random.usize(..places.len())].to_vec();
    annotations.extend(options.into_iter().filter(|_| random.u8(..3) == 0));
    let ports: Vec<i32> =
        (0..random.i32(1..4)).map(|index| 1000 * (index + 1) + 10 * number + random.i32(0..2)).collect();
    let mut service = service(number, &ports, &annotations);
    service
        .ports
        .iter_mut()
        .filter(|_| random.u8(..4) == 0)
        .for_each(|port| port.set_protocol(Protocol::Udp));
    (service.client_ip_affinity, service.local_traffic_only) = (random.bool(), random.bool());
    service.health_check_node_port = 32_000 + number;
    service
}

fn random_services(random: &mut Rng) -> Vec<Service> {
    (0..SERVICES).map(|number| random_service(random, number)).collect()
}

fn annotation<'a>(service: &'a Service, key: &str) -> Option<&'a str> {
    service.annotations.get(&format!("service.beta.kubernetes.io/{key}")).map(String::as_str)
}

/// What the controller would send as a Service's peers.
fn peers<'a>(service: &Service, all: &'a [Service]) -> Vec<&'a Service> {
    let shares_address = |other: &Service| !other.ingress.is_empty() && other.ingress == service.ingress;
    let shares_nodes =
        |other: &Service| [service, other].iter().all(|one| annotation(one, NO_FLOATING_IP.0).is_some());
    all.iter()
        .filter(|other| other.uid != service.uid && (shares_address(other) || shares_nodes(other)))
        .collect()
}

/// Ensures all, each after a random delay, and again once they know their peers' addresses.
/// A Service that may not move while others share its address keeps its `earlier` spec.
async fn converge(bed: &Bed, services: &mut [Service], earlier: &[Service], random: &mut Rng) {
    for _ in 0..2 {
        let delays: Vec<_> = services.iter().map(|_| Duration::from_millis(random.u64(..3000))).collect();
        let ensure = async |(service, delay): (&Service, Duration)| {
            tokio::time::sleep(delay).await;
            bed.ensure_among(service, &peers(service, services)).await
        };
        let results = join_all(services.iter().zip(delays).map(ensure)).await;
        for (index, result) in results.into_iter().enumerate() {
            services[index] = match result {
                Ok(address) => published(services[index].clone(), &address),
                Err(failure) if failure.detail().reason == "AddressShared" => earlier[index].clone(),
                Err(failure) => panic!("{failure}"),
            };
        }
    }
}

/// What must be served and open, worked out from the Services alone.
fn expected(services: &[Service]) -> (BTreeSet<String>, BTreeSet<String>) {
    let (mut served, mut security) = (BTreeSet::new(), BTreeSet::new());
    for service in services {
        let (address, floats) = (&service.ingress[0].ip, annotation(service, NO_FLOATING_IP.0).is_none());
        let ranges = annotation(service, "azure-allowed-ip-ranges");
        let mut sources: Vec<&str> = ranges
            .into_iter()
            .chain(annotation(service, "azure-allowed-service-tags"))
            .flat_map(|list| list.split(','))
            .collect();
        if sources.is_empty() && annotation(service, INTERNAL.0).is_none() {
            sources.push("Internet");
        }
        let denies = ranges.and(annotation(service, DENY.0)).is_some();
        for destination in if floats { vec![address.clone()] } else { (0..3).map(node_address).collect() } {
            for port in &service.ports {
                let protocol = if port.protocol() == Protocol::Udp { "Udp" } else { "Tcp" };
                served.insert(format!("{protocol} {address}:{}", port.port));
                let guarded = if floats { port.port } else { port.node_port };
                security.extend(
                    sources.iter().map(|source| format!("Allow {protocol} {source}>{destination}:{guarded}")),
                );
                if denies && !floats {
                    security.insert(format!("Deny {protocol} *>{destination}:{guarded}"));
                }
                if denies && !floats && protocol == "Tcp" && !service.local_traffic_only {
                    security.insert(format!("Allow Tcp AzureLoadBalancer>{destination}:{guarded}"));
                }
            }
            if denies && floats {
                security.insert(format!("Deny * *>{destination}:*"));
            }
        }
    }
    (served, security)
}

async fn bed() -> Bed {
    let bed = Bed::new().await;
    add_address(&bed.simulator, GROUP, "shared", "203.0.113.10", "Standard", json!({}));
    bed
}

async fn delete_all(bed: &Bed, services: &[Service]) {
    for result in join_all(
        services.iter().map(async |service| bed.delete_among(service, &peers(service, services), None).await),
    )
    .await
    {
        result.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn after_executing_the_cloud_is_as_asked_and_planning_again_gives_no_step() {
    for seed in 0..SEEDS {
        let (bed, mut random, mut earlier) = (bed().await, Rng::with_seed(seed), Vec::<Service>::new());
        for round in 0..3 {
            let mut services = random_services(&mut random);
            services.iter_mut().zip(&earlier).for_each(|(new, old)| new.ingress.clone_from(&old.ingress));
            converge(&bed, &mut services, &earlier, &mut random).await;
            let state = bed.state();
            assert_eq!((state.served(), state.security()), expected(&services), "seed {seed}, round {round}");
            let own_addresses =
                services.iter().filter(|service| service.ingress[0].ip.starts_with("198.18.")).count();
            assert_eq!(
                state.of_kind("publicIPAddresses").len(),
                own_addresses + 1,
                "seed {seed}, round {round}"
            );

            let restarted = bed.restarted().await;
            bed.writes();
            for service in &services {
                let request = Bed::request(service, &peers(service, &services));
                assert_eq!(
                    restarted.plan(request.clone(), false).await,
                    Ok(Vec::new()),
                    "seed {seed}, round {round}"
                );
                assert_eq!(restarted.send(request).await.unwrap().ingress, service.ingress);
            }
            assert!(bed.writes().is_empty(), "seed {seed}, round {round}");
            earlier = services;
        }
        delete_all(&bed, &earlier).await;
        assert_eq!(bed.state().leftovers(), ["shared"], "seed {seed}");
    }
}

/// Every entry by name, without what depends on who came first: addresses, priorities, and the name of
/// a shared frontend.
fn meaning(state: &State, services: &[Service]) -> BTreeMap<String, String> {
    let shared = state
        .entries("frontendIPConfigurations")
        .into_iter()
        .find(|frontend| frontend.to_string().contains("publicIPAddresses/shared"));
    let shared = shared.map_or("-", |frontend| text(&frontend["name"]));
    let mut meaning = BTreeMap::new();
    for entry in
        ["loadBalancingRules", "probes", "securityRules"].into_iter().flat_map(|list| state.entries(list))
    {
        let mut properties = lasting(&entry["properties"]);
        let fields = properties.as_object_mut().unwrap();
        fields.retain(|name, _| !["priority", "loadBalancingRules"].contains(&name.as_str()));
        let destinations =
            [fields.remove("destinationAddressPrefix"), fields.remove("destinationAddressPrefixes")];
        let destinations = destinations
            .iter()
            .flatten()
            .flat_map(|value| items(value).iter().chain([value]))
            .filter_map(Value::as_str);
        let owner = |address: &str| {
            services
                .iter()
                .find(|service| service.ingress[0].ip == address)
                .map_or(address.into(), |service| service.name.clone())
        };
        let owners: BTreeSet<String> = destinations.map(owner).collect();
        let properties =
            properties.to_string().replace(&format!("frontendIPConfigurations/{shared}"), "shared");
        meaning.insert(text(&entry["id"]).to_owned(), format!("{properties} {owners:?}"));
    }
    meaning
}

#[tokio::test(start_paused = true)]
async fn the_order_of_requests_does_not_matter() {
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (services, mut results) = (random_services(&mut random), Vec::new());
        for _ in 0..3 {
            let (bed, mut shuffled) = (bed().await, services.clone());
            random.shuffle(&mut shuffled);
            converge(&bed, &mut shuffled, &[], &mut random).await;
            shuffled.sort_by(|left, right| left.name.cmp(&right.name));
            results.push(meaning(&bed.state(), &shuffled));
        }
        assert!(
            !results[0].is_empty() && results.iter().all(|result| *result == results[0]),
            "seed {seed}: {results:#?}"
        );
    }
}

/// Fills both load balancers and the security group with other people's entries and unknown fields.
fn add_foreign(simulator: &Simulator, random: &mut Rng) {
    let mut odd =
        || json!({"number": random.u64(..), "list": [null, {}, []], "text": "ünïcode \"quoted\" \\"});
    let egress =
        add_address(simulator, GROUP, "foreign-egress", "203.0.113.99", "Standard", json!({"owner": "aks"}));
    let subnet = network_id(GROUP, "virtualNetworks/cluster-vnet/subnets/nodes");
    for (name, frontend) in [
        ("prod", json!({"publicIPAddress": {"id": egress}})),
        ("prod-internal", json!({"subnet": {"id": subnet}})),
    ] {
        let id = network_id(GROUP, &format!("loadBalancers/{name}"));
        let [on, pool, probe] = ["frontendIPConfigurations", "backendAddressPools", "probes"]
            .map(|list| json!({"id": format!("{id}/{list}/foreign")}));
        let mut entry =
            |properties: Value| json!([{"name": "foreign", "properties": properties, "futureField": odd()}]);
        let mut properties = json!({
            "frontendIPConfigurations": entry(frontend),
            "backendAddressPools": entry(json!({})),
            "probes": entry(json!({"protocol": "Tcp", "port": 22, "futureSetting": true})),
            "loadBalancingRules": entry(json!({"frontendIPConfiguration": on, "backendAddressPool": pool,
                "probe": probe, "protocol": "Tcp", "frontendPort": 22})),
            "inboundNatRules": entry(json!({"frontendIPConfiguration": on, "protocol": "Tcp", "frontendPort": 2222})),
            "outboundRules": entry(json!({"frontendIPConfigurations": [on], "backendAddressPool": pool,
                "protocol": "All"})),
        });
        properties["futureField"] = odd();
        let balancer = json!({"location": LOCATION, "sku": {"name": "Standard"}, "tags": {"owner": "aks"},
            "futureField": odd(), "properties": properties});
        simulator.put(&id, balancer).unwrap();
    }
    tamper(simulator, "networkSecurityGroups/cluster-nsg", |group| {
        group["properties"]["futureField"] = odd();
        // The second looks like ours and names our addresses, but is outside our priorities.
        for (name, priority) in [("foreign", 500), ("k8s-azure-lb_foreign", 200)] {
            let properties = json!({
                "priority": priority, "access": "Allow", "direction": "Inbound", "protocol": "Tcp",
                    "futureField": odd(), "sourcePortRange": "*",
                "destinationPortRange": "22", "sourceAddressPrefix": "*",
                    "destinationAddressPrefixes": ["198.18.0.10", "203.0.113.10", node_address(0)],
            });
            push(group, "securityRules", json!({"name": name, "properties": properties}));
        }
    });
}

/// A resource without our entries and tags.
fn foreign_part(resource: &Value) -> Value {
    let mut resource = lasting(resource);
    resource["properties"]["provisioningState"].take();
    for list in resource["properties"].as_object_mut().unwrap().values_mut().filter_map(Value::as_array_mut) {
        list.retain(|entry| text(&entry["name"]).ends_with("foreign"));
    }
    if let Some(tags) = resource["tags"].as_object_mut() {
        tags.retain(|key, _| !key.starts_with("cloudgate-services-"));
    }
    resource
}

#[tokio::test(start_paused = true)]
async fn foreign_entries_and_unknown_fields_survive_every_write() {
    for seed in 0..SEEDS {
        let (bed, mut random) = (bed().await, Rng::with_seed(seed));
        add_foreign(&bed.simulator, &mut random);
        let start = bed.state();
        let shared = [start.of_kind("loadBalancers"), start.of_kind("networkSecurityGroups")].concat();
        let before: BTreeMap<String, Value> =
            shared.iter().map(|resource| (text(&resource["id"]).into(), foreign_part(resource))).collect();
        let (sender, written) = std::sync::mpsc::channel();
        bed.simulator.watch(move |resource| drop(sender.send(resource.clone())));

        let mut services = random_services(&mut random);
        converge(&bed, &mut services, &[], &mut random).await;
        bed.sync(nodes(1..5), None).await.unwrap();
        delete_all(&bed, &services).await;

        let writes: Vec<Value> =
            written.try_iter().filter(|resource| before.contains_key(text(&resource["id"]))).collect();
        assert!(writes.len() >= 4, "seed {seed}");
        for resource in writes {
            assert_eq!(foreign_part(&resource), before[text(&resource["id"])], "seed {seed}");
        }
        assert_eq!(bed.state().leftovers(), start.leftovers(), "seed {seed}");
        assert!(!json!(bed.simulator.resources()).to_string().contains("cloudgate-services-"), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn unknown_fields_on_our_own_entries_survive_an_edit() {
    let bed = Bed::new().await;
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    let address = format!("publicIPAddresses/prod-{}", prefix(1));
    let places = [
        ("loadBalancers/prod", "/properties/loadBalancingRules/0/properties"),
        ("loadBalancers/prod", "/properties/probes/0/properties"),
        ("loadBalancers/prod", "/properties/backendAddressPools/0/properties"),
        ("networkSecurityGroups/cluster-nsg", "/properties/securityRules/0/properties"),
        (&address, "/properties"),
    ];
    for (path, pointer) in places {
        tamper(&bed.simulator, path, |resource| {
            resource.pointer_mut(pointer).unwrap()["futureField"] = 7.into()
        });
    }
    let edits = [
        ("azure-load-balancer-tcp-idle-timeout", "9"),
        ("azure-load-balancer-health-probe-interval", "9"),
        ("azure-dns-label-name", "shop"),
    ];
    bed.ensure(&service(1, &[80], &edits)).await.unwrap();
    bed.ensure(&service(2, &[80], &[])).await.unwrap();
    bed.sync(nodes(1..5), None).await.unwrap();
    for (path, pointer) in places {
        assert_eq!(bed.get(path).pointer(pointer).unwrap()["futureField"], 7, "{pointer}");
    }
}
