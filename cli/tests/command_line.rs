//! The binary and the scripts as a user meets them.

use std::time::Duration;

use cloudgate_tests::{
    azure::Azure,
    process::{Process, binary, cloudgate, command, have, repository, run},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_config_names_the_file_and_the_key_and_calls_nothing() {
    let cases = [
        ("disableOutboundSNAT", "sometimes"),
        ("resourceGroup", ""),
        ("securityGroupName", ""),
        ("loadBalancerSku", "basic"),
        ("loadBalancerBackendPoolConfigurationType", "podIP"),
        ("resourceManagerEndpoint", "not a URL"),
    ];
    for (key, value) in cases {
        let azure = Azure::start(Duration::ZERO).await;
        azure.configure(key, value);
        for process in ["serve loadbalancer", "standalone"] {
            let (code, output) = run(&mut azure.cloudgate(process)).await;
            assert!(
                code == Some(2)
                    && output.contains(&format!("{}: {key}: ", azure.files.cloud_config.display())),
                "{output}"
            );
        }
        assert!(azure.simulator.take_records().is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn start_up_names_unknown_keys_and_settings_without_effect() {
    let azure = Azure::start(Duration::ZERO).await;
    azure.configure("routeTabelName", "routes");
    azure.configure("cloudProviderRatelimit", true);
    let (code, output) =
        run(&mut azure.cloudgate("standalone --v=2 --secure-port 0 --kubeconfig missing.yaml")).await;
    assert!(output.contains("routeTabelName: unknown key"), "{output}");
    assert!(
        output.contains("these settings have no effect: --secure-port, --v, cloudProviderRateLimit\n"),
        "{output}"
    );
    assert!(code == Some(2) && output.contains("missing.yaml"), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_untrusted_cloud_and_an_exposed_listener_are_refused() {
    let azure = Azure::start(Duration::ZERO).await;
    let (code, output) = run(azure.cloudgate("serve loadbalancer").env_remove("SSL_CERT_FILE")).await;
    assert!(code == Some(2) && output.contains("certificate"), "{output}");
    let (code, output) = run(&mut cloudgate("gateway --listen 0.0.0.0:0")).await;
    assert!(code == Some(2) && output.contains("--insecure-plaintext"), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_demos_grpcurl_lines_work_when_pasted() {
    if !have(&["grpcurl"]) {
        return;
    }
    let mut demo = Process::start(&mut cloudgate("demo --listen 127.0.0.1:0"));
    demo.says("Press Ctrl-C").await;
    let log = demo.log();
    assert!(log.contains("default/queue   10.225.0.40"), "{log}");
    let lines: Vec<&str> = log.lines().filter(|line| line.starts_with("grpcurl ")).collect();
    let expected =
        ["LoadBalancerService", "rpc Plan", "ACTION_CREATE", "198.18.0.", "\"exists\": true", "outcome"];
    assert_eq!(lines.len(), expected.len());
    for (line, expected) in lines.into_iter().zip(expected) {
        let (code, output) = run(command("sh").args(["-c", line])).await;
        assert!(code == Some(0) && output.contains(expected), "{line}: {output}");
    }
    assert!(demo.stop("INT").await.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn local_up_works_from_any_folder_and_cleans_up() {
    if !have(&["etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let mut script = command(repository().join("scripts/local-up"));
    script.current_dir("/").env("CLOUDGATE", binary()).args([
        "--node-port-range=20000-20009",
        "--write-time",
        "100ms",
    ]);
    let mut up = Process::start(&mut script);
    up.says("Press Ctrl-C").await;
    let (log, kubeconfig) = (up.log(), up.says("export KUBECONFIG=").await);
    let pasted: Vec<&str> =
        log.lines().filter(|line| line.starts_with("export ") || line.starts_with("kubectl ")).collect();
    let home = std::path::Path::new(&kubeconfig).parent().unwrap();
    let (code, output) =
        run(command("sh").current_dir("/").env("HOME", home).args(["-ec", &pasted.join("\n")])).await;
    assert!(code == Some(0) && output.contains("10.225.0.40") && output.contains("5672:2000"), "{output}");
    assert!(up.stop("TERM").await.success());
    assert!(!home.exists());
}
