//! The ARM client against the simulator, in paused time.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_azure::{
    Arm, ArmError, Endpoints, Environment, ErrorClass, Precondition, ResourceId, network::PublicAddress,
};
use cloudgate_http::{Client, Request, Response};
use cloudgate_simulators::azure::{
    AUDIENCE, CLIENT_SECRET, Effect, Fault, GROUP, LOCATION, SUBSCRIPTION, Settings, Simulator,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::azure::load_balancers::{URL, add_address, config, transport};

fn simulator() -> Simulator {
    Simulator::with_cluster(Settings { page_size: 2, ..Settings::default() }).unwrap()
}

async fn connect(transport: Client) -> Arm {
    Arm::connect(&config(&json!({})), &Environment::default(), transport).await.unwrap()
}

fn addresses() -> ResourceId {
    ResourceId::network(SUBSCRIPTION, GROUP, "publicIPAddresses")
}

async fn create(arm: &Arm, name: &str) -> Result<(), ArmError> {
    arm.put(&addresses().join(name), json!({"location": LOCATION}).to_string(), Precondition::Absent)
        .await?
        .wait()
        .await
}

/// The simulator, with its replies changed on the way.
fn rewriting(
    simulator: &Simulator,
    rewrite: impl Fn(&Request, &mut Response) + Clone + Send + Sync + 'static,
) -> Client {
    let inner = transport(simulator);
    Client::new(tower::service_fn(move |request: Request| {
        let (inner, rewrite) = (inner.clone(), rewrite.clone());
        async move {
            let mut response = cloudgate_http::send(&inner, request.clone()).await?;
            rewrite(&request, &mut response);
            Ok(response)
        }
    }))
}

/// The hosts that a client with this config would call to list something, or why it does not start.
async fn hosts(changes: Value, environment: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let called = Arc::new(Mutex::new(Vec::new()));
    let record = called.clone();
    let transport = rewriting(&simulator(), move |request, _| {
        record.lock().unwrap().push(request.uri().host().unwrap().to_owned())
    });
    let arm = Arm::connect(&config(&changes), &environment.iter().copied().collect(), transport).await;
    arm.map_err(|error| error.to_string())?
        .list::<PublicAddress>(&addresses())
        .await
        .map_err(|error| error.to_string())?;
    Ok(called.lock().unwrap().clone())
}

#[test]
fn the_three_public_clouds_are_known_by_any_of_their_names() {
    let cases = [
        (
            ["AzurePublicCloud", "AZURECLOUD"],
            "management.azure.com login.microsoftonline.com https://management.core.windows.net/",
        ),
        (
            ["AzureChinaCloud", "azurechinacloud"],
            "management.chinacloudapi.cn login.chinacloudapi.cn https://management.core.chinacloudapi.cn/",
        ),
        (
            ["AzureUSGovernment", "AzureUSGovernmentCloud"],
            "management.usgovcloudapi.net login.microsoftonline.us https://management.core.usgovcloudapi.net/",
        ),
    ];
    for (names, expected) in cases {
        for found in names.map(|name| Endpoints::built_in(name).unwrap()) {
            assert_eq!(
                format!(
                    "{} {} {}",
                    found.resource_manager.authority(),
                    found.authority.authority(),
                    found.audience
                ),
                expected
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn endpoints_come_from_discovery_or_the_environment_file_and_never_from_a_guess() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let content = json!({"resourceManagerEndpoint": "https://stack.invalid/", "activeDirectoryEndpoint": "https://login.invalid/adfs/", "tokenAudience": AUDIENCE});
    std::fs::write(&file, content.to_string()).unwrap();
    let stack = [("AZURE_ENVIRONMENT_FILEPATH", file.path().to_str().unwrap())];
    assert_eq!(hosts(json!({"cloud": ""}), &[]).await.unwrap(), ["arm.simulated.invalid"; 3]);
    assert_eq!(
        hosts(json!({"tenantId": "adfs"}), &stack).await.unwrap(),
        ["login.invalid", "login.invalid", "stack.invalid"]
    );

    let refused = [
        (
            json!({"cloud": "AzurePubicCloud", "resourceManagerEndpoint": ""}),
            "\"AzurePubicCloud\" are unknown",
        ),
        (json!({"resourceManagerEndpoint": ""}), "\"AzureStackCloud\" are unknown"),
        (
            json!({"cloud": "AzurePublicCloud"}),
            "lists [\"AzureStackCloud\"], but cloud is \"AzurePublicCloud\"",
        ),
        (json!({"resourceManagerEndpoint": format!("{URL}/elsewhere")}), "answered 401"),
        (json!({"resourceManagerEndpoint": "http://arm.simulated.invalid"}), "must be an https URL"),
        (json!({"aadClientSecret": ""}), "aadClientSecret: must be set"),
        (
            json!({"aadClientSecret": "", "aadMSIDataPlaneIdentityPath": "/identity"}),
            "aadMSIDataPlaneIdentityPath: cloudgate does not support",
        ),
    ];
    for (changes, expected) in refused {
        let error = hosts(changes, &[]).await.unwrap_err();
        assert!(error.starts_with("azure.json: ") && error.contains(expected), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_login_gives_the_servers_reason_without_the_secret() {
    let error = hosts(json!({"aadClientId": CLIENT_SECRET}), &[]).await.unwrap_err();
    assert!(error.contains("AADSTS700016") && !error.contains(CLIENT_SECRET), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_list_follows_every_page_with_a_renewed_token() {
    let simulator = simulator();
    for index in 0..5 {
        add_address(
            &simulator,
            GROUP,
            &format!("ip-{index}"),
            &format!("203.0.113.{index}"),
            "Standard",
            json!({}),
        );
    }
    let arm = connect(transport(&simulator)).await;
    simulator
        .inject(Fault::on("GET", "skiptoken", Effect::Before(Arc::new(Simulator::expire_tokens))).times(1));
    assert_eq!(arm.list::<PublicAddress>(&addresses()).await.unwrap().len(), 5);
    assert_eq!(
        simulator.take_records().iter().map(|record| record.status).collect::<Vec<_>>(),
        [200, 401, 200, 200]
    );
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_makes_no_sense_is_an_error_and_never_an_empty_list() {
    let cases = [
        (json!({"value": [], "nextLink": "https://evil.invalid/next"}).to_string(), "links to evil.invalid"),
        (
            json!({"value": [], "nextLink": format!("{}?api-version=1", addresses())}).to_string(),
            "pages never end",
        ),
        (json!({}).to_string(), "missing field `value`"),
        (json!({"value": [7]}).to_string(), "invalid type"),
        ("[".repeat(100_000), "cannot read ARM's reply"),
    ];
    for (body, expected) in cases {
        let transport = rewriting(&simulator(), move |request, response| {
            assert_eq!(request.uri().host(), Some("arm.simulated.invalid"));
            if request.uri().path().ends_with("publicIPAddresses") {
                *response.body_mut() = body.clone().into();
            }
        });
        let error =
            connect(transport).await.list::<PublicAddress>(&addresses()).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_whose_every_page_links_to_a_new_one_ends_at_the_limit() {
    let (inner, pages) = (transport(&simulator()), std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0)));
    let endless = Client::new(tower::service_fn(move |request: Request| {
        let (inner, page) = (inner.clone(), pages.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        async move {
            if !request.uri().path().ends_with("publicIPAddresses") {
                return cloudgate_http::send(&inner, request).await;
            }
            Ok(Response::new(
                json!({"value": [], "nextLink": format!("{}?page={page}", addresses())}).to_string().into(),
            ))
        }
    }));
    let error = connect(endless).await.list::<PublicAddress>(&addresses()).await.unwrap_err().to_string();
    assert!(error.contains("the list is over the limit of 10000 pages"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn only_a_missing_resource_is_absent_and_a_name_stays_a_name() {
    let simulator = simulator();
    let arm = connect(transport(&simulator)).await;
    for name in ["missing", "../virtualNetworks/cluster-vnet", "..", "a?api-version=#"] {
        assert!(arm.get::<PublicAddress>(&addresses().join(name)).await.unwrap().is_none(), "{name}");
    }
    for (subscription, group) in [("other", GROUP), (SUBSCRIPTION, "other")] {
        let id = ResourceId::network(subscription, group, "publicIPAddresses").join("missing");
        assert_eq!(arm.get::<PublicAddress>(&id).await.unwrap_err().class, ErrorClass::Misconfigured);
    }
}

#[tokio::test(start_paused = true)]
async fn an_operation_survives_failed_polls_and_reports_its_own_failure() {
    let simulator = simulator();
    let arm = connect(transport(&simulator)).await;
    for effect in
        [Effect::refuse(500, "InternalServerError"), Effect::LoseReply, Effect::refuse(404, "NotFound")]
    {
        simulator.inject(Fault::on("GET", "/operations/", effect).times(5));
    }
    create(&arm, "first").await.unwrap();
    assert_eq!(simulator.take_records().iter().filter(|record| record.is_write()).count(), 1);

    simulator.inject(Fault::on(
        "PUT",
        "",
        Effect::FailOperation { code: "PublicIPCountLimitReached".into() },
    ));
    let error = create(&arm, "second").await.unwrap_err();
    assert_eq!((error.class, error.after_acceptance), (ErrorClass::Quota, true));
}

#[tokio::test(start_paused = true)]
async fn an_operation_is_followed_by_whichever_means_the_reply_offers() {
    for hidden in [&["azure-asyncoperation"][..], &["azure-asyncoperation", "location"]] {
        let simulator = simulator();
        simulator.inject(Fault::on("", "publicIPAddresses/", Effect::SlowOperation { seconds: 5 }));
        let arm = connect(rewriting(&simulator, move |_, response| {
            hidden.iter().for_each(|name| drop(response.headers_mut().remove(*name)))
        }))
        .await;
        create(&arm, "ip").await.unwrap();
        let id = addresses().join("ip");
        let made = simulator.get(&id.to_string()).unwrap();
        assert_eq!(made["properties"]["provisioningState"], "Succeeded");
        arm.delete(&id, Precondition::Unchanged { etag: made["etag"].as_str().unwrap() })
            .await
            .unwrap()
            .wait()
            .await
            .unwrap();
        assert_eq!(simulator.get(&id.to_string()), None);
    }
}

#[tokio::test(start_paused = true)]
async fn an_operation_has_a_deadline_and_can_be_cancelled() {
    let simulator = simulator();
    let (arm, start) = (connect(transport(&simulator)).await, Instant::now());
    simulator.inject(Fault::on("PUT", "", Effect::SlowOperation { seconds: 86_400 }));
    assert_eq!(create(&arm, "first").await.unwrap_err().class, ErrorClass::TimedOut);
    assert_eq!(start.elapsed().as_secs(), 15 * 60);

    assert!(timeout(Duration::from_secs(5), create(&arm, "second")).await.is_err());
    simulator.take_records();
    sleep(Duration::from_secs(60)).await;
    assert!(simulator.take_records().is_empty());
}

#[tokio::test(start_paused = true)]
async fn two_processes_on_one_quota_queue_and_neither_fails() {
    let simulator = simulator();
    let clients = [connect(transport(&simulator)).await, connect(transport(&simulator)).await];
    let id = addresses().join("missing");
    let reads = (0..1000).map(|index| clients[index % 2].get::<PublicAddress>(&id));
    assert!(futures::future::join_all(reads).await.iter().all(Result::is_ok));
    assert!(simulator.take_records().last().unwrap().at >= Duration::from_secs(30));
}
