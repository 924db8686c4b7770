//! Restrictions that a Service seems to ask for, in a way that has no effect.

use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::Service};
use cloudgate_runtime::Failure;

use super::{
    intent::{
        GLOBAL_ACCESS, KNOWN, SOURCE_RANGES, SUBNET, TIER, TYPE, annotated_type, class_scheme, scheme_of,
    },
    names::Scheme,
};
use crate::{
    lookalikes::{self, CONFLICTING, INTERNAL, LOAD_BALANCER, has_word, is_one_of, words},
    spelling,
};

const EMPTY: &str = "EmptyAnnotation";
const GOOGLES_NAMES: [&str; 4] = ["gke", "google", "gce", "gcp"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restriction {
    Internal,
    Sources,
    /// The source ranges of a Service that is served already.
    ServedSources,
    Subnet,
    /// A near miss must neither expose the Service nor move it.
    Any,
}

#[derive(Debug)]
pub struct Misread {
    pub restriction: Restriction,
    /// For when going on without it would open the Service further, or cost it its address.
    pub refusal: Failure,
}

impl Misread {
    fn new(restriction: Restriction, reason: &str, key: &str, problem: &str) -> Self {
        Self { restriction, refusal: Failure::precondition(reason, format!("{key} {problem}")).at(key) }
    }

    fn not_internal(key: &str) -> Self {
        let problem =
            format!("does not make the Service internal; set {} to Internal, or else to External", TYPE[0]);
        Self::new(Restriction::Internal, CONFLICTING, key, &problem)
    }
}

/// Refuses a Service that has no address yet, and warns one that is served.
pub fn read(service: &Service, warnings: &mut Vec<Warning>) -> Result<Vec<Misread>, Failure> {
    let restricting = [TYPE[0], TYPE[1], SOURCE_RANGES, SUBNET, TIER];
    let misses = spelling::near_misses(service, &restricting, |key| KNOWN.contains(&key));
    let mut misread = Vec::new();
    for miss in &misses {
        misread.push(Misread { restriction: Restriction::Any, refusal: miss.refusal() });
    }
    misread.extend(overridden_type(service));
    misread.extend(empty_values(service));

    let mut of_other_clouds = Vec::new();
    if class_scheme(service).is_none() && annotated_type(service).is_none() {
        for (key, value) in &service.annotations {
            let is_near_miss = misses.iter().any(|miss| miss.key == key);
            if is_near_miss || !asks_for_internal(key, value) {
                continue;
            }
            if is_for_this_cloud(key) {
                misread.push(Misread::not_internal(key));
            } else if has_word(key, &LOAD_BALANCER) {
                of_other_clouds.push(Misread::not_internal(key));
            }
        }
    }
    for Misread { refusal, .. } in &misread {
        if service.ingress.is_empty() {
            return Err(refusal.clone());
        }
        warnings.push(Warning::new(&refusal.detail().reason, refusal.to_string()));
    }
    // A chart for several clouds has these. They matter only if one has replaced the type of an internal Service.
    misread.append(&mut of_other_clouds);
    let ranges = lookalikes::of_source_ranges(service, |key| KNOWN.contains(&key));
    misread.extend(ranges.map(|refusal| Misread { restriction: Restriction::ServedSources, refusal }));
    Ok(misread)
}

fn overridden_type(service: &Service) -> Option<Misread> {
    let older = service.annotations.get(TYPE[1])?;
    let is_overridden = service.annotations.contains_key(TYPE[0]) && older.eq_ignore_ascii_case("Internal");
    if !is_overridden || class_scheme(service).is_some() || scheme_of(service) == Scheme::Internal {
        return None;
    }
    let problem = format!("overrides {}, which asks for an internal load balancer; remove one", TYPE[1]);
    Some(Misread::new(Restriction::Internal, CONFLICTING, TYPE[0], &problem))
}

/// A template that has lost its variable gives these.
fn empty_values(service: &Service) -> Vec<Misread> {
    let is_empty = |key: &str| service.annotations.get(key).is_some_and(|value| value.trim().is_empty());
    let mut misread = Vec::new();
    if let Some((key, "")) = annotated_type(service)
        && class_scheme(service).is_none()
    {
        misread.push(Misread::new(Restriction::Internal, EMPTY, key, "is empty; write Internal or External"));
    }
    if is_empty(SOURCE_RANGES) && service.source_ranges.is_empty() {
        let problem = "is empty; name a range, or remove it to let everybody in";
        misread.push(Misread::new(Restriction::Sources, EMPTY, SOURCE_RANGES, problem));
    }
    if is_empty(SUBNET) && scheme_of(service) == Scheme::Internal {
        let problem = "is empty; name a subnetwork, or remove it to use the default";
        misread.push(Misread::new(Restriction::Subnet, EMPTY, SUBNET, problem));
    }
    misread
}

fn split(key: &str) -> (&str, &str) {
    key.rsplit_once('/').unwrap_or(("", key))
}

fn asks_for_internal(key: &str, value: &str) -> bool {
    if KNOWN.contains(&key) {
        let value = value.trim();
        return key == SUBNET && !value.is_empty() || key == GLOBAL_ACCESS && value == "true";
    }
    lookalikes::asks_for_internal(key, value)
}

/// Whether it has one of Google's prefixes, or Kubernetes' own and a name that fits no other cloud.
fn is_for_this_cloud(key: &str) -> bool {
    let (prefix, name) = split(key);
    let is_under = |domain: &str| format!(".{prefix}").ends_with(&format!(".{domain}"));
    if is_under("gke.io") || is_under("google.com") {
        return true;
    }
    let is_plain = |word: &str| {
        is_one_of(word, &LOAD_BALANCER) || is_one_of(word, &INTERNAL) || is_one_of(word, &GOOGLES_NAMES)
    };
    let is_common_prefix = prefix.is_empty() || is_under("kubernetes.io");
    is_common_prefix && has_word(name, &LOAD_BALANCER) && words(name).all(is_plain)
}
