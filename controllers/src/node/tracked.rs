//! The little that the node controllers keep of a Node.

use cloudgate_proto::instances::v1 as api;
use k8s_openapi::{
    api::core::v1::{Node, NodeAddress, Taint},
    jiff::Timestamp,
};

use crate::events::Subject;

pub const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUT_DOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const PROVIDED_IPS: &str = "alpha.kubernetes.io/provided-node-ip";

#[derive(Debug, Default)]
pub struct Tracked {
    pub node: api::Node,
    pub uid: String,
    pub version: String,
    pub created: Option<Timestamp>,
    pub taints: Vec<Taint>,
    pub is_ready: bool,
    pub addresses: Vec<NodeAddress>,
}

impl Tracked {
    pub fn of(object: Node, labels: &[String]) -> Self {
        let metadata = object.metadata;
        let spec = object.spec.unwrap_or_default();
        let status = object.status.unwrap_or_default();
        let provided_ips =
            metadata.annotations.and_then(|mut all| all.remove(PROVIDED_IPS)).unwrap_or_default();
        let provided_ips = provided_ips.split(',').map(str::trim).filter(|text| !text.is_empty());
        Self {
            node: api::Node {
                name: metadata.name.unwrap_or_default(),
                provider_id: spec.provider_id.unwrap_or_default(),
                labels: metadata
                    .labels
                    .into_iter()
                    .flatten()
                    .filter(|(key, _)| labels.contains(key))
                    .collect(),
                system_uuid: status.node_info.map(|info| info.system_uuid).unwrap_or_default(),
                provided_ips: provided_ips.map(Into::into).collect(),
            },
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0),
            taints: spec.taints.unwrap_or_default(),
            is_ready: status
                .conditions
                .iter()
                .flatten()
                .any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            addresses: status.addresses.unwrap_or_default(),
        }
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn taints_without(&self, key: &str) -> Vec<Taint> {
        self.taints.iter().filter(|taint| taint.key != key).cloned().collect()
    }

    pub fn subject(&self) -> Subject {
        Subject {
            kind: "Node",
            namespace: String::new(),
            name: self.node.name.clone(),
            uid: self.uid.clone(),
        }
    }
}
