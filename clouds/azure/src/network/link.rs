//! A Private Link Service.

use serde::Deserialize;

use super::{
    Resource,
    document::{Reference, State, or_default},
};
use crate::ResourceId;

pub type PrivateLink = Resource<Properties>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Properties {
    provisioning_state: State,
    #[serde(deserialize_with = "or_default")]
    load_balancer_frontend_ip_configurations: Vec<Reference>,
    #[serde(deserialize_with = "or_default")]
    private_endpoint_connections: Vec<Connection>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Connection {
    pub name: String,
}

impl PrivateLink {
    pub fn state(&self) -> State {
        self.properties.provisioning_state
    }

    pub fn frontends(&self) -> impl Iterator<Item = &ResourceId> {
        self.properties.load_balancer_frontend_ip_configurations.iter().map(|frontend| &frontend.id)
    }

    pub fn connections(&self) -> &[Connection] {
        &self.properties.private_endpoint_connections
    }
}
