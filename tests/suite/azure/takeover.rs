//! cloudgate against a cluster that the stock provider set up.

use std::collections::BTreeMap;

use cloudgate_proto::{
    common::v1::Cluster,
    loadbalancer::v1::{load_balancer_service_server::LoadBalancerService, *},
};
use cloudgate_simulators::azure::{Settings, Simulator};
use cloudgate_tests::{
    azure::{State, items, text},
    process::repository,
};
use futures::future::try_join_all;
use serde_json::Value;

use crate::azure::load_balancers::{Bed, lasting, nodes};

fn fixture(name: &str) -> Value {
    serde_json::from_slice(
        &std::fs::read(repository().join(format!("tests/fixtures/takeover/{name}.json"))).unwrap(),
    )
    .unwrap()
}

fn services() -> Vec<Service> {
    let describe = |object: &Value| {
        cloudgate_controllers::service::describe(&serde_json::from_value(object.clone()).unwrap())
    };
    items(&fixture("services")["items"]).iter().map(describe).collect()
}

fn cluster() -> Option<Cluster> {
    Some(Cluster { name: "kubernetes".into(), ..Default::default() })
}

fn request(service: &Service) -> EnsureRequest {
    EnsureRequest {
        cluster: cluster(),
        service: Some(service.clone()),
        nodes: Some(nodes(0..3)),
        ..Default::default()
    }
}

async fn bed(respell: fn(String) -> String) -> Bed {
    let simulator = Simulator::new(Settings::default());
    let resources: Value = serde_json::from_str(&respell(fixture("resources").to_string())).unwrap();
    items(&resources).iter().for_each(|resource| simulator.load(resource.clone()));
    Bed::on(simulator, fixture("azure")).await
}

async fn delete_all(bed: &Bed) {
    let delete = |service| {
        bed.api.delete(tonic::Request::new(DeleteRequest {
            cluster: cluster(),
            service: Some(service),
            ..Default::default()
        }))
    };
    try_join_all(services().into_iter().map(delete)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn taking_over_writes_nothing_and_deleting_leaves_only_the_users_addresses() {
    let shouting = |json: String| {
        json.replace("cluster-rg", "CLUSTER-RG").replace("kubernetes-internal", "KUBERNETES-INTERNAL")
    };
    for respell in [|json| json, shouting] {
        let bed = bed(respell).await;
        for service in services() {
            let outcome = bed.send(request(&service)).await.unwrap();
            assert_eq!((outcome.ingress, outcome.warnings), (service.ingress, Vec::new()));
        }
        bed.api
            .sync_nodes(tonic::Request::new(SyncNodesRequest {
                cluster: cluster(),
                nodes: Some(nodes(0..3)),
                ..Default::default()
            }))
            .await
            .unwrap();
        assert!(bed.writes().is_empty());
        delete_all(&bed).await;
        assert_eq!(bed.state().leftovers(), ["api-ip", "mail-ip"]);
    }
}

/// Every setting of everything, by id, without what Azure chooses or derives.
fn settings(state: &State, addresses: &BTreeMap<String, String>) -> BTreeMap<String, Value> {
    let lists =
        ["frontendIPConfigurations", "loadBalancingRules", "probes", "backendAddressPools", "securityRules"];
    let derived =
        ["priority", "resourceGuid", "defaultSecurityRules", "ddosSettings", "privateIPAddressVersion"];
    let top = ["loadBalancers", "publicIPAddresses", "networkSecurityGroups"]
        .into_iter()
        .flat_map(|kind| state.of_kind(kind));
    let all = top.chain(lists.iter().flat_map(|list| state.entries(list)));
    let describe = |item: &Value| {
        let mut json = lasting(item).to_string();
        for (address, owner) in addresses {
            json = json.replace(&format!("\"{address}\""), &format!("\"{owner}\""));
        }
        let mut item: Value = serde_json::from_str(&json).unwrap();
        item.pointer_mut("/properties/dnsSettings")
            .and_then(Value::as_object_mut)
            .map(|dns| dns.remove("fqdn"));
        // Stock has no marks of Services' names.
        if let Some(tags) = item.get_mut("tags").and_then(Value::as_object_mut) {
            tags.retain(|key, _| !key.starts_with("cloudgate-services-"));
        }
        // Nor does it set the ids and ETags of a pool's members.
        cloudgate_azure::network::Pool::shrink(&mut item);
        let properties = item["properties"].as_object_mut().unwrap();
        properties.retain(|name, value| {
            !lists.contains(&name.as_str()) && !derived.contains(&name.as_str()) && *value != false
        });
        properties
            .values_mut()
            .filter_map(Value::as_array_mut)
            .for_each(|list| list.sort_by_key(Value::to_string));
        (text(&item["id"]).to_owned(), item)
    };
    all.map(describe).collect()
}

#[tokio::test(start_paused = true)]
async fn from_nothing_it_makes_the_names_tags_and_settings_that_stock_made() {
    let (bed, mut services) = (bed(|json| json).await, services());
    let stock_addresses =
        services.iter().map(|service| (service.ingress[0].ip.clone(), service.name.clone())).collect();
    let stock = settings(&bed.state(), &stock_addresses);

    delete_all(&bed).await;

    // A shared frontend is named after whoever came first.
    services.sort_by_key(|service| service.name == "imap");
    let mut addresses = BTreeMap::new();
    for service in &services {
        let mut outcome =
            bed.send(request(&Service { ingress: Vec::new(), ..service.clone() })).await.unwrap();
        addresses.insert(outcome.ingress.remove(0).ip, stock_addresses[&service.ingress[0].ip].clone());
    }
    let ours = settings(&bed.state(), &addresses);
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(stock.keys()));
    for (id, item) in &ours {
        assert_eq!(item.to_string(), stock[id].to_string());
    }
    println!("{} resources and entries are equal", ours.len());
}
