//! ARM resource ids. They match in any case, and ARM changes the case of those that it echoes.

use std::{cmp::Ordering, fmt};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(transparent)]
pub struct ResourceId(String);

/// Whether Azure could accept `text` as the name of a group or network resource.
pub fn is_resource_name(text: &str) -> bool {
    (1..=90).contains(&text.chars().count())
        && !text.ends_with('.')
        && text.chars().all(|letter| letter.is_alphanumeric() || "_-.()".contains(letter))
}

/// One letter for one, as stock has it. The full mapping makes two of `İ`, and the second is not valid in a name.
pub(crate) fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

impl ResourceId {
    pub fn subscription(id: &str) -> Self {
        Self::default().join("subscriptions").join(id)
    }

    /// The collection of one kind of network resource in a group.
    pub fn network(subscription: &str, group: &str, kind: &str) -> Self {
        Self::collection(subscription, group, "Microsoft.Network", kind)
    }

    /// The same across all groups of a subscription.
    pub fn network_in_any_group(subscription: &str, kind: &str) -> Self {
        Self::subscription(subscription).child("providers", "Microsoft.Network").join(kind)
    }

    pub fn compute(subscription: &str, group: &str, kind: &str) -> Self {
        Self::collection(subscription, group, "Microsoft.Compute", kind)
    }

    pub fn collection(subscription: &str, group: &str, provider: &str, kind: &str) -> Self {
        Self::subscription(subscription)
            .child("resourceGroups", group)
            .child("providers", provider)
            .join(kind)
    }

    /// Reads the id of a top-level resource of one kind, in any case.
    pub fn parse(text: &str, provider: &str, kind: &str) -> Option<Self> {
        let given = Self::from(text);
        let id = Self::collection(given.segments().nth(1)?, given.group(), provider, kind).join(given.name());
        (id == given && id.segments().all(is_resource_name)).then_some(id)
    }

    /// The ancestor that has this many segments: 7 for a top-level collection, 8 for a resource in it.
    pub fn head(&self, segments: usize) -> Self {
        Self(self.segments().take(segments).flat_map(|segment| ["/", segment]).collect())
    }

    /// The collection of the top-level resource that this is, or is a part of.
    pub fn top_collection(&self) -> Self {
        self.head(7)
    }

    /// The top-level resource that this is, or is a part of.
    pub fn top_resource(&self) -> Self {
        self.head(8)
    }

    /// Whether this is, or is a part of, a top-level resource of a kind such as `loadBalancers`.
    pub fn is_of_kind(&self, kind: &str) -> bool {
        self.top_collection().is_named(kind)
    }

    /// False for a collection across all groups of a subscription.
    pub fn is_in_a_group(&self) -> bool {
        self.segments().nth(2).is_some_and(|word| word.eq_ignore_ascii_case("resourceGroups"))
    }

    /// Adds one segment. Whatever `name` holds, it cannot address anything else.
    pub fn join(&self, name: &str) -> Self {
        // A URL's parser drops tabs and line breaks, which could leave nothing, or dots.
        const ESCAPED: [char; 4] = ['/', '\t', '\n', '\r'];
        let name = match name {
            "" => "%00".into(),
            "." | ".." => name.replace('.', "%2E"),
            _ if !name.contains(ESCAPED) => name.into(),
            _ => ESCAPED
                .iter()
                .fold(name.to_owned(), |name, &it| name.replace(it, &format!("%{:02X}", it as u8))),
        };
        Self(format!("{}/{name}", self.0))
    }

    pub fn child(&self, kind: &str, name: &str) -> Self {
        self.join(kind).join(name)
    }

    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|segment| !segment.is_empty())
    }

    pub fn name(&self) -> &str {
        self.segments().next_back().unwrap_or_default()
    }

    pub fn is_named(&self, name: &str) -> bool {
        // Planning asks this of thousands of ids, and most differ in their last letters.
        let mut tails = self.0.trim_end_matches('/').bytes().rev().zip(name.bytes().rev());
        tails.all(|(own, other)| own.eq_ignore_ascii_case(&other)) && self.name().len() == name.len()
    }

    pub fn group(&self) -> &str {
        self.segments().nth(3).unwrap_or_default()
    }

    /// Whether this is a child of `parent`, at any depth.
    pub fn is_within(&self, parent: &Self) -> bool {
        self.0
            .split_at_checked(parent.0.len())
            .is_some_and(|(head, tail)| tail.starts_with('/') && Self::order(head, &parent.0).is_eq())
    }

    fn order(left: &str, right: &str) -> Ordering {
        if left == right {
            return Ordering::Equal;
        }
        if left.is_ascii() && right.is_ascii() {
            return left
                .bytes()
                .map(|byte| byte.to_ascii_lowercase())
                .cmp(right.bytes().map(|byte| byte.to_ascii_lowercase()));
        }
        let fold = |letter| if letter == 'ς' { 'σ' } else { lower(letter) };
        left.chars().map(fold).cmp(right.chars().map(fold))
    }
}

impl From<&str> for ResourceId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl Ord for ResourceId {
    fn cmp(&self, other: &Self) -> Ordering {
        Self::order(&self.0, &other.0)
    }
}

impl PartialOrd for ResourceId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ResourceId {
    fn eq(&self, other: &Self) -> bool {
        // Ids share a long beginning, so the ends tell them apart sooner.
        let mut tails = self.0.bytes().rev().zip(other.0.bytes().rev());
        match tails.find(|(own, other)| !own.eq_ignore_ascii_case(other)) {
            None => self.0.len() == other.0.len(),
            Some((own, its)) => !(own.is_ascii() && its.is_ascii()) && self.cmp(other).is_eq(),
        }
    }
}

impl Eq for ResourceId {}

impl fmt::Display for ResourceId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_comparisons_agree_with_the_plain_ones() {
        let pieces = ["", "a", "A", "b", "/", "ü", "Ü", "k", "\u{212a}"];
        let pairs = pieces.iter().flat_map(|first| pieces.map(|second| format!("{first}{second}")));
        let texts = Vec::from_iter(pairs.flat_map(|pair| pieces.map(|third| format!("{pair}{third}"))));
        for (id, text) in texts.iter().flat_map(|id| texts.iter().map(|text| (ResourceId(id.clone()), text)))
        {
            assert_eq!(id.is_named(text), id.name().eq_ignore_ascii_case(text), "{id} {text}");
            assert_eq!(id == ResourceId(text.clone()), ResourceId::order(&id.0, text).is_eq(), "{id} {text}");
        }
    }

    #[test]
    fn ids_match_in_any_case() {
        let balancer = |group, name| ResourceId::network("s", group, "loadBalancers").join(name);
        assert_eq!(balancer("Büro", "prod"), balancer("BÜRO", "PROD"));
        assert!(balancer("RG", "prod").child("probes", "p").is_within(&balancer("rg", "prod")));
        assert!(!balancer("rg", "prod-internal").is_within(&balancer("rg", "prod")));
        assert_eq!(balancer("rg", "prod").group(), "rg");
    }
}
