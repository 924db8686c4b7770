//! The load-balancing rules and probes that a Service asks for.

use std::collections::BTreeMap;

use cloudgate_azure::network::models::{
    LoadBalancingRulePropertiesFormat, ProbePropertiesFormat, TransportProtocol,
    load_balancing_rule_properties_format::LoadDistribution,
};
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{Port, Service},
};
use cloudgate_runtime::Failure;

use super::{
    Footprint, Transport,
    annotations::{Annotations, IDLE_TIMEOUT, NO_FLOATING_IP, NO_TCP_RESET},
    number, probes,
};
use crate::azure::layout::{Kind, Settings};

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub transport: Transport,
    pub port: u16,
    pub probe: Option<String>,
    /// All but its references, which depend on the frontend that the Service ends up on.
    pub properties: LoadBalancingRulePropertiesFormat,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub rules: Vec<Rule>,
    pub probes: BTreeMap<String, ProbePropertiesFormat>,
}

pub fn is_switched_off(service: &Service, port: &Port) -> Result<bool, Failure> {
    Annotations(&service.annotations).flag(&format!("port_{}_no_lb_rule", port.port))
}

impl Rules {
    pub fn read(
        service: &Service,
        footprint: &Footprint,
        subnet: Option<&str>,
        settings: &Settings,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Failure> {
        let annotations = Annotations(&service.annotations);
        let idle_minutes = annotations.number(IDLE_TIMEOUT, 4..=100)?.unwrap_or(4);
        let (floating, tcp_reset) = (!annotations.flag(NO_FLOATING_IP)?, !annotations.flag(NO_TCP_RESET)?);
        let distribution =
            if service.client_ip_affinity { LoadDistribution::SourceIp } else { LoadDistribution::Default };
        let mut wanted = Self::default();
        for port in &service.ports {
            let backend_port =
                if floating { port.port } else { super::node_port(port, NO_FLOATING_IP)?.into() };
            if is_switched_off(service, port)? {
                continue;
            }
            let transport = Transport::of(port);
            let protocol = match transport {
                Transport::Tcp => TransportProtocol::Tcp,
                Transport::Udp => TransportProtocol::Udp,
                Transport::Sctp if footprint.kind == Kind::Internal => TransportProtocol::All,
                Transport::Sctp => {
                    return Err(Failure::invalid(
                        "spec.ports",
                        "Azure balances SCTP only on an internal load balancer",
                    ));
                }
            };
            if port.port == 65535 {
                return Err(Failure::invalid("spec.ports", "Azure's highest frontend port is 65534"));
            }
            let probe = probes::for_port(service, port, warnings)?.map(|probe| {
                let name = footprint.prefix.rule(subnet, Transport::Tcp.in_names(), probe.named_after);
                wanted.probes.insert(name.clone(), probe.properties);
                name
            });
            let properties = LoadBalancingRulePropertiesFormat {
                backend_port: Some(backend_port),
                enable_floating_ip: Some(floating),
                enable_tcp_reset: (transport == Transport::Tcp).then_some(tcp_reset),
                idle_timeout_in_minutes: Some(idle_minutes),
                load_distribution: Some(distribution.clone()),
                disable_outbound_snat: Some(settings.network.disable_outbound_snat),
                ..LoadBalancingRulePropertiesFormat::new(protocol, port.port)
            };
            let port = number(port.port);
            let name = footprint.prefix.rule(subnet, transport.in_names(), port);
            wanted.rules.push(Rule { name, transport, port, probe, properties });
        }
        Ok(wanted)
    }
}
