//! The data plane against resources that are written by hand, with plain servers on the machines.
//!
//! It shows that the data plane also drops what the cloud would, which a correct provider never asks of it.

use std::sync::{Arc, Mutex};

use cloudgate_simulators::{
    azure::{self, GROUP, LOCATION, network_id},
    data_plane::{CLIENTS, DataPlane, Network},
    gce, openstack,
};
use cloudgate_tests::{eventually, process::Process};
use serde_json::{Value, json};

use crate::{
    bed::succeed,
    packets::{Path, on, variable},
    services::CLIENT,
};

type Describe = Box<dyn Fn() -> Network + Send>;

/// One data plane, which follows one cloud after another.
struct Plane(Arc<Mutex<Describe>>);

impl Plane {
    async fn start() -> Self {
        let describe = Arc::new(Mutex::<Describe>::new(Box::new(Network::default)));
        let plane = DataPlane::open().await.unwrap();
        let current = describe.clone();
        tokio::spawn(async move { plane.follow(move || current.lock().unwrap()()).await.unwrap() });
        Self(describe)
    }

    fn follow(&self, describe: impl Fn() -> Network + Send + 'static) {
        *self.0.lock().unwrap() = Box::new(describe);
    }
}

async fn ip(machine: &str, arguments: &str) {
    eventually(&format!("{machine} is plugged in"), async || {
        let mut routes = on(machine, "ip");
        let output = routes.args(["-6", "route", "show", "default"]).output().unwrap();
        (!output.stdout.is_empty()).then_some(())
    })
    .await;
    succeed(on(machine, "ip").args(arguments.split(' '))).await;
}

/// Serves on a machine, under the machine's name.
async fn serve(machine: &str, addresses: &str) -> Process {
    ip(machine, "link set eth0 up").await;
    let script = format!("hostname {machine} && exec {} serve {addresses}", variable("WHOAMI"));
    Process::start(on(machine, "unshare").args(["--uts", "sh", "-c", &script]))
}

/// Answers every GET with 200, under a certificate that nobody has signed.
async fn serve_tls(machine: &str, port: u16) -> Process {
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=probe \
        -keyout /run/probe.key -out /run/probe.crt";
    succeed(on(machine, "openssl").args(certify.split_whitespace())).await;
    let serve = format!("s_server -www -quiet -key /run/probe.key -cert /run/probe.crt -accept {port}");
    Process::start(on(machine, "openssl").args(serve.split(' ')))
}

pub async fn follows_each_cloud() {
    let plane = Plane::start().await;
    azure(&plane).await;
    compute_engine(&plane).await;
    openstack(&plane).await;
    let refusal = DataPlane::open().await.err().expect("a namespace that is in use was taken over");
    assert!(refusal.to_string().contains("unshare --net"), "{refusal}");
}

fn part(balancer: &str, path: &str) -> Value {
    json!({"id": network_id(GROUP, &format!("loadBalancers/{balancer}/{path}"))})
}

/// A load balancer with one frontend, a pool of addresses, and a probe of port 8080.
fn put_balancer(cloud: &azure::Simulator, name: &str, frontend: Value, members: &[&str], rules: &[Value]) {
    let rule = |(index, settings): (usize, &Value)| {
        let mut properties = settings.clone();
        properties["frontendIPConfiguration"] = part(name, "frontendIPConfigurations/front");
        properties["backendAddressPool"] = part(name, "backendAddressPools/pool");
        properties["probe"] = part(name, "probes/probe");
        json!({"name": format!("rule{index}"), "properties": properties})
    };
    let probe = json!({"protocol": "Http", "port": 8080, "requestPath": "/", "intervalInSeconds": 5});
    let id = network_id(GROUP, &format!("loadBalancers/{name}"));
    let properties = json!({
        "frontendIPConfigurations": [{"name": "front", "properties": frontend}],
        "backendAddressPools": [{"name": "pool"}],
        "probes": [{"name": "probe", "properties": probe}],
        "loadBalancingRules": Value::from_iter(rules.iter().enumerate().map(rule)),
    });
    cloud
        .put(&id, json!({"location": LOCATION, "sku": {"name": "Standard"}, "properties": properties}))
        .unwrap();
    let network = json!({"id": network_id(GROUP, "virtualNetworks/cluster-vnet")});
    let member = |(index, address)| json!({"name": format!("member{index}"), "properties": {"ipAddress": address, "virtualNetwork": network}});
    let members = Value::from_iter(members.iter().enumerate().map(member));
    let pool = json!({"properties": {"loadBalancerBackendAddresses": members}});
    cloud.put(&format!("{id}/backendAddressPools/pool"), pool).unwrap();
}

fn public_frontend(cloud: &azure::Simulator, version: &str, address: &str) -> Value {
    let id = network_id(GROUP, &format!("publicIPAddresses/{version}"));
    let properties = json!({"publicIPAllocationMethod": "Static", "publicIPAddressVersion": version, "ipAddress": address});
    cloud
        .put(&id, json!({"location": LOCATION, "sku": {"name": "Standard"}, "properties": properties}))
        .unwrap();
    json!({"publicIPAddress": {"id": id}})
}

/// Each rule is a priority, an access, a source and a port.
fn put_security_rules(cloud: &azure::Simulator, rules: &[(u16, &str, &str, &str)]) {
    let rule = |(priority, access, source, port): &(u16, &str, &str, &str)| {
        json!({"name": format!("rule{priority}"), "properties": {"priority": priority, "access": access,
            "direction": "Inbound", "protocol": "*", "sourceAddressPrefix": source, "sourcePortRange": "*",
            "destinationAddressPrefix": "*", "destinationPortRange": port}})
    };
    let group = json!({"location": LOCATION, "properties": {"securityRules": Value::from_iter(rules.iter().map(rule))}});
    cloud.put(&network_id(GROUP, "networkSecurityGroups/cluster-nsg"), group).unwrap();
}

async fn azure(plane: &Plane) {
    const BOTH: [&str; 2] = ["node-1", "node-2"];
    let cloud = azure::Simulator::with_dual_stack_cluster(Default::default()).unwrap();
    cloud.associate_security_group().unwrap();
    cloud.add_dual_stack_fleet(3, 0, 0);
    let described = cloud.clone();
    plane.follow(move || described.network());
    for machine in BOTH {
        ip(machine, "address add 198.18.1.1 dev lo").await;
        ip(machine, "address add 2001:db8::1 dev lo").await;
    }
    let addresses = "[::]:8080 198.18.1.1:80 [2001:db8::1]:80";
    let _first = serve("node-1", addresses).await;
    let second = serve("node-2", addresses).await;

    let rules = [
        json!({"protocol": "Tcp", "frontendPort": 80, "enableFloatingIP": true}),
        json!({"protocol": "Udp", "frontendPort": 80, "enableFloatingIP": true}),
        json!({"protocol": "Tcp", "frontendPort": 82, "backendPort": 80, "enableFloatingIP": true}),
        json!({"protocol": "Tcp", "frontendPort": 81, "backendPort": 8080}),
        json!({"protocol": "Udp", "frontendPort": 81, "backendPort": 8080, "loadDistribution": "SourceIP"}),
    ];
    let ipv4_members = ["10.224.16.1", "10.224.16.2"];
    let ipv6_members = ["fd00:0:0:1::16:1", "fd00:0:0:1::16:2"];
    put_balancer(&cloud, "four", public_frontend(&cloud, "IPv4", "198.18.1.1"), &ipv4_members, &rules);
    put_balancer(&cloud, "six", public_frontend(&cloud, "IPv6", "2001:db8::1"), &ipv6_members, &rules);
    let subnet = json!({"id": network_id(GROUP, "virtualNetworks/cluster-vnet/subnets/frontends")});
    let private =
        json!({"subnet": subnet, "privateIPAllocationMethod": "Static", "privateIPAddress": "10.225.0.9"});
    put_balancer(&cloud, "inside", private, &ipv4_members, &[json!({"protocol": "All", "frontendPort": 0})]);

    // The default rules let in the virtual network and the probes, and nothing else.
    let all_ports = Path::tcp("node-0", "10.225.0.9", 8080);
    all_ports.served_by(&BOTH).await;
    Path::udp("node-0", "10.225.0.9", 8080).served_by(&BOTH).await;
    let floating = Path::tcp(CLIENT, "198.18.1.1", 80);
    floating.assert_closed().await;

    // A security rule sees the backend's port, and not the frontend's.
    put_security_rules(&cloud, &[(500, "Allow", "Internet", "80-81")]);
    floating.served_by(&BOTH).await;
    Path::tcp(CLIENT, "198.18.1.1", 82).served_by(&BOTH).await;
    Path::tcp(CLIENT, "198.18.1.1", 81).assert_closed().await;

    put_security_rules(&cloud, &[(500, "Allow", "Internet", "*")]);
    for (address, client) in
        [("198.18.1.1", CLIENTS[0].ipv4.to_string()), ("2001:db8::1", CLIENTS[0].ipv6.to_string())]
    {
        for path in
            [Path::tcp(CLIENT, address, 80), Path::udp(CLIENT, address, 80), Path::tcp(CLIENT, address, 81)]
        {
            assert_eq!(Vec::from_iter(path.served_by(&BOTH).await.sources), [client.as_str()]);
        }
        Path::udp(CLIENT, address, 81).until(|it| it.failures == 0 && it.servers.len() == 1).await;
    }
    tokio::join!(
        Path::tcp(CLIENT, "10.225.0.9", 8080).assert_closed(),
        Path::tcp(CLIENT, "10.224.16.1", 8080).assert_closed()
    );

    // The lowest priority wins, wherever it stands in the list.
    let client = CLIENTS[0].ipv4.to_string();
    put_security_rules(&cloud, &[(500, "Allow", "Internet", "*"), (400, "Deny", &client, "80")]);
    floating.closed().await;
    Path::tcp(CLIENTS[1].name, "198.18.1.1", 80).served_by(&BOTH).await;

    // A backend gets nothing once its probe fails, or is denied.
    drop(second);
    all_ports.served_by(&BOTH[..1]).await;
    cloud.edit(&network_id(GROUP, "loadBalancers/four"), |balancer| {
        balancer["properties"]["probes"][0]["properties"]["protocol"] = "Https".into();
    });
    let other_client = Path::tcp(CLIENTS[1].name, "198.18.1.1", 80);
    other_client.closed().await;
    let _over_tls = serve_tls("node-1", 8443).await;
    cloud.edit(&network_id(GROUP, "loadBalancers/four"), |balancer| {
        balancer["properties"]["probes"][0]["properties"]["port"] = 8443.into();
    });
    other_client.served_by(&BOTH[..1]).await;

    // A write takes effect only once it has succeeded.
    for state in ["Updating", "Failed"] {
        cloud.edit(&network_id(GROUP, "networkSecurityGroups/cluster-nsg"), |group| {
            group["properties"]["securityRules"] = json!([]);
            group["properties"]["provisioningState"] = state.into();
        });
        other_client.stays_served_by(&BOTH[..1]).await;
    }
    put_security_rules(&cloud, &[(400, "Deny", "AzureLoadBalancer", "*")]);
    all_ports.closed().await;

    // A route does nothing until a subnet has its table.
    ip("node-1", "address add 10.244.1.5 dev lo").await;
    let route = json!({"addressPrefix": "10.244.1.0/24", "nextHopType": "VirtualAppliance", "nextHopIpAddress": "10.224.16.1"});
    let table =
        json!({"location": LOCATION, "properties": {"routes": [{"name": "pods", "properties": route}]}});
    cloud.put(&network_id(GROUP, "routeTables/cluster-routes"), table).unwrap();
    let pod = Path::tcp("node-0", "10.244.1.5", 8080);
    pod.assert_closed().await;
    cloud.associate_route_table().unwrap();
    pod.served_by(&BOTH[..1]).await;
    cloud.edit(&network_id(GROUP, "networkInterfaces/node-1-nic"), |nic| {
        nic["properties"]["enableIPForwarding"] = false.into()
    });
    pod.closed().await;
}

async fn compute_engine(plane: &Plane) {
    const BOTH: [&str; 2] = ["vm-1", "vm-2"];
    let cloud = gce::Simulator::new(Default::default());
    let instances = BOTH.map(|name| cloud.add_instance(name, gce::ZONES[0])["selfLink"].clone());
    let described = cloud.clone();
    plane.follow(move || described.network());
    let _first = serve("vm-1", "0.0.0.0:80 0.0.0.0:8080").await;
    let _second = serve("vm-2", "0.0.0.0:80").await;

    let global = format!("projects/{}/global", gce::PROJECT);
    let region = format!("projects/{}/regions/{}", gce::PROJECT, gce::REGION);
    let insert = |collection: String, body: Value| cloud.write("POST", &collection, body).unwrap();
    let check = json!({"name": "check", "port": 8080, "checkIntervalSec": 1, "timeoutSec": 1});
    insert(format!("{global}/httpHealthChecks"), check);
    let checks = [format!("{global}/httpHealthChecks/check")];
    insert(
        format!("{region}/targetPools"),
        json!({"name": "pool", "instances": instances, "healthChecks": checks}),
    );
    let rule = json!({"name": "rule", "portRange": "80", "target": format!("{region}/targetPools/pool")});
    insert(format!("{region}/forwardingRules"), rule);
    let firewall = |name: &str, effect: &str, source: &str, tag: &str| {
        let rule = json!({"name": name, "network": format!("{global}/networks/{}", gce::NETWORK),
            "sourceRanges": [source], "targetTags": [tag], effect: [{"IPProtocol": "tcp"}]});
        insert(format!("{global}/firewalls"), rule);
    };
    let path = Path::tcp(CLIENT, cloud.all("forwardingRules")[0]["IPAddress"].as_str().unwrap(), 80);

    firewall("for-others", "allowed", "0.0.0.0/0", "database");
    path.assert_closed().await;
    // While the firewall shuts the checks out, no instance is healthy, and so all get traffic.
    firewall("clients", "allowed", "203.0.113.0/24", "vm");
    path.served_by(&BOTH).await;
    firewall("checks", "allowed", "209.85.0.0/16", "vm");
    path.stays_served_by(&BOTH).await;
    firewall("other-checks", "allowed", "35.191.0.0/16", "vm");
    path.served_by(&BOTH[..1]).await;
    firewall("same-priority", "denied", "203.0.113.0/24", "vm");
    path.closed().await;
}

async fn openstack(plane: &Plane) {
    let cloud = openstack::Simulator::new(Default::default());
    let servers = ["server-1", "server-2"].map(|name| cloud.add_server(name).unwrap());
    let described = cloud.clone();
    plane.follow(move || described.network());
    let _server = serve("server-1", "0.0.0.0:8080").await;

    let neutron = |method: &str, path: &str, body: Value| {
        cloud.call(method, &format!("/network/v2.0/{path}"), body).unwrap()
    };
    let balance = |provider: &str, algorithm: &str| {
        let members = [json!({"address": servers[0].address, "protocol_port": 8080})];
        let pool = json!({"name": "pool", "protocol": "TCP", "lb_algorithm": algorithm, "members": members});
        let balancer = json!({"loadbalancer": {"provider": provider, "vip_subnet_id": openstack::SUBNET,
            "listeners": [{"protocol": "TCP", "protocol_port": 80, "default_pool": pool}]}});
        let made = cloud.call("POST", "/load-balancer/v2.0/lbaas/loadbalancers", balancer).unwrap();
        let floating = json!({"floating_network_id": openstack::PUBLIC_NETWORK, "port_id": made["loadbalancer"]["vip_port_id"]});
        let floating = neutron("POST", "floatingips", json!({"floatingip": floating}));
        Path::tcp(CLIENT, floating["floatingip"]["floating_ip_address"].as_str().unwrap(), 80)
    };
    let allow = |range: &str| {
        let rule = json!({"security_group_id": openstack::DEFAULT_GROUP, "direction": "ingress", "protocol": "tcp",
            "port_range_min": 8080, "port_range_max": 8080, "remote_ip_prefix": range});
        neutron("POST", "security-group-rules", json!({"security_group_rule": rule}));
    };
    let amphora = balance("amphora", "ROUND_ROBIN");
    let ovn = balance("ovn", "SOURCE_IP_PORT");

    // A security group sees an amphora's address, and behind OVN the client's.
    amphora.assert_closed().await;
    allow("10.0.0.0/16");
    amphora.served_by(&["server-1"]).await;
    ovn.assert_closed().await;
    allow("203.0.113.0/24");
    assert_eq!(Vec::from_iter(ovn.served_by(&["server-1"]).await.sources), [CLIENTS[0].ipv4.to_string()]);

    // A pod can answer only once its port allows its address.
    ip("server-1", "address add 10.244.1.5 dev lo").await;
    let routes = [json!({"destination": "10.244.1.0/24", "nexthop": servers[0].address})];
    neutron("PUT", &format!("routers/{}", openstack::ROUTER), json!({"router": {"routes": routes}}));
    let pod = Path::tcp("server-2", "10.244.1.5", 8080);
    pod.assert_closed().await;
    let pairs = json!({"port": {"allowed_address_pairs": [{"ip_address": "10.244.1.0/24"}]}});
    neutron("PUT", &format!("ports/{}", servers[0].port), pairs);
    pod.served_by(&["server-1"]).await;
}
