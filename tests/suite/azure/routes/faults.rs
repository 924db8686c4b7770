//! Batching, conflicts, limits and refusals.

use std::{sync::Arc, time::Duration};

use cloudgate_simulators::azure::{Effect, Fault};
use futures::future::try_join_all;
use tokio::time::sleep;
use tonic::Code;

use super::*;

fn on_write(effect: Effect) -> Fault {
    Fault::on("PUT", "routeTables", effect)
}

fn state(bed: &Bed) -> Value {
    bed.simulator.get(&table_id()).unwrap()["properties"]["provisioningState"].clone()
}

#[tokio::test(start_paused = true)]
async fn f17_a_hundred_calls_share_a_few_writes_and_each_ends_only_when_its_route_is_there() {
    let bed = Bed::new().await;
    let meddle = |simulator: &Simulator| seed(simulator, &[route("firewall", "0.0.0.0/0", "10.0.0.100")]);
    bed.simulator.inject(on_write(Effect::Before(Arc::new(meddle))).times(1));
    let join = async |index| {
        sleep(Duration::from_millis(20) * index as u32).await;
        bed.create(numbered(index)).await?;
        assert!(bed.routes().iter().any(|line| line.starts_with(&format!("node-{index}_"))));
        Ok::<_, Failure>(())
    };
    try_join_all((0..100).map(join)).await.unwrap();
    let records = bed.simulator.take_records();
    let statuses =
        Vec::from_iter(records.iter().filter(|record| record.is_write()).map(|record| record.status));
    assert!(matches!(statuses[..], [412, 200, 200] | [412, 200, 200, 200]), "{statuses:?}");
    assert_eq!((bed.routes().len(), state(&bed)), (101, json!("Succeeded")));
}

#[tokio::test(start_paused = true)]
async fn in_a_full_table_the_nodes_that_fit_are_routed_and_the_others_are_told_the_limit() {
    let bed = Bed::new().await;
    seed(&bed.simulator, &[route("firewall", "0.0.0.0/0", "10.0.0.100")]);
    let failed = bed.sync((0..1000).map(numbered)).await;
    assert_eq!((bed.routes().len(), failed.len(), bed.writes()), (400, 601, 2));
    for failure in failed.values() {
        assert_eq!(failure.code(), Code::ResourceExhausted);
        assert!(failure.to_string().contains("limit of 400 routes"), "{failure}");
    }
    assert_eq!((bed.sync((0..1000).map(numbered)).await.len(), bed.writes()), (601, 0));
    // Room that a node leaves is used in the same write.
    assert_eq!((bed.sync((1..1000).map(numbered)).await.len(), bed.writes()), (600, 1));
    sleep(Duration::from_secs(601)).await;
    assert_eq!((bed.sync((1..1000).map(numbered)).await.len(), bed.writes()), (600, 1));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_arm_does_not_state_is_found_by_halving() {
    let refusals =
        [Effect::refuse(400, "RoutesLimitExceeded"), Effect::FailOperation { code: "TooManyRoutes".into() }];
    for effect in refusals {
        let bed = Bed::new().await;
        // Routes are added in the order of their nodes' names, so this one is the 38th.
        bed.simulator.inject(on_write(effect).with_body("node-137_"));
        let failed = bed.sync((100..200).map(numbered)).await;
        assert_eq!((bed.routes().len(), failed.len(), state(&bed)), (37, 63, json!("Succeeded")));
        assert!(failed["node-199"].to_string().contains("limit of 37 routes"));
        assert!(bed.writes() <= 9);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_route_fails_alone_and_is_kept_out_until_its_back_off_ends() {
    for effect in [Effect::refuse(400, "Invalid"), Effect::FailOperation { code: "Invalid".into() }] {
        let bed = Bed::new().await;
        bed.simulator.inject(on_write(effect).with_body("node-9_"));
        let failed = bed.sync((0..32).map(numbered)).await;
        assert_eq!((failed.len(), failed["node-9"].detail().cloud_code.as_str()), (1, "Invalid"));
        assert_eq!((bed.routes().len(), state(&bed)), (31, json!("Succeeded")));
        assert!(bed.writes() <= 12);
        assert_eq!((bed.sync((0..33).map(numbered)).await.len(), bed.writes()), (1, 1));
        bed.simulator.clear_faults();
        sleep(Duration::from_secs(5)).await;
        bed.sync_all((0..33).map(numbered)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn when_every_write_fails_few_are_tried_and_routed_nodes_stay_routed() {
    for (status, code, max_writes) in
        [(403, "AuthorizationFailed", 1), (500, "InternalServerError", 4), (400, "Invalid", 24)]
    {
        let bed = Bed::new().await;
        bed.sync_all([numbered(0)]).await;
        bed.writes();
        bed.simulator.inject(on_write(Effect::refuse(status, code)));
        let failed = bed.sync((0..200).map(numbered)).await;
        assert_eq!((failed.len(), failed.get("node-0"), bed.writes()), (199, None, max_writes));
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_in_a_failed_table_counts_only_after_another_write() {
    let bed = Bed::new().await;
    bed.simulator.inject(on_write(Effect::FailOperation { code: "InternalServerError".into() }).times(2));
    assert_eq!(bed.sync([numbered(0)]).await.len(), 1);
    bed.send(pruning([numbered(0)])).await.unwrap_err();
    bed.sync_all([numbered(0)]).await;
    assert_eq!((state(&bed), bed.writes()), (json!("Succeeded"), 3));
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_made_good() {
    let bed = Bed::new().await;
    bed.simulator.inject(on_write(Effect::LoseReply).times(1));
    bed.sync_all([numbered(0)]).await;
    assert_eq!((bed.routes().len(), state(&bed)), (1, json!("Succeeded")));
}

#[tokio::test(start_paused = true)]
async fn a_table_that_cannot_be_read_is_not_taken_for_missing() {
    for (status, code) in [
        (404, "ResourceGroupNotFound"),
        (404, "SubscriptionNotFound"),
        (403, "AuthorizationFailed"),
        (500, "Oops"),
    ] {
        let bed = Bed::new().await;
        bed.simulator.inject(Fault::on("GET", "routeTables", Effect::refuse(status, code)));
        let failure = bed.send(pruning([numbered(0)])).await.unwrap_err();
        assert_eq!((failure.detail().cloud_code.as_str(), bed.writes()), (code, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rename_that_fails_leaves_its_node_routed() {
    for (status, code) in [(403, "AuthorizationFailed"), (400, "Invalid")] {
        let bed = Bed::new().await;
        let old =
            [route("node-0", "10.244.0.0/24", "10.224.32.0"), route("node-1", "10.244.1.0/24", "10.224.9.9")];
        seed(&bed.simulator, &old);
        bed.simulator.inject(on_write(Effect::refuse(status, code)));
        for _ in 0..2 {
            assert_eq!(Vec::from_iter(bed.sync([0, 1].map(numbered)).await.into_keys()), ["node-1"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_is_not_on_routes_is_not_learnt_as_a_full_table() {
    let quota = || on_write(Effect::refuse(400, "RouteTableCountLimitReached"));
    for exists in [false, true] {
        let bed = Bed::new().await;
        if exists {
            seed(&bed.simulator, &[]);
        }
        bed.simulator.inject(quota());
        let failed = bed.sync((0..8).map(numbered)).await;
        assert_eq!(failed.values().filter(|failure| failure.detail().reason == "QuotaExceeded").count(), 8);
        bed.simulator.clear_faults();
        sleep(Duration::from_secs(5)).await;
        bed.sync_all((0..8).map(numbered)).await;
    }
    let bed = Bed::new().await;
    bed.simulator.inject(quota().times(1));
    bed.sync_all((0..8).map(numbered)).await;
}

#[tokio::test(start_paused = true)]
async fn a_table_that_refuses_everything_is_backed_off_as_a_whole() {
    let bed = Bed::new().await;
    bed.sync_all([numbered(0)]).await;
    bed.writes();
    bed.simulator.inject(on_write(Effect::refuse(403, "RequestDisallowedByPolicy")));
    for wait in [5, 10].map(Duration::from_secs) {
        for writes in [24, 0] {
            let failed = bed.sync((0..200).map(numbered)).await;
            assert_eq!((failed.len(), failed["node-99"].wait(), bed.writes()), (199, wait, writes));
        }
        sleep(wait).await;
    }
    bed.simulator.clear_faults();
    bed.sync_all((0..200).map(numbered)).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_the_route_that_keeps_the_table_failed_is_taken_out() {
    let code = "Invalid node-1____102441024";
    for effect in [Effect::refuse(400, code), Effect::FailOperation { code: code.into() }] {
        for count in [2, 8] {
            let bed = Bed::new().await;
            bed.sync_all([0, 1].map(numbered)).await;
            let mut table = bed.simulator.get(&table_id()).unwrap();
            table["properties"]["provisioningState"] = "Failed".into();
            bed.simulator.load(table);
            bed.simulator.inject(on_write(effect.clone()).with_body("node-1_"));
            let bed = Bed::on(bed.simulator, json!({})).await;
            bed.writes();
            assert_eq!(Vec::from_iter(bed.sync((0..count).map(numbered)).await.into_keys()), ["node-1"]);
            assert_eq!((bed.routes().len(), state(&bed), bed.writes()), (count - 1, json!("Succeeded"), 2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn another_clusters_route_stays_even_if_it_keeps_the_table_failed() {
    let bed = Bed::new().await;
    seed(&bed.simulator, &[route("other____10100024", "10.10.0.0/24", "10.224.1.1")]);
    let mut table = bed.simulator.get(&table_id()).unwrap();
    table["properties"]["provisioningState"] = "Failed".into();
    bed.simulator.load(table);
    bed.simulator.inject(on_write(Effect::refuse(400, "Invalid other____10100024")).with_body("other_"));
    bed.send(pruning([numbered(0)])).await.unwrap_err();
    assert_eq!(bed.routes().len(), 1);
}

#[test]
fn the_simulator_refuses_the_routes_that_azure_refuses() {
    let simulator = Simulator::with_cluster(Settings { max_routes: 2, ..Settings::default() }).unwrap();
    let good = |index: u8| route(&format!("r{index}"), &format!("10.244.{index}.0/24"), "10.0.0.1");
    let mut internet = good(0);
    internet["properties"]["nextHopType"] = "Internet".into();
    let cases = [
        (vec![good(0), good(1), good(2)], "RouteCountLimitReached"),
        (vec![good(0), route("b", "10.244.0.0/24", "10.0.0.2")], "RouteConflict"),
        (vec![route("a", "10.244.0.1/24", "10.0.0.1")], "InvalidAddressPrefixFormat"),
        (vec![route("a", "fd10::/64", "10.0.0.1")], "InvalidNextHopIpAddress"),
        (vec![internet], "NextHopIpAddressNotAllowed"),
    ];
    for (routes, code) in cases {
        let refused =
            simulator.put(&table_id(), json!({"location": LOCATION, "properties": {"routes": routes}}));
        assert_eq!(refused.unwrap_err().code, code);
    }
}
