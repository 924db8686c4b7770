//! Reading and writing the router, and the ports on its networks.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Mutex,
    time::Duration,
};

use cloudgate_common::openstack::failure;
use cloudgate_openstack::{ApiError, At, ErrorClass, OpenStack, Service, compute::Server};
use cloudgate_runtime::Failure;
use ipnet::IpNet;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{not_offered, plan::Served};

const MAX_CONFLICTS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "RouteText")]
pub struct Route {
    pub destination: IpNet,
    pub next_hop: IpAddr,
}

#[derive(Deserialize)]
struct RouteText {
    destination: String,
    nexthop: IpAddr,
}

impl TryFrom<RouteText> for Route {
    type Error = &'static str;

    fn try_from(text: RouteText) -> Result<Self, Self::Error> {
        Ok(Self {
            destination: range(&text.destination).ok_or("a route has no valid destination")?,
            next_hop: text.nexthop,
        })
    }
}

fn range(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(Into::into))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Port {
    pub id: String,
    pub device_id: String,
    pub network_id: String,
    pub fixed_ips: Vec<FixedIp>,
    pub port_security_enabled: Option<bool>,
    /// Kept whole, since the list is written back.
    pub allowed_address_pairs: Vec<Value>,
    pub revision_number: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct FixedIp {
    pub ip_address: IpAddr,
}

fn range_of_pair(pair: &Value) -> Option<IpNet> {
    range(pair["ip_address"].as_str()?)
}

impl Port {
    pub fn pairs(&self) -> impl Iterator<Item = IpNet> {
        self.allowed_address_pairs.iter().filter_map(range_of_pair)
    }
}

#[derive(Deserialize)]
struct Table {
    #[serde(default)]
    routes: Vec<Route>,
    revision_number: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct World {
    pub routes: Vec<Route>,
    pub ports: Vec<Port>,
    /// Places in `ports`, by address.
    index: BTreeMap<IpAddr, usize>,
    pub has_address_pairs: bool,
}

impl World {
    pub fn new(routes: Vec<Route>, ports: Vec<Port>, has_address_pairs: bool) -> Self {
        let places = ports
            .iter()
            .enumerate()
            .flat_map(|(place, port)| port.fixed_ips.iter().map(move |fixed| (fixed.ip_address, place)));
        Self { routes, index: places.collect(), ports, has_address_pairs }
    }

    pub fn port_at(&self, address: IpAddr) -> Option<&Port> {
        self.ports.get(*self.index.get(&address)?)
    }

    /// A port that was made before its server outlives it, with no device.
    pub fn is_blackhole(&self, route: &Route) -> bool {
        self.port_at(route.next_hop).is_none_or(|port| port.device_id.is_empty())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Edit {
    Add,
    Remove,
}

#[derive(Deserialize)]
struct Extension {
    alias: String,
}

pub struct Router {
    cloud: OpenStack,
    pub id: String,
    extensions: OnceCell<BTreeSet<String>>,
    pub served: Mutex<Served>,
}

impl Router {
    pub fn new(cloud: OpenStack, id: String) -> Self {
        Self { cloud, id, extensions: OnceCell::new(), served: Mutex::default() }
    }

    async fn has(&self, extension: &str) -> Result<bool, ApiError> {
        let read = async || {
            let all: Vec<Extension> =
                self.cloud.list(&Service::Network.at(["extensions"]), "extensions").await?;
            Ok::<_, ApiError>(all.into_iter().map(|extension| extension.alias).collect())
        };
        Ok(self.extensions.get_or_try_init(read).await?.contains(extension))
    }

    pub async fn servers(&self) -> Result<Vec<Server>, Failure> {
        self.cloud.servers_with_hostnames().await.map_err(|error| failure(&error))
    }

    pub async fn observe(&self) -> Result<World, Failure> {
        let read = async {
            if !self.has("extraroute").await? && !self.has("extraroute-atomic").await? {
                return Ok(None);
            }
            let table: Table = self.read(&self.at(None), "router").await?;
            let own = self.ports("device_id", [self.id.clone()].into()).await?;
            let ports =
                self.ports("network_id", own.into_iter().map(|port| port.network_id).collect()).await?;
            Ok(Some(World::new(table.routes, ports, self.has("allowed-address-pairs").await?)))
        };
        read.await
            .map_err(|error| failure(&error))?
            .ok_or_else(|| not_offered("Neutron lacks the extension extraroute"))
    }

    fn at(&self, action: Option<&str>) -> At {
        Service::Network.at(["routers", &self.id].into_iter().chain(action))
    }

    async fn read<T: DeserializeOwned>(&self, at: &At, kind: &str) -> Result<T, ApiError> {
        let hint = if kind == "router" { "; check [Route] router-id" } else { "" };
        let missing = || {
            ApiError::new(
                ErrorClass::Misconfigured,
                format!("read {at}"),
                format!("the project has no such {kind}{hint}"),
            )
        };
        self.cloud.get(at, kind).await?.ok_or_else(missing)
    }

    async fn ports(&self, filter: &str, values: BTreeSet<String>) -> Result<Vec<Port>, ApiError> {
        if values.is_empty() {
            return Ok(Vec::new());
        }
        let fields = [
            "id",
            "device_id",
            "network_id",
            "fixed_ips",
            "port_security_enabled",
            "allowed_address_pairs",
            "revision_number",
        ];
        let at =
            fields.into_iter().fold(Service::Network.at(["ports"]), |at, field| at.query("fields", field));
        self.cloud.list(&values.into_iter().fold(at, |at, value| at.query(filter, value)), "ports").await
    }

    /// Leaves all other routes as they are, whoever writes at the same time.
    pub async fn edit_routes(&self, edit: Edit, routes: &[Route]) -> Result<(), ApiError> {
        let body = |routes: &[Route]| {
            let text = |route: &Route| json!({"destination": route.destination.to_string(), "nexthop": route.next_hop});
            json!({"router": {"routes": Vec::from_iter(routes.iter().map(text))}})
        };
        if self.has("extraroute-atomic").await? {
            let action = if edit == Edit::Add { "add_extraroutes" } else { "remove_extraroutes" };
            return self.cloud.put::<Value>(&self.at(Some(action)), &body(routes), "").await.map(drop);
        }
        outlasting_conflicts(|_| async {
            let mut table: Table = self.read(&self.at(None), "router").await?;
            table.routes.retain(|route| !routes.contains(route));
            table.routes.extend(routes.iter().filter(|_| edit == Edit::Add));
            let at = self.at(None).if_revision(table.revision_number);
            self.cloud.put::<Value>(&at, &body(&table.routes), "").await.map(drop)
        })
        .await
    }

    /// Leaves the port's other pairs as they are.
    pub async fn edit_pairs(&self, edit: Edit, seen: &Port, ranges: &[IpNet]) -> Result<(), ApiError> {
        let at = &Service::Network.at(["ports", &seen.id]);
        outlasting_conflicts(|is_first| async move {
            let port = if is_first { seen.clone() } else { self.read(at, "port").await? };
            let mut pairs = port.allowed_address_pairs.clone();
            if edit == Edit::Add {
                let missing = ranges.iter().filter(|range| port.pairs().all(|pair| pair != **range));
                pairs.extend(missing.map(|range| json!({"ip_address": range.to_string()})));
            } else {
                pairs.retain(|pair| range_of_pair(pair).is_none_or(|range| !ranges.contains(&range)));
            }
            if pairs == port.allowed_address_pairs {
                return Ok(());
            }
            let body = json!({"port": {"allowed_address_pairs": pairs}});
            self.cloud.put::<Value>(&at.clone().if_revision(port.revision_number), &body, "").await.map(drop)
        })
        .await
    }
}

/// `attempt` is told whether it is the first.
async fn outlasting_conflicts<F: Future<Output = Result<(), ApiError>>>(
    attempt: impl Fn(bool) -> F,
) -> Result<(), ApiError> {
    for conflicts in 0..MAX_CONFLICTS {
        match attempt(conflicts == 0).await {
            Err(error) if error.class == ErrorClass::Conflict => {
                tokio::time::sleep(Duration::from_millis(100) * conflicts).await
            }
            ended => return ended,
        }
    }
    attempt(false).await
}
