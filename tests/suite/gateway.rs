//! The gateway and the service as processes of their own, called by a real grpcurl with no proto files.

use cloudgate_proto::{
    instances::v1::SERVICE_NAME as INSTANCES, loadbalancer::v1::SERVICE_NAME,
    routes::v1::SERVICE_NAME as ROUTES,
};
use cloudgate_tests::{
    azure::Azure,
    eventually,
    process::{Process, cloudgate, command, have, run},
};
use serde_json::json;

use crate::{azure::load_balancers::set, controller::QUICK};

async fn grpcurl(arguments: &[&str]) -> String {
    run(command("grpcurl").args(["-plaintext", "-max-time", "60"]).args(arguments)).await.1
}

#[tokio::test(flavor = "multi_thread")]
async fn grpcurl_lists_describes_and_calls_and_the_gateway_outlives_its_service() {
    if !have(&["grpcurl"]) {
        return;
    }
    let azure = Azure::start(QUICK).await;
    let mut service = Process::start(&mut azure.cloudgate("serve loadbalancer"));
    let behind = service.says("listening address=").await;
    azure.simulator.add_fleet(1, 0, 0);
    let (mut routes, mut instances) = (
        Process::start(&mut azure.cloudgate("serve routes")),
        Process::start(&mut azure.cloudgate("serve instances")),
    );
    let others = format!(
        "--routes {} --instances {}",
        routes.says("listening address=").await,
        instances.says("listening address=").await
    );
    let mut gateway = Process::start(&mut cloudgate(&format!(
        "gateway --listen 127.0.0.1:0 --storage= --loadbalancer {behind} {others}"
    )));
    let front = gateway.says("listening address=").await;
    let health = async |name: &str| {
        grpcurl(&["-d", &json!({"service": name}).to_string(), &front, "grpc.health.v1.Health/Check"]).await
    };
    let becomes = async |status: &str| {
        eventually(status, async || {
            health(SERVICE_NAME).await.contains(&format!("\"{status}\"")).then_some(())
        })
        .await
    };
    let call = async |method: &str, timeout: &str| {
        let annotations = json!({"service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout": timeout});
        let ports = [json!({"port": 80, "nodePort": 30080})];
        let service = json!({"namespace": "shop", "name": "web",
            "uid": "3f2b8c1e-7d4a-4e9b-a6c5-0123456789ab", "ports": ports, "annotations": annotations});
        grpcurl(&[
            "-d",
            &json!({"cluster": {"name": "prod"}, "service": service}).to_string(),
            &front,
            &format!("{SERVICE_NAME}/{method}"),
        ])
        .await
    };

    let http = "cloudgate.loadbalancer.v1.HttpLoadBalancerService";
    assert_eq!(grpcurl(&[&behind, "list"]).await, format!("{http}\n{SERVICE_NAME}\ngrpc.health.v1.Health\n"));
    assert_eq!(
        grpcurl(&[&front, "list"]).await,
        format!("{INSTANCES}\n{http}\n{SERVICE_NAME}\n{ROUTES}\ngrpc.health.v1.Health\n")
    );
    assert!(grpcurl(&[&front, "describe", SERVICE_NAME]).await.contains("rpc Ensure ("));
    assert!(
        grpcurl(&[&front, "describe", "cloudgate.loadbalancer.v1.Port"])
            .await
            .contains("// The port that clients connect to.")
    );
    becomes("SERVING").await;
    assert!(call("Ensure", "30").await.contains("\"ip\": \"198.18.0.10\""));
    assert_eq!(azure.state().served(), set(["Tcp 198.18.0.10:80"]));
    let refusal = call("Ensure", "forever").await;
    assert!(
        refusal.contains("Code: InvalidArgument")
            && refusal
                .contains("\"field\": \"service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout\""),
        "{refusal}"
    );

    service.stop("KILL").await;
    becomes("NOT_SERVING").await;
    assert!(
        grpcurl(&["-d", r#"{"node": {"name": "node-0"}}"#, &front, &format!("{INSTANCES}/GetMetadata")])
            .await
            .contains("10.224.16.0")
    );
    assert_eq!(
        grpcurl(&["-d", r#"{"cluster": {"name": "prod"}}"#, &front, &format!("{ROUTES}/List")]).await.trim(),
        "{}"
    );
    assert!(
        call("Get", "30").await.contains("Code: Unavailable") && health("").await.contains("\"SERVING\"")
    );
    let _service = Process::start(azure.cloudgate("serve loadbalancer").args(["--listen", &behind]));
    becomes("SERVING").await;
    call("Delete", "30").await;
    assert_eq!(azure.state().leftovers(), [""; 0]);
}
