//! A deny-all rule that somebody has made allow may be all that lets another Service's traffic in.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::network::SecurityGroup;
use cloudgate_runtime::Failure;

use super::{
    group::join,
    intact_shape,
    reading::{Rule, denies, family_of, is_deny_all, managed, matched_ports, naming},
    shape::Verdict,
};
use crate::azure::intent::Ports;

fn flipped(group: &SecurityGroup) -> impl Iterator<Item = &Rule> {
    managed(group).filter(|rule| is_deny_all(rule) && !denies(&rule.view))
}

/// The destinations of such rules.
pub fn let_in_by_hand(group: &SecurityGroup) -> BTreeSet<IpAddr> {
    flipped(group).flat_map(|rule| rule.view.addresses()).copied().collect()
}

/// Where such a rule of `original` denies again in `group`, the `served` ports that have no rule of their own keep
/// what it did. Only their Service knows its sources, and it replaces the stand-in when it is repaired.
pub fn keep_carried(
    original: &SecurityGroup,
    group: &mut SecurityGroup,
    served: &BTreeMap<IpAddr, Ports>,
) -> Result<(), Failure> {
    for rule in flipped(original) {
        let Some(verdict) = Verdict::of(&rule.view) else { continue };
        let restored = group.rules.named(&rule.name).filter(|now| denies(&now.view));
        let denied = restored.map(|now| now.view.addresses().clone()).unwrap_or_default();
        for address in &denied & rule.view.addresses() {
            let Some(ports) = served.get(&address) else { continue };
            let here = BTreeSet::from([address]);
            let mut carried = matched_ports(&rule.view, ports);
            // One that was edited too may no longer let its clients in.
            let is_intact = |other: &&Rule| intact_shape(other).is_some();
            for allowing in naming(group, &here).filter(|other| !denies(&other.view)).filter(is_intact) {
                carried = &carried - &matched_ports(&allowing.view, ports);
            }
            for shape in verdict.on(family_of(rule), &carried) {
                join(group, &shape, &here)?;
            }
        }
    }
    Ok(())
}
