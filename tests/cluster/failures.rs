//! Killing and freezing the pods' processes.

use std::time::Duration;

use cloudgate_runtime::client::Channel;
use cloudgate_tests::{cluster::address_of, deployment::CAPABILITIES, eventually};
use futures::{FutureExt, future::LocalBoxFuture};
use kube::ResourceExt;
use tokio::time::timeout;
use tonic::Code;

use crate::{
    bed::Bed,
    calls::{read, timed, without_errors},
    pods::Task,
    storage::Adapter,
};

/// Both gateways reach exactly one replica of each of the four services.
const ONE_REPLICA_EACH: &str = "count(cloudgate_gateway_replicas{state='serving'} == 1) == 8";

/// Creates Services, and runs `blow` once the cloud is writing for them. All must then get an address.
async fn during_a_burst(bed: &Bed, blow: impl FnOnce()) {
    let before = bed.cloud().of_kind("publicIPAddresses").len();
    let mut names = Vec::new();
    for _ in 0..4 {
        names.push(bed.add_service().await);
    }
    eventually("a write has started", async || {
        (bed.cloud().of_kind("publicIPAddresses").len() > before).then_some(())
    })
    .await;
    blow();
    for name in &names {
        bed.served(name).await;
    }
    assert_eq!(bed.cloud().of_kind("publicIPAddresses").len(), before + names.len());
}

pub async fn losing_the_leader_or_a_gateway_loses_nothing(bed: &Bed) {
    let reader = bed.reader().await;
    let leader = Task::of(&bed.leader().await).await;
    let ((), took) = timed(during_a_burst(bed, || leader.signal("KILL"))).await;
    println!("       with the leader killed, a burst took {took:.0?}");
    let gateways = bed.settled("gateway").await;
    assert_eq!(gateways.len(), 2);
    // Each in turn, so that one of them surely carries the controller's calls.
    for pod in gateways {
        let gateway = Task::of(&pod).await;
        let calls =
            without_errors(&reader.channel, &CAPABILITIES, during_a_burst(bed, || gateway.signal("KILL")))
                .await;
        println!("       with {} killed, all {calls} calls were answered", pod.name_any());
        bed.prometheus
            .until_after_now(&format!(
                "sum(cloudgate_gateway_replicas{{state='serving', pod='{}'}}) == 8",
                pod.name_any()
            ))
            .await;
        bed.settled("gateway").await;
    }
}

/// Asks for work that needs `capability`. The future ends when it is done.
async fn order<'a>(bed: &'a Bed, capability: &str) -> LocalBoxFuture<'a, ()> {
    match capability {
        "loadbalancer" => {
            let name = bed.add_service().await;
            assert_eq!(address_of(&bed.cluster.services.get(&name).await.unwrap()), None);
            async move { drop(bed.served(&name).await) }.boxed_local()
        }
        "storage" => {
            let (adapter, name) = (Adapter::of(bed, "disk").await, bed.fresh("pvc"));
            // As the provisioner does, it asks again until it has an answer.
            async move { drop(eventually("the disk is made", async || adapter.create(&name).await.ok()).await) }.boxed_local()
        }
        // A route needs the Node's address, so it shows the work of both services.
        _ => {
            let node = bed.add_node().await;
            async move {
                eventually("the Node is routed", async || bed.is_routed(&node).then_some(())).await;
                bed.cluster.nodes.delete(&node.name, &Default::default()).await.unwrap();
            }
            .boxed_local()
        }
    }
}

async fn outage(bed: &Bed, gateway: &Channel, capability: &str, is_frozen: bool) {
    let task = Task::of(&bed.settled(capability).await[0]).await;
    if is_frozen {
        task.signal("STOP");
    } else {
        // Otherwise the kubelet would start it again before it is missed.
        bed.scale(capability, 0).await;
        task.signal("KILL");
    }
    let mut work = order(bed, capability).await;
    let mut times = Vec::new();
    let failing = async {
        for _ in 0..5 {
            let (result, time) = timed(read(gateway, capability)).await;
            assert_eq!(result.map_err(|status| status.code()), Err(Code::Unavailable));
            times.push(time);
        }
    };
    tokio::select! {
        () = &mut work => panic!("the work ended without {capability}"),
        () = failing => {}
    }
    // A frozen replica is given up after 4 s of silence.
    assert!(times[0] < Duration::from_secs(10) && times[4] < Duration::from_secs(3), "{times:?}");
    assert!(timeout(Duration::from_millis(500), &mut work).await.is_err());
    if is_frozen {
        task.signal("CONT");
    } else {
        bed.scale(capability, 1).await;
    }
    let ((), took) = timed(work).await;
    let how = if is_frozen { "frozen" } else { "killed" };
    println!(
        "       {capability} {how}: UNAVAILABLE in {:.1?}, then in {:.1?}; done {took:.0?} after its return",
        times[0], times[4]
    );
    bed.prometheus.until_after_now(ONE_REPLICA_EACH).await;
}

pub async fn each_service_fails_alone(bed: &Bed) {
    // It would stand in for two of the services.
    bed.scale("bootstrap", 0).await;
    eventually("the bootstrap pod is gone", async || bed.pods("bootstrap").await.is_empty().then_some(()))
        .await;
    for capability in CAPABILITIES {
        bed.scale(capability, 1).await;
    }
    bed.prometheus.until_after_now(ONE_REPLICA_EACH).await;
    let reader = bed.reader().await;
    for capability in CAPABILITIES {
        let others = Vec::from_iter(CAPABILITIES.into_iter().filter(|other| *other != capability));
        let both = async {
            outage(bed, &reader.channel, capability, false).await;
            outage(bed, &reader.channel, capability, true).await;
        };
        let calls = without_errors(&reader.channel, &others, both).await;
        println!("       meanwhile all {calls} calls to the other three were answered");
    }
    bed.scale("bootstrap", 1).await;
}
