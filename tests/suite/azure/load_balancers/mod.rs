//! The load balancer service against the simulator, in one process and in paused time.

mod addresses;
mod adoption;
mod batching;
mod departures;
mod dual_stack;
mod extended;
mod firewall;
mod interfaces;
mod limits;
mod links;
mod lists;
mod mistakes;
mod nodes;
mod parity;
mod properties;
mod real_arm;
mod refusals;
mod replicas;
mod settings;
mod several;
mod sharing;
mod survey;
mod transports;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use cloudgate_azure::{Arm, Config, Environment};
use cloudgate_http::{Client, Error};
use cloudgate_loadbalancer::{
    LoadBalancers,
    azure::{self, Azure},
};
use cloudgate_proto::{
    common::v1::{Change, Cluster, Order, Warning},
    loadbalancer::v1::{load_balancer_service_server::LoadBalancerService, *},
};
use cloudgate_runtime::Failure;
use cloudgate_simulators::azure::{GROUP, LOCATION, Record, Settings, Simulator, cloud_config, network_id};
use cloudgate_tests::{
    azure::{State, items, text},
    cluster::node_address,
};
use serde_json::{Value, json};
use tonic::Request;

pub type Annotations<'a> = &'a [(&'a str, &'a str)];

pub const URL: &str = "https://arm.simulated.invalid";
pub const INTERNAL: (&str, &str) = ("azure-load-balancer-internal", "true");
pub const NO_FLOATING_IP: (&str, &str) = ("azure-disable-load-balancer-floating-ip", "true");
pub const DENY: (&str, &str) = ("azure-deny-all-except-load-balancer-source-ranges", "true");

/// Hands requests straight to the simulator. Nothing touches a network.
pub fn transport(simulator: &Simulator) -> Client {
    let simulator = simulator.clone();
    Client::new(tower::service_fn(move |request| {
        let simulator = simulator.clone();
        async move { simulator.handle(request).await.ok_or_else(|| Error::Transport("connection reset".into())) }
    }))
}

/// The simulator's config with `changes` applied.
pub fn config(changes: &Value) -> Config {
    let mut config = cloud_config(URL);
    for (key, value) in changes.as_object().unwrap() {
        config[key] = value.clone();
    }
    Config::parse(Path::new("azure.json"), &config.to_string(), &Environment::default()).unwrap()
}

pub fn cluster() -> Option<Cluster> {
    Some(Cluster { name: "prod".into(), ..Default::default() })
}

pub fn nodes(indices: impl IntoIterator<Item = usize>) -> NodeList {
    let node = |index| Node {
        name: format!("node-{index}"),
        internal_ips: vec![node_address(index)],
        ..Node::default()
    };
    NodeList { items: indices.into_iter().map(node).collect(), ..NodeList::default() }
}

/// Service `shop/s<number>`. The node port of its first port is 30000 + 10 x number.
pub fn service(number: i32, ports: &[i32], annotations: &[(&str, &str)]) -> Service {
    let port = |(port, node_port): (&i32, i32)| Port {
        name: format!("p{port}"),
        port: *port,
        node_port,
        ..Port::default()
    };
    Service {
        namespace: "shop".into(),
        name: format!("s{number}"),
        uid: format!("{number:08x}-7d4a-4e9b-a6c5-0123456789ab"),
        annotations: annotations
            .iter()
            .map(|(key, value)| (format!("service.beta.kubernetes.io/{key}"), (*value).into()))
            .collect(),
        ports: ports.iter().zip(30_000 + 10 * number..).map(port).collect(),
        ..Service::default()
    }
}

pub fn prefix(number: i32) -> String {
    format!("a{number:08x}7d4a4e9ba6c50123456789a")
}

pub fn published(service: Service, address: &str) -> Service {
    Service { ingress: vec![Ingress::at(address)], ..service }
}

pub fn set<const N: usize>(items: [impl Into<String>; N]) -> BTreeSet<String> {
    items.into_iter().map(Into::into).collect()
}

pub fn reasons(warnings: &[Warning]) -> Vec<&str> {
    warnings.iter().map(|warning| warning.reason.as_str()).collect()
}

pub struct Bed {
    pub simulator: Simulator,
    pub api: LoadBalancers<Azure>,
    pub changes: Value,
}

impl Bed {
    pub async fn new() -> Self {
        Self::with(Settings::default(), json!({})).await
    }

    pub async fn with(settings: Settings, changes: Value) -> Self {
        Self::on(Simulator::with_cluster(settings).unwrap(), changes).await
    }

    /// A freshly started service. It remembers nothing of an earlier one on the same simulator.
    pub async fn on(simulator: Simulator, changes: Value) -> Self {
        Self::through(transport(&simulator), simulator, changes).await
    }

    pub async fn through(transport: Client, simulator: Simulator, changes: Value) -> Self {
        let config = config(&changes);
        let arm = Arm::connect(&config, &Environment::default(), transport).await.unwrap();
        Self {
            api: LoadBalancers::new(Azure::new(azure::Settings::new(&config).unwrap(), arm)),
            simulator,
            changes,
        }
    }

    pub async fn restarted(&self) -> Self {
        Self::on(self.simulator.clone(), self.changes.clone()).await
    }

    pub fn request(service: &Service, peers: &[&Service]) -> EnsureRequest {
        let peers = peers.iter().copied().cloned().collect();
        EnsureRequest {
            cluster: cluster(),
            service: Some(service.clone()),
            peers,
            nodes: Some(nodes(0..3)),
            order: None,
        }
    }

    pub async fn send(&self, request: EnsureRequest) -> Result<Outcome, Failure> {
        Ok(self.api.ensure(Request::new(request)).await?.into_inner().outcome.unwrap())
    }

    pub async fn ensure_among(&self, service: &Service, peers: &[&Service]) -> Result<String, Failure> {
        Ok(self.send(Self::request(service, peers)).await?.ingress.remove(0).ip)
    }

    pub async fn ensure(&self, service: &Service) -> Result<String, Failure> {
        self.ensure_among(service, &[]).await
    }

    pub async fn delete_among(
        &self,
        service: &Service,
        peers: &[&Service],
        order: Option<Order>,
    ) -> Result<Outcome, Failure> {
        let EnsureRequest { cluster, service, peers, .. } = Self::request(service, peers);
        Ok(self
            .api
            .delete(Request::new(DeleteRequest { cluster, service, peers, order, nodes: None }))
            .await?
            .into_inner()
            .outcome
            .unwrap())
    }

    pub async fn delete(&self, service: &Service) -> Result<Outcome, Failure> {
        self.delete_among(service, &[], None).await
    }

    pub async fn plan(&self, request: EnsureRequest, delete: bool) -> Result<Vec<Change>, Failure> {
        let EnsureRequest { cluster, service, peers, nodes, .. } = request;
        Ok(self
            .api
            .plan(Request::new(PlanRequest { cluster, service, peers, nodes, delete }))
            .await?
            .into_inner()
            .changes)
    }

    pub async fn sync(&self, nodes: NodeList, order: Option<Order>) -> Result<Vec<Warning>, Failure> {
        Ok(self
            .api
            .sync_nodes(Request::new(SyncNodesRequest {
                cluster: cluster(),
                nodes: Some(nodes),
                order,
                services: Vec::new(),
            }))
            .await?
            .into_inner()
            .warnings)
    }

    pub fn state(&self) -> State {
        State(self.simulator.resources())
    }

    /// The names in one list, such as `probes`, across all resources.
    pub fn names(&self, list: &str) -> BTreeSet<String> {
        self.state().entries(list).iter().map(|entry| text(&entry["name"]).into()).collect()
    }

    /// The addresses in each pool, by `load balancer/pool`.
    pub fn pools(&self) -> BTreeMap<String, BTreeSet<String>> {
        let describe = |pool: &Value| {
            let id: Vec<&str> = text(&pool["id"]).rsplit('/').collect();
            let members = items(&pool["properties"]["loadBalancerBackendAddresses"]).iter();
            (
                format!("{}/{}", id[2], id[0]),
                members.map(|member| text(&member["properties"]["ipAddress"]).into()).collect(),
            )
        };
        self.state().entries("backendAddressPools").into_iter().map(describe).collect()
    }

    /// The writes since the last call.
    pub fn writes(&self) -> Vec<Record> {
        self.simulator.take_records().into_iter().filter(Record::is_write).collect()
    }

    /// A resource of the cluster's group, given as `kind/name`.
    pub fn get(&self, path: &str) -> Value {
        self.simulator.get(&network_id(GROUP, path)).unwrap_or_default()
    }

    pub fn assert_nothing_is_left(&self) {
        assert_eq!(self.state().leftovers(), [""; 0]);
    }
}

/// Changes a resource of the cluster's group as somebody else would.
pub fn tamper(simulator: &Simulator, path: &str, change: impl FnOnce(&mut Value)) {
    let id = network_id(GROUP, path);
    let mut resource = simulator.get(&id).unwrap();
    change(&mut resource);
    simulator.put(&id, resource).unwrap();
}

pub fn push(resource: &mut Value, list: &str, entry: Value) {
    resource["properties"][list].as_array_mut().unwrap().push(entry);
}

/// Makes a public IP as a user would, and returns its id.
pub fn add_address(
    simulator: &Simulator,
    group: &str,
    name: &str,
    address: &str,
    sku: &str,
    tags: Value,
) -> String {
    let id = network_id(group, &format!("publicIPAddresses/{name}"));
    let properties = json!({"publicIPAllocationMethod": "Static", "ipAddress": address});
    simulator.add_group(group);
    simulator
        .put(&id, json!({"location": LOCATION, "sku": {"name": sku}, "tags": tags, "properties": properties}))
        .unwrap();
    id
}

/// A resource without what changes at every write.
pub fn lasting(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| *name != "etag")
            .map(|(name, value)| (name.clone(), lasting(value)))
            .collect(),
        Value::Array(items) => items.iter().map(lasting).collect(),
        other => other.clone(),
    }
}
