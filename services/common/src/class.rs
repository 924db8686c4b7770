//! The gRPC code and reason for each class of cloud error.

use cloudgate_http::ErrorClass;
use cloudgate_runtime::Failure;
use tonic::Code;

pub fn failure(class: ErrorClass, message: String) -> Failure {
    let (code, reason) = match class {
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
    Failure::new(code, reason, message)
}
