//! A region's zones.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::document::{FromArm, or_default};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ComputeProvider {
    resource_types: Vec<ResourceType>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceType {
    resource_type: String,
    #[serde(default, deserialize_with = "or_default")]
    zone_mappings: Vec<ZoneMapping>,
}

#[derive(Deserialize)]
struct ZoneMapping {
    location: String,
    #[serde(default, deserialize_with = "or_default")]
    zones: Vec<String>,
}

impl FromArm for ComputeProvider {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        serde_json::from_str(json.get())
    }
}

impl ComputeProvider {
    /// The zones in which virtual machines can run, which is what stock spreads addresses over.
    pub fn zones(self, location: &str) -> Vec<String> {
        let short = |name: &str| name.replace(' ', "").to_ascii_lowercase();
        let machines = self
            .resource_types
            .into_iter()
            .filter(|kind| kind.resource_type.eq_ignore_ascii_case("virtualMachines"));
        let here = machines
            .flat_map(|kind| kind.zone_mappings)
            .find(|mapping| short(&mapping.location) == short(location));
        let mut zones = here.map(|mapping| mapping.zones).unwrap_or_default();
        zones.sort();
        zones
    }
}
