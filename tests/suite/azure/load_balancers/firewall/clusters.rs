//! Telling a Node that was deleted unseen from the node of another cluster that has the same security group.

use cloudgate_simulators::azure::{Effect, Fault, SUBSCRIPTION};

use super::{super::interfaces, *};

fn open_on(indices: impl IntoIterator<Item = usize>) -> BTreeSet<String> {
    indices.into_iter().map(|index| format!("Allow Tcp Internet>{}:30010", node_address(index))).collect()
}

async fn serve_on(bed: &Bed, service: &Service, nodes: NodeList) {
    bed.send(EnsureRequest { nodes: Some(nodes), ..Bed::request(service, &[]) }).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_deleted_while_no_controller_watched_leaves_the_rules() {
    for remaining in [0, 2] {
        let bed = interfaces::bed().await;
        serve_on(&bed, &service(1, &[80], &[NO_FLOATING_IP]), interfaces::list(0..2)).await;
        bed.restarted().await.sync(interfaces::list([remaining]), None).await.unwrap();
        assert_eq!(bed.state().security(), open_on([remaining]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_reports_no_address_for_a_moment_is_not_taken_for_deleted() {
    let bed = interfaces::bed().await;
    serve_on(&bed, &service(1, &[80], &[NO_FLOATING_IP]), interfaces::list(0..2)).await;
    let mut list = interfaces::list(0..2);
    list.items[1].internal_ips.clear();
    bed.restarted().await.sync(list, None).await.unwrap();
    assert_eq!(bed.state().security(), open_on(0..2));
}

/// A cluster of the same name in another resource group, with the same network and security group.
async fn namesake(bed: &Bed) -> Bed {
    bed.simulator.add_group("other-rg");
    let config =
        json!({"resourceGroup": "other-rg", "vnetResourceGroup": GROUP, "securityGroupResourceGroup": GROUP});
    Bed::on(bed.simulator.clone(), config).await
}

#[tokio::test(start_paused = true)]
async fn two_clusters_with_one_node_port_in_one_rule_leave_each_others_nodes_alone() {
    let bed = Bed::new().await;
    let other = namesake(&bed).await;
    let ours = service(1, &[80], &[NO_FLOATING_IP]);
    let theirs = Service { uid: service(2, &[], &[]).uid, ..ours.clone() };
    serve_on(&other, &theirs, nodes(7..9)).await;
    serve_on(&bed, &ours, nodes(0..3)).await;
    bed.sync(nodes(1..3), None).await.unwrap();
    assert_eq!(bed.state().security(), open_on([1, 2, 7, 8]));
    bed.delete(&ours).await.unwrap();
    assert_eq!(bed.state().security(), open_on(7..9));
}

#[tokio::test(start_paused = true)]
async fn the_nodes_of_another_clusters_pool_of_interfaces_are_left_alone() {
    let other = interfaces::bed().await;
    let bed = namesake(&other).await;
    let theirs = service(1, &[80], &[NO_FLOATING_IP]);
    let ours = Service { uid: service(2, &[], &[]).uid, ..theirs.clone() };
    serve_on(&other, &theirs, interfaces::list(0..2)).await;
    serve_on(&bed, &ours, nodes(7..9)).await;
    bed.sync(nodes(7..9), None).await.unwrap();
    bed.delete(&ours).await.unwrap();
    assert_eq!(bed.state().security(), open_on(0..2));
}

#[tokio::test(start_paused = true)]
async fn another_clusters_address_cannot_be_opened_or_closed_as_an_additional_one() {
    let bed = Bed::new().await;
    let theirs = namesake(&bed).await.serve(service(1, &[443], &[OFFICE, DENY]), &[]).await;
    let before = bed.state().security();
    let intruder = service(2, &[443], &[("azure-additional-public-ips", address_of(&theirs))]);
    assert_eq!(bed.refusal(&intruder, &[]).await.detail().reason, "ReachesBeyondService");
    bed.delete(&intruder).await.unwrap();
    assert_eq!(bed.state().security(), before);
}

#[tokio::test(start_paused = true)]
async fn no_unknown_address_is_removed_while_other_clusters_cannot_be_looked_for() {
    let bed = Bed::new().await;
    let ours = service(1, &[80], &[NO_FLOATING_IP]);
    let theirs = Service { uid: service(2, &[], &[]).uid, ..ours.clone() };
    serve_on(&namesake(&bed).await, &theirs, nodes(7..9)).await;
    serve_on(&bed, &ours, nodes(0..3)).await;
    let everywhere = format!("{SUBSCRIPTION}/providers/Microsoft.Network/loadBalancers");
    bed.simulator.inject(Fault::on("GET", &everywhere, Effect::refuse(403, "AuthorizationFailed")));
    bed.sync(nodes(1..3), None).await.unwrap();
    bed.delete(&ours).await.unwrap();
    assert_eq!(bed.state().security(), open_on(7..9));
}

#[tokio::test(start_paused = true)]
async fn another_clusters_addresses_are_no_orphans() {
    let bed = Bed::new().await;
    let other = namesake(&bed).await;
    for (number, side) in [(1, OFFICE), (2, INTERNAL), (3, NO_FLOATING_IP)] {
        other.serve(service(number, &[443], &[side, OFFICE, DENY]), &[]).await;
    }
    let request = ListOrphansRequest { cluster: cluster(), services: Vec::new() };
    assert_eq!(bed.api.list_orphans(Request::new(request)).await.unwrap().into_inner().orphans, []);
}
