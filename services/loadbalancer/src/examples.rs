//! What the planners' tests share: a small cluster, and plans as text.

use cloudgate_proto::{
    common::v1::{Change, Cluster},
    loadbalancer::v1::{Node, Port, Service},
};

use crate::Nodes;

pub fn cluster() -> Cluster {
    Cluster {
        name: "prod".into(),
        id: "99999999-0000-4000-8000-000000000000".into(),
        stored_id: "id".into(),
        ..Cluster::default()
    }
}

pub fn nodes() -> Nodes {
    let node = Node { name: "node-0".into(), internal_ips: vec!["10.0.0.2".into()], ..Node::default() };
    Nodes { items: vec![node], ..Nodes::default() }
}

/// The Service `shop/web`. Its node port is 30000 more than its port.
pub fn web(port: i32, annotations: &[(&str, &str)]) -> Service {
    Service {
        namespace: "shop".into(),
        name: "web".into(),
        uid: "11111111-1111-4111-8111-111111111111".into(),
        ports: vec![Port { port, node_port: 30000 + port, ..Port::default() }],
        annotations: annotations.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        ..Service::default()
    }
}

/// One line of a plan, such as `2. create probes/WEB-TCP-80`. `WEB` stands for the name that the UID gives.
pub fn line(phase: usize, change: &Change) -> String {
    let action = change.action().as_str_name().trim_start_matches("ACTION_").to_lowercase();
    let path = Vec::from_iter(change.resource.split('/'));
    let resource = path[path.len().saturating_sub(2)..].join("/");
    format!("{phase}. {action} {}", resource.replace("a1111111111114111811111111111111", "WEB"))
}

#[track_caller]
pub fn assert_plan(plan: &[String], expected: &str) {
    let expected = Vec::from_iter(expected.lines().map(str::trim).filter(|line| !line.is_empty()));
    assert!(plan == expected, "the plan is:\n{}", plan.join("\n"));
}
