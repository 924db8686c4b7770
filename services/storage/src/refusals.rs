//! Failures that read the same on every cloud.

use cloudgate_runtime::Failure;
use tonic::Code;

pub fn not_found(what: impl std::fmt::Display) -> Failure {
    Failure::new(Code::NotFound, "NotFound", format!("there is no {what}"))
}

pub fn already_exists(what: impl std::fmt::Display, difference: impl std::fmt::Display) -> Failure {
    Failure::new(Code::AlreadyExists, "AlreadyExists", format!("{what} exists, but {difference}"))
}

pub fn not_offered(driver: &str, feature: &str) -> Failure {
    Failure::new(Code::Unimplemented, "NotOffered", format!("the {driver} driver has no {feature}"))
}
