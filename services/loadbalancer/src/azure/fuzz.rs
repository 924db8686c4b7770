//! What must hold of reading a Service's annotations, whatever they are.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target fails")]

use std::{collections::BTreeSet, sync::LazyLock};

use cloudgate_azure::{Config, is_resource_name};
use cloudgate_proto::loadbalancer::v1::Service;
use cloudgate_runtime::Failure;
use ipnet::IpNet;
use serde_json::json;

use super::{
    Settings,
    intent::{
        Goal, Intent,
        annotations::{ALLOWED_RANGES, ALLOWED_TAGS, Annotations, INTERNAL, SOURCE_RANGES, full_name},
    },
    layout::{Family, Kind},
};
use crate::Request;

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let config = json!({"subscriptionId": "s", "resourceGroup": "rg", "location": "eastus", "vnetName": "vnet",
        "securityGroupName": "nsg", "loadBalancerBackendPoolConfigurationType": "nodeIP",
        "multipleStandardLoadBalancerConfigurations":
            [{"name": "prod", "primaryVMSet": "a"}, {"name": "edge", "primaryVMSet": "b"}]});
    Settings::new(&Config::parse("f".as_ref(), &config.to_string(), &Default::default()).unwrap()).unwrap()
});

/// Says whether the Service was taken.
pub fn annotations(input: &[u8]) -> bool {
    let service = crate::fuzz::service(input, full_name);
    assert!(read(&service, true).is_ok(), "a bad setting blocks the deletion");
    let Intent { own, goal, .. } = match read(&service, false) {
        Ok(intent) => intent,
        Err(failure) => {
            crate::fuzz::names_its_field(&failure, &service);
            return false;
        }
    };
    let goal = goal.unwrap();
    assert_eq!(own.kind == Kind::Internal, Annotations(&service.annotations).raw(INTERNAL) == Some("true"));
    assert!(is_resource_name(&own.address_group));
    is_no_wider_than_asked(&service, &goal);
    for rules in goal.family_specs.iter().map(|spec| &spec.rules) {
        let names = BTreeSet::from_iter(rules.rules.iter().map(|rule| &rule.name));
        assert_eq!(names.len(), rules.rules.len(), "two rules have one name");
        for name in names.into_iter().chain(rules.probes.keys()) {
            assert!(is_resource_name(name) && name.chars().count() <= 80, "{name}");
        }
        assert!(rules.rules.iter().flat_map(|rule| &rule.probe).all(|name| rules.probes.contains_key(name)));
        for probe in rules.probes.values() {
            let interval = probe.interval_in_seconds.unwrap();
            let count = probe.probe_threshold.unwrap();
            assert!(
                interval >= 5 && count >= 2 && interval * count < 120 && (1..=65535).contains(&probe.port)
            );
        }
    }
    true
}

fn read(service: &Service, delete: bool) -> Result<Intent, Failure> {
    let peers = vec![Service { uid: service.uid.replace('1', "2"), ..service.clone() }];
    let request = Request {
        cluster: Default::default(),
        service: service.clone(),
        peers,
        nodes: None,
        published_addresses: Default::default(),
        delete,
    };
    Intent::read(&request, &SETTINGS, &mut Vec::new())
}

fn is_no_wider_than_asked(service: &Service, goal: &Goal) {
    let list = |key| Annotations(&service.annotations).raw(key).into_iter().flat_map(|list| list.split(','));
    let written =
        list(ALLOWED_RANGES).chain(list(SOURCE_RANGES)).chain(service.source_ranges.iter().map(|it| &**it));
    let written = Vec::from_iter(written.map(str::trim));
    let tags = Vec::from_iter(list(ALLOWED_TAGS).map(str::trim));
    // A library's merge, to judge ours by.
    let asked = IpNet::aggregate(&written.iter().filter_map(|range| range.parse().ok()).collect());
    for source in Family::BOTH.into_iter().flat_map(|family| goal.access.sources(family)).flatten() {
        let is_asked = match source.parse::<IpNet>() {
            _ if tags.contains(&&*source) => true,
            Ok(range) => asked.iter().any(|asked| asked.contains(&range)),
            Err(_) => source == "Internet" && written.is_empty() && tags.is_empty(),
        };
        assert!(is_asked, "{source} is let in");
    }
}

#[test]
fn annotations_hold_on_seeded_inputs() {
    cloudgate_fuzz::replay("annotations", 2000, annotations);
}
