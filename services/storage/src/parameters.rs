//! Reading a StorageClass's parameters. Names and words match in any case, and an empty value is an unset one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    ops::RangeInclusive,
};

use cloudgate_common::validate::at_most;
use cloudgate_proto::storage::v1::{CLAIM_NAME, CLAIM_NAMESPACE};
use cloudgate_runtime::Failure;

pub const VOLUME_NAME: &str = "csi.storage.k8s.io/pv/name";
/// Kubernetes' own limit.
const MAX_PARAMETERS: usize = 512;

pub fn invalid(name: &str, problem: impl Display) -> Failure {
    Failure::invalid(&field(name), problem)
}

pub fn field(name: &str) -> String {
    format!("parameters.{name:.100}")
}

pub struct Parameters {
    given: BTreeMap<String, String>,
    /// The names that have been asked for, in lower case.
    known: BTreeSet<String>,
}

impl Parameters {
    pub fn new(given: BTreeMap<String, String>) -> Result<Self, Failure> {
        at_most("parameters", given.len(), MAX_PARAMETERS)?;
        let mut seen = BTreeMap::new();
        for (name, value) in &given {
            if seen.insert(name.to_ascii_lowercase(), value).is_some_and(|other| other != value) {
                return Err(invalid(name, "is given twice, with different values"));
            }
        }
        Ok(Self { given, known: BTreeSet::new() })
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.known.insert(name.to_ascii_lowercase());
        let (_, value) = self.given.iter().find(|(given, _)| given.eq_ignore_ascii_case(name))?;
        Some(value.trim()).filter(|value| !value.is_empty()).map(Into::into)
    }

    /// For parameters whose default protects the data less, which cannot be put right later.
    /// A template that has lost its variable gives an empty value.
    pub fn refuse_empty(&self, names: &[&str]) -> Result<(), Failure> {
        let is_listed = |given: &str| names.iter().any(|name| name.eq_ignore_ascii_case(given));
        let empty = self.given.iter().find(|(name, value)| is_listed(name) && value.trim().is_empty());
        empty.map_or(Ok(()), |(name, _)| Err(invalid(name, "is empty; give it a value, or remove it")))
    }

    /// `read` gives `None` for a value that is not `expected`.
    pub fn parsed<T>(
        &mut self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Failure> {
        let read = |text: String| {
            read(&text).ok_or_else(|| invalid(name, format!("{text:.100?} is not {expected}")))
        };
        self.text(name).map(read).transpose()
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>, Failure> {
        self.parsed(name, "true or false", |text| match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn is_on(&mut self, name: &str) -> Result<bool, Failure> {
        Ok(self.flag(name)? == Some(true))
    }

    pub fn number(&mut self, name: &str, range: RangeInclusive<u32>) -> Result<Option<u32>, Failure> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.parsed(name, &expected, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    /// Also corrects the value's case, since the node plugin that reads it later may mind.
    pub fn choice(&mut self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>, Failure> {
        let find = |text: &str| choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text));
        let chosen = self.parsed(name, &format!("one of {}", choices.join(", ")), find)?;
        chosen.inspect(|chosen| self.set(name, chosen));
        Ok(chosen)
    }

    /// A choice that has an older name too.
    pub fn either(
        &mut self,
        names: [&str; 2],
        choices: &[&'static str],
    ) -> Result<Option<&'static str>, Failure> {
        match (self.choice(names[0], choices)?, self.choice(names[1], choices)?) {
            (Some(one), Some(other)) if one != other => {
                Err(invalid(names[1], format!("contradicts {}", names[0])))
            }
            (one, other) => Ok(one.or(other)),
        }
    }

    /// Text with the claim's and the volume's names filled in.
    pub fn expanded(&mut self, name: &str) -> Option<String> {
        let mut text = self.text(name)?;
        for (variable, source) in [
            ("${pvc.metadata.name}", CLAIM_NAME),
            ("${pvc.metadata.namespace}", CLAIM_NAMESPACE),
            ("${pv.metadata.name}", VOLUME_NAME),
        ] {
            // Kubernetes' names are this short, and a longer one could blow the text up.
            if let Some(value) = self.text(source).filter(|value| value.len() <= 253 && !value.contains('$'))
            {
                text = text.replace(variable, &value);
            }
        }
        Some(text)
    }

    /// Accepts parameters that only the node plugin reads, or that only tune the stock driver.
    pub fn pass_on(&mut self, names: &[&str]) {
        self.known.extend(names.iter().map(|name| name.to_ascii_lowercase()));
    }

    pub fn pass_on_prefixed(&mut self, prefix: &str) {
        let names = self.given.keys().map(|name| name.to_ascii_lowercase());
        self.known.extend(names.filter(|name| name.starts_with(prefix)));
    }

    /// Keeps the spelling of a name that is there. A new one is in lower case, as the stock drivers add it.
    pub fn set(&mut self, name: &str, value: &str) {
        self.known.insert(name.to_ascii_lowercase());
        let present = self.given.keys().find(|given| given.eq_ignore_ascii_case(name));
        self.given.insert(present.cloned().unwrap_or_else(|| name.to_ascii_lowercase()), value.into());
    }

    /// For a driver that ignores unknown parameters. Refuses one that seems to be meant as `right`, if that is unset.
    /// Call it once all others have been asked for.
    pub fn refuse_near_miss(&mut self, right: &str, synonyms: &[&str]) -> Result<(), Failure> {
        if self.text(right).is_some() {
            return Ok(());
        }
        // Two wrong letters would make any short word a near miss.
        let max_typos = if right.len() > 5 { 2 } else { 1 };
        let is_near = |name: &&String| {
            let lower = name.to_ascii_lowercase();
            let letters = String::from_iter(lower.chars().filter(char::is_ascii_alphabetic));
            let is_mistyped = letters.len().abs_diff(right.len()) <= max_typos
                && strsim::osa_distance(&letters, right) <= max_typos;
            !self.known.contains(&lower) && (is_mistyped || synonyms.contains(&letters.as_str()))
        };
        let near_miss = self.given.keys().find(is_near);
        near_miss.map_or(Ok(()), |name| {
            Err(invalid(name, format!("has no effect; the parameter is spelt {right}")))
        })
    }

    /// Refuses a parameter that nothing has asked for.
    pub fn refuse_unknown(&mut self) -> Result<(), Failure> {
        self.pass_on(&[CLAIM_NAME, CLAIM_NAMESPACE, VOLUME_NAME]);
        let unknown = self.given.keys().find(|name| !self.known.contains(&name.to_ascii_lowercase()));
        unknown.map_or(Ok(()), |name| Err(invalid(name, "unknown parameter")))
    }

    pub fn context(&self) -> BTreeMap<String, String> {
        self.given.clone()
    }
}
