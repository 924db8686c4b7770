//! Who a certificate says its holder is.

use std::fmt;

use rustls::pki_types::CertificateDer;

/// A role, written in a certificate as a DNS name such as `gateway.cloudgate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Gateway,
    LoadBalancer,
    Routes,
    Instances,
    Storage,
    Controller,
    Csi,
    /// An adapter that needs no account key.
    CsiDisk,
    /// An Ingress controller.
    Ingress,
    /// A user's own controller, which makes load balancers beside those of the Services.
    Client,
    Bootstrap,
    Debug,
}

impl Identity {
    pub const ALL: [Self; 12] = [
        Self::Gateway,
        Self::LoadBalancer,
        Self::Routes,
        Self::Instances,
        Self::Storage,
        Self::Controller,
        Self::Csi,
        Self::CsiDisk,
        Self::Ingress,
        Self::Client,
        Self::Bootstrap,
        Self::Debug,
    ];

    pub fn dns_name(self) -> &'static str {
        match self {
            Self::Gateway => "gateway.cloudgate",
            Self::LoadBalancer => "loadbalancer.cloudgate",
            Self::Routes => "routes.cloudgate",
            Self::Instances => "instances.cloudgate",
            Self::Storage => "storage.cloudgate",
            Self::Controller => "controller.cloudgate",
            Self::Csi => "csi.cloudgate",
            Self::CsiDisk => "csi-disk.cloudgate",
            Self::Ingress => "ingress.cloudgate",
            Self::Client => "client.cloudgate",
            Self::Bootstrap => "bootstrap.cloudgate",
            Self::Debug => "debug.cloudgate",
        }
    }

    /// The name without its domain, such as `routes`.
    pub fn role(self) -> &'static str {
        self.dns_name().trim_end_matches(".cloudgate")
    }

    /// Who answers a gRPC service, such as `cloudgate.routes.v1.RouteService`.
    pub fn serving(service: &str) -> Option<Self> {
        let (role, _) = service.strip_prefix("cloudgate.")?.split_once('.')?;
        [Self::LoadBalancer, Self::Routes, Self::Instances, Self::Storage]
            .into_iter()
            .find(|identity| identity.role() == role)
    }

    /// Only whole DNS names count: neither a wildcard nor the common name gives an identity.
    pub(crate) fn all_in(certificate: &CertificateDer) -> Vec<Self> {
        let Ok(parsed) = webpki::EndEntityCert::try_from(certificate) else { return Vec::new() };
        let is_named = |identity: &Self| {
            parsed.valid_dns_names().any(|name| name.eq_ignore_ascii_case(identity.dns_name()))
        };
        Self::ALL.into_iter().filter(is_named).collect()
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.dns_name())
    }
}
