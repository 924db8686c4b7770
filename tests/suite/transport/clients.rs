//! The example clients, which `scripts/test clients` builds.

use cloudgate_tests::{
    deployment::Deployment,
    process::{Process, cloudgate, command, run},
};

use crate::controller::QUICK;

async fn assert_works(client: &str, arguments: &[&str]) {
    let (code, output) = run(command(client).args(arguments)).await;
    assert!(
        code == Some(0) && output.contains("served at 198.18.") && output.ends_with("deleted\n"),
        "{output}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run by scripts/test clients"]
async fn each_makes_and_deletes_a_load_balancer_in_the_demo_and_over_tls() {
    let deployment = Deployment::start(QUICK).await;
    let services = deployment.services().await;
    let gateway = deployment.gateway(&services, "").await;
    let mut demo = Process::start(&mut cloudgate("demo --listen 127.0.0.1:0"));
    let plain = {
        demo.says("Press Ctrl-C").await;
        let log = demo.log();
        let line = log.lines().find(|line| line.starts_with("grpcurl ")).unwrap();
        line.split(' ').find(|word| word.starts_with("127.0.0.1:")).unwrap().to_owned()
    };
    for variable in ["GO_CLIENT", "PYTHON_CLIENT"] {
        let client = std::env::var(variable).unwrap();
        assert_works(&client, &["--gateway", &plain]).await;

        let [own, debug] = ["client", "debug"].map(|role| deployment.authority.issue(role).mount());
        let [own, debug] = [&own, &debug].map(|folder| folder.path().to_str().unwrap());
        let over_tls =
            |folder| ["--gateway", &gateway.address, "--cluster-name", "prod", "--tls-dir", folder];
        deployment.azure.simulator.take_records();
        assert_works(&client, &over_tls(own)).await;
        assert!(deployment.azure.simulator.take_records().iter().any(|call| call.writes("loadBalancers")));
        assert_eq!(deployment.azure.state().leftovers(), [""; 0]);

        let (code, output) = run(command(&client).args(over_tls(debug))).await;
        assert!(code == Some(1) && output.contains("debug.cloudgate may not call"), "{output}");
    }
}
