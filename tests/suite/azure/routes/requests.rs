//! Bad input, and the order of requests.

use cloudgate_proto::common::v1::Order;
use tonic::Code;

use super::*;

fn fault(failure: &Failure) -> (Code, &str) {
    (failure.code(), &failure.detail().field)
}

#[tokio::test(start_paused = true)]
async fn a_bad_node_is_refused_by_field_keeps_its_route_and_affects_no_other() {
    let cases = [
        (node("node-0", &["10.244.0.0"], &["10.224.0.0"]), "pod_cidrs"),
        (node("node-0", &["10.244.0.0/33"], &["10.224.0.0"]), "pod_cidrs"),
        (node("node-0", &["10.244.0.1/24"], &["10.224.0.0"]), "pod_cidrs"),
        (node("node-0", &["10.244.0.0/24", "10.244.5.0/24"], &["10.224.0.0"]), "pod_cidrs"),
        (node("node-0", &["10.244.0.0/24"], &["é"]), "internal_ips"),
        (node("node/0", &["10.244.0.0/24"], &["10.224.0.0"]), "name"),
    ];
    for (bad, field) in cases {
        let bed = Bed::new().await;
        bed.sync_all([numbered(0)]).await;
        let failed = bed.sync([bad.clone(), numbered(1)]).await;
        assert_eq!(fault(&failed[&bad.name]), (Code::InvalidArgument, &*format!("nodes.items.{field}")));
        assert_eq!((failed.len(), bed.routes().len()), (1, 2));
        assert_eq!(
            fault(&bed.create(bad).await.unwrap_err()),
            (Code::InvalidArgument, &*format!("node.{field}"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_call_is_refused_by_field() {
    let (bed, good) = (Bed::new().await, pruning([numbered(0)]));
    let cases = [
        (SyncRequest { cluster: None, ..good.clone() }, "cluster.name"),
        (SyncRequest { nodes: None, ..good.clone() }, "nodes"),
        (SyncRequest { cluster_cidrs: Vec::new(), ..good.clone() }, "cluster_cidrs"),
        (SyncRequest { cluster_cidrs: strings(&["10.244/16"]), ..good }, "cluster_cidrs"),
    ];
    for (request, field) in cases {
        assert_eq!(fault(&bed.send(request).await.unwrap_err()), (Code::InvalidArgument, field));
    }
    assert_eq!(
        fault(&bed.delete(node("a", &[], &[])).await.unwrap_err()),
        (Code::InvalidArgument, "pod_cidrs")
    );
    let long = bed.create(Node { name: "n".repeat(70), ..numbered(0) }).await.unwrap_err();
    assert_eq!((long.detail().reason.as_str(), bed.writes()), ("RouteNameTooLong", 0));
}

#[tokio::test(start_paused = true)]
async fn without_a_table_name_each_call_names_the_key() {
    let bed = Bed::with(Settings::default(), json!({"routeTableName": ""})).await;
    let listed = bed.api.list(Request::new(ListRequest { cluster: cluster() })).await;
    for failure in [listed.unwrap_err().into(), bed.send(pruning([])).await.unwrap_err()] {
        assert_eq!(fault(&failure), (Code::FailedPrecondition, "routeTableName"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_list_and_a_deposed_leader_prune_nothing() {
    let bed = Bed::new().await;
    let send = |count, sequence| {
        bed.send(SyncRequest {
            order: Some(Order { epoch: 1, sequence }),
            ..pruning((0..count).map(numbered))
        })
    };
    send(2, 5).await.unwrap();
    assert_eq!(send(1, 4).await.unwrap_err().code(), Code::Aborted);
    bed.api.fence(Request::new(FenceRequest { epoch: 2 })).await.unwrap();
    assert_eq!(send(1, 6).await.unwrap_err().detail().reason, "StaleLeader");
    assert_eq!(bed.routes().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leader_prunes_nothing_on_a_replica_that_missed_the_fence() {
    let bed = Bed::new().await;
    let second = std::time::Duration::from_secs(1);
    let leader_until = cloudgate_runtime::clock::unix_nanos(tokio::time::Instant::now() + 15 * second);
    let send = |count| {
        let mut request = pruning((0..count).map(numbered));
        request.cluster.as_mut().unwrap().leader_until = leader_until;
        bed.send(request)
    };
    send(2).await.unwrap();
    tokio::time::sleep(15 * second).await;
    assert_eq!(send(1).await.unwrap_err().detail().reason, "RequestExpired");
    assert_eq!(bed.routes().len(), 2);
}
