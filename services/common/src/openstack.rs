//! What to make of OpenStack's errors.

use cloudgate_openstack::ApiError;
use cloudgate_runtime::Failure;

pub fn failure(error: &ApiError) -> Failure {
    crate::class::failure(error.class, error.to_string())
        .from_cloud(&error.code, &error.request_id)
        .retry_after(error.retry_after.unwrap_or_default())
}
