//! Previews, drift and orphans.

use cloudgate_proto::common::v1::Change;

use super::*;

fn lines(changes: &[Change]) -> Vec<String> {
    let line = |change: &Change| {
        let collection = change.resource.rsplit('/').find(|part| part.ends_with('s')).unwrap();
        let risks = [(change.can_cut_traffic, " cuts"), (change.changes_address, " moves")];
        let risks: String = risks.into_iter().filter_map(|(applies, word)| applies.then_some(word)).collect();
        format!("{:?} {collection}{risks}", change.action())
    };
    changes.iter().map(line).collect()
}

async fn delete_orphan(bed: &Bed, live: &[&Service], resource: &str) -> Result<(), Failure> {
    let (cluster, services) = (Some(bed.cluster.clone()), live.iter().copied().cloned().collect());
    let request =
        DeleteOrphanRequest { cluster, services, resource: resource.into(), nodes: bed.node_list() };
    Ok(bed.api.delete_orphan(Request::new(request)).await.map(drop)?)
}

#[tokio::test(start_paused = true)]
async fn a_preview_names_each_change_and_its_risk_and_writes_nothing() {
    let mut bed = Bed::new("");
    let mut web = annotated(bed.serve(service(1, &[80, 443], &[])).await, &[INTERNAL]);
    (web.source_ranges, _) = (vec!["10.0.0.0/8".into()], web.ports.pop());
    bed.nodes.pop();
    bed.add_node();
    bed.writes();
    let plan = bed.plan(&[&web, &service(2, &[80], &[])]).await;
    let edit = [
        "Update loadbalancers",
        "Update loadbalancers",
        "Update floatingips cuts moves",
        "Update listeners cuts",
        "Delete floatingips cuts moves",
        "Update loadbalancers",
        "Delete pools cuts",
        "Delete listeners cuts",
    ];
    assert_eq!(lines(&plan.results[0].changes), edit);
    assert_eq!(lines(&plan.results[1].changes), ["Create loadbalancers", "Create floatingips"]);
    let members = ["member: (none) -> node-3 10.0.0.6:30010", "member: node-2 10.0.0.4:30010 -> (none)"];
    assert_eq!(
        (plan.node_changes.len(), &plan.node_changes[0].details),
        (1, &members.map(String::from).to_vec())
    );
    assert_eq!(bed.writes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn whatever_is_deleted_behind_its_back_is_seen_and_repaired() {
    let octavia = ["healthmonitors", "pools", "loadbalancers"].map(|one| ("load-balancer/v2/lbaas", one));
    for (root, collection) in octavia.into_iter().chain([("network/v2.0", "security_group_rules")]) {
        let bed = Bed::new(GROUPS);
        let web = bed.serve(service(1, &[80], &[MONITOR])).await;
        let before = (bed.census(), bed.served(), web.ingress.clone());
        let target = format!("/{root}/{collection}/{}?cascade=true", text(&bed.only(collection)["id"]));
        bed.simulator.call("DELETE", &target, Value::Null).unwrap();
        assert_ne!(bed.plan(&[&web]).await.results[0].changes, [], "{collection}");
        let web = bed.serve(web).await;
        assert_eq!((bed.census(), bed.served(), web.ingress.clone()), before, "{collection}");
        bed.assert_settled(&[&web]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn orphans_are_listed_and_deleted_only_by_name() {
    let bed = Bed::new(GROUPS);
    let live = bed.serve(service(1, &[80], &[])).await;
    let before = bed.census();
    bed.serve(service(2, &[81], &[(ID, id_of(&live))])).await;
    let gone = bed.serve(service(3, &[80], &[])).await;
    let orphans =
        async || Vec::from_iter(bed.plan(&[&live]).await.orphans.into_iter().map(|one| one.resource));
    let listed = orphans().await;
    let share = format!("loadbalancers/{}/tags/kube_service_prod_shop_s2", id_of(&live));
    assert_eq!((listed.len(), &listed[..2]), (4, &[share, format!("loadbalancers/{}", id_of(&gone))][..]));
    let own = format!("loadbalancers/{}", id_of(&live));
    assert_eq!(reason(delete_orphan(&bed, &[&live], &own).await), "NotAnOrphan");
    for resource in listed {
        delete_orphan(&bed, &[&live], &resource).await.unwrap();
    }
    let [address] = &orphans().await[..] else { panic!("the floating IP is left") };
    delete_orphan(&bed, &[&live], address).await.unwrap();
    assert_eq!(bed.census(), before);
    bed.assert_settled(&[&live]).await;
}

#[tokio::test(start_paused = true)]
async fn of_two_load_balancers_that_two_replicas_made_at_once_the_unused_one_is_an_orphan() {
    let (first, web) = (Bed::new(""), service(1, &[80], &[INTERNAL]));
    let mut second = Bed::on(first.simulator.clone(), "");
    second.nodes.clone_from(&first.nodes);
    let (used, _) = tokio::join!(first.serve(web.clone()), second.serve(web));
    let unused =
        first.simulator.all("loadbalancers").into_iter().find(|one| one["id"] != id_of(&used)).unwrap();
    let twin = format!("loadbalancers/{}", text(&unused["id"]));
    let orphans = first.plan(&[&used]).await.orphans;
    assert_eq!(Vec::from_iter(orphans.iter().map(|orphan| &orphan.resource)), [&twin]);
    delete_orphan(&first, &[&used], &twin).await.unwrap();
    assert_eq!(first.only("loadbalancers")["id"], id_of(&used));
}

#[tokio::test(start_paused = true)]
async fn an_unmarked_orphan_is_deleted_only_if_it_leads_to_this_clusters_nodes() {
    let first = Bed::new("");
    first.as_stock_left_it("prod");
    let mut second = Bed::on(first.simulator.clone(), "");
    second.add_node();
    // Its own network has the same range.
    second.nodes[0].internal_ips.clone_from(&first.nodes[0].internal_ips);
    for orphan in second.plan(&[]).await.orphans {
        assert_eq!(reason(delete_orphan(&second, &[], &orphan.resource).await), "OwnerUnproven");
        delete_orphan(&first, &[], &orphan.resource).await.unwrap();
    }
    assert_eq!(first.census(), [0, 0, 0, 0, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_second_load_balancer_from_a_failover_goes_with_its_service() {
    let (first, web) = (Bed::new(""), service(1, &[80], &[INTERNAL]));
    let second = first.restarted("");
    let (used, _) = tokio::join!(first.serve(web.clone()), second.serve(web));
    assert_eq!(first.census()[0], 2);
    first.delete(&used).await.unwrap();
    first.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_loose_address_is_no_orphan_to_delete_beside_another_cluster_of_the_same_name() {
    let first = Bed::new("");
    first.serve(service(1, &[80], &[])).await;
    let kept = first.serve(service(2, &[80], &[("keep-floatingip", "true")])).await;
    first.delete(&kept).await.unwrap();
    let (second, _) = super::ownership::second_cluster(&first, "second");
    let orphan = second.plan(&[]).await.orphans.remove(0);
    assert_eq!(reason(delete_orphan(&second, &[], &orphan.resource).await), "OwnerUnproven");
}
