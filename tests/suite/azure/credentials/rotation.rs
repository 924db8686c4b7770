//! Credentials that are replaced, and logins that fail for a while.

use super::*;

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
    let setup = Setup::new();
    let bed = setup.bed(&json!({"aadClientCertPath": setup.new_certificate()})).await;
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    setup.new_certificate();
    bed.ensure(&service(2, &[80], &[])).await.unwrap();

    setup.write("client.pem", "");
    let secret = setup.simulator.rotate_secret();
    assert!(bed.ensure(&service(3, &[80], &[])).await.unwrap_err().to_string().contains("client.pem"));
    setup.configure(&json!({"aadClientSecret": secret}));
    sleep(Duration::from_secs(3)).await;
    bed.ensure(&service(3, &[80], &[])).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_config_that_breaks_or_names_another_tenant_leaves_the_credential_as_it_was() {
    let setup = Setup::new();
    let (_, arm) = setup.connect(&json!({"aadClientSecret": CLIENT_SECRET}), &[]).await.unwrap();
    let changes: [&dyn Fn(); 4] = [
        &|| drop(setup.write("azure.json", "{\"aadClientSecret\": \"hun")),
        &|| fs::remove_file(setup.folder.path().join("azure.json")).unwrap(),
        &|| drop(setup.configure(&json!({}))),
        &|| drop(setup.configure(&json!({"aadClientSecret": "hunter2", "tenantId": "another"}))),
    ];
    for change in changes {
        change();
        setup.simulator.expire_tokens();
        arm.list::<PublicAddress>(&addresses(SUBSCRIPTION)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_endpoint_that_answers_503_for_20_seconds_is_a_passing_fault() {
    for config in [json!({"useManagedIdentityExtension": true}), json!({"aadClientSecret": CLIENT_SECRET})] {
        let setup = Setup::new();
        let (_, arm) = setup.connect(&config, &[]).await.unwrap();
        setup.simulator.inject(Fault::on("", "/token", Effect::refuse(503, "ServiceUnavailable")));
        let (simulator, started) = (setup.simulator.clone(), Instant::now());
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
        assert!(setup.take_sent("/token").len() <= 20, "a crowd must share its logins");
    }
}
