//! Security groups and their rules.

use serde_json::{Value, json};

use super::ports::range;
use crate::openstack::{
    Cloud, PROJECT_ID,
    reply::{Checked, conflict_if, require},
    store::{items, only_fields, overlaid, text},
};

const RULE_FIELDS: &str = "security_group_id direction ethertype protocol port_range_min port_range_max remote_ip_prefix remote_group_id";

impl Cloud {
    /// Names need not be unique. A new group lets everything out.
    pub(super) fn add_group(&mut self, body: Value) -> Checked<String> {
        only_fields(&body, "name description")?;
        let defaults = json!({"description": "", "revision_number": 1, "project_id": PROJECT_ID, "tags": []});
        let id = self.store.insert("security_groups", overlaid(defaults, &body));
        for family in ["IPv4", "IPv6"] {
            self.add_rule(json!({"security_group_id": id, "direction": "egress", "ethertype": family}))?;
        }
        Ok(id)
    }

    pub(super) fn add_rule(&mut self, body: Value) -> Checked<String> {
        only_fields(&body, &format!("{RULE_FIELDS} description"))?;
        self.store.get("security_groups", text(&body["security_group_id"]))?;
        let blank = Value::from_iter(RULE_FIELDS.split(' ').map(|field| (field, Value::Null)));
        let rule = overlaid(overlaid(blank, &json!({"ethertype": "IPv4", "description": ""})), &body);
        require(matches!(text(&rule["direction"]), "ingress" | "egress"), "Invalid input for direction.")?;
        if !rule["remote_ip_prefix"].is_null() {
            let is_ipv4 = range(&rule["remote_ip_prefix"])?.addr().is_ipv4();
            require(is_ipv4 == (rule["ethertype"] == "IPv4"), "Conflicting value ethertype for CIDR.")?;
        }
        // For ICMP, the two fields are a type and a code.
        let ports = ["port_range_min", "port_range_max"].map(|field| rule[field].as_u64());
        if ports != [None, None] && !text(&rule["protocol"]).contains("icmp") {
            require(!rule["protocol"].is_null(), "Must also specify protocol if port range is given.")?;
            let is_range = matches!(ports, [Some(first @ 1..), Some(last @ ..=65535)] if first <= last);
            require(is_range, "For TCP/UDP protocols, port_range_min must be <= port_range_max")?;
        }
        let is_same = |other: &Value| RULE_FIELDS.split(' ').all(|field| other[field] == rule[field]);
        let exists = self.store.all("security_group_rules").any(is_same);
        conflict_if(exists, "SecurityGroupRuleExists", "Security group rule already exists.")?;
        Ok(self.store.insert("security_group_rules", rule))
    }

    pub(super) fn remove_group(&mut self, id: &str) -> Checked {
        let is_used =
            self.store.all("ports").any(|port| items(&port["security_groups"]).contains(&id.into()));
        conflict_if(is_used, "SecurityGroupInUse", format!("Security Group {id} in use."))?;
        self.store.remove_where("security_group_rules", |rule| rule["security_group_id"] == id);
        self.store.remove("security_groups", id).map(drop)
    }
}
