//! Records a format: runs the binary under test on each scenario, and saves all that it leaves behind.

use cloudgate_simulators::{azure, gce, openstack};
use cloudgate_tests::{
    cluster::{Cluster, manifest, new_node},
    eventually,
    nodes::add,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    RecordedCloud, after_a_drift_check,
    clouds::{Cloud, Config},
    folder, objects, start_provider,
    volumes::Adapters,
};
use crate::azure::load_balancers::add_address;

/// The last has no pod range. It stays when the others are deleted, since routes are never pruned to no Node.
const MACHINES: u8 = 4;

fn scenarios() -> [(&'static str, Config); 5] {
    let several = json!([
        {"name": "kubernetes", "primaryVMSet": "pool0-"},
        {"name": "blue", "primaryVMSet": "pool1-", "serviceLabelSelector": {"matchLabels": {"team": "blue"}}},
    ]);
    let sections =
        format!("[LoadBalancer]\nmanage-security-groups=true\n[Route]\nrouter-id={}\n", openstack::ROUTER);
    [
        ("azure", Config::Azure(json!({"tags": "team=platform"}))),
        (
            "azure-interfaces",
            Config::Azure(json!({"loadBalancerBackendPoolConfigurationType": "nodeIPConfiguration"})),
        ),
        ("azure-several", Config::Azure(json!({"multipleStandardLoadBalancerConfigurations": several}))),
        ("openstack", Config::OpenStack(sections)),
        ("gce", Config::Gce(String::new())),
    ]
}

/// Adds machines, and what the scenarios expect a user to have made. Returns the names of the Nodes.
fn prepare(cloud: &Cloud) -> Vec<String> {
    let mut names = Vec::from_iter((0..MACHINES).map(|index| format!("node-{index}")));
    match cloud {
        Cloud::Azure(cloud) => {
            cloud.simulator.add_dual_stack_fleet(MACHINES, 2, 1);
            names.splice(..0, ["pool0-", "pool1-"].map(|set| azure::instance_name(set, 0)));
            add_address(&cloud.simulator, azure::GROUP, "mail-ip", "203.0.113.25", "Standard", json!({}));
            add_address(&cloud.simulator, "addresses-rg", "api-ip", "203.0.113.26", "Standard", json!({}));
            cloud.simulator.add_prefix("edge", 28).unwrap();
        }
        Cloud::OpenStack(cloud) => {
            for name in &names {
                let subnets = [openstack::SUBNET, openstack::SUBNET_V6];
                cloud.simulator.add_server_with(json!({"name": name}), &subnets).unwrap();
            }
            let address = json!({"floating_network_id": openstack::PUBLIC_NETWORK, "floating_ip_address": "198.18.7.7"});
            cloud
                .simulator
                .call("POST", "/network/v2.0/floatingips", json!({"floatingip": address}))
                .unwrap();
        }
        Cloud::Gce(served) => {
            served.cloud.add_instances(0..MACHINES.into());
            let addresses = format!("projects/{}/regions/{}/addresses", gce::PROJECT, gce::REGION);
            served.cloud.write("POST", &addresses, json!({"name": "dns"})).unwrap();
        }
    }
    names
}

/// The Services whose manifests name something that the cloud has chosen.
async fn add_dependent_services(cloud: &Cloud, cluster: &Cluster) {
    match cloud {
        Cloud::Azure(_) => {
            let address = cluster.address("web").await;
            cluster.create(manifest("guest", 8080, &[("azure-load-balancer-ipv4", &address)])).await;
        }
        Cloud::OpenStack(_) => {
            const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
            cluster.condition("web", "Provisioned").await;
            let mut guest = manifest("guest", 8080, &[]);
            guest["metadata"]["annotations"][ID] =
                cluster.services.get("web").await.unwrap().annotations()[ID].as_str().into();
            cluster.create(guest).await;
        }
        Cloud::Gce(served) => {
            let reserved = served.cloud.all("addresses").into_iter().find(|address| address["name"] == "dns");
            let reserved = reserved.unwrap();
            for protocol in ["TCP", "UDP"] {
                let mut service = manifest(&format!("dns-{}", protocol.to_lowercase()), 53, &[]);
                service["spec"]["ports"][0]["protocol"] = protocol.into();
                service["spec"]["loadBalancerIP"] = reserved["address"].clone();
                cluster.create(service).await;
            }
        }
    }
}

async fn record(format: &str, scenario: &str, config: Config) {
    let cluster = Cluster::start_dual_stack().await.unwrap();
    let cloud = Cloud::start(&config).await;
    let names = prepare(&cloud);
    let users_own = cloud.leftovers();
    let routed = names.len() - 1;
    for (index, name) in names.iter().enumerate() {
        let mut node = new_node(name);
        if index < routed {
            node["spec"]["podCIDRs"] =
                json!([format!("10.244.{index}.0/24"), format!("fd00:244:0:{index}::/64")]);
        }
        add(&cluster, node).await;
    }
    let mut provider = start_provider(&cloud, &cluster);
    cluster.kubectl("wait --for=jsonpath={.spec.providerID} nodes --all --timeout=100s").await;
    eventually("all are routed", async || (cloud.route_count() >= 2 * routed).then_some(())).await;
    cluster.kubectl(&format!("create -f tests/suite/formats/scenarios/{scenario}.yaml")).await;
    add_dependent_services(&cloud, &cluster).await;
    let ready = "--for=condition=LoadBalancerReady --timeout=100s";
    cluster.kubectl(&format!("wait {ready} services -A --field-selector spec.type=LoadBalancer")).await;
    after_a_drift_check(&mut provider).await;
    assert!(provider.stop("TERM").await.success());

    let objects = objects::export(&cluster).await;
    let adapters = Adapters::start(&cloud, &cluster, &objects).await;
    for class in objects::of_kind(&objects, "StorageClass") {
        adapters.provision(&cluster, class).await;
    }
    let folder = folder(format, scenario);
    std::fs::create_dir_all(&folder).unwrap();
    let save =
        |name: &str, content: Value| std::fs::write(folder.join(name), format!("{content:#}\n")).unwrap();
    save("cloud.json", json!(RecordedCloud { config, users_own, state: cloud.state() }));
    save("kubernetes.json", objects::export(&cluster).await.into());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "writes fixtures; see docs/testing.md"]
async fn record_the_scenarios_that_a_format_lacks() {
    let format = std::env::var("FORMAT").expect("FORMAT must be the number of the format to record");
    for (scenario, config) in scenarios() {
        if !folder(&format, scenario).exists() {
            record(&format, scenario, config).await;
        }
    }
}
