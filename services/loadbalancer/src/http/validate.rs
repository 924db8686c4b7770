//! The checks of an HTTP(S) load balancer that hold on every cloud.

use std::{collections::BTreeSet, net::Ipv4Addr};

use cloudgate_common::validate::{at_most, cluster, length};
use cloudgate_proto::{
    common::v1::Cluster,
    loadbalancer::v1::{
        Certificate, HostRule, HttpBackend, HttpLoadBalancer, HttpProtocol, NodeList, http_backend::Target,
    },
};
use cloudgate_runtime::Failure;

use super::HttpRequest;

const MAX_BACKENDS: usize = 500;
const MAX_HOSTS: usize = 1000;
const MAX_PATHS: usize = 2000;
const MAX_CERTIFICATES: usize = 15;
const MAX_PEM_BYTES: usize = 64 << 10;
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To read or delete it, whatever its settings are.
    Find,
    Preview,
    Ensure,
}

fn require(holds: bool, field: &str, problem: impl FnOnce() -> String) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure::invalid(&format!("load_balancer.{field}"), problem())) }
}

fn is_domain(text: &str, longest: usize) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    text.len() <= longest && text.split('.').all(is_label)
}

fn is_path(text: &str, forbidden: &[u8]) -> bool {
    text.len() <= MAX_TEXT_BYTES
        && text.starts_with('/')
        && text.bytes().all(|byte| byte.is_ascii_graphic() && !forbidden.contains(&byte))
}

fn backend(backend: &HttpBackend) -> Result<(), Failure> {
    let HttpBackend { name, health_check_path: path, .. } = backend;
    let is_port = |port: &i32| (1..=65535).contains(port);
    require((1..=MAX_TEXT_BYTES).contains(&name.len()), "backends.name", || {
        format!("must have 1 to {MAX_TEXT_BYTES} bytes")
    })?;
    require(HttpProtocol::try_from(backend.protocol).is_ok(), "backends.protocol", || {
        format!("that of {name:.100?} is unknown")
    })?;
    require(path.is_empty() || is_path(path, b"#"), "backends.health_check_path", || {
        format!("{path:.100?} is no path")
    })?;
    require(backend.timeout_seconds <= i32::MAX.unsigned_abs(), "backends.timeout_seconds", || {
        "is too large".into()
    })?;
    match &backend.target {
        None => require(false, "backends", || format!("{name:.100?} must have a node_port or endpoints")),
        Some(Target::NodePort(port)) => {
            require(is_port(port), "backends.node_port", || format!("{port} is no port"))
        }
        Some(Target::Endpoints(list)) => {
            let mut seen = BTreeSet::new();
            list.items.iter().try_for_each(|pod| {
                let is_valid = pod.ip.parse::<Ipv4Addr>().is_ok()
                    && is_port(&pod.port)
                    && is_domain(&pod.node_name, 253);
                let shown = || format!("{:.100?}, port {}", pod.ip, pod.port);
                require(is_valid, "backends.endpoints", || {
                    format!("{} needs an IPv4 address, a port and its node's name", shown())
                })?;
                require(seen.insert((&pod.ip, pod.port)), "backends.endpoints", || {
                    format!("{} is listed twice", shown())
                })
            })
        }
    }
}

fn host(HostRule { host, paths }: &HostRule) -> Result<(), Failure> {
    let is_host = host.is_empty() || is_domain(host.strip_prefix("*.").unwrap_or(host), 253);
    require(is_host, "hosts.host", || format!("{host:.100?} is no host name in lower case"))?;
    let mut seen = BTreeSet::new();
    paths.iter().try_for_each(|rule| {
        let path = &rule.path;
        let field = "hosts.paths.path";
        require(is_path(path, b"*?#"), field, || {
            format!("{path:.100?} must begin with /, and have no *, ?, # or space")
        })?;
        let stem = if rule.exact { path } else { path.trim_end_matches('/') };
        require(seen.insert((rule.exact, stem)), field, || {
            format!("{path:.100?} is listed twice for one host")
        })
    })
}

fn certificate(
    Certificate { chain, private_key, cloud_name }: &Certificate,
    purpose: Purpose,
) -> Result<(), Failure> {
    if !cloud_name.is_empty() {
        return require(chain.is_empty() && private_key.is_empty(), "certificates", || {
            "give a cloud_name or a chain, not both".into()
        });
    }
    let is_pem = |text: &str, label: &str| {
        text.len() <= MAX_PEM_BYTES && text.contains("-----BEGIN ") && text.contains(label)
    };
    let problem = |what: &str| format!("must be {what} in PEM, of at most {} KiB", MAX_PEM_BYTES >> 10);
    // The cloud shows a chain to anybody who may read it.
    let is_chain = is_pem(chain, "CERTIFICATE-----") && !chain.contains("PRIVATE KEY");
    require(is_chain, "certificates.chain", || problem("certificates alone"))?;
    require(
        purpose == Purpose::Preview || is_pem(private_key, "PRIVATE KEY-----"),
        "certificates.private_key",
        || problem("a key"),
    )
}

fn settings(balancer: &HttpLoadBalancer, purpose: Purpose) -> Result<(), Failure> {
    let HttpLoadBalancer { backends, hosts, certificates, .. } = balancer;
    let pods = |backend: &HttpBackend| {
        if let Some(Target::Endpoints(list)) = &backend.target { list.items.len() } else { 0 }
    };
    let paths = || hosts.iter().flat_map(|host| &host.paths);
    at_most("load_balancer.hosts", hosts.len(), MAX_HOSTS)?;
    at_most("load_balancer.hosts.paths", paths().count(), MAX_PATHS)?;
    at_most("load_balancer.certificates", certificates.len(), MAX_CERTIFICATES)?;
    length("load_balancer.backends.endpoints", backends.iter().map(pods).sum())?;
    backends.iter().try_for_each(backend)?;
    hosts.iter().try_for_each(host)?;
    certificates.iter().try_for_each(|one| certificate(one, purpose))?;
    require(!balancer.https_only || !certificates.is_empty(), "https_only", || "needs a certificate".into())?;
    let names = BTreeSet::from_iter(backends.iter().map(|backend| &backend.name));
    require(names.len() == backends.len(), "backends.name", || "two backends have the same".into())?;
    let distinct = BTreeSet::from_iter(hosts.iter().map(|rule| &rule.host));
    require(distinct.len() == hosts.len(), "hosts.host", || "two rules have the same".into())?;
    let named = paths()
        .map(|rule| ("hosts.paths.backend", &rule.backend))
        .chain([("default_backend", &balancer.default_backend)]);
    let mut unused = names.clone();
    for (field, name) in named {
        require(names.contains(name), field, || format!("{name:.100?} is not among the backends"))?;
        unused.remove(name);
    }
    unused
        .first()
        .map_or(Ok(()), |name| require(false, "backends", || format!("no rule leads to {name:.100?}")))
}

pub fn request(
    cluster_field: Option<Cluster>,
    balancer: Option<HttpLoadBalancer>,
    nodes: Option<NodeList>,
    purpose: Purpose,
) -> Result<HttpRequest, Failure> {
    let cluster = cluster(cluster_field)?;
    let balancer = balancer.ok_or_else(|| Failure::invalid("load_balancer", "must be set"))?;
    let problem = || "must be as in the Ingress's metadata".into();
    require(is_domain(&balancer.namespace, 63) && !balancer.namespace.contains('.'), "namespace", problem)?;
    require(is_domain(&balancer.name, 253), "name", problem)?;
    at_most("load_balancer.backends", balancer.backends.len(), MAX_BACKENDS)?;
    if purpose != Purpose::Find {
        settings(&balancer, purpose)?;
    }
    let nodes = nodes.map(|list| crate::validate::nodes(list, None)).transpose()?;
    Ok(HttpRequest { cluster, balancer, nodes, delete: purpose == Purpose::Find })
}
