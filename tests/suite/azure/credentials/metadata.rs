//! The instance metadata service.

use super::*;

#[tokio::test(start_paused = true)]
async fn the_metadata_service_is_retried_as_it_asks() {
    let setup = Setup::new();
    let refuse = |status, times| {
        setup.simulator.clear_faults();
        setup.take_sent("");
        setup
            .simulator
            .inject(Fault::on("GET", "/metadata/i", Effect::refuse(status, "Injected")).times(times));
    };
    for (status, times, works) in
        [(410, 10, true), (429, 3, true), (500, 3, true), (500, 4, false), (404, 1, false)]
    {
        refuse(status, times);
        assert_eq!(
            imds::report_through(setup.transport(), METADATA).await.is_ok(),
            works,
            "{status} x {times}"
        );
    }
    refuse(410, 1000);
    let started = Instant::now();
    assert_says(imds::report_through(setup.transport(), METADATA).await.map(drop), &["410", METADATA]);
    assert!((70..80).contains(&started.elapsed().as_secs()));
    refuse(404, 3);
    setup.log_in(&json!({"useManagedIdentityExtension": true}), &[]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn cloudgate_metadata_describes_the_machine_and_a_service_logs_in_as_it() {
    let azure = Azure::start(Duration::ZERO).await;
    let server = azure.simulator.serve_metadata(([127, 0, 0, 1], 0).into()).await.unwrap();
    let metadata = async || run(cloudgate("metadata").env("AZURE_IMDS_ENDPOINT", server.url())).await;
    let report = async || {
        let (code, output) = metadata().await;
        assert_eq!(code, Some(0), "{output}");
        serde_json::from_str::<Value>(&output).unwrap()
    };
    let address = |kind, address| json!({"type": kind, "address": address});
    let compute = "providers/Microsoft.Compute";
    let plain = json!({
        "name": "node-0",
        "providerID": format!("azure:///subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/{compute}/virtualMachines/node-0"),
        "addresses": [address("Hostname", "node-0"), address("InternalIP", "10.224.0.4")],
        "instanceType": "Standard_D2s_v5",
        "zone": "eastus-1",
        "region": "eastus",
        "labels": {},
    });
    assert_eq!(report().await, plain);

    azure.simulator.change_metadata(|machine| {
        let changes = json!({
            "name": "Pool_10",
            "resourceId": format!("/subscriptions/ABC/resourceGroups/MC_Nodes/{compute}/virtualMachineScaleSets/Pool/virtualMachines/10"),
            "vmScaleSetName": "Pool",
            "osProfile": {"computerName": "Pool00000A"},
            "location": "WestUS",
            "zone": "",
            "platformFaultDomain": "2",
            "platformSubFaultDomain": "7",
            "tagsList": [{"name": "Platform_Interconnect_Group", "value": "g1"}],
        });
        machine.instance["compute"].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        machine.instance["network"]["interface"][0]["ipv6"]["ipAddress"] = json!([{"privateIpAddress": "fd00::4"}]);
        let pair = |public, private| json!({"frontendIpAddress": public, "privateIpAddress": private});
        let pairs = [pair("198.18.0.9", "10.224.0.9"), pair("[2001:db8::4]", "[fd00::4]"), pair("198.18.0.4", "10.224.0.4")];
        machine.balancer = Some(json!({"loadbalancer": {"publicIpAddresses": pairs}}));
    });
    let member = json!({
        "name": "pool00000a",
        "providerID": format!("azure:///subscriptions/abc/resourceGroups/mc_nodes/{compute}/virtualMachineScaleSets/Pool/virtualMachines/10"),
        "addresses": [
            address("Hostname", "pool00000a"),
            address("InternalIP", "10.224.0.4"),
            address("ExternalIP", "198.18.0.4"),
            address("InternalIP", "fd00::4"),
            address("ExternalIP", "2001:db8::4"),
        ],
        "instanceType": "Standard_D2s_v5",
        "zone": "2",
        "region": "westus",
        "labels": {"topology.kubernetes.azure.com/sub-fault-domain": "7", "topology.kubernetes.azure.com/interconnect-group": "g1"},
    });
    assert_eq!(report().await, member);

    azure.simulator.change_metadata(|machine| machine.instance["network"] = json!({"interface": []}));
    let (code, output) = metadata().await;
    assert!(code != Some(0) && output.contains("no IP address"), "{output}");

    azure.configure("useManagedIdentityExtension", true);
    azure.simulator.rotate_secret();
    let mut process =
        Process::start(azure.cloudgate("serve loadbalancer").env("AZURE_IMDS_ENDPOINT", server.url()));
    let address = format!("http://{}", process.says("listening address=").await);
    let mut client = LoadBalancerServiceClient::connect(address).await.unwrap();
    client.ensure(Bed::request(&service(1, &[80], &[]), &[])).await.unwrap();
}
