//! What must hold of reading a Service's annotations, whatever they are.

use cloudgate_proto::loadbalancer::v1::Protocol;
use ipnet::IpNet;

use super::{
    intent::{Intent, KNOWN, SOURCE_RANGES, TYPE},
    names::Scheme,
};

/// Says whether the Service was taken.
pub fn annotations(input: &[u8]) -> bool {
    let full_name =
        |key: &str| KNOWN.into_iter().find(|known| known.ends_with(&format!("/{key}"))).unwrap_or(key).into();
    let mut service = crate::fuzz::service(input, full_name);
    service.ports.retain(|port| port.protocol() == Protocol::Tcp);
    let intent = match Intent::read(&service) {
        Ok(intent) => intent,
        Err(failure) => {
            crate::fuzz::names_its_field(&failure, &service);
            return false;
        }
    };
    let given = |key| service.annotations.get(key).map_or("", String::as_str);
    assert!(
        intent.scheme == Scheme::Internal
            || ["", "external"].contains(&&*given(TYPE[0]).to_ascii_lowercase())
    );
    let written = if service.source_ranges.is_empty() {
        given(SOURCE_RANGES).into()
    } else {
        service.source_ranges.join(",")
    };
    let asked = Vec::from_iter(written.split(',').map(str::trim).filter(|range| !range.is_empty()));
    let is_asked_for = |source: &String| {
        asked
            .iter()
            .any(|range| range.parse::<IpNet>().is_ok_and(|range| range.trunc().to_string() == *source))
    };
    assert!(!intent.sources.is_empty() && (asked.is_empty() || intent.sources.iter().all(is_asked_for)));
    true
}

#[test]
fn annotations_hold_on_seeded_inputs() {
    cloudgate_fuzz::replay("gce-annotations", 1000, annotations);
}
