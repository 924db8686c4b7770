//! Who may reach a Service.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{IpFamily, Service},
};
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::annotations::{
    self, ALLOWED_RANGES, ALLOWED_TAGS, Annotations, DENY_OTHERS, INTERNAL, NO_SECURITY_RULES, SOURCE_RANGES,
};
use crate::azure::layout::Family;

const SPEC_FIELD: &str = "spec.loadBalancerSourceRanges";
/// All that one security group can hold.
const MAX_SOURCES: usize = 4000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    tags: BTreeSet<String>,
    ranges: Vec<IpNet>,
    /// Whether everyone else is denied, even where a broader rule would let them in.
    pub deny_others: bool,
    /// Whether the Service leaves all security rules to its owner.
    pub has_own_rules: bool,
    /// Why some or all of those whom the Service means to let in are kept out.
    pub unserved: Option<Warning>,
}

impl Access {
    /// The sources of each allow rule: a service tag alone, or all the ranges together.
    pub fn sources(&self, family: Family) -> Vec<BTreeSet<String>> {
        let ranges = self.ranges.iter().filter(|range| Family::of(range.addr()) == family);
        let ranges: BTreeSet<String> = ranges.map(ToString::to_string).collect();
        let tags = self.tags.iter().map(|tag| BTreeSet::from([tag.clone()]));
        tags.chain((!ranges.is_empty()).then_some(ranges)).collect()
    }

    /// Whether it lists any source, or keeps everybody out.
    pub fn is_limited(&self) -> bool {
        self.deny_others || !self.ranges.is_empty() || self.tags.iter().any(|tag| tag != "Internet")
    }

    /// Only the items of `list` that are ranges.
    pub(super) fn of_ranges<'a>(list: impl Iterator<Item = &'a str>) -> Self {
        let ranges = Vec::from_iter(list.map(str::trim).filter_map(range));
        Self { ranges: merge(&ranges), ..Self::default() }
    }

    pub(super) fn of_tags<'a>(list: impl Iterator<Item = &'a str>) -> Self {
        let tags = list.map(str::trim).filter(|tag| !tag.is_empty());
        Self { tags: tags.map(Into::into).collect(), ..Self::default() }
    }

    pub(super) fn without_tags(&self) -> Self {
        Self { tags: BTreeSet::new(), ..self.clone() }
    }

    pub fn service_tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().map(String::as_str)
    }

    pub fn read(service: &Service, warnings: &mut Vec<Warning>) -> Result<Self, Failure> {
        let annotations = Annotations(&service.annotations);
        let list = |key| annotations.raw(key).into_iter().flat_map(|list| list.split(',')).map(str::trim);
        let mut skipped = Vec::new();
        let in_spec = ranges(
            SPEC_FIELD,
            "InvalidSourceRanges",
            service.source_ranges.iter().map(|range| range.trim()),
            &mut skipped,
        );
        let mut annotated = Vec::new();
        for key in [ALLOWED_RANGES, SOURCE_RANGES] {
            let found =
                ranges(&annotations::full_name(key), "InvalidAllowedIPRanges", list(key), &mut skipped);
            if !found.is_empty() && !in_spec.is_empty() {
                return Err(annotations::invalid(key, format!("cannot be used together with {SPEC_FIELD}")));
            }
            annotated.extend(found);
        }
        // A range that was mistyped must close the Service, never open it.
        let any_invalid = !skipped.is_empty();
        warnings.extend(skipped.iter().map(|one| one.warning.clone()));

        let mut tags: BTreeSet<String> = list(ALLOWED_TAGS).map(Into::into).collect();
        if tags.contains("") || tags.len() > MAX_SOURCES {
            return Err(annotations::invalid(
                ALLOWED_TAGS,
                format!("must list 1 to {MAX_SOURCES} tags, none of them empty"),
            ));
        }
        if !tags.is_empty() && !in_spec.is_empty() {
            let message = format!(
                "kube-proxy enforces {SPEC_FIELD} too, and drops traffic that only a service tag allows"
            );
            warnings.push(Warning::new("ConflictConfiguration", message));
        }

        let field =
            if in_spec.is_empty() { annotations::full_name(ALLOWED_RANGES) } else { SPEC_FIELD.into() };
        let ranges = merge(&[in_spec, annotated].concat());
        if ranges.len() > MAX_SOURCES {
            return Err(Failure::invalid(
                &field,
                format!("has more ranges than a security group's limit of {MAX_SOURCES}"),
            ));
        }
        let is_internal = annotations.flag(INTERNAL)?;
        if tags.is_empty() && ranges.is_empty() && !any_invalid && !is_internal {
            tags.insert("Internet".into());
        }
        let asks_to_deny = annotations.flag(DENY_OTHERS)?;
        let deny_others = asks_to_deny && !ranges.is_empty() || any_invalid;
        if annotations.flag(NO_SECURITY_RULES)? {
            return Ok(Self { has_own_rules: true, ..Self::default() });
        }
        if asks_to_deny && !deny_others {
            warnings.push(annotations::without_effect(DENY_OTHERS, "the Service lists no source range"));
        }
        let mut access = Self { tags, ranges, deny_others, has_own_rules: false, unserved: None };
        // Azure's default rules let the virtual network in, but that reaches only a private address.
        let has_default_rule = annotations.raw(INTERNAL) == Some("true") && !deny_others;
        let mut families = service.ip_families().map(|family| Family::ipv6_if(family == IpFamily::Ipv6));
        let lets_in = |family| !access.sources(family).is_empty();
        let is_open =
            if service.ip_families.is_empty() { lets_in(Family::V4) } else { families.any(lets_in) };
        if is_open || has_default_rule {
            // An empty item, as after a trailing comma, stands for no source that is now missing.
            access.unserved = skipped.into_iter().find(|one| !one.is_blank).map(|one| one.warning);
        } else {
            let message = "no traffic can arrive, since no source of the Service's address family is allowed";
            let cause = skipped.into_iter().next().map(|one| one.warning);
            access.unserved = Some(cause.unwrap_or_else(|| Warning::new("NoSourceAllowed", message)));
        }
        Ok(access)
    }
}

/// The items of one list that are no ranges.
struct Skipped {
    warning: Warning,
    /// Whether all of them are empty.
    is_blank: bool,
}

fn ranges<'a>(
    field: &str,
    reason: &str,
    texts: impl Iterator<Item = &'a str>,
    skipped: &mut Vec<Skipped>,
) -> Vec<IpNet> {
    let mut invalid = Vec::new();
    let valid = texts.filter_map(|text| range(text).ok_or_else(|| invalid.push(text)).ok()).collect();
    if let Some(first) = invalid.iter().find(|text| !text.is_empty()).or(invalid.first()) {
        let message = format!(
            "{field}: {first:.60?} is not a CIDR range without host bits; skipped {} in all, and denied every other source",
            invalid.len()
        );
        skipped.push(Skipped { warning: Warning::new(reason, message), is_blank: first.is_empty() });
    }
    valid
}

fn range(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let range = IpNet::new(address.parse::<IpAddr>().ok()?, length.parse().ok()?).ok()?;
    (range == range.trunc() && range.prefix_len().to_string() == length).then_some(range)
}

/// The ranges with contained ones dropped and sibling halves joined. Rule names hash the result.
pub fn merge(ranges: &[IpNet]) -> Vec<IpNet> {
    let mut merged: Vec<IpNet> = Vec::new();
    for mut range in ranges.iter().copied().collect::<BTreeSet<_>>() {
        if merged.last().is_some_and(|last| last.contains(&range)) {
            continue;
        }
        while let Some(whole) = merged.pop_if(|last| last.is_sibling(&range)).and_then(|spec| spec.supernet())
        {
            range = whole;
        }
        merged.push(range);
    }
    merged
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use ipnet::Ipv4Net;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn merging_allows_the_same_addresses_with_the_fewest_ranges(
            picks in prop::collection::vec((any::<u8>(), 25..=32u8), 0..40),
        ) {
            let address = |last| Ipv4Addr::new(255, 255, 255, last);
            let ranges: Vec<IpNet> = picks.iter().map(|&(last, length)| Ipv4Net::new(address(last), length).unwrap().trunc().into()).collect();
            let merged = merge(&ranges);
            for address in (0..=255).map(address) {
                let allowed = ranges.iter().any(|range| range.contains(&IpAddr::from(address)));
                prop_assert_eq!(merged.iter().filter(|range| range.contains(&IpAddr::from(address))).count(), usize::from(allowed));
            }
            prop_assert!(merged.windows(2).all(|pair| !pair[0].is_sibling(&pair[1])));
        }
    }
}
