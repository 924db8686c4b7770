//! Rules of ours to which somebody has given a destination that is no single address, such as `*` or a range.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::SecurityGroup;
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::{
    group::join_named,
    reading::{Rule, family_of},
    shape::Verdict,
};
use crate::azure::{intent::Ports, layout::Family, names};

/// Takes every such destination out of one rule.
#[derive(Clone, Debug, PartialEq)]
pub struct Narrowing {
    pub rule: String,
    /// The addresses that depend on those destinations, and take their place.
    pub dependants: BTreeSet<IpAddr>,
    /// The ports of addresses that may belong in another rule instead. They keep their access in a copy
    /// which counts as edited, so that their own Service replaces it even while it is refused.
    pub copies: Vec<(IpAddr, Ports)>,
}

impl Narrowing {
    pub(super) fn apply(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        let Some(rule) = group.rules.named(&self.rule).filter(|rule| is_widened(rule)) else { return Ok(()) };
        let family = family_of(rule);
        // The sources may have been edited again since the planning, and a copy must let nobody new in.
        let allowing = Verdict::of(&rule.view).filter(|verdict| *verdict != Verdict::Deny);
        let addresses = family.among(&(rule.view.addresses() | &self.dependants));
        group.set_destinations(&self.rule, addresses);
        let Some(allowing) = allowing else { return Ok(()) };
        for (address, ports) in self.copies.iter().filter(|(address, _)| Family::of(*address) == family) {
            for shape in allowing.on(family, ports) {
                join_named(group, &names::altered_copy(&shape.name()), &shape, &[*address].into())?;
            }
        }
        Ok(())
    }
}

/// An address of the other family counts too, since Azure would refuse any of the right one beside it.
pub fn is_widened(rule: &Rule) -> bool {
    let family = family_of(rule);
    let addresses = rule.view.addresses();
    let fits = |address: Option<&IpAddr>| address.is_some_and(|address| Family::of(*address) == family);
    // They are sorted by family.
    !(rule.view.other_destinations().is_empty() && fits(addresses.first()) && fits(addresses.last()))
}

/// Whether it reaches `address` without naming it. A service tag may hold any address.
pub fn reaches_unnamed(rule: &Rule, address: IpAddr) -> bool {
    let mut unnamed = rule.view.other_destinations().iter();
    rule.view.has_application_groups()
        || unnamed.any(|text| text.parse::<IpNet>().map_or(true, |range| range.contains(&address)))
}
