//! The resources of Octavia and Neutron, as far as decisions need them.

use std::{collections::BTreeMap, net::IpAddr};

use cloudgate_openstack::{At, Service};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Balancer,
    Listener,
    Pool,
    Monitor,
    Member,
    FloatingIp,
    Group,
    Rule,
    Port,
    Subnet,
    Network,
    Container,
    Secret,
    Server,
}

impl Kind {
    /// The key of one item in a request or reply. That of a list has an `s` more.
    pub fn key(self) -> &'static str {
        match self {
            Self::Balancer => "loadbalancer",
            Self::Listener => "listener",
            Self::Pool => "pool",
            Self::Monitor => "healthmonitor",
            Self::Member => "member",
            Self::FloatingIp => "floatingip",
            Self::Group => "security_group",
            Self::Rule => "security_group_rule",
            Self::Port => "port",
            Self::Subnet => "subnet",
            Self::Network => "network",
            Self::Container => "container",
            Self::Secret => "secret",
            Self::Server => "server",
        }
    }

    pub fn service(self) -> Service {
        match self {
            Self::Balancer | Self::Listener | Self::Pool | Self::Monitor | Self::Member => {
                Service::LoadBalancer
            }
            Self::Container | Self::Secret => Service::KeyManager,
            Self::Server => Service::Compute,
            _ => Service::Network,
        }
    }

    pub fn collection(self) -> String {
        self.key().replace('_', "-") + "s"
    }

    /// The collection, or one item of it. `pool` counts for members alone.
    pub fn at(self, pool: &str, id: Option<&str>) -> At {
        let above: &[&str] = match (self, self.service()) {
            (Self::Member, _) => &["lbaas", "pools", pool],
            (_, Service::LoadBalancer) => &["lbaas"],
            _ => &[],
        };
        self.service().at(above.iter().copied().chain([self.collection().as_str()]).chain(id))
    }
}

pub trait Resource: DeserializeOwned {
    const KIND: Kind;
}

/// The services send `null` for an empty text or list.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Each view has an `id`. Any other field may be missing or null.
macro_rules! views {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        pub struct $name {
            pub id: String,
            $(#[serde(default, deserialize_with = "or_default")] pub $field: $type,)*
        }

        impl Resource for $name {
            const KIND: Kind = Kind::$name;
        }
    )*};
}

views! {
    Balancer {
        name: String, provisioning_status: Status, tags: Vec<String>,
        vip_address: String, vip_port_id: String, vip_subnet_id: String, vip_network_id: String,
        provider: String, flavor_id: String, availability_zone: String, admin_state_up: Option<bool>,
        created_at: String, description: String,
    }
    Listener {
        name: String, provisioning_status: Status, tags: Vec<String>, protocol: String, protocol_port: i32,
        default_pool_id: String, connection_limit: i64, insert_headers: BTreeMap<String, String>,
        default_tls_container_ref: String, allowed_cidrs: Vec<String>, timeout_client_data: i64,
        timeout_member_connect: i64, timeout_member_data: i64, timeout_tcp_inspect: i64,
        admin_state_up: Option<bool>,
    }
    Pool {
        name: String, provisioning_status: Status, protocol: String, lb_algorithm: String,
        session_persistence: Value, healthmonitor_id: String, admin_state_up: Option<bool>,
    }
    Monitor {
        name: String, provisioning_status: Status, r#type: String, delay: i64, timeout: i64,
        max_retries: i64, max_retries_down: i64,
    }
    Member {
        name: String, provisioning_status: Status, address: String, protocol_port: i32,
        monitor_port: Option<i32>, subnet_id: Option<String>, weight: Option<i64>, backup: bool,
        admin_state_up: Option<bool>, monitor_address: Option<String>, operating_status: String,
    }
    FloatingIp {
        floating_ip_address: String, floating_network_id: String, port_id: String, description: String,
        revision_number: Option<u64>,
    }
    Group { name: String, description: String, security_group_rules: Vec<Rule> }
    Rule {
        direction: String, ethertype: String, protocol: String, remote_ip_prefix: String, remote_group_id: String,
        port_range_min: Option<i32>, port_range_max: Option<i32>, description: String,
    }
    Port {
        device_id: String, device_owner: String, fixed_ips: Vec<FixedIp>, security_groups: Vec<String>,
        port_security_enabled: Option<bool>, revision_number: Option<u64>,
    }
    Subnet { name: String, network_id: String, cidr: String, ip_version: u8, tags: Vec<String> }
    Network { subnets: Vec<String> }
    Server { name: String }
}

/// Octavia and Neutron take only UUIDs, and their answer to other text does not always prove absence.
pub fn is_uuid(text: &str) -> bool {
    text.len() == 36 && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

impl Listener {
    /// TCP, HTTP and TLS listeners all need a TCP socket.
    pub fn socket(&self) -> (&str, i32) {
        let protocol = self.protocol.as_str();
        (if matches!(protocol, "UDP" | "SCTP") { protocol } else { "TCP" }, self.protocol_port)
    }

    pub fn is_open_to_all(&self) -> bool {
        self.allowed_cidrs.is_empty() || self.allowed_cidrs.iter().any(|range| range.ends_with("/0"))
    }
}

impl Port {
    pub fn subnet_of(&self, address: IpAddr) -> Option<&str> {
        let fixed = self.fixed_ips.iter().find(|fixed| fixed.ip_address.parse() == Ok(address))?;
        Some(&fixed.subnet_id)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct FixedIp {
    pub ip_address: String,
    pub subnet_id: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Active,
    Error,
    /// Not one of Octavia's. The reader gives it to a load balancer of a project that the login may not see.
    OtherProject,
    #[default]
    #[serde(other)]
    Pending,
}
