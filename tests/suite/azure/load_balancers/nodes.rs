//! Backend pools.

use cloudgate_simulators::azure::{Effect, Fault};

use super::*;

fn addresses(indices: impl IntoIterator<Item = usize>) -> BTreeSet<String> {
    indices.into_iter().map(node_address).collect()
}

#[tokio::test(start_paused = true)]
async fn a_node_change_costs_one_write_for_each_pool() {
    let bed = Bed::new().await;
    let services: Vec<_> =
        (0..20).map(|number| service(number, &[80], if number < 5 { &[INTERNAL] } else { &[] })).collect();
    futures::future::try_join_all(services.iter().map(|service| bed.ensure(service))).await.unwrap();
    bed.writes();
    bed.sync(nodes(1..5), None).await.unwrap();
    assert_eq!(
        bed.writes().iter().map(|write| write.writes("backendAddressPools")).collect::<Vec<_>>(),
        [true, true]
    );
    assert_eq!(bed.state().members(), addresses(1..5));
}

#[tokio::test(start_paused = true)]
async fn only_a_real_list_sent_to_sync_nodes_removes_members() {
    let (bed, web) = (Bed::new().await, service(1, &[80], &[]));
    bed.ensure(&web).await.unwrap();
    for list in [None, Some(nodes([])), Some(nodes([3]))] {
        bed.send(EnsureRequest { nodes: list, ..Bed::request(&web, &[]) }).await.unwrap();
    }
    let unset =
        bed.api.sync_nodes(Request::new(SyncNodesRequest { cluster: cluster(), ..Default::default() })).await;
    assert_eq!(unset.unwrap_err().code(), tonic::Code::InvalidArgument);
    assert_eq!(bed.sync(nodes([]), None).await.unwrap()[0].reason, "NoNodes");
    let mut silent = nodes(0..4);
    silent.items[0].internal_ips.clear();
    bed.sync(silent, None).await.unwrap();
    assert_eq!(bed.state().members(), addresses(0..4));
}

#[tokio::test(start_paused = true)]
async fn an_older_ensure_does_not_bring_a_removed_node_back() {
    let (bed, order) = (Bed::new().await, |sequence| Some(Order { epoch: 1, sequence }));
    bed.sync(nodes(1..3), order(9)).await.unwrap();
    bed.send(EnsureRequest { order: order(8), ..Bed::request(&service(1, &[80], &[]), &[]) }).await.unwrap();
    assert_eq!(bed.state().members(), addresses(1..3));
}

#[tokio::test(start_paused = true)]
async fn control_plane_and_unmanaged_nodes_stay_out_and_a_moved_node_follows() {
    let bed = Bed::new().await;
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    let mut list = nodes(0..6);
    list.items[0].internal_ips = vec!["fd00::1".into(), node_address(99)];
    let labels = [
        ("node-role.kubernetes.io/control-plane", ""),
        ("node-role.kubernetes.io/master", ""),
        ("kubernetes.io/role", "master"),
        ("kubernetes.azure.com/managed", "False"),
    ];
    for (node, (key, value)) in list.items[2..].iter_mut().zip(labels) {
        node.labels.insert(key.into(), value.into());
    }
    bed.sync(list, None).await.unwrap();
    assert_eq!(bed.state().members(), addresses([1, 99]));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_azure_refuses_holds_up_no_other() {
    let bed = Bed::new().await;
    let mut list = nodes(0..8);
    list.items[5].internal_ips = vec!["192.0.2.1".into()];
    let outcome = bed
        .send(EnsureRequest { nodes: Some(list), ..Bed::request(&service(1, &[80], &[]), &[]) })
        .await
        .unwrap();
    assert!(
        outcome.warnings[0].message.starts_with("node node-5 (192.0.2.1) gets no traffic"),
        "{outcome:?}"
    );
    assert_eq!(bed.state().members(), addresses((0..8).filter(|index| *index != 5)));
}

#[tokio::test(start_paused = true)]
async fn no_address_is_published_over_a_pool_that_could_not_be_filled() {
    for effect in [
        Effect::refuse(403, "AuthorizationFailed"),
        Effect::FailOperation { code: "InternalServerError".into() },
    ] {
        let (bed, web) = (Bed::new().await, service(1, &[80], &[]));
        bed.simulator.inject(Fault::on("PUT", "backendAddressPools/", effect).times(1));
        assert!(bed.ensure(&web).await.is_err());
        bed.ensure(&web).await.unwrap();
        assert_eq!(bed.state().members(), addresses(0..3));
        assert_eq!(bed.get("loadBalancers/prod")["properties"]["provisioningState"], "Succeeded");
    }
}

#[tokio::test(start_paused = true)]
async fn security_rules_that_name_nodes_follow_them_and_others_do_not() {
    let bed = Bed::new().await;
    bed.ensure(&service(1, &[80], &[NO_FLOATING_IP])).await.unwrap();
    let address = bed.ensure(&service(2, &[80], &[])).await.unwrap();
    bed.restarted().await.sync(nodes(7..9), None).await.unwrap();
    let expected = addresses(7..9).into_iter().map(|node| format!("Allow Tcp Internet>{node}:30010"));
    assert_eq!(
        bed.state().security(),
        expected.chain([format!("Allow Tcp Internet>{address}:80")]).collect()
    );
}

#[tokio::test(start_paused = true)]
async fn a_frontend_on_a_former_nodes_address_is_not_taken_for_a_node() {
    let (bed, reused) = (Bed::new().await, node_address(0));
    let ranges = ("azure-allowed-ip-ranges", "10.0.0.0/8");
    bed.ensure(&service(1, &[80], &[INTERNAL, ranges, DENY, ("azure-load-balancer-ipv4", &reused)]))
        .await
        .unwrap();
    let frontend = bed.state().security();
    bed.ensure(&service(2, &[80], &[NO_FLOATING_IP])).await.unwrap();
    for list in [0..4, 1..5] {
        bed.sync(nodes(list.clone()), None).await.unwrap();
        let open = addresses(1..list.end).into_iter().map(|node| format!("Allow Tcp Internet>{node}:30020"));
        assert_eq!(bed.state().security(), open.chain(frontend.clone()).collect());
    }
}

#[tokio::test(start_paused = true)]
async fn a_deny_rule_on_all_nodes_follows_them() {
    let bed = Bed::new().await;
    bed.ensure(&service(1, &[80], &[NO_FLOATING_IP, DENY, ("azure-allowed-ip-ranges", "10.0.0.0/8")]))
        .await
        .unwrap();
    bed.sync(nodes([7]), None).await.unwrap();
    assert_eq!(
        bed.state().security(),
        set([
            "Allow Tcp 10.0.0.0/8>10.224.16.7:30010",
            "Allow Tcp AzureLoadBalancer>10.224.16.7:30010",
            "Deny Tcp *>10.224.16.7:30010"
        ])
    );
}

#[tokio::test(start_paused = true)]
async fn a_pool_whose_members_name_the_network_can_be_changed() {
    let bed = Bed::new().await;
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    let properties = json!({"ipAddress": node_address(0),
        "virtualNetwork": {"id": network_id(GROUP, "virtualNetworks/cluster-vnet")}});
    let pool = json!({"properties": {"loadBalancerBackendAddresses": [{"name": "node-0",
        "properties": properties}]}});
    bed.simulator.put(&network_id(GROUP, "loadBalancers/prod/backendAddressPools/prod"), pool).unwrap();
    assert_eq!(bed.sync(nodes(0..2), None).await, Ok(Vec::new()));
    assert_eq!(bed.state().members(), addresses(0..2));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_never_reached_the_pool_leaves_the_security_rules_if_it_is_excluded_or_departed() {
    let third = || nodes([2]).items;
    for list in [NodeList { excluded: third(), ..nodes(0..2) }, NodeList { departed: third(), ..nodes(0..2) }]
    {
        let bed = Bed::new().await;
        let refusal = Effect::refuse(403, "AuthorizationFailed");
        bed.simulator.inject(Fault::on("PUT", "backendAddressPools", refusal).times(1));
        bed.ensure(&service(1, &[80], &[NO_FLOATING_IP])).await.unwrap_err();
        assert_eq!(bed.state().security().len(), 3);
        bed.restarted().await.sync(list, None).await.unwrap();
        let expected = addresses(0..2).into_iter().map(|node| format!("Allow Tcp Internet>{node}:30010"));
        assert_eq!(bed.state().security(), expected.collect());
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_closes_its_port_on_a_node_that_another_replica_adds_meanwhile() {
    let (bed, web) = (Bed::new().await, service(1, &[80], &[NO_FLOATING_IP]));
    bed.ensure(&web).await.unwrap();
    let add_node = |simulator: &Simulator| {
        tamper(simulator, "networkSecurityGroups/cluster-nsg", |group| {
            let rule = group["properties"]["securityRules"].as_array_mut().unwrap().last_mut().unwrap();
            push(rule, "destinationAddressPrefixes", node_address(9).into())
        })
    };
    bed.simulator
        .inject(Fault::on("PUT", "cluster-nsg", Effect::Before(std::sync::Arc::new(add_node))).times(1));
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}
