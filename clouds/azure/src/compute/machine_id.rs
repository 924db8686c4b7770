//! Which machine a provider ID stands for.

use crate::{ResourceId, id::lower, is_resource_name};

const SCHEME: &str = "azure://";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MachineId {
    /// A plain machine, or one in a flexible scale set.
    Single(ResourceId),
    /// An instance of a uniform scale set.
    InSet { set: ResourceId, instance: u64 },
}

impl MachineId {
    /// `None` for the ID of another provider.
    pub fn from_provider_id(text: &str) -> Result<Option<Self>, String> {
        let malformed = || format!("{text:.200?} is not the provider ID of an Azure machine");
        match text.split_once("://").ok_or_else(malformed)? {
            (scheme, path) if scheme.eq_ignore_ascii_case("azure") => {
                Self::of(&path.into()).map(Some).ok_or_else(malformed)
            }
            _ => Ok(None),
        }
    }

    pub fn of(id: &ResourceId) -> Option<Self> {
        let segments: Vec<&str> = id.segments().collect();
        let is = |position: usize, word: &str| {
            segments.get(position).is_some_and(|segment| segment.eq_ignore_ascii_case(word))
        };
        let is_compute = is(0, "subscriptions")
            && is(2, "resourceGroups")
            && is(4, "providers")
            && is(5, "Microsoft.Compute");
        if !is_compute || !segments.iter().all(|segment| is_resource_name(segment)) {
            return None;
        }
        let within =
            |kind| Some(ResourceId::compute(segments.get(1)?, segments.get(3)?, kind).join(segments.get(7)?));
        match segments.len() {
            8 if is(6, "virtualMachines") => within("virtualMachines").map(Self::Single),
            10 if is(6, "virtualMachineScaleSets") && is(8, "virtualMachines") => {
                // ARM also names an instance `<set>_<id>`.
                let instance = id.name().rsplit('_').next()?.parse().ok()?;
                Some(Self::InSet { set: within("virtualMachineScaleSets")?, instance })
            }
            _ => None,
        }
    }

    pub fn resource(&self) -> ResourceId {
        match self {
            Self::Single(id) => id.clone(),
            Self::InSet { set, instance } => set.child("virtualMachines", &instance.to_string()),
        }
    }

    /// As stock writes it: the group in lower case, the rest as Azure has it.
    pub fn provider_id(&self) -> String {
        let id = self.resource();
        let segments = id.segments().enumerate().map(|(position, segment)| {
            if position == 3 { segment.chars().map(lower).collect() } else { segment.to_owned() }
        });
        format!("{SCHEME}/{}", segments.collect::<Vec<_>>().join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn provider_ids_are_read_in_any_case_and_written_as_stock_does() {
        let read = |tail: &str| {
            MachineId::from_provider_id(&format!(
                "azure:///subscriptions/s/resourcegroups/RG/providers/microsoft.compute/{tail}"
            ))
        };
        let written = |tail| {
            read(tail)
                .unwrap()
                .unwrap()
                .provider_id()
                .replace("azure:///subscriptions/s/resourceGroups/rg/providers/Microsoft.Compute/", "")
        };
        assert_eq!(written("virtualmachines/Node-1"), "virtualMachines/Node-1");
        assert_eq!(
            written("virtualMachineScaleSets/Pool/virtualMachines/Pool_36"),
            "virtualMachineScaleSets/Pool/virtualMachines/36"
        );
        for tail in [
            "virtualMachines",
            "virtualMachines/..",
            "virtualMachines/a?b",
            "disks/a",
            "virtualMachineScaleSets/a/virtualMachines/x",
        ] {
            assert!(read(tail).is_err(), "{tail}");
        }
        assert_eq!(MachineId::from_provider_id("kind://docker/node"), Ok(None));
        assert!(MachineId::from_provider_id("node-1").is_err());
    }
}
