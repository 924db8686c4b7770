//! Filters, pages and partial replies.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::{Value, json};

use super::{
    refusal::{Outcome, Refusal},
    text,
};

pub type Query = BTreeMap<String, String>;

const LARGEST_PAGE: usize = 500;

/// Only the form `FIELD eq REGEX` and `FIELD ne REGEX`. The expression must match the whole field.
fn filter(query: &Query) -> Outcome<impl Fn(&Value) -> bool> {
    let given = query.get("filter").map_or("name ne ", String::as_str);
    let invalid = || Refusal::new(400, "invalid", format!("Invalid list filter expression '{given}'."));
    let [field, operator @ ("eq" | "ne"), pattern] = Vec::from_iter(given.splitn(3, ' '))[..] else {
        return Err(invalid());
    };
    let pattern = format!("^(?:{pattern})$");
    let field = field.to_owned();
    let wants_match = operator == "eq";
    let pattern =
        query.contains_key("filter").then(|| Regex::new(&pattern)).transpose().map_err(|_| invalid())?;
    Ok(move |item: &Value| {
        pattern.as_ref().is_none_or(|pattern| pattern.is_match(text(&item[&field])) == wants_match)
    })
}

/// Keeps the fields that are named, with commas between them.
pub fn only(fields: &str, item: &Value) -> Value {
    if fields.is_empty() {
        return item.clone();
    }
    Value::Object(fields.split(',').filter_map(|name| Some((name.into(), item.get(name)?.clone()))).collect())
}

/// `show` completes an item. Like the real API, it leaves `items` out of an empty page.
pub fn page<'a>(
    all: impl Iterator<Item = &'a Value>,
    query: &Query,
    page_size: usize,
    kind: &str,
    show: impl Fn(&Value) -> Value,
) -> Outcome<Value> {
    let number = |name: &str, default| {
        let given = query.get(name).map(|given| given.trim_start_matches("page-").parse::<usize>());
        given
            .unwrap_or(Ok(default))
            .map_err(|_| Refusal::new(400, "invalid", format!("Invalid value for field '{name}'.")))
    };
    let size = number("maxResults", LARGEST_PAGE)?;
    let first = number("pageToken", 0)?;
    let matches = filter(query)?;
    if size > LARGEST_PAGE {
        return Err(Refusal::new(
            400,
            "invalid",
            "Invalid value for field 'maxResults'. Must be at most 500.",
        ));
    }
    let size = size.clamp(1, page_size);
    let mut rest = all.filter(|item| matches(item)).skip(first);
    let fields = query.get("fields").map_or("", String::as_str);
    let (outer, inner) = fields
        .split_once("items(")
        .map_or((fields, ""), |(outer, inner)| (outer, inner.trim_end_matches(')')));
    let items = Vec::from_iter(rest.by_ref().take(size).map(|item| only(inner, &show(item))));
    let mut page = json!({"kind": format!("compute#{kind}")});
    if rest.next().is_some() {
        page["nextPageToken"] = format!("page-{}", first + size).into();
    }
    page = only(outer, &page);
    if !items.is_empty() {
        page["items"] = items.into();
    }
    Ok(page)
}
