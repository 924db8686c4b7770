//! The property collector, which reads chosen properties of many objects in one call.

use std::{collections::HashMap, fmt};

use cloudgate_http::limits::Listing;
use http::HeaderValue;
use serde::{Deserialize, Serialize};

use crate::{
    ApiError,
    error::NOT_AUTHENTICATED,
    link::Link,
    xml::{Element, Markup},
};

/// Names a managed object within one vCenter. The field names are those of the tagging API.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    #[serde(rename = "type")]
    pub kind: String,
    pub id: String,
}

impl Reference {
    pub(crate) fn of(element: &Element) -> Option<Self> {
        let kind = element.kind.clone();
        let id = element.text.trim().to_owned();
        (!kind.is_empty() && !id.is_empty()).then_some(Self { kind, id })
    }

    pub(crate) fn markup(&self, name: &'static str) -> Markup {
        Markup::marked(name, ("type", &self.kind), &self.id)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.kind, self.id)
    }
}

/// From each object of a type, the way to the objects that one of its properties refers to.
#[derive(Clone, Copy)]
pub struct Step {
    pub from: &'static str,
    pub path: &'static str,
    /// Whether no step follows it.
    pub is_last: bool,
}

pub struct Query<'a> {
    pub from: &'a [Reference],
    /// Taken again and again, in any order.
    pub steps: &'a [Step],
    /// For each type of object, the paths of the properties to read.
    pub wanted: &'a [(&'static str, &'a [&'static str])],
    pub page_size: usize,
}

pub struct Object {
    pub reference: Reference,
    values: HashMap<String, Element>,
    /// The properties that could not be read, each with the type of its fault. One that is unset has none.
    pub faults: Vec<(String, String)>,
}

impl Object {
    fn of(content: Element) -> Result<Self, ApiError> {
        let reference = content.child("obj").and_then(Reference::of);
        let reference = reference.ok_or_else(|| ApiError::unreadable("an object has no reference"))?;
        let fault = |missing: &Element| {
            let fault = missing.child("fault").and_then(|localised| localised.child("fault"));
            (missing.text_of("path").into(), fault.map(|fault| fault.schema_type.clone()).unwrap_or_default())
        };
        let faults = content.all("missingSet").map(fault).collect();
        let properties = content.children.into_iter().filter(|child| child.name == "propSet");
        let values = properties.filter_map(|it| Some((it.text_of("name").into(), it.into_child("val")?)));
        Ok(Self { reference, values: values.collect(), faults })
    }

    pub fn value(&self, path: &str) -> Option<&Element> {
        self.values.get(path)
    }

    /// Empty if it is unset.
    pub fn text(&self, path: &str) -> &str {
        self.value(path).map_or("", |value| value.text.trim())
    }

    pub fn link(&self, path: &str) -> Option<Reference> {
        self.value(path).and_then(Reference::of)
    }

    pub fn has_fault(&self, kind: &str) -> bool {
        self.faults.iter().any(|(_, own)| own == kind)
    }
}

impl Query<'_> {
    /// The steps from one of the starting points. Their names are unique in the whole query.
    fn traversals(&self, start: usize) -> Markup {
        let name = |step: &Step| Markup::text("name", format!("{}-{}-{start}", step.from, step.path));
        let traversal = |step: &Step| {
            let own = [name(step), Markup::text("type", step.from), Markup::text("path", step.path)];
            let onward = self.steps.iter().filter(|_| !step.is_last);
            let onward = onward.map(|next| Markup::parent("selectSet", [name(next)]));
            let parts = own.into_iter().chain([Markup::text("skip", false)]).chain(onward);
            Markup::subtype("selectSet", "TraversalSpec", parts)
        };
        self.steps.iter().map(traversal).collect()
    }

    /// Elements are in the schema's order, which a vCenter insists on.
    fn markup(&self) -> Markup {
        let properties = self.wanted.iter().map(|(kind, paths)| {
            let paths = paths.iter().map(|path| Markup::text("pathSet", path));
            Markup::parent("propSet", [Markup::text("type", kind)].into_iter().chain(paths))
        });
        let objects = self.from.iter().enumerate().map(|(index, start)| {
            Markup::parent(
                "objectSet",
                [start.markup("obj"), Markup::text("skip", false), self.traversals(index)],
            )
        });
        // With it, an object that no longer exists is left out, and fails no other.
        let lenient = Markup::text("reportMissingObjectsInResults", true);
        Markup::parent("specSet", properties.chain(objects).chain([lenient]))
    }

    /// Every object, or an error: never some of the pages.
    pub async fn run<T>(
        &self,
        link: &Link,
        cookie: &HeaderValue,
        convert: impl Fn(Object) -> Result<T, ApiError>,
    ) -> Result<Vec<T>, ApiError> {
        let mut items = Vec::new();
        let mut listing = Listing::default();
        if self.from.is_empty() {
            return Ok(items);
        }
        let this = link.content().await?.property_collector.markup("_this");
        let options = Markup::parent("options", [Markup::text("maxObjects", self.page_size)]);
        let mut call = ("RetrievePropertiesEx", vec![this.clone(), self.markup(), options]);
        loop {
            let (reply, _) = link.soap(call.0, call.1, Some(cookie)).await?;
            let bytes = reply.weight();
            let (objects, token) = page(reply)?;
            listing
                .count(objects.len(), bytes, 0)
                .map_err(|excess| ApiError::unreadable(format!("the list is {excess}")))?;
            for object in objects {
                items.push(convert(object)?);
            }
            if token.is_empty() {
                return Ok(items);
            }
            call = ("ContinueRetrievePropertiesEx", vec![this.clone(), Markup::text("token", token)]);
        }
    }
}

/// A reply's objects, and the token for the next page.
pub fn page(reply: Element) -> Result<(Vec<Object>, String), ApiError> {
    let result = reply.into_child("returnval").unwrap_or_default();
    let mut objects = Vec::new();
    let token = result.text_of("token").to_owned();
    for content in result.children.into_iter().filter(|child| child.name == "objects") {
        let object = Object::of(content)?;
        // Without a session the call succeeds, and every property has this fault.
        if object.has_fault(NOT_AUTHENTICATED) {
            return Err(ApiError::fault(NOT_AUTHENTICATED, "the session has ended"));
        }
        if !object.has_fault("ManagedObjectNotFound") {
            objects.push(object);
        }
    }
    Ok((objects, token))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_has_the_schemas_order() {
        let from = [Reference { kind: "Folder".into(), id: "a<b".into() }];
        let steps = [Step { from: "Folder", path: "childEntity", is_last: false }];
        assert_eq!(
            Query { from: &from, steps: &steps, wanted: &[("Folder", &["name"])], page_size: 1 }
                .markup()
                .to_string(),
            "<specSet><propSet><type>Folder</type><pathSet>name</pathSet></propSet>\
             <objectSet><obj type=\"Folder\">a&lt;b</obj><skip>false</skip>\
             <selectSet xsi:type=\"TraversalSpec\"><name>Folder-childEntity-0</name><type>Folder</type>\
             <path>childEntity</path><skip>false</skip><selectSet><name>Folder-childEntity-0</name></selectSet>\
             </selectSet></objectSet><reportMissingObjectsInResults>true</reportMissingObjectsInResults></specSet>"
        );
    }
}
