//! Making machines, and changing them as an operator or an autoscaler would.

use serde_json::{Value, json};

use super::next_etag;
use crate::azure::{GROUP, LOCATION, SUBSCRIPTION, Simulator, network::interface, network_id};

/// The id of a compute resource, given as `kind/name`.
pub fn compute_id(group: &str, path: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{group}/providers/Microsoft.Compute/{path}")
}

/// A scale set instance's computer name: the prefix, then the instance in six base-36 digits.
pub fn instance_name(prefix: &str, instance: u32) -> String {
    let digits = (0..6).rev().filter_map(|place| char::from_digit(instance / 36u32.pow(place) % 36, 36));
    prefix.chars().chain(digits).collect()
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub group: String,
    pub computer_name: String,
    pub zone: Option<u8>,
    pub fault_domain: u8,
    /// One for each IP configuration. The first is the primary one.
    pub addresses: Vec<String>,
    pub public_address: Option<String>,
}

impl Machine {
    /// In zone 1 of the cluster's group.
    pub fn new(computer_name: &str, address: &str) -> Self {
        Self {
            group: GROUP.into(),
            computer_name: computer_name.into(),
            zone: Some(1),
            fault_domain: 0,
            addresses: vec![address.into()],
            public_address: None,
        }
    }

    fn resource(&self, id: &str, name: &str, kind: &str, interface: &str) -> Value {
        let statuses =
            [json!({"code": "ProvisioningState/succeeded"}), json!({"code": "PowerState/running"})];
        let mut machine = json!({"id": id, "name": name, "type": kind, "location": LOCATION, "etag": "\"1\"",
            "properties": {
            "provisioningState": "Succeeded",
            "hardwareProfile": {"vmSize": "Standard_D4s_v5"},
            "storageProfile": {"osDisk": {"osType": "Linux", "name": format!("{name}-os")}, "dataDisks": []},
            "osProfile": {"computerName": self.computer_name},
            "networkProfile": {"networkInterfaces": [{"id": interface}]},
            "instanceView": {"platformFaultDomain": self.fault_domain, "statuses": statuses},
        }});
        if let Some(zone) = self.zone {
            machine["zones"] = json!([zone.to_string()]);
        }
        machine
    }

    /// The interface, and its public address if it has one.
    fn network(&self, [id, kind]: [&str; 2], [public_id, public_kind]: [&str; 2]) -> Vec<Value> {
        let configuration = |(index, address): (usize, &String)| {
            let version = if address.contains(':') { "IPv6" } else { "IPv4" };
            let mut properties = json!({"primary": index == 0, "privateIPAddress": address,
                "privateIPAddressVersion": version});
            if index == 0 && self.public_address.is_some() {
                properties["publicIPAddress"] = json!({"id": public_id});
            }
            json!({"name": format!("ip{index}"), "id": format!("{id}/ipConfigurations/ip{index}"),
                "properties": properties})
        };
        let resource = |id: &str, kind: &str, mut properties: Value| {
            properties["provisioningState"] = "Succeeded".into();
            json!({"id": id, "name": id.rsplit('/').next(), "type": kind, "location": LOCATION,
                "etag": "W/\"1\"", "properties": properties})
        };
        let configurations: Value = self.addresses.iter().enumerate().map(configuration).collect();
        let public = self
            .public_address
            .as_ref()
            .map(|address| resource(public_id, public_kind, json!({"ipAddress": address})));
        [resource(
            id,
            kind,
            json!({"primary": true, "enableIPForwarding": true, "ipConfigurations": configurations}),
        )]
        .into_iter()
        .chain(public)
        .collect()
    }
}

impl Simulator {
    /// Adds plain machines `node-N` at 10.224.16.N, and scale sets `poolS-` with instances at 10.224.(100+S).N.
    pub fn add_fleet(&self, machines: u8, sets: u8, set_size: u8) {
        self.add_machines(machines, sets, set_size, false);
    }

    /// As [`Self::add_fleet`], and the machine at 10.224.X.N also has `fd00:0:0:1::X:N`, with the same digits,
    /// on a second IP configuration.
    pub fn add_dual_stack_fleet(&self, machines: u8, sets: u8, set_size: u8) {
        self.add_machines(machines, sets, set_size, true);
    }

    fn add_machines(&self, machines: u8, sets: u8, set_size: u8, is_dual_stack: bool) {
        let machine = |name: &str, block: u16, index: u32| {
            let mut machine = Machine::new(name, &format!("10.224.{block}.{index}"));
            machine.addresses.extend(is_dual_stack.then(|| format!("fd00:0:0:1::{block}:{index}")));
            machine
        };
        for index in 0..machines {
            let name = format!("node-{index}");
            self.add_machine(&name, &machine(&name, 16, index.into()));
        }
        for set in 0..sets {
            let name = format!("pool{set}-");
            let id = self.add_scale_set(GROUP, &name, false);
            if is_dual_stack {
                self.add_ipv6_to_model(&id);
            }
            for instance in 0..set_size.into() {
                self.add_instance(
                    &id,
                    instance,
                    &machine(&instance_name(&name, instance), 100 + u16::from(set), instance),
                );
            }
        }
    }

    /// Gives a scale set's model the IPv6 configuration `ip1`, which instances added later have too.
    pub fn add_ipv6_to_model(&self, set: &str) {
        self.edit(set, |set| {
            let profile = &mut set["properties"]["virtualMachineProfile"]["networkProfile"];
            let configurations = &mut profile["networkInterfaceConfigurations"][0]["properties"]["ipConfigurations"];
            if let Some(configurations) = configurations.as_array_mut() {
                configurations.push(json!({"name": "ip1", "properties": {"primary": false, "privateIPAddressVersion": "IPv6"}}));
            }
        });
    }

    /// Adds a plain machine with the interface `<name>-nic`, and returns its id.
    pub fn add_machine(&self, name: &str, machine: &Machine) -> String {
        // Compute often spells the group in upper case.
        let id = compute_id(&machine.group.to_uppercase(), &format!("virtualMachines/{name}"));
        let interface = network_id(&machine.group, &format!("networkInterfaces/{name}-nic"));
        let public = network_id(&machine.group, &format!("publicIPAddresses/{name}-ip"));
        let mut resource = machine.resource(&id, name, "Microsoft.Compute/virtualMachines", &interface);
        resource["properties"]["vmId"] = self.cloud().guid().into();
        self.load(resource);
        let mut network = machine.network(
            [&interface, "Microsoft.Network/networkInterfaces"],
            [&public, "Microsoft.Network/publicIPAddresses"],
        );
        network[0]["properties"]["virtualMachine"] = json!({"id": id});
        network.into_iter().for_each(|resource| self.load(resource));
        id
    }

    /// Adds an empty scale set whose computer names start with its name, and returns its id.
    pub fn add_scale_set(&self, group: &str, name: &str, is_flexible: bool) -> String {
        let id = compute_id(group, &format!("virtualMachineScaleSets/{name}"));
        let addresses =
            [json!({"name": "ip0", "properties": {"primary": true, "privateIPAddressVersion": "IPv4"}})];
        let interfaces =
            [json!({"name": "nic", "properties": {"primary": true, "ipConfigurations": addresses}})];
        self.load(json!({
            "id": id, "name": name, "type": "Microsoft.Compute/virtualMachineScaleSets", "location": LOCATION,
                "etag": "\"1\"",
            "sku": {"name": "Standard_D4s_v5", "capacity": 0},
            "properties": {
                "provisioningState": "Succeeded",
                "orchestrationMode": if is_flexible { "Flexible" } else { "Uniform" },
                "virtualMachineProfile": {"osProfile": {"computerNamePrefix": name},
                    "networkProfile": {"networkInterfaceConfigurations": interfaces}},
            },
        }));
        id
    }

    /// Adds an instance to a uniform scale set, in the pools of the set's model, and returns its id.
    pub fn add_instance(&self, set: &str, instance: u32, machine: &Machine) -> String {
        const KIND: &str = "Microsoft.Compute/virtualMachineScaleSets";
        let id = format!("{set}/virtualMachines/{instance}");
        let interface = format!("{id}/networkInterfaces/nic");
        let name = format!("{}_{instance}", set.rsplit('/').next().unwrap_or_default());
        let mut resource = machine.resource(&id, &name, &format!("{KIND}/virtualMachines"), &interface);
        resource["instanceId"] = instance.to_string().into();
        resource["properties"]["vmId"] = self.cloud().guid().into();
        self.edit(set, |set| {
            resource["properties"]["networkProfileConfiguration"] =
                set["properties"]["virtualMachineProfile"]["networkProfile"].clone();
            set["sku"]["capacity"] = (set["sku"]["capacity"].as_u64().unwrap_or(0) + 1).into();
        });
        let is_pooled = resource.to_string().contains("loadBalancerBackendAddressPools");
        self.load(resource);
        let public = format!("{interface}/ipConfigurations/ip0/publicIPAddresses/ip");
        let network = machine.network(
            [&interface, &format!("{KIND}/networkInterfaces")],
            [&public, &format!("{KIND}/publicIPAddresses")],
        );
        network.into_iter().for_each(|resource| self.load(resource));
        if is_pooled {
            interface::relink(&mut self.cloud());
        }
        id
    }

    /// Changes a stored resource unchecked, and gives it a new ETag.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Value)) {
        if let Some(resource) = self.cloud().resources.get_mut(&id.to_lowercase()) {
            change(resource);
            resource["etag"] = next_etag(resource);
        }
    }

    /// `state` is such as `running`, `stopped` or `deallocated`.
    pub fn set_power(&self, id: &str, state: &str) {
        self.edit(id, |machine| {
            machine["properties"]["instanceView"]["statuses"] =
                json!([{"code": format!("PowerState/{state}")}])
        });
    }

    /// Removes a resource and everything under it.
    pub fn remove(&self, id: &str) {
        let mut cloud = self.cloud();
        let inside = format!("{}/", id.to_lowercase());
        for key in Vec::from_iter(
            cloud.resources.keys().filter(|key| format!("{key}/").starts_with(&inside)).cloned(),
        ) {
            let disks = cloud
                .resources
                .get_mut(&key)
                .and_then(|machine| machine.pointer_mut("/properties/storageProfile/dataDisks"));
            disks.into_iter().for_each(|disks| *disks = json!([]));
            cloud.release_data_disks(&key);
        }
        cloud.resources.retain(|key, _| !format!("{key}/").starts_with(&inside));
        // A machine's interface outlives it, unattached.
        let interfaces = cloud
            .resources
            .values_mut()
            .filter_map(|resource| resource.get_mut("properties")?.as_object_mut());
        for properties in interfaces {
            let machine = properties.get("virtualMachine").and_then(|machine| machine["id"].as_str());
            if machine.is_some_and(|machine| machine.eq_ignore_ascii_case(id)) {
                properties.remove("virtualMachine");
            }
        }
        interface::relink(&mut cloud);
    }
}
