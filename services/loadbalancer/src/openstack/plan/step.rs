//! One write, together with how a preview describes it.

use cloudgate_proto::common::v1::{Action, Change};
use serde_json::{Map, Value};

use crate::openstack::model::Kind;

/// Stands for the id of the resource of its kind that the plan has last made.
pub const JUST_MADE: &str = "(new)";

#[derive(Clone, Debug)]
pub enum Write {
    /// The bodies are alternatives, to be tried in turn.
    Create(Vec<Value>),
    Update {
        id: String,
        fields: Value,
        revision: Option<u64>,
    },
    Delete {
        id: String,
        cascade: bool,
    },
    /// All members of a pool.
    Replace(Value),
    /// Puts a security group on ports, or takes it off.
    Attach(Attachment),
}

#[derive(Clone, Debug)]
pub struct Attachment {
    pub group: String,
    pub ports: Vec<String>,
    pub is_wanted: bool,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub kind: Kind,
    /// The pool of a member.
    pub pool: String,
    pub write: Write,
    pub change: Change,
    /// Whether it rests on what was read, so that it may only run as the first step of a plan.
    pub needs_fresh_plan: bool,
    /// What takes it back if the cloud refuses a later step of the same request.
    pub undo: Option<Box<Step>>,
    /// Whether it removes what the Service no longer needs. From here on, nothing is taken back.
    pub is_cleanup: bool,
    /// Whether a port is closed until it has run, so that it runs even if the request has been cancelled.
    pub is_urgent: bool,
}

impl Step {
    pub fn new(kind: Kind, action: Action, label: &str, write: Write) -> Self {
        let resource = format!("{}/{label}", kind.collection());
        let change = Change { action: action.into(), resource, ..Change::default() };
        Self {
            kind,
            pool: String::new(),
            write,
            change,
            needs_fresh_plan: false,
            undo: None,
            is_cleanup: false,
            is_urgent: false,
        }
    }

    /// `label` stands in for the id that it has yet to get.
    pub fn create(kind: Kind, label: &str, body: Value) -> Self {
        Self::new(kind, Action::Create, label, Write::Create(vec![body]))
    }

    pub fn delete(kind: Kind, id: &str) -> Self {
        Self::new(kind, Action::Delete, id, Write::Delete { id: id.into(), cascade: false })
    }

    pub fn in_pool(mut self, pool: &str) -> Self {
        self.change.resource = format!("pools/{pool}/{}", self.change.resource.trim_end_matches('/'));
        Self { pool: pool.into(), ..self }
    }

    pub fn with(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.change.details.extend(details);
        self
    }

    pub fn cutting(mut self, can_cut_traffic: bool) -> Self {
        self.change.can_cut_traffic |= can_cut_traffic;
        self
    }

    pub fn losing_address(mut self) -> Self {
        self.change.changes_address = true;
        self.cutting(true)
    }

    pub fn fresh(self) -> Self {
        Self { needs_fresh_plan: true, ..self }
    }

    pub fn cleanup(self) -> Self {
        Self { is_cleanup: true, ..self }
    }

    pub fn undone_by(self, undo: Option<Self>) -> Self {
        Self { undo: undo.map(Box::new), ..self }
    }

    /// For a creation: what it makes is deleted again after a refusal.
    pub fn tentative(self) -> Self {
        let undo = Self::delete(self.kind, JUST_MADE);
        self.undone_by(Some(undo))
    }
}

/// The fields of one resource that differ from what is wanted.
#[derive(Default)]
pub struct Edit {
    fields: Map<String, Value>,
    /// What those fields hold now.
    previous: Map<String, Value>,
    details: Vec<String>,
    pub revision: Option<u64>,
}

impl Edit {
    /// Returns whether it differs.
    pub fn set(&mut self, field: &str, held: impl Into<Value>, wanted: impl Into<Value>) -> bool {
        let held = held.into();
        let wanted = wanted.into();
        let differs = held != wanted;
        if differs {
            self.details.push(format!("{field}: {held} -> {wanted}"));
            self.fields.insert(field.into(), wanted);
            self.previous.insert(field.into(), held);
        }
        differs
    }

    /// Any write makes Octavia set a failed part up again.
    pub fn retry(&mut self, name: &str) {
        self.fields.entry("name").or_insert_with(|| name.into());
        self.details.push("provisioning_status: ERROR -> ACTIVE".into());
    }

    pub fn step(self, kind: Kind, id: &str) -> Option<Step> {
        let write = Write::Update { id: id.into(), fields: self.fields.into(), revision: self.revision };
        (!self.details.is_empty()).then(|| Step::new(kind, Action::Update, id, write).with(self.details))
    }

    /// A step whose fields get their values back after a refusal.
    pub fn reversible_step(mut self, kind: Kind, id: &str) -> Option<Step> {
        let fields = std::mem::take(&mut self.previous);
        let details = Vec::from_iter(fields.keys().cloned());
        let undo = Self { fields, details, ..Self::default() }.step(kind, id);
        Some(self.step(kind, id)?.undone_by(undo))
    }
}

/// An object without the fields that are null, which older services do not know.
pub fn compact(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// `body` with a reference to another resource.
pub fn linked(mut body: Value, field: &str, id: &str) -> Value {
    body[field] = id.into();
    body
}
