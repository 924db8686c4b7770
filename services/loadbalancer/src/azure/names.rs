//! The stock provider's names and tag keys. They are stored in users' clouds, so they never change.

use std::collections::BTreeSet;

use md5::{Digest, Md5};

/// Azure allows 80 characters, of which stock keeps 5 for `-IPv6`.
const MAX_LENGTH: usize = 75;
const PREFIX_LENGTH: usize = 32;

pub const SECURITY_RULE_PREFIX: &str = "k8s-azure-lb";
pub const DENY_RULE: &str = "k8s-azure-lb_deny-all_IPv4";

/// A tag's key, and the older key that is still read.
pub type TagKey = [&'static str; 2];
pub const SERVICE_TAG: TagKey = ["k8s-azure-service", "service"];
pub const CLUSTER_TAG: TagKey = ["k8s-azure-cluster-name", "kubernetes-cluster-name"];
pub const DNS_TAG: TagKey = ["k8s-azure-dns-label-service", "kubernetes-dns-label-service"];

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

    pub fn address(&self, cluster: &str) -> String {
        cut(&format!("{cluster}-{}", self.0), MAX_LENGTH)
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
pub fn allow_rule(protocol: &str, sources: &BTreeSet<String>, ports: &BTreeSet<String>) -> String {
    let list = |items: &BTreeSet<String>| Vec::from_iter(items.iter().map(String::as_str)).join(",");
    let digest = Md5::digest(format!("{protocol}_{}_{}", list(sources), list(ports)));
    let hash: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{SECURITY_RULE_PREFIX}_allow_IPv4_{hash}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const P: &str = "a3f2b8c1e7d4a4e9ba6c50123456789a";

    #[test]
    fn names_are_stocks() {
        let prefix = Prefix::of_uid("3f2b8c1e-7d4a-4e9b-a6c5-0123456789ab");
        let long = Some("snet-production-westeurope-internal-lb-01-blue");
        assert_eq!(prefix.address("prod"), format!("prod-{P}"));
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
            allow_rule("Tcp", &set(sources), &set(ports))
        };
        assert_eq!(name(&["Internet"], &["80"]), "k8s-azure-lb_allow_IPv4_d39272f7f57ed937951650d93992ad77");
        assert_eq!(
            name(&["203.0.113.0/24", "10.0.0.0/23"], &["80", "443"]),
            "k8s-azure-lb_allow_IPv4_f0aab1451a6065778bb1cbbd3c36fbd2"
        );
    }
}
