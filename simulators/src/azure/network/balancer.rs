//! Load balancers: their probes and rules, and the references between their parts.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{
    dangling, default, frontend, is, items, limits, pool, remove, require_choice, require_number,
    take_children, target, text,
};
use crate::azure::{
    Cloud,
    reply::{Checked, require},
};

const FRONTENDS: &str = "frontendIPConfigurations";
const POOLS: &str = "backendAddressPools";
pub const RULE_LISTS: [&str; 4] =
    ["loadBalancingRules", "inboundNatRules", "inboundNatPools", "outboundRules"];

pub fn check(cloud: &Cloud, new: &mut Value, old: Option<&Value>, written_pool: Option<&str>) -> Checked {
    let mut frontends = take_children(new, FRONTENDS)?;
    let mut pools = take_children(new, POOLS)?;
    let mut probes = take_children(new, "probes")?;
    if written_pool.is_none() {
        frontend::check(cloud, new, &mut frontends, old)?;
    }
    pool::check(cloud, &mut pools, old, written_pool)?;
    probes.iter_mut().try_for_each(check_probe)?;

    let mut parts: HashMap<String, &mut Value> =
        frontends.iter_mut().chain(&mut pools).chain(&mut probes).map(|part| (target(part), part)).collect();
    parts.values_mut().for_each(|part| remove(&mut part["properties"], &RULE_LISTS));
    let mut ports = Ports::default();
    for list in RULE_LISTS {
        let mut rules = take_children(new, list)?;
        for rule in &mut rules {
            if list == "loadBalancingRules" {
                check_rule(rule)?;
            }
            link(rule, list, &mut parts)?;
            ports.take(rule, list)?;
        }
        new["properties"][list] = rules.into();
    }
    for (list, children) in [(FRONTENDS, frontends), (POOLS, pools), ("probes", probes)] {
        new["properties"][list] = children.into();
    }
    check_families(cloud, new)?;
    check_all_ports_rules(new)?;
    limits::check(cloud, new)
}

/// For each rule that leads to this pool, whether its frontend is IPv6.
pub fn families(cloud: &Cloud, balancer: &Value, pool: &Value) -> HashSet<bool> {
    let properties = &balancer["properties"];
    let id = target(pool);
    let rules = items(&properties["loadBalancingRules"]).iter().map(|rule| &rule["properties"]);
    let used: HashSet<String> = rules
        .filter(|rule| target(&rule["backendAddressPool"]) == id)
        .map(|rule| target(&rule["frontendIPConfiguration"]))
        .collect();
    let frontends = items(&properties[FRONTENDS]).iter().filter(|frontend| used.contains(&target(frontend)));
    frontends.map(|frontend| frontend::is_ipv6(cloud, frontend)).collect()
}

/// A load balancer does not translate between IPv4 and IPv6.
fn check_families(cloud: &Cloud, balancer: &Value) -> Checked {
    for pool in items(&balancer["properties"][POOLS]) {
        let mut families = families(cloud, balancer, pool);
        families.extend(pool::addresses(pool).map(|address| address.contains(':')));
        require(families.len() <= 1, "LoadBalancerMixesIpVersionsInBackendPool", || {
            format!(
                "The members of {} and the frontends of its rules must be of one IP version.",
                text(&pool["id"])
            )
        })?;
    }
    Ok(())
}

/// An HA ports rule has the protocol `All` and the ports 0.
fn check_all_ports_rules(balancer: &Value) -> Checked {
    let rules = items(&balancer["properties"]["loadBalancingRules"]);
    let is_internal = balancer["properties"][FRONTENDS][0]["properties"]["publicIPAddress"].is_null();
    for rule in rules {
        let id = text(&rule["id"]);
        let own = &rule["properties"];
        if own["frontendPort"] != 0 {
            require(own["backendPort"] != 0, "InvalidRequestFormat", || {
                format!("{id} needs a backend port.")
            })?;
            continue;
        }
        require(is(&own["protocol"], "All") && own["backendPort"] == 0, "InvalidHAPortsRule", || {
            format!("{id} has frontend port 0, so it needs the protocol All and backend port 0.")
        })?;
        require(
            is_internal && is(&balancer["sku"]["name"], "Standard"),
            "HAPortsRuleRequiresInternalStandardLoadBalancer",
            || format!("{id} needs an internal Standard load balancer."),
        )?;
        let clashes = |other: &Value| {
            ["frontendIPConfiguration", "backendAddressPool"].iter().all(|part| other[part] == own[part])
                && (other["enableFloatingIP"] == false || own["enableFloatingIP"] == false)
        };
        let mut others = rules.iter().filter(|other| other["id"] != id);
        require(
            !others.any(|other| clashes(&other["properties"])),
            "HAPortsRuleConflictsWithAnotherRule",
            || format!("{id} can share its frontend and pool only among rules with floating IP."),
        )?;
    }
    Ok(())
}

fn check_probe(probe: &mut Value) -> Checked {
    default(
        &mut probe["properties"],
        json!({"intervalInSeconds": 15, "numberOfProbes": 2, "probeThreshold": 1}),
    );
    require_choice(probe, "protocol", &["Tcp", "Http", "Https"])?;
    require_number(probe, "port", 1..=65535)?;
    require_number(probe, "intervalInSeconds", 5..=i32::MAX.into())?;
    let id = text(&probe["id"]);
    let has_path = !text(&probe["properties"]["requestPath"]).is_empty();
    if is(&probe["properties"]["protocol"], "Tcp") {
        require(!has_path, "ProbeRequestPathMustBeNull", || format!("TCP probe {id} cannot have a path."))
    } else {
        require(has_path, "ProbeRequestPathIsRequired", || format!("HTTP probe {id} needs a path."))
    }
}

fn check_rule(rule: &mut Value) -> Checked {
    let defaults = json!({
        "backendPort": rule["properties"]["frontendPort"],
        "idleTimeoutInMinutes": 4,
        "loadDistribution": "Default",
        "enableFloatingIP": false,
        "enableTcpReset": false,
        "disableOutboundSnat": false,
    });
    default(&mut rule["properties"], defaults);
    require_choice(rule, "protocol", &["Tcp", "Udp", "All"])?;
    require_choice(rule, "loadDistribution", &["Default", "SourceIP", "SourceIPProtocol"])?;
    require_number(rule, "frontendPort", 0..=65534)?;
    require_number(rule, "backendPort", 0..=65535)?;
    require_number(rule, "idleTimeoutInMinutes", 4..=100)?;
    require(!rule["properties"]["frontendIPConfiguration"].is_null(), "InvalidRequestFormat", || {
        format!("{} needs a frontend.", text(&rule["id"]))
    })
}

/// Resolves a rule's references within the submitted body, and notes the rule on what it refers to.
fn link(rule: &mut Value, list: &str, parts: &mut HashMap<String, &mut Value>) -> Checked {
    let owner = json!({"id": rule["id"]});
    for (field, kind) in [
        ("frontendIPConfiguration", FRONTENDS),
        (FRONTENDS, FRONTENDS),
        ("backendAddressPool", POOLS),
        ("probe", "probes"),
    ] {
        let references = match rule["properties"].get_mut(field) {
            None | Some(Value::Null) => continue,
            Some(Value::Array(references)) => references.as_mut_slice(),
            Some(reference) => std::slice::from_mut(reference),
        };
        for reference in references {
            let part = parts.get_mut(&target(reference)).filter(|part| text(&part["type"]).ends_with(kind));
            let part = part.ok_or_else(|| dangling(reference, &owner))?;
            *reference = json!({"id": part["id"]});
            default(&mut part["properties"], json!({list: []}));
            if let Some(users) = part["properties"][list].as_array_mut() {
                users.push(owner.clone());
            }
        }
    }
    let contradicts = items(&rule["properties"][POOLS])
        .first()
        .is_some_and(|pool| target(pool) != target(&rule["properties"]["backendAddressPool"]));
    require(!contradicts, "InvalidRequestFormat", || {
        format!("{} names two different pools.", text(&owner["id"]))
    })
}

#[derive(Default)]
struct Ports {
    frontend: HashSet<(String, String, String)>,
    backend: HashSet<(String, String, String)>,
}

impl Ports {
    fn take(&mut self, rule: &Value, list: &str) -> Checked {
        let id = text(&rule["id"]);
        let properties = &rule["properties"];
        let slot = |holder: &str, port: &str| {
            (
                target(&properties[holder]),
                text(&properties["protocol"]).to_lowercase(),
                properties[port].to_string(),
            )
        };
        let is_free = properties["frontendPort"].is_null()
            || self.frontend.insert(slot("frontendIPConfiguration", "frontendPort"));
        require(is_free, "RulesUseSameFrontendPortAndProtocol", || {
            format!("{id} takes the frontend port of another rule.")
        })?;
        let needs_port = list == "loadBalancingRules" && properties["enableFloatingIP"] == false;
        let is_free = !needs_port || self.backend.insert(slot("backendAddressPool", "backendPort"));
        require(is_free, "RulesUseSameBackendPortProtocolAndPool", || {
            format!("{id} takes the backend port of another rule.")
        })
    }
}
