//! A load balancer.

use std::net::IpAddr;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};

use super::document::{Entries, Entry, FromArm, Parts, Reference, Shell, State, or_default, parsed};
use crate::{Arm, ArmError, ResourceId};

#[derive(Clone, Debug)]
pub struct Balancer {
    pub shell: Shell,
    pub is_standard: bool,
    pub frontends: Entries<Frontend>,
    pub rules: Entries<Rule>,
    pub probes: Entries<IgnoredAny>,
    pub pools: Entries<Pool>,
    /// NAT rules, NAT pools and outbound rules. They are never ours, and never edited.
    pub other_rules: std::sync::Arc<[Entry<Rule>]>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Frontend {
    #[serde(rename = "publicIPAddress")]
    pub public_address: Option<Reference>,
    #[serde(rename = "privateIPAddress", deserialize_with = "parsed")]
    pub private_address: Option<IpAddr>,
    #[serde(rename = "privateIPAddressVersion")]
    private_version: Option<String>,
    pub subnet: Option<Reference>,
}

impl Frontend {
    pub fn is_private_ipv6(&self) -> bool {
        super::is_ipv6(self.private_address, self.private_version.as_deref())
    }
}

/// Any kind of rule, as far as it takes up frontends and ports.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    #[serde(rename = "frontendIPConfiguration")]
    frontend: Option<Reference>,
    #[serde(rename = "frontendIPConfigurations", deserialize_with = "or_default")]
    frontends: Vec<Reference>,
    pub probe: Option<Reference>,
    backend_address_pool: Option<Reference>,
    #[serde(deserialize_with = "or_default")]
    pub protocol: String,
    pub frontend_port: Option<u16>,
    frontend_port_range_start: Option<u16>,
    frontend_port_range_end: Option<u16>,
    pub backend_port: Option<u16>,
    #[serde(rename = "enableFloatingIP", deserialize_with = "or_default")]
    pub floating_ip: bool,
}

impl Rule {
    pub fn uses(&self, frontend: &str) -> bool {
        self.frontend.iter().chain(&self.frontends).any(|reference| reference.id.is_named(frontend))
    }

    /// The frontend of a load-balancing or NAT rule.
    pub fn frontend(&self) -> Option<&str> {
        self.frontend.as_ref().map(|reference| reference.id.name())
    }

    pub fn pool(&self) -> Option<&str> {
        self.backend_address_pool.as_ref().map(|reference| reference.id.name())
    }

    pub fn sends_to(&self, pool: &str) -> bool {
        self.pool().is_some_and(|name| name.eq_ignore_ascii_case(pool))
    }

    pub fn is_probed_by(&self, probe: &str) -> bool {
        self.probe.as_ref().is_some_and(|reference| reference.id.is_named(probe))
    }

    pub fn listens_on(&self, protocol: &str, port: u16) -> bool {
        let range = self.frontend_port_range_start.zip(self.frontend_port_range_end);
        let overlaps =
            self.protocol.eq_ignore_ascii_case(protocol) || self.protocol.eq_ignore_ascii_case("All");
        overlaps
            && (self.frontend_port == Some(port)
                || range.is_some_and(|(first, last)| (first..=last).contains(&port)))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pool {
    #[serde(rename = "provisioningState")]
    pub state: State,
    #[serde(rename = "loadBalancerBackendAddresses", deserialize_with = "or_default")]
    pub members: Vec<Member>,
    #[serde(rename = "backendIPConfigurations", deserialize_with = "or_default")]
    pub interfaces: Vec<Reference>,
}

impl Pool {
    pub const MEMBERS: &str = "loadBalancerBackendAddresses";

    /// Takes out of a pool's JSON what only ARM sets. A request may have 4 MB, and ARM shows an interface in
    /// two lists and about 1,100 bytes. Interfaces join and leave through writes of their own.
    pub fn shrink(pool: &mut Value) {
        let Some(properties) = pool.get_mut("properties").and_then(Value::as_object_mut) else { return };
        properties.remove("backendIPConfigurations");
        let Some(Value::Array(members)) = properties.get_mut(Self::MEMBERS) else { return };
        let had_members = !members.is_empty();
        members.retain(|member| {
            let properties = &member["properties"];
            let has_address = properties["ipAddress"].as_str().is_some_and(|address| !address.is_empty());
            has_address || properties["networkInterfaceIPConfiguration"].is_null()
        });
        for member in members.iter_mut().filter_map(Value::as_object_mut) {
            member.retain(|field, _| !["id", "etag", "type"].contains(&field.as_str()));
            if let Some(Value::Object(properties)) = member.get_mut("properties") {
                properties.remove("provisioningState");
            }
        }
        // An empty list could be read as the wish to have no members.
        if had_members && members.is_empty() {
            properties.remove(Self::MEMBERS);
        }
    }

    pub fn size(&self) -> usize {
        self.members.len().max(self.interfaces.len())
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.members.iter().filter_map(Member::address)
    }

    pub fn is_empty(&self) -> bool {
        self.interfaces.is_empty() && self.members.is_empty()
    }

    /// Whether its members joined through their network interfaces, and not by address.
    pub fn holds_interfaces(&self) -> bool {
        let has_addresses = self.members.iter().any(|member| member.address().is_some());
        !has_addresses && !self.is_empty()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[serde(deserialize_with = "or_default")]
    properties: MemberProperties,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MemberProperties {
    #[serde(deserialize_with = "parsed")]
    ip_address: Option<IpAddr>,
}

impl Member {
    pub fn address(&self) -> Option<IpAddr> {
        self.properties.ip_address
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sku {
    name: String,
}

impl FromArm for Balancer {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        let mut parts = Parts::of(json)?;
        let mut other_rules = Vec::new();
        for list in ["inboundNatRules", "inboundNatPools", "outboundRules"] {
            other_rules.extend(parts.property::<Vec<Entry<Rule>>>(list)?);
        }
        Ok(Self {
            is_standard: parts.field::<Sku>("sku")?.name.eq_ignore_ascii_case("Standard"),
            frontends: parts.take_list(Self::FRONTENDS)?,
            rules: parts.take_list(Self::RULES)?,
            probes: parts.take_list(Self::PROBES)?,
            pools: parts.take_list(Self::POOLS)?,
            other_rules: other_rules.into(),
            shell: parts.into_shell()?,
        })
    }
}

impl Balancer {
    pub const FRONTENDS: &str = "frontendIPConfigurations";
    pub const RULES: &str = "loadBalancingRules";
    pub const PROBES: &str = "probes";
    pub const POOLS: &str = "backendAddressPools";

    /// An empty Standard load balancer that is yet to be created. `json` says where.
    pub fn new(id: &ResourceId, mut json: Value) -> serde_json::Result<Self> {
        let own = json!({"id": id, "name": id.name(), "sku": {"name": "Standard"}, "properties": {}});
        if let (Some(fields), Value::Object(own)) = (json.as_object_mut(), own) {
            fields.extend(own);
        }
        Self::from_arm(&serde_json::value::to_raw_value(&json)?)
    }

    pub fn all_rules(&self) -> impl Iterator<Item = &Entry<Rule>> {
        self.rules.iter().chain(self.other_rules.iter())
    }

    /// Whether nothing was edited since `self` was cloned from `original`.
    pub fn is_same(&self, original: &Self) -> bool {
        self.shell.tags == original.shell.tags
            && self.frontends.is_same(&original.frontends)
            && self.rules.is_same(&original.rules)
            && self.probes.is_same(&original.probes)
            && self.pools.is_same(&original.pools)
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        let mut pools = self.pools.clone();
        for pool in self.pools.iter().filter(|pool| !pool.view.is_empty()) {
            let mut json = pool.to_value()?;
            Pool::shrink(&mut json);
            pools.put(&json)?;
        }
        self.shell.to_json([
            (Self::FRONTENDS, self.frontends.json()?),
            (Self::RULES, self.rules.json()?),
            (Self::PROBES, self.probes.json()?),
            (Self::POOLS, pools.json()?),
        ])
    }
}

impl Arm {
    /// Asks Azure to turn a pool's interfaces into addresses. They may show only some time after the answer.
    pub async fn migrate_pool(&self, balancer: &ResourceId, pool: &str) -> Result<(), ArmError> {
        let action = format!("migrate pool {pool} of {}", balancer.name());
        let body = json!({"pools": [pool]}).to_string();
        self.write(action, http::Method::POST, &balancer.join("migrateToIpBased"), None, body.into())
            .await?
            .wait()
            .await
    }
}
