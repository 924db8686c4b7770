//! A resource that is small enough to be edited as one JSON value.

use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::document::{FromArm, editable, or_default};
use crate::{ResourceId, Tags};

/// Its JSON, and a view `V` of its properties.
#[derive(Clone, Debug, Deserialize)]
pub struct Resource<V> {
    pub id: ResourceId,
    /// `None` for a resource that is yet to be created.
    pub etag: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Tags,
    pub(super) properties: V,
    #[serde(skip)]
    json: Arc<str>,
}

impl<V: DeserializeOwned> FromArm for Resource<V> {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        Ok(Self { json: json.get().into(), ..serde_json::from_str(json.get())? })
    }
}

impl<V: DeserializeOwned> Resource<V> {
    pub fn from_value(json: &Value) -> serde_json::Result<Self> {
        Self::from_arm(&to_raw_value(json)?)
    }
}

impl<V> Resource<V> {
    /// The resource for editing. Indexing it and its `properties` by name is safe.
    pub fn to_value(&self) -> serde_json::Result<Value> {
        editable(&self.json)
    }

    pub fn json(&self) -> &str {
        &self.json
    }
}
