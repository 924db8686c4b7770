//! From the text of azure.json, which may be JSON or YAML, to keys and values.
//! No message quotes a value, since any of them could be a misplaced secret.

use std::{collections::BTreeMap, fmt, path::Path};

use cloudgate_http::{limits::Excess, yaml::CONFIG as LIMITS};
use jsonc_parser::errors::ParseErrorKind;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

/// The top-level entries of a file, taken out one by one so that what is left is unknown.
pub struct Fields(BTreeMap<String, (String, Value)>);

/// A mapping that keeps repeated keys, which a plain map would silently drop.
struct Pairs(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Pairs;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("keys and values")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Pairs, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Pairs)
            }
        }
        deserializer.deserialize_map(Visitor)
    }
}

impl Fields {
    pub fn read(path: &Path) -> Result<Self, String> {
        Self::parse(&cloudgate_http::text::read(path).map_err(|error| error.to_string())?)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut fields = BTreeMap::<String, (String, Value)>::new();
        for (key, value) in pairs(text)?.0 {
            let earlier = fields.insert(key.trim().to_ascii_lowercase(), (key.clone(), value.clone()));
            if earlier.is_some_and(|(_, earlier)| earlier != value) {
                return Err(format!("{key}: set twice, to different values"));
            }
        }
        fields.retain(|_, (_, value)| !value.is_null());
        Ok(Self(fields))
    }

    /// The fields of a nested mapping.
    pub fn of(value: &Value) -> Result<Self, String> {
        if value.is_object() { Self::parse(&value.to_string()) } else { Err("must be a mapping".into()) }
    }

    pub fn list(&mut self, key: &str) -> Result<Vec<Value>, String> {
        match self.take(key) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => Err(format!("{key}: must be a list")),
        }
    }

    /// One of `choices`, in any letter case.
    pub fn choice(&mut self, key: &str, choices: &[&'static str]) -> Result<Option<&'static str>, String> {
        let known = |text: String| choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&text));
        let unknown = || format!("{key}: must be {}", choices.join(" or "));
        self.text(key)?.map(|text| known(text).ok_or_else(unknown)).transpose()
    }

    pub fn resource_name(&mut self, key: &str) -> Result<Option<String>, String> {
        match self.text(key)? {
            Some(name) if !crate::is_resource_name(&name) => Err(format!("{key}: not a valid Azure name")),
            name => Ok(name),
        }
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.0.remove(&key.to_ascii_lowercase()).map(|(_, value)| value)
    }

    /// Empty text counts as unset.
    pub fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        Ok(self.verbatim(key)?.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// Text with the spaces at its ends, which a password may have.
    pub fn verbatim(&mut self, key: &str) -> Result<Option<String>, String> {
        match self.take(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text).filter(|text| !text.is_empty())),
            // Turning a number back into text would lose leading zeros.
            Some(_) => Err(format!("{key}: must be text; put the value in quotes")),
        }
    }

    pub fn flag(&mut self, key: &str) -> Result<Option<bool>, String> {
        match self.take(key) {
            None => Ok(None),
            Some(Value::Bool(flag)) => Ok(Some(flag)),
            Some(Value::String(text)) if text.trim().eq_ignore_ascii_case("true") => Ok(Some(true)),
            Some(Value::String(text)) if text.trim().eq_ignore_ascii_case("false") => Ok(Some(false)),
            Some(_) => Err(format!("{key}: must be true or false")),
        }
    }

    /// The keys that were not taken, as the file spells them.
    pub fn rest(self) -> impl Iterator<Item = String> {
        self.0.into_values().map(|(key, _)| key)
    }
}

fn pairs(text: &str) -> Result<Pairs, String> {
    let too_deep = || Excess::Levels(LIMITS.levels).to_string();
    let has_yaml_comments = text.lines().any(|line| line.trim_start().starts_with('#'));
    if text.trim_start().starts_with(['{', '/']) {
        match jsonc_parser::parse_to_serde_value(text, &Default::default()) {
            Ok(Pairs(pairs)) if pairs.iter().any(|(_, value)| levels(value) >= LIMITS.levels) => {
                return Err(too_deep());
            }
            Ok(pairs) => return Ok(pairs),
            Err(error) if matches!(error.kind(), ParseErrorKind::NestingDepthExceeded) => {
                return Err(too_deep());
            }
            Err(error) if !has_yaml_comments => {
                return Err(malformed("JSON", text, error.line_display(), error.column_display()));
            }
            Err(_) => {}
        }
    }
    serde_saphyr::from_str_with_options(text, LIMITS.options()).map_err(|error| {
        let (line, column) = error.location().map_or((1, 1), |at| (at.line() as usize, at.column() as usize));
        LIMITS
            .excess(&error)
            .map_or_else(|| malformed("YAML", text, line, column), |excess| excess.to_string())
    })
}

/// The JSON parser has a bound of its own, which is higher but keeps the recursion safe.
fn levels(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(levels).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(levels).max().unwrap_or(0),
        _ => 0,
    }
}

fn malformed(format: &str, text: &str, line: usize, column: usize) -> String {
    let key_of = |line: &str| {
        let key = line.split_once(':')?.0.trim_matches([' ', '\t', '"', '\'', '{', ',']);
        (!key.is_empty() && key.chars().all(|letter| letter.is_ascii_alphanumeric())).then(|| key.to_owned())
    };
    // A missing quote or comma is only noticed on the next line, so the key before it is named too.
    let keys: Vec<String> = text.lines().take(line).filter_map(key_of).collect();
    let near = keys.rchunks(2).next().map(|last| format!(", near {}", last.join(" or ")));
    format!("not a valid {format} mapping at line {line}, column {column}{}", near.unwrap_or_default())
}
