//! What to make of ARM's errors.

use std::time::Duration;

use cloudgate_azure::{ArmError, ErrorClass};
use cloudgate_runtime::Failure;
use tonic::Code;

const MOST_CONFLICTS: u32 = 8;

/// The pause before trying again. A stale ETag needs none, but a busy resource does.
/// `conflicts` counts this one. `None` means that trying again is of no use.
pub fn pause_after_conflicts(conflicts: u32, error: &ArmError) -> Option<Duration> {
    let own = Duration::from_millis(250) * (2u32.pow(conflicts.clamp(1, 6)) - 2) / 2;
    (error.class == ErrorClass::Conflict && conflicts < MOST_CONFLICTS)
        .then(|| own.max(error.retry_after.unwrap_or_default()).min(Duration::from_secs(60)))
}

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
