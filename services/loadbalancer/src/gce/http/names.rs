//! The names of an HTTP(S) load balancer's parts.
//!
//! The front is named as ingress-gce names it, so that its address is taken over. The backends are not: that
//! controller shares them between Ingresses, and here each load balancer has its own.

use aws_lc_rs::digest::{SHA256, digest};
use cloudgate_gce::{Link, Location};
use cloudgate_proto::{common::v1::Cluster, loadbalancer::v1::HttpLoadBalancer};
use cloudgate_runtime::Failure;
use serde_json::Value;

use crate::gce::{names::hex, rule::described};

const ROOM_FOR_NAMES: usize = 36;
pub const INGRESS_KEY: &str = "kubernetes.io/ingress-name";

/// One of port 80 and port 443.
pub struct Front {
    pub rule: Link,
    /// Exists only while the rule is replaced.
    pub trial: Link,
    pub proxy: Link,
    pub ports: &'static str,
}

pub struct Names {
    /// Namespace and name.
    pub ingress: String,
    pub description: String,
    pub address: Link,
    pub plain: Front,
    pub secure: Front,
    pub map: Link,
    pub firewall: Link,
    pub certificate_prefix: String,
    /// A backend's service, health check and endpoint groups have one name.
    pub backend_prefix: String,
}

/// The Ingress that a resource was made for, or else the resource itself.
pub fn maker_of(link: &Link, resource: &Value) -> String {
    described(resource)[INGRESS_KEY]
        .as_str()
        .map_or_else(|| link.to_string(), |name| format!("Ingress {name:.320}"))
}

fn hash(text: &str, length: usize) -> String {
    let digest = digest(&SHA256, text.as_bytes());
    digest
        .as_ref()
        .iter()
        .take(length)
        .filter_map(|byte| char::from_digit(u32::from(byte % 36), 36))
        .collect()
}

/// Cuts both in proportion, if together they are too long.
fn shortened(namespace: &str, name: &str) -> String {
    let total = namespace.len() + name.len();
    let mut lengths = [namespace.len(), name.len()];
    if total > ROOM_FOR_NAMES {
        lengths =
            lengths.map(|length| (length - length * (total - ROOM_FOR_NAMES) / total).saturating_sub(1));
        let spare = ROOM_FOR_NAMES.saturating_sub(lengths.iter().sum());
        lengths.iter_mut().take(spare).for_each(|length| *length += 1);
    }
    let [first, second] = lengths;
    format!("{namespace:.first$}-{name:.second$}").replace('.', "-")
}

impl Names {
    pub fn of(location: &Location, cluster: &Cluster, balancer: &HttpLoadBalancer) -> Result<Self, Failure> {
        let uid = &cluster.id;
        let HttpLoadBalancer { namespace, name, .. } = balancer;
        if uid.is_empty() {
            return Err(Failure::invalid("cluster.id", "must be the UID of the namespace kube-system"));
        }
        let base = format!(
            "{}-{}-{}",
            hash(uid, 8),
            shortened(namespace, name),
            hash(&format!("{uid};{namespace};{name}"), 8)
        );
        let part = |kind, letters| location.global(kind).at(&format!("k8s2-{letters}-{base}"));
        let prefix = |letters| format!("k8s2-{letters}-{}-{}-", hash(uid, 8), hash(&base, 16));
        Ok(Self {
            ingress: format!("{namespace}/{name}"),
            description: format!(r#"{{"{INGRESS_KEY}": "{namespace}/{name}"}}"#),
            address: part("addresses", "fr"),
            plain: Front {
                rule: part("forwardingRules", "fr"),
                trial: part("forwardingRules", "xr"),
                proxy: part("targetHttpProxies", "tp"),
                ports: "80-80",
            },
            secure: Front {
                rule: part("forwardingRules", "fs"),
                trial: part("forwardingRules", "xs"),
                proxy: part("targetHttpsProxies", "ts"),
                ports: "443-443",
            },
            map: part("urlMaps", "um"),
            firewall: part("firewalls", "fw"),
            certificate_prefix: prefix("cr"),
            backend_prefix: prefix("be"),
        })
    }

    /// The parts that it has one of, from the front to the back.
    pub fn single_parts(&self) -> [&Link; 9] {
        let Self { plain, secure, map, address, firewall, .. } = self;
        [
            &plain.rule,
            &secure.rule,
            &plain.trial,
            &secure.trial,
            &plain.proxy,
            &secure.proxy,
            map,
            address,
            firewall,
        ]
    }

    /// Whether it is a part of this load balancer.
    pub fn has(&self, link: &Link) -> bool {
        let prefixes = [&self.certificate_prefix, &self.backend_prefix];
        self.single_parts().contains(&link) || prefixes.iter().any(|prefix| link.name().starts_with(*prefix))
    }

    /// A certificate cannot be changed, so a new one has a new name.
    pub fn certificate(&self, chain: &str) -> String {
        format!("{}{:.16}", self.certificate_prefix, hex(digest(&SHA256, chain.as_bytes()).as_ref()))
    }

    pub fn backend(&self, identity: &str) -> String {
        format!("{}{}", self.backend_prefix, hash(identity, 12))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_namespace_and_name_fit_and_both_are_cut_evenly() {
        for namespace in 1..=63 {
            for name in 1..=253 {
                assert!(shortened(&"s".repeat(namespace), &"n".repeat(name)).len() <= ROOM_FOR_NAMES + 1);
            }
        }
        assert_eq!(
            shortened(&"s".repeat(40), &"n".repeat(40)),
            format!("{}-{}", "s".repeat(18), "n".repeat(18))
        );
        assert_eq!(shortened("shop", "www.example.com"), "shop-www-example-com");
    }
}
