//! Each way to log in, replaced credentials, and the instance metadata service.
//!
//! Every client here is given a metadata endpoint, so none can fall back to the real address.

mod certificates;
mod files;
mod metadata;
mod methods;
mod rotation;
mod tenants;
mod vault;

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use cloudgate_azure::{Arm, Config, Environment, ErrorClass, ResourceId, imds, network::PublicAddress};
use cloudgate_http::{Client, Request, transport::Direct};
use cloudgate_loadbalancer::{LoadBalancers, azure as balancers};
use cloudgate_proto::loadbalancer::v1::load_balancer_service_client::LoadBalancerServiceClient;
use cloudgate_simulators::azure::{
    CLIENT_SECRET, Effect, Fault, GROUP, SUBSCRIPTION, Settings, Simulator, TENANT, cloud_config,
    imds::{IDENTITY_CLIENT_ID, identity_resource_id},
    login::{FEDERATED_TOKEN, NETWORK_TENANT},
};
use cloudgate_tests::{
    azure::Azure,
    eventually,
    process::{Process, cloudgate, repository, run},
};
use rcgen::{CertificateParams, KeyPair, PKCS_RSA_SHA256};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::azure::load_balancers::{Bed, URL, service, transport};

/// Requests in paused time are handed to the simulator, so nothing connects to this.
const METADATA: &str = "http://127.0.0.1:1";
const PASSWORD: &str = " pässword 1";

/// A simulator, and a folder with an azure.json that has no credential yet.
struct Setup {
    simulator: Simulator,
    folder: TempDir,
    sent: Arc<Mutex<Vec<Request>>>,
}

impl Setup {
    fn new() -> Self {
        let simulator = Simulator::with_cluster(Settings::default()).unwrap();
        Self { simulator, folder: TempDir::new().unwrap(), sent: Arc::default() }
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    fn configure(&self, changes: &Value) -> PathBuf {
        let mut config = cloud_config(URL);
        config["aadClientSecret"] = Value::Null;
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write("azure.json", config.to_string())
    }

    fn transport(&self) -> Client {
        let (inner, sent) = (transport(&self.simulator), self.sent.clone());
        Client::new(tower::service_fn(move |request: Request| {
            sent.lock().unwrap().push(request.clone());
            let inner = inner.clone();
            async move { cloudgate_http::send(&inner, request).await }
        }))
    }

    async fn connect(&self, changes: &Value, variables: &[(&str, &str)]) -> Result<(Config, Arm), String> {
        let environment: Environment =
            [("AZURE_IMDS_ENDPOINT", METADATA)].iter().chain(variables).copied().collect();
        let config =
            Config::load(&self.configure(changes), &environment).map_err(|error| error.to_string())?;
        let arm = Arm::connect(&config, &environment, self.transport()).await;
        Ok((config, arm.map_err(|error| error.to_string())?))
    }

    /// Starts a client and makes one call.
    async fn log_in(&self, changes: &Value, variables: &[(&str, &str)]) -> Result<(), String> {
        let (_, arm) = self.connect(changes, variables).await?;
        arm.list::<PublicAddress>(&addresses(SUBSCRIPTION)).await.map(drop).map_err(|error| error.to_string())
    }

    async fn bed(&self, changes: &Value) -> Bed {
        let (config, arm) = self.connect(changes, &[]).await.unwrap();
        let backend = balancers::Azure::new(balancers::Settings::new(&config).unwrap(), arm);
        Bed { api: LoadBalancers::new(backend), simulator: self.simulator.clone(), changes: json!({}) }
    }

    /// Registers a new certificate, and writes it with its key to `client.pem`.
    fn new_certificate(&self) -> PathBuf {
        let (key, certificate) = generate();
        self.simulator.register_certificate(certificate.der());
        self.write("client.pem", key.serialize_pem() + &certificate.pem())
    }

    /// The requests since the last call whose path ends like this.
    fn take_sent(&self, ending: &str) -> Vec<Request> {
        self.sent.lock().unwrap().drain(..).filter(|request| request.uri().path().ends_with(ending)).collect()
    }
}

fn addresses(subscription: &str) -> ResourceId {
    ResourceId::network(subscription, GROUP, "publicIPAddresses")
}

fn generate() -> (KeyPair, rcgen::Certificate) {
    let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
    let certificate = CertificateParams::default().self_signed(&key).unwrap();
    (key, certificate)
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(repository().join("tests/fixtures/credentials").join(name)).unwrap()
}

fn workload(token_file: PathBuf) -> Value {
    json!({"useFederatedWorkloadIdentityExtension": true, "aadFederatedTokenFile": token_file})
}

#[track_caller]
fn assert_says(outcome: Result<(), String>, parts: &[&str]) {
    let error = outcome.expect_err(parts[0]);
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    assert!(!["pässword", "hunter2", CLIENT_SECRET].iter().any(|secret| error.contains(secret)), "{error}");
}
