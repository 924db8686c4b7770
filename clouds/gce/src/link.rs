//! The names of resources. The API writes one resource's link in many ways, and here it has one form.

use std::fmt;

/// Whether it can be the name of a resource.
pub fn is_name(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|first: char| first.is_ascii_lowercase())
        && !text.ends_with('-')
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// An ID, which may be `example.com:name`, or a number.
pub(crate) fn is_project(text: &str) -> bool {
    text.len() <= 253
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b':'))
}

pub fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or(zone, |(region, _)| region)
}

/// The resources of one kind in one place, such as `projects/p/zones/z/instances`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Collection(String);

impl Collection {
    pub fn global(project: &str, kind: &str) -> Self {
        Self(format!("projects/{project}/global/{kind}"))
    }

    pub fn regional(project: &str, region: &str, kind: &str) -> Self {
        Self(format!("projects/{project}/regions/{region}/{kind}"))
    }

    pub fn zonal(project: &str, zone: &str, kind: &str) -> Self {
        Self(format!("projects/{project}/zones/{zone}/{kind}"))
    }

    /// The client refuses the link if `name` is none.
    pub fn at(&self, name: &str) -> Link {
        Link(format!("{}/{name}", self.0))
    }

    pub fn kind(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// Another kind in the same place.
    pub fn beside(&self, kind: &str) -> Self {
        Self(format!("{}{kind}", self.0.strip_suffix(self.kind()).unwrap_or_default()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// One resource, such as `projects/p/zones/z/instances/n`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Link(String);

impl Link {
    /// Reads from the end, so that any host and any version will do. A link without a project is in `project`.
    pub fn parse(text: &str, project: &str) -> Option<Self> {
        let segments = Vec::from_iter(text.rsplit('/').take(6));
        let (place, rest) = match segments[..] {
            [_, _, "global", ref rest @ ..] => (None, rest),
            [_, _, place, level @ ("regions" | "zones"), ref rest @ ..] => (Some((level, place)), rest),
            _ => return None,
        };
        let project = match rest {
            [named, "projects", ..] => named,
            [] | [""] => project,
            _ => return None,
        };
        let name = segments.first()?;
        let kind = segments.get(1)?;
        let is_kind = !kind.is_empty() && kind.bytes().all(|byte| byte.is_ascii_alphabetic());
        let is_valid =
            is_project(project) && is_kind && is_name(name) && place.is_none_or(|(_, place)| is_name(place));
        is_valid.then(|| match place {
            Some((level, place)) => Self(format!("projects/{project}/{level}/{place}/{kind}/{name}")),
            None => Collection::global(project, kind).at(name),
        })
    }

    /// The instance in `gce://PROJECT/ZONE/NAME`.
    pub fn of_provider_id(id: &str) -> Option<Self> {
        let [project, zone, name] = Vec::from_iter(id.strip_prefix("gce://")?.splitn(4, '/'))[..] else {
            return None;
        };
        Some(Collection::zonal(project, zone, "instances").at(crate::Instance::name_of(name)))
            .filter(Self::is_valid)
    }

    pub fn provider_id(&self) -> String {
        format!("gce://{}/{}/{}", self.project(), self.zone().unwrap_or_default(), self.name())
    }

    pub fn is_valid(&self) -> bool {
        Self::parse(&self.0, "").as_ref() == Some(self)
    }

    pub fn project(&self) -> &str {
        self.0.split('/').nth(1).unwrap_or_default()
    }

    pub fn in_project(&self, project: &str) -> Self {
        Self(format!("projects/{project}/{}", self.0.splitn(3, '/').nth(2).unwrap_or_default()))
    }

    fn place(&self, level: &str) -> Option<&str> {
        let mut segments = self.0.split('/').skip(2);
        segments.next().filter(|own| *own == level).and(segments.next())
    }

    pub fn zone(&self) -> Option<&str> {
        self.place("zones")
    }

    /// Also that of a zone.
    pub fn region(&self) -> Option<&str> {
        self.place("regions").or(self.zone().map(region_of))
    }

    pub fn collection(&self) -> Collection {
        Collection(self.0.rsplit_once('/').unwrap_or_default().0.into())
    }

    pub fn kind(&self) -> &str {
        self.0.rsplit('/').nth(1).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_a_link_gives_the_same() {
        for base in [
            "https://www.googleapis.com/compute/v1/projects/p/",
            "https://compute.googleapis.com/compute/beta/projects/p/",
            "https://www.googleapis.com/compute/staging_v1/projects/p/",
            "https://www-googleapis-staging.sandbox.google.com/compute/dev_v1/projects/p/",
            "http://localhost:3990/projects/zones/compute/v1/projects/p/",
            "//compute.googleapis.com/projects/p/",
            "projects/p/",
            "/",
            "",
        ] {
            for tail in ["global/networks/n", "regions/r/subnetworks/global", "zones/r-a/instances/projects"]
            {
                assert_eq!(
                    Link::parse(&format!("{base}{tail}"), "p").unwrap().0,
                    format!("projects/p/{tail}")
                );
            }
        }
        let link = Link::parse("projects/example.com:p/zones/r-1-a/disks/d", "").unwrap();
        let parts = (link.project(), link.region(), link.zone(), link.kind(), link.name());
        assert_eq!(parts, ("example.com:p", Some("r-1"), Some("r-1-a"), "disks", "d"));
    }

    #[test]
    fn a_name_cannot_lead_to_another_resource() {
        let disks = Collection::zonal("p", "z", "disks");
        for name in ["", "..", "a/..", "a?b", "a#b", "a b", "A", "a%2f", "x/projects/q/global/routes/r"] {
            assert!(!disks.at(name).is_valid(), "{name}");
        }
        for id in ["gce://p/z", "gce://p/z/n/x", "gce://../z/n", "gce://p//n", "aws://p/z/n"] {
            assert_eq!(Link::of_provider_id(id), None, "{id}");
        }
        assert_eq!(Link::of_provider_id("gce://p/z/n.c.p.internal").unwrap().provider_id(), "gce://p/z/n");
    }
}
