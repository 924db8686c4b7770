//! Load balancers: their probes and rules, and the references between their parts.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{
    dangling, default, frontend, is, items, pool, remove, require_choice, require_number, take_children,
    target, text,
};
use crate::azure::{
    Cloud,
    reply::{Checked, require},
};

const FRONTENDS: &str = "frontendIPConfigurations";
const POOLS: &str = "backendAddressPools";
const RULE_LISTS: [&str; 4] = ["loadBalancingRules", "inboundNatRules", "inboundNatPools", "outboundRules"];
const MOST_RULES: usize = 1500;

pub fn check(cloud: &Cloud, new: &mut Value, old: Option<&Value>, written_pool: Option<&str>) -> Checked {
    let (mut frontends, mut pools, mut probes) =
        (take_children(new, FRONTENDS)?, take_children(new, POOLS)?, take_children(new, "probes")?);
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
        require(rules.len() <= MOST_RULES, "LoadBalancerRuleCountLimitReached", || {
            format!("A load balancer may have {MOST_RULES} rules.")
        })?;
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
    let (id, has_path) = (text(&probe["id"]), !text(&probe["properties"]["requestPath"]).is_empty());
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
        let (id, properties) = (text(&rule["id"]), &rule["properties"]);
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
