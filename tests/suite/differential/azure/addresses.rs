//! The ways in which a Service can choose its addresses.

use cloudgate_simulators::azure::{GROUP, network_id};
use cloudgate_tests::azure::items;
use serde_json::Value;

use super::{
    draft::{Draft, INTERNAL, annotation},
    features::{CONFIGURATIONS, SUBNET},
    session::name_of,
    setup::{MULTIPLE, OTHER_GROUP, SUBNETS, USER_ADDRESSES, user_address},
};

const ADDRESS_GROUP: &str = "azure-load-balancer-resource-group";
pub const FIXED: [&str; 2] = ["azure-load-balancer-ipv4", "azure-load-balancer-ipv6"];
pub const NAMED: [&str; 2] = ["azure-pip-name", "azure-pip-name-ipv6"];
const PREFIXED: [&str; 2] = ["azure-pip-prefix-id", "azure-pip-prefix-id-ipv6"];
pub const ADDRESS: &[&str] =
    &[FIXED[0], FIXED[1], NAMED[0], NAMED[1], PREFIXED[0], PREFIXED[1], ADDRESS_GROUP, "spec.loadBalancerIP"];

/// The starts of the fixed IPv4 and IPv6 addresses in the subnet of this name, or in the default one.
pub fn fixed_in(subnet: &str) -> [&'static str; 2] {
    let [_, ipv4, ipv6] = SUBNETS.into_iter().find(|known| known[0] == subnet).unwrap_or(SUBNETS[0]);
    [ipv4, ipv6]
}

pub fn address(draft: &mut Draft) {
    let (families, way, index) =
        (draft.families(), draft.random.u8(..7), draft.random.usize(..USER_ADDRESSES));
    if draft.setup.has(MULTIPLE) && draft.chance(0.9) {
        draft.clear(&[CONFIGURATIONS]);
    }
    if way < 2 && share(draft) {
        return;
    }
    if !draft.is_internal() && index + 1 == USER_ADDRESSES {
        draft.set(ADDRESS_GROUP, OTHER_GROUP);
    }
    for &is_ipv6 in &families {
        let (name, public) = user_address(index, is_ipv6);
        let private = format!("{}{index}", fixed_in(draft.get(SUBNET))[usize::from(is_ipv6)]);
        // A Service with IPv6 alone may use the keys without a suffix.
        let suffixed = usize::from(is_ipv6 && (families.len() == 2 || draft.chance(0.5)));
        let address = if draft.is_internal() { private } else { public };
        match way {
            2 if families.len() == 1 => draft.set("spec.loadBalancerIP", address),
            _ if way < 4 || draft.is_internal() => draft.set(FIXED[usize::from(is_ipv6)], address),
            4 => draft.set(NAMED[suffixed], name),
            5 => draft.set(
                PREFIXED[suffixed],
                network_id(GROUP, if is_ipv6 { "publicIPPrefixes/range6" } else { "publicIPPrefixes/range" }),
            ),
            _ if index == 0 => draft.set(NAMED[suffixed], name),
            _ => {}
        }
    }
}

/// Asks for the addresses that another Service has by then, as `@NAMESPACE/NAME FAMILY SERIAL`.
fn share(draft: &mut Draft) -> bool {
    let families = draft.manifest["spec"]["ipFamilies"].clone();
    let fits = |peer: &&Value| {
        (annotation(peer, INTERNAL) == "true") == draft.is_internal()
            && items(&families).iter().all(|family| items(&peer["spec"]["ipFamilies"]).contains(family))
    };
    let peers: Vec<&Value> = draft.peers.iter().filter(fits).collect();
    let Some(peer) = draft.random.choice(peers) else { return false };
    for key in [SUBNET, ADDRESS_GROUP] {
        draft.clear(&[key]);
        if !annotation(peer, key).is_empty() {
            draft.set(key, annotation(peer, key));
        }
    }
    for is_ipv6 in draft.families() {
        let wish =
            format!("@{} {} {}", name_of(peer), if is_ipv6 { "IPv6" } else { "IPv4" }, draft.random.u16(..));
        draft.set(FIXED[usize::from(is_ipv6)], wish);
    }
    if draft.chance(0.9) {
        let first = 7000 + 10 * draft.number();
        draft.ports().iter_mut().zip(first..).for_each(|(port, number)| port["port"] = number.into());
    }
    true
}
