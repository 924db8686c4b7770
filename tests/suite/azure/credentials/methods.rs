//! Which way to log in is chosen, and what a failed login says.

use cloudgate_simulators::azure::CLIENT_ID;

use super::*;

#[tokio::test(start_paused = true)]
async fn the_first_method_in_stocks_order_is_used_and_there_is_no_fallback() {
    let setup = Setup::new();
    let token = setup.write("token", format!("{FEDERATED_TOKEN}\n"));
    let mut config = json!({"aadClientCertPath": setup.new_certificate()});
    let steps = [
        (json!({}), "client_assertion=eyJ"),
        (json!({"aadClientSecret": CLIENT_SECRET}), "client_secret="),
        (json!({"useManagedIdentityExtension": true}), "/metadata/identity/"),
        (workload(token), "client_assertion=simulated.federated.token&"),
    ];
    for (added, expected) in steps {
        config.as_object_mut().unwrap().extend(added.as_object().unwrap().clone());
        setup.log_in(&config, &[]).await.unwrap();
        let logins = setup.take_sent("/token");
        assert!(logins.len() == 1 && format!("{logins:?}").contains(expected), "{logins:?}");
    }
    let outranked = setup.connect(&config, &[]).await.unwrap().0.without_effect;
    assert_eq!(outranked, ["useManagedIdentityExtension", "aadClientSecret", "aadClientCertPath"]);

    let stale = setup.write("stale", "simulated.federated.hunter2");
    let variables = [("AZURE_FEDERATED_TOKEN_FILE", stale.to_str().unwrap())];
    assert_says(setup.log_in(&config, &variables).await, &["AADSTS700024"]);
}

#[tokio::test(start_paused = true)]
async fn a_managed_identity_is_system_assigned_or_named_by_client_id_or_resource_id() {
    let setup = Setup::new();
    let named = |id: &str| json!({"useManagedIdentityExtension": true, "userAssignedIdentityID": id, "tenantId": "", "aadClientId": ""});
    setup.log_in(&named(""), &[]).await.unwrap();
    setup.simulator.change_metadata(|machine| machine.has_system_identity = false);
    setup.log_in(&named(IDENTITY_CLIENT_ID), &[]).await.unwrap();
    setup.log_in(&named(&identity_resource_id().to_uppercase()), &[]).await.unwrap();
    assert_says(setup.log_in(&named(""), &[]).await, &["system-assigned", "Identity not found"]);
    assert_says(setup.log_in(&named("other"), &[]).await, &["userAssignedIdentityID", "Identity not found"]);
    let logins = setup.take_sent("/token");
    assert_eq!(logins.len(), 5);
    assert!(logins.iter().all(|login| login.uri().to_string().starts_with(METADATA)));
    assert!(logins.iter().all(|login| login.extensions().get::<Direct>().is_some()));
    assert_says(
        setup.log_in(&named(""), &[("AZURE_IMDS_ENDPOINT", "nonsense")]).await,
        &["AZURE_IMDS_ENDPOINT"],
    );
}

#[tokio::test(start_paused = true)]
async fn a_secret_in_the_place_of_an_id_is_not_quoted_but_a_guid_is() {
    let setup = Setup::new();
    let swapped = json!({"aadClientId": CLIENT_SECRET, "aadClientSecret": CLIENT_ID});
    assert_says(setup.log_in(&swapped, &[]).await, &["AADSTS700016", "'[secret]'"]);
    let with = |key: &str, id: &str| json!({"aadClientSecret": CLIENT_SECRET, key: id});
    for key in ["aadClientId", "tenantId", "networkResourceTenantID"] {
        assert_says(setup.log_in(&with(key, "Hunter2~/ x"), &[]).await, &["AADSTS", "'[secret]'"]);
        assert_says(setup.log_in(&with(key, IDENTITY_CLIENT_ID), &[]).await, &[IDENTITY_CLIENT_ID]);
    }
}
