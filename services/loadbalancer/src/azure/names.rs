//! The stock provider's names and tag keys. They are stored in users' clouds, so they never change.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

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
/// Names the cluster's load balancer on a public IP that nothing else ties to it. Stock ignores it.
pub const HOME_TAG: &str = "cloudgate-load-balancer";
/// Names the sharer that a public IP has passed to, until that has been served without its pin. Stock ignores it.
pub const PINNED_TAG: &str = "cloudgate-pinned-by";
/// Starts the keys of the security group's tags that hold [notes](super::plan::notes).
pub const NOTE_TAG: &str = "cloudgate-addresses-";
/// Starts the keys of an internal load balancer's tags that say which Service has which name.
pub const MARK_TAG: &str = "cloudgate-services-";
/// On a load balancer during a rename: the cluster names that its pools of nodes have.
pub const RENAME_TAG: &str = "cloudgate-cluster-names";

const STAND_IN: &str = "-alt";
const TRIAL: &str = "-from-";
const DIGEST_LENGTH: usize = 8;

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

    /// A second name for a public IP, for as long as the usual one is taken. It differs for each `purpose`.
    pub fn stand_in(&self, cluster: &str, purpose: &str) -> String {
        let tail = format!("-{}{STAND_IN}{}", self.0, digest(purpose));
        cut(cluster, MAX_LENGTH - tail.len()) + &tail
    }

    pub fn has_stand_in(&self, address: &str) -> bool {
        address.to_ascii_lowercase().contains(&format!("-{}{STAND_IN}", self.0))
    }

    /// Whether the public IP of this name was made for the Service.
    pub fn is_in(&self, address: &str) -> bool {
        uid_in(address).is_some_and(|uid| self.0.starts_with(&uid))
    }

    /// The frontend that tries the Service out on a load balancer, before it leaves the one named `origin`.
    /// It ends in the private address that is to follow, which a Service that has no status keeps nowhere else.
    pub fn trial_frontend(&self, origin: &str, family: Family, private: Option<IpAddr>) -> String {
        let tail = match private {
            Some(IpAddr::V4(address)) => format!("-{:08x}", address.to_bits()),
            Some(IpAddr::V6(address)) => format!("-{:032x}", address.to_bits()),
            None => family.suffix().into(),
        };
        format!("{}{TRIAL}{}{tail}", self.0, digest(origin))
    }

    /// The start of the UID that this was made from, as Kubernetes writes it.
    pub fn uid(&self) -> String {
        let groups = [1..9, 9..13, 13..17, 17..21, 21..PREFIX_LENGTH];
        groups.map(|group| self.0.get(group).unwrap_or_default()).join("-")
    }

    /// The name that another Service's rule, probe or frontend would have as this Service's.
    pub fn adopt(&self, name: &str) -> String {
        format!("{}{}", self.0, name.get(PREFIX_LENGTH..).unwrap_or_default())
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

    /// The name of a security rule that stands in for the one named `lasting`.
    pub fn interim_rule(&self, interim: Interim, lasting: &str) -> String {
        format!("{}-{}-{}", self.0, interim.word(), hash(lasting))
    }

    /// Also the name of the rule's own probe.
    pub fn rule(&self, subnet: Option<&str>, protocol: &str, port: u16) -> String {
        let tail = format!("-{protocol}-{port}");
        let head = subnet.map_or_else(|| self.0.clone(), |subnet| format!("{}-{subnet}", self.0));
        cut(&head, MAX_LENGTH - tail.len()) + &tail
    }
}

/// Whether a load-balancing rule was made for some Service's port. `protocol` is as in [`Prefix::rule`].
pub fn is_rule_for(name: &str, protocol: &str, port: u16) -> bool {
    let plain = name.strip_suffix(IPV6_SUFFIX).unwrap_or(name);
    Prefix::of_name(name).is_some() && plain.ends_with(&format!("-{protocol}-{port}"))
}

/// The prefix in the name of a public IP that was made for a Service. A long cluster name cuts its end off.
pub fn uid_in(address: &str) -> Option<String> {
    let is_prefix = |part: &&str| {
        (PREFIX_LENGTH / 2..=PREFIX_LENGTH).contains(&part.len())
            && part.starts_with(['a', 'A'])
            && part.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    address.rsplit('-').find(is_prefix).map(str::to_ascii_lowercase)
}

/// What the name of a trial frontend says.
#[derive(Debug, PartialEq)]
pub struct Trial<'a> {
    /// The [`digest`] of the name of the load balancer that the Service comes from.
    pub origin: &'a str,
    pub private_address: Option<IpAddr>,
}

impl<'a> Trial<'a> {
    pub fn of(frontend: &'a str) -> Option<Self> {
        let tail = frontend.get(PREFIX_LENGTH..)?.strip_prefix(TRIAL)?;
        let (origin, rest) = tail.trim_end_matches(IPV6_SUFFIX).split_at_checked(DIGEST_LENGTH)?;
        let private_address = match rest.strip_prefix('-') {
            None if rest.is_empty() => None,
            Some(hex) if hex.len() == 8 => {
                Some(Ipv4Addr::from_bits(u32::from_str_radix(hex, 16).ok()?).into())
            }
            Some(hex) if hex.len() == 32 => {
                Some(Ipv6Addr::from_bits(u128::from_str_radix(hex, 16).ok()?).into())
            }
            _ => return None,
        };
        origin.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(Self { origin, private_address })
    }
}

pub fn is_trial(frontend: &str) -> bool {
    Trial::of(frontend).is_some()
}

/// The pools of nodes that a cluster of this name has.
pub fn node_pools(cluster: &str) -> [(Family, String); 2] {
    Family::BOTH.map(|family| (family, format!("{cluster}{}", family.suffix())))
}

/// A second name for a frontend, for as long as the usual one has to keep its old address.
pub fn spare_frontend(usual: &str) -> String {
    const TAIL: &str = "-new";
    cut(usual, MAX_LENGTH - TAIL.len()) + TAIL + Family::of_pool(usual).suffix()
}

/// A few characters that stand for a name, in any letter case.
pub fn digest(name: &str) -> String {
    let digest = Md5::digest(name.to_lowercase());
    digest.iter().take(DIGEST_LENGTH / 2).map(|byte| format!("{byte:02x}")).collect()
}

/// Stands for a Service's name together with its UID. It begins with the [`digest`] of the prefix.
pub fn name_mark(prefix: &Prefix, name: &str) -> String {
    // 64 bits, so that nobody can choose a name that gives another Service's mark.
    let both = u128::from_be_bytes(Md5::digest(format!("{} {name}", prefix.0)).into()) >> 64;
    format!("{}{both:016x}", digest(&prefix.0))
}

/// The digest of the prefix that a [`name_mark`] is for.
pub fn owner_of_mark(mark: &str) -> Option<&str> {
    mark.get(..DIGEST_LENGTH)
}

fn cut(name: &str, length: usize) -> String {
    name.chars().take(length).collect()
}

fn hash(text: &str) -> String {
    Md5::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Sources and ports are sorted as text, so 443 comes before 80.
pub fn allow_rule(
    family: Family,
    protocol: &str,
    sources: &BTreeSet<String>,
    ports: &BTreeSet<String>,
) -> String {
    let content = format!("{protocol}_{}_{}", list(sources), list(ports));
    format!("{SECURITY_RULE_PREFIX}_allow_{family}_{}", hash(&content))
}

/// For a rule that does what the hashed rule `name` would, and whose name is not to fit that.
pub fn altered_copy(name: &str) -> String {
    let stem = name.rsplit_once('_').map_or(name, |(stem, _)| stem);
    format!("{stem}_{}", hash(name))
}

/// Stock has no such rule, but removes destinations from it as from its own.
pub fn deny_rule(family: Family, protocol: &str, ports: &BTreeSet<String>) -> String {
    format!("{SECURITY_RULE_PREFIX}_deny_{family}_{}", hash(&format!("{protocol}_*_{}", list(ports))))
}

pub fn deny_all_rule(family: Family) -> String {
    format!("{SECURITY_RULE_PREFIX}_deny-all_{family}")
}

fn list(items: &BTreeSet<String>) -> String {
    Vec::from_iter(items.iter().map(String::as_str)).join(",")
}

/// The two kinds of security rule that a Service has only while its load balancer is being changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interim {
    Former,
    Next,
}

impl Interim {
    fn word(self) -> &'static str {
        match self {
            Self::Former => "former",
            Self::Next => "next",
        }
    }
}

/// The forms that the name of a security rule of ours can have, in any letter case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RuleName {
    /// `k8s-azure-lb_allow_IPv4_<hash>` and `k8s-azure-lb_deny_IPv4_<hash>`.
    Hashed,
    DenyAll,
    /// Any other that begins with `k8s-azure-lb`.
    Lookalike,
    Interim(Interim),
    /// `<prefix>-TCP-443-<source>`, where the source may be `deny_all`, from a stock of before December 2023.
    Older,
    /// `shared-TCP-443-<source>`, from the same.
    OlderShared,
}

impl RuleName {
    pub fn of(name: &str) -> Option<Self> {
        let is = |word: &str, known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(word));
        let is_hash = |word: &str| word.len() == 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        if name.get(..SECURITY_RULE_PREFIX.len()).is_some_and(|head| is(head, &[SECURITY_RULE_PREFIX])) {
            let is_usual = family_of_rule(name).is_some();
            return Some(match Vec::from_iter(name.split('_'))[..] {
                [_, kind, _, hash] if is_usual && is(kind, &["allow", "deny"]) && is_hash(hash) => {
                    Self::Hashed
                }
                [_, kind, _] if is_usual && is(kind, &["deny-all"]) => Self::DenyAll,
                _ => Self::Lookalike,
            });
        }
        let (head, rest) = name.split_once('-')?;
        let (kind, rest) = rest.split_once('-')?;
        let is_prefix = head.len() == PREFIX_LENGTH && Prefix::of_name(head).is_some();
        let has_port = rest.split_once('-').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        if is(kind, &["TCP", "UDP", "SCTP"]) && has_port {
            return if is_prefix {
                Some(Self::Older)
            } else {
                is(head, &["shared"]).then_some(Self::OlderShared)
            };
        }
        let interim = [Interim::Former, Interim::Next].into_iter().find(|one| is(kind, &[one.word()]))?;
        (is_prefix && is_hash(rest)).then_some(Self::Interim(interim))
    }
}

/// The family in the name of a rule that begins with `k8s-azure-lb_`.
pub fn family_of_rule(name: &str) -> Option<Family> {
    let mut words = name.split('_');
    words.next().filter(|head| head.eq_ignore_ascii_case(SECURITY_RULE_PREFIX))?;
    let word = words.nth(1)?;
    ["IPv4", "IPv6"]
        .into_iter()
        .zip(Family::BOTH)
        .find_map(|(known, family)| known.eq_ignore_ascii_case(word).then_some(family))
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
    fn a_name_shows_whose_it_is_even_after_a_long_cluster_name() {
        let prefix = Prefix::of_uid("3f2b8c1e-7d4a-4e9b-a6c5-0123456789ab");
        assert_eq!(prefix.uid(), "3f2b8c1e-7d4a-4e9b-a6c5-0123456789a");
        for cluster in ["prod", &"c".repeat(50)] {
            let stand_in = prefix.stand_in(cluster, "tags");
            assert!(
                stand_in.len() <= MAX_LENGTH && prefix.has_stand_in(&stand_in) && prefix.is_in(&stand_in)
            );
            assert!(prefix.is_in(&prefix.address(cluster, Some("edge"))));
        }
        for address in [None, "10.0.0.7".parse().ok(), "fd00::7".parse().ok()] {
            let name = prefix.trial_frontend("blue", Family::V6, address);
            assert!(name.len() <= MAX_LENGTH + IPV6_SUFFIX.len());
            assert_eq!(Trial::of(&name), Some(Trial { origin: &digest("blue"), private_address: address }));
        }
        assert!(!is_trial(&prefix.frontend(Some("from-office"))));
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
