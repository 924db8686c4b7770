//! Nova's servers.

mod addresses;
mod inventory;

use cloudgate_common::openstack::server_id;
use cloudgate_openstack::{Config, OpenStack, ProviderId, compute::Server, config::Networking};
use cloudgate_proto::instances::v1::{DescribeResponse, Metadata, Node, State};
use cloudgate_runtime::Failure;
use tonic::Code;

use self::inventory::Inventory;
use crate::Backend;

const LONGEST_LABEL: usize = 63;

pub struct Nova {
    inventory: Inventory,
    region: Option<String>,
    regional_provider_ids: bool,
    networking: Networking,
}

impl Nova {
    pub fn new(config: &Config, cloud: OpenStack) -> Self {
        Self {
            inventory: Inventory::new(cloud),
            region: config.region.clone(),
            regional_provider_ids: config.regional_provider_ids,
            networking: config.networking.clone(),
        }
    }

    /// `None` for a node that is known only by its name.
    fn id_of<'a>(&self, node: &'a Node) -> Result<Option<&'a str>, Failure> {
        let provider_id = Some(&node.provider_id).filter(|id| !id.is_empty());
        provider_id.map(|id| server_id(id, self.region.as_deref())).transpose()
    }

    /// Not finding a name proves nothing, since a server can be renamed.
    async fn named(&self, node: &Node) -> Result<Server, Failure> {
        let found = self.inventory.named(&node.name).await?;
        found.ok_or_else(|| not_found(format!("whose name or hostname is {}", node.name)))
    }
}

fn not_found(which: String) -> Failure {
    Failure::new(Code::NotFound, "MachineNotFound", format!("Nova has no server {which}"))
}

/// Stock's way to make a label's value of any text.
fn as_label(text: &str) -> String {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    let words = Vec::from_iter(text.split(|letter| !is_allowed(letter)).filter(|word| !word.is_empty()));
    let cut: String =
        words.join("-").trim_start_matches(['-', '_', '.']).chars().take(LONGEST_LABEL).collect();
    cut.trim_end_matches(['-', '_', '.']).into()
}

impl Backend for Nova {
    fn describe(&self) -> DescribeResponse {
        DescribeResponse { cloud: "openstack".into(), ..Default::default() }
    }

    async fn metadata(&self, node: &Node) -> Result<Metadata, Failure> {
        let server = match self.id_of(node)? {
            Some(id) => self.inventory.recent(id).await?.ok_or_else(|| not_found(id.into()))?,
            None => self.named(node).await?,
        };
        let interfaces = self.inventory.interfaces(&server.id).await?;
        let flavor = self.inventory.flavor_name(&server.flavor).await?;
        let is_label = !flavor.is_empty() && as_label(&flavor) == flavor;
        let region = self.region.clone().unwrap_or_default();
        let id =
            ProviderId { region: if self.regional_provider_ids { &region } else { "" }, server: &server.id };
        Ok(Metadata {
            provider_id: id.to_string(),
            addresses: addresses::of(&server, &interfaces, &self.networking),
            instance_type: if is_label { flavor } else { as_label(&server.flavor.id) },
            zone: as_label(server.zone.as_deref().unwrap_or_default()),
            region,
            unmanaged: false,
        })
    }

    async fn state(&self, node: &Node) -> Result<State, Failure> {
        let server = match self.id_of(node)? {
            Some(id) => self.inventory.fresh(id).await?,
            None => Some(self.named(node).await?),
        };
        Ok(match server {
            Some(server) if server.status == "SHUTOFF" => State::ShutDown,
            Some(_) => State::Present,
            None => State::Gone,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_zone_becomes_a_valid_label() {
        assert_eq!(as_label(" East 1 / rack:é7."), "East-1-rack-7");
        assert_eq!(as_label("a - b"), "a---b");
        assert_eq!(as_label(&format!("{} b", "a".repeat(62))), "a".repeat(62));
    }
}
