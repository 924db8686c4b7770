//! Several Standard load balancers, and pools that hold only the nodes with a Service's endpoints.

use std::time::Duration;

use cloudgate_simulators::azure::{Effect, Fault, Machine, compute_id};
use futures::future::try_join_all;

use super::*;
use crate::azure::instances::provider_id;

const ON_BLUE: (&str, &str) = ("azure-load-balancer-configurations", "Blue");
const ON_PROD: (&str, &str) = ("azure-load-balancer-configurations", "prod");

async fn bed_with(more: Value) -> Bed {
    let mut all = vec![
        json!({"name": "prod", "primaryVMSet": "system"}),
        json!({"name": "blue", "primaryVMSet": "blue"}),
    ];
    all.extend(more.as_array().unwrap().iter().cloned());
    Bed::with(Settings::default(), json!({"multipleStandardLoadBalancerConfigurations": all})).await
}

/// Nodes 0 and 1 are in scale set `system`, 2 in `blue`, and the others in neither.
fn fleet(indices: impl IntoIterator<Item = usize> + Clone) -> NodeList {
    let mut list = nodes(indices.clone());
    for (node, index) in list.items.iter_mut().zip(indices) {
        let set = ["system", "system", "blue"].get(index).unwrap_or(&"spare");
        node.provider_id = provider_id(&format!("virtualMachineScaleSets/{set}/virtualMachines/{index}"));
    }
    list
}

async fn ensure(bed: &Bed, service: &Service) -> Result<String, Failure> {
    let request = EnsureRequest { nodes: Some(fleet(0..4)), ..Bed::request(service, &[]) };
    Ok(bed.send(request).await?.ingress.remove(0).ip)
}

fn of<const N: usize>(indices: [usize; N]) -> BTreeSet<String> {
    set(indices.map(node_address))
}

fn rules_on(bed: &Bed, balancer: &str) -> usize {
    bed.get(&format!("loadBalancers/{balancer}"))["properties"]["loadBalancingRules"]
        .as_array()
        .map_or(0, Vec::len)
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_spread_evenly_and_a_restart_moves_nothing() {
    let bed = bed_with(json!([])).await;
    let services = Vec::from_iter((1..=20).map(|number| service(number, &[80], &[])));
    try_join_all(services.iter().map(|service| ensure(&bed, service))).await.unwrap();
    assert_eq!([rules_on(&bed, "prod"), rules_on(&bed, "blue")], [10, 10]);
    let pools = bed.pools();
    assert!(
        pools["prod/prod"].is_disjoint(&pools["blue/prod"]) && bed.state().members() == of([0, 1, 2, 3]),
        "{pools:?}"
    );
    bed.writes();
    let bed = bed.restarted().await;
    try_join_all(services.iter().map(|service| ensure(&bed, service))).await.unwrap();
    bed.sync(fleet(0..4), None).await.unwrap();
    assert!(bed.writes().is_empty());
    try_join_all(services.iter().map(|service| bed.delete(service))).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_new_load_balancer_takes_its_own_scale_set_and_new_nodes_join_the_smallest() {
    let bed = bed_with(json!([])).await;
    ensure(&bed, &service(1, &[80], &[NO_FLOATING_IP])).await.unwrap();
    assert_eq!(bed.pools()["prod/prod"], of([0, 1, 2, 3]));
    ensure(&bed, &service(2, &[80], &[ON_BLUE])).await.unwrap();
    assert_eq!([&bed.pools()["prod/prod"], &bed.pools()["blue/prod"]], [&of([0, 1, 3]), &of([2])]);
    bed.sync(fleet(1..6), None).await.unwrap();
    assert_eq!([&bed.pools()["prod/prod"], &bed.pools()["blue/prod"]], [&of([1, 3, 5]), &of([2, 4])]);
    let open =
        BTreeSet::from_iter(bed.state().security().into_iter().filter(|line| line.ends_with(":30010")));
    assert_eq!(open, set([1, 3, 5].map(|index| format!("Allow Tcp Internet>{}:30010", node_address(index)))));
}

#[tokio::test(start_paused = true)]
async fn a_plain_machine_goes_by_its_availability_set() {
    let bed = bed_with(json!([])).await;
    let id = bed.simulator.add_machine("node-3", &Machine::new("node-3", &node_address(3)));
    let set = json!({"id": compute_id(GROUP, "availabilitySets/BLUE")});
    bed.simulator.edit(&id, |machine| machine["properties"]["availabilitySet"] = set);
    ensure(&bed, &service(1, &[80], &[])).await.unwrap();
    ensure(&bed, &service(2, &[80], &[])).await.unwrap();
    let mut list = fleet(0..4);
    list.items[3].provider_id = provider_id("virtualMachines/node-3");
    bed.sync(list, None).await.unwrap();
    assert_eq!(bed.pools()["blue/prod"], of([2, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_service_keeps_its_address_when_it_moves_and_cannot_move_from_under_a_sharer() {
    for kind in [("azure-load-balancer-internal", "false"), INTERNAL] {
        let (bed, suffix) = (bed_with(json!([])).await, if kind == INTERNAL { "-internal" } else { "" });
        ensure(&bed, &service(3, &[80], &[kind, ON_PROD])).await.unwrap();
        let address = ensure(&bed, &service(1, &[80], &[kind, ON_PROD])).await.unwrap();
        assert_eq!(ensure(&bed, &service(1, &[80], &[kind, ON_BLUE])).await.unwrap(), address);
        let sharer = service(2, &[443], &[kind, ("azure-load-balancer-ipv4", &address)]);
        assert_eq!(ensure(&bed, &sharer).await.unwrap(), address);
        assert_eq!(
            [rules_on(&bed, &format!("prod{suffix}")), rules_on(&bed, &format!("blue{suffix}"))],
            [1, 2]
        );
        bed.writes();
        let refused = ensure(&bed, &service(1, &[80], &[kind, ON_PROD])).await.unwrap_err();
        assert!(refused.detail().reason == "AddressShared" && bed.writes().is_empty(), "{refused}");
    }
}

/// The address of a deleted Service, on `prod`, which Service 2 has pinned.
async fn left_to_a_sharer(bed: &Bed) -> String {
    let first = service(1, &[80], &[ON_PROD]);
    let address = ensure(bed, &first).await.unwrap();
    ensure(bed, &service(2, &[443], &[("azure-load-balancer-ipv4", &address)])).await.unwrap();
    bed.delete(&published(first, &address)).await.unwrap();
    address
}

#[tokio::test(start_paused = true)]
async fn the_last_sharer_gets_a_new_address_if_it_drops_its_pin_to_move() {
    let bed = bed_with(json!([])).await;
    let address = left_to_a_sharer(&bed).await;
    let moved = published(service(2, &[443], &[ON_BLUE]), &address);
    bed.simulator.inject(Fault::on("PUT", "loadBalancers/blue", Effect::refuse(403, "AuthorizationFailed")));
    ensure(&bed, &moved).await.unwrap_err();
    assert_eq!(bed.state().served(), set([format!("Tcp {address}:443")]));
    bed.simulator.clear_faults();

    // The old address outlives its frontend, and must not draw the Service back.
    let refusal = Effect::refuse(403, "AuthorizationFailed");
    bed.simulator.inject(Fault::on("DELETE", "publicIPAddresses", refusal));
    let _ = ensure(&bed, &moved).await;
    let served = bed.state().served();
    bed.simulator.clear_faults();
    let bed = bed.restarted().await;
    let new = ensure(&bed, &moved).await.unwrap();
    assert_ne!(new, address);
    assert_eq!([&served, &bed.state().served()], [&set([format!("Tcp {new}:443")]); 2]);
    assert_eq!(bed.state().of_kind("publicIPAddresses").len(), 1);
    assert!(bed.get("loadBalancers/prod").is_null());
}

#[tokio::test(start_paused = true)]
async fn the_last_sharer_is_put_back_on_its_address_if_it_cannot_leave() {
    let bed = bed_with(json!([])).await;
    let dual_stack = |annotations| Service {
        ip_families: vec![IpFamily::Ipv4.into(), IpFamily::Ipv6.into()],
        ..service(2, &[443], annotations)
    };
    let first = service(1, &[80], &[ON_PROD]);
    let address = ensure(&bed, &first).await.unwrap();
    let pin = [("azure-load-balancer-ipv4", address.as_str())];
    let request = EnsureRequest { nodes: Some(fleet(0..4)), ..Bed::request(&dual_stack(&pin), &[]) };
    let ingress = bed.send(request).await.unwrap().ingress;
    bed.delete(&published(first, &address)).await.unwrap();
    let before = bed.state().served();

    bed.simulator.inject(Fault::on("DELETE", "loadBalancers/prod", Effect::refuse(409, "ScopeLocked")));
    let moved = Service { ingress, ..dual_stack(&[ON_BLUE]) };
    ensure(&bed, &moved).await.unwrap_err();
    assert_eq!(bed.state().served(), before);
}

#[tokio::test(start_paused = true)]
async fn the_last_sharer_keeps_its_address_if_it_moves_after_dropping_its_pin() {
    let bed = bed_with(json!([])).await;
    let address = left_to_a_sharer(&bed).await;
    assert_eq!(ensure(&bed, &published(service(2, &[443], &[]), &address)).await.unwrap(), address);
    let bed = bed.restarted().await;
    let moved = published(service(2, &[443], &[ON_BLUE]), &address);
    assert_eq!(ensure(&bed, &moved).await.unwrap(), address);
    assert_eq!(rules_on(&bed, "blue"), 1);
    bed.delete(&moved).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_restored_service_takes_its_address_along_to_the_load_balancer_that_it_names() {
    for (was_a_sharer, is_interrupted) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut bed = bed_with(json!([])).await;
        let former = service(2, &[443], &[ON_PROD]);
        let address = if was_a_sharer {
            let address = left_to_a_sharer(&bed).await;
            ensure(&bed, &published(former.clone(), &address)).await.unwrap()
        } else {
            ensure(&bed, &former).await.unwrap()
        };
        let restored = Service {
            uid: service(3, &[443], &[]).uid,
            peers_are_complete: true,
            gone_uids: vec![former.uid],
            ..service(2, &[443], &[ON_BLUE])
        };
        if is_interrupted {
            let is_off_both = async {
                while !bed.get("loadBalancers/prod").is_null() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            };
            tokio::select! {
                () = is_off_both => {}
                ended = ensure(&bed, &restored) => panic!("{ended:?}"),
            }
            bed = bed.restarted().await;
        }
        assert_eq!(ensure(&bed, &restored).await.unwrap(), address, "{was_a_sharer} {is_interrupted}");
        assert_eq!(rules_on(&bed, "blue"), 1);
        bed.delete(&published(restored, &address)).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn an_internal_sharer_moves_only_once_it_pins_a_free_address() {
    let bed = bed_with(json!([])).await;
    let address = ensure(&bed, &service(1, &[80], &[INTERNAL, ON_PROD])).await.unwrap();
    let pin = "azure-load-balancer-ipv4";
    let sharer = |settings: Annotations<'_>| Service {
        ingress: vec![Ingress { ip: address.clone(), ..Ingress::default() }],
        ..service(2, &[443], &[&[INTERNAL], settings].concat())
    };
    ensure(&bed, &service(2, &[443], &[INTERNAL, (pin, &address)])).await.unwrap();
    bed.writes();
    let refused = ensure(&bed, &sharer(&[ON_BLUE])).await.unwrap_err();
    assert!(
        refused.to_string().contains("PrivateIPAddressIsAllocated") && bed.writes().is_empty(),
        "{refused}"
    );
    assert_eq!(ensure(&bed, &sharer(&[(pin, "10.224.0.99")])).await.unwrap(), "10.224.0.99");
    let moved = service(2, &[443], &[INTERNAL, ON_BLUE]);
    assert_eq!(ensure(&bed, &moved).await.unwrap(), "10.224.0.99");
    assert_eq!([rules_on(&bed, "prod-internal"), rules_on(&bed, "blue-internal")], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_private_address_stays_served_until_the_other_load_balancer_takes_it() {
    let bed = bed_with(json!([])).await;
    let on = |balancer| service(1, &[80], &[INTERNAL, balancer, ("azure-allowed-ip-ranges", "192.0.2.0/24")]);
    let address = ensure(&bed, &on(ON_PROD)).await.unwrap();
    let open = bed.state().security();
    bed.simulator.inject(Fault::on("PUT", "loadBalancers/blue", Effect::refuse(403, "AuthorizationFailed")));
    ensure(&bed, &published(on(ON_BLUE), &address)).await.unwrap_err();
    assert_eq!(
        (bed.state().served(), bed.state().security()),
        (set([format!("Tcp {address}:80")]), open.clone())
    );
    bed.simulator.clear_faults();
    let bed = bed.restarted().await;
    assert_eq!(ensure(&bed, &published(on(ON_BLUE), &address)).await.unwrap(), address);
    assert!(open.len() == 1 && bed.state().security() == open);
}

#[tokio::test(start_paused = true)]
async fn selectors_and_closed_load_balancers_decide_who_may_go_where() {
    let teams = json!({"matchExpressions": [{"key": "team", "operator": "In", "values": ["pay"]}]});
    let bed = bed_with(json!([
        {"name": "pay", "primaryVMSet": "p", "serviceNamespaceSelector": teams, "nodeSelector": {"matchLabels": {"pci": "yes"}}},
        {"name": "old", "primaryVMSet": "o", "allowServicePlacement": false},
    ]))
    .await;
    let needs = bed.api.describe(Request::new(DescribeRequest {})).await.unwrap().into_inner();
    assert!(
        needs.namespace_labels == ["team"]
            && needs.node_labels.contains(&"pci".into())
            && needs.endpoint_nodes
    );
    ensure(&bed, &service(1, &[80], &[])).await.unwrap();
    let paying =
        Service { namespace_labels: [("team".into(), "pay".into())].into(), ..service(2, &[80], &[]) };
    let mut list = fleet(0..4);
    list.items[3].labels.insert("pci".into(), "yes".into());
    bed.send(EnsureRequest { nodes: Some(list), ..Bed::request(&paying, &[]) }).await.unwrap();
    assert_eq!((rules_on(&bed, "pay"), &bed.pools()["pay/prod"]), (1, &of([3])));
    bed.writes();
    for (names, reason) in
        [("old", "NoEligibleLoadBalancer"), ("pay", "NoEligibleLoadBalancer"), ("green", "green")]
    {
        let failure = ensure(&bed, &service(3, &[80], &[(ON_BLUE.0, names)])).await.unwrap_err();
        assert!(
            failure.detail().reason == reason
                || names == reason && failure.detail().field.ends_with(ON_BLUE.0),
            "{failure}"
        );
    }
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_local_pool_follows_the_endpoints_and_goes_with_the_policy() {
    let bed = bed_with(json!([])).await;
    let cluster_wide = service(1, &[80], &[ON_PROD, NO_FLOATING_IP]);
    let local = |hosts: &[usize]| Service {
        local_traffic_only: true,
        health_check_node_port: 32000,
        endpoint_nodes: Some(NodeNames {
            items: hosts.iter().map(|index| format!("node-{index}")).collect(),
        }),
        ..cluster_wide.clone()
    };
    let assert_serves = |nodes: BTreeSet<String>| {
        assert_eq!(
            bed.state().security(),
            nodes.iter().map(|node| format!("Allow Tcp Internet>{node}:30010")).collect()
        );
        assert_eq!(bed.pools(), [("prod/shop-s1".to_owned(), nodes)].into());
    };
    ensure(&bed, &local(&[1, 2])).await.unwrap();
    assert_serves(of([1, 2]));
    ensure(&bed, &local(&[2, 3])).await.unwrap();
    assert_serves(of([2, 3]));
    bed.sync(fleet([0, 1, 3, 4]), None).await.unwrap();
    assert_serves(of([3]));
    ensure(&bed, &cluster_wide).await.unwrap();
    assert_eq!(bed.pools(), [("prod/prod".to_owned(), of([0, 1, 2, 3]))].into());
    ensure(&bed, &local(&[0])).await.unwrap();
    bed.delete(&local(&[0])).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_local_pool_is_never_shared_by_accident_and_goes_with_its_last_orphaned_rule() {
    let bed = bed_with(json!([])).await;
    let local = |number, namespace: &str, name: &str| Service {
        namespace: namespace.into(),
        name: name.into(),
        local_traffic_only: true,
        health_check_node_port: 32000 + number,
        ..service(number, &[80], &[ON_PROD])
    };
    ensure(&bed, &local(1, "a-b", "c")).await.unwrap();
    assert_eq!(ensure(&bed, &local(2, "a", "b-c")).await.unwrap_err().detail().reason, "PoolNameInUse");
    let resource = network_id(GROUP, &format!("loadBalancers/prod/loadBalancingRules/{}-TCP-80", prefix(1)));
    bed.api
        .delete_orphan(Request::new(DeleteOrphanRequest {
            cluster: cluster(),
            services: Vec::new(),
            resource,
            nodes: None,
        }))
        .await
        .unwrap();
    assert!(bed.pools().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_node_that_moves_to_another_load_balancer_leaves_the_deny_rule_too() {
    let bed = bed_with(json!([])).await;
    bed.sync(fleet(0..4), None).await.unwrap();
    ensure(&bed, &service(1, &[80], &[NO_FLOATING_IP, DENY, ("azure-allowed-ip-ranges", "10.0.0.0/8")]))
        .await
        .unwrap();
    ensure(&bed, &service(2, &[80], &[ON_BLUE])).await.unwrap();
    let denied =
        BTreeSet::from_iter(bed.state().security().into_iter().filter(|line| line.starts_with("Deny")));
    assert_eq!(denied, set([0, 1, 3].map(|index| format!("Deny Tcp *>{}:30010", node_address(index)))));
}

#[tokio::test(start_paused = true)]
async fn a_node_port_that_is_given_up_during_a_move_is_closed() {
    let bed = bed_with(json!([])).await;
    ensure(&bed, &service(1, &[80], &[NO_FLOATING_IP, ON_PROD])).await.unwrap();
    let mut moved = service(1, &[80], &[NO_FLOATING_IP, ON_BLUE]);
    moved.ports[0].node_port = 31_000;
    ensure(&bed, &moved).await.unwrap();
    let open = bed.state().security();
    assert!(!open.is_empty() && open.iter().all(|line| line.ends_with(":31000")), "{open:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_port_is_closed_though_the_edit_that_took_its_rule_was_cut_short() {
    for edit in [&[NO_FLOATING_IP, ON_BLUE][..], &[ON_PROD]] {
        let bed = bed_with(json!([])).await;
        ensure(&bed, &service(1, &[80], &[NO_FLOATING_IP, ON_PROD])).await.unwrap();
        let mut edited = service(1, &[80], edit);
        let has_rule = || bed.get("loadBalancers/prod").to_string().contains("\"backendPort\":30010");
        let rule_goes = async {
            while has_rule() {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            _ = ensure(&bed, &edited) => panic!("the edit was not cut short"),
            () = rule_goes => {}
        }
        assert!(!has_rule());
        edited.ports[0].node_port = 31_000;
        ensure(&bed, &edited).await.unwrap();
        let open = bed.state().security();
        assert!(!open.is_empty() && !open.iter().any(|line| line.ends_with(":30010")), "{open:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_failed_as_a_service_left_it_is_written_again() {
    let bed = bed_with(json!([])).await;
    ensure(&bed, &service(1, &[80], &[INTERNAL, ON_PROD])).await.unwrap();
    let address = ensure(&bed, &service(2, &[80], &[INTERNAL, ON_PROD])).await.unwrap();
    let public = published(service(2, &[80], &[ON_PROD]), &address);
    let failing = Effect::FailOperation { code: "InternalServerError".into() };
    bed.simulator.inject(Fault::on("PUT", "loadBalancers/prod-internal", failing).times(1));
    ensure(&bed, &public).await.unwrap_err();
    ensure(&bed, &public).await.unwrap();
    assert_eq!(bed.get("loadBalancers/prod-internal")["properties"]["provisioningState"], "Succeeded");
}

#[tokio::test(start_paused = true)]
async fn an_address_is_freed_though_the_write_that_took_its_frontend_from_another_pair_failed() {
    let bed = bed_with(json!([])).await;
    ensure(&bed, &service(1, &[80], &[ON_BLUE])).await.unwrap();
    let web = service(2, &[80], &[ON_BLUE]);
    ensure(&bed, &web).await.unwrap();
    let failing = Effect::FailOperation { code: "InternalServerError".into() };
    bed.simulator.inject(Fault::on("PUT", "loadBalancers/blue", failing).times(1));
    bed.delete(&web).await.unwrap_err();
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.state().of_kind("publicIPAddresses").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_replica_whose_last_sync_is_out_of_date_brings_no_node_back_for_a_new_load_balancer() {
    let (bed, order) = (bed_with(json!([])).await, |sequence| Some(Order { epoch: 1, sequence }));
    bed.sync(fleet(0..5), order(1)).await.unwrap();
    let request = Bed::request(&service(1, &[80], &[NO_FLOATING_IP]), &[]);
    bed.send(EnsureRequest { nodes: Some(fleet(0..4)), order: order(2), ..request }).await.unwrap();
    assert_eq!((bed.state().members(), bed.state().security().len()), (of([0, 1, 2, 3]), 4));
}

#[tokio::test(start_paused = true)]
async fn a_moved_node_leaves_the_deny_rule_though_its_allow_rules_went_first() {
    let bed = bed_with(json!([])).await;
    let guarded = |number| {
        service(number, &[80], &[ON_PROD, NO_FLOATING_IP, DENY, ("azure-allowed-ip-ranges", "10.0.0.0/8")])
    };
    for service in [guarded(1), guarded(2), service(3, &[80], &[ON_BLUE]), guarded(1), guarded(2)] {
        ensure(&bed, &service).await.unwrap();
    }
    bed.sync(fleet(0..4), None).await.unwrap();
    let denied =
        BTreeSet::from_iter(bed.state().security().into_iter().filter(|line| line.starts_with("Deny")));
    let on_port = |port| [0, 1, 3].map(|index| format!("Deny Tcp *>{}:{port}", node_address(index)));
    assert_eq!(denied, &set(on_port(30_010)) | &set(on_port(30_020)));
}

#[tokio::test(start_paused = true)]
async fn other_services_rules_follow_a_moved_node_on_a_replica_that_has_had_no_sync() {
    let bed = bed_with(json!([])).await;
    ensure(&bed, &service(1, &[80], &[ON_PROD, NO_FLOATING_IP])).await.unwrap();
    assert_eq!(bed.state().security().len(), 4);
    let address = ensure(&bed, &service(2, &[80], &[ON_BLUE])).await.unwrap();
    let mut expected =
        set([0, 1, 3].map(|index| format!("Allow Tcp Internet>{}:30010", node_address(index))));
    expected.insert(format!("Allow Tcp Internet>{address}:80"));
    assert_eq!(bed.state().security(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_leftover_rule_for_another_pools_node_does_not_spread_to_a_pool_with_its_port() {
    let bed = bed_with(json!([])).await;
    let office = ("azure-allowed-ip-ranges", "198.51.100.0/24");
    let open = service(1, &[80], &[NO_FLOATING_IP, ON_BLUE]);
    let request =
        |service: &Service| EnsureRequest { nodes: Some(fleet(0..3)), ..Bed::request(service, &[]) };
    bed.send(request(&service(3, &[80], &[ON_BLUE]))).await.unwrap();
    bed.send(request(&open)).await.unwrap();
    let leftover = bed
        .state()
        .entries("securityRules")
        .into_iter()
        .find(|rule| rule.to_string().contains("30010"))
        .unwrap()
        .clone();
    bed.delete(&open).await.unwrap();

    // It has the node port of the Service that is gone.
    let limited =
        Service { ports: open.ports.clone(), ..service(2, &[], &[NO_FLOATING_IP, ON_PROD, office]) };
    bed.send(request(&limited)).await.unwrap();
    tamper(&bed.simulator, "networkSecurityGroups/cluster-nsg", |group| {
        let mut rule = json!({"name": leftover["name"], "properties": leftover["properties"]});
        rule["properties"]["priority"] = 900.into();
        rule["properties"]["destinationAddressPrefixes"] = json!([node_address(2)]);
        push(group, "securityRules", rule);
    });
    bed.sync(fleet(0..3), None).await.unwrap();
    for node in of([0, 1]) {
        assert!(!bed.state().security().contains(&format!("Allow Tcp Internet>{node}:30010")));
        assert!(bed.state().security().contains(&format!("Allow Tcp 198.51.100.0/24>{node}:30010")));
    }
}
