//! The checks that hold on every cloud.

use std::collections::BTreeSet;

pub use cloudgate_common::validate::cluster;
use cloudgate_common::validate::length;
use cloudgate_proto::{
    common::v1::{Cluster, ClusterObjects},
    routes::v1::{self as api, NodeList, NodeResult},
};
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use crate::{Node, Request, evidence::Inquiry};

const MAX_NAME_BYTES: usize = 253;

fn name(field: &str, name: &str) -> Result<String, Failure> {
    let is_valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    if !is_valid {
        return Err(Failure::invalid(field, format!("{name:?} is not the name of a Node")));
    }
    Ok(name.to_ascii_lowercase())
}

fn ranges(field: &str, texts: &[String]) -> Result<Vec<IpNet>, Failure> {
    length(field, texts.len())?;
    let parse = |text: &String| {
        text.parse().map_err(|_| Failure::invalid(field, format!("{text:?} is not a CIDR range")))
    };
    texts.iter().map(parse).collect()
}

fn pod_ranges(field: &str, texts: &[String]) -> Result<Vec<IpNet>, Failure> {
    let ranges = ranges(field, texts)?;
    match ranges.iter().find(|range| **range != range.trunc()) {
        Some(range) => Err(Failure::invalid(field, format!("{range} has host bits set"))),
        None => Ok(ranges),
    }
}

fn node(field: &str, node: api::Node) -> Result<Node, Failure> {
    let name = name(&format!("{field}.name"), &node.name)?;
    let ranges_field = format!("{field}.pod_cidrs");
    let ranges = pod_ranges(&ranges_field, &node.pod_cidrs)?;
    if BTreeSet::from_iter(ranges.iter().map(|range| range.addr().is_ipv4())).len() < ranges.len() {
        return Err(Failure::invalid(&ranges_field, "has two ranges of one address family"));
    }
    let address = |text: &String| {
        let problem =
            |_| Failure::invalid(&format!("{field}.internal_ips"), format!("{text:?} is no IP address"));
        text.parse().map_err(problem)
    };
    let addresses = node.internal_ips.iter().map(address).collect::<Result<_, _>>()?;
    Ok(Node {
        name,
        uid: node.uid,
        machine: node.machine,
        ranges,
        addresses,
        labels: node.labels.into_iter().collect(),
    })
}

pub fn inquiry(cluster_field: Option<Cluster>, objects: Option<ClusterObjects>) -> Result<Inquiry, Failure> {
    let objects = cloudgate_common::validate::objects(objects)?;
    Ok(Inquiry {
        cluster: cluster(cluster_field)?,
        cluster_ranges: ranges("objects.cluster_cidrs", &objects.cluster_cidrs)?,
        nodes: objects.nodes,
    })
}

pub fn create(cluster_field: Option<Cluster>, node_field: Option<api::Node>) -> Result<Request, Failure> {
    let cluster = cluster(cluster_field)?;
    let node = node("node", node_field.ok_or_else(|| Failure::invalid("node", "must be set"))?)?;
    if node.ranges.is_empty() {
        return Err(Failure::invalid("node.pod_cidrs", "must not be empty"));
    }
    Ok(Request { cluster, nodes: vec![node], ..Request::default() })
}

pub fn delete(cluster_field: Option<Cluster>, node_name: &str, cidrs: &[String]) -> Result<Request, Failure> {
    let cluster = cluster(cluster_field)?;
    let name = name("node_name", node_name)?;
    let ranges = pod_ranges("pod_cidrs", cidrs)?;
    if ranges.is_empty() {
        return Err(Failure::invalid("pod_cidrs", "must not be empty"));
    }
    let nodes = vec![Node { name, ranges, ..Node::default() }];
    Ok(Request { cluster, nodes, delete: true, ..Request::default() })
}

/// The request for the valid nodes, and a result for every node, which is an error for the others.
pub fn sync(
    cluster_field: Option<Cluster>,
    list: Option<NodeList>,
    prune: bool,
    cluster_cidrs: &[String],
) -> Result<(Request, Vec<NodeResult>), Failure> {
    let mut request = Request { cluster: cluster(cluster_field)?, ..Request::default() };
    let items = list.ok_or_else(|| Failure::invalid("nodes", "must be set"))?.items;
    length("nodes", items.len())?;
    let within = ranges("cluster_cidrs", cluster_cidrs)?;
    if prune && within.is_empty() {
        return Err(Failure::invalid("cluster_cidrs", "must be set when prune is"));
    }
    // Any route could belong to a node whose name is unusable.
    if prune && !items.is_empty() && items.iter().all(|item| name("", &item.name).is_ok()) {
        request.prune_within = within.clone();
    }
    request.cluster_ranges = within;
    let mut results = Vec::new();
    let mut seen = BTreeSet::new();
    for item in items {
        let name = item.name.clone();
        let key = item.name.to_ascii_lowercase();
        let checked = if seen.insert(key.clone()) {
            node("nodes.items", item)
        } else {
            Err(Failure::invalid("nodes.items.name", format!("{name:?} is listed twice")))
        };
        let error = checked.map(|node| request.nodes.push(node)).err();
        request.spared.extend(error.is_some().then_some(key));
        results.push(NodeResult { name, error: error.map(Into::into), ..NodeResult::default() });
    }
    Ok((request, results))
}

/// One that is described wrongly never had a route, and is left out.
pub fn add_deleted_nodes(
    request: &mut Request,
    items: Vec<api::Node>,
    are_last: bool,
) -> Result<(), Failure> {
    length("deleted_nodes", items.len())?;
    request.deleted_nodes = items.into_iter().filter_map(|item| node("deleted_nodes", item).ok()).collect();
    let deleted_ranges = request.deleted_nodes.iter().flat_map(|node| node.ranges.iter().copied());
    let is_inside = |range: &IpNet| request.cluster_ranges.iter().any(|all| all.contains(range));
    let (inside, outside): (Vec<IpNet>, Vec<IpNet>) = deleted_ranges.partition(is_inside);
    if are_last {
        // An empty list of nodes says nothing about any other range.
        request.prune_within = inside;
    } else if request.prune_within.is_empty() {
        return Ok(());
    }
    // A node is routed wherever its range lies, so its route must go wherever that lies too.
    request.prune_within.extend(&outside);
    request.cluster_ranges.extend(outside);
    Ok(())
}
