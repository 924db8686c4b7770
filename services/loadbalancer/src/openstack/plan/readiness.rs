//! Reasons to refuse an edit before any write, and reasons why a Service is not served as it asks.

use std::net::IpAddr;

use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::{
    Plan, PlanInput, floating::AddressChange, owned::members_of, restore::listener_of, stages::Stages,
    world::Planned,
};
use crate::openstack::{
    intent::{
        Port,
        annotations::{CERTIFICATE, INTERNAL, SOURCE_RANGES},
    },
    model::{FloatingIp, Kind, Member, Subnet},
};

const NO_NODE_SELECTED: &str =
    "no node matches the node selector and has an address of the Service's first IP family";
const REMEDY: &str = "a move would change the address, so take the edit back, or recreate the Service";
const MAX_NAMED_NODES: usize = 5;

impl PlanInput<'_> {
    pub(super) fn check_servable(&self) -> Planned {
        let Self { intent, owned, .. } = self;
        if let Some(subnet) = self.missing_subnet {
            return Err(super::security::missing_subnet(subnet).into());
        }
        if self.request_nodes.selects_none(intent) && !owned.members(self.world)?.is_empty() {
            return Err(Failure::precondition("NoNodeSelected", NO_NODE_SELECTED).into());
        }
        // The provider decides where source ranges are enforced, and whose addresses the nodes see.
        let provider = &owned.balancer.provider;
        let is_other = !provider.is_empty() && (provider == "ovn") != intent.features.is_ovn;
        if is_other && (!intent.is_open_to_all() || intent.config.manage_security_groups) {
            let message = format!(
                "load balancer {} has the provider {provider}, but [LoadBalancer] lb-provider is {:?}",
                owned.balancer.id, intent.config.provider
            );
            return Err(Failure::precondition("ProviderMismatch", message).into());
        }
        Ok(())
    }

    /// A typing error in an annotation looks like its removal. It must not undo what the annotation has done.
    pub(super) fn check_doubts(&self, stages: &Stages, address: &AddressChange) -> Planned {
        let Self { intent, owned, .. } = self;
        let mut steps = [&stages.prepare, &stages.edit, &stages.switch].into_iter().flatten();
        let retunes = steps.any(|step| matches!(step.kind, Kind::Listener | Kind::Pool | Kind::Monitor));
        if let Some(failure) = &intent.doubts.unreadable
            && retunes
            && !intent.published.is_empty()
        {
            return Err(failure.clone().into());
        }
        // A listener that an unfinished edit has deleted counts too.
        let recorded = self.record()?.map(|record| record.listeners).unwrap_or_default();
        let listeners = Vec::from_iter(owned.listeners().cloned().chain(recorded.iter().map(listener_of)));
        let is_restricted =
            listeners.iter().any(|listener| !listener.is_open_to_all()) || self.restricts_nodes()?;
        let has_tls = listeners.iter().any(|listener| !listener.default_tls_container_ref.is_empty());
        let losses = [
            (INTERNAL, address.attach.is_some() && intent.publishes(&owned.balancer.vip_address)),
            (SOURCE_RANGES, is_restricted && intent.is_open_to_all()),
            (CERTIFICATE, has_tls && intent.ports.iter().all(|port| port.certificate.is_none())),
        ];
        let mut lost = losses.into_iter().filter(|(_, is_lost)| *is_lost);
        lost.find_map(|(key, _)| intent.doubts.near_miss(key)).map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Notes what will still be amiss once the plan has run.
    pub(super) fn judge(&self, plan: &mut Plan) -> Planned {
        let intent = self.intent;
        if self.request_nodes.selects_none(intent) {
            plan.unserved.push(Warning::new("NoNodeSelected", NO_NODE_SELECTED));
        }
        for port in &intent.ports {
            plan.unserved.extend(self.obstacle(port)?);
        }
        let unopened = self.nodes_without_port()?;
        if !unopened.is_empty() {
            let more = if unopened.len() > MAX_NAMED_NODES { " and more" } else { "" };
            let names = Vec::from_iter(unopened.into_iter().take(MAX_NAMED_NODES)).join(", ");
            let message = format!(
                "the security group cannot be put on node {names}{more}: no port of the project is known to be \
                 the node's and to have its address"
            );
            plan.unserved.push(Warning::new("NodePortNotFound", message));
        }
        plan.unserved.extend(self.ignored_placement()?);
        if let Some(failure) = &intent.doubts.unreadable {
            plan.unserved.push(Warning::new(&failure.detail().reason, failure.to_string()));
        }
        plan.unserved.extend(self.unmonitored_nodes());
        Ok(())
    }

    /// With `externalTrafficPolicy: Local`, a node without a pod drops what it is sent.
    fn unmonitored_nodes(&self) -> Option<Warning> {
        let intent = self.intent;
        intent.health_port?;
        // A UDP-CONNECT monitor takes silence for health.
        let is_blind = |port: &Port| port.transport == "UDP" && port.monitor_port.is_none();
        let remedy = if intent.monitor.is_none() {
            "see that the nodes' security groups let the members' subnet reach spec.healthCheckNodePort, then \
             set the annotation loadbalancer.openstack.org/enable-health-monitor to \"true\""
        } else if intent.ports.iter().any(is_blind) {
            "this Octavia or its provider cannot tell those for a UDP port, so use the policy Cluster"
        } else {
            return None;
        };
        let message =
            format!("with externalTrafficPolicy Local, traffic also goes to nodes without a pod; {remedy}");
        Some(Warning::new("NoHealthMonitor", message))
    }

    /// Why no traffic can pass this port. What an administrator has disabled stays disabled.
    fn obstacle(&self, port: &Port) -> Planned<Option<Warning>> {
        let balancer = &self.owned.balancer;
        if port.node_port == 0 {
            let message =
                format!("port {} has no node port; set spec.allocateLoadBalancerNodePorts", port.number);
            return Ok(Some(Warning::new("NoNodePort", message)));
        }
        let listener = self.owned.listener_on(port);
        let pool = listener.and_then(|listener| self.owned.pool_of(listener));
        let members = self.request_nodes.wanted(self.intent, port, None, &members_of(pool, self.world)?);
        if members.is_empty() {
            return Ok(Some(Warning::new("NoNodes", format!("port {} leads to no node", port.number))));
        }
        let switches = [
            ("the load balancer", balancer.admin_state_up),
            ("its listener", listener.and_then(|listener| listener.admin_state_up)),
            ("its pool", pool.and_then(|pool| pool.admin_state_up)),
            (
                "every member",
                Some(members.iter().any(|one| one.admin_state_up != Some(false) && one.weight != Some(0))),
            ),
        ];
        if let Some((part, _)) = switches.into_iter().find(|(_, is_up)| *is_up == Some(false)) {
            let message = format!(
                "port {} of load balancer {}: somebody has disabled {part}",
                port.number, balancer.id
            );
            return Ok(Some(Warning::new("LoadBalancerDisabled", message)));
        }
        Ok(self.failing_members(port, &members))
    }

    /// Only `ERROR` counts, since a member has other states until its first check is reported.
    fn failing_members(&self, port: &Port, members: &[Member]) -> Option<Warning> {
        self.intent.monitor?;
        let mut enabled = members.iter().filter(|member| member.admin_state_up != Some(false));
        enabled.all(|member| member.operating_status == "ERROR").then(|| {
            let message = format!(
                "port {}: every member fails its health monitor; either no pod is ready, or the nodes' security \
                 groups close port {} to the members' subnet",
                port.number,
                port.monitor_port.unwrap_or(port.node_port)
            );
            Warning::new("NoHealthyMember", message)
        })
    }

    /// `None` too if the provider hides its subnets.
    fn unwanted_subnet(&self, floating: &FloatingIp) -> Planned<Option<Subnet>> {
        let networks = &self.intent.networks;
        if !networks.chooses_floating_subnet {
            return Ok(None);
        }
        let Ok(address) = floating.floating_ip_address.parse::<IpAddr>() else { return Ok(None) };
        let mut subnets = self.world.find::<Subnet>("network_id", &floating.floating_network_id)?.into_iter();
        let held =
            subnets.find(|subnet| subnet.cidr.parse::<IpNet>().is_ok_and(|range| range.contains(&address)));
        Ok(held.filter(|subnet| !networks.floating_subnet.accepts(subnet)))
    }

    /// These count only at creation, since following them would cost the address.
    fn ignored_placement(&self) -> Planned<Option<Warning>> {
        let Self { intent, owned, .. } = self;
        if self.is_new() || !owned.is_owner {
            return Ok(None);
        }
        let balancer = &owned.balancer;
        let config = &intent.config;
        let networks = &intent.networks;
        let floating = owned.floating_ip(self.world)?;
        let mut settings = vec![
            ("port-id", &networks.port, &None, &balancer.vip_port_id),
            ("flavor-id", &intent.flavor, &config.flavor_id, &balancer.flavor_id),
            ("availability-zone", &intent.zone, &config.availability_zone, &balancer.availability_zone),
        ];
        if networks.port.is_none() {
            settings.push((
                "network-id",
                &networks.network,
                &config.placement.network_id,
                &balancer.vip_network_id,
            ));
            settings.push((
                "subnet-id",
                &networks.subnet,
                &config.placement.subnet_id,
                &balancer.vip_subnet_id,
            ));
        }
        if let Some(floating) =
            floating.as_ref().filter(|_| intent.asked_address.is_none() && !intent.is_internal)
        {
            if let Some(subnet) = self.unwanted_subnet(floating)? {
                let message = format!(
                    "the floating IP is on subnet {} {:?}, which the Service no longer asks for; {REMEDY}",
                    subnet.id, subnet.name
                );
                return Ok(Some(Warning::new("PlacementIgnored", message)));
            }
            let configured = &config.placement.floating_network_id;
            settings.push((
                "floating-network-id",
                &networks.floating_network,
                configured,
                &floating.floating_network_id,
            ));
        }
        // A default from the config is for new Services, and is no wish of this one.
        Ok(settings.into_iter().find_map(|(key, wanted, configured, held)| {
            let wanted =
                wanted.as_ref().filter(|own| wanted != configured && !own.eq_ignore_ascii_case(held))?;
            let message = format!("{key} is {wanted:.80}, but the load balancer keeps {held:?}; {REMEDY}");
            Some(Warning::new("PlacementIgnored", message))
        }))
    }
}
