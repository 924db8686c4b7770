//! What to make of OpenStack's errors and provider IDs.

use cloudgate_openstack::{ApiError, ProviderId};
use cloudgate_runtime::Failure;

pub fn failure(error: &ApiError) -> Failure {
    crate::class::failure(error.class, error.to_string())
        .from_cloud(&error.code, &error.request_id)
        .retry_after(error.retry_after.unwrap_or_default())
}

/// The server that a provider ID names. One of another region is refused, since here it would look gone.
pub fn server_id<'a>(provider_id: &'a str, region: Option<&str>) -> Result<&'a str, Failure> {
    let invalid = |problem| Failure::invalid("node.provider_id", format!("{provider_id:.200?} {problem}"));
    match ProviderId::parse(provider_id) {
        None => Err(invalid("is not of the form openstack://[REGION]/SERVER")),
        Some(id) if !id.region.is_empty() && Some(id.region) != region => {
            Err(invalid("is not in the region of the cloud config"))
        }
        Some(id) => Ok(id.server),
    }
}
