//! A subnet.

use serde::Deserialize;

use super::{Resource, document::or_default};

pub type Subnet = Resource<Properties>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Properties {
    address_prefix: Option<String>,
    #[serde(deserialize_with = "or_default")]
    address_prefixes: Vec<String>,
    private_link_service_network_policies: Option<String>,
}

impl Subnet {
    pub fn prefixes(&self) -> impl Iterator<Item = &String> {
        self.properties.address_prefixes.iter().chain(&self.properties.address_prefix)
    }

    /// Whether a Private Link Service may have addresses in it.
    pub fn allows_links(&self) -> bool {
        let policies = self.properties.private_link_service_network_policies.as_deref();
        policies.is_some_and(|policies| policies.eq_ignore_ascii_case("Disabled"))
    }
}
