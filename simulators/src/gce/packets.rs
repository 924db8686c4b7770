//! What Compute Engine does with packets: passthrough load balancers, ingress firewall rules and routes.

use std::{
    cmp::Reverse,
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use ipnet::IpNet;
use serde_json::Value;

use super::{Simulator, State, items, kind_of, text};
use crate::data_plane::{
    Addresses, Backend, Check, Delivery, Frontend, Machine, Network, Probe, Protocol, Route, Rule, Timing,
    as_port, parse_ports, parse_range,
};

/// One address from each range that the legacy checks of target pools use.
const TARGET_POOL_PROBERS: &[Ipv4Addr] =
    &[Ipv4Addr::new(35, 191, 0, 1), Ipv4Addr::new(209, 85, 152, 1), Ipv4Addr::new(209, 85, 204, 1)];
/// The same for the checks of internal backend services.
const BACKEND_SERVICE_PROBERS: &[Ipv4Addr] = &[Ipv4Addr::new(35, 191, 0, 1), Ipv4Addr::new(130, 211, 0, 1)];

impl Simulator {
    pub fn network(&self) -> Network {
        let state = self.state();
        let frontends =
            Vec::from_iter(state.of_kind("forwardingRules").filter_map(|(_, it)| state.frontend(it)));
        let mut routes = Vec::from_iter(state.of_kind("instances").flat_map(|(_, instance)| {
            aliases(instance).map(|range| Route { range, next_hop: address_of(instance) })
        }));
        routes.extend(state.routes_in_force().into_iter().filter_map(|route| state.route(route)));
        let machines =
            state.of_kind("instances").filter_map(|(_, instance)| state.machine(instance, &frontends));
        Network { machines: machines.collect(), frontends, routes }
    }
}

fn address_of(instance: &Value) -> Option<IpAddr> {
    text(&instance["networkInterfaces"][0]["networkIP"]).parse().ok()
}

fn aliases(instance: &Value) -> impl Iterator<Item = IpNet> {
    let aliases = items(&instance["networkInterfaces"][0]["aliasIpRanges"]).iter();
    aliases.filter_map(|alias| parse_range(text(&alias["ipCidrRange"])))
}

fn ranges(list: &Value) -> Vec<IpNet> {
    items(list).iter().map(text).filter_map(parse_range).collect()
}

fn has_any_tag(instance: &Value, tags: &Value) -> bool {
    items(tags).iter().any(|tag| items(&instance["tags"]["items"]).contains(tag))
}

impl State {
    fn linked(&self, link: &Value) -> Option<&Value> {
        self.resources.get(text(link))
    }

    /// Those that are for all instances of the network. The one with the lowest priority comes last, and so wins.
    fn routes_in_force(&self) -> Vec<&Value> {
        let network = self.resources.get(&self.default_subnet()).map(|subnet| &subnet["network"]);
        let applies = |route: &&Value| Some(&route["network"]) == network && items(&route["tags"]).is_empty();
        let mut routes = Vec::from_iter(self.of_kind("routes").map(|(_, route)| route).filter(applies));
        routes.sort_by_key(|route| Reverse(route["priority"].as_u64().unwrap_or(1000)));
        routes
    }

    fn route(&self, route: &Value) -> Option<Route> {
        let instance = self.linked(&route["nextHopInstance"]).and_then(address_of);
        Some(Route {
            range: parse_range(text(&route["destRange"]))?,
            next_hop: instance.or_else(|| text(&route["nextHopIp"]).parse().ok()),
        })
    }

    fn machine(&self, instance: &Value, frontends: &[Frontend]) -> Option<Machine> {
        if instance["status"] != "RUNNING" {
            return None;
        }
        let address = address_of(instance)?;
        let served =
            frontends.iter().filter(|it| it.backends.iter().any(|backend| backend.address == address));
        let local_addresses = Vec::from_iter(served.map(|frontend| frontend.address));
        let own = local_addresses.iter().copied().chain([address]).map(IpNet::from).chain(aliases(instance));
        Some(Machine {
            name: text(&instance["name"]).into(),
            addresses: vec![address],
            may_send_from: match instance["canIpForward"] == true {
                true => Addresses::Any,
                false => Addresses::Only(own.collect()),
            },
            local_addresses,
            firewalls: vec![self.firewall(instance)],
        })
    }

    fn firewall(&self, instance: &Value) -> Vec<Rule> {
        let applies = |rule: &&Value| {
            rule["direction"] == "INGRESS"
                && rule["disabled"] != true
                && rule["network"] == instance["networkInterfaces"][0]["network"]
                && items(&rule["targetServiceAccounts"]).is_empty()
                && (items(&rule["targetTags"]).is_empty() || has_any_tag(instance, &rule["targetTags"]))
        };
        let mut applying = Vec::from_iter(self.of_kind("firewalls").map(|(_, rule)| rule).filter(applies));
        // At one priority, a rule that denies wins.
        applying.sort_by_key(|rule| (rule["priority"].as_u64(), items(&rule["denied"]).is_empty()));

        let mut rules = Vec::new();
        for rule in applying {
            let allows = items(&rule["denied"]).is_empty();
            let destinations = ranges(&rule["destinationRanges"]);
            let destinations =
                if destinations.is_empty() { Addresses::Any } else { Addresses::Only(destinations) };
            for effect in items(&rule[if allows { "allowed" } else { "denied" }]) {
                let Some(protocol) = Protocol::parse(text(&effect["IPProtocol"])) else { continue };
                rules.push(Rule {
                    allows,
                    sources: self.sources(rule),
                    destinations: destinations.clone(),
                    protocol,
                    source_ports: Vec::new(),
                    ports: items(&effect["ports"]).iter().map(text).filter_map(parse_ports).collect(),
                });
            }
        }
        rules
    }

    /// A rule that names no source is for all.
    fn sources(&self, rule: &Value) -> Addresses {
        if ["sourceRanges", "sourceTags", "sourceServiceAccounts"]
            .iter()
            .all(|key| items(&rule[*key]).is_empty())
        {
            return Addresses::Any;
        }
        let tagged = self.of_kind("instances").filter(|(_, it)| has_any_tag(it, &rule["sourceTags"]));
        let mut sources = ranges(&rule["sourceRanges"]);
        sources.extend(tagged.filter_map(|(_, instance)| address_of(instance)).map(IpNet::from));
        Addresses::Only(sources)
    }

    /// `None` for the rule of an HTTP(S) load balancer.
    fn frontend(&self, rule: &Value) -> Option<Frontend> {
        let is_pool = kind_of(text(&rule["target"])) == "targetPools";
        let target = self.linked(&rule[if is_pool { "target" } else { "backendService" }])?;
        let address = text(&rule["IPAddress"]).parse().ok()?;
        let instances: Vec<&Value> = if is_pool {
            items(&target["instances"]).iter().collect()
        } else {
            let groups =
                items(&target["backends"]).iter().filter_map(|it| self.members.get(text(&it["group"])));
            groups.flatten().map(|member| &member["instance"]).collect()
        };
        let check = self.linked(&target["healthChecks"][0]);
        let probers = if is_pool { TARGET_POOL_PROBERS } else { BACKEND_SERVICE_PROBERS };
        let probes =
            Vec::from_iter(probers.iter().filter_map(|source| probe(check?, is_pool, *source, address)));
        let backend = |address: IpAddr| Backend {
            address,
            delivery: Delivery::Direct { port: None },
            probes: probes.clone(),
        };
        let ports = items(&rule["ports"]).iter().chain([&rule["portRange"]]);
        Some(Frontend {
            address,
            is_public: rule["loadBalancingScheme"] != "INTERNAL",
            protocol: Protocol::parse(text(&rule["IPProtocol"]))?,
            ports: ports.map(text).filter_map(parse_ports).collect(),
            clients: Addresses::Any,
            has_affinity: text(&target["sessionAffinity"]).starts_with("CLIENT_IP"),
            fails_open: true,
            backends: instances
                .into_iter()
                .filter_map(|it| address_of(self.linked(it)?))
                .map(backend)
                .collect(),
        })
    }
}

/// It is addressed to the forwarding rule, and not to the instance.
fn probe(check: &Value, is_legacy: bool, source: Ipv4Addr, destination: IpAddr) -> Option<Probe> {
    let kind = if is_legacy { "http".into() } else { text(&check["type"]).to_lowercase() };
    let settings = if is_legacy { check } else { &check[format!("{kind}HealthCheck")] };
    let path = settings["requestPath"].as_str().unwrap_or("/").into();
    Some(Probe {
        source: source.into(),
        destination,
        port: as_port(&settings["port"]).unwrap_or(80),
        check: match kind.as_str() {
            "http" => Check::Http { path },
            "https" => Check::Https { path },
            _ => Check::Tcp,
        },
        timing: Timing {
            interval: Duration::from_secs(check["checkIntervalSec"].as_u64()?),
            timeout: Duration::from_secs(check["timeoutSec"].as_u64()?),
            passes: check["healthyThreshold"].as_u64()?,
            failures: check["unhealthyThreshold"].as_u64()?,
            fails_fast: false,
        },
    })
}
