//! Pool members, and how `SyncNodes` and `Ensure` get along.

use std::time::Duration;

use super::*;

fn order(sequence: u64) -> Option<Order> {
    Some(Order { epoch: 1, sequence })
}

#[tokio::test(start_paused = true)]
async fn only_sync_nodes_removes_a_node_for_being_absent_and_it_writes_once_for_each_pool() {
    let mut bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[])).await;
    let picky = bed.serve(service(2, &[81], &[("node-selector", "name=node-1")])).await;
    let pool = format!("members/{}", text(&bed.simulator.all("pools")[0]["id"]));
    let weighted = text(&bed.simulator.all(&pool)[1]["id"]).to_owned();
    bed.simulator.edit(&pool, &weighted, |member| member["weight"] = 7.into());
    bed.nodes.remove(0);
    bed.writes();
    bed.ensure(&web).await.unwrap();
    bed.send(EnsureRequest { nodes: None, ..bed.request(&web) }).await.unwrap();
    assert_eq!(bed.writes(), [""; 0]);

    bed.add_node();
    assert_eq!(bed.sync(&[&web, &picky, &service(3, &[82], &[])], None).await, []);
    assert_eq!(bed.writes(), ["PUT members"]);
    assert_eq!(bed.served(), set(["TCP 80 > TCP .3:30010 .4:30010 .7:30010", "TCP 81 > TCP .3:30020"]));
    assert_eq!(bed.simulator.get(&pool, &weighted).unwrap()["weight"], 7);

    bed.nodes.clear();
    assert_eq!((reasons(&bed.sync(&[&web], None).await), bed.writes()), (vec!["NoNodes"], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_node_without_an_internal_address_is_reached_at_its_external_one() {
    let mut bed = Bed::new("");
    bed.nodes[1] = Node { name: "far".into(), external_ips: vec!["198.18.3.3".into()], ..Node::default() };
    bed.nodes[2].internal_ips.clear();
    bed.serve(service(1, &[80], &[])).await;
    assert_eq!(bed.served(), set(["TCP 80 > TCP .2:30010 198.18.3.3:30010"]));
}

#[tokio::test(start_paused = true)]
async fn a_service_whose_settings_are_refused_still_follows_the_nodes() {
    let mut bed = Bed::new("");
    let web = annotated(bed.serve(service(1, &[80], &[])).await, &[("class", "gone")]);
    assert!(bed.ensure(&web).await.is_err());
    bed.nodes.truncate(1);
    bed.sync(&[&web], None).await;
    assert_eq!(bed.served(), set(["TCP 80 > TCP .2:30010"]));
}

#[tokio::test(start_paused = true)]
async fn neither_call_undoes_the_other_with_its_older_copy() {
    let (mut bed, web) = (Bed::new(""), service(1, &[80], &[]));
    let early = EnsureRequest { order: order(1), ..bed.request(&web) };
    bed.nodes.truncate(2);
    let meanwhile = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        bed.sync(&[&web], order(2)).await
    };
    let (ensured, warnings) = tokio::join!(bed.send(early.clone()), meanwhile);
    assert_eq!((ensured.is_ok(), warnings), (true, vec![]));
    bed.send(early).await.unwrap();
    assert_eq!(bed.served(), set(["TCP 80 > TCP .2:30010 .3:30010"]));

    let mut edited = web.clone();
    edited.ports[0].node_port = 31000;
    bed.send(EnsureRequest { order: order(4), ..bed.request(&edited) }).await.unwrap();
    bed.nodes.truncate(1);
    bed.sync(&[&web], order(5)).await;
    assert_eq!(bed.served(), set(["TCP 80 > TCP .2:31000"]));
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_is_stuck_or_in_error_keeps_no_other_from_the_new_nodes() {
    let mut bed = Bed::new("");
    let mut all = Vec::new();
    for (number, status) in [(1, "PENDING_UPDATE"), (2, "ERROR"), (3, "ACTIVE")] {
        all.push(bed.serve(service(number, &[80], &[])).await);
        bed.simulator.edit("loadbalancers", id_of(all.last().unwrap()), |one| {
            one["provisioning_status"] = status.into()
        });
    }
    bed.nodes.truncate(1);
    let warnings = bed.sync(&Vec::from_iter(&all), None).await;
    assert_eq!(reasons(&warnings), ["CloudTimedOut", "LoadBalancerInError"]);
    assert!(bed.served().contains("TCP 80 > TCP .2:30030"));
}

#[tokio::test(start_paused = true)]
async fn a_pool_in_error_is_repaired_so_that_it_can_follow_the_nodes() {
    let mut bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[])).await;
    bed.simulator
        .edit("pools", text(&bed.only("pools")["id"]), |one| one["provisioning_status"] = "ERROR".into());
    bed.add_node();
    bed.writes();
    assert_eq!(bed.sync(&[&web], None).await, []);
    assert_eq!(bed.writes(), ["PUT pools", "PUT members"]);
}
