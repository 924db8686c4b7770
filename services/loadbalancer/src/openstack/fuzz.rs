//! What must hold of reading a Service's annotations, whatever they are.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target fails")]

use std::sync::{Arc, LazyLock};

use cloudgate_openstack::{Config, config::Balancing};
use ipnet::IpNet;
use serde_json::json;

use super::{
    features::Features,
    intent::{
        Intent,
        annotations::{INTERNAL, SOURCE_RANGES, full_name},
    },
};

static CONFIG: LazyLock<Arc<Balancing>> = LazyLock::new(|| {
    let text =
        "[Global]\nauth-url=https://keystone.invalid\ntoken=t\n[LoadBalancerClass \"edge\"]\nsubnet-id=s";
    Config::parse("f".as_ref(), text, &Default::default()).unwrap().balancing.into()
});

/// Says whether the Service was taken.
pub fn annotations(input: &[u8]) -> bool {
    let service = crate::fuzz::service(input, full_name);
    let features = Features::read(&json!({"versions": [{"id": "v2.27"}]}), "amphora").unwrap();
    let intent = Intent::read(&Default::default(), &service, &CONFIG, features);
    if let Some(failure) = &intent.problem {
        crate::fuzz::names_its_field(failure, &service);
        return false;
    }
    let given = |key| service.annotations.get(key).map_or("", |value| value.trim());
    assert!(intent.is_internal || ["", "false"].contains(&&*given(INTERNAL).to_ascii_lowercase()));
    assert_eq!(intent.ports.len(), service.ports.len());
    let written = match &service.source_ranges[..] {
        [] => Vec::from_iter(given(SOURCE_RANGES).split(',').map(str::trim)),
        ranges => Vec::from_iter(ranges.iter().map(|range| range.trim())),
    };
    let is_open_to_all = written.iter().all(|range| range.is_empty());
    let asked = Vec::from_iter(written.iter().filter_map(|range| range.parse::<IpNet>().ok()));
    for source in &intent.sources {
        assert_eq!(source.addr().is_ipv6(), intent.is_ipv6);
        assert!(is_open_to_all || asked.iter().any(|asked| asked.contains(source)), "{source} is let in");
    }
    true
}

#[test]
fn annotations_hold_on_seeded_inputs() {
    cloudgate_fuzz::replay("octavia", 1000, annotations);
}
