//! `cloudgate check`, which `helm test` runs.

use cloudgate_simulators::azure::{Effect, Fault};
use cloudgate_tests::{
    deployment::Deployment,
    process::{cloudgate, run},
};

use crate::controller::QUICK;

#[tokio::test(flavor = "multi_thread")]
async fn check_names_a_service_that_is_down_or_cannot_read_the_cloud_and_writes_nothing() {
    let deployment = Deployment::start(QUICK).await;
    let (azure, services) = (
        &deployment.azure,
        [deployment.service("loadbalancer").await, deployment.service("instances").await],
    );
    let (gateway, certificate) =
        (deployment.gateway(&services, "").await, deployment.authority.issue("debug").mount());
    let check = async |arguments: &str| {
        let mut check = cloudgate(&format!("check --gateway {} {arguments}", gateway.address));
        run(check.arg("--tls-dir").arg(certificate.path())).await
    };

    let (code, said) = check("--wait 30s loadbalancer instances").await;
    assert_eq!((code, said.matches("it can read the cloud").count()), (Some(0), 2), "{said}");
    let records = azure.simulator.take_records();
    assert!(!records.is_empty() && !records.iter().any(|record| record.is_write()));

    azure.simulator.inject(Fault::on("GET", "Microsoft.Compute", Effect::refuse(403, "AuthorizationFailed")));
    let (code, said) = check("").await;
    let verdict = |service: &str| said.lines().rfind(|line| line.contains(service)).unwrap();
    assert_eq!(code, Some(1));
    assert!(verdict("LoadBalancerService").starts_with("ok"), "{said}");
    assert!(
        verdict("InstanceService").starts_with("FAILED") && said.contains("AuthorizationFailed"),
        "{said}"
    );
    assert!(verdict("RouteService").starts_with("FAILED"), "{said}");
}
