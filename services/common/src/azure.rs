//! What to make of ARM's errors.

use cloudgate_azure::ArmError;
use cloudgate_runtime::Failure;

pub fn failure(error: &ArmError) -> Failure {
    crate::class::failure(error.class, error.to_string())
        .from_cloud(&error.code, &error.request_id)
        .retry_after(error.retry_after.unwrap_or_default())
}
