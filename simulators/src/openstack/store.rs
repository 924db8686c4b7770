//! Collections of JSON items, and how they are filtered and paged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Cloud, Effect,
    front_door::Call,
    reply::{Checked, Refusal, require},
};
use crate::{https::Response, reply::with_json};

/// In a reply's extensions, marks a page of a collection.
#[derive(Clone)]
pub struct Page;

/// Ids grow, so each collection is in order of creation.
#[derive(Default, Deserialize, Serialize)]
pub struct Store {
    collections: BTreeMap<String, BTreeMap<String, Value>>,
    ids_given: u32,
    /// By id. What was restored from a snapshot is old.
    #[serde(skip)]
    made_at: BTreeMap<String, Instant>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `base` with the fields of `changes` laid over it.
pub fn overlaid(mut base: Value, changes: &Value) -> Value {
    for (key, value) in changes.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}

/// Refuses anything but an object of the fields that `allowed` lists, with spaces between.
pub fn only_fields(body: &Value, allowed: &str) -> Checked {
    let fields = body.as_object().ok_or_else(|| Refusal::bad("An object is expected."))?;
    fields.keys().try_for_each(|key| {
        require(allowed.split_whitespace().any(|name| name == key), format!("Unrecognized attribute '{key}'"))
    })
}

/// `ports` gives `port`, and `members/POOL` gives `member`.
pub fn singular(collection: &str) -> &str {
    collection.split('/').next().unwrap_or_default().trim_end_matches('s')
}

fn not_found(collection: &str, id: &str) -> Refusal {
    let capital = |word: &str| {
        let (first, rest) = word.split_at_checked(1).unwrap_or_default();
        first.to_uppercase() + rest
    };
    let kind: String = match singular(collection) {
        "floatingip" => "FloatingIP".into(),
        "server" => "Instance".into(),
        other => other.split('_').map(capital).collect(),
    };
    Refusal::new(404, &format!("{kind}NotFound"), format!("{kind} {id} could not be found."))
}

impl Store {
    pub fn new_id(&mut self) -> String {
        self.ids_given += 1;
        let number = self.ids_given;
        format!("{number:08x}-5eed-4000-8000-{:012x}", fastrand::Rng::with_seed(number.into()).u64(..1 << 48))
    }

    pub fn insert(&mut self, collection: &str, mut item: Value) -> String {
        let id = item["id"].as_str().map_or_else(|| self.new_id(), Into::into);
        item["id"] = id.as_str().into();
        self.made_at.entry(id.clone()).or_insert_with(Instant::now);
        self.collections.entry(collection.into()).or_default().insert(id.clone(), item);
        id
    }

    pub fn all(&self, collection: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.collections.get(collection).into_iter().flat_map(BTreeMap::values)
    }

    pub fn all_mut(&mut self, collection: &str) -> impl Iterator<Item = &mut Value> + use<'_> {
        self.collections.get_mut(collection).into_iter().flat_map(BTreeMap::values_mut)
    }

    pub fn get(&self, collection: &str, id: &str) -> Checked<&Value> {
        self.collections.get(collection).and_then(|all| all.get(id)).ok_or_else(|| not_found(collection, id))
    }

    pub fn get_mut(&mut self, collection: &str, id: &str) -> Checked<&mut Value> {
        let found = self.collections.get_mut(collection).and_then(|all| all.get_mut(id));
        found.ok_or_else(|| not_found(collection, id))
    }

    pub fn remove(&mut self, collection: &str, id: &str) -> Checked<Value> {
        let removed = self.collections.get_mut(collection).and_then(|all| all.remove(id));
        removed.ok_or_else(|| not_found(collection, id))
    }

    pub fn remove_where(&mut self, collection: &str, goes: impl Fn(&Value) -> bool) {
        self.collections.entry(collection.into()).or_default().retain(|_, item| !goes(item));
    }

    /// The reply that holds one item.
    pub fn show(&self, status: u16, collection: &str, id: &str) -> Checked<Response> {
        Ok(with_json(status, &json!({singular(collection): self.get(collection, id)?})))
    }
}

fn has_value(field: &Value, wanted: &str) -> bool {
    match field {
        Value::String(text) => text == wanted,
        Value::Array(all) => all.iter().any(|one| has_value(one, wanted)),
        Value::Object(fields) => {
            wanted.split_once('=').is_some_and(|(key, value)| fields.get(key) == Some(&value.into()))
        }
        other => other.to_string().eq_ignore_ascii_case(wanted),
    }
}

/// Whether `item` passes a query's filters. The values of a repeated key are alternatives.
pub fn passes(item: &Value, query: &[(String, String)]) -> bool {
    let count = |tags: &str| tags.split(',').filter(|tag| has_value(&item["tags"], tag)).count();
    let has_all = |tags: &str| count(tags) == tags.split(',').count();
    let passes = |key: &str, wanted: &str| match key {
        "limit" | "marker" | "fields" => true,
        "tags" => has_all(wanted),
        "tags-any" => count(wanted) > 0,
        "not-tags" => !has_all(wanted),
        "not-tags-any" => count(wanted) == 0,
        _ => has_value(&item[key], wanted),
    };
    query.iter().all(|(key, _)| query.iter().any(|(other, wanted)| other == key && passes(key, wanted)))
}

impl Cloud {
    /// One page of the items that `keeps` accepts. The link to the next one repeats `carried`.
    pub(super) fn page(
        &self,
        call: &Call<'_>,
        collection: &str,
        carried: &[(String, String)],
        keeps: impl Fn(&Value) -> bool,
        view: impl Fn(&Value) -> Value,
    ) -> Checked<Response> {
        let asked = call.query("limit").and_then(|limit| limit.parse().ok()).filter(|limit| *limit > 0);
        let limit = asked.unwrap_or(usize::MAX).min(self.settings.page_size);
        let marker = call.query("marker").unwrap_or_default();
        let later = self.store.all(collection).filter(|item| text(&item["id"]) > marker.as_str());
        let is_hidden = |item: &Value| match call.effect {
            Some(Effect::EmptyList) => true,
            Some(Effect::LaggingList(lag)) => {
                self.store.made_at.get(text(&item["id"])).is_some_and(|made| made.elapsed() < *lag)
            }
            _ => false,
        };
        let page: Vec<&Value> = later.filter(|item| keeps(item) && !is_hidden(item)).take(limit).collect();
        // As in the real services, a full page has a link even if nothing follows.
        let links = Vec::from_iter(page.last().filter(|_| page.len() == limit).map(|last| {
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(carried.iter().filter(|(key, _)| key != "limit" && key != "marker"))
                .extend_pairs([("limit", limit.to_string().as_str()), ("marker", text(&last["id"]))])
                .finish();
            json!({"rel": "next", "href": format!("{}{}?{query}", call.origin, call.request.uri().path())})
        }));
        let fields = Vec::from_iter(call.pairs().into_iter().filter(|(key, _)| key == "fields"));
        let shown = page.into_iter().map(view).map(|mut item| {
            if let Some(all) = item.as_object_mut().filter(|_| !fields.is_empty()) {
                all.retain(|name, _| fields.iter().any(|(_, field)| field == name));
            }
            item
        });
        let key = format!("{}s", singular(collection));
        let mut response =
            with_json(200, &json!({format!("{key}_links"): links, key: Value::from_iter(shown)}));
        response.extensions_mut().insert(Page);
        Ok(response)
    }
}
