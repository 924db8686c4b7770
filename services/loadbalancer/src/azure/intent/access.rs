//! Who may reach a Service.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::Service};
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
}

impl Access {
    /// The sources of each allow rule: a service tag alone, or all the ranges together.
    pub fn sources(&self, family: Family) -> Vec<BTreeSet<String>> {
        let ranges = self.ranges.iter().filter(|range| Family::of(range.addr()) == family);
        let ranges: BTreeSet<String> = ranges.map(ToString::to_string).collect();
        let tags = self.tags.iter().map(|tag| BTreeSet::from([tag.clone()]));
        tags.chain((!ranges.is_empty()).then_some(ranges)).collect()
    }

    pub fn read(service: &Service, warnings: &mut Vec<Warning>) -> Result<Self, Failure> {
        let annotations = Annotations(&service.annotations);
        let list = |key| annotations.raw(key).into_iter().flat_map(|list| list.split(',')).map(str::trim);
        let warnings_before = warnings.len();
        let in_spec = ranges(
            SPEC_FIELD,
            "InvalidSourceRanges",
            service.source_ranges.iter().map(|range| range.trim()),
            warnings,
        );
        let mut annotated = Vec::new();
        for key in [ALLOWED_RANGES, SOURCE_RANGES] {
            let found = ranges(&annotations::full_name(key), "InvalidAllowedIPRanges", list(key), warnings);
            if !found.is_empty() && !in_spec.is_empty() {
                return Err(annotations::invalid(key, format!("cannot be used together with {SPEC_FIELD}")));
            }
            annotated.extend(found);
        }
        // A range that was mistyped must close the Service, never open it.
        let any_invalid = warnings.len() > warnings_before;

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
        if tags.is_empty() && ranges.is_empty() && !any_invalid && !annotations.flag(INTERNAL)? {
            tags.insert("Internet".into());
        }
        let deny_others = annotations.flag(DENY_OTHERS)? && !ranges.is_empty() || any_invalid;
        Ok(if annotations.flag(NO_SECURITY_RULES)? {
            Self::default()
        } else {
            Self { tags, ranges, deny_others }
        })
    }
}

fn ranges<'a>(
    field: &str,
    reason: &str,
    texts: impl Iterator<Item = &'a str>,
    warnings: &mut Vec<Warning>,
) -> Vec<IpNet> {
    let mut invalid = Vec::new();
    let valid = texts.filter_map(|text| range(text).ok_or_else(|| invalid.push(text)).ok()).collect();
    if let Some(first) = invalid.first() {
        let message = format!(
            "{field}: {first:.60?} is not a CIDR range without host bits; skipped {} in all, and denied every other source",
            invalid.len()
        );
        warnings.push(Warning::new(reason, message));
    }
    valid
}

fn range(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let range = IpNet::new(address.parse::<IpAddr>().ok()?, length.parse().ok()?).ok()?;
    (range == range.trunc() && range.prefix_len().to_string() == length).then_some(range)
}

/// The ranges with contained ones dropped and sibling halves joined. Rule names hash the result.
fn merge(ranges: &[IpNet]) -> Vec<IpNet> {
    let mut merged: Vec<IpNet> = Vec::new();
    for mut range in ranges.iter().copied().collect::<BTreeSet<_>>() {
        if merged.last().is_some_and(|last| last.contains(&range)) {
            continue;
        }
        while let Some(whole) = merged.pop_if(|last| last.is_sibling(&range)).and_then(|half| half.supernet())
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
