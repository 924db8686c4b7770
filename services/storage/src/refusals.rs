//! Failures that read the same on every cloud.

use cloudgate_runtime::Failure;
use tonic::Code;

pub fn not_found(what: impl std::fmt::Display) -> Failure {
    Failure::new(Code::NotFound, "NotFound", format!("there is no {what}"))
}

pub fn already_exists(what: impl std::fmt::Display, difference: impl std::fmt::Display) -> Failure {
    Failure::new(Code::AlreadyExists, "AlreadyExists", format!("{what} exists, but {difference}"))
}

pub fn no_accounts() -> Failure {
    Failure::new(Code::Unimplemented, "NotOffered", "this cloud has no accounts")
}
