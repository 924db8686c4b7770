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
fn merge(target: &mut Value, update: &Value) {
    match update.as_object().filter(|_| target.is_object()) {
        Some(fields) => fields.iter().for_each(|(name, value)| merge(&mut target[name], value)),
        None => *target = update.clone(),
    }
}

impl Cloud {
    pub(super) fn update_compute(&mut self, call: &Call<'_>, key: &str) -> Checked<Response> {
        let (body, mut resource) = (body_of(call)?, self.resources.get(key).cloned().unwrap_or_default());
        check_preconditions(call, Some(&resource))?;
        self.make_way(key).map_err(|busy| Refusal::new(409, "Conflict", busy.message))?;
        let is_well_formed = body.is_object() && body.get("properties").is_none_or(Value::is_object);
        require(is_well_formed, "InvalidRequestContent", || "The body must be a resource.".into())?;
        require(
            call.request.method() == Method::PATCH || body["location"].is_string(),
            "LocationRequired",
            || "The location is required.".into(),
        )?;
        merge(&mut resource, &body);
        interface::check_pools(self, &resource)?;
        self.store(key, resource);
        let operation = self.start(key, Removes::Nothing, self.settings.write_time, call.effect);
        let mut response =
            with_json(200, &self.resources.get(key).map(|resource| super::shown(resource, false)));
        self.announce(call, &operation, &mut response);
        Ok(response)
    }
}
