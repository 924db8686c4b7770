//! The planner on its own: what it writes for common edits, and in which order. Lines of one number run at once.

use cloudgate_gce::{Config, Location};
use cloudgate_proto::loadbalancer::v1::{Ingress, Service};

use super::{service::Wish, *};
use crate::{
    examples::{self, assert_plan, web},
    gce::{
        intent::{Intent, TYPE},
        names::{Names, Shared},
    },
};

const ADDRESS: &str = "198.18.0.1";

struct Cloud {
    settings: Settings,
    hosts: Hosts,
    world: World,
    published: Vec<Ingress>,
}

impl Cloud {
    /// A project with nothing but a network and one node.
    fn new() -> Self {
        let link = |text| Link::parse(text, "p").unwrap();
        let location = Location::new("p", "us-east1-b", link("global/networks/default"));
        let config = Config::parse("gce.conf".as_ref(), "[global]\nnode-tags = nodes").unwrap();
        let mut hosts = Hosts::default();
        hosts.serving.insert(link("zones/us-east1-b/instances/node-0"), None);
        hosts.tags.insert("nodes".into());
        let mut world = World::default();
        world.default_subnet = Some(location.subnets().at("default"));
        let settings = Settings { location, config, flags: Default::default() };
        Self { settings, hosts, world, published: Vec::new() }
    }

    fn serving(service: Service) -> Self {
        let mut cloud = Self::new();
        cloud.ensure(service);
        cloud
    }

    fn names(&self) -> Names {
        Names::of(&self.settings.location, &Shared::of(&examples::cluster()).unwrap(), &web(80, &[]))
    }

    fn ensure(&mut self, service: Service) -> Vec<String> {
        let service = Service { ingress: self.published.clone(), ..service };
        let names = self.names();
        let intent = Intent::read(&service).unwrap();
        let wish = Wish::new(&self.settings, &names, &intent, &[]);
        self.run(|cloud| service::ensure(cloud, &wish).unwrap())
    }

    /// Plans and plays phases until none is left, and returns their steps.
    fn run(&mut self, planner: impl Fn(CloudView<'_>) -> Plan) -> Vec<String> {
        let mut lines = Vec::new();
        for phase in 1..MAX_PHASES {
            let Self { settings, hosts, world, .. } = &*self;
            let plan = planner(CloudView { settings, world, hosts, is_whole: false, is_preview: false });
            if plan.steps.is_empty() {
                self.published = vec![Ingress::at(&plan.address)];
                return lines;
            }
            for step in plan.steps {
                lines.push(examples::line(phase, &step.change));
                self.world.play(&step);
                self.allocate(&step.link, phase);
            }
        }
        panic!("the plan does not end:\n{}", lines.join("\n"))
    }

    /// Gives a new rule or reservation an address, as the cloud would.
    fn allocate(&mut self, link: &Link, phase: usize) {
        let Some(mut resource) = self.world.get(link).cloned() else { return };
        let is_internal = resource.to_string().contains("INTERNAL");
        for field in ["address", "IPAddress"] {
            if resource[field] == "(new)" {
                resource[field] =
                    if is_internal { format!("10.0.0.{}", 100 + phase) } else { ADDRESS.into() }.into();
            }
        }
        self.world.add(link, resource);
    }
}

fn internal(port: i32) -> Service {
    web(port, &[(TYPE[0], "Internal")])
}

#[test]
fn an_external_service_gets_a_target_pool() {
    assert_plan(
        &Cloud::new().ensure(web(80, &[])),
        "1. create firewalls/k8s-id-node-http-hc
         1. create httpHealthChecks/k8s-id-node
         2. create targetPools/WEB
         3. create forwardingRules/WEB
         4. create firewalls/k8s-fw-WEB",
    );
}

#[test]
fn an_internal_service_gets_a_backend_service() {
    assert_plan(
        &Cloud::new().ensure(internal(80)),
        "1. create firewalls/k8s-id-node-hc
         1. create healthChecks/k8s-id-node
         1. create instanceGroups/k8s-ig--id
         2. update instanceGroups/k8s-ig--id
         3. create backendServices/WEB
         4. create forwardingRules/WEB
         5. create firewalls/k8s-fw-WEB",
    );
}

#[test]
fn a_settled_service_needs_no_write() {
    for service in [web(80, &[]), internal(80)] {
        assert_plan(&Cloud::serving(service.clone()).ensure(service), "");
    }
}

#[test]
fn a_new_port_is_tried_and_the_address_reserved_before_the_rule_is_replaced() {
    let mut cloud = Cloud::serving(web(80, &[]));
    assert_plan(
        &cloud.ensure(web(443, &[])),
        "1. create targetPools/WEB-trial
         2. create addresses/WEB
         2. create forwardingRules/WEB-trial
         2. update firewalls/k8s-fw-WEB
         3. delete forwardingRules/WEB
         4. delete forwardingRules/WEB-trial
         5. create forwardingRules/WEB
         6. update firewalls/k8s-fw-WEB
         7. delete addresses/WEB
         8. delete targetPools/WEB-trial",
    );
    assert_eq!(cloud.published, [Ingress::at(ADDRESS)]);
}

#[test]
fn new_source_ranges_change_only_the_firewall_rule() {
    let restricted = Service { source_ranges: vec!["203.0.113.0/24".into()], ..web(80, &[]) };
    assert_plan(&Cloud::serving(web(80, &[])).ensure(restricted), "1. update firewalls/k8s-fw-WEB");
}

#[test]
fn a_deletion_closes_the_port_and_removes_each_part_after_its_user() {
    let mut cloud = Cloud::serving(web(80, &[]));
    let names = cloud.names();
    assert_plan(
        &cloud.run(|cloud| removal::all(cloud, &names)),
        "1. delete firewalls/k8s-fw-WEB
         1. delete forwardingRules/WEB
         2. delete targetPools/WEB",
    );
}
