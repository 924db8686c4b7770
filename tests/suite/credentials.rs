//! Each way to log in, replaced credentials, and the instance metadata service.
//!
//! Every client here is given a metadata endpoint, so none can fall back to the real address.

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

use crate::backend::{Bed, URL, service, transport};

/// Requests in paused time are handed to the simulator, so nothing connects to this.
const METADATA: &str = "http://127.0.0.1:1";
const PASSWORD: &str = " pässword 1";

/// A simulator, and a folder with an azure.json that has no credential yet.
struct Site {
    simulator: Simulator,
    folder: TempDir,
    sent: Arc<Mutex<Vec<Request>>>,
}

impl Site {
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
        Bed { api: LoadBalancers::new(backend), simulator: self.simulator.clone() }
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

#[tokio::test(start_paused = true)]
async fn the_first_method_in_stocks_order_is_used_and_there_is_no_fallback() {
    let site = Site::new();
    let token = site.write("token", format!("{FEDERATED_TOKEN}\n"));
    let mut config = json!({"aadClientCertPath": site.new_certificate()});
    let steps = [
        (json!({}), "client_assertion=eyJ"),
        (json!({"aadClientSecret": CLIENT_SECRET}), "client_secret="),
        (json!({"useManagedIdentityExtension": true}), "/metadata/identity/"),
        (workload(token), "client_assertion=simulated.federated.token&"),
    ];
    for (added, expected) in steps {
        config.as_object_mut().unwrap().extend(added.as_object().unwrap().clone());
        site.log_in(&config, &[]).await.unwrap();
        let logins = site.take_sent("/token");
        assert!(logins.len() == 1 && format!("{logins:?}").contains(expected), "{logins:?}");
    }
    let outranked = site.connect(&config, &[]).await.unwrap().0.without_effect;
    assert_eq!(outranked, ["useManagedIdentityExtension", "aadClientSecret", "aadClientCertPath"]);

    let stale = site.write("stale", "simulated.federated.hunter2");
    let variables = [("AZURE_FEDERATED_TOKEN_FILE", stale.to_str().unwrap())];
    assert_says(site.log_in(&config, &variables).await, &["AADSTS700024"]);
}

#[tokio::test(start_paused = true)]
async fn a_managed_identity_is_system_assigned_or_named_by_client_id_or_resource_id() {
    let site = Site::new();
    let named = |id: &str| json!({"useManagedIdentityExtension": true, "userAssignedIdentityID": id, "tenantId": "", "aadClientId": ""});
    site.log_in(&named(""), &[]).await.unwrap();
    site.simulator.change_metadata(|machine| machine.has_system_identity = false);
    site.log_in(&named(IDENTITY_CLIENT_ID), &[]).await.unwrap();
    site.log_in(&named(&identity_resource_id().to_uppercase()), &[]).await.unwrap();
    assert_says(site.log_in(&named(""), &[]).await, &["system-assigned", "Identity not found"]);
    assert_says(site.log_in(&named("other"), &[]).await, &["userAssignedIdentityID", "Identity not found"]);
    let logins = site.take_sent("/token");
    assert_eq!(logins.len(), 5);
    assert!(logins.iter().all(|login| login.uri().to_string().starts_with(METADATA)));
    assert!(logins.iter().all(|login| login.extensions().get::<Direct>().is_some()));
    assert_says(
        site.log_in(&named(""), &[("AZURE_IMDS_ENDPOINT", "nonsense")]).await,
        &["AZURE_IMDS_ENDPOINT"],
    );
}

#[tokio::test(start_paused = true)]
async fn a_certificate_is_read_in_every_form_and_works_at_adfs() {
    let site = Site::new();
    site.simulator.register_certificate(&fixture("certificate.der"));
    let files = [
        ("aes.pfx", PASSWORD),
        ("legacy.pfx", PASSWORD),
        ("no-password.pfx", ""),
        ("encrypted.pem", PASSWORD),
    ];
    for (name, password) in files {
        let path = site.write(name, fixture(name));
        let config = |password| json!({"aadClientCertPath": path, "aadClientCertPassword": password});
        assert_eq!(site.log_in(&config(password), &[]).await, Ok(()), "{name}");
        assert_says(
            site.log_in(&config("hunter2"), &[]).await,
            &[name, "aadClientCertPassword does not unlock"],
        );
    }

    let (key, certificate) = generate();
    // PKCS#8 is a 26-byte header around the PKCS#1 key.
    let pkcs1 = STANDARD.encode(&key.serialize_der()[26..]);
    let pem = format!(
        "{}-----BEGIN RSA PRIVATE KEY-----\n{pkcs1}\n-----END RSA PRIVATE KEY-----\n",
        certificate.pem()
    );
    let mut config = json!({"aadClientCertPath": site.write("client.pem", pem.replace('\n', "\r\n"))});
    assert_says(site.log_in(&config, &[]).await, &["AADSTS700027"]);
    site.simulator.register_certificate(certificate.der());
    site.log_in(&config, &[]).await.unwrap();
    config["identitySystem"] = "adfs".into();
    site.log_in(&config, &[]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_simulator_refuses_a_replayed_misdirected_or_damaged_jwt() {
    let site = Site::new();
    site.log_in(&json!({"aadClientCertPath": site.new_certificate()}), &[]).await.unwrap();
    let login = site.take_sent("/token").remove(0);
    let form = String::from_utf8(login.body().to_vec()).unwrap();
    let mut elsewhere = login.clone();
    *elsewhere.uri_mut() = login.uri().to_string().replace(TENANT, NETWORK_TENANT).parse().unwrap();
    let unsigned = form
        .rsplit_once("&client_assertion_type")
        .map(|(start, end)| format!("{}.AAAA&client_assertion_type{end}", start.rsplit_once('.').unwrap().0));
    let damaged = login.clone().map(|_| unsigned.unwrap().into());
    for (request, expected) in
        [(login, "used before"), (elsewhere, "audience"), (damaged, "signature is wrong")]
    {
        let reply = site.simulator.handle(request).await.unwrap();
        assert!(
            reply.status() == 401 && String::from_utf8_lossy(reply.body()).contains(expected),
            "{reply:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_file_stops_the_start_and_is_named_but_never_quoted() {
    let site = Site::new();
    let ((key, certificate), (_, unrelated)) = (generate(), generate());
    let (key, certificate, curve) = (key.serialize_pem(), certificate.pem(), KeyPair::generate().unwrap());
    let cases: [(Vec<u8>, _); 9] = [
        ("hunter2".into(), "not a valid PEM or PKCS#12"),
        (Vec::new(), "not a valid PEM or PKCS#12"),
        (vec![0; 2 << 20], "limit of 1 MiB"),
        (certificate.clone().into(), "one private key, and holds 0"),
        (format!("{key}{key}{certificate}").into(), "one private key, and holds 2"),
        (format!("{key}{}", unrelated.pem()).into(), "no certificate for its private key"),
        (format!("{}{certificate}", curve.serialize_pem()).into(), "must be RSA"),
        (key[..200].into(), "has no end"),
        (key.replacen('\n', "\nProc-Type: 4,ENCRYPTED\n", 1).into(), "old PEM encryption"),
    ];
    let start = async |config: Value| site.connect(&config, &[]).await.map(drop);
    for (contents, expected) in cases {
        let config = json!({"aadClientCertPath": site.write("client.pem", contents)});
        assert_says(start(config).await, &[expected, "azure.json: aadClientCertPath", "client.pem"]);
    }
    let missing = site.folder.path().join("missing");
    assert_says(start(json!({"aadClientCertPath": missing})).await, &["aadClientCertPath", "missing"]);
    assert_says(start(json!({"aadClientCertPath": format!("hunter2\n{key}")})).await, &["not its contents"]);
    assert_says(start(workload(missing)).await, &["aadFederatedTokenFile", "missing"]);
    assert_says(start(workload(site.write("token", "\n"))).await, &["aadFederatedTokenFile", "is empty"]);
    assert_says(start(workload("".into())).await, &["aadFederatedTokenFile: must be set"]);
    assert_says(start(workload("eyJhunter2".into())).await, &["not its contents"]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_pkcs12_file_never_panics() {
    let (site, mut random) = (Site::new(), fastrand::Rng::with_seed(1));
    for name in ["aes.pfx", "legacy.pfx"].repeat(60) {
        let mut bytes = fixture(name);
        // Without the MAC at the end, the damage reaches the inner parsers. These files have 2-byte lengths.
        let body = 7 + 4 + usize::from(u16::from_be_bytes([bytes[9], bytes[10]]));
        bytes.truncate(body);
        bytes[2..4].copy_from_slice(&(body as u16 - 4).to_be_bytes());
        bytes[random.usize(..200)] = random.u8(..);
        let config = json!({"aadClientCertPath": site.write(name, bytes), "aadClientCertPassword": PASSWORD});
        if let Err(error) = site.connect(&config, &[]).await {
            assert_says(Err(error), &[name]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn network_resources_in_a_second_tenant_get_that_tenants_token_and_an_auxiliary_one() {
    let site = Site::new();
    site.simulator.move_network_to_second_tenant();
    let secret = json!({"aadClientSecret": CLIENT_SECRET});
    assert_says(site.log_in(&secret, &[]).await, &["InvalidAuthenticationTokenTenant"]);
    let second = |mut config: Value| {
        config["networkResourceTenantID"] = NETWORK_TENANT.into();
        config
    };
    for config in [secret.clone(), json!({"aadClientCertPath": site.new_certificate()})] {
        let (bed, web) = (site.bed(&second(config)).await, service(1, &[80], &[]));
        bed.ensure(&web).await.unwrap();
        site.simulator.expire_tokens();
        bed.delete(&web).await.unwrap();
        bed.assert_nothing_is_left();
    }

    // A NIC is Microsoft.Network too, but belongs to the machines' subscription and so to their tenant.
    let mut apart = second(secret.clone());
    (apart["subscriptionId"], apart["networkResourceSubscriptionID"]) =
        ("machines".into(), SUBSCRIPTION.into());
    let (_, arm) = site.connect(&apart, &[]).await.unwrap();
    arm.list::<PublicAddress>(&addresses(SUBSCRIPTION)).await.unwrap();
    let _unknown_to_the_simulator = arm.list::<PublicAddress>(&addresses("machines")).await;
    let sent = site.take_sent("publicIPAddresses");
    let to_machines = sent.iter().position(|request| request.uri().path().contains("machines")).unwrap();
    let (network, machines) = (sent[to_machines - 1].headers(), sent[to_machines].headers());
    assert_eq!(network["authorization"], machines["x-ms-authorization-auxiliary"]);
    assert_eq!(machines["authorization"], network["x-ms-authorization-auxiliary"]);

    let refused = [
        (json!({"useManagedIdentityExtension": true}), "auxiliaryTokenProvider"),
        (workload(site.write("token", FEDERATED_TOKEN)), "workload identity"),
        (json!({"aadClientSecret": CLIENT_SECRET, "identitySystem": "adfs"}), "ADFS"),
    ];
    for (config, expected) in refused {
        assert_says(
            site.connect(&second(config), &[]).await.map(drop),
            &[expected, "networkResourceTenantID"],
        );
    }
}

/// Revokes the credential of a running `cloudgate`, and a little later replaces it on disk.
async fn outlives_a_rotation(
    azure: &Azure,
    old: &str,
    rotate: fn(&Simulator) -> String,
    replace: impl Fn(&str),
) {
    let metadata = azure.simulator.serve_metadata(([127, 0, 0, 1], 0).into()).await.unwrap();
    let mut command = azure.cloudgate("serve loadbalancer --metrics-listen 127.0.0.1:0");
    let mut process =
        Process::start(command.env("AZURE_IMDS_ENDPOINT", metadata.url()).env("RUST_LOG", "debug"));
    let address = process.says("listening address=").await;
    let client = LoadBalancerServiceClient::connect(format!("http://{address}")).await.unwrap();
    let ensure = async |number| client.clone().ensure(Bed::request(&service(number, &[80], &[]), &[])).await;
    ensure(1).await.unwrap();
    let before = azure.state();

    let new = rotate(&azure.simulator);
    let refusal = ensure(2).await.unwrap_err();
    assert!(
        refusal.code() == tonic::Code::PermissionDenied && refusal.message().contains("AADSTS"),
        "{refusal}"
    );
    assert_eq!(azure.state(), before);
    assert!(process.metric("cloudgate_cloud_login_failures_total").await >= 1.0);

    replace(&new);
    eventually("the new credential is used", async || ensure(2).await.ok()).await;
    assert_eq!(azure.state().served().len(), 2);
    let said = format!("{refusal:?}{}", process.log());
    assert!(process.is_running() && ![old, &new, "Bearer token-"].iter().any(|secret| said.contains(secret)));
}

#[tokio::test(flavor = "multi_thread")]
async fn f19_a_replaced_client_secret_is_used_without_a_restart() {
    let azure = Azure::start(Duration::ZERO).await;
    let replace = |new: &str| azure.configure("aadClientSecret", new);
    outlives_a_rotation(&azure, CLIENT_SECRET, Simulator::rotate_secret, replace).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn f19_a_replaced_federated_token_is_used_without_a_restart() {
    let azure = Azure::start(Duration::ZERO).await;
    let file = azure.files.cloud_config.with_file_name("token");
    let replace = |new: &str| fs::write(&file, new).unwrap();
    replace(FEDERATED_TOKEN);
    azure.configure("useFederatedWorkloadIdentityExtension", true);
    azure.configure("aadFederatedTokenFile", file.to_str().unwrap());
    outlives_a_rotation(&azure, FEDERATED_TOKEN, Simulator::rotate_assertion, replace).await;
}

#[tokio::test(start_paused = true)]
async fn f19_a_replaced_certificate_or_method_is_used_within_seconds() {
    let site = Site::new();
    let bed = site.bed(&json!({"aadClientCertPath": site.new_certificate()})).await;
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    site.new_certificate();
    bed.ensure(&service(2, &[80], &[])).await.unwrap();

    site.write("client.pem", "");
    let secret = site.simulator.rotate_secret();
    assert!(bed.ensure(&service(3, &[80], &[])).await.unwrap_err().to_string().contains("client.pem"));
    site.configure(&json!({"aadClientSecret": secret}));
    sleep(Duration::from_secs(3)).await;
    bed.ensure(&service(3, &[80], &[])).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_config_that_breaks_or_names_another_tenant_leaves_the_credential_as_it_was() {
    let site = Site::new();
    let (_, arm) = site.connect(&json!({"aadClientSecret": CLIENT_SECRET}), &[]).await.unwrap();
    let changes: [&dyn Fn(); 4] = [
        &|| drop(site.write("azure.json", "{\"aadClientSecret\": \"hun")),
        &|| fs::remove_file(site.folder.path().join("azure.json")).unwrap(),
        &|| drop(site.configure(&json!({}))),
        &|| drop(site.configure(&json!({"aadClientSecret": "hunter2", "tenantId": "another"}))),
    ];
    for change in changes {
        change();
        site.simulator.expire_tokens();
        arm.list::<PublicAddress>(&addresses(SUBSCRIPTION)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_endpoint_that_answers_503_for_20_seconds_is_a_passing_fault() {
    for config in [json!({"useManagedIdentityExtension": true}), json!({"aadClientSecret": CLIENT_SECRET})] {
        let site = Site::new();
        let (_, arm) = site.connect(&config, &[]).await.unwrap();
        site.simulator.inject(Fault::on("", "/token", Effect::refuse(503, "ServiceUnavailable")));
        let (simulator, started) = (site.simulator.clone(), Instant::now());
        tokio::spawn(async move {
            sleep(Duration::from_secs(20)).await;
            simulator.clear_faults();
        });
        let caller = async || {
            while let Err(error) = arm.list::<PublicAddress>(&addresses(SUBSCRIPTION)).await {
                assert!(error.class == ErrorClass::Transient && error.to_string().contains("503"), "{error}");
                sleep(Duration::from_secs(1)).await;
            }
        };
        futures::future::join_all((0..50).map(|_| caller())).await;
        assert!((20..30).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
        assert!(site.take_sent("/token").len() <= 20, "a crowd must share its logins");
    }
}

#[tokio::test(start_paused = true)]
async fn the_metadata_service_is_retried_as_it_asks() {
    let site = Site::new();
    let refuse = |status, times| {
        site.simulator.clear_faults();
        site.take_sent("");
        site.simulator
            .inject(Fault::on("GET", "/metadata/i", Effect::refuse(status, "Injected")).times(times));
    };
    for (status, times, works) in
        [(410, 10, true), (429, 3, true), (500, 3, true), (500, 4, false), (404, 1, false)]
    {
        refuse(status, times);
        assert_eq!(
            imds::report_through(site.transport(), METADATA).await.is_ok(),
            works,
            "{status} x {times}"
        );
    }
    refuse(410, 1000);
    let started = Instant::now();
    assert_says(imds::report_through(site.transport(), METADATA).await.map(drop), &["410", METADATA]);
    assert!((70..80).contains(&started.elapsed().as_secs()));
    refuse(404, 3);
    site.log_in(&json!({"useManagedIdentityExtension": true}), &[]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn cloudgate_metadata_describes_the_machine_and_a_service_logs_in_as_it() {
    let azure = Azure::start(Duration::ZERO).await;
    let server = azure.simulator.serve_metadata(([127, 0, 0, 1], 0).into()).await.unwrap();
    let metadata = async || run(cloudgate("metadata").env("AZURE_IMDS_ENDPOINT", server.url())).await;
    let report = async || {
        let (code, output) = metadata().await;
        assert_eq!(code, Some(0), "{output}");
        serde_json::from_str::<Value>(&output).unwrap()
    };
    let address = |kind, address| json!({"type": kind, "address": address});
    let compute = "providers/Microsoft.Compute";
    let plain = json!({
        "name": "node-0",
        "providerID": format!("azure:///subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/{compute}/virtualMachines/node-0"),
        "addresses": [address("Hostname", "node-0"), address("InternalIP", "10.224.0.4")],
        "instanceType": "Standard_D2s_v5",
        "zone": "eastus-1",
        "region": "eastus",
        "labels": {},
    });
    assert_eq!(report().await, plain);

    azure.simulator.change_metadata(|machine| {
        let changes = json!({
            "name": "Pool_10",
            "resourceId": format!("/subscriptions/ABC/resourceGroups/MC_Nodes/{compute}/virtualMachineScaleSets/Pool/virtualMachines/10"),
            "vmScaleSetName": "Pool",
            "osProfile": {"computerName": "Pool00000A"},
            "location": "WestUS",
            "zone": "",
            "platformFaultDomain": "2",
            "platformSubFaultDomain": "7",
            "tagsList": [{"name": "Platform_Interconnect_Group", "value": "g1"}],
        });
        machine.instance["compute"].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        machine.instance["network"]["interface"][0]["ipv6"]["ipAddress"] = json!([{"privateIpAddress": "fd00::4"}]);
        let pair = |public, private| json!({"frontendIpAddress": public, "privateIpAddress": private});
        let pairs = [pair("198.18.0.9", "10.224.0.9"), pair("[2001:db8::4]", "[fd00::4]"), pair("198.18.0.4", "10.224.0.4")];
        machine.balancer = Some(json!({"loadbalancer": {"publicIpAddresses": pairs}}));
    });
    let member = json!({
        "name": "pool00000a",
        "providerID": format!("azure:///subscriptions/abc/resourceGroups/mc_nodes/{compute}/virtualMachineScaleSets/Pool/virtualMachines/10"),
        "addresses": [
            address("Hostname", "pool00000a"),
            address("InternalIP", "10.224.0.4"),
            address("ExternalIP", "198.18.0.4"),
            address("InternalIP", "fd00::4"),
            address("ExternalIP", "2001:db8::4"),
        ],
        "instanceType": "Standard_D2s_v5",
        "zone": "2",
        "region": "westus",
        "labels": {"topology.kubernetes.azure.com/sub-fault-domain": "7", "topology.kubernetes.azure.com/interconnect-group": "g1"},
    });
    assert_eq!(report().await, member);

    azure.simulator.change_metadata(|machine| machine.instance["network"] = json!({"interface": []}));
    let (code, output) = metadata().await;
    assert!(code != Some(0) && output.contains("no IP address"), "{output}");

    azure.configure("useManagedIdentityExtension", true);
    azure.simulator.rotate_secret();
    let mut process =
        Process::start(azure.cloudgate("serve loadbalancer").env("AZURE_IMDS_ENDPOINT", server.url()));
    let address = format!("http://{}", process.says("listening address=").await);
    let mut client = LoadBalancerServiceClient::connect(address).await.unwrap();
    client.ensure(Bed::request(&service(1, &[80], &[]), &[])).await.unwrap();
}
