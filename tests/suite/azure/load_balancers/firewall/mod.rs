//! Security rules under mistakes: malformed values, hand edits and the rules of older releases of stock.

mod additional;
mod clusters;
mod denying;
mod end_to_end;
mod half_done;
mod hand_edits;
mod older_stock;
mod races;
mod refused_edits;
mod several_edits;
mod spelling;
mod unrepaired;

use std::net::IpAddr;

use cloudgate_tests::azure::either;
use ipnet::IpNet;

use super::*;

const NSG: &str = "networkSecurityGroups/cluster-nsg";
const RANGES: &str = "azure-allowed-ip-ranges";
const OFFICE: (&str, &str) = (RANGES, "203.0.113.0/24");

const EMPLOYEE: &str = "203.0.113.5";
const STRANGER: &str = "198.51.100.99";
/// A machine in the virtual network.
const NEIGHBOUR: &str = "10.230.0.9";
const PROBE: &str = "168.63.129.16";

fn is_within(prefix: &str, address: &str) -> bool {
    let is_inside = address.starts_with("10.") || address == PROBE;
    match prefix {
        "*" => true,
        "Internet" => !is_inside,
        "VirtualNetwork" => is_inside,
        "AzureLoadBalancer" => address == PROBE,
        _ => {
            let address: IpAddr = address.parse().unwrap();
            prefix.parse() == Ok(address)
                || prefix.parse::<IpNet>().is_ok_and(|range| range.contains(&address))
        }
    }
}

fn has_port(range: &str, port: u16) -> bool {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    range == "*" || (first.parse().unwrap()..=last.parse().unwrap()).contains(&port)
}

impl Bed {
    /// Whether the security group lets a TCP packet in, by the first rule that matches it.
    fn lets_in(&self, source: &str, destination: &str, port: u16) -> bool {
        let state = self.state();
        let all = [state.entries("securityRules"), state.entries("defaultSecurityRules")].concat();
        let matches = |rule: &&Value| {
            let field = |name: &str, plural: &str| either(rule, name, &format!("{name}{plural}"));
            rule["direction"] == "Inbound"
                && ["Tcp", "*"].contains(&text(&rule["protocol"]))
                && field("sourceAddressPrefix", "es").iter().any(|prefix| is_within(prefix, source))
                && field("destinationAddressPrefix", "es").iter().any(|prefix| is_within(prefix, destination))
                && field("sourcePortRange", "s").iter().any(|range| has_port(range, 50_000))
                && field("destinationPortRange", "s").iter().any(|range| has_port(range, port))
        };
        let matching = all.iter().map(|rule| &rule["properties"]).filter(matches);
        matching.min_by_key(|rule| rule["priority"].as_u64()).unwrap()["access"] == "Allow"
    }

    /// The Service with the status that a controller would give it.
    async fn serve(&self, service: Service, peers: &[&Service]) -> Service {
        let ingress = self.send(Self::request(&service, peers)).await.unwrap().ingress;
        Service { ingress, ..service }
    }

    async fn refusal(&self, service: &Service, peers: &[&Service]) -> Failure {
        self.send(Self::request(service, peers)).await.unwrap_err()
    }

    async fn has_work_for(&self, service: &Service, peers: &[&Service]) -> bool {
        !self.plan(Self::request(service, peers), false).await.unwrap().is_empty()
    }

    fn edit_rules(&self, change: impl FnOnce(&mut Vec<Value>)) {
        tamper(&self.simulator, NSG, |group| {
            change(group["properties"]["securityRules"].as_array_mut().unwrap())
        });
    }
}

fn address_of(service: &Service) -> &str {
    &service.ingress[0].ip
}

/// The same Service, with its status, and other ports and annotations.
fn edited(before: &Service, ports: &[i32], annotations: Annotations<'_>) -> Service {
    let number = before.name[1..].parse().unwrap();
    Service { ingress: before.ingress.clone(), ..service(number, ports, annotations) }
}

/// An inbound rule with one port and one source.
fn rule(name: &str, priority: i32, access: &str, source: &str, destinations: &[&str], port: &str) -> Value {
    json!({"name": name, "properties": {"priority": priority, "access": access, "direction": "Inbound",
        "protocol": if port == "*" { "*" } else { "Tcp" }, "sourcePortRange": "*", "sourceAddressPrefix": source,
        "destinationPortRange": port, "destinationAddressPrefixes": destinations}})
}
