//! Resource tags, whose keys match in any case.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Tags(BTreeMap<String, Option<String>>);

/// Azure's limit for one resource.
const MAX_TAGS: usize = 50;

impl Tags {
    /// For text from a user, before it is read: setting a tag takes a look at all the others.
    pub fn check_count(count: usize) -> Result<(), String> {
        if count > MAX_TAGS { Err(format!("is over the limit of {MAX_TAGS} tags")) } else { Ok(()) }
    }

    /// How many items of `a=1,b=2` could be tags.
    pub fn count(list: &str) -> usize {
        list.split(',').filter(|item| item.contains('=')).count()
    }

    /// Reads `a=1,b=2`. Also returns the items that are not `key=value`, which are skipped.
    pub fn parse(list: &str) -> (Self, Vec<&str>) {
        let mut tags = Self::default();
        let mut skipped = Vec::new();
        for item in list.split(',').filter(|item| !item.trim().is_empty()) {
            match item.split_once('=') {
                Some((key, value)) if !key.trim().is_empty() && !value.contains('=') => {
                    tags.set_trimmed(key, value)
                }
                _ => skipped.push(item.trim()),
            }
        }
        (tags, skipped)
    }

    /// For text from a user. ARM reserves the value `Null` in any case, which only its spaces make acceptable.
    pub fn set_trimmed(&mut self, key: &str, value: &str) {
        let is_reserved = value.trim().eq_ignore_ascii_case("null");
        self.set(key.trim(), if is_reserved { value } else { value.trim() });
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(known, _)| known.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    /// Keeps the spelling of a key that is already there.
    pub fn set(&mut self, key: &str, value: &str) {
        let key = self.0.keys().find(|known| known.eq_ignore_ascii_case(key)).map_or(key, String::as_str);
        self.0.insert(key.to_owned(), Some(value.to_owned()));
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|known, _| !known.eq_ignore_ascii_case(key));
    }

    /// Adds `wanted` and removes nothing. A value that differs only in case stays. True if any changed.
    pub fn include(&mut self, wanted: &Self) -> bool {
        let mut changed = false;
        for (key, value) in wanted.iter() {
            if !self.get(key).is_some_and(|present| present.eq_ignore_ascii_case(value)) {
                self.set(key, value);
                changed = true;
            }
        }
        changed
    }

    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| keeps(key));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_deref().unwrap_or_default()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
