//! Annotations that ask for a restriction in the words of another cloud or product, and so have no effect.
//!
//! A chart for several clouds has them all, so they refuse no new Service. They matter when one has replaced
//! the annotation that restricts a Service which is served.

use cloudgate_proto::loadbalancer::v1::Service;
use cloudgate_runtime::Failure;

pub const CONFLICTING: &str = "ConflictingConfiguration";
pub const LOAD_BALANCER: [&str; 4] = ["load", "balancer", "loadbalancer", "lb"];
/// What the clouds call a load balancer that is not on the internet.
pub const INTERNAL: [&str; 4] = ["internal", "ilb", "private", "intranet"];
const RANGES: [&str; 4] = ["range", "ranges", "cidr", "cidrs"];

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(['-', '_', '.', '/'])
}

pub fn is_one_of(word: &str, choices: &[&str]) -> bool {
    choices.iter().any(|choice| choice.eq_ignore_ascii_case(word))
}

pub fn has_word(text: &str, choices: &[&str]) -> bool {
    words(text).any(|word| is_one_of(word, choices))
}

fn name_of(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

/// Either the name says so, as in `internal-load-balancer: "true"`, or the value, as in `scheme: internal`.
pub fn asks_for_internal(key: &str, value: &str) -> bool {
    let value = value.trim();
    let is_off = is_one_of(value, &["false", "no", "0", "external"]);
    is_one_of(value, &INTERNAL) || has_word(name_of(key), &INTERNAL) && !is_off
}

/// The refusal for an edit that makes an internal Service public, if it lacks `right` and has a lookalike.
pub fn of_internal(service: &Service, right: &str) -> Option<Failure> {
    if service.annotations.contains_key(right) {
        return None;
    }
    let mut annotations = service.annotations.iter();
    let (key, _) =
        annotations.find(|(key, value)| has_word(key, &LOAD_BALANCER) && asks_for_internal(key, value))?;
    let message =
        format!("{key} does not make the Service internal; set {right} to \"true\", or else to \"false\"");
    Some(Failure::precondition(CONFLICTING, message).at(key))
}

/// The refusal for an edit that takes all source ranges away, if the Service has a lookalike of them.
pub fn of_source_ranges(service: &Service, is_known: impl Fn(&str) -> bool) -> Option<Failure> {
    let is_lookalike =
        |key: &str, value: &str| !is_known(key) && has_word(name_of(key), &RANGES) && value.contains('/');
    let (key, _) = service.annotations.iter().find(|(key, value)| is_lookalike(key, value))?;
    let message = format!(
        "{key} restricts nothing here; set spec.loadBalancerSourceRanges, or remove it to let everybody in"
    );
    Some(Failure::precondition(CONFLICTING, message).at(key))
}
