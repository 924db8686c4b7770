//! Who is let in.

use std::collections::BTreeSet;

use cloudgate_gateway::access;
use cloudgate_runtime::{
    client::Channel,
    replicas::Spread::{self, All, Any, Oldest},
    server::METHODS,
    tls::Identity,
};
use cloudgate_tests::{
    azure::Azure,
    cluster::Cluster,
    deployment::{Client, Deployment},
    pki::Authority,
    process::{command, have, run},
};
use tonic::Code;

use super::{call, code, describe, ensure, path};
use crate::controller::QUICK;

/// Every method: its capability, where it goes, and whether the debug identity may call it.
const CLASSES: [(&str, &str, Spread, bool); 13] = [
    ("loadbalancer", "Describe Get Plan PlanMany ListOrphans ListEvidence", Any, true),
    ("loadbalancer", "Ensure EnsureMany Delete SyncNodes DeleteOrphan ReportDelay", Oldest, false),
    ("loadbalancer", "Fence", All, false),
    ("http", "Get Plan", Any, true),
    ("http", "Ensure Delete", Oldest, false),
    ("routes", "Describe List Plan ListEvidence", Any, true),
    ("routes", "Create Delete Sync", Oldest, false),
    ("routes", "Fence", All, false),
    ("instances", "Describe GetMetadata BatchGetMetadata GetState BatchGetState", Any, true),
    ("instances", "AddSshKeyToAllInstances", Oldest, false),
    ("storage", "Describe GetVolume ListAliases ListAccounts Plan", Any, true),
    (
        "storage",
        "CreateVolume ExpandVolume DeleteVolume AttachVolume DetachVolume EnsureAccount",
        Oldest,
        false,
    ),
    ("storage", "ReadAccountKeys", Any, false),
];

fn classes() -> impl Iterator<Item = (&'static str, &'static str, Spread, bool)> {
    CLASSES.into_iter().flat_map(|(capability, methods, spread, is_for_debug)| {
        methods.split(' ').map(move |method| (capability, path(capability, method), spread, is_for_debug))
    })
}

#[test]
fn every_method_of_the_api_is_classified() {
    let classified = BTreeSet::from_iter(classes().map(|(_, path, ..)| path));
    assert_eq!(classified, METHODS.iter().map(String::as_str).collect());
    for (_, path, spread, _) in classes() {
        assert_eq!(access::spread(path), spread, "{path}");
    }
}

async fn assert_takes_only_reads(channel: &Channel, capabilities: &[&str]) {
    for (_, path, _, only_looks) in classes().filter(|(capability, ..)| capabilities.contains(capability)) {
        let is_refused = code(call(channel, path).await) == Code::PermissionDenied;
        assert_eq!(is_refused, !only_looks, "{path}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_standalone_refuses_writes_and_keys_at_its_gateway_and_behind_it() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    let mut standalone = cluster.attach(azure.cloudgate("standalone --read-only"));
    for (server, capabilities) in [
        ("gateway", &["loadbalancer", "http", "routes", "instances", "storage"][..]),
        ("LoadBalancerService", &["loadbalancer", "http"]),
        ("RouteService", &["routes"]),
        ("StorageService", &["storage"]),
    ] {
        let address = standalone.says(&format!("{server} listening address=")).await;
        assert_takes_only_reads(&Channel::new(&address.parse().unwrap()), capabilities).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_gateway_refuses_writes_even_from_the_identities_that_may_make_them() {
    let deployment = Deployment::start(QUICK).await;
    let services = deployment.services().await;
    let gateway = deployment.gateway(&services, "--read-only").await;
    for (role, capabilities) in [
        ("controller", &["loadbalancer", "routes", "instances"][..]),
        ("ingress", &["http"]),
        ("csi", &["storage"]),
    ] {
        assert_takes_only_reads(&deployment.client(role, &gateway.address).channel, capabilities).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_identity_may_call_only_its_own_methods_and_services_answer_only_the_gateway() {
    let deployment = Deployment::start(QUICK).await;
    let services = deployment.services().await;
    let gateway = deployment.gateway(&services, "").await;
    for role in Identity::ALL.map(Identity::role).into_iter().chain(["nobody", "*"]) {
        let client = deployment.client(role, &gateway.address);
        let is_let_in = async |path| match code(call(&client.channel, path).await) {
            Code::Unavailable | Code::DeadlineExceeded => panic!("{role} got no answer from {path}"),
            code => code != Code::PermissionDenied,
        };
        for (capability, path, _, is_for_debug) in classes() {
            let expected = match role {
                "controller" => capability != "storage" && capability != "http",
                "csi" => capability == "storage",
                "csi-disk" => capability == "storage" && !path.contains("Account"),
                "ingress" => capability == "http" || path == super::path("loadbalancer", "Describe"),
                "client" => ["Describe", "Get", "Plan", "PlanMany", "Ensure", "EnsureMany", "Delete"]
                    .iter()
                    .any(|method| path == super::path("loadbalancer", method)),
                "debug" => is_for_debug,
                _ => false,
            };
            assert_eq!(is_let_in(path).await, expected, "{role} {path}");
        }
        let is_client =
            ["controller", "csi", "csi-disk", "ingress", "client", "debug", "bootstrap"].contains(&role);
        assert_eq!(is_let_in("/grpc.health.v1.Health/Check").await, is_client, "{role}");
        assert_eq!(
            is_let_in("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo").await,
            role == "debug"
        );
        assert!(!is_let_in("/cloudgate.other.v1.OtherService/Get").await, "{role}");

        for service in &services {
            let direct = deployment.direct(role, service);
            let expected = if role == "gateway" { Code::Ok } else { Code::PermissionDenied };
            assert_eq!(
                code(describe(&direct.channel, service.role).await),
                expected,
                "{role} at {}",
                service.role
            );
        }
    }
    let refusal = ensure(&deployment.client("debug", &gateway.address).channel, 1).await.unwrap_err();
    assert_eq!(refusal.message(), format!("debug.cloudgate may not call {}", path("loadbalancer", "Ensure")));
    assert!(!deployment.azure.simulator.take_records().iter().any(|record| record.is_write()));
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_text_no_certificate_and_a_strangers_certificate_are_refused() {
    if !have(&["grpcurl"]) {
        return;
    }
    let deployment = Deployment::start(QUICK).await;
    let services = [deployment.service("routes").await];
    let gateway = deployment.gateway(&services, "").await;
    let ([service], stranger) = (services, Authority::new("stranger"));
    for (mut server, role) in [(gateway, "debug"), (service, "gateway")] {
        let own = deployment.authority.issue(role).mount();
        let foreign = stranger.issue(role).trusting(&[&deployment.authority]).mount();
        let list = async |folder: &tempfile::TempDir, flags: &str| {
            let flags = format!(
                "-cacert ca.crt -authority {}.cloudgate {flags} {} list",
                server.role, server.address
            );
            run(command("grpcurl").current_dir(folder).args(flags.split_whitespace()))
                .await
                .1
                .contains("RouteService")
        };
        assert!(list(&own, "-cert tls.crt -key tls.key").await);
        assert!(!list(&own, "").await);
        assert!(!list(&foreign, "-cert tls.crt -key tls.key").await);
        server.process.says("refused a connection: peer sent no certificates").await;
        let plain = Channel::new(&server.address.parse().unwrap());
        assert_eq!(code(describe(&plain, "routes").await), Code::Unavailable);
        assert!(server.process.metric("cloudgate_tls_handshake_failures_total").await >= 3.0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_refuses_a_server_with_the_wrong_identity_or_ca_and_is_told_when_it_is_refused() {
    let deployment = Deployment::start(QUICK).await;
    let services = [deployment.service("routes").await];
    let gateway = deployment.gateway(&services, &format!("--instances {}", services[0].address)).await;
    let why = async |client: Client, capability| describe(&client.channel, capability).await.unwrap_err();

    let refusal = why(deployment.client("controller", &gateway.address), "instances").await;
    assert!(refusal.message().contains("not valid for name \"instances.cloudgate\""), "{refusal}");
    let refusal = why(deployment.client("controller", &services[0].address), "routes").await;
    assert!(refusal.message().contains("not valid for name \"gateway.cloudgate\""), "{refusal}");
    let stranger = Authority::new("stranger");
    let refusal = why(Client::new(&stranger.issue("controller"), &gateway.address), "routes").await;
    assert!(refusal.message().contains("UnknownIssuer"), "{refusal}");
    let trusting = stranger.issue("controller").trusting(&[&stranger, &deployment.authority]);
    assert_eq!(why(Client::new(&trusting, &gateway.address), "routes").await.code(), Code::Unavailable);
    let refusal = why(deployment.client("csi", &gateway.address), "storage").await;
    assert!(refusal.code() == Code::Unimplemented && refusal.message().contains("switched off"), "{refusal}");
}
