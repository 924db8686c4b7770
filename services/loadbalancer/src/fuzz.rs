//! What the fuzz targets of each cloud's annotations share.

use cloudgate_proto::loadbalancer::v1::{IpFamily, Port, Protocol, Service};
use cloudgate_runtime::Failure;

/// A `key=value` a line: an annotation without its domain, or one of a few fields.
pub fn service(input: &[u8], full_name: fn(&str) -> String) -> Service {
    let port = |name: &str, port, protocol: Protocol| Port {
        name: name.into(),
        port,
        node_port: 30_000 + port,
        protocol: protocol.into(),
        ..Port::default()
    };
    let mut service = Service {
        uid: "00000001-7d4a-4e9b-a6c5-0123456789ab".into(),
        ports: vec![
            port("http", 80, Protocol::Tcp),
            port("https", 443, Protocol::Tcp),
            port("dns", 53, Protocol::Udp),
        ],
        health_check_node_port: 32_000,
        ..Service::default()
    };
    for (key, value) in String::from_utf8_lossy(input).lines().filter_map(|line| line.split_once('=')) {
        match key {
            "ipv4" => service.push_ip_families(IpFamily::Ipv4),
            "ipv6" => service.push_ip_families(IpFamily::Ipv6),
            "local" => service.local_traffic_only = true,
            "ip" => service.load_balancer_ip = value.into(),
            "range" => service.source_ranges.push(value.into()),
            _ => drop(service.annotations.insert(full_name(key), value.into())),
        }
    }
    service
}

pub fn names_its_field(failure: &Failure, service: &Service) {
    let field = &failure.detail().field;
    assert!(field.starts_with("spec.") || service.annotations.contains_key(field), "{failure}");
    assert!(failure.to_string().starts_with(field), "{failure}");
}
