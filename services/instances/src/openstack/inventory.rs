//! Reading servers and ports, so that the number of calls does not grow with the number of nodes.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use cloudgate_common::openstack::failure;
use cloudgate_openstack::{
    ApiError, At, OpenStack, Service,
    compute::{self, Flavor, Server},
};
use cloudgate_runtime::Failure;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::addresses::Interfaces;
use crate::listing::{Freshness, GATHER, SharedList};

/// Up to this many servers are cheaper to read one by one than to list with the rest of the project's.
const FEW: usize = 8;
const MAX_FLAVORS: usize = 10_000;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Port {
    id: String,
    device_id: String,
    network_id: String,
    status: String,
    fixed_ips: Vec<FixedIp>,
    trunk_details: Option<Trunk>,
}

#[derive(Clone, Deserialize)]
struct FixedIp {
    ip_address: IpAddr,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Trunk {
    sub_ports: Vec<SubPort>,
}

#[derive(Clone, Deserialize)]
struct SubPort {
    port_id: String,
}

#[derive(Deserialize)]
struct Network {
    id: String,
    name: String,
}

impl Port {
    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.fixed_ips.iter().map(|fixed| fixed.ip_address)
    }
}

pub struct Inventory {
    cloud: OpenStack,
    servers: SharedList<Server>,
    with_hostnames: SharedList<Server>,
    ports: SharedList<Port>,
    networks: SharedList<Network>,
    /// Names by ID. A flavor never changes.
    flavors: tokio::sync::Mutex<HashMap<String, String>>,
    /// Held by each caller of `fresh`, which counts them.
    crowd: Arc<()>,
}

fn recent() -> Freshness {
    Freshness { asked_at: Instant::now(), allows_recent: true }
}

async fn asked<T>(call: impl Future<Output = Result<T, ApiError>>) -> Result<T, Failure> {
    call.await.map_err(|error| failure(&error))
}

fn ports() -> At {
    let fields = ["id", "device_id", "network_id", "status", "fixed_ips", "trunk_details"];
    fields.into_iter().fold(Service::Network.at(["ports"]), |at, field| at.query("fields", field))
}

impl Inventory {
    pub fn new(cloud: OpenStack) -> Self {
        Self {
            cloud,
            servers: SharedList::default(),
            with_hostnames: SharedList::default(),
            ports: SharedList::default(),
            networks: SharedList::default(),
            flavors: Default::default(),
            crowd: Arc::default(),
        }
    }

    async fn listed(&self, freshness: Freshness) -> Result<Arc<[Server]>, Failure> {
        self.servers.get(freshness, asked(self.cloud.servers())).await
    }

    /// A list can miss a server, so absence is always asked about by ID.
    async fn listed_or_read(&self, id: &str, freshness: Freshness) -> Result<Option<Server>, Failure> {
        match self.listed(freshness).await?.iter().find(|server| server.id == id) {
            Some(server) if !server.addresses.is_empty() => Ok(Some(server.clone())),
            _ => self.read(id).await,
        }
    }

    async fn read(&self, id: &str) -> Result<Option<Server>, Failure> {
        asked(self.cloud.server(id)).await
    }

    /// As it was within the last minute.
    pub async fn recent(&self, id: &str) -> Result<Option<Server>, Failure> {
        self.listed_or_read(id, recent()).await
    }

    /// From a read that begins after this call does.
    pub async fn fresh(&self, id: &str) -> Result<Option<Server>, Failure> {
        let freshness = recent().strict();
        let _place = self.crowd.clone();
        sleep(GATHER).await;
        if Arc::strong_count(&self.crowd) > FEW + 1 {
            self.listed_or_read(id, freshness).await
        } else {
            self.read(id).await
        }
    }

    /// The server that has this name or hostname now.
    pub async fn named(&self, name: &str) -> Result<Option<Server>, Failure> {
        let freshness = recent();
        if let Ok(Some(server)) = compute::named(&self.listed(freshness).await?, name) {
            if self.servers.is_from(freshness.asked_at).await {
                return Ok(Some(server.clone()));
            }
            // Since the list was read, the server may have made way for another of its name.
            if let Some(server) = self.read(&server.id).await?.filter(|server| server.name == name) {
                return Ok(Some(server));
            }
        }
        let read = asked(self.cloud.servers_with_hostnames());
        let all = self.with_hostnames.get(freshness.strict(), read).await?;
        match compute::known_as(&all, name).map_err(|error| failure(&error))? {
            // That list has no flavor IDs.
            Some(server) => self.listed_or_read(&server.id, freshness).await,
            None => Ok(None),
        }
    }

    pub async fn interfaces(&self, server: &str) -> Result<Interfaces, Failure> {
        // Without the filter, an administrator would get the ports of the whole cloud.
        let read = async {
            self.cloud.list(&ports().query("project_id", self.cloud.project_id().await?), "ports").await
        };
        let all = self.ports.get(recent(), asked(read)).await?;
        let mut own = Vec::from_iter(all.iter().filter(|port| port.device_id == server).cloned());
        // The list may be older than the server, or its ports may be another project's.
        if own.is_empty() || own.iter().any(|port| port.status != "ACTIVE") {
            own = asked(self.cloud.list(&ports().query("device_id", server), "ports")).await?;
        }
        let active = own.iter().filter(|port| port.status == "ACTIVE").flat_map(Port::addresses).collect();
        let mut trunked = Vec::new();
        for SubPort { port_id } in
            own.into_iter().flat_map(|port| port.trunk_details.unwrap_or_default().sub_ports)
        {
            let port = match all.iter().find(|port| port.id == port_id) {
                Some(port) => Some(port.clone()),
                None => asked(self.cloud.get(&Service::Network.at(["ports", &port_id]), "port")).await?,
            };
            let Some(port) = port else { continue };
            let Some(network) = self.network_name(&port.network_id).await? else { continue };
            trunked.extend(port.addresses().map(|address| (network.clone(), address)));
        }
        Ok(Interfaces { active, trunked })
    }

    async fn network_name(&self, id: &str) -> Result<Option<String>, Failure> {
        let at = Service::Network.at(["networks"]).query("fields", "id").query("fields", "name");
        for freshness in [recent(), recent().strict()] {
            let all = self.networks.get(freshness, asked(self.cloud.list(&at, "networks"))).await?;
            if let Some(network) = all.iter().find(|network| network.id == id) {
                return Ok(Some(network.name.clone()));
            }
        }
        Ok(None)
    }

    /// Empty if the flavor has been deleted or is no longer shared with the project.
    pub async fn flavor_name(&self, flavor: &Flavor) -> Result<String, Failure> {
        if !flavor.name.is_empty() || flavor.id.is_empty() {
            return Ok(flavor.name.clone());
        }
        let mut known = self.flavors.lock().await;
        if let Some(name) = known.get(&flavor.id) {
            return Ok(name.clone());
        }
        let at = Service::Compute.at(["flavors", &flavor.id]);
        let read: Option<Flavor> = asked(self.cloud.get(&at, "flavor")).await?;
        if known.len() >= MAX_FLAVORS {
            known.clear();
        }
        Ok(known.entry(flavor.id.clone()).or_insert(read.unwrap_or_default().name).clone())
    }
}
