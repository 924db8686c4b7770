//! Logins, pages, retries and operations.

use std::time::Duration;

use cloudgate_gce::{ErrorClass, Query, Verb};
use cloudgate_simulators::gce::{CLIENT_EMAIL, SECRET};
use cloudgate_tests::gce::{ORIGIN, environment};
use rcgen::PublicKeyData;

use super::*;

async fn with_file(cloud: &Cloud, credentials: &Value) -> Result<Vec<String>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("\u{feff}{credentials:#}")).unwrap();
    let environment = environment(&[("GOOGLE_APPLICATION_CREDENTIALS", file.path().to_str().unwrap())]);
    let compute = Compute::over(&cloud.config("token-url = nil"), &environment, cloud.transport()).await;
    compute.map_err(|error| error.to_string())?.zones().await.map_err(|error| error.to_string())
}

#[tokio::test(start_paused = true)]
async fn every_source_of_tokens_logs_in_and_no_refusal_shows_a_secret() {
    let cloud = Cloud::new(Settings::default());
    for (extra, way) in [
        (String::new(), "metadata"),
        ("token-url = nil".into(), "metadata"),
        (
            format!("token-url = {ORIGIN}/token-url\ntoken-body = \"{{\\\"secret\\\": \\\"{SECRET}\\\"}}\""),
            "token-url",
        ),
    ] {
        let (_, compute) = cloud.connect(&extra).await;
        compute.zones().await.unwrap();
        cloud.revoke_tokens();
        assert_eq!((compute.zones().await.unwrap().len(), cloud.last_login()), (3, way.into()));
    }

    let (key, token) = (
        rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    cloud.trust_key(key.der_bytes());
    std::fs::write(&token, json!({"id_token": SECRET}).to_string()).unwrap();
    let url = format!("{ORIGIN}/token");
    let user = json!({"type": "authorized_user", "client_id": "id", "client_secret": SECRET, "refresh_token": SECRET, "token_uri": url});
    let source =
        json!({"file": token.path(), "format": {"type": "json", "subject_token_field_name": "id_token"}});
    for (credentials, way) in [
        (
            json!({"type": "service_account", "client_email": CLIENT_EMAIL, "private_key": key.serialize_pem(), "token_uri": url}),
            "key",
        ),
        (user.clone(), "user"),
        (
            json!({"type": "external_account", "audience": "pool", "subject_token_type": "jwt", "token_url": url, "credential_source": source}),
            "federated",
        ),
        (
            json!({"type": "impersonated_service_account", "source_credentials": user, "service_account_impersonation_url": format!("{ORIGIN}/impersonate")}),
            "impersonated",
        ),
    ] {
        with_file(&cloud, &credentials).await.unwrap();
        assert_eq!(cloud.last_login(), way);
    }

    let mut wrong = user;
    wrong["refresh_token"] = "1//wrong token".into();
    let refusal = with_file(&cloud, &wrong).await.unwrap_err();
    assert!(
        refusal.contains("invalid_grant") && !refusal.contains("wrong") && !refusal.contains(SECRET),
        "{refusal}"
    );
    assert!(
        with_file(&cloud, &json!({"type": "other"}))
            .await
            .unwrap_err()
            .contains("type: must be service_account")
    );
}

#[tokio::test(start_paused = true)]
async fn a_list_is_whole_or_an_error_and_waits_out_throttling() {
    let cloud = Cloud::new(Settings { page_size: 2, ..Settings::default() });
    cloud.add_instances(0..15);
    let (_, compute) = cloud.connect("").await;
    let instances = compute.location().zonal(zone_of(0), "instances");
    let list = async || compute.list::<Value>(&instances, Query { fields: "name", ..Query::default() }).await;
    cloud.inject("GET", "instances", Effect::Refuse(403, "rateLimitExceeded"), 5);
    assert_eq!(list().await.unwrap().len(), 5);
    cloud.inject("GET", "instances", Effect::Linger(Duration::ZERO), 2);
    cloud.inject("GET", "instances", Effect::Refuse(403, "forbidden"), 1);
    assert_eq!(list().await.unwrap_err().class, ErrorClass::Denied);
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_reply_is_lost_is_made_once_and_a_failed_operation_is_its_error() {
    let cloud = Cloud::new(Settings { write_time: Duration::from_secs(300), ..Settings::default() });
    let (_, compute) = cloud.connect("").await;
    let link = compute.location().regional("addresses").at("mine");
    cloud.inject("POST", "addresses", Effect::LoseReply, 1);
    cloud.inject("POST", "/wait", Effect::Refuse(503, "backendError"), 6);
    let (written, calls) = cloud.during(compute.write(&link, &Verb::Insert, &json!({"name": "mine"}))).await;
    let sent = Vec::from_iter(calls.iter().filter(|call| call.is_write()).map(|call| &call.url));
    assert!(
        written.is_ok() && cloud.is_at_rest() && sent.len() == 2 && sent[0] == sent[1],
        "{written:?} {sent:?}"
    );

    cloud.inject("DELETE", "addresses", Effect::FailOperation(400, "resourceInUseByAnotherResource"), 1);
    let error = compute.write(&link, &Verb::Delete, &Value::Null).await.unwrap_err();
    assert!(error.is_in_use() && error.operation.starts_with("operation-"), "{error}");
    for _ in 0..2 {
        compute.write(&link, &Verb::Delete, &Value::Null).await.unwrap();
    }
}
