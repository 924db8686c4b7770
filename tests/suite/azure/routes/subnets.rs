//! Routes take effect only in the subnets that use their table.

use cloudgate_simulators::azure::{Effect, Fault};

use super::*;

/// Makes the table if it is missing.
fn associate(bed: &Bed, subnet: &str, range: &str, table: &str) {
    let table = network_id(GROUP, &format!("routeTables/{table}"));
    if bed.simulator.get(&table).is_none() {
        bed.simulator.put(&table, json!({"location": LOCATION})).unwrap();
    }
    let id = network_id(GROUP, &format!("virtualNetworks/cluster-vnet/subnets/{subnet}"));
    let properties = json!({"addressPrefix": range, "routeTable": {"id": table}});
    bed.simulator.put(&id, json!({"properties": properties})).unwrap();
}

fn control_plane() -> Node {
    let labels = [("node-role.kubernetes.io/control-plane".into(), String::new())].into();
    Node { labels, ..node("first", &["10.244.0.0/24"], &["10.226.0.4"]) }
}

/// The nodes whose routes are in place and have no effect.
async fn without_effect(bed: &Bed, nodes: &[Node]) -> Vec<String> {
    let results = bed.api.sync(Request::new(pruning(nodes.to_vec()))).await.unwrap().into_inner().results;
    assert!(results.iter().all(|result| result.error.is_none()), "{results:?}");
    results.into_iter().filter(|result| result.no_effect.is_some()).map(|result| result.name).collect()
}

#[tokio::test(start_paused = true)]
async fn each_node_is_judged_by_its_own_subnet_if_that_can_be_seen() {
    let bed = Bed::new().await;
    bed.simulator.put_subnet("control-plane", &["10.226.0.0/24"]).unwrap();
    bed.simulator.put_subnet("second-pool", &["10.227.0.0/24"]).unwrap();
    let second = node("second", &["10.244.2.0/24"], &["10.227.0.4"]);
    let peered = node("peered", &["10.244.3.0/24"], &["192.168.0.4"]);
    let nodes = [control_plane(), numbered(1), second, peered];
    assert_eq!(without_effect(&bed, &nodes).await, ["first", "node-1", "second"]);
    associate(&bed, "nodes", "10.224.0.0/16", "cluster-routes");
    assert_eq!(without_effect(&bed, &nodes).await, ["second"]);
    associate(&bed, "second-pool", "10.227.0.0/24", "firewall");
    assert_eq!(without_effect(&bed, &nodes).await, ["second"]);

    for (status, code, in_doubt) in [(500, "InternalServerError", 4), (403, "AuthorizationFailed", 0)] {
        bed.simulator.clear_faults();
        bed.simulator.inject(Fault::on("GET", "subnets", Effect::refuse(status, code)));
        assert_eq!(without_effect(&bed, &nodes).await.len(), in_doubt, "{code}");
    }
}

async fn warnings(bed: &Bed, node: Node) -> Vec<String> {
    bed.plan([node]).await.warnings.into_iter().map(|warning| warning.message).collect()
}

#[tokio::test(start_paused = true)]
async fn no_first_route_is_written_to_a_table_while_the_nodes_subnet_uses_another() {
    for changes in [
        json!({"routeTableName": "cluster-route"}),
        json!({"routeTableName": "for-frontends"}),
        json!({"routeTableResourceGroup": "other-rg"}),
        json!({"routeTableName": "cluster-route", "subnetName": "mistyped"}),
    ] {
        let bed = Bed::with(Settings::default(), changes.clone()).await;
        bed.simulator.add_group("other-rg");
        associate(&bed, "nodes", "10.224.0.0/16", "cluster-routes");
        associate(&bed, "frontends", "10.225.0.0/24", "for-frontends");
        let failure = bed.send(pruning([numbered(1)])).await.unwrap_err();
        assert_eq!((failure.detail().reason.as_str(), bed.writes()), ("RouteTableNotAssociated", 0));
        assert!(
            failure.to_string().contains("uses the route table cluster-routes in"),
            "{changes}: {failure}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_control_plane_in_a_subnet_of_its_own_is_routed_for_the_sake_of_the_configured_subnet() {
    let bed = Bed::new().await;
    associate(&bed, "nodes", "10.224.0.0/16", "cluster-routes");
    associate(&bed, "control-plane", "10.226.0.0/24", "firewall");
    let first = control_plane();
    bed.sync_all([first.clone()]).await;
    assert_eq!((bed.routes().len(), warnings(&bed, first).await), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_has_routes_in_an_unused_table_keeps_getting_them_and_is_told() {
    let bed = Bed::new().await;
    bed.sync_all([numbered(1)]).await;
    assert!(warnings(&bed, numbered(1)).await.concat().contains("subnet nodes has no route table"));
    associate(&bed, "nodes", "10.224.0.0/16", "firewall");
    assert!(warnings(&bed, numbered(1)).await.concat().contains("route table firewall in"));
    bed.sync_all([numbered(2)]).await;
    assert_eq!(Vec::from_iter(bed.routes()), ["node-2____102442024 10.244.2.0/24 10.224.32.2"]);
}

#[tokio::test(start_paused = true)]
async fn a_role_that_may_not_read_subnets_gets_routes_but_an_outage_decides_nothing() {
    for (status, code, routes) in [(403, "AuthorizationFailed", 1), (500, "InternalServerError", 0)] {
        let bed = Bed::new().await;
        bed.simulator.inject(Fault::on("GET", "subnets", Effect::refuse(status, code)));
        let is_routed = bed.send(pruning([numbered(1)])).await.is_ok();
        assert_eq!((is_routed, bed.routes().len()), (routes == 1, routes));
    }
}
