//! Calling the gateway from the node, with the release's own certificates.

use std::time::{Duration, Instant};

use cloudgate_proto::{common::v1::Cluster, instances, loadbalancer, routes, storage};
use cloudgate_runtime::client::Channel;
use cloudgate_tests::{cluster::NAME, deployment::Client, eventually, pki};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tonic::Status;

use crate::bed::{Bed, NAMESPACE};

pub fn address(component: &str, port: u16) -> String {
    format!("cloudgate-{component}.{NAMESPACE}.svc.cluster.local:{port}")
}

impl Bed {
    pub async fn certificate(&self, identity: &str) -> pki::Secret {
        let secrets = Api::<Secret>::namespaced(self.cluster.client.clone(), NAMESPACE);
        let data = secrets.get(&format!("cloudgate-{identity}-tls")).await.unwrap().data.unwrap();
        let [certificate, key, authorities] =
            ["tls.crt", "tls.key", "ca.crt"].map(|name| String::from_utf8(data[name].0.clone()).unwrap());
        pki::Secret { certificate, key, authorities }
    }

    /// A client with the debug identity, once every capability answers it.
    pub async fn reader(&self) -> Client {
        let client = Client::new(&self.certificate("debug").await, &address("gateway", 7400));
        for capability in cloudgate_tests::deployment::CAPABILITIES {
            eventually(&format!("{capability} answers"), async || {
                read(&client.channel, capability).await.ok()
            })
            .await;
        }
        client
    }
}

/// A read that goes through to the cloud.
pub async fn read(gateway: &Channel, capability: &str) -> Result<(), Status> {
    let cluster = Some(Cluster { name: NAME.into(), ..Default::default() });
    match capability {
        "loadbalancer" => {
            let (name, uid) = (String::from("absent"), "00000000-0000-4000-8000-000000000001".into());
            let service =
                loadbalancer::v1::Service { namespace: name.clone(), name, uid, ..Default::default() };
            gateway
                .load_balancers()
                .get(loadbalancer::v1::GetRequest { cluster, service: Some(service) })
                .await
                .map(drop)
        }
        "routes" => gateway.routes().list(routes::v1::ListRequest { cluster }).await.map(drop),
        "instances" => {
            let node = Some(instances::v1::Node { name: "node-1".into(), ..Default::default() });
            gateway.instances().get_state(instances::v1::GetStateRequest { node }).await.map(drop)
        }
        _ => {
            let request = storage::v1::PlanRequest {
                write: Some(storage::v1::plan_request::Write::CreateVolume(disk("planned"))),
            };
            storage::v1::Client::new(gateway.clone()).plan(request).await.map(drop)
        }
    }
}

fn disk(name: &str) -> storage::v1::CreateVolumeRequest {
    storage::v1::CreateVolumeRequest {
        driver: "disk".into(),
        name: name.into(),
        accesses: vec![Default::default()],
        ..Default::default()
    }
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (work.await, began.elapsed())
}

/// Keeps reading from each capability until `work` ends, and fails if any call does. Returns how many were made.
pub async fn without_errors(
    gateway: &Channel,
    capabilities: &[&str],
    work: impl Future<Output = ()>,
) -> usize {
    let is_done = std::cell::Cell::new(false);
    let keep_reading = async |capability: &&str| {
        let mut results = Vec::new();
        while !is_done.get() {
            results.push(read(gateway, capability).await.map_err(|status| format!("{capability}: {status}")));
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        results
    };
    let working = async {
        work.await;
        is_done.set(true);
    };
    let results =
        tokio::join!(futures::future::join_all(capabilities.iter().map(keep_reading)), working).0.concat();
    let errors = Vec::from_iter(results.iter().filter_map(|result| result.as_ref().err()));
    assert!(errors.is_empty(), "{} of {} calls failed: {errors:#?}", errors.len(), results.len());
    results.len()
}
