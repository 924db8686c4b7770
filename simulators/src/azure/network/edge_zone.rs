//! Edge zones, which a resource names in `extendedLocation`.

use serde_json::Value;

use super::{is, items, text};
use crate::azure::reply::{Checked, require};

fn name(resource: &Value) -> String {
    text(&resource["extendedLocation"]["name"]).to_lowercase()
}

pub fn check(new: &Value, old: Option<&Value>) -> Checked {
    let id = text(&new["id"]);
    require(old.is_none_or(|old| name(old) == name(new)), "ExtendedLocationCannotBeChanged", || {
        format!("The extended location of {id} is fixed.")
    })?;
    if new["extendedLocation"].is_null() {
        return Ok(());
    }
    let is_valid = !name(new).is_empty() && is(&new["extendedLocation"]["type"], "EdgeZone");
    require(is_valid, "InvalidExtendedLocation", || format!("{id} must name an EdgeZone."))?;
    let mut parts = items(&new["properties"]["frontendIPConfigurations"]).iter().chain([new]);
    require(parts.all(|part| items(&part["zones"]).is_empty()), "ExtendedLocationDoesNotSupportZones", || {
        format!("{id} is in an edge zone, which has no availability zones.")
    })
}

pub fn require_same(user: &Value, used: &Value) -> Checked {
    require(name(user) == name(used), "ExtendedLocationsDoNotMatch", || {
        format!("{} and {} are in different extended locations.", text(&user["id"]), text(&used["id"]))
    })
}
