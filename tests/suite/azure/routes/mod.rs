//! Routes: the service against the simulator in paused time, and the controller on a real kube-apiserver.

mod cluster;
mod faults;
mod ownership;
mod properties;
mod requests;
mod subnets;

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_azure::{Arm, Environment};
use cloudgate_proto::routes::v1::{route_service_server::RouteService, *};
use cloudgate_routes::{Routes, azure::Azure};
use cloudgate_runtime::Failure;
use cloudgate_simulators::azure::{GROUP, LOCATION, Settings, Simulator, network_id};
use cloudgate_tests::azure::{items, text};
use serde_json::{Value, json};
use tonic::Request;

use crate::azure::load_balancers::{cluster, config, transport};

const CLUSTER_CIDRS: [&str; 2] = ["10.244.0.0/14", "fd10::/48"];

fn table_id() -> String {
    network_id(GROUP, "routeTables/cluster-routes")
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

fn node(name: &str, ranges: &[&str], addresses: &[&str]) -> Node {
    Node {
        name: name.into(),
        pod_cidrs: strings(ranges),
        internal_ips: strings(addresses),
        ..Node::default()
    }
}

fn numbered(index: usize) -> Node {
    let (high, low) = (index / 256, index % 256);
    node(
        &format!("node-{index}"),
        &[&format!("10.{}.{low}.0/24", 244 + high)],
        &[&format!("10.224.{}.{low}", 32 + high)],
    )
}

fn route(name: &str, prefix: &str, hop: &str) -> Value {
    json!({"name": name, "properties": {"addressPrefix": prefix, "nextHopType": "VirtualAppliance", "nextHopIpAddress": hop}})
}

fn seed(simulator: &Simulator, routes: &[Value]) {
    simulator.put(&table_id(), json!({"location": LOCATION, "properties": {"routes": routes}})).unwrap();
}

/// One `name prefix hop` for each route.
fn lines(table: &Value) -> BTreeSet<String> {
    let line = |route: &Value| {
        let properties = &route["properties"];
        [&route["name"], &properties["addressPrefix"], &properties["nextHopIpAddress"]].map(text).join(" ")
    };
    items(&table["properties"]["routes"]).iter().map(line).collect()
}

fn routes(simulator: &Simulator) -> BTreeSet<String> {
    lines(&simulator.get(&table_id()).unwrap_or_default())
}

fn pruning(nodes: impl IntoIterator<Item = Node>) -> SyncRequest {
    SyncRequest {
        cluster: cluster(),
        nodes: Some(NodeList { items: nodes.into_iter().collect() }),
        prune: true,
        cluster_cidrs: strings(&CLUSTER_CIDRS),
        ..SyncRequest::default()
    }
}

struct Bed {
    simulator: Simulator,
    api: Routes<Azure>,
}

impl Bed {
    async fn new() -> Self {
        Self::with(Settings::default(), json!({})).await
    }

    async fn with(settings: Settings, changes: Value) -> Self {
        Self::on(Simulator::with_cluster(settings).unwrap(), changes).await
    }

    async fn on(simulator: Simulator, changes: Value) -> Self {
        let config = config(&changes);
        let arm = Arm::connect(&config, &Environment::default(), transport(&simulator)).await.unwrap();
        Self { api: Routes::new(Azure::new(&config, arm)), simulator }
    }

    /// The nodes that failed, by name.
    async fn send(&self, request: SyncRequest) -> Result<BTreeMap<String, Failure>, Failure> {
        let names =
            Vec::from_iter(request.nodes.iter().flat_map(|list| &list.items).map(|node| node.name.clone()));
        let results = self.api.sync(Request::new(request)).await?.into_inner().results;
        assert!(results.iter().map(|result| &result.name).eq(&names));
        Ok(results.into_iter().filter_map(|result| Some((result.name, result.error?.into()))).collect())
    }

    async fn sync(&self, nodes: impl IntoIterator<Item = Node>) -> BTreeMap<String, Failure> {
        self.send(pruning(nodes)).await.unwrap()
    }

    async fn sync_all(&self, nodes: impl IntoIterator<Item = Node>) {
        assert_eq!(self.sync(nodes).await, BTreeMap::new());
    }

    async fn plan(&self, nodes: impl IntoIterator<Item = Node>) -> PlanResponse {
        let SyncRequest { cluster, nodes, prune, cluster_cidrs, deleted_nodes, .. } = pruning(nodes);
        self.api
            .plan(Request::new(PlanRequest { cluster, nodes, prune, cluster_cidrs, deleted_nodes }))
            .await
            .unwrap()
            .into_inner()
    }

    async fn create(&self, node: Node) -> Result<(), Failure> {
        self.api
            .create(Request::new(CreateRequest { cluster: cluster(), node: Some(node), order: None }))
            .await?;
        Ok(())
    }

    async fn delete(&self, node: Node) -> Result<(), Failure> {
        let request = DeleteRequest {
            cluster: cluster(),
            node_name: node.name,
            pod_cidrs: node.pod_cidrs,
            order: None,
        };
        self.api.delete(Request::new(request)).await?;
        Ok(())
    }

    fn routes(&self) -> BTreeSet<String> {
        routes(&self.simulator)
    }

    /// How many writes were tried since the last call.
    fn writes(&self) -> usize {
        self.simulator.take_records().iter().filter(|record| record.is_write()).count()
    }
}
