//! Which routes are made, changed, kept and removed.

use std::sync::{Arc, Mutex};

use cloudgate_proto::common::v1::Action;
use cloudgate_simulators::azure::{Effect, Fault, Machine};
use cloudgate_tests::process::repository;

use super::*;
use crate::azure::load_balancers::set;

#[tokio::test(start_paused = true)]
async fn f18_a_new_range_and_a_new_address_are_followed_and_the_users_route_stays() {
    let bed = Bed::new().await;
    let [mut firewall, n1, mut n2, n3] = [
        route("firewall", "0.0.0.0/0", "10.0.0.100"),
        route("n1____102441024", "10.244.1.0/24", "10.0.0.4"),
        route("n2____102442024", "10.244.2.0/24", "10.0.0.5"),
        route("n3____102443024", "10.244.3.0/24", "10.0.0.6"),
    ];
    (firewall["properties"]["future"], n2["properties"]["future"]) = (json!([1]), json!([2]));
    let properties =
        json!({"routes": [firewall, n1, n2, n3], "disableBgpRoutePropagation": true, "future": 3});
    bed.simulator
        .put(&table_id(), json!({"location": LOCATION, "tags": {"a": "b"}, "properties": properties}))
        .unwrap();
    let written = Arc::new(Mutex::new(Vec::new()));
    let log = written.clone();
    bed.simulator.watch(move |table| log.lock().unwrap().push(lines(table)));

    let nodes = [
        node("n1", &["10.244.7.0/24"], &["10.0.0.4"]),
        node("n2", &["10.244.2.0/24"], &["10.0.0.9"]),
        node("n3", &["10.244.3.0/24"], &["10.0.0.6"]),
    ];
    let actions = Vec::from_iter(bed.plan(nodes.clone()).await.changes.iter().map(|change| change.action()));
    assert_eq!((actions, bed.writes()), (vec![Action::Delete, Action::Create, Action::Update], 0));
    bed.sync_all(nodes).await;
    let expected = set([
        "firewall 0.0.0.0/0 10.0.0.100",
        "n1____102447024 10.244.7.0/24 10.0.0.4",
        "n2____102442024 10.244.2.0/24 10.0.0.9",
        "n3____102443024 10.244.3.0/24 10.0.0.6",
    ]);
    assert_eq!(*written.lock().unwrap(), [expected]);
    let table = bed.simulator.get(&table_id()).unwrap();
    let kept = ["/tags/a", "/properties/disableBgpRoutePropagation", "/properties/future"]
        .into_iter()
        .chain(["/properties/routes/0/properties/future", "/properties/routes/1/properties/future"]);
    assert_eq!(json!(Vec::from_iter(kept.map(|path| table.pointer(path)))), json!(["b", true, 3, [1], [2]]));
}

#[tokio::test(start_paused = true)]
async fn removing_node_1_leaves_node_10() {
    let bed = Bed::new().await;
    let left = set(["node-10____1024410024 10.244.10.0/24 10.224.32.10"]);
    bed.sync_all([1, 10].map(numbered)).await;
    bed.delete(numbered(1)).await.unwrap();
    bed.delete(Node { name: "node-1".into(), ..numbered(10) }).await.unwrap();
    assert_eq!((bed.routes(), bed.writes()), (left.clone(), 2));
    bed.create(numbered(1)).await.unwrap();
    bed.sync_all([numbered(10)]).await;
    assert_eq!(bed.routes(), left);
}

#[tokio::test(start_paused = true)]
async fn taking_over_from_stock_writes_nothing() {
    let fixture = |name| -> Value {
        let file = repository().join(format!("tests/fixtures/takeover/{name}.json"));
        serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
    };
    let simulator = Simulator::new(Settings::default());
    items(&fixture("resources")).iter().for_each(|resource| simulator.load(resource.clone()));
    let bed = Bed::on(simulator, fixture("azure")).await;
    let nodes = Vec::from_iter(items(&fixture("nodes")["items"]).iter().map(|item| {
        let (range, address) = (&item["spec"]["podCIDR"], &item["status"]["addresses"][0]["address"]);
        node(text(&item["metadata"]["name"]), &[text(range)], &[text(address)])
    }));
    assert_eq!(bed.plan(nodes.clone()).await.changes, []);
    bed.sync_all(nodes.clone()).await;
    assert_eq!((bed.routes().len(), bed.writes()), (3, 0));

    let fresh = Bed::new().await;
    fresh.sync_all(nodes).await;
    assert_eq!(fresh.routes(), bed.routes());
}

#[tokio::test(start_paused = true)]
async fn each_family_has_its_own_next_hop_and_fails_alone() {
    let bed = Bed::new().await;
    let failed = bed
        .sync([
            node("a", &["10.244.0.0/24", "fd10:0:0:1::/64"], &["fd00::4", "10.224.0.4", "10.224.0.99"]),
            node("b", &["fd10:0:0:2::/64", "10.244.1.0/24"], &["10.224.0.5"]),
        ])
        .await;
    assert_eq!((failed.len(), failed["b"].detail().reason.as_str()), (1, "NoNodeAddress"));
    let expected = [
        "a____102440024 10.244.0.0/24 10.224.0.4",
        "a____fd1000164 fd10:0:0:1::/64 fd00::4",
        "b____102441024 10.244.1.0/24 10.224.0.5",
    ];
    assert_eq!(bed.routes(), set(expected));
}

#[tokio::test(start_paused = true)]
async fn old_names_and_reused_ranges_are_replaced_in_one_write_even_without_pruning() {
    let bed = Bed::new().await;
    seed(
        &bed.simulator,
        &[
            route("NODE-0", "10.244.0.0/24", "10.224.32.0"),
            route("gone____102441024", "10.244.1.0/24", "10.224.9.9"),
        ],
    );
    assert!(
        bed.send(SyncRequest { prune: false, ..pruning([0, 1].map(numbered)) }).await.unwrap().is_empty()
    );
    let expected =
        ["node-0____102440024 10.244.0.0/24 10.224.32.0", "node-1____102441024 10.244.1.0/24 10.224.32.1"];
    assert_eq!((bed.routes(), bed.writes()), (set(expected), 1));
}

#[tokio::test(start_paused = true)]
async fn a_route_with_just_a_deleted_nodes_name_goes_if_it_has_its_range_and_address_too() {
    let bed = Bed::new().await;
    seed(
        &bed.simulator,
        &[route("node-1", "10.244.1.0/24", "10.224.32.1"), route("node-2", "10.244.2.0/24", "10.0.0.100")],
    );
    let request = SyncRequest { deleted_nodes: [1, 2].map(numbered).into(), ..pruning([numbered(0)]) };
    assert!(bed.send(request).await.unwrap().is_empty());
    let expected = ["node-0____102440024 10.244.0.0/24 10.224.32.0", "node-2 10.244.2.0/24 10.0.0.100"];
    assert_eq!(bed.routes(), set(expected));
}

#[tokio::test(start_paused = true)]
async fn a_range_that_a_live_node_or_a_user_has_routed_is_not_taken() {
    let bed = Bed::new().await;
    seed(
        &bed.simulator,
        &[
            route("inspect", "10.244.1.0/24", "10.0.0.100"),
            route("node-0____102440024", "10.244.0.0/24", "10.224.32.0"),
        ],
    );
    let failed = bed.sync([node("a", &["10.244.0.0/24"], &["10.224.0.7"]), numbered(0), numbered(1)]).await;
    assert!(failed["a"].to_string().contains("node-0") && failed["node-1"].to_string().contains("inspect"));
    assert_eq!((failed.len(), bed.writes()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn only_node_routes_inside_the_cluster_cidrs_are_pruned_and_only_when_asked() {
    let bed = Bed::new().await;
    let all = [
        route("gone____102449024", "10.244.9.0/24", "10.224.0.9"),
        route("node-0____102440024", "10.244.0.0/24", "10.224.32.0"),
        route("other-cluster____10100024", "10.10.0.0/24", "10.224.1.1"),
        route("wider____10244001", "10.0.0.0/8", "10.224.1.2"),
        route("inspect", "10.244.200.0/24", "10.0.0.100"),
        route("storage", "Storage.EastUS", "10.0.0.100"),
    ];
    seed(&bed.simulator, &all);
    let mut expected = bed.routes();
    bed.sync_all([]).await;
    bed.send(SyncRequest { prune: false, ..pruning([numbered(0)]) }).await.unwrap();
    bed.send(SyncRequest { nodes: None, ..pruning([]) }).await.unwrap_err();
    assert_eq!(bed.sync([Node::default()]).await.len(), 1);
    assert_eq!(bed.writes(), 0);

    // Without an address, it keeps the route that it has.
    bed.sync_all([Node { internal_ips: Vec::new(), ..numbered(0) }]).await;
    expected.retain(|line| !line.starts_with("gone"));
    assert_eq!((bed.routes(), expected.len()), (expected, 5));
}

#[tokio::test(start_paused = true)]
async fn an_unmanaged_node_counts_as_routed_and_gets_no_route() {
    let bed = Bed::new().await;
    let label =
        bed.api.describe(Request::new(DescribeRequest {})).await.unwrap().into_inner().node_labels.remove(0);
    bed.sync_all([Node { labels: [(label, "False".into())].into(), ..numbered(0) }]).await;
    assert_eq!(bed.writes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_missing_table_is_created_and_tagged_only_in_the_clusters_group() {
    for (group, tags) in [(GROUP, json!({"team": "a"})), ("network-rg", Value::Null)] {
        let bed =
            Bed::with(Settings::default(), json!({"tags": "team=a", "routeTableResourceGroup": group})).await;
        bed.simulator.add_group(group);
        let list = async || {
            bed.api.list(Request::new(ListRequest { cluster: cluster() })).await.unwrap().into_inner().routes
        };
        assert_eq!(list().await, []);
        bed.create(numbered(3)).await.unwrap();
        let [name, node_name, destination, next_hop] =
            ["node-3____102443024", "node-3", "10.244.3.0/24", "10.224.32.3"].map(Into::into);
        assert_eq!(list().await, [Route { name, node_name, destination, next_hop, blackhole: false }]);
        assert_eq!(
            bed.simulator.get(&network_id(group, "routeTables/cluster-routes")).unwrap()["tags"],
            tags
        );
    }
}

#[tokio::test(start_paused = true)]
async fn outside_the_cluster_cidrs_only_a_nodes_own_route_is_replaced() {
    for (name, is_own) in [("other____10100024", false), ("other", false), ("a____10100024", true)] {
        let bed = Bed::new().await;
        seed(&bed.simulator, &[route(name, "10.10.0.0/24", "10.224.1.1")]);
        let failed = bed.sync([node("a", &["10.10.0.0/24"], &["10.224.0.7"])]).await;
        let reason = failed.get("a").map(|failure| failure.detail().reason.as_str());
        assert_eq!((reason, bed.writes()), if is_own { (None, 1) } else { (Some("RouteConflict"), 0) });
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_with_a_malformed_range_keeps_its_route_against_a_rival() {
    for name in ["z____102440024", "z"] {
        let bed = Bed::new().await;
        seed(&bed.simulator, &[route(name, "10.244.0.0/24", "10.224.0.7")]);
        let failed =
            bed.sync([numbered(0), node("z", &["10.244.0.0/24", "fd10::/129"], &["10.224.0.7"])]).await;
        assert_eq!((failed["node-0"].detail().reason.as_str(), bed.writes()), ("RouteConflict", 0));
    }
}

/// A machine of another cluster, in a resource group that this one knows nothing of, and its route.
fn add_neighbour(bed: &Bed) -> Value {
    bed.simulator.add_group("dev-rg");
    let mut machine = Machine::new("dev-0", "10.224.200.4");
    machine.group = "dev-rg".into();
    bed.simulator.add_machine("dev-0", &machine);
    route("dev-0____102450024", "10.245.0.0/24", "10.224.200.4")
}

#[tokio::test(start_paused = true)]
async fn a_route_to_a_running_machine_is_neither_pruned_nor_replaced_unless_its_node_was_ours() {
    let bed = Bed::new().await;
    bed.simulator.associate_route_table().unwrap();
    let peered = route("far-0____102460024", "10.246.0.0/24", "172.16.0.4");
    let stale = route("old-0____102470024", "10.247.0.0/24", "10.224.200.5");
    seed(&bed.simulator, &[add_neighbour(&bed), peered, stale]);
    assert_eq!(
        crate::azure::load_balancers::reasons(&bed.plan([numbered(0)]).await.warnings),
        ["UnclaimedRoute"; 2]
    );

    let rival = node("rival", &["10.245.0.0/24"], &["10.224.0.9"]);
    let failures = bed.sync([numbered(0), rival.clone()]).await;
    assert_eq!(failures["rival"].detail().reason, "RouteConflict");
    let mut expected = set([
        "dev-0____102450024 10.245.0.0/24 10.224.200.4",
        "far-0____102460024 10.246.0.0/24 172.16.0.4",
        "node-0____102440024 10.244.0.0/24 10.224.32.0",
    ]);
    assert_eq!(bed.routes(), expected);

    let deleted_nodes = vec![node("dev-0", &["10.245.0.0/24"], &["10.224.200.4"])];
    assert!(
        bed.send(SyncRequest { deleted_nodes, ..pruning([numbered(0), rival]) }).await.unwrap().is_empty()
    );
    expected.pop_first();
    expected.insert("rival____102450024 10.245.0.0/24 10.224.0.9".into());
    assert_eq!(bed.routes(), expected);
}

#[tokio::test(start_paused = true)]
async fn an_interface_without_a_machine_frees_a_next_hop_only_in_the_clusters_network() {
    for (network, routes_left) in [("cluster-vnet", 1), ("other-vnet", 2)] {
        let bed = Bed::new().await;
        seed(&bed.simulator, &[route("old-0____102470024", "10.247.0.0/24", "10.224.200.5")]);
        bed.simulator.add_machine("old-0", &Machine::new("old-0", "10.224.200.5"));
        let subnet = network_id(GROUP, &format!("virtualNetworks/{network}/subnets/nodes"));
        bed.simulator.edit(&network_id(GROUP, "networkInterfaces/old-0-nic"), |interface| {
            interface["properties"]["virtualMachine"].take();
            interface["properties"]["ipConfigurations"][0]["properties"]["subnet"] = json!({"id": subnet});
        });
        bed.sync_all([numbered(0)]).await;
        assert_eq!(bed.routes().len(), routes_left, "{network}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_stays_while_azure_does_not_say_that_its_next_hop_is_free() {
    for (status, code) in [(503, "ServiceUnavailable"), (403, "AuthorizationFailed")] {
        let bed = Bed::new().await;
        seed(&bed.simulator, &[route("old-0____102470024", "10.247.0.0/24", "10.224.200.5")]);
        bed.simulator.inject(Fault::on("GET", "CheckIPAddressAvailability", Effect::refuse(status, code)));
        let reply = bed.api.sync(Request::new(pruning([numbered(0)]))).await.unwrap().into_inner();
        assert_eq!((bed.routes().len(), reply.prune_error.is_some()), (2, status == 503));

        bed.simulator.clear_faults();
        tokio::time::sleep(std::time::Duration::from_secs(301)).await;
        bed.sync_all([numbered(0)]).await;
        assert_eq!(bed.routes().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_range_takes_no_traffic_from_a_node_or_its_pods() {
    let bed = Bed::new().await;
    bed.sync_all([numbered(5)]).await;
    for (range, cause) in [
        ("10.244.5.128/25", "overlaps 10.244.5.0/24, the range of node node-5"),
        ("10.244.4.0/22", "overlaps 10.244.5.0/24, the range of node node-5"),
        ("10.224.32.0/24", "covers 10.224.32.5, the address of node node-5"),
    ] {
        let failures = bed.sync([node("a-new-one", &[range], &["10.224.0.9"]), numbered(5)]).await;
        assert!(failures["a-new-one"].to_string().ends_with(cause), "{failures:?}");
        assert_eq!((failures.len(), bed.routes().len()), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_outside_the_clusters_ranges_goes_with_its_node() {
    for others in [vec![], vec![numbered(5)]] {
        let bed = Bed::new().await;
        let stray = node("stray", &["192.168.0.0/24"], &["10.224.0.9"]);
        bed.sync_all([vec![stray.clone()], others.clone()].concat()).await;
        bed.send(SyncRequest { deleted_nodes: vec![stray], ..pruning(others.clone()) }).await.unwrap();
        assert_eq!(bed.routes().len(), others.len());
    }
}
