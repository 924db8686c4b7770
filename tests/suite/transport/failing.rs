//! Processes that die, freeze or stop, one at a time.

use std::time::Instant;

use cloudgate_proto::{
    common::v1::Order,
    loadbalancer::v1::{EnsureRequest, FenceRequest},
};
use cloudgate_runtime::Failure;
use cloudgate_tests::{
    cluster::{Cluster, manifest},
    deployment::{CAPABILITIES, Deployment, Server, addresses},
    eventually,
};
use futures::future::try_join_all;
use tonic::Code;

use super::{code, controller, describe, ensure, new_service, under_load};
use crate::controller::QUICK;

async fn revive(server: &mut Server, signal: &str) {
    if signal == "STOP" {
        return server.process.signal("CONT");
    }
    server.process.exit().await;
    server.restart().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_service_is_killed_and_frozen_and_the_other_three_see_no_error() {
    let deployment = Deployment::start(QUICK).await;
    let mut services = deployment.services().await;
    let mut gateway = deployment.gateway(&services, "").await;
    let client = deployment.client("debug", &gateway.address);
    for service in &mut services {
        let victim = service.role;
        let others = async || {
            for other in CAPABILITIES.into_iter().filter(|other| *other != victim) {
                describe(&client.channel, other).await.unwrap();
            }
        };
        for signal in ["KILL", "STOP"] {
            let outage = async {
                service.process.signal(signal);
                for call in ["first", "next"] {
                    let began = Instant::now();
                    let failure = describe(&client.channel, victim).await.unwrap_err();
                    assert!(
                        failure.code() == Code::Unavailable && failure.message().contains(victim),
                        "{failure}"
                    );
                    println!("{victim} {signal}: the {call} call failed after {:.1?}", began.elapsed());
                }
                gateway.sees_serving(3).await;
                revive(service, signal).await;
                gateway.sees_serving(4).await;
                describe(&client.channel, victim).await.unwrap();
            };
            under_load(others, outage).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_of_two_gateways_or_replicas_is_killed_frozen_or_stopped_and_no_call_fails() {
    let deployment = Deployment::start(QUICK).await;
    let mut replicas = [deployment.service("loadbalancer").await, deployment.service("loadbalancer").await];
    let mut gateways = [deployment.gateway(&replicas, "").await, deployment.gateway(&replicas, "").await];
    let client = deployment.client("controller", &addresses(&gateways));
    let mut numbers = 1..;
    for signal in ["KILL", "STOP", "TERM"] {
        for is_gateway in [true, false] {
            // The older replica gets the writes, and a restart makes it the younger.
            let victim =
                if is_gateway { &mut gateways[0] } else { &mut replicas[usize::from(signal != "KILL")] };
            let outage = async {
                victim.process.signal(signal);
                if signal == "TERM" {
                    assert!(victim.process.exit().await.success());
                }
                try_join_all(numbers.by_ref().take(4).map(|number| ensure(&client.channel, number)))
                    .await
                    .unwrap();
            };
            under_load(async || describe(&client.channel, "loadbalancer").await.unwrap(), outage).await;
            revive(victim, signal).await;
            for gateway in &mut gateways {
                gateway.sees_serving(2).await;
            }
        }
    }
    assert_eq!(deployment.azure.state().served().len(), 24);
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_spread_writes_meet_in_the_oldest_replica_and_a_fence_reaches_all() {
    let deployment = Deployment::start(QUICK).await;
    let mut replicas = [deployment.service("loadbalancer").await, deployment.service("loadbalancer").await];
    let first = deployment.gateway(&replicas, "").await;
    replicas.reverse();
    let mut gateways = [first, deployment.gateway(&replicas, "").await];
    let [mut younger, mut older] = replicas;
    let client = deployment.client("controller", &addresses(&gateways));
    let mut balancers = client.channel.load_balancers();

    // A client does not wait for its second gateway, so both must first have been reached.
    while gateways[0].calls("Describe").await.min(gateways[1].calls("Describe").await) < 2 {
        describe(&client.channel, "loadbalancer").await.unwrap();
    }
    assert!(older.calls("Describe").await >= 2 && younger.calls("Describe").await >= 2);
    try_join_all((1..=10).map(|number| ensure(&client.channel, number))).await.unwrap();
    assert_eq!((gateways[0].calls("Ensure").await, gateways[1].calls("Ensure").await), (5, 5));
    assert_eq!((older.calls("Ensure").await, younger.calls("Ensure").await), (10, 0));

    balancers.fence(FenceRequest { epoch: 7, ..Default::default() }).await.unwrap();
    assert_eq!(
        code(balancers.fence(FenceRequest { epoch: 6, ..Default::default() }).await),
        Code::FailedPrecondition
    );
    older.process.stop("KILL").await;
    let deposed = EnsureRequest { order: Some(Order { epoch: 6, sequence: 1 }), ..new_service(11) };
    assert_eq!(Failure::from(balancers.ensure(deposed).await.unwrap_err()).detail().reason, "StaleLeader");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_controllers_work_finishes_after_its_service_a_gateway_and_the_leader_fail_mid_write() {
    let Some(cluster) = Cluster::start(3).await else { return };
    let deployment = Deployment::start(QUICK * 5).await;
    let mut services = [deployment.service("loadbalancer").await];
    let mut gateways = [deployment.gateway(&services, "").await, deployment.gateway(&services, "").await];
    let flags = format!("--gateway {}", addresses(&gateways));
    let mut leader = controller(&deployment, &cluster, &flags);
    leader.0.says("has read all Services").await;
    let _standby = controller(&deployment, &cluster, &flags);
    for (round, fault) in ["KILL", "STOP", "gateway", "leader"].into_iter().enumerate() {
        deployment.azure.simulator.take_records();
        for index in 0..3 {
            cluster.create(manifest(&format!("web-{round}-{index}"), 80, &[])).await;
        }
        let is_writing =
            async || deployment.azure.simulator.take_records().into_iter().find(|it| it.is_write());
        eventually("a write is under way", is_writing).await;
        match fault {
            "gateway" => gateways[0].process.signal("KILL"),
            "leader" => leader.0.signal("KILL"),
            signal => {
                services[0].process.signal(signal);
                cluster.event(&format!("web-{round}-0"), "SyncLoadBalancerFailed").await;
                revive(&mut services[0], signal).await;
            }
        }
        let published = cluster.addresses(3 * (round + 1)).await;
        let state = deployment.azure.state();
        assert_eq!(state.served(), published.values().map(|address| format!("Tcp {address}:80")).collect());
        assert_eq!(state.of_kind("publicIPAddresses").len(), published.len());
    }
}
