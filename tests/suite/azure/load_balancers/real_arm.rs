//! Habits of the real ARM that its specification does not show.

use std::time::Duration;

use cloudgate_simulators::azure::{Effect, Fault, compute_id};

use super::*;

#[tokio::test(start_paused = true)]
async fn while_network_throttles_no_call_of_that_kind_is_sent() {
    for (method, cause, seconds) in [
        ("GET", "TooHighReadDataSize", 20),
        ("PUT", "ToTooManyCalls", 20),
        ("PUT", "ToTooManyCallsToThisOperation", 400),
    ] {
        let bed = Bed::new().await;
        let throttle = Effect::Throttle { cause: cause.into(), seconds };
        bed.simulator.inject(Fault::on(method, "loadBalancers", throttle).times(1));
        let later = async {
            tokio::time::sleep(Duration::from_secs(10)).await;
            bed.ensure(&service(2, &[80], &[])).await
        };
        let first = service(1, &[80], &[]);
        tokio::try_join!(bed.ensure(&first), later).unwrap();

        let records = bed.simulator.take_records();
        let refused = records.iter().find(|record| record.status == 429).unwrap().at;
        let is_early = |record: &&Record| {
            record.at > refused && record.at < refused + Duration::from_secs(seconds.into())
        };
        let early = records
            .iter()
            .filter(|record| record.method == method && record.path.contains("Microsoft.Network"));
        assert_eq!(Vec::from_iter(early.filter(is_early).map(|record| &record.path)), [""; 0], "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_scale_set_in_an_edge_zone_joins_and_leaves_the_pool() {
    let bed = interfaces::bed().await;
    let set = compute_id(GROUP, "virtualMachineScaleSets/flex");
    bed.simulator
        .edit(&set, |set| set["extendedLocation"] = json!({"name": "losangeles", "type": "EdgeZone"}));
    let is_in_pool = || bed.simulator.get(&set).unwrap().to_string().contains("backendAddressPools/prod");
    let web = service(1, &[80], &[]);
    let outcome =
        bed.send(EnsureRequest { nodes: Some(interfaces::list(0..5)), ..Bed::request(&web, &[]) }).await;
    assert_eq!((outcome.unwrap().warnings, is_in_pool()), (vec![], true));
    bed.delete(&web).await.unwrap();
    assert!(!is_in_pool());
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_tag_value_that_would_be_the_reserved_word_keeps_its_spaces() {
    let config = json!({"tags": "a=Null , b= x ,c= null", "tagsMap": {"d": " NULL ", "e": " y "}});
    let bed = Bed::with(Settings::default(), config).await;
    bed.ensure(&service(1, &[80], &[("azure-pip-tags", "f=null ")])).await.unwrap();
    let tags = json!({"a": "Null ", "b": "x", "c": " null", "d": " NULL ", "e": "y"});
    assert_eq!(bed.get("loadBalancers/prod")["tags"], tags);
    assert_eq!(bed.get(&format!("publicIPAddresses/prod-{}", prefix(1)))["tags"]["f"], "null ");
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_with_two_pools_of_5000_members_is_written_within_the_size_limit() {
    for by_interface in [true, false] {
        let bed = Bed::new().await;
        bed.ensure(&service(1, &[80], &[])).await.unwrap();
        let id = network_id(GROUP, "loadBalancers/prod");
        for name in ["outbound", "outbound-ipv6"] {
            tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
                push(balancer, "backendAddressPools", json!({"name": name}));
            });
            let member = |index: usize| {
                let address = format!("10.224.{}.{}", 1 + index / 250, 1 + index % 250);
                json!({"name": format!("aks-general-38964333-vmss{index:06}"), "properties": {"ipAddress": address}})
            };
            let members = Value::from_iter((0..5000).filter(|_| !by_interface).map(member));
            let network = json!({"id": network_id(GROUP, "virtualNetworks/cluster-vnet")});
            let pool =
                json!({"properties": {"virtualNetwork": network, "loadBalancerBackendAddresses": members}});
            bed.simulator.put(&format!("{id}/backendAddressPools/{name}"), pool).unwrap();
        }
        if by_interface {
            let pools = ["outbound", "outbound-ipv6"]
                .map(|name| json!({"id": format!("{id}/backendAddressPools/{name}")}));
            let configurations =
                json!([{"name": "ipconfig1", "properties": {"loadBalancerBackendAddressPools": pools}}]);
            let interface = json!({"name": "aks-general-38964333-vmss", "properties": {"ipConfigurations": configurations}});
            for index in 0..5000 {
                let path =
                    format!("virtualMachineScaleSets/aks-general-38964333-vmss/virtualMachines/{index}");
                bed.simulator.load(json!({"id": compute_id(GROUP, &path),
                    "properties": {"networkProfileConfiguration": {"networkInterfaceConfigurations": [interface]}}}));
            }
            // Any write of an interface makes the pools show their members.
            let spare = json!({"location": LOCATION, "properties": {}});
            bed.simulator.put(&network_id(GROUP, "networkInterfaces/spare"), spare).unwrap();
        }
        let sizes = || {
            let balancer = bed.get("loadBalancers/prod");
            let pools = items(&balancer["properties"]["backendAddressPools"]).iter();
            Vec::from_iter(pools.map(|pool| items(&pool["properties"]["loadBalancerBackendAddresses"]).len()))
        };
        let bytes_each = bed.get("loadBalancers/prod").to_string().len() / 10_000;
        assert!(bytes_each > if by_interface { 1000 } else { 450 }, "{bytes_each}");
        bed.ensure(&service(2, &[81], &[])).await.unwrap();
        assert_eq!(sizes(), [3, 5000, 5000]);
    }
}
