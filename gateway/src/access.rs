//! Who may call what, and which replica gets it. Both follow from a call's path alone.

use cloudgate_proto::loadbalancer::v1::HTTP_SERVICE_NAME;
use cloudgate_runtime::{call, replicas::Spread, tls::Identity};

const READ_KEYS: &str = "ReadAccountKeys";
const REFLECTION: [&str; 2] =
    ["grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"];

/// Methods that change nothing and return no secret are named so.
fn only_looks(method: &str) -> bool {
    method == "Describe" || ["Get", "BatchGet", "List", "Plan"].iter().any(|verb| method.starts_with(verb))
}

/// Whatever is not named here is refused.
pub fn allows(caller: Identity, path: &str) -> bool {
    use Identity::*;
    let (service, method) = call::split(path);
    match (caller, Identity::serving(service)) {
        (Controller, Some(LoadBalancer | Routes | Instances)) | (Csi, Some(Storage)) => true,
        (CsiDisk, Some(Storage)) => method != READ_KEYS,
        (Ingress, Some(LoadBalancer)) => service == HTTP_SERVICE_NAME || method == "Describe",
        (Debug, Some(_)) => only_looks(method),
        (Debug, None) if REFLECTION.contains(&service) => true,
        (Controller | Csi | CsiDisk | Ingress | Debug | Bootstrap, None) => service == call::HEALTH,
        _ => false,
    }
}

pub fn spread(path: &str) -> Spread {
    match call::split(path).1 {
        "Fence" => Spread::All,
        method if only_looks(method) || method == READ_KEYS => Spread::Any,
        // Writes batch only if they meet in one process.
        _ => Spread::Oldest,
    }
}
