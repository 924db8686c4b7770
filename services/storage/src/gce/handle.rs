//! A disk's handle: `projects/P/zones/Z/disks/NAME` or `projects/P/regions/R/disks/NAME`.

use cloudgate_gce::{Collection, Link, Location};
use cloudgate_proto::storage::v1::Node;
use cloudgate_runtime::Failure;

use crate::refusals::cluster_not_visible;

pub const FORM: &str = "projects/PROJECT/zones/ZONE/disks/NAME";
/// What CSI migration puts in the handle of an in-tree volume, for the parts that it does not know.
const UNSPECIFIED: &str = "UNSPECIFIED";

pub struct Handle<'a> {
    project: Option<&'a str>,
    pub is_regional: bool,
    /// The zone or the region.
    pub place: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> Handle<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let ["projects", project, level @ ("zones" | "regions"), place, "disks", name] =
            Vec::from_iter(text.splitn(7, '/'))[..]
        else {
            return None;
        };
        let specified = |part: &'a str| (!part.eq_ignore_ascii_case(UNSPECIFIED)).then_some(part);
        Some(Self {
            project: specified(project),
            is_regional: level == "regions",
            place: specified(place),
            name,
        })
    }

    /// The disk if it is in `place`. The link may be invalid.
    pub fn link_in(&self, location: &Location, place: &str) -> Link {
        let project = self.project.unwrap_or(&location.project);
        let collection = if self.is_regional { Collection::regional } else { Collection::zonal };
        location.with_id(collection(project, place, "disks").at(self.name))
    }

    /// The cloud config fills in what a handle leaves out. With a wrong project or region there, the disk would
    /// look deleted, or somebody else's of the same name would be taken for it. So one of `nodes` must be there too.
    pub fn check_defaults(&self, location: &Location, nodes: &[Node]) -> Result<(), Failure> {
        let instance =
            |node: &Node| location.link(&node.name).or_else(|| Link::of_provider_id(&node.provider_id));
        let instances = Vec::from_iter(nodes.iter().filter_map(instance).map(|link| location.with_id(link)));
        let agrees = |instance: &Link| {
            (self.project.is_some() || instance.project() == location.project)
                && (self.place.is_some() || instance.region() == Some(&location.region))
        };
        match instances.first() {
            Some(example) if !instances.iter().any(agrees) => Err(cluster_not_visible(format_args!(
                "the handle of disk {:.100} leaves its project or place to the cloud config, which has {} and {}, but \
                 this cluster's machines are elsewhere, such as {example}; correct the cloud config",
                self.name, location.project, location.region
            ))),
            _ => Ok(()),
        }
    }
}

pub fn is_alias(location: &Location, one: &str, other: &str) -> bool {
    let plain = |text: &str| {
        let lower = text.trim().to_lowercase();
        lower.find("projects/").and_then(|start| lower.get(start..)).unwrap_or_default().to_owned()
    };
    let texts = [one, other].map(plain);
    let [Some(one), Some(other)] = texts.each_ref().map(|text| Handle::parse(text)) else { return false };
    let project = |handle: &Handle<'_>| handle.link_in(location, &location.zone).project().to_owned();
    one.name == other.name
        && one.is_regional == other.is_regional
        && one.place.zip(other.place).is_none_or(|(one, other)| one == other)
        && (one.project.and(other.project).is_none() || project(&one) == project(&other))
}
