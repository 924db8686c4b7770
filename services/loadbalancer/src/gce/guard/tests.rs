//! Each test hands the guard a plan that a planner must never make.

use cloudgate_gce::{Collection, Config, Location};
use cloudgate_proto::loadbalancer::v1::{Port, Service};
use serde_json::json;

use super::*;
use crate::{
    gce::{
        hosts::Hosts,
        names::{Scheme, description},
        plan::merged,
        record::Record,
        settings::Settings,
        world::World,
    },
    guard::{ADDRESS_WOULD_CHANGE, REPLACEMENT_NOT_PROVEN},
};

const OWN: &str = "198.18.0.1";
const OTHERS: &str = "198.18.0.2";
const NODE: &str = "10.128.0.1";

/// Two served Services and a node.
struct Bed {
    settings: Settings,
    world: World,
    hosts: Hosts,
    service: Service,
    names: Names,
    other: Names,
}

fn rule(names: &Names, ip: &str) -> Value {
    let about = description(&names.service);
    json!({"description": about, "IPAddress": ip, "IPProtocol": "TCP", "portRange": "80-80", "target": names.pool})
}

fn firewall(destinations: &[&str], port: &str) -> Value {
    json!({
        "allowed": [{"IPProtocol": "tcp", "ports": [port]}],
        "sourceRanges": ["0.0.0.0/0"],
        "destinationRanges": destinations,
        "targetTags": ["node"],
    })
}

impl Bed {
    fn new() -> Self {
        let config = Config::parse("gce.conf".as_ref(), "[global]").unwrap();
        let network = Collection::global("p", "networks").at("default");
        let location = Location::new("p", "r-a", network);
        let named = |digit: &str, service: &str| {
            Names::called(&location, &Shared("cafe".into()), format!("a{}", digit.repeat(31)), service.into())
        };
        let mut bed = Self {
            names: named("1", "shop/web"),
            other: named("2", "bank/api"),
            service: Service { ports: vec![Port { port: 81, ..Port::default() }], ..Service::default() },
            settings: Settings { location, config, flags: Default::default() },
            world: World::default(),
            hosts: Hosts::default(),
        };
        bed.hosts.addresses.insert(NODE.into(), "node-0".into());
        bed.add(bed.names.rule.clone(), rule(&bed.names, OWN));
        bed.add(bed.other.rule.clone(), rule(&bed.other, OTHERS));
        bed
    }

    fn add(&mut self, link: Link, body: Value) {
        self.world.play(Plan::default().insert(&link, body));
    }

    fn record_the_rule(&mut self) {
        let record = Record::new(
            &self.settings.location,
            &self.world,
            &self.names.trial_pool,
            &self.names,
            &self.names,
        );
        self.add(record.link.clone(), json!({"description": record.description()}));
    }

    fn refusal(&self, write: impl FnOnce(&mut Plan) -> &mut Step) -> Option<Failure> {
        let mut plan = Plan::default();
        write(&mut plan);
        let cloud = CloudView {
            settings: &self.settings,
            world: &self.world,
            hosts: &self.hosts,
            is_whole: true,
            is_preview: false,
        };
        check(cloud, Scope::Edit(&self.names, &Intent::read(&self.service).unwrap()), &plan).err()
    }

    fn reason(&self, write: impl FnOnce(&mut Plan) -> &mut Step) -> String {
        self.refusal(write).map(|failure| failure.detail().reason.clone()).unwrap_or_default()
    }
}

#[test]
fn a_rule_goes_only_once_it_is_recorded_and_its_address_reserved() {
    let mut bed = Bed::new();
    let link = bed.names.rule.clone();
    assert_eq!(bed.reason(|plan| plan.delete(&link)), ADDRESS_WOULD_CHANGE);
    bed.record_the_rule();
    assert_eq!(bed.reason(|plan| plan.delete(&link)), ADDRESS_WOULD_CHANGE);
    bed.add(bed.names.address.clone(), json!({"address": OWN}));
    assert_eq!(bed.reason(|plan| plan.delete(&link)), "");
}

#[test]
fn an_edit_that_asks_for_another_address_must_prove_its_rule_first() {
    let mut bed = Bed::new();
    bed.service.load_balancer_ip = "198.18.0.9".into();
    assert_eq!(bed.reason(|plan| plan.delete(&bed.names.rule)), REPLACEMENT_NOT_PROVEN);
}

#[test]
fn between_two_rules_the_address_is_neither_released_nor_passed_over() {
    let mut bed = Bed::new();
    bed.record_the_rule();
    bed.add(bed.names.address.clone(), json!({"address": OWN}));
    bed.world.play(Plan::default().delete(&bed.names.rule));
    assert_eq!(bed.reason(|plan| plan.delete(&bed.names.address)), ADDRESS_WOULD_CHANGE);
    assert_eq!(
        bed.reason(|plan| plan.insert(&bed.names.rule, rule(&bed.names, "198.18.0.9"))),
        ADDRESS_WOULD_CHANGE
    );
    assert_eq!(bed.reason(|plan| plan.insert(&bed.names.rule, rule(&bed.names, OWN))), "");
}

#[test]
fn another_services_address_is_neither_taken_nor_released() {
    let mut bed = Bed::new();
    bed.add(bed.names.address.clone(), json!({"address": OTHERS}));
    for refusal in [
        bed.refusal(|plan| plan.insert(&bed.names.trial_rule, rule(&bed.names, OTHERS))),
        bed.refusal(|plan| plan.delete(&bed.names.address)),
    ] {
        assert!(refusal.unwrap().to_string().ends_with("which Service bank/api uses"));
    }
    assert_eq!(bed.reason(|plan| plan.delete(&bed.other.rule)), BEYOND_SERVICE);
}

#[test]
fn a_firewall_rule_opens_the_services_own_address_and_no_other() {
    let bed = Bed::new();
    let reason = |body| bed.reason(|plan| plan.insert(&bed.names.firewall, body));
    assert_eq!(reason(firewall(&[OWN], "22")), "");
    for destinations in [&[][..], &[NODE], &[OTHERS], &[OWN, NODE], &["10.128.0.0/16"]] {
        assert_eq!(reason(firewall(destinations, "22")), BEYOND_SERVICE, "{destinations:?}");
    }
    assert_eq!(reason(merged(firewall(&[OWN], "80"), json!({"targetTags": []}))), BEYOND_SERVICE);
}

#[test]
fn a_rule_for_health_checks_lets_only_google_in_and_only_at_their_port() {
    let bed = Bed::new();
    let link = bed.names.shared.probe(&bed.settings.location, Scheme::External).firewall;
    let reason = |port, sources: Value| {
        let body = merged(firewall(&[], port), json!({"sourceRanges": sources}));
        bed.reason(|plan| plan.insert(&link, body))
    };
    assert_eq!(reason("10256", json!(bed.settings.probe_ranges())), "");
    assert_eq!(reason("10250", json!(bed.settings.probe_ranges())), BEYOND_SERVICE);
    assert_eq!(reason("10256", json!(["0.0.0.0/0"])), BEYOND_SERVICE);
}
