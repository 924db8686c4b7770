//! The load balancer service against the OpenStack simulator, in one process and in paused time.

mod addresses;
mod cluster;
mod compatibility;
mod edits;
mod faults;
mod lifecycle;
mod lists;
mod mistakes;
mod neighbours;
mod nodes;
mod ownership;
mod parity;
mod properties;
mod readiness;
mod replicas;
mod security;
mod sharing;
mod slips;
mod survey;
mod traffic;

use std::{collections::BTreeSet, path::Path};

use cloudgate_loadbalancer::{LoadBalancers, openstack::Octavia};
use cloudgate_openstack::{Config, Environment, OpenStack};
use cloudgate_proto::{
    common::v1::{Cluster, Order, Warning},
    loadbalancer::v1::{load_balancer_service_server::LoadBalancerService, *},
};
use cloudgate_runtime::Failure;
use cloudgate_simulators::openstack::*;
use cloudgate_tests::{
    azure::{items, text},
    openstack::{ORIGIN, transport},
};
use serde_json::{Value, json};
use tonic::Request;

use crate::azure::load_balancers::{Annotations, reasons, set};

const INTERNAL: (&str, &str) = ("service.beta.kubernetes.io/openstack-internal-load-balancer", "true");
const MONITOR: (&str, &str) = ("enable-health-monitor", "true");
const ID: &str = "load-balancer-id";
const GROUPS: &str = "manage-security-groups=true";
const SERIAL: &str = "provider-requires-serial-api-calls=true";
const OVN: &str = "lb-provider=ovn\nlb-method=SOURCE_IP_PORT";
const BALANCERS: &str = "/load-balancer/v2/lbaas/loadbalancers";

fn full_name(key: &str) -> String {
    if key.contains('/') { key.into() } else { format!("loadbalancer.openstack.org/{key}") }
}

/// Service `shop/s<number>`. The node port of its first port is 30000 + 10 x number.
fn service(number: i32, ports: &[i32], annotations: Annotations<'_>) -> Service {
    annotated(crate::azure::load_balancers::service(number, ports, &[]), annotations)
}

fn annotated(mut service: Service, annotations: Annotations<'_>) -> Service {
    service.annotations.extend(annotations.iter().map(|(key, value)| (full_name(key), (*value).into())));
    service
}

fn id_of(service: &Service) -> &str {
    &service.annotations[&full_name(ID)]
}

fn asking(address: &str, service: Service) -> Service {
    Service { load_balancer_ip: address.into(), ..service }
}

fn limited_to(range: &str, service: Service) -> Service {
    Service { source_ranges: vec![range.into()], ..service }
}

fn without(key: &str, mut service: Service) -> Service {
    service.annotations.remove(&full_name(key)).unwrap();
    service
}

/// The reason, then the message.
#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T, Failure>) -> String {
    let failure = result.unwrap_err();
    format!("{}: {failure}", failure.detail().reason)
}

#[track_caller]
fn reason<T: std::fmt::Debug>(result: Result<T, Failure>) -> String {
    result.unwrap_err().detail().reason.clone()
}

fn parse(config: &str) -> Result<Config, cloudgate_openstack::ConfigError> {
    let text = format!("{}[LoadBalancer]\n{config}\n", cloud_conf(ORIGIN));
    Config::parse(Path::new("cloud.conf"), &text, &Environment::default())
}

struct Bed {
    simulator: Simulator,
    api: LoadBalancers<Octavia>,
    cluster: Cluster,
    nodes: Vec<Node>,
    manages_groups: bool,
}

impl Bed {
    /// Three nodes, at 10.0.0.2 to 10.0.0.4. `config` is what stands under `[LoadBalancer]`.
    fn new(config: &str) -> Self {
        Self::with(Settings::default(), config)
    }

    fn with(settings: Settings, config: &str) -> Self {
        let mut bed = Self::on(Simulator::new(settings), config);
        (0..3).for_each(|_| bed.add_node());
        bed
    }

    fn on(simulator: Simulator, config: &str) -> Self {
        let config = parse(config).unwrap();
        let api = LoadBalancers::new(Octavia::new(&config, OpenStack::over(&config, transport(&simulator))));
        Self {
            simulator,
            api,
            cluster: Cluster { name: "prod".into(), id: "first".into(), ..Default::default() },
            nodes: Vec::new(),
            manages_groups: config.balancing.manage_security_groups,
        }
    }

    /// A service that remembers nothing, for the same cluster.
    fn restarted(&self, config: &str) -> Self {
        Self {
            cluster: self.cluster.clone(),
            nodes: self.nodes.clone(),
            ..Self::on(self.simulator.clone(), config)
        }
    }

    fn add_node(&mut self) {
        let name = format!("node-{}", self.simulator.all("servers").len());
        let server = self.simulator.add_server_with(json!({"name": name}), &[SUBNET, SUBNET_V6]).unwrap();
        let port = self.simulator.get("ports", &server.port).unwrap();
        let internal_ips =
            items(&port["fixed_ips"]).iter().map(|fixed| text(&fixed["ip_address"]).into()).collect();
        let labels = [("name".into(), name.clone())].into();
        self.nodes.push(Node {
            name,
            provider_id: server.provider_id(),
            internal_ips,
            labels,
            ..Node::default()
        });
    }

    fn node_list(&self) -> Option<NodeList> {
        Some(NodeList { items: self.nodes.clone(), ..NodeList::default() })
    }

    fn request(&self, service: &Service) -> EnsureRequest {
        let (cluster, service) = (Some(self.cluster.clone()), Some(service.clone()));
        EnsureRequest { cluster, service, nodes: self.node_list(), ..EnsureRequest::default() }
    }

    async fn send(&self, request: EnsureRequest) -> Result<Outcome, Failure> {
        Ok(self.api.ensure(Request::new(request)).await?.into_inner().outcome.unwrap())
    }

    async fn ensure(&self, service: &Service) -> Result<Outcome, Failure> {
        self.send(self.request(service)).await
    }

    async fn ensure_beside(&self, service: &Service, peers: &[&Service]) -> Result<Outcome, Failure> {
        self.send(EnsureRequest { peers: peers.iter().copied().cloned().collect(), ..self.request(service) })
            .await
    }

    /// Ensures a Service, and returns it with the annotations and status that the controller would write.
    async fn serve(&self, mut service: Service) -> Service {
        let outcome = self.ensure(&service).await.unwrap();
        assert_eq!(outcome.unserved, []);
        service.annotations.extend(outcome.set_annotations);
        Service { ingress: outcome.ingress, ..service }
    }

    async fn delete(&self, service: &Service) -> Result<Outcome, Failure> {
        let EnsureRequest { cluster, service, nodes, .. } = self.request(service);
        // The controller sends them only for a Service that names its load balancer.
        let nodes = nodes.filter(|_| service.iter().any(|one| one.annotations.contains_key(&full_name(ID))));
        let request = Request::new(DeleteRequest { cluster, service, nodes, ..DeleteRequest::default() });
        Ok(self.api.delete(request).await?.into_inner().outcome.unwrap())
    }

    async fn sync(&self, services: &[&Service], order: Option<Order>) -> Vec<Warning> {
        let (cluster, services) = (Some(self.cluster.clone()), services.iter().copied().cloned().collect());
        let request = Request::new(SyncNodesRequest { cluster, nodes: self.node_list(), order, services });
        self.api.sync_nodes(request).await.unwrap().into_inner().warnings
    }

    async fn plan(&self, services: &[&Service]) -> PlanManyResponse {
        let item =
            |service: &&Service| PlanItem { service: Some(Service::clone(service)), ..PlanItem::default() };
        let (cluster, items) = (Some(self.cluster.clone()), services.iter().map(item).collect());
        let request =
            Request::new(PlanManyRequest { cluster, items, nodes: self.node_list(), complete: true });
        self.api.plan_many(request).await.unwrap().into_inner()
    }

    /// A second pass and a change of nothing write nothing, and a preview says so.
    async fn assert_settled(&self, services: &[&Service]) {
        self.writes();
        for service in services {
            let outcome = self.ensure(service).await.unwrap();
            assert_eq!((&outcome.ingress, outcome.set_annotations.len()), (&service.ingress, 0));
        }
        assert_eq!(self.sync(services, None).await, []);
        let plan = self.plan(services).await;
        assert!(
            plan.results.iter().all(|result| result.changes.is_empty() && result.error.is_none()),
            "{plan:?}"
        );
        assert_eq!((plan.node_changes, self.writes()), (vec![], vec![]));
    }

    /// `METHOD collection` for each write since the last call.
    fn writes(&self) -> Vec<String> {
        let line = |record: Record| {
            let collection = record.path.rsplit('/').find(|segment| segment.len() != 36).unwrap().to_owned();
            format!("{} {collection}", record.method)
        };
        self.simulator.take_records().into_iter().filter(Record::is_write).map(line).collect()
    }

    #[track_caller]
    fn only(&self, collection: &str) -> Value {
        let mut all = self.simulator.all(collection);
        assert_eq!(all.len(), 1, "{collection}: {all:?}");
        all.remove(0)
    }

    /// `PROTOCOL port > PROTOCOL member:port ...` for each listener.
    fn served(&self) -> BTreeSet<String> {
        let line = |listener: &Value| {
            let pool = self.simulator.get("pools", text(&listener["default_pool_id"])).unwrap_or_default();
            let members = self.simulator.all(&format!("members/{}", text(&pool["id"])));
            let members =
                members.iter().map(|one| format!(" {}:{}", text(&one["address"]), one["protocol_port"]));
            let members = String::from_iter(BTreeSet::from_iter(members)).replace("10.0.0", "");
            format!(
                "{} {} > {}{members}",
                text(&listener["protocol"]),
                listener["protocol_port"],
                text(&pool["protocol"])
            )
        };
        self.simulator.all("listeners").iter().map(line).collect()
    }

    /// How many there are of each thing that Services make.
    fn census(&self) -> [usize; 7] {
        [
            "loadbalancers",
            "listeners",
            "pools",
            "healthmonitors",
            "floatingips",
            "security_group_rules",
            "security_groups",
        ]
        .map(|collection| {
            self.simulator.all(collection).iter().filter(|item| item["id"] != DEFAULT_GROUP).count()
        })
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        assert_eq!(self.census(), [0; 7]);
    }

    /// Makes something in Neutron as a user would, and returns it.
    fn make(&self, kind: &str, fields: Value) -> Value {
        let target = format!("/network/v2.0/{}s", kind.replace('_', "-"));
        self.simulator.call("POST", &target, json!({kind: fields})).unwrap()[kind].take()
    }

    fn delete_balancer_by_hand(&self, service: &Service) {
        self.simulator
            .call("DELETE", &format!("{BALANCERS}/{}?cascade=true", id_of(service)), Value::Null)
            .unwrap();
    }

    fn make_floating_ip(&self, address: &str) -> Value {
        self.make(
            "floatingip",
            json!({"floating_network_id": PUBLIC_NETWORK, "floating_ip_address": address}),
        )
    }

    /// What stock makes for port 80 of Service 1, with monitors and security groups on. Returns that Service.
    fn as_stock_left_it(&self, cluster: &str) -> Service {
        let (service, name) = (service(1, &[80], &[MONITOR]), format!("kube_service_{cluster}_shop_s1"));
        let member = |node: &Node| json!({"name": node.name, "address": node.internal_ips[0], "protocol_port": 30010, "subnet_id": SUBNET});
        let pool = json!({"name": format!("pool_0_{name}"), "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN",
            "members": Value::from_iter(self.nodes.iter().map(member)),
            "healthmonitor": {"name": format!("monitor_0_{name}"), "type": "TCP", "delay": 5, "timeout": 3,
                "max_retries": 1, "max_retries_down": 3}});
        let listener = json!({"name": format!("listener_0_{name}"), "protocol": "TCP", "protocol_port": 80,
            "tags": [name], "allowed_cidrs": ["0.0.0.0/0"], "default_pool": pool});
        let origin = format!("Kubernetes external service shop/s1 from cluster {cluster}");
        let balancer = json!({"loadbalancer": {"name": name, "description": origin, "tags": [name],
            "vip_subnet_id": SUBNET, "listeners": [listener]}});
        let balancer = &self.simulator.call("POST", BALANCERS, balancer).unwrap()["loadbalancer"];
        let floating = json!({"floating_network_id": PUBLIC_NETWORK, "port_id": balancer["vip_port_id"],
            "description": format!("Floating IP for {origin}")});
        let address = self.make("floatingip", floating)["floating_ip_address"].take();
        let group = json!({"name": format!("lb-sg-{}-shop-s1", service.uid),
            "description": format!("Security Group for shop/s1 Service LoadBalancer in cluster {cluster}")});
        let group = self.make("security_group", group);
        for rule in items(&group["security_group_rules"]) {
            let target = format!("/network/v2.0/security-group-rules/{}", text(&rule["id"]));
            self.simulator.call("DELETE", &target, Value::Null).unwrap();
        }
        let rule = json!({"security_group_id": group["id"], "direction": "ingress", "protocol": "tcp",
            "port_range_min": 30010, "port_range_max": 30010, "remote_ip_prefix": "10.0.0.0/16"});
        self.make("security_group_rule", rule);
        for port in self.node_ports() {
            let groups = json!([DEFAULT_GROUP, group["id"]]);
            self.simulator.edit("ports", text(&port["id"]), |port| port["security_groups"] = groups);
        }
        let recorded = [(ID, text(&balancer["id"])), ("load-balancer-address", text(&address))];
        Service { ingress: vec![Ingress::at(text(&address))], ..annotated(service, &recorded) }
    }

    fn node_ports(&self) -> Vec<Value> {
        self.simulator
            .all("ports")
            .into_iter()
            .filter(|port| port["device_owner"] == "compute:nova")
            .collect()
    }
}
