//! What to make of ARM's errors.

use cloudgate_azure::{ArmError, ErrorClass};
use cloudgate_runtime::Failure;
use tonic::Code;

pub fn failure(error: &ArmError) -> Failure {
    let (code, reason) = match error.class {
        ErrorClass::Absent => (Code::NotFound, "CloudResourceNotFound"),
        ErrorClass::Conflict => (Code::Aborted, "CloudConflict"),
        ErrorClass::Transient => (Code::Unavailable, "CloudUnavailable"),
        ErrorClass::Throttled => (Code::ResourceExhausted, "Throttled"),
        ErrorClass::Denied => (Code::PermissionDenied, "CloudAccessDenied"),
        ErrorClass::Misconfigured => (Code::FailedPrecondition, "CloudMisconfigured"),
        ErrorClass::Quota => (Code::ResourceExhausted, "QuotaExceeded"),
        ErrorClass::Rejected => (Code::FailedPrecondition, "CloudRefused"),
        ErrorClass::TimedOut => (Code::DeadlineExceeded, "CloudTimedOut"),
    };
    Failure::new(code, reason, error.to_string())
        .from_cloud(&error.code, &error.request_id)
        .retry_after(error.retry_after.unwrap_or_default())
}
