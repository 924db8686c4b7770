//! The servers and ports behind nodes and pool members.

use std::{collections::BTreeMap, net::IpAddr};

use cloudgate_openstack::ProviderId;
use cloudgate_proto::loadbalancer::v1::Node;

use super::{
    RequestNodes,
    members::has_address,
    world::{Planned, Query, World},
};
use crate::openstack::{
    intent::Intent,
    model::{Kind, Member, Port, Server},
};

/// Where pool members lead. The best proof that they are this cluster's comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Node,
    /// A node has the address, but another machine in the project may have it too.
    MaybeNode,
    /// A machine that exists, and is none of this cluster's nodes.
    OtherMachine,
    Nothing,
}

/// Empty if the provider ID is not OpenStack's, as with RKE2 and k3s.
fn server_of(node: &Node) -> &str {
    ProviderId::parse(&node.provider_id).map_or("", |id| id.server)
}

fn address_query(address: IpAddr) -> Query {
    Query::new(Kind::Port, "fixed_ips", &format!("ip_address={address}"))
}

/// There can be one on each network.
pub fn ports_at(address: IpAddr, world: &World) -> Planned<Vec<Port>> {
    world.find("fixed_ips", &address_query(address).value)
}

fn is_subport(port: &Port) -> bool {
    port.device_owner == "trunk:subport"
}

fn machine_ports_at(address: IpAddr, world: &World) -> Planned<Vec<Port>> {
    let mut ports = ports_at(address, world)?;
    ports.retain(|port| port.device_owner.starts_with("compute:") || is_subport(port));
    Ok(ports)
}

/// The port that has each node's address. A node whose port cannot be told is left out.
pub fn ports_of(
    nodes: &BTreeMap<IpAddr, &Node>,
    subnet: Option<&str>,
    world: &World,
) -> Planned<BTreeMap<IpAddr, Port>> {
    world.need(nodes.values().map(|node| Query::new(Kind::Port, "device_id", server_of(node))))?;
    let mut found = BTreeMap::new();
    for (address, node) in nodes {
        let ports = world.find::<Port>("device_id", server_of(node))?;
        found.extend(
            ports.into_iter().find(|port| port.subnet_of(*address).is_some()).map(|port| (*address, port)),
        );
    }
    let missing = Vec::from_iter(nodes.iter().filter(|(address, _)| !found.contains_key(*address)));
    world.need(missing.iter().map(|(address, _)| address_query(**address)))?;
    for (address, node) in missing {
        found.extend(search(node, *address, subnet, world)?.map(|port| (*address, port)));
    }
    Ok(found)
}

/// By address, and where networks share a range, by the subnet and then by the server's name.
fn search(node: &Node, address: IpAddr, subnet: Option<&str>, world: &World) -> Planned<Option<Port>> {
    let mut ports = machine_ports_at(address, world)?;
    // A node that names its server is on no other server's port.
    ports.retain(|port| server_of(node).is_empty() || is_subport(port));
    if ports.len() < 2 {
        return Ok(ports.pop());
    }
    if let Some(port) = ports.iter().find(|port| port.subnet_of(address) == subnet) {
        return Ok(Some(port.clone()));
    }
    let host = |name: &str| name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let mut namesakes = Vec::new();
    for port in &ports {
        let server = world.get::<Server>(&port.device_id)?;
        namesakes.extend(server.filter(|server| host(&server.name) == host(&node.name)));
    }
    let [server] = &namesakes[..] else { return Ok(None) };
    Ok(ports.into_iter().find(|port| port.device_id == server.id))
}

impl<'a> RequestNodes<'a> {
    /// The subnet of the first node's address.
    pub fn subnet(self, intent: &Intent, world: &World) -> Planned<Option<String>> {
        let all = self.nodes.into_iter().flat_map(|nodes| &nodes.items);
        let usable = all.filter_map(|node| Some((intent.address_of(node)?, node)));
        let first =
            usable.min_by_key(|(_, node)| (server_of(node).is_empty(), !intent.selects(node), &node.name));
        let Some((address, node)) = first else { return Ok(None) };
        let ports = ports_of(&[(address, node)].into(), None, world)?;
        Ok(ports.get(&address).and_then(|port| port.subnet_of(address)).map(Into::into))
    }

    /// Whether the login is for the project that the nodes are in.
    pub fn is_visible(self, intent: &Intent, world: &World) -> Planned<bool> {
        Ok(self.subnet(intent, world)?.is_some())
    }

    /// The node that a port belongs to.
    pub fn owner_of(self, port: &Port, world: &World) -> Planned<Option<&'a Node>> {
        if let Some(node) =
            self.known().find(|node| !port.device_id.is_empty() && server_of(node) == port.device_id)
        {
            return Ok(Some(node));
        }
        for address in port.fixed_ips.iter().filter_map(|fixed| fixed.ip_address.parse().ok()) {
            if let Some(node) = self.known().find(|node| has_address(node, address))
                && search(node, address, None, world)?.is_some_and(|found| found.id == port.id)
            {
                return Ok(Some(node));
            }
        }
        Ok(None)
    }

    /// Whether a port is, or could be, that of a node that is still in the cluster.
    pub fn may_use(self, port: &Port) -> bool {
        let addresses =
            Vec::from_iter(port.fixed_ips.iter().filter_map(|fixed| fixed.ip_address.parse().ok()));
        self.all().any(|node| {
            server_of(node) == port.device_id || addresses.iter().any(|address| has_address(node, *address))
        })
    }

    /// The best that any of `members` shows. Without nodes to compare them with, they show nothing.
    pub fn target(self, members: &[Member], world: &World) -> Planned<Target> {
        if self.known().next().is_none() {
            return Ok(Target::Nothing);
        }
        if let Some(likely) = members.iter().find(|member| self.node_of(member).is_some())
            && self.target_of(likely, world)? == Target::Node
        {
            return Ok(Target::Node);
        }
        world.need(members.iter().filter_map(|member| member.address.parse().ok()).map(address_query))?;
        members.iter().try_fold(Target::Nothing, |best, member| Ok(best.min(self.target_of(member, world)?)))
    }

    fn target_of(self, member: &Member, world: &World) -> Planned<Target> {
        let Ok(address) = member.address.parse() else { return Ok(Target::Nothing) };
        let mut ports = machine_ports_at(address, world)?;
        let is_on_subnet = |port: &Port| port.subnet_of(address) == member.subnet_id.as_deref();
        if ports.iter().any(is_on_subnet) {
            ports.retain(is_on_subnet);
        }
        let mut ours = 0;
        for port in &ports {
            ours += usize::from(self.owner_of(port, world)?.is_some());
        }
        Ok(match self.node_of(member) {
            Some(_) if ours > 0 && ours == ports.len() => Target::Node,
            Some(_) if ports.is_empty() => Target::MaybeNode,
            _ if ours > 0 => Target::MaybeNode,
            _ if ports.is_empty() => Target::Nothing,
            _ => Target::OtherMachine,
        })
    }
}
