//! Reading `loadbalancer.openstack.org/` annotations. Every complaint names its annotation.

use std::{collections::BTreeMap, ops::RangeInclusive};

use cloudgate_openstack::config::Balancing;
use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::Service};
use cloudgate_runtime::Failure;

use crate::{lookalikes, spelling};

const DOMAIN: &str = "loadbalancer.openstack.org/";

pub const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
pub const ID: &str = "load-balancer-id";
pub const ADDRESS: &str = "load-balancer-address";
pub const KEEP: &str = "keep-floatingip";
pub const CERTIFICATE: &str = "default-tls-container-ref";

/// Those under [`DOMAIN`].
pub const KNOWN: [&str; 30] = [
    ID,
    ADDRESS,
    CERTIFICATE,
    "class",
    "port-id",
    "network-id",
    "subnet-id",
    "member-subnet-id",
    "floating-network-id",
    "floating-subnet",
    "floating-subnet-id",
    "floating-subnet-tags",
    KEEP,
    "proxy-protocol",
    "x-forwarded-for",
    "enable-health-monitor",
    "health-monitor-delay",
    "health-monitor-timeout",
    "health-monitor-max-retries",
    "health-monitor-max-retries-down",
    "timeout-client-data",
    "timeout-member-connect",
    "timeout-member-data",
    "timeout-tcp-inspect",
    "connection-limit",
    "lb-method",
    "flavor-id",
    "availability-zone",
    "node-selector",
    "hostname",
];

pub fn full_name(key: &str) -> String {
    if key.contains('/') { key.into() } else { format!("{DOMAIN}{key}") }
}

/// Reading never stops, since a deletion or a change of nodes must work whatever the settings are.
pub struct Annotations<'a> {
    pub service: &'a Service,
    pub warnings: Vec<Warning>,
    /// The first reason to refuse an `Ensure`.
    pub problem: Option<Failure>,
    pub doubts: Doubts,
}

/// What a Service says so unclearly that nothing which serves may be changed on the strength of it.
#[derive(Clone, Debug, Default)]
pub struct Doubts {
    /// Near misses of the annotations that protect a Service, by the right spelling.
    near_misses: BTreeMap<String, Failure>,
    /// The first value that cannot be read.
    pub unreadable: Option<Failure>,
}

impl Doubts {
    pub fn note(&mut self, key: &str, refusal: Failure) {
        self.near_misses.insert(full_name(key), refusal);
    }

    /// The refusal for a change that is only wanted because `key` is misspelt, if it is.
    pub fn near_miss(&self, key: &str) -> Option<Failure> {
        self.near_misses.get(&full_name(key)).cloned()
    }
}

impl<'a> Annotations<'a> {
    pub fn of(service: &'a Service, config: &Balancing) -> Self {
        let is_unknown = |key: &&String| key.strip_prefix(DOMAIN).is_some_and(|key| !KNOWN.contains(&key));
        let unknown = Vec::from_iter(service.annotations.keys().filter(is_unknown).take(5).cloned());
        let warning = Warning::new("UnknownAnnotation", format!("ignored: {}", unknown.join(", ")));
        let warnings = Vec::from_iter((!unknown.is_empty()).then_some(warning));
        let mut annotations = Self { service, warnings, problem: None, doubts: Doubts::default() };
        annotations.check_spelling(config);
        annotations
    }

    fn check_spelling(&mut self, config: &Balancing) {
        let protecting = [INTERNAL, SOURCE_RANGES, CERTIFICATE, KEEP].map(full_name);
        let is_known = |key: &str| key.strip_prefix(DOMAIN).is_some_and(|key| KNOWN.contains(&key));
        let service = self.service;
        // A key that is near none of them may still have been meant as one that is missing.
        if let Some(unknown) = self.warnings.first() {
            let missing = protecting.iter().filter(|key| !service.annotations.contains_key(*key));
            // A floating IP that stays costs money, so only what looks like a flag keeps it.
            let has_unknown_flag = service.annotations.iter().any(|(key, value)| {
                key.starts_with(DOMAIN) && !is_known(key) && value.trim().eq_ignore_ascii_case("true")
            });
            let doubts = missing.filter(|key| **key != full_name(KEEP) || has_unknown_flag);
            self.doubts.near_misses.extend(doubts.map(|key| (key.clone(), spelling::refusal_for(unknown))));
        }
        let is_protecting = |key: &str| is_known(key) || protecting.iter().any(|known| known == key);
        let lookalikes = [
            (INTERNAL, lookalikes::of_internal(service, INTERNAL)),
            (SOURCE_RANGES, lookalikes::of_source_ranges(service, is_protecting)),
        ];
        for (key, refusal) in lookalikes {
            self.doubts.near_misses.extend(refusal.map(|refusal| (full_name(key), refusal)));
        }
        self.check_empty_values(config);
        // Other clouds have such a key too, so it refuses no new Service.
        for miss in spelling::near_misses(service, &[&full_name(ID)], is_known) {
            self.doubts.near_misses.insert(miss.right.into(), miss.refusal());
        }
        for miss in spelling::near_misses(service, &protecting.each_ref().map(String::as_str), is_known) {
            self.doubts.near_misses.insert(miss.right.into(), miss.refusal());
            match miss.judge(service) {
                Ok(warning) => self.warnings.push(warning),
                Err(failure) => self.problem = Some(failure),
            }
        }
    }

    /// A template that has lost its variable gives these.
    fn check_empty_values(&mut self, config: &Balancing) {
        let is_new = self.service.ingress.is_empty();
        let flag = "is empty; set it to \"true\" or \"false\"";
        let has_ranges = !self.service.source_ranges.is_empty();
        // Each with whether a new Service would be exposed.
        let mut cases = vec![
            (INTERNAL, flag, true),
            (SOURCE_RANGES, "is empty; name a range, or remove it to let everybody in", !has_ranges),
            (KEEP, flag, false),
            (ID, "is empty; name a load balancer, or remove it to give the Service its own", false),
        ];
        // Otherwise an empty one is how a Service does without the config's certificate.
        if config.default_tls_container_ref.is_none() {
            cases.push((
                CERTIFICATE,
                "is empty; name a certificate, or remove it to serve without TLS",
                false,
            ));
        }
        for (key, problem, exposes) in cases {
            if self.raw(key) != Some("") {
                continue;
            }
            let refusal = Failure::invalid(&full_name(key), problem);
            if is_new && exposes {
                self.problem = Some(refusal.clone());
            } else {
                self.warn("EmptyAnnotation", key, problem);
            }
            self.doubts.near_misses.insert(full_name(key), refusal);
        }
    }

    pub fn refuse(&mut self, key: &str, problem: impl std::fmt::Display) {
        self.problem.get_or_insert_with(|| Failure::invalid(&full_name(key), problem));
    }

    pub fn warn(&mut self, reason: &str, key: &str, what: &str) {
        self.warnings.push(Warning::new(reason, format!("{}: {what}", full_name(key))));
    }

    pub fn raw(&self, key: &str) -> Option<&'a str> {
        self.service.annotations.get(&full_name(key)).map(|value| value.trim())
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.text_or(key, &None)
    }

    /// An empty annotation switches the configured value off.
    pub fn text_or(&self, key: &str, configured: &Option<String>) -> Option<String> {
        self.raw(key).or(configured.as_deref()).filter(|text| !text.is_empty()).map(Into::into)
    }

    /// A value that cannot be read counts as the default, as it did for stock, and is noted as a doubt.
    pub fn parsed<T: std::str::FromStr + std::fmt::Display>(&mut self, key: &str, default: T) -> T {
        let Some(text) = self.service.annotations.get(&full_name(key)).filter(|text| !text.is_empty()) else {
            return default;
        };
        text.parse().unwrap_or_else(|_| {
            if !text.trim().eq_ignore_ascii_case(&default.to_string()) {
                let problem = format!("cannot read {:?}; the default is {default}", short(text));
                self.warn("InvalidAnnotation", key, &problem);
                self.doubts.unreadable.get_or_insert_with(|| Failure::invalid(&full_name(key), problem));
            }
            default
        })
    }

    /// A number that Octavia takes only within limits.
    pub fn number(&mut self, key: &str, default: i64, limits: RangeInclusive<i64>) -> i64 {
        let number = self.parsed(key, default);
        if number != default && !limits.contains(&number) {
            self.refuse(key, format!("{number} is not from {} to {}", limits.start(), limits.end()));
        }
        number
    }

    /// For a flag where a wrong guess would expose or lose something. A doubtful value is refused, and is on.
    pub fn guard(&mut self, key: &str) -> bool {
        match self.raw(key) {
            None | Some("" | "false") => false,
            Some("true") => true,
            Some(other) if other.eq_ignore_ascii_case("false") => false,
            Some(other) => {
                self.refuse(key, format!("{:?} is neither \"true\" nor \"false\"", short(other)));
                true
            }
        }
    }
}

/// As much of a user's text as a message should repeat.
pub fn short(text: &str) -> String {
    format!("{text:.80}")
}
