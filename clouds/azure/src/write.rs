//! A write as a value, which a planner can make and a preview can show.

use http::Method;
use serde_json::Value;

use crate::{Arm, ArmError, Operation, Precondition, ResourceId, arm::describe};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    Put,
    Patch,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub verb: Verb,
    pub id: ResourceId,
    /// Of the resource as it was read. Disks, storage accounts and Azure Stack's machines have none.
    pub etag: Option<String>,
    pub body: Value,
    /// What an update changes, one "name: old -> new" each.
    pub details: Vec<String>,
}

impl Write {
    pub fn new(verb: Verb, id: &ResourceId, body: Value) -> Self {
        Self { verb, id: id.clone(), etag: None, body, details: Vec::new() }
    }

    pub fn if_unchanged(self, etag: Option<&str>) -> Self {
        Self { etag: etag.map(Into::into), ..self }
    }

    pub fn changing(mut self, name: &str, old: impl std::fmt::Display, new: impl std::fmt::Display) -> Self {
        self.details.push(format!("{name}: {old} -> {new}"));
        self
    }
}

impl Arm {
    pub async fn start(&self, write: &Write) -> Result<Operation, ArmError> {
        // Of the providers in which cloudgate creates anything, only this one knows `If-None-Match`.
        let is_network = write.id.segments().nth(5) == Some("Microsoft.Network");
        let condition = match &write.etag {
            Some(etag) => Some(Precondition::Unchanged { etag }),
            None => (write.verb == Verb::Create && is_network).then_some(Precondition::Absent),
        };
        let (verb, method, body) = match write.verb {
            Verb::Create | Verb::Put => ("write", Method::PUT, write.body.to_string()),
            Verb::Patch => ("write", Method::PATCH, write.body.to_string()),
            Verb::Delete => ("delete", Method::DELETE, String::new()),
        };
        self.write(describe(verb, &write.id), method, &write.id, condition, body.into()).await
    }
}
