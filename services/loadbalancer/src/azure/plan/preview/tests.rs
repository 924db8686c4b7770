//! The planner on its own: what it writes for common edits, and in which order. Lines of one number run at once.

use std::sync::Arc;

use cloudgate_azure::{
    Config,
    network::{FromArm, SecurityGroup, Subnet},
};
use cloudgate_proto::loadbalancer::v1::{Ingress, Service};
use serde_json::{json, value::to_raw_value};

use super::*;
use crate::{
    Request,
    azure::{
        Settings,
        plan::{link_groups, needs},
    },
    examples::{self, assert_plan, web},
};

struct Cloud {
    layout: Layout,
    world: World,
    placeholders: u32,
    published: Vec<Ingress>,
}

impl Cloud {
    /// A resource group with nothing but the nodes' subnet and its security group.
    fn new() -> Self {
        let config = json!({"subscriptionId": "s", "resourceGroup": "rg", "location": "eastus", "vnetName": "vnet",
            "subnetName": "nodes", "securityGroupName": "nsg", "loadBalancerBackendPoolConfigurationType": "nodeIP"});
        let config = Config::parse("azure.json".as_ref(), &config.to_string(), &Default::default()).unwrap();
        let settings = Arc::new(Settings::new(&config).unwrap());
        let subnet_id = settings.vnet.child("subnets", "nodes");
        let subnet = json!({"id": subnet_id.to_string(), "properties": {"addressPrefix": "10.0.0.0/16"}});
        let group = json!({"id": settings.security_group.to_string(), "etag": "1",
            "properties": {"provisioningState": "Succeeded", "subnets": [{"id": subnet_id.to_string()}]}});
        let world = World {
            balancers: Ok(Vec::new()),
            neighbours: Default::default(),
            security: Ok(SecurityGroup::from_arm(&to_raw_value(&group).unwrap()).unwrap()),
            zones: Ok(Vec::new()),
            addresses: [(settings.addresses("rg"), Ok(Default::default()))].into(),
            subnets: [(subnet_id, Ok(Some(Subnet::from_value(&subnet).unwrap())))].into(),
            links: [(settings.links(None), Ok(Vec::new()))].into(),
        };
        let layout = Layout::new(settings, "prod", Default::default()).unwrap();
        Self { layout, world, placeholders: 0, published: Vec::new() }
    }

    fn serving(service: Service) -> Self {
        let mut cloud = Self::new();
        cloud.ensure(service);
        cloud
    }

    fn ensure(&mut self, service: Service) -> Vec<String> {
        self.run(service, false).unwrap()
    }

    /// Plans and plays phases until none is left, and returns what each changed.
    fn run(&mut self, service: Service, delete: bool) -> Result<Vec<String>, Failure> {
        let layout = &self.layout;
        let request = Request {
            cluster: examples::cluster(),
            service: Service { ingress: self.published.clone(), ..service },
            peers: Vec::new(),
            nodes: None,
            published_addresses: Default::default(),
            delete,
        };
        let intent = &Intent::read(&request, &layout.settings, &mut Vec::new())?;
        let members = Members::of(&examples::nodes(), &layout.settings, &Default::default());
        let balancer_id = choice::choose(layout, intent, &self.world, &mut Bookings::new())?;
        let needs = &Needs { links: link_groups(layout, intent), ..needs(layout, intent, Some(&self.world)) };
        let mut memory = Memory { is_preview: true, ..Memory::default() };
        let mut lines = Vec::new();
        let mut phase = 1;
        for _ in 0..MAX_PHASES {
            let input = PlanInput {
                layout,
                intent,
                balancer_id,
                members: Some(&members),
                deleting: &DeletingServices::new(),
                needs,
                world: &self.world,
                memory: &memory,
            };
            let steps = match next(&input)? {
                Next::Steps(steps) => steps,
                Next::Done { addresses, .. } => {
                    self.published = addresses.iter().map(Ingress::at).collect();
                    return Ok(lines);
                }
            };
            let mut stage = Stage::new(layout, Some(&members), &self.world, self.placeholders);
            steps.into_iter().try_for_each(|step| stage.play(step, &mut memory))?;
            let Some((after, placeholders)) = stage.finish() else { continue };
            let risks = Risks { loses_address: false, security: None };
            let changes = report::changes(layout, &self.world, &after, risks)?;
            lines.extend(changes.iter().map(|change| examples::line(phase, change)));
            phase += usize::from(!changes.is_empty());
            self.world = after;
            self.placeholders = placeholders;
        }
        panic!("the plan does not end:\n{}", lines.join("\n"))
    }
}

fn internal(port: i32) -> Service {
    web(port, &[("service.beta.kubernetes.io/azure-load-balancer-internal", "true")])
}

#[test]
fn a_public_service_gets_its_address_before_its_rules() {
    assert_plan(
        &Cloud::new().ensure(web(80, &[])),
        "1. create publicIPAddresses/prod-WEB
         2. create loadBalancers/prod
         2. create frontendIPConfigurations/WEB
         2. create loadBalancingRules/WEB-TCP-80
         2. create probes/WEB-TCP-80
         2. create backendAddressPools/prod
         2. create securityRules/k8s-azure-lb_allow_IPv4_d39272f7f57ed937951650d93992ad77
         3. update backendAddressPools/prod",
    );
}

#[test]
fn an_internal_service_needs_no_public_ip_and_no_security_rule() {
    assert_plan(
        &Cloud::new().ensure(internal(80)),
        "1. create loadBalancers/prod-internal
         1. create frontendIPConfigurations/WEB
         1. create loadBalancingRules/WEB-TCP-80
         1. create probes/WEB-TCP-80
         1. create backendAddressPools/prod
         2. update backendAddressPools/prod",
    );
}

#[test]
fn a_settled_service_needs_no_write() {
    for service in [web(80, &[]), internal(80)] {
        assert_plan(&Cloud::serving(service.clone()).ensure(service), "");
    }
}

#[test]
fn a_new_port_is_opened_before_the_old_one_is_closed() {
    assert_plan(
        &Cloud::serving(web(80, &[])).ensure(web(443, &[])),
        "1. create securityRules/WEB-next-cf91e15980cfcfacfebc650156494a26
         2. create loadBalancingRules/WEB-TCP-443
         2. delete loadBalancingRules/WEB-TCP-80
         2. create probes/WEB-TCP-443
         2. delete probes/WEB-TCP-80
         3. create securityRules/k8s-azure-lb_allow_IPv4_bc87afc9aeeece13e643801ad1da615f
         3. delete securityRules/k8s-azure-lb_allow_IPv4_d39272f7f57ed937951650d93992ad77
         3. delete securityRules/WEB-next-cf91e15980cfcfacfebc650156494a26",
    );
}

#[test]
fn a_service_that_turns_internal_is_served_there_before_its_public_ip_goes() {
    assert_plan(
        &Cloud::serving(web(80, &[])).ensure(internal(80)),
        "1. create loadBalancers/prod-internal
         1. create frontendIPConfigurations/WEB
         1. create loadBalancingRules/WEB-TCP-80
         1. create probes/WEB-TCP-80
         1. create backendAddressPools/prod
         2. update backendAddressPools/prod
         3. delete securityRules/k8s-azure-lb_allow_IPv4_d39272f7f57ed937951650d93992ad77
         4. delete loadBalancers/prod
         4. delete frontendIPConfigurations/WEB
         4. delete loadBalancingRules/WEB-TCP-80
         4. delete probes/WEB-TCP-80
         4. delete backendAddressPools/prod
         5. delete publicIPAddresses/prod-WEB",
    );
}

#[test]
fn a_deletion_closes_the_port_before_the_address_goes() {
    assert_plan(
        &Cloud::serving(web(80, &[])).run(web(80, &[]), true).unwrap(),
        "1. delete loadBalancers/prod
         1. delete frontendIPConfigurations/WEB
         1. delete loadBalancingRules/WEB-TCP-80
         1. delete probes/WEB-TCP-80
         1. delete backendAddressPools/prod
         1. delete securityRules/k8s-azure-lb_allow_IPv4_d39272f7f57ed937951650d93992ad77
         2. delete publicIPAddresses/prod-WEB",
    );
}

#[test]
fn a_pin_to_an_address_that_does_not_exist_is_refused_before_any_write() {
    let mut cloud = Cloud::serving(web(80, &[]));
    let pinned = Service { load_balancer_ip: "203.0.113.9".into(), ..web(443, &[]) };
    assert_eq!(cloud.run(pinned, false).unwrap_err().detail().reason, "AddressNotFound");
    assert_plan(&cloud.ensure(web(80, &[])), "");
}
