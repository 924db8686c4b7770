//! The planner on its own: what it writes for common edits, and in which order.

use std::sync::Arc;

use cloudgate_openstack::Config;
use cloudgate_proto::loadbalancer::v1::{Ingress, Service};
use serde_json::{Value, json, value::to_raw_value};

use super::{world::Halt, *};
use crate::{
    examples::{self, assert_plan, web},
    openstack::{features::Features, intent::annotations::INTERNAL},
};

const NAME: &str = "kube_service_prod_shop_web";
const ADDRESS: &str = "198.18.0.2";
const BALANCER: &str = "bbbbbbbb-0000-4000-8000-000000000000";
const SUBNET: &str = "55555555-0000-4000-8000-000000000000";
const PUBLIC: &str = "eeeeeeee-0000-4000-8000-000000000000";

type Planner = fn(&Intent, RequestNodes<'_>, &World) -> Planned<Plan>;
type Cloud = Vec<(Kind, Value)>;

fn intent(service: &Service) -> Intent {
    let text = format!(
        "[Global]\nauth-url=https://keystone.invalid\ntoken=t\n\
         [LoadBalancer]\nsubnet-id={SUBNET}\nfloating-network-id={PUBLIC}"
    );
    let config = Config::parse("cloud.conf".as_ref(), &text, &Default::default()).unwrap().balancing;
    let features = Features::read(&json!({"versions": [{"id": "v2.27"}]}), "amphora").unwrap();
    Intent::read(&examples::cluster(), service, &Arc::new(config), features)
}

fn empty_project() -> Cloud {
    vec![
        (Kind::Subnet, json!({"id": SUBNET, "network_id": "nodes", "cidr": "10.0.0.0/16", "ip_version": 4})),
        (Kind::Network, json!({"id": PUBLIC, "router:external": true})),
    ]
}

/// What cloudgate has made for `web` on port 80.
fn serving() -> Cloud {
    let names = intent(&web(80, &[])).names;
    let parts = [
        (
            Kind::Balancer,
            json!({"id": BALANCER, "name": NAME, "tags": [NAME, names.mark()], "vip_address": "10.0.0.5",
                "vip_port_id": "vip", "vip_subnet_id": SUBNET, "provider": "amphora"}),
        ),
        (
            Kind::Listener,
            json!({"id": "listener-80", "loadbalancer_id": BALANCER, "name": format!("listener_0_{NAME}"),
                "tags": [NAME], "protocol": "TCP", "protocol_port": 80, "default_pool_id": "pool-80",
                "connection_limit": -1, "timeout_client_data": 50000, "timeout_member_connect": 5000,
                "timeout_member_data": 50000, "allowed_cidrs": ["0.0.0.0/0"]}),
        ),
        (
            Kind::Pool,
            json!({"id": "pool-80", "loadbalancer_id": BALANCER, "name": format!("pool_0_{NAME}"),
                "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}),
        ),
        (
            Kind::Member,
            json!({"id": "member", "pool_id": "pool-80", "name": "node-0", "address": "10.0.0.2",
                "protocol_port": 30080, "subnet_id": SUBNET}),
        ),
        (
            Kind::FloatingIp,
            json!({"id": "address", "port_id": "vip", "floating_ip_address": ADDRESS, "floating_network_id": PUBLIC,
                "description": "Floating IP for Kubernetes external service shop/web from cluster prod"}),
        ),
    ];
    let mut cloud = empty_project();
    for (kind, mut part) in parts {
        part["provisioning_status"] = "ACTIVE".into();
        cloud.push((kind, part));
    }
    cloud
}

/// `web` as it is once its address has been published.
fn published(port: i32, annotations: &[(&str, &str)]) -> Service {
    let mut service = Service { ingress: vec![Ingress::at(ADDRESS)], ..web(port, annotations) };
    service.annotations.insert(full_name(ID), BALANCER.into());
    service
}

/// Answers the planner's queries from `cloud` until it has a plan.
fn plan(planner: Planner, service: &Service, cloud: &Cloud) -> Result<Vec<String>, Failure> {
    let nodes = examples::nodes();
    let mut world = World::default();
    let plan = loop {
        let request_nodes = RequestNodes { nodes: Some(&nodes), is_whole: false };
        let queries = match planner(&intent(service), request_nodes, &world) {
            Ok(plan) => break plan,
            Err(Halt::Fails(failure)) => return Err(failure),
            Err(Halt::Needs(queries)) => queries,
        };
        for query in queries {
            let found =
                cloud.iter().filter(|(kind, item)| *kind == query.kind && item[query.field] == query.value);
            let answer = found.map(|(_, item)| to_raw_value(item).unwrap()).collect();
            world.0.insert(query, Arc::new(answer));
        }
    };
    let lines = plan.steps.iter().zip(1..).map(|(step, number)| examples::line(number, &step.change));
    Ok(lines.map(|line| line.replace(BALANCER, "WEB").replace(NAME, "WEB")).collect())
}

#[test]
fn a_new_load_balancer_is_made_whole_in_one_write() {
    assert_plan(
        &plan(ensure, &web(80, &[]), &empty_project()).unwrap(),
        "1. create loadbalancers/WEB
         2. create floatingips/WEB",
    );
}

#[test]
fn a_settled_service_needs_no_write() {
    assert_plan(&plan(ensure, &published(80, &[]), &serving()).unwrap(), "");
}

#[test]
fn a_new_port_is_served_before_the_old_one_goes() {
    assert_plan(
        &plan(ensure, &published(443, &[]), &serving()).unwrap(),
        "1. create listeners/listener_0_WEB
         2. create pools/pool_0_WEB
         3. update (new)/members
         4. delete pools/pool-80
         5. delete listeners/listener-80",
    );
}

#[test]
fn a_service_that_turns_internal_gives_up_only_its_floating_ip() {
    assert_plan(
        &plan(ensure, &published(80, &[(INTERNAL, "true")]), &serving()).unwrap(),
        "1. update loadbalancers/WEB
         2. delete floatingips/address",
    );
}

#[test]
fn a_deletion_releases_the_address_while_something_still_leads_to_it() {
    assert_plan(
        &plan(delete, &published(80, &[]), &serving()).unwrap(),
        "1. delete floatingips/address
         2. delete loadbalancers/WEB",
    );
}

#[test]
fn a_deletion_leaves_a_floating_ip_that_a_user_made() {
    let mut cloud = serving();
    let (_, address) = cloud.iter_mut().find(|(kind, _)| *kind == Kind::FloatingIp).unwrap();
    address["description"] = "the shop's address".into();
    assert_plan(&plan(delete, &published(80, &[]), &cloud).unwrap(), "1. delete loadbalancers/WEB");
}
