//! Telling a Service that is still as another provider left it from one that has been edited since.

use cloudgate_proto::loadbalancer::v1 as api;
use k8s_openapi::{
    api::core::v1::Service,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use md5::{Digest, Md5};
use serde_json::json;

use super::convert::Tracked;

/// The condition that remembers it, since an edit can come while no controller runs.
pub const ADOPTED: &str = "LoadBalancerAdopted";

/// Each later release must give the same text for the same Service, so the fields are named one by one.
fn message(service: &api::Service) -> String {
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

pub fn condition(service: &api::Service, since: Time) -> Condition {
    Condition {
        type_: ADOPTED.into(),
        status: "True".into(),
        reason: "Unedited".into(),
        message: message(service),
        last_transition_time: since,
        observed_generation: None,
    }
}

/// Gives a Service the condition that a takeover would, so that a preview can tell an edit of it.
pub fn as_taken_over(mut object: Service) -> Service {
    let tracked = Tracked::of(&object);
    if tracked.service.adopted && !tracked.is_marked_adopted {
        let conditions = object.status.get_or_insert_default().conditions.get_or_insert_default();
        conditions.push(condition(&tracked.service, Time(Timestamp::now())));
    }
    object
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
