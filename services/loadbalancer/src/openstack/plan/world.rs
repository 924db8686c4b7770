//! What has been read of the cloud. A planner that needs more says what, and is run again.

use std::{collections::BTreeMap, sync::Arc};

use cloudgate_runtime::Failure;
use serde_json::value::RawValue;
use tonic::Code;

use crate::openstack::model::{Kind, Resource};

/// The resources of one kind whose `field` holds `value`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Query {
    pub kind: Kind,
    pub field: &'static str,
    pub value: String,
}

/// Unparsed, which takes a fraction of the memory of a JSON tree.
pub type Answer = Arc<Vec<Box<RawValue>>>;

#[derive(Debug)]
pub enum Halt {
    Needs(Vec<Query>),
    Fails(Failure),
}

pub type Planned<T = ()> = Result<T, Halt>;

#[derive(Default)]
pub struct World(pub BTreeMap<Query, Answer>);

impl Query {
    pub fn new(kind: Kind, field: &'static str, value: &str) -> Self {
        Self { kind, field, value: value.into() }
    }
}

impl World {
    /// Asks for several things at once, which saves round trips. Nothing is looked up by an empty value.
    pub fn need(&self, queries: impl IntoIterator<Item = Query>) -> Planned {
        let is_missing = |query: &Query| !query.value.is_empty() && !self.0.contains_key(query);
        let missing = Vec::from_iter(queries.into_iter().filter(is_missing));
        if missing.is_empty() { Ok(()) } else { Err(Halt::Needs(missing)) }
    }

    pub fn answer(&self, query: Query) -> Planned<&[Box<RawValue>]> {
        self.need([query.clone()])?;
        Ok(self.0.get(&query).map_or(&[], |answer| answer.as_slice()))
    }

    pub fn find<T: Resource>(&self, field: &'static str, value: &str) -> Planned<Vec<T>> {
        Ok(parse(self.answer(Query::new(T::KIND, field, value))?)?)
    }

    pub fn get<T: Resource>(&self, id: &str) -> Planned<Option<T>> {
        Ok(self.find("id", id)?.pop())
    }
}

pub fn parse<T: Resource>(items: &[Box<RawValue>]) -> Result<Vec<T>, Failure> {
    let parsed: Result<_, _> = items.iter().map(|item| serde_json::from_str(item.get())).collect();
    parsed.map_err(|error| {
        Failure::new(
            Code::Unavailable,
            "CloudUnavailable",
            format!("cannot read a {}: {error}", T::KIND.key()),
        )
    })
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Fails(failure)
    }
}
