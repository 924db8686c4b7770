//! Reading `service.beta.kubernetes.io/` annotations. Every error names its annotation.

use std::{collections::BTreeMap, ops::RangeInclusive};

use cloudgate_azure::is_resource_name;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

const DOMAIN: &str = "service.beta.kubernetes.io/";

pub const INTERNAL: &str = "azure-load-balancer-internal";
pub const SUBNET: &str = "azure-load-balancer-internal-subnet";
pub const ADDRESS: &str = "azure-load-balancer-ipv4";
pub const ADDRESS_NAME: &str = "azure-pip-name";
pub const ADDRESS_GROUP: &str = "azure-load-balancer-resource-group";
pub const ADDRESS_TAGS: &str = "azure-pip-tags";
pub const DNS_LABEL: &str = "azure-dns-label-name";
pub const IDLE_TIMEOUT: &str = "azure-load-balancer-tcp-idle-timeout";
pub const NO_TCP_RESET: &str = "azure-load-balancer-disable-tcp-reset";
pub const NO_FLOATING_IP: &str = "azure-disable-load-balancer-floating-ip";
pub const ALLOWED_RANGES: &str = "azure-allowed-ip-ranges";
pub const SOURCE_RANGES: &str = "load-balancer-source-ranges";
pub const ALLOWED_TAGS: &str = "azure-allowed-service-tags";
pub const DENY_OTHERS: &str = "azure-deny-all-except-load-balancer-source-ranges";
pub const PROBE: &str = "azure-load-balancer-health-probe-";

const KNOWN: [&str; 16] = [
    INTERNAL,
    SUBNET,
    ADDRESS,
    ADDRESS_NAME,
    ADDRESS_GROUP,
    ADDRESS_TAGS,
    DNS_LABEL,
    IDLE_TIMEOUT,
    NO_TCP_RESET,
    NO_FLOATING_IP,
    ALLOWED_RANGES,
    ALLOWED_TAGS,
    DENY_OTHERS,
    // These have no effect on an IPv4 Service behind one Standard load balancer.
    "azure-load-balancer-mode",
    "azure-pip-name-ipv6",
    "azure-pip-prefix-id-ipv6",
];
const PROBE_SETTINGS: [&str; 4] = ["protocol", "request-path", "interval", "num-of-probe"];

/// Each would change the result, and is refused unless it is empty or `false`.
const NOT_SUPPORTED: [(&str, &str); 8] = [
    ("azure-additional-public-ips", "additional addresses"),
    ("azure-disable-load-balancer-nsg-rule", "leaving out security rules"),
    ("azure-load-balancer-configurations", "multiple load balancers"),
    ("azure-load-balancer-enable-high-availability-ports", "HA ports"),
    ("azure-load-balancer-ipv6", "IPv6"),
    ("azure-pip-ip-tags", "IP tags"),
    ("azure-pip-prefix-id", "public IP prefixes"),
    ("azure-pls-create", "Private Link Services"),
];

pub fn full_name(key: &str) -> String {
    format!("{DOMAIN}{key}")
}

pub fn invalid(key: &str, problem: impl std::fmt::Display) -> Failure {
    Failure::invalid(&full_name(key), problem)
}

#[derive(Clone, Copy)]
pub struct Annotations<'a>(pub &'a BTreeMap<String, String>);

impl<'a> Annotations<'a> {
    pub fn raw(self, key: &str) -> Option<&'a str> {
        self.0.get(&full_name(key)).map(String::as_str)
    }

    /// Trimmed, and `None` if that leaves nothing.
    pub fn text(self, key: &str) -> Option<&'a str> {
        self.raw(key).map(str::trim).filter(|text| !text.is_empty())
    }

    /// Stock reads anything but `true` as off, which makes `internal: "yes"` a public Service.
    pub fn flag(self, key: &str) -> Result<bool, Failure> {
        match self.raw(key).map(str::to_ascii_lowercase).as_deref() {
            Some("true") => Ok(true),
            None | Some("false" | "") => Ok(false),
            Some(other) => Err(invalid(key, format!("{other:?} is neither \"true\" nor \"false\""))),
        }
    }

    pub fn number(self, key: &str, range: RangeInclusive<i32>) -> Result<Option<i32>, Failure> {
        let Some(text) = self.raw(key) else { return Ok(None) };
        match text.trim().parse() {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => Err(invalid(
                key,
                format!("{text:?} is not a whole number from {} to {}", range.start(), range.end()),
            )),
        }
    }

    pub fn resource_name(self, key: &str) -> Result<Option<&'a str>, Failure> {
        match self.text(key) {
            Some(name) if !is_resource_name(name) => {
                Err(invalid(key, format!("{name:?} is not a valid Azure name")))
            }
            name => Ok(name),
        }
    }

    pub fn refuse_unsupported(self) -> Result<(), Failure> {
        let is_set = |key| self.text(key).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        match NOT_SUPPORTED.iter().find(|(key, _)| is_set(key)) {
            Some((key, what)) => Err(Failure::unsupported(&full_name(key), what)),
            None => Ok(()),
        }
    }

    /// One warning for all the annotations that look like ours and are not, which are mostly typing errors.
    pub fn unknown(self) -> Option<Warning> {
        let keys = self.0.keys().filter_map(|key| key.strip_prefix(DOMAIN));
        let unknown: Vec<String> = keys.filter(|key| !is_known(key)).take(5).map(full_name).collect();
        (!unknown.is_empty())
            .then(|| Warning::new("UnknownAnnotation", format!("ignored: {}", unknown.join(", "))))
    }
}

fn is_known(key: &str) -> bool {
    if let Some((_, setting)) = key.strip_prefix("port_").and_then(|rest| rest.split_once('_')) {
        return match setting.strip_prefix("health-probe_") {
            Some(setting) => setting == "port" || PROBE_SETTINGS.contains(&setting),
            None => matches!(setting, "no_lb_rule" | "no_probe_rule"),
        };
    }
    !key.starts_with("azure-")
        || KNOWN.contains(&key)
        || key.starts_with("azure-pls-")
        || key.strip_prefix(PROBE).is_some_and(|setting| PROBE_SETTINGS.contains(&setting))
        || NOT_SUPPORTED.iter().any(|(known, _)| *known == key)
}
