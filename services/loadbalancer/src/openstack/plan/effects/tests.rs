//! Plans that no planner should make, against a load balancer that `shop/web` shares with `bank/api`.

use std::sync::Arc;

use cloudgate_openstack::Config;
use cloudgate_proto::{
    common::v1::Cluster,
    loadbalancer::v1::{Ingress, Node, Port, Service},
};
use serde_json::{json, value::to_raw_value};

use super::*;
use crate::{
    Nodes,
    guard::{ADDRESS_WOULD_CHANGE, BEYOND_SERVICE, REPLACEMENT_NOT_PROVEN},
    openstack::{
        features::Features,
        intent::annotations::INTERNAL,
        plan::{step::Edit, world::Halt},
    },
};

const WEB: &str = "kube_service_prod_shop_web";
const API: &str = "kube_service_prod_bank_api";

fn web(port: i32, annotations: &[(&str, &str)]) -> Intent {
    let service = Service {
        namespace: "shop".into(),
        name: "web".into(),
        ports: vec![Port { port, node_port: 30080, ..Port::default() }],
        ingress: vec![Ingress::at("198.18.0.2")],
        annotations: annotations.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        ..Service::default()
    };
    let text = "[Global]\nauth-url=https://keystone.invalid\ntoken=t";
    let config = Config::parse("f".as_ref(), text, &Default::default()).unwrap().balancing;
    let features = Features::read(&json!({"versions": [{"id": "v2.27"}]}), "amphora").unwrap();
    Intent::read(
        &Cluster { name: "prod".into(), ..Cluster::default() },
        &service,
        &Arc::new(config),
        features,
    )
}

/// Each Service has a listener and a pool with its tag as their id, on port 80 and then 81.
fn world(services: &[&str]) -> World {
    let listener = |(tag, port): (&&str, i32)| {
        json!({"id": tag, "tags": [tag], "protocol": "TCP", "protocol_port": port, "default_pool_id": tag,
            "provisioning_status": "ACTIVE"})
    };
    let balancer =
        json!({"id": "lb", "name": WEB, "tags": services, "vip_address": "10.0.0.5", "vip_port_id": "vip"});
    let floating = json!({"id": "ip", "floating_ip_address": "198.18.0.2", "port_id": "vip"});
    let answers = [
        (Query::new(Kind::Balancer, "id", "lb"), vec![balancer]),
        (Query::new(Kind::FloatingIp, "port_id", "vip"), vec![floating]),
        (
            Query::new(Kind::Listener, "loadbalancer_id", "lb"),
            services.iter().zip(80..).map(listener).collect(),
        ),
        (
            Query::new(Kind::Pool, "loadbalancer_id", "lb"),
            services.iter().map(|tag| json!({"id": tag})).collect(),
        ),
    ];
    let raw = |items: Vec<Value>| Arc::new(items.iter().map(|item| to_raw_value(item).unwrap()).collect());
    World(answers.into_iter().map(|(query, items)| (query, raw(items))).collect())
}

fn refusal(intent: &Intent, purpose: Purpose, step: Step, services: &[&str]) -> Option<String> {
    let plan =
        Plan { steps: vec![step], balancer: Some("lb".into()), serving: "lb".into(), ..Plan::default() };
    let node = Node { name: "node-0".into(), internal_ips: vec!["10.0.0.2".into()], ..Node::default() };
    let nodes = Nodes { items: vec![node], ..Nodes::default() };
    match check(
        intent,
        purpose,
        &plan,
        RequestNodes { nodes: Some(&nodes), is_whole: false },
        &world(services),
    )
    .err()?
    {
        Halt::Fails(failure) => Some(failure.detail().reason.clone()),
        Halt::Needs(queries) => panic!("the guard asks for {queries:?}"),
    }
}

#[test]
fn no_write_reaches_a_sharer_even_in_a_deletion() {
    let mut untag = Edit::default();
    untag.set("tags", json!([WEB, API]), json!([WEB]));
    let steps = [
        Step::delete(Kind::Balancer, "lb"),
        Step::delete(Kind::FloatingIp, "ip"),
        Step::delete(Kind::Listener, API),
        Step::delete(Kind::Pool, API),
        Step::delete(Kind::Member, "any").in_pool(API),
        Step::create(Kind::Listener, "new", json!({"protocol": "HTTP", "protocol_port": 81})),
        untag.step(Kind::Balancer, "lb").unwrap(),
    ];
    for step in steps {
        let what = step.change.resource.clone();
        assert_eq!(refusal(&web(80, &[]), Purpose::Delete, step, &[WEB, API]).expect(&what), BEYOND_SERVICE);
    }
    assert_eq!(refusal(&web(80, &[]), Purpose::Delete, Step::delete(Kind::Pool, WEB), &[WEB, API]), None);
}

#[test]
fn the_address_goes_only_if_the_service_asks_and_is_served_without_it() {
    let release = |intent| refusal(&intent, Purpose::Serve, Step::delete(Kind::FloatingIp, "ip"), &[WEB]);
    assert_eq!(release(web(80, &[])).unwrap(), ADDRESS_WOULD_CHANGE);
    assert_eq!(release(web(443, &[(INTERNAL, "true")])).unwrap(), REPLACEMENT_NOT_PROVEN);
    assert_eq!(release(web(80, &[(INTERNAL, "true")])), None);
}

#[test]
fn what_serves_goes_before_its_successor_only_if_it_can_be_put_back() {
    for (port, kind) in [(80, Kind::Listener), (80, Kind::Pool), (443, Kind::Listener)] {
        let removal = Step::delete(kind, WEB);
        let reversible = removal.clone().undone_by(Some(Step::create(kind, WEB, json!({}))));
        assert_eq!(
            refusal(&web(port, &[]), Purpose::Serve, removal, &[WEB]).unwrap(),
            REPLACEMENT_NOT_PROVEN
        );
        assert_eq!(refusal(&web(port, &[]), Purpose::Serve, reversible, &[WEB]), None);
    }
}

#[test]
fn a_rule_opens_only_the_services_own_node_ports() {
    let open = |first: i32, last: i32| {
        let rule = json!({"protocol": "tcp", "port_range_min": first, "port_range_max": last});
        refusal(&web(80, &[]), Purpose::Serve, Step::create(Kind::Rule, "rule", rule), &[WEB])
    };
    assert_eq!(open(30080, 30080), None);
    assert_eq!(open(22, 22).unwrap(), BEYOND_SERVICE);
    assert_eq!(open(30080, 30090).unwrap(), BEYOND_SERVICE);
}
