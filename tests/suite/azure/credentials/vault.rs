//! A managed identity that reads the second tenant's token from Key Vault.

use cloudgate_simulators::azure::login::vault;

use super::*;

fn with_vault() -> Value {
    json!({
        "useManagedIdentityExtension": true,
        "userAssignedIdentityID": IDENTITY_CLIENT_ID,
        "networkResourceTenantID": NETWORK_TENANT,
        "auxiliaryTokenProvider":
            {"subscriptionId": SUBSCRIPTION, "resourceGroup": GROUP, "vaultName": vault::NAME, "secretName": vault::SECRET},
    })
}

fn store_new_token(setup: &Setup) {
    let token = setup.simulator.issue_network_token();
    setup.simulator.set_vault_secret(
        &json!({"access_token": token, "expires_on": "2999-01-01T00:00:00.5+02:00"}).to_string(),
    );
}

fn setup() -> Setup {
    let setup = Setup::new();
    setup.simulator.move_network_to_second_tenant();
    setup.simulator.change_metadata(|machine| machine.has_system_identity = false);
    store_new_token(&setup);
    setup
}

#[tokio::test(start_paused = true)]
async fn the_token_is_read_once_and_again_when_it_is_turned_down() {
    let (setup, web) = (setup(), service(1, &[80], &[]));
    let bed = setup.bed(&with_vault()).await;
    bed.ensure(&web).await.unwrap();
    let reads = setup.take_sent(vault::SECRET);
    assert!(reads.len() == 1 && reads[0].uri().to_string().starts_with(vault::URL), "{reads:?}");
    setup.simulator.expire_tokens();
    store_new_token(&setup);
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
    assert_eq!(setup.take_sent(vault::SECRET).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_token_goes_to_anything_but_the_vault_over_https() {
    let uris = [
        "http://tokens.vault.simulated.invalid/",
        "http://127.0.0.1:1/",
        "https://other.vault.simulated.invalid/",
        "https://tokens.simulated.invalid/",
        "https://tokens.vault.simulated.invalid@elsewhere.invalid/",
        "",
    ];
    for uri in uris {
        let setup = setup();
        setup.simulator.advertise_vault_at(uri);
        assert_says(setup.log_in(&with_vault(), &[]).await, &["auxiliaryTokenProvider", "vaultUri"]);
        assert!(setup.take_sent(vault::SECRET).is_empty(), "{uri}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_secret_is_named_but_never_quoted() {
    let cases = [
        ("hunter2", "access_token"),
        (r#"{"access_token": "hunter2", "expires_on": 4000000000}"#, "expires_on"),
        (r#"{"access_token": "hunter2", "expires_on": "2001-01-01T00:00:00Z"}"#, "has expired"),
    ];
    for (value, expected) in cases {
        let setup = setup();
        setup.simulator.set_vault_secret(value);
        assert_says(setup.log_in(&with_vault(), &[]).await, &[expected, vault::SECRET]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_is_named_and_one_that_is_not_needed_has_no_effect() {
    let cases = [
        ("vaultName", "other", "ResourceNotFound"),
        ("secretName", "other", "SecretNotFound"),
        ("secretName", "../hunter2", "secretName: not a valid"),
        ("resourceGroup", "", "resourceGroup: must be set"),
    ];
    for (key, value, expected) in cases {
        let mut config = with_vault();
        config["auxiliaryTokenProvider"][key] = value.into();
        assert_says(setup().log_in(&config, &[]).await, &[expected, "auxiliaryTokenProvider"]);
    }
    let mut config = with_vault();
    assert!(setup().connect(&config, &[]).await.unwrap().0.without_effect.is_empty());
    config["networkResourceTenantID"] = TENANT.into();
    assert_eq!(setup().connect(&config, &[]).await.unwrap().0.without_effect, ["auxiliaryTokenProvider"]);
}
