//! Network resources in a second tenant.

use super::*;

#[tokio::test(start_paused = true)]
async fn network_resources_in_a_second_tenant_get_that_tenants_token_and_an_auxiliary_one() {
    let setup = Setup::new();
    setup.simulator.move_network_to_second_tenant();
    let secret = json!({"aadClientSecret": CLIENT_SECRET});
    assert_says(setup.log_in(&secret, &[]).await, &["InvalidAuthenticationTokenTenant"]);
    let second = |mut config: Value| {
        config["networkResourceTenantID"] = NETWORK_TENANT.into();
        config
    };
    for config in [secret.clone(), json!({"aadClientCertPath": setup.new_certificate()})] {
        let (bed, web) = (setup.bed(&second(config)).await, service(1, &[80], &[]));
        bed.ensure(&web).await.unwrap();
        setup.simulator.expire_tokens();
        bed.delete(&web).await.unwrap();
        bed.assert_nothing_is_left();
    }

    // A NIC is Microsoft.Network too, but belongs to the machines' subscription and so to their tenant.
    let mut apart = second(secret.clone());
    (apart["subscriptionId"], apart["networkResourceSubscriptionID"]) =
        ("machines".into(), SUBSCRIPTION.into());
    let (_, arm) = setup.connect(&apart, &[]).await.unwrap();
    arm.list::<PublicAddress>(&addresses(SUBSCRIPTION)).await.unwrap();
    let _unknown_to_the_simulator = arm.list::<PublicAddress>(&addresses("machines")).await;
    let sent = setup.take_sent("publicIPAddresses");
    let to_machines = sent.iter().position(|request| request.uri().path().contains("machines")).unwrap();
    let (network, machines) = (sent[to_machines - 1].headers(), sent[to_machines].headers());
    assert_eq!(network["authorization"], machines["x-ms-authorization-auxiliary"]);
    assert_eq!(machines["authorization"], network["x-ms-authorization-auxiliary"]);

    let refused = [
        (json!({"useManagedIdentityExtension": true}), "auxiliaryTokenProvider"),
        (workload(setup.write("token", FEDERATED_TOKEN)), "workload identity"),
        (json!({"aadClientSecret": CLIENT_SECRET, "identitySystem": "adfs"}), "ADFS"),
    ];
    for (config, expected) in refused {
        assert_says(
            setup.connect(&second(config), &[]).await.map(drop),
            &[expected, "networkResourceTenantID"],
        );
    }
}
