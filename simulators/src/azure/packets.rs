//! What Azure does with packets: Standard load balancers, inbound security rules and route tables.

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use ipnet::IpNet;
use serde_json::Value;

use super::{
    Cloud, Resources, Simulator,
    network::{is, items, target, text, vnet},
};
use crate::data_plane::{
    Addresses, Backend, Check, Delivery, Frontend, Machine, Network, Ports, Probe, Protocol, Route, Rule,
    Timing, as_port, parse_ports, parse_range,
};

/// Where probes come from, which the tag `AzureLoadBalancer` stands for.
const PROBE_SOURCES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0x1234, 0x5678, 0x9abc)),
];
const MAX_PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// The properties of every resource and of every part of one, by lower-case id.
struct Index<'a>(HashMap<String, &'a Value>);

impl<'a> Index<'a> {
    fn new(resources: &'a Resources) -> Self {
        let mut index = HashMap::new();
        for resource in resources.values() {
            let lists = ["frontendIPConfigurations", "backendAddressPools", "probes", "ipConfigurations"];
            let parts = lists.into_iter().flat_map(|list| items(&resource["properties"][list]));
            index.extend(parts.chain([resource]).map(|part| (target(part), &part["properties"])));
        }
        Self(index)
    }

    fn get(&self, reference: &Value) -> Option<&'a Value> {
        self.0.get(&target(reference)).copied()
    }
}

impl Cloud {
    /// A write that is under way, or has failed, changes no packet's way.
    pub(super) fn note_if_in_force(&mut self, key: &str) {
        let (Some(in_force), Some(resource)) = (&mut self.in_force, self.resources.get(key)) else { return };
        let state = text(&resource["properties"]["provisioningState"]);
        if !["Updating", "Deleting", "Failed"].contains(&state) && in_force.get(key) != Some(resource) {
            in_force.insert(key.into(), resource.clone());
        }
    }

    fn resources_in_force(&mut self) -> &Resources {
        self.in_force.get_or_insert_default().retain(|key, _| self.resources.contains_key(key));
        for key in Vec::from_iter(self.resources.keys().cloned()) {
            self.note_if_in_force(&key);
        }
        self.in_force.get_or_insert_default()
    }
}

impl Simulator {
    pub fn network(&self) -> Network {
        let mut cloud = self.cloud();
        let resources = cloud.resources_in_force();
        let index = Index::new(resources);
        // A route table does nothing until the machines' subnet uses it.
        let interfaces = all(resources, "networkInterfaces");
        let subnets =
            interfaces.filter_map(|it| subnet_of(resources, *own_addresses(&it["properties"]).first()?));
        let tables = BTreeMap::from_iter(subnets.filter_map(|(_, subnet)| {
            let table = &subnet["properties"]["routeTable"];
            Some((target(table), index.get(table)?))
        }));
        let routes =
            Vec::from_iter(tables.values().flat_map(|table| items(&table["routes"])).filter_map(route));
        let rules =
            all(resources, "loadBalancers").flat_map(|it| items(&it["properties"]["loadBalancingRules"]));
        let frontends = Vec::from_iter(rules.filter_map(|rule| frontend(&index, &rule["properties"])));
        let machines =
            resources.values().filter_map(|it| machine(resources, &index, it, &routes, &frontends));
        Network { machines: machines.collect(), frontends, routes }
    }
}

/// Those of one type, whether it is Microsoft.Network's own or part of a scale set.
fn all<'a>(resources: &'a Resources, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    resources.values().filter(move |resource| text(&resource["type"]).rsplit('/').next() == Some(kind))
}

fn own_addresses(interface: &Value) -> Vec<IpAddr> {
    let configurations = items(&interface["ipConfigurations"]).iter();
    configurations.filter_map(|it| address(&it["properties"]["privateIPAddress"])).collect()
}

/// The virtual network and the subnet that have this address.
fn subnet_of(resources: &Resources, address: IpAddr) -> Option<(&Value, &Value)> {
    let has_it =
        |subnet: &&Value| vnet::range(subnet, address.is_ipv6()).is_ok_and(|it| it.contains(&address));
    all(resources, "virtualNetworks")
        .find_map(|vnet| Some((vnet, items(&vnet["properties"]["subnets"]).iter().find(has_it)?)))
}

fn address(value: &Value) -> Option<IpAddr> {
    text(value).parse().ok()
}

fn route(route: &Value) -> Option<Route> {
    let properties = &route["properties"];
    let is_to_machine = is(&properties["nextHopType"], "VirtualAppliance");
    Some(Route {
        range: parse_range(text(&properties["addressPrefix"]))?,
        next_hop: if is_to_machine { address(&properties["nextHopIpAddress"]) } else { None },
    })
}

/// `None` unless `resource` is a running machine in a subnet.
fn machine(
    resources: &Resources,
    index: &Index<'_>,
    resource: &Value,
    routes: &[Route],
    frontends: &[Frontend],
) -> Option<Machine> {
    let properties = &resource["properties"];
    items(&properties["instanceView"]["statuses"]).iter().find(|it| it["code"] == "PowerState/running")?;
    let interface = index.get(&properties["networkProfile"]["networkInterfaces"][0])?;
    let addresses = own_addresses(interface);
    let (vnet, subnet) = subnet_of(resources, *addresses.first()?)?;

    // The tag `VirtualNetwork` also covers the ranges of routes, and the host.
    let mut virtual_network = Vec::from_iter(vnet::address_space(vnet));
    virtual_network.extend(routes.iter().map(|route| route.range));
    virtual_network.extend(PROBE_SOURCES.map(IpNet::from));

    let groups = [&subnet["properties"], interface].map(|owner| index.get(&owner["networkSecurityGroup"]));
    let mut firewalls = Vec::from_iter(groups.into_iter().flatten().map(|it| firewall(it, &virtual_network)));
    if firewalls.is_empty() {
        // A Standard load balancer lets the internet in only through a security group.
        firewalls.push(vec![Rule {
            allows: true,
            sources: Addresses::Only(virtual_network),
            ..Rule::default()
        }]);
    }
    let name = text(&properties["osProfile"]["computerName"]).to_lowercase();
    let own = frontends.iter().map(|frontend| frontend.address).chain(addresses.iter().copied());
    let may_send_from = match interface["enableIPForwarding"] == true {
        true => Addresses::Any,
        false => Addresses::Only(own.map(IpNet::from).collect()),
    };
    Some(Machine { name, addresses, local_addresses: Vec::new(), may_send_from, firewalls })
}

fn firewall(group: &Value, virtual_network: &[IpNet]) -> Vec<Rule> {
    let all = items(&group["securityRules"]).iter().chain(items(&group["defaultSecurityRules"]));
    let mut inbound =
        Vec::from_iter(all.map(|it| &it["properties"]).filter(|it| is(&it["direction"], "Inbound")));
    inbound.sort_by_key(|rule| rule["priority"].as_u64());
    let read = |rule: &Value| {
        Some(Rule {
            allows: is(&rule["access"], "Allow"),
            sources: addresses(&either(rule, "sourceAddressPrefix", "es"), virtual_network),
            destinations: addresses(&either(rule, "destinationAddressPrefix", "es"), virtual_network),
            protocol: Protocol::parse(text(&rule["protocol"]))?,
            source_ports: ports(&either(rule, "sourcePortRange", "s")),
            ports: ports(&either(rule, "destinationPortRange", "s")),
        })
    };
    inbound.into_iter().filter_map(read).collect()
}

/// The values of a field that has a singular form, and a plural with this ending.
fn either<'a>(rule: &'a Value, singular: &str, ending: &str) -> Vec<&'a str> {
    let values = items(&rule[format!("{singular}{ending}")]).iter().chain([&rule[singular]]);
    values.map(text).filter(|value| !value.is_empty()).collect()
}

fn ports(ranges: &[&str]) -> Vec<Ports> {
    if ranges.contains(&"*") { Vec::new() } else { ranges.iter().copied().filter_map(parse_ports).collect() }
}

/// The tags of Azure's other services match nothing, since none of those is simulated.
fn addresses(prefixes: &[&str], virtual_network: &[IpNet]) -> Addresses {
    match prefixes.first().map(|first| first.to_lowercase()).as_deref() {
        Some("*") => Addresses::Any,
        Some("internet") => Addresses::Except(virtual_network.into()),
        Some("virtualnetwork") => Addresses::Only(virtual_network.into()),
        Some("azureloadbalancer") => Addresses::Only(PROBE_SOURCES.map(IpNet::from).into()),
        _ => Addresses::Only(prefixes.iter().copied().filter_map(parse_range).collect()),
    }
}

fn frontend(index: &Index<'_>, rule: &Value) -> Option<Frontend> {
    let configuration = index.get(&rule["frontendIPConfiguration"])?;
    let public = index.get(&configuration["publicIPAddress"]);
    let pool = index.get(&rule["backendAddressPool"])?;
    let by_address =
        items(&pool["loadBalancerBackendAddresses"]).iter().map(|it| &it["properties"]["ipAddress"]);
    let interfaces = items(&pool["backendIPConfigurations"]).iter().filter_map(|it| index.get(it));
    let members = by_address.chain(interfaces.map(|it| &it["privateIPAddress"])).filter_map(address);

    // An HA ports rule has the port 0 on both sides.
    let port = |field: &str| as_port(&rule[field]).filter(|port| *port != 0);
    let delivery = match rule["enableFloatingIP"] == true {
        true => Delivery::Direct { port: port("backendPort") },
        false => Delivery::Translated { port: port("backendPort") },
    };
    let own = address(public.map_or(&configuration["privateIPAddress"], |public| &public["ipAddress"]))?;
    if own.is_ipv6() && public.is_none() && rule["enableFloatingIP"] == true {
        // Azure accepts such a rule, and it does not work.
        return None;
    }
    let settings = index.get(&rule["probe"]);
    let backend = |address: IpAddr| Backend {
        address,
        delivery,
        probes: Vec::from_iter(settings.and_then(|it| probe(it, address))),
    };
    Some(Frontend {
        address: own,
        is_public: public.is_some(),
        protocol: Protocol::parse(text(&rule["protocol"]))?,
        ports: Vec::from_iter(port("frontendPort").map(|port| port..=port)),
        clients: Addresses::Any,
        has_affinity: !is(&rule["loadDistribution"], "Default"),
        fails_open: false,
        backends: members.map(backend).collect(),
    })
}

/// It goes to the machine's own address, with a floating IP too.
fn probe(settings: &Value, destination: IpAddr) -> Option<Probe> {
    let interval = Duration::from_secs(settings["intervalInSeconds"].as_u64()?);
    let path = text(&settings["requestPath"]).into();
    Some(Probe {
        source: PROBE_SOURCES[usize::from(destination.is_ipv6())],
        destination,
        port: as_port(&settings["port"])?,
        check: match text(&settings["protocol"]).to_lowercase().as_str() {
            "http" => Check::Http { path },
            "https" => Check::Https { path },
            _ => Check::Tcp,
        },
        timing: Timing {
            interval,
            timeout: interval.min(MAX_PROBE_TIMEOUT),
            passes: 1,
            // Azure ignores `numberOfProbes`.
            failures: settings["probeThreshold"].as_u64().unwrap_or(1),
            fails_fast: true,
        },
    })
}
