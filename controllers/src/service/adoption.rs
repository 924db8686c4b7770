//! Telling a Service that is still as another provider left it from one that has been edited since.

use cloudgate_proto::loadbalancer::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use md5::{Digest, Md5};
use serde_json::json;

/// The condition that remembers it, since an edit can come while no controller runs.
pub const ADOPTED: &str = "LoadBalancerAdopted";
pub const REASON: &str = "Unedited";

/// Each later release must give the same text for the same Service, so the fields are named one by one.
pub fn message(service: &api::Service) -> String {
    let port =
        |port: &api::Port| json!([port.name, port.protocol, port.port, port.node_port, port.app_protocol]);
    let asked = json!([
        Vec::from_iter(&service.annotations),
        Vec::from_iter(service.ports.iter().map(port)),
        service.ip_families,
        service.client_ip_affinity,
        service.local_traffic_only,
        service.health_check_node_port,
        service.load_balancer_ip,
        service.source_ranges,
    ]);
    let digest = u128::from_be_bytes(Md5::digest(asked.to_string()).into());
    format!("Taken over from another provider, whose leftovers stay until an edit; settings {digest:032x}")
}

/// Addresses without this controller's condition are another provider's work.
pub fn is_adopted(service: &api::Service, ready: Option<&Condition>, mark: Option<&Condition>) -> bool {
    match mark {
        Some(mark) => mark.message == message(service),
        None => ready.is_none() && !service.ingress.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_text_never_changes() {
        let service = api::Service {
            annotations: [("a".into(), "1".into())].into(),
            ports: vec![api::Port { port: 80, node_port: 30_080, ..api::Port::default() }],
            ingress: vec![api::Ingress { ip: "192.0.2.1".into(), ..api::Ingress::default() }],
            ..api::Service::default()
        };
        assert!(
            message(&service).ends_with("settings 9fb477345b56320da05fc5f51b075ffb"),
            "{}",
            message(&service)
        );
    }
}
