//! Kubernetes label selectors, as azure.json has them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::syntax::Fields;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq)]
struct Requirement {
    key: String,
    /// With none, any value counts.
    values: Vec<String>,
    is_negated: bool,
}

impl Selector {
    /// A mistyped key is an error, since leaving it out would select more than was meant.
    pub(super) fn read(value: &Value) -> Result<Self, String> {
        let mut fields = Fields::of(value)?;
        let mut requirements = Vec::new();
        if let Some(labels) = fields.take("matchLabels") {
            for (key, value) in labels.as_object().ok_or("matchLabels: must be a mapping")? {
                let values = vec![text("matchLabels", value)?];
                requirements.push(Requirement { key: key.clone(), values, is_negated: false });
            }
        }
        for expression in fields.list("matchExpressions")? {
            requirements.push(
                Requirement::read(&expression).map_err(|problem| format!("matchExpressions: {problem}"))?,
            );
        }
        fields.rest().next().map_or(Ok(Self(requirements)), |key| Err(format!("{key}: unknown key")))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|requirement| requirement.key.as_str())
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, values, is_negated }| {
            labels.get(key).is_some_and(|value| values.is_empty() || values.contains(value)) != *is_negated
        })
    }
}

impl Requirement {
    fn read(value: &Value) -> Result<Self, String> {
        let mut fields = Fields::of(value)?;
        let key = fields.text("key")?.ok_or("key: must be set")?;
        let values = fields
            .list("values")?
            .iter()
            .map(|value| text("values", value))
            .collect::<Result<Vec<_>, _>>()?;
        let operator = fields.text("operator")?.unwrap_or_default().to_ascii_lowercase();
        let is_negated = match (operator.as_str(), values.is_empty()) {
            ("in", false) | ("exists", true) => false,
            ("notin", false) | ("doesnotexist", true) => true,
            _ => {
                return Err(
                    "operator: must be In or NotIn with values, or Exists or DoesNotExist without".into()
                );
            }
        };
        Ok(Self { key, values, is_negated })
    }
}

fn text(key: &str, value: &Value) -> Result<String, String> {
    value.as_str().map(Into::into).ok_or_else(|| format!("{key}: must be text; put the value in quotes"))
}
