//! Files that are bad, damaged, or not files at all.

use std::{os::unix::fs::symlink, process::Command, sync::mpsc, thread};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_bad_file_stops_the_start_and_is_named_but_never_quoted() {
    let setup = Setup::new();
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
    let start = async |config: Value| setup.connect(&config, &[]).await.map(drop);
    for (contents, expected) in cases {
        let config = json!({"aadClientCertPath": setup.write("client.pem", contents)});
        assert_says(start(config).await, &[expected, "azure.json: aadClientCertPath", "client.pem"]);
    }
    let missing = setup.folder.path().join("missing");
    assert_says(start(json!({"aadClientCertPath": missing})).await, &["aadClientCertPath", "missing"]);
    assert_says(start(json!({"aadClientCertPath": format!("hunter2\n{key}")})).await, &["not its contents"]);
    assert_says(start(workload(missing)).await, &["aadFederatedTokenFile", "missing"]);
    assert_says(start(workload(setup.write("token", "\n"))).await, &["aadFederatedTokenFile", "is empty"]);
    assert_says(start(workload("".into())).await, &["aadFederatedTokenFile: must be set"]);
    assert_says(start(workload("eyJhunter2".into())).await, &["not its contents"]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_pkcs12_file_never_panics() {
    let (setup, mut random) = (Setup::new(), fastrand::Rng::with_seed(1));
    for name in ["aes.pfx", "legacy.pfx"] {
        let whole = fixture(name);
        // Without the MAC at the end, the damage reaches the inner parsers. These files have 2-byte lengths.
        let body = 7 + 4 + usize::from(u16::from_be_bytes([whole[9], whole[10]]));
        let mut bare = whole[..body].to_vec();
        bare[2..4].copy_from_slice(&(body as u16 - 4).to_be_bytes());
        // One byte in every 16, more of the first headers, and every byte of the MAC.
        let spread = (0..body).step_by(16).map(|start| start..body.min(start + 16));
        let mac = (body..whole.len()).map(|at| at..at + 1);
        for range in spread.chain(std::iter::repeat_n(0..200, 60)).chain(mac) {
            let at = random.usize(range);
            let mut bytes = if at < body { bare.clone() } else { whole.clone() };
            bytes[at] ^= random.u8(1..);
            for bytes in [&bytes[..], &whole[..at]] {
                let config =
                    json!({"aadClientCertPath": setup.write(name, bytes), "aadClientCertPassword": PASSWORD});
                if let Err(error) = setup.connect(&config, &[]).await {
                    assert_says(Err(error), &[name]);
                }
            }
        }
    }
}

#[test]
fn only_a_regular_file_or_a_link_to_one_is_read() {
    let check = async || {
        let setup = Setup::new();
        let (fifo, link) = (setup.folder.path().join("fifo"), setup.folder.path().join("link"));
        assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        symlink(&fifo, &link).unwrap();
        for path in [&fifo, &link, setup.folder.path()] {
            let outcomes = [
                (setup.log_in(&json!({"aadClientCertPath": path}), &[]).await, "aadClientCertPath"),
                (setup.log_in(&workload(path.into()), &[]).await, "aadFederatedTokenFile"),
                (
                    Config::load(path, &Environment::default()).map(drop).map_err(|error| error.to_string()),
                    "",
                ),
                (
                    cloudgate_http::transport::new(Some(path)).map(drop).map_err(|error| error.to_string()),
                    "SSL_CERT_FILE",
                ),
            ];
            for (outcome, key) in outcomes {
                assert_says(outcome, &["not a regular file", key, path.to_str().unwrap()]);
            }
        }
        fs::remove_file(&link).unwrap();
        symlink(setup.new_certificate(), &link).unwrap();
        setup.log_in(&json!({"aadClientCertPath": link}), &[]).await.unwrap();
    };
    // On a thread of its own, so that a blocked read fails the test and does not hang it.
    let (done, wait) = mpsc::channel();
    thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(check());
        done.send(()).unwrap();
    });
    wait.recv_timeout(Duration::from_secs(60)).unwrap();
}
