//! Writes to machines and scale sets, which merge: what a body leaves out stays as it is.

use http::Method;
use serde_json::Value;

use crate::{
    azure::{
        Cloud,
        front_door::Call,
        network::interface,
        operations::Removes,
        reply::{Checked, Refusal, require, with_json},
        resources::{body_of, check_preconditions},
    },
    https::Response,
};

/// Objects are merged, and anything else, lists too, is replaced.
pub fn merge(target: &mut Value, update: &Value) {
    match update.as_object().filter(|_| target.is_object()) {
        Some(fields) => fields.iter().for_each(|(name, value)| merge(&mut target[name], value)),
        None => *target = update.clone(),
    }
}

/// The body of a write. A PUT of a top-level resource must say where it is.
pub fn resource_body(call: &Call<'_>) -> Checked<Value> {
    let body = body_of(call)?;
    let is_well_formed = body.is_object()
        && ["properties", "sku"].iter().all(|part| body.get(part).is_none_or(Value::is_object));
    require(is_well_formed, "InvalidRequestContent", || "The body must be a resource.".into())?;
    let path = call.request.uri().path().to_lowercase();
    let has_no_place = ["/fileservices/", "/privatednszonegroups/"].iter().any(|child| path.contains(child));
    require(
        call.request.method() == Method::PATCH || has_no_place || body["location"].is_string(),
        "LocationRequired",
        || "The location is required.".into(),
    )?;
    Ok(body)
}

impl Cloud {
    pub(super) fn update_compute(&mut self, call: &Call<'_>, key: &str) -> Checked<Response> {
        let body = resource_body(call)?;
        let mut resource = self.resources.get(key).cloned().unwrap_or_default();
        check_preconditions(call, Some(&resource))?;
        let names_its_place = body["extendedLocation"] == resource["extendedLocation"];
        require(
            call.request.method() == Method::PATCH || names_its_place,
            "InvalidExtendedLocation",
            || "The resource exists in another extended location.".into(),
        )?;
        self.make_way(key).map_err(|busy| Refusal::new(409, "Conflict", busy.message))?;
        merge(&mut resource, &body);
        interface::check_pools(self, &resource)?;
        let fault = self.check_data_disks(&resource)?;
        self.hold_data_disks(&resource);
        self.store(key, resource);
        let operation =
            self.start(key, Removes::Nothing, self.settings.write_time, call.effect.or(fault.as_ref()));
        let mut response =
            with_json(200, &self.resources.get(key).map(|resource| super::shown(resource, false)));
        self.announce(call, &operation, &mut response);
        Ok(response)
    }
}
