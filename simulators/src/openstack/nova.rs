//! Servers and flavors.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Cloud,
    front_door::Call,
    reply::{Checked, Refusal},
    store::{items, text},
};
use crate::{
    https::Response,
    reply::{empty, with_json},
};

/// From this microversion on, a server's flavor has a name and no id.
const EMBEDDED_FLAVOR: u32 = 47;

pub fn microversion(call: &Call<'_>) -> u32 {
    let asked = call.header("openstack-api-version").or(call.header("x-openstack-nova-api-version"));
    asked.and_then(|version| version.rsplit('.').next()?.parse().ok()).unwrap_or(1)
}

impl Cloud {
    pub(super) fn serve_nova(&mut self, call: &Call<'_>, path: &[&str]) -> Checked<Response> {
        match (call.method(), path) {
            ("GET", ["servers", "detail"]) => {
                let name = regex::Regex::new(&call.query("name").unwrap_or_default())
                    .map_err(|_| Refusal::bad("Invalid input for query parameters name."))?;
                let keeps = |server: &Value| name.is_match(text(&server["name"]));
                self.page(call, "servers", &call.pairs(), keeps, |server| self.server_view(call, server))
            }
            ("GET", ["servers", id]) => {
                Ok(with_json(200, &json!({"server": self.server_view(call, self.store.get("servers", id)?)})))
            }
            ("DELETE", ["servers", id]) => {
                self.store.remove("servers", id)?;
                let ports = self.store.all("ports").filter(|port| port["device_id"] == *id);
                for port in Vec::from_iter(ports.map(|port| text(&port["id"]).to_owned())) {
                    self.remove_port(&port)?;
                }
                Ok(empty(204))
            }
            ("GET", ["flavors", "detail"]) => self.page(call, "flavors", &[], |_| true, Value::clone),
            ("GET", ["flavors", id]) => self.store.show(200, "flavors", id),
            _ => Err(Refusal::unknown_path()),
        }
    }

    fn server_view(&self, call: &Call<'_>, server: &Value) -> Value {
        let mut addresses = BTreeMap::<&str, Vec<Value>>::new();
        for port in self.store.all("ports").filter(|port| port["device_id"] == server["id"]) {
            let network = self.store.get("networks", text(&port["network_id"]));
            let fixed = items(&port["fixed_ips"]).iter().map(|fixed| (&fixed["ip_address"], "fixed"));
            let floating = self.store.all("floatingips").filter(|floating| floating["port_id"] == port["id"]);
            let all = fixed.chain(floating.map(|floating| (&floating["floating_ip_address"], "floating")));
            let entries = all.map(|(address, kind)| {
                json!({"addr": address, "version": if text(address).contains(':') { 6 } else { 4 },
                    "OS-EXT-IPS:type": kind})
            });
            addresses
                .entry(network.map_or("", |network| text(&network["name"])))
                .or_default()
                .extend(entries);
        }
        let mut view = server.clone();
        view["addresses"] = json!(addresses);
        if let Ok(flavor) = self.store.get("flavors", text(&server["flavor"]["id"]))
            && microversion(call) >= EMBEDDED_FLAVOR
        {
            view["flavor"] = json!({"original_name": flavor["name"]});
        }
        view
    }
}
