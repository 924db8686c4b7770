//! Load shedding, deadlines, probes and draining.

use cloudgate_proto::{
    MAX_MESSAGE_BYTES,
    loadbalancer::v1::{
        Client as Balancers, EnsureItem, EnsureManyRequest, EnsureManyResponse, FenceRequest,
    },
};
use cloudgate_runtime::{Failure, client::Channel};
use cloudgate_simulators::azure::{Effect, Fault};
use cloudgate_tests::deployment::{Deployment, Server};
use tonic::{Code, Request, Status, Streaming};
use tonic_health::pb::{
    HealthCheckRequest,
    health_check_response::ServingStatus::{self, NotServing, Serving},
    health_client::HealthClient,
};

use super::{DEADLINE, code, describe, ensure, new_service};
use crate::controller::QUICK;

const ACTIVE: &str = "cloudgate_rpc_active";

fn slow_down(deployment: &Deployment, seconds: u32) {
    deployment.azure.simulator.inject(Fault::on(
        "PUT",
        "publicIPAddresses",
        Effect::SlowOperation { seconds },
    ));
}

fn many(number: i32) -> Request<EnsureManyRequest> {
    let one = new_service(number);
    let items = vec![EnsureItem { service: one.service, ..Default::default() }];
    Request::new(EnsureManyRequest { cluster: one.cluster, items, nodes: one.nodes, ..Default::default() })
}

async fn stream(channel: &Channel, request: Request<EnsureManyRequest>) -> Streaming<EnsureManyResponse> {
    channel.load_balancers().ensure_many(request).await.unwrap().into_inner()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_capability_sheds_its_own_calls_only_and_frees_a_slot_when_a_caller_leaves() {
    let deployment = Deployment::start(QUICK).await;
    let mut services = [deployment.service("loadbalancer").await, deployment.service("routes").await];
    let mut gateway = deployment.gateway(&services, "--max-calls 2").await;
    let channel = &deployment.client("controller", &gateway.address).channel;
    slow_down(&deployment, 600);
    let (first, mut second) = (stream(channel, many(1)).await, stream(channel, many(2)).await);

    let refusal = Failure::from(describe(channel, "loadbalancer").await.unwrap_err());
    assert_eq!(
        (refusal.code(), &*refusal.detail().reason, refusal.wait().as_secs()),
        (Code::Unavailable, "Overloaded", 1)
    );
    describe(channel, "routes").await.unwrap();
    channel.load_balancers().fence(FenceRequest { epoch: 1, ..Default::default() }).await.unwrap();
    assert_eq!(gateway.process.metric("cloudgate_gateway_shed_total").await, 1.0);

    drop(first);
    services[0].reaches(ACTIVE, &[], 1).await;
    describe(channel, "loadbalancer").await.unwrap();
    // A stream that has begun ends with the same code as a call that has not.
    services[0].process.signal("STOP");
    assert_eq!(code(tokio::time::timeout(DEADLINE, second.message()).await.unwrap()), Code::Unavailable);
    gateway.reaches(ACTIVE, &[], 0).await;
    services[0].process.signal("KILL");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deadline_ends_a_call_and_a_stream_in_every_process_and_a_huge_request_is_refused() {
    let deployment = Deployment::start(QUICK).await;
    let mut services = [deployment.service("loadbalancer").await];
    let mut gateway = deployment.gateway(&services, "").await;
    let channel = &deployment.client("controller", &gateway.address).channel;
    slow_down(&deployment, 600);
    let mut unary = Request::new(new_service(1));
    unary.set_timeout(QUICK * 10);
    assert_eq!(code(channel.load_balancers().ensure(unary).await), Code::DeadlineExceeded);
    gateway.reaches(ACTIVE, &[], 0).await;
    services[0].reaches(ACTIVE, &[], 0).await;

    // With the gateway frozen and nobody reading, only the deadline that was passed on can end this one.
    let mut streamed = many(2);
    streamed.set_timeout(QUICK * 40);
    let mut replies = stream(channel, streamed).await;
    gateway.process.signal("STOP");
    let labels = ["method=\"EnsureMany\"", "code=\"DeadlineExceeded\""];
    services[0].reaches("cloudgate_rpc_calls_total", &labels, 1).await;
    gateway.process.signal("CONT");
    assert!(replies.message().await.is_err());

    let mut huge = new_service(3);
    huge.service.as_mut().unwrap().name = "x".repeat(MAX_MESSAGE_BYTES);
    let refusal: Status = Balancers::new(channel.clone()).ensure(huge).await.unwrap_err();
    assert!(refusal.code() == Code::OutOfRange && refusal.message().contains("32 MiB"), "{refusal}");
}

/// What the plain-text port says of liveness and of readiness.
async fn probes(server: &mut Server) -> [ServingStatus; 2] {
    let client = HealthClient::new(probe_port(server).await);
    let check = async |service: &str| {
        client.clone().check(HealthCheckRequest { service: service.into() }).await.unwrap().get_ref().status()
    };
    [check("").await, check("ready").await]
}

async fn probe_port(server: &mut Server) -> Channel {
    Channel::new(&server.process.says("serving health address=").await.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopping_gateway_is_alive_but_not_ready_finishes_its_calls_and_ends_though_one_hangs() {
    let deployment = Deployment::start(QUICK * 5).await;
    let mut services = [deployment.service("loadbalancer").await];
    let mut gateway = deployment.gateway(&services, "").await;
    let channel = &deployment.client("controller", &gateway.address).channel;
    assert_eq!(probes(&mut gateway).await, [Serving, Serving]);
    assert_eq!(probes(&mut services[0]).await, [Serving, Serving]);
    assert_eq!(code(ensure(&probe_port(&mut services[0]).await, 1).await), Code::Unimplemented);

    let endless = Fault::on("PUT", "publicIPAddresses", Effect::SlowOperation { seconds: 600 });
    deployment.azure.simulator.inject(endless.with_body("shop/s1"));
    let (mut hanging, mut brief) = (stream(channel, many(1)).await, stream(channel, many(2)).await);
    let _silent = std::net::TcpStream::connect(&gateway.address).unwrap();
    gateway.process.signal("TERM");
    gateway.process.says("stopping").await;
    assert_eq!(probes(&mut gateway).await, [Serving, NotServing]);
    assert_eq!(brief.message().await.unwrap().unwrap().error, None);
    assert!(gateway.process.exit().await.success());
    assert_eq!(code(hanging.message().await), Code::Unavailable);
    services[0].process.signal("KILL");
}
