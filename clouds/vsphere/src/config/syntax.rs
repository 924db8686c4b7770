//! From the text of vsphere.conf, which is YAML or INI, to sections of keys.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use cloudgate_http::{
    ini::{Section, Sections},
    yaml::CONFIG as LIMITS,
};
use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess},
};

use super::keys::{Keys, LABELS, NODES, ONLY_GLOBAL, SERVER};

const NSX_T: [&str; 4] = ["nsxt", "loadBalancer", "loadBalancerClass", "route"];

#[derive(Default)]
pub struct File {
    pub global: Keys,
    pub vcenters: BTreeMap<String, Keys>,
    pub labels: Keys,
    pub nodes: Keys,
    pub warnings: Vec<String>,
}

fn refuse_nsx_t(section: &str) -> String {
    format!(
        "{section}: cloudgate does not support NSX-T, so it would leave this cluster's load balancers and \
         routes untended. Remove the section, or stay with the stock provider"
    )
}

/// What is the same in every spelling of a key.
fn squashed(key: &str) -> String {
    key.trim().replace(['-', '_'], "").to_ascii_lowercase()
}

fn camel_case(key: &str) -> String {
    let mut words = key.split('-');
    let first = words.next().unwrap_or_default().chars();
    let rest = words.flat_map(|word| {
        word.char_indices().map(|(at, letter)| if at == 0 { letter.to_ascii_uppercase() } else { letter })
    });
    first.chain(rest).collect()
}

impl File {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let mut lines = text.split(['\n', '\r']).map(str::trim);
        match lines.find(|line| !line.is_empty() && !line.starts_with('#')) {
            Some(first) if !first.starts_with(['[', ';']) => Self::of_yaml(text),
            _ => Self::of_ini(text),
        }
    }

    fn of_ini(text: &str) -> Result<Self, String> {
        let mut sections = Sections::parse(text)?;
        let mut file = Self::default();
        for name in NSX_T {
            let named = sections.take_subsections(name).into_iter().map(|(_, section)| section);
            if named.chain([sections.take(name)]).any(|section| !section.is_empty()) {
                return Err(refuse_nsx_t(&format!("[{name}]")));
            }
        }
        file.global = file.ini_keys(sections.take("Global"), &[SERVER, ONLY_GLOBAL].concat())?;
        file.labels = file.ini_keys(sections.take("Labels"), LABELS)?;
        file.nodes = file.ini_keys(sections.take("Nodes"), NODES)?;
        for (name, section) in sections.take_subsections("VirtualCenter") {
            let keys = file.ini_keys(section, SERVER)?;
            file.vcenters.insert(name, keys);
        }
        sections.warn_of_the_rest(&mut file.warnings);
        Ok(file)
    }

    fn ini_keys(&mut self, mut section: Section, known: &[&'static str]) -> Result<Keys, String> {
        let mut keys = Keys::default();
        for key in known {
            if section.is_cut_by_comment(key) {
                let advice = "the value ends at a # or ;. To keep the rest, put it in double quotes";
                self.warnings.push(section.problem(key, advice));
            }
            let value = match *key {
                // These may stand without a value.
                "insecure-flag" | "api-disable" => section.flag(key, false)?.then(|| "true".into()),
                _ => section.text(key),
            };
            keys.set(key, section.problem(key, "").trim_end_matches(": ").into(), &value.unwrap_or_default());
        }
        section.warn_of_the_rest(&mut self.warnings);
        Ok(keys)
    }

    fn of_yaml(text: &str) -> Result<Self, String> {
        let read = serde_saphyr::from_str_with_options::<Entries<Top>>(text, LIMITS.options());
        let Entries(sections) = read.map_err(|error| match (LIMITS.excess(&error), error.location()) {
            (Some(excess), _) => excess.to_string(),
            (_, at) => format!(
                "line {}: not valid YAML, a key is repeated, or a value has the wrong form. \
                 A password with special characters needs quotes",
                at.map_or(1, |at| at.line())
            ),
        })?;
        let mut file = Self::default();
        for (name, section) in sections {
            match (squashed(&name).as_str(), section) {
                ("global", Top::Keys(all)) => {
                    file.global = file.yaml_keys(&name, all, &[SERVER, ONLY_GLOBAL].concat())
                }
                ("labels", Top::Keys(all)) => file.labels = file.yaml_keys(&name, all, LABELS),
                ("nodes", Top::Keys(all)) => file.nodes = file.yaml_keys(&name, all, NODES),
                (_, Top::VCenters(Entries(all))) => {
                    for (vcenter, entries) in all {
                        let keys = file.yaml_keys(&format!("{name}.{vcenter}"), entries, SERVER);
                        file.vcenters.insert(vcenter, keys);
                    }
                }
                (_, Top::NsxT { is_empty: false }) => return Err(refuse_nsx_t(&name)),
                (_, Top::NsxT { .. }) => {}
                _ => file.warnings.push(format!("{name}: unknown section, ignored")),
            }
        }
        Ok(file)
    }

    fn yaml_keys(&mut self, title: &str, Entries(entries): Entries<Text>, known: &[&'static str]) -> Keys {
        let mut keys = Keys::default();
        for (spelling, Text(value)) in entries {
            let place = format!("{title}.{spelling}");
            let Some(key) = known.iter().find(|key| squashed(key) == squashed(&spelling)) else {
                self.warnings.push(format!("{place}: unknown key, ignored"));
                continue;
            };
            if spelling != camel_case(key) && *key == "insecure-flag" {
                self.warnings
                    .push(format!("{place}: ignored, as in stock; only insecureFlag switches checks off"));
                continue;
            }
            if spelling != camel_case(key) {
                self.warnings
                    .push(format!("{place}: read as {}; stock ignores this spelling", camel_case(key)));
            }
            keys.set(key, place, &value);
        }
        keys
    }
}

/// A value whose form depends on its key. Read as a generic value, the password `0123` would become a number.
trait Keyed: Sized {
    fn read<'de, M: MapAccess<'de>>(key: &str, map: &mut M) -> Result<Self, M::Error>;
}

struct Entries<V>(Vec<(String, V)>);

enum Top {
    Keys(Entries<Text>),
    VCenters(Entries<Entries<Text>>),
    NsxT { is_empty: bool },
    Unknown,
}

/// A list is joined with commas, as in the INI form.
struct Text(String);

/// A list, or one text in its place.
struct List(String);

impl<V: Keyed> Keyed for Entries<V> {
    fn read<'de, M: MapAccess<'de>>(_: &str, map: &mut M) -> Result<Self, M::Error> {
        Ok(map.next_value::<Option<Self>>()?.unwrap_or(Self(Vec::new())))
    }
}

impl Keyed for IgnoredAny {
    fn read<'de, M: MapAccess<'de>>(_: &str, map: &mut M) -> Result<Self, M::Error> {
        map.next_value()
    }
}

impl Keyed for Top {
    fn read<'de, M: MapAccess<'de>>(key: &str, map: &mut M) -> Result<Self, M::Error> {
        match key {
            "global" | "labels" | "nodes" => Keyed::read(key, map).map(Self::Keys),
            "vcenter" => Keyed::read(key, map).map(Self::VCenters),
            _ if NSX_T.iter().any(|name| name.eq_ignore_ascii_case(key)) => {
                Ok(Self::NsxT { is_empty: Entries::<IgnoredAny>::read(key, map)?.0.is_empty() })
            }
            _ => IgnoredAny::read(key, map).map(|_| Self::Unknown),
        }
    }
}

impl Keyed for Text {
    fn read<'de, M: MapAccess<'de>>(key: &str, map: &mut M) -> Result<Self, M::Error> {
        let is_known =
            [SERVER, ONLY_GLOBAL, LABELS, NODES].concat().into_iter().any(|it| squashed(it) == key);
        let text = if matches!(key, "datacenters" | "ipfamily") || key.ends_with("subnetcidr") {
            map.next_value::<Option<List>>()?.map(|list| list.0)
        } else if is_known {
            map.next_value()?
        } else {
            IgnoredAny::read(key, map).map(|_| None)?
        };
        Ok(Self(text.unwrap_or_default()))
    }
}

impl<'de, V: Keyed> Deserialize<'de> for Entries<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<V>(PhantomData<V>);
        impl<'de, V: Keyed> de::Visitor<'de> for Visitor<V> {
            type Value = Entries<V>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("keys and values")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
                let mut entries = Vec::new();
                while let Some(key) = map.next_key::<String>()? {
                    let value = V::read(&squashed(&key), &mut map)?;
                    entries.push((key, value));
                }
                Ok(Entries(entries))
            }
        }
        deserializer.deserialize_map(Visitor(PhantomData))
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = List;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a list")
            }

            fn visit_str<E>(self, text: &str) -> Result<List, E> {
                Ok(List(text.into()))
            }

            fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<List, S::Error> {
                let items = std::iter::from_fn(|| list.next_element::<Option<String>>().transpose());
                let items: Vec<_> = items.filter_map(Result::transpose).collect::<Result<_, _>>()?;
                Ok(List(items.join(",")))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}
