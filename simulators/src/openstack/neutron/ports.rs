//! Networks, subnets, ports and the addresses on them.

use std::{collections::HashSet, net::IpAddr};

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::openstack::{
    Cloud, PROJECT_ID,
    reply::{Checked, Refusal, conflict_if, require},
    store::{items, only_fields, overlaid, text},
};

pub fn range(value: &Value) -> Checked<IpNet> {
    let given = text(value);
    let parsed = given.parse().or_else(|_| given.parse::<IpAddr>().map(IpNet::from));
    parsed.map_err(|_| Refusal::bad(format!("'{given}' is not a valid IP address or subnet.")))
}

impl Cloud {
    pub(in crate::openstack) fn add_network(&mut self, body: Value) -> String {
        self.store.insert("networks", overlaid(json!({"router:external": false, "status": "ACTIVE"}), &body))
    }

    pub(in crate::openstack) fn add_subnet(&mut self, body: Value) -> Checked<String> {
        self.store.get("networks", text(&body["network_id"]))?;
        let version = if range(&body["cidr"])?.addr().is_ipv4() { 4 } else { 6 };
        Ok(self
            .store
            .insert("subnets", overlaid(json!({"ip_version": version, "name": "", "tags": []}), &body)))
    }

    /// The address that is asked for, or else the first free one. The first host is the gateway's.
    pub(super) fn allocate(&self, subnet: &str, asked: &Value) -> Checked<String> {
        let cidr = range(&self.store.get("subnets", subnet)?["cidr"])?;
        let fixed = self.store.all("ports").flat_map(|port| items(&port["fixed_ips"]));
        let floating = self.store.all("floatingips").map(|floating| &floating["floating_ip_address"]);
        let taken = fixed.map(|fixed| &fixed["ip_address"]).chain(floating);
        let taken: HashSet<IpAddr> = taken.filter_map(|address| text(address).parse().ok()).collect();
        if !asked.is_null() {
            let address = range(asked)?.addr();
            require(
                cidr.contains(&address),
                format!("IP address {address} is not a valid IP for the subnet."),
            )?;
            let message = format!("IP address {address} already allocated in subnet {subnet}");
            conflict_if(taken.contains(&address), "IpAddressAlreadyAllocated", message)?;
            return Ok(address.to_string());
        }
        let mut hosts = cidr.hosts().filter(|host| *host != cidr.network()).skip(1);
        hosts.find(|host| !taken.contains(host)).map(|host| host.to_string()).ok_or_else(|| {
            Refusal::new(
                409,
                "IpAddressGenerationFailure",
                format!("No more IP addresses on subnet {subnet}."),
            )
        })
    }

    /// The subnets of a network, IPv4 first.
    pub(in crate::openstack) fn subnets_of(&self, network: &Value) -> Checked<Vec<&Value>> {
        self.store.get("networks", text(network))?;
        let mut subnets =
            Vec::from_iter(self.store.all("subnets").filter(|one| one["network_id"] == *network));
        subnets.sort_by_key(|subnet| subnet["ip_version"].as_u64());
        Ok(subnets)
    }

    pub(in crate::openstack) fn add_port(&mut self, body: Value) -> Checked<String> {
        let first =
            self.subnets_of(&body["network_id"])?.first().map(|subnet| json!({"subnet_id": subnet["id"]}));
        let defaults = json!({"name": "", "status": "ACTIVE", "device_id": "", "device_owner": "", "tags": [],
            "fixed_ips": Vec::from_iter(first), "allowed_address_pairs": [], "security_groups": [],
            "port_security_enabled": true, "revision_number": 1, "project_id": PROJECT_ID,
            "mac_address": "fa:16:3e:00:00:01"});
        let mut port = overlaid(defaults, &body);
        for fixed in port["fixed_ips"].as_array_mut().into_iter().flatten() {
            fixed["ip_address"] = self.allocate(text(&fixed["subnet_id"]), &fixed["ip_address"])?.into();
        }
        Ok(self.store.insert("ports", port))
    }

    pub(super) fn port_changes(&self, old: &Value, mut changes: Value) -> Checked<Value> {
        only_fields(&changes, "name security_groups allowed_address_pairs port_security_enabled")?;
        for pair in
            changes.get_mut("allowed_address_pairs").and_then(Value::as_array_mut).into_iter().flatten()
        {
            only_fields(pair, "ip_address mac_address")?;
            range(&pair["ip_address"])?;
            *pair = overlaid(json!({"mac_address": old["mac_address"]}), pair);
        }
        let new = overlaid(old.clone(), &changes);
        let pairs = items(&new["allowed_address_pairs"]);
        let groups = items(&new["security_groups"]);
        let most = self.settings.max_address_pairs;
        require(
            pairs.len() <= most,
            format!("The number of allowed address pair exceeds the maximum {most}."),
        )?;
        require(
            HashSet::<&Value>::from_iter(pairs).len() == pairs.len(),
            "Request contains duplicate address pair.",
        )?;
        groups.iter().try_for_each(|group| self.store.get("security_groups", text(group)).map(drop))?;
        let is_secured = new["port_security_enabled"] == true;
        require(is_secured || groups.is_empty(), "Port security must be enabled to use security groups.")?;
        let message = "Port Security must be enabled in order to have allowed address pairs on a port.";
        conflict_if(!is_secured && !pairs.is_empty(), "AddressPairAndPortSecurityRequired", message)?;
        Ok(changes)
    }

    /// A floating IP on it is left, unattached.
    pub(in crate::openstack) fn remove_port(&mut self, id: &str) -> Checked {
        for floating in self.store.all_mut("floatingips").filter(|floating| floating["port_id"] == id) {
            floating["port_id"] = Value::Null;
            floating["revision_number"] =
                (floating["revision_number"].as_u64().unwrap_or_default() + 1).into();
        }
        self.store.remove("ports", id).map(drop)
    }
}
