//! The one write that makes a load balancer.

use std::net::IpAddr;

use cloudgate_runtime::Failure;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    PlanInput,
    floating::AddressChange,
    machines, sharing,
    step::{Step, compact},
    world::Planned,
};
use crate::openstack::{
    intent::annotations::{full_name, short},
    model::{self, Balancer, Kind, Subnet, is_uuid},
    names::PUBLIC_BY_DEFAULT_TAG,
};

impl PlanInput<'_> {
    pub(super) fn creation(&self, address: &AddressChange) -> Planned<Step> {
        let intent = self.intent;
        let names = &intent.names;
        let mut tags = vec![names.balancer.clone(), names.mark()];
        if address.is_public_by_default == Some(true) {
            tags.push(PUBLIC_BY_DEFAULT_TAG.into());
        }
        let provider = Some(&intent.config.provider).filter(|name| !name.is_empty());
        let mut body = json!({"name": names.balancer, "description": names.balancer_description(),
            "provider": provider, "flavor_id": intent.flavor, "availability_zone": intent.zone,
            "tags": intent.features.tags.then_some(tags),
            "listeners": (!intent.config.serial_api_calls).then(|| self.tree()).transpose()?});
        self.place(&mut body)?;
        let changes_address =
            intent.is_internal && body["vip_address"].is_null() && !intent.published.is_empty();
        let ports = intent
            .ports
            .iter()
            .map(|port| format!("port: (none) -> {} {}", port.listener_protocol, port.number));
        let mut step = Step::create(Kind::Balancer, &names.balancer, compact(body)).with(ports);
        step.change.changes_address = changes_address;
        Ok(step)
    }

    /// The listeners, each with all that is below it.
    fn tree(&self) -> Planned<Vec<Value>> {
        let mut listeners = Vec::new();
        for (index, port) in self.intent.ports.iter().enumerate() {
            let mut listener = self.new_listener(index, port)?;
            listener["default_pool"] = self.whole_pool(index, port);
            listeners.push(listener);
        }
        Ok(listeners)
    }

    /// Says where the VIP goes.
    fn place(&self, body: &mut Value) -> Planned {
        let intent = self.intent;
        let networks = &intent.networks;
        if let Some(port) = &networks.port {
            self.check_port(port)?;
            body["vip_port_id"] = json!(port);
        } else if networks.network.is_none() && networks.subnet.is_none() {
            let message =
                "no node shows which subnet to use: set subnet-id in the config or as an annotation";
            let unknown = || Failure::precondition("SubnetUnknown", message);
            body["vip_subnet_id"] =
                self.request_nodes.subnet(intent, self.world)?.ok_or_else(unknown)?.into();
        } else {
            body["vip_network_id"] = json!(networks.network);
            body["vip_subnet_id"] = json!(networks.subnet);
        }
        let Some(address) = intent.asked_address.filter(|_| intent.is_internal || intent.is_ipv6) else {
            return self.ask_for_lost_vip(body);
        };
        body["vip_address"] = json!(address);
        let subnet = body["vip_subnet_id"].as_str();
        if let Some(port) =
            machines::ports_at(address, self.world)?.iter().find(|port| port.subnet_of(address) == subnet)
        {
            let message = format!(
                "{address} is in use by {}",
                sharing::user_of_port(&port.id, self.request_nodes, self.world)?
            );
            return Err(Failure::precondition("AddressInUse", message).at("spec.loadBalancerIP").into());
        }
        Ok(())
    }

    /// A Service whose load balancer was deleted by hand gets its VIP again, if nothing has taken that.
    fn ask_for_lost_vip(&self, body: &mut Value) -> Planned {
        let published = self.intent.published_address().and_then(|text| text.parse::<IpAddr>().ok());
        let Some(address) = published else { return Ok(()) };
        let subnets: Vec<Subnet> = match body["vip_subnet_id"].as_str() {
            Some(id) => self.world.find("id", id)?,
            None => self.world.find("network_id", body["vip_network_id"].as_str().unwrap_or_default())?,
        };
        // A floating IP is in none of them.
        let holds_it =
            |subnet: &&Subnet| subnet.cidr.parse::<IpNet>().is_ok_and(|range| range.contains(&address));
        let Some(subnet) = subnets.iter().find(holds_it) else { return Ok(()) };
        let ports = machines::ports_at(address, self.world)?;
        if !ports.iter().any(|port| port.subnet_of(address) == Some(&subnet.id)) {
            body["vip_subnet_id"] = json!(subnet.id);
            body["vip_address"] = json!(address);
        }
        Ok(())
    }

    /// Octavia leaves no trace on a port that it was given, and would give it to a second load balancer too.
    fn check_port(&self, id: &str) -> Planned {
        let field = full_name("port-id");
        let port = if is_uuid(id) { self.world.get::<model::Port>(id)? } else { None };
        let Some(port) = port else {
            return Err(Failure::invalid(&field, format!("there is no port {:?}", short(id))).into());
        };
        if port.device_id.is_empty() && self.world.find::<Balancer>("vip_port_id", id)?.is_empty() {
            return Ok(());
        }
        let message = format!(
            "{field}: port {id} is in use by {}",
            sharing::user_of_port(id, self.request_nodes, self.world)?
        );
        Err(Failure::precondition("AddressInUse", message).at(&field).into())
    }
}
