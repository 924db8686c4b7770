//! Where a request goes: a service, and a path below its endpoint.

use std::fmt;

use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Compute,
    Network,
    LoadBalancer,
    BlockStorage,
    KeyManager,
}

impl Service {
    pub(crate) const COUNT: usize = Self::KeyManager as usize + 1;

    /// Each segment is escaped, so users' text may be among them.
    pub fn at<S: AsRef<str>>(self, path: impl IntoIterator<Item = S>) -> At {
        At { path: path.into_iter().map(|segment| segment.as_ref().to_owned()).collect(), ..self.root() }
    }

    /// The endpoint itself, which lists the API's versions.
    pub fn root(self) -> At {
        At { service: self, path: Vec::new(), query: Vec::new(), microversion: None, revision: None }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "Nova",
            Self::Network => "Neutron",
            Self::LoadBalancer => "Octavia",
            Self::BlockStorage => "Cinder",
            Self::KeyManager => "Barbican",
        }
    }

    /// What a catalog may call it, best first.
    pub(crate) fn types(self) -> &'static [&'static str] {
        match self {
            Self::Compute => &["compute"],
            Self::Network => &["network"],
            Self::LoadBalancer => &["load-balancer"],
            Self::BlockStorage => &["volumev3", "block-storage", "block-store", "volume"],
            Self::KeyManager => &["key-manager"],
        }
    }

    /// The segment for an endpoint that names no version.
    fn version(self) -> &'static str {
        match self {
            Self::Compute => "v2.1",
            Self::Network | Self::LoadBalancer => "v2.0",
            Self::BlockStorage => "v3",
            Self::KeyManager => "v1",
        }
    }
}

fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|number| number.split('.').all(|part| part.parse::<u8>().is_ok()))
}

#[derive(Clone, Debug, PartialEq)]
pub struct At {
    pub(crate) service: Service,
    pub(crate) path: Vec<String>,
    pub(crate) query: Vec<(String, String)>,
    microversion: Option<&'static str>,
    revision: Option<u64>,
}

impl At {
    pub fn query(mut self, key: &str, value: impl Into<String>) -> Self {
        self.query.push((key.into(), value.into()));
        self
    }

    /// For Nova and Cinder.
    pub fn microversion(mut self, version: &'static str) -> Self {
        self.microversion = Some(version);
        self
    }

    /// Makes a Neutron write fail with a conflict if the resource has changed.
    pub fn if_revision(mut self, revision: impl Into<Option<u64>>) -> Self {
        self.revision = revision.into();
        self
    }

    /// Such a segment, or a tab in one, would vanish from the URL, which would then name something else.
    pub(crate) fn has_void_segment(&self) -> bool {
        let is_void =
            |segment: &str| matches!(segment.trim(), "" | "." | "..") || segment.contains(char::is_control);
        self.path.iter().any(|segment| is_void(segment))
    }

    pub(crate) fn url(&self, endpoint: &Url) -> Url {
        let mut url = endpoint.clone();
        // Nova's and Cinder's may have the project after the version.
        let from_the_end = endpoint.path().trim_end_matches('/').rsplit('/');
        let reach = if matches!(self.service, Service::Compute | Service::BlockStorage) { 2 } else { 1 };
        let version_at = from_the_end.take(reach).position(is_version);
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty();
            if self.path.is_empty() {
                for _ in 0..version_at.map_or(0, |place| place + 1) {
                    segments.pop();
                }
                segments.push("");
            } else {
                segments.extend(version_at.is_none().then(|| self.service.version())).extend(&self.path);
            }
        }
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        url
    }

    pub(crate) fn headers(&self) -> Vec<(&'static str, String)> {
        let mut headers = Vec::new();
        match (self.service, self.microversion) {
            (Service::Compute, Some(version)) => headers.extend([
                ("openstack-api-version", format!("compute {version}")),
                ("x-openstack-nova-api-version", version.into()),
            ]),
            (_, Some(version)) => headers.push(("openstack-api-version", format!("volume {version}"))),
            (_, None) => {}
        }
        headers.extend(self.revision.map(|revision| ("if-match", format!("revision_number={revision}"))));
        headers
    }
}

impl fmt::Display for At {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.path.is_empty() { "versions".into() } else { self.path.join("/") };
        write!(formatter, "{path} in {}", self.service.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_stands_once_and_text_stays_text() {
        let url = |at: At, endpoint: &str| at.url(&endpoint.parse().unwrap()).to_string();
        for endpoint in ["https://h/net", "https://h/net/", "https://h/net/v2.0", "https://h/net/v2.0/"] {
            assert_eq!(url(Service::Network.at(["ports"]), endpoint), "https://h/net/v2.0/ports");
            assert_eq!(url(Service::Network.root(), endpoint), "https://h/net/");
        }
        assert_eq!(url(Service::Network.at(["ports"]), "https://h:9696"), "https://h:9696/v2.0/ports");
        for (service, endpoint, whole) in [
            (Service::Compute, "https://h/compute", "https://h/compute/v2.1/x"),
            (Service::Compute, "https://h/v2/p", "https://h/v2/p/x"),
            (Service::BlockStorage, "https://h/volume/", "https://h/volume/v3/x"),
            (Service::BlockStorage, "https://h/v3/p/", "https://h/v3/p/x"),
            (Service::LoadBalancer, "https://h/v2", "https://h/v2/x"),
            (Service::Network, "https://h/v1/net", "https://h/v1/net/v2.0/x"),
        ] {
            assert_eq!(url(service.at(["x"]), endpoint), whole);
        }
        for void in ["", " ", "..", ".\t.", "a\nb"] {
            assert!(Service::Compute.at(["servers", void]).has_void_segment(), "{void:?}");
        }
        let odd = Service::Compute.at(["servers", "a/b?c"]).query("name", "x&y=#");
        assert_eq!(url(odd, "https://h/v2.1/p"), "https://h/v2.1/p/servers/a%2Fb%3Fc?name=x%26y%3D%23");
    }
}
