//! Pools of type `nodeIPConfiguration`.

use std::{sync::Arc, time::Duration};

use cloudgate_simulators::azure::{Effect, Fault, Machine, compute_id};

use super::*;
use crate::azure::instances::provider_id;

const SET: &str = "virtualMachineScaleSets/pool0-";
pub(super) const MACHINES: [&str; 5] = [
    "virtualMachines/node-0",
    "virtualMachines/node-1",
    "virtualMachines/flex_1",
    "virtualMachineScaleSets/pool0-/virtualMachines/0",
    "virtualMachineScaleSets/pool0-/virtualMachines/1",
];

pub(super) async fn started(simulator: &Simulator) -> Bed {
    Bed::on(simulator.clone(), json!({"loadBalancerBackendPoolConfigurationType": null})).await
}

/// Two plain machines, one in a flexible set, and a uniform set of three whose last has no Node yet.
pub(super) async fn bed() -> Bed {
    let simulator = Simulator::with_cluster(Settings::default()).unwrap();
    simulator.add_fleet(2, 1, 3);
    let flexible = simulator.add_scale_set(GROUP, "flex", true);
    let member = simulator.add_machine("flex_1", &Machine::new("flexabcdef", "10.224.0.7"));
    simulator
        .edit(&member, |machine| machine["properties"]["virtualMachineScaleSet"] = json!({"id": flexible}));
    started(&simulator).await
}

pub(super) fn list(indices: impl IntoIterator<Item = usize>) -> NodeList {
    let mut list = nodes(indices);
    for node in &mut list.items {
        node.provider_id = provider_id(MACHINES[node.name["node-".len()..].parse::<usize>().unwrap()]);
    }
    list
}

async fn ensure(bed: &Bed, service: &Service) -> Result<Outcome, Failure> {
    bed.send(EnsureRequest { nodes: Some(list(0..5)), ..Bed::request(service, &[]) }).await
}

/// Every machine, scale set and interface, without pool membership.
fn apart_from_pools(bed: &Bed) -> Vec<Value> {
    fn strip(value: &Value) -> Value {
        match value {
            Value::Object(fields) => fields
                .iter()
                .filter(|(name, _)| *name != "loadBalancerBackendAddressPools")
                .map(|(name, value)| (name.clone(), strip(value)))
                .collect(),
            Value::Array(items) => items.iter().map(strip).collect(),
            other => other.clone(),
        }
    }
    let state = bed.state();
    let kinds = ["virtualMachines", "virtualMachineScaleSets", "networkInterfaces"]
        .into_iter()
        .flat_map(|kind| state.of_kind(kind));
    // The simulator gives a network resource a GUID at its first write.
    let without_guid = |mut resource: Value| {
        resource["properties"].as_object_mut().unwrap().remove("resourceGuid");
        resource
    };
    kinds.map(|resource| without_guid(strip(&lasting(resource)))).collect()
}

#[tokio::test(start_paused = true)]
async fn all_three_kinds_join_both_pools_and_leave_with_the_load_balancer() {
    let bed = bed().await;
    bed.simulator.edit(&network_id(GROUP, "networkInterfaces/node-0-nic"), |interface| {
        interface["properties"]["allowPort25Out"] = true.into()
    });
    let (before, services) =
        (apart_from_pools(&bed), [service(1, &[80], &[]), service(2, &[80], &[INTERNAL])]);
    let (public, internal) =
        tokio::try_join!(ensure(&bed, &services[0]), ensure(&bed, &services[1])).unwrap();
    assert_eq!([public.warnings, internal.warnings], [[], []]);
    assert_eq!((bed.state().interfaces_in_pools().len(), apart_from_pools(&bed)), (10, before.clone()));
    for set in [SET, "virtualMachineScaleSets/flex"] {
        assert_eq!(
            bed.simulator
                .get(&compute_id(GROUP, set))
                .unwrap()
                .to_string()
                .matches("backendAddressPools/prod")
                .count(),
            2
        );
    }

    let restarted = started(&bed.simulator).await;
    bed.writes();
    ensure(&restarted, &services[0]).await.unwrap();
    assert!(bed.writes().is_empty());
    ensure(&restarted, &services[0]).await.unwrap();
    assert!(!bed.simulator.take_records().iter().any(|record| record.path.contains("Microsoft.Compute")));

    restarted.delete(&services[0]).await.unwrap();
    assert_eq!(bed.state().interfaces_in_pools().len(), 5);
    restarted.delete(&services[1]).await.unwrap();
    bed.assert_nothing_is_left();
    assert!(!json!(bed.simulator.resources()).to_string().contains("backendAddressPools"));
    assert_eq!(apart_from_pools(&bed), before);
}

#[tokio::test(start_paused = true)]
async fn f16_joining_a_pool_undoes_no_change_to_a_scale_set() {
    let (bed, id) = (bed().await, compute_id(GROUP, SET));
    let scale = |simulator: &Simulator| {
        simulator.edit(&compute_id(GROUP, SET), |set| {
            set["sku"] = json!({"name": "Standard_D8s_v5", "capacity": 10})
        })
    };
    bed.simulator.inject(Fault::on("PUT", &format!("{SET}?"), Effect::Before(Arc::new(scale))).times(1));
    for field in ["\"sku\"", "\"hardwareProfile\"", "\"osProfile\""] {
        bed.simulator.inject(
            Fault::on("", "virtualMachineScaleSets", Effect::refuse(400, "MoreThanPools")).with_body(field),
        );
    }
    assert_eq!(ensure(&bed, &service(1, &[80], &[INTERNAL])).await.unwrap().warnings, []);
    assert_eq!(bed.simulator.get(&id).unwrap()["sku"], json!({"name": "Standard_D8s_v5", "capacity": 10}));
    let writes = bed.writes();
    assert_eq!(
        writes.iter().filter(|write| write.path == id).map(|write| write.status).collect::<Vec<_>>(),
        [412, 200]
    );
    assert!(writes.iter().all(|write| write.method != "POST"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_interface_or_a_stopped_instance_holds_up_no_other() {
    let bed = bed().await;
    let failed = network_id(GROUP, "networkInterfaces/node-1-nic");
    bed.simulator.edit(&failed, |interface| interface["properties"]["provisioningState"] = "Failed".into());
    bed.simulator.set_power(&compute_id(GROUP, MACHINES[4]), "deallocated");
    let warnings = ensure(&bed, &service(1, &[80], &[])).await.unwrap().warnings;
    let expected = [
        "node node-4 cannot join the pool: it is stopped or being deleted",
        "node node-1 cannot join the pool: its network interface node-1-nic is in state Failed",
    ];
    assert_eq!(warnings.into_iter().map(|warning| warning.message).collect::<BTreeSet<_>>(), set(expected));
    assert_eq!(bed.state().interfaces_in_pools().len(), 3);
    assert!(!bed.writes().iter().any(|write| write.path == failed));
}

#[tokio::test(start_paused = true)]
async fn no_address_is_published_if_no_machine_can_join() {
    let bed = bed().await;
    for path in ["networkInterfaces", "virtualMachineScaleSets"] {
        for method in ["PUT", "PATCH"] {
            bed.simulator.inject(Fault::on(method, path, Effect::refuse(403, "AuthorizationFailed")));
        }
    }
    assert_eq!(
        ensure(&bed, &service(1, &[80], &[])).await.unwrap_err().detail().cloud_code,
        "AuthorizationFailed"
    );
}

#[tokio::test(start_paused = true)]
async fn excluded_and_deleted_nodes_leave_and_a_machine_that_has_yet_to_register_stays() {
    let bed = bed().await;
    ensure(&bed, &service(1, &[80], &[])).await.unwrap();
    bed.simulator.add_instance(&compute_id(GROUP, SET), 7, &Machine::new("pool0-000007", "10.224.100.7"));
    bed.sync(list(0..5), None).await.unwrap();
    assert_eq!(
        bed.sync(NodeList { excluded: list([1, 3]).items, ..list([0, 4]) }, None).await,
        Ok(Vec::new())
    );
    let owners = bed
        .state()
        .interfaces_in_pools()
        .into_iter()
        .map(|id| id.split('/').nth(8).unwrap().to_owned() + id.split('/').nth(10).unwrap());
    assert_eq!(owners.collect::<BTreeSet<_>>(), set(["node-0-nicip0", "pool0-1", "pool0-7"]));
}

#[tokio::test(start_paused = true)]
async fn a_pool_of_addresses_is_not_converted() {
    let by_address = Bed::new().await;
    by_address.ensure(&service(1, &[80], &[])).await.unwrap();
    by_address.simulator.add_fleet(2, 1, 3);
    by_address.writes();
    let bed = started(&by_address.simulator).await;
    assert!(
        ensure(&bed, &service(1, &[80], &[])).await.unwrap_err().to_string().contains("is of type nodeIP,")
    );
    assert!(bed.sync(list(0..2), None).await.is_err() && bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_cannot_join_is_named_and_never_stands_in_for_those_that_would_leave() {
    let (bed, web) = (bed().await, service(1, &[80], &[]));
    let ghost = |id: String| NodeList {
        items: vec![Node { provider_id: id, ..nodes([9]).items.remove(0) }],
        ..NodeList::default()
    };
    for id in ["", "azure:///junk"] {
        let failure = bed
            .send(EnsureRequest { nodes: Some(ghost(id.into())), ..Bed::request(&web, &[]) })
            .await
            .unwrap_err();
        assert_eq!(failure.detail().field, "nodes.items.provider_id");
    }
    let plan =
        bed.plan(EnsureRequest { nodes: Some(list(0..5)), ..Bed::request(&web, &[]) }, false).await.unwrap();
    assert_eq!(plan.last().unwrap().details, ["machines to join: 5 -> 0"]);
    ensure(&bed, &web).await.unwrap();
    let missing = ghost(provider_id(&format!("{SET}/virtualMachines/99")));
    assert!(bed.sync(NodeList { excluded: list(0..5).items, ..missing }, None).await.is_err());
    assert_eq!(bed.state().interfaces_in_pools().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_draining_node_stays_and_a_removal_that_failed_is_not_forgotten() {
    let (bed, order) = (bed().await, |sequence| Some(Order { epoch: 1, sequence }));
    ensure(&bed, &service(1, &[80], &[])).await.unwrap();
    bed.sync(list(0..5), order(1)).await.unwrap();
    bed.sync(NodeList { draining: list([0]).items, ..list(1..5) }, order(2)).await.unwrap();
    assert_eq!(bed.state().interfaces_in_pools().len(), 5);
    bed.simulator.inject(Fault::on("PUT", "node-0-nic", Effect::refuse(403, "AuthorizationFailed")).times(1));
    assert_eq!(bed.sync(list(1..5), order(3)).await.unwrap()[0].reason, "NodeStillInPool");
    bed.sync(list(2..5), order(4)).await.unwrap();
    assert_eq!(bed.state().interfaces_in_pools().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_slow_machine_holds_up_no_service_once_the_pool_has_members() {
    let bed = bed().await;
    bed.send(EnsureRequest { nodes: Some(list(1..5)), ..Bed::request(&service(1, &[80], &[]), &[]) })
        .await
        .unwrap();
    bed.simulator.inject(Fault::on("PUT", "node-0-nic", Effect::SlowOperation { seconds: 600 }));
    let start = tokio::time::Instant::now();
    ensure(&bed, &service(2, &[80], &[])).await.unwrap();
    assert!(start.elapsed().as_secs() < 20);
}

async fn preview(bed: &Bed, nodes: NodeList) -> PlanManyResponse {
    let request = PlanManyRequest { cluster: cluster(), nodes: Some(nodes), ..Default::default() };
    bed.api.plan_many(Request::new(request)).await.unwrap().into_inner()
}

#[tokio::test(start_paused = true)]
async fn rules_for_nodes_go_with_their_service_and_stay_for_a_draining_node() {
    let (bed, direct) =
        (bed().await, service(1, &[80], &[NO_FLOATING_IP, DENY, ("azure-allowed-ip-ranges", "10.0.0.0/8")]));
    ensure(&bed, &direct).await.unwrap();
    bed.sync(list(0..5), None).await.unwrap();
    let draining = NodeList { draining: list([4]).items, ..list(0..4) };
    bed.sync(draining.clone(), None).await.unwrap();
    assert_eq!(bed.state().security().len(), 15);

    bed.simulator.inject(
        Fault::on("PUT", "networkSecurityGroups", Effect::refuse(403, "AuthorizationFailed")).times(1),
    );
    let fewer = NodeList { items: list(1..4).items, ..draining };
    bed.sync(fewer.clone(), None).await.unwrap_err();
    bed.sync(fewer.clone(), None).await.unwrap();
    assert_eq!(bed.state().security().len(), 12, "a failed write does not make it forget the node that left");

    let request =
        DeleteRequest { cluster: cluster(), service: Some(direct), nodes: Some(fewer), ..Default::default() };
    bed.restarted().await.api.delete(Request::new(request)).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_preview_counts_the_machines_that_a_sync_would_write_and_no_others() {
    let bed = bed().await;
    bed.simulator.set_power(&compute_id(GROUP, MACHINES[4]), "deallocated");
    bed.send(EnsureRequest { nodes: Some(list(1..5)), ..Bed::request(&service(1, &[80], &[]), &[]) })
        .await
        .unwrap();
    let bed = bed.restarted().await;
    let plan = preview(&bed, list(1..5)).await;
    assert_eq!((plan.node_changes.len(), reasons(&plan.warnings)), (0, vec!["NodeNotInPool"]));
    let swapped = preview(&bed, NodeList { excluded: list([1]).items, ..list([0, 2, 3]) }).await.node_changes;
    assert!(
        swapped[0].can_cut_traffic
            && swapped[0].details == ["machines to join: 1 -> 0", "machines to leave: 1 -> 0"]
    );
}

#[tokio::test(start_paused = true)]
async fn azure_migrates_a_pool_to_addresses_when_the_config_says_so_and_it_is_never_empty() {
    let (bed, web) = (bed().await, service(1, &[80], &[]));
    let address = ensure(&bed, &web).await.unwrap().ingress;
    bed.simulator.watch(|resource| {
        for pool in
            items(&resource["properties"]["backendAddressPools"]).iter().map(|pool| &pool["properties"])
        {
            assert!(
                items(&pool["loadBalancerBackendAddresses"]).len()
                    + items(&pool["backendIPConfigurations"]).len()
                    > 0
            );
        }
    });
    let bed = Bed::on(bed.simulator.clone(), json!({"enableMigrateToIPBasedBackendPoolAPI": true})).await;
    assert!(!bed.plan(Bed::request(&web, &[]), false).await.unwrap().is_empty());
    assert_eq!(bed.send(Bed::request(&web, &[])).await.unwrap().ingress, address);
    bed.sync(nodes(0..2), None).await.unwrap();
    assert_eq!(
        (bed.state().members(), bed.state().interfaces_in_pools().len()),
        (set([0, 1].map(node_address)), 0)
    );
    assert!(
        !bed.simulator.get(&compute_id(GROUP, SET)).unwrap().to_string().contains("backendAddressPools/")
    );
    bed.writes();
    bed.restarted().await.sync(nodes(0..2), None).await.unwrap();
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_excluded_before_a_restart_leaves_the_security_rules() {
    let bed = bed().await;
    let web = service(1, &[80], &[NO_FLOATING_IP]);
    bed.send(EnsureRequest { nodes: Some(list(0..2)), ..Bed::request(&web, &[]) }).await.unwrap();
    let bed = bed.restarted().await;
    bed.sync(NodeList { excluded: list([1]).items, ..list([0]) }, None).await.unwrap();
    assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{}:30010", node_address(0))]));
}

#[tokio::test(start_paused = true)]
async fn a_takeover_keeps_a_rule_on_an_excluded_node_that_has_left_the_pool() {
    let (bed, web) = (bed().await, service(1, &[80], &[NO_FLOATING_IP]));
    bed.send(EnsureRequest { nodes: Some(list([0])), ..Bed::request(&web, &[]) }).await.unwrap();
    tamper(&bed.simulator, "networkSecurityGroups/cluster-nsg", |group| {
        let rule = group["properties"]["securityRules"].as_array_mut().unwrap().last_mut().unwrap();
        rule["properties"]["destinationAddressPrefix"] = Value::Null;
        rule["properties"]["destinationAddressPrefixes"] = json!([0, 1].map(node_address));
    });
    bed.writes();
    let nodes = NodeList { excluded: list([1]).items, keeps_leftovers: true, ..list([0]) };
    started(&bed.simulator).await.sync(nodes, None).await.unwrap();
    assert_eq!((bed.writes().len(), bed.state().security().len()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_was_left_on_an_excluded_node_goes_and_does_not_spread() {
    let bed = bed().await;
    let web = service(1, &[80], &[NO_FLOATING_IP, ("azure-allowed-ip-ranges", "198.51.100.0/24")]);
    bed.send(EnsureRequest { nodes: Some(list([0])), ..Bed::request(&web, &[]) }).await.unwrap();
    let before = bed.state().security();
    let rule = json!({"name": "k8s-azure-lb_allow_IPv4_left", "properties": {"priority": 900, "access": "Allow",
        "direction": "Inbound", "protocol": "Tcp", "sourcePortRange": "*", "sourceAddressPrefix": "Internet",
        "destinationPortRanges": ["30010"], "destinationAddressPrefix": node_address(1)}});
    tamper(&bed.simulator, "networkSecurityGroups/cluster-nsg", |group| push(group, "securityRules", rule));
    bed.sync(NodeList { excluded: list([1]).items, ..list([0]) }, None).await.unwrap();
    assert_eq!(bed.state().security(), before);
}

#[tokio::test(start_paused = true)]
async fn the_address_of_a_node_that_was_deleted_unseen_is_an_orphan_to_whoever_lists_the_nodes() {
    let bed = bed().await;
    let web = service(1, &[80], &[NO_FLOATING_IP]);
    bed.send(EnsureRequest { nodes: Some(list(0..2)), ..Bed::request(&web, &[]) }).await.unwrap();
    let bed = bed.restarted().await;
    let orphans = async |nodes| {
        let items = vec![PlanItem { service: Some(web.clone()), ..PlanItem::default() }];
        let request = PlanManyRequest { cluster: cluster(), items, nodes, complete: true };
        let plan = bed.api.plan_many(Request::new(request)).await.unwrap().into_inner();
        Vec::from_iter(plan.orphans.into_iter().map(|orphan| orphan.resource))
    };
    let draining = NodeList { draining: list([1]).items, ..list([0]) };
    for nodes in [None, Some(list(0..2)), Some(draining), Some(list([]))] {
        assert_eq!(orphans(nodes).await, [""; 0]);
    }
    let resource =
        network_id(GROUP, &format!("networkSecurityGroups/cluster-nsg/destinations/{}", node_address(1)));
    assert_eq!(orphans(Some(list([0]))).await, [resource.as_str()]);
    let request =
        DeleteOrphanRequest { cluster: cluster(), services: vec![web], resource, nodes: Some(list([0])) };
    bed.api.delete_orphan(Request::new(request)).await.unwrap();
    assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{}:30010", node_address(0))]));
}

#[tokio::test(start_paused = true)]
async fn a_node_port_closes_on_a_node_that_was_deleted_unseen_too() {
    let bed = bed().await;
    let web = service(1, &[80], &[NO_FLOATING_IP]);
    bed.send(EnsureRequest { nodes: Some(list(0..2)), ..Bed::request(&web, &[]) }).await.unwrap();
    let bed = bed.restarted().await;
    bed.sync(list([0]), None).await.unwrap();
    bed.delete_among(&web, &[], None).await.unwrap();
    assert_eq!(bed.state().security(), BTreeSet::new());
}

#[tokio::test(start_paused = true)]
async fn plain_machines_leave_a_load_balancer_that_goes_only_if_azure_insists() {
    for (refusals, expected) in [(0, 0), (1, 2)] {
        let (bed, web) = (bed().await, service(1, &[80], &[]));
        bed.send(EnsureRequest { nodes: Some(list(0..2)), ..Bed::request(&web, &[]) }).await.unwrap();
        bed.writes();
        for _ in 0..refusals {
            bed.simulator
                .inject(Fault::on("DELETE", "loadBalancers", Effect::refuse(400, "PoolInUse")).times(1));
        }
        bed.delete(&web).await.unwrap();
        assert_eq!(
            bed.writes().iter().filter(|write| write.path.contains("networkInterfaces")).count(),
            expected
        );
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn no_machine_leaves_a_load_balancer_that_gained_a_rule_after_it_was_found_empty() {
    let (bed, web) = (bed().await, service(1, &[80], &[INTERNAL]));
    ensure(&bed, &web).await.unwrap();
    let add_rule = |simulator: &Simulator| {
        tamper(simulator, "loadBalancers/prod-internal", |balancer| {
            let [frontend, rule] = ["frontendIPConfigurations", "loadBalancingRules"]
                .map(|list| balancer["properties"][list][0]["properties"].clone());
            let id = format!("{}/frontendIPConfigurations/theirs", balancer["id"].as_str().unwrap());
            let frontend = json!({"subnet": frontend["subnet"], "privateIPAllocationMethod": "Dynamic"});
            let rule = json!({"frontendIPConfiguration": {"id": id}, "protocol": "Tcp", "frontendPort": 22,
                "backendAddressPool": rule["backendAddressPool"], "backendPort": 22});
            push(balancer, "frontendIPConfigurations", json!({"name": "theirs", "properties": frontend}));
            push(balancer, "loadBalancingRules", json!({"name": "theirs", "properties": rule}));
        })
    };
    bed.simulator.inject(
        Fault::on("GET", "loadBalancers/prod-internal?", Effect::Before(Arc::new(add_rule))).times(1),
    );
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.state().interfaces_in_pools().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn previews_notice_that_a_skipped_machine_can_join_again_however_many_cannot() {
    let (bed, mut all) = (bed().await, list(0..5));
    let instance = |index| compute_id(GROUP, &format!("{SET}/virtualMachines/{index}"));
    for index in 10..30 {
        let machine = Machine::new(&format!("pool0-0000{index}"), &format!("10.224.100.{index}"));
        bed.simulator.add_instance(&compute_id(GROUP, SET), index, &machine);
        bed.simulator.set_power(&instance(index), "deallocated");
        let provider_id = provider_id(&format!("{SET}/virtualMachines/{index}"));
        all.items.push(Node { name: format!("node-{index}"), provider_id, ..Node::default() });
    }
    bed.send(EnsureRequest { nodes: Some(all.clone()), ..Bed::request(&service(1, &[80], &[]), &[]) })
        .await
        .unwrap();
    assert_eq!(preview(&bed, all.clone()).await.node_changes, []);
    bed.simulator.set_power(&instance(29), "running");
    let mut changes = Vec::new();
    for _ in 0..3 {
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        changes = preview(&bed, all.clone()).await.node_changes;
    }
    assert_eq!(changes[0].details, ["machines to join: 1 -> 0"]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_whose_write_failed_is_written_again() {
    let bed = bed().await;
    let failing = Effect::FailOperation { code: "InternalServerError".into() };
    bed.simulator.inject(Fault::on("PUT", MACHINES[4], failing).times(1));
    assert_eq!(reasons(&ensure(&bed, &service(1, &[80], &[])).await.unwrap().warnings), ["NodeNotInPool"]);
    assert_eq!(bed.restarted().await.sync(list(0..5), None).await, Ok(Vec::new()));
    assert_eq!(bed.state().interfaces_in_pools().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_departed_nodes_machine_leaves_on_a_replica_that_never_saw_it_unless_it_has_a_node_again() {
    let bed = bed().await;
    ensure(&bed, &service(1, &[80], &[])).await.unwrap();
    bed.restarted()
        .await
        .sync(NodeList { departed: list([0, 1, 3]).items, ..list([1, 2, 4]) }, None)
        .await
        .unwrap();
    assert_eq!(bed.state().interfaces_in_pools().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_missed_one_pool_joins_it_in_its_write_for_the_other() {
    let bed = bed().await;
    bed.simulator.inject(Fault::on("PUT", "node-0-nic", Effect::refuse(500, "InternalServerError")));
    let inner = service(1, &[80], &[INTERNAL]);
    assert_eq!(reasons(&ensure(&bed, &inner).await.unwrap().warnings), ["NodeNotInPool"]);
    bed.simulator.clear_faults();
    bed.writes();
    ensure(&bed, &service(2, &[80], &[])).await.unwrap();
    assert_eq!(bed.writes().iter().filter(|write| write.path.contains("node-0-nic")).count(), 1);
    assert_eq!(ensure(&bed, &inner).await.unwrap().warnings, []);
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_is_failed_and_stopped_is_not_written() {
    let (bed, instance) = (bed().await, compute_id(GROUP, MACHINES[4]));
    bed.simulator.set_power(&instance, "deallocated");
    bed.simulator.edit(&instance, |machine| machine["properties"]["provisioningState"] = "Failed".into());
    let before = bed.simulator.get(&instance).unwrap();
    assert_eq!(reasons(&ensure(&bed, &service(1, &[80], &[])).await.unwrap().warnings), ["NodeNotInPool"]);
    assert_eq!(bed.simulator.get(&instance).unwrap(), before);
}

#[tokio::test(start_paused = true)]
async fn a_departed_instance_whose_join_failed_loses_the_pool_on_a_replica_that_never_saw_that() {
    for list_effect in [None, Some(Effect::EmptyList), Some(Effect::refuse(403, "AuthorizationFailed"))] {
        let bed = bed().await;
        let names_the_pool = || {
            let instance = bed.simulator.get(&compute_id(GROUP, MACHINES[4])).unwrap();
            instance.to_string().contains("/backendAddressPools/")
        };
        let failing = Effect::FailOperation { code: "InternalServerError".into() };
        let request = Bed::request(&service(1, &[80], &[]), &[]);
        bed.send(EnsureRequest { nodes: Some(list(0..4)), ..request }).await.unwrap();
        // It must be the last write, since the simulator's pool lists it after any that succeeds.
        bed.simulator.inject(Fault::on("PUT", MACHINES[4], failing).times(1));
        assert_eq!(reasons(&bed.sync(list(0..5), None).await.unwrap()), ["NodeNotInPool"]);
        assert!(names_the_pool());
        assert!(bed.state().interfaces_in_pools().iter().all(|id| !id.contains(MACHINES[4])));

        let fresh = bed.restarted().await;
        let without_it = NodeList { departed: list([4]).items, ..list(0..4) };
        if let Some(effect) = list_effect {
            bed.simulator.inject(Fault::on("GET", &format!("{SET}/virtualMachines?"), effect));
        }
        let warnings = fresh.sync(without_it.clone(), None).await.unwrap();
        bed.simulator.clear_faults();
        // The caller names a departed Node until no such warning comes.
        if reasons(&warnings) == ["NodeStillInPool"] {
            assert_eq!(fresh.sync(without_it, None).await, Ok(Vec::new()));
        }
        assert!(!names_the_pool());
    }
}

#[tokio::test(start_paused = true)]
async fn the_departed_instances_of_a_deleted_scale_set_are_not_asked_for_again() {
    let bed = bed().await;
    ensure(&bed, &service(1, &[80], &[])).await.unwrap();
    let mut departed = list([3]).items;
    departed[0].name = "old".into();
    departed[0].provider_id = provider_id("virtualMachineScaleSets/deleted/virtualMachines/0");
    assert_eq!(bed.sync(NodeList { departed, ..list(0..5) }, None).await, Ok(Vec::new()));
}

/// The departed nodes of `indices`, as a controller that has kept their marks would send them.
async fn with_marks(bed: &Bed, indices: &[usize]) -> Vec<Node> {
    let request = SyncNodesRequest { cluster: cluster(), nodes: Some(list(0..5)), ..Default::default() };
    let marks = bed.api.sync_nodes(Request::new(request)).await.unwrap().into_inner().machine_marks;
    let marked = |node: Node| Node { machine_marks: Some(marks[&node.provider_id].clone()), ..node };
    list(indices.iter().copied()).items.into_iter().map(marked).collect()
}

#[tokio::test(start_paused = true)]
async fn a_new_instance_with_a_departed_ones_number_stays_and_the_departed_one_itself_leaves() {
    let bed = bed().await;
    ensure(&bed, &service(1, &[80], &[])).await.unwrap();
    let departed = with_marks(&bed, &[3, 4]).await;
    bed.simulator
        .edit(&compute_id(GROUP, MACHINES[3]), |instance| instance["properties"]["vmId"] = "new".into());
    started(&bed.simulator).await.sync(NodeList { departed, ..list(0..3) }, None).await.unwrap();
    let members = bed.state().interfaces_in_pools().join(" ").to_lowercase();
    assert!(members.contains("virtualmachines/0/") && !members.contains("virtualmachines/1/"), "{members}");
}

#[tokio::test(start_paused = true)]
async fn with_an_empty_list_of_machines_a_departed_one_leaves_and_an_interface_that_another_has_stays() {
    let bed = bed().await;
    ensure(&bed, &service(1, &[80], &[])).await.unwrap();
    let departed = with_marks(&bed, &[0, 1]).await;
    bed.simulator.remove(&compute_id(GROUP, MACHINES[1]));
    bed.simulator.edit(&network_id(GROUP, "networkInterfaces/node-1-nic"), |interface| {
        interface["properties"]["virtualMachine"] = json!({"id": compute_id(GROUP, "virtualMachines/new")});
    });
    bed.simulator.inject(Fault::on("GET", "Microsoft.Compute", Effect::EmptyList));
    started(&bed.simulator).await.sync(NodeList { departed, ..list(3..5) }, None).await.unwrap();
    let members = bed.state().interfaces_in_pools().join(" ");
    assert!(members.contains("node-1-nic") && !members.contains("node-0-nic"), "{members}");
}

#[tokio::test(start_paused = true)]
async fn instances_that_an_interrupted_deletion_took_out_join_again_though_the_pool_still_shows_them() {
    let first = bed().await;
    let web = service(1, &[80], &[]);
    ensure(&first, &web).await.unwrap();
    let (second, lag) = first.lagging().await;
    second.plan(EnsureRequest { nodes: None, ..Bed::request(&web, &[]) }, true).await.unwrap();

    let slow = Effect::SlowOperation { seconds: 15 };
    first.simulator.inject(Fault::on("PUT", "pool0-/virtualMachines", slow).times(2));
    let dying = first.dying_after(Duration::from_secs(10)).await;
    tokio::time::timeout(Duration::from_secs(20), dying.delete(&web)).await.unwrap_err();
    assert_eq!(first.state().interfaces_in_pools().len(), 3);

    lag(Duration::from_secs(5));
    second.sync(list(0..5), None).await.unwrap();
    assert_eq!(first.state().interfaces_in_pools().len(), 5);
}
