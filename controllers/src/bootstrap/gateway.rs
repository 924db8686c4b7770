//! Asking the gateway about a capability's health, with no help from DNS or kube-proxy.

use std::net::SocketAddr;

use cloudgate_runtime::client::{Address, Channel};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client, api::ListParams};

use crate::request::bounded;

/// Enough that one is likely to answer.
const MAX_REPLICAS: usize = 8;

pub enum Location {
    Fixed(Address),
    /// The ready endpoints of a Service.
    Service {
        namespace: String,
        name: String,
    },
}

/// May fail, such as while no certificate has been issued yet.
pub type Connector = Box<dyn Fn(&Address) -> Result<Channel, String>>;

pub struct Gateway {
    client: Client,
    location: Location,
    connect: Connector,
    connected: Option<(String, Channel)>,
}

impl Gateway {
    pub fn new(client: Client, location: Location, connect: Connector) -> Self {
        Self { client, location, connect, connected: None }
    }

    pub async fn check(&mut self, service: &str) -> Result<(), String> {
        let earlier = self.connected.take();
        let address = self.locate().await?;
        let channel = match earlier {
            Some((same, channel)) if same == address.to_string() => channel,
            _ => (self.connect)(&address)?,
        };
        self.connected.insert((address.to_string(), channel)).1.check_health(service).await
    }

    async fn locate(&self) -> Result<Address, String> {
        let (namespace, name) = match &self.location {
            Location::Fixed(address) => return Ok(address.clone()),
            Location::Service { namespace, name } => (namespace, name),
        };
        let of_service = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
        let slices = bounded(Api::namespaced(self.client.clone(), namespace).list(&of_service)).await;
        let slices =
            slices.map_err(|problem| format!("the gateway's endpoints cannot be read: {problem}"))?;
        let mut ready = Vec::from_iter(slices.items.iter().flat_map(ready_addresses));
        ready.sort();
        match Vec::from_iter(ready.iter().take(MAX_REPLICAS).map(SocketAddr::to_string)).join(",") {
            none if none.is_empty() => Err(format!("the Service {namespace}/{name} has no ready pod")),
            list => list.parse(),
        }
    }
}

fn ready_addresses(slice: &EndpointSlice) -> impl Iterator<Item = SocketAddr> {
    let port = slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok());
    let ready = slice.endpoints.iter().filter(|endpoint| {
        endpoint.conditions.as_ref().and_then(|conditions| conditions.ready) != Some(false)
    });
    ready.filter_map(move |endpoint| Some(SocketAddr::new(endpoint.addresses.first()?.parse().ok()?, port?)))
}
