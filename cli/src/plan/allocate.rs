//! What the API server chooses for a Service by itself: node ports and address families.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use cloudgate_controllers::preview::Survey;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};

pub struct Allocator {
    /// The cluster's address families, the primary one first.
    families: Vec<String>,
    taken_ports: BTreeSet<i32>,
    pub has_guessed: bool,
}

impl Allocator {
    /// No role that lists only Services and Nodes can read the cluster's families, so they are inferred.
    pub fn new(survey: &Survey, pod_ranges: &[IpNet]) -> Self {
        let specs = || survey.services.iter().filter_map(|service| service.spec.as_ref());
        let is_api = |service: &&Service| {
            (service.metadata.namespace.as_deref(), service.metadata.name.as_deref())
                == (Some("default"), Some("kubernetes"))
        };
        let of_api = survey.services.iter().filter(is_api).filter_map(|service| service.spec.as_ref());
        let of_services = of_api.chain(specs()).flat_map(|spec| spec.ip_families.clone().unwrap_or_default());
        let of_nodes =
            survey.nodes.iter().flatten().filter_map(|node| node.spec.as_ref()?.pod_cidrs.as_ref()).flatten();
        let ranges = pod_ranges.iter().map(ToString::to_string).chain(of_nodes.cloned());
        let mut families = Vec::new();
        for family in
            of_services.chain(ranges.map(|range| if range.contains(':') { "IPv6" } else { "IPv4" }.into()))
        {
            if !families.contains(&family) {
                families.push(family);
            }
        }
        let ports = specs().flat_map(|spec| {
            spec.ports.iter().flatten().map(|port| port.node_port).chain([spec.health_check_node_port])
        });
        Self { families, taken_ports: ports.flatten().collect(), has_guessed: false }
    }

    fn free_port(&mut self) -> anyhow::Result<i32> {
        self.has_guessed = true;
        (30_000..=65_535)
            .find(|port| self.taken_ports.insert(*port))
            .context("spec.ports: no node port is free")
    }

    /// A port keeps its node port if it keeps its number or its name.
    pub fn give_ports(&mut self, spec: &mut ServiceSpec, before: &ServiceSpec) -> anyhow::Result<()> {
        let chosen = |port: Option<i32>| port.filter(|port| *port != 0);
        let text = |text: &Option<String>, default| text.clone().unwrap_or_else(|| String::from(default));
        let ports = spec.ports.get_or_insert_default();
        let old = before.ports.as_deref().unwrap_or_default();
        let by_number = |old: &ServicePort, new: &ServicePort| {
            old.port == new.port && text(&old.protocol, "TCP") == text(&new.protocol, "TCP")
        };
        let by_name = |old: &ServicePort, new: &ServicePort| text(&old.name, "") == text(&new.name, "");
        let mut own = BTreeSet::from_iter(ports.iter().filter_map(|port| chosen(port.node_port)));
        for is_same in [&by_number as &dyn Fn(&ServicePort, &ServicePort) -> bool, &by_name] {
            for port in ports.iter_mut().filter(|port| chosen(port.node_port).is_none()) {
                let kept = old.iter().find(|old| is_same(old, port)).and_then(|old| old.node_port);
                port.node_port = kept.filter(|kept| !own.contains(kept));
            }
            own.extend(ports.iter().filter_map(|port| port.node_port));
        }
        self.taken_ports.extend(own);
        let mut by_port = BTreeMap::new();
        for port in ports.iter_mut().filter(|_| spec.allocate_load_balancer_node_ports != Some(false)) {
            // TCP and UDP on one port share a node port.
            let node_port =
                port.node_port.or(by_port.get(&port.port).copied()).map_or_else(|| self.free_port(), Ok)?;
            port.node_port = Some(*by_port.entry(port.port).insert_entry(node_port).get());
        }
        let kept = chosen(spec.health_check_node_port).or(before.health_check_node_port);
        let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
        spec.health_check_node_port =
            is_local.then(|| kept.map_or_else(|| self.free_port(), Ok)).transpose()?;
        Ok(())
    }

    pub fn give_families(&self, spec: &mut ServiceSpec, before: &ServiceSpec) {
        let policy = spec.ip_family_policy.clone().or_else(|| before.ip_family_policy.clone());
        let mut families = spec.ip_families.take().or_else(|| before.ip_families.clone()).unwrap_or_default();
        if families.is_empty() {
            families.push(self.families.first().map_or("IPv4", String::as_str).into());
        }
        let other = if families.first().is_some_and(|first| first == "IPv6") { "IPv4" } else { "IPv6" };
        let adds_other = match policy.as_deref() {
            Some("RequireDualStack") => true,
            // A Service that already preferred both is not upgraded when the cluster is.
            Some("PreferDualStack") => policy != before.ip_family_policy && self.families.len() > 1,
            _ => false,
        };
        if spec.ip_family_policy.as_deref() == Some("SingleStack") {
            families.truncate(1);
        } else if adds_other && families.len() == 1 {
            families.push(other.into());
        }
        spec.ip_families = Some(families);
    }
}
