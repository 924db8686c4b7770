//! The lossless JSON under every network resource.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::Index;
use crate::{ResourceId, Tags};

pub trait FromArm: Sized {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self>;
}

impl FromArm for Value {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        serde_json::from_str(json.get())
    }
}

/// Reads `null` like a missing field.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Reads text that may be empty or malformed as `None`.
pub(super) fn parsed<'de, D: Deserializer<'de>, T: std::str::FromStr>(
    from: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.and_then(|text| text.parse().ok()))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub id: ResourceId,
}

/// `provisioningState`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Option<String>")]
pub enum State {
    #[default]
    Succeeded,
    /// What it shows may never have taken effect.
    Failed,
    /// What it shows is the goal of a running operation.
    Changing,
}

impl From<Option<String>> for State {
    fn from(text: Option<String>) -> Self {
        match text.map(|text| text.to_ascii_lowercase()).as_deref() {
            None | Some("succeeded") => Self::Succeeded,
            Some("failed" | "canceled" | "cancelled") => Self::Failed,
            Some(_) => Self::Changing,
        }
    }
}

/// One item in a list of a resource, such as a rule, with a view `V` of its properties.
#[derive(Debug, Deserialize)]
#[serde(bound = "V: DeserializeOwned + Default")]
pub struct Entry<V> {
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub zones: Vec<String>,
    #[serde(default, rename = "properties", deserialize_with = "or_default")]
    pub view: V,
    #[serde(skip)]
    json: Box<RawValue>,
    /// Set if `view` has an edit that `json` lacks. It writes that edit into the JSON.
    #[serde(skip)]
    pending_edit: Option<fn(&V, &mut Value)>,
}

impl<V: DeserializeOwned + Default> FromArm for Entry<V> {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        Ok(Self { json: json.to_owned(), ..serde_json::from_str(json.get())? })
    }
}

impl<V: DeserializeOwned + Default> Entry<V> {
    pub fn from_value(json: &Value) -> serde_json::Result<Self> {
        Self::from_arm(&to_raw_value(json)?)
    }

    /// The entry for editing. Indexing it and its `properties` by name is safe.
    pub fn to_value(&self) -> serde_json::Result<Value> {
        let mut json = editable(self.json.get())?;
        if let Some(write) = self.pending_edit {
            write(&self.view, &mut json);
        }
        Ok(json)
    }

    /// A copy with another view, whose JSON is made only when it is needed. Most plans are never written.
    pub(super) fn with_view(&self, view: V, write: fn(&V, &mut Value)) -> Self {
        Self {
            name: self.name.clone(),
            zones: self.zones.clone(),
            view,
            json: self.json.clone(),
            pending_edit: Some(write),
        }
    }

    fn to_raw(&self) -> serde_json::Result<Cow<'_, RawValue>> {
        match self.pending_edit {
            Some(_) => to_raw_value(&self.to_value()?).map(Cow::Owned),
            None => Ok(Cow::Borrowed(&self.json)),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

pub(super) fn editable(json: &str) -> serde_json::Result<Value> {
    let mut fields: serde_json::Map<String, Value> = serde_json::from_str(json)?;
    if !fields.get("properties").is_some_and(Value::is_object) {
        fields.insert("properties".into(), json!({}));
    }
    Ok(fields.into())
}

/// A list of entries. A clone shares them, so planning on a copy is cheap.
#[derive(Debug, Default)]
pub struct Entries<V> {
    items: Vec<Arc<Entry<V>>>,
    /// By the heads of their names. Each edit starts a new one.
    index: Arc<OnceLock<Index>>,
}

const INDEXED_BYTES: usize = 32;

impl<V> Clone for Entries<V> {
    fn clone(&self) -> Self {
        Self { items: self.items.clone(), index: self.index.clone() }
    }
}

impl<V: DeserializeOwned + Default> Entries<V> {
    pub fn iter(&self) -> impl Iterator<Item = &Entry<V>> {
        self.items.iter().map(Arc::as_ref)
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn named(&self, name: &str) -> Option<&Entry<V>> {
        self.iter().find(|entry| entry.is_named(name))
    }

    /// Those whose names start with `head`, in any case.
    pub fn starting_with<'a>(&'a self, head: &'a str) -> impl Iterator<Item = &'a Entry<V>> {
        let key = |name: &'a str| name.as_bytes().get(..INDEXED_BYTES);
        let index = || {
            let keys =
                self.iter().zip(0..).filter_map(|(entry, position)| Some((key(&entry.name)?, position)));
            Index::of(keys)
        };
        let indexed = key(head).map(|key| self.index.get_or_init(index).candidates(key, &self.items));
        let all = indexed.is_none().then(|| self.items.iter());
        let candidates = indexed.into_iter().flatten().chain(all.into_iter().flatten()).map(Arc::as_ref);
        candidates
            .filter(move |entry| entry.name.get(..head.len()).is_some_and(|it| it.eq_ignore_ascii_case(head)))
    }

    /// Replaces the entry of that name where it stands, or appends.
    pub fn put(&mut self, json: &Value) -> serde_json::Result<()> {
        self.put_entry(Arc::new(Entry::from_value(json)?));
        Ok(())
    }

    pub(super) fn put_entry(&mut self, entry: Arc<Entry<V>>) {
        self.index = Arc::default();
        match self.items.iter_mut().find(|present| present.is_named(&entry.name)) {
            Some(present) => *present = entry,
            None => self.items.push(entry),
        }
    }

    /// Takes back the edits that turned `before` into `after`, and leaves all other entries as they are.
    pub fn revert(&mut self, before: &Self, after: &Self) {
        self.remove_if(|entry| before.named(&entry.name).is_none() && after.named(&entry.name).is_some());
        for original in
            before.items.iter().filter(|original| !after.items.iter().any(|kept| Arc::ptr_eq(kept, original)))
        {
            self.put_entry(original.clone());
        }
    }

    pub fn remove_if(&mut self, unwanted: impl Fn(&Entry<V>) -> bool) {
        let before = self.len();
        self.items.retain(|entry| !unwanted(entry));
        if self.len() < before {
            self.index = Arc::default();
        }
    }

    /// Whether nothing was put or removed since `self` was cloned from `original`.
    pub fn is_same(&self, original: &Self) -> bool {
        self.items.len() == original.items.len()
            && self.items.iter().zip(&original.items).all(|(own, other)| Arc::ptr_eq(own, other))
    }

    /// Pairs of old and new for each entry that was added, replaced or removed since `before`.
    pub fn changes_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = [Option<&'a Entry<V>>; 2]> {
        // An edit leaves most entries where they were, and those need no look-up by name.
        let is_kept = |(new, old): &(&Arc<Entry<V>>, &Arc<Entry<V>>)| Arc::ptr_eq(new, old);
        let head = self.items.iter().zip(&before.items).take_while(is_kept).count();
        let new = self.items.iter().skip(head);
        let old = before.items.iter().skip(head);
        let tail = new.rev().zip(old.rev()).take_while(is_kept).count();
        let between = |all: &'a Self| all.iter().take(all.len() - tail).skip(head);
        let touched = between(self).map(|new| [before.named(&new.name), Some(new)]);
        let removed =
            between(before).filter(|old| self.named(&old.name).is_none()).map(|old| [Some(old), None]);
        touched
            .filter(|pair| !matches!(pair, [Some(old), Some(new)] if std::ptr::eq(*old, *new)))
            .chain(removed)
    }

    pub(super) fn json(&self) -> serde_json::Result<Field<'_>> {
        self.iter().map(Entry::to_raw).collect::<Result<_, _>>().map(Field::List)
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Field<'a> {
    Raw(&'a RawValue),
    List(Vec<Cow<'a, RawValue>>),
    Tags(&'a Tags),
    Map(BTreeMap<&'a str, Field<'a>>),
}

type RawMap = BTreeMap<String, Box<RawValue>>;

/// All of a resource but the lists that are edited.
#[derive(Clone, Debug)]
pub struct Shell {
    pub id: ResourceId,
    /// `None` for a resource that is yet to be created.
    pub etag: Option<String>,
    pub state: State,
    pub tags: Tags,
    fields: Arc<RawMap>,
    properties: Arc<RawMap>,
}

/// A resource in the course of being split into its shell and its lists.
pub(super) struct Parts<'a> {
    fields: BTreeMap<String, &'a RawValue>,
    properties: BTreeMap<String, &'a RawValue>,
}

fn view<T: DeserializeOwned + Default>(json: Option<&&RawValue>) -> serde_json::Result<T> {
    json.map_or_else(|| Ok(T::default()), |json| or_default(*json))
}

impl<'a> Parts<'a> {
    pub fn of(json: &'a RawValue) -> serde_json::Result<Self> {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(json.get())?;
        // Without them it would look empty, and writing it back would make it so.
        let properties =
            fields.remove("properties").ok_or_else(|| serde::de::Error::missing_field("properties"))?;
        Ok(Self { fields, properties: serde_json::from_str(properties.get())? })
    }

    pub fn field<T: DeserializeOwned + Default>(&self, name: &str) -> serde_json::Result<T> {
        view(self.fields.get(name))
    }

    pub fn property<T: DeserializeOwned + Default>(&self, name: &str) -> serde_json::Result<T> {
        view(self.properties.get(name))
    }

    pub fn take_list<V: DeserializeOwned + Default>(&mut self, name: &str) -> serde_json::Result<Entries<V>> {
        let items: Vec<&RawValue> =
            self.properties.remove(name).map(or_default).transpose()?.unwrap_or_default();
        items
            .into_iter()
            .map(|item| Entry::from_arm(item).map(Arc::new))
            .collect::<Result<_, _>>()
            .map(|items| Entries { items, index: Arc::default() })
    }

    pub fn into_shell(self) -> serde_json::Result<Shell> {
        let owned = |map: BTreeMap<String, &RawValue>| {
            map.into_iter().map(|(name, json)| (name, json.to_owned())).collect()
        };
        Ok(Shell {
            id: self.field("id")?,
            etag: self.field("etag")?,
            state: self.property("provisioningState")?,
            tags: self.field("tags")?,
            fields: Arc::new(owned(self.fields)),
            properties: Arc::new(owned(self.properties)),
        })
    }
}

impl Shell {
    /// The resource's region, if `location` names another. Either may be spelt `East US` or `eastus`.
    pub fn region_other_than(&self, location: &str) -> Option<String> {
        let plain = |name: &str| name.replace(' ', "").to_lowercase();
        let own: String = serde_json::from_str(self.fields.get("location")?.get()).ok()?;
        Some(plain(&own)).filter(|own| *own != plain(location))
    }

    pub(super) fn to_json<'a>(
        &'a self,
        lists: impl IntoIterator<Item = (&'a str, Field<'a>)>,
    ) -> serde_json::Result<String> {
        let borrowed = |map: &'a RawMap| map.iter().map(|(name, json)| (name.as_str(), Field::Raw(json)));
        let mut fields: BTreeMap<_, _> = borrowed(&self.fields).collect();
        fields.insert("properties", Field::Map(borrowed(&self.properties).chain(lists).collect()));
        if !self.tags.is_empty() {
            fields.insert("tags", Field::Tags(&self.tags));
        } else if self.fields.get("tags").is_some_and(|read| read.get().contains(':')) {
            // The last tag has been removed.
            fields.remove("tags");
        }
        serde_json::to_string(&fields)
    }
}
