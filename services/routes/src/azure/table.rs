//! The cluster's route table in ARM: reading it, applying steps to its JSON, and writing it.

use cloudgate_azure::{
    Arm, ArmError, ResourceId, Tags,
    config::Network,
    network::{
        State,
        route_table::{Route, RouteTable},
    },
};
use cloudgate_common::azure::{failure, list_if_allowed};
use cloudgate_proto::common::v1::{Action, Change};
use cloudgate_runtime::Failure;
use serde_json::json;
use tonic::Code;

use super::{
    next_hops::NextHops,
    plan::{self, Step},
    subnets::Subnets,
};
use crate::goal::Goal;

#[derive(Clone)]
pub struct Table {
    arm: Arm,
    pub id: ResourceId,
    /// Whether it is in the cluster's own resource group.
    pub is_at_home: bool,
    pub subnets: Subnets,
    pub next_hops: NextHops,
    pub location: String,
    tags: Tags,
}

fn unusable(error: serde_json::Error) -> Failure {
    Failure::new(Code::Internal, "Internal", format!("cannot build the route table: {error}"))
}

impl Table {
    pub fn new(network: &Network, arm: Arm) -> Option<Self> {
        let tables = ResourceId::network(&network.subscription, &network.route_table_group, "routeTables");
        // A table in another group is somebody else's to tag.
        let is_own = network.route_table_group.eq_ignore_ascii_case(&network.resource_group);
        Some(Self {
            subnets: Subnets::new(network, arm.clone()),
            next_hops: NextHops::new(network, arm.clone()),
            arm,
            id: tables.join(network.route_table.as_ref()?),
            is_at_home: is_own,
            location: network.location.clone(),
            tags: if is_own { network.tags.clone() } else { Tags::default() },
        })
    }

    /// A missing table reads as an empty one with no ETag.
    pub async fn read(&self) -> Result<RouteTable, Failure> {
        let found = self.arm.get(&self.id).await.map_err(|error| failure(&error))?;
        found.map_or_else(|| RouteTable::new(&self.id, &self.location).map_err(unusable), Ok)
    }

    /// The other tables of its group, or none if the role allows only this one.
    pub async fn neighbours(&self) -> Result<Vec<RouteTable>, Failure> {
        let mut listed: Vec<RouteTable> = list_if_allowed(&self.arm, &self.id.top_collection()).await?;
        listed.retain(|table| table.shell.id != self.id);
        Ok(listed)
    }

    /// Fails if the nodes' subnet uses another table. It fails the whole call, which leaves a Node that is routed
    /// through that other table in service.
    pub async fn require_association(&self, goal: &Goal) -> Result<(), Failure> {
        self.subnets.refuse_wrong_table(&self.id, goal).await
    }

    /// The table after `steps`, and its JSON.
    pub fn edited(&self, before: &RouteTable, steps: &[&Step]) -> Result<(RouteTable, String), Failure> {
        let mut after = before.clone();
        after.shell.tags.include(&self.tags);
        for old in steps.iter().filter(|step| !is_in_place(step)).filter_map(|step| step.old.as_ref()) {
            after.routes.remove_if(|entry| entry.is_named(&old.name));
        }
        for step in steps {
            let Some(new) = &step.new else { continue };
            let mut json = match after.routes.named(&new.name) {
                Some(entry) => entry.to_value().map_err(unusable)?,
                None => json!({"name": new.name, "properties": {}}),
            };
            json["properties"]["addressPrefix"] = step.range.to_string().into();
            json["properties"]["nextHopType"] = Route::APPLIANCE.into();
            json["properties"]["nextHopIpAddress"] = json!(new.next_hop);
            after.routes.put(&json).map_err(unusable)?;
        }
        let json = after.to_json().map_err(unusable)?;
        Ok((after, json))
    }

    /// Writes `json` unless the table has changed since it was `before`, and waits for the end.
    pub async fn write(&self, before: &RouteTable, json: String) -> Result<(), ArmError> {
        tracing::info!(resource = self.id.name(), bytes = json.len(), "writing");
        self.arm.put(&self.id, json, before.shell.etag.as_deref().into()).await?.wait().await
    }

    /// `steps` as `Plan` shows them.
    pub fn changes(&self, before: &RouteTable, steps: &[Step]) -> Vec<Change> {
        let change = |action: Action, id: &ResourceId, details| Change {
            action: action.into(),
            resource: id.to_string(),
            details,
            ..Change::default()
        };
        let mut changes = Vec::new();
        if before.shell.state == State::Failed {
            changes.push(change(
                Action::Update,
                &self.id,
                vec!["provisioningState: Failed -> Succeeded".into()],
            ));
        } else if !steps.is_empty() && before.shell.etag.is_none() {
            changes.push(change(Action::Create, &self.id, Vec::new()));
        } else if !steps.is_empty() && before.shell.tags.clone().include(&self.tags) {
            changes.push(change(
                Action::Update,
                &self.id,
                vec!["tags: incomplete -> as in the cloud config".into()],
            ));
        }
        let id = |route: &plan::Route| self.id.child(RouteTable::ROUTES, &route.name);
        let hop = |route: &plan::Route| route.next_hop.map_or("none".into(), |hop| hop.to_string());
        for step in steps {
            match (&step.old, &step.new) {
                (Some(old), Some(new)) if is_in_place(step) => {
                    let detail = format!("nextHopIpAddress: {} -> {}", hop(old), hop(new));
                    changes.push(change(Action::Update, &id(new), vec![detail]));
                }
                (old, new) => {
                    changes.extend(old.iter().map(|old| change(Action::Delete, &id(old), Vec::new())));
                    changes.extend(new.iter().map(|new| {
                        let details = vec![
                            format!("addressPrefix: none -> {}", step.range),
                            format!("nextHopIpAddress: none -> {}", hop(new)),
                        ];
                        change(Action::Create, &id(new), details)
                    }));
                }
            }
        }
        changes
    }
}

/// Whether the entry stays, with the fields that we do not know.
fn is_in_place(step: &Step) -> bool {
    step.old
        .as_ref()
        .zip(step.new.as_ref())
        .is_some_and(|(old, new)| old.name.eq_ignore_ascii_case(&new.name))
}
