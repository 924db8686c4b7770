//! Managed disks, and a machine as what they are attached to.

use serde::Deserialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::{Machine, MachineId};
use crate::{
    ResourceId, Tags, Verb, Write,
    network::{FromArm, State},
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    pub id: ResourceId,
    pub location: String,
    zones: Option<Vec<String>>,
    sku: Value,
    tags: Option<Tags>,
    managed_by: Option<ResourceId>,
    managed_by_extended: Option<Vec<ResourceId>>,
    pub properties: Value,
}

impl FromArm for Disk {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        serde_json::from_str(json.get())
    }
}

impl Disk {
    /// The disk that a creation with this body makes.
    pub fn planned(id: &ResourceId, body: &Value) -> Self {
        Self { id: id.clone(), ..Self::deserialize(body).unwrap_or_default() }
    }

    pub fn zone(&self) -> Option<&str> {
        self.zones.as_ref()?.first().map(String::as_str)
    }

    pub fn sku(&self) -> &str {
        self.sku["name"].as_str().unwrap_or_default()
    }

    pub fn tags(&self) -> Tags {
        self.tags.clone().unwrap_or_default()
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.as_ref()?.get(key)
    }

    pub fn gibibytes(&self) -> Option<u32> {
        self.properties["diskSizeGB"].as_u64()?.try_into().ok()
    }

    /// How many machines it can be attached to at once.
    pub fn max_holders(&self) -> u64 {
        self.properties["maxShares"].as_u64().unwrap_or(1).max(1)
    }

    pub fn state(&self) -> State {
        self.properties["provisioningState"].as_str().map(String::from).into()
    }

    /// The resources, normally machines, that it is attached to.
    pub fn holders(&self) -> Vec<&ResourceId> {
        let all = self.managed_by.iter().chain(self.managed_by_extended.iter().flatten());
        let mut holders: Vec<_> = all.filter(|id| !id.name().is_empty()).collect();
        holders.sort();
        holders.dedup();
        holders
    }

    pub fn machines(&self) -> impl Iterator<Item = MachineId> {
        self.holders().into_iter().filter_map(MachineId::of)
    }
}

#[derive(Clone, Debug)]
pub struct DiskHost {
    pub machine: Machine,
    pub state: State,
    etag: Option<String>,
    /// As ARM sent them, since a write replaces the whole list.
    pub data_disks: Vec<Map<String, Value>>,
}

#[derive(Deserialize)]
struct HostFields {
    etag: Option<String>,
    properties: HostProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HostProperties {
    provisioning_state: Option<String>,
    /// Required: a reply without it would look like a machine without disks, and a write would make it so.
    storage_profile: StorageProfile,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StorageProfile {
    data_disks: Option<Vec<Map<String, Value>>>,
}

impl FromArm for DiskHost {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        let HostFields { etag, properties } = serde_json::from_str(json.get())?;
        Ok(Self {
            machine: Machine::from_arm(json)?,
            state: properties.provisioning_state.into(),
            etag,
            data_disks: properties.storage_profile.data_disks.unwrap_or_default(),
        })
    }
}

impl DiskHost {
    /// The write that gives the machine these data disks. It names nothing else, so nothing else can change.
    pub fn with_disks(&self, id: &MachineId, disks: Vec<Map<String, Value>>) -> Write {
        let properties = json!({"storageProfile": {"dataDisks": disks}});
        let (verb, body) = match id {
            MachineId::Single(_) => (Verb::Patch, json!({"properties": properties})),
            // An instance takes no PATCH, but its PUT merges.
            MachineId::InSet { .. } => {
                (Verb::Put, json!({"location": self.machine.location, "properties": properties}))
            }
        };
        Write::new(verb, &id.resource(), body).if_unchanged(self.etag.as_deref())
    }
}
