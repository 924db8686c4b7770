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

/// For a handle that this service cannot read. CSI wants a call to delete or detach such a volume to succeed,
/// but one that looks like a disk's address is more likely a misspelt volume that exists.
pub fn unless_nonsense(handle: &str, form: &str) -> Result<(), Failure> {
    if ["://", "disks/", "/disk/"].iter().any(|sign| handle.to_lowercase().contains(sign)) {
        return Err(Failure::invalid("handle", format!("{handle:.300?} is not of the form {form}")));
    }
    Ok(())
}

pub fn cluster_not_visible(finding: impl std::fmt::Display) -> Failure {
    Failure::precondition("ClusterNotVisible", finding.to_string())
}
