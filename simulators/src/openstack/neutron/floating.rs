//! Floating IPs.

use serde_json::{Value, json};

use super::ports::range;
use crate::openstack::{
    Cloud, PROJECT_ID,
    reply::{Checked, Refusal, conflict_if, require},
    store::{items, only_fields, overlaid, text},
};

impl Cloud {
    pub(super) fn add_floating_ip(&mut self, body: Value) -> Checked<String> {
        only_fields(&body, "floating_network_id subnet_id floating_ip_address port_id description")?;
        let network = &body["floating_network_id"];
        let asked = &body["floating_ip_address"];
        let is_external = self.store.get("networks", text(network))?["router:external"] == true;
        require(is_external, format!("Network {network} is not a valid external network"))?;
        let is_full = self.store.all("floatingips").count() >= self.settings.max_floating_ips;
        conflict_if(is_full, "OverQuota", "Quota exceeded for resources: ['floatingip'].")?;
        self.check_attachment(&Value::Null, &body["port_id"])?;
        let mut address = Err(Refusal::bad(format!("Network {network} has no such IPv4 subnet.")));
        for subnet in self.subnets_of(network)? {
            let fits = subnet["ip_version"] == 4
                && (body["subnet_id"].is_null() || body["subnet_id"] == subnet["id"])
                && (asked.is_null() || range(&subnet["cidr"])?.contains(&range(asked)?));
            if fits && address.is_err() {
                address = self.allocate(text(&subnet["id"]), asked);
            }
        }
        let floating = json!({"floating_network_id": network, "floating_ip_address": address?,
            "port_id": body["port_id"], "description": text(&body["description"]), "revision_number": 0,
            "project_id": PROJECT_ID, "tags": []});
        Ok(self.store.insert("floatingips", floating))
    }

    /// Like Neutron, it moves an address that is in use without a word.
    pub(super) fn floating_ip_changes(&self, old: &Value, changes: Value) -> Checked<Value> {
        only_fields(&changes, "port_id description")?;
        // An empty update detaches it, and that is how stock does so.
        if changes == json!({}) {
            return Ok(json!({"port_id": null}));
        }
        self.check_attachment(&old["id"], &overlaid(old.clone(), &changes)["port_id"])?;
        Ok(changes)
    }

    fn check_attachment(&self, floating: &Value, port: &Value) -> Checked {
        if port.is_null() {
            return Ok(());
        }
        let fixed = items(&self.store.get("ports", text(port))?["fixed_ips"]);
        let has_ipv4 = fixed.iter().any(|fixed| text(&fixed["ip_address"]).contains('.'));
        require(has_ipv4, format!("Cannot add floating IP to port {port} that has no fixed IPv4 addresses"))?;
        let is_taken =
            self.store.all("floatingips").any(|one| one["port_id"] == *port && one["id"] != *floating);
        conflict_if(
            is_taken,
            "FloatingIPPortAlreadyAssociated",
            format!("Port {port} already has a floating IP."),
        )
    }
}
