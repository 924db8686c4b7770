//! Stock's defects that cloudgate does not copy. docs/differential.md lists the same.

use cloudgate_tests::azure::{items, text};
use serde_json::Value;

use super::{
    compare::{DESTINATIONS, Fact, Picture, USERS},
    draft::{INTERNAL, annotation, prefix_of},
    safer,
    scenario::EXCLUDED,
    session::CRASH,
    session::name_of,
    setup::{MULTIPLE, NAMESPACES, Setup},
};

pub const HALF_DONE: &str = "half of a refused edit stays";
const TAKES_SHARED_ADDRESS: &str = "an edit moves the other Services on an address";
const LEFT_RULE: &str = "security rules stay open";
const LEFT_ADDRESS: &str = "public IPs stay, or stay claimed";
const LEFT_ENTRY: &str = "unused pools and probes stay";
const FILLS_PREPARED: &str = "pre-configured pools are changed";
const PREPARED: &str = "preConfiguredBackendPoolLoadBalancerTypes";
const HALF_INTERNAL: &str = "internal: \"True\" gives a public Service an internal one's rules";
const KEEPS_EXCLUDED: &str = "an excluded node stays in a pool";
const OVERWRITES_TAGS: &str = "the Services on one address overwrite each other's tags";
const MOVES_AT_RESTART: &str = "a restart moves a Service without rules to another load balancer";
const OTHER_FAMILY: &str = "node ports are opened in a family that the Service lacks";
const STALE_ENDPOINTS: &str = "a Local pool on a pre-configured load balancer misses a change of endpoints";
/// Either provider may see a Service before its EndpointSlice.
const FILLED_EARLY: &str = "an empty Local pool names its network, since it held every node for a moment";
const STRIPPED: &str = "one Service strips another's security rule";

/// The defect that makes stock fail with this reason, in an edit that is valid.
pub fn failure(reason: &str) -> Option<&'static str> {
    let says = |words: &str| reason.contains(words);
    let is_allocated_twice = says("PrivateIPAddressIsAllocated") && says("-IPv6 is in use") && !says(":200:");
    let failures = [
        (says("DnsRecordInUse"), "a DNS label cannot move to another address"),
        (says("shared-health-probe which does not exist"), "the shared probe is removed while in use"),
        (says("is in backendAddressPools twice"), "a pre-configured pool is added twice"),
        (
            says("/backendAddressPools/") && says(" is in use."),
            "a Local Service's pool is deleted while in use",
        ),
        (says("MixesIpVersions") || is_allocated_twice, "a change of families mixes up the frontends"),
        (says("/frontendIPConfigurations/") && says("which does not exist"), TAKES_SHARED_ADDRESS),
        (says("InUseByPrivateLinkService"), "an address cannot change as a Private Link Service is added"),
        (says("HAPortsRuleRequiresInternal"), HALF_INTERNAL),
        (says(CRASH), "it crashes when a dual-stack Service moves"),
    ];
    failures.into_iter().find(|(is_it, _)| *is_it).map(|(_, defect)| defect)
}

/// Whether stock has kept the frontend of the family that a Service dropped, where no traffic can pass.
pub fn has_mixed_up_frontends(objects: &[Value]) -> bool {
    objects.iter().any(|service| {
        let additional = annotation(service, "azure-additional-public-ips");
        let addresses = items(&service["status"]["loadBalancer"]["ingress"]).iter().map(|it| text(&it["ip"]));
        addresses
            .filter(|address| !additional.contains(address))
            .any(|address| !items(&service["spec"]["ipFamilies"]).contains(&family_of(address)))
    })
}

fn family_of(address: &str) -> Value {
    Value::from(if address.contains(':') { "IPv6" } else { "IPv4" })
}

/// What cloudgate guards against by refusing an edit that stock carries out.
pub fn protection(reason: &str) -> Option<&'static str> {
    let is_for_sharers = reason.contains("while others share it") || reason.contains("DNS label");
    safer::refusal(reason).or(is_for_sharers.then_some(TAKES_SHARED_ADDRESS))
}

pub struct Evidence<'a> {
    pub setup: &'a Setup,
    /// What Kubernetes holds at the end.
    pub objects: &'a [Value],
    pub stock: &'a Picture,
    pub ours: &'a Picture,
}

impl Evidence<'_> {
    pub fn services(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(|object| object["spec"]["type"] == "LoadBalancer")
    }

    fn without_floating_ip(&self) -> impl Iterator<Item = &Value> {
        self.services().filter(|service| {
            annotation(service, "azure-disable-load-balancer-floating-ip").eq_ignore_ascii_case("true")
        })
    }

    pub fn is_node(&self, address: &str) -> bool {
        self.objects
            .iter()
            .flat_map(|node| items(&node["status"]["addresses"]))
            .any(|known| known["address"] == address)
    }

    pub fn has_in_status(&self, service: &str, address: &str) -> bool {
        let ingress = self.stock.values(&format!("services/{service}"), "ingress");
        ingress.iter().flat_map(|addresses| addresses.split(' ')).any(|known| known == address)
    }

    /// How many Services have it in their status.
    pub fn users_of(&self, address: &str) -> usize {
        self.services().filter(|service| self.has_in_status(&name_of(service), address)).count()
    }

    /// Whether a Service has this address, and an additional one that another Service has too.
    fn is_of_a_sharer(&self, address: &str) -> bool {
        let users = |address: &str| {
            Vec::from_iter(self.services().filter(|service| self.has_in_status(&name_of(service), address)))
        };
        users(address).into_iter().any(|service| {
            annotation(service, "azure-additional-public-ips").split(',').any(|other| users(other).len() > 1)
        })
    }

    /// Whether a load-balancing rule sends a port that this security rule opens to the node.
    fn is_behind_the_ports_of(&self, security_rule: &str, node: &str) -> bool {
        let (stock, ports) = (self.stock, self.stock.values(security_rule, "destinationPortRanges"));
        let rules = stock
            .0
            .keys()
            .filter(|rule| stock.values(rule, "backendPort").iter().any(|it| ports.contains(it)));
        rules.flat_map(|rule| stock.values(rule, "backendAddressPool")).any(|pool| {
            let mut members =
                stock.0.keys().filter(|path| path.to_lowercase().starts_with(&format!("{pool}/")));
            members.any(|member| stock.values(member, "ipAddress").iter().any(|known| known == node))
        })
    }

    fn is_named_by_a_rule(&self, path: &str, field: &str) -> bool {
        self.stock.0.keys().any(|rule| self.stock.values(rule, field).contains(&path.to_lowercase()))
    }
}

/// What stock does anew each time that it looks at a Service.
fn in_any_sync(fact: &Fact, is_stocks: bool, evidence: &Evidence) -> Option<&'static str> {
    let defects = [
        (is_stocks && is_excluded_member(fact, evidence), KEEPS_EXCLUDED),
        (is_prepared_member(fact, evidence), FILLS_PREPARED),
        (is_contested_tag(fact, evidence), OVERWRITES_TAGS),
        (is_half_internal(fact, evidence), HALF_INTERNAL),
    ];
    in_security_rules(fact, is_stocks, evidence)
        .or_else(|| safer::in_deny_rules(fact, is_stocks, evidence))
        .or_else(|| safer::on_other_path(fact, is_stocks, evidence))
        .or_else(|| safer::in_frontend_names(fact, evidence))
        .or_else(|| safer::in_name_marks(fact, is_stocks))
        .or_else(|| safer::in_unwanted_links(fact, is_stocks, evidence))
        .or(defects.into_iter().find(|(is_it, _)| *is_it).map(|(_, defect)| defect))
}

/// That, and what stock does when it starts.
pub fn in_stocks_takeover(fact: &Fact, is_stocks: bool, evidence: &Evidence) -> Option<&'static str> {
    let is_ruleless = |service: &Value| {
        let (prefix, name) = (prefix_of(service), name_of(service));
        let marks = [prefix.clone(), name.replace('/', "-"), format!("services/{name}")];
        marks.iter().any(|mark| fact.path.contains(mark) || fact.value.contains(mark))
            && !evidence.stock.0.keys().any(|path| path.contains(&format!("/loadBalancingRules/{prefix}")))
    };
    let is_moved = evidence.setup.has(MULTIPLE)
        && !fact.path.contains("/securityRules/")
        && evidence.services().any(is_ruleless);
    in_any_sync(fact, is_stocks, evidence).or(is_moved.then_some(MOVES_AT_RESTART))
}

/// What cloudgate mends at once. Of the leftovers, that is only a rule's node outside the Service's pool,
/// and a former source of a live address, which stock keeps for the sake of a Service that shares another.
pub fn in_our_takeover(fact: &Fact, is_stocks: bool, evidence: &Evidence) -> Option<&'static str> {
    let is_stray_node = is_stocks
        && fact.field == DESTINATIONS
        && evidence.setup.has(MULTIPLE)
        && evidence.is_node(&fact.value)
        && !evidence.is_behind_the_ports_of(&fact.path, &fact.value);
    let is_too_wide = is_stocks && fact.field == DESTINATIONS && evidence.is_of_a_sharer(&fact.value);
    in_any_sync(fact, is_stocks, evidence)
        .or_else(|| by_timing(fact, is_stocks, evidence))
        .or((is_stray_node || is_too_wide).then_some(LEFT_RULE))
}

/// In a Local Service's pool, or with the IPv6 configuration of a plain machine.
fn is_excluded_member(Fact { path, field, value }: &Fact, evidence: &Evidence) -> bool {
    let excluded = evidence.objects.iter().filter(|node| node["metadata"]["labels"][EXCLUDED].is_string());
    excluded.map(|node| text(&node["metadata"]["name"])).any(|node| {
        let configuration = format!("/{node}-nic/ipconfigurations/ip1");
        match field.as_str() {
            "" => is_local_pool(path) && path.ends_with(&format!("/{node}")),
            "backendIPConfigurations" => value.ends_with(&configuration),
            "loadBalancerBackendAddressPools" => path.to_lowercase().ends_with(&configuration),
            _ => false,
        }
    })
}

fn is_local_pool(path: &str) -> bool {
    NAMESPACES.iter().any(|namespace| path.contains(&format!("/backendAddressPools/{namespace}-")))
}

/// A tag that one of several Services on an address asks for.
fn is_contested_tag(Fact { path, field, .. }: &Fact, evidence: &Evidence) -> bool {
    let (users, key) =
        (evidence.stock.values(path, USERS), field.strip_prefix("tags.").map(str::to_lowercase));
    let asks = |service: &Value| {
        let tags = annotation(service, "azure-pip-tags").to_lowercase();
        users.contains(&name_of(service)) && key.as_ref().is_some_and(|key| tags.contains(&format!("{key}=")))
    };
    users.len() > 1 && evidence.services().any(asks)
}

fn is_half_internal(Fact { path, field, .. }: &Fact, evidence: &Evidence) -> bool {
    let is_its =
        |service: &Value| annotation(service, INTERNAL) == "True" && path.contains(&prefix_of(service));
    ["backendPort", "enableFloatingIP"].contains(&field.as_str())
        && evidence.stock.values(path, "backendAddressPool").iter().any(|pool| pool.ends_with("-ipv6"))
        && evidence.services().any(is_its)
}

fn in_security_rules(fact: &Fact, is_stocks: bool, evidence: &Evidence) -> Option<&'static str> {
    let (address, is_deny) = (fact.value.as_str(), fact.path.contains("_deny-all_"));
    if fact.field != DESTINATIONS {
        return None;
    }
    if is_stocks {
        let family = family_of(address);
        let ports = evidence.stock.values(&fact.path, "destinationPortRanges");
        let is_cause = |service: &Value| {
            !items(&service["spec"]["ipFamilies"]).contains(&family)
                && (is_deny
                    || items(&service["spec"]["ports"])
                        .iter()
                        .any(|port| ports.contains(&port["nodePort"].to_string())))
        };
        return (evidence.is_node(address) && evidence.without_floating_ip().any(is_cause))
            .then_some(OTHER_FAMILY);
    }
    let users = match evidence.is_node(address) {
        true => evidence.without_floating_ip().count(),
        false => evidence.users_of(address),
    };
    let is_additional = evidence.without_floating_ip().any(|service| {
        annotation(service, "azure-additional-public-ips").split(',').any(|known| known == address)
    });
    (users > 1 && (is_deny || is_additional)).then_some(STRIPPED)
}

/// What stock does in any sync, and what it leaves behind after an edit or a deletion.
pub fn in_end_state(fact: &Fact, is_stocks: bool, evidence: &Evidence) -> Option<&'static str> {
    let leftover = || is_stocks.then(|| leftover(fact, evidence)).flatten();
    in_any_sync(fact, is_stocks, evidence).or_else(leftover).or_else(|| by_timing(fact, is_stocks, evidence))
}

/// What depends on whether a change of a Service or of its endpoints is seen first.
fn by_timing(Fact { path, field, .. }: &Fact, is_stocks: bool, evidence: &Evidence) -> Option<&'static str> {
    let (pool, node) = path.split_once("/loadBalancerBackendAddresses/").unwrap_or((path, ""));
    let is_its = |slice: &&Value| {
        let (namespace, service) =
            (&slice["metadata"]["namespace"], &slice["metadata"]["labels"]["kubernetes.io/service-name"]);
        pool.trim_end_matches("-ipv6").ends_with(&format!(
            "/backendAddressPools/{}-{}",
            text(namespace),
            text(service)
        ))
    };
    let endpoints = items(&evidence.objects.iter().find(is_its)?["endpoints"]);
    let is_wanted = endpoints.iter().any(|endpoint| endpoint["nodeName"] == node);
    match field.as_str() {
        "virtualNetwork" => endpoints.is_empty().then_some(FILLED_EARLY),
        "" if !node.is_empty() => {
            (is_prepared(pool, evidence) && is_wanted != is_stocks).then_some(STALE_ENDPOINTS)
        }
        _ => None,
    }
}

fn is_prepared(pool: &str, evidence: &Evidence) -> bool {
    let kind = if pool.contains("-internal/") { "internal" } else { "external" };
    ["all", kind].contains(&text(&evidence.setup.config[PREPARED]))
}

/// Stock fills and prunes one while it makes the IPv6 pool, or syncs a Service on another load balancer.
fn is_prepared_member(Fact { path, field, value }: &Fact, evidence: &Evidence) -> bool {
    let pool = match field.as_str() {
        "backendIPConfigurations" => path,
        "loadBalancerBackendAddressPools" => value,
        _ => path.split_once("/loadBalancerBackendAddresses/").map_or("", |(pool, _)| pool),
    };
    is_prepared(pool, evidence)
        && pool.ends_with("/prod")
        && (evidence.setup.has(MULTIPLE)
            || evidence.stock.0.keys().any(|other| other.eq_ignore_ascii_case(&format!("{pool}-IPv6"))))
}

fn leftover(Fact { path, field, value }: &Fact, evidence: &Evidence) -> Option<&'static str> {
    let (stock, list) = (evidence.stock, path.rsplit(['/', ':']).nth(1).unwrap_or_default());
    match (list, field.as_str()) {
        ("securityRules", DESTINATIONS) if path.contains("/k8s-azure-lb_") => Some(LEFT_RULE),
        ("publicIPAddresses", "") => (stock.values(path, "ipConfiguration").is_empty()
            && !stock.values(path, USERS).is_empty())
        .then_some(LEFT_ADDRESS),
        ("publicIPAddresses", USERS) => {
            (!evidence.has_in_status(value, stock.values(path, "ipAddress").first()?)).then_some(LEFT_ADDRESS)
        }
        ("backendAddressPools", "") => (is_local_pool(path)
            && !evidence.is_named_by_a_rule(path, "backendAddressPool"))
        .then_some(LEFT_ENTRY),
        ("probes", "") => (path.ends_with("shared-health-probe")
            && !evidence.is_named_by_a_rule(path, "probe"))
        .then_some(LEFT_ENTRY),
        _ => None,
    }
}
