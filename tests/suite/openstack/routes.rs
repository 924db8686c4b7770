//! Routes on a Neutron router.

use std::{collections::BTreeSet, sync::Arc};

use cloudgate_proto::{
    common::v1::Cluster,
    routes::v1::{route_service_server::RouteService, *},
};
use cloudgate_routes::{Routes, openstack::Neutron};
use cloudgate_simulators::openstack::*;
use cloudgate_tests::{
    azure::{items, text},
    openstack::in_process,
};
use serde_json::json;
use tonic::{Code, Request};

use super::writes;

struct Bed {
    simulator: Simulator,
    api: Routes<Neutron>,
    servers: Vec<Instance>,
}

fn cluster() -> Option<Cluster> {
    Some(Cluster { name: "prod".into(), ..Default::default() })
}

fn cluster_cidrs() -> Vec<String> {
    vec!["10.244.0.0/16".into(), "fd00:244::/48".into()]
}

fn add_route(simulator: &Simulator, destination: &str, next_hop: &str) {
    let mut routes = items(&simulator.get("routers", ROUTER).unwrap()["routes"]).to_vec();
    routes.push(json!({"destination": destination, "nexthop": next_hop}));
    simulator
        .call("PUT", &format!("/network/v2.0/routers/{ROUTER}"), json!({"router": {"routes": routes}}))
        .unwrap();
}

fn set_pair(simulator: &Simulator, port: &str, range: &str) {
    let body = json!({"port": {"allowed_address_pairs": [{"ip_address": range}]}});
    simulator.call("PUT", &format!("/network/v2.0/ports/{port}"), body).unwrap();
}

impl Bed {
    /// The servers' addresses are 10.0.0.2 and up.
    fn new(settings: Settings, count: usize) -> Self {
        let simulator = Simulator::new(settings);
        let add =
            |index| simulator.add_server_with(json!({"name": format!("node-{index}")}), &[SUBNET, SUBNET_V6]);
        let servers = (0..count).map(|index| add(index).unwrap()).collect();
        let (config, cloud) = in_process(&simulator, &format!("[Route]\nrouter-id={ROUTER}"));
        Self { api: Routes::new(Neutron::new(&config, cloud)), simulator, servers }
    }

    /// A service that remembers nothing, on the same router.
    fn restarted(&self) -> Self {
        let (config, cloud) = in_process(&self.simulator, &format!("[Route]\nrouter-id={ROUTER}"));
        let api = Routes::new(Neutron::new(&config, cloud));
        Self { api, simulator: self.simulator.clone(), servers: self.servers.clone() }
    }

    fn nodes(&self) -> Vec<Node> {
        let node = |(index, server): (usize, &Instance)| Node {
            name: format!("node-{index}"),
            pod_cidrs: vec![format!("10.244.{index}.0/24")],
            internal_ips: vec![server.address.clone()],
            ..Default::default()
        };
        self.servers.iter().enumerate().map(node).collect()
    }

    /// The reason of each failure.
    async fn sync(&self, nodes: &[Node]) -> Vec<String> {
        let nodes = Some(NodeList { items: nodes.into() });
        let request = SyncRequest {
            cluster: cluster(),
            nodes,
            prune: true,
            cluster_cidrs: cluster_cidrs(),
            ..Default::default()
        };
        let reply = self.api.sync(Request::new(request)).await.unwrap().into_inner();
        let failed = reply
            .results
            .into_iter()
            .filter_map(|result| Some(format!("{} {}", result.name, result.error?.reason)));
        failed.chain(reply.prune_error.map(|error| error.reason)).collect()
    }

    async fn plan(&self, nodes: &[Node]) -> Vec<String> {
        let nodes = Some(NodeList { items: nodes.into() });
        let request = PlanRequest {
            cluster: cluster(),
            nodes,
            prune: true,
            cluster_cidrs: cluster_cidrs(),
            ..Default::default()
        };
        let changes = self.api.plan(Request::new(request)).await.unwrap().into_inner().changes;
        changes.into_iter().flat_map(|change| change.details).collect()
    }

    fn routes(&self) -> Vec<String> {
        let router = self.simulator.get("routers", ROUTER).unwrap();
        let routes = items(&router["routes"])
            .iter()
            .map(|route| format!("{} {}", text(&route["destination"]), text(&route["nexthop"])));
        BTreeSet::from_iter(routes).into_iter().collect()
    }

    fn pairs(&self, index: usize) -> Vec<String> {
        let port = self.simulator.get("ports", &self.servers[index].port).unwrap();
        items(&port["allowed_address_pairs"]).iter().map(|pair| text(&pair["ip_address"]).into()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn all_routes_take_one_write_and_what_others_write_meanwhile_stays() {
    for atomic_routes in [true, false] {
        let bed = Bed::new(Settings { atomic_routes, ..Settings::default() }, 40);
        let mut nodes = bed.nodes();
        nodes[0].pod_cidrs.push("fd00:244::/64".into());
        nodes[0].internal_ips.push("fd00:1::2".into());
        let open = json!({"port": {"port_security_enabled": false, "security_groups": []}});
        bed.simulator.call("PUT", &format!("/network/v2.0/ports/{}", bed.servers[1].port), open).unwrap();
        let port = bed.servers[0].port.clone();
        let meddle = move |simulator: &Simulator| {
            add_route(simulator, "172.16.0.0/12", "10.0.0.99");
            set_pair(simulator, &port, "10.0.0.100");
        };
        bed.simulator.inject(Fault::on("PUT", "/routers/", Effect::Before(Arc::new(meddle))).times(1));

        assert!(bed.sync(&nodes).await.is_empty());
        let routed = writes(&bed.simulator).iter().filter(|write| write.contains("/routers/")).count();
        assert_eq!((routed, bed.routes().len()), (if atomic_routes { 1 } else { 2 }, 42));
        assert_eq!(
            (bed.pairs(0), bed.pairs(1).len()),
            (["10.0.0.100", "10.244.0.0/24", "fd00:244::/64"].map(Into::into).into(), 0)
        );
        assert!(bed.sync(&nodes).await.is_empty() && writes(&bed.simulator).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_takeover_writes_nothing_and_drift_is_shown_and_repaired() {
    let bed = Bed::new(Settings::default(), 2);
    let mut nodes = bed.nodes();
    // Stock keeps a route to any address of the node.
    nodes[1].internal_ips.insert(0, "10.0.9.9".into());
    for (index, server) in bed.servers.iter().enumerate() {
        add_route(&bed.simulator, &nodes[index].pod_cidrs[0], &server.address);
        set_pair(&bed.simulator, &server.port, ["10.244.0.0/24", "10.244.0.0/16"][index]);
    }
    assert!(bed.plan(&nodes).await.is_empty() && bed.sync(&nodes).await.is_empty());

    set_pair(&bed.simulator, &bed.servers[0].port, "10.0.0.100");
    add_route(&bed.simulator, "10.244.1.0/24", "10.0.0.99");
    assert_eq!(
        bed.plan(&nodes).await,
        ["nexthop: 10.0.0.99 -> none", "allowed_address_pairs: none -> 10.244.0.0/24"]
    );
    assert!(writes(&bed.simulator).is_empty() && bed.sync(&nodes).await.is_empty());
    assert_eq!(bed.routes(), ["10.244.0.0/24 10.0.0.2", "10.244.1.0/24 10.0.0.3"]);
    assert_eq!(bed.pairs(0), ["10.0.0.100", "10.244.0.0/24"]);
}

#[tokio::test(start_paused = true)]
async fn a_blackhole_is_listed_and_removed_and_a_users_route_stays() {
    let bed = Bed::new(Settings::default(), 3);
    let mut nodes = bed.nodes();
    bed.sync(&nodes).await;
    add_route(&bed.simulator, "10.0.0.0/8", "10.0.0.99");
    bed.simulator.delete_server(&bed.servers[2].id).unwrap();
    let listed =
        bed.api.list(Request::new(ListRequest { cluster: cluster() })).await.unwrap().into_inner().routes;
    let listed = Vec::from_iter(listed.iter().map(|route| (&*route.node_name, route.blackhole)));
    assert_eq!(listed, [("node-0", false), ("node-1", false), ("", true), ("", true)]);

    // Neither an empty list nor a node that is described wrongly costs a route.
    let garbled = Node { internal_ips: vec!["nonsense".into()], ..nodes[1].clone() };
    assert!(bed.sync(&[]).await.is_empty() && bed.sync(&[nodes[0].clone(), garbled]).await.len() == 1);
    assert_eq!(bed.routes().len(), 4);

    nodes.pop();
    nodes[1].pod_cidrs = vec!["10.244.9.0/24".into()];
    assert!(bed.sync(&nodes).await.is_empty());
    assert_eq!(bed.routes(), ["10.0.0.0/8 10.0.0.99", "10.244.0.0/24 10.0.0.2", "10.244.9.0/24 10.0.0.3"]);
    assert_eq!(bed.pairs(1), ["10.244.9.0/24"]);

    for (node, left) in [("node-1", 3), ("node-0", 2)] {
        let request = DeleteRequest {
            cluster: cluster(),
            node_name: node.into(),
            pod_cidrs: nodes[0].pod_cidrs.clone(),
            order: None,
        };
        bed.api.delete(Request::new(request)).await.unwrap();
        assert_eq!((bed.routes().len(), bed.pairs(0).len()), (left, left - 2));
    }
}

#[tokio::test(start_paused = true)]
async fn each_route_fails_alone() {
    let bed = Bed::new(Settings { max_routes: 5, ..Settings::default() }, 8);
    let mut nodes = bed.nodes();
    nodes[0].internal_ips = vec!["192.168.0.1".into()];
    bed.simulator.inject(Fault::on("PUT", "/routers/", Effect::Refuse(400)).with_body("10.244.1.0/24"));
    bed.simulator.inject(Fault::on("PUT", &bed.servers[2].port, Effect::Refuse(403)));
    assert_eq!(
        bed.sync(&nodes).await,
        ["node-0 NoNodePort", "node-1 CloudRefused", "node-2 CloudAccessDenied", "node-7 QuotaExceeded"]
    );
    bed.simulator.clear_faults();
    assert_eq!(bed.sync(&nodes).await, ["node-0 NoNodePort", "node-1 QuotaExceeded", "node-7 QuotaExceeded"]);
    assert_eq!((bed.routes().len(), bed.pairs(2).len(), bed.pairs(7).len()), (5, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_nodes_that_fit_are_routed_whether_or_not_neutron_states_its_limit() {
    for (has_route_quota, max_writes) in [(true, 10), (false, 2)] {
        let bed = Bed::new(Settings { max_routes: 30, has_route_quota, ..Settings::default() }, 41);
        let failures = bed.sync(&bed.nodes()).await;
        assert!(failures.iter().all(|failure| failure.ends_with(" QuotaExceeded")), "{failures:?}");
        assert_eq!((bed.routes().len(), failures.len()), (30, 11));
        let writes = writes(&bed.simulator).iter().filter(|write| write.contains("/routers/")).count();
        assert!(writes <= max_writes, "{writes}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_router_there_are_no_routes_and_a_wrong_one_is_named() {
    for (extra, code) in [("", Code::Unimplemented), ("[Route]\nrouter-id=typo", Code::FailedPrecondition)] {
        let (config, cloud) = in_process(&Simulator::new(Settings::default()), extra);
        let api = Routes::new(Neutron::new(&config, cloud));
        let status = api.list(Request::new(ListRequest { cluster: cluster() })).await.unwrap_err();
        assert!(status.code() == code && status.message().contains("[Route] router-id"), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn clusters_that_share_a_router_and_a_range_leave_each_others_routes() {
    let first = Bed::new(Settings::default(), 3);
    let mut nodes = first.nodes();
    let second = first.restarted();
    assert!(first.sync(&nodes[..1]).await.is_empty() && second.sync(&nodes[1..2]).await.is_empty());
    assert!(first.sync(&nodes[..1]).await.is_empty());
    nodes[2].pod_cidrs = nodes[0].pod_cidrs.clone();
    assert_eq!(second.sync(&nodes[1..]).await, ["node-2 RouteConflict"]);
    assert_eq!(first.routes(), ["10.244.0.0/24 10.0.0.2", "10.244.1.0/24 10.0.0.3"]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_nodes_route_goes_at_once_but_after_a_restart_not_on_a_guess() {
    let bed = Bed::new(Settings::default(), 3);
    let nodes = bed.nodes();
    bed.sync(&nodes).await;
    bed.sync(&nodes[..2]).await;
    assert_eq!((bed.routes().len(), bed.pairs(2).len()), (2, 0));
    let bed = bed.restarted();
    bed.sync(&nodes[..1]).await;
    assert_eq!(bed.routes().len(), 2);
    bed.simulator.delete_server(&bed.servers[1].id).unwrap();
    bed.sync(&nodes[..1]).await;
    assert_eq!(bed.routes().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_stale_route_to_an_address_that_another_machine_has_got_yields_to_a_node() {
    let bed = Bed::new(Settings::default(), 2);
    add_route(&bed.simulator, "10.244.0.0/24", &bed.servers[1].address);
    assert!(bed.sync(&bed.nodes()[..1]).await.is_empty());
    assert_eq!(bed.routes(), ["10.244.0.0/24 10.0.0.2"]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_never_saw_them_removes_a_deleted_nodes_route_and_reports_an_unknown_machines() {
    let first = Bed::new(Settings::default(), 3);
    let nodes = first.nodes();
    first.sync(&nodes).await;
    add_route(&first.simulator, "192.168.0.0/24", &first.servers[1].address);
    let bed = first.restarted();
    let left = Some(NodeList { items: nodes[..1].into() });
    let request = SyncRequest {
        cluster: cluster(),
        nodes: left.clone(),
        prune: true,
        cluster_cidrs: cluster_cidrs(),
        deleted_nodes: nodes[2..].into(),
        order: None,
    };
    bed.api.sync(Request::new(request)).await.unwrap();
    assert_eq!(bed.routes(), ["10.244.0.0/24 10.0.0.2", "10.244.1.0/24 10.0.0.3", "192.168.0.0/24 10.0.0.3"]);
    assert_eq!(bed.pairs(2), [""; 0]);

    let request = PlanRequest {
        cluster: cluster(),
        nodes: left,
        prune: true,
        cluster_cidrs: cluster_cidrs(),
        ..Default::default()
    };
    let warnings = bed.api.plan(Request::new(request)).await.unwrap().into_inner().warnings;
    assert_eq!(Vec::from_iter(warnings.iter().map(|warning| &warning.reason)), ["UnclaimedRoute"]);
    assert!(
        warnings[0].message.contains("10.244.1.0/24") && warnings[0].message.contains(&bed.servers[1].id)
    );
}

#[tokio::test(start_paused = true)]
async fn a_deleted_nodes_route_stays_once_another_server_has_its_address() {
    let first = Bed::new(Settings::default(), 3);
    let mut nodes = first.nodes();
    first.sync(&nodes).await;
    nodes[1].machine = "00000000-0000-4000-8000-00000000dead".into();
    nodes[2].machine =
        text(&first.simulator.get("ports", &first.servers[2].port).unwrap()["device_id"]).into();
    let bed = first.restarted();
    let request = SyncRequest {
        cluster: cluster(),
        nodes: Some(NodeList { items: nodes[..1].into() }),
        prune: true,
        cluster_cidrs: cluster_cidrs(),
        deleted_nodes: nodes[1..].into(),
        order: None,
    };
    bed.api.sync(Request::new(request)).await.unwrap();
    assert_eq!(bed.routes(), ["10.244.0.0/24 10.0.0.2", "10.244.1.0/24 10.0.0.3"]);
}

#[tokio::test(start_paused = true)]
async fn empty_lists_cost_no_route() {
    let bed = Bed::new(Settings::default(), 3);
    assert_eq!(bed.sync(&bed.nodes()).await, [""; 0]);
    let stranger = bed.simulator.add_server_with(json!({"name": "of-another-cluster"}), &[SUBNET]).unwrap();
    add_route(&bed.simulator, "10.244.200.0/24", &stranger.address);
    let before = bed.routes();
    bed.simulator.inject(Fault::on("GET", "", Effect::EmptyList));
    for bed in [&bed, &bed.restarted()] {
        let nodes = Some(NodeList { items: bed.nodes() });
        let cluster_cidrs = cluster_cidrs();
        let request =
            SyncRequest { cluster: cluster(), nodes, prune: true, cluster_cidrs, ..Default::default() };
        let _ = bed.api.sync(Request::new(request)).await;
        assert_eq!(bed.routes(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_no_node_is_known_to_have_had_stays_inside_the_clusters_ranges() {
    let bed = Bed::new(Settings::default(), 2);
    add_route(&bed.simulator, "10.244.50.0/24", "10.0.0.250");
    add_route(&bed.simulator, "10.244.51.0/24", &bed.servers[0].address);
    assert!(bed.sync(&bed.nodes()).await.is_empty());
    assert_eq!(bed.routes().len(), 4);

    let former = Node {
        pod_cidrs: vec!["10.244.50.0/24".into()],
        internal_ips: vec!["10.0.0.250".into()],
        name: "former".into(),
        ..Default::default()
    };
    let request = SyncRequest {
        cluster: cluster(),
        nodes: Some(NodeList { items: bed.nodes() }),
        prune: true,
        cluster_cidrs: cluster_cidrs(),
        deleted_nodes: vec![former],
        order: None,
    };
    bed.api.sync(Request::new(request)).await.unwrap();
    assert!(bed.routes().len() == 3 && !bed.routes().concat().contains("10.244.50."), "{:?}", bed.routes());
}

#[tokio::test(start_paused = true)]
async fn a_new_range_takes_no_traffic_from_a_node_or_its_pods() {
    let bed = Bed::new(Settings::default(), 2);
    let mut nodes = bed.nodes();
    assert!(bed.sync(&nodes[1..]).await.is_empty());
    for range in ["10.244.1.128/25", "10.244.0.0/23", "10.0.0.0/24"] {
        nodes[0].pod_cidrs = vec![range.into()];
        assert_eq!(bed.sync(&nodes).await, ["node-0 RouteConflict"]);
        assert_eq!(bed.routes().len(), 1);
    }
}
