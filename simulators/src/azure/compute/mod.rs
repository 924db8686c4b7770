//! The compute provider: plain machines, uniform and flexible scale sets, and disks.

mod attachments;
mod disks;
mod seeds;
mod writes;

use http::Method;
pub use seeds::{Machine, compute_id, instance_name};
use serde_json::Value;
pub use writes::{merge, resource_body};

use super::{
    Cloud,
    front_door::{Call, unknown_path},
    network::{is, text},
    reply::{Checked, Refusal, require, with_json},
};
use crate::https::Response;

impl Cloud {
    /// `path` is in lower case, and starts after the provider's name.
    pub(super) fn serve_compute(&mut self, call: &Call<'_>, group: &str, path: &[&str]) -> Checked<Response> {
        let key =
            |segments: usize| compute_id(group, &path[..segments.min(path.len())].join("/")).to_lowercase();
        let whole = key(path.len());
        let expands = call.query("$expand").is_some_and(|what| what == "instanceView");
        if path.len() > 2 && !self.resources.contains_key(&key(2)) {
            return Err(Refusal::front_door(
                404,
                "ParentResourceNotFound",
                format!("There is no {}.", key(2)),
            ));
        }
        let list = |within: &str, kind: &str| {
            let inside =
                self.resources.range(within.to_owned()..).take_while(|(key, _)| key.starts_with(within));
            let items: Vec<Value> = inside
                .filter(|(_, item)| is(&item["type"], kind))
                .map(|(_, item)| shown(item, expands))
                .collect();
            Ok(self.page(call, items.iter()))
        };
        let in_set = format!("{}/", key(2));
        match (call.request.method().clone(), path) {
            (Method::GET, ["virtualmachines"]) => {
                require(!expands, "BadRequest", || {
                    "A list has instance views only with a filter on a scale set.".into()
                })?;
                list(&whole, "Microsoft.Compute/virtualMachines")
            }
            (Method::GET, ["virtualmachinescalesets"]) => {
                list(&whole, "Microsoft.Compute/virtualMachineScaleSets")
            }
            (Method::GET, ["virtualmachinescalesets", _, "virtualmachines"]) => {
                let is_uniform = self
                    .resources
                    .get(&key(2))
                    .is_some_and(|set| !is(&set["properties"]["orchestrationMode"], "Flexible"));
                require(is_uniform, "BadRequest", || {
                    "A flexible scale set has no instances of its own.".into()
                })?;
                list(&in_set, "Microsoft.Compute/virtualMachineScaleSets/virtualMachines")
            }
            (
                Method::GET,
                ["virtualmachinescalesets", _, kind @ ("networkinterfaces" | "publicipaddresses")],
            ) => {
                require(call.version() == "2018-10-01", "InvalidApiVersionParameter", || {
                    "This list needs 2018-10-01.".into()
                })?;
                list(&in_set, &format!("Microsoft.Compute/virtualMachineScaleSets/{kind}"))
            }
            (Method::GET, ["virtualmachinescalesets", _, "virtualmachines", _, "networkinterfaces", _]) => {
                let missing = || Refusal::new(404, "NotFound", format!("There is no {whole}."));
                Ok(with_json(200, self.resources.get(&whole).ok_or_else(missing)?))
            }
            (
                method,
                ["virtualmachines" | "virtualmachinescalesets", _]
                | ["virtualmachinescalesets", _, "virtualmachines", _],
            ) => {
                let found = self.resources.get(&whole).ok_or_else(|| match path {
                    [_, _] => Refusal::front_door(404, "ResourceNotFound", format!("There is no {whole}.")),
                    _ => Refusal::new(404, "NotFound", format!("There is no {whole}.")),
                })?;
                match method {
                    Method::GET => Ok(with_json(200, &shown(found, expands))),
                    Method::PUT | Method::PATCH => self.update_compute(call, &whole),
                    _ => Err(unknown_path()),
                }
            }
            _ => Err(unknown_path()),
        }
    }
}

fn shown(resource: &Value, with_instance_view: bool) -> Value {
    let mut shown = resource.clone();
    if let Some(properties) = shown["properties"].as_object_mut().filter(|_| !with_instance_view) {
        properties.remove("instanceView");
    }
    shown
}

/// Compute counts its ETags up, as `"1"`, `"2"` and so on.
pub fn next_etag(resource: &Value) -> Value {
    format!("\"{}\"", text(&resource["etag"]).trim_matches('"').parse::<u64>().unwrap_or(0) + 1).into()
}
