//! Failures and warnings that read the same on every cloud.

use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use tonic::Code;

pub fn no_nodes() -> Warning {
    Warning::new("NoNodes", "no node can take traffic; the backend pools are left as they are")
}

pub fn not_an_orphan(resource: &str) -> Failure {
    let message = format!("resource: {resource:.300} is not an orphan of this cluster");
    Failure::new(Code::NotFound, "NotAnOrphan", message).at("resource")
}
