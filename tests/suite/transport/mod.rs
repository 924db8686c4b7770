//! Mutual TLS, failing apart, traces and metrics, with every part a process of its own.

mod access;
mod certificates;
mod clients;
mod discovery;
mod failing;
mod limits;
mod manual;
mod metrics;
mod traces;

use std::time::Duration;

use cloudgate_proto::{
    loadbalancer::v1::EnsureRequest,
    routes::v1::{CreateRequest, Node},
};
use cloudgate_runtime::{client::Channel, server::METHODS};
use cloudgate_tests::{
    cluster::{Cluster, node_address},
    deployment::Deployment,
    process::{Process, cloudgate},
};
use tempfile::TempDir;
use tonic::{Code, Request, Status, client::Grpc};
use tonic_prost::ProstCodec;

use crate::azure::load_balancers::{Bed, cluster, service};

/// A call that hangs ends with DEADLINE_EXCEEDED, which no test takes for a quick failure.
const DEADLINE: Duration = Duration::from_secs(18);

pub fn path(capability: &str, method: &str) -> &'static str {
    let is_it = |path: &&String| {
        let own =
            if path.contains(".HttpLoadBalancerService/") { Some("http") } else { path.split('.').nth(1) };
        own == Some(capability) && path.ends_with(&format!("/{method}"))
    };
    METHODS.iter().find(is_it).unwrap_or_else(|| panic!("{capability} has no method {method}"))
}

/// Calls any method with an empty message, and reads the reply to its end.
async fn call(channel: &Channel, path: &str) -> Result<(), Status> {
    let (mut request, codec) = (Request::new(()), ProstCodec::<(), ()>::default());
    request.set_timeout(DEADLINE);
    let mut replies =
        Grpc::new(channel.clone()).server_streaming(request, path.parse().unwrap(), codec).await?;
    while replies.get_mut().message().await?.is_some() {}
    Ok(())
}

pub async fn describe(channel: &Channel, capability: &str) -> Result<(), Status> {
    call(channel, path(capability, "Describe")).await
}

fn code<T>(result: Result<T, Status>) -> Code {
    result.map_or_else(|status| status.code(), |_| Code::Ok)
}

fn new_service(number: i32) -> EnsureRequest {
    Bed::request(&service(number, &[80], &[]), &[])
}

async fn ensure(channel: &Channel, number: i32) -> Result<(), Status> {
    channel.load_balancers().ensure(new_service(number)).await.map(drop)
}

async fn create_route(channel: &Channel, index: usize) -> Result<(), Status> {
    let node = Node {
        name: format!("node-{index}"),
        pod_cidrs: vec![format!("10.244.{index}.0/24")],
        internal_ips: vec![node_address(index)],
        ..Node::default()
    };
    channel
        .routes()
        .create(CreateRequest { cluster: cluster(), node: Some(node), order: None })
        .await
        .map(drop)
}

fn controller(deployment: &Deployment, cluster: &Cluster, flags: &str) -> (Process, TempDir) {
    let mut command = cloudgate(&format!("controller {flags}"));
    let tls_dir = deployment.equip("controller", &mut command);
    (cluster.attach(command), tls_dir)
}

/// Runs `load` over and over until `work` ends.
async fn under_load(load: impl AsyncFn(), work: impl Future<Output = ()>) {
    let mut rounds = 0;
    let loading = async {
        loop {
            load().await;
            rounds += 1;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = work => {}
        () = loading => {}
    }
    assert!(rounds > 0);
}
