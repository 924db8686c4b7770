//! Certificate files, and the assertions signed with them.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_certificate_is_read_in_every_form_and_works_at_adfs() {
    let setup = Setup::new();
    setup.simulator.register_certificate(&fixture("certificate.der"));
    let files = [
        ("aes.pfx", PASSWORD),
        ("legacy.pfx", PASSWORD),
        ("no-password.pfx", ""),
        ("encrypted.pem", PASSWORD),
    ];
    for (name, password) in files {
        let path = setup.write(name, fixture(name));
        let config = |password| json!({"aadClientCertPath": path, "aadClientCertPassword": password});
        assert_eq!(setup.log_in(&config(password), &[]).await, Ok(()), "{name}");
        assert_says(
            setup.log_in(&config("hunter2"), &[]).await,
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
    let mut config = json!({"aadClientCertPath": setup.write("client.pem", pem.replace('\n', "\r\n"))});
    assert_says(setup.log_in(&config, &[]).await, &["AADSTS700027"]);
    setup.simulator.register_certificate(certificate.der());
    setup.log_in(&config, &[]).await.unwrap();
    config["identitySystem"] = "adfs".into();
    setup.log_in(&config, &[]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_simulator_refuses_a_replayed_misdirected_or_damaged_jwt() {
    let setup = Setup::new();
    setup.log_in(&json!({"aadClientCertPath": setup.new_certificate()}), &[]).await.unwrap();
    let login = setup.take_sent("/token").remove(0);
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
        let reply = setup.simulator.handle(request).await.unwrap();
        assert!(
            reply.status() == 401 && String::from_utf8_lossy(reply.body()).contains(expected),
            "{reply:?}"
        );
    }
}
