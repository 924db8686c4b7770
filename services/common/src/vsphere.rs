//! What to make of a vCenter's errors.

use cloudgate_runtime::Failure;
use cloudgate_vsphere::ApiError;

pub fn failure(error: &ApiError) -> Failure {
    crate::class::failure(error.class, error.to_string()).from_cloud(&error.code, "")
}
