//! The stock provider's names and tag keys. They are stored in users' clouds, so they never change.

use std::collections::BTreeSet;

use cloudgate_azure::network::{Entries, Entry};
use md5::{Digest, Md5};
use serde::de::DeserializeOwned;

use super::layout::Family;

/// Azure allows 80 characters, of which stock keeps 5 for `-IPv6`.
const MAX_LENGTH: usize = 75;
const PREFIX_LENGTH: usize = 32;

pub const SECURITY_RULE_PREFIX: &str = "k8s-azure-lb";
pub const SHARED_PROBE: &str = "cluster-service-shared-health-probe";
/// Ends the names for the IPv6 half of a dual-stack Service, and that of any IPv6 pool.
pub const IPV6_SUFFIX: &str = "-IPv6";

/// A tag's key, and the older key that is still read.
pub type TagKey = [&'static str; 2];
pub const SERVICE_TAG: TagKey = ["k8s-azure-service", "service"];
pub const CLUSTER_TAG: TagKey = ["k8s-azure-cluster-name", "kubernetes-cluster-name"];
pub const DNS_TAG: TagKey = ["k8s-azure-dns-label-service", "kubernetes-dns-label-service"];
pub const LINK_OWNER_TAG: &str = "k8s-azure-owner-service";

/// What the names of a Service's frontends, rules and probes start with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix(String);

impl Prefix {
    pub fn of_uid(uid: &str) -> Self {
        Self(cut(&format!("a{}", uid.replace('-', "").to_ascii_lowercase()), PREFIX_LENGTH))
    }

    /// The prefix in a name, if the name is one that is made for a Service.
    pub fn of_name(name: &str) -> Option<Self> {
        let head = name.get(..PREFIX_LENGTH)?.to_ascii_lowercase();
        (head.starts_with('a') && head.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(Self(head))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn owns(&self, name: &str) -> bool {
        name.get(..PREFIX_LENGTH).is_some_and(|head| head.eq_ignore_ascii_case(&self.0))
    }

    /// Those that it owns.
    pub fn entries<'a, V: DeserializeOwned + Default>(
        &'a self,
        all: &'a Entries<V>,
    ) -> impl Iterator<Item = &'a Entry<V>> {
        all.starting_with(&self.0).filter(|entry| self.owns(&entry.name))
    }

    /// `range` is the name of the public IP prefix that the address comes from.
    pub fn address(&self, cluster: &str, range: Option<&str>) -> String {
        let range = range.map(|range| format!("-{range}")).unwrap_or_default();
        cut(&format!("{cluster}-{}{range}", self.0), MAX_LENGTH)
    }

    pub fn frontend(&self, subnet: Option<&str>) -> String {
        let whole = subnet.map_or_else(|| self.0.clone(), |subnet| format!("{}-{subnet}", self.0));
        let mut name = cut(&whole, MAX_LENGTH);
        if name != whole && !name.ends_with(|last: char| last.is_ascii_alphabetic()) {
            name.pop();
            name.push('_');
        }
        name
    }

    /// Also the name of the rule's own probe.
    pub fn rule(&self, subnet: Option<&str>, protocol: &str, port: u16) -> String {
        let tail = format!("-{protocol}-{port}");
        let head = subnet.map_or_else(|| self.0.clone(), |subnet| format!("{}-{subnet}", self.0));
        cut(&head, MAX_LENGTH - tail.len()) + &tail
    }
}

fn cut(name: &str, length: usize) -> String {
    name.chars().take(length).collect()
}

/// Sources and ports are sorted as text, so 443 comes before 80.
pub fn allow_rule(
    family: Family,
    protocol: &str,
    sources: &BTreeSet<String>,
    ports: &BTreeSet<String>,
) -> String {
    let list = |items: &BTreeSet<String>| Vec::from_iter(items.iter().map(String::as_str)).join(",");
    let digest = Md5::digest(format!("{protocol}_{}_{}", list(sources), list(ports)));
    let hash: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{SECURITY_RULE_PREFIX}_allow_{family}_{hash}")
}

pub fn deny_rule(family: Family) -> String {
    format!("{SECURITY_RULE_PREFIX}_deny-all_{family}")
}

/// The pool that holds only the nodes with a Service's endpoints. `service` is `namespace/name`.
pub fn local_pool(service: &str, family: Family) -> String {
    format!("{}{}", service.replace('/', "-"), family.suffix()).to_ascii_lowercase()
}

pub fn link(frontend: &str) -> String {
    format!("pls-{frontend}")
}

/// `tail` is `static-<address>` or `dynamic-<number>`.
pub fn link_address(subnet: &str, link: &str, tail: &str) -> String {
    format!("{}-{tail}", cut(&format!("{subnet}-{link}"), MAX_LENGTH + IPV6_SUFFIX.len() - 1 - tail.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const P: &str = "a3f2b8c1e7d4a4e9ba6c50123456789a";

    #[test]
    fn names_are_stocks() {
        let prefix = Prefix::of_uid("3f2b8c1e-7d4a-4e9b-a6c5-0123456789ab");
        let long = Some("snet-production-westeurope-internal-lb-01-blue");
        assert_eq!(prefix.address("prod", None), format!("prod-{P}"));
        assert_eq!(prefix.address("prod", Some("edge")), format!("prod-{P}-edge"));
        assert_eq!(local_pool("shop/web", Family::V6), "shop-web-ipv6");
        assert_eq!(link_address("nodes", &link(P), "dynamic-0"), format!("nodes-pls-{P}-dynamic-0"));
        assert_eq!(link_address(&"n".repeat(70), "pls-web", "static-10.0.0.9").len(), 80);
        assert_eq!(prefix.frontend(None), P);
        assert_eq!(prefix.frontend(Some("net-1")), format!("{P}-net-1"));
        assert_eq!(prefix.frontend(long), format!("{P}-snet-production-westeurope-internal-lb-01_"));
        assert_eq!(prefix.rule(None, "TCP", 80), format!("{P}-TCP-80"));
        assert_eq!(prefix.rule(long, "TCP", 80), format!("{P}-snet-production-westeurope-internal-TCP-80"));
        assert!(prefix.owns(&format!("{P}-TCP-80").to_uppercase()));
    }

    #[test]
    fn security_rule_hashes_are_stocks() {
        let name = |sources: &[&str], ports: &[&str]| {
            let set = |items: &[&str]| items.iter().map(ToString::to_string).collect();
            allow_rule(Family::V4, "Tcp", &set(sources), &set(ports))
        };
        assert_eq!(name(&["Internet"], &["80"]), "k8s-azure-lb_allow_IPv4_d39272f7f57ed937951650d93992ad77");
        assert_eq!(
            name(&["203.0.113.0/24", "10.0.0.0/23"], &["80", "443"]),
            "k8s-azure-lb_allow_IPv4_f0aab1451a6065778bb1cbbd3c36fbd2"
        );
    }
}
