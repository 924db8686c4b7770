//! To whom a spec that is refused means to limit its Service.

use std::collections::BTreeSet;

use cloudgate_proto::loadbalancer::v1::Service;

use super::{
    access::Access,
    annotations::{self, ALLOWED_RANGES, ALLOWED_TAGS, Annotations, SOURCE_RANGES, full_name},
};
use crate::{azure::layout::Family, lookalikes, spelling};

pub struct MeantSources {
    /// From the spec and from this provider's annotations, even where their keys are misspelt.
    listed: Vec<Access>,
    /// The ranges in any annotation, whichever product it is for. They let nobody in.
    mentioned: Vec<Access>,
    /// Whether it has a setting that may be an attempt at a limit, and cannot be read as one.
    has_unreadable_limit: bool,
}

impl MeantSources {
    pub fn read(service: &Service) -> Self {
        let values = service.annotations.values();
        let mut mentioned = Vec::from_iter(values.map(|list| Access::of_ranges(list.split(','))));
        mentioned.retain(Access::is_limited);

        let access = Access::read(service, &mut Vec::new());
        if let Some(access) = access.as_ref().ok().filter(|access| access.is_limited()) {
            return Self { listed: vec![access.clone()], mentioned, has_unreadable_limit: false };
        }

        // The refusal may be for a misspelt key, or for two lists that cannot be combined.
        let tags_key = full_name(ALLOWED_TAGS);
        let range_keys = [ALLOWED_RANGES, SOURCE_RANGES].map(full_name);
        let keys = Vec::from_iter(range_keys.iter().chain([&tags_key]).map(String::as_str));
        let misses = spelling::near_misses(service, &keys, annotations::is_ours);
        let as_spelt = keys.iter().map(|key| (*key, *key));
        let misspelt = misses.iter().map(|miss| (miss.key, miss.right));

        let mut listed = vec![Access::of_ranges(service.source_ranges.iter().map(String::as_str))];
        for (key, meant) in as_spelt.chain(misspelt) {
            let Some(list) = service.annotations.get(key).map(|list| list.split(',')) else { continue };
            listed.push(if meant == tags_key { Access::of_tags(list) } else { Access::of_ranges(list) });
        }
        listed.retain(Access::is_limited);

        let has_a_list = !service.source_ranges.is_empty()
            || keys.iter().any(|key| service.annotations.contains_key(*key));
        let has_unreadable_limit = !misses.is_empty()
            || access.is_err() && has_a_list
            || Annotations(&service.annotations).unknown().is_some()
            || lookalikes::of_source_ranges(service, annotations::is_ours).is_some();
        Self { listed, mentioned, has_unreadable_limit }
    }

    /// For when Azure refuses one of its service tags. They then let nobody in. `None` if it lists none.
    pub fn without_tags(&self) -> Option<Self> {
        self.listed.iter().flat_map(Access::service_tags).next()?;
        Some(Self {
            listed: self.listed.iter().map(Access::without_tags).collect(),
            mentioned: [&self.listed[..], &self.mentioned].concat(),
            has_unreadable_limit: self.has_unreadable_limit,
        })
    }

    pub fn lists_any(&self) -> bool {
        !self.listed.is_empty()
    }

    /// False if the spec plainly asks for no limit.
    pub fn may_be_limited(&self) -> bool {
        self.lists_any() || self.has_unreadable_limit
    }

    /// As [`Access::sources`].
    pub fn listed(&self, family: Family) -> Vec<BTreeSet<String>> {
        self.listed.iter().flat_map(|access| access.sources(family)).collect()
    }

    /// Whatever a rule of the Service may once have had as its sources.
    pub fn guesses(&self, family: Family) -> Vec<BTreeSet<String>> {
        self.listed.iter().chain(&self.mentioned).flat_map(|access| access.sources(family)).collect()
    }
}
