//! The checks that hold on every cloud.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use cloudgate_common::validate::at_most;
pub use cloudgate_common::validate::{cluster, length};
use cloudgate_proto::{
    common::v1::{Cluster, Order},
    loadbalancer::v1::{NodeList, Protocol, Service},
};
use cloudgate_runtime::Failure;

use crate::{Nodes, Request};

const MAX_PORTS: usize = 1_500;
/// Kubernetes' own limit, so no real Service is kept from being deleted by it.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub fn nodes(list: NodeList, order: Option<Order>) -> Result<Arc<Nodes>, Failure> {
    length("nodes", list.items.len() + list.excluded.len() + list.draining.len())?;
    length("nodes.departed", list.departed.len())?;
    for node in &list.items {
        if node.name.is_empty() {
            return Err(Failure::invalid("nodes.items.name", "must be set"));
        }
        if let Some(bad) = node.internal_ips.iter().find(|address| address.parse::<IpAddr>().is_err()) {
            return Err(Failure::invalid(
                "nodes.items.internal_ips",
                format!("{bad:?} of {} is no IP address", node.name),
            ));
        }
    }
    Ok(Arc::new(Nodes {
        items: list.items,
        excluded: list.excluded,
        draining: list.draining,
        departed: list.departed,
        keeps_leftovers: list.keeps_leftovers,
        order: order.unwrap_or_default(),
    }))
}

pub fn uid(field: &str, uid: &str) -> Result<(), Failure> {
    let is_uuid = uid.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && uid.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    if is_uuid { Ok(()) } else { Err(Failure::invalid(field, "must be a UUID, as in metadata.uid")) }
}

/// Checks a Service's size and what names it. Resources are matched by these, so a partial one could match another's.
pub fn identity(field: &str, service: &Service) -> Result<(), Failure> {
    uid(&format!("{field}.uid"), &service.uid)?;
    for (part, text) in [("namespace", &service.namespace), ("name", &service.name)] {
        let is_label = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if !is_label || !(1..=63).contains(&text.len()) {
            return Err(Failure::invalid(
                &format!("{field}.{part}"),
                "must be 1 to 63 lower-case letters, digits or hyphens",
            ));
        }
    }
    if service.annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>()
        > MAX_ANNOTATION_BYTES
    {
        let problem = format!("are larger than the limit of {} KiB", MAX_ANNOTATION_BYTES >> 10);
        return Err(Failure::invalid(&format!("{field}.annotations"), problem));
    }
    Ok(())
}

pub fn live(services: Vec<Service>) -> Result<Vec<Service>, Failure> {
    length("services", services.len())?;
    services.iter().try_for_each(|service| identity("services", service))?;
    Ok(services)
}

pub fn request(
    cluster_field: Option<Cluster>,
    service: Option<Service>,
    peers: Vec<Service>,
    nodes: Option<Arc<Nodes>>,
    delete: bool,
) -> Result<Request, Failure> {
    let cluster = cluster(cluster_field)?;
    let service = service.ok_or_else(|| Failure::invalid("service", "must be set"))?;
    identity("service", &service)?;
    length("peers", peers.len())?;
    peers.iter().try_for_each(|peer| identity("peers", peer))?;
    if !delete {
        ports(&service)?;
    }
    Ok(Request { cluster, service, peers, nodes, published_addresses: Arc::default(), delete })
}

fn ports(service: &Service) -> Result<(), Failure> {
    const FIELD: &str = "service.ports";
    at_most(FIELD, service.ports.len(), MAX_PORTS)?;
    if service.ports.is_empty() {
        return Err(Failure::invalid(FIELD, "must not be empty"));
    }
    let mut seen = BTreeSet::new();
    for port in &service.ports {
        if !(1..=65535).contains(&port.port) || !(0..=65535).contains(&port.node_port) {
            return Err(Failure::invalid(
                FIELD,
                format!("port {} or its node port is out of range", port.port),
            ));
        }
        let protocol = match Protocol::try_from(port.protocol) {
            Ok(Protocol::Unspecified) => Protocol::Tcp,
            Ok(protocol) => protocol,
            Err(_) => {
                return Err(Failure::invalid(FIELD, format!("port {} has an unknown protocol", port.port)));
            }
        };
        if !seen.insert((protocol, port.port)) {
            return Err(Failure::invalid(FIELD, format!("port {} is listed twice", port.port)));
        }
    }
    if service.local_traffic_only && !(1..=65535).contains(&service.health_check_node_port) {
        return Err(Failure::invalid(
            "service.health_check_node_port",
            "must be a port when local_traffic_only is set",
        ));
    }
    Ok(())
}
