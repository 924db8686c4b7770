//! Who may call what, and which replica gets it. Both follow from a call's path alone.

use cloudgate_proto::loadbalancer::v1::HTTP_SERVICE_NAME;
use cloudgate_runtime::{
    call::{self, only_looks},
    replicas::Spread,
    tls::Identity,
};

const READ_KEYS: &str = "ReadAccountKeys";
const ACCOUNT_METHODS: [&str; 3] = [READ_KEYS, "EnsureAccount", "ListAccounts"];
/// The others act on the whole cluster, which only its own controller knows.
const CLIENT_METHODS: [&str; 7] = ["Describe", "Get", "Plan", "PlanMany", "Ensure", "EnsureMany", "Delete"];

/// Whatever is not named here is refused.
pub fn allows(caller: Identity, path: &str) -> bool {
    use Identity::*;
    let (service, method) = call::split(path);
    match (caller, Identity::serving(service)) {
        (Controller, Some(LoadBalancer | Routes | Instances)) => service != HTTP_SERVICE_NAME,
        (Csi, Some(Storage)) => true,
        (CsiDisk, Some(Storage)) => !ACCOUNT_METHODS.contains(&method),
        (Ingress, Some(LoadBalancer)) => service == HTTP_SERVICE_NAME || method == "Describe",
        (Client, Some(LoadBalancer)) => service != HTTP_SERVICE_NAME && CLIENT_METHODS.contains(&method),
        (Debug, Some(_)) => only_looks(method),
        (Debug, None) if call::REFLECTION.contains(&service) => true,
        (Controller | Csi | CsiDisk | Ingress | Client | Debug | Bootstrap, None) => service == call::HEALTH,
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
