//! A view of a network interface.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    ResourceId,
    network::{FromArm, Reference},
};

/// The one that is marked primary. A lone one counts as primary.
pub fn primary<T>(items: &[T], is_marked: impl Fn(&T) -> bool) -> Option<&T> {
    match items {
        [only] => Some(only),
        several => several.iter().find(|item| is_marked(item)),
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Interface {
    pub id: ResourceId,
    properties: Properties,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    primary: Option<bool>,
    ip_configurations: Option<Vec<Configuration>>,
    virtual_machine: Option<Reference>,
}

#[derive(Clone, Debug, Deserialize)]
struct Configuration {
    properties: IpConfiguration,
}

#[derive(Clone, Debug, Deserialize)]
pub struct IpConfiguration {
    primary: Option<bool>,
    #[serde(rename = "privateIPAddress")]
    private_address: Option<String>,
    #[serde(rename = "publicIPAddress")]
    pub public_address: Option<Reference>,
    pub subnet: Option<Reference>,
}

impl IpConfiguration {
    pub fn private_address(&self) -> Option<IpAddr> {
        self.private_address.as_ref()?.parse().ok()
    }
}

impl FromArm for Interface {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        serde_json::from_str(json.get())
    }
}

impl Interface {
    pub fn machine(&self) -> Option<&ResourceId> {
        self.properties.virtual_machine.as_ref().map(|machine| &machine.id)
    }

    pub fn is_primary(&self) -> bool {
        self.properties.primary == Some(true)
    }

    pub fn primary_configuration(&self) -> Option<&IpConfiguration> {
        primary(self.properties.ip_configurations.as_ref()?, |own| own.properties.primary == Some(true))
            .map(|own| &own.properties)
    }

    /// Azure never lets an IPv6 configuration be the primary one.
    pub fn ipv6_configuration(&self) -> Option<&IpConfiguration> {
        let mut all = self.properties.ip_configurations.iter().flatten().map(|own| &own.properties);
        all.find(|own| own.private_address().is_some_and(|address| address.is_ipv6()))
    }
}
