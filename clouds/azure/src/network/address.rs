//! A public IP address.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::document::{FromArm, Reference, State, editable, or_default, parsed};
use crate::{ResourceId, Tags};

#[derive(Clone, Debug, Deserialize)]
pub struct PublicAddress {
    pub id: ResourceId,
    /// `None` for an address that is yet to be created.
    pub etag: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Tags,
    properties: Properties,
    #[serde(skip)]
    json: Box<RawValue>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Properties {
    provisioning_state: State,
    #[serde(deserialize_with = "parsed")]
    ip_address: Option<IpAddr>,
    ip_configuration: Option<Reference>,
    nat_gateway: Option<Reference>,
    dns_settings: Option<DnsSettings>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DnsSettings {
    domain_name_label: Option<String>,
}

impl FromArm for PublicAddress {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        Ok(Self { json: json.to_owned(), ..serde_json::from_str(json.get())? })
    }
}

impl PublicAddress {
    pub fn from_value(json: &Value) -> serde_json::Result<Self> {
        Self::from_arm(&serde_json::value::to_raw_value(json)?)
    }

    /// The address for editing. Indexing it and its `properties` by name is safe.
    pub fn to_value(&self) -> serde_json::Result<Value> {
        editable(&self.json)
    }

    pub fn json(&self) -> &str {
        self.json.get()
    }

    pub fn state(&self) -> State {
        self.properties.provisioning_state
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.properties.ip_address
    }

    /// The frontend, network interface or gateway that holds it.
    pub fn holder(&self) -> Option<&ResourceId> {
        self.properties
            .ip_configuration
            .as_ref()
            .or(self.properties.nat_gateway.as_ref())
            .map(|holder| &holder.id)
    }

    pub fn dns_label(&self) -> &str {
        self.properties
            .dns_settings
            .as_ref()
            .and_then(|dns| dns.domain_name_label.as_deref())
            .unwrap_or_default()
    }
}
