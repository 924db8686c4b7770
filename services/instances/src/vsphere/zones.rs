//! Zone and region, from the tags on what a VM runs on or lies in.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use cloudgate_runtime::Failure;
use cloudgate_vsphere::{ApiError, Reference, Tag, VCenter, config::Categories, vm::Placement};
use tokio::time::Instant;

use super::cache::Reader;

const MAX_AGE: Duration = Duration::from_secs(60);

/// Where a walk upwards begins: an object whose lineage is not kept, and one whose lineage is.
type Start<'a> = [Option<&'a Reference>; 2];

/// Stock's order. A later walk is made only if the one before did not find both tags.
const WALKS: [fn(&Placement) -> Start<'_>; 3] = [
    |placement| [None, placement.host.as_ref()],
    |placement| [None, placement.pool.as_ref()],
    |placement| [Some(&placement.vm), placement.parent.as_ref()],
];

#[derive(Default)]
struct Known {
    lineages: HashMap<Reference, Vec<Reference>>,
    attached: HashMap<Reference, Vec<String>>,
    /// `None` for one that the user may not read.
    tags: HashMap<String, Option<Tag>>,
    category_names: HashMap<String, String>,
}

pub struct Zones {
    vcenter: VCenter,
    categories: Categories,
    known: Known,
    known_since: Instant,
}

impl Known {
    fn path<'a>(&'a self, [own, above]: Start<'a>) -> impl Iterator<Item = &'a Reference> {
        own.into_iter().chain(above.and_then(|above| self.lineages.get(above)).into_iter().flatten())
    }

    /// As in stock, a tag further up replaces one of its category until both categories have been met.
    fn walk(&self, start: Start<'_>, Categories { zone, region }: &Categories) -> Option<[String; 2]> {
        let mut found = [None, None];
        let ids = self.path(start).filter_map(|object| self.attached.get(object)).flatten();
        for tag in ids.filter_map(|id| self.tags.get(id)) {
            // It may be the very tag that is sought, so one further up cannot stand in for it.
            let tag = tag.as_ref()?;
            for (place, category) in found.iter_mut().zip([zone, region]) {
                if self.category_names.get(&tag.category_id) == Some(category) {
                    *place = Some(&tag.name);
                }
            }
            if let [Some(zone), Some(region)] = found {
                return Some([zone.clone(), region.clone()]);
            }
        }
        None
    }

    /// Reads what these walks need and is not known yet.
    async fn learn(&mut self, vcenter: &VCenter, starts: &[Start<'_>]) -> Result<(), ApiError> {
        let above = unknown(&self.lineages, starts.iter().filter_map(|[_, above]| *above));
        if !above.is_empty() {
            let lineages = vcenter.lineages(&above).await?;
            self.lineages.extend(above.into_iter().zip(lineages));
        }
        let objects = Vec::from_iter(starts.iter().flat_map(|start| self.path(*start)).cloned());
        let new = unknown(&self.attached, &objects);
        let attached = vcenter.tags_on(&new).await?;
        self.attached.extend(new.into_iter().zip(attached));
        for id in unknown(&self.tags, objects.iter().filter_map(|object| self.attached.get(object)).flatten())
        {
            let tag = match self.read_tag(vcenter, &id).await {
                Err(error) if error.code == "NoPermission" => None,
                tag => Some(tag?),
            };
            self.tags.insert(id, tag);
        }
        Ok(())
    }

    async fn read_tag(&mut self, vcenter: &VCenter, id: &str) -> Result<Tag, ApiError> {
        let tag = vcenter.tag(id).await?;
        if !self.category_names.contains_key(&tag.category_id) {
            let name = vcenter.category_name(&tag.category_id).await?;
            self.category_names.insert(tag.category_id.clone(), name);
        }
        Ok(tag)
    }
}

fn unknown<'a, K, V>(known: &HashMap<K, V>, keys: impl IntoIterator<Item = &'a K>) -> Vec<K>
where
    K: Clone + Ord + std::hash::Hash + 'a,
{
    BTreeSet::from_iter(keys).into_iter().filter(|key| !known.contains_key(key)).cloned().collect()
}

impl Zones {
    pub fn new(vcenter: VCenter, categories: Categories) -> Self {
        Self { vcenter, categories, known: Known::default(), known_since: Instant::now() }
    }

    fn untagged(&self, placement: &Placement) -> Failure {
        let Categories { zone, region } = &self.categories;
        let vcenter = &self.vcenter.server().name;
        let message = format!(
            "vCenter {vcenter}: no tags of both {zone:?} and {region:?} are on or above {}, its host or its \
             resource pool, or the user may not read a tag on the way",
            placement.vm
        );
        Failure::precondition("ZoneNotFound", message)
    }
}

impl Reader for Zones {
    type Job = Placement;
    type Output = [String; 2];
    const QUEUE: &'static str = "vm-zones";

    async fn read(&mut self, jobs: Vec<&Placement>) -> Result<Vec<Result<Self::Output, Failure>>, ApiError> {
        // It is put back only if it has served everybody, so that a tag that was missing is seen once it is there.
        let mut known = std::mem::take(&mut self.known);
        if known.attached.is_empty() || self.known_since.elapsed() > MAX_AGE {
            (known, self.known_since) = (Known::default(), Instant::now());
        }
        let mut answers = Vec::from_iter(jobs.iter().map(|placement| Err(self.untagged(placement))));
        for start_of in WALKS {
            let open = jobs.iter().zip(&mut answers).filter(|(_, answer)| answer.is_err());
            let (starts, open): (Vec<_>, Vec<_>) = open.map(|(job, answer)| (start_of(job), answer)).unzip();
            known.learn(&self.vcenter, &starts).await?;
            for (start, answer) in starts.into_iter().zip(open) {
                if let Some(found) = known.walk(start, &self.categories) {
                    *answer = Ok(found);
                }
            }
        }
        if answers.iter().all(Result::is_ok) {
            self.known = known;
        }
        Ok(answers)
    }
}
