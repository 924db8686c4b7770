//! Which networks and subnets a load balancer, its members and its floating IP are on.

use cloudgate_openstack::config::{Balancing, Placement};
use regex::{Regex, RegexBuilder};

use super::annotations::{Annotations, short};
use crate::openstack::model::Subnet;

/// A pattern is parsed before its size is known, and two bytes such as `\w` then take several KiB.
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Networks {
    pub port: Option<String>,
    pub network: Option<String>,
    pub subnet: Option<String>,
    pub member_subnet: Option<String>,
    pub floating_network: Option<String>,
    pub floating_subnet: FloatingSubnet,
    /// Whether the Service has chosen that, and not the config.
    pub chooses_floating_subnet: bool,
}

#[derive(Clone, Debug, Default)]
pub enum FloatingSubnet {
    #[default]
    Any,
    Id(String),
    Matching(Matcher),
}

/// Each half is whether it is negated, and its test.
#[derive(Clone, Debug)]
pub struct Matcher {
    name: Option<(bool, Regex)>,
    tags: Option<(bool, String)>,
}

impl Networks {
    /// The order of precedence is stock's, which differs from setting to setting.
    pub fn read(annotations: &mut Annotations<'_>, config: &Balancing, is_internal: bool) -> Self {
        let global = &config.placement;
        let none = Placement::default();
        let class = annotations.text("class").map_or(&none, |name| {
            config.classes.get(&name).unwrap_or_else(|| {
                annotations
                    .refuse("class", format!("the config has no LoadBalancerClass {:?}", short(&name)));
                &none
            })
        });
        let own = Placement {
            network_id: annotations.text("network-id"),
            subnet_id: annotations.text("subnet-id"),
            member_subnet_id: annotations.text("member-subnet-id"),
            floating_network_id: annotations.text_or("floating-network-id", &global.floating_network_id),
            floating_subnet_id: annotations.text("floating-subnet-id"),
            floating_subnet: annotations.text("floating-subnet"),
            floating_subnet_tags: annotations.text("floating-subnet-tags"),
        };
        type Field = fn(&Placement) -> &Option<String>;
        let first = |order: &[&Placement], field: Field| order.iter().find_map(|one| field(one).clone());
        let usual = [&own, class, global];
        let for_vip = if is_internal { usual } else { [class, &own, global] };
        let chosen = [class, &own].into_iter().find_map(|one| FloatingSubnet::read(one, annotations));
        Self {
            chooses_floating_subnet: chosen.is_some(),
            port: annotations.text("port-id"),
            network: first(&for_vip, |one| &one.network_id),
            subnet: first(&for_vip, |one| &one.subnet_id),
            member_subnet: first(&usual, |one| &one.member_subnet_id)
                .or_else(|| first(&[global, &own, class], |one| &one.subnet_id)),
            floating_network: first(&[class, &own], |one| &one.floating_network_id),
            floating_subnet: chosen.or_else(|| FloatingSubnet::read(global, annotations)).unwrap_or_default(),
        }
    }
}

impl FloatingSubnet {
    pub fn accepts(&self, subnet: &Subnet) -> bool {
        match self {
            Self::Any => true,
            Self::Id(id) => id.eq_ignore_ascii_case(&subnet.id),
            Self::Matching(matcher) => matcher.accepts(subnet),
        }
    }

    fn read(placement: &Placement, annotations: &mut Annotations<'_>) -> Option<Self> {
        if let Some(id) = &placement.floating_subnet_id {
            return Some(Self::Id(id.clone()));
        }
        let name = placement.floating_subnet.as_deref();
        let tags = placement.floating_subnet_tags.as_deref();
        name.or(tags)?;
        if name.is_some_and(|name| name.len() > MAX_PATTERN_BYTES) {
            annotations
                .refuse("floating-subnet", format!("is longer than the limit of {MAX_PATTERN_BYTES} bytes"));
            return None;
        }
        let matcher = Matcher::new(name, tags).map_err(|_| {
            let pattern = short(name.unwrap_or_default());
            annotations.refuse("floating-subnet", format!("{pattern:?} is not a valid pattern"));
        });
        matcher.ok().map(Self::Matching)
    }
}

fn negation(text: &str) -> (bool, &str) {
    text.strip_prefix('!').map_or((false, text), |rest| (true, rest))
}

fn glob_as_regex(glob: &str) -> String {
    let mut in_braces = false;
    let translate = |letter: char| match letter {
        '*' => ".*".into(),
        '?' => ".".into(),
        '[' | ']' | '-' => letter.into(),
        '{' | '}' => {
            in_braces = letter == '{';
            if in_braces { "(" } else { ")" }.into()
        }
        ',' if in_braces => "|".into(),
        _ => regex::escape(&letter.to_string()),
    };
    glob.chars().map(translate).collect()
}

impl Matcher {
    fn new(name: Option<&str>, tags: Option<&str>) -> Result<Self, regex::Error> {
        let compile = |(is_negated, pattern): (bool, &str)| {
            let pattern = pattern.strip_prefix('~').map_or_else(|| glob_as_regex(pattern), Into::into);
            let whole = RegexBuilder::new(&format!("^(?:{pattern})$")).size_limit(MAX_COMPILED_BYTES).build();
            whole.map(|whole| (is_negated, whole))
        };
        Ok(Self {
            name: name.map(negation).map(compile).transpose()?,
            tags: tags.map(negation).map(|(is_negated, list)| (is_negated, list.into())),
        })
    }

    pub fn accepts(&self, subnet: &Subnet) -> bool {
        let has = |tag: &str| subnet.tags.iter().any(|held| held == tag.trim());
        let has_tags = |list: &str| match list.strip_prefix('&') {
            Some(all) => all.split(',').all(has),
            None => list.split(',').any(has),
        };
        self.name.as_ref().is_none_or(|(is_negated, name)| name.is_match(&subnet.name) != *is_negated)
            && self.tags.as_ref().is_none_or(|(is_negated, list)| has_tags(list) != *is_negated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subnets_are_matched_by_whole_name_and_by_tags() {
        let subnet =
            Subnet { name: "ext.a-1".into(), tags: vec!["a".into(), "b".into()], ..Subnet::default() };
        let accepts = |name, tags| Matcher::new(name, tags).unwrap().accepts(&subnet);
        for name in ["ext.a-1", "ext*", "ext.?-[0-9]", "{int,ext}*", r"~ext\.\w-\d", "!ext", "!~int.*"] {
            assert!(accepts(Some(name), None), "{name}");
        }
        for name in ["ext", "ext.a.1", "~ext", "~x|ext", "!ext*"] {
            assert!(!accepts(Some(name), None), "{name}");
        }
        let by_tags =
            ["a, c", "c", "&a,b", "&a,c", "!c", "!a,c", "!&a,c"].map(|tags| accepts(None, Some(tags)));
        assert_eq!(by_tags, [true, false, true, false, true, false, true]);
        assert!(!accepts(Some("ext*"), Some("c")) && Matcher::new(Some("~("), None).is_err());
    }
}
