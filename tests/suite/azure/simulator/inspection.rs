//! The calls with which stock's own suite sets the cloud up and inspects it.

use super::*;

async fn plain() -> Plain {
    let simulator =
        Simulator::with_cluster(Settings { write_time: Duration::ZERO, ..Settings::default() }).unwrap();
    simulator.add_fleet(2, 1, 1);
    Plain::new(simulator).await
}

async fn ask(plain: &Plain, method: &str, target: &str, body: Value) -> (u16, Value) {
    let separator = if target.contains('?') { '&' } else { '?' };
    let url = format!("{URL}{target}{separator}api-version=2025-05-01");
    let response = plain.send(method, &url, &[], body.to_string()).await;
    (response.status().as_u16(), response.into_body())
}

fn public_address(properties: Value) -> Value {
    json!({"location": LOCATION, "sku": {"name": "Standard"}, "properties": properties})
}

#[tokio::test(start_paused = true)]
async fn a_group_goes_with_its_resources_unless_another_group_uses_one() {
    let plain = plain().await;
    let group = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/Extra");
    assert_eq!(ask(&plain, "GET", &group, Value::Null).await.0, 404);
    assert_eq!(ask(&plain, "PUT", &group, json!({"location": LOCATION})).await.0, 201);
    let address = network_id("extra", "publicIPAddresses/a");
    plain.simulator.put(&address, public_address(json!({"publicIPAllocationMethod": "Static"}))).unwrap();
    let frontends = [json!({"name": "front", "properties": {"publicIPAddress": {"id": address}}})];
    let balancer = json!({"location": LOCATION, "sku": {"name": "Standard"}, "properties": {"frontendIPConfigurations": frontends}});
    plain.simulator.put(&network_id(GROUP, "loadBalancers/user"), balancer).unwrap();

    assert_eq!(ask(&plain, "DELETE", &group, Value::Null).await.0, 409);
    assert_eq!(plain.call("DELETE", "loadBalancers/user", &Value::Null).await.status(), 202);
    assert_eq!(ask(&plain, "DELETE", &group, Value::Null).await.0, 200);
    assert_eq!(plain.simulator.get(&address), None);
    assert_eq!(ask(&plain, "GET", &group, Value::Null).await.0, 404);
}

#[tokio::test(start_paused = true)]
async fn an_address_is_available_unless_it_is_taken_or_reserved() {
    let plain = plain().await;
    let check = network_id(GROUP, "virtualNetworks/cluster-vnet/CheckIPAddressAvailability?ipAddress=");
    for (address, expected) in [
        ("10.224.0.9", (200, json!(true))),
        ("10.224.16.1", (200, json!(false))),
        ("10.224.0.2", (200, json!(false))),
        ("192.0.2.1", (400, Value::Null)),
    ] {
        let (status, body) = ask(&plain, "GET", &format!("{check}{address}"), Value::Null).await;
        assert_eq!((status, body["available"].clone()), expected, "{address}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_prefix_names_its_addresses_and_an_instance_shows_its_interface() {
    let plain = plain().await;
    let prefix = plain.simulator.add_prefix("edge", 31).unwrap();
    let address = network_id(GROUP, "publicIPAddresses/a");
    let properties = json!({"publicIPAllocationMethod": "Static", "publicIPPrefix": {"id": prefix}});
    plain.simulator.put(&address, public_address(properties)).unwrap();
    let (_, shown) = ask(&plain, "GET", &prefix, Value::Null).await;
    assert_eq!(shown["properties"]["publicIPAddresses"], json!([{"id": address}]));

    let interface =
        compute_id(GROUP, "virtualMachineScaleSets/pool0-/virtualMachines/0/networkInterfaces/nic");
    let (_, shown) = ask(&plain, "GET", &interface, Value::Null).await;
    assert_eq!(shown["properties"]["ipConfigurations"][0]["properties"]["privateIPAddress"], "10.224.100.0");
}
