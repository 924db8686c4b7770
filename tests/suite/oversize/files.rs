//! Config files, certificates and manifests that are too large, too deep, or full of aliases.

use std::{fs, process::Command, time::Instant};

use cloudgate_tests::{
    azure::Azure,
    openstack::OpenStack,
    pki::Authority,
    process::{cloudgate, have, run},
};

use super::capped;
use crate::controller::QUICK;

/// The process ends by itself with a message, which an allocation past the cap would not let it do.
async fn refuses(case: &str, limit: &str, command: &Command) {
    let began = Instant::now();
    let (code, output) = run(&mut capped(command)).await;
    assert!(code == Some(2) && output.contains(limit), "{case}: {code:?} {output}");
    println!("| {case} | {:.2} s | |", began.elapsed().as_secs_f64());
}

/// Nine lines that stand for a billion values.
fn aliases_of_aliases() -> String {
    let level = |level: usize| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(10));
    format!("a0: &a0 x\n{}", String::from_iter((1..10).map(level)))
}

/// Under 1 MiB that stands for 10 GiB of text.
fn aliases_of_long_text() -> String {
    format!("a: &a {}\nb: [{}]", "x".repeat(512 << 10), "*a,".repeat(20_000))
}

fn indented(levels: usize) -> String {
    (0..levels).map(|level| format!("{}a:\n", " ".repeat(level))).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_past_a_limit_is_refused_at_the_start() {
    if !have(&["prlimit"]) {
        return;
    }
    let azure = Azure::start(QUICK).await;
    let (command, file) = (azure.cloudgate("serve instances"), &azure.files.cloud_config);
    let sound = fs::read_to_string(file).unwrap();
    let with = |field: String| sound.replacen('{', &format!("{{{field},"), 1);
    for (case, limit, text) in [
        ("a config of 2 MiB", "limit of 1 MiB", " ".repeat(2 << 20)),
        (
            "a JSON config 33 levels deep",
            "limit of 32 levels",
            with(format!(r#""a": {}{}"#, "[".repeat(32), "]".repeat(32))),
        ),
        (
            "a JSON config 100,000 levels deep",
            "limit of 32 levels",
            with(format!(r#""a": {}"#, r#"["]","#.repeat(100_000))),
        ),
        ("a YAML config 1,000 levels deep", "limit of 32 levels", indented(1000)),
        ("a config with aliases of aliases", "limit of 250000 keys and values", aliases_of_aliases()),
        ("a config with aliases of long text", "limit of 2 MiB of text", aliases_of_long_text()),
        (
            "a config with 60,000 aliases",
            "limit of 50000 anchors",
            format!("a: &a x\nb: [{}]", "*a,".repeat(60_000)),
        ),
        (
            "a config with 100,000 tags",
            "limit of 50 tags",
            with(format!(r#""tags": "{}""#, "a=1,".repeat(100_000))),
        ),
    ] {
        fs::write(file, text).unwrap();
        refuses(case, limit, &command).await;
    }

    fs::write(file, sound).unwrap();
    let certificate = file.with_file_name("client.pfx");
    azure.configure("aadClientSecret", "");
    azure.configure("aadClientCertPath", certificate.to_str().unwrap());
    for (case, limit, bytes) in [
        ("a certificate of 2 MiB", "limit of 1 MiB", vec![0; 2 << 20]),
        ("a certificate 100,000 levels deep", "not a valid PEM or PKCS#12", [0x30, 0x80].repeat(100_000)),
    ] {
        fs::write(&certificate, bytes).unwrap();
        refuses(case, limit, &command).await;
    }
    fs::File::create(&azure.files.ca).unwrap().set_len(1 << 30).unwrap();
    refuses("SSL_CERT_FILE of 1 GiB", "limit of 16 MiB", &command).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_openstack_config_past_a_limit_is_refused_at_the_start() {
    if !have(&["prlimit"]) {
        return;
    }
    let cloud = OpenStack::start(Default::default(), "").await;
    let (command, clouds) = (cloud.cloudgate("serve instances"), cloud.folder.path().join("clouds.yaml"));
    fs::write(&cloud.cloud_config, " ".repeat(2 << 20)).unwrap();
    refuses("a cloud.conf of 2 MiB", "limit of 1 MiB", &command).await;
    fs::write(&cloud.cloud_config, format!("[Global]\nuse-clouds\nclouds-file={}", clouds.display()))
        .unwrap();
    for (case, limit, text) in [
        ("a clouds.yaml 1,000 levels deep", "limit of 32 levels", indented(1000)),
        ("a clouds.yaml with aliases of aliases", "limit of 250000 keys and values", aliases_of_aliases()),
        ("a clouds.yaml with aliases of long text", "limit of 2 MiB of text", aliases_of_long_text()),
    ] {
        fs::write(&clouds, text).unwrap();
        refuses(case, limit, &command).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_vsphere_config_past_a_limit_is_refused_at_the_start() {
    if !have(&["prlimit"]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let command = cloudgate_tests::vsphere::against(folder.path(), &Default::default(), "serve instances");
    for (case, limit, text) in [
        ("a vsphere.conf of 2 MiB", "limit of 1 MiB", " ".repeat(2 << 20)),
        ("a vsphere.conf 1,000 levels deep", "limit of 32 levels", indented(1000)),
        ("a vsphere.conf with aliases of aliases", "limit of 250000 keys and values", aliases_of_aliases()),
    ] {
        fs::write(folder.path().join("vsphere.conf"), text).unwrap();
        refuses(case, limit, &command).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_refuses_a_huge_tls_file_and_too_many_addresses() {
    if !have(&["prlimit"]) {
        return;
    }
    let gateway = |routes: &str| {
        cloudgate(&format!(
            "gateway --listen 127.0.0.1:0 --loadbalancer= --instances= --storage= --routes={routes}"
        ))
    };
    let folder = Authority::new("cloudgate").issue("gateway").mount();
    fs::File::create(folder.path().join("ca.crt")).unwrap().set_len(1 << 30).unwrap();
    refuses("ca.crt of 1 GiB", "limit of 1 MiB", gateway("").env("CLOUDGATE_TLS_DIR", folder.path())).await;
    refuses("65 addresses", "limit is 64 addresses", &gateway(&["127.0.0.1:0"; 65].join(","))).await;
}

async fn plan_refuses(cases: Vec<(&str, &str, String)>) {
    if !have(&["prlimit"]) {
        return;
    }
    let azure = Azure::start(QUICK).await;
    let (mut command, file) =
        (azure.cloudgate("plan --no-cluster"), azure.files.ca.with_file_name("app.yaml"));
    command.arg("-f").arg(&file);
    for (case, limit, text) in cases {
        fs::write(&file, text).unwrap();
        refuses(case, limit, &command).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn manifests_past_a_limit_are_refused() {
    plan_refuses(vec![
        ("manifests of 40 MiB", "limit of 32 MiB", " ".repeat(40 << 20)),
        (
            "a JSON manifest a million levels deep",
            "limit of 64 levels",
            format!(r#"{{"a": {}"#, "[".repeat(1 << 20)),
        ),
        ("a YAML manifest 1,000 levels deep", "limit of 64 levels", indented(1000)),
        (
            "a JSON manifest of 3 million objects",
            "limit of 2000000 values",
            format!(r#"{{"a": [{}"#, r#"{"a":0},"#.repeat(3_000_000)),
        ),
        ("a manifest with aliases of aliases", "limit of 250000 keys and values", aliases_of_aliases()),
        ("a manifest with aliases of long text", "limit of 32 MiB of text", aliases_of_long_text()),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a debug build is slow to count millions of values; scripts/test fuzz runs it"]
async fn manifests_of_too_many_values_or_documents_are_refused() {
    plan_refuses(vec![
        (
            "a YAML manifest of 3 million values",
            "limit of 2000000 keys and values",
            "- 0\n".repeat(3_000_000),
        ),
        ("200,000 YAML documents", "limit of 100000 documents", "--- a\n".repeat(200_000)),
    ])
    .await;
}
