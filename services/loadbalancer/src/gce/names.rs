//! Stock's names and descriptions.

use cloudgate_gce::{Link, Location, is_name};
use cloudgate_proto::{common::v1::Cluster, loadbalancer::v1::Service};
use cloudgate_runtime::Failure;

/// The longest that leaves a shared backend service a valid name.
const LONGEST_ID: usize = 24;
/// Stands in where the id is not known, so that a preview can name what is shared.
const UNKNOWN_ID: &str = "cluster-id";
/// Ends the names of what exists only while a forwarding rule is replaced.
pub const TRIAL: &str = "-trial";
/// Keys of the JSON in descriptions.
pub const SERVICE_KEY: &str = "kubernetes.io/service-name";
pub const CLUSTER_KEY: &str = "kubernetes.io/cluster-id";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scheme {
    External,
    Internal,
}

impl Scheme {
    pub const BOTH: [Self; 2] = [Self::External, Self::Internal];

    pub fn finalizer(self) -> &'static str {
        match self {
            Self::External => "gke.networking.io/l4-netlb-v1",
            Self::Internal => "gke.networking.io/l4-ilb-v1",
        }
    }

    /// The annotation that names the backend.
    pub fn annotation(self) -> &'static str {
        match self {
            Self::External => "networking.gke.io/target-pool",
            Self::Internal => "networking.gke.io/backend-service",
        }
    }
}

/// A health check, and the firewall rule that lets it in.
#[derive(Clone, PartialEq)]
pub struct Probe {
    pub check: Link,
    pub firewall: Link,
}

impl Probe {
    fn of(location: &Location, scheme: Scheme, name: &str, external_firewall: String) -> Self {
        let (kind, firewall) = match scheme {
            Scheme::External => ("httpHealthChecks", external_firewall),
            Scheme::Internal => ("healthChecks", format!("{name}-hc")),
        };
        Self { check: location.global(kind).at(name), firewall: location.global("firewalls").at(&firewall) }
    }
}

/// What the Services of a cluster share, named after its id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shared(pub String);

impl Shared {
    pub fn of(cluster: &Cluster) -> Result<Self, Failure> {
        let id = &cluster.stored_id;
        if id.is_empty() || id.len() > LONGEST_ID || !is_name(&format!("k{id}")) {
            let problem = format!(
                "must be the provider-uid or uid of the ConfigMap kube-system/ingress-uid: \
                 1 to {LONGEST_ID} lower-case letters, digits or hyphens"
            );
            return Err(Failure::invalid("cluster.stored_id", problem));
        }
        Ok(Self(id.clone()))
    }

    /// For calls that write nothing, which may come before there is an id.
    pub fn or_unknown(cluster: &Cluster) -> Result<Self, Failure> {
        if cluster.stored_id.is_empty() { Ok(Self(UNKNOWN_ID.into())) } else { Self::of(cluster) }
    }

    pub fn probe(&self, location: &Location, scheme: Scheme) -> Probe {
        let name = format!("k8s-{}-node", self.0);
        Probe::of(location, scheme, &name, format!("{name}-http-hc"))
    }

    pub fn group(&self) -> String {
        format!("k8s-ig--{}", self.0)
    }

    pub fn backend_prefix(&self) -> String {
        format!("k8s-{}-internal-", self.0)
    }

    pub fn backend(&self, location: &Location, protocol: &str, has_affinity: bool) -> Link {
        let affinity = if has_affinity { "ClientIP" } else { "None" };
        let digest =
            aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY, affinity.as_bytes());
        let name = format!(
            "{}{}-nmv1-{:.16}",
            self.backend_prefix(),
            protocol.to_ascii_lowercase(),
            hex(digest.as_ref())
        );
        location.regional("backendServices").at(&name)
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What one Service has to itself.
pub struct Names {
    pub name: String,
    /// Namespace and name.
    pub service: String,
    pub shared: Shared,
    pub rule: Link,
    pub address: Link,
    pub pool: Link,
    pub backend: Link,
    pub firewall: Link,
    pub deny_firewall: Link,
    /// What early versions of stock called an internal Service's firewall rule.
    pub old_firewall: Link,
    pub trial_rule: Link,
    pub trial_pool: Link,
    pub trial_backend: Link,
    /// For a reservation, if `address` holds another.
    pub spare_address: Link,
}

pub fn base_name(service: &Service) -> String {
    format!("a{:.31}", service.uid.to_ascii_lowercase().replace('-', ""))
}

pub fn is_base_name(name: &str) -> bool {
    name.len() == 32 && name.starts_with('a') && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn description(subject: &str) -> String {
    format!(r#"{{"kubernetes.io/service-name":"{subject}"}}"#)
}

impl Names {
    pub fn of(location: &Location, shared: &Shared, service: &Service) -> Self {
        Self::called(location, shared, base_name(service), format!("{}/{}", service.namespace, service.name))
    }

    pub fn called(location: &Location, shared: &Shared, name: String, service: String) -> Self {
        let firewalls = location.global("firewalls");
        let trial = format!("{name}{TRIAL}");
        Self {
            trial_rule: location.regional("forwardingRules").at(&trial),
            trial_pool: location.regional("targetPools").at(&trial),
            trial_backend: location.regional("backendServices").at(&trial),
            spare_address: location.regional("addresses").at(&trial),
            rule: location.regional("forwardingRules").at(&name),
            address: location.regional("addresses").at(&name),
            pool: location.regional("targetPools").at(&name),
            backend: location.regional("backendServices").at(&name),
            firewall: firewalls.at(&format!("k8s-fw-{name}")),
            deny_firewall: firewalls.at(&format!("k8s-fw-{name}-deny")),
            old_firewall: firewalls.at(&name),
            shared: shared.clone(),
            service,
            name,
        }
    }

    /// Those that the Service had under another UID.
    pub fn renamed(&self, location: &Location, name: &str) -> Self {
        Self::called(location, &self.shared, name.into(), self.service.clone())
    }

    /// Everything that it can have.
    pub fn all(&self, location: &Location) -> Vec<Link> {
        let lasting = [&self.rule, &self.address, &self.pool, &self.backend];
        let firewalls = [&self.firewall, &self.deny_firewall, &self.old_firewall];
        let trials = [&self.trial_rule, &self.trial_pool, &self.trial_backend, &self.spare_address];
        let probes = Scheme::BOTH.map(|scheme| self.probe(location, scheme));
        let probes = probes.iter().flat_map(|probe| [&probe.check, &probe.firewall]);
        lasting.into_iter().chain(firewalls).chain(trials).chain(probes).cloned().collect()
    }

    pub fn addresses(&self) -> [&Link; 2] {
        [&self.address, &self.spare_address]
    }

    /// For `externalTrafficPolicy: Local`.
    pub fn probe(&self, location: &Location, scheme: Scheme) -> Probe {
        Probe::of(location, scheme, &self.name, format!("k8s-{}-http-hc", self.name))
    }

    pub fn firewall_description(&self, address: &str) -> String {
        format!(
            r#"{{"kubernetes.io/service-name":"{}", "kubernetes.io/service-ip":"{address}"}}"#,
            self.service
        )
    }
}
