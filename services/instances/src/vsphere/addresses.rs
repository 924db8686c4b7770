//! Which of a guest's addresses a node gets. No I/O.

use std::net::IpAddr;

use cloudgate_proto::instances::v1::Address;
use cloudgate_vsphere::{
    config::{AddressRule, Family},
    vm::Vm,
};

const KINDS: [&str; 2] = ["InternalIP", "ExternalIP"];

/// An address, and the name of its network.
type Candidate<'a> = (IpAddr, &'a str);

/// `rules` are the internal and the external one. An error goes on from "the VM".
pub fn of(
    vm: &Vm,
    rules: [&AddressRule; 2],
    families: &[Family],
    provided: &[IpAddr],
) -> Result<Vec<Address>, String> {
    if vm.summary.host_name.is_empty() {
        return Err("has no hostname yet; is VMware Tools running?".into());
    }
    let nics = Vec::from_iter(vm.nics.iter().filter(|nic| nic.is_device));
    if let [Some(internal), Some(external)] = rules.map(|rule| rule.network.as_deref())
        && !nics.iter().any(|nic| is_same(&nic.network, internal) || is_same(&nic.network, external))
    {
        return Err(format!("is on neither of the networks {internal:?} and {external:?}"));
    }
    let fixed =
        vm.static_addresses.as_ref().map_err(|problem| format!("has guestinfo.metadata that {problem}"))?;
    let all =
        nics.iter().flat_map(|nic| nic.addresses.iter().map(|it| (it.to_canonical(), nic.network.as_str())));
    let mut all = Vec::from_iter(all.filter(|(address, _)| !is_local(*address)));
    all.sort_by_key(|(address, _)| fixed.iter().position(|fixed| fixed == address).unwrap_or(usize::MAX));

    let mut addresses = vec![Address { r#type: "Hostname".into(), address: vm.summary.host_name.clone() }];
    for family in families {
        let mut own = all.clone();
        own.retain(|(address, _)| address.is_ipv4() == (*family == Family::Ipv4));
        let mut chosen = choose(&own, rules);
        // Stock fails here, typically since a virtual IP is listed first.
        if !chosen.iter().flatten().any(|address| provided.contains(address)) {
            own.sort_by_key(|(address, _)| !provided.contains(address));
            chosen = choose(&own, rules);
        }
        if chosen == [None, None] {
            return Err(format!(
                "has no usable {} address yet",
                if *family == Family::Ipv4 { "IPv4" } else { "IPv6" }
            ));
        }
        let typed = KINDS.into_iter().zip(chosen);
        addresses.extend(
            typed.filter_map(|(kind, it)| Some(Address { r#type: kind.into(), address: it?.to_string() })),
        );
    }
    Ok(addresses)
}

/// Stock's rule: by subnet, else by network. If neither kind has a match, each is the first that is allowed.
fn choose(candidates: &[Candidate<'_>], rules: [&AddressRule; 2]) -> [Option<IpAddr>; 2] {
    let first = |rule: &AddressRule, fits: &dyn Fn(&Candidate<'_>) -> bool| {
        let is_allowed =
            |(address, _): &&Candidate<'_>| !rule.excluded.iter().any(|range| range.contains(address));
        candidates.iter().filter(is_allowed).find(|candidate| fits(candidate)).map(|(address, _)| *address)
    };
    let matched = rules.map(|rule| {
        let by_subnet =
            rule.subnets.iter().find_map(|range| first(rule, &|(address, _)| range.contains(address)));
        by_subnet
            .or_else(|| first(rule, &|(_, own)| rule.network.as_ref().is_some_and(|name| is_same(own, name))))
    });
    if matched == [None, None] { rules.map(|rule| first(rule, &|_| true)) } else { matched }
}

fn is_same(network: &str, other: &str) -> bool {
    network.to_lowercase() == other.to_lowercase()
}

fn is_local(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    is_link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast()
}
