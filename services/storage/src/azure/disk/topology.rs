//! Which zone a disk goes in, and from where it can be used.

use std::collections::BTreeMap;

use cloudgate_azure::compute::Disk;
use cloudgate_proto::storage::v1::{CreateVolumeRequest, Topology};

use crate::azure::{Settings, settings::region};

/// The stock node plugin reports `<region>-<n>` under this key, or an empty value on a node without a zone.
const KEY: &str = "topology.disk.csi.azure.com/zone";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";

pub fn spans_zones(sku: &str) -> bool {
    sku.to_ascii_uppercase().ends_with("_ZRS")
}

/// The region and the zone's number. A node without a zone has its bare fault domain as a label.
fn zone_of(place: &Topology) -> Option<(String, &str)> {
    [ZONE_LABEL, KEY].iter().find_map(|key| {
        let (location, number) = place.segments.get(*key)?.rsplit_once('-')?;
        (!location.is_empty() && number.parse::<u8>().is_ok()).then(|| (region(location), number))
    })
}

/// The region, and the first zone of it that the request names.
pub fn choose(
    settings: &Settings,
    location: Option<String>,
    request: &CreateVolumeRequest,
) -> (String, Option<String>) {
    let mut zones = request.preferred.iter().chain(&request.requisite).filter_map(zone_of);
    match zones
        .find(|(region, _)| !settings.is_stack && location.as_ref().is_none_or(|wanted| wanted == region))
    {
        Some((region, number)) => (region, Some(number.into())),
        None => (location.unwrap_or_else(|| settings.cluster.location.clone()), None),
    }
}

/// Whether a disk that exists is in one of `requisite`.
pub fn is_within(disk: &Disk, requisite: &[Topology]) -> bool {
    let own = disk.zone().map(|number| (region(&disk.location), number));
    requisite.is_empty() || spans_zones(disk.sku()) || requisite.iter().any(|place| zone_of(place) == own)
}

fn zone_name(disk: &Disk, number: &str) -> String {
    format!("{}-{number}", region(&disk.location))
}

pub fn places(disk: &Disk) -> Vec<Topology> {
    let zones = match disk.zone() {
        Some(number) => vec![zone_name(disk, number)],
        None if spans_zones(disk.sku()) => ["1", "2", "3", "4"]
            .map(|number| zone_name(disk, number))
            .into_iter()
            .chain([String::new()])
            .collect(),
        None => vec![String::new()],
    };
    zones.into_iter().map(|zone| Topology { segments: [(KEY.into(), zone)].into() }).collect()
}

pub fn labels(disk: &Disk) -> BTreeMap<String, String> {
    let zone = disk.zone().map(|number| (ZONE_LABEL.into(), zone_name(disk, number)));
    zone.into_iter().chain([(REGION_LABEL.into(), region(&disk.location))]).collect()
}
