//! A vCenter's list of VMs, with what earlier lists have shown. No I/O.

use std::collections::{HashMap, HashSet};

use cloudgate_runtime::Failure;
use cloudgate_vsphere::{Reference, Uuid, vm::Summary};

const MAX_DEPARTED: usize = 20_000;

#[derive(Default)]
pub struct Inventory {
    pub vms: Vec<Summary>,
    /// Why VMs may be missing from it.
    pub gap: Option<Failure>,
    /// The VMs that were in an earlier list.
    departed: HashMap<Uuid, Reference>,
}

impl Inventory {
    /// A VM that has stopped showing its UUID keeps the one that it had.
    pub fn followed_by(&self, mut vms: Vec<Summary>, gap: Option<Failure>) -> Self {
        let known: HashMap<_, _> = self.vms.iter().filter_map(|vm| Some((&vm.reference, vm.uuid?))).collect();
        for vm in &mut vms {
            vm.uuid = vm.uuid.or(known.get(&vm.reference).copied());
        }
        let mut departed =
            if self.departed.len() < MAX_DEPARTED { self.departed.clone() } else { HashMap::new() };
        departed.extend(known.into_iter().map(|(reference, uuid)| (uuid, reference.clone())));
        let listed: HashSet<_> = vms.iter().filter_map(|vm| vm.uuid).collect();
        departed.retain(|uuid, _| !listed.contains(uuid));
        Self { vms, gap, departed }
    }

    pub fn departed(&self, uuid: Uuid) -> Option<&Reference> {
        self.departed.get(&uuid).or(self.departed.get(&uuid.swapped()))
    }
}
