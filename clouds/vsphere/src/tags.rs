//! Tags, which only the REST API has.

use std::collections::HashMap;

use http::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{ApiError, Reference, VCenter, link::REST_SESSION};

/// VMware advises at most 2,000.
const OBJECTS_IN_A_CALL: usize = 1000;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Tag {
    pub name: String,
    pub category_id: String,
}

#[derive(Default, Deserialize)]
struct Category {
    name: String,
}

#[derive(Deserialize)]
struct Attached {
    object_id: Reference,
    tag_ids: Option<Vec<String>>,
}

impl VCenter {
    async fn tagging<T: DeserializeOwned + Default>(
        &self,
        path: &[&str],
        action: Option<(&str, &Value)>,
    ) -> Result<T, ApiError> {
        let path = &[&["tagging"], path].concat();
        let method = if action.is_some() { Method::POST } else { Method::GET };
        let read = |token| self.0.link.rest(method.clone(), path, action, (REST_SESSION, token));
        self.0.tagging.run(read).await.map_err(|error| self.blame(error.within("cannot read tags")))
    }

    async fn attached(&self, objects: &[Reference]) -> Result<Option<Vec<Attached>>, ApiError> {
        let body = json!({"object_ids": objects});
        match self.tagging(&["tag-association"], Some(("list-attached-tags-on-objects", &body))).await {
            Err(error) if error.code == "NoPermission" => Ok(None),
            result => result.map(Some),
        }
    }

    /// The IDs of each object's tags. As in stock, one that the user may not read has none.
    pub async fn tags_on(&self, objects: &[Reference]) -> Result<Vec<Vec<String>>, ApiError> {
        // Few users may read the root folder, so it is asked about alone.
        let root = &self.0.link.content().await?.root_folder;
        let (roots, others): (Vec<_>, Vec<_>) = objects.iter().cloned().partition(|object| object == root);
        let mut due = Vec::from_iter(roots.chunks(1).chain(others.chunks(OBJECTS_IN_A_CALL)));
        let mut found = HashMap::new();
        while let Some(some) = due.pop() {
            match self.attached(some).await? {
                Some(attached) => {
                    found.extend(attached.into_iter().map(|Attached { object_id, tag_ids }| {
                        // In linked mode, the vCenter's own ID may follow the object's.
                        (
                            object_id.id.split(':').next().unwrap_or_default().to_owned(),
                            tag_ids.unwrap_or_default(),
                        )
                    }))
                }
                // One such object fails the whole call.
                None if some.len() > 1 => due.extend(some.chunks(some.len().div_ceil(2))),
                None => {}
            }
        }
        Ok(objects.iter().map(|object| found.get(&object.id).cloned().unwrap_or_default()).collect())
    }

    pub async fn tag(&self, id: &str) -> Result<Tag, ApiError> {
        self.tagging(&["tag", &format!("id:{id}")], None).await
    }

    pub async fn category_name(&self, id: &str) -> Result<String, ApiError> {
        Ok(self.tagging::<Category>(&["category", &format!("id:{id}")], None).await?.name)
    }
}
