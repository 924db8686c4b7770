//! What exists before the first Service: the config, the nodes, and other people's cloud resources.

use std::time::Duration;

use cloudgate_simulators::azure::*;
use cloudgate_tests::azure::{items, text};
use fastrand::Rng;
use serde_json::{Value, json};

pub const OTHER_GROUP: &str = "other-rg";
/// So long that it is cut in names.
pub const LONG_SUBNET: &str = "snet-production-westeurope-internal-lb-01-blue";
/// The subnets with the starts of the fixed IPv4 and IPv6 addresses in them, far from the allocated ones.
pub const SUBNETS: [[&str; 3]; 3] = [
    ["nodes", "10.224.200.1", "fd00::1:0:0:200:"],
    ["frontends", "10.225.0.20", "fd00::2:0:0:200:"],
    [LONG_SUBNET, "10.225.1.20", "fd00::3:0:0:200:"],
];
pub const NAMESPACES: [&str; 2] = ["shop", "bank"];
pub const USER_ADDRESSES: usize = 3;
pub const MULTIPLE: &str = "multipleStandardLoadBalancerConfigurations";
pub const POOL_TYPE: &str = "loadBalancerBackendPoolConfigurationType";

/// The name and the address of a public IP that a user made. The last one is in the other group.
pub fn user_address(index: usize, is_ipv6: bool) -> (String, String) {
    match is_ipv6 {
        true => (format!("user6-{index}"), format!("2001:db8:5::1{index}")),
        false => (format!("user-{index}"), format!("203.0.113.1{index}")),
    }
}

#[derive(Debug)]
pub struct Setup {
    /// Changes to the simulator's azure.json.
    pub config: Value,
    pub is_dual_stack: bool,
    /// Whether the public load balancer exists already, for outbound traffic, as on AKS.
    pub has_outbound_rule: bool,
}

impl Setup {
    pub fn random(random: &mut Rng) -> Self {
        let by_address = random.bool();
        let is_multiple = by_address && random.f32() < 0.45;
        let mut config = json!({
            POOL_TYPE: if by_address { "nodeIP" } else { "nodeIPConfiguration" },
            "vmType": if is_multiple || random.bool() { "vmss" } else { "standard" },
        });
        let selector = |key: &str, value: &str| json!({"matchLabels": {key: value}});
        let mut green =
            json!({"name": "green", "primaryVMSet": "absent", "nodeSelector": selector("colour", "green")});
        match random.u8(..4) {
            0 => green["serviceLabelSelector"] = selector("tier", "gold"),
            1 => green["serviceNamespaceSelector"] = selector("kubernetes.io/metadata.name", "bank"),
            2 => green["allowServicePlacement"] = false.into(),
            _ => {}
        }
        // One entry takes the remaining nodes. Among several, stock chooses in the random order of a map.
        let entries = json!([
            {"name": "prod", "primaryVMSet": "pool0-"},
            {"name": "blue", "primaryVMSet": "pool1-", "nodeSelector": selector("colour", "blue")},
            green,
        ]);
        let chances = [
            (
                f32::from(is_multiple),
                json!({MULTIPLE: entries, "loadBalancerBackendPoolUpdateIntervalInSeconds": 1}),
            ),
            (0.25, json!({"clusterServiceLoadBalancerHealthProbeMode": "shared"})),
            (
                0.4,
                json!({"clusterServiceSharedLoadBalancerHealthProbePort": 10356, "clusterServiceSharedLoadBalancerHealthProbePath": "/livez"}),
            ),
            (0.35, json!({"tags": "team=platform, Cost=1001"})),
            (0.2, json!({"tagsMap": {"cost": "2002", "list": "a=b,c"}})),
            (0.25, json!({"systemTags": "keep,aks-managed"})),
            (
                0.12,
                json!({"preConfiguredBackendPoolLoadBalancerTypes": random.choice(["internal", "external", "all"])}),
            ),
            (if is_multiple { 0.0 } else { 0.15 }, json!({"loadBalancerName": "gate"})),
            (0.1, json!({"loadBalancerResourceGroup": OTHER_GROUP})),
            (0.1, json!({"securityGroupResourceGroup": OTHER_GROUP})),
            (0.1, json!({"vnetResourceGroup": OTHER_GROUP})),
            (0.15, json!({"privateLinkServiceResourceGroup": OTHER_GROUP})),
            (0.1, json!({"extendedLocationName": "losangeles", "extendedLocationType": "EdgeZone"})),
            (0.2, json!({"disableOutboundSNAT": true})),
            (0.2, json!({"excludeMasterFromStandardLB": false})),
            (0.3, json!({"enableIPTagMutationForExistingPublicIP": true})),
        ];
        for (_, keys) in chances.into_iter().filter(|(chance, _)| random.f32() < *chance) {
            config.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        }
        Self { config, is_dual_stack: random.f32() < 0.45, has_outbound_rule: random.f32() < 0.25 }
    }

    pub fn has(&self, key: &str) -> bool {
        !self.config[key].is_null()
    }

    fn group(&self, key: &str) -> &str {
        self.config[key].as_str().unwrap_or(GROUP)
    }

    pub fn empty_cloud() -> Simulator {
        let simulator = Simulator::new(Self::settings());
        simulator.add_group(OTHER_GROUP);
        simulator
    }

    fn settings() -> Settings {
        Settings { write_time: Duration::ZERO, rate_limits: false, ..Settings::default() }
    }

    pub fn cloud(&self) -> Simulator {
        let simulator = Simulator::with_dual_stack_cluster(Self::settings()).unwrap();
        simulator.add_group(OTHER_GROUP);
        simulator.put_subnet(LONG_SUBNET, &["10.225.1.0/24", "fd00:0:0:3::/64"]).unwrap();
        simulator.add_prefix("range", 28).unwrap();
        simulator.add_prefix("range6", 124).unwrap();
        let sets = if self.config["vmType"] == "vmss" { 2 } else { 0 };
        match self.is_dual_stack {
            true => simulator.add_dual_stack_fleet(5 - sets, sets, 1),
            false => simulator.add_fleet(5 - sets, sets, 1),
        }
        let vnet = simulator.get(&network_id(GROUP, "virtualNetworks/cluster-vnet")).unwrap();
        simulator
            .put(&network_id(self.group("vnetResourceGroup"), "virtualNetworks/cluster-vnet"), vnet)
            .unwrap();
        let rule = json!({"name": "ssh", "properties": {"priority": 500, "access": "Allow", "direction": "Inbound",
            "protocol": "Tcp", "sourcePortRange": "*", "destinationPortRange": "22",
            "sourceAddressPrefix": "VirtualNetwork", "destinationAddressPrefix": "*"}});
        let group =
            json!({"location": LOCATION, "tags": foreign_tags(), "properties": {"securityRules": [rule]}});
        simulator
            .put(
                &network_id(self.group("securityGroupResourceGroup"), "networkSecurityGroups/cluster-nsg"),
                group,
            )
            .unwrap();
        for index in 0..USER_ADDRESSES {
            for is_ipv6 in [false, true].into_iter().filter(|is_ipv6| self.is_dual_stack || !is_ipv6) {
                let (name, address) = user_address(index, is_ipv6);
                self.add_address(
                    &simulator,
                    if index + 1 == USER_ADDRESSES { OTHER_GROUP } else { GROUP },
                    &name,
                    &address,
                );
            }
        }
        self.add_balancers(&simulator);
        simulator
    }

    fn standard(&self, properties: Value) -> Value {
        let mut body = json!({"location": LOCATION, "sku": {"name": "Standard"}, "tags": foreign_tags(), "properties": properties});
        if self.has("extendedLocationName") {
            body["extendedLocation"] =
                json!({"name": self.config["extendedLocationName"], "type": "EdgeZone"});
        }
        body
    }

    fn add_address(&self, simulator: &Simulator, group: &str, name: &str, address: &str) -> String {
        let (id, version) = (
            network_id(group, &format!("publicIPAddresses/{name}")),
            if address.contains(':') { "IPv6" } else { "IPv4" },
        );
        let properties = json!({"publicIPAllocationMethod": "Static", "publicIPAddressVersion": version, "ipAddress": address});
        simulator.put(&id, self.standard(properties)).unwrap();
        id
    }

    /// A pre-configured load balancer has a frontend of its own, and IPv4 members.
    fn add_balancers(&self, simulator: &Simulator) {
        let prepared = text(&self.config["preConfiguredBackendPoolLoadBalancerTypes"]);
        let pairs: &[(&str, &[usize])] = match self.has(MULTIPLE) {
            true => &[("prod", &[3]), ("blue", &[4]), ("green", &[1])],
            false => &[(self.config["loadBalancerName"].as_str().unwrap_or("prod"), &[1, 3, 4])],
        };
        let vnet = network_id(self.group("vnetResourceGroup"), "virtualNetworks/cluster-vnet");
        for (position, (name, members)) in pairs.iter().enumerate() {
            let id = network_id(self.group("loadBalancerResourceGroup"), &format!("loadBalancers/{name}"));
            let is_prepared = ["external", "all"].contains(&prepared);
            if is_prepared || self.has_outbound_rule && position == 0 {
                let address = self.add_address(
                    simulator,
                    GROUP,
                    &format!("egress-{name}"),
                    &format!("203.0.113.9{position}"),
                );
                let rule = json!({"protocol": "All", "backendAddressPool": {"id": format!("{id}/backendAddressPools/egress")},
                    "frontendIPConfigurations": [{"id": format!("{id}/frontendIPConfigurations/egress")}]});
                let properties = json!({
                    "frontendIPConfigurations": [{"name": "egress", "properties": {"publicIPAddress": {"id": address}}}],
                    "backendAddressPools": [{"name": "egress"}, {"name": "prod"}],
                    "outboundRules": [{"name": "egress", "properties": rule}],
                });
                simulator.put(&id, self.standard(properties)).unwrap();
            }
            if is_prepared {
                self.fill(simulator, &id, &vnet, members);
            }
            if ["internal", "all"].contains(&prepared) {
                let frontend =
                    json!({"name": "own", "properties": {"subnet": {"id": format!("{vnet}/subnets/nodes")}}});
                let properties = json!({"frontendIPConfigurations": [frontend], "backendAddressPools": [{"name": "prod"}]});
                simulator.put(&format!("{id}-internal"), self.standard(properties)).unwrap();
                self.fill(simulator, &format!("{id}-internal"), &vnet, members);
            }
        }
    }

    fn fill(&self, simulator: &Simulator, balancer: &str, vnet: &str, members: &[usize]) {
        let (pool, nodes) = (format!("{balancer}/backendAddressPools/prod"), self.nodes());
        let members = members.iter().rev().map(|index| &nodes[*index]);
        if self.config[POOL_TYPE] == "nodeIP" {
            let member = |node: &Value| json!({"name": node["metadata"]["name"], "properties": {"ipAddress": node["status"]["addresses"][0]["address"]}});
            let properties = json!({"virtualNetwork": {"id": vnet}, "loadBalancerBackendAddresses": Value::from_iter(members.map(member))});
            return simulator.put(&pool, json!({"properties": properties})).unwrap();
        }
        let join = |interface: &mut Value| {
            let pools = &mut interface["properties"]["ipConfigurations"][0]["properties"]["loadBalancerBackendAddressPools"];
            *pools = items(pools).iter().cloned().chain([json!({"id": pool})]).collect();
        };
        // The pool lists the instances once an interface has been written, so a plain machine comes last.
        for node in members {
            let id = network_id(GROUP, &format!("networkInterfaces/{}-nic", text(&node["metadata"]["name"])));
            match simulator.get(&id) {
                Some(mut interface) => {
                    join(&mut interface);
                    simulator.put(&id, interface).unwrap();
                }
                None => simulator.edit(text(&node["spec"]["providerID"]).trim_start_matches("azure://"), |instance| {
                    join(&mut instance["properties"]["networkProfileConfiguration"]["networkInterfaceConfigurations"][0]);
                }),
            }
        }
    }

    /// A Node for each machine. The first is of the control plane.
    pub fn nodes(&self) -> Vec<Value> {
        let is_in_sets = self.config["vmType"] == "vmss";
        let node = |index: u8| {
            let (name, path, block, host) = match index.checked_sub(3).filter(|_| is_in_sets) {
                Some(set) => (
                    format!("pool{set}-000000"),
                    format!("virtualMachineScaleSets/pool{set}-/virtualMachines/0"),
                    100 + set,
                    0,
                ),
                None => (format!("node-{index}"), format!("virtualMachines/node-{index}"), 16, index),
            };
            let mut labels =
                json!({"kubernetes.io/hostname": name, "colour": if index == 1 { "green" } else { "grey" }});
            if index == 0 {
                labels["node-role.kubernetes.io/control-plane"] = "".into();
            }
            let addresses = [format!("10.224.{block}.{host}"), format!("fd00::1:0:0:{block}:{host}")];
            let addresses = addresses.iter().take(1 + usize::from(self.is_dual_stack));
            json!({"kind": "Node", "apiVersion": "v1", "metadata": {"name": name, "labels": labels},
                "spec": {"providerID": format!("azure://{}", compute_id(GROUP, &path))},
                "status": {"conditions": [{"type": "Ready", "status": "True"}],
                    "addresses": Value::from_iter(addresses.map(|address| json!({"type": "InternalIP", "address": address})))}})
        };
        (0..5).map(node).collect()
    }
}

fn foreign_tags() -> Value {
    json!({"keep-me": "yes", "stray": "1"})
}
