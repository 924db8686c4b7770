//! Reading the TLS files, at the start and while running.

use cloudgate_tests::{
    deployment::{Client, Deployment, Server},
    eventually,
    pki::{Authority, Secret},
    process::{Process, cloudgate, run},
};
use tonic::Code;

use super::{code, describe, under_load};
use crate::controller::QUICK;

const GATEWAY_ALONE: &str =
    "gateway --loadbalancer= --routes= --instances= --storage= --listen 127.0.0.1:0 --tls-dir";
const START_OF_2100: usize = 4_102_444_800;

/// Files that a gateway cannot use, each with what it should say.
fn unusable(authority: &Authority) -> Vec<(Secret, &'static str)> {
    let good = || authority.issue("gateway");
    let half = |text: String| text[..text.len() / 2].to_owned();
    vec![
        (Secret { key: good().key, ..good() }, "tls.key: it is not the key of tls.crt"),
        (Secret { key: half(good().key), ..good() }, "tls.key: it holds no whole"),
        (
            Secret { certificate: half(good().certificate), ..good() },
            "tls.crt: a certificate in it is cut short",
        ),
        (Secret { authorities: String::new(), ..good() }, "ca.crt: it holds no PEM certificate"),
        (Secret { authorities: "x".repeat(2 << 20), ..good() }, "ca.crt: it is larger than the limit"),
        (good().trusting(&[&Authority::new("other")]), "tls.crt: no CA in ca.crt has signed it"),
        (authority.issue("routes"), "tls.crt: certificate not valid for name \"gateway.cloudgate\""),
        (authority.issue_until("gateway.cloudgate", 2001), "tls.crt: certificate expired"),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn unusable_files_stop_the_start_by_name_and_files_saved_on_windows_do_not() {
    let authority = Authority::new("cloudgate");
    for (secret, expected) in unusable(&authority) {
        let (code, output) = run(cloudgate(GATEWAY_ALONE).arg(secret.mount().path())).await;
        assert!(code == Some(2) && output.contains(expected), "{expected}: {output}");
        assert!(!output.contains(secret.key.lines().nth(1).unwrap()));
    }
    let (code, output) = run(cloudgate(GATEWAY_ALONE).arg("missing")).await;
    assert!(code == Some(2) && output.contains("--tls-dir: missing/tls.crt: No such file"), "{output}");

    let Secret { certificate, key, authorities } = authority.issue("gateway");
    let [certificate, key, authorities] = [certificate, key, format!("# Ours\n{authorities}")]
        .map(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let folder = Secret { certificate, key, authorities }.mount();
    Process::start(cloudgate(GATEWAY_ALONE).arg(folder.path())).says("listening address=").await;
}

async fn reload(server: &Server, secret: Secret) {
    let loads = || server.process.log().matches("loaded new TLS files").count();
    let before = loads();
    secret.replace(server.tls_dir.path());
    eventually("the files are loaded", async || (loads() > before).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_ca_is_replaced_under_load_with_no_error_and_the_old_one_is_then_locked_out() {
    let deployment = Deployment::start(QUICK).await;
    let mut services = [deployment.service("routes").await];
    let mut gateway = deployment.gateway(&services, "").await;
    let (old, new) = (&deployment.authority, &Authority::new("next"));
    let [client, left_behind] =
        [(); 2].map(|()| Client::new(&old.issue("controller").trusting(&[old, new]), &gateway.address));
    describe(&left_behind.channel, "routes").await.unwrap();

    let rotating = async {
        for (issuer, trusted) in [(old, &[old, new][..]), (new, &[old, new]), (new, &[new])] {
            for server in [&gateway, &services[0]] {
                let secret = issuer.issue_until(&format!("{}.cloudgate", server.role), 2100);
                reload(server, secret.trusting(trusted)).await;
            }
            // Takes effect within a second, and each step above takes one.
            new.issue("controller").trusting(&[old, new]).replace(client.tls_dir.path());
        }
        let is_out = async || {
            (code(describe(&left_behind.channel, "routes").await) == Code::Unavailable).then_some(())
        };
        eventually("the old certificate's connection is closed", is_out).await;
    };
    under_load(async || describe(&client.channel, "routes").await.unwrap(), rotating).await;

    describe(&client.channel, "routes").await.unwrap();
    describe(&Client::new(&new.issue("debug"), &gateway.address).channel, "routes").await.unwrap();
    for server in [&mut gateway, &mut services[0]] {
        server.reaches("cloudgate_tls_expiry_timestamp_seconds", &[], START_OF_2100).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn unusable_files_never_replace_good_ones() {
    let deployment = Deployment::start(QUICK).await;
    let services = [deployment.service("routes").await];
    let mut gateway = deployment.gateway(&services, "").await;
    for (secret, expected) in unusable(&deployment.authority) {
        secret.replace(gateway.tls_dir.path());
        gateway.process.says(expected).await;
        gateway.reaches("cloudgate_tls_reload_failing", &[], 1).await;
        describe(&deployment.client("debug", &gateway.address).channel, "routes").await.unwrap();
        reload(&gateway, deployment.authority.issue("gateway")).await;
        gateway.reaches("cloudgate_tls_reload_failing", &[], 0).await;
    }
}
