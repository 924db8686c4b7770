//! Private endpoints of storage accounts, and the private DNS zones that name them.

use http::Method;
use serde_json::{Value, json};

use super::{
    Cloud,
    compute::{merge, resource_body},
    front_door::{Call, unknown_path},
    network::{is, items, text},
    network_id,
    operations::Removes,
    reply::{Checked, Refusal, require, with_json},
    resources::check_preconditions,
};
use crate::https::Response;

impl Cloud {
    /// `path` starts after the provider's name.
    pub(super) fn serve_private_endpoints(
        &mut self,
        call: &Call<'_>,
        group: &str,
        path: &[&str],
    ) -> Checked<Response> {
        let id = network_id(group, &path.join("/"));
        let kinds: Vec<&str> = path.iter().copied().step_by(2).collect();
        let kind = format!("Microsoft.Network/{}", kinds.join("/"));
        if path.len() > 2 {
            let parent = self.existing(&network_id(group, &path[..2].join("/")));
            parent.map_err(|missing| Refusal::front_door(404, "ParentResourceNotFound", missing.message))?;
        }
        match (call.request.method().clone(), path.len()) {
            (Method::GET, 1 | 3) => Ok(self.page(call, self.children(&format!("{id}/"), &kind))),
            (Method::GET, 2 | 4) => Ok(with_json(200, self.existing(&id)?)),
            (Method::PUT, 2 | 4) => {
                let key = id.to_lowercase();
                let old = self.existing(&id).ok();
                let status = if old.is_some() { 200 } else { 201 };
                check_preconditions(call, old)?;
                self.make_way(&key)?;
                let mut resource = resource_body(call)?;
                merge(&mut resource, &json!({"id": id, "name": path.last(), "type": kind, "properties": {}}));
                match kinds.join("/").to_lowercase().as_str() {
                    "privatednszones" => require_global(&resource)?,
                    "privatednszones/virtualnetworklinks" => self.check_link(&resource)?,
                    "privateendpoints" => self.connect_endpoint(&resource)?,
                    "privateendpoints/privatednszonegroups" => {
                        for zone in items(&resource["properties"]["privateDnsZoneConfigs"]) {
                            self.referred(&zone["properties"]["privateDnsZoneId"])?;
                        }
                    }
                    _ => return Err(unknown_path()),
                }
                self.store(&key, resource);
                let operation = self.start(&key, Removes::Nothing, self.settings.write_time, call.effect);
                let mut response = with_json(status, self.existing(&id)?);
                self.announce(call, &operation, &mut response);
                Ok(response)
            }
            _ => Err(unknown_path()),
        }
    }

    fn referred(&self, id: &Value) -> Checked<&Value> {
        self.existing(text(id))
            .map_err(|missing| Refusal::new(400, "InvalidResourceReference", missing.message))
    }

    fn check_link(&self, link: &Value) -> Checked {
        require_global(link)?;
        let network = &link["properties"]["virtualNetwork"]["id"];
        self.referred(network)?;
        let siblings = format!("{}/", text(&link["id"]).rsplit_once('/').unwrap_or_default().0);
        let mut others = self
            .children(&siblings, text(&link["type"]))
            .filter(|other| !is(&other["id"], text(&link["id"])));
        if others.any(|other| is(&other["properties"]["virtualNetwork"]["id"], text(network))) {
            return Err(Refusal::new(409, "Conflict", "The zone is already linked to this network."));
        }
        Ok(())
    }

    fn connect_endpoint(&mut self, endpoint: &Value) -> Checked {
        let subnet = text(&endpoint["properties"]["subnet"]["id"]);
        let networks = self.resources.values().filter(|vnet| vnet["location"] == endpoint["location"]);
        let is_near =
            networks.flat_map(|vnet| items(&vnet["properties"]["subnets"])).any(|own| is(&own["id"], subnet));
        require(is_near, "InvalidResourceReference", || format!("There is no {subnet} in this region."))?;
        let connection = &endpoint["properties"]["privateLinkServiceConnections"][0]["properties"];
        require(
            connection["groupIds"] == json!(["file"]),
            "IncorrectPrivateLinkServiceConnectionGroupId",
            || "The simulator knows only the group 'file'.".into(),
        )?;
        let mut account = self.referred(&connection["privateLinkServiceId"])?.clone();
        let mut connections = items(&account["properties"]["privateEndpointConnections"]).to_vec();
        connections.retain(|other| other["properties"]["privateEndpoint"]["id"] != endpoint["id"]);
        connections.push(json!({"properties": {"privateEndpoint": {"id": endpoint["id"]}}}));
        account["properties"]["privateEndpointConnections"] = connections.into();
        self.store(&text(&account["id"]).to_lowercase(), account);
        Ok(())
    }
}

fn require_global(resource: &Value) -> Checked {
    require(is(&resource["location"], "global"), "LocationNotAvailableForResourceType", || {
        "The location must be global.".into()
    })
}
