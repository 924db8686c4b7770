//! Restrictions that a Service seems to ask for, in a spelling that has no effect.

use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::Service};
use cloudgate_runtime::Failure;

use super::{
    annotations::{
        self, ADDRESS, ADDRESS_GROUP, ADDRESS_NAME, ADDRESS_NAME_V6, ADDRESS_RANGE, ADDRESS_RANGE_V6,
        ADDRESS_V6, ALLOWED_RANGES, ALLOWED_TAGS, Annotations, DENY_OTHERS, INTERNAL, LINK,
        NO_SECURITY_RULES, SOURCE_RANGES, SUBNET, full_name,
    },
    number,
};
use crate::{lookalikes, spelling};

const AMBIGUOUS: &str = "AmbiguousInternalAnnotation";
const EMPTY: &str = "EmptyAnnotation";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restriction {
    Internal,
    Subnet,
    Sources,
    DenyOthers,
    /// That this port is not served.
    Port(u16),
    /// Which address the Service has, or where that comes from.
    Address,
    /// That it has a Private Link Service.
    Link,
    /// That it is internal, if it is so now.
    StaysInternal,
    /// That it has some limit on its sources, if it has now.
    StaysLimited,
}

#[derive(Clone, Debug)]
pub struct Misread {
    pub restriction: Restriction,
    /// For when going on without it would open the Service further, or cost it its address.
    pub refusal: Failure,
}

const RESTRICTING: [(&str, Restriction); 15] = [
    (INTERNAL, Restriction::Internal),
    (SUBNET, Restriction::Subnet),
    (ALLOWED_RANGES, Restriction::Sources),
    (SOURCE_RANGES, Restriction::Sources),
    (ALLOWED_TAGS, Restriction::Sources),
    (NO_SECURITY_RULES, Restriction::Sources),
    (DENY_OTHERS, Restriction::DenyOthers),
    (ADDRESS, Restriction::Address),
    (ADDRESS_V6, Restriction::Address),
    (ADDRESS_NAME, Restriction::Address),
    (ADDRESS_NAME_V6, Restriction::Address),
    (ADDRESS_RANGE, Restriction::Address),
    (ADDRESS_RANGE_V6, Restriction::Address),
    (ADDRESS_GROUP, Restriction::Address),
    (LINK, Restriction::Link),
];

/// Refuses a Service that has no address yet, and warns one that is served.
pub fn read(service: &Service, warnings: &mut Vec<Warning>) -> Result<Vec<Misread>, Failure> {
    let mut misread = near_misses(service, warnings)?;
    let annotations = Annotations(&service.annotations);
    if annotations.raw(INTERNAL) == Some("") {
        let field = full_name(INTERNAL);
        let problem = format!("{field} is empty; set it to \"true\" or \"false\"");
        let refusal = Failure::precondition(AMBIGUOUS, problem.clone()).at(&field);
        if service.ingress.is_empty() {
            return Err(refusal);
        }
        warnings.push(Warning::new(AMBIGUOUS, problem));
        misread.push(Misread { restriction: Restriction::Internal, refusal });
    }
    misread.extend(empty_values(service, warnings));
    if let Some(unknown) = annotations.unknown() {
        // It may just as well have been there for years, so only a restriction that goes whole counts.
        for restriction in [Restriction::StaysInternal, Restriction::StaysLimited, Restriction::Link] {
            misread.push(Misread { restriction, refusal: spelling::refusal_for(&unknown) });
        }
    }
    if let Some(refusal) = lookalikes::of_internal(service, &full_name(INTERNAL)) {
        misread.push(Misread { restriction: Restriction::StaysInternal, refusal });
    }
    if let Some(refusal) = lookalikes::of_source_ranges(service, annotations::is_ours) {
        misread.push(Misread { restriction: Restriction::StaysLimited, refusal });
    }
    if annotations.raw(INTERNAL).is_none() && annotations.raw(SUBNET).is_some_and(|name| !name.is_empty()) {
        let field = full_name(SUBNET);
        let problem = format!(
            "{field} does not make the Service internal; set {} to \"true\", or else to \"false\"",
            full_name(INTERNAL)
        );
        if service.ingress.is_empty() {
            return Err(Failure::precondition(AMBIGUOUS, problem).at(&field));
        }
        warnings.push(Warning::new(AMBIGUOUS, problem));
    }
    if annotations.flag(INTERNAL)? && annotations.raw(INTERNAL) != Some("true") {
        // Reading it as internal would move the address of a Service that stock has set up.
        let field = full_name(INTERNAL);
        let problem = format!("{field} must be \"true\" in lower case");
        let refusal = Failure::precondition(AMBIGUOUS, problem.clone()).at(&field);
        if service.ingress.is_empty() {
            return Err(refusal);
        }
        let effect =
            "the Service has a public address, which is closed to the internet unless it lists source ranges";
        warnings.push(Warning::new(AMBIGUOUS, format!("{problem}; {effect}")));
        misread.push(Misread { restriction: Restriction::Internal, refusal });
    }
    Ok(misread)
}

/// The full keys that restrict this Service, if it has them.
fn restricting(service: &Service) -> Vec<(String, Restriction)> {
    let mut restricting = Vec::from(RESTRICTING.map(|(key, restriction)| (full_name(key), restriction)));
    restricting.extend(service.ports.iter().map(|port| {
        (full_name(&format!("port_{}_no_lb_rule", port.port)), Restriction::Port(number(port.port)))
    }));
    restricting
}

/// A template that has lost its variable gives these. Like a near miss, they must not pass for a removal.
fn empty_values(service: &Service, warnings: &mut Vec<Warning>) -> Vec<Misread> {
    if service.annotations.values().all(|value| !value.trim().is_empty()) {
        return Vec::new();
    }
    // An empty one of these is refused or closes the Service where it is read.
    let judged_elsewhere = [INTERNAL, ALLOWED_RANGES, SOURCE_RANGES, ALLOWED_TAGS].map(full_name);
    let mut misread = Vec::new();
    for (key, restriction) in restricting(service) {
        let is_empty = service.annotations.get(&key).is_some_and(|value| value.trim().is_empty());
        if is_empty && !judged_elsewhere.contains(&key) {
            let problem = format!("{key} is empty; give it a value, or remove it");
            warnings.push(Warning::new(EMPTY, &problem));
            misread.push(Misread { restriction, refusal: Failure::precondition(EMPTY, problem).at(&key) });
        }
    }
    misread
}

fn near_misses(service: &Service, warnings: &mut Vec<Warning>) -> Result<Vec<Misread>, Failure> {
    if service.annotations.keys().all(|key| annotations::is_ours(key)) {
        return Ok(Vec::new());
    }
    let restricting = restricting(service);
    let keys = Vec::from_iter(restricting.iter().map(|(key, _)| key.as_str()));
    let mut misread = Vec::new();
    for miss in spelling::near_misses(service, &keys, annotations::is_ours) {
        warnings.push(miss.judge(service)?);
        let meant = restricting.iter().filter(|(key, _)| key == miss.right);
        misread.extend(meant.map(|&(_, restriction)| Misread { restriction, refusal: miss.refusal() }));
    }
    Ok(misread)
}
