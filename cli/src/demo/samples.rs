//! The demo's Services and nodes, with what an API server would have filled in.

use cloudgate_proto::loadbalancer::v1::{Node, NodeList, Port, Service};

const EXAMPLES: &str = include_str!("../../../examples/services.yaml");

fn admitted(mut service: Service, number: u16) -> Service {
    service.namespace = "default".into();
    service.uid = format!("{number:08x}-0000-4000-8000-000000000000");
    let mut node_ports = 30_000 + 10 * i32::from(number)..;
    service.ports.iter_mut().zip(&mut node_ports).for_each(|(port, node_port)| port.node_port = node_port);
    service.health_check_node_port = if service.local_traffic_only { node_ports.start } else { 0 };
    service
}

pub fn examples() -> anyhow::Result<Vec<Service>> {
    let objects: Vec<k8s_openapi::api::core::v1::Service> = serde_saphyr::from_multiple(EXAMPLES)?;
    Ok(objects
        .iter()
        .zip(1..)
        .map(|(object, number)| admitted(cloudgate_controllers::service::describe(object), number))
        .collect())
}

pub fn plain(index: u16) -> Service {
    let ports = vec![Port { port: 80, ..Port::default() }];
    admitted(Service { name: format!("shop-{index}"), ports, ..Service::default() }, 100 + index)
}

pub fn mistaken() -> Service {
    let annotation =
        ("service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout".into(), "forever".into());
    Service { annotations: [annotation].into(), ..plain(99) }
}

pub fn nodes() -> NodeList {
    let node = |index| Node {
        name: format!("node-{index}"),
        internal_ips: vec![format!("10.224.16.{index}")],
        ..Node::default()
    };
    NodeList { items: (0..3).map(node).collect(), ..NodeList::default() }
}
