//! Where cloudgate is safer than stock on purpose. docs/differential.md lists the same.

use cloudgate_tests::azure::items;
use serde_json::Value;

use super::{
    compare::{DESTINATIONS, Fact},
    defects::Evidence,
    draft::{INTERNAL, annotation},
    session::name_of,
};

pub const DENIES_OWN_PORTS: &str = "on purpose: a deny rule covers only its Service's ports";
pub const DENIES_WHERE_IT_ARRIVES: &str = "on purpose: traffic is denied where it arrives";

/// Why cloudgate refuses an edit that stock carries out, if it does so on purpose.
pub fn refusal(message: &str) -> Option<&'static str> {
    let says = |words: &str| message.contains(words);
    let refusals = [
        (
            says("azure-additional-public-ips: port ") && says("is in use by"),
            "on purpose: two Services cannot have one port of an additional address",
        ),
        (
            says("spec.ports: port ") && says("is in use by"),
            "on purpose: a port without a rule cannot be a sharer's",
        ),
        (says("must be \"true\" in lower case"), "on purpose: internal: \"True\" gets no public address"),
        (says("ipv4 is empty") || says("ipv6 is empty"), "on purpose: an empty pin moves no address"),
        (says("would have no node"), "on purpose: a Service does not move to a load balancer without nodes"),
        (says("is taken by rule"), "on purpose: a rule for all protocols or ports cannot overlap a sharer's"),
        (says("the link would also expose"), "on purpose: a Private Link Service cannot expose a sharer"),
        (
            says("azure-pip-tags") && says("is reserved"),
            "on purpose: no Service sets a tag that shows ownership",
        ),
    ];
    refusals.into_iter().find(|(is_it, _)| *is_it).map(|(_, why)| why)
}

/// Whether a failure only says that the Service is not ready, though the edit was carried out as under stock.
pub fn is_carried_out(message: &str) -> bool {
    let causes = [
        "is not a CIDR range without host bits",
        "no source of the Service's address family is allowed",
        "has other IP tags, and stays",
        "no traffic can arrive, since backend pool",
        "cannot join the pool",
        "gets no traffic",
        "over IPv6 the virtual network is not denied",
    ];
    causes.iter().any(|cause| message.contains(cause))
}

/// On nodes and on a shared private address, stock's rule for every port against cloudgate's for single ports.
pub fn in_deny_rules(fact: &Fact, is_stocks: bool, evidence: &Evidence) -> Option<&'static str> {
    let address = fact.value.as_str();
    let is_node = evidence.is_node(address);
    let is_private =
        ["10.", "fd"].iter().any(|start| address.starts_with(start)) || address.contains("-internal/");
    let is_shared = is_node || is_private && evidence.users_of(address) > 1;
    if fact.field != DESTINATIONS || !is_shared {
        return None;
    }
    let is_it = if is_stocks {
        fact.path.contains("_deny-all_")
    } else {
        let lets_in_probes = evidence.ours.values(&fact.path, "sourceAddressPrefix") == ["AzureLoadBalancer"];
        fact.path.contains("/k8s-azure-lb_deny_") || is_node && lets_in_probes
    };
    is_it.then_some(DENIES_OWN_PORTS)
}

/// cloudgate's rules for an internal Service that denies, on the node ports of IPv6 or on the address of HA ports.
pub fn on_other_path(fact: &Fact, is_stocks: bool, evidence: &Evidence) -> Option<&'static str> {
    let ours = evidence.ours;
    let mut deny_rules = ours.0.keys().filter(|path| path.contains("/k8s-azure-lb_deny"));
    let is_denied = deny_rules.any(|rule| ours.values(rule, DESTINATIONS).contains(&fact.value));
    if is_stocks || fact.field != DESTINATIONS || !is_denied {
        return None;
    }
    let is_its = |service: &Value| {
        let flag = |key: &str| annotation(service, key).eq_ignore_ascii_case("true");
        if flag("azure-disable-load-balancer-floating-ip") {
            return flag("azure-load-balancer-enable-high-availability-ports")
                && evidence.has_in_status(&name_of(service), &fact.value);
        }
        let ports = ours.values(&fact.path, "destinationPortRanges");
        let mut node_ports = items(&service["spec"]["ports"]).iter().map(|port| port["nodePort"].to_string());
        fact.value.contains(':')
            && evidence.is_node(&fact.value)
            && node_ports.any(|port| ports.contains(&port))
    };
    let mut internal = evidence.services().filter(|service| annotation(service, INTERNAL) == "true");
    internal.any(is_its).then_some(DENIES_WHERE_IT_ARRIVES)
}

/// The tags by which a restored internal Service finds its address.
pub fn in_name_marks(fact: &Fact, is_stocks: bool) -> Option<&'static str> {
    let is_it =
        !is_stocks && fact.path.ends_with("-internal") && fact.field.starts_with("tags.cloudgate-services-");
    is_it.then_some("on purpose: an internal load balancer's tags mark the names of its Services")
}

/// A Private Link Service that stock has kept, though its Service no longer asks for it.
pub fn in_unwanted_links(fact: &Fact, is_stocks: bool, evidence: &Evidence) -> Option<&'static str> {
    let is_unwanted = |link: &str| {
        let owner = evidence.stock.values(link, "tags.k8s-azure-owner-service");
        let mut owners = evidence.services().filter(|service| owner.contains(&name_of(service)));
        let asks = |service: &Value| annotation(service, "azure-pls-create").eq_ignore_ascii_case("true");
        !owner.is_empty() && !evidence.ours.0.contains_key(link) && !owners.any(asks)
    };
    let is_it = is_stocks && fact.field.is_empty() && is_unwanted(&fact.path);
    is_it.then_some("on purpose: a Private Link Service goes with its annotation")
}

/// The names of two frontends, after a Service has left a pinned address to its sharers. cloudgate leaves them the
/// frontend and takes a second name. Stock makes the frontend anew under them.
pub fn in_frontend_names(fact: &Fact, evidence: &Evidence) -> Option<&'static str> {
    let (ours, stock) = (evidence.ours, evidence.stock);
    let spares = ours.0.keys().filter(|path| path.contains("/frontendIPConfigurations/"));
    let kept = spares.filter_map(|path| path.strip_suffix("-new"));
    let mut renamed = Vec::new();
    for kept in kept {
        let address = ours.values(kept, "publicIPAddress");
        let anew = stock
            .0
            .keys()
            .filter(|path| !address.is_empty() && stock.values(path, "publicIPAddress") == address);
        renamed.extend([kept.to_lowercase(), format!("{kept}-new").to_lowercase()]);
        renamed.extend(anew.map(|path| path.to_lowercase()));
    }
    let is_reference = ["frontendIPConfiguration", "ipConfiguration"].contains(&fact.field.as_str());
    let is_frontend = ["", "publicIPAddress"].contains(&fact.field.as_str());
    let is_it = is_reference && renamed.contains(&fact.value)
        || is_frontend && renamed.contains(&fact.path.to_lowercase());
    is_it.then_some("on purpose: sharers keep the frontend of a pinned address")
}
