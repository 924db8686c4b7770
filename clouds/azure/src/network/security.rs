//! A network security group.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};

use super::document::{Entries, FromArm, Parts, Reference, Shell, or_default};

#[derive(Clone, Debug)]
pub struct SecurityGroup {
    pub shell: Shell,
    pub rules: Entries<SecurityRule>,
    /// The subnets that it is attached to.
    pub subnets: Arc<Vec<Reference>>,
    /// Whether it is attached to any network interface directly.
    pub is_on_interfaces: bool,
}

/// ARM has a singular and a plural field for each list. The methods read both.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityRule {
    pub priority: i32,
    pub protocol: String,
    pub access: String,
    pub direction: String,
    source_address_prefix: Option<String>,
    #[serde(deserialize_with = "or_default")]
    source_address_prefixes: Vec<String>,
    source_port_range: Option<String>,
    #[serde(deserialize_with = "or_default")]
    source_port_ranges: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    source_application_security_groups: Vec<IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    destination_application_security_groups: Vec<IgnoredAny>,
    destination_address_prefix: Option<String>,
    #[serde(deserialize_with = "or_default")]
    destination_address_prefixes: Vec<String>,
    destination_port_range: Option<String>,
    #[serde(deserialize_with = "or_default")]
    destination_port_ranges: Vec<String>,
    #[serde(skip)]
    parsed: OnceLock<Destinations>,
    /// Set once the destinations have been replaced by the addresses in `parsed`. It holds them as text.
    #[serde(skip)]
    replaced: Option<OnceLock<Vec<String>>>,
}

/// One rule can name thousands of addresses, and each of as many Services looks at it. So they are parsed once.
#[derive(Debug, Default)]
struct Destinations {
    addresses: BTreeSet<IpAddr>,
    others: Vec<String>,
}

fn both<'a>(one: Option<&'a str>, many: &'a [String]) -> impl Iterator<Item = &'a str> {
    one.into_iter().chain(many.iter().map(String::as_str)).filter(|text| !text.is_empty())
}

impl SecurityRule {
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        both(self.source_address_prefix.as_deref(), &self.source_address_prefixes)
    }

    pub fn source_ports(&self) -> impl Iterator<Item = &str> {
        both(self.source_port_range.as_deref(), &self.source_port_ranges)
    }

    /// Whether application security groups stand in for its sources or its destinations.
    pub fn has_application_groups(&self) -> bool {
        !self.source_application_security_groups.is_empty()
            || !self.destination_application_security_groups.is_empty()
    }

    pub fn destinations(&self) -> impl Iterator<Item = &str> {
        let spell = || {
            let mut texts = Vec::from_iter(self.addresses().iter().map(ToString::to_string));
            texts.sort();
            texts
        };
        match &self.replaced {
            Some(texts) => both(None, texts.get_or_init(spell)),
            None => both(self.destination_address_prefix.as_deref(), &self.destination_address_prefixes),
        }
    }

    pub fn destination_count(&self) -> usize {
        if self.replaced.is_some() { self.addresses().len() } else { self.destinations().count() }
    }

    /// The destinations that are single addresses.
    pub fn addresses(&self) -> &BTreeSet<IpAddr> {
        &self.parsed().addresses
    }

    /// The rest: ranges, service tags and `*`.
    pub fn other_destinations(&self) -> &[String] {
        &self.parsed().others
    }

    fn parsed(&self) -> &Destinations {
        self.parsed.get_or_init(|| {
            let mut addresses = Vec::new();
            let mut others = Vec::new();
            for text in self.destinations() {
                match text.parse::<IpAddr>() {
                    Ok(address) => addresses.push(address),
                    Err(_) => others.push(text.to_owned()),
                }
            }
            Destinations { addresses: addresses.into_iter().collect(), others }
        })
    }

    pub fn ports(&self) -> impl Iterator<Item = &str> {
        both(self.destination_port_range.as_deref(), &self.destination_port_ranges)
    }

    fn with_addresses(&self, addresses: BTreeSet<IpAddr>) -> Self {
        Self {
            priority: self.priority,
            protocol: self.protocol.clone(),
            access: self.access.clone(),
            direction: self.direction.clone(),
            source_address_prefix: self.source_address_prefix.clone(),
            source_address_prefixes: self.source_address_prefixes.clone(),
            source_port_range: self.source_port_range.clone(),
            source_port_ranges: self.source_port_ranges.clone(),
            source_application_security_groups: self.source_application_security_groups.clone(),
            destination_application_security_groups: Vec::new(),
            destination_address_prefix: None,
            destination_address_prefixes: Vec::new(),
            destination_port_range: self.destination_port_range.clone(),
            destination_port_ranges: self.destination_port_ranges.clone(),
            parsed: Destinations { addresses, others: Vec::new() }.into(),
            replaced: Some(OnceLock::new()),
        }
    }

    fn write_destinations(&self, rule: &mut Value) {
        Self::remove_destinations(rule);
        match Vec::from_iter(self.destinations()).as_slice() {
            [only] => rule["properties"]["destinationAddressPrefix"] = json!(only),
            several => rule["properties"]["destinationAddressPrefixes"] = json!(several),
        }
    }

    /// Takes every kind of destination out of a rule's JSON.
    pub fn remove_destinations(rule: &mut Value) {
        const FIELDS: [&str; 3] = [
            "destinationAddressPrefix",
            "destinationAddressPrefixes",
            "destinationApplicationSecurityGroups",
        ];
        if let Some(properties) = rule["properties"].as_object_mut() {
            properties.retain(|key, _| !FIELDS.contains(&key.as_str()));
        }
    }
}

impl FromArm for SecurityGroup {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        let mut parts = Parts::of(json)?;
        Ok(Self {
            subnets: Arc::new(parts.property("subnets")?),
            is_on_interfaces: !parts.property::<Vec<IgnoredAny>>("networkInterfaces")?.is_empty(),
            rules: parts.take_list(Self::RULES)?,
            shell: parts.into_shell()?,
        })
    }
}

impl SecurityGroup {
    pub const RULES: &str = "securityRules";

    /// Whether nothing was edited since `self` was cloned from `original`.
    pub fn is_same(&self, original: &Self) -> bool {
        self.shell.tags == original.shell.tags && self.rules.is_same(&original.rules)
    }

    /// Makes `addresses` the only destinations of a rule. A rule that is left with none goes.
    pub fn set_destinations(&mut self, name: &str, addresses: BTreeSet<IpAddr>) {
        let Some(rule) = self.rules.named(name) else { return };
        if addresses.is_empty() {
            return self.rules.remove_if(|rule| rule.is_named(name));
        }
        let edited = rule.with_view(rule.view.with_addresses(addresses), SecurityRule::write_destinations);
        self.rules.put_entry(Arc::new(edited));
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        self.shell.to_json([(Self::RULES, self.rules.json()?)])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::to_raw_value;

    use super::*;

    fn group(destinations: Value) -> Value {
        let mut properties = json!({"priority": 500, "unknown": true});
        properties.as_object_mut().unwrap().extend(destinations.as_object().unwrap().clone());
        json!({"id": "/g", "properties": {"securityRules": [{"name": "web", "properties": properties}]}})
    }

    #[test]
    fn new_destinations_replace_every_kind_of_old_one_and_keep_the_other_fields() {
        let read =
            group(json!({"destinationAddressPrefix": "*", "destinationApplicationSecurityGroups": [{}]}));
        let mut edited = SecurityGroup::from_arm(&to_raw_value(&read).unwrap()).unwrap();
        let cases = [
            (
                &["20.0.0.10", "20.0.0.9"][..],
                json!({"destinationAddressPrefixes": ["20.0.0.10", "20.0.0.9"]}),
            ),
            (&["20.0.0.9"], json!({"destinationAddressPrefix": "20.0.0.9"})),
        ];
        for (addresses, fields) in cases {
            edited.set_destinations("WEB", addresses.iter().map(|text| text.parse().unwrap()).collect());
            let rule = &edited.rules.named("web").unwrap().view;
            assert_eq!(Vec::from_iter(rule.destinations()), addresses);
            assert_eq!(rule.destination_count(), addresses.len());
            assert!(rule.other_destinations().is_empty() && !rule.has_application_groups());
            assert_eq!(serde_json::from_str::<Value>(&edited.to_json().unwrap()).unwrap(), group(fields));
        }
        edited.set_destinations("web", BTreeSet::new());
        assert!(edited.rules.is_empty());
    }
}
