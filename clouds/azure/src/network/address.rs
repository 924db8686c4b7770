//! A public IP address.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Deserialize;

use super::{
    Resource,
    document::{Reference, State, or_default, parsed},
};
use crate::ResourceId;

pub type PublicAddress = Resource<Properties>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Properties {
    provisioning_state: State,
    #[serde(deserialize_with = "parsed")]
    ip_address: Option<IpAddr>,
    #[serde(rename = "publicIPAddressVersion")]
    version: Option<String>,
    ip_configuration: Option<Reference>,
    nat_gateway: Option<Reference>,
    dns_settings: Option<DnsSettings>,
    #[serde(deserialize_with = "or_default")]
    ip_tags: Vec<IpTag>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DnsSettings {
    domain_name_label: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct IpTag {
    #[serde(deserialize_with = "or_default")]
    ip_tag_type: String,
    #[serde(deserialize_with = "or_default")]
    tag: String,
}

impl PublicAddress {
    pub fn state(&self) -> State {
        self.properties.provisioning_state
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.properties.ip_address
    }

    pub fn is_ipv6(&self) -> bool {
        super::is_ipv6(self.address(), self.properties.version.as_deref())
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

    /// Values by type.
    pub fn ip_tags(&self) -> BTreeMap<String, String> {
        self.properties.ip_tags.iter().map(|tag| (tag.ip_tag_type.clone(), tag.tag.clone())).collect()
    }
}
